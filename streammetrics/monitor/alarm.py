"""Alerts for real drops. `detector.py` has the method and its proof."""

import datetime
import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import Recorder
from streammetrics.core.rows import screen
from streammetrics.core.sink import Sink
from streammetrics.errors import show
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.times import as_datetime64, read_times, require_believable
from streammetrics.monitor import detector
from streammetrics.monitor.detector import NO_EVENT, Detectors
from streammetrics.public import public
from streammetrics.state import State, Stored, tally_in
from streammetrics.stats.intervals import upper_bound
from streammetrics.stats.uncertainty import unweighted
from streammetrics.undo import Undo

REFERENCE_RISK = 0.05  # that the reference flatters the model by more than is allowed for
MAX_CLASSES = 100_000
MAX_COUNTED = 10_000_000  # events that the counts of one batch may stand for
_ALERTS_KEPT = 1000
_NO_TIME = np.array([math.nan])


@public
class Alert(NamedTuple):
    """A drop. Events are numbered from 0, and times are UTC, or None if none were given."""

    metric: str  # "accuracy", "recall" or "precision"
    label: Any  # the class, or None for accuracy
    before: float  # in the reference
    after: float  # since the drop began
    since: int  # about the event at which it began
    event: int  # the event that raised the alert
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


class Drops(Sink):
    """The inside of a `DropAlarm`: its detectors, and what they have raised."""

    rank: ClassVar[int] = 1
    needs_order: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = False

    def __init__(self, reference: Recorder[Kind], false_alarm_every: float) -> None:
        super().__init__(reference.kind)
        self._reference, self._classes = reference, reference.counts.classes()
        totals = unweighted(reference.counts).totals()
        if (k := len(self._classes)) > MAX_CLASSES:
            raise ValueError(f"reference has {k:,} classes; the limit is {MAX_CLASSES:,}.")
        hits = np.concatenate([[totals.tp.sum()], totals.tp, totals.tp])
        trials = np.concatenate([totals.total, totals.actual, totals.predicted])
        risks = REFERENCE_RISK * np.repeat(detector.STREAM_SHARES / [1, k, k], [1, k, k])
        self._before = hits / np.maximum(trials, 1)
        self.detectors = Detectors(upper_bound(trials - hits, trials, risks), false_alarm_every)
        self._places = {label: place for place, label in enumerate(self._classes)}
        self.n_events = 0
        # Each is a stream, followed by the last five fields of its alert.
        self.raised: list[list[Any]] = []

    @property
    def model(self) -> Recorder[Kind]:
        return self._reference

    def feed(self, batch: Batch, outer: Undo | None = None) -> None:
        self.check(batch, outer)

    def count(self, batch: Batch, undo: Undo) -> None:
        self.check(batch, undo)

    def check(self, batch: Batch, outer: Undo | None = None) -> list[Alert]:
        """Like `feed`, and returns the new alerts."""
        if batch.weights is not None:
            raise ValueError("An alarm takes no weights: its guarantee is about single events.")
        if not batch.size:
            return []
        parts = [
            self.model.validate(*pair) for pair in zip(self.kind.inputs, batch.columns, strict=True)
        ]
        labels = [part for part in parts if isinstance(part, Coded)]
        counts = [] if batch.counts is None else [read_counts(batch.counts)]
        true, pred = map(self._placed, labels)
        # Two labels that are both new to the reference may still be the same.
        unknown = len(self._classes)
        if len(both := ((true == unknown) & (pred == unknown)).nonzero()[0]):
            pairs = zip(*(part.take(both).tolist() for part in labels), strict=True)
            pred[both] += [t != p for t, p in pairs]
        if labels[1].absent is not None:  # no class, and not the truth either
            pred = np.where(labels[1].absent, unknown + (true == unknown), pred)
        if screened := screen(self.kind, [*parts, *counts], self.kind.ignored(parts[0])):
            true[np.delete(np.arange(batch.size), screened.kept)] = NO_EVENT
        times = np.full(batch.size, np.nan) if batch.times is None else np.array(batch.times)
        require_believable(times, None)
        order = _interleaved(counts[0].values, times) if counts else slice(None)
        return self._scan(true[order], pred[order], times[order], outer)

    def check_one(self, true: Any, pred: Any) -> list[Alert] | None:
        """The new alerts of an event, or None if its labels are not simply those of classes."""
        if type(true) is type(pred) is self.model.counts.labels.value_type:
            places = self._places.get(true), self._places.get(pred)
            if None not in places:
                return self._scan(np.array(places[:1]), np.array(places[1:]), _NO_TIME, None)
        return None

    def _placed(self, coded: Coded) -> Array:
        codes, values = coded.codes, coded.values
        if values is None:
            distinct, codes = np.unique(codes, return_inverse=True)
            values = distinct.tolist()
        places = [self._places.get(value, len(self._classes)) for value in (*values, None)]
        return np.array(places).take(codes, mode="clip")

    def _scan(self, true: Array, pred: Array, times: Array, outer: Undo | None) -> list[Alert]:
        records, done = list[list[Any]](), 0
        with self.lock, Undo(outer) as undo:
            undo.keep(self, "n_events", "raised")
            self.detectors.protect(true, pred, undo)
            while done < len(true):
                fed = self.detectors.scan(true[done:], pred[done:], times[done:], self.n_events)
                done, self.n_events = done + fed, self.n_events + fed
                for stream, drop in self.detectors.raised():
                    after = float(1 - drop[detector.ERRORS] / drop[detector.EVENTS])
                    self.detectors.current[stream] = after
                    events = int(drop[detector.SINCE]), self.n_events - 1
                    moments = drop[detector.SINCE_TIME], times[done - 1]
                    stamps = (None if math.isnan(moment) else float(moment) for moment in moments)
                    records.append([stream, after, *events, *stamps])
            if records:
                self.raised = (self.raised + records)[-_ALERTS_KEPT:]
            return [self.alert(*record) for record in records]

    def active(self) -> list[tuple[Alert, float]]:
        """The alerts that have not recovered, each with its metric's value of late."""
        with self.lock:
            latest, found = {record[0]: record for record in self.raised}, self.detectors
            streams = (stream for stream in latest if found.states[stream] != detector.QUIET)
            return [(self.alert(*latest[x]), float(found.current[x])) for x in streams]

    def alert(self, stream: int, after: float, since: int, event: int, *moments: Any) -> Alert:
        side, place = divmod(stream - 1, len(self._classes))
        metric = ("recall", "precision")[side] if stream else "accuracy"
        label, before = self._classes[place] if stream else None, float(self._before[stream])
        since_time, time = (
            None if moment is None else as_datetime64(moment).item().replace(tzinfo=datetime.UTC)
            for moment in moments
        )
        return Alert(metric, label, before, after, since, event, since_time, time)


def _interleaved(counts: Array, times: Array) -> Array:
    """The row of each event that rows with counts stand for.

    A summary does not say in which order its events came, and all its errors in a row would look
    like a drop. So the events of neighbouring rows with one time are spread evenly.
    """
    if counts.sum() > MAX_COUNTED:
        raise ValueError(f"An alarm takes {MAX_COUNTED:,} events at a time. Split the counts.")
    rows, stamps = np.repeat(np.arange(len(counts)), counts), np.nan_to_num(times)
    nth = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    moment = np.cumsum(np.append(False, stamps[1:] != stamps[:-1]))
    return rows.take(np.lexsort(((nth + 0.5) / counts[rows], moment[rows])))


class DropAlarm(Stored, kind="DropAlarm"):
    """Raises an alert when accuracy, or a class's recall or precision, is below the reference's.

    While none is, false alerts come at most once in `false_alarm_every` events on average, over
    all classes together and however often you look. That needs independent errors, and holds for
    95% of references: their own sampling error is allowed for up to that level.

    >>> reference = Accumulator().update([0, 1] * 500, [0, 1] * 450 + [1, 0] * 50)
    >>> print(DropAlarm(reference).update([0, 1] * 60, [0, 1] * 40 + [0, 0] * 20)[0])
    recall of 1 fell from 0.900 to 0.000, starting near event 81; raised at event 101
    """

    def __init__(self, reference: Accumulator, false_alarm_every: float = 1_000_000) -> None:
        if not isinstance(reference, Accumulator) or not reference.n_samples:
            raise ValueError(f"reference must be an Accumulator with rows, not {show(reference)}.")
        every = false_alarm_every
        if not isinstance(every, int | float | np.number) or not 10 <= every <= 1e100:
            raise ValueError(f"false_alarm_every must be at least 10 events, not {show(every)}.")
        self._reference = reference.copy()
        self._sink = Drops(self._reference._sink, float(every))

    @property
    def alerts(self) -> list[Alert]:
        """The alerts so far, oldest first; at most the last thousand."""
        return [self._sink.alert(*record) for record in self._sink.raised]

    @property
    def active(self) -> list[Alert]:
        """Those of `alerts` whose metric has not recovered. Until it has, it raises no other."""
        return [alert for alert, _ in self._sink.active()]

    def update(
        self, y_true: Any, y_pred: Any, *, time: Any = None, count: Any = None
    ) -> list[Alert]:
        """Check a batch, in order, and return the new alerts. `time` only dates them.

        With `count`, each row stands for that many events, mixed evenly with those of its time.
        """
        batch = Batch.of({"y_true": y_true, "y_pred": y_pred}, count=count)
        if time is not None:
            batch = batch._replace(times=read_times(time, batch.columns[0]))
        return self._sink.check(batch)

    def update_one(self, y_true: Any, y_pred: Any, *, time: Any = None) -> list[Alert]:
        """Check one event, and return the new alerts."""
        alerts = self._sink.check_one(y_true, y_pred) if time is None else None
        return self.update([y_true], [y_pred], time=time) if alerts is None else alerts

    def _state(self) -> State:
        with (sink := self._sink).lock:
            return {
                "reference": self._reference,
                "false_alarm_every": sink.detectors.threshold,
                "n_events": sink.n_events,
                "figures": sink.detectors.figures.copy(),
                "states": sink.detectors.states.copy(),
                "alerts": sink.raised,
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        sink = (alarm := cls(state["reference"], state["false_alarm_every"]))._sink
        detectors = sink.detectors
        detectors.figures[:], detectors.states[:] = state["figures"], state["states"]
        if not np.isin(detectors.states, [detector.QUIET, *range(len(detector.ODDS))]).all():
            raise ValueError("its detectors are in no known state")
        sink.n_events, sink.raised = tally_in(state, "n_events"), state["alerts"]
        for stream, after, *_ in sink.raised:  # gauges are not stored, and start from the alert
            detectors.current[stream] = after
        return alarm

    def __repr__(self) -> str:
        return f"<DropAlarm: {self._sink.n_events:,} events, {len(self.active)} active alerts>"
