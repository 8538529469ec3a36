"""CSV and its relatives, as people save them. Every cell is read as text."""

import csv
import functools
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streammetrics.counting.records import last_record_end, split_plain
from streammetrics.files.blocks import Text, count_lines, decoded, line_end
from streammetrics.files.pieces import Loaded, Piece, PieceError, Request, plain_name
from streammetrics.files.sources import Opened
from streammetrics.inputs.column import CodedColumn
from streammetrics.inputs.containers import column

_DELIMITERS = ",;\t|"
_TITLE_LINES = 100  # at most, above the header
_OPEN_QUOTE = "A quote is opened and never closed. Quote the whole cell, and double quotes in it."


class _Layout(NamedTuple):
    delimiter: str
    cells: list[str]
    places: dict[str, int]

    @property
    def wanted(self) -> list[int]:
        return sorted(set(self.places.values()))


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    text = Text(file, request)
    if not text.held.strip():
        return
    layout, size, lines = _find_header(text.held, request)
    if not request.start:
        yield Piece(lambda: Loaded({}, lines), text.offset + size, 0)
    text.skip_to(max(text.offset + size, request.start))

    def boundary(block: bytes) -> int:
        return _scan(block, layout)[0] if b'"' in block else line_end(block)

    for block in text.blocks(boundary):
        yield Piece(functools.partial(_load, block, layout), text.offset, file.position())


def _scan(block: bytes, layout: _Layout) -> tuple[int, int]:
    return last_record_end(np.frombuffer(block, np.uint8), ord(layout.delimiter))


def _find_header(head: bytes, request: Request) -> tuple[_Layout, int, int]:
    """The first line that names most of the columns, with the bytes and lines up to its end."""
    wanted = set(map(plain_name, request.names))
    lines = [line for _, line in zip(range(_TITLE_LINES), _lines(head), strict=False)]
    best: tuple[tuple[int, int], int, str, list[str]] = (-1, 0), 0, ",", []
    for first in range(len(lines)):
        for delimiter in _DELIMITERS:
            rest = (line.decode(errors="replace") for line in lines[first : first + 8])
            reader = csv.reader(rest, delimiter=delimiter)
            try:
                cells = next(reader)
            except csv.Error:
                continue
            named = len(wanted & set(map(plain_name, cells)))
            score = named, 0 if named == len(wanted) else sum(bool(cell.strip()) for cell in cells)
            if score > best[0]:
                best = score, first + reader.line_num, delimiter, cells
    _, stop, delimiter, cells = best
    decoded(b"".join(lines[:stop]))
    return (
        _Layout(delimiter, cells, request.match(cells)),
        sum(map(len, lines[:stop])),
        stop,
    )


def _lines(text: bytes) -> Iterator[bytes]:
    return (match[0] for match in re.finditer(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text))


def _load(block: bytes, layout: _Layout) -> Loaded:
    # Most blocks need nothing of a real parser, and splitting them is much quicker.
    plain = split_plain(block, layout.delimiter, len(layout.cells), layout.wanted)
    # A block that splits has no stray quote.
    if not plain and b'"' in block and (suspect := _scan(block, layout)[1]) >= 0:
        raise PieceError(count_lines(block[:suspect]), _OPEN_QUOTE)
    columns = _named(plain or _parse(block, layout), block, layout)
    n_lines = len(plain[0]) if plain else count_lines(block)
    if columns is None or _has_filler(columns, layout):
        block = _without_filler(block, layout)
        if (columns := _named(_parse(block, layout), block, layout)) is None:
            raise _diagnosis(block, layout)
        if _has_filler(columns, layout, empty_too=False):
            _refuse_other_header(block, layout)

    def place_of(row: int) -> int:
        return [line for line, _ in _records(block, layout)][row]

    return Loaded(columns, n_lines, place_of, layout.delimiter)


def _parse(block: bytes, layout: _Layout) -> list[Any] | None:
    numbers = [str(place) for place in range(len(layout.cells))]
    wanted = dict.fromkeys([numbers[place] for place in layout.wanted], pa.string())
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=numbers
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, include_columns=[*wanted], column_types=wanted
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _named(columns: list[Any] | None, block: bytes, layout: _Layout) -> dict[str, Any] | None:
    """The columns by name, or None if there are none or their text is not UTF-8."""
    if columns is None:
        return None
    try:
        for cells in () if block.isascii() else columns:
            cells.validate(full=True)
    except pa.ArrowInvalid:
        return None
    by_place = dict(zip(layout.wanted, columns, strict=True))
    return {name: by_place[place] for name, place in layout.places.items()}


def _has_filler(columns: dict[str, Any], layout: _Layout, empty_too: bool = True) -> bool:
    """Whether some row may be empty, or the header again, judged by its first two columns."""
    rows: Any = slice(None)
    filler = {*map(plain_name, list(columns)[:2]), *[""] * empty_too}
    for name in list(columns)[:2]:
        coded = column(name, columns[name]).take(rows).labels()
        columns[name] = CodedColumn(coded) if isinstance(rows, slice) else columns[name]
        values = coded.values or ()
        odd = np.array([plain_name(value) in filler for value in values], bool)
        if not odd.any():
            return False
        (rows,) = odd[coded.codes].nonzero()
        if (
            len(found := {plain_name(values[code]) for code in map(int, odd.nonzero()[0])} - {""})
            == 1
        ):
            filler -= found  # a header names no column twice, so "true,true" is a row
    return True


def _without_filler(block: bytes, layout: _Layout) -> bytes:
    """Empty rows and repeated headers become empty lines, so that line numbers still hold."""
    mark = re.escape(layout.delimiter.encode())
    filler = rb'(?<![^\r\n])(?:(?:[ \t%s]|"")++|(?:\xef\xbb\xbf)?%s)(?![^\r\n])'
    quoted = rb'((?<![^%s\r\n])"(?:[^"]|"")*+")' % mark
    names = (re.escape(cell.strip().encode()) for cell in layout.cells)
    header = mark.join(b' *"?%s"? *' % name for name in names)
    return re.sub(filler % (mark, header) + b"|" + quoted, rb"\1", block, flags=re.IGNORECASE)


def _refuse_other_header(block: bytes, layout: _Layout) -> None:
    names = {plain_name(name) for name in layout.places}
    for line, cells in _records(block, layout):
        if len(names) > 1 and names <= set(map(plain_name, cells)):
            raise PieceError(line, "This is another header. Give each table a file of its own.")


def _records(block: bytes, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """The slow way through a block, to tell on which line each row starts."""
    reader = csv.reader(io.StringIO(block.decode(errors="replace"), ""), delimiter=layout.delimiter)
    line = 0
    for cells in reader:
        if cells:
            yield line, cells
        line = reader.line_num


def _diagnosis(block: bytes, layout: _Layout) -> PieceError:
    for line, cells in _records(block, layout):
        if len(cells) != len(layout.cells):
            found = f"This row has {len(cells)} cells, and the header has {len(layout.cells)}."
            return PieceError(
                line, f"{found} Mend it, or quote cells that hold {layout.delimiter!r}."
            )
    decoded(block)
    return PieceError(0, "The text from here on is not CSV.")
