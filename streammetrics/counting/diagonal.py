"""Too many classes for a dense table: sum the diagonal, where most rows lie, and list the rest."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.counting.jit import kernel
from streammetrics.counting.table import Cells

_MAX_SPAN = 1 << 23
_LISTED = 1 << 19  # rows, or `_LISTED_PER_CLASS` if that is more, so memory follows the classes
_LISTED_PER_CLASS = 4


@kernel
def _split(true: Array, pred: Array, low: int, hits: Array, others: Array) -> int:
    """Return the number of rows that went to `others`, or -1 if they do not fit."""
    found = 0
    for row in range(len(true)):
        value = np.int64(true[row])
        place = np.uint64(value) - np.uint64(low)
        # With no branch to mispredict, many counters are fetched at once.
        is_hit = (value == np.int64(pred[row])) & (place < np.uint64(len(hits)))
        hits[place * np.uint64(is_hit)] += is_hit
        if found == len(others):
            return -1
        others[found] = row
        found += not is_hit
    return found


def tally_diagonal(true: Array, pred: Array, low: int, span: int) -> Cells | None:
    """Cells, some of them equal, for values that mostly lie in `span` places from `low`."""
    if span > min(_MAX_SPAN, len(true)):
        return None
    hits = np.zeros(span, np.int64)
    others = np.empty(min(len(true), max(_LISTED, _LISTED_PER_CLASS * span)) + 1, np.intp)
    if (found := _split(true, pred, low, hits, others)) < 0:
        return None
    (places,) = hits.nonzero()
    coords = (
        np.concatenate([places + low, column[others[:found]]], dtype=np.int64)
        for column in (true, pred)
    )
    return Cells(tuple(coords), np.concatenate([hits[places], np.ones(found, np.int64)]))
