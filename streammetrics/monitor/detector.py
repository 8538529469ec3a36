"""Mixture Shiryaev-Roberts e-detectors on streams of right and wrong predictions.

The method is that of Shin, Ramdas and Rinaldo, "E-detectors: a nonparametric framework for
sequential change detection" (2022).

Without a drop, a stream errs with probability at most p. For an odds ratio r > 1, the likelihood
ratio of one event, r^wrong / (1 - p + r p), then has a mean of at most 1. Each event stakes a total
of 1 on "the drop starts here", shared among the odds ratios and the streams that it belongs to, and
every stake is multiplied by all later likelihood ratios. The sum of all stakes after n events has a
mean of at most n, and an alert takes a sum of `threshold`. So n events give at most n / threshold
false alerts on average.
"""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.jit import inline, kernel
from streammetrics.undo import Undo

# The sizes of drop that the mixture bets on, and its weight on each.
ODDS_RATIOS = np.array([1.25, 1.6, 2.2, 3.5, 8, 40])
_ODDS_WEIGHTS = np.array([0.15, 0.45, 0.2, 0.1, 0.05, 0.05])
# An event's stake is shared among accuracy, its true class's recall and its prediction's precision.
STREAM_WEIGHTS = np.array([0.8, 0.1, 0.1])

# The statistics of each stream and odds ratio. STAKE is the Shiryaev-Roberts sum, which raises the
# alert. CUSUM is the likelihood ratio of Page's test, which only dates the drop: the other four
# describe the events since it last started again.
STAKE, CUSUM, EVENTS, ERRORS, SINCE, SINCE_TIME = range(6)
_EWMA_EVENTS = 500  # After an alert, a stream's value is a moving average over about this many.
NO_EVENT = -1  # in place of the true class, for a row that is skipped
# A stream is quiet, or has been raised by the latest event. From then until it recovers, its state
# is the index of the odds ratio that had the most evidence.
QUIET, _RAISED = -1, -2


@inline
def _update_stream(
    row: Array, bound: float, wrong: bool, weight: float, event: int, time: float
) -> float:
    """Add an event to the statistics of a quiet stream, and return the sum of its stakes."""
    total = 0.0
    for j in range(len(ODDS_RATIOS)):
        ratio = (ODDS_RATIOS[j] if wrong else 1.0) / (1 + (ODDS_RATIOS[j] - 1) * bound)
        if row[j, CUSUM] <= 1:
            row[j, CUSUM], row[j, EVENTS], row[j, ERRORS] = 1, 0, 0
            row[j, SINCE], row[j, SINCE_TIME] = event, time
        row[j, STAKE] = (row[j, STAKE] + weight * _ODDS_WEIGHTS[j]) * ratio
        row[j, CUSUM] *= ratio
        row[j, EVENTS] += 1
        row[j, ERRORS] += wrong
        total += row[j, STAKE]
    return total


@kernel
def _scan(
    true: Array,
    pred: Array,
    times: Array,
    first_event: int,
    bounds: Array,
    threshold: float,
    statistics: Array,
    states: Array,
    recent_values: Array,
) -> int:
    """Feed events up to the first that raises an alert, and return how many were fed."""
    n_classes = len(bounds) // 2
    for i in range(len(true)):
        if true[i] < 0:
            continue
        wrong, raised = true[i] != pred[i], False
        for kind in range(3):  # accuracy, recall and precision
            place = 0 if kind == 0 else true[i] if kind == 1 else pred[i]
            if place >= n_classes:  # a class that the reference lacks
                continue
            stream = 0 if kind == 0 else 1 + (kind - 1) * n_classes + place
            j = states[stream]
            if j == QUIET:
                weight, event = STREAM_WEIGHTS[kind], first_event + i
                stakes = _update_stream(
                    statistics[stream], bounds[stream], wrong, weight, event, times[i]
                )
                if stakes >= threshold:
                    states[stream], raised = _RAISED, True
                continue
            recent_values[stream] += (1 - wrong - recent_values[stream]) / _EWMA_EVENTS
            # After an alert, the stake is capped at the threshold. The stream has recovered once
            # right predictions have brought it below 1.
            ratio = (ODDS_RATIOS[j] if wrong else 1.0) / (1 + (ODDS_RATIOS[j] - 1) * bounds[stream])
            statistics[stream, j, STAKE] = min(statistics[stream, j, STAKE] * ratio, threshold)
            if statistics[stream, j, STAKE] < 1:
                states[stream], statistics[stream] = QUIET, 0
        if raised:
            return i + 1
    return len(true)


class EDetectors:
    """The e-detectors of all streams: accuracy, then each class's recall, then each precision.

    `bounds` has the highest error rate that each stream can have without a drop.
    """

    def __init__(self, bounds: Array, threshold: float) -> None:
        self.bounds, self.threshold = bounds, threshold
        self.statistics: Array = np.zeros((len(bounds), len(ODDS_RATIOS), 6))
        self.states: Array = np.full(len(bounds), QUIET, np.int64)
        self.recent_values: Array = np.zeros(len(bounds))  # moving averages of the streams in alert

    def protect(self, true: Array, pred: Array, undo: Undo) -> None:
        """Let `undo` restore the streams that these events belong to."""
        streams: Array | slice = slice(None)
        if len(self.bounds) > 256 + 2 * len(true):
            k = len(self.bounds) // 2
            streams = np.concatenate([[0], 1 + true.clip(0, k - 1), 1 + k + pred.clip(0, k - 1)])
        for array in (self.statistics, self.states, self.recent_values):
            undo.add(array.__setitem__, streams, array[streams].copy())

    def scan(self, true: Array, pred: Array, times: Array, first_event: int) -> int:
        """Feed events until one raises an alert, and return how many were fed.

        Classes past the last have no streams of their own, and a truth may be `NO_EVENT`.
        """
        rest = self.bounds, self.threshold, self.statistics, self.states, self.recent_values
        return _scan(true, pred, times, first_event, *rest)

    def take_raised(self) -> list[tuple[int, Array]]:
        """Put the streams just raised in alert, and return each with its likeliest drop."""
        drops = []
        for stream in (self.states == _RAISED).nonzero()[0].tolist():
            best = self.statistics[stream, :, STAKE].argmax()
            drops.append((stream, self.statistics[stream, best].copy()))
            self.states[stream], self.statistics[stream, best, STAKE] = best, self.threshold
        return drops
