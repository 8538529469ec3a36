"""The methods by class that single labels, sets of labels and entities share."""

from typing import overload

from streammetrics.accumulators import signatures
from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.signatures import Floats
from streammetrics.arrays import Array, Columns, Label
from streammetrics.metrics import classes
from streammetrics.metrics.classes import Average, Labels, ZeroDivision
from streammetrics.metrics.groups import GroupAverage
from streammetrics.report.builders import summaries


class ClassRates(BaseAccumulator):
    """An accumulator that knows each class's hits and misses.

    The rates share these options, with scikit-learn's meanings:

    - `average`: None for an array in label order, or "binary", "micro", "macro" or "weighted".
    - `labels`: the classes to include, in this order.
    - `pos_label`: the class that `average="binary"` reports.
    - `zero_division`: what 0/0 gives: 0, 1, NaN, or "warn" for 0 with a warning.
    """

    def _rate(
        self,
        name: str,
        average: str | None,
        labels: Labels,
        pos_label: Label,
        zero_division: ZeroDivision,
        beta: float = 1.0,
    ) -> Floats | float:
        found: Floats | float = self._sink.read(
            classes.rate, name, average, labels, pos_label, zero_division, beta
        )
        return found

    @signatures.rate
    def precision(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Of the rows predicted as a class, the share that belong to it."""
        return self._rate("precision", average, labels, pos_label, zero_division)

    @signatures.rate
    def recall(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Of the rows that belong to a class, the share predicted as it."""
        return self._rate("recall", average, labels, pos_label, zero_division)

    @signatures.rate
    def f1(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """The harmonic mean of precision and recall."""
        return self._rate("f1", average, labels, pos_label, zero_division)

    @overload
    def fbeta(
        self,
        beta: float,
        average: None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats: ...
    @overload
    def fbeta(
        self,
        beta: float,
        average: Average,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> float: ...
    def fbeta(
        self,
        beta: float,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Like F1, with recall counting `beta` times as much as precision."""
        return self._rate(
            "fbeta", average, labels, pos_label, zero_division, classes.require_beta(beta)
        )

    @signatures.rate
    def jaccard(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """The intersection over the union of a class's true and predicted rows."""
        return self._rate("jaccard", average, labels, pos_label, zero_division)

    @signatures.rate
    def specificity(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Of the rows outside a class, the share not predicted as it."""
        classes.require_negatives(self._sink.counts)
        return self._rate("specificity", average, labels, pos_label, zero_division)

    def support(self, labels: Labels = None) -> Array:
        """Per class, the rows that belong to it, or their weight."""
        return self._sink.read(classes.selected, labels).actual

    def true_positives(self, labels: Labels = None) -> Array:
        """Per class, the rows that belong to it and were predicted as it."""
        return self._sink.read(classes.selected, labels).tp

    def false_positives(self, labels: Labels = None) -> Array:
        """Per class, the rows of other classes that were predicted as it."""
        return self._sink.read(classes.selected, labels).fp

    def false_negatives(self, labels: Labels = None) -> Array:
        """Per class, the rows that belong to it and were not predicted as it."""
        return self._sink.read(classes.selected, labels).fn

    def true_negatives(self, labels: Labels = None) -> Array:
        """Per class, the rows of other classes that were not predicted as it."""
        classes.require_negatives(self._sink.counts)
        return self._sink.read(classes.selected, labels).tn

    def group_metrics(
        self,
        average: GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label = 1,
    ) -> Columns:
        """One row per group, or per group and class if `average` is None, as a dict of columns.

        The figures are those of `groups[key]`. `pandas.DataFrame` takes the result as it is.
        With `iou` it also has the Jaccard index. "binary" gives the rates and support of
        `pos_label`.
        """
        fill = classes.stand_in(zero_division)
        return self._sink.read(summaries.by_group, average, fill, iou, False, pos_label)
