"""Excel and OpenDocument workbooks. A sheet is turned into text, so that it reads as a CSV does."""

import csv
import dataclasses
import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator

import numpy as np

from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.io.fields import MissingColumnError, with_message
from streammetrics.io.pieces import Piece, Request
from streammetrics.io.sources import Opened, Unit, as_stream

_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c [^<>]*?\bt=)"e"')


def sheet_as_text(
    file: Opened, request: Request, pieces: Callable[[Opened, Request], Iterator[Piece]]
) -> tuple[Opened, Request]:
    """The one sheet in which `pieces` finds the wanted columns, and how to read it."""
    dialect = dataclasses.replace(request.dialect, encoding="utf-8", quotes=True, delimiter="\t")
    request = request._replace(dialect=dialect)
    fitting, faults = {}, {}
    for name, (text, unit) in _sheets(file.stream.read(), dialect.decimal or "."):
        sheet = file._replace(format="csv", stream=as_stream(text), seekable=True, unit=unit)
        try:
            if next(pieces(sheet, request._replace(start=0)), None):
                fitting[name] = sheet._replace(stream=as_stream(text))
        except ValueError as error:
            faults[name] = error
    if len(fitting) > 1:
        raise ValueError(
            f"The sheets {', '.join(map(show, fitting))} all have these columns. Save the one to "
            "count as a file of its own."
        )
    if faults and not fitting:
        cause = max(faults.values(), key=lambda error: isinstance(error, MissingColumnError))
        listing = (f"Sheet {show(name)}: {faults[name]}" for name in [*faults][:5])
        raise with_message(cause, " ".join(listing))
    return next(iter(fitting.values()), file._replace(format="csv", stream=as_stream())), request


def _sheets(data: bytes, mark: str) -> Iterator[tuple[str, tuple[bytes, Unit]]]:
    library = require("python_calamine", "excel")
    try:
        with library.CalamineWorkbook.from_filelike(_with_errors_as_text(data)) as book:
            for name in book.sheet_names:
                rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                yield name, _as_text(name, rows, mark)
    except (library.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"It cannot be read as a workbook: {error}") from None


def _with_errors_as_text(data: bytes) -> io.BytesIO:
    """The library gives #N/A as an empty cell, and a row of those would be passed over unseen."""
    if not data.startswith(b"PK"):
        return io.BytesIO(data)
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(copy := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            part = old.read(name)
            new.writestr(name, _ERROR_CELL.sub(rb'\1"str"', part) if b't="e"' in part else part)
    copy.seek(0)
    return copy


def _as_text(name: str, rows: list[list[object]], mark: str) -> tuple[bytes, Unit]:
    def spell(place: int, value: object) -> str:
        if isinstance(value, float):
            return str(int(value)) if value.is_integer() else repr(value).replace(".", mark)
        if isinstance(value, datetime.date):
            # The library gives a midnight as a date, but among times of day it is one of them.
            day, _, time = str(value).partition(" ")
            return f"{day} {time or '00:00:00'}" if place in of_times else day
        return str(value).upper() if isinstance(value, bool) else str(value)

    of_times = {
        place
        for row in rows
        for place, value in enumerate(row)
        if isinstance(value, datetime.datetime) and value.time() != datetime.time()
    }

    def row_named(line: int) -> str:
        """A cell may hold line breaks, so lines are not rows."""
        start = len("".join(io.StringIO(text, newline="").readlines()[:line]))
        return f"sheet {show(name)}, row {np.searchsorted(ends, start, 'right') + 1}"

    writer = csv.writer(buffer := io.StringIO(newline=""), delimiter="\t")
    ends = np.cumsum([writer.writerow(map(spell, range(len(row)), row)) for row in rows])
    text = buffer.getvalue()
    return (text if text.strip('\t\r\n" ') else "").encode(), Unit(True, row_named)
