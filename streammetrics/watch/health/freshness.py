"""Whether a table has the newest rows that it should have by now, judged by the clock."""

import itertools
import statistics

from streammetrics.monitor.calendars import DAY, HOUR, WEEK, Calendar, as_utc
from streammetrics.state import State
from streammetrics.watch.health.problems import ProblemLog, ProblemType
from streammetrics.watch.health.silence import SilenceCheck

_SUBJECT = "table"
_DELIVERIES_KEPT = 100
_SHORTEST_BATCH = 6 * HOUR  # A table that grows more often has nights and weekends, as a log has.
_LATE, _ALMOST_DUE = 1.25, 0.95  # as multiples of the time between two deliveries


class FreshnessCheck:
    """Learns how often a table gains newer rows, and how old those are when they are first seen.

    `silence` follows the times of the same rows. `fixed_limit` replaces what is learned.
    """

    def __init__(
        self,
        log: ProblemLog,
        silence: SilenceCheck,
        fixed_limit: float | None,
        tz: str | None,
        saved: State,
    ) -> None:
        self._log, self._silence, self._fixed_limit = log, silence, fixed_limit
        self._days = Calendar.of("1d", tz)
        # The time of the newest row of each delivery, and that of the clock when it was seen.
        self._deliveries: list[list[float]] = saved.get("deliveries", [])
        self._checked_at: float | None = saved.get("checked_at")
        self.is_in_doubt = True  # until the first check, and while a delivery is a little late

    def check(self, clock: float, is_last: bool) -> None:
        """Judge a table that has just been read. `is_last` says that no other poll follows."""
        since_check = 0 if self._checked_at is None else max(clock - self._checked_at, 0)
        self._checked_at, newest, self.is_in_doubt = clock, self._silence.last, False
        if newest is None or not self._silence.n_events:
            self._report("The table has no usable predictions yet.", clock, clock)
            return
        if is_new := not self._deliveries or newest > self._deliveries[-1][0]:
            self._deliveries = [*self._deliveries[-_DELIVERIES_KEPT:], [newest, clock]]
        period, age = self._period(), clock - newest - self._usual_lag()
        # If the next check is far off, this is the one that has to notice.
        limit = _LATE * period - min(since_check, period) / 2
        if self._fixed_limit is not None:
            is_late, is_new = clock - newest > self._fixed_limit, True
        elif period < _SHORTEST_BATCH:
            self._silence.check(newest + age - limit)
            is_late = False
        else:
            is_late, self.is_in_doubt = age > limit, is_last and age > _ALMOST_DUE * period
        if is_late:
            detail = (
                f"The newest prediction is from {as_utc(newest):%Y-%m-%d %H:%M UTC}, and newer "
                "ones are overdue. Check the job that writes the table. If it is meant to run so "
                "seldom, say so with --silent-after."
            )
            self._report(detail, newest, clock)
        elif is_new:
            self._log.resolve(ProblemType.NO_PREDICTIONS, "The table is fresh.", clock, _SUBJECT)

    def _report(self, detail: str, since: float, clock: float) -> None:
        self._log.open(ProblemType.NO_PREDICTIONS, detail, since, clock, _SUBJECT)

    def _period(self) -> float:
        """Return the usual time to the next delivery, or more if the last two weeks paused here."""
        times = [newest for newest, _ in self._deliveries]
        gaps = [(start, end - start) for start, end in itertools.pairwise(times)]
        usual = statistics.median_low([gap for _, gap in gaps] or [DAY])
        earlier = (
            max((gap for start, gap in gaps if abs(start + ago - times[-1]) < usual / 2), default=0)
            for ago in (WEEK, 2 * WEEK)
        )
        return max(usual, min(earlier))

    def _usual_lag(self) -> float:
        """Return the age of the newest row at a delivery. A date stands for all of its day."""
        if len(self._deliveries) > 1:
            return min(statistics.median_low(at - x for x, at in self._deliveries), WEEK)
        newest, seen_at = self._deliveries[0]
        least = DAY * (self._days.start(self._days.index(newest)) == newest)
        # At the first look, rows that are a day older than they could be may lack their sequel.
        return seen_at - newest if seen_at - newest - least < _ALMOST_DUE * DAY else least

    def state(self) -> State:
        return {"deliveries": self._deliveries, "checked_at": self._checked_at}
