"""Kernels that compare a true and a predicted set of labels per row."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel

TP, FN, FP = 0, 1, 2  # the outcomes of a label, as states store them
_BLOCK = 255  # rows that a byte can count


@kernel
def _compare_dense(true: Array, pred: Array, by_row: Array, by_label: Array) -> None:
    n_rows, width = true.shape
    # Byte counters, so that one instruction adds many labels; they are emptied before they wrap.
    both = np.empty(width, np.uint8)
    in_true, in_pred = both.copy(), both.copy()
    for start in range(0, n_rows, _BLOCK):
        both[:], in_true[:], in_pred[:] = 0, 0, 0
        for row in range(start, min(start + _BLOCK, n_rows)):
            n_both = n_true = n_pred = np.int32(0)
            for label in range(width):
                t, p = np.uint8(true[row, label] != 0), np.uint8(pred[row, label] != 0)
                both[label] += t & p
                in_true[label] += t
                in_pred[label] += p
                n_both, n_true = np.int32(n_both + (t & p)), np.int32(n_true + t)
                n_pred = np.int32(n_pred + p)
            by_row[TP, row] = n_both
            by_row[FN, row], by_row[FP, row] = n_true - n_both, n_pred - n_both
        for label in range(width):
            by_label[label, TP] += both[label]
            by_label[label, FN] += in_true[label] - both[label]
            by_label[label, FP] += in_pred[label] - both[label]


def compare_dense(true: Array, pred: Array) -> tuple[Array, Array]:
    """Count each outcome in two boolean matrices: shaped (outcome, row) and (label, outcome)."""
    by_row = np.empty((3, len(true)), np.int32)
    by_label = np.zeros((true.shape[1], 3), np.int64)
    _compare_dense(frozen(true).view(np.uint8), frozen(pred).view(np.uint8), by_row, by_label)
    return by_row, by_label


@kernel
def _compare_sparse(
    true_ends: Array,
    true: Array,
    pred_ends: Array,
    pred: Array,
    seen: Array,
    by_row: Array,
    items: Array,
) -> int:
    found = 0
    for row in range(len(true_ends) - 1):
        # Stamps that are new for each row spare clearing `seen`, and make repeats harmless.
        wanted, done = 2 * row + 1, 2 * row + 2
        for label in true[true_ends[row] : true_ends[row + 1]]:
            seen[label] = wanted
        for side in range(2):
            labels, ends = (pred, pred_ends) if side == 0 else (true, true_ends)
            for label in labels[ends[row] : ends[row + 1]]:
                if seen[label] != done:
                    outcome = FN if side else TP if seen[label] == wanted else FP
                    seen[label] = done
                    by_row[outcome, row] += 1
                    items[0, found], items[1, found], items[2, found] = row, label, outcome
                    found += 1
    return found


def compare_sparse(
    true: tuple[Array, Array], pred: tuple[Array, Array], size: int
) -> tuple[Array, Array]:
    """Compare sets given as offsets and codes below `size`.

    Returns counts shaped (outcome, row), and the row, label and outcome of each label in a row.
    """
    arrays = [
        frozen(array.astype(dtype, copy=False))
        for array, dtype in zip((*true, *pred), (np.int64, np.int32) * 2, strict=True)
    ]
    by_row = np.zeros((3, len(true[0]) - 1), np.int32)
    items = np.empty((3, len(true[1]) + len(pred[1])), np.int32)
    seen = np.zeros(size, np.int32)
    found = _compare_sparse(arrays[0], arrays[1], arrays[2], arrays[3], seen, by_row, items)
    return by_row, items[:, :found]
