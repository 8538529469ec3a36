"""The counts of many panes in one set of tables, whose last axis is the pane.

A kind knows nothing of that axis. To count rows or to sum cells, each pair of a pane and a group
becomes a group of its own, so that the kind's kernels and fast paths serve all panes in one call.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.counts import MAX_GROUPS, TOO_MANY_GROUPS, Counts
from streammetrics.core.crossing import sliced
from streammetrics.core.examples import Examples
from streammetrics.core.export import Axis, Export, narrow
from streammetrics.core.kind import Kind, Values
from streammetrics.core.recorder import Recorder, holding
from streammetrics.core.slicing import Slicing
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.column import ArrayColumn
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.vocabulary import Vocabulary, listed
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.numbering import renumber
from streammetrics.kernels.runs import rows_by_key
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.state import State
from streammetrics.undo import Undo

# Rows in one stack. If they are in order, fewer rows have fewer panes, whose table can be dense.
_LONGEST = 1 << 21


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """Some panes. A stack is never changed, so windows can share it. Its cells may repeat."""

    kind: Kind
    indices: Array  # of the panes in their calendar, rising
    counts: Export  # with one more coordinate: the place of each cell's pane in `indices`
    examples: dict[int, Examples] = dataclasses.field(default_factory=dict)  # by index

    @classmethod
    def of_pane(cls, kind: Kind, index: int, pane: Export) -> "Stack":
        tables = {
            name: cells.at(*cells.coords, np.zeros(len(cells.rows), np.int32))
            for name, cells in pane.tables.items()
        }
        examples = {} if pane.examples is None else {index: pane.examples}
        return cls(kind, np.array([index]), pane._replace(tables=tables, examples=None), examples)

    @functools.cached_property
    def n_cells(self) -> int:
        return sum(len(cells.rows) for cells in self.counts.tables.values())

    @functools.cached_property
    def form(self) -> tuple[object, ...]:
        """What its panes share. Panes that differ in it are kept apart, or it would outlive them.

        For example, the counts of a window are whole numbers again once its weighted rows leave.
        """
        counts = self.counts
        types = [type(x) for keys in counts[:2] for x in keys.take(slice(1)).tolist()]
        is_weighted = "counts" in counts.tables and counts.tables["counts"].weights is not None
        # Indicators make a label of each column, and sets may have added others.
        labels = counts.labels.tolist() if counts.width and self.kind.takes(Values.SETS) else ()
        return *types, is_weighted, counts.width, counts.fields, counts.has_bfloat16, *labels

    def pooled(self) -> list[Export]:
        """Return counts that add up to the sum of the panes."""
        tables = {name: x.at(*x.coords[:-1]) for name, x in self.counts.tables.items()}
        nothing = Counts(self.kind).export()
        samples = (nothing._replace(examples=x) for x in self.examples.values())
        return [self.counts._replace(tables=tables), *samples]

    def scaled(self, factors: Array) -> "Stack":
        """Return it with the weights of each pane multiplied by its factor."""
        return dataclasses.replace(self, counts=self.counts.scaled(factors))

    def select(self, is_kept: Array) -> "Stack":
        """Return only some of the panes."""
        if is_kept.all():
            return self
        places, tables = (np.cumsum(is_kept) - 1).astype(np.int32), {}
        for name, cells in self.counts.tables.items():
            cells = cells.take(np.flatnonzero(is_kept[cells.coords[-1]]))
            tables[name] = cells.at(*cells.coords[:-1], places[cells.coords[-1]])
        indices = self.indices[is_kept]
        examples = {x: self.examples[x] for x in self.examples.keys() & indices.tolist()}
        return Stack(self.kind, indices, self._with_only(tables), examples)

    def with_rows(self) -> "Stack":
        """Return the panes that have rows, other than skipped ones."""
        has_rows = np.zeros(len(self.indices), bool)
        for name in self.counts.tables.keys() & layers.COUNTED:
            has_rows[self.counts.tables[name].coords[-1]] = True
        return self.select(has_rows)

    def n_cells_in(self, indices: Array) -> int:
        """Return how many cells these panes have."""
        is_wanted = np.isin(self.indices, indices)
        return sum(int(is_wanted[x.coords[-1]].sum()) for x in self.counts.tables.values())

    def sizes(self) -> Array:
        """Return each pane's number of rows, with the skipped ones."""
        sizes = np.zeros(len(self.indices), np.int64)
        for name in self.counts.tables.keys() & layers.SEEN:
            np.add.at(sizes, self.counts.tables[name].coords[-1], self.counts.tables[name].rows)
        return sizes

    def place(self, index: int) -> int:
        """Return the place of a pane, or -1."""
        place = int(self.indices.searchsorted(index))
        return place if place < len(self.indices) and self.indices[place] == index else -1

    def pane(self, place: int) -> Export:
        """Return the counts of one pane."""
        tables = {
            name: cells.take(slice(starts[place], starts[place + 1]))
            for name, (cells, starts) in self._by_pane.items()
        }
        examples = self.examples.get(int(self.indices[place]))
        return self._with_only(tables)._replace(examples=examples)

    @functools.cached_property
    def _by_pane(self) -> dict[str, tuple[Cells, Array]]:
        """Each table sorted by pane and without that axis, and where each pane starts in it."""
        found = {}
        for name, cells in self.counts.tables.items():
            *coords, places = cells.coords
            starts = np.append(0, np.bincount(places, minlength=len(self.indices)).cumsum())
            found[name] = cells.at(*coords).take(np.argsort(places, kind="stable")), starts
        return found

    def _with_only(self, tables: dict[str, Cells]) -> Export:
        """Return some of its cells, without the labels and the keys that only the others have."""
        tables = {name: cells for name, cells in tables.items() if len(cells.rows)}
        counts = self.counts._replace(tables=tables, width=self._width_of(tables))
        if len(counts.groups.codes):
            slots = [x.coords[0] // layers.stride(name) for name, x in tables.items()]
            n_slots = len(counts.groups.codes) + 1
            used, (_, *slots) = renumber([np.zeros(1, np.int32), *slots], n_slots)
            for (name, x), new in zip(tables.items(), slots, strict=True):
                stride = layers.stride(name)
                tables[name] = x.at(new * stride + x.coords[0] % stride, *x.coords[1:])
            counts = counts._replace(groups=_detach(counts.groups.take(used[1:] - 1)))
        if self._has_fixed_labels(counts.width):
            return counts
        counts = counts.with_used_labels()
        return counts._replace(labels=_detach(counts.labels))

    def _width_of(self, tables: Iterable[str]) -> int | None:
        return self.counts.width if any(layers.plain(x) != "skipped" for x in tables) else None

    def _has_fixed_labels(self, width: int | None) -> bool:
        """Declared labels and the columns of a matrix are labels even if no cell uses them."""
        is_matrix = (width or 0) > (0 if self.kind.takes(Values.SETS) else 1)
        return self.kind.labels is not None or is_matrix

    def side_by_side(self) -> tuple[Export, Array]:
        """Return counts with a group for each group of each pane, and the places of those panes.

        The first are each pane's rows in no group, whose keys are absent.
        """
        parts = self._parts()
        keys = self.counts.groups.at(np.append(0, self.counts.groups.codes)[parts.slots])
        keys = keys._replace(absent=parts.slots == 0)
        return self.counts._replace(groups=keys, tables=parts.tables), parts.places

    def _parts(self) -> "_Parts":
        n_panes, tables = len(self.indices), {}
        places, slots = np.arange(n_panes), np.zeros(n_panes, np.int32)
        pairs = KeyIndex(2, np.int32) if len(self.counts.groups.codes) else None
        if pairs is not None:
            pairs.intern(places, slots)
        for name, cells in self.counts.tables.items():
            (first, *coords, part), stride = cells.coords, layers.stride(name)
            if pairs is not None:
                part = pairs.intern(part, first // stride)
            part = part + 1 if stride == 1 else (part + np.int64(1)) * stride + first % stride
            tables[name] = cells.at(part, *coords)
        if pairs is not None:
            places, slots = pairs.keys.T
        return _Parts(tables, places, slots)

    def summed(self) -> "Stack":
        """Return it with each cell once, and each histogram within its number of bins."""
        parts, empty, tables = self._parts(), Counts(self.kind), {}
        for name, cells in parts.tables.items():
            if len(cells.rows):
                (store := empty.store(name)).add(cells, Undo())
                tables[name] = store.cells()
        tables = parts._replace(tables=tables).stacked()
        return dataclasses.replace(self, counts=self.counts._replace(tables=tables))

    def state(self) -> State:
        """Return the stored form of its counts, in which the order of arrival has left no trace."""
        vocabularies, counts = _empty_counts(self.kind), self.summed().counts
        codes = vocabularies.labels.encode(counts.labels), vocabularies.groups.encode(counts.groups)
        counts = _with_keys(vocabularies, counts._replace(tables=dict(counts.recoded(*codes))))
        state = counts.canonical(vocabularies.labels.order(), vocabularies.groups.order())
        examples = [[index, self.examples[index].stored()] for index in sorted(self.examples)]
        return state | counts.notes() | {"samples": examples}

    def pane_states(self) -> Iterator[State]:
        """Yield the stored form of each pane by itself. All are sorted and coded in one pass."""
        whole, n_panes = self.state(), len(self.indices)
        coords = {name: x["coords"].astype(np.int64) for name, x in whole["tables"].items()}
        labels = self._recode_labels(whole["labels"], coords)
        groups = self._recode_groups(whole["groups"], coords)
        tables: list[State] = [{} for _ in range(n_panes)]
        for name, table in whole["tables"].items():
            cells = narrow(coords[name][:-1])
            for place, rows in rows_by_key(coords[name][-1], n_panes):
                amounts = {key: x[rows] for key, x in table.items() if key != "coords"}
                tables[place][name] = {"coords": cells[:, rows]} | amounts
        notes, examples = self.counts.notes(), dict(whole["samples"])
        for place, index in enumerate(self.indices.tolist()):
            width = self._width_of(tables[place])
            has_labels = width == whole["width"] or self.kind.labels is not None
            state: State = {"labels": labels[place] if has_labels else []}
            state |= {"groups": groups[place], "width": width, "tables": tables[place]} | notes
            yield state | ({"examples": examples[index]} if index in examples else {})

    def _recode_labels(self, labels: list[Label], coords: dict[str, Array]) -> list[list[Label]]:
        """Return the labels of each pane, and make the coordinates refer to those."""
        if self._has_fixed_labels(self.counts.width):
            return [labels] * len(self.indices)
        axes = self.counts.label_axes
        codes = [(x[-1], x[axis]) for name, x in coords.items() for axis in axes.get(name, ())]
        return _recode_by_pane(labels, codes, len(self.indices))

    def _recode_groups(self, keys: list[Label], coords: dict[str, Array]) -> list[list[Label]]:
        """The same for the keys of groups. Slot 0, of the rows in no group, stays in each pane."""
        slots = [(x[-1], x[0] // layers.stride(name)) for name, x in coords.items()]
        no_group = np.arange(n_panes := len(self.indices)), np.zeros(n_panes, np.int64)
        found = _recode_by_pane(["", *keys], [no_group, *slots], n_panes)
        for (name, x), (_, new) in zip(coords.items(), slots, strict=True):
            x[0] = new * layers.stride(name) + x[0] % layers.stride(name)
        return [own[1:] for own in found]

    @classmethod
    def from_state(cls, kind: Kind, indices: Array, state: State) -> "Stack":
        if indices.dtype.kind != "i" or indices.ndim != 1 or (indices[1:] <= indices[:-1]).any():
            raise ValueError("the numbers of its panes are broken")
        counts = Export.from_state(state, _StackedLayout(kind, len(indices)))
        examples = {int(index): Examples.from_state(x) for index, x in state["samples"]}
        stack = cls(kind, indices.astype(np.int64), counts, examples)
        holding(kind, stack.pooled())  # which refuses counts that this kind cannot hold
        return stack


class _StackedLayout(NamedTuple):
    """The axes of a kind's tables in a stack."""

    kind: Kind
    n_panes: int

    @property
    def slicing(self) -> Slicing | None:
        return self.kind.slicing

    @property
    def label_axes(self) -> dict[str, list[int]]:
        return self.kind.label_axes

    def axes(self, table: str) -> tuple[Axis, ...]:
        return *self.kind.axes(table), range(self.n_panes)


class _Parts(NamedTuple):
    """Tables in which each pair of a pane and a group is a group of its own."""

    tables: dict[str, Cells]
    places: Array  # of each part's pane
    slots: Array  # of each part's group

    def stacked(self) -> dict[str, Cells]:
        """Return the tables by group, with the pane as their last axis."""
        places, slots = (np.append(0, x).astype(np.int32) for x in (self.places, self.slots))
        tables = {}
        for name, cells in self.tables.items():
            first, stride = cells.coords[0], layers.stride(name)
            panes = places.take(first if stride == 1 else first // stride)
            tables[name] = cells.at(layers.moved(name, first, slots), *cells.coords[1:], panes)
        return tables


def count_stacks(kind: Kind, batch: Batch, indices: Array, places: Array) -> Iterator[Stack]:
    """Count rows that are known to be acceptable, each in the pane at its place in `indices`."""
    keys, slots = Vocabulary(2**31 - 2, TOO_MANY_GROUPS), np.zeros(1, np.int32)
    if batch.group is not None:
        slots = keys.slots(read_keys(batch.group))
    elif batch.segment is not None:
        slots = keys.slots(batch.segment)
    n_slots = 1 if batch.group is None else len(keys) + 1
    parts = places if batch.group is None else places * np.int64(n_slots) + slots
    batch = batch._replace(group=ArrayColumn("group", parts), segment=None, times=None)
    longest = _LONGEST if len(indices) * n_slots <= MAX_GROUPS else MAX_GROUPS
    for start in range(0, batch.size, longest):
        rows, scratch = slice(start, start + longest), Recorder(kind.unsliced)
        scratch.count_shaped(batch.take(rows), None)
        counts = scratch.counts.export()
        found, their_slots = np.divmod(counts.groups.codes, n_slots)
        if batch.counts is not None or counts.about_rows() < len(places[rows]):
            used = np.unique(places[rows])  # A pane whose rows were all ignored has no cells.
        else:
            used = np.unique(found)
        their_slots = their_slots + (slots[0] if n_slots == 1 else 0)
        used_slots, new_slots = np.unique(np.append(0, their_slots), return_inverse=True)
        tables = _Parts(counts.tables, used.searchsorted(found), new_slots[1:]).stacked()
        groups = _detach(keys.contents("groups").take(used_slots[1:] - 1))
        counts = counts._replace(groups=groups, tables=tables)
        if kind.slicing:
            yield Stack(kind, indices[used], sliced(counts, kind.slicing)).summed()
        else:
            yield Stack(kind, indices[used], counts)


def join_stacks(kind: Kind, stacks: Sequence[Stack]) -> Stack:
    """Return one stack of all their panes."""
    if len(stacks) == 1:
        return stacks[0]
    indices = np.unique(np.concatenate([np.zeros(0, np.int64), *(x.indices for x in stacks)]))
    into, tables = _empty_counts(kind), defaultdict[str, list[Cells]](list)
    examples: dict[int, Examples] = {}
    for stack in stacks:
        counts, places = stack.counts, indices.searchsorted(stack.indices).astype(np.int32)
        codes = into.labels.encode(counts.labels), into.groups.encode(counts.groups)
        for name, cells in counts.recoded(*codes):
            tables[name].append(cells.at(*cells.coords[:-1], places[cells.coords[-1]]))
        into.width, into.fields = into.width or counts.width, into.fields or counts.fields
        into.has_bfloat16 |= counts.has_bfloat16
        for index, sample in stack.examples.items():
            examples[index] = _joined(examples[index], sample) if index in examples else sample
    joined = {name: concatenate(parts) for name, parts in tables.items()}
    return Stack(kind, indices, into.export()._replace(tables=joined), examples)


def join_alike(kind: Kind, stacks: Sequence[Stack]) -> list[Stack]:
    """Return one stack for each form."""
    by_form = defaultdict[Hashable, list[Stack]](list)
    for stack in stacks:
        by_form[stack.form].append(stack)
    return [join_stacks(kind, alike) for alike in by_form.values()]


def _recode_by_pane(
    keys: list[Label], columns: list[tuple[Array, Array]], n_panes: int
) -> list[list[Label]]:
    """Return the keys that each pane uses, and change each code to its key's place among those.

    Each column gives the panes of some cells, and their codes in `keys`.
    """
    size = max(len(keys), 1)
    used, places = renumber([panes * size + codes for panes, codes in columns], n_panes * size)
    starts = used.searchsorted(np.arange(n_panes + 1) * size)
    for (panes, codes), new in zip(columns, places, strict=True):
        codes[:] = new - starts[panes]
    found = [keys[code] for code in (used % size).tolist()]
    return [found[start:stop] for start, stop in itertools.pairwise(starts.tolist())]


def _joined(first: Examples, second: Examples) -> Examples:
    (both := first.copy()).add(second.cells.items(), second.cutoff, Undo())
    return both.bounded()


def _empty_counts(kind: Kind) -> Counts[Kind]:
    counts = Counts(kind)
    counts.groups.limit = 2**31 - 2  # The window applies the limit, to all its panes together.
    return counts


def _with_keys(counts: Counts[Kind], export: Export) -> Export:
    labels, groups = counts.labels.contents("labels"), counts.groups.contents("groups")
    return export._replace(labels=labels, groups=groups)


def _detach(keys: Coded) -> Coded:
    """Return some labels or keys, without the list of all the others."""
    return keys if keys.values is None else listed(keys.name, keys.tolist())
