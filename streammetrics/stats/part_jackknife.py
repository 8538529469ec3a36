"""The jackknife of every group at once.

Each pair of a group and one of its buckets becomes a part of a scratch table, which holds the
group's cells minus the bucket's. One call of a metric then gives all the resamples of all groups.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, Self

import numpy as np

from streammetrics.arrays import Array, ranges, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.bins import compacted
from streammetrics.kernels.runs import run_bounds
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.metrics.figures import PartFigures
from streammetrics.metrics.registry import MetricSpec
from streammetrics.stats.samples import SAMPLE_BINS

_BLOCK_CELLS = 1 << 18


class _FixedTable:
    """Cells that are only read, and that may repeat, cancel or be empty."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def cells(self) -> Cells:
        return self._cells

    def n_rows(self) -> int:
        return int(self._cells.rows.sum())

    def add(self, *_: object) -> NoReturn:
        raise NotImplementedError

    def copy(self) -> Self:
        return self


class _CellsBySlot:
    """The cells of a table, arranged so that those of any slots can be gathered."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells.take(np.argsort(cells.coords[0], kind="stable"))

    def _bounds(self, slots: Array) -> tuple[Array, Array]:
        own = self._cells.coords[0]
        slots = slots.astype(own.dtype)  # or all of `own` would be converted
        return own.searchsorted(slots), own.searchsorted(slots, "right")

    def sizes(self, slots: Array) -> Array:
        starts, stops = self._bounds(slots)
        return np.asarray(stops - starts)

    def gather(self, slots: Array) -> Cells:
        """Return these slots' cells, as the slots 1, 2 and on."""
        starts, stops = self._bounds(slots)
        places, (_, *coords) = ranges(starts, stops), self._cells.coords
        numbers = np.arange(1, len(slots) + 1, dtype=np.int32).repeat(stops - starts)
        rows, weights = self._cells.rows.take(places, 0), self._cells.weights
        weights = None if weights is None else weights.take(places, 0)
        return Cells((numbers, *(axis.take(places) for axis in coords)), rows, weights)


class _Table(NamedTuple):
    """One table in two layers. Its methods give cells for each pair of a group and a bucket."""

    by_group: _CellsBySlot
    by_bucket: _CellsBySlot

    def whole(self, pairs: Array) -> Cells:
        return self.by_group.gather(pairs // layers.STRIDE)

    def own(self, pairs: Array) -> Cells:
        return self.by_bucket.gather(pairs)

    def rest(self, pairs: Array) -> Cells:
        """Cells that cancel stay, so that a group keeps its classes without any of its buckets."""
        coords, rows, weights = self.own(pairs)
        cells = concatenate(
            [self.whole(pairs), Cells(coords, -rows, None if weights is None else -weights)]
        )
        return compacted(cells, SAMPLE_BINS) if rows.ndim == 2 else cells


class PartJackknife:
    """The resamples of unweighted counts with buckets. Its arrays run over `pairs`."""

    def __init__(self, counts: Counts[Kind]) -> None:
        self._counts = counts
        self._tables: dict[str, _Table] = {}
        judged = [Cells.of_rows((np.zeros(0, np.int64),), None)]
        for name in (x for x in counts.tables if layers.of(x) == layers.BUCKETS):
            plain, by_bucket = layers.plain(name), counts.cells(name)
            if by_bucket.rows.ndim == 2:  # The bins of buckets may be finer than their group's.
                slots, *coords = by_bucket.coords
                whole = compacted(by_bucket.at(slots // layers.STRIDE, *coords), SAMPLE_BINS)
            else:
                whole = counts.cells(plain)
            self._tables[plain] = _Table(_CellsBySlot(whole), _CellsBySlot(by_bucket))
            if plain in layers.COUNTED:
                judged.append(by_bucket.at(by_bucket.coords[0]))
        cells = concatenate(judged)
        # Each pair of a group and a bucket that holds rows, as a slot of the layer of buckets.
        self.pairs, places = np.unique(cells.coords[0], return_inverse=True)
        self.rows = sum_by(places, cells.rows, len(self.pairs))
        self.slots = self.pairs // layers.STRIDE

    def shifts(self, name: MetricSpec) -> Iterator[tuple[Array, Array]]:
        """Yield the slots of some pairs, and how far each group moves without the pair's bucket."""
        for pairs in self._blocks(name):
            groups, places = np.unique(slots := pairs // layers.STRIDE, return_inverse=True)
            whole = self._evaluate(name, groups * layers.STRIDE, _Table.whole)
            yield slots, self._evaluate(name, pairs, _Table.rest) - whole[places]

    def n_informative(self, name: MetricSpec, shape: tuple[int, ...]) -> Array:
        """Return the number of buckets in which each slot's figures are defined."""
        found = np.zeros(shape, np.int64)
        for pairs in self._blocks(name):
            is_defined = ~np.isnan(self._evaluate(name, pairs, _Table.own, strict=True))
            add_by_slot(found, pairs // layers.STRIDE, is_defined)
        return found

    def _evaluate(
        self,
        name: MetricSpec,
        pairs: Array,
        rows_of: Callable[[_Table, Array], Cells],
        strict: bool = False,
    ) -> Array:
        """Return the metric by pair, with a column for each class or else one."""
        view = self._counts.holding(
            {key: _FixedTable(rows_of(table, pairs)) for key, table in self._tables.items()}
        )
        view.groups.encode(Coded("groups", np.arange(len(pairs))))
        return np.reshape(name.evaluate(PartFigures(view, strict)), (len(pairs) + 1, -1))[1:]

    def _blocks(self, name: MetricSpec) -> Iterator[Array]:
        """Divide the pairs so that the scratch tables, and figures by class, stay small."""
        n_figures = 1 if name.places is None else len(self._counts.labels)
        sizes = (table.by_group.sizes(self.slots) for table in self._tables.values())
        ends = sum(sizes, np.full(len(self.pairs), n_figures)).cumsum()
        cuts = run_bounds(ends // _BLOCK_CELLS).tolist()
        return (self.pairs[start:stop] for start, stop in itertools.pairwise(cuts))


def add_by_slot(sums: Array, slots: Array, values: Array) -> None:
    """Add rows of values to the sums of their slots, which are sorted."""
    starts = run_bounds(slots)[:-1]
    sums[slots[starts]] += np.add.reduceat(values, starts, dtype=sums.dtype)
