"""CSV and its relatives, as people save them. Every cell is read as text."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.advice import LABELS, USE_SPANS, advise, option
from streammetrics.arrays import Array
from streammetrics.errors import show
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.io.blocks import (
    Text,
    count_lines,
    decode_utf8,
    first_lines,
    is_ascii,
    line_end,
    strip_byte_order_marks,
)
from streammetrics.io.formats.records import Records, last_record_end
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.pieces import Loaded, Piece, PieceError, Request, is_position, plain_name
from streammetrics.io.sources import Opened
from streammetrics.io.spelling import is_number

_DELIMITERS = ",;\t|"
_BY_SUFFIX = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_TAGGED = re.compile(rb"\S(?:[ \t]+(?:O|[BIESLU]-\S+)){2}\s*$")
_TITLE_LINES = 100  # at most, above the header
_DOUBTFUL_CELLS = 50  # of a block: the quoted cells whose lines are checked for labels
_HEADER_LINES = 8  # at most, if its names hold line breaks
_NO_QUOTES = advise("If quotes are plain text in this file, pass {}.", option("quotes", False))
_IF_ROWS = advise(
    "If such lines are rows, declare the classes with {}, or rename the columns.", LABELS
)
_NO_HEADER = advise("If there is no header, pass {}.", option("header", False))


class _CsvLayout(NamedTuple):
    """What the start of a file says about the rest."""

    request: Request
    delimiter: str
    header: list[str]
    places: dict[str, int]

    @property
    def label_names(self) -> list[str]:
        return self.labels_in(self.header)

    def labels_in(self, cells: list[str]) -> list[str]:
        """What a line would have as labels, in plain names."""
        places = (self.places[n] for n in self.request.of_labels if n in self.places)
        return [plain_name(cells[place].strip('" ')) for place in places]

    @property
    def has_positions(self) -> bool:
        """Whether a column was found by its place, and not by its name."""
        return any(plain_name(self.header[at]) != plain_name(n) for n, at in self.places.items())

    @property
    def may_be_row(self) -> bool:
        """Whether the columns could have been asked for like this in a file with no header."""
        if not all(map(is_position, self.places)):
            return False
        return self.has_positions or not _beyond(self.places, len(self.header))

    @property
    def remedy(self) -> str:
        """For a line that reads both as a header and as a row."""
        if not self.may_be_row:
            return str(_IF_ROWS)
        if self.has_positions:  # declared labels do not say whether the first line is a row
            return f"{_NO_HEADER} If there is one, give the columns by name."
        return f"{_NO_HEADER} If there is one, rename the columns."


def _beyond(names: Iterable[str], width: int) -> set[str]:
    """The numbers that are no position in a row of this width, and so can only be names."""
    return {plain_name(n) for n in names if is_position(n) and not 0 < abs(int(n)) <= width}


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    text = Text(file, request)
    if not text.held.strip():
        return
    head = first_lines(text.held, _TITLE_LINES + _HEADER_LINES)
    layout, start, stop = _find_header(head, request, _BY_SUFFIX.get(file.suffix))
    if not request.start:
        load = functools.partial(_load_head, b"".join(head[:start]), stop, layout)
        yield Piece(load, text.offset + sum(map(len, head[:stop])), 0, 0)
    text.skip_to(max(text.offset + sum(map(len, head[:stop])), request.start))

    def boundary(block: bytes) -> int:
        quoted = request.dialect.quotes is not False and b'"' in block
        return last_record_end(block, layout.delimiter) if quoted else line_end(block)

    for block in text.blocks(boundary, f"Is a quote left open? {_NO_QUOTES}"):
        load = functools.partial(_load, block, layout)
        yield Piece(load, text.offset, file.position(), len(block))


def _texts(records: Records, place: int) -> list[str]:
    """The cells of one record. Bytes that are not UTF-8 are escaped, to be refused later."""
    return ArrowColumn("", records.cells(np.array([place]))).labels().tolist()


def _first_records(
    head: list[bytes], request: Request
) -> Iterator[list[tuple[str, list[str], int]]]:
    """For each line, the record that starts there with each delimiter, and its number of lines."""
    delimiters = request.dialect.delimiter or _DELIMITERS
    quoting = request.dialect.quotes is not False
    for first in range(min(len(head), _TITLE_LINES)):
        found = _split_first_record(head[first], delimiters, quoting)
        if len(found) < len(delimiters):  # a quoted name may go on in the next line
            lines = b"".join(head[first : first + _HEADER_LINES])
            found = _split_first_record(lines, delimiters, quoting)
        yield found


@functools.lru_cache(maxsize=4)  # the parts of a table have one header
def _split_first_record(
    lines: bytes, delimiters: str, quoting: bool
) -> list[tuple[str, list[str], int]]:
    block, found = strip_byte_order_marks(lines), []
    for delimiter in delimiters:
        records = Records(block, delimiter, quoting)
        if len(records.firsts) and records.firsts[0] == 0:
            size = len(block[: records.end_of(0)].splitlines())
            found.append((delimiter, _texts(records, 0), size))
    return found


def _find_header(
    head: list[bytes], request: Request, usual: str | None
) -> tuple[_CsvLayout, int, int]:
    """The first line that names most of the columns, with the lines above it and up to its end.

    Numbers that may be positions say nothing: any row could hold them. Where names do not decide,
    the `usual` delimiter of the file's extension does.
    """
    needed = [name for name in request.names if name not in request.optional] or request.names
    words = {plain_name(name) for name in needed if not is_position(name)}
    best: tuple[tuple[int, bool, int], int, int, str, list[str]] = (-1, False, 0), 0, 0, ",", []
    # Once the best line has all the words, only one that also names the numbers can replace it.
    will_do = False
    for first, found in enumerate(_first_records(head, request)):
        for delimiter, cells, size in found:
            wanted = words | _beyond(needed if request.dialect.header else (), len(cells))
            named = len(wanted & set(map(plain_name, cells)))
            filled = sum(bool(cell.strip()) for cell in cells)
            if words and not named and filled == len(cells) - 1 and not cells[0]:
                filled += 1  # pandas' index has no name, and a row must not pass for the header
            score = named, delimiter == usual and filled > 1, filled
            has_all = {*map(plain_name, needed)} <= {*map(plain_name, cells)}
            if will_do and "0" in wanted and len(cells) == len(best[-1]):
                continue  # a row under a header, and positions that were counted from 0
            if (has_all and named > best[0][0]) if will_do else score > best[0]:
                best = score, first, first + size, delimiter, cells
        (named, _, filled), *_, cells = best
        will_do = named >= len(words) and (named > 0 or filled > 1)
        if (will_do and named == len(words | _beyond(needed, len(cells)))) or (
            found and not request.dialect.header
        ):
            break
    _, start, stop, delimiter, cells = best
    decode_utf8(b"".join(head[:stop]))
    if not will_do and words and sum(bool(_TAGGED.search(line)) for line in head) > len(head) / 2:
        raise ValueError(f"It looks like a CoNLL file. For entities, {USE_SPANS}.")
    if not request.dialect.header:
        start, stop, cells = 0, 0, [str(place + 1) for place in range(len(cells))]
    return _CsvLayout(request, delimiter, cells, request.match(cells)), start, stop


def _load_head(titles: bytes, n_lines: int, layout: _CsvLayout, evidence: Evidence) -> Loaded:
    """No rows, but evidence that lines which were passed over may be some."""
    if not (titles or layout.may_be_row):
        return Loaded({}, n_lines)
    records, has_rows = Records(titles, layout.delimiter, False), False
    for place in (records.widths == len(layout.header)).nonzero()[0]:
        cells = _texts(records, place)
        if all(cells[wanted].strip() for wanted in layout.places.values()):
            message = (
                "This line holds labels, but is above the header. If it is a row, move it below; "
                "if it is a title, delete it."
            )
            line = count_lines(titles[: records.start_of(records.firsts[place])])
            if labels := layout.labels_in(cells):
                evidence.note(Topic.PASSED_OVER, str(labels), labels, PieceError(line, message))
            has_rows = True
    if n_lines and (layout.may_be_row or (has_rows and all(map(is_position, layout.places)))):
        fault = _doubt_header(count_lines(titles), layout)
        names, wanted = layout.label_names, [layout.header[at] for at in layout.places.values()]
        # A header seldom repeats a name, or has a number that is not the name it was asked by.
        has_number = layout.has_positions and any(is_number(cell.strip()) for cell in wanted)
        if has_number or len(names) > 1 == len({*names}):
            raise fault
        if layout.may_be_row or not {*names} <= {*layout.request.declared}:
            evidence.note(Topic.FIRST_ROW, json.dumps(names), names, fault)
    return Loaded({}, n_lines)


def _doubt_header(line: int, layout: _CsvLayout) -> PieceError:
    names = show(layout.label_names)
    return PieceError(
        line, f"This line was taken for a header, but {names} may be labels.", layout.remedy
    )


def _load(block: bytes, layout: _CsvLayout, evidence: Evidence) -> Loaded:
    only_ascii = is_ascii(block)
    block = block if only_ascii else strip_byte_order_marks(block)
    records = Records(block, layout.delimiter, layout.request.dialect.quotes is not False)

    def line_of(first: int) -> int:
        return count_lines(block[: records.start_of(first)])

    if (start := records.open_quote()) is not None:
        message = (
            "A quote is opened and never closed. Quote the whole cell, and double quotes in it."
        )
        raise PieceError(count_lines(block[:start]), f"{message} {_NO_QUOTES}")
    if (ragged := records.widths != len(layout.header)).any():
        if not only_ascii:
            decode_utf8(block[: records.end_of(int(ragged.argmax()))])
        raise _ragged_error(block, records, int(ragged.argmax()), layout)
    if layout.request.dialect.quotes is None:
        _note_quotes(block, records, layout, evidence)
    firsts = records.firsts
    if len(headers := _headers(records, layout, line_of)):
        firsts = np.delete(firsts, headers)
        if {plain_name(n) for n in layout.header if not is_position(n)} <= {*layout.label_names}:
            names, fault = (
                layout.label_names,
                _doubt_header(line_of(records.firsts[headers[0]]), layout),
            )
            evidence.note(Topic.HEADER, json.dumps(names), names, fault)
    columns = {place: records.column(firsts, place) for place in set(layout.places.values())}
    try:
        for cells in () if only_ascii else columns.values():
            cells.validate(full=True)
    except pa.ArrowInvalid:
        decode_utf8(block)
    named = {name: columns[place] for name, place in layout.places.items()}
    last = [n for n in layout.request.of_labels if layout.places.get(n) == len(layout.header) - 1]
    if last and len(firsts) and not block.endswith((b"\n", b"\r", b'"')):
        cell = named[last[0]][-1].as_py().strip()
        message = (
            f"The file ends in {show(cell)} with no line break, and seems to be cut off within a "
            "label. If it is whole, end it with a line break."
        )
        if cell and ArrowColumn("", named[last[0]]).labels().equals(cell).sum() <= 1:
            evidence.note(Topic.CUT, cell, cell, PieceError(line_of(firsts[-1]), message))
    place_of = functools.partial(_line_of_row, block, layout, headers)
    return Loaded(named, records.n_lines, place_of, layout.delimiter, len(firsts))


def _line_of_row(block: bytes, layout: _CsvLayout, headers: Array, row: int) -> int:
    """Split the block again. Only a refusal asks, and records take several times its memory."""
    records = Records(block, layout.delimiter, layout.request.dialect.quotes is not False)
    return count_lines(block[: records.start_of(np.delete(records.firsts, headers)[row])])


def _ragged_error(block: bytes, records: Records, place: int, layout: _CsvLayout) -> PieceError:
    start, width = int(records.start_of(records.firsts[place])), len(layout.header)
    plain = Records(block[start : records.end_of(place)], layout.delimiter, False)
    remedy = f"Mend it, or quote cells that hold {layout.delimiter!r}."
    if layout.request.dialect.delimiter is None:
        remedy += f" If another character separates the cells, pass {option('delimiter')}."
    if (plain.widths == width).all():
        remedy = str(_NO_QUOTES)
    elif layout.request.dialect.quotes is False and b'"' in block[start : records.end_of(place)]:
        remedy = f"If quotes wrap cells in this file, pass {option('quotes', True)}."
    other = "the header" if layout.request.dialect.header else "the first"
    found = f"This row has {records.widths[place]} cells, and {other} has {width}."
    return PieceError(count_lines(block[:start]), f"{found} {remedy}")


def _note_quotes(block: bytes, records: Records, layout: _CsvLayout, evidence: Evidence) -> None:
    """Two quotes that are tokens of a text pass for one quoted cell, and hide the rows between."""
    if not len(spanning := records.spanning()):
        if records.quotes_delimiters:
            evidence.note(Topic.QUOTED)
        return
    plain = Records(block, layout.delimiter, False)
    shaped = plain.widths == len(layout.header)
    if not shaped.all():
        evidence.note(Topic.QUOTED)
    owners = records.at(plain.start_of(plain.firsts)).clip(0)
    n_shaped, n_lines = (np.bincount(owners, x, len(records.firsts)) for x in (shaped, None))
    doubtful = spanning[2 * n_shaped[spanning] > np.maximum(n_lines[spanning], 2)]
    message = (
        "A quoted cell starts here, and spans lines that are shaped like rows. "
        f"{_NO_QUOTES} If it is one cell, pass {option('quotes', True)}."
    )
    # A file that needs its quotes has lost rows only if the lines in such a cell hold labels.
    for record in doubtful[np.argsort(-n_shaped[doubtful], kind="stable")[:_DOUBTFUL_CELLS]]:
        fault = PieceError(count_lines(block[: records.start_of(records.firsts[record])]), message)
        evidence.note(Topic.SWALLOWED, fault=fault)
        lines = np.flatnonzero(shaped & (owners == record))[[0, -1]]
        labels = ["\0".join(layout.labels_in(_texts(plain, line))) for line in lines]
        evidence.note(Topic.PASSED_OVER, str(labels), labels, fault)


def _headers(records: Records, layout: _CsvLayout, line_of: Callable[[int], int]) -> Array:
    """The places of the records that repeat the header. One that is another header is refused."""
    header = list(map(plain_name, layout.header))
    names = {header[place] for place in layout.places.values()}
    are_labels = layout.label_names and {*layout.label_names} <= {*layout.request.declared}
    longest = max((layout.header[place] for place in layout.places.values()), key=len, default="")
    places = records.naming(longest if layout.request.dialect.header and not are_labels else "")
    if not len(places):
        return places
    coded = ArrowColumn("", records.cells(places)).labels()
    numbers = {name: number for number, name in enumerate(header)}
    lookup = np.array([numbers.get(plain_name(value), -1) for value in coded.values or ()])
    cells = lookup[coded.codes].reshape(len(places), -1)
    repeats = (cells == [numbers[name] for name in header]).all(axis=1)
    others = ~repeats & (len(names) > 1)
    for name in names if others.any() else ():
        others &= (cells == numbers[name]).any(axis=1)
    if others.any():
        message = f"This is another header. Give each table a file of its own. {layout.remedy}"
        raise PieceError(line_of(records.firsts[places[others.argmax()]]), message)
    return places.compress(repeats)
