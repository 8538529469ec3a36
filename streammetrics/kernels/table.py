"""Tables of counts: dense while that is cheap, sparse beyond."""

import copy
import math
from typing import NamedTuple, Protocol, Self

import numpy as np

from streammetrics.arrays import Array, frozen, sum_by
from streammetrics.kernels.jit import kernel, numpy_suffices
from streammetrics.kernels.keys import KeyIndex, distinct
from streammetrics.undo import Undo

ALWAYS_DENSE = 1 << 14  # cells
DENSE_BUDGET = 1 << 23  # cells: 64 MiB of counts, beyond which a dense table must be well filled
_FEW_CELLS, _MANY_CELLS = 1 << 10, 1 << 14  # below and above which other loops are quicker
_LISTED_CELLS = 1 << 22  # that may always wait to be summed
_CELLS_PER_ROW = 32  # within the budget, a table is dense if it has rows enough to pay for it
_CELLS_PER_OCCUPIED = 7  # an entry of a hash table takes 28 to 56 bytes, and a dense cell 8
_MAX_DENSE = 2**31 - 1  # cells, so that a place is an int32


class Cells(NamedTuple):
    """Coordinates, one array per axis, with the rows and the weight that fell on each.

    Without `weights` each row weighs 1. Rows are kept beside weights so that a row of weight 0
    is still counted.
    """

    coords: tuple[Array, ...]
    rows: Array
    weights: Array | None = None

    @classmethod
    def of_rows(cls, coords: tuple[Array, ...], weights: Array | None) -> "Cells":
        """Rows that were not summed: each is a cell."""
        return cls(coords, np.ones(len(coords[0]), np.int64), weights)

    @property
    def amounts(self) -> Array:
        return self.rows if self.weights is None else self.weights

    def take(self, which: Array | slice) -> "Cells":
        weights = None if self.weights is None else self.weights[which]
        return Cells(tuple(axis[which] for axis in self.coords), self.rows[which], weights)

    def at(self, *coords: Array) -> "Cells":
        """The same amounts at other coordinates."""
        return Cells(coords, self.rows, self.weights)


def concatenate(parts: list[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    weighted = any(part.weights is not None for part in parts)
    return Cells(
        tuple(np.concatenate(axis) for axis in zip(*(part.coords for part in parts), strict=True)),
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.amounts for part in parts], dtype=np.float64) if weighted else None,
    )


class Store(Protocol):
    """What an accumulator needs from anything that holds its cells."""

    def add(self, cells: Cells, undo: Undo) -> None: ...
    def n_rows(self) -> int: ...
    def cells(self) -> Cells: ...
    def copy(self) -> Self: ...


@kernel
def _add(coords: tuple[Array, ...], shape: tuple[int, ...], amounts: Array, table: Array) -> None:
    for cell in range(np.uint64(len(amounts))):
        place = 0
        for axis in range(len(coords)):
            place = place * shape[axis] + coords[axis][cell]
        table[np.uint64(place)] += amounts[cell]


def _suits_dense(size: int, n_occupied: int | np.integer) -> bool:
    """Tell whether a dense table takes no more memory than a hash table that has just grown."""
    return bool(size <= min(_CELLS_PER_OCCUPIED * n_occupied, _MAX_DENSE))


def _summed(cells: Cells) -> Cells:
    """Return each cell once."""
    places, coords = distinct(cells.coords)
    weights = None if cells.weights is None else sum_by(places, cells.weights, len(coords[0]))
    return Cells(coords, sum_by(places, cells.rows, len(coords[0])), weights)


class Table:
    """Sums cells whose coordinates are small non-negative integers. Axes grow as needed."""

    def __init__(self, ndim: int) -> None:
        self.shape: tuple[int, ...] = (0,) * ndim
        self.rows: Array = np.zeros(0, np.int64)
        self.weights: Array | None = None
        self.dense: Array | None = self.rows.reshape(self.shape)  # `rows` by coordinate
        self._index: KeyIndex | None = None  # when sparse: coordinates to places in `rows`
        self._n_rows = 0  # kept up only while sparse
        self._listed: tuple[Cells, ...] = ()  # large additions, which are summed only when needed
        self._is_folded = False  # whether they are one list, with each cell once

    @classmethod
    def of(cls, dense: Array) -> Self:
        """A table that takes over a contiguous int64 array of counts."""
        table = cls(dense.ndim)
        table.shape, table.rows, table.dense = dense.shape, dense.ravel(), dense
        return table

    def add(self, cells: Cells, undo: Undo) -> None:
        if not len(cells.rows):
            return
        if self._listed:
            first, *later = (len(x.rows) for x in self._listed)
            if sum(later) > max(_LISTED_CELLS, first + len(self.rows)):
                self._fold()
        if self in undo.protected or len(self.rows) <= max(_FEW_CELLS, 4 * len(cells.rows)):
            self.protect(undo)
            self._add(cells, None)
        else:  # noting the cells that change is cheaper than a copy
            self._keep_layout(undo)
            self._add(cells, undo)

    def protect(self, undo: Undo) -> None:
        """Let `undo` restore the whole table, however it is changed from now on."""
        if self not in undo.protected:
            self._keep_layout(undo)
            undo.add(np.copyto, self.rows, self.rows.copy())
            if self.weights is not None:
                undo.add(np.copyto, self.weights, self.weights.copy())
            undo.protected.add(self)

    def _keep_layout(self, undo: Undo) -> None:
        undo.keep(
            self, "shape", "rows", "weights", "dense", "_index", "_n_rows", "_listed", "_is_folded"
        )
        if self._index is not None:
            undo.add(self._index.truncate, self._index.size)

    def _add(self, cells: Cells, undo: Undo | None) -> None:
        if self.dense is not None and self.rows.size and len(cells.rows) <= _FEW_CELLS:
            try:  # one call finds the places, and checks that the table is large enough
                places = np.ravel_multi_index(cells.coords, self.shape)
            except ValueError:
                pass
            else:
                self._add_at(places, cells, undo)
                return
        needed = tuple([int(axis[axis.argmax()]) + 1 for axis in cells.coords])  # quicker than max
        if self._index is not None or any(map(int.__gt__, needed, self.shape)):
            self._make_room(needed, cells.rows)
        self._scatter_or_list(cells, undo)

    def _scatter_or_list(self, cells: Cells, undo: Undo | None) -> None:
        if self._index is None or len(cells.rows) < max(4 * _MANY_CELLS, len(self.rows) // 8):
            self._scatter(cells, undo)
            return
        coords = tuple(axis.astype(np.int32) for axis in cells.coords)  # as copies
        weights = None if cells.weights is None else cells.weights.astype(np.float64)
        self._is_folded = False
        self._listed += (Cells(coords, cells.rows.astype(np.int64), weights),)
        # The table may have become dense. If it has not, its lists must double for the next try.
        if _suits_dense(math.prod(self.shape), self._n_listed() // 2):
            self._fold()

    def _n_listed(self) -> int:
        return sum(len(x.rows) for x in self._listed)

    def _fold(self) -> None:
        """Sum the lists into new arrays, so that an `Undo` can go back to the old ones."""
        if not self._listed or (self._is_folded and not len(self.rows)):
            return
        if _suits_dense(math.prod(self.shape), self._n_listed()):
            scratch = Table.of(np.zeros(self.shape, np.int64))
            for part in (self._held(), *self._listed):
                scratch._scatter(part, None)  # noqa: SLF001
            if _suits_dense(scratch.rows.size, np.count_nonzero(scratch.rows)):
                vars(self).update(vars(scratch))
                return
            summed = scratch._held()  # noqa: SLF001
        else:
            summed = _summed(self.unsummed())
        index = KeyIndex(len(self.shape), np.int32)
        empty = {"rows": np.zeros(0, np.int64), "weights": None, "_index": index}
        vars(self).update(empty, _listed=(summed,), _is_folded=True)

    def n_rows(self) -> int:
        total = int(np.add.reduce(self.rows))  # quicker than `sum`, and every merge asks
        for part in self._listed:
            total += int(part.rows.sum())
        return total

    def may_have_weightless(self) -> bool:
        """Tell quickly whether the rows of some cell may all weigh 0."""
        if self._listed and any(
            x.weights is not None and not x.weights.all() for x in self._listed
        ):
            return True
        weights = self.weights
        return weights is not None and bool(np.count_nonzero(weights) < np.count_nonzero(self.rows))

    def unsummed(self) -> Cells:
        """Cells that add up to the table, and are only to be read. Some may be equal."""
        held = [self._held()] if len(self.rows) or not self._listed else []
        return concatenate([*held, *self._listed])

    def cells(self) -> Cells:
        """A copy of the occupied cells."""
        self._fold()
        if not self._listed:
            return self._held()
        coords, rows, weights = self._listed[0]
        return Cells(
            tuple(map(np.copy, coords)), rows.copy(), None if weights is None else weights.copy()
        )

    def _held(self) -> Cells:
        if self._index is not None:
            size = self._index.size
            weights = None if self.weights is None else self.weights[:size].copy()
            return Cells(tuple(self._index.keys.T.copy()), self.rows[:size].copy(), weights)
        if self.dense is not None and self.weights is None and self.rows.size <= _FEW_CELLS:
            occupied = self.dense.nonzero()
            return Cells(occupied, self.dense[occupied])
        places = np.flatnonzero(self.rows != 0)
        coords = []
        rest = places.astype(np.int32)
        for size in self.shape[:0:-1]:
            above = rest // max(size, 1)
            coords.append(rest - above * size)
            rest = above
        weights = None if self.weights is None else self.weights[places]
        return Cells((rest, *reversed(coords)), self.rows[places], weights)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.rows = self.rows.copy()
        twin.weights = None if self.weights is None else self.weights.copy()
        if self._index is None:
            twin.dense = twin.rows.reshape(self.shape)
        else:
            twin._index = self._index.copy()  # noqa: SLF001
        return twin

    def _make_room(self, needed: tuple[int, ...], incoming: Array) -> None:
        # Growing an axis by a quarter keeps labels that arrive one at a time from being quadratic.
        shape = tuple(
            have if need <= have else max(need, have + have // 4)
            for need, have in zip(needed, self.shape, strict=True)
        )
        size, n_rows = math.prod(shape), 0
        if not (dense := size <= ALWAYS_DENSE):
            n_rows = int(self.rows.sum()) if self._index is None else self._n_rows
            n_rows += int(incoming.sum())
            dense = size <= min(DENSE_BUDGET, _CELLS_PER_ROW * n_rows) or _suits_dense(
                size, np.count_nonzero(self.rows) if self._index is None else self._index.size
            )
        is_moved = dense or self._index is None
        cells = self.unsummed() if is_moved and (len(self.rows) or self._listed) else None
        self.shape, self._n_rows = shape, n_rows
        if is_moved:
            self.rows, self.weights, self._listed = np.zeros(size * dense, np.int64), None, ()
            self.dense = self.rows.reshape(shape) if dense else None
            self._index = None if dense else KeyIndex(len(shape), np.int32)
        if cells is not None:
            self._scatter_or_list(cells, None)

    def _scatter(self, cells: Cells, undo: Undo | None) -> None:
        is_large = self._index is None and len(cells.rows) > _MANY_CELLS and undo is None
        if is_large and not numpy_suffices(len(cells.rows)):
            self._allow_weights(cells)
            coords = tuple(frozen(axis.astype(np.int32, copy=False)) for axis in cells.coords)
            _add(coords, self.shape, frozen(cells.rows), self.rows)
            if self.weights is not None:
                _add(coords, self.shape, frozen(cells.amounts), self.weights)
            return
        if self._index is None and len(cells.rows) <= _FEW_CELLS:
            places = np.ravel_multi_index(cells.coords, self.shape)
        elif self._index is None:
            places = cells.coords[0].astype(np.intp)
            for axis, size in zip(cells.coords[1:], self.shape[1:], strict=True):
                places *= size
                places += axis
        else:
            places = self._index.intern(*cells.coords)
            if (extra := len(self._index.store) - len(self.rows)) > 0:
                self.rows = np.pad(self.rows, (0, extra))
                self.weights = None if self.weights is None else np.pad(self.weights, (0, extra))
        self._add_at(places, cells, undo)

    def _allow_weights(self, cells: Cells) -> None:
        if self.weights is None and cells.weights is not None:
            self.weights = self.rows.astype(np.float64)

    def _add_at(self, places: Array, cells: Cells, undo: Undo | None) -> None:
        self._allow_weights(cells)
        if undo is not None:
            places = places.astype(np.intp, copy=False)  # or undoing would have to convert them
            for sums in (self.rows,) if self.weights is None else (self.rows, self.weights):
                undo.add(sums.put, places, sums[places])
        np.add.at(self.rows, places, cells.rows)
        if self.weights is not None:
            np.add.at(self.weights, places, cells.amounts.astype(np.float64, copy=False))
