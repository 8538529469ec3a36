"""Quality before the truth arrives."""

import dataclasses
from typing import Any, Self

from streammetrics.accumulators.base import BaseAccumulator, fill_from_state, snapshot_of
from streammetrics.accumulators.estimate_kind import EstimateKind
from streammetrics.accumulators.glossary import documented
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.arrays import Columns, Label
from streammetrics.core.kind import Feature
from streammetrics.errors import show
from streammetrics.inputs.labels import NamedLabels
from streammetrics.metrics import scores, thresholding, totals
from streammetrics.metrics.classes import stand_in
from streammetrics.metrics.groups import GroupAverage
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report
from streammetrics.state import State
from streammetrics.stats import drift
from streammetrics.stats.drift import Drift

_MOST_MISCALIBRATION = 0.03  # beyond which several columns err by over 0.01


@documented
class EstimateAccumulator(BaseAccumulator, kind="EstimateAccumulator"):
    """Estimates of accuracy, precision, recall, F1 and ROC AUC from scores alone, with no truth.

    It learns from a reference how often each score is right. The estimates hold only while that
    stays so: they see harder inputs, but not a change in what the inputs mean. Read them with
    `metrics`, `interval`, `group_metrics` and `report`. Intervals include the reference's noise.

    Parameters
    ----------
    reference : ScoreAccumulator
        Scores of the same model with their truth, on rows that it was not trained on. With three
        classes or more, the scores must be calibrated, or the reference is refused.
    threshold : float, optional
        For a single column of scores, the threshold at which the model is deployed. By default,
        that of the reference.
    {missing}

    Examples
    --------
    {reference}
    >>> EstimateAccumulator(reference).update([0.9, 0.4]).metrics("accuracy")
    {'accuracy': 0.75}
    """

    def __init__(
        self, reference: ScoreAccumulator, threshold: float | None = None, *, missing: str = "raise"
    ) -> None:
        if not isinstance(reference, ScoreAccumulator):
            raise ValueError(f"reference must be a ScoreAccumulator, not {show(reference)}.")
        counts = snapshot_of(reference)
        kind, width = counts.kind, counts.width or 1
        assert isinstance(kind, ScoreKind)
        if Feature.MATRIX not in kind.offers or Feature.CURVES not in kind.offers:
            raise ValueError("reference needs one true class per row, and max_bins above 0.")
        true = scores.histogram_of(counts, 0) if counts.n_samples() else None
        if true is None or (width == 1 and not (true.positives.any() and true.negatives.any())):
            raise ValueError("reference needs rows of two classes or more.")
        if threshold is not None and width > 1:
            raise ValueError("A threshold needs one column of scores, that of pos_label.")
        worth, error = drift.effective_rows(counts), None
        if width > 2:
            error = drift.miscalibration(counts, worth or counts.n_samples())
            if error > _MOST_MISCALIBRATION:
                raise ValueError(
                    f"The reference's scores are not calibrated: they put {error:.0%} of their "
                    f"probability on the wrong classes. Estimates for {width} classes would be "
                    "off as soon as the inputs change. Calibrate the model first, as with "
                    "temperature scaling or scikit-learn's CalibratedClassifierCV, and count the "
                    "reference and the new rows with the calibrated scores."
                )
        cut = (
            kind.threshold
            if threshold is None
            else thresholding.checked_threshold(threshold, kind.logits)
        )
        is_plain = not (totals.has_weights(counts) or counts.has_cluster_ids())
        scales = [list(drift.scale_of(counts, column)) for column in range(width)]
        options = kind.pos_label, kind.logits, cut, counts.n_samples() * is_plain, scales
        labels = kind.labels if isinstance(kind.labels, NamedLabels) else counts.classes()
        kind = EstimateKind(labels, missing, *options, fields=counts.fields, miscalibration=error)
        super().__init__(kind if is_plain else dataclasses.replace(kind, reference_worth=worth))

    def update(
        self,
        y_score: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Count a batch of scores.

        Parameters
        ----------
        y_score : array-like of shape (n_rows,) or (n_rows, n_classes)
            The model's scores, with the same columns as those of the reference.
        {row_options}

        {returns_updated}

        Examples
        --------
        {reference}
        >>> EstimateAccumulator(reference).update([0.9, 0.9, 0.4]).n_samples
        3
        """
        self._sink.update((y_score,), sample_weight, group, count, cluster=cluster)
        return self

    def update_one(
        self, y_score: Any, *, sample_weight: Any = None, group: Any = None, cluster: Any = None
    ) -> Self:
        """Count one event.

        Parameters
        ----------
        y_score : float or array-like
            The model's score, or a score for each column of the reference.
        {one_event}

        {returns_updated}

        Examples
        --------
        {reference}
        >>> estimate = EstimateAccumulator(reference).update_one(0.9)
        >>> round(estimate.metrics("accuracy")["accuracy"], 2)
        0.9
        """
        self._sink.feed_one((y_score,), sample_weight, group, cluster=cluster)
        return self

    def drift(self) -> Drift:
        """Measure how far the distribution of these scores lies from that of the reference.

        Returns
        -------
        Drift
            The Kolmogorov-Smirnov distance and its p-value. Of several columns, the distance is the
            largest. The p-value is NaN where either side has weights or clusters.

        Examples
        --------
        {reference}
        >>> EstimateAccumulator(reference).update([0.4] * 100).drift().distance
        0.5
        """
        return self._sink.read(drift.drift)

    def group_metrics(
        self,
        average: GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label | None = None,
    ) -> Columns:
        """Estimate the accuracy, precision, recall and F1 of each group.

        Parameters
        ----------
        {group_options}
        {own_pos_label}

        {returns_columns}

        Examples
        --------
        {reference}
        >>> estimate = EstimateAccumulator(reference).update([0.9, 0.4], group=["EU", "US"])
        >>> estimate.group_metrics()["accuracy"].round(2).tolist()
        [0.9, 0.6]
        """
        positive = self._sink.kind.pos_label if pos_label is None else pos_label
        options = average, stand_in(zero_division), iou, positive
        return self._sink.read(summaries.by_group, *options)

    def report(self, digits: int = 2) -> Report:
        """Return the report that the truth is expected to give, with the drift.

        Parameters
        ----------
        {digits}

        {returns_report}

        Examples
        --------
        {reference}
        >>> report = EstimateAccumulator(reference).update([0.9, 0.4]).report()
        >>> round(report.to_dict()["accuracy"], 2)
        0.75
        """
        return Report(self._sink.read(summaries.summarize_estimates, digits))

    def _report_to_show(self) -> Report:
        return self.report()

    @classmethod
    def _restore(cls, state: State) -> Self:
        options = {name: state["options"][name] for name in EstimateKind.option_names()}
        kind = EstimateKind(state["labels"][: state["declared"]], **options).with_notes(state)
        BaseAccumulator.__init__(restored := object.__new__(cls), kind)
        return fill_from_state(restored, state)
