"""The winning class of scores of any shape, layout and precision, read where they lie.

Floats are compared by their bits, so one kernel also serves half precision, which Numba lacks.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, kernel
from streammetrics.kernels.table import Cells
from streammetrics.kernels.threads import shares, spread

INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0xFF << 23, "float64": 0x7FF << 52}
_BLOCK = 2048  # rows whose running maximum stays in the nearest cache
_TILE = 128  # rows whose scores do
_WIDE = 64  # classes
_THREAD_SCORES = 1 << 19


class Strided(NamedTuple):
    """Rows of scores, in runs of evenly spaced ones. Places and steps count items of `bits`."""

    bits: Array
    starts: Array  # of the runs
    length: int  # of a run
    row_step: int
    class_step: int
    width: int
    infinity: int

    @classmethod
    def of(cls, bits: Array, infinity: int) -> Self:
        """`bits` are floats viewed as signed integers, with the classes along the last axis."""
        if any(stride < 0 or stride % bits.itemsize for stride in bits.strides):
            bits = bits.copy()
        *axes, (width, class_step) = (
            (size, stride // bits.itemsize)
            for size, stride in zip(bits.shape, bits.strides, strict=True)
        )
        axes = [axis for axis in axes if axis[0] > 1] or [(1, 0)]
        length, row_step = axes.pop()
        while axes and axes[-1][1] == length * row_step:
            length *= axes.pop()[0]
        starts = np.zeros(1, np.int64)
        for size, step in axes:
            starts = np.add.outer(starts, step * np.arange(size)).ravel()
        extent = starts[-1] + (length - 1) * row_step + (width - 1) * class_step + 1
        flat = as_strided(bits, (extent,), (bits.itemsize,), writeable=False)
        return cls(flat, starts, length, row_step, class_step, width, infinity)


@inline
def _key(bits: Array, place: int, infinity: int) -> int:
    """An integer that orders as the float does. Both zeros are equal, and NaN beats infinity."""
    narrow = bits.dtype.type  # Numba would widen each step to 64 bits, which fill fewer lanes
    value = bits[np.uint64(place)]
    size: int = narrow(value & np.iinfo(bits.dtype).max)
    return narrow(-size) if (value < 0) & (size <= infinity) else size


@inline
def _by_class(
    scores: Strided, bits: Array, start: int, step: int, n: int, best: Array, winners: Array
) -> None:
    """For rows that lie side by side, as pixels do: a running maximum of many at once."""
    infinity = bits.dtype.type(scores.infinity)
    best[:n] = np.iinfo(bits.dtype).min
    for column in range(scores.width):
        plane, number = start + column * step, np.int32(column)
        for row in range(n):
            key, top = _key(bits, plane + row, infinity), best[row]
            winners[row] = number if key > top else winners[row]
            best[row] = max(key, top)


@inline
def _turn(scores: Strided, start: int, n: int, tile: Array) -> None:
    """Lay a few rows side by side. Comparing them in place would take a branch per score."""
    for column in range(scores.width):
        source, target = start + column * scores.class_step, column * _TILE
        for row in range(n):
            tile[np.uint64(target + row)] = scores.bits[np.uint64(source + row * scores.row_step)]


@inline
def _by_row(scores: Strided, start: int, n: int, best: Array, winners: Array) -> None:
    """For many classes that lie side by side: find the maximum, and then its place."""
    bits, infinity = scores.bits, scores.bits.dtype.type(scores.infinity)
    for row in range(n):
        first, winner = start + row * scores.row_step, 0
        top = _key(bits, first, infinity)
        for column in range(scores.width):
            top = max(top, _key(bits, first + column, infinity))
        while _key(bits, first + winner, infinity) != top:
            winner += 1
        best[row], winners[row] = top, winner


@kernel
def _scan(
    scores: Strided, first: int, last: int, true: Array | None, ignored: int | None, out: Array
) -> bool:
    """Write each row's winner to `out` or, given the truth, count the pair there.

    Counting gives up at a NaN, or at a truth that is no column.
    """
    best, winners = np.empty(_BLOCK, scores.bits.dtype), np.empty(_BLOCK, np.int32)
    row, step, width = first, scores.row_step, np.uint64(scores.width)
    is_wide = scores.width >= _WIDE and scores.class_step == 1
    tile = np.empty(0 if step == 1 or is_wide else scores.width * _TILE, scores.bits.dtype)
    while row < last:
        run, within = divmod(row, scores.length)
        n = min(_BLOCK if step == 1 else _TILE, scores.length - within, last - row)
        start = scores.starts[run] + within * step
        if step == 1:
            _by_class(scores, scores.bits, start, scores.class_step, n, best, winners)
        elif is_wide:
            _by_row(scores, start, n, best, winners)
        else:
            _turn(scores, start, n, tile)
            _by_class(scores, tile, 0, _TILE, n, best, winners)
        for i in range(n):
            if true is None:
                out[row - first + i] = -1 if best[i] > scores.infinity else winners[i]
            elif ignored is None or true[np.uint64(row + i)] != ignored:
                label = np.uint64(np.int64(true[np.uint64(row + i)]))
                if label >= width or best[i] > scores.infinity:
                    return False
                out[label * width + np.uint32(winners[i])] += 1
        row += n
    return True


def winners(scores: Strided, rows: range) -> Array:
    """The first class with the highest score, or -1 for a row that holds a NaN."""
    found = np.empty(len(rows), np.int32)

    def scan(share: range) -> None:
        mine = rows[share.start : share.stop]
        _scan(scores, mine.start, mine.stop, None, None, found[share.start : share.stop])

    spread(scan, shares(len(rows), _THREAD_SCORES // scores.width + 1))
    return found


def count_winners(scores: Strided, true: Array, ignored: int | None) -> Cells | None:
    """The (true, winning) columns of all rows, or None if one needs a closer look."""
    true = frozen(true)

    def count(share: range) -> Array | None:
        table = np.zeros(scores.width**2, np.int64)
        return table if _scan(scores, share.start, share.stop, true, ignored, table) else None

    found = spread(count, shares(len(true), _THREAD_SCORES // scores.width + 1))
    if len(tables := [table for table in found if table is not None]) < len(found):
        return None
    (places,) = (total := sum(tables[1:], tables[0])).nonzero()
    return Cells(np.divmod(places, scores.width), total[places])
