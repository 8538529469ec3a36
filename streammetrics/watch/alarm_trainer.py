"""A `HistoryAlarm` that learns from a history once there is enough, and judges each closed step."""

import bisect
import math

from streammetrics.errors import warn
from streammetrics.monitor.calendars import DAY
from streammetrics.monitor.history.alarm import MIN_PANES, HistoryAlarm
from streammetrics.monitor.history.incidents import RESOLVED, Incident
from streammetrics.state import State
from streammetrics.watch.history import History
from streammetrics.watch.plan import Alarming

_DAYS = 14  # of history that it waits for. It learns from up to twice as many.


class AlarmTrainer:
    """Its alarm follows from the history and the settings, so new settings only make it anew."""

    def __init__(self, history: History, settings: Alarming, saved: State | None) -> None:
        self._history, self._settings = history, settings
        calendar = history.calendar
        self.needed = max(MIN_PANES, math.ceil(_DAYS * DAY / calendar.step))  # steps
        self.alarm: HistoryAlarm | None = saved["alarm"] if saved else None
        self._until: int | None = saved["until"] if saved else None  # the first step it judged
        self._told = self.active  # before this start
        self.trouble = ""  # why it cannot learn
        if saved and (before := Alarming(*saved["settings"])) != settings:
            self.alarm = None
            if before.until != settings.until:
                self._until = None

    @property
    def active(self) -> list[Incident]:
        return self.alarm.active if self.alarm else []

    def hindrance(self) -> str:
        if self.alarm is not None or self.trouble:
            return self.trouble
        if self._settings.until is not None:
            return "The alarm is learning, up to --reference-until."
        closed = self._history.closed
        n_closed = 0 if closed is None else bisect.bisect_left(self._history.steps(), closed)
        return f"The alarm is learning: it has {n_closed:,} of {self.needed:,} steps."

    def catch_up(self) -> list[Incident]:
        """At the start: judge what is closed, and tell only how that differs from what was told."""
        if self.alarm is not None or (closed := self._history.closed) is None:
            return []
        self.judge(self._first(), closed)
        self._learn(closed)
        if self._told and self.alarm is not None and not self.active:
            end = self._told[0].time
            end = end.fromtimestamp(self._history.calendar.start(closed), end.tzinfo)
            return [self._told[0]._replace(state=RESOLVED, time=end)]
        return [] if self._told else self.active

    def _first(self) -> int | None:
        """The first step to judge, if that is settled."""
        if self._until is None and self._settings.until is not None:
            return self._history.calendar.index(self._settings.until)
        return self._until

    def _learn(self, index: int) -> None:
        """Make the alarm, if there is none and the steps before this one are enough."""
        first = self._first()
        if self.alarm is not None or self.trouble or (first is not None and index < first):
            return
        steps, until = self._history.steps(), index if first is None else first
        steps = steps[: bisect.bisect_left(steps, until)]
        steps = steps[bisect.bisect(steps, steps[-1] - 2 * self.needed) :] if steps else []
        if first is None and (len(steps) < MIN_PANES or steps[-1] + 1 - steps[0] < self.needed):
            return
        try:
            self.alarm = HistoryAlarm(self._history.window(steps), *self._settings[:3])
            self._until = until
        except ValueError as error:
            self.trouble = f"The alarm is off. {error}"
            warn(self.trouble)

    def judge(self, start: int | None, stop: int) -> list[Incident]:
        incidents: list[Incident] = []
        steps = self._history.steps()
        first = 0 if start is None else bisect.bisect_left(steps, start)
        for index in steps[first : bisect.bisect_left(steps, stop)]:
            self._learn(index)
            if self.alarm is not None:
                detector = self.alarm._sink
                incidents += map(
                    detector.incident, detector.judge_whole(index, *self._history.parts(index))
                )
        return incidents

    def state(self) -> State:
        return {"alarm": self.alarm, "until": self._until, "settings": list(self._settings)}
