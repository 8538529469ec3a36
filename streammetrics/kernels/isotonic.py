"""Isotonic regression, by pooling adjacent violators."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel


@kernel
def _fit(hits: Array, trials: Array, sums: Array, ends: Array, fitted: Array) -> None:
    for row in range(len(hits)):
        top = -1
        for place in range(len(trials)):
            above, below = hits[row, place], trials[place]
            while top >= 0 and sums[top, 0] * below > above * sums[top, 1]:
                above, below, top = above + sums[top, 0], below + sums[top, 1], top - 1
            top += 1
            sums[top, 0], sums[top, 1], ends[top] = above, below, place
        for place in range(len(trials) - 1, -1, -1):
            if top and place == ends[top - 1]:
                top -= 1
            fitted[row, place] = sums[top, 0] / sums[top, 1]


def isotonic(hits: Array, trials: Array) -> Array:
    """Return the rising shares of the `trials` that best fit each row of `hits`."""
    fitted, size = np.empty(hits.shape), len(trials)
    _fit(frozen(hits), frozen(trials), np.empty((size, 2)), np.empty(size, np.intp), fitted)
    return fitted
