"""Two columns of zeros and ones need no scatter: three sums make the whole table."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.counting.jit import kernel
from streammetrics.counting.table import Cells
from streammetrics.counting.threads import shares, spread

_LEAST_ROWS = 1 << 12
_THREAD_WORDS = 1 << 17


@kernel
def _sum_words(true: Array, pred: Array, sums: Array) -> bool:
    """Add up true, pred and both, eight rows to a word. False if a byte is neither 0 nor 1."""
    ones, odd = np.uint64(0x0101010101010101), np.uint64(0x00FF00FF00FF00FF)
    n, block = np.uint64(len(true)), np.uint64(240)  # each byte of a sum takes 255 additions
    seen = np.uint64(0)
    for start in range(np.uint64(0), n, block):
        n_true = n_pred = n_both = np.uint64(0)
        for i in range(start, min(start + block, n)):
            n_true += true[i]
            n_pred += pred[i]
            n_both += true[i] & pred[i]
            seen |= true[i] | pred[i]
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
        mine = slice(8 * share.start, 8 * share.stop)
        fits = _sum_words(true[mine].view(np.uint64), pred[mine].view(np.uint64), sums)
        return sums if fits else None

    whole = len(true) // 8 * 8
    pieces = shares(whole // 8, _THREAD_WORDS)
    parts = [part for part in spread(count, pieces) if part is not None]
    rest = list(zip(true[whole:].tolist(), pred[whole:].tolist(), strict=True))
    if len(parts) < len(pieces) or any((t | p) >> 1 for t, p in rest):
        return None
    n_true, n_pred, n_both = sum(parts[1:], parts[0]).tolist()
    rows = np.array([whole - n_true - n_pred + n_both, n_pred - n_both, n_true - n_both, n_both])
    for t, p in rest:
        rows[2 * t + p] += 1
    (places,) = rows.nonzero()
    return Cells((places >> 1, places & 1), rows[places])
