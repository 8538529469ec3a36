"""Any number of labels per row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators.base import declared
from streammetrics.accumulators.glossary import documented
from streammetrics.accumulators.rates import ClassRates
from streammetrics.advice import LABELS, Advice
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import MAX_LABELS, Counts
from streammetrics.core.kind import (
    Additions,
    Axis,
    Feature,
    Input,
    Kind,
    Mistakes,
    Role,
    Rows,
    Values,
)
from streammetrics.core.mistakes import missed_and_extra, of_outcomes
from streammetrics.core.recorder import keep_width
from streammetrics.errors import RowError
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn, Column, reaching
from streammetrics.inputs.indicators import Indicators, LabelSets, is_matrix, read_indicators
from streammetrics.inputs.labels import Coded, is_missing
from streammetrics.inputs.lists import SetColumn, errors_by_row
from streammetrics.inputs.named_columns import unnamed
from streammetrics.inputs.thresholds import Threshold, Thresholds, split_threshold
from streammetrics.inputs.vocabulary import listed
from streammetrics.kernels.sets import FN, FP, compare_dense, compare_sparse
from streammetrics.kernels.table import Cells
from streammetrics.kernels.tally import tally
from streammetrics.metrics import classes, totals
from streammetrics.metrics.classes import Labels, ZeroDivision
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report
from streammetrics.state import State

_SIZES = range(MAX_LABELS + 1)


@dataclass(frozen=True, eq=False)
class SetKind(Kind):
    """A true and a predicted set of labels, as sets or as the rows of indicator matrices."""

    inputs = (
        Input("y_true", Role.TRUTH, Values.SETS),
        Input("y_pred", Role.PREDICTION, Values.SETS),
    )
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "labels": ("label", range(3)),  # whether it was hit, missed or extra
        "counts": (_SIZES, _SIZES, _SIZES),  # how many labels of a row were each of those
    }

    offers = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.SETS})

    threshold: float | None = None
    thresholds: Thresholds = field(default=(), kw_only=True)  # in its place, one for each label

    def options(self) -> State:
        return super().options() | ({"threshold": [*self.thresholds]} if self.thresholds else {})

    def correct(self, counts: Counts[Kind]) -> tuple[Cells, Array]:
        coords = (cells := counts.cells("counts")).coords
        return cells, (coords[1 + FN] == 0) & (coords[1 + FP] == 0)

    def threshold_of(self, of: Input) -> float | Thresholds | None:
        return (self.thresholds or self.threshold) if of.role is Role.PREDICTION else None

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        column = _with_rows(column)
        if column.width is None and is_matrix(column, self.threshold_of(of) is not None):
            return column.as_matrix()
        return column

    def align(self, counts: Counts[Kind], columns: Sequence[Column]) -> Sequence[Column]:
        """Lists of one 0 and one 1 take the form of the other argument, or of earlier rows."""
        in_doubt = [is_matrix(column, False) is None for column in columns]
        sure = [
            c.width is not None for c, doubt in zip(columns, in_doubt, strict=True) if not doubt
        ]
        if (
            not sure
            and any(map(_has_items, columns))
            and not (counts.width or counts.labels.value_type)
        ):
            raise ValueError(
                "Rows of [0, 1] could be an indicator matrix or sets of the labels 0 and 1. "
                "Pass a NumPy array for the first, and Python sets for the second."
            )
        as_matrix = sure[0] if sure else counts.width == 2
        true, pred = (
            column.as_matrix() if doubt and as_matrix and _has_items(column) else column
            for column, doubt in zip(columns, in_doubt, strict=True)
        )
        width = len(self.labels or ()) or true.width
        for column in (true, pred):
            if column.width not in (None, width or column.width):
                raise ValueError(f"{column.name} has {column.width} columns for {width} labels.")
            if (column.width or 0) > MAX_LABELS:
                raise ValueError(f"{column.name} has more than {MAX_LABELS:,} columns.")
        sparse = isinstance(pred, SetColumn) and pred.amounts is not None
        lowest = min(self.thresholds, default=self.threshold) if sparse else None
        if lowest is not None and lowest <= 0:
            raise ValueError("A sparse y_pred needs a threshold above 0.")
        return true, pred

    def chunk_rows(self, batch: Batch) -> int:
        sparse = all(isinstance(column, SetColumn) for column in batch.columns)
        return 1 << 16 if sparse else super().chunk_rows(batch)

    def read(self, of: Input, column: Column) -> Indicators | LabelSets:
        return read_indicators(column, self.threshold_of(of))

    def widened(self, of: Input, column: Column) -> Column:
        column = unnamed(super().widened(of, column))
        if (cuts := self.threshold_of(of)) is None:
            return column
        matrix = column.as_matrix()
        if isinstance(matrix, SetColumn) or matrix.is_float() or not is_matrix(column, True):
            return reaching(column, cuts)
        # Indicators will come back as floats, so each is put on its own side of the threshold.
        flags = matrix.numbers()
        scores = np.where(flags == 1, cuts, np.nextafter(cuts, -np.inf))
        return ArrayColumn(column.name, np.where(np.isnan(flags), np.nan, scores))

    def cells(self, rows: Rows) -> Additions:
        true, pred = rows.parts
        dense = isinstance(true, Indicators) and isinstance(pred, Indicators)
        if dense and rows.weights is None and rows.counts is None and rows.group is None:
            by_row, by_label = compare_dense(true.matrix, pred.matrix)
            columns, outcomes = by_label.nonzero()
            codes, slots = self._column_codes(rows, true.name, len(by_label))[columns], rows.slots()
            labels = Cells(
                (np.full(len(codes), slots[0]), codes, outcomes), by_label[columns, outcomes]
            )
        else:
            sets = [self._encoded(rows, part.as_sets()) for part in rows.parts]
            by_row, (row, codes, outcomes) = compare_sparse(sets[0], sets[1], len(rows.into.labels))
            slots = rows.slots()
            each = rows.at(slots).take(row)
            labels = each.at(*each.coords, codes, outcomes)
        sizes = tally([*by_row, slots], rows.weights) if rows.counts is None else None
        if sizes is None:
            return [("labels", labels), ("counts", rows.at(slots, *by_row))]
        return [("labels", labels), ("counts", sizes.at(sizes.coords[3], *sizes.coords[:3]))]

    def mistakes(self, rows: Rows) -> Mistakes:
        true, pred = rows.parts
        if not (isinstance(true, Indicators) and isinstance(pred, Indicators)):
            return of_outcomes(self, rows)
        places, columns = np.divmod(
            np.flatnonzero(true.matrix != pred.matrix), true.matrix.shape[1]
        )
        labels = Coded(true.name, columns, self.declared_labels)
        return missed_and_extra(places, labels, true.matrix[places, columns] != 0)

    def _column_codes(self, rows: Rows, name: str, width: int) -> Array:
        keep_width(rows.into, width, name)
        if self.labels is not None:
            return np.arange(width)
        try:
            return rows.codes(listed(name, range(width)))
        except RowError:
            raise ValueError(
                f"{name} is a matrix, and the labels are text. Say which label each column stands "
                f"for, with {LABELS}."
            ) from None

    def _encoded(self, rows: Rows, sets: LabelSets) -> tuple[Array, Array]:
        if sets.width is not None:
            return sets.offsets, self._column_codes(rows, sets.name, sets.width)[sets.items.codes]
        with errors_by_row(sets.offsets):
            return sets.offsets, rows.codes(sets.items)


def _has_items(column: Column) -> bool:
    return isinstance(column, SetColumn) and len(column.sets.items) > 0


def _with_rows(column: Column) -> Column:
    if column.width is not None or isinstance(column, SetColumn):
        return column
    if all(map(is_missing, column.tolist())):
        return SetColumn.of_missing(column)
    raise ValueError(
        f"{column.name} has one value per row. Pass a matrix or a set of labels per row, or "
        f"{Advice('use Accumulator', 'leave out --task')}."
    )


@documented
class MultilabelAccumulator(ClassRates, kind="MultilabelAccumulator"):
    """Metrics of a classifier that gives each row any number of labels.

    Rows are sets or lists of labels, or the rows of a dense or sparse matrix of 0 and 1. The rates
    also take `average="samples"`, which is the mean over the rows.

    Parameters
    ----------
    labels : list or dict, optional
        All labels, in the order of a matrix's columns. Any other label is then an error. By
        default the columns stand for 0, 1, 2 and so on, and the labels of sets are discovered.
    threshold : float, list or dict, optional
        With a threshold, `y_pred` may hold scores. Those that reach it count as predicted. A list
        has a threshold for each label, in the order of the labels, and a dict has them by name.
    {missing}

    Examples
    --------
    {topics}
    >>> acc.labels, acc.recall().tolist()
    (['news', 'sport'], [1.0, 0.5])
    >>> acc.recall("samples"), acc.accuracy()
    (0.75, 0.5)
    """

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        threshold: Threshold = None,
        missing: str = "raise",
    ) -> None:
        known = declared(labels)
        shared, own = split_threshold(threshold, known)
        super().__init__(SetKind(known, missing, shared, thresholds=own))

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
    ) -> Self:
        """Count a batch of rows.

        Parameters
        ----------
        y_true : array-like of shape (n_rows, n_labels), sparse matrix or list of sets
            The true labels of each row. Lists that could be either indicators or labels, such as
            `[[0, 1], [1, 0]]`, are refused: pass a NumPy array, or Python sets.
        y_pred : array-like of shape (n_rows, n_labels), sparse matrix or list of sets
            The predicted labels of each row or, if there is a `threshold`, their scores.
        {row_options}
        {example}
        class_axis : int, optional
            The axis that holds the labels, for masks that may overlap. For example, it is 1 for the
            shape (batch, labels, height, width). Each pixel is then a row.

        {returns_updated}

        Examples
        --------
        >>> import numpy as np
        >>> from streammetrics import MultilabelAccumulator
        >>> true, scores = np.array([[1, 1], [0, 1]]), np.array([[0.9, 0.2], [0.1, 0.8]])
        >>> MultilabelAccumulator(threshold=0.5).update(true, scores).recall().tolist()
        [1.0, 0.5]
        """
        self._sink.update(
            (y_true, y_pred), sample_weight, group, count, cluster, example, class_axis
        )
        return self

    def update_one(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
    ) -> Self:
        """Count one event.

        Parameters
        ----------
        y_true : set or array-like
            The true labels, as a set or as one row of indicators.
        y_pred : set or array-like
            The predicted labels in the same form or, if there is a `threshold`, their scores.
        {one_event}
        {event_example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import MultilabelAccumulator
        >>> MultilabelAccumulator().update_one({"news", "sport"}, {"news"}).recall("micro")
        0.5
        """
        self._sink.feed_one((y_true, y_pred), sample_weight, group, cluster, example)
        return self

    def accuracy(self) -> float:
        """Return the share of rows whose whole set of labels is exactly right.

        Returns
        -------
        float
            The exact match ratio, from 0 to 1. With no rows it is NaN.

        Examples
        --------
        {topics}
        >>> acc.accuracy()
        0.5
        """
        return self._sink.read(totals.accuracy)

    def hamming_loss(self) -> float:
        """Return the share of (row, label) pairs that are wrong.

        With the false positives and false negatives of all labels::

            Hamming loss = (FP + FN) / (rows * labels)

        Returns
        -------
        float
            A value from 0 to 1, where lower is better. With no rows it is NaN.

        Examples
        --------
        {topics}
        >>> acc.hamming_loss()
        0.25
        """
        return self.metrics("hamming-loss")["hamming-loss"]

    def confusion_matrix(self, labels: Labels = None) -> Array:
        """Return a 2 by 2 confusion matrix for each label.

        Parameters
        ----------
        {labels}

        Returns
        -------
        numpy.ndarray of shape (n_labels, 2, 2)
            For each label, `[[TN, FP], [FN, TP]]`.

        Examples
        --------
        {topics}
        >>> acc.confusion_matrix(["sport"]).tolist()
        [[[0, 0], [1, 1]]]
        """
        return self._sink.read(classes.selected, labels).matrices()

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
        *,
        iou: bool = False,
    ) -> Report:
        """Return scikit-learn's multilabel report: the rates of each label, and their averages.

        With only some of the `labels`, it has no `samples avg`. Intervals need rows that were
        counted with `cluster`.

        Parameters
        ----------
        {report_options}
        {iou}

        {returns_report}

        Examples
        --------
        {topics}
        >>> acc.report().to_dict()["samples avg"]["recall"]
        0.75
        """
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        return Report(self._sink.read(summaries.summarize_sets, options))

    def _report_to_show(self) -> Report:
        return self.report(zero_division=0)
