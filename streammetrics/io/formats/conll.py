"""A token on each line and an empty line after each sequence, as in CoNLL files.

Tokens may hold anything, so quotes mean nothing, and columns are found from the end of the line.
"""

import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.errors import show
from streammetrics.inputs.arrow import ArrowColumn, indices
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.lists import SetColumn, Sets
from streammetrics.inputs.schemes import TAG
from streammetrics.io.blocks import Text, count_lines, decode_utf8, strip_byte_order_marks
from streammetrics.io.cells import as_mask
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import Loaded, Piece, PieceError, Request, is_position, plain_name
from streammetrics.io.sources import Opened
from streammetrics.kernels.runs import run_bounds

_SPACE = ""  # as a delimiter: any run of spaces and tabs
_PADDING = ' \t"'
_DEFAULTS = {"y_true": "-2", "y_pred": "-1"}
_BREAK = r'^[ \t,;"]*$|^(-DOCSTART-|-X-)([ \t,;]|$)'
_COMMENT = r"^#(\s|$|[^\s]*\s*[=:])"
_ENDS_WITH_TAG = r"^[^=:]*[ \t,;](O|[BIESLU]-\S+)([ \t,;]+\S+)?\s*$"
_EMPTY_LINE = re.compile(rb'(?:\r\n|\r(?!\n)|\n)[ \t,;"]*(?:\r\n|\r|\n)')
_HEAD_LINES = 1000
_LONG_SEQUENCE = 100
_NUMBERED = re.compile(r"[^.]*\d+")  # as 7, s7 and Sentence: 7 are, but no score
_OF_SEQUENCES = re.compile("sent|seq|doc", re.IGNORECASE)
_TITLE_LINES = 100  # at most, above a header


class _TokenLayout(NamedTuple):
    """What the first token says about the others."""

    delimiter: str
    width: int
    places: dict[str, int]  # counted back from the end of a line, so the last is 1
    tags: list[str]  # the names of the columns of tags
    header: list[str] | None


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    text = Text(file, request)
    head = [*itertools.islice(io.BytesIO(text.held), _TITLE_LINES)]
    if titles := b"".join(head[: _n_titles(head, request)]):
        text.skip_to(text.offset + len(titles))
        if not request.start:
            yield Piece(lambda _: Loaded({}, count_lines(titles)), text.offset, 0)
    lines = map(decode_utf8, strip_byte_order_marks(text.held).splitlines())
    filled = (line for line in lines if not re.search(_BREAK, line))
    if not (tokens := [*itertools.islice(filled, _HEAD_LINES)]):
        return
    layout = _layout(next((line for line in tokens if line[0] != "#"), tokens[0]), request)
    _require_breaks(text.held, tokens, layout)
    text.skip_to(request.start)
    for block in text.blocks(_sequence_end, "Put an empty line after each sequence."):
        yield Piece(functools.partial(_load, block, layout), text.offset, file.position())


def _require_breaks(head: bytes, lines: list[str], layout: _TokenLayout) -> None:
    """Refuse tokens that would be one sequence, if they are many or a column tells them apart."""
    if _EMPTY_LINE.search(head.rstrip(b' \t,;"\r\n')):
        return
    rows = [_split(line, layout.delimiter) for line in lines if not re.search(_COMMENT, line)]
    rows = [row for row in rows if len(row) == layout.width and row != layout.header]
    remedy = "Put an empty line after each sequence."
    for place, cells in enumerate(zip(*rows, strict=True)):
        name, filled = layout.header[place] if layout.header else str(place + 1), {*cells} - {""}
        is_id = _OF_SEQUENCES.search(name) or all(map(_NUMBERED.fullmatch, filled))
        is_tag = any(layout.places[tags] == layout.width - place for tags in layout.tags)
        # Numbers that never repeat are those of the tokens.
        if is_id and not is_tag and 1 < len(filled) < len(cells):
            raise ValueError(
                f"Only the column {show(name)} tells its sequences apart, so an entity could run "
                f"from one into the next. {remedy}"
            )
    if len(rows) > _LONG_SEQUENCE and not _EMPTY_LINE.search(head):
        raise ValueError(f"It has no empty line, so all its tags would be one sequence. {remedy}")


def _split(line: str, delimiter: str) -> list[str]:
    parts = line.split(delimiter) if delimiter else re.split(r"[ \t]+", line.strip(" \t"))
    return [cell.strip(_PADDING) for cell in parts]


def _n_titles(head: list[bytes], request: Request) -> int:
    """How many lines stand above a header. A token with its tags is no title."""
    named = {plain_name(name) for name in request.of_tags if not is_position(name)}
    for number, line in enumerate(head if named and request.dialect.header else ()):
        text = strip_byte_order_marks(line).decode(errors="replace").replace('"', "")
        words = re.split(r"[\s,;|]+", text)
        if sum(map(_is_tag, words)) >= len(request.of_tags):
            break
        if named <= {*map(plain_name, words + re.split(r"[\t,;|]", text))}:
            return number
    return 0


def _sequence_end(block: bytes) -> int:
    for start in (max(len(block) - (1 << 14), 0), 0):  # it is nearly always near the end
        if found := [*_EMPTY_LINE.finditer(block, start)]:
            return found[-1].end()
    return 0


def _layout(line: str, request: Request) -> _TokenLayout:
    """Under the first delimiter that makes the line a header, or else a token with its tags."""
    tags, found = [*request.of_tags], None
    for delimiter in request.dialect.delimiter or ("\t", ",", ";", _SPACE):
        delimiter = _SPACE if delimiter == " " else delimiter
        cells = _split(line, delimiter)
        named = {plain_name(name) for name in tags if not is_position(name)}
        is_header = request.dialect.header and named and named <= set(map(plain_name, cells))
        if len(cells) < 2 and (delimiter or found) and not request.dialect.delimiter:
            continue
        wanted = [name if is_header else _DEFAULTS.get(name, name) for name in request.names]
        present = cells if is_header else [str(place + 1) for place in range(len(cells))]
        try:
            places = request._replace(names=wanted).match(present)
        except ValueError:
            if is_header:
                raise
            continue
        back = {
            a: len(cells) - places[b]
            for a, b in zip(request.names, wanted, strict=True)
            if b in places
        }
        found = _TokenLayout(delimiter, len(cells), back, tags, cells if is_header else None)
        if is_header or all(_is_tag(cells[-back[name]]) for name in tags):
            break
    if found is None:
        raise ValueError(
            f"The first token, {show(line)}, lacks a column of {show(request.names)}. With no "
            "header, columns are 1, 2, ... or -1, and the tags are by default the last two."
        )
    return found


def _is_tag(cell: str) -> bool:
    return bool(TAG.fullmatch(cell)) or is_position(cell)


def _load(block: bytes, layout: _TokenLayout, _: Evidence) -> Loaded:
    import pyarrow.compute as pc

    def cells(places: Array) -> pa.Array:
        return pc.utf8_trim(split.values.take(indices(places)), _PADDING)

    def column(back: int) -> pa.Array:
        return cells(np.maximum(ends - back, ends - widths))

    whole = decode_utf8(strip_byte_order_marks(block)).replace("\r\n", "\n").replace("\r", "\n")
    lines = pc.split_pattern(pa.array([whole]), "\n").values
    is_break = as_mask(pc.match_substring_regex(lines, _BREAK))
    if layout.delimiter:
        split = pc.split_pattern(lines, layout.delimiter)
    else:
        split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    offsets = ArrowColumn("", split.offsets).in_numpy().values
    ends, widths = offsets[1:], np.diff(offsets)
    coded = {name: ArrowColumn(name, column(back)).labels() for name, back in layout.places.items()}

    # "#" is also a token, and then has its tags. One with a bad tag must not pass for a comment.
    are_tags = [
        np.array([*map(_is_tag, coded[n].values or ())])[coded[n].codes] for n in layout.tags
    ]
    is_comment = as_mask(pc.match_substring_regex(lines, _COMMENT)) & ~np.logical_and.reduce(
        are_tags
    )
    is_comment &= ~as_mask(pc.match_substring_regex(lines, _ENDS_WITH_TAG))
    is_token = ~is_break & ~is_comment
    if layout.header is not None:
        named = [coded[n].equals(layout.header[-layout.places[n]]) for n in layout.tags]
        is_break |= (is_header := np.logical_and.reduce(named))
        is_token &= ~is_header
    # A token may hold the delimiter. With spaces, one more cell is as likely another column.
    is_odd = widths < layout.width if layout.delimiter else widths != layout.width
    if (is_odd := is_odd & is_token).any():
        line = int(is_odd.argmax())
        message = f"This line has {widths[line]} cells, and the first token has {layout.width}."
        raise PieceError(line, f"{message} If tokens hold spaces, separate the cells with tabs.")

    (tokens,) = is_token.nonzero()
    bounds = run_bounds(np.cumsum(is_break)[tokens])
    starts, columns = bounds[:-1], dict[str, Column]()
    for name, values in coded.items():
        if name in layout.tags:
            columns[name] = SetColumn(name, Sets(bounds, CodedColumn(values.take(tokens))))
            continue
        codes = values.codes[tokens]
        if (differs := codes != np.repeat(codes[starts], np.diff(bounds))).any():
            message = f"Column {show(name)} changes within a sequence, which counts as one row."
            raise PieceError(int(tokens[differs.argmax()]), message)
        columns[name] = CodedColumn(values.take(tokens[starts]))
    return Loaded(columns, count_lines(block), lambda row: int(tokens[starts[row]]))
