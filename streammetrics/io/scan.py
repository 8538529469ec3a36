"""The scan stage for files. Threads load their pieces, which come out in order as chunks."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streammetrics.core.kind import Kind, Values
from streammetrics.errors import RowError
from streammetrics.inputs.column import CodedColumn
from streammetrics.inputs.labels import Coded, as_text
from streammetrics.io import blocks
from streammetrics.io.blocks import NAME_THE_ENCODING, count_lines
from streammetrics.io.cells import Columns
from streammetrics.io.dialect import Dialect
from streammetrics.io.fields import FieldPath, with_message
from streammetrics.io.formats import (
    arrow,
    columnar,
    conll,
    delimited,
    json_lines,
    parquet,
    workbook,
)
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import Piece, PieceError, Request, plain_name
from streammetrics.io.pipeline import Chunk
from streammetrics.io.sources import Opened, Source, Unit
from streammetrics.io.spec import ColumnSpec
from streammetrics.kernels.threads import submit, thread_count

_READERS = {
    "csv": delimited.pieces,
    "jsonl": json_lines.pieces,
    "parquet": parquet.pieces,
    "arrow": arrow.pieces,
    "batches": columnar.pieces_in_memory,
}
_LINES = Unit()
_MAX_IN_FLIGHT = 32
_SMALL_PER_BLOCK = 8  # how many of the largest files that count as small would fill a block


@dataclass(eq=False, kw_only=True)
class FileChunk(Chunk):
    """A piece of a file. Its errors name the file, the line and the column."""

    start: int = 0
    file: int  # the number of its source
    source: Source
    unit: Unit
    piece: Piece
    spec: ColumnSpec
    constants: dict[str, str | None]  # the values of the columns that the file need not have
    is_small: bool = False
    # These are known once it is loaded.
    n_rows: int = 0
    place_of: Callable[[int], int] = int  # the line, within the piece, on which a row starts

    @property
    def stop(self) -> int:
        return self.start + self.extent

    def load(self) -> None:
        loaded = self.piece.load(self.evidence)
        self.extent, self.place_of = loaded.extent, loaded.place_of
        self.delimiter = loaded.delimiter
        self.n_rows = max([loaded.n_rows, *map(len, loaded.columns.values())])
        self.set_columns(loaded.columns, [self])

    def set_columns(self, stored: Columns, parts: Sequence["FileChunk"]) -> None:
        """Take the columns that the files of `parts` hold, and fill the others with constants."""
        self.text_columns, self.columns = self.constants.keys() - stored.keys(), {}
        if self.n_rows:
            self.columns = {name: _repeat_constants(name, parts) for name in self.text_columns}
            self.columns |= stored

    def explain(self, error: ValueError) -> ValueError:
        if isinstance(error, RowError):
            column = self.spec.describe(error.argument)
            place = self.place_of(self.scanned_row(error))
            error = PieceError(place, f"Column {column} has {error.problem}.", error.remedy)
        return _name_source(error, self.source, self.unit, self.start)


def _repeat_constants(name: str, parts: Sequence[FileChunk]) -> CodedColumn:
    places: dict[str | None, int] = {}
    codes = np.array([places.setdefault(x.constants[name], len(places)) for x in parts], np.int16)
    return CodedColumn(Coded.of(name, codes.repeat([x.n_rows for x in parts]), [*places], None))


Process = Callable[[FileChunk], object]
_Outcome = Future[FileChunk] | FileChunk | Exception
_Task = tuple[int, Unit, _Outcome]  # with the number and the unit of its file


class FileScan:
    """Reads the columns of `spec`, and any `others`, from files."""

    def __init__(
        self,
        sources: Sequence[Source],
        spec: ColumnSpec,
        kind: Kind,
        dialect: Dialect,
        others: Sequence[str] = (),
    ) -> None:
        self._sources, self._spec = sources, spec
        self.request = Request(
            list(dict.fromkeys([*spec.names(), *others])),
            dialect=dialect,
            of_labels=spec.label_columns(),
            declared={plain_name(as_text(label)) for label in kind.declared_labels or ()},
            of_tags=spec.label_columns() if kind.takes(Values.TAGS) else (),
        )

    def chunks(
        self, process: Process | None = None, file: int = 0, end: int = 0, place: int = 0
    ) -> Generator[FileChunk, None, None]:
        """Yield chunks from a checkpoint's position on, while threads load and `process` more.

        Small chunks are not processed: that is left to `share_batches`.
        """
        queue: deque[_Task] = deque()
        ahead = min(thread_count(), _MAX_IN_FLIGHT) if thread_count() > 1 else 0
        tasks, encoding = self._submit_pieces(process, file, end), self.request.dialect.encoding
        try:
            while True:
                while len(queue) <= ahead and (task := next(tasks, None)):
                    queue.append(task)
                if not queue:
                    return
                number, unit, chunk = queue.popleft()
                file, place = number, place if number == file else 0
                if not isinstance(chunk, FileChunk):
                    with naming_source(self._sources[file], encoding, unit, place):
                        if isinstance(chunk, Exception):
                            raise chunk
                        chunk = chunk.result()
                chunk.start, place = place, place + chunk.extent
                yield chunk
        finally:
            wait([outcome for *_, outcome in queue if isinstance(outcome, Future)])

    def _submit_pieces(self, process: Process | None, first: int, end: int) -> Iterator[_Task]:
        for file, source in list(enumerate(self._sources))[first:]:
            unit, request = _LINES, self.request
            constants = _find_constants(source, request.names)
            if constants or file == first:
                request = request._replace(optional={*constants}, start=end * (file == first))
            is_small = source.remote is None and _is_small(source.size)
            try:
                with source.open() as opened:
                    if opened.format == "workbook":
                        opened, request = workbook.sheet_as_text(opened, request, _read_pieces)
                    unit = opened.unit
                    for piece in _read_pieces(opened, request):
                        chunk = FileChunk(
                            {},
                            0,
                            file=file,
                            source=source,
                            unit=unit,
                            piece=piece,
                            constants=constants,
                            spec=self._spec,
                            evidence=Evidence(file),
                        )
                        # A small file may be a large one that is compressed.
                        chunk.is_small = is_small and _is_small(piece.size)
                        yield file, unit, _start_loading(chunk, process)
            except (ValueError, OSError, pa.ArrowException) as error:
                # It waits in line, so that a fault in an earlier row is the one reported.
                yield file, unit, error
                return


def _start_loading(chunk: FileChunk, process: Process | None) -> _Outcome:
    def load(chunk: FileChunk) -> FileChunk:
        chunk.load()
        if process is not None:
            process(chunk)
        return chunk

    if not chunk.is_small:
        return submit(load, chunk)
    # To hand it to a thread would take longer than the work.
    if process is None or chunk.piece.lines is None:
        chunk.load()
    else:
        chunk.extent = count_lines(chunk.piece.lines.block)
    return chunk


def _is_small(n_bytes: int | None) -> bool:
    return n_bytes is not None and n_bytes * _SMALL_PER_BLOCK <= blocks.BLOCK_BYTES


def _read_pieces(file: Opened, request: Request) -> Iterator[Piece]:
    is_conll = request.of_tags and file.format == "csv"  # a CSV cell never holds a list of tags
    return (conll.pieces if is_conll else _READERS[file.format])(file, request)


def _find_constants(source: Source, names: list[str]) -> dict[str, str | None]:
    """Return the value of each wanted column that the file itself need not have.

    That is a folder's value, or None for a column that a table gained after the file was written.
    """
    if not ((partitions := source.partitions()) or source.entry.columns):
        return {}
    of_table = set(map(plain_name, source.entry.columns))
    folders = {plain_name(key): value for key, value in partitions.items()}
    return {
        name: folders.get(plain_name(name))
        for name in names
        if plain_name(name) in folders or FieldPath.find(name, lambda x: plain_name(x) in of_table)
    }


@contextmanager
def naming_source(
    source: Source, encoding: str = "UTF-8", unit: Unit = _LINES, start: int = 0
) -> Iterator[None]:
    """Name the source in whatever goes wrong while it is read."""
    try:
        yield
    except UnicodeError:
        raise ValueError(f"{source}: The text is not {encoding}. {NAME_THE_ENCODING}") from None
    except (ValueError, OSError, pa.ArrowException) as error:
        if getattr(error, "filename", None):
            raise
        raise _name_source(error, source, unit, start) from None


def _name_source(error: Exception, source: Source, unit: Unit, start: int) -> ValueError:
    place = f", {unit.named(start + error.place)}" if isinstance(error, PieceError) else ""
    return with_message(error, f"{source}{place}: {error}")
