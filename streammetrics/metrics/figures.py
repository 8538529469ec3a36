"""The arrays that metrics are computed from: of all rows, of resamples, or of each part.

A metric is one function of `Figures`. It returns a number for all rows, and an array for the other
two, so the same function serves reports, groups, panes, slices and intervals.
"""

import functools
import re
from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.layers import COUNTED, SEEN
from streammetrics.metrics import agreement, rates
from streammetrics.metrics import totals as read
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.axes import DENSE, Axis, Ragged
from streammetrics.metrics.rates import Totals

Places = Array | slice | None  # of some classes; a slice or None stands for all


def place_of(text: str, labels: Sequence[Label]) -> int:
    """Return the place of the class that a name spells, or -1. 1, 1.0 and true are one class."""
    if labels and not isinstance(labels[0], str):
        number = {"true": "1", "false": "0"}.get(text.lower(), re.sub(r"\.0+$", "", text))
        wanted: Label | None = int(number) if re.fullmatch(r"[+-]?[0-9]+", number) else None
    else:
        wanted = text
    return labels.index(wanted) if wanted in labels else -1


def places_of(text: str, labels: Sequence[Label]) -> Array:
    """Select the class that a name spells, or none. Place -1 would be a class with no rows."""
    return np.array([place] if (place := place_of(text, labels)) >= 0 else [], int)


class Figures:
    """The arrays of all rows together. Each is made once, when a metric first needs it.

    If `strict`, a class's rate that is 0/0 is NaN, and averages are over the classes that occur.
    """

    n_parts: int | None = None

    def __init__(self, counts: Counts[Kind], strict: bool = False) -> None:
        self.counts, self.strict = counts, strict

    @staticmethod
    def of_totals(classes: list[Label], totals: Totals) -> "Figures":
        """Figures for the rates alone, from totals that are already at hand."""
        figures = object.__new__(Figures)
        figures.strict, figures.classes, figures.totals = False, classes, totals
        return figures

    @functools.cached_property
    def decided(self) -> Counts[Kind]:
        """The counts of predicted labels. Scores predict their likeliest class."""
        decided: Counts[Kind] = self.counts.kind.decisions(self.counts)
        return decided

    @functools.cached_property
    def classes(self) -> list[Label]:
        return self.decided.classes()

    @functools.cached_property
    def totals(self) -> Totals:
        return read.by_class(self.decided)

    @functools.cached_property
    def matrix(self) -> tuple[Confusion, Axis]:
        return read.confusion(self.decided), DENSE

    def accuracy(self) -> Array | float:
        return read.accuracy(self.decided)

    def n_rows(self, *tables: str) -> Array | int:
        return sum(map(self.counts.n_rows, tables))

    def n_samples(self) -> Array:
        """Return the number of rows that were judged."""
        return np.asarray(self.n_rows(*COUNTED))

    def n_seen(self) -> Array:
        """Return the same with the skipped rows."""
        return np.asarray(self.n_rows(*SEEN))

    def n_classes(self) -> Array | None:
        """Return each part's number of classes, if there are parts."""
        return None

    def for_average(self, places: Places) -> tuple[Totals, Axis]:
        """Return the totals of the classes that an average runs over."""
        totals = self.totals if places is None else self.totals.select(places)
        if self.strict:
            totals = totals.select(np.flatnonzero(totals.actual + totals.predicted))
        return totals, DENSE

    def by_class(self, places: Places) -> Totals:
        """Return the totals of these classes, along the last axis."""
        return self.totals if places is None else self.totals.select(places)

    def undefined_if_empty(self, values: Array) -> Array:
        return values if self.totals.total.flat[0] else values * np.nan

    def undefined_if_unknown(self, values: Array) -> Array:
        """Return a metric of `matrix`, with NaN where the labels of an audit cannot tell it."""
        return values


class MatrixFigures(Figures):
    """The arrays of a confusion matrix, whose amounts may have a leading axis of resamples."""

    def __init__(self, confusion: Confusion) -> None:
        self.strict, self.matrix, self.classes = False, (confusion, DENSE), []

    @functools.cached_property
    def totals(self) -> Totals:
        return self.matrix[0].totals()

    def accuracy(self) -> Array:
        return agreement.accuracy(self.matrix[0])

    def n_rows(self, *tables: str) -> Array:
        return self.totals.total[..., 0]


class PartFigures(Figures):
    """The arrays of every part at once. A part is a slot on the first axis of the tables."""

    n_parts: int

    def __init__(self, counts: Counts[Kind], strict: bool = False) -> None:
        super().__init__(counts, strict)
        self.n_parts = len(counts.groups) + 1

    @functools.cached_property
    def _sums(self) -> tuple[Array, Array, Array]:
        return read.by_group(self.decided)

    @property
    def has_all_classes(self) -> bool:
        """Whether a part has the classes that it never saw, as it does if they were declared."""
        return self.decided.kind.labels is not None or bool(self.decided.width)

    @functools.cached_property
    def _pairs(self) -> tuple[Array, Array, Totals]:
        """The part and the class's place of each such pair that occurs, and its totals."""
        parts, codes, found = read.by_group_and_class(self.decided)
        place, size = self.decided.class_places()
        (kept,) = (place[codes] < size).nonzero()
        parts, (tp, actual, predicted, _) = parts[kept], found.select(kept)
        return parts, place[codes[kept]], Totals(tp, actual, predicted, self._sums[1][parts])

    @functools.cached_property
    def cells(self) -> tuple[Array, Confusion]:
        """The part of each cell, and the cells among the classes of all parts."""
        cells, (place, size) = read.answers(self.decided), self.decided.class_places()
        if cells.weights is not None and self.decided.finds_classes_by_weight():
            cells = cells.take(cells.weights != 0)
        parts, true, pred = cells.coords
        return parts, Confusion(size, place[true], place[pred], cells.amounts)

    @functools.cached_property
    def matrix(self) -> tuple[Confusion, Axis]:
        """One block-diagonal matrix, whose classes are the pairs of a part and a class."""
        parts, (size, true, pred, amounts) = self.cells
        actual, predicted = (parts.astype(np.int64) * size + x for x in (true, pred))
        is_class = pred < size
        pairs = np.union1d(actual, predicted[is_class])
        columns = np.where(is_class, pairs.searchsorted(predicted), len(pairs))
        axis = Ragged(pairs // max(size, 1), self.n_parts)
        if self.has_all_classes:
            axis = axis._replace(places=pairs % max(size, 1), n_classes=size)
        # An unknown amount would spread to later parts through running sums.
        amounts = np.nan_to_num(amounts, posinf=np.inf)
        return Confusion(len(pairs), pairs.searchsorted(actual), columns, amounts), axis

    def accuracy(self) -> Array:
        _, weight, right = self._sums
        return rates.divide(right, weight, np.nan)

    def n_rows(self, *tables: str) -> Array:
        sums = (read.rows_by_group(self.counts, x) for x in tables if x in self.counts.tables)
        return sum(sums, np.zeros(self.n_parts, np.int64))

    def n_classes(self) -> Array:
        if self.has_all_classes:
            return np.full(self.n_parts, len(self.classes))
        return np.bincount(self._pairs[0], minlength=self.n_parts)

    def for_average(self, places: Places) -> tuple[Totals, Axis]:
        assert places is None  # a metric's name cannot choose some of the classes
        parts, _, totals = self._pairs
        n_classes = len(self.classes) if self.has_all_classes and not self.strict else None
        return rates.by_part(totals, parts, self._sums[1], n_classes)

    def by_class(self, places: Places) -> Totals:
        parts, classes, totals = self._pairs
        wanted = np.arange(len(self.classes))[slice(None) if places is None else places]
        column = np.full(len(self.classes), -1)
        column[wanted] = np.arange(len(wanted))
        (kept,) = (column[classes] >= 0).nonzero()
        grids = np.zeros((3, self.n_parts, len(wanted)), totals.tp.dtype)
        grids[:, parts[kept], column[classes[kept]]] = [amounts[kept] for amounts in totals[:3]]
        if Feature.AUDIT in self.decided.kind.offers:  # unknown truths may be of any class
            grids[1, parts[np.isnan(totals.actual)]] = np.nan
        return Totals(grids[0], grids[1], grids[2], self._sums[1][:, None])

    def undefined_if_unknown(self, values: Array) -> Array:
        if Feature.AUDIT not in self.decided.kind.offers:
            return values
        return np.where(np.isnan(self._sums[2]), np.nan, values)

    def undefined_if_empty(self, values: Array) -> Array:
        return np.where(self._sums[1] > 0, values.T, np.nan).T
