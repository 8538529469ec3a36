"""Number the distinct strings of a column by reading its buffers, with no object per row.

Each string has a key of two words. That of a short string holds all its bytes and its length, so
equal keys are equal strings. That of a long one is a hash, and a hit is confirmed byte by byte.
"""

import ctypes
from typing import Any

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, intrinsic, is_small_job, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SILVER = np.uint64(0xC2B2AE3D27D4EB4F)
_HALF = np.uint64(32)
_GUESS_BITS = 12
_SHORT = 15  # bytes that fit a key beside their length
_INLINE = 12  # bytes that an Arrow string view holds itself; the view is then its own key
# For each length, two pairs of little-endian words: the bits that belong to the string, and the
# length in the last byte.
_FORMS = np.tril(np.full((_SHORT + 1, 32), 255, np.uint8), -1).view(np.uint64)
_FORMS[:, 3] = np.arange(_SHORT + 1, dtype=np.uint64) << np.uint64(56)
_FORMS_AT = _FORMS.ctypes.data  # an argument stays in a register, and a constant would not
# A first word that no view has, and a last byte that no short string has.
_NO_KEY, _LONG, _LONG_TAG = ~np.uint64(0), ~np.uint64(1), np.uint64(0xFF << 56)


def _loader(bits: int) -> Any:
    def typer(_context: Any, address: Any) -> Any:
        from llvmlite import ir
        from numba import types

        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], ir.IntType(bits).as_pointer())
            return builder.zext(builder.load(pointer, align=1), ir.IntType(64))

        return types.uint64(types.int64), generate

    return intrinsic(typer)


_load_word, _load_byte = _loader(64), _loader(8)


def _load_pair(builder: Any, address: Any, ahead: int = 0) -> Any:
    """Two words as one vector. The usual row is bound by its number of loads, which this halves."""
    from llvmlite import ir

    pointer = ir.VectorType(address.type, 2).as_pointer()
    return builder.load(
        builder.inttoptr(builder.add(address, address.type(ahead)), pointer), align=1
    )


@intrinsic
def _short_key(_context: Any, address: Any, form: Any) -> Any:
    """Reads 16 bytes, whatever the length. `form` is the address of its row of `_FORMS`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kept = builder.and_(_load_pair(builder, args[0]), _load_pair(builder, args[1]))
        key = builder.or_(kept, _load_pair(builder, args[1], 16))
        words = [builder.extract_element(key, args[0].type(place)) for place in (0, 1)]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.uint64, 2)(types.int64, types.int64), generate


@intrinsic
def _holds_key(_context: Any, address: Any, first: Any, second: Any) -> Any:
    """Whether these two words stand at an address."""
    from llvmlite import ir
    from numba import types

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        found, whole = _load_pair(builder, args[0]), ir.IntType(128)
        key = found.type(None)
        for place, word in enumerate(args[1:]):
            key = builder.insert_element(key, word, word.type(place))
        return builder.icmp_unsigned(
            "==", builder.bitcast(builder.xor(key, found), whole), whole(0)
        )

    return types.boolean(types.int64, types.uint64, types.uint64), generate


@inline
def _home(first: np.uint64, second: np.uint64, shift: np.uint64) -> np.uint64:
    return (first + second * np.uint64(8)) * _GOLDEN >> shift


@inline
def _packed(address: np.int64, length: np.int64, skip: int) -> tuple[np.uint64, np.uint64]:
    """The bytes in two words, after `skip` empty ones. Reads no others."""
    first = second = np.uint64(0)
    for at in range(skip, skip + length):
        byte = _load_byte(address + at - skip) << np.uint64(8 * (at & 7))
        first, second = (first | byte, second) if at < 8 else (first, second | byte)
    return first, second


@inline
def _long_key(address: np.int64, length: np.int64) -> tuple[np.uint64, np.uint64]:
    hashed = (_load_word(address + length - 8) + np.uint64(length)) * _SILVER
    at = 0
    while at < length - 8:
        hashed = (hashed ^ (hashed >> _HALF) ^ _load_word(address + at)) * _SILVER
        at += 8
    return _LONG, hashed >> np.uint64(8) | _LONG_TAG


@inline
def _same(a: np.int64, b: np.int64, length: np.int64) -> bool | np.bool:
    at = 0
    while at < length - 8 and _load_word(a + at) == _load_word(b + at):
        at += 8
    return at >= length - 8 and _load_word(a + length - 8) == _load_word(b + length - 8)


@inline
def _glance(address: np.int64, length: np.int64) -> np.uint64:
    """A place for a long string, from three of its words."""
    middle, last = _load_word(address + (length >> 1) - 4), _load_word(address + length - 8)
    first = (_load_word(address) + np.uint64(length)) * _SILVER
    return _home(first + middle, last, np.uint64(64 - _GUESS_BITS))


@kernel
def _intern(
    index: Array,
    bases: Array,
    forms: int,
    absent: Array | None,
    n_roomy: int,
    entries: Array,
    slots: Array,
    shift: np.uint64,
    codes: Array,
) -> int:
    """Code every row; return the number of distinct strings, or -1 if `entries` is too small.

    An entry is a key, a length and an address. Entry 0 matches nothing, and marks a free slot.
    The first `n_roomy` strings have 16 bytes that may be read.
    """
    size, row, one, n = 1, np.uint64(0), np.uint64(1), np.uint64(len(codes))
    guesses = np.zeros(1 << _GUESS_BITS, np.uint32)
    views, keys, base = np.int64(index.ctypes.data), np.int64(entries.ctypes.data), bases[0]
    while row < n:
        if index.ndim == 1:
            end = np.int64(index[row])
        while row < np.uint64(n_roomy):  # the usual case: a known short string in its home slot
            if index.ndim == 1:
                start, end = end, np.int64(index[row + one])
                if np.uint64(end - start) > np.uint64(_SHORT):
                    break
                first, second = _short_key(base + start, forms + 32 * (end - start))
            else:
                view = views + 16 * np.int64(row)
                first, second = _load_word(view), _load_word(view + 8)
            entry = np.uint64(slots[_home(first, second, shift)])
            if not _holds_key(keys + 32 * np.int64(entry), first, second):
                break
            codes[row] = entry - one
            row += one
        if row == n:
            break
        if absent is not None and absent[row]:  # what lies under a null is undefined
            codes[row] = 0
            row += one
            continue
        if index.ndim == 1:
            address = base + np.int64(index[row])
            length = np.int64(index[row + one]) - np.int64(index[row])
        else:
            length, address = np.int64(index[row, 0]), views + 16 * np.int64(row) + 4
            if length > _INLINE:
                address = bases[np.uint32(index[row, 2])] + index[row, 3]
        is_long = length > (_SHORT if index.ndim == 1 else _INLINE)
        if is_long:  # the last string that looked like this one mostly saves hashing it
            key = keys + 32 * np.int64(guesses[_glance(address, length)])
            if np.int64(_load_word(key + 16)) == length and _same(
                np.int64(_load_word(key + 24)), address, length
            ):
                codes[row] = (key - keys >> 5) - 1
                row += one
                continue
            first, second = _long_key(address, length)
        elif index.ndim == 2:
            first, second = _packed(address, length, 4)
            first |= np.uint64(length)
        elif row < np.uint64(n_roomy):
            first, second = _short_key(address, forms + 32 * length)
        else:
            first, second = _packed(address, length, 0)
            second |= _FORMS[length, 3]
        slot = _home(first, second, shift)
        while True:
            entry = np.uint64(slots[slot])
            if not entry:
                break
            differs = entries[entry, 0] ^ first | entries[entry, 1] ^ second
            if not (differs | entries[entry, 2] ^ np.uint64(length)) and (
                not is_long or _same(np.int64(entries[entry, 3]), address, length)
            ):
                break
            slot = (slot + one) & np.uint64(len(slots) - 1)
        if not entry:
            if size == len(entries):
                return -1
            entries[size, 0], entries[size, 1] = first, second
            entries[size, 2], entries[size, 3] = length, address
            entry = np.uint64(size)
            slots[slot] = entry
            size += 1
        if is_long:
            guesses[_glance(address, length)] = entry
        codes[row] = entry - one
        row += one
    return size - 1


def _intern_in_python(offsets: Array, base: int, absent: Array | None) -> tuple[Array, list[bytes]]:
    rows = slice(None) if absent is None else ~absent
    starts = offsets[:-1][rows].astype(np.int64) + base
    texts = map(ctypes.string_at, starts.tolist(), np.diff(offsets)[rows].tolist())
    codes, known = np.zeros(len(offsets) - 1, np.int32), dict[bytes, int]()
    codes[rows] = [known.setdefault(text, len(known)) for text in texts]
    return codes, [*known]


def intern_text(index: Array, bases: list[int], absent: Array | None) -> tuple[Array, list[bytes]]:
    """Each row's code, and the bytes that each code stands for.

    `index` is either n + 1 offsets from the address `bases[0]`, or Arrow's (n, 4) string views
    into the buffers at `bases`. The caller keeps those buffers alive.
    """
    codes = np.empty(len(index) - (index.ndim == 1), np.int32)
    if index.ndim == 1 and is_small_job(len(codes)):
        return _intern_in_python(index, bases[0], absent)
    index, addresses = frozen(index), np.array([*bases, 0], np.int64)
    n_roomy = len(codes) if index.ndim == 2 else int(index.searchsorted(index[-1] - 16, "right"))
    bits = 10
    while True:
        entries = np.empty((1 << bits, 4), np.uint64)
        entries[0] = _NO_KEY
        slot_bits = bits + (4 if bits < 16 else 1)
        slots, shift = np.zeros(1 << slot_bits, np.uint32), np.uint64(64 - slot_bits)
        size = _intern(index, addresses, _FORMS_AT, absent, n_roomy, entries, slots, shift, codes)
        if size >= 0:
            lengths, starts = entries[1 : size + 1, 2:].T.tolist()
            return codes, list(map(ctypes.string_at, starts, lengths))
        bits = min(bits + 4, len(codes).bit_length())
