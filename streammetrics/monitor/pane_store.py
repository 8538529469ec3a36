"""Where a window keeps its panes: in stacks, but for the few that small batches are filling.

As in a log-structured merge tree, rows are only ever added to the newest part, and a pane is the
sum of its parts. An update therefore takes no longer for all the panes that it does not touch.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import NamedTuple, overload

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import Recorder, holding
from streammetrics.monitor.stacks import Stack, join_alike, join_stacks
from streammetrics.undo import Undo

MAX_OPEN = 128  # panes with a recorder of their own
_MAX_LOOSE, _LOOSE_CELLS = 16, 1 << 18  # stacks, and their cells, that may wait to be joined

Pane = tuple[int, Export]  # its index and its counts


class PaneList(Sequence[Pane]):
    """Panes that are detached from their window. As a sequence, it has each once, oldest first."""

    def __init__(self, kind: Kind, singles: list[Pane], stacks: list[Stack]) -> None:
        self.kind, self.singles, self.stacks = kind, singles, stacks

    @functools.cached_property
    def indices(self) -> list[int]:
        stacked = (stack.indices.tolist() for stack in self.stacks)
        return sorted({index for index, _ in self.singles}.union(*stacked))

    def parts(self) -> list[Stack]:
        """Return stacks that together hold all panes."""
        return [*self.stacks, *(Stack.of_pane(self.kind, *pane) for pane in self.singles)]

    def stack(self) -> Stack:
        return join_stacks(self.kind, self.parts())

    def pooled(self) -> list[Export]:
        """Return counts that add up to the sum of the panes."""
        stacked = (counts for stack in self.stacks for counts in stack.pooled())
        return [*stacked, *(counts for _, counts in self.singles)]

    @functools.cached_property
    def _panes(self) -> list[Pane]:
        parts = defaultdict[int, list[Export]](list)
        for stack in self.stacks:
            for place, index in enumerate(stack.indices.tolist()):
                parts[index].append(stack.pane(place))
        for index, counts in self.singles:
            parts[index].append(counts)
        for some in parts.values():
            if len(some) > 1:
                some[:] = [holding(self.kind, some).counts.export()]
        return [(index, parts[index][0]) for index in self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, which: int) -> Pane: ...
    @overload
    def __getitem__(self, which: slice) -> list[Pane]: ...
    def __getitem__(self, which: int | slice) -> Pane | list[Pane]:
        return self._panes[which]


class _Held(NamedTuple):
    """A stack, some of whose panes may have left. Their cells go once they are half of all."""

    stack: Stack
    is_held: Array  # for each pane
    read: dict[int, Recorder[Kind]]  # the panes that have been read one by one, by their place

    @classmethod
    def of(cls, stack: Stack) -> "_Held":
        return cls(stack, np.ones(len(stack.indices), bool), {})

    def recorder(self, index: int) -> Recorder[Kind] | None:
        if (place := self.stack.place(index)) < 0 or not self.is_held[place]:
            return None
        if place not in self.read:
            self.read[place] = holding(self.stack.kind, [self.stack.pane(place)])
        return self.read[place]

    def without(self, indices: Array) -> "_Held":
        places = self.stack.indices.searchsorted(indices).clip(max=len(self.is_held) - 1)
        if not len(places := places[self.stack.indices[places] == indices]):
            return self
        is_held = self.is_held.copy()
        is_held[places] = False
        if 2 * np.count_nonzero(is_held) > len(is_held):
            return self._replace(is_held=is_held)
        return _Held.of(self.stack.select(is_held))


class PaneStore(MutableMapping[int, Recorder[Kind]]):
    """Panes by their index. A recorder from this mapping is only to be read; `open` is to write."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self._indices: set[int] = set()
        self._open: dict[int, Recorder[Kind]] = {}
        self._stacks: list[_Held] = []  # the oldest first; it is replaced, and never changed

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._indices))

    def __contains__(self, index: object) -> bool:
        return index in self._indices

    def __getitem__(self, index: int) -> Recorder[Kind]:
        found = (self._open.get(index), *(held.recorder(index) for held in self._stacks))
        if not (parts := [part for part in found if part is not None]):
            raise KeyError(index)
        if len(parts) == 1:
            return parts[0]
        return holding(self.kind, [part.counts.export() for part in parts])

    def __setitem__(self, index: int, recorder: Recorder[Kind]) -> None:
        with Undo() as undo:
            self.replace(index, recorder, undo)

    def __delitem__(self, index: int) -> None:
        if index not in self._indices:
            raise KeyError(index)
        with Undo() as undo:
            self.drop([index], undo)

    def is_open(self, index: int) -> bool:
        return index in self._open

    def open(self, index: int, undo: Undo) -> Recorder[Kind]:
        """Return a recorder whose rows go to a pane. It may not hold the pane's earlier rows."""
        if index not in self._open:
            self._put(index, Recorder(self.kind), undo)
        return self._open[index]

    def open_whole(self, index: int, undo: Undo) -> Recorder[Kind]:
        """Like `open`, for a change that needs all rows of the pane."""
        if (recorder := self[index]) is not self._open.get(index):
            self.replace(index, recorder := recorder.copy(), undo)
        return recorder

    def replace(self, index: int, recorder: Recorder[Kind], undo: Undo) -> None:
        self.drop([index], undo)
        self._put(index, recorder, undo)

    def _put(self, index: int, recorder: Recorder[Kind], undo: Undo) -> None:
        if len(self._open) >= MAX_OPEN:
            singles = [(number, x.counts.export()) for number, x in self._open.items()]
            for stack in join_alike(self.kind, PaneList(self.kind, singles, []).parts()):
                self.add(stack, undo)
            undo.keep(self, "_open")
            self._open = {}
        if index not in self._indices:
            undo.add(self._indices.discard, index)
            self._indices.add(index)
        undo.add(self._open.pop, index, None)
        self._open[index] = recorder

    def add(self, stack: Stack, undo: Undo) -> None:
        """Add the rows of a stack. Those of like size are joined, so few stacks remain."""
        if not len(stack.indices):
            return
        undo.add(self._indices.difference_update, new := {*stack.indices.tolist()} - self._indices)
        self._indices |= new
        alike = [*(x for x in self._stacks if x.stack.form == stack.form), _Held.of(stack)]
        others = [x for x in self._stacks if x.stack.form != stack.form]
        sizes = [x.stack.n_cells + len(x.stack.indices) for x in alike]
        later = list(itertools.accumulate(reversed(sizes), initial=0))[-2::-1]
        first = next((n for n, size in enumerate(sizes) if size <= later[n]), len(alike) - 1)
        if len(alike) - first > _MAX_LOOSE or later[first] > _LOOSE_CELLS:
            alike[first:] = [_Held.of(self._join(alike[first:]))]
        undo.keep(self, "_stacks")
        self._stacks = others + alike

    def _join(self, some: list[_Held]) -> Stack:
        stacks = [held.stack.select(held.is_held) for held in some]
        joined = join_stacks(self.kind, stacks)
        # Cells can repeat only where panes do. A few repeats cost less than summing all cells.
        indices, times = np.unique(np.concatenate([x.indices for x in stacks]), return_counts=True)
        is_repetitive = 8 * joined.n_cells_in(indices[times > 1]) > joined.n_cells
        return joined.summed() if is_repetitive else joined

    def drop(self, indices: Iterable[int], undo: Undo) -> None:
        """Let these panes leave, as far as they are here."""
        if not (gone := self._indices.intersection(indices)):
            return
        recorders = {index: self._open[index] for index in gone if index in self._open}
        undo.add(self._indices.update, gone)
        undo.add(self._open.update, recorders)
        self._indices -= gone
        for index in recorders:
            del self._open[index]
        if self._stacks:
            undo.keep(self, "_stacks")
            numbers = np.fromiter(gone, np.int64, len(gone))
            rest = (held.without(numbers) for held in self._stacks)
            self._stacks = [held for held in rest if len(held.is_held)]

    def between(self, first: float = -math.inf, last: float = math.inf) -> PaneList:
        """Return the panes from the index `first` to `last`, which by default are all."""
        indices = sorted(index for index in self._open if first <= index <= last)
        stacks = [
            stack.select(is_kept)
            for stack, is_held, _ in self._stacks
            if (is_kept := is_held & (stack.indices >= first) & (stack.indices <= last)).any()
        ]
        return PaneList(self.kind, [(x, self._open[x].counts.export()) for x in indices], stacks)

    def group_keys(self) -> Iterator[Label]:
        """Yield the keys of all panes' groups, with repeats."""
        for recorder in self._open.values():
            yield from recorder.counts.groups.contents("groups").tolist()
        for stack, is_held, _ in self._stacks:
            yield from stack.select(is_held).counts.groups.tolist()
