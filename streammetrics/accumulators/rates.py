"""The methods by class that single labels, sets of labels and entities share."""

from typing import overload

from streammetrics.accumulators import signatures
from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.glossary import documented
from streammetrics.accumulators.signatures import Floats
from streammetrics.arrays import Array, Columns, Label
from streammetrics.metrics import classes
from streammetrics.metrics.classes import Average, Labels, ZeroDivision
from streammetrics.metrics.groups import GroupAverage
from streammetrics.report.builders import summaries


@documented
class ClassRates(BaseAccumulator):
    """An accumulator that knows each class's true and false positives and negatives."""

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
        """Return the share of each class's predictions that are right.

        Prefer it when false alarms are costly. With a class's true and false positives::

            precision = TP / (TP + FP)

        {rate_sections}

        Examples
        --------
        {pets}
        >>> acc.labels, acc.precision().tolist()
        (['cat', 'dog'], [0.5, 1.0])
        >>> acc.precision("macro")
        0.75
        """
        return self._rate("precision", average, labels, pos_label, zero_division)

    @signatures.rate
    def recall(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Return the share of each class's true rows that the model found.

        It is also called sensitivity, or the true positive rate. Prefer it when misses are costly.
        With a class's true positives and false negatives::

            recall = TP / (TP + FN)

        {rate_sections}

        Examples
        --------
        {pets}
        >>> acc.labels, acc.recall().tolist()
        (['cat', 'dog'], [1.0, 0.5])
        >>> acc.recall("binary", pos_label="dog")
        0.5
        """
        return self._rate("recall", average, labels, pos_label, zero_division)

    @signatures.rate
    def f1(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Return the F1 score, which is the harmonic mean of precision and recall.

        It is high only if the model finds most rows of a class (recall), and is mostly right when
        it predicts that class (precision). It is also called the Dice coefficient::

            F1 = 2 * precision * recall / (precision + recall) = 2 TP / (2 TP + FP + FN)

        TP counts a class's rows that were found, FN those that were missed, and FP the rows of
        other classes that were predicted as it. By default the result has a value for each class,
        unlike that of scikit-learn's `f1_score`. Pass `average` to get one figure.

        {rate_sections}

        See Also
        --------
        fbeta : Weigh recall more, or less, than precision.
        interval : The same figure with a confidence interval, as in `interval("macro-f1")`.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> true, pred = ["ham", "ham", "ham", "spam"], ["ham", "ham", "spam", "spam"]
        >>> acc = Accumulator().update(true, pred)
        >>> acc.labels, acc.f1().round(2).tolist()
        (['ham', 'spam'], [0.8, 0.67])
        >>> round(acc.f1("macro"), 2)
        0.73
        >>> round(acc.f1("binary", pos_label="spam"), 2)
        0.67
        """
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
        """Return the F-beta score, in which recall counts `beta` times as much as precision.

        With a class's true positives, false positives and false negatives::

            F = (1 + beta^2) TP / ((1 + beta^2) TP + FP + beta^2 FN)

        Parameters
        ----------
        beta : float
            At least 0. A beta of 1 gives F1, 2 favours recall, and 0.5 favours precision.
        {rate_options}

        {returns_rate}

        Examples
        --------
        {pets}
        >>> acc.fbeta(2).round(2).tolist()
        [0.83, 0.56]
        """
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
        """Return the intersection over the union (IoU) of each class's true and predicted rows.

        Its macro average is the mean IoU of segmentation. With a class's true positives, false
        positives and false negatives::

            IoU = TP / (TP + FP + FN)

        {rate_sections}

        Examples
        --------
        {pets}
        >>> acc.jaccard("macro")
        0.5
        """
        return self._rate("jaccard", average, labels, pos_label, zero_division)

    @signatures.rate
    def specificity(
        self,
        average: Average | None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats | float:
        """Return the share of the rows outside each class that were not predicted as it.

        It is also called the true negative rate. `SpanAccumulator` refuses it, because entities
        have no true negatives. With a class's true negatives and false positives::

            specificity = TN / (TN + FP)

        {rate_sections}

        Examples
        --------
        {pets}
        >>> acc.specificity().tolist()
        [0.5, 1.0]
        """
        classes.require_negatives(self._sink.counts)
        return self._rate("specificity", average, labels, pos_label, zero_division)

    def support(self, labels: Labels = None) -> Array:
        """Count the rows that truly belong to each class: TP + FN.

        {count_sections}

        Examples
        --------
        {pets}
        >>> acc.support().tolist()
        [2, 4]
        """
        return self._sink.read(classes.selected, labels).actual

    def true_positives(self, labels: Labels = None) -> Array:
        """Count the rows of each class that were predicted as that class (TP).

        {count_sections}

        Examples
        --------
        {pets}
        >>> acc.true_positives().tolist()
        [2, 2]
        """
        return self._sink.read(classes.selected, labels).tp

    def false_positives(self, labels: Labels = None) -> Array:
        """Count, for each class, the rows of other classes that were predicted as it (FP).

        {count_sections}

        Examples
        --------
        {pets}
        >>> acc.false_positives().tolist()
        [2, 0]
        """
        return self._sink.read(classes.selected, labels).fp

    def false_negatives(self, labels: Labels = None) -> Array:
        """Count the rows of each class that were not predicted as that class (FN).

        {count_sections}

        Examples
        --------
        {pets}
        >>> acc.false_negatives().tolist()
        [0, 2]
        """
        return self._sink.read(classes.selected, labels).fn

    def true_negatives(self, labels: Labels = None) -> Array:
        """Count, for each class, the rows of other classes that were not predicted as it (TN).

        `SpanAccumulator` refuses this, because entities have no true negatives.

        {count_sections}

        Examples
        --------
        {pets}
        >>> acc.true_negatives(labels=["dog"]).tolist()
        [2]
        """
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
        """Return the accuracy, precision, recall and F1 of each group.

        The groups are those given to `update` as `group`, and the figures are those that
        `groups[key]` gives. For other metrics, or for intervals, use `table(by="group")`.

        Parameters
        ----------
        {group_options}
        {pos_label}

        {returns_columns}

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> acc = Accumulator().update([1, 0, 1], [1, 0, 0], group=["EU", "US", "US"])
        >>> columns = acc.group_metrics()
        >>> list(columns)
        ['group', 'n_samples', 'accuracy', 'precision', 'recall', 'f1']
        >>> columns["group"].tolist(), columns["accuracy"].tolist()
        (['EU', 'US'], [1.0, 0.5])
        """
        fill = classes.stand_in(zero_division)
        return self._sink.read(summaries.by_group, average, fill, iou, pos_label)
