"""Confusion matrices with one side's mix of rows and the other side's answers."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel


@kernel
def _remix(
    starts: Array, pairs: Array, amounts: Array, totals: Array, sizes: Array, matrices: Array
) -> None:
    for draw in range(len(amounts)):
        for stratum in range(len(starts) - 1):
            for side in range(2):
                source = side if totals[draw, side, stratum] > 0 else 1 - side
                scale, size = 1 / totals[draw, source, stratum], sizes[draw, stratum]
                for cell in range(starts[stratum], starts[stratum + 1]):
                    share, pair = amounts[draw, source, cell] * scale, pairs[cell]
                    for mix in range(4):
                        matrices[draw, side, pair, mix] += size[mix] * share


def remix(
    starts: Array, pairs: Array, n_pairs: int, amounts: Array, totals: Array, sizes: Array
) -> Array:
    """Scale each stratum to each of four sizes, and pool the strata, for both sides of each draw.

    `amounts` is by draw, side and cell, `totals` by draw, side and stratum, and `sizes` by draw,
    stratum and mix. The result is by draw, side, pair and mix. A side that lacks a stratum takes
    the other side's answers.
    """
    matrices = np.zeros((len(amounts), 2, n_pairs, 4))
    _remix(frozen(starts), frozen(pairs), frozen(amounts), frozen(totals), frozen(sizes), matrices)
    return matrices
