"""A histogram of scores whose bins depend on nothing but the set of scores.

A score becomes a 64-bit key of the same order, and a bin is a prefix of keys: the longest for
which a group's occupied bins fit `max_bins`. More scores can only shorten it, so neither chunking
nor the order of merges leaves a trace, and while the distinct scores fit, nothing is lost.

Cells are (group, shift, key), where the low `shift` bits of the key are zero. Their rows and
weights have two columns: negatives and positives.
"""

import copy
from typing import Self

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, tiered_kernel
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.sorting import runs_by_thread, sort_in_groups
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kernels.threads import spread
from streammetrics.undo import Undo

_HALF = int(np.float64(0.5).view(np.int64))
_LARGEST = int(np.finfo(np.float64).max.view(np.int64))
_BLOCK = 1 << 15
_HASH_FROM = 1 << 15  # rows; fewer are sorted as they are


@tiered_kernel
def _keys(scores: Array, logits: bool, shift: int, keys: Array) -> None:
    for row in range(len(scores)):
        score = np.float64(scores[row])
        if logits:
            bits = np.float64(abs(score)).view(np.int64)
            keys[row] = (bits if score >= 0 else -bits) >> shift
        else:  # mirrored around 0.5, so that scores near 1 are kept as finely as those near 0
            bits = np.float64(abs(min(score, 1 - score))).view(np.int64)
            # A negative score is one plus that number, which no float could hold.
            keys[row] = (bits if 0 <= score <= 0.5 else 2 * _HALF - bits) >> shift


def keys_of(scores: Array, logits: bool, shift: int = 0) -> Array:
    keys = np.empty(len(scores), np.int64)
    _keys(frozen(scores), logits, shift, keys)
    return keys


def scores_of(keys: Array, logits: bool) -> Array:
    """The lowest score whose key is at least each of these."""
    if logits:
        size = np.abs(keys.clip(-_LARGEST, _LARGEST)).view(np.float64)
        return np.asarray(np.copysign(size, keys))
    near: Array = np.minimum(keys, 2 * _HALF - keys).view(np.float64)
    far = 1 - near
    far = np.where(1 - far > near, np.nextafter(far, 1), far)
    return np.asarray(np.where(keys <= _HALF, near, far))


@inline
def _count_bins(keys: Array, shift: int) -> int:
    count, one = 1, np.uint64(1)
    for i in range(one, np.uint64(len(keys))):
        count += np.uint64(keys[i] ^ keys[i - one]) >> np.uint64(shift) != 0
    return count


@tiered_kernel
def _fit(bounds: Array, keys: Array, max_bins: int, shifts: Array, sizes: Array) -> None:
    """Raise the shift of each run of sorted keys until its bins fit, and count those."""
    for run in range(len(shifts)):
        mine, low, high = keys[bounds[run] : bounds[run + 1]], int(np.int64(shifts[run])), 63
        sizes[run] = _count_bins(mine, low)
        if sizes[run] > max_bins:
            while low < high:
                middle = (low + high) // 2
                fits = _count_bins(mine, middle) <= max_bins
                low, high = (low, middle) if fits else (middle + 1, high)
            shifts[run], sizes[run] = low, _count_bins(mine, low)


@tiered_kernel
def _add_runs(
    bounds: Array,
    keys: Array,
    order: Array,
    shifts: Array,
    amounts: Array,
    bins: Array,
    sums: Array,
) -> None:
    """Fill in the key and the sums of each bin. The amounts are those of the unsorted cells."""
    place = -1
    for run in range(len(shifts)):
        mask, last = np.int64(-1) << np.int64(shifts[run]), ~keys[bounds[run]]
        negatives = positives = zero = sums.dtype.type(0)
        for i in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            key, cell = keys[i] & mask, np.uint64(order[i])
            place += key != last
            negatives = (negatives if key == last else zero) + amounts[cell, 0]
            positives = (positives if key == last else zero) + amounts[cell, 1]
            at, last = np.uint64(place), key
            bins[at], sums[at, 0], sums[at, 1] = key, negatives, positives


def compacted(cells: Cells, max_bins: int) -> Cells:
    """Sorted, with each bin once and at most `max_bins` of them in a group."""
    groups, own_shifts, keys = cells.coords
    if not len(keys):
        return cells
    groups, bounds, keys, order = sort_in_groups(groups, keys.astype(np.int64, copy=False))
    shifts, sizes = np.zeros(len(groups), np.int8), np.empty(len(groups), np.int64)
    if own_shifts.any():
        shifts[:] = np.maximum.reduceat(own_shifts.take(order), bounds[:-1])
    tasks = runs_by_thread(bounds)
    spread(lambda x: _fit(bounds[x.start :], keys, max_bins, shifts[x], sizes[x]), tasks)
    firsts = np.concatenate([[0], sizes.cumsum()])
    bins = np.empty(firsts[-1], np.int64)

    def summed(amounts: Array, dtype: type[np.int64 | np.float64]) -> Array:
        sums, amounts = np.empty((len(bins), 2), dtype), frozen(amounts)

        def add(runs: slice) -> None:
            outputs = bins[firsts[runs.start] :], sums[firsts[runs.start] :]
            _add_runs(bounds[runs.start :], keys, order, shifts[runs], amounts, *outputs)

        spread(add, tasks)
        return sums

    weights = None if cells.weights is None else summed(cells.weights, np.float64)
    coords = groups.astype(np.int32).repeat(sizes), shifts.repeat(sizes), bins
    return Cells(coords, summed(cells.rows, np.int64), weights)


@tiered_kernel
def _scatter(
    codes: Array, positive: Array, weights: Array | None, rows: Array, sums: Array
) -> None:
    for row in range(len(codes)):
        code, side = np.uint32(codes[row]), np.uint8(positive[row])
        rows[code, side] += 1
        if weights is not None:
            sums[code, side] += weights[row]


def _by_side(positive: Array, amounts: Array | None) -> Array:
    """Return each row's amount, or else a 1 of a single byte, in the column of its side."""
    sides = np.empty((len(positive), 2), bool)
    sides[:, 0], sides[:, 1] = ~positive, positive
    return sides.view(np.uint8) if amounts is None else np.where(sides, amounts[:, None], 0)


class Bins:
    """The histogram of one column of scores, for all groups."""

    def __init__(self, max_bins: int, logits: bool) -> None:
        self.max_bins, self.logits = max_bins, logits
        nothing = np.zeros(0, np.int64)
        self._held = Cells((nothing, nothing, nothing), nothing.reshape(0, 2))
        self._pending: tuple[Cells, ...] = ()  # not yet sorted in
        self._n_pending = 0
        self._is_growing = False  # whether the last sort left most cells a bin of their own

    def add(self, cells: Cells, undo: Undo) -> None:
        most = max(len(self._held.rows) // 4, 1024)
        if self._n_pending > most and (last_slot := int(cells.coords[0].max())):
            # With groups there are many bins to sort again, so more cells wait. The parts of one
            # batch, which come in one commit, are sorted together. While sorting saves no memory,
            # it waits longer still.
            room = self.max_bins * last_slot
            most = max(4 * most, min(32 * most, room) * self._is_growing)
            most += room * (self in undo.protected)
        # Before the new cells, so that `undo` need not keep the old histogram beside a new one.
        if self._n_pending > most:
            self.cells()
        if self not in undo.protected:
            undo.keep(self, "_held", "_pending", "_n_pending")
            undo.protected.add(self)
        self._pending += (cells,)
        self._n_pending += len(cells.rows) + 32  # a small batch costs more than its cells

    def cells(self) -> Cells:
        if self._pending:  # `_held` is replaced, never changed, so it can be shared
            held = compacted(cells := self.unsummed(), self.max_bins)
            self._is_growing = 4 * len(held.rows) > 3 * len(cells.rows)
            self._held, self._pending, self._n_pending = held, (), 0
        return self._held

    def unsummed(self) -> Cells:
        held = self._held
        # Single rows wait as bytes, and would all be widened to the type of a few held bins.
        if 0 < len(held.rows) < self._n_pending // 2 and not (held.rows >> 8).any():
            held = held._replace(rows=held.rows.astype(np.uint8))
        return concatenate([x for x in (held, *self._pending) if len(x.rows)] or [held])

    def n_rows(self) -> int:
        return int(self.cells().rows.sum())

    def copy(self) -> Self:
        return copy.copy(self)

    def binned(
        self,
        slots: Array,
        scores: Array,
        positive: Array,
        weights: Array | None,
        counts: Array | None,
    ) -> Cells:
        """Rows as cells for `add`."""
        if len(scores) < _HASH_FROM or slots.strides != (0,) or counts is not None:
            coords = slots, np.zeros(len(scores), np.int8), keys_of(scores, self.logits)
            amounts = None if weights is None else _by_side(positive, weights)
            cells = Cells(coords, _by_side(positive, counts), amounts)
            # Rows that may all keep a bin of their own are sorted only once, when they are read.
            if len(scores) <= self.max_bins or len(scores) <= self.max_bins * int(slots.max()):
                return cells
            return compacted(cells, self.max_bins)
        # Many rows of one group: hash them at a prefix that is known to be short enough.
        groups, shifts, _ = self._held.coords
        shift = int(shifts[groups == slots[0]].max(initial=0))
        index, codes = KeyIndex(), np.empty(len(scores), np.int32)
        found, first = [], 0
        for start in range(0, len(scores), _BLOCK):
            stop = min(start + _BLOCK, len(scores))
            codes[start:stop] = index.intern(keys_of(scores[start:stop], self.logits, shift))
            if index.size > 2 * self.max_bins or stop == len(scores) or not start:
                mine = slice(first, stop)
                part = None if weights is None else weights[mine]
                keys = index.keys[:, 0] << shift
                found.append(self._summed(slots, shift, keys, codes[mine], positive[mine], part))
                found = [compacted(concatenate(found), self.max_bins)]
                index, first, shift = KeyIndex(), stop, int(found[0].coords[1][0])
        return found[0]

    @staticmethod
    def _summed(
        slots: Array, shift: int, keys: Array, codes: Array, positive: Array, weights: Array | None
    ) -> Cells:
        rows = np.zeros((len(keys), 2), np.int64)
        sums = np.zeros((0 if weights is None else len(keys), 2))
        amounts = None if weights is None else frozen(weights)
        _scatter(frozen(codes.astype(np.int32, copy=False)), frozen(positive), amounts, rows, sums)
        coords = slots[: len(keys)], np.full(len(keys), shift, np.int8), keys
        return Cells(coords, rows, None if weights is None else sums)
