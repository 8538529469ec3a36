"""A few IDs or texts for each kind of mistake in each group: a bottom-k sketch per cell.

A cell keeps the distinct values with the smallest hashes (Cohen and Kaplan, 2007). The smallest
of a union are among the smallest of its parts, so no split of the rows can change the sample, and
the cells of several groups pool exactly.

Past `MAX_VALUES`, the values with the largest hashes leave, whichever cell they are in. More rows
can only lower that cutoff, so it does not depend on their order either. It spares the common
mistakes, because the smallest of many hashes are small.
"""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

from streammetrics.arrays import Label
from streammetrics.inputs.examples import example_text, hashes_of_texts
from streammetrics.kernels.examples import NO_HASH
from streammetrics.state import State
from streammetrics.undo import Undo

PER_CELL = 10
MAX_VALUES = 100_000

# The truth, and what each model predicted. None is no answer or, with sets, no such label.
Mistake = tuple[Label | None, ...]
Cell = tuple[Label | None, Mistake]  # its group, or None for the rows in no group
Sample = tuple[tuple[int, str], ...]  # hashes with their texts, the smallest first


class Examples:
    """Cells go by labels and keys themselves, and so need no recoding when counts merge.

    Between reads it may hold a quarter more than `MAX_VALUES`. Readers ask for `bounded()`.
    """

    def __init__(self, cutoff: int = NO_HASH) -> None:
        self.cells: dict[Cell, Sample] = {}
        self.cutoff = cutoff  # no value with this hash, or a larger one, is kept
        self.n_values = 0

    def threshold(self, cell: Cell) -> int:
        """Return the hash that a value must be below to enter a cell."""
        held = self.cells.get(cell, ())
        return min(held[-1][0], self.cutoff) if len(held) == PER_CELL else self.cutoff

    def add(self, samples: Iterable[tuple[Cell, Sample]], cutoff: int, undo: Undo) -> None:
        """Add the sorted samples of other rows, which lack the hashes from `cutoff` on."""
        changed: dict[Cell, Sample] = {}
        for cell, sample in samples:
            if sample[-1][0] >= self.cutoff and not (sample := _below(sample, self.cutoff)):
                continue
            if not (held := changed.get(cell) or self.cells.get(cell)):
                changed[cell] = sample
            elif len(held) < PER_CELL or sample[0] < held[-1]:
                changed[cell] = tuple(sorted(dict(held + sample).items())[:PER_CELL])
        self._set(changed, undo)
        if cutoff < self.cutoff or self.n_values > MAX_VALUES * 5 // 4:
            self.cutoff = min(cutoff, self.cutoff)
            kept = self._trimmed()
            self.cells, self.cutoff, self.n_values = kept.cells, kept.cutoff, kept.n_values

    def remove(self, samples: Iterable[tuple[Cell, Sample]], undo: Undo) -> None:
        """Take out values that are no longer mistakes of their cells."""
        changed: dict[Cell, Sample] = {}
        for cell, sample in samples:
            gone, held = set(sample), changed.get(cell, self.cells.get(cell, ()))
            changed[cell] = tuple(entry for entry in held if entry not in gone)
        self._set(changed, undo)

    def _set(self, changed: dict[Cell, Sample], undo: Undo) -> None:
        before = {cell: self.cells.get(cell, ()) for cell in changed}
        undo.keep(self, "cells", "cutoff", "n_values")
        undo.add(_assign, self.cells, before)
        _assign(self.cells, changed)
        self.n_values += sum(map(len, changed.values())) - sum(map(len, before.values()))

    def _trimmed(self) -> "Examples":
        cutoff = self.cutoff
        if self.n_values > MAX_VALUES:
            hashes = np.array([value for sample in self.cells.values() for value, _ in sample])
            cutoff = min(cutoff, int(np.partition(hashes, MAX_VALUES)[MAX_VALUES]))
        kept = Examples(cutoff)
        for cell, sample in self.cells.items():
            if sample[0][0] < cutoff:
                kept.cells[cell] = sample if sample[-1][0] < cutoff else _below(sample, cutoff)
        kept.n_values = sum(map(len, kept.cells.values()))
        return kept

    def bounded(self) -> "Examples":
        return self if self.n_values <= MAX_VALUES else self._trimmed()

    def copy(self) -> "Examples":
        twin = Examples(self.cutoff)
        twin.cells, twin.n_values = self.cells.copy(), self.n_values
        return twin

    def moved(self, to: Callable[[Label | None, Mistake], Cell | None]) -> "Examples":
        """Return the samples in other cells, where they may pool. Those sent to None leave."""
        found = ((to(*cell), sample) for cell, sample in self.cells.items())
        return Examples.of(((cell, sample) for cell, sample in found if cell), self.cutoff)

    def regrouped(self, keys: dict[Label | None, Label | None]) -> "Examples":
        """Return only the groups in `keys`, each under its new key."""
        return self.moved(lambda key, mistake: (keys[key], mistake) if key in keys else None)

    def pooled(self, only: Mistake | None = None) -> "Examples":
        """Return the samples of all rows, in no group, or those of one mistake."""
        samples = (
            ((None, x), sample) for (_, x), sample in self.cells.items() if only in (None, x)
        )
        return Examples.of(samples, self.cutoff)

    def by_group(self) -> dict[Label | None, "Examples"]:
        """Return each group's own examples, as those of rows in no group."""
        found: dict[Label | None, list[tuple[Cell, Sample]]] = {}
        for (key, mistake), sample in self.cells.items():
            found.setdefault(key, []).append(((None, mistake), sample))
        return {key: Examples.of(samples, self.cutoff) for key, samples in found.items()}

    def of_model(self, model: int) -> "Examples":
        """Of a pair, return the mistakes of the model 0 or 1."""
        return self.moved(
            lambda key, x: None if x[0] == x[1 + model] else (key, (x[0], x[1 + model]))
        )

    def texts(self, mistake: Mistake, group: Label | None = None) -> list[str]:
        return [text for _, text in self.cells.get((group, mistake), ())]

    @classmethod
    def of(cls, samples: Iterable[tuple[Cell, Sample]], cutoff: int) -> Self:
        found = cls(cutoff)
        found.add(samples, cutoff, Undo())
        return found

    def stored(self) -> State:
        """Return the stored form, in which the order of arrival has left no trace."""

        def order(cell: Cell) -> list[tuple[bool, Label | None]]:
            return [(x is not None, x) for x in (cell[0], *cell[1])]

        cells = [[x[0], list(x[1]), self.texts(x[1], x[0])] for x in sorted(self.cells, key=order)]
        return {"cutoff": None if self.cutoff == NO_HASH else str(self.cutoff), "cells": cells}

    @classmethod
    def from_state(cls, state: State) -> Self:
        cutoff = NO_HASH if state["cutoff"] is None else int(state["cutoff"])
        texts = [text for _, _, some in state["cells"] for text in some]
        is_sound = 0 <= cutoff <= NO_HASH and all(x and x == example_text(x) for x in texts)
        hashes = iter(hashes_of_texts(texts).tolist() if is_sound else ())
        samples = []
        for group, mistake, some in state["cells"] if is_sound else ():
            sample = tuple(sorted({next(hashes): text for text in some}.items()))
            is_sound &= {*map(type, (group, *mistake))} <= {str, int, type(None)}
            is_sound &= len(mistake) > 1 and 0 < len(sample) <= PER_CELL and sample[-1][0] < cutoff
            samples.append(((group, tuple(mistake)), sample))
        if not is_sound:
            raise ValueError("its examples are broken")
        return cls.of(samples, cutoff)


def cell_key(value: Label | None) -> Label | None:
    """Return a label or a group's key as cells hold it: 1, 1.0 and True are all 1."""
    return value if value is None or isinstance(value, str) else int(value)


def _below(sample: Sample, cutoff: int) -> Sample:
    return tuple(entry for entry in sample if entry[0] < cutoff)


def _assign(cells: dict[Cell, Sample], samples: dict[Cell, Sample]) -> None:
    for cell, sample in samples.items():
        if sample:
            cells[cell] = sample
        else:
            cells.pop(cell, None)
