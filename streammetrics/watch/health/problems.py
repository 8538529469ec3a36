"""Problems other than a drop, and the log of their openings and resolutions."""

import datetime
import enum
from typing import NamedTuple

from streammetrics.monitor.calendars import as_utc
from streammetrics.monitor.history.incidents import OPENED, RESOLVED
from streammetrics.state import State

_TIME_FORMAT = "%Y-%m-%d %H:%M UTC"


class MonitorStatus(enum.StrEnum):
    """The monitor's verdict in one word, which all its outputs share."""

    LEARNING = "learning"  # nothing is known to be wrong, but not all checks can judge yet
    HEALTHY = "healthy"
    INCIDENT = "incident"  # the model is doing worse than it should
    BLIND = "blind"  # the monitor cannot tell how the model is doing


class ProblemType(enum.StrEnum):
    """The values of `problem` in a line of the type `health`."""

    NO_PREDICTIONS = "no-predictions"
    NO_TRUTH = "no-truth"
    UNUSABLE_LINES = "unusable-lines"
    PREDICTION_MIX = "prediction-mix"
    BOUND = "bound"
    ALARM_OFF = "alarm-off"

    @property
    def is_blinding(self) -> bool:
        """Whether the fault lies in what the monitor can see, and not in the model."""
        return self not in (ProblemType.PREDICTION_MIX, ProblemType.BOUND)


class Problem(NamedTuple):
    """The opening or the resolution of a problem. Its times are event times."""

    problem: ProblemType
    state: str  # "opened" or "resolved"
    subject: str | None  # tells problems of one type apart, as the rule does for a bound
    detail: str  # what was found, in whole sentences
    since_time: datetime.datetime
    time: datetime.datetime

    def __str__(self) -> str:
        since = f", since {self.since_time:{_TIME_FORMAT}}" * (self.since_time < self.time)
        return f"{self.state} at {self.time:{_TIME_FORMAT}}: {self.problem}{since}. {self.detail}"


class ProblemLog:
    """The open problems. Checks may repeat their verdicts, and only the changes are reported."""

    def __init__(self, saved: list[State]) -> None:
        self._open: dict[tuple[ProblemType, str | None], Problem] = {}
        self._changes: list[Problem] = []
        for fields in saved:
            self.open(ProblemType(fields["problem"]), *fields["opened"])
        self._changes.clear()

    @property
    def active(self) -> list[Problem]:
        """The open problems, oldest first."""
        return [*self._open.values()]

    def is_open(self, problem: ProblemType, subject: str | None = None) -> bool:
        return (problem, subject) in self._open

    def open(
        self,
        problem: ProblemType,
        detail: str,
        since: float,
        now: float,
        subject: str | None = None,
    ) -> None:
        if not self.is_open(problem, subject):
            # Event times may be out of order, but the changes of one problem must not be.
            own = (x for x in reversed(self._changes) if x[:3] == (problem, RESOLVED, subject))
            start = max(as_utc(now), next((x.time for x in own), as_utc(now)))
            change = Problem(problem, OPENED, subject, detail, as_utc(since), start)
            self._open[problem, subject] = change
            self._changes.append(change)

    def resolve(
        self, problem: ProblemType, detail: str, now: float, subject: str | None = None
    ) -> None:
        if (opened := self._open.pop((problem, subject), None)) is not None:
            end = max(as_utc(now), opened.time)
            self._changes.append(opened._replace(state=RESOLVED, detail=detail, time=end))

    def take_changes(self) -> list[Problem]:
        """Return the changes since the last call, in the order of their times."""
        changes, self._changes = self._changes, []
        return sorted(changes, key=lambda change: change.time)

    def state(self) -> list[State]:
        return [
            {
                "problem": str(x.problem),
                "opened": [x.detail, x.since_time.timestamp(), x.time.timestamp(), x.subject],
            }
            for x in self.active
        ]
