"""Whether a feed of predictions or of truths has been silent for longer than is normal for it."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.monitor.calendars import DAY, HOUR, WEEK
from streammetrics.state import State
from streammetrics.watch.health.problems import ProblemLog, ProblemType

# A silence is too long at these multiples of the longest ordinary gap, or of the longest break.
_GAP_FACTOR, _BREAK_FACTOR = 3.0, 2.5
_SHORTEST_OUTAGE = 600.0
# A gap is a break, such as a night or a weekend, if it is this long and far above the mean gap.
_SHORTEST_BREAK, _MEAN_GAPS_IN_A_BREAK = 6.0 * HOUR, 30
_SLACK = 2.0 * HOUR  # by which a break may move from week to week, as it does with summer time
_LONG_WEEKEND = 4.0 * DAY
_WEEKS_KEPT, _OUTAGES_KEPT = 5, 100
_STRAY_EVENTS = 3  # so few, long before all others, are no start of a feed
_BACKLOG_GRACE = 60.0  # seconds for which a run that has read only old events waits for new ones

_MESSAGES = {
    ProblemType.NO_PREDICTIONS: (
        "Usable predictions have stopped. Check the model's service and its logs.",
        "Predictions are coming again.",
    ),
    ProblemType.NO_TRUTH: (
        "Predictions are not getting their truths. Check the feed of truths and its IDs.",
        "Predictions are getting their truths again.",
    ),
}


class Gap(NamedTuple):
    """The time between two consecutive events."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def overlap(self, other: "Gap") -> float:
        return min(self.end, other.end) - max(self.start, other.start)

    def shift(self, seconds: float) -> "Gap":
        return Gap(self.start + seconds, self.end + seconds)


class Rhythm:
    """The gaps that a feed has had in recent weeks, and the silence that they make normal.

    An ordinary gap may recur at any time. A break is expected only at the same time of the week,
    so that a quiet weekend does not hide an outage on a Tuesday.
    """

    def __init__(self, saved: State) -> None:
        self._longest_by_day = {int(day): gap for day, gap in saved.get("days", ())}
        self._breaks = [Gap(*gap) for gap in saved.get("breaks", ())]
        self._outages = [Gap(*gap) for gap in saved.get("outages", ())]

    def learn(self, gap: Gap, mean_gap: float) -> None:
        """Take a gap as normal."""
        day, oldest = int(gap.start // DAY), gap.start - _WEEKS_KEPT * WEEK
        if gap.length >= max(_SHORTEST_BREAK, _MEAN_GAPS_IN_A_BREAK * mean_gap):
            self._breaks.append(gap)
        else:
            self._longest_by_day[day] = max(gap.length, self._longest_by_day.get(day, 0))
        self._breaks = [x for x in self._breaks if x.end >= oldest]
        while (first := min(self._longest_by_day, default=day)) < oldest // DAY:
            del self._longest_by_day[first]

    def add_outage(self, gap: Gap, mean_gap: float) -> None:
        """Remember a gap that was too long. One that recurs is the feed's new schedule."""
        self._outages = [x for x in self._outages if x.end >= gap.start - WEEK - _SLACK]
        half = gap.length / 2
        if any(
            x.shift(WEEK).overlap(gap) >= half
            or (x.length >= half and gap.start - x.end <= gap.length + _SLACK / 10)
            for x in self._outages
        ):
            self.learn(gap, mean_gap)
        self._outages.append(gap)

    def _ordinary_limit(self) -> float:
        return max(_SHORTEST_OUTAGE, _GAP_FACTOR * max(self._longest_by_day.values(), default=0))

    def longest_gap(self) -> float:
        gaps = (*self._longest_by_day.values(), *(x.length for x in self._breaks))
        return max(gaps, default=0)

    def first_week_limit(self, age: float) -> float:
        """Return the longest normal silence of a feed whose weekend may be still to come."""
        runs_day_and_night = age >= DAY and not self._breaks
        least = _SHORTEST_BREAK if runs_day_and_night else _LONG_WEEKEND
        return max(least, _GAP_FACTOR * self.longest_gap())

    def deadline(self, start: float) -> float:
        """Return when a silence that began at `start` becomes too long."""
        left = limit = self._ordinary_limit()
        latest = start + max(limit, _BREAK_FACTOR * self.longest_gap())
        shifts = [weeks * WEEK for weeks in range(1, _WEEKS_KEPT + 1)]
        expected = (gap.shift(shift) for gap in self._breaks for shift in shifts)
        # The allowance runs down only outside the breaks that earlier weeks had.
        now = start
        for gap in sorted(x for x in expected if x.end + _SLACK > start):
            if (until_break := gap.start - _SLACK - now) >= left:
                break
            left, now = left - max(until_break, 0), max(now, gap.end + _SLACK)
        return min(now + left, latest)

    def state(self) -> State:
        return {
            "days": [*map(list, self._longest_by_day.items())],
            "breaks": [*map(list, self._breaks)],
            "outages": [*map(list, self._outages)],
        }


class SilenceCheck:
    """Opens a problem when a feed falls silent, and resolves it at the feed's next event.

    `fixed_limit` replaces what is learned. `first_wait` is how long the first event may take.
    While the `upstream` feed is out, this one is expected to be silent too.
    """

    def __init__(
        self,
        problem: ProblemType,
        log: ProblemLog,
        fixed_limit: float | None,
        saved: State,
        first_wait: float = _LONG_WEEKEND,
        upstream: "SilenceCheck | None" = None,
    ) -> None:
        self._problem, self._log, self._upstream = problem, log, upstream
        self._latest_outages = [Gap(*gap) for gap in saved.get("latest_outages", ())]
        self._fixed_limit, self._first_wait = fixed_limit, first_wait
        self._rhythm = Rhythm(saved.get("rhythm", {}))
        self.n_events: int = saved.get("n_events", 0)
        self._first: float = (
            saved["first"] if self.n_events else math.inf
        )  # the time of the first event
        self.last: float | None = saved.get("last")  # before any event, when the wait began
        self._is_pace_known: bool = saved.get("is_pace_known", True)
        self._read_at: float | None = saved.get("read_at")  # by the clock
        self._is_live = False  # whether an event has come while this run was waiting for one
        self._waited: float | None = None  # by the clock, since the last event was read
        self.is_in_doubt = False  # whether the silence is the longest yet, but cannot be judged

    def expect(self, now: float) -> None:
        """Begin to wait for the first event, unless that has begun."""
        if self.last is None:
            self.last = now

    def add(self, times: Array, clock: float, is_pace_known: bool = True) -> None:
        """Take the times of new events, in the order in which they were read.

        The pace is not known if they say nothing of when the feed delivers, as in a dump of truths.
        """
        if not len(times):
            return
        if not self.n_events:
            self.check(float(times[0]))
            self._first = self.last = float(times[0])
        assert self.last is not None
        times = np.maximum.accumulate(np.append(self.last, times))
        if self._waited is not None and self._waited > 2 * (times[1] - self.last):
            self._end_gap(Gap(self.last, self.last + self._waited), self.n_events)  # a late upload
        self._resolve_unless_silent(float(times[1]))
        shortest = min(self._fixed_limit or math.inf, _SHORTEST_OUTAGE / _GAP_FACTOR)
        for index in np.flatnonzero(np.diff(times) > shortest).tolist():
            self.last, end = times[index : index + 2].tolist()
            if end - self.last > WEEK and self.n_events + index <= _STRAY_EVENTS:
                self._first = end  # The earlier times were wrong, or were those of a trial.
            else:
                self.check(end)
                self._end_gap(Gap(self.last, end), self.n_events + index)
            if self._log.is_open(self._problem):
                self._latest_outages = [*self._latest_outages[-_OUTAGES_KEPT:], Gap(self.last, end)]
            self._log.resolve(self._problem, _MESSAGES[self._problem][1], end)
        self.n_events += len(times) - 1
        self.last, self._read_at, self._is_pace_known = float(times[-1]), clock, is_pace_known
        self._is_live |= self._waited is not None
        self._waited, self.is_in_doubt = None, False

    def _resolve_unless_silent(self, now: float) -> None:
        """Resolve an open problem, unless the gap up to `now` is an outage and will do so."""
        assert self.last is not None
        if self._log.is_open(self._problem) and now <= self._deadline(self.last):
            self._log.resolve(self._problem, _MESSAGES[self._problem][1], now)

    def _end_gap(self, gap: Gap, n_events_before: int) -> None:
        if self._fixed_limit is not None or gap.length <= _SHORTEST_OUTAGE / _GAP_FACTOR:
            return
        mean_gap = (gap.start - self._first) / max(n_events_before, 1)
        # A gap of over a week would excuse every silence, so even an early one must recur first.
        is_early = gap.start < self._first + WEEK and gap.length <= WEEK + _SLACK
        if is_early or gap.end <= self._rhythm.deadline(gap.start):
            self._rhythm.learn(gap, mean_gap)
        else:
            self._rhythm.add_outage(gap, mean_gap)

    def _deadline(self, start: float) -> float:
        if self._fixed_limit is not None:
            return start + self._fixed_limit
        if self._first == math.inf:
            return start + self._first_wait
        if start < self._first + WEEK:
            return start + self._rhythm.first_week_limit(start - self._first)
        return self._rhythm.deadline(start)

    def _deadline_after_upstream(self, start: float) -> float:
        """Return the deadline, counted anew after each outage of the upstream feed before it."""
        deadline = self._deadline(start)
        for outage in self._upstream.outages() if self._upstream else ():
            if outage.start < deadline and outage.end > start:
                deadline = (
                    self._deadline(start := outage.end) if outage.end < math.inf else math.inf
                )
        return deadline

    def outages(self) -> list[Gap]:
        """Return the latest outages in order. One that is going on has no end."""
        if self.last is None or not self._log.is_open(self._problem):
            return self._latest_outages
        return [*self._latest_outages, Gap(self.last, math.inf)]

    def check(self, now: float) -> None:
        """Judge the silence up to this event time."""
        if (last := self.last) is None or now - last <= (self._fixed_limit or _SHORTEST_OUTAGE):
            return
        deadline = self._deadline_after_upstream(last)
        if self._fixed_limit is None and not self._is_pace_known:
            self.is_in_doubt, deadline = now > deadline, max(deadline, last + _LONG_WEEKEND)
        if now > deadline:
            detail = _MESSAGES[self._problem][0]
            if self._problem is ProblemType.NO_TRUTH and not self.n_events:
                detail += " None has had one yet, so check --truth, --true and --id too."
            self._log.open(self._problem, detail, last, deadline)
        elif last < self._first + WEEK:
            self.is_in_doubt |= now - last > _GAP_FACTOR * self._rhythm.longest_gap()

    def check_clock(self, clock: float) -> None:
        """Judge the silence by the clock, once all that the sources hold has been read.

        Events may reach the monitor long after their times, so what counts is how long ago the last
        one was read. But a log that was old at the start, and has not grown, is as old as it says.
        """
        if self.last is None:
            return
        if self._read_at is None:
            self._read_at = clock
        self._waited = clock - self._read_at
        is_stale = not self._is_live and self._waited > _BACKLOG_GRACE
        self.check(max(self.last + self._waited, clock if is_stale else -math.inf))

    def state(self) -> State:
        return {
            "rhythm": self._rhythm.state(),
            "latest_outages": [*map(list, self._latest_outages)],
            "n_events": self.n_events,
            "first": self._first if self.n_events else None,
            "last": self.last,
            "is_pace_known": self._is_pace_known,
            "read_at": self._read_at,
        }
