"""Delimited text as records and cells. Nothing else in the package interprets quotes.

A quote opens a cell only at its start, and inside one a doubled quote stands for itself. Any other
quote is plain text. The kernels look at 64 bytes at a time, with one bit for each.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, intrinsic, kernel

_QUOTE, _SPACE, _TAB, _LF, _CR = b'" \t\n\r'
_FEW = 1024  # odd bytes, or places of a name, that a block is expected to have at most
_ONE, _ALL = np.uint64(1), ~np.uint64(0)
# Bytes as names are compared: lower case, with one sign between words. Punctuation is 0.
_FOLDED = np.array(
    [
        ord("_") if c in " -_" else ord(c.lower()) * c.isalnum() if c.isascii() else ord(c)
        for c in map(chr, range(256))
    ],
    np.uint8,
)
_IN_WORD = (_FOLDED != 0) & (np.arange(256) != _SPACE)


def _matcher(_context: Any, text: Any, at: Any, byte: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        vector = ir.VectorType(ir.IntType(8), 64)
        chunk = builder.load(
            builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer()), align=1
        )
        wanted = builder.insert_element(vector(None), args[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(wanted, wanted, ir.VectorType(ir.IntType(32), 64)(None))
        bits = builder.bitcast(builder.icmp_unsigned("==", chunk, wanted), ir.IntType(64))
        # Through empty assembly, or LLVM keeps them as 64 values and moves each by itself.
        return builder.asm(ir.FunctionType(bits.type, [bits.type]), "", "=r,0", [bits], False)

    return types.uint64(text, types.int64, types.uint8), generate


_matches = intrinsic(_matcher)  # a bit for each of 64 bytes, set where it is the one wanted


def _bit_counter(instruction: str) -> Any:
    """Return an intrinsic that counts the zeros at one end of 64 bits, by LLVM's instruction."""

    def typer(_context: Any, bits: Any) -> Any:
        from llvmlite import ir
        from numba import types

        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(args[0], ir.IntType(1)(0))

        return types.uint64(types.uint64), generate

    return intrinsic(typer)


leading_zeros, trailing_zeros = _bit_counter("ctlz"), _bit_counter("cttz")


@inline
def _between(quotes: np.uint64, before: np.uint64) -> np.uint64:
    """The bits from each opening quote up to its closing one, given those of the 64 before."""
    for shift in (1, 2, 4, 8, 16, 32):
        quotes ^= quotes << np.uint64(shift)
    return quotes ^ np.uint64(np.int64(before) >> 63)


@inline
def _following(bits: np.uint64, before: np.uint64) -> np.uint64:
    return bits << _ONE | before >> np.uint64(63)


@inline
def _listed(bits: np.uint64, at: int, places: Array, size: np.uint64) -> np.uint64:
    while bits:
        places[size] = at + trailing_zeros(bits)
        bits, size = bits & bits - _ONE, size + _ONE
    return size


@kernel
def _scan(
    text: Array, size: int, delimiter: int, quoting: bool, ends: Array | None, odd: Array | None
) -> tuple[int, int, int, bool]:
    """List the end of each cell, and the odd bytes that make a cell more than a slice of the text.

    Those are quoted line breaks, stray quotes, and whatever follows a closing quote in a cell.
    Returns the byte after the last record, both numbers, and whether a delimiter was quoted.
    That byte is -1 if either list has too little room.
    """
    end: int | np.int64 = 0
    n_ends = n_odd = inside = closers = hidden = np.uint64(0)
    may_open = _ALL
    for at in range(0, size, 64):
        if ends is not None and odd is not None:  # noqa: SIM102
            if np.int64(n_ends) + 64 > len(ends) or np.int64(n_odd) + 64 > len(odd):
                return -1, 0, 0, False
        returns = _matches(text, at, _CR)
        breaks = _matches(text, at, _LF) | returns & ~_matches(text, at + 1, _LF)
        marks, quotes = breaks | _matches(text, at, delimiter), _matches(text, at, _QUOTE)
        if quoting and quotes | (inside | closers) >> np.uint64(63):
            inside_before, closers_before, strays = inside, closers, np.uint64(0)
            while True:  # take every quote for a real one, and drop the first that cannot be
                inside = _between(quotes, inside_before)
                closers = quotes & ~inside
                late = quotes & inside & ~_following(marks | closers, may_open)
                if not late:
                    break
                first = late & ~(late - _ONE)
                quotes, strays = quotes ^ first, strays | first
            if odd is not None:
                trailing = _following(closers, closers_before) & ~(marks | returns)
                n_odd = _listed(breaks & inside | strays | trailing, at, odd, n_odd)
            hidden |= marks & ~breaks & inside
            marks, breaks = marks & ~inside, breaks & ~inside
        else:
            inside = closers = np.uint64(0)
        may_open = marks | closers
        end = at + 64 - np.int64(leading_zeros(breaks)) if breaks else end
        if ends is not None:
            n_ends = _listed(marks, at, ends, n_ends)
    return end, np.int64(n_ends), np.int64(n_odd), hidden != 0  # type: ignore[return-value]


@inline
def _is_padding(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _CR)


@kernel
def _group(
    text: Array, ends: Array, delimiter: int, firsts: Array, widths: Array
) -> tuple[int, bool]:
    """List each record's first cell and width. Returns their number, and if one may be blank."""
    n_records = first = start = np.uint64(0)
    doubt = False
    for cell in range(np.uint64(len(ends))):
        if text[ends[cell]] != delimiter:
            firsts[n_records], widths[n_records] = first, cell + _ONE - first
            lead = text[start + np.uint64(text[start] == _QUOTE)]
            doubt |= (lead <= _QUOTE) | (lead == delimiter)
            n_records, first, start = n_records + _ONE, cell + _ONE, np.uint64(ends[cell]) + _ONE
    return np.int64(n_records), doubt  # type: ignore[return-value]


@kernel
def _mark_filled(text: Array, starts: Array, delimiter: int, quoting: bool, filled: Array) -> None:
    """Which records hold more than delimiters, padding and empty pairs of quotes."""
    for record in range(len(filled)):
        at, end = starts[record], starts[record + 1] - 1
        while at < end:
            if quoting and text[at] == text[at + 1] == _QUOTE != text[at + 2]:
                at += 1
            elif text[at] != delimiter and not _is_padding(text[at]):
                break
            at += 1
        filled[record] = at < end


@kernel
def _gather(
    text: Array,
    words: Array,
    ends: Array,
    firsts: Array,
    place: int,
    quoting: bool,
    offsets: Array,
    to: Array,
) -> None:
    """Copy one cell of each record, where quotes do no more than wrap whole cells."""
    size: int | np.int64 = 0
    offsets[0] = 0
    for row in range(len(firsts)):
        cell = np.int64(firsts[np.uint64(row)]) + place
        start = np.int64(ends[np.uint64(cell - 1)]) + 1 if cell else 0
        end = np.int64(ends[np.uint64(cell)])
        end -= end > start and text[np.uint64(end - 1)] == _CR
        quoted = quoting & (text[np.uint64(start)] == _QUOTE)
        start, end = start + quoted, end - quoted
        to[np.uint64(size)] = words[np.uint64(start)]
        to[np.uint64(size + 8)] = words[np.uint64(start + 8)]
        at = 16
        while at < end - start:
            to[np.uint64(size + at)] = words[np.uint64(start + at)]
            at += 8
        size += end - start
        offsets[np.uint64(row + 1)] = size


@kernel
def _unquote(text: Array, offsets: Array) -> None:
    """Take the quotes off cells that were copied whole, in place. Padding may surround them."""
    size = start = 0
    for row in range(1, len(offsets)):
        first, last, end = start, offsets[row] - 1, offsets[row]
        while first < last and _is_padding(text[first]):
            first += 1
        while first < last and _is_padding(text[last]):
            last -= 1
        inside = first < last and text[first] == _QUOTE and (first == start or text[last] == _QUOTE)
        at = first + 1 if inside else start
        while at < end:
            if inside and text[at] == _QUOTE:
                at += 1
                inside = at < end and text[at] == _QUOTE
            if at < end:
                text[size] = text[at]
                size, at = size + 1, at + 1
        start, offsets[row] = end, size


@kernel
def _find_name(text: Array, size: int, name: Array, places: Array) -> int:
    """List where a folded name stands, unless it is part of a longer word. Returns how often.

    Places beyond the room in `places` are only counted.
    """
    found, last = 0, len(name) - 1
    for at in range(0, size - last, 64):
        firsts = _matches(text, at, name[0]) | _matches(text, at, name[0] ^ 32)
        firsts &= _matches(text, at + last, name[last]) | _matches(text, at + last, name[last] ^ 32)
        while firsts:
            start, same = at + np.int64(trailing_zeros(firsts)), 0
            firsts &= firsts - _ONE
            while same <= last and _FOLDED[text[start + same]] == _FOLDED[name[same]]:
                same += 1
            before, after = text[start - 1] if start else _LF, text[start + last + 1]
            if same > last and not (_IN_WORD[before] | _IN_WORD[after]):
                places[min(found, len(places) - 1)] = start
                found += 1
    return found


def _empty(size: int, dtype: type[np.integer]) -> Array:
    # Arrow's pool reuses large blocks, which malloc hands back, to be faulted in again.
    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype)


def _padded(block: bytes, closing: bytes = b"") -> Array:
    """A copy with room to read whole vectors past its end."""
    parts = [np.frombuffer(part, np.uint8) for part in (block, closing + bytes(192))]
    return np.concatenate(parts, out=_empty(sum(map(len, parts)), np.uint8))


def _words(data: Array) -> Array:
    """The eight bytes that start at each byte."""
    return np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))


def last_record_end(block: bytes, delimiter: str) -> int:
    """The byte after the last line break outside quotes."""
    end = 0
    # Only the last records need a padded copy, since the kernel reads past what it is asked for.
    for padded in (False, True):
        text = frozen(_padded(block[end:]) if padded else np.frombuffer(block, np.uint8))
        size = len(block) - (end if padded else 128)
        end += _scan(text, size, ord(delimiter), True, None, None)[0]
    return end


class Records:
    """A block of text, split. A record that is not blank is known by its first cell's number."""

    def __init__(self, block: bytes, delimiter: str, quoting: bool) -> None:
        closing = b"\n" * (not block.endswith((b"\n", b"\r")))
        self._text, self._size = _padded(block, closing), len(block) + len(closing)
        self._quoting = quoting
        # Room for the worst case would be most of the memory that reading a file takes.
        for rooms in ((self._size // 2, _FEW), (self._size, self._size)):
            ends, odd = (_empty(room + 128, np.uint32) for room in rooms)
            self._end, n_cells, n_odd, self.quotes_delimiters = _scan(
                self._text, self._size, ord(delimiter), quoting, ends, odd
            )
            if self._end >= 0:
                break
        while n_cells and ends[n_cells - 1] >= self._end:  # of a record that is never closed
            n_cells -= 1
        self._ends, self._odd = ends[:n_cells], odd[:n_odd]
        firsts, widths = _empty(n_cells + 1, np.uint32), _empty(n_cells + 1, np.uint32)
        n_records, doubt = _group(self._text, self._ends, ord(delimiter), firsts, widths)
        self.firsts, self.widths = firsts[:n_records], widths[:n_records]
        if doubt:
            starts, filled = (
                np.append(self.start_of(self.firsts), self._end),
                np.empty(n_records, bool),
            )
            _mark_filled(self._text, starts.astype(np.int64), ord(delimiter), quoting, filled)
            self.firsts, self.widths = self.firsts[filled], self.widths[filled]
        odd_bytes = self._text[self._odd]
        self._is_break = (odd_bytes == _LF) | (odd_bytes == _CR)
        self.n_lines = n_records + int(self._is_break.sum()) - len(closing)

    def start_of(self, firsts: Array | int) -> Array:
        """The byte at which records start."""
        return np.where(firsts > 0, self._ends[np.maximum(firsts, 1) - 1] + 1, 0)

    def at(self, places: Array) -> Array:
        """The place in `firsts` of the record that holds each of these bytes."""
        cells = self._ends.searchsorted(places).astype(np.uint32)  # or `firsts` would be converted
        return self.firsts.searchsorted(cells, "right") - 1

    def end_of(self, place: int) -> int:
        """The byte after a record."""
        return int(self._ends[self.firsts[place] + self.widths[place] - 1]) + 1

    def spanning(self) -> Array:
        """The places of the records with a line break inside quotes."""
        if not len(self._odd):
            return self._odd
        return np.unique(self.at(self._odd[self._is_break & (self._odd < self._end)]))

    def open_quote(self) -> int | None:
        """The byte at which the first record starts whose quote swallows others.

        That quote is never closed, or is closed on another line in the middle of a cell.
        """
        unclosed = self._end if self._end < self._size else None
        if not self._is_break.any():
            return unclosed
        closed = self._odd < self._end
        cells = self._ends.searchsorted(self._odd)
        trailing = closed & ~self._is_break & (self._text[self._odd] != _QUOTE)
        suspects = trailing & np.isin(cells, cells[self._is_break])
        for byte, cell in zip(self._odd[suspects], cells[suspects], strict=True):
            if self._text[byte : self._ends[cell]].tobytes().strip():
                return int(self.start_of(self.firsts[self.at(byte)]))
        return unclosed

    def naming(self, name: str) -> Array:
        """The places of the records in which `name` may be a cell, whatever its case."""
        word = np.frombuffer(name.strip().encode(), np.uint8)
        places = np.empty(_FEW, np.uint32)
        found = _find_name(self._text, self._end, word, places) if len(word) else 0
        if found > len(places):
            _find_name(self._text, self._end, word, places := np.empty(found, np.uint32))
        return np.unique(self.at(places[:found])) if found else places[:0]

    def column(self, firsts: Array, place: int) -> pa.Array:
        """One cell of each of these records, as Arrow strings that may not be UTF-8."""
        tidy = not len(self._odd)
        offsets, scratch = _empty(len(firsts) + 1, np.int32), _empty(len(self._text), np.uint8)
        text, quoting = self._text, self._quoting and tidy
        _gather(text, _words(text), self._ends, firsts, place, quoting, offsets, _words(scratch))
        if not tidy:
            _unquote(scratch, offsets)
        data = scratch[: offsets[-1]]
        if 4 * len(data) < len(scratch):  # many columns must not each hold room for the block
            data = np.concatenate([data], out=_empty(len(data), np.uint8))
        return pa.StringArray.from_buffers(len(firsts), *map(pa.py_buffer, (offsets, data)))

    def cells(self, places: Array) -> pa.Array:
        """All cells of some records of one width, one record after another."""
        numbers = self.firsts[places, None] + np.arange(self.widths[places[0]], dtype=np.uint32)
        return self.column(numbers.ravel(), 0)
