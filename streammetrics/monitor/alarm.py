"""An alarm that tests every event against a reference. `detector.py` has the method and proof."""

import datetime
import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array, Label
from streammetrics.core.kind import Kind
from streammetrics.core.missing import screen
from streammetrics.core.recorder import Recorder
from streammetrics.core.sink import Sink
from streammetrics.errors import show
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.containers import require_aligned
from streammetrics.inputs.dynamo import untraced
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.times import read_times, require_believable
from streammetrics.monitor import detector
from streammetrics.monitor.calendars import as_utc
from streammetrics.monitor.detector import NO_EVENT, EDetectors
from streammetrics.monitor.docstrings import documented
from streammetrics.public import public
from streammetrics.state import State, Stored, tally_in
from streammetrics.stats.intervals import upper_bound
from streammetrics.stats.uncertainty import unweighted
from streammetrics.undo import Undo

_REFERENCE_ALPHA = 0.05  # the chance that any true error rate is above the reference's bound for it
_MAX_CLASSES = 100_000
_MAX_BATCH_EVENTS = 10_000_000  # that the rows of one batch may stand for, with `count`
_ALERTS_KEPT = 1000
_SET_BY_EVENTS = "n_events", "records", "_latest"
_NO_TIME = np.array([math.nan])


@documented
@public
class Alert(NamedTuple):
    """A drop of one metric, as `DropAlarm` reports it.

    This is a named tuple, and `str` gives it as a sentence.

    Attributes
    ----------
    metric : {"accuracy", "recall", "precision"}
        The metric that fell.
    label : int, bool, str or None
        The class, or None for accuracy.
    before : float
        The metric in the reference.
    after : float
        The metric over the events since the drop began. Those events raised the alert, so this
        tends to overstate the drop.
    since : int
        The number of the event near which the drop began, counted from 0.
    event : int
        The number of the event that raised the alert.
    since_time : datetime or None
        The time of the event `since` in UTC, if events had times.
    time : datetime or None
        The time of the event that raised the alert in UTC, if events had times.

    Examples
    --------
    {drop_alarm}
    >>> alert = alarm.update([0, 1] * 12, [0, 0] * 12)[0]
    >>> alert.metric, alert.label, alert.before, alert.after
    ('recall', 1, 0.9, 0.0)
    """

    metric: str
    label: Any  # as the user gave it
    before: float
    after: float
    since: int
    event: int
    since_time: datetime.datetime | None = None
    time: datetime.datetime | None = None

    def __str__(self) -> str:
        what = self.metric if self.label is None else f"{self.metric} of {show(self.label)}"
        start, end = (
            f"event {event:,}" + ("" if time is None else f" ({time:%Y-%m-%d %H:%M:%S} UTC)")
            for event, time in ((self.since, self.since_time), (self.event, self.time))
        )
        change = f"fell from {self.before:.3f} to {self.after:.3f}"
        return f"{what} {change}, starting near {start}; raised at {end}"


class _AlertRecord(NamedTuple):
    """An `Alert` as it is stored, with its stream's index, and times in epoch seconds."""

    stream: int
    after: float
    since: int
    event: int
    since_time: float | None
    time: float | None


class DropDetector(Sink):
    """The inside of a `DropAlarm`: its e-detectors, and the alerts that they have raised."""

    rank: ClassVar[int] = 1
    needs_order: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = False

    def __init__(self, reference: Recorder[Kind], false_alarm_every: float) -> None:
        super().__init__(reference.kind)
        self._reference, self._classes = reference, reference.counts.classes()
        totals = unweighted(reference.counts).totals()
        if (k := len(self._classes)) > _MAX_CLASSES:
            raise ValueError(f"reference has {k:,} classes; the limit is {_MAX_CLASSES:,}.")
        correct = np.concatenate([[totals.tp.sum()], totals.tp, totals.tp])
        trials = np.concatenate([totals.total, totals.actual, totals.predicted])
        # Clopper-Pearson bounds, which all hold together by a weighted Bonferroni correction.
        alphas = _REFERENCE_ALPHA * np.repeat(detector.STREAM_WEIGHTS / [1, k, k], [1, k, k])
        bounds = upper_bound(trials - correct, trials, alphas)
        self.detectors = EDetectors(bounds, false_alarm_every)
        self._reference_values = correct / np.maximum(trials, 1)
        self._class_index: dict[object, int] = {
            label: index for index, label in enumerate(self._classes)
        }
        self.n_events = 0
        self.records: list[_AlertRecord] = []  # the last ones
        self._latest: dict[int, _AlertRecord] = {}  # of each stream, however long ago it came

    @property
    def model(self) -> Recorder[Kind]:
        return self._reference

    def feed(self, batch: Batch, outer: Undo | None = None) -> None:
        self.check(batch, outer)

    def count(self, batch: Batch, undo: Undo) -> None:
        self.check(batch, undo)

    def check(self, batch: Batch, outer: Undo | None = None) -> list[Alert]:
        """Feed a batch, and return the new alerts."""
        if batch.weights is not None:
            raise ValueError("An alarm takes no weights: its guarantee is about single events.")
        if not batch.size:
            return []
        parts = [
            self.model.validate(*pair) for pair in zip(self.kind.inputs, batch.columns, strict=True)
        ]
        labels = [part for part in parts if isinstance(part, Coded)]
        counts = [] if batch.counts is None else [read_counts(batch.counts)]
        true, pred = map(self._class_indices, labels)
        # All labels that the reference lacks have one index. Where two of them differ, the
        # prediction gets the next index, so that it counts as wrong.
        unknown = len(self._classes)
        if len(both := ((true == unknown) & (pred == unknown)).nonzero()[0]):
            pairs = zip(*(part.take(both).tolist() for part in labels), strict=True)
            pred[both] += [t != p for t, p in pairs]
        if labels[1].absent is not None:  # a missing prediction is wrong, and of no class
            pred = np.where(labels[1].absent, unknown + (true == unknown), pred)
        if screened := screen(self.kind, [*parts, *counts], self.kind.ignored(parts[0])):
            true[np.delete(np.arange(batch.size), screened.kept)] = NO_EVENT
        times = np.full(batch.size, np.nan) if batch.times is None else np.array(batch.times)
        require_believable(times, None)
        order = _interleave(counts[0].values, times) if counts else slice(None)
        return self._scan(true[order], pred[order], times[order], outer)

    def check_one(self, true: Any, pred: Any) -> list[Alert] | None:
        """Feed one event on the fast path. Returns None if its labels must go through `check`."""
        if type(true) is type(pred) is self.model.counts.labels.value_type:
            indices = self._class_index.get(true), self._class_index.get(pred)
            if None not in indices:
                return self._scan(np.array(indices[:1]), np.array(indices[1:]), _NO_TIME, None)
        return None

    def _class_indices(self, coded: Coded) -> Array:
        """Return each label's index among the classes, or their number if it is none of them."""
        codes, values = coded.codes, coded.values
        if values is None:
            distinct, codes = np.unique(codes, return_inverse=True)
            values = distinct.tolist()
        indices = [self._class_index.get(value, len(self._classes)) for value in (*values, None)]
        return np.array(indices).take(codes, mode="clip")

    def _scan(self, true: Array, pred: Array, times: Array, outer: Undo | None) -> list[Alert]:
        records, n_done = list[_AlertRecord](), 0
        with self.lock, Undo(outer) as undo:
            undo.keep(self, *_SET_BY_EVENTS)
            self.detectors.protect(true, pred, undo)
            while n_done < len(true):
                n_fed = self.detectors.scan(
                    true[n_done:], pred[n_done:], times[n_done:], self.n_events
                )
                n_done, self.n_events = n_done + n_fed, self.n_events + n_fed
                for stream, drop in self.detectors.take_raised():
                    records.append(self._record_drop(stream, drop, times[n_done - 1]))
            if records:
                self.keep(records)
            return [self.alert(record) for record in records]

    def progress(self) -> State:
        """Return all that events have changed. It is shared, and not copied."""
        return {name: getattr(self, name) for name in ("detectors", *_SET_BY_EVENTS)}

    def resume(self, progress: State) -> None:
        with self.lock:
            vars(self).update(progress)

    def keep(self, records: list[_AlertRecord]) -> None:
        self.records = (self.records + records)[-_ALERTS_KEPT:]
        self._latest = self._latest | {record.stream: record for record in records}

    def unrecovered(self) -> list[_AlertRecord]:
        """Return the alerts whose metric has not recovered, oldest first."""
        states = self.detectors.states
        found = (x for stream, x in self._latest.items() if states[stream] != detector.QUIET)
        return sorted(found, key=lambda record: (record.event, record.stream))

    def _record_drop(self, stream: int, drop: Array, time: float) -> _AlertRecord:
        """Describe the drop that the latest event revealed, and start its moving average."""
        after = float(1 - drop[detector.ERRORS] / drop[detector.EVENTS])
        self.detectors.recent_values[stream] = after
        since, since_time = int(drop[detector.SINCE]), drop[detector.SINCE_TIME]
        start, end = (None if math.isnan(x) else float(x) for x in (since_time, time))
        return _AlertRecord(stream, after, since, self.n_events - 1, start, end)

    def active(self) -> list[tuple[Alert, float]]:
        """Return the alerts that have not recovered, each with its metric's recent value."""
        with self.lock:
            values = self.detectors.recent_values
            return [(self.alert(x), float(values[x.stream])) for x in self.unrecovered()]

    def alert(self, record: _AlertRecord) -> Alert:
        """Return a stored record as users see it."""
        metric = "accuracy"
        label: Label | None = None
        if record.stream:
            is_precision, index = divmod(record.stream - 1, len(self._classes))
            metric, label = "precision" if is_precision else "recall", self._classes[index]
        before = float(self._reference_values[record.stream])
        start, end = (None if x is None else as_utc(x) for x in (record.since_time, record.time))
        return Alert(metric, label, before, record.after, record.since, record.event, start, end)


def _interleave(counts: Array, times: Array) -> Array:
    """Expand rows with counts into single events, and return the row of each event.

    A summary does not say in which order its events came, and all its errors in a row would look
    like a drop. So the events of neighbouring rows with one time are spread evenly.
    """
    if counts.sum() > _MAX_BATCH_EVENTS:
        raise ValueError(
            f"An alarm takes {_MAX_BATCH_EVENTS:,} events at a time. Split the counts."
        )
    rows, stamps = np.repeat(np.arange(len(counts)), counts), np.nan_to_num(times)
    nth = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    moment = np.cumsum(np.append(False, stamps[1:] != stamps[:-1]))
    return rows.take(np.lexsort(((nth + 0.5) / counts[rows], moment[rows])))


@documented
class DropAlarm(Stored, kind="DropAlarm"):
    """An alarm that tests every event for a fall below a reference.

    It follows accuracy, and the recall and precision of each class. Use it where errors are
    independent, as in a random audit. For live traffic with cycles or bursts, use `HistoryAlarm`.
    An alarm can be saved, and compared with `==`.

    Parameters
    ----------
    reference : Accumulator
        Unweighted counts of normal traffic, with up to 100,000 classes. The alarm keeps a copy. A
        small reference makes the alarm slower, not noisier.
    false_alarm_every : float
        A number of events, at least 10. While no metric has dropped, n events raise at most
        ``n / false_alarm_every`` alerts on average, over all metrics and however often you look.

    Notes
    -----
    That guarantee needs independent errors. It holds for 95% of references, because each rate is
    compared with a Clopper-Pearson bound, and not with the reference's own figure.

    The method is a mixture Shiryaev-Roberts e-detector, from Shin, Ramdas and Rinaldo,
    "E-detectors: a nonparametric framework for sequential change detection" (2022).

    Examples
    --------
    {drop_alarm}
    >>> print(alarm.update([0, 1] * 60, [0, 1] * 40 + [0, 0] * 20)[0])
    recall of 1 fell from 0.900 to 0.000, starting near event 81; raised at event 101
    """

    def __init__(self, reference: Accumulator, false_alarm_every: float = 1_000_000) -> None:
        if not isinstance(reference, Accumulator) or not reference.n_samples:
            raise ValueError(f"reference must be an Accumulator with rows, not {show(reference)}.")
        every = false_alarm_every
        if not isinstance(every, int | float | np.number) or not 10 <= every <= 1e100:
            raise ValueError(f"false_alarm_every must be at least 10 events, not {show(every)}.")
        self._reference = reference.copy()
        self._sink = DropDetector(self._reference._sink, float(every))

    @property
    def alerts(self) -> list[Alert]:
        """The list of every `Alert` so far, oldest first. Only the last thousand are kept.

        Examples
        --------
        {drop_alarm}
        >>> _ = alarm.update([0, 1] * 12, [0, 0] * 12)
        >>> [(alert.metric, alert.label) for alert in alarm.alerts]
        [('recall', 1)]
        """
        return [self._sink.alert(record) for record in self._sink.records]

    @property
    def active(self) -> list[Alert]:
        """The list of alerts whose metric has not recovered, oldest first.

        A metric raises no further alert until it has recovered.

        Examples
        --------
        {drop_alarm}
        >>> _ = alarm.update([0, 1] * 12, [0, 0] * 12)
        >>> len(alarm.active)
        1
        >>> _ = alarm.update([0, 1] * 100, [0, 1] * 100)
        >>> alarm.active
        []
        """
        return [alert for alert, _ in self._sink.active()]

    @untraced
    def update(
        self, y_true: Any, y_pred: Any, *, time: Any = None, count: Any = None
    ) -> list[Alert]:
        """Test a batch of events, oldest first, and return the new alerts.

        Parameters
        ----------
        {y_true}
        {y_pred}
        time : array-like of shape (n_rows,) or a single time, optional
            When each event happened: datetimes, ISO 8601 text, or seconds since 1970. Times date
            the alerts, and do not put the rows in order.
        count : array-like of shape (n_rows,), optional
            How many events each row stands for, up to 10 million in all. The events of neighbouring
            rows with the same time, or with none, are mixed evenly.

        Returns
        -------
        list of Alert
            The alerts that this batch raised. It is empty if all is well.

        Examples
        --------
        {drop_alarm}
        >>> alarm.update([0, 1] * 40, [0, 1] * 40)
        []
        >>> [alert.metric for alert in alarm.update([0, 1] * 12, [0, 0] * 12)]
        ['recall']
        """
        columns = {"y_true": y_true, "y_pred": y_pred}
        require_aligned(columns | {"count": count, "time": time})
        batch = Batch.of(columns, count=count)
        if time is not None:
            batch = batch._replace(times=read_times(time, batch.columns[0]))
        return self._sink.check(batch)

    def update_one(self, y_true: Any, y_pred: Any, *, time: Any = None) -> list[Alert]:
        """Test one event, and return the new alerts.

        Parameters
        ----------
        y_true : int, bool or str
            The true label.
        y_pred : int, bool or str
            The predicted label.
        time : datetime, str or float, optional
            When the event happened. It only dates the alerts.

        Returns
        -------
        list of Alert
            The alerts that this event raised. It is empty if all is well.

        Examples
        --------
        {drop_alarm}
        >>> alarm.update_one(1, 0)
        []
        """
        alerts = self._sink.check_one(y_true, y_pred) if time is None else None
        return self.update([y_true], [y_pred], time=time) if alerts is None else alerts

    def _state(self) -> State:
        with (sink := self._sink).lock:
            records = dict.fromkeys(sink.records)
            older = [record for record in sink.unrecovered() if record not in records]
            return {
                "reference": self._reference,
                "false_alarm_every": sink.detectors.threshold,
                "n_events": sink.n_events,
                "figures": sink.detectors.statistics.copy(),
                "states": sink.detectors.states.copy(),
                "alerts": list(map(list, [*older, *records])),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        alarm = cls(state["reference"], state["false_alarm_every"])
        sink, detectors = alarm._sink, alarm._sink.detectors
        detectors.statistics[:], detectors.states[:] = state["figures"], state["states"]
        if not np.isin(detectors.states, [detector.QUIET, *range(len(detector.ODDS_RATIOS))]).all():
            raise ValueError("its detectors are in no known state")
        sink.n_events = tally_in(state, "n_events")
        sink.keep(records := [_AlertRecord(*fields) for fields in state["alerts"]])
        for record in records:  # Moving averages are not stored, and start from the alert.
            detectors.recent_values[record.stream] = record.after
        return alarm

    def __repr__(self) -> str:
        return f"<DropAlarm: {self._sink.n_events:,} events, {len(self.active)} active alerts>"
