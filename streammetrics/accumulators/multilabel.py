"""Any number of labels per row."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators.base import MAX_LABELS, Additions
from streammetrics.accumulators.export import LabelAxes
from streammetrics.accumulators.kind import Rows
from streammetrics.accumulators.queued import Event, Queued
from streammetrics.accumulators.rates import (
    ClassRates,
    Labels,
    ZeroDivision,
    stand_in,
    warn_undefined,
)
from streammetrics.arrays import Array, Label, sum_by
from streammetrics.counting.keys import KeyIndex
from streammetrics.counting.sets import EXTRA, HIT, MISSED, compare_dense, compare_sparse
from streammetrics.counting.table import Cells
from streammetrics.counting.tally import tally
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import Column
from streammetrics.inputs.indicators import (
    Indicators,
    LabelSets,
    is_matrix,
    read_indicators,
)
from streammetrics.inputs.labels import checked, is_missing
from streammetrics.inputs.lists import SetColumn, Sets, are_tags, rows_of
from streammetrics.inputs.vocabulary import listed
from streammetrics.metrics import rates
from streammetrics.metrics.rates import Totals
from streammetrics.reports.report import Report
from streammetrics.reports.summary import METRICS
from streammetrics.state import State


class MultilabelAccumulator(Queued, ClassRates, kind="MultilabelAccumulator"):
    """Counts per label and per row, from indicator matrices, sparse matrices or sets of labels.

    The columns of a matrix follow `labels`, or else are the labels 0, 1, 2... With a `threshold`,
    `y_pred` may hold scores: those that reach it count as predicted.

    >>> acc = MultilabelAccumulator().update([{"a", "b"}, {"b"}], [{"a"}, {"b"}])
    >>> acc.recall().tolist(), acc.recall("samples"), acc.accuracy()
    ([1.0, 0.5], 0.75, 0.5)
    """

    # "labels" is (group, label, outcome); "counts" is (group, hits, missed, extra) of a row.
    _inputs = ("y_true", "y_pred")
    _label_axes: ClassVar[LabelAxes] = {"labels": (1,)}
    _averages = (None, "micro", "macro", "weighted", "samples")

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        threshold: float | None = None,
        missing: str = "raise",
    ) -> None:
        if threshold is not None and not (
            isinstance(threshold, int | float | np.number) and math.isfinite(threshold)
        ):
            raise ValueError(f"threshold must be a number, not {show(threshold)}.")
        self._threshold = None if threshold is None else float(threshold)
        super().__init__(labels, missing)

    def _options(self) -> State:
        return {**super()._options(), "threshold": self._threshold}

    def update(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, group: Any = None
    ) -> Self:
        """Count a batch."""
        return self._update((y_true, y_pred), sample_weight, group)

    def update_one(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, group: Any = None
    ) -> Self:
        """Count one event."""
        return self._update_one((y_true, y_pred), sample_weight, group)

    def _event(self, true: Any, pred: Any) -> Event | None:
        if not (_is_set(true) and _is_set(pred)):
            return None
        return (frozenset(true), frozenset(pred)), (*true, *pred)

    def _has_scores(self, place: int) -> bool:
        return place == 1 and self._threshold is not None

    def _shaped(self, batch: Batch) -> Batch:
        columns = [_with_rows(column) for column in batch.columns]
        forms = [is_matrix(column, self._has_scores(place)) for place, column in enumerate(columns)]
        sure = [form for form in forms if form is not None] or [self._width == 2]
        in_doubt = forms == [None, None] and any(map(_has_items, columns))
        if in_doubt and not self._width and not self._labels.spelling:
            raise ValueError(
                "Rows of [0, 1] could be an indicator matrix or sets of the labels 0 and 1. "
                "Pass a NumPy array for the first, and Python sets for the second."
            )
        true, pred = (
            column.as_matrix()
            if (sure[0] and _has_items(column) if form is None else form)
            else column
            for column, form in zip(columns, forms, strict=True)
        )
        width = self._labels.declared or true.width
        for column in (true, pred):
            if column.width not in (None, width or column.width):
                raise ValueError(f"{column.name} has {column.width} columns for {width} labels.")
            if (column.width or 0) > MAX_LABELS:
                raise ValueError(f"{column.name} has more than {MAX_LABELS:,} columns.")
        sparse = isinstance(pred, SetColumn) and pred.amounts is not None
        if sparse and self._threshold is not None and self._threshold <= 0:
            raise ValueError("A sparse y_pred needs a threshold above 0.")
        return batch._replace(columns=(true, pred))

    def _piece_rows(self, batch: Batch) -> int:
        sparse = all(isinstance(column, SetColumn) for column in batch.columns)
        return 1 << 16 if sparse else super()._piece_rows(batch)

    def _read(self, columns: tuple[Column, ...]) -> list[Any]:
        return [read_indicators(columns[0], None), read_indicators(columns[1], self._threshold)]

    def _vet(self, place: int, column: Column) -> Indicators | LabelSets:
        column = _with_rows(column)
        column = column.as_matrix() if is_matrix(column, self._has_scores(place)) else column
        return read_indicators(column, self._threshold if place else None)

    def _count(self, parts: list[Any], rows: Rows) -> Additions:
        true, pred = parts
        dense = isinstance(true, Indicators) and isinstance(pred, Indicators)
        if dense and rows.weights is None and rows.group is None:
            by_row, by_label = compare_dense(true.matrix, pred.matrix)
            columns, outcomes = by_label.nonzero()
            codes = self._column_codes(true.name, len(by_label))[columns]
            labels = Cells((rows.slots(len(codes)), codes, outcomes), by_label[columns, outcomes])
            slots = rows.slots(len(true.matrix))
        else:
            true_sets, pred_sets = (self._encoded(part.as_sets()) for part in parts)
            by_row, (row, codes, outcomes) = compare_sparse(true_sets, pred_sets, len(self._labels))
            slots = rows.slots(by_row.shape[1])
            weights = None if rows.weights is None else rows.weights[row]
            labels = Cells.of_rows((slots[row], codes, outcomes), weights)
        sizes = tally([*by_row, slots], rows.weights)
        if sizes is None:
            return [("labels", labels), ("counts", Cells.of_rows((slots, *by_row), rows.weights))]
        return [("labels", labels), ("counts", sizes.at(sizes.coords[3], *sizes.coords[:3]))]

    def _column_codes(self, name: str, width: int) -> Array:
        self._keep_width(width, name)
        if self._labels.declared:
            return np.arange(width)
        try:
            return self._labels.encode(listed(name, range(width)))
        except RowError:
            raise ValueError(
                f"{name} is a matrix, and the labels are text. Say which label each column stands "
                "for, with labels=[...]."
            ) from None

    def _encoded(self, sets: LabelSets) -> tuple[Array, Array]:
        if sets.width is not None:
            return sets.offsets, self._column_codes(sets.name, sets.width)[sets.items.codes]
        try:
            return sets.offsets, self._labels.encode(sets.items)
        except RowError:
            with renumbered(rows_of(sets.offsets)):
                raise

    def _totals(self) -> Totals:
        with self._reading():
            cells, (place, size) = self._cells("labels", 3), self._class_places()
            total = self._cells("counts", 4).amounts.sum(keepdims=True)
        return _totals_by(place[cells.coords[1]], size, cells, total)

    def _group_totals(self) -> tuple[Array, Array, Totals]:
        cells, pairs = self._cells("labels", 3), KeyIndex(2, np.int32)
        codes = pairs.intern(*cells.coords[:2])
        return pairs.keys[:, 0], pairs.keys[:, 1], _totals_by(codes, pairs.size, cells, np.zeros(1))

    def _correct(self, cells: Cells) -> Array:
        exact: Array = (cells.coords[1 + MISSED] == 0) & (cells.coords[1 + EXTRA] == 0)
        return exact

    def _sample_rate(self, name: str, labels: Labels, zero_division: Any, beta: float) -> float:
        if labels is not None and set(checked(labels, "labels")) != set(self.labels):
            raise ValueError(
                'average="samples" covers all labels, since rows are not kept. For some of them, '
                "count only their columns."
            )
        cells, fill = self._cells("counts", 4), stand_in(zero_division)
        _, hits, missed, extra = cells.coords
        totals = Totals(hits, hits + missed, hits + extra, np.array([len(self._labels)]))
        above, below = rates.fraction(name, totals, beta)
        if zero_division == "warn" and not below.all():
            warn_undefined(name, "rows")
        return float(rates.mean(rates.divide(above, below, fill), cells.amounts))

    def accuracy(self) -> float:
        """The share of rows whose set of labels is exactly right."""
        cells = self._cells("counts", 4)
        right = cells.amounts[self._correct(cells)].sum()
        return float(rates.divide(right, cells.amounts.sum(), np.nan))

    def hamming_loss(self) -> float:
        """The share of (row, label) pairs that are wrong."""
        totals = self._totals()
        wrong = (totals.missed + totals.extra).sum()
        return float(rates.divide(wrong, totals.total[0] * float(len(totals.hits)), np.nan))

    def confusion_matrix(self, labels: Labels = None) -> Array:
        """[[TN, FP], [FN, TP]] for each label."""
        return self._selected(labels).matrices()

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
    ) -> Report:
        """scikit-learn's multilabel report. With only some `labels` it has no `samples avg`."""
        with self._reading():
            summary = self._summary(labels, target_names, digits, zero_division)
            if set(summary.labels) == set(self.labels):
                by_row = {name: self._sample_rate(name, None, zero_division, 1) for name in METRICS}
                summary.averages["samples"] = by_row
            summary.figures = {"exact_match": summary.accuracy, "hamming_loss": self.hamming_loss()}
        return Report(summary)

    def _repr_html_(self) -> str:
        return self.report(zero_division=0)._repr_html_()


def _totals_by(codes: Array, size: int, cells: Cells, total: Array) -> Totals:
    sums = sum_by(3 * codes.astype(np.intp) + cells.coords[2], cells.amounts, 3 * size)
    hits = sums[HIT::3]
    return Totals(hits, hits + sums[MISSED::3], hits + sums[EXTRA::3], total)


def _is_set(row: Any) -> bool:
    if isinstance(row, list | tuple):  # one of numbers may be a row of a matrix
        words = all(isinstance(label, str) for label in row)
        return words and len({*row}) == len(row) and not are_tags(row)
    return isinstance(row, set | frozenset)


def _has_items(column: Column) -> bool:
    return isinstance(column, SetColumn) and len(column.sets.items) > 0


def _with_rows(column: Column) -> Column:
    if column.width is not None or isinstance(column, SetColumn):
        return column
    if all(map(is_missing, column.tolist())):  # nothing says that these are not sets
        nothing = np.zeros(len(column) + 1, np.int64)
        return SetColumn(
            column.name, Sets(nothing, column.take(slice(0)), np.ones(len(column), bool))
        )
    raise ValueError(
        f"{column.name} has one value per row. Pass a matrix or a set of labels per row, or use "
        "Accumulator."
    )
