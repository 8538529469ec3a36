"""How many predictions of each time step have their truth, and how long truths take."""

import bisect
import math
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from streammetrics.arrays import Array
from streammetrics.monitor.calendars import DAY, Calendar
from streammetrics.state import State
from streammetrics.watch.join.pairing import JoinRules

# The counts of a step: its predictions, those that got their truth, and those that expired.
PREDICTED, MATCHED, EXPIRED = range(3)
_STEPS_KEPT = 720  # of those that are closed
_COMPLETE_SHARE = 0.95  # of the truths that a step can expect
_BINS_PER_DOUBLING, _N_BINS = 16, 16 * 32  # of delays in seconds, which are rounded up by 4%
_DELAY_DAYS = 7
_LONGEST_IN_BIN = 2 ** (np.arange(_N_BINS) / _BINS_PER_DOUBLING) - 1
_FEW_TIMES = 32  # for which Python is quicker than NumPy
# The usual share of truths is that of the worst tenth of the closed steps, if these have enough
# predictions. Until then, all predictions are expected to get a truth.
_LOW_QUANTILE, _MIN_PREDICTIONS = 0.1, 100
# How long past the usual delay a step waits if it lacks some of its truths, or most of them.
_GRACE, _LONG_GRACE = 2 * DAY, 7 * DAY


class Delays:
    """A histogram of how long truths took, for each of the latest days on which any came."""

    def __init__(self, saved: Sequence[tuple[int, Array]]) -> None:
        self._days = {day: np.array(counts, np.int64) for day, counts in saved}
        self._totals: Array | None = None  # cumulative, over all those days

    def add(self, predicted_at: Sequence[float], matched_at: Sequence[float]) -> None:
        """Count matches, by the times of their predictions and their own."""
        matched = np.array(matched_at)
        bins, days = _LONGEST_IN_BIN[:-1].searchsorted(matched - predicted_at), matched // DAY
        for day in sorted({*days.tolist()})[-_DELAY_DAYS:]:
            if day not in self._days:
                self._days[int(day)] = np.zeros(_N_BINS, np.int64)
            self._days[day] += np.bincount(bins[days == day], minlength=_N_BINS)
        for day in sorted(self._days)[:-_DELAY_DAYS]:
            del self._days[day]
        self._totals = None

    def quantile(self, share: float) -> float | None:
        """Return the seconds within which this share of the truths came, or None if none has."""
        if not self._days:
            return None
        if (totals := self._totals) is None:
            totals = self._totals = np.add.reduce(list(self._days.values())).cumsum()
        return float(_LONGEST_IN_BIN[totals.searchsorted(math.ceil(share * totals.item(-1)))])

    def state(self) -> list[list[object]]:
        return [[day, self._days[day].copy()] for day in sorted(self._days)]


class Coverage:
    """Counts predictions and their fate by time step, to tell when a step can close.

    A step that has ended closes when almost none of its predictions wait. Many may never get a
    truth, so it also closes once the usual delay has passed and it has the usual share of truths.
    That share keeps a step from being judged by the few truths that come first, when the others
    take longer than they used to.
    """

    def __init__(self, calendar: Calendar, rules: JoinRules, saved: State | None) -> None:
        self.calendar, self._rules = calendar, rules
        self.delays = Delays((saved or {}).get("delays", ()))
        saved = saved if saved and saved["calendar"] == calendar.options() else {}
        self.steps: dict[int, array[int]] = {
            step: array("q", row) for step, *row in saved.get("steps", ())
        }
        self._order = sorted(self.steps)
        self._first_open: int | None = saved.get("ripe")

    def add(self, column: int, seconds: Sequence[float], sign: int = 1) -> None:
        """Count predictions, given by their times, as `PREDICTED`, `MATCHED` or `EXPIRED`."""
        if len(seconds) > _FEW_TIMES:
            steps, counts = np.unique(self.calendar.indices(np.array(seconds)), return_counts=True)
            found = [*zip(steps.astype(int).tolist(), counts.tolist(), strict=True)]
        else:
            found = [(self.calendar.index(time), 1) for time in seconds]
        for step, count in found:
            if step not in self.steps and column == PREDICTED and sign > 0:
                self.steps[step] = array("q", [0, 0, 0])
                bisect.insort(self._order, step)
            if step in self.steps:
                self.steps[step][column] += sign * count

    def between(self, start: int, stop: int) -> list[int]:
        """Return the steps from `start` to before `stop` that have predictions."""
        order = self._order
        return order[bisect.bisect_left(order, start) : bisect.bisect_left(order, stop)]

    def before(self, stop: int) -> tuple[list[int], Array]:
        """Return the steps before `stop` that have predictions, in order, and a row for each."""
        steps = self._order[: bisect.bisect_left(self._order, stop)]
        rows = b"".join(map(self.steps.__getitem__, steps))
        return steps, np.frombuffer(rows, np.int64).reshape(-1, 3)

    def _usual_delay(self) -> float | None:
        if self._rules.default is not None:  # so every pair counts at the end of its wait
            return self._rules.max_wait
        return self.delays.quantile(_COMPLETE_SHARE)

    def _open_steps(self, watermark: float) -> Iterator[tuple[int, float]]:
        """Yield each open step in order, with the seconds since its end."""
        first = -math.inf if self._first_open is None else self._first_open
        for step in self._order[bisect.bisect_left(self._order, first) :]:
            yield step, watermark - self.calendar.start(step + 1)

    def first_open_window(self, watermark: float) -> int:
        """Close the steps that are complete or have waited too long, and return the next one."""
        stop = self.calendar.index(watermark)
        for step, age in self._open_steps(watermark):
            if step >= stop or age < min(self._wait_of(step, age), self._rules.max_wait):
                stop = min(step, stop)
                break
        if self._first_open is None or stop > self._first_open:
            self._first_open = stop
            n_old = max(bisect.bisect_left(self._order, stop) - _STEPS_KEPT, 0)
            for step in self._order[:n_old]:
                del self.steps[step]
            del self._order[:n_old]
        return self._first_open

    def _wait_of(self, step: int, age: float) -> float:
        """Return how long after its end a step must stay open, as far as is known at this age."""
        predicted, matched, expired = self.steps[step]
        if matched + expired >= _COMPLETE_SHARE * predicted:
            return 0
        delay = self._usual_delay() or 0
        if age < delay or matched >= (needed := self._least_usual_matches(step)):
            return delay
        return delay + (_GRACE if matched >= needed / 2 else _LONG_GRACE)

    def _least_usual_matches(self, step: int) -> float:
        """Return the fewest truths that this step would have if it were like the earlier ones."""
        _, earlier = self.before(step)
        sizes, low, mean = earlier[:, PREDICTED], 1.0, 1.0
        if sizes.sum() >= _MIN_PREDICTIONS:
            shares = (earlier[:, MATCHED] / sizes.clip(1)).clip(max=1)
            order = np.argsort(shares)
            low = shares[order[sizes[order].cumsum().searchsorted(_LOW_QUANTILE * sizes.sum())]]
            mean = float(np.average(shares, weights=sizes))
        n = self.steps[step][PREDICTED]
        by_chance = 1 + 3 * math.sqrt(n * mean * max(1 - mean, 0))  # binomial standard deviations
        return min(_COMPLETE_SHARE * low * n, mean * n - by_chance)

    def complete_until(self, watermark: float) -> float | None:
        """Return the event time up to which truths have come, or None before the first has."""
        if (delay := self._usual_delay()) is None or watermark == -math.inf:
            return None
        until = watermark - delay
        for step, age in self._open_steps(watermark):
            if age >= delay and self._wait_of(step, age) > delay:
                until = self.calendar.start(step)
                break
        # Steps close in the end even if the truths have stopped.
        answered = [step for step, row in self.steps.items() if row[MATCHED]]
        if answered and self._rules.default is None:
            until = min(until, self.calendar.start(max(answered) + 1))
        return until

    def state(self) -> State:
        return {
            "calendar": self.calendar.options(),
            "steps": [[step, *row] for step, row in self.steps.items()],
            "ripe": self._first_open,
            "delays": self.delays.state(),
        }
