"""Quality from a few labels."""

from collections.abc import Iterable
from typing import Any, Self

from streammetrics.accumulators.audit_kind import AuditKind, count_seen
from streammetrics.accumulators.base import BaseAccumulator, declared, snapshot_of
from streammetrics.accumulators.glossary import documented
from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.core.events import MAX_LOG
from streammetrics.inputs.dynamo import is_tracing
from streammetrics.metrics.classes import Labels, stand_in
from streammetrics.metrics.groups import GroupAverage
from streammetrics.report.builders import audits, summaries
from streammetrics.report.report import Report
from streammetrics.stats.intervals import USUAL_CONFIDENCE


@documented
class AuditAccumulator(BaseAccumulator, kind="AuditAccumulator"):
    """Estimates of any metric of a confusion matrix, from all predictions and a few true labels.

    Within each predicted class and group, the labelled rows must be a random sample. The share
    that is labelled may differ between those, as when all flagged rows are reviewed and 2% of the
    others. A figure that the labels cannot tell is NaN, and its interval has the reason.

    Read the estimates with `metrics`, `interval` and `report`. `DelayedTruth` and the alarms
    refuse an audit.

    Parameters
    ----------
    labels : list, optional
        All classes, in order. By default, those that occur as a prediction or as a truth.
    missing : {"raise", "skip"}
        What to do with a row that has no prediction. Rows with no truth always count.

    Examples
    --------
    {audit}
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
        example: Any = None,
    ) -> Self:
        """Count a batch of predictions, with or without their truth.

        Rows that have weights give estimates, but no intervals.

        Parameters
        ----------
        y_true : array-like of shape (n_rows,) or None
            The true labels, with None, NaN or null where a row has none. None alone stands for a
            batch with no labels. Give each row once: do not add it again when its truth is known.
        y_pred : array-like of shape (n_rows,)
            The predicted labels.
        judge : array-like of shape (n_rows,), optional
            A cheap second opinion on each row, such as another model's label. It may be missing in
            some rows. The better it is, the narrower the intervals; it is never taken as the truth.
        {row_options}
        {example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import AuditAccumulator
        >>> audit = AuditAccumulator().update(["spam", None], ["spam", "ham"])
        >>> audit.update(None, ["ham", "ham"]).n_samples, audit.n_labelled
        (4, 1)
        """
        if sample_weight is count is cluster is example is None and not is_tracing():
            with self._sink.lock:
                if count_seen(self._sink.counts, y_true, y_pred, judge, group):
                    return self
        self._sink.update((y_true, y_pred, judge), sample_weight, group, count, cluster, example)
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
        example: Any = None,
    ) -> Self:
        """Count one event, with or without its truth.

        Parameters
        ----------
        y_true : int, bool, str or None
            The true label, or None if the event has none.
        y_pred : int, bool or str
            The predicted label.
        judge : int, bool or str, optional
            A cheap second opinion, as in `update`.
        {one_event}
        {event_example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import AuditAccumulator
        >>> AuditAccumulator().update_one(None, "ham").update_one("ham", "ham").n_labelled
        1
        """
        if y_true is sample_weight is group is cluster is example is None:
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
        self._sink.feed_one((y_true, y_pred, judge), sample_weight, group, cluster, example)
        return self

    def confusion_matrix(self, labels: Labels = None) -> Array:
        """Return the confusion matrix that is estimated for all rows.

        Parameters
        ----------
        {labels}

        Returns
        -------
        numpy.ndarray of shape (n_classes, n_classes)
            The true classes are in rows, and the predicted classes in columns. The column of a
            predicted class that has no labelled row is NaN.

        Examples
        --------
        {audit}
        >>> audit.labels, audit.confusion_matrix().round().tolist()
        (['fine', 'fraud'], [[9900.0, 50.0], [100.0, 100.0]])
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
        """Estimate the accuracy, precision, recall and F1 of each group, from its own labels.

        Parameters
        ----------
        {group_options}
        {pos_label}

        {returns_columns}

        Examples
        --------
        >>> from streammetrics import AuditAccumulator
        >>> audit = AuditAccumulator().update([1, 0, None], [1, 1, 1], group="EU")
        >>> audit.group_metrics()["accuracy"].tolist()
        [0.5]
        """
        options = average, stand_in(zero_division), iou, pos_label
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

        Parameters
        ----------
        {labels}
        {target_names}
        {digits}
        zero_division : {0, 1, nan}
            The value of a rate that is 0/0.
        confidence : float or None
            The level of the intervals.
        {iou}

        {returns_report}

        Examples
        --------
        {audit}
        >>> round(audit.report().to_dict()["fraud"]["recall"], 2)
        0.5
        """
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        return Report(audits.summarize_audit(snapshot_of(self), options))

    def _report_to_show(self) -> Report:
        return self.report()
