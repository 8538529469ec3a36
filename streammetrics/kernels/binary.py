"""Two columns of zeros and ones need no scatter: three sums make the whole table."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.jit import kernel
from streammetrics.kernels.table import Cells
from streammetrics.kernels.threads import shares, spread

_WORDS = 224  # to a block: whole vectors, and under the 255 additions that a byte of a sum takes
_BLOCK = 8 * _WORDS  # rows
_LEAST_ROWS = 1 << 12
_THREAD_BLOCKS = 1 << 9


@kernel
def _sum_words(true: Array, pred: Array, sums: Array) -> bool:
    """Add up true, pred and both, eight rows to a word. False if a byte is neither 0 nor 1."""
    ones, odd = np.uint64(0x0101010101010101), np.uint64(0x00FF00FF00FF00FF)
    n, block = np.uint64(len(true)), np.uint64(_WORDS)
    seen = np.uint64(0)
    for start in range(np.uint64(0), n, block):
        n_true = n_pred = n_both = np.uint64(0)
        for i in range(block):  # a constant length, so that it unrolls
            t, p = true[start + i], pred[start + i]
            n_true, n_pred, n_both, seen = n_true + t, n_pred + p, n_both + (t & p), seen | t | p
        for place, word in enumerate((n_true, n_pred, n_both)):
            pairs = (word & odd) + (word >> np.uint64(8) & odd)
            sums[place] += np.int64(pairs * np.uint64(0x0001000100010001) >> np.uint64(48))
    return not seen & ~ones


def tally_binary(true: Array, pred: Array) -> Cells | None:
    """The four cells of two long columns of bytes, or None if this path does not suit them."""
    if not true.itemsize == pred.itemsize == 1 or len(true) < _LEAST_ROWS:
        return None

    def count(share: range) -> Array | None:
        sums = np.zeros(3, np.int64)
        mine = slice(_BLOCK * share.start, _BLOCK * share.stop)
        fits = _sum_words(true[mine].view(np.uint64), pred[mine].view(np.uint64), sums)
        return sums if fits else None

    whole = len(true) // _BLOCK * _BLOCK
    all_shares = shares(whole // _BLOCK, _THREAD_BLOCKS)
    parts = [part for part in spread(count, all_shares) if part is not None]
    t, p = true[whole:].view(np.uint8), pred[whole:].view(np.uint8)
    if len(parts) < len(all_shares) or np.count_nonzero((t | p) >> 1):
        return None
    n_true, n_pred, n_both = sum(parts, np.array([*map(np.count_nonzero, (t, p, t & p))])).tolist()
    neither = len(true) - n_true - n_pred + n_both
    rows = np.array([neither, n_pred - n_both, n_true - n_both, n_both])
    (places,) = rows.nonzero()
    return Cells((places >> 1, places & 1), rows[places])
