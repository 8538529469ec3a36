"""The `HistoryAlarm` of `watch`, which is trained as soon as the history is long enough."""

import bisect
import datetime
import math

from streammetrics.errors import warn
from streammetrics.monitor.calendars import DAY
from streammetrics.monitor.history.alarm import MIN_PANES, HistoryAlarm
from streammetrics.monitor.history.incidents import RESOLVED, Incident
from streammetrics.state import State
from streammetrics.watch.history import History
from streammetrics.watch.plan import AlarmSettings

_TRAINING_DAYS = 14  # Training waits for this much history, and uses up to twice as much.


class AlarmTrainer:
    """Trains an alarm on the first steps of a history, and has it judge each later step.

    The alarm depends only on the history and the settings. So when the settings change, it is
    trained again and replays the steps since.
    """

    def __init__(self, history: History, settings: AlarmSettings, saved: State | None) -> None:
        self._history, self._settings = history, settings
        self._steps_needed = max(MIN_PANES, math.ceil(_TRAINING_DAYS * DAY / history.calendar.step))
        self.alarm: HistoryAlarm | None = saved["alarm"] if saved else None
        self._first_judged: int | None = saved["until"] if saved else None
        self._reported = self._open_incidents()  # by the run that wrote the checkpoint
        self._failure = ""  # why the training failed
        if saved and (before := AlarmSettings(*saved["settings"])) != settings:
            self.alarm = None
            if before.until != settings.until:
                self._first_judged = None

    def _open_incidents(self) -> list[Incident]:
        return self.alarm.active if self.alarm else []

    def describe_progress(self) -> str:
        """Say why there is no alarm yet, or return "" if there is one."""
        if self.alarm is not None or self._failure:
            return self._failure
        if self._settings.until is not None:
            return "The alarm is learning, up to --reference-until."
        closed = self._history.closed
        n_closed = 0 if closed is None else bisect.bisect_left(self._history.steps(), closed)
        return f"The alarm is learning: it has {n_closed:,} of {self._steps_needed:,} steps."

    def catch_up(self) -> list[Incident]:
        """At the start of a run without an alarm, train one and replay the closed steps.

        Returns only the news: an incident that is open and was not reported, or the end of one that
        was reported and is no longer open.
        """
        if self.alarm is not None or (closed := self._history.closed) is None:
            return []
        self.judge(self._training_end(), closed)
        self._train_if_ready(closed)
        if not self._reported:
            return self._open_incidents()
        if self.alarm is None or self._open_incidents():
            return []
        end = datetime.datetime.fromtimestamp(self._history.calendar.start(closed), datetime.UTC)
        return [self._reported[0]._replace(state=RESOLVED, time=end)]

    def _training_end(self) -> int | None:
        """Return the first step to judge, if an earlier training or the settings have fixed it."""
        if self._first_judged is None and self._settings.until is not None:
            return self._history.calendar.index(self._settings.until)
        return self._first_judged

    def _train_if_ready(self, index: int) -> None:
        """Train the alarm, if there is none and the steps before `index` are enough."""
        fixed_end = self._training_end()
        if self.alarm is not None or self._failure or (fixed_end is not None and index < fixed_end):
            return
        steps, end = self._history.steps(), index if fixed_end is None else fixed_end
        steps = steps[: bisect.bisect_left(steps, end)]
        if steps:
            steps = steps[bisect.bisect(steps, steps[-1] - 2 * self._steps_needed) :]
        is_enough = len(steps) >= MIN_PANES and steps[-1] + 1 - steps[0] >= self._steps_needed
        if fixed_end is None and not is_enough:
            return
        metrics, min_drop, false_alarm_every, _ = self._settings
        try:
            window = self._history.window(steps)
            self.alarm = HistoryAlarm(window, metrics, min_drop, false_alarm_every)
            self._first_judged = end
        except ValueError as error:
            self._failure = f"The alarm is off. {error}"
            warn(self._failure)

    def judge(self, start: int | None, stop: int) -> list[Incident]:
        """Judge the steps from `start` to before `stop`, and return the changes of incidents."""
        incidents: list[Incident] = []
        steps = self._history.steps()
        first = 0 if start is None else bisect.bisect_left(steps, start)
        for index in steps[first : bisect.bisect_left(steps, stop)]:
            self._train_if_ready(index)
            if self.alarm is not None:
                detector = self.alarm._sink
                records = detector.judge_whole(index, *self._history.parts(index))
                incidents += map(detector.incident, records)
        return incidents

    def state(self) -> State:
        return {"alarm": self.alarm, "until": self._first_judged, "settings": list(self._settings)}
