"""Any number of labels per row."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.base import declared
from streammetrics.accumulators.rates import ClassRates
from streammetrics.arrays import Array, Label
from streammetrics.errors import show
from streammetrics.kinds.sets import SetKind
from streammetrics.metrics import classes, totals
from streammetrics.metrics.classes import Labels, ZeroDivision
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report, as_notebook


class MultilabelAccumulator(ClassRates, kind="MultilabelAccumulator"):
    """Counts per label and per row, from indicator matrices, sparse matrices or sets of labels.

    The columns of a matrix follow `labels`, or else are the labels 0, 1, 2... With a `threshold`,
    `y_pred` may hold scores: those that reach it count as predicted.

    >>> acc = MultilabelAccumulator().update([{"a", "b"}, {"b"}], [{"a"}, {"b"}])
    >>> acc.recall().tolist(), acc.recall("samples"), acc.accuracy()
    ([1.0, 0.5], 0.75, 0.5)
    """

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
        threshold = None if threshold is None else float(threshold)
        super().__init__(SetKind(declared(labels), missing, threshold))

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        class_axis: int | None = None,
    ) -> Self:
        """Count a batch. With `count`, each row stands for that many rows."""
        self._sink.update(
            (y_true, y_pred), sample_weight, group, count, class_axis, cluster=cluster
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
    ) -> Self:
        """Count one event."""
        self._sink.feed_one((y_true, y_pred), sample_weight, group, cluster=cluster)
        return self

    def accuracy(self) -> float:
        """The share of rows whose set of labels is exactly right."""
        return self._sink.read(totals.accuracy)

    def hamming_loss(self) -> float:
        """The share of (row, label) pairs that are wrong."""
        return self.metrics("hamming-loss")["hamming-loss"]

    def confusion_matrix(self, labels: Labels = None) -> Array:
        """[[TN, FP], [FN, TP]] for each label."""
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
        """scikit-learn's multilabel report. With only some `labels` it has no `samples avg`.

        Intervals need rows that were counted with `cluster`.
        """
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        return Report(self._sink.read(summaries.summarize_sets, options))

    def _repr_html_(self) -> str:
        return as_notebook(self.report(zero_division=0))
