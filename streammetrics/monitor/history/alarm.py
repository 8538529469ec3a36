"""An alarm for traffic with cycles, bursts and wander."""

import math
import time as clock
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.base import checked_names, in_order
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.errors import show
from streammetrics.inputs import times
from streammetrics.metrics import registry
from streammetrics.monitor.calendars import DAY, Calendar
from streammetrics.monitor.history.baseline import SeasonalBaseline, seasons
from streammetrics.monitor.history.detector import Notice, SeasonalDetector
from streammetrics.monitor.history.incidents import Incident, Judge
from streammetrics.monitor.history.signals import Signals
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State, Stored, tally_in

MIN_PANES, MIN_DAYS = 28, 7
MAX_VALUES = 20_000_000  # panes times groups times ratios


class HistoryAlarm(Stored, kind="HistoryAlarm"):
    """Opens an incident when a metric, overall or in a group, is worse than history explains.

    `history` is a `TimeWindow` of normal traffic, whose kind, step and groups the alarm takes. A
    drop must be `min_drop` or more. While traffic varies as it did, all metrics and groups together
    open about one false incident in `false_alarm_every`, or fewer. A step is judged when a later
    one begins.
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
        names, min_drop, every = checked_options(metrics, min_drop, false_alarm_every, sink.step)
        with sink.lock:
            panes = {index: x for index, x in sink.live(sink.end(None)) if x.n_samples()}
            _require_enough(sink.calendar, list(panes))
            whole = history.snapshot()._sink.counts
            signals = Signals.of(list(panes.values()), whole, names)
            normal = _learned(signals, sink.calendar, panes)
        self._start(history.empty(), signals, normal, min_drop, every)

    def _start(
        self,
        window: TimeWindow[Any],
        signals: Signals,
        normal: SeasonalBaseline,
        drop: float,
        every: float,
    ) -> None:
        self._every, blank = every, window._sink
        counted = signals.are_counted(blank.kind)
        judge = Judge(normal, signals.starts, counted, drop, blank.step / every)
        self._window = window
        self._sink = SeasonalDetector(blank.kind, blank.calendar, blank.max_ahead, signals, judge)

    @property
    def incidents(self) -> list[Incident]:
        """Every change so far, oldest first; at most the last thousand."""
        return list(map(self._sink.incident, self._sink.notices))

    @property
    def active(self) -> list[Incident]:
        """The open incident, if there is one, with its latest `value`."""
        current = self._sink.current
        return [] if current is None else [self._sink.incident(current)]

    @property
    def n_late(self) -> int:
        """The number of events that came over 24 steps late, and were not judged."""
        with self._sink.lock:
            self._sink.flush()
            return self._sink.n_late

    def _raised_by(self, feed: Callable[[], None]) -> list[Incident]:
        with (sink := self._sink).lock:
            before = sink.n_notices
            feed()
            n_new = sink.n_notices - before
            return list(map(sink.incident, sink.notices[-n_new:])) if n_new else []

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
        """Count one event."""
        row = in_order(self._sink.kind.names, values, named)
        at = clock.time() if time is None else times.instant(time, "time")
        return self._raised_by(lambda: self._sink.feed_one(row, sample_weight, group, at))

    def _state(self) -> State:
        with (sink := self._sink).lock:
            recent = self._window.empty()
            recent._sink.add([sink.contents()])
            recent._sink.writer = None  # an alarm is never merged, so it needs no origins
            signals, judge = sink.signals, sink.judge
            return {
                "recent": recent,
                "min_drop": judge.min_drop,
                "false_alarm_every": self._every,
                "signals": [signals.metrics, signals.groups, signals.labels],
                "normal": list(judge.normal),
                "incidents": list(map(list, sink.notices)),
                "open": sink.current and list(sink.current),
                "n_opened": sink.n_opened,
                "gone": sink.gone,
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        alarm, recent = object.__new__(cls), state["recent"]
        learned = Signals(*state["signals"]), SeasonalBaseline(*state["normal"])
        alarm._start(recent.empty(), *learned, state["min_drop"], state["false_alarm_every"])
        (sink := alarm._sink).add([recent._sink.contents()])
        sink.notices, sink.n_opened = (
            [Notice(*x) for x in state["incidents"]],
            tally_in(state, "n_opened"),
        )
        sink.current, sink.gone = state["open"] and Notice(*state["open"]), state["gone"]
        return alarm

    def __repr__(self) -> str:
        signals = self._sink.signals
        return (
            f"<HistoryAlarm: {len(signals.metrics):,} metrics, {len(signals.groups):,} groups, "
            f"{len(self.active)} open incidents>"
        )


def checked_options(
    metrics: Iterable[str] | str | None, min_drop: Any, false_alarm_every: Any, step: float
) -> tuple[Sequence[str], float, float]:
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


def _require_enough(calendar: Calendar, indices: list[int]) -> None:
    days = (indices[-1] + 1 - indices[0]) * calendar.step / DAY if indices else 0
    if len(indices) < MIN_PANES or days < MIN_DAYS - 1 / 24:  # which a change of clocks may take
        needed = math.ceil(max(MIN_DAYS, MIN_PANES * calendar.step / DAY))
        raise ValueError(
            f"The history has rows in {len(indices):,} steps, over {days:.3g} days. It needs "
            f"{MIN_PANES} steps and {needed:,} days, and twice as long is better."
        )


def _learned(
    signals: Signals, calendar: Calendar, panes: dict[int, Counts[Any]]
) -> SeasonalBaseline:
    indices = np.arange(min(panes), max(panes) + 1)
    shape = len(indices), 2, 1 + len(signals.groups), int(signals.starts[-1])
    if math.prod(shape) > 2 * MAX_VALUES:
        raise ValueError(
            f"{shape[0]:,} steps of {shape[2]:,} groups and {shape[3]:,} rates are more than "
            f"{MAX_VALUES:,} figures. Use a longer step, or fewer groups or metrics."
        )
    figures: Array = np.zeros(shape)
    for index, counts in panes.items():
        figures[index - indices[0]] = signals.read(counts)
    return SeasonalBaseline.of(figures, *seasons(calendar, indices), signals.starts)
