"""How many predictions of each time step have their truth, and whether that share has collapsed."""

from collections.abc import Sequence

import numpy as np

from streammetrics.errors import warn
from streammetrics.inputs import times
from streammetrics.monitor.calendars import DAY, Calendar
from streammetrics.state import State

# The counts of a step: its predictions, those that got their truth, and those that expired.
PREDICTED, MATCHED, EXPIRED = range(3)
_STEPS_KEPT = 720  # for the page, beyond the steps whose predictions can still wait
_SETTLED_SHARE = 0.95  # A step can close once this share of its predictions has stopped waiting.
# A sample is large enough to judge if it has this many halves, and this many expected matches.
_MIN_SAMPLE, _MIN_EXPECTED_MATCHES = 1000, 50
# There is a warning if a step has been open for this long and holds up this many predictions.
_STALLED_SECONDS, _MIN_STALLED_PREDICTIONS = 2 * DAY, 100


class MatchRate:
    """Warns when the share of halves that find their partner falls to half of its usual level.

    The share is judged in consecutive samples, each so large that chance alone does not halve it.
    The usual level is an exponentially weighted moving average of the samples that were not low.
    """

    def __init__(self, noun: str, saved: Sequence[float] = (0, 0, 0, 0)) -> None:
        self._noun = noun
        self._n_matched, self._n_seen, self._usual, self._is_low = saved

    def add(self, n_matched: int, n_seen: int) -> None:
        self._n_matched += n_matched
        self._n_seen += n_seen
        if self._n_seen < self._sample_size():
            return
        share, was_low = min(self._n_matched / self._n_seen, 1), self._is_low
        self._is_low = share <= self._usual / 2
        if not self._is_low:
            self._usual += (share - self._usual) / 4 if self._usual else share
        elif not was_low:
            before = f", against {self._usual:.1%} before" if self._usual else ""
            warn(
                f"Of the latest {self._n_seen:,.0f} {self._noun}, {share:.1%} were matched"
                f"{before}. Check the feed of truths and its order, the IDs and --max-wait."
            )
        self._n_matched = self._n_seen = 0

    def _sample_size(self) -> float:
        return max(_MIN_SAMPLE, _MIN_EXPECTED_MATCHES / self._usual) if self._usual else _MIN_SAMPLE

    def state(self) -> list[float]:
        return [self._n_matched, self._n_seen, self._usual, self._is_low]


class Coverage:
    """Counts predictions and their fate by time step, to tell when a step can close."""

    def __init__(self, calendar: Calendar, saved: State | None) -> None:
        self.calendar = calendar
        saved = saved if saved and saved["calendar"] == calendar.options() else {}
        self.steps: dict[int, list[int]] = {step: rest for step, *rest in saved.get("steps", ())}
        self._first_open: int | None = saved.get("ripe")
        self._match_rate = MatchRate("predictions", *saved.get("rate", ()))

    def add(self, column: int, seconds: Sequence[float]) -> None:
        """Count predictions, given by their times, as `PREDICTED`, `MATCHED` or `EXPIRED`."""
        if seconds:
            steps, counts = np.unique(self.calendar.indices(np.array(seconds)), return_counts=True)
            for step, count in zip(steps.astype(int).tolist(), counts.tolist(), strict=True):
                self.steps.setdefault(step, [0, 0, 0])[column] += count

    def first_open_window(self, watermark: float, max_wait: float) -> int:
        """Close the steps that are complete, and return the first one that stays open.

        A step stays open until it has ended, and then for as long as many of its predictions wait.
        """
        stop, oldest = self.calendar.index(watermark), self.calendar.index(watermark - max_wait)
        first_open = self._first_open
        for step in sorted(x for x in self.steps if first_open is None or x >= first_open):
            predicted, matched, expired = self.steps[step]
            if step >= stop or (step >= oldest and matched + expired < _SETTLED_SHARE * predicted):
                stop = min(step, stop)
                break
            self._match_rate.add(matched, predicted)
        if self._first_open is None or stop > self._first_open:
            self._first_open = stop
            self.steps = {x: row for x, row in self.steps.items() if x >= oldest - _STEPS_KEPT}
        return self._first_open

    def describe_stall(self, watermark: float, max_wait: float) -> str | None:
        """Return a warning if missing truths have long kept a step, and all later ones, open."""
        if self._first_open is None:
            return None
        oldest = max(self._first_open, self.calendar.index(watermark - max_wait))
        open_steps = [step for step in self.steps if step >= oldest]
        if not open_steps:
            return None
        first = min(open_steps)
        if watermark < self.calendar.start(first + 1) + _STALLED_SECONDS:
            return None
        if sum(self.steps[step][PREDICTED] for step in open_steps) < _MIN_STALLED_PREDICTIONS:
            return None
        predicted, matched, _ = self.steps[first]
        since = times.as_datetime64(self.calendar.start(first)).astype("M8[m]")
        return (
            f"No step is judged from {since}Z on: that one has {matched:,} of {predicted:,} "
            f"truths, and waits for {_SETTLED_SHARE:.0%} of them or for --max-wait. If the rest "
            "never come, pass how long most take, as in --judge-after 2d."
        )

    def state(self) -> State:
        return {
            "calendar": self.calendar.options(),
            "steps": [[step, *row] for step, row in self.steps.items()],
            "ripe": self._first_open,
            "rate": [self._match_rate.state()],
        }
