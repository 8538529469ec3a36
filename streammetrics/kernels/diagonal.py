"""Too many classes for a dense table: sum the diagonal, where most rows lie, and list the rest."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.jit import kernel
from streammetrics.kernels.prefetch import prefetch
from streammetrics.kernels.table import Cells

_AHEAD = np.uint64(32)  # rows between the one that is counted and the one that is fetched
_MAX_SPAN = 1 << 23
_LISTED = 1 << 19  # rows, or `_LISTED_PER_CLASS` if that is more, so memory follows the classes
_LISTED_PER_CLASS = 4


@kernel
def _split(true: Array, pred: Array, low: int, hits: Array, others: Array, start: int) -> int:
    """List other pairs from `start` on. Returns where they end, or -1 if they do not fit."""
    end, n, one = np.uint64(start), np.uint64(len(true)), np.uint64(1)
    last = np.uint64(len(hits)) - one
    for row in range(n):
        prefetch(hits, np.uint64(np.int64(true[min(row + _AHEAD, n - one)])) - np.uint64(low))
        t, p = np.int64(true[row]), np.int64(pred[row])
        place = np.uint64(t) - np.uint64(low)
        is_hit = (t == p) & (place <= last)
        hits[min(place, last)] += is_hit  # with no branch to mispredict
        if end == np.uint64(others.shape[1]):
            return -1
        others[0, end], others[1, end] = t, p
        end += np.uint64(not is_hit)
    return np.int64(end)  # type: ignore[return-value]


def tally_diagonal(true: Array, pred: Array, low: int, span: int) -> Cells | None:
    """Cells, some of them equal, for values that mostly lie in `span` places from `low`."""
    if span > min(_MAX_SPAN, len(true)):
        return None
    hits = np.zeros(span, np.int32 if len(true) < 2**31 else np.int64)
    room = min(len(true), max(_LISTED, _LISTED_PER_CLASS * span)) + 1
    coords = np.empty((2, span + room), np.int64)
    if (end := _split(true, pred, low, hits, coords, span)) < 0:
        return None
    (places,) = hits.nonzero()
    start = span - len(places)
    coords[:, start:span] = places + low  # first, so that new labels are met in order
    rows = np.ones(end - start, np.int64)
    rows[: len(places)] = hits[places]
    return Cells(tuple(coords[:, start:end]), rows)
