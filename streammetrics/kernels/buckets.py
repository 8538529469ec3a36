"""Whole numbers to buckets, by a hash that is the same in every process and every release."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, kernel, numpy_suffices, with_array_helpers
from streammetrics.kernels.threads import shares, spread

N_BUCKETS = 64
_THREAD_ROWS = 1 << 17


@inline
def _bucket(number: int | Array) -> np.uint64:
    """The top six bits of SplitMix64. A product alone would space consecutive IDs evenly."""
    mixed = np.uint64(np.int64(number)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return mixed >> np.uint64(58)


@kernel
def _hash(numbers: Array, buckets: Array) -> None:
    for row in range(len(numbers)):
        buckets[row] = _bucket(numbers[row])


@with_array_helpers
def _hash_in_numpy(numbers: Array) -> Array:
    return np.asarray(_bucket(numbers), np.uint8)


def hashed(numbers: Array) -> Array:
    if numpy_suffices(len(numbers)):
        return _hash_in_numpy(numbers)
    numbers, buckets = frozen(numbers), np.empty(len(numbers), np.uint8)
    parts = [slice(rows.start, rows.stop) for rows in shares(len(numbers), _THREAD_ROWS)]
    spread(lambda part: _hash(numbers[part], buckets[part]), parts)
    return buckets
