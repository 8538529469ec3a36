"""JSON Lines: an object on each line. A field that a line lacks is missing there."""

import functools
import io
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.json

from streammetrics.files.blocks import NAME_THE_ENCODING, Text, count_lines, is_ascii, without_marks
from streammetrics.files.clues import Clues
from streammetrics.files.pieces import Loaded, Piece, PieceError, Request
from streammetrics.files.sources import Opened
from streammetrics.inputs.arrow import ArrowColumn

_SAMPLE = 1000  # lines that are searched for the names of fields
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class Parsed(NamedTuple):
    """The wanted fields of a block of lines."""

    columns: dict[str, Any]
    lines: range | list[int]  # of the rows
    faults: list[PieceError]  # of the lines that are no rows


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    text = Text(file, request)
    if text.held.lstrip().startswith(b"["):
        raise ValueError("It is a JSON array. Write one object per line, as `jq -c '.[]'` does.")
    if not text.held.strip():
        return
    fields = match_fields(text.held, request) or {name: name for name in request.names}
    text.skip_to(request.start)
    for block in text.blocks():
        yield Piece(functools.partial(_load, block, fields), text.offset, file.position())


def _load(block: bytes, fields: dict[str, str], _: Clues) -> Loaded:
    columns, lines, faults = parse(block, fields)
    if faults:
        raise faults[0]
    return Loaded(columns, count_lines(block), lines.__getitem__)


def match_fields(head: bytes, request: Request) -> dict[str, str] | None:
    """The key that each wanted name has in these lines, or None if none is an object."""
    keys = list({key: None for event in _sample(head, _SAMPLE) for key in event})
    for name in set(request.names).difference(keys):  # a field may first come much later
        keys += [name] * any(name in event for event in _first_with(name, head))
    request = request._replace(by_position=False)
    return {name: keys[place] for name, place in request.match(keys).items()} if keys else None


def _sample(block: bytes, n: int) -> list[dict[str, Any]]:
    events = map(_event, map(without_marks, itertools.islice(io.BytesIO(block), n)))
    return [event for event in events if isinstance(event, dict)]


def _first_with(key: str, block: bytes) -> list[dict[str, Any]]:
    at = block.find(json.dumps(key, ensure_ascii=False).encode())
    return [] if at < 0 else _sample(block[block.rfind(b"\n", 0, at) + 1 :], 1)


def _event(line: bytes) -> dict[str, Any] | str:
    """The object on a line, or what is wrong with it."""
    try:
        event = json.loads(line.decode())
    except UnicodeDecodeError:
        return f"The text is not UTF-8. {NAME_THE_ENCODING}"
    except (ValueError, RecursionError) as error:
        return f"This line is not JSON ({getattr(error, 'msg', error)})."
    return event if isinstance(event, dict) else "This line is not a JSON object."


def parse(block: bytes, fields: dict[str, str]) -> Parsed:
    block = block if is_ascii(block) else without_marks(block)
    if (table := _with_arrow(block, set(fields.values()))) is not None:
        return Parsed({name: table[key] for name, key in fields.items()}, range(len(table)), [])
    # Arrow takes neither a bad line nor a field that is a number here and text there.
    events, lines, faults = [], [], []
    for number, line in enumerate(block.splitlines()):
        if isinstance(event := _event(line), dict):
            events.append(event)
            lines.append(number)
        elif line.strip():
            faults.append(PieceError(number, event))
    columns = {name: [event.get(key) for event in events] for name, key in fields.items()}
    return Parsed(columns, lines, faults)


def _type_of(values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        return pa.list_(_type_of([item for value in values for item in value or ()]))
    return _TYPES.get(float if kinds == {int, float} else next(iter(kinds), str), pa.string())


def _with_arrow(block: bytes, keys: set[str]) -> Any:
    if not block.startswith(b"{") or b"\nnull" in block:  # some versions take that for a row
        return None
    # A field may first come much later, as truths do after predictions.
    sample = _sample(block, 32) + [event for key in keys for event in _first_with(key, block)]
    schema = pa.schema({key: _type_of([event.get(key) for event in sample]) for key in keys})
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)  # the reader does not check that text is UTF-8
    except pa.ArrowException:
        return None
    is_whole = len(table) == count_lines(block) + (block[-1:] != b"\n")
    return table if is_whole and not any(map(_may_be_rounded, table.columns)) else None


def _may_be_rounded(column: Any) -> bool:
    """Whether a float may stand for an integer that has more digits than it."""
    values = column.combine_chunks()
    values = values.flatten() if pa.types.is_list(values.type) else values
    is_float = pa.types.is_floating(values.type)
    return is_float and bool((abs(ArrowColumn("", values).numbers()) >= 2**53).any())
