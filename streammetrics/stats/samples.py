"""Sets of rows that add and subtract: all rows, a slice, its rest, or those without a bucket."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.kernels.bins import compacted
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.undo import Undo

SAMPLE_BINS = 2048  # of scores: enough for a variance, and quick to go over for every bucket


@dataclass(frozen=True)
class Sample:
    """Rows and weights, each in a bucket and at a place among all the cells of `Samples`."""

    size: int
    buckets: Array
    places: Array
    amounts: Array  # the rows, and below them the weights
    judged: Array  # whether each place counts rows that were not skipped

    def __add__(self, other: "Sample") -> "Sample":
        parts = zip(self._entries(), other._entries(), strict=True)
        buckets, places, amounts = (np.concatenate(pair, axis=-1) for pair in parts)
        return Sample(self.size, buckets, places, amounts, self.judged)

    def __sub__(self, other: "Sample") -> "Sample":
        return self + Sample(self.size, other.buckets, other.places, -other.amounts, self.judged)

    def _entries(self) -> tuple[Array, Array, Array]:
        return self.buckets, self.places, self.amounts

    def _summed(self, which: Array | slice) -> Array:
        return np.array(
            [np.bincount(self.places[which], x[which], self.size) for x in self.amounts]
        )

    @functools.cached_property
    def whole(self) -> Array:
        return self._summed(slice(None))

    @functools.cached_property
    def occupied(self) -> Array:
        rows = self.amounts[0] * self.judged[self.places]
        return np.flatnonzero(np.bincount(self.buckets, rows, layers.STRIDE) > 0.5)

    def by_bucket(self) -> Iterator[tuple[int, Array]]:
        order = np.argsort(self.buckets, kind="stable")
        ends = self.buckets[order].searchsorted(np.arange(layers.STRIDE + 1))
        for bucket in self.occupied.tolist():
            yield bucket, self._summed(order[ends[bucket] : ends[bucket + 1]])

    def in_random_buckets(self, random: np.random.Generator) -> "Sample":
        """Assign its rows to buckets at random, for tables with one cell for each row."""
        (used,) = (self.whole[0] > 0.5).nonzero()
        rows, weights = self.whole[:, used]
        parts = random.multinomial(rows.round().astype(np.int64), np.full(N_BUCKETS, 1 / N_BUCKETS))
        cells, buckets = parts.nonzero()
        amounts = parts[cells, buckets] * np.stack([np.ones(len(used)), weights / rows])[:, cells]
        return Sample(self.size, buckets + N_BUCKETS, used[cells], amounts, self.judged)


class _TableView:
    """A table that is a stretch of a vector, and can only be read."""

    def __init__(self, coords: tuple[Array, ...], amounts: Array, sides: int) -> None:
        self._coords, self._amounts, self._sides = coords, amounts, sides

    def cells(self) -> Cells:
        return self._cells

    @functools.cached_property
    def _cells(self) -> Cells:
        rows, weights = self._amounts.reshape(2, -1, self._sides)
        (used,) = (functools.reduce(np.maximum, rows.T) > 0.5).nonzero()
        rows, weights = rows[used].round(), np.maximum(weights[used], 0)  # subtracting leaves dust
        amounts = [x[:, 0] if self._sides == 1 else x for x in (rows, weights * (rows > 0))]
        coords = np.zeros(len(used), np.int32), *(axis[used] for axis in self._coords)
        return Cells(coords, amounts[0].astype(np.int64), amounts[1])

    def n_rows(self) -> int:
        return round(float(self._amounts[0].sum()))

    def add(self, cells: Cells, undo: Undo) -> NoReturn:
        raise NotImplementedError

    def copy(self) -> Self:
        return self


class Samples:
    """The cells of all slices and buckets, numbered alike. Groups are pooled."""

    def __init__(self, counts: Counts[Kind]) -> None:
        self._counts, layer = counts, layers.BUCKETS * counts.is_clustered
        self._tables: dict[str, tuple[tuple[Array, ...], slice, int]] = {}
        entries, size = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((2, 0)))], 0
        for name in sorted(layers.plain(x) for x in counts.tables if layers.of(x) == layer):
            cells, stride = counts.cells(layer + name), layers.stride(layer)
            cells = cells.at(cells.coords[0] % stride, *cells.coords[1:])
            if layer + layers.SLICES + name in counts.tables:
                cells = concatenate([cells, counts.cells(layer + layers.SLICES + name)])
            places, coords = self._numbered(name, cells)
            sides = cells.rows.size // len(cells.rows)  # bins have two
            slots = np.repeat(cells.coords[0].astype(np.int64) * (layers.STRIDE // stride), sides)
            spots = (places[:, None] * sides + np.arange(sides)).ravel() + size
            entries.append((slots, spots, np.stack([cells.rows.ravel(), cells.amounts.ravel()])))
            stop = size + (int(places.max()) + 1) * sides
            self._tables[name], size = (coords, slice(size, stop), sides), stop
        slots, spots, amounts = (np.concatenate(x, axis=-1) for x in zip(*entries, strict=True))
        order = np.argsort(slots, kind="stable")
        self._slots, self._places, self._amounts = slots[order], spots[order], amounts[:, order]
        self._judged = np.zeros(size, bool)
        for name in self._tables.keys() & layers.COUNTED:
            self._judged[self._tables[name][1]] = True

    def _numbered(self, name: str, cells: Cells) -> tuple[Array, tuple[Array, ...]]:
        """Each cell's place, and the coordinates at each place, in an order that data decides."""
        coords = cells.coords[1:]
        if not coords:
            return np.zeros(len(cells.rows), np.int64), ()
        if cells.rows.ndim == 2:
            _, shifts, keys = compacted(cells.at(0 * cells.coords[0], *coords), SAMPLE_BINS).coords
            return keys.searchsorted(coords[1], "right") - 1, (shifts, keys)
        codes = (index := KeyIndex(len(coords), np.int32)).intern(*coords)
        ranks, of_labels = np.argsort(self._counts.labels.order()), self._counts.kind.label_axes
        axes = enumerate(index.keys.T, 1)
        order = np.lexsort([ranks[x] if n in of_labels.get(name, ()) else x for n, x in axes])
        return np.argsort(order)[codes], tuple(index.keys[order].T)

    def __getitem__(self, slot: int) -> Sample:
        """All rows at 0, and else a slice."""
        mine = slice(*self._slots.searchsorted([slot * layers.STRIDE, (slot + 1) * layers.STRIDE]))
        buckets, places = self._slots[mine] % layers.STRIDE, self._places[mine]
        return Sample(len(self._judged), buckets, places, self._amounts[:, mine], self._judged)

    def counts(self, amounts: Array) -> Counts[Kind]:
        """For readers, from a sample's `whole` or a part of it."""
        return self._counts.holding(
            {
                name: _TableView(coords, amounts[:, stretch], sides)
                for name, (coords, stretch, sides) in self._tables.items()
            }
        )
