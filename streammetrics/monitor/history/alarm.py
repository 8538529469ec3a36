"""An alarm for traffic with cycles, bursts and slow drift."""

import math
import time as clock
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.base import checked_names, in_order
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.inputs import times
from streammetrics.metrics import registry
from streammetrics.monitor.calendars import DAY, Calendar
from streammetrics.monitor.history.baseline import SeasonalBaseline, seasons
from streammetrics.monitor.history.detector import IncidentRecord, SeasonalDetector
from streammetrics.monitor.history.incidents import Incident, IncidentTests
from streammetrics.monitor.history.signals import Signals
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State, Stored, tally_in

MIN_PANES, _MIN_DAYS = 28, 7  # the shortest history
_MAX_VALUES = 20_000_000  # the largest history, as panes times groups times ratios


class HistoryAlarm(Stored, kind="HistoryAlarm"):
    """Opens an incident when a metric, overall or in a group, is worse than history explains.

    A step of time is judged when a later one begins.

    Parameters
    ----------
    history : TimeWindow
        Normal traffic of at least 28 steps and 7 days. The alarm takes its kind, step and groups.
    metrics : names of metrics, optional
        What to follow. The default is accuracy, and the recall and precision of the 20 most common
        classes. Sets and entities have micro F1 in place of accuracy, and scores add ROC AUC.
    min_drop : float
        The smallest drop that opens an incident.
    false_alarm_every : duration
        While traffic varies as it did in the history, all metrics and groups together open about
        one false incident in this time, or fewer.
    """

    def __init__(
        self,
        history: TimeWindow[Any],
        metrics: Iterable[str] | str | None = None,
        min_drop: float = 0.01,
        false_alarm_every: Any = "90d",
    ) -> None:
        if not isinstance(history, TimeWindow):
            raise ValueError(
                f"history is {show(history)}. Give one as in TimeWindow(Accumulator(), None, '1h')."
            )
        sink = history._sink
        names, min_drop, every = validate_options(metrics, min_drop, false_alarm_every, sink.step)
        with sink.lock:
            panes = {index: x for index, x in sink.live(sink.end(None)) if x.n_samples()}
            _require_enough_history(sink.calendar, list(panes))
            whole = history.snapshot()._sink.counts
            signals = Signals.of(list(panes.values()), whole, names)
            baseline = _fit_baseline(signals, sink.calendar, panes)
        self._start(history.empty(), signals, baseline, min_drop, every)

    def _start(
        self,
        window: TimeWindow[Any],
        signals: Signals,
        baseline: SeasonalBaseline,
        min_drop: float,
        false_alarm_every: float,
    ) -> None:
        self._blank, self._false_alarm_every, panes = window, false_alarm_every, window._sink
        is_share, rate = signals.are_shares(panes.kind), panes.step / false_alarm_every
        tests = IncidentTests(baseline, signals.starts, is_share, min_drop, rate)
        self._sink = SeasonalDetector(panes.kind, panes.calendar, panes.max_ahead, signals, tests)

    @property
    def incidents(self) -> list[Incident]:
        """Every change so far, oldest first; at most the last thousand."""
        return list(map(self._sink.incident, self._sink.records))

    @property
    def active(self) -> list[Incident]:
        """The open incident, if there is one, with its latest `value`."""
        record = self._sink.open_incident
        return [] if record is None else [self._sink.incident(record)]

    @property
    def n_late(self) -> int:
        """The number of events that came over 24 steps late, and were not judged."""
        with self._sink.lock:
            self._sink.flush()
            return self._sink.n_late

    def _raised_by(self, feed: Callable[[], None]) -> list[Incident]:
        """Call `feed`, and return the changes of incidents that it caused."""
        with (sink := self._sink).lock:
            n_before = sink.n_transitions
            feed()
            return list(map(sink.incident, sink.records_after(n_before)))

    def update(
        self,
        *columns: Any,
        time: Any = None,
        group: Any = None,
        sample_weight: Any = None,
        count: Any = None,
        **named: Any,
    ) -> list[Incident]:
        """Count a batch, in order, as the history's `update` does. Returns the new incidents."""
        arguments = in_order(self._sink.kind.names, columns, named)
        return self._raised_by(
            lambda: self._sink.update(arguments, sample_weight, group, count, time=time)
        )

    def update_one(
        self,
        *values: Any,
        time: Any = None,
        group: Any = None,
        sample_weight: Any = None,
        **named: Any,
    ) -> list[Incident]:
        """Count one event, and return the new incidents."""
        row = in_order(self._sink.kind.names, values, named)
        at = clock.time() if time is None else times.instant(time, "time")
        return self._raised_by(lambda: self._sink.feed_one(row, sample_weight, group, at))

    def _state(self) -> State:
        with (sink := self._sink).lock:
            recent = self._blank.empty()
            recent._sink.add([sink.contents()])
            recent._sink.writer = None  # an alarm is never merged, so it needs no origins
            signals, tests = sink.signals, sink.tests
            return {
                "recent": recent,
                "min_drop": tests.min_drop,
                "false_alarm_every": self._false_alarm_every,
                "signals": [signals.metrics, signals.groups, signals.labels],
                "normal": list(tests.baseline),
                "incidents": list(map(list, sink.records)),
                "open": sink.open_incident and list(sink.open_incident),
                "n_opened": sink.n_opened,
                "gone": sink.evicted_sums,
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        alarm, recent = object.__new__(cls), state["recent"]
        learned = Signals(*state["signals"]), SeasonalBaseline(*state["normal"])
        alarm._start(recent.empty(), *learned, state["min_drop"], state["false_alarm_every"])
        sink = alarm._sink
        sink.add([recent._sink.contents()])
        sink.records = [IncidentRecord(*fields) for fields in state["incidents"]]
        sink.open_incident = state["open"] and IncidentRecord(*state["open"])
        sink.n_opened, sink.evicted_sums = tally_in(state, "n_opened"), state["gone"]
        return alarm

    def __repr__(self) -> str:
        signals = self._sink.signals
        return (
            f"<HistoryAlarm: {len(signals.metrics):,} metrics, {len(signals.groups):,} groups, "
            f"{len(self.active)} open incidents>"
        )


def validate_options(
    metrics: Iterable[str] | str | None, min_drop: Any, false_alarm_every: Any, step: float
) -> tuple[Sequence[str], float, float]:
    """Validate an alarm's options, and return them with `false_alarm_every` in seconds."""
    names = checked_names((metrics,) if isinstance(metrics, str) else tuple(metrics or ()))
    for name in names:
        if registry.METRICS[registry.parse(name).metric].higher_is_better is None:
            raise ValueError(f"No {name} is worse than another, so it cannot drop.")
    is_number = isinstance(min_drop, int | float | np.number) and not isinstance(min_drop, bool)
    if not (is_number and 0 <= min_drop < 1):
        raise ValueError(f"min_drop must be from 0 to under 1, as in 0.01, not {show(min_drop)}.")
    if (every := times.duration(false_alarm_every, "false_alarm_every")) < 10 * step:
        raise ValueError(
            f"false_alarm_every must be at least 10 steps, not {show(false_alarm_every)}."
        )
    return names, float(min_drop), every


def _require_enough_history(calendar: Calendar, indices: list[int]) -> None:
    days = (indices[-1] + 1 - indices[0]) * calendar.step / DAY if indices else 0
    if len(indices) < MIN_PANES or days < _MIN_DAYS - 1 / 24:  # summer time may take an hour
        needed = math.ceil(max(_MIN_DAYS, MIN_PANES * calendar.step / DAY))
        raise ValueError(
            f"The history has rows in {len(indices):,} steps, over {days:.3g} days. It needs "
            f"{MIN_PANES} steps and {needed:,} days, and twice as long is better."
        )


def _fit_baseline(
    signals: Signals, calendar: Calendar, panes: dict[int, Counts[Kind]]
) -> SeasonalBaseline:
    indices = np.arange(min(panes), max(panes) + 1)
    shape = len(indices), 2, 1 + len(signals.groups), int(signals.starts[-1])
    if math.prod(shape) > 2 * _MAX_VALUES:
        raise ValueError(
            f"{shape[0]:,} steps of {shape[2]:,} groups and {shape[3]:,} rates are more than "
            f"{_MAX_VALUES:,} figures. Use a longer step, or fewer groups or metrics."
        )
    by_pane: Array = np.zeros(shape)
    for index, counts in panes.items():
        by_pane[index - indices[0]] = signals.read(counts)
    return SeasonalBaseline.fit(by_pane, *seasons(calendar, indices), signals.starts)
