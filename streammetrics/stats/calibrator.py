"""From a reference's scores to the chance that each is right, and how far later scores moved."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array

N_BINS = 128  # at most, of each column


class Scale(NamedTuple):
    """What a reference says of one column of scores."""

    edges: list[float]  # rising: the lowest score of each bin but the first
    chances: list[float]  # of a row in each bin being of the column's class
    shares: list[float]  # of the reference's rows


def balanced_cuts(negatives: Array, positives: Array, n_bins: int) -> Array:
    """Where each wide bin starts among narrow ones. Both classes get half, however rare one is."""
    mass = np.cumsum(sum(side / (side.sum() or 1) for side in (negatives, positives)))
    if len(mass) <= n_bins:
        return np.arange(len(mass))
    ends = mass.searchsorted(np.arange(1, n_bins) * mass[-1] / n_bins) + 1
    return np.unique(np.append(0, ends[ends < len(mass)]))


def isotonic(hits: Array, trials: Array) -> Array:
    """The rising shares that fit best, by pooling neighbours that are out of order."""
    pools: list[list[float]] = []
    for pool in zip(hits.tolist(), trials.tolist(), [1] * len(hits), strict=True):
        pools.append([*pool])
        while len(pools) > 1 and pools[-2][0] * pools[-1][1] > pools[-1][0] * pools[-2][1]:
            pools[-2:] = [[a + b for a, b in zip(*pools[-2:], strict=True)]]
    sums = np.array(pools)
    return np.repeat(sums[:, 0] / sums[:, 1], sums[:, 2].astype(int))


def kolmogorov(distance: float, n_rows: float, n_others: float) -> float:
    """The chance of two samples of one distribution lying this far apart, if both are large."""
    scaled = distance**2 * n_rows * n_others / (n_rows + n_others)
    if scaled < 0.04:
        return 1.0
    return min(1.0, 2 * sum((-1) ** (k - 1) * math.exp(-2 * k * k * scaled) for k in range(1, 40)))
