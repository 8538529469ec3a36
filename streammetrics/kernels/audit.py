"""Kernels for rows of which few have a truth. That is a float, and NaN in the other rows."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel
from streammetrics.kernels.prefetch import prefetch
from streammetrics.kernels.threads import shares, spread

_BLOCK = 32
_AHEAD = 256  # rows between the one that is read and the one that is fetched
_THREAD_ROWS = 1 << 17


@kernel
def _list_present(values: Array, rows: Array) -> int:
    n, block, found = np.uint64(len(values)), np.uint64(_BLOCK), 0
    for start in range(np.uint64(0), n, block):
        if start + block <= n:
            for line in range(np.uint64(0), block, np.uint64(8)):
                prefetch(values, start + line + np.uint64(_AHEAD))
            n_present = 0
            for i in range(block):  # free of branches, so that it vectorizes
                n_present += values[start + i] == values[start + i]
            if not n_present:
                continue
        for row in range(start, min(start + block, n)):
            rows[found] = row
            found += values[row] == values[row]
    return found


def present_rows(values: Array) -> Array:
    """Return the places of the floats that are not NaN."""
    values = frozen(values)

    def search(share: range) -> Array:
        rows = np.empty(len(share), np.intp)  # of which only the pages in use take memory
        return rows[: _list_present(values[share.start : share.stop], rows)] + share.start

    return np.concatenate(spread(search, shares(len(values), _THREAD_ROWS)))


@kernel
def count_audited(
    true: Array,
    pred: Array,
    judge: Array | None,
    groups: Array | None,
    lookup: Array,
    every: Array,
    labelled: Array,
) -> bool:
    """Count rows in an audit's two dense tables, or none if some label has no place in them.

    `groups` are the codes of the rows' keys, with -1 for a new one.
    As `count_plain` does, it counts as it goes, and goes over the same rows again to undo that.
    """
    last, has_judge = np.uint64(len(lookup) - 1), 0 if judge is None else 1
    if has_judge >= every.shape[3]:
        return False
    n_pred, n_judge = np.uint64(every.shape[1]), np.uint64(every.shape[2])
    room = labelled.shape
    for step in (1, -1):
        fits = True
        for row in range(np.uint64(len(true))):
            p = j = lookup[min(np.uint64(np.int64(pred[row])), last)]
            if judge is not None:
                j = lookup[min(np.uint64(np.int64(judge[row])), last)]
            g = 0 if groups is None else groups[row] + 1
            if p >= n_pred or j >= n_judge or (groups is not None and not 0 < g < len(every)):
                fits = False
                break
            value = true[row]
            if value == value:
                t = lookup[last]
                if 0 <= value < last and value == np.floor(value):
                    t = lookup[np.int64(value)]
                has_room = g < room[0] and p < room[1] and j < room[2] and has_judge < room[3]
                if not has_room or t >= room[5]:
                    fits = False
                    break
                labelled[g, p, j, has_judge, 0, t] += step
            every[g, p, j, has_judge, 0] += step
        if fits:
            break
    return fits
