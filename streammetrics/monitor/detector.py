"""Mixture Shiryaev-Roberts e-detectors on streams of right and wrong predictions.

A stream errs with probability at most p. For odds r > 1, the likelihood ratio of one event,
r^wrong / (1 - p + r p), then has a mean of at most 1. Each event stakes a total of 1 on "the
drop starts here", shared among the odds and the streams that it belongs to, and every stake is
multiplied by all later ratios. The sum of all stakes after n events has a mean of at most n, and
an alert takes a sum of `threshold`. So n events give at most n / threshold false alerts on average.
"""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.jit import inline, kernel
from streammetrics.undo import Undo

ODDS = np.array([1.25, 1.6, 2.2, 3.5, 8, 40])
_ODDS_SHARES = np.array([0.15, 0.45, 0.2, 0.1, 0.05, 0.05])
STREAM_SHARES = np.array([0.8, 0.1, 0.1])  # accuracy, a recall, a precision

# Per stream and odds. The last five describe the stretch that a CUSUM takes for the drop.
STAKE, RATIO, EVENTS, ERRORS, SINCE, SINCE_TIME = range(6)
MEMORY = 500  # events, over which the current rate of a stream that has fired fades
NO_EVENT = -1  # in place of a true class
QUIET, RAISED = -1, -2  # otherwise a stream's state is the index of the odds that it fired at


@inline
def _watch(row: Array, bound: float, wrong: bool, share: float, event: int, time: float) -> float:
    total = 0.0
    for j in range(len(ODDS)):
        ratio = (ODDS[j] if wrong else 1.0) / (1 + (ODDS[j] - 1) * bound)
        if row[j, RATIO] <= 1:
            row[j, RATIO], row[j, EVENTS], row[j, ERRORS] = 1, 0, 0
            row[j, SINCE], row[j, SINCE_TIME] = event, time
        row[j, STAKE] = (row[j, STAKE] + share * _ODDS_SHARES[j]) * ratio
        row[j, RATIO] *= ratio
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
    figures: Array,
    states: Array,
    current: Array,
) -> int:
    """Feed events up to the first that raises a stream; return how many were fed."""
    n_classes = len(bounds) // 2
    for i in range(len(true)):
        if true[i] < 0:
            continue
        wrong, raised = true[i] != pred[i], False
        for kind in range(3):
            place = 0 if kind == 0 else true[i] if kind == 1 else pred[i]
            if place >= n_classes:
                continue
            s = 0 if kind == 0 else 1 + (kind - 1) * n_classes + place
            j = states[s]
            if j == QUIET:
                share, event = STREAM_SHARES[kind], first_event + i
                if _watch(figures[s], bounds[s], wrong, share, event, times[i]) >= threshold:
                    states[s], raised = RAISED, True
                continue
            current[s] += (1 - wrong - current[s]) / MEMORY
            # A stream that has fired rests until the evidence, capped here, has drained away.
            ratio = (ODDS[j] if wrong else 1.0) / (1 + (ODDS[j] - 1) * bounds[s])
            figures[s, j, STAKE] = min(figures[s, j, STAKE] * ratio, threshold)
            if figures[s, j, STAKE] < 1:
                states[s], figures[s] = QUIET, 0
        if raised:
            return i + 1
    return len(true)


class Detectors:
    """Stream 0 is accuracy; then come each class's recall, and each class's precision."""

    def __init__(self, bounds: Array, threshold: float) -> None:
        self.bounds, self.threshold = bounds, threshold
        self.figures: Array = np.zeros((len(bounds), len(ODDS), 6))
        self.states: Array = np.full(len(bounds), QUIET, np.int64)
        self.current: Array = np.zeros(len(bounds))

    def protect(self, true: Array, pred: Array, undo: Undo) -> None:
        """Let `undo` restore the streams that these events belong to."""
        streams: Array | slice = slice(None)
        if len(self.bounds) > 256 + 2 * len(true):
            k = len(self.bounds) // 2
            streams = np.concatenate([[0], 1 + true.clip(0, k - 1), 1 + k + pred.clip(0, k - 1)])
        for array in (self.figures, self.states, self.current):
            undo.add(array.__setitem__, streams, array[streams].copy())

    def scan(self, true: Array, pred: Array, times: Array, first_event: int) -> int:
        """Feed events until one raises a stream, and return how many were fed.

        Classes past the last have no streams of their own, and a truth may be `NO_EVENT`.
        """
        rest = self.bounds, self.threshold, self.figures, self.states, self.current
        return _scan(true, pred, times, first_event, *rest)

    def raised(self) -> list[tuple[int, Array]]:
        """The streams that the last event raised, each with the figures of its likeliest drop."""
        found = []
        for stream in (self.states == RAISED).nonzero()[0].tolist():
            best = self.figures[stream, :, STAKE].argmax()
            found.append((stream, self.figures[stream, best].copy()))
            self.states[stream], self.figures[stream, best, STAKE] = best, self.threshold
        return found
