"""Two sides' counts as one list of cells by group, truth and prediction, matched by value.

A *stratum* is a true class within a group, and a *pair* is a true and a predicted class.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label, ranges
from streammetrics.core import layers, slicing
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.kernels.numbering import Numbering
from streammetrics.kernels.table import Cells
from streammetrics.stats.attribution.result import GROUP, Where

Columns = tuple[str, ...]


class ColumnGroups(NamedTuple):
    """One way to divide the rows into groups. With no columns, all rows are one group."""

    columns: Columns
    values: list[tuple[Label | None, ...]]  # of each group, in an order that only they decide

    def where(self, group: int) -> Where:
        return dict(zip(self.columns, self.values[group], strict=True))


POOLED = ColumnGroups((), [()])


class Reader:
    """Reads the cells of some counts, with the places of shared classes as their coordinates."""

    def __init__(self, counts: Counts[Kind], labels: Sequence[Label]) -> None:
        self.counts, place = counts, {label: n for n, label in enumerate(labels)}
        own = [place.get(label, len(labels)) for label in counts.classes()]
        self.class_places = np.array(own, np.int64)
        self._places = np.append(self.class_places, len(labels))[counts.class_places()[0]]
        self._layers: dict[str, Cells] = {}
        # For each set of columns, the slot of each of its groups.
        self.slots: dict[Columns, dict[tuple[Label | None, ...], int]] = {}
        keys = counts.groups.values(np.arange(len(counts.groups)))
        if counts.kind.slicing:
            for slot, key in enumerate(keys, 1):
                values = slicing.where(str(key))
                self.slots.setdefault(tuple(values), {})[tuple(values.values())] = slot
        elif keys:
            self.slots[GROUP,] = {(key,): slot for slot, key in enumerate([None, *keys])}

    def _layer(self, layer: str) -> Cells:
        """Return a layer's cells that have weight. Those of slices are sorted by slot."""
        if layer not in self._layers:
            tables = self.counts.tables.items()
            mine = {layers.plain(name): x for name, x in tables if layers.of(name) == layer}
            cells = self.counts.holding(mine).answers()
            if cells.weights is not None:
                cells = cells.take(cells.weights > 0)
            if layers.SLICES in layer:
                cells = cells.take(np.argsort(cells.coords[0], kind="stable"))
            slots, *labels = cells.coords
            self._layers[layer] = cells.at(
                slots.astype(np.int64), *(self._places[x] for x in labels)
            )
        return self._layers[layer]

    def cells(self, grouping: ColumnGroups, by_bucket: bool = False) -> Cells:
        """Return cells by bucket, group, truth and each prediction. They may repeat."""
        is_sliced = bool(grouping.columns and self.counts.kind.slicing)
        layer = layers.BUCKETS * by_bucket + layers.SLICES * is_sliced
        cells, stride = self._layer(layer), layers.stride(layer)
        own = self.slots.get(grouping.columns, {})
        found = sorted((own[x], n) for n, x in enumerate(grouping.values) if x in own)
        slots, groups = np.array(found or [(0, 0)]).T
        if is_sliced:
            starts, stops = cells.coords[0].searchsorted([slots * stride, (slots + 1) * stride])
            cells, of_cells = cells.take(ranges(starts, stops)), np.repeat(groups, stops - starts)
        else:
            by_slot = np.zeros(len(self.counts.groups) + 1, np.int64)
            by_slot[slots] = groups
            of_cells = by_slot[cells.coords[0] // stride if by_bucket else cells.coords[0]]
        buckets = cells.coords[0] % stride if by_bucket else np.zeros(len(of_cells), np.int64)
        return cells.at(buckets, of_cells, *cells.coords[1:])


def groupings(old: Reader, new: Reader) -> Iterator[ColumnGroups]:
    """Yield each set of columns that both sides have, the smallest first."""
    for columns in sorted(old.slots.keys() & new.slots.keys(), key=lambda x: (len(x), x)):
        values = {*old.slots[columns], *new.slots[columns]}
        yield ColumnGroups(columns, sorted(values, key=lambda x: [*map(_rank, x)]))


def _rank(value: Label | None) -> tuple[bool, bool, Label]:
    return value is None, isinstance(value, str), 0 if value is None else value


def shared_labels(old: Counts[Kind], new: Counts[Kind]) -> list[Label]:
    """Return the classes of both sides, in an order that suits both if there is one."""
    sides = old.classes(), new.classes()
    labels = list(dict.fromkeys(itertools.chain(*sorted(sides, key=len, reverse=True))))
    return sorted(labels) if all(side == sorted(side) for side in sides) else labels


class Tables:
    """The cells that either side has, sorted by stratum. The old side is 0, and the new one 1.

    `extra` holds pairs that the pooled matrix must have even if no row falls on them.
    """

    def __init__(
        self, readers: Sequence[Reader], grouping: ColumnGroups, n_classes: int, extra: Array
    ) -> None:
        self.grouping, self.n_classes = grouping, n_classes
        sides = [reader.cells(grouping) for reader in readers]
        groups, true, pred = (np.concatenate([x.coords[n] for x in sides]) for n in (1, 2, 3))
        width = n_classes + 1  # the last prediction names no class

        self._strata = Numbering(groups * n_classes + true, len(grouping.values) * width)
        n_strata = len(self._strata.keys)
        self._cells = Numbering(self._strata.places * width + pred, n_strata * width)
        # For each cell:
        self.stratum, self.pred = np.divmod(self._cells.keys, width)
        own, n_cells = np.split(self._cells.places, [len(sides[0].rows)]), len(self.pred)
        self.rows, self.amounts = (
            np.array([np.bincount(x, y, n_cells) for x, y in zip(own, amounts, strict=True)])
            for amounts in ([x.rows for x in sides], [x.amounts for x in sides])
        )
        # For each stratum. Groups with no rows are left out of `groups`, and of the numbering.
        self.starts = self.stratum.searchsorted(np.arange(n_strata + 1))
        listed, self.true = np.divmod(self._strata.keys, n_classes)
        used = Numbering(listed, len(grouping.values))
        self.groups, self.group = used.keys, used.places
        self.group_starts = self.group.searchsorted(np.arange(len(self.groups)))
        self.stratum_rows, self.stratum_amounts = map(self.by_stratum, (self.rows, self.amounts))
        # For each pair:
        keys = np.append(self.true[self.stratum] * width + self.pred, extra[0] * width + extra[1])
        self._pairs = Numbering(keys, n_classes * width)
        self.pair = self._pairs.places[:n_cells]
        self.pair_true, self.pair_pred = np.divmod(self._pairs.keys, width)

    def by_stratum(self, of_cells: Array) -> Array:
        return np.asarray(np.add.reduceat(of_cells, self.starts[:-1], axis=-1))

    def by_group(self, of_strata: Array) -> Array:
        return np.asarray(np.add.reduceat(of_strata, self.group_starts, axis=-1))

    def find_cells(self, groups: Array, true: Array, pred: Array) -> Array:
        strata = self._strata.find(groups * self.n_classes + true)
        return self._cells.find(strata * (self.n_classes + 1) + pred)

    def find_pairs(self, true: Array, pred: Array) -> Array:
        return self._pairs.find(true * (self.n_classes + 1) + pred)

    def where(self, group: int) -> Where:
        return self.grouping.where(int(self.groups[group]))

    @property
    def is_matched(self) -> Array:
        """Whether both sides have each stratum, so that the model can be compared in it."""
        return np.asarray((self.stratum_amounts > 0).all(axis=0))
