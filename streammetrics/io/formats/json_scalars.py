"""A kernel that checks JSON Lines and copies out top-level fields that hold single values.

It is strict: a block with anything that it does not know to be valid is left to the other readers,
which also say what is wrong. No token may hold a line feed, so the last one stops every loop.
"""

import functools

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.kernels.jit import inline, kernel

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _TAB, _LF, _CR = b'"\\,: \t\n\r'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_MINUS, _PLUS, _POINT, _ZERO, _NINE, _E, _U, _T, _F, _N = b"-+.09eutfn"
_TRUE, _FALSE, _NULL = (np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null"))
_MAX_DEPTH = 32
_MAX_DIGITS = 400  # Python may be set to refuse an integer of over 640

# The type of a value. Those of a column are joined by `|`.
_NOTHING, _TEXT, _INTEGER, _FRACTION, _BOOLEAN = 0, 1, 2, 4, 8
_TYPES = {
    **dict.fromkeys((_NOTHING, _TEXT), pa.string()),
    _INTEGER: pa.int64(),
    **dict.fromkeys((_FRACTION, _INTEGER | _FRACTION), pa.float64()),
    _BOOLEAN: pa.bool_(),
}

_BYTES = np.arange(256)
_IS_PLAIN = (_BYTES >= _SPACE) & (_BYTES != _QUOTE) & (_BYTES != _BACKSLASH)
_UNESCAPED, _HEX = np.zeros(256, np.uint8), np.full(256, -1)
_UNESCAPED[[*b'"\\/bfnrt']] = [*b'"\\/\b\f\n\r\t']
_HEX[[*b"0123456789abcdefABCDEF"]] = [*range(16), *range(10, 16)]
_FAILED = -1  # in place of a position


@inline
def _byte(text: Array, at: int) -> int:
    return text[np.uint64(at)]  # type: ignore[no-any-return]  # unsigned, so never from the end


@inline
def _skip_space(text: Array, at: int) -> int:
    while _byte(text, at) == _SPACE or _byte(text, at) == _TAB:
        at += 1
    return at


@inline
def _skip_digits(text: Array, at: int) -> int:
    """Skip one digit or more."""
    start = at
    while _ZERO <= _byte(text, at) <= _NINE:
        at += 1
    return at if 0 < at - start <= _MAX_DIGITS else _FAILED


@inline
def _skip_word(text: Array, at: int, word: Array) -> int:
    size = 0
    while size < len(word) and _byte(text, at + size) == word[size]:
        size += 1
    return at + size if size == len(word) else _FAILED


@inline
def _read_hex(text: Array, at: int) -> int:
    """Return the value of four hexadecimal digits."""
    value = size = 0
    while size < 4 and _HEX[_byte(text, at + size)] >= 0:
        value, size = value << 4 | _HEX[_byte(text, at + size)], size + 1
    return value if size == 4 else _FAILED


@inline
def _skip_text(text: Array, at: int) -> tuple[int, bool]:
    """Go from the first byte of a string to its closing quote, and tell whether it has escapes."""
    has_escapes = False
    while True:
        while _IS_PLAIN[_byte(text, at)]:
            at += 1
        if _byte(text, at) != _BACKSLASH:
            return at if _byte(text, at) == _QUOTE else _FAILED, has_escapes
        code = _byte(text, at + 1)
        if not (_UNESCAPED[code] or (code == _U and _read_hex(text, at + 2) != _FAILED)):
            return _FAILED, True
        at, has_escapes = at + 2, True


@inline
def _skip_number(text: Array, at: int) -> tuple[int, int]:
    """Return the end of a number, and its type."""
    at += _byte(text, at) == _MINUS
    at, json_type = at + 1 if _byte(text, at) == _ZERO else _skip_digits(text, at), _INTEGER
    if at != _FAILED and _byte(text, at) == _POINT:
        at, json_type = _skip_digits(text, at + 1), _FRACTION
    if at != _FAILED and _byte(text, at) | 32 == _E:
        at += 1 + (_byte(text, at + 1) == _PLUS or _byte(text, at + 1) == _MINUS)
        at, json_type = _skip_digits(text, at), _FRACTION
    return at, json_type


@inline
def _find_key(text: Array, start: int, end: int, keys: Array, sizes: Array) -> int:
    for column in range(len(sizes)):
        if sizes[column] == end - start:
            same = 0
            while same < end - start and keys[column, np.uint64(same)] == _byte(text, start + same):
                same += 1
            if same == end - start:
                return column
    return _FAILED


@kernel
def _locate(text: Array, keys: Array, sizes: Array, spans: Array, json_types: Array) -> bool:
    """Check that each line is one object, and note where its wanted values start and end.

    `spans` is all zeros at first, which stands for a field that is absent. A null ends at 0.
    """
    at = 0
    for row in range(spans.shape[1]):
        at = _skip_space(text, at)
        if _byte(text, at) != _OPEN_OBJECT:
            return False
        depth = objects = 0  # a bit for each open level, set if it is an object; innermost last
        while True:
            column = _FAILED
            if objects & 1:
                if _byte(text, at) != _QUOTE:
                    return False
                end, has_escapes = _skip_text(text, at + 1)
                if end == _FAILED or (has_escapes and depth == 1):
                    return False
                if depth == 1:
                    column = _find_key(text, at + 1, end, keys, sizes)
                at = _skip_space(text, end + 1)
                if _byte(text, at) != _COLON:
                    return False
                at = _skip_space(text, at + 1)
            start, first = at, _byte(text, at)
            if first == _QUOTE:
                start += 1
                end, json_type = _skip_text(text, start)[0], _TEXT
            elif first | 32 == _OPEN_OBJECT:  # or a list
                if column != _FAILED or depth == _MAX_DEPTH:
                    return False
                at = _skip_space(text, at + 1)
                if _byte(text, at) != first + 2:  # its closing bracket
                    depth, objects = depth + 1, objects << 1 | (first == _OPEN_OBJECT)
                    continue
                end, json_type = at + 1, _NOTHING
            elif first == _N:
                end, json_type = _skip_word(text, at, _NULL), _NOTHING
            elif first == _T:
                end, json_type = _skip_word(text, at, _TRUE), _BOOLEAN
            elif first == _F:
                end, json_type = _skip_word(text, at, _FALSE), _BOOLEAN
            else:
                end, json_type = _skip_number(text, at)
            if end == _FAILED:
                return False
            if column != _FAILED:
                if spans[column, row, 0]:  # a key that stands twice
                    return False
                spans[column, row, 0], spans[column, row, 1] = start, end if json_type else 0
                json_types[column] |= json_type
            at = _skip_space(text, end + (json_type == _TEXT))
            while depth and _byte(text, at) == (_CLOSE_OBJECT if objects & 1 else _CLOSE_LIST):
                at, depth, objects = _skip_space(text, at + 1), depth - 1, objects >> 1
            if not depth:
                break
            if _byte(text, at) != _COMMA:
                return False
            at = _skip_space(text, at + 1)
        at += _byte(text, at) == _CR
        if _byte(text, at) != _LF:
            return False
        at += 1
    return True


@inline
def _read_escape(text: Array, at: int) -> tuple[int, int]:
    """Return the character that a checked escape stands for, and the end of the escape."""
    if _byte(text, at + 1) != _U:
        return int(_UNESCAPED[_byte(text, at + 1)]), at + 2
    code = _read_hex(text, at + 2)
    if not 0xD800 <= code < 0xE000:
        return code, at + 6
    is_pair = code < 0xDC00 and _byte(text, at + 6) == _BACKSLASH and _byte(text, at + 7) == _U
    low = _read_hex(text, at + 8) - 0xDC00 if is_pair else _FAILED
    return 0x10000 + (code - 0xD800 << 10) + low if 0 <= low < 0x400 else _FAILED, at + 12


@kernel
def _copy_values(text: Array, spans: Array, offsets: Array, present: Array, data: Array) -> bool:
    """Fill the buffers of Arrow strings. This fails on half of a surrogate pair."""
    size = 0
    for column in range(len(spans)):
        offsets[column, 0] = size
        for row in range(spans.shape[1]):
            at, end = spans[column, row, 0], spans[column, row, 1]
            present[column, row >> 3] |= (end != 0) << (row & 7)
            while at < end:
                if _byte(text, at) != _BACKSLASH:
                    data[np.uint64(size)] = _byte(text, at)
                    at, size = at + 1, size + 1
                    continue
                code, at = _read_escape(text, at)
                if code == _FAILED:
                    return False
                n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)  # bytes of UTF-8
                data[size] = code >> 6 * n_more | (0xFF80 >> n_more & 0xFF if n_more else 0)
                for more in range(1, n_more + 1):
                    data[size + more] = 0x80 | code >> 6 * (n_more - more) & 0x3F
                size += n_more + 1
            offsets[column, row + 1] = size
    return True


@functools.lru_cache(maxsize=16)
def _encode_keys(keys: tuple[str, ...]) -> tuple[Array, Array]:
    encoded = [key.encode(errors="surrogatepass") for key in keys]
    table = np.array(encoded).view(np.uint8).reshape(len(keys), -1)
    return table, np.array([*map(len, encoded)])


def read_scalars(block: bytes, keys: tuple[str, ...]) -> dict[str, pa.ChunkedArray] | None:
    """Return a column for each of some distinct keys, or None if another reader must try.

    The block must be UTF-8, and end with a line feed.
    """
    text, n_keys = np.frombuffer(block, np.uint8), len(keys)
    n_lines = int(np.count_nonzero(text == _LF))
    spans, json_types = np.zeros((n_keys, n_lines, 2), np.int32), np.zeros(n_keys, np.uint8)
    if not _locate(text, *_encode_keys(keys), spans, json_types):
        return None
    types = [_TYPES.get(json_type) for json_type in json_types.tolist()]
    offsets, data = np.empty((n_keys, n_lines + 1), np.int32), np.empty(len(block), np.uint8)
    present = np.zeros((n_keys, n_lines + 7 >> 3), np.uint8)
    if None in types or not _copy_values(text, spans, offsets, present, data):
        return None
    columns, values = {}, pa.py_buffer(data[: offsets[-1, -1]].copy())
    for place, (key, kind) in enumerate(zip(keys, types, strict=True)):
        buffers = [pa.py_buffer(present[place]), pa.py_buffer(offsets[place]), values]
        cells = pa.chunked_array([pa.Array.from_buffers(_TYPES[_TEXT], n_lines, buffers)])
        try:
            columns[key] = cells if kind is _TYPES[_TEXT] else cells.cast(kind)
        except pa.ArrowInvalid:  # an integer beyond 64 bits
            return None
    return columns
