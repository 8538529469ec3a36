"""How many predictions of each step have their truth, and whether that share has collapsed."""

from collections.abc import Sequence

import numpy as np

from streammetrics.errors import warn
from streammetrics.inputs import times
from streammetrics.monitor.calendars import DAY, Calendar
from streammetrics.state import State

PREDICTED, MATCHED, GIVEN_UP = range(3)
KEPT_STEPS = 720  # beyond those whose predictions can still wait
_RIPE = 0.95
_LEAST_TRIALS, _LEAST_HITS = 1000, 50
_LONG_WAIT, _LEAST_HELD = 2 * DAY, 100  # seconds and predictions, from which a wait gets a warning


class Rate:
    """A share that is judged in spells, each long enough that chance does not halve it."""

    def __init__(self, what: str, saved: Sequence[float] = (0, 0, 0, 0)) -> None:
        self._what = what
        self._hits, self._trials, self._usual, self._is_low = saved

    def add(self, hits: int, trials: int) -> None:
        self._hits, self._trials = self._hits + hits, self._trials + trials
        if self._trials < (
            max(_LEAST_TRIALS, _LEAST_HITS / self._usual) if self._usual else _LEAST_TRIALS
        ):
            return
        share, was_low = min(self._hits / self._trials, 1), self._is_low
        self._is_low = share <= self._usual / 2
        if not self._is_low:
            self._usual += (share - self._usual) / 4 if self._usual else share
        elif not was_low:
            before = f", against {self._usual:.1%} before" * bool(self._usual)
            warn(
                f"Of the latest {self._trials:,.0f} {self._what} {share:.1%} were matched{before}. "
                "Check the feed of truths and its order, the IDs and --max-wait."
            )
        self._hits = self._trials = 0

    def state(self) -> list[float]:
        return [self._hits, self._trials, self._usual, self._is_low]


class Coverage:
    """Predictions, by the step of their time."""

    def __init__(self, calendar: Calendar, saved: State | None) -> None:
        self.calendar = calendar
        saved = saved if saved and saved["calendar"] == calendar.options() else {}
        self.steps: dict[int, list[int]] = {step: rest for step, *rest in saved.get("steps", ())}
        self._ripe: int | None = saved.get("ripe")  # the first step that is not
        self._rate = Rate("predictions,", *saved.get("rate", ()))

    def add(self, what: int, seconds: Sequence[float]) -> None:
        if seconds:
            steps, counts = np.unique(self.calendar.indices(np.array(seconds)), return_counts=True)
            for step, count in zip(steps.astype(int).tolist(), counts.tolist(), strict=True):
                self.steps.setdefault(step, [0, 0, 0])[what] += count

    def first_open_window(self, now: float, max_wait: float) -> int:
        """The first step that has not ended, or in which many predictions still wait."""
        stop, oldest = self.calendar.index(now), self.calendar.index(now - max_wait)
        for step in sorted(x for x in self.steps if self._ripe is None or x >= self._ripe):
            predicted, matched, given_up = self.steps[step]
            if step >= stop or (step >= oldest and matched + given_up < _RIPE * predicted):
                stop = min(step, stop)
                break
            self._rate.add(matched, predicted)
        if self._ripe is None or stop > self._ripe:
            self._ripe = stop
            self.steps = {x: row for x, row in self.steps.items() if x >= oldest - KEPT_STEPS}
        return self._ripe

    def hindrance(self, now: float, max_wait: float) -> str | None:
        """What to say if the truths of a step have held it, and so all later ones, for long."""
        if self._ripe is None:
            return None
        least = max(self._ripe, self.calendar.index(now - max_wait))
        waiting = [step for step in self.steps if step >= least]
        if not waiting or now < self.calendar.start((first := min(waiting)) + 1) + _LONG_WAIT:
            return None
        if sum(self.steps[step][PREDICTED] for step in waiting) < _LEAST_HELD:
            return None
        predicted, matched, _ = self.steps[first]
        since = times.as_datetime64(self.calendar.start(first)).astype("M8[m]")
        return (
            f"No step is judged from {since}Z on: that one has {matched:,} of {predicted:,} "
            f"truths, and waits for {_RIPE:.0%} of them or for --max-wait. If the rest never come, "
            "pass how long most take, as in --judge-after 2d."
        )

    def state(self) -> State:
        return {
            "calendar": self.calendar.options(),
            "steps": [[step, *row] for step, row in self.steps.items()],
            "ripe": self._ripe,
            "rate": [self._rate.state()],
        }
