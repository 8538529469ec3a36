"""JSON Lines, or an array of objects. A field that an object lacks is missing there."""

import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.io.blocks import (
    NAME_THE_ENCODING,
    Text,
    count_lines,
    end_last_line,
    is_ascii,
    strip_byte_order_marks,
)
from streammetrics.io.cells import Columns
from streammetrics.io.fields import MissingColumnError, arrow_field, is_index, json_field
from streammetrics.io.formats import json_array, json_paths, json_scalars
from streammetrics.io.formats.json_paths import JsonObject
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import JsonLines, Loaded, Piece, PieceError, Request, plain_name
from streammetrics.io.sources import Opened
from streammetrics.kernels.jit import is_small_job

_SAMPLE = 1000  # lines that are searched for the names of fields
_SEARCHED_BYTES = 1 << 19  # beyond which the sample is quicker than a search
_BYTES_PER_ROW = 64  # which Arrow parses while a stand-in for a kernel takes one row
_MAX_DEPTH = 32  # of a wanted value. Code that reads values recurses, and the stack is finite.
_TOO_DEEP = f"This line has a value that is nested more than {_MAX_DEPTH} deep."
_ABSENT = object()


class ParsedBlock(NamedTuple):
    """The wanted fields of a block of lines."""

    columns: Columns
    lines: range | list[int]  # of the rows
    faults: list[PieceError]  # of the lines that are no rows


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    text = Text(file, request)
    if text.held.lstrip().startswith(b"["):
        yield from _pieces_of_array(text, file, request)
    elif text.held.strip():
        fields = _match_fields(text.held, request)
        text.skip_to(request.start)
        for block in text.blocks():
            yield _piece_of(block, fields, text.offset, file.position())


def _pieces_of_array(text: Text, file: Opened, request: Request) -> Iterator[Piece]:
    """A piece ends at a byte of the rewritten text, so to resume, all before is rewritten again."""
    fields, end = None, 0
    for lines in json_array.as_lines(text.blocks(boundary=len)):
        fields = _match_fields(lines, request) if fields is None else fields
        block, end = lines[max(request.start - end, 0) :], end + len(lines)
        if block:
            yield _piece_of(block, fields, end, file.position())


def _piece_of(block: bytes, fields: dict[str, str], end: int, progress: int) -> Piece:
    lines = JsonLines(end_last_line(block), fields)
    return Piece(functools.partial(_load, *lines), end, progress, len(block), lines)


def _load(block: bytes, fields: dict[str, str], _: Evidence) -> Loaded:
    columns, lines, faults = parse(block, fields)
    if faults:
        raise faults[0]
    extent = len(lines) if isinstance(lines, range) else count_lines(block)
    return Loaded(columns, extent, lines.__getitem__, n_rows=len(lines))


def _match_fields(head: bytes, request: Request) -> dict[str, str]:
    """The key, or path, that each wanted name has in these lines."""
    first = _parse_line(io.BytesIO(head).readline())
    if isinstance(first, dict):
        others = [name for name in request.names if name not in first]
        if all(name in request.optional and _surely_lacks(head, name) for name in others):
            return {name: name for name in request.names if name in first}  # none matches better
    for n_lines in (_SAMPLE, len(head)):  # a field may first come much later
        if not (events := _sample(head, n_lines)):
            continue
        keys = list({key: None for event in events for key in event})
        lenient = request._replace(optional=request.names, by_position=False)
        paths = {n: ".".join([keys[at], *steps]) for n, (at, steps) in lenient.paths(keys).items()}
        fields = {n: path for n, path in paths.items() if json_paths.is_in(events, path)}
        if all(fields.get(name) == name or name in request.optional for name in request.names):
            break
    needed = [name for name in request.names if name not in request.optional]
    if not events:  # parsing will say what is wrong with the lines
        return {name: name for name in needed}
    if absent := [name for name in needed if name not in fields]:
        raise MissingColumnError.among(absent[0], json_paths.list_paths(events[:_SAMPLE]))
    return fields


def _surely_lacks(head: bytes, name: str) -> bool:
    """Whether a small file has no key that may stand for a name, such as that of its folder."""
    if len(head) > _SEARCHED_BYTES or not head.isascii() or b"\\" in head:
        return False
    return re.split(r"[._]", plain_name(name))[0].encode(errors="ignore") not in head.lower()


def _sample(block: bytes, n: int) -> list[JsonObject]:
    events = map(_parse_line, map(strip_byte_order_marks, itertools.islice(io.BytesIO(block), n)))
    return [event for event in events if isinstance(event, dict)]


def _first_with(key: str, block: bytes) -> list[JsonObject]:
    at = block.find(json.dumps(key, ensure_ascii=False).encode())
    return [] if at < 0 else _sample(block[block.rfind(b"\n", 0, at) + 1 :], 1)


def _parse_line(line: bytes, place: int = 0) -> JsonObject | PieceError:
    """Return the object on a line, or what is wrong with the line."""
    try:
        event = json.loads(line.decode())
    except UnicodeDecodeError:
        return PieceError(place, "The text is not UTF-8.", NAME_THE_ENCODING)
    except (ValueError, RecursionError) as error:
        return PieceError(place, f"This line is not JSON ({getattr(error, 'msg', error)}).")
    return (
        event if isinstance(event, dict) else PieceError(place, "This line is not a JSON object.")
    )


def parse(block: bytes, fields: dict[str, str], n_threads: int = 1) -> ParsedBlock:
    """Parse a block with the quickest reader that takes it: our kernel, Arrow or Python."""
    only_ascii, keys = is_ascii(block), tuple(dict.fromkeys(fields.values()))
    block = block if only_ascii else strip_byte_order_marks(block)
    found = _parse_with_kernel(block, keys) if only_ascii or _is_utf8(block) else None
    found = found or _parse_with_arrow(block, set(keys), n_threads)
    if found and not any(map(_may_be_rounded, found.values())):
        n_rows = len(next(iter(found.values())))
        return ParsedBlock({name: found[key] for name, key in fields.items()}, range(n_rows), [])
    return _parse_with_python(block, fields)


def _parse_with_python(block: bytes, fields: dict[str, str]) -> ParsedBlock:
    """The others take neither a bad line nor a field that is a number here and text there."""
    events, lines, faults = [], [], []
    for number, line in enumerate(block.splitlines()):
        event = _parse_line(line, number)
        if isinstance(event, dict) and _may_be_deep(line) and _is_too_deep(event, fields.values()):
            faults.append(PieceError(number, _TOO_DEEP))
        elif isinstance(event, dict):
            events.append(event)
            lines.append(number)
        elif line.strip():
            faults.append(event)
    columns = {name: json_paths.values_at(events, key) for name, key in fields.items()}
    return ParsedBlock(columns, lines, faults)


def _may_be_deep(line: bytes) -> bool:
    return len(line) > 2 * _MAX_DEPTH and line.count(b"[") + line.count(b"{") > _MAX_DEPTH


def _is_too_deep(event: JsonObject, paths: Iterable[str]) -> bool:
    level = [json_field(event, path) for path in paths]
    for _ in range(_MAX_DEPTH + 1):
        nested = (
            x.values() if isinstance(x, dict) else x for x in level if isinstance(x, list | dict)
        )
        if not (level := [item for items in nested for item in items]):
            return False
    return True


def find_nulls(block: bytes, numbers: list[int], path: str) -> list[bool]:
    """Of lines with no value at a path, tell which have a null there and do not just lack it."""
    if b"null" not in block:
        return [False] * len(numbers)
    steps = path.split(".")
    paths = [".".join(steps[:n]) for n in range(len(steps), 0, -1)]
    is_plain = re.fullmatch(r"\w+", path, re.ASCII) is not None
    search = re.compile(re.escape(json.dumps(path).encode()) + rb"\s*:\s*null").search

    def has_null(line: bytes) -> bool:
        if is_plain and line.count(b"{") == 1:  # ten times as quick as parsing it
            return search(line) is not None
        event = _parse_line(strip_byte_order_marks(line)) if b"null" in line else None
        return any(json_field(event, path, _ABSENT) is None for path in paths)

    lines = block.splitlines()
    return [has_null(lines[number]) for number in numbers]


def _is_utf8(block: bytes) -> bool:
    offsets = pa.py_buffer(np.array([0, len(block)], np.int64))
    try:  # `bytes.decode` is slower, and keeps other threads waiting
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(block)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _parse_with_kernel(block: bytes, keys: tuple[str, ...]) -> Columns | None:
    if not keys or any("." in key for key in keys) or is_small_job(len(block) // _BYTES_PER_ROW):
        return None
    return json_scalars.read_scalars(end_last_line(block), keys)


def _parse_with_arrow(block: bytes, keys: set[str], n_threads: int) -> Columns | None:
    if not block.startswith(b"{") or b"\nnull" in block:  # some versions take that for a row
        return None
    paths = {key: steps for key in keys if (steps := json_paths.steps_in(block, key))}
    if len(paths) < len(keys):
        return None
    # A field may first come much later, as truths do after predictions.
    named = {
        step for steps in paths.values() for step in steps if len(steps) == 1 or not is_index(step)
    }
    sample = _sample(block, 32) + [event for key in named for event in _first_with(key, block)]
    if any(_is_too_deep(event, keys) for event in sample):
        return None
    if not keys or not pa.types.is_struct(kind := json_paths.type_of(sample, [*paths.values()])):
        return None
    schema = pa.schema(list(kind))
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block),
            pyarrow.json.ReadOptions(n_threads > 1, block_size=len(block) // n_threads + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)  # the reader does not check that text is UTF-8
        columns = {key: arrow_field(table[head], steps) for key, (head, *steps) in paths.items()}
    except (pa.ArrowException, ValueError):
        return None
    return columns if len(table) == count_lines(block) + (block[-1:] != b"\n") else None


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """Whether a float may stand for an integer that has more digits than it."""
    if isinstance(column.type, pa.ListType):
        column = column.combine_chunks().flatten()
    is_float = pa.types.is_floating(column.type)
    return is_float and bool((abs(ArrowColumn("", column).numbers()) >= 2**53).any())
