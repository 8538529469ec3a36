"""The hot path: sum integer columns into cells, in scratch tables, on several threads.

A cell's number is made of bit fields, so no multiplication is needed:

    | true XOR pred | third | fourth | true | lane |

Correct predictions have a top field of zero, which packs the busy diagonal into a few cache
lines. Small tables are kept in four interleaved lanes, so that a run of equal rows does not wait
on one counter. In large ones a counter is one byte, so that a million of them stay near the core,
and a second table counts the times that it wrapped.
"""

from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.binary import tally_binary
from streammetrics.kernels.diagonal import tally_diagonal
from streammetrics.kernels.jit import inline, kernel, numpy_suffices
from streammetrics.kernels.prefetch import prefetch
from streammetrics.kernels.table import Cells
from streammetrics.kernels.threads import shares, spread

_BLOCK = 64
_AHEAD = 256  # rows between the one that is counted and the one that is fetched
_MAX_BITS = 22
_SMALL_CELLS = 1 << 12
_THREAD_ROWS = 1 << 17
_SAMPLE = 512


@inline
def _offset(value: int, low: int) -> np.uint64:
    # Unsigned, so that values below `low` are out of range too.
    return np.uint64(np.int64(value)) - np.uint64(low)


@kernel
def _count(
    true: Array,
    pred: Array,
    third: Array | None,
    fourth: Array | None,
    weights: Array | None,
    lows: Array,
    bits: Array,
    counters: Array,
    wraps: Array | None,
    sums: Array,
) -> bool:
    """Count a block of rows or more; give up at a bad weight or a value out of range."""
    cells = np.empty(_BLOCK, np.uint32)
    low, third_low, fourth_low = lows[0], lows[1], lows[2]
    # Masked, so that the compiler knows that they may be done on eight 32-bit cells at once.
    width, third_width = bits[0] & np.uint64(31), bits[1] & np.uint64(31)
    fourth_width, lane_width = bits[2] & np.uint64(31), bits[3] & np.uint64(31)
    lanes = (np.uint64(1) << lane_width) - np.uint64(1)

    n, block = np.uint64(len(true)), np.uint64(_BLOCK)
    for first in range(np.uint64(0), n, block):
        start: Any = min(first, n - block)  # the last block overlaps, so that all are as long
        pairs = thirds = fourths = bad_weights = np.uint64(0)
        for i in range(block):  # free of branches, so that it vectorizes
            t, p = _offset(true[start + i], low), _offset(pred[start + i], low)
            pairs |= t | p
            cell = t ^ p
            if third is not None:
                x = _offset(third[start + i], third_low)
                thirds |= x
                cell = cell << third_width | x
            if fourth is not None:
                x = _offset(fourth[start + i], fourth_low)
                fourths |= x
                cell = cell << fourth_width | x
            if weights is not None:
                weight = weights[start + i]
                bad_weights |= np.uint64(not (weight >= 0) & (weight < np.inf))
            cells[i] = (cell << width | t) << lane_width | i & lanes
        if pairs >> width | thirds >> third_width | fourths >> fourth_width | bad_weights:
            return False
        if start < first:
            for i in range(first - start, block):
                _increment(counters, wraps, cells[i])
        else:
            for eighth in range(np.uint64(0), block, np.uint64(8)):
                prefetch(true, start + eighth + np.uint64(_AHEAD))
                prefetch(pred, start + eighth + np.uint64(_AHEAD))
                if third is not None:
                    prefetch(third, start + eighth + np.uint64(_AHEAD))
                if weights is not None:
                    prefetch(weights, start + eighth + np.uint64(_AHEAD))
                for step in range(8):  # a constant length, so that it unrolls
                    _increment(counters, wraps, cells[eighth + np.uint64(step)])
        if weights is not None:
            for i in range(first - start, block):
                sums[cells[i]] += weights[start + i]
    return True


@inline
def _increment(counters: Array, wraps: Array | None, cell: np.uint64) -> None:
    counters[cell] += 1
    if wraps is not None and not counters[cell]:
        wraps[cell] += 1


@kernel
def _collect(
    counters: Array,
    wraps: Array | None,
    sums: Array,
    bits: Array,
    coords: Array,
    rows: Array,
    to: Array,
) -> int:
    """List the occupied cells of scratch tables shaped (thread, cell, lane); return how many."""
    width, third_width, fourth_width = np.int64(bits[0]), np.int64(bits[1]), np.int64(bits[2])
    found = 0
    for cell in range(counters.shape[1]):
        n_rows, weight = 0, 0.0
        for thread in range(len(counters)):
            for lane in range(counters.shape[2]):
                n_rows += counters[thread, cell, lane]
                if wraps is not None:
                    n_rows += 256 * np.int64(wraps[thread, cell, lane])
                if len(to):
                    weight += sums[thread, cell, lane]
        if n_rows:
            true, rest = cell & (1 << width) - 1, cell >> width
            coords[0, found] = true
            coords[1, found] = true ^ rest >> fourth_width + third_width
            if len(coords) > 2:
                coords[2, found] = rest >> fourth_width & (1 << third_width) - 1
            if len(coords) > 3:
                coords[3, found] = rest & (1 << fourth_width) - 1
            rows[found] = n_rows
            if len(to):
                to[found] = weight
            found += 1
    return found


class _Layout(NamedTuple):
    """The lowest value and the bit width of the pair, then of the third and fourth column."""

    lows: list[int]
    bits: list[int]

    @property
    def n_cells(self) -> int:
        return 1 << self.bits[0] + sum(self.bits)

    def values(self, offsets: Array) -> tuple[Array, ...]:
        """Return the columns that lie so far above their lowest values."""
        axes = zip(offsets, (self.lows[0], *self.lows), strict=False)
        return tuple(axis + np.int64(low) if low else axis for axis, low in axes)


def tally(columns: list[Array], weights: Array | None) -> Cells | None:
    """Sum two to four integer columns, of which the first two mostly agree.

    Returns None if they are too short or span too wide a range for this to pay, or if a weight is
    negative or not finite.
    """
    if (n := len(columns[0])) < _BLOCK:
        return None
    columns = [frozen(column) for column in columns]
    weights = None if weights is None else frozen(weights)
    # A sample nearly always finds the range, so discovering labels costs no pass of its own.
    for step in (max(1, n // _SAMPLE), 1):
        layout = _measure([column[::-step] if step > 1 else column for column in columns])
        if layout.n_cells > min(1 << _MAX_BITS, max(1024, 2 * n)):
            if weights is not None or len(columns) > 2:
                return None
            return tally_diagonal(columns[0], columns[1], layout.lows[0], 1 << layout.bits[0])
        binary = weights is None and layout == ([0, 0, 0], [1, 0, 0])
        if weights is None and numpy_suffices(n):  # It would add weights in another order.
            cells = _scatter_in_numpy(columns, layout)
        else:
            cells = (binary and tally_binary(*columns)) or _scatter(columns, weights, layout)
        if cells:
            return cells
    return None


def _measure(columns: list[Array]) -> _Layout:
    ranges = [(int(column.min()), int(column.max())) for column in columns]
    pair = min(ranges[0][0], ranges[1][0]), max(ranges[0][1], ranges[1][1])
    lows, bits = [0, 0, 0], [0, 0, 0]
    for field, (low, high) in enumerate([pair, *ranges[2:]]):
        bits[field] = max(1, (high - low).bit_length())
        # Start at zero where that is free, in case the sample missed the lowest values.
        from_zero = low >= 0 and high < 1 << bits[field]
        lows[field] = 0 if from_zero else min(low, 2**63 - (1 << bits[field]))
    return _Layout(lows, bits)


def _scatter(columns: list[Array], weights: Array | None, layout: _Layout) -> Cells | None:
    n = len(columns[0])
    small = layout.n_cells <= _SMALL_CELLS
    lane_bits = 2 if small and n >= 1 << 14 else 0
    lows, bits = np.array(layout.lows), np.array([*layout.bits, lane_bits], np.uint64)
    parts = shares(n, max(_THREAD_ROWS, layout.n_cells))
    size = layout.n_cells << lane_bits
    padded = size + 4096 * (len(parts) > 1)  # cores fetch ahead up to a page from each other
    counters = np.zeros((len(parts), padded), np.int64 if small else np.uint8)
    wraps = None if small else np.zeros((len(parts), padded), np.uint32)
    sums = np.zeros((len(parts), 0 if weights is None else padded))
    given = [*columns, *[None] * (4 - len(columns)), weights]

    def count(thread: int) -> bool:
        mine = slice(parts[thread].start, parts[thread].stop)
        part: list[Any] = [None if column is None else column[mine] for column in given]
        scratch = counters[thread], None if wraps is None else wraps[thread], sums[thread]
        return _count(part[0], part[1], part[2], part[3], part[4], lows, bits, *scratch)

    if not all(spread(count, range(len(parts)))):
        return None
    room = min(n, layout.n_cells)
    coords, rows = np.empty((len(columns), room), np.int32), np.empty(room, np.int64)
    totals = np.empty(0 if weights is None else room)
    by_lane = (len(parts), -1, 1 << lane_bits)
    found = _collect(
        counters.reshape(by_lane),
        wraps if wraps is None else wraps[..., None],
        sums.reshape(by_lane),
        bits,
        coords,
        rows,
        totals,
    )
    values = layout.values(coords[:, :found])
    return Cells(values, rows[:found], None if weights is None else totals[:found])


def _scatter_in_numpy(columns: list[Array], layout: _Layout) -> Cells | None:
    offsets, widths = list[Array](), [layout.bits[0], *layout.bits[: len(columns) - 1]]
    for column, low, width in zip(columns, (layout.lows[0], *layout.lows), widths, strict=False):
        if int(column.min()) < low or int(column.max()) - low >> width:
            return None
        offsets.append((column.astype(np.int64) - low if low else column).astype(np.int32))
    true, pred, *others = offsets
    cells: Array = true ^ pred
    widths = [*widths[1:], widths[0]]
    for field, width in zip([*others, true], widths[1:], strict=True):
        cells <<= width
        cells |= field
    (occupied,) = (rows := np.bincount(cells)).nonzero()
    differing, *rest, truths = np.unravel_index(occupied, [1 << width for width in widths])
    coords = np.array([truths, truths ^ differing, *rest], np.int32)
    return Cells(layout.values(coords), rows[occupied])
