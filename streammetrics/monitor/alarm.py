"""Alerts for real drops. `counting/detector.py` has the method and its proof."""

import datetime
import math
from collections import deque
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array
from streammetrics.counting import detector
from streammetrics.counting.detector import Detectors
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch, first_missing, missing_rows
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.times import as_datetime64, read_times, require_believable
from streammetrics.metrics.intervals import upper_bound
from streammetrics.state import State, Stored, tally_in

REFERENCE_RISK = 0.05  # that the reference flatters the model by more than is allowed for
MAX_CLASSES = 100_000
_ALERTS_KEPT = 1000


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


class DropAlarm(Stored, kind="DropAlarm"):
    """Raises an alert when accuracy, or a class's recall or precision, is below the reference's.

    While none is, false alerts come at most once in `false_alarm_every` events on average, over
    all classes together and however often you look. That needs independent errors, and holds for
    95% of references: their own sampling error is allowed for up to that level.

    >>> reference = Accumulator().update([0, 1] * 500, [0, 1] * 450 + [1, 0] * 50)
    >>> print(DropAlarm(reference).update([0, 1] * 60, [0, 1] * 40 + [0, 0] * 20)[0])
    recall of 1 fell from 0.900 to 0.000, starting near event 81; raised at event 101
    """

    _rank: ClassVar[int] = 1

    def __init__(self, reference: Accumulator, false_alarm_every: float = 1_000_000) -> None:
        if not isinstance(reference, Accumulator) or not reference.n_samples:
            raise ValueError(f"reference must be an Accumulator with rows, not {show(reference)}.")
        every = false_alarm_every
        if not isinstance(every, int | float | np.number) or not 10 <= every <= 1e100:
            raise ValueError(f"false_alarm_every must be at least 10 events, not {show(every)}.")
        self._reference = reference.copy()
        totals, self._classes = self._reference._unweighted().totals(), self._reference.labels
        if (k := len(self._classes)) > MAX_CLASSES:
            raise ValueError(f"reference has {k:,} classes; the limit is {MAX_CLASSES:,}.")
        hits = np.concatenate([[totals.hits.sum()], totals.hits, totals.hits])
        trials = np.concatenate([totals.total, totals.actual, totals.predicted])
        risks = REFERENCE_RISK * np.repeat(detector.STREAM_SHARES / [1, k, k], [1, k, k])
        self._before = hits / np.maximum(trials, 1)
        self._detectors = Detectors(upper_bound(trials - hits, trials, risks), float(every))
        self._places = {label: place for place, label in enumerate(self._classes)}
        self._n_events = 0
        # Each is a stream, followed by the last five fields of its alert.
        self._raised: deque[list[Any]] = deque(maxlen=_ALERTS_KEPT)
        self._create_lock()

    @property
    def alerts(self) -> list[Alert]:
        """The alerts so far, oldest first; at most the last thousand."""
        with self._lock:
            return [self._alert(*record) for record in self._raised]

    @property
    def active(self) -> list[Alert]:
        """Those of `alerts` whose metric has not recovered. Until it has, it raises no other."""
        with self._lock:
            latest = {record[0]: record for record in self._raised}
            return [
                self._alert(*record)
                for stream, record in latest.items()
                if self._detectors.states[stream] != detector.QUIET
            ]

    def update(self, y_true: Any, y_pred: Any, *, time: Any = None) -> list[Alert]:
        """Check a batch, in order, and return the new alerts. `time` only dates them."""
        batch = Batch.of({"y_true": y_true, "y_pred": y_pred}, None, None)
        if time is not None:
            batch = batch._replace(times=read_times(time, batch.columns[0]))
        return self._absorb(batch)

    def update_one(self, y_true: Any, y_pred: Any, *, time: Any = None) -> list[Alert]:
        """Check one event, and return the new alerts."""
        if time is None and type(y_true) is type(y_pred) is self._reference._labels.spelling:
            true, pred = self._places.get(y_true), self._places.get(y_pred)
            if true is not None and pred is not None:
                return self._scan(np.array([true]), np.array([pred]), np.array([math.nan]))
        return self.update([y_true], [y_pred], time=time)

    def _absorb(self, batch: Batch) -> list[Alert]:
        if batch.weights is not None:
            raise ValueError("An alarm takes no weights: its guarantee is about single events.")
        if not batch.size:
            return []
        model = self._reference
        parts = [model._vet(*item) for item in enumerate(model._shaped(batch).columns)]
        absent, ignored = missing_rows(parts), model._ignored(parts)
        true, pred = map(self._placed, parts)
        if absent is not None:
            skipped = absent if ignored is None else absent & ~ignored
            if model._missing == "raise" and skipped.any():
                raise first_missing(parts, skipped)
            true[absent] = -1
        if ignored is not None:
            true[ignored] = -1
        # Two labels that are both new to the reference may still be the same.
        unknown = len(self._classes)
        if len(both := ((true == unknown) & (pred == unknown)).nonzero()[0]):
            pairs = zip(*(part.take(both).tolist() for part in parts), strict=True)
            pred[both] += [t != p for t, p in pairs]
        times = np.full(batch.size, np.nan) if batch.times is None else np.array(batch.times)
        require_believable(times, None, allow_missing=True)
        return self._scan(true, pred, times)

    def _placed(self, coded: Coded) -> Array:
        codes, values = coded.codes, coded.values
        if values is None:
            distinct, codes = np.unique(codes, return_inverse=True)
            values = distinct.tolist()
        places = [self._places.get(value, len(self._classes)) for value in (*values, None)]
        return np.array(places).take(codes, mode="clip")

    def _scan(self, true: Array, pred: Array, times: Array) -> list[Alert]:
        alerts, done = [], 0
        with self._lock:
            while done < len(true):
                fed = self._detectors.scan(true[done:], pred[done:], times[done:], self._n_events)
                done, self._n_events = done + fed, self._n_events + fed
                for stream, drop in self._detectors.raised():
                    after = float(1 - drop[detector.ERRORS] / drop[detector.EVENTS])
                    events = int(drop[detector.SINCE]), self._n_events - 1
                    moments = drop[detector.SINCE_TIME], times[done - 1]
                    stamps = (None if math.isnan(moment) else float(moment) for moment in moments)
                    self._raised.append([stream, after, *events, *stamps])
                    alerts.append(self._alert(*self._raised[-1]))
        return alerts

    def _alert(self, stream: int, after: float, since: int, event: int, *moments: Any) -> Alert:
        side, place = divmod(stream - 1, len(self._classes))
        metric = ("recall", "precision")[side] if stream else "accuracy"
        label, before = self._classes[place] if stream else None, float(self._before[stream])
        since_time, time = (
            None if moment is None else as_datetime64(moment).item().replace(tzinfo=datetime.UTC)
            for moment in moments
        )
        return Alert(metric, label, before, after, since, event, since_time, time)

    def _state(self) -> State:
        with self._lock:
            return {
                "reference": self._reference,
                "false_alarm_every": self._detectors.threshold,
                "n_events": self._n_events,
                "figures": self._detectors.figures.copy(),
                "states": self._detectors.states.copy(),
                "alerts": list(self._raised),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        alarm = cls(state["reference"], state["false_alarm_every"])
        detectors = alarm._detectors
        detectors.figures[:], detectors.states[:] = state["figures"], state["states"]
        if not np.isin(detectors.states, [detector.QUIET, *range(len(detector.ODDS))]).all():
            raise ValueError("its detectors are in no known state")
        alarm._n_events = tally_in(state, "n_events")
        alarm._raised.extend(state["alerts"])
        return alarm

    def __repr__(self) -> str:
        return f"<DropAlarm: {self._n_events:,} events, {len(self.active)} active alerts>"
