"""Runs of equal keys in a vector: their bounds, their rows and running sums within them."""

import itertools
from collections.abc import Iterator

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
    is_bound = np.ones(len(keys) + 1, bool)
    is_bound[1:-1] = keys[1:] != keys[:-1]
    return is_bound.nonzero()[0]


def rows_by_key(keys: Array, n_keys: int) -> Iterator[tuple[int, Array | slice]]:
    """Yield each key that occurs, with its rows in order. Keys lie from 0 to under `n_keys`."""
    order = None
    if (keys[1:] < keys[:-1]).any():
        narrow = keys.astype(np.min_scalar_type(n_keys))  # which NumPy sorts by radix
        keys = keys[order := np.argsort(narrow, kind="stable")]
    starts = keys.searchsorted(np.arange(n_keys + 1, dtype=keys.dtype)).tolist()
    for key, (start, stop) in enumerate(itertools.pairwise(starts)):
        if start < stop:
            yield key, slice(start, stop) if order is None else order[start:stop]


def running_sums(values: Array, bounds: Array) -> Array:
    """Return the cumulative sums within each run.

    Subtracting from one cumulative sum of all runs would lose a light run after a heavy one.
    """
    sums = np.empty(len(values), values.dtype)
    _accumulate(frozen(values), bounds, sums)
    return sums
