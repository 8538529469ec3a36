"""A hash index from integer keys to consecutive codes, and the kernels that probe it."""

import math
from typing import Any, Self

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import (
    brief_kernel,
    inline,
    kernel,
    numpy_suffices,
    tiered_kernel,
    with_array_helpers,
)
from streammetrics.kernels.prefetch import prefetch

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_AHEAD = np.uint64(32)  # rows between the one that is coded and the one that is fetched
_MIN_SLOTS, _ROOMY_SLOTS = 1 << 10, 1 << 16
_SLOTS_PER_KEY = 64
_LOOKUP_KEYS = 1 << 14
_STRIDE = 1 << 14  # slots that are emptied at a time, so that it takes no memory to speak of
_MANY_KEYS = 1 << 16  # from which a hash table outgrows the nearer caches
_NO_LIMIT = 2**31 - 1
_FREE_SLOTS = np.full(_MIN_SLOTS, -1, np.int32)  # to copy, which is quicker than filling


@inline
def _hashed(columns: tuple[Array, ...], row: int | np.uint64 | slice) -> np.uint64:
    hashed = np.uint64(0)
    for axis in range(len(columns)):
        hashed = ((hashed ^ (hashed >> _HALF)) + np.uint64(columns[axis][row])) * _GOLDEN
    return hashed


@inline
def _first_slot(hashed: np.uint64, slots: Array) -> np.uint64:
    # The top bits of a golden-ratio product spread consecutive integers with no collisions.
    return ((hashed >> _HALF) * np.uint64(len(slots))) >> _HALF


@inline
def _next_slot(slot: np.uint64, hashed: np.uint64, slots: Array) -> np.uint64:
    # A step of its own per key, so that keys with an unlucky stride form no long chain.
    step = ((hashed ^ (hashed >> _HALF)) * _GOLDEN) >> _HALF
    return (slot + (step | np.uint64(1))) & np.uint64(len(slots) - 1)


@tiered_kernel
def _intern(
    columns: tuple[Array, ...],
    start: int,
    keys: Array,
    slots: Array,
    size: int,
    room: int,
    codes: Array,
) -> tuple[int, int]:
    """Code rows from `start` until a new key finds no room; return that row and the new size."""
    n, is_large = np.uint64(len(codes)), len(slots) > _ROOMY_SLOTS
    for row in range(np.uint64(start), n):
        if is_large and row + _AHEAD < n:
            prefetch(slots, _first_slot(_hashed(columns, row + _AHEAD), slots))
        hashed = _hashed(columns, row)
        slot = _first_slot(hashed, slots)
        while True:
            code = slots[slot]
            if code < 0:
                if size >= room:
                    return np.int64(row), size  # type: ignore[return-value]
                for axis in range(len(columns)):
                    keys[size, axis] = columns[axis][row]
                slots[slot] = code = size
                size += 1
                break
            same = True
            for axis in range(len(columns)):
                same &= keys[np.uint32(code), axis] == columns[axis][row]
            if same:
                break
            slot = _next_slot(slot, hashed, slots)
        codes[row] = code
    return len(codes), size


@with_array_helpers
def _place_in_numpy(keys: Array, first: int, slots: Array) -> None:
    """Give distinct new keys, with codes from `first` on, the slots that `_intern` would.

    Where keys meet, the earliest takes the slot and the others probe on: deferred acceptance.
    """
    hashed: Any = _hashed(tuple(keys.T), slice(None))
    places: Any = _first_slot(hashed, slots)
    codes, holders = np.arange(first, first + len(keys), dtype=np.uint32), slots.view(np.uint32)
    moving = np.arange(len(keys))
    while len(moving):
        np.minimum.at(holders, places[moving], codes[moving])  # An empty slot holds the most.
        (moving,) = (holders.take(places.view(np.int64)) != codes).nonzero()
        places[moving] = _next_slot(places[moving], hashed[moving], slots)


def _number_in_numpy(columns: list[Array]) -> tuple[Array, Array] | None:
    """Each row's number and each number's first row, if keys are few or lie close together."""
    n, lows = len(columns[0]), [int(column.min()) for column in columns]
    spans = [int(column.max()) - low + 1 for column, low in zip(columns, lows, strict=True)]
    is_sparse = (size := math.prod(spans)) > max(8 * n, _MANY_KEYS)
    if is_sparse and (size >= 2**63 or not numpy_suffices(8 * n)):  # as a sort takes longer
        return None
    places = np.subtract(columns[0], lows[0], dtype=np.intp)
    for column, low, span in zip(columns[1:], lows[1:], spans[1:], strict=True):
        places *= span
        places += np.subtract(column, low, dtype=np.intp)
    if is_sparse:
        size, places = n, np.unique(places, return_inverse=True)[1]
    memo = np.full(size, n, np.int32)
    np.minimum.at(memo, places, np.arange(n, dtype=np.int32))
    firsts = np.sort(memo[memo < n])
    memo[places[firsts]] = np.arange(len(firsts))
    return memo.take(places), firsts


@kernel
def _number(
    columns: tuple[Array, ...], lows: Array, spans: Array, codes: Array, firsts: Array
) -> int:
    """Number rows by a table of all possible keys, and note each one's first. Returns how many."""
    memo, size, n = np.zeros(spans.prod(), np.int32), 0, np.uint64(len(codes))
    for row in range(n):
        place = 0
        for axis in range(len(columns)):
            place = place * spans[axis] + (columns[axis][row] - lows[axis])
        codes[row] = place
    for row in range(n):
        prefetch(memo, np.uint32(codes[min(row + _AHEAD, n - np.uint64(1))]))
        known = memo[np.uint32(codes[row])]
        firsts[size] = row  # with no branch, so that many loads are under way at once
        size += not known
        memo[np.uint32(codes[row])] = known = known or size
        codes[row] = known - 1
    return size


def _numbered(columns: tuple[Array, ...]) -> tuple[Array, Array] | None:
    """Each row's number and each number's first row, if keys are many and lie close together."""
    n = len(columns[0])
    if not _MANY_KEYS <= n < 2**29:  # so that a place fits in a code
        return None
    sampled = math.prod(int(x[:: n >> 8].max()) - int(x[:: n >> 8].min()) + 1 for x in columns)
    if not _MANY_KEYS <= sampled <= 4 * n:
        return None
    lows = [int(column.min()) for column in columns]
    spans = [int(column.max()) - low + 1 for column, low in zip(columns, lows, strict=True)]
    if math.prod(spans) > 4 * n:
        return None
    codes, firsts = np.empty(n, np.int32), np.empty(n + 1, np.int32)
    return codes, firsts[: _number(columns, np.array(lows), np.array(spans), codes, firsts)]


class KeyIndex:
    """Numbers the distinct rows of `width` integer columns in order of arrival."""

    _lookup: Array | None = None
    _lookup_size = -1  # the `size` that it was made for

    def __init__(self, width: int = 1, dtype: type[np.int32 | np.int64] = np.int64) -> None:
        self.size = 0
        self.store: Array = np.empty((_MIN_SLOTS // 8, width), dtype)
        self.slots: Array = _FREE_SLOTS.copy()

    @property
    def keys(self) -> Array:
        """One row per code."""
        return self.store[: self.size]

    def intern(self, *columns: Array, limit: int = _NO_LIMIT) -> Array:
        """The code of each row. Raises OverflowError rather than hold over `limit` keys."""
        columns = tuple(frozen(column.astype(self.store.dtype, copy=False)) for column in columns)
        if len(columns[0]) and numpy_suffices(self.size + len(columns[0])):
            held_first = [np.concatenate(x) for x in zip(self.keys.T, columns, strict=True)]
            if found := _number_in_numpy(held_first):
                numbers, firsts = (x[self.size :] for x in found)
                self._append([x.take(firsts) for x in held_first], limit)
                return numbers
        if (found := _numbered(columns)) is None:
            return self._probe(columns, limit)
        numbers, firsts = found
        self.reserve(min(len(firsts), limit))
        was_empty = not self.size  # in which case the numbers are the codes
        codes = self._probe(tuple(frozen(x.take(firsts)) for x in columns), limit)
        return numbers if was_empty else codes.take(numbers)

    def _append(self, columns: list[Array], limit: int) -> None:
        """Add keys that are distinct and new."""
        before, size = self.size, self.size + len(columns[0])
        if size == before:
            return
        if size > limit:
            raise OverflowError
        self.reserve(size)
        try:
            self.store[before:size] = np.transpose(columns)
            _place_in_numpy(self.store[before:size], before, self.slots)
            self.size = size
        except BaseException:
            self.truncate(before)
            raise

    def _probe(self, columns: tuple[Array, ...], limit: int) -> Array:
        codes = np.empty(len(columns[0]), np.int32)
        row, before = 0, self.size
        # Most of a probe's time goes on collisions, so a long batch pays for a roomier table.
        n_slots = min(_ROOMY_SLOTS, _SLOTS_PER_KEY * self.size, len(codes) // 8)
        if n_slots > len(self.slots):
            self._grow(len(self.store), 1 << (n_slots - 1).bit_length())
        try:
            while True:
                room = min(len(self.store), limit)
                row, self.size = _intern(
                    columns, row, self.store, self.slots, self.size, room, codes
                )
                if row == len(codes):
                    return codes
                if self.size >= limit:
                    raise OverflowError
                self._grow(self.size * (8 if self.size < 1 << 17 else 2))
        except BaseException:
            self.truncate(before)
            raise

    def find(self, values: Array) -> Array:
        """The code of each value in a one-column index, or -1."""
        codes = np.empty(len(values), np.int32)
        _find_all(frozen(values), self.store, self.slots, codes)
        return codes

    def lookup(self) -> Array | None:
        """Each key's code at its own place, if all are small. Any other place holds a huge one."""
        if self._lookup_size != self.size:
            lookup, keys = None, self.keys[:, 0]
            if self.size and keys.min() >= 0 and keys.max() < _LOOKUP_KEYS:
                lookup = np.full(keys.max() + 2, _NO_LIMIT, np.uint32)
                lookup[keys] = np.arange(self.size)
            self._lookup, self._lookup_size = lookup, self.size
        return self._lookup

    def truncate(self, size: int) -> None:
        """Keep the first `size` keys. None probes past a later one, so their slots can stay."""
        for start in range(0, len(self.slots), _STRIDE):
            slots = self.slots[start : start + _STRIDE]
            slots[slots >= size] = -1
        self.size, self._lookup_size = size, -1

    def reserve(self, n_keys: int) -> None:
        if n_keys > len(self.store):
            self._grow(1 << (n_keys - 1).bit_length())

    def _grow(self, capacity: int, n_slots: int = _MIN_SLOTS) -> None:
        kept = tuple(frozen(column) for column in self.keys.T)
        store = np.empty((capacity, len(kept)), self.store.dtype)
        slots = np.full(max(2 * capacity, n_slots), -1, np.int32)
        if numpy_suffices(self.size):
            store[: self.size] = self.keys
            _place_in_numpy(self.keys, 0, slots)
        else:
            _intern(kept, 0, store, slots, 0, capacity, np.empty(self.size, np.int32))
        self.store, self.slots = store, slots

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.size, twin.store, twin.slots = self.size, self.store.copy(), self.slots.copy()
        return twin


def distinct(columns: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
    """Each row's number among the distinct rows of some columns of int32, and those rows."""
    columns = tuple(frozen(column.astype(np.int32, copy=False)) for column in columns)
    if (found := _numbered(columns)) is not None:
        return found[0], tuple(column.take(found[1]) for column in columns)
    (index := KeyIndex(len(columns), np.int32)).reserve(len(columns[0]) // 2)
    return index.intern(*columns), tuple(index.keys.T)


@inline
def _find(value: np.int64, keys: Array, slots: Array) -> np.uint64:
    """The code of `value` in a one-column index. Unsigned, so an unknown value is huge."""
    hashed = np.uint64(value) * _GOLDEN
    slot = _first_slot(hashed, slots)
    while slots[slot] >= 0 and keys[np.uint32(slots[slot]), 0] != value:
        slot = _next_slot(slot, hashed, slots)
    return np.uint64(np.uint32(slots[slot]))


@tiered_kernel
def _find_all(values: Array, keys: Array, slots: Array, codes: Array) -> None:
    for row in range(len(values)):
        codes[row] = np.int32(_find(values[row], keys, slots))


@kernel
def count_known(
    true: Array,
    pred: Array,
    keys: Array,
    slots: Array,
    ignored: int | None,
    rows: Array,
    groups: tuple[Array, Array, Array] | None,
    weighted: tuple[Array, Array] | None,
) -> bool:
    """Count a small batch straight into a (group, true, pred) table, if all of it fits there.

    Scratch space would cost more than these few rows, so they are checked first instead.
    """
    n_groups = np.uint64(rows.shape[0])
    n_true, n_pred = np.uint64(rows.shape[1]), np.uint64(rows.shape[2])
    cells = np.empty(len(true), np.int32)
    for row in range(len(true)):
        if ignored is not None and true[row] == ignored:
            cells[row] = -1
            continue
        g = np.uint64(0)
        if groups is not None:
            g = _find(np.int64(groups[0][row]), groups[1], groups[2]) + np.uint64(1)
        t = _find(np.int64(true[row]), keys, slots)
        p = _find(np.int64(pred[row]), keys, slots)
        if g >= n_groups or t >= n_true or p >= n_pred:
            return False
        if weighted is not None and not 0 <= weighted[0][row] < np.inf:
            return False
        cells[row] = (g * n_true + t) * n_pred + p
    for row in range(len(true)):
        if cells[row] >= 0:
            rows.flat[np.uint32(cells[row])] += 1
            if weighted is not None:
                weighted[1][np.uint32(cells[row])] += weighted[0][row]
    return True


@brief_kernel
def count_plain(true: Array, pred: Array, lookup: Array, rows: Array) -> bool:
    """`count_known` for small labels and no options. Passing an argument takes as long as 50 rows.

    It counts as it goes, and if a row does not fit, goes over the same rows again to undo that.
    """
    n_true, n_pred = np.uint64(rows.shape[1]), np.uint64(rows.shape[2])
    last = np.uint64(len(lookup) - 1)
    for step in (1, -1):
        fits = True
        for row in range(np.uint64(len(true))):
            t = lookup[min(np.uint64(np.int64(true[row])), last)]
            p = lookup[min(np.uint64(np.int64(pred[row])), last)]
            if t >= n_true or p >= n_pred:
                fits = False
                break
            rows[0, t, p] += step
        if fits:
            break
    return fits
