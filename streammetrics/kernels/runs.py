"""Running sums that start again in each run of a vector."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import tiered_kernel


@tiered_kernel
def _accumulate(values: Array, bounds: Array, sums: Array) -> None:
    for run in range(len(bounds) - 1):
        total = values.dtype.type(0)
        for i in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            sums[i] = total = total + values[i]


def run_bounds(keys: Array) -> Array:
    """Return where each run of equal keys starts, and then where the last one ends."""
    changes = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return np.concatenate([[0], changes, [len(keys)]]) if len(keys) else np.zeros(1, np.int64)


def running_sums(values: Array, bounds: Array) -> Array:
    """Return the cumulative sums within each run.

    Subtracting from one cumulative sum of all runs would lose a light run after a heavy one.
    """
    sums = np.empty(len(values), values.dtype)
    _accumulate(frozen(values), bounds, sums)
    return sums
