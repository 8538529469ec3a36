"""Histograms with a bin for each distinct score.

Each class is sorted alone and the two are merged. No label then has to follow its score, so
NumPy's SIMD sort of values does the work, several times faster than an argsort.
"""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.jit import tiered_kernel
from streammetrics.kernels.threads import shares, spread
from streammetrics.metrics.ranking import Histogram

_WORTH_A_THREAD = 1 << 15  # rows


class Ranked(NamedTuple):
    """The rising scores of one class, and their weights."""

    scores: Array
    weights: Array | None


def ranked(rows: Array, scores: Array, weights: Array | None = None) -> Ranked:
    """Sort the rows at these indices."""
    chosen = scores[rows]
    if weights is None:
        chosen.sort()
        return Ranked(chosen, None)
    order = chosen.argsort()
    return Ranked(chosen[order], weights[rows][order])


@tiered_kernel
def _merge(
    negatives: Array,
    negative_weights: Array | None,
    positives: Array,
    positive_weights: Array | None,
    edges: Array,
    amounts: Array,
) -> int:
    """Fill bins from the highest score down, and return their number."""
    n, p, size = len(negatives) - 1, len(positives) - 1, 0
    while n >= 0 or p >= 0:
        is_positive = n < 0 or (p >= 0 and positives[p] > negatives[n])
        edges[size] = edge = positives[p] if is_positive else negatives[n]
        negative = positive = 0.0
        while n >= 0 and negatives[n] == edge:
            negative += 1.0 if negative_weights is None else negative_weights[n]
            n -= 1
        while p >= 0 and positives[p] == edge:
            positive += 1.0 if positive_weights is None else positive_weights[p]
            p -= 1
        amounts[0, size], amounts[1, size] = negative, positive
        size += 1
    return size


def merged(negatives: Ranked, positives: Ranked) -> Histogram:
    most = len(negatives.scores) + len(positives.scores)
    edges, amounts = np.empty(most, negatives.scores.dtype), np.empty((2, most))
    size = _merge(*negatives, *positives, edges, amounts)
    return Histogram(edges[:size], amounts[0, :size], amounts[1, :size], exact=True)


def histogram(positive: Array, scores: Array, weights: Array | None) -> Histogram:
    """The histogram of a boolean truth. A row of weight 0 gives no bin, and so no threshold."""
    sides = [~positive, positive]
    if weights is not None:
        sides = [side & (weights > 0) for side in sides]
        # Products of two sums must stay in range, and a power of two changes no digit.
        weights = np.ldexp(weights, -np.frexp(weights.max())[1])

    def rank(side: Array) -> Ranked:
        return ranked(side.nonzero()[0], scores, weights)

    threaded = len(shares(len(scores), _WORTH_A_THREAD)) > 1
    return merged(*(spread(rank, sides) if threaded else map(rank, sides)))
