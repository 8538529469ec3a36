"""Whether the model has collapsed to one answer, which shows without waiting for any truth."""

import itertools
from collections import Counter

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.errors import show
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.runs import run_bounds
from streammetrics.monitor.calendars import HOUR
from streammetrics.report.wording import percent
from streammetrics.state import State
from streammetrics.watch.health.problems import ProblemLog, ProblemType

_SMALLEST_SAMPLE = 200
_COLLAPSE_FACTOR = 10  # by which the other answers must have become rarer than they ever were
_ENOUGH_OTHERS = 20  # Chance turns this many into a tenth less than once in a million times.
_CONSTANT_ROWS = 10_000  # after which a model that has had only one answer from the start is named
_ANSWERS_KEPT = 1000  # the most frequent of a sample, since free text may never repeat


class PredictionMixCheck:
    """Judges samples of predictions, each of whole hours and as many as it takes to be sure.

    The figure that it follows is the share of the answers other than the most frequent one.
    """

    def __init__(self, log: ProblemLog, saved: State) -> None:
        self._log = log
        self._sample = Counter[Label | None](dict(saved.get("sample", ())))
        self._size: int = saved.get("size", 0)
        self._since: float = saved.get("since", 0.0)
        self._hour: float | None = saved.get("hour")
        # For each answer that has led a normal sample, the lowest share that the others had.
        self._lowest_share: dict[Label | None, float] = dict(saved.get("lowest_share", ()))

    def add(self, times: Array, answers: Coded) -> None:
        """Take new predictions, in the order in which they were read."""
        hours = np.maximum.accumulate(times // HOUR).clip(self._hour or -np.inf)
        uncounted = 0  # Rows from here on are counted only when their sample is judged.
        for start, stop in itertools.pairwise(run_bounds(hours).tolist()):
            hour = float(hours[start])
            if self._hour is not None and hour > self._hour and self._size >= _SMALLEST_SAMPLE:
                self._count(answers.take(slice(uncounted, start)))
                uncounted = start
                self._judge((self._hour + 1) * HOUR)
            if not self._size:
                self._since = hour * HOUR
            self._hour, self._size = hour, self._size + stop - start
        self._count(answers.take(slice(uncounted, None)))

    def _count(self, answers: Coded) -> None:
        codes = answers.codes if answers.absent is None else answers.codes[~answers.absent]
        distinct, counts = np.unique(codes, return_counts=True)
        for answer, count in zip(answers.at(distinct).tolist(), counts.tolist(), strict=True):
            self._sample[answer] += count
        self._sample[None] += len(answers.codes) - len(codes)
        if len(self._sample) > _ANSWERS_KEPT:
            self._sample = Counter(dict(self._sample.most_common(_ANSWERS_KEPT)))

    def _judge(self, now: float) -> None:
        """Judge the sample and begin a new one, unless it is still too small."""
        ((top, n_top),) = self._sample.most_common(1)
        n_others = self._size - n_top
        share, lowest = n_others / self._size, self._lowest_share.get(top, 0.5)
        is_sure = bool(self._lowest_share) and self._size * lowest >= _ENOUGH_OTHERS
        if self._lowest_share:
            has_collapsed = is_sure and share < lowest / _COLLAPSE_FACTOR
        else:
            has_collapsed = not n_others and self._size >= _CONSTANT_ROWS
        if has_collapsed:
            answer = "no answer" if top is None else f"the answer {show(top)}"
            detail = (
                f"The model gave {answer} in {percent(1 - share)} of {self._size:,} predictions."
            )
            self._log.open(ProblemType.PREDICTION_MIX, detail, self._since, now)
        elif n_others < _ENOUGH_OTHERS and not is_sure:
            return
        elif not self._log.is_open(ProblemType.PREDICTION_MIX):
            # It halves at most, as this may be the sample in which a collapse began.
            floor = lowest / 2 if self._lowest_share else 0
            self._lowest_share[top] = min(max(share, floor), lowest)
            if len(self._lowest_share) > _ANSWERS_KEPT:
                del self._lowest_share[next(iter(self._lowest_share))]
        elif share >= lowest / 2 or not self._lowest_share:
            self._log.resolve(ProblemType.PREDICTION_MIX, "The model's answers vary again.", now)
        self._sample, self._size = Counter(), 0

    def state(self) -> State:
        return {
            "sample": [*map(list, self._sample.items())],
            "size": self._size,
            "since": self._since,
            "hour": self._hour,
            "lowest_share": [*map(list, self._lowest_share.items())],
        }
