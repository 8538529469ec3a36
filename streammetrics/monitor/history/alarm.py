"""An alarm for traffic with cycles, bursts and slow drift."""

import bisect
import math
import re
import time as clock
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, checked_names, in_order
from streammetrics.advice import Advice
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.inputs import times
from streammetrics.metrics import registry
from streammetrics.monitor.calendars import DAY, Calendar
from streammetrics.monitor.docstrings import documented
from streammetrics.monitor.history.baseline import WINDOW, SeasonalBaseline
from streammetrics.monitor.history.detector import SeasonalDetector
from streammetrics.monitor.history.incidents import Incident
from streammetrics.monitor.history.judge import Judge
from streammetrics.monitor.history.messages import Messages
from streammetrics.monitor.history.readings import read_panes
from streammetrics.monitor.history.signals import Signals
from streammetrics.monitor.history.timeline import Timeline
from streammetrics.monitor.history.training import TrainingPanes, require_known
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State, Stored

MIN_PANES, _MIN_DAYS = 28, 7  # the shortest history
_TRAINING_DAYS = 14  # The commands wait for this much history, and use up to twice as much.
# A metric's name with a bound after it, as in recall:fraud=0.8. A class may be named "<=50K".
_WITH_BOUND = re.compile(r"([^:<>=]+|[^:]+:\s*[^<>=\s].*?)\s*[<>=]=?\s*(\d*\.?\d+%?)\s*")
_USE_A_BOUND = Advice(
    "Name the metric alone. For a fixed bound, compare a window's metric with it.",
    "Give --metric the name alone. For a fixed bound, watch and report take --fail-under and "
    "--fail-over. If that is a class's whole name, list it in --labels.",
)


@documented
class HistoryAlarm(Stored, kind="HistoryAlarm"):
    """An alarm that opens an incident when a metric is worse than its history explains.

    It learns the level of each metric at each time of day, and how much the metric varies, in all
    rows and in each group. So it suits live traffic with cycles and bursts. A step of time is
    judged when a later one begins, and again if late rows change it. Several incidents can be open,
    and the metrics and groups that show the same drop share one. An alarm can be saved, and
    compared with `==`.

    Parameters
    ----------
    history : TimeWindow
        Normal traffic of at least 28 steps and 7 days, and twice that is better. The alarm takes
        its kind, step and groups, and leaves out days that are outliers. A drop in which the
        history ends is taken as the new level, for as long as it lasts. Of an `AuditAccumulator`
        it follows the estimates. A step in which some predicted class has no label then counts
        only for the precision of the other classes.
    metrics : str or list of str, optional
        The names of the metrics to follow, such as "recall:fraud". The default is accuracy, and the
        recall and precision of the 20 most common classes. Sets and entities have micro F1 in place
        of accuracy, and scores add ROC AUC.
    min_drop : float
        The smallest drop that opens an incident, as a difference in the metric.
    false_alarm_every : duration
        A time of at least 10 steps, such as "90d". While traffic varies as it did in the history,
        all metrics and groups together open about one false incident in this time, or fewer.

    See Also
    --------
    DropAlarm : Tests every event, with a guarantee, if errors are independent.

    Notes
    -----
    The rate of false incidents is not guaranteed. Variation that the history lacks, such as a
    holiday, opens more of them. Try the alarm on your own past with `streammetrics backtest`.

    Examples
    --------
    For four weeks, 900 of each day's 1,000 predictions are right. Then only half are.

    {history_alarm}
    >>> alarm.update([1, 1], [1, 0], count=[500, 500], time="2024-01-29")
    []
    >>> incident = alarm.update_one(1, 1, time="2024-01-30")[0]  # the bad day has now ended
    >>> incident.state, incident.metric, incident.value
    ('opened', 'accuracy', 0.5)
    """

    def __init__(
        self,
        history: TimeWindow[BaseAccumulator],
        metrics: Iterable[str] | str | None = None,
        min_drop: float = 0.01,
        false_alarm_every: Any = "90d",
    ) -> None:
        if not isinstance(history, TimeWindow):
            raise ValueError(
                f"history is {show(history)}. Give one as in TimeWindow(Accumulator(), None, '1h')."
            )
        self._learn(history, metrics, min_drop, false_alarm_every, accepts_last_drop=True)

    def _learn(
        self,
        history: TimeWindow[BaseAccumulator],
        metrics: Iterable[str] | str | None,
        min_drop: float,
        false_alarm_every: object,
        accepts_last_drop: bool,
        replaced: Mapping[int, Counts[Kind]] | None = None,
    ) -> None:
        with (sink := history._sink).lock:
            calendar, whole = sink.calendar, history.snapshot()._sink.counts
            names, min_drop, every = validate_options(
                metrics, min_drop, false_alarm_every, sink.step, whole.classes()
            )
            panes = TrainingPanes(sink, replaced or {})
            _require_enough_history(calendar, steps := panes.steps())
            signals = Signals.of(panes.parts, calendar, whole, names)
            baseline = panes.fit_baseline(signals, are_named=bool(names))
            if replaced is None and not names and not baseline.usual_cases[0, 0, 0]:
                require_known(panes.counts(steps[0]))
            judge, last = Judge(sink.kind, calendar, signals, baseline, min_drop, every), steps[-1]
            indices = [index for index in steps if index > last - 2 * WINDOW]
            readings = [*read_panes(signals, map(panes.counts, indices))]
        latest = dict(zip(indices, judge.panes(indices, readings), strict=True))
        start = judge.start_after(last, 2 * WINDOW, latest.get, accepts_last_drop)
        self._start(history.empty(), Timeline(judge, start, Messages(bool(sink.kind.slicing))))

    def _start(self, blank: TimeWindow[BaseAccumulator], timeline: Timeline) -> None:
        self._blank, self._sink = blank, SeasonalDetector(timeline, blank._sink.max_ahead)

    @property
    def incidents(self) -> list[Incident]:
        """The list of every `Incident` that was returned so far. Only the last thousand are kept.

        Examples
        --------
        {history_alarm}
        >>> for day, wrong in (("2024-01-29", 500), ("2024-01-30", 100)):
        ...     _ = alarm.update([1, 1], [1, 0], count=[1000 - wrong, wrong], time=day)
        >>> [incident.state for incident in alarm.incidents]
        ['opened']
        """
        return list(map(self._sink.incident, self._sink.timeline.messages.records))

    @property
    def active(self) -> list[Incident]:
        """The list of open incidents, oldest first, each with its latest `value`.

        Examples
        --------
        {history_alarm}
        >>> for day in ("2024-01-29", "2024-01-30"):
        ...     _ = alarm.update([1, 1], [1, 0], count=[500, 500], time=day)
        >>> [(incident.metric, incident.value) for incident in alarm.active]
        [('accuracy', 0.5)]
        """
        return [self._sink.incident(x.latest) for x in self._sink.timeline.messages.open]

    @property
    def n_late(self) -> int:
        """The number of events that came 72 steps late or more, and were not judged.

        Examples
        --------
        {history_alarm}
        >>> _ = alarm.update([1, 1], [1, 1], time=["2024-01-29", "2023-01-29"])
        >>> alarm.n_late
        1
        """
        with self._sink.lock:
            self._sink.flush()
            return self._sink.n_late

    def _raised_by(self, feed: Callable[[], None]) -> list[Incident]:
        """Call `feed`, and return the changes of incidents that it caused."""
        with (sink := self._sink).lock:
            sink.news = ()
            feed()
            return list(map(sink.incident, sink.news))

    def update(
        self,
        *columns: Any,
        time: Any = None,
        group: Any = None,
        sample_weight: Any = None,
        count: Any = None,
        **named: Any,
    ) -> list[Incident]:
        """Count a batch of rows, and return the incidents that opened, worsened or were resolved.

        A step is judged only when a row of a later step comes, so the size of the batches makes no
        difference.

        Parameters
        ----------
        {columns}
        {time}
        {group}
        {sample_weight}
        {count}
        {named_columns}

        Returns
        -------
        list of Incident
            The changes that this batch revealed. It is empty if there is no news.

        Examples
        --------
        {history_alarm}
        >>> days = ["2024-01-29", "2024-01-29", "2024-01-30"]
        >>> [x.state for x in alarm.update([1, 1, 1], [1, 0, 1], count=[500, 500, 1], time=days)]
        ['opened']
        """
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
        """Count one event, and return the incidents that opened, worsened or were resolved.

        Parameters
        ----------
        {values}
        {event_time}
        group : int or str, optional
            The group of the event, such as its region.
        sample_weight : float, optional
            The weight of the event, which must be finite and not negative. By default it weighs 1.
        {named_values}

        Returns
        -------
        list of Incident
            The changes that this event revealed. It is empty if there is no news.

        Examples
        --------
        {history_alarm}
        >>> alarm.update_one(1, 0, time="2024-01-29T09:30")
        []
        """
        row = in_order(self._sink.kind.names, values, named)
        at = clock.time() if time is None else self._sink.calendar.read_time(time, "time")
        return self._raised_by(lambda: self._sink.feed_one(row, sample_weight, group, time=at))

    def _state(self) -> State:
        with (sink := self._sink).lock:
            recent = self._blank.empty()
            recent._sink.add([sink.contents()])
            recent._sink.writer = None  # an alarm is never merged, so it needs no origins
            timeline = sink.timeline
            signals = timeline.judge.signals
            return {
                "recent": recent,
                "min_drop": timeline.judge.min_drop,
                "false_alarm_every": timeline.judge.false_alarm_every,
                "signals": [signals.metrics, signals.groups, signals.labels],
                "normal": list(timeline.judge.baseline),
                "timeline": timeline.state(),
                **timeline.messages.state(),
            }

    def _compared(self) -> State:
        """Of the timeline only the present counts. Its earlier states just save time."""
        state = self._state()
        return state | {"timeline": state["timeline"]["states"][-1]}

    @classmethod
    def _restore(cls, state: State) -> Self:
        alarm, recent = object.__new__(cls), state["recent"]
        kind, calendar = recent._sink.kind, recent._sink.calendar
        learned = Signals(*state["signals"]), SeasonalBaseline(*state["normal"])
        judge = Judge(kind, calendar, *learned, state["min_drop"], state["false_alarm_every"])
        messages = Messages(bool(kind.slicing), state)
        alarm._start(recent.empty(), Timeline.restore(judge, messages, state["timeline"]))
        alarm._sink.add([recent._sink.contents()])
        return alarm

    def __repr__(self) -> str:
        signals = self._sink.timeline.judge.signals
        return (
            f"<HistoryAlarm: {len(signals.metrics):,} metrics, {len(signals.groups):,} groups, "
            f"{len(self.active)} open incidents>"
        )


def train_alarm(
    history: TimeWindow[BaseAccumulator],
    metrics: Sequence[str],
    min_drop: float,
    false_alarm_every: float,
    accepts_last_drop: bool,
    replaced: Mapping[int, Counts[Kind]] | None = None,
) -> HistoryAlarm:
    """Make an alarm, which should accept a last drop only if a person chose the history's end.

    `replaced` has the counts to read in place of some of the history's panes. A caller that gives
    it must itself report the default metrics that the labels of an audit cannot tell.
    """
    alarm = object.__new__(HistoryAlarm)
    alarm._learn(history, metrics, min_drop, false_alarm_every, accepts_last_drop, replaced)
    return alarm


def steps_needed(calendar: Calendar) -> int:
    """Return how many steps `watch` waits for before it trains its alarm."""
    return max(MIN_PANES, math.ceil(_TRAINING_DAYS * DAY / calendar.step))


def training_steps(calendar: Calendar, steps: Sequence[int], end: int) -> Sequence[int]:
    """Return the steps before `end` from which `watch` and `backtest` learn."""
    steps = steps[: bisect.bisect_left(steps, end)]
    return steps and steps[bisect.bisect(steps, steps[-1] - 2 * steps_needed(calendar)) :]


def validate_options(
    metrics: Iterable[str] | str | None,
    min_drop: float,
    false_alarm_every: object,
    step: float,
    classes: Collection[Label] = (),
) -> tuple[Sequence[str], float, float]:
    """Validate an alarm's options, and return them with `false_alarm_every` in seconds.

    `classes` are those that are known so far.
    """
    names = checked_names((metrics,) if isinstance(metrics, str) else tuple(metrics or ()))
    for name in names:
        if _WITH_BOUND.fullmatch(name) and name.partition(":")[2].strip() not in classes:
            raise ValueError(
                f"{show(name)} has a bound, but the alarm learns what to expect. {_USE_A_BOUND}"
            )
        if (entry := registry.METRICS[registry.parse(name).metric]).higher_is_better is None:
            raise ValueError(f"No {name} is worse than another, so it cannot drop.")
        if math.isinf(entry.limits[0]):
            raise ValueError(
                f"An alarm follows a loss per row, and {name} may be a total that moves with the "
                "traffic. Give it a fixed bound with --fail-under or --fail-over."
            )
        if registry.is_point(registry.parse(name)):
            raise ValueError(
                f"An alarm cannot follow {name}, since each step would choose a threshold of its "
                "own, and look better the fewer rows it has. Follow recall and precision at the "
                "threshold that you deploy, or roc-auc. A fixed bound on a window can take it."
            )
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
