"""Quality from a few labels."""

from collections.abc import Iterable
from typing import Any, Self

from streammetrics.accumulators.audit_kind import AuditKind, count_seen
from streammetrics.accumulators.base import BaseAccumulator, declared, snapshot_of
from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.core.events import MAX_LOG
from streammetrics.inputs.dynamo import is_tracing
from streammetrics.metrics.classes import Labels, stand_in
from streammetrics.metrics.groups import GroupAverage
from streammetrics.report.builders import audits, summaries
from streammetrics.report.report import Report, as_notebook
from streammetrics.stats.intervals import USUAL_CONFIDENCE


class AuditAccumulator(BaseAccumulator, kind="AuditAccumulator"):
    """Estimates of any metric of a confusion matrix, from all predictions and a few true labels.

    Within each predicted class and group, the labelled rows must be a random sample. The share
    that is labelled may differ between those, as when all flagged rows are reviewed and 2% of the
    others. A figure that the labels cannot tell is NaN, and its interval has the reason.

    Parameters
    ----------
    labels : list, optional
        All classes, in order. By default, those that occur as a prediction or as a truth.
    missing : {"raise", "skip"}
        What to do with a row that has no prediction. Rows with no truth always count.

    Examples
    --------
    >>> true = ["fraud", "fine", "fraud", "fine", None]
    >>> pred = ["fraud", "fraud", "fine", "fine", "fine"]
    >>> audit = AuditAccumulator().update(true, pred, count=[100, 50, 2, 198, 9800])
    >>> audit.metrics("recall:fraud")
    {'recall:fraud': 0.5}
    >>> audit.n_samples, audit.n_labelled
    (10150, 350)
    """

    def __init__(self, labels: Iterable[Label] | None = None, *, missing: str = "raise") -> None:
        super().__init__(AuditKind(declared(labels), missing))

    @property
    def n_labelled(self) -> int:
        """The number of rows that have a truth."""
        return self._sink.read(Counts.n_rows, "labelled")

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        judge: Any = None,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Count a batch of predictions, with or without their truth.

        Parameters
        ----------
        y_true : array-like or None
            The true labels, with None, NaN or null where a row has none. None alone stands for a
            batch with no labels. Give each row once: do not add it again when its truth is known.
        y_pred : array-like
            The predicted labels.
        judge : array-like, optional
            A cheap second opinion on each row, such as another model's label. It may be missing in
            some rows. The better it is, the narrower the intervals; it is never taken as the truth.
        sample_weight, group, count, cluster : array-like, optional
            As for `Accumulator.update`. Weighted rows have estimates, and no intervals.
        """
        if sample_weight is group is count is cluster is None and not is_tracing():
            with self._sink.lock:
                if count_seen(self._sink.counts, y_true, y_pred, judge):
                    return self
        self._sink.update((y_true, y_pred, judge), sample_weight, group, count, cluster=cluster)
        return self

    def update_one(
        self,
        y_true: Any,
        y_pred: Any,
        judge: Any = None,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Count one event, whose truth may be None."""
        if y_true is sample_weight is group is cluster is None:
            log = self._sink.log
            try:  # as in `Accumulator.update_one`, for the usual event: one with no truth
                event = log.unlabelled[y_pred][judge]
            except (KeyError, TypeError):
                pass
            else:
                alike = type(y_pred) is str or (type(y_pred), type(judge)) == event.types[1:]
                if alike and len(events := log.events) < MAX_LOG:
                    events.append(event)
                    return self
        self._sink.feed_one((y_true, y_pred, judge), sample_weight, group, cluster=cluster)
        return self

    def confusion_matrix(self, labels: Labels = None) -> Array:
        """Return the estimated rows of each true class (in rows) and predicted one (in columns).

        The column of a predicted class that has no labelled row is NaN.
        """
        return self._sink.read(audits.confusion_matrix, labels)

    def group_metrics(
        self,
        average: GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label = 1,
    ) -> Columns:
        """Return what `Accumulator.group_metrics` gives, from each group's own labels."""
        options = average, stand_in(zero_division), iou, False, pos_label
        return self._sink.read(summaries.by_group, *options)

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: float = 0.0,
        confidence: float | None = USUAL_CONFIDENCE,
        *,
        iou: bool = False,
    ) -> Report:
        """Return the estimated report with its intervals, and which predictions to label next.

        The arguments are those of `Accumulator.report`.
        """
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        return Report(audits.summarize_audit(snapshot_of(self), options))

    def _repr_html_(self) -> str:
        return as_notebook(self.report())
