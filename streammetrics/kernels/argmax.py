"""The winning column of each row of scores."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel

# NumPy's argmax has SIMD loops but a high cost per row; it wins from about this width.
_WIDE = 32


@kernel
def _narrow_argmax(scores: Array, winners: Array) -> None:
    for row in range(len(scores)):
        best, winner, has_nan = scores[row, 0], 0, False
        for column in range(scores.shape[1]):
            score = scores[row, column]
            winner = column if score > best else winner
            best = score if score > best else best
            has_nan |= score != score
        winners[row] = -1 if has_nan else winner


def argmax(scores: Array) -> Array:
    """The first column with the highest score, or -1 for a row that holds a NaN."""
    if scores.shape[1] < _WIDE:
        narrow = np.empty(len(scores), np.int8)
        _narrow_argmax(frozen(scores), narrow)
        return narrow
    winners: Array = scores.argmax(axis=1)  # a NaN wins
    winners[np.isnan(scores[np.arange(len(scores)), winners])] = -1
    return winners
