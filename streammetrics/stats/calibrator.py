"""From a reference's scores to the chance that each is right, and how far later scores moved."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.isotonic import isotonic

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


def smooth_chances(scale: Scale, n_rows: float) -> Array:
    """Return chances to resample from: a line through the middles of the fit's steps.

    The bootstrap fails on the steps themselves (Sen, Banerjee and Woodroofe, 2010). A step with no
    hit, or no miss, gets half of one, so that it does not seem certain.
    """
    rows = np.array(scale.shares) * n_rows
    steps, pools = np.unique(scale.chances, return_inverse=True)
    sizes = np.bincount(pools, rows)
    least = 0.5 / (sizes + 1)
    steps = np.where(steps * (1 - steps) > 0, steps, steps.clip(least, 1 - least))
    # On the scale of bins, since the steps of a rare class differ widely in their rows.
    places = np.arange(len(rows))
    return np.asarray(np.interp(places, np.bincount(pools, rows * places) / sizes, steps))


def refitted(chances: Array, rows: Array, n_draws: int, random: np.random.Generator) -> Array:
    """Return the fits to `n_draws` other references, with these chances and rows in their bins."""
    whole = np.maximum(rows.round(), 1)
    noise = random.binomial(whole.astype(np.int64), chances, (n_draws, len(rows))) - whole * chances
    return isotonic(rows * chances + noise * np.sqrt(rows / whole), rows).clip(0, 1)


def kolmogorov(distance: float, n_rows: float, n_others: float) -> float:
    """The chance of two samples of one distribution lying this far apart, if both are large."""
    scaled = distance**2 * n_rows * n_others / (n_rows + n_others)
    if scaled < 0.04:
        return 1.0
    return min(1.0, 2 * sum((-1) ** (k - 1) * math.exp(-2 * k * k * scaled) for k in range(1, 40)))
