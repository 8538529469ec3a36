"""The fixed hash of an example's text, and the rows with the smallest hashes in each cell.

The hash is FNV-1a of the text's UTF-8, mixed by SplitMix64. Which examples a stored state holds
depends on it, so it must never change.
"""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.jit import inline, kernel

HEAD, TAIL = 200, 99  # the characters that are kept of a long text, around an ellipsis
MAX_CHARACTERS = HEAD + 1 + TAIL
NO_HASH = np.iinfo(np.int64).max  # above all hashes; it marks a row that has no example

_START, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_ELLIPSIS = np.frombuffer("…".encode(), np.uint8)
_MINUS, _ZERO, _TEN = np.uint64(ord("-")), np.uint64(ord("0")), np.uint64(10)


@inline
def _absorb(state: np.uint64, data: Array, start: int, stop: int) -> np.uint64:
    for at in range(start, stop):
        state = (state ^ np.uint64(data[at])) * _PRIME
    return state


@inline
def _finish(state: np.uint64) -> np.int64:
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((state ^ state >> np.uint64(31)) >> np.uint64(2))


@inline
def _skip(data: Array, at: int, stop: int, n_characters: int) -> int:
    """Return the place of the character that comes so many after the one at `at`."""
    while n_characters and at < stop:
        at += 1
        n_characters -= at == stop or data[at] & 0xC0 != 0x80
    return at


@kernel
def hash_texts(data: Array, offsets: Array) -> Array:
    """Hash each text as it is once it has been shortened. An empty one has `NO_HASH`."""
    hashes = np.full(len(offsets) - 1, NO_HASH)
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        if stop - start > MAX_CHARACTERS and _skip(data, start, stop, MAX_CHARACTERS) < stop:
            tail, n_characters = stop, 0
            while n_characters < TAIL:
                tail -= 1
                n_characters += data[tail] & 0xC0 != 0x80
            state = _absorb(_START, data, start, _skip(data, start, stop, HEAD))
            state = _absorb(state, _ELLIPSIS, 0, len(_ELLIPSIS))
            hashes[row] = _finish(_absorb(state, data, tail, stop))
        elif stop > start:
            hashes[row] = _finish(_absorb(_START, data, start, stop))
    return hashes


@kernel
def hash_integers(numbers: Array) -> Array:
    """Hash each number as its decimal text, so that 7 and "7" are one example."""
    hashes, digits = np.empty(len(numbers), np.int64), np.empty(20, np.uint8)
    for row in range(len(numbers)):
        state, rest, first = _START, np.uint64(numbers[row]), len(digits)
        if numbers[row] < 0:
            state, rest = (state ^ _MINUS) * _PRIME, ~rest + np.uint64(1)
        while rest or first == len(digits):
            first -= 1
            digits[first], rest = _ZERO + rest % _TEN, rest // _TEN
        hashes[row] = _finish(_absorb(state, digits, first, len(digits)))
    return hashes


@kernel
def smallest(cells: Array, hashes: Array, n_cells: int, size: int) -> Array:
    """Return the rows of the `size` smallest distinct hashes of each cell."""
    best, rows = np.full((n_cells, size), NO_HASH), np.full((n_cells, size), -1, np.int32)
    for row in range(len(cells)):
        cell, value, place = cells[row], hashes[row], size - 1
        if value >= best[cell, place]:  # as for nearly all rows of a large batch
            continue
        while place and best[cell, place - 1] > value:
            place -= 1
        if place and best[cell, place - 1] == value:
            continue
        for later in range(size - 1, place, -1):
            best[cell, later], rows[cell, later] = best[cell, later - 1], rows[cell, later - 1]
        best[cell, place], rows[cell, place] = value, row
    found = rows.ravel()
    return found[found >= 0]
