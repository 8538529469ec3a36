"""The `HistoryAlarm` of `watch`, which is trained as soon as the history is long enough."""

import bisect
import math
from collections.abc import Callable, Sequence

import numpy as np

from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.metrics import registry
from streammetrics.metrics.figures import Figures
from streammetrics.monitor.calendars import DAY
from streammetrics.monitor.history.alarm import (
    MIN_PANES,
    HistoryAlarm,
    steps_needed,
    train_alarm,
    training_steps,
)
from streammetrics.monitor.history.baseline import WINDOW, Sums
from streammetrics.monitor.history.causes import explain_incident
from streammetrics.monitor.history.detector import incident_of
from streammetrics.monitor.history.incidents import Incident, IncidentRecord, with_reasons
from streammetrics.monitor.history.messages import Messages
from streammetrics.monitor.history.signals import value_of
from streammetrics.monitor.history.timeline import is_due
from streammetrics.monitor.stacks import Stack
from streammetrics.report.backtest import Reasons
from streammetrics.state import State
from streammetrics.watch.history import History
from streammetrics.watch.plan import AlarmSettings
from streammetrics.watch.reasons import KeptReasons

_TRAINING_COST = 4 * WINDOW  # Training is put off as going back by this many steps would be.
_BLIND_STEPS = 6  # in a row that cannot tell a metric, before that is a problem
_OF_SCORES = "The truths are a biased sample, and only figures of labels can be corrected."

# Gives the counts that stand for a step whose truths are a biased sample, and otherwise None.
Correction = Callable[[int], Counts[Kind] | None]


class _HistoryPanes:
    """The steps of a history, as a source for a timeline."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.correction: Correction = lambda _: None

    def steps(self) -> list[int]:
        return self._history.steps()

    def counts(self, index: int) -> Counts[Kind]:
        return self.correction(index) or self._history.counts(index)

    def stack(self, first: int, last: int) -> Stack | None:
        is_corrected = any(map(self.correction, self._history.between(first, last)))
        return None if is_corrected else self._history.stack(first, last)


class AlarmTrainer:
    """Trains an alarm on the first steps of a history, and has it judge each later step.

    The alarm depends only on the history and the settings. So when the settings change, or late
    rows change the steps that it learned from, it is trained again and replays the steps since.
    What has been told outlasts each alarm, so that no message is repeated.
    """

    def __init__(self, history: History, settings: AlarmSettings, saved: State | None) -> None:
        saved = saved or {}
        self._history, self._panes, self._settings = history, _HistoryPanes(history), settings
        self._steps_needed = steps_needed(history.calendar)
        self.alarm: HistoryAlarm | None = saved.get("alarm")
        self._messages = Messages(bool(history.sink.kind.slicing), saved.get("messages"))
        if self.alarm is not None:
            self._messages = self.alarm._sink.timeline.messages
        self._reasons = KeptReasons(saved.get("reasons", ()))
        self._first_judged: int | None = saved.get("until")
        self._failure: str = saved.get("failure", "")
        self._is_stale: bool = saved.get("is_stale", False)  # whether training saw too few rows
        self._blind_spot: str = saved.get("blind_spot", "")
        if saved and (before := AlarmSettings(*saved["settings"])) != settings:
            self.alarm, self._failure = None, ""
            # If the steps that it learned from have been deleted, it learns from the next ones.
            learned = training_steps(history.calendar, history.steps(), self._first_judged or 0)
            if before.until != settings.until or not self._is_enough(learned):
                self._first_judged = None
        if settings.until is not None:  # a past may have been added, so a failure is tried again
            self._first_judged, self._failure = history.calendar.index(settings.until), ""

    def read_through(self, correction: Correction) -> None:
        """Have every step corrected before the alarm reads it."""
        self._panes.correction = correction

    @property
    def blind_spot(self) -> str:
        """Which of its metrics the alarm cannot judge for lack of the right truths, and why."""
        return self._blind_spot if self.alarm else ""

    def _find_blind_spot(self, alarm: HistoryAlarm, stop: int) -> str:
        judge, steps = alarm._sink.timeline.judge, self._history.steps()
        is_learned = dict(
            zip(judge.signals.metrics, judge.baseline.usual_cases[0, 0] > 0, strict=True)
        )
        unknown = [x for x in is_learned if is_learned[x] or x == "accuracy"]
        cause, is_audit = "", Feature.AUDIT in self._history.sink.kind.offers
        n_closed = bisect.bisect_left(steps, stop)
        for index in reversed(steps[max(n_closed - _BLIND_STEPS, 0) : n_closed]):
            counts = self._panes.counts(index) if is_audit else self._panes.correction(index)
            unknown = [] if counts is None else _find_unknown(counts, unknown)
            if counts is None or not unknown:
                break
            cause = cause or (counts.kind.why_unknown(counts) if counts.n_samples() else "")
        if unknown:
            names = ", ".join(map(show, unknown[:3])) + " and more" * (len(unknown) > 3)
            return (
                f"The alarm cannot judge {names} in the latest steps. "
                f"{cause or _OF_SCORES} To follow only what the truths tell, use --metric."
            )
        if not is_learned.get("accuracy", True):
            return (
                "The alarm cannot judge accuracy or recall, since the steps that it learned from "
                "had no truth for some predicted class. Learn again with --reference-until."
            )
        return ""

    @property
    def failure(self) -> str:
        """Why the alarm is off, or "" if it is not."""
        return self._failure

    @property
    def is_learning(self) -> bool:
        """Whether the alarm still waits for enough history."""
        return self.alarm is None and not self._failure

    def describe_progress(self) -> str:
        """Say why there is no alarm yet, or return "" if there is one."""
        if not self.is_learning:
            return self._failure
        if self._settings.until is not None:
            return "The alarm is learning, up to --reference-until."
        closed = self._history.closed
        n_closed = 0 if closed is None else bisect.bisect_left(self._history.steps(), closed)
        return f"The alarm is learning: it has {n_closed:,} of {self._steps_needed:,} steps."

    def expected(self, index: int, signals: Sequence[tuple[Label | None, str]]) -> list[float]:
        """Return what the alarm expects of a step, for each group's key and metric's name.

        The key of all rows is None. The result is NaN where the alarm does not follow the signal,
        or the step has no cases of it. The caller holds the watcher's lock.
        """
        if self.alarm is None or not (counts := self._panes.counts(index)).n_seen():
            return [math.nan] * len(signals)
        timeline = self.alarm._sink.timeline
        followed = timeline.judge.signals
        sums = Sums(*timeline.sums_of([index], [counts], [key for key, _ in signals])[:, 0])
        _, expected, cases = sums.by_signal(followed.starts)
        losses = np.where(cases, expected, np.nan).tolist()
        return [
            value_of(metric, dict(zip(followed.metrics, row, strict=True)).get(metric, math.nan))
            for (_, metric), row in zip(signals, losses, strict=True)
        ]

    def catch_up(self) -> list[Incident]:
        """At the start of a run without an alarm, train one and replay the closed steps.

        Returns only the news: incidents that are open and were not told, and the end of those that
        were told and are no longer open.
        """
        if not self.is_learning or (closed := self._history.closed) is None:
            return []
        news = self._train_if_ready(None, closed, is_afresh=True)
        if self.is_learning:  # --reference-until lies ahead, and so accepts what is open
            news = self._messages.resolve_all(closed - 1)
        self._blind_spot = self._find_blind_spot(self.alarm, closed) if self.alarm else ""
        return self._as_incidents(news)

    def is_routine(self, stop: int) -> bool:
        """Return whether judging up to `stop` would neither train an alarm nor go back."""
        self._note_changes()
        if self.alarm is not None:
            return not (self._is_stale or self.alarm._sink.timeline.has_changes)
        if self._failure or self._first_judged is not None:
            return not self._failure and stop < (self._first_judged or 0)
        return any(stop - first < self._steps_needed for first in self._history.steps()[:1])

    def look_ahead(self, stop: int) -> None:
        """Prepare to `judge` the steps before `stop` one by one."""
        self._note_changes()
        if self.alarm is not None:
            self.alarm._sink.timeline.look_ahead(stop, self._panes)

    def judge(self, start: int | None, stop: int, at_once: bool = False) -> list[Incident]:
        """Judge the steps from `start` to before `stop`, and earlier ones that have changed."""
        self._note_changes()
        before = stop if start is None else start
        news = []
        if self._is_stale and self._first_judged is not None:
            if at_once or is_due(stop - self._first_judged + _TRAINING_COST, before, stop):
                news = self._train(self._first_judged, before, is_afresh=self.alarm is None)
        elif self.alarm is None and start != stop:
            news = self._train_if_ready(start, stop, is_afresh=False)
        if self.alarm is not None:
            news += self.alarm._sink.timeline.advance(stop, self._panes, at_once)
            if start != stop:
                self._blind_spot = self._find_blind_spot(self.alarm, stop)
        return self._as_incidents(news)

    def _as_incidents(self, records: list[IncidentRecord]) -> list[Incident]:
        """Explain the news, while the steps are still those that the alarm has judged."""
        incidents, alarm = [], self.alarm
        for record in records:
            reasons = explain_incident(record, alarm._sink.timeline, self._panes) if alarm else None
            self._reasons.note(record, reasons)
            incidents.append(self._incident(record, reasons))
        return incidents

    def _incident(self, record: IncidentRecord, reasons: Reasons | None) -> Incident:
        kind, calendar = self._history.sink.kind, self._history.calendar
        return with_reasons(incident_of(record, kind, calendar), reasons)

    def active(self) -> list[Incident]:
        """Return the open incidents with their latest figures, and the reasons that were told."""
        records = [x.latest for x in self._messages.open] if self.alarm else []
        return [self._incident(x, self._reasons.of(x)) for x in records]

    def ended(self) -> list[Incident]:
        """Return the last few resolved incidents that had reasons, the latest first."""
        return [self._incident(*x) for x in self._reasons.ended()]

    def _note_changes(self) -> None:
        if not (changed := self._history.take_changes()):
            return
        if self.alarm is not None:
            self.alarm._sink.timeline.note_changes(changed)
        if not self.is_learning and (end := self._first_judged) is not None:
            self._is_stale |= any(end - 2 * self._steps_needed <= x < end for x in changed)

    def _train_if_ready(
        self, start: int | None, stop: int, is_afresh: bool
    ) -> list[IncidentRecord]:
        """Train an alarm if the steps before `stop` are enough. One that failed is tried daily."""
        news: list[IncidentRecord] = []
        if not self._failure:
            end = self._first_judged
            end = self._first_possible_end(start, stop) if end is None else end
            if end is None or end > stop:
                return []
            news, start = self._train(end, stop if is_afresh else end, is_afresh), end
        if self._failure and self._settings.until is None and start is not None:
            per_day = math.ceil(DAY / self._history.calendar.step)
            if (end := stop // per_day * per_day) > start:
                news = self._train(end, stop if is_afresh else end, is_afresh)
        return news

    def _first_possible_end(self, start: int | None, stop: int) -> int | None:
        """Return the first step from `start` to `stop` that has enough history before it."""
        steps = self._history.steps()
        first = 0 if start is None else bisect.bisect_left(steps, start)
        for index in steps[first : bisect.bisect_left(steps, stop)]:
            if self._is_enough(training_steps(self._history.calendar, steps, index + 1)):
                return index + 1
        return None

    def _is_enough(self, steps: Sequence[int]) -> bool:
        return len(steps) >= MIN_PANES and steps[-1] + 1 - steps[0] >= self._steps_needed

    def _train(self, end: int, told_until: int, is_afresh: bool) -> list[IncidentRecord]:
        """Learn from the steps before `end`, and replay those before `told_until`."""
        history, (metrics, min_drop, false_alarm_every, until, _) = self._history, self._settings
        self._is_stale = False
        try:
            window = history.window(steps := training_steps(history.calendar, history.steps(), end))
            audits = {index: x for index in steps if (x := self._panes.correction(index))}
            options = metrics, min_drop, false_alarm_every, until is not None
            alarm = train_alarm(window, *options, audits)
        except ValueError as error:
            if self.alarm is None:  # one whose steps have since been deleted goes on as it is
                self._failure = f"The alarm is off. {error}"
            return []
        timeline = alarm._sink.timeline
        timeline.messages = self._messages
        news = timeline.catch_up(told_until, self._panes, is_afresh)
        self.alarm, self._failure, self._first_judged = alarm, "", end
        return news

    def state(self) -> State:
        self._note_changes()
        return {
            "alarm": self.alarm,
            "messages": self._messages.state() if self.alarm is None else None,
            "reasons": self._reasons.state(),
            "until": self._first_judged,
            "settings": list(self._settings),
            "failure": self._failure,
            "is_stale": self._is_stale,
            "blind_spot": self._blind_spot,
        }


def _find_unknown(audit: Counts[Kind], metrics: list[str]) -> list[str]:
    """Return the metrics that a corrected step cannot tell."""
    if not audit.n_samples():
        return metrics
    figures, has_gaps = Figures(audit), bool(audit.kind.why_unknown(audit))
    return [
        text
        for text, name in zip(metrics, map(registry.parse, metrics), strict=True)
        if not registry.is_of(audit.kind.offers, name)
        or (has_gaps and np.isnan(name.evaluate(figures)))
    ]
