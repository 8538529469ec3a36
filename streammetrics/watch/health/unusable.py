"""Whether more than a trace of the lines is being set aside or lost."""

import functools
from collections.abc import Callable, Sequence

from streammetrics.state import State
from streammetrics.watch.health.problems import ProblemLog, ProblemType

_TRACE = 0.01  # the share of lines that may be unusable
_MOST_SAVED, _MOST_OWED = 100.0, 10.0  # in unusable lines
# The problem is over after a run of good lines, some times as long as the runs were during it.
_RUN_FACTOR, _SHORTEST_RUN, _LONGEST_RUN = 20, 100, 2000


class UnusableLinesCheck:
    """A token bucket: each line earns a hundredth of a token, and an unusable one costs a token.

    So one stack trace in a busy log opens nothing, and a steady loss of over 1% does. The verdicts
    depend only on the order of the lines, and not on how they were cut into batches.
    """

    def __init__(self, log: ProblemLog, saved: State) -> None:
        self._log = log
        self._tokens: float = saved.get("tokens", 0.0)
        self._good_run: int = saved.get("good_run", 0)
        # Both count from when the bucket was last out of debt.
        self._n_lines: int = saved.get("n_lines", 0)
        self._n_bad: int = saved.get("n_bad", 0)

    def add_lines(
        self,
        n_lines: int,
        positions: Sequence[int],
        reasons: Sequence[str],
        time_at: Callable[[int], float],
    ) -> None:
        """Take a batch of lines, of which those at these rising positions are unusable."""
        start = 0
        for position, reason in zip(positions, reasons, strict=True):
            if position > start:
                self._add_good(start, position, time_at)
            self.add_bad(1, reason, functools.partial(time_at, position))
            start = position + 1
        self._add_good(start, n_lines, time_at)

    def _add_good(self, start: int, stop: int, time_at: Callable[[int], float]) -> None:
        n_lines = stop - start
        self._good_run += n_lines
        if self._log.is_open(ProblemType.UNUSABLE_LINES):
            needed = _RUN_FACTOR * (self._n_lines - self._good_run + n_lines) // self._n_bad
            needed = min(max(needed, _SHORTEST_RUN), _LONGEST_RUN)
            if self._good_run < needed:
                self._n_lines += n_lines
                return
            self._tokens, n_lines = 0, self._good_run - needed
            now = time_at(stop - n_lines - 1)
            self._log.resolve(ProblemType.UNUSABLE_LINES, "The latest lines are all usable.", now)
        self._tokens = min(self._tokens + _TRACE * n_lines, _MOST_SAVED)
        self._n_lines += n_lines
        if self._tokens >= 0:
            self._n_lines = self._n_bad = 0

    def add_bad(self, n_lines: int | None, reason: str, time: Callable[[], float]) -> None:
        """Take unusable or lost lines. A loss of unknown size is always more than a trace."""
        self._n_lines += n_lines or 1
        self._n_bad += n_lines or 1
        self._good_run = 0
        if self._log.is_open(ProblemType.UNUSABLE_LINES):
            return
        self._tokens -= n_lines or 1
        if n_lines is None or self._tokens <= -_MOST_OWED:
            extent = "Some lines" if n_lines is None else f"Over {_TRACE:.0%} of the latest lines"
            detail = f"{extent} could not be counted. The last cause was this: {reason}"
            self._log.open(ProblemType.UNUSABLE_LINES, detail, time(), time())

    def state(self) -> State:
        return {
            "tokens": self._tokens,
            "good_run": self._good_run,
            "n_lines": self._n_lines,
            "n_bad": self._n_bad,
        }
