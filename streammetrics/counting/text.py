"""Number the distinct strings of a column by reading its buffers, with no object per row."""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streammetrics.arrays import Array, frozen
from streammetrics.counting.jit import inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SILVER = np.uint64(0xC2B2AE3D27D4EB4F)
_HALF = np.uint64(32)
_PAGE = 4096
_SHORT = 16  # bytes that two words hold whole
_INLINE = 12  # bytes that an Arrow string view holds itself
# For each length, the bits of the two little-endian words that belong to the string.
_MASKS = np.tril(np.full((_SHORT + 1, _SHORT), 255, np.uint8), -1).view(np.uint64)


def _loader(bits: int) -> Any:
    def typer(_context: Any, address: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], ir.IntType(bits).as_pointer())
            return builder.zext(builder.load(pointer, align=1), ir.IntType(64))

        return types.uint64(types.int64), generate

    return intrinsic(typer)


_load_word, _load_byte = _loader(64), _loader(8)


@inline
def _short_words(address: Any, length: Any) -> tuple[Any, Any]:
    """A string of up to 16 bytes as two words padded with zeros."""
    # Reading past the string is harmless as long as it stays on the string's memory page.
    if np.uint64((address & (_PAGE - 1)) - 1) < np.uint64(_PAGE - _SHORT):
        size = np.uint64(length)
        return _load_word(address) & _MASKS[size, 0], _load_word(address + 8) & _MASKS[size, 1]
    first = second = np.uint64(0)
    for i in range(length):
        byte = _load_byte(address + i) << np.uint64(8 * (i & 7))
        if i < 8:
            first |= byte
        else:
            second |= byte
    return first, second


@inline
def _long_words(address: Any, length: Any) -> tuple[Any, Any]:
    """A hash of all but the last eight bytes, and those bytes."""
    hashed = np.uint64(0)
    at = 0
    while at < length - 8:
        hashed = (hashed ^ (hashed >> _HALF) ^ _load_word(address + at)) * _SILVER
        at += 8
    return hashed, _load_word(address + length - 8)


@inline
def _same_start(a: Any, b: Any, length: Any) -> bool:
    at = 0
    while at < length - 8:
        if _load_word(a + at) != _load_word(b + at):
            return False
        at += 8
    return True


@kernel
def _intern(
    index: Array, bases: Array, absent: Array | None, entries: Array, slots: Array, codes: Array
) -> int:
    """Code every row; return the number of distinct strings, or -1 if `entries` is too small."""
    size = 0
    views, base = np.int64(index.ctypes.data), bases[0]
    for row in range(np.uint64(len(codes))):
        if absent is not None and absent[row]:  # what lies under a null is undefined
            codes[row] = 0
            continue
        if index.ndim == 1:
            address = base + np.int64(index[row])
            length = np.int64(index[row + np.uint64(1)]) - np.int64(index[row])
        else:
            length = np.int64(index[row, 0])
            address = views + 16 * np.int64(row) + 4
            if length > _INLINE:
                address = bases[np.uint32(index[row, 2])] + index[row, 3]
        if length <= _SHORT:
            first, second = _short_words(address, length)
        else:
            first, second = _long_words(address, length)
        hashed = first * _SILVER + second + np.uint64(length)
        hashed = (hashed ^ (hashed >> _HALF)) * _GOLDEN
        slot = ((hashed >> _HALF) * np.uint64(len(slots))) >> _HALF
        while True:
            code = np.uint32(slots[slot])
            if slots[slot] < 0:
                if size == len(entries):
                    return -1
                entries[size, 0], entries[size, 1] = first, second
                entries[size, 2], entries[size, 3] = length, address
                slots[slot] = codes[row] = size
                size += 1
                break
            differs = entries[code, 0] ^ first | entries[code, 1] ^ second
            if not (differs | entries[code, 2] ^ np.uint64(length)) and (
                length <= _SHORT or _same_start(np.int64(entries[code, 3]), address, length)
            ):
                codes[row] = code
                break
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return size


def intern_text(index: Array, bases: list[int], absent: Array | None) -> tuple[Array, list[bytes]]:
    """Each row's code, and the bytes that each code stands for.

    `index` is either n + 1 offsets from the address `bases[0]`, or Arrow's (n, 4) string views
    into the buffers at `bases`. The caller keeps those buffers alive.
    """
    codes = np.empty(len(index) - (index.ndim == 1), np.int32)
    index, addresses = frozen(index), np.array([*bases, 0], np.int64)
    capacity = 1 << 10
    while True:
        entries = np.empty((capacity, 4), np.uint64)
        slots = np.full(8 * capacity if capacity < 1 << 16 else 2 * capacity, -1, np.int32)
        size = _intern(index, addresses, absent, entries, slots, codes)
        if size >= 0:
            lengths, starts = entries[:size, 2:].T.tolist()
            return codes, list(map(ctypes.string_at, starts, lengths))
        capacity = min(capacity * 16, 1 << len(codes).bit_length())
