"""`np.searchsorted` for a few edges and many scores.

An even grid over the edges says where each search starts, so that it mostly takes one step. Where
edges crowd into one cell of the grid, it is a binary search among those.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, kernel

_GRID = 4096  # cells


@inline
def _cell(score: float, low: float, scale: float) -> np.uint32:
    return np.uint32(min(max((score - low) * scale, 0.0), _GRID - 1.0))


@kernel
def _search(
    scores: Array, low: float, scale: float, starts: Array, reach: int, edges: Array, bins: Array
) -> None:
    for row in range(len(scores)):
        score, step = scores[row], np.uint64(reach)
        place = np.uint64(starts[_cell(score, low, scale)])
        while step:  # as often for every row, so no branch is mispredicted
            place += step * np.uint64(score >= edges[place + step - np.uint64(1)])
            step >>= np.uint64(1)
        bins[row] = place


class Edges(NamedTuple):
    """Under 256 rising numbers, ready to be searched."""

    low: float
    scale: float
    starts: Array  # the number of edges below each cell
    reach: int  # the first step of a search, from which it can pass all edges of a cell
    padded: Array  # with NaN, which no score reaches

    @classmethod
    def of(cls, edges: Sequence[float]) -> Self:
        values = np.array(edges, float)
        width = edges[-1] - edges[0] if len(edges) else 0
        low, scale = (float(edges[0]), _GRID / width) if 1e-300 < width < 1e300 else (0.0, 0.0)
        cells = ((values - low) * scale).clip(0, _GRID - 1).astype(np.intp)  # as in `_cell`
        starts = cells.searchsorted(np.arange(_GRID)).astype(np.uint8)
        reach = 1 << int(np.bincount(cells).max(initial=0)).bit_length() >> 1
        return cls(low, scale, starts, reach, np.append(values, np.full(2 * reach, np.nan)))

    def bins(self, scores: Array) -> Array:
        """How many edges each finite score reaches."""
        bins = np.empty(len(scores), np.uint8)
        _search(frozen(scores), *self, bins)
        return bins
