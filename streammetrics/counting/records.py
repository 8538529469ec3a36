"""Kernels for delimited text: where its records end, and the cells of plain ones."""

from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from streammetrics.arrays import Array
from streammetrics.counting.jit import inline, kernel

_QUOTE, _SPACE, _LF, _CR = b'" \n\r'


def _matcher(_context: Any, text: Any, at: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        vector = ir.VectorType(ir.IntType(8), 64)
        chunk = builder.load(
            builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=1
        )
        wanted = builder.insert_element(vector(None), args[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(wanted, wanted, ir.VectorType(ir.IntType(32), 64)(None))
        return builder.bitcast(builder.icmp_unsigned("==", chunk, wanted), ir.IntType(64))

    return types.uint64(text, types.int64, types.uint8), generate


_matches = intrinsic(_matcher)  # a bit for each of 64 bytes, set where it is the one wanted


@inline
def _quoted(quotes: Any, before: Any) -> Any:
    """The bits from each opening quote up to its closing one, given those of the 64 before."""
    for shift in (1, 2, 4, 8, 16, 32):
        quotes ^= quotes << np.uint64(shift)
    return quotes ^ np.uint64(np.int64(before) >> 63)


@inline
def _following(bits: Any, before: Any) -> Any:
    return bits << np.uint64(1) | before >> np.uint64(63)


@kernel
def _tidy_lines(text: Array, delimiter: int) -> int:
    """The end of some first lines in which quotes only wrap whole cells, and no line break."""
    end: Any = 0
    inside, marks, closers = np.uint64(0), ~np.uint64(0), np.uint64(0)
    for at in range(0, len(text) - 63, 64):
        quotes = _matches(text, at, _QUOTE)
        breaks = _matches(text, at, _LF) | _matches(text, at, _CR)
        inside = _quoted(quotes, inside)
        marks, marks_before = breaks | _matches(text, at, delimiter), marks
        closers, closers_before = quotes & ~inside, closers
        opened_late = quotes & inside & ~_following(marks, marks_before)
        if opened_late | _following(closers, closers_before) & ~marks | breaks & inside:
            break
        end = at + 64 - np.int64(leading_zeros(breaks)) if breaks else end
    return int(end)


@kernel
def last_record_end(text: Array, delimiter: int) -> tuple[int, int]:
    """The byte after the last line break outside quotes, and the start of a suspect record or -1.

    A record is suspect if a quote in it is never closed, or takes in a line break and is closed in
    the middle of a cell. Both come of a stray quote, which would swallow rows.
    """
    end, suspect = _tidy_lines(text, delimiter), -1
    quoted, may_open, took_break = False, True, False
    for at in range(end, len(text)):
        byte = text[np.uint64(at)]
        breaks = (byte == _LF) | (byte == _CR)
        if byte == _QUOTE:
            # A quote opens a field only at its start; after a closing one, it is an escaped quote.
            quoted, may_open = may_open and not quoted, may_open or quoted
        elif quoted:
            took_break |= breaks
        else:
            may_open = breaks or byte == delimiter
            if took_break and byte != _SPACE:
                suspect, took_break = end if suspect < 0 and not may_open else suspect, False
            end = at + 1 if breaks else end
    return end, end if quoted and suspect < 0 else suspect


@kernel
def _cell_ends(text: Array, delimiter: int, width: int, ends: Array) -> int:
    """Note where each cell ends. Returns the rows, or -1 if the text is not plain."""
    one = np.uint64(1)
    found = odd = returns = inside = np.uint64(0)
    n_rows = 0
    for at in range(0, len(text), 64):
        breaks, inside = _matches(text, at, _LF), _quoted(_matches(text, at, _QUOTE), inside)
        returns, returns_before = _matches(text, at, _CR), returns
        odd |= _following(returns, returns_before) & ~breaks
        marks = breaks | _matches(text, at, delimiter) & ~inside
        while marks:
            ends[found] = at + trailing_zeros(marks)
            marks &= marks - one
            found += one
        while breaks:  # which the compiler turns into one instruction
            breaks &= breaks - one
            n_rows += 1
    if odd or np.int64(found) != n_rows * width:
        return -1
    for row in range(n_rows):
        if text[ends[np.uint64(row * width + width - 1)]] != _LF:
            return -1
    return n_rows


@kernel
def _gather(
    text: Array, words: Array, ends: Array, place: int, width: int, offsets: Array, to: Array
) -> None:
    size: Any = 0
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        cell = row * width + place
        start, end = np.int64(ends[cell - 1]) + 1 if cell else 0, np.int64(ends[np.uint64(cell)])
        end -= end > start and text[np.uint64(end - 1)] == _CR
        quoted = text[np.uint64(start)] == _QUOTE
        start, end = start + quoted, end - quoted
        to[np.uint64(size)] = words[np.uint64(start)]
        to[np.uint64(size + 8)] = words[np.uint64(start + 8)]
        for at in range(16, end - start, 8):
            to[np.uint64(size + at)] = words[np.uint64(start + at)]
        size += end - start
        offsets[np.uint64(row + 1)] = size


def _empty(size: int, dtype: Any) -> Array:
    # Arrow's pool reuses large blocks, which malloc hands back, to be faulted in again.
    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype)


def _words(data: Array) -> Array:
    """The eight bytes that start at each byte."""
    return np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))


def split_plain(block: bytes, delimiter: str, width: int, places: list[int]) -> list[Any] | None:
    """Some columns as Arrow strings, if the text has no odd quotes and no odd lines."""
    # A closing break if there is none, and room to read whole words.
    closing = b"\n" * (not block.endswith(b"\n"))
    tail = closing + bytes(64 + -(len(block) + len(closing)) % 64)
    size = len(block) + len(tail)
    text, scratch, ends = _empty(size, np.uint8), _empty(size, np.uint8), _empty(size, np.uint32)
    np.concatenate([np.frombuffer(part, np.uint8) for part in (block, tail)], out=text)
    if b'"' in block and _tidy_lines(text, ord(delimiter)) < len(block):
        return None
    # With one column, an empty line would pass for a row.
    if width < 2 or (n_rows := _cell_ends(text, ord(delimiter), width, ends)) < 0:
        return None
    columns = []
    for place in places:
        offsets = _empty(n_rows + 1, np.int32)
        _gather(text, _words(text), ends, place, width, offsets, _words(scratch))
        data = _empty(offsets[-1], np.uint8)
        data[:] = scratch[: len(data)]
        columns.append(pa.StringArray.from_buffers(n_rows, *map(pa.py_buffer, (offsets, data))))
    return columns
