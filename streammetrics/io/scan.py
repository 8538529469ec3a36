"""The scan stage for files. Threads load their pieces, which come out in order as chunks."""

import functools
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
from streammetrics.inputs.labels import Coded
from streammetrics.io.blocks import NAME_THE_ENCODING
from streammetrics.io.dialect import Dialect
from streammetrics.io.fields import FieldPath, MissingColumnError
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
from streammetrics.io.spelling import as_text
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


@dataclass(eq=False, kw_only=True)
class FileChunk(Chunk):
    """A loaded piece of a file. Its errors name the file, the line and the column."""

    start: int = 0
    file: int  # the number of its source
    source: Source
    unit: Unit
    piece: Piece
    place_of: Callable[[int], int]  # the line, within the piece, on which a row starts
    spec: ColumnSpec

    @property
    def stop(self) -> int:
        return self.start + self.extent

    def explain(self, error: ValueError) -> ValueError:
        if isinstance(error, RowError):
            column = self.spec.describe(error.argument)
            place = self.place_of(self.scanned_row(error))
            error = PieceError(place, f"Column {column} has {error.problem}.", error.remedy)
        return _name_source(error, self.source, self.unit, self.start)


Process = Callable[[FileChunk], object]
_Task = tuple[int, Unit, Future[FileChunk]]  # with the number and the unit of its file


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
        self, process: Process = lambda chunk: None, file: int = 0, end: int = 0, place: int = 0
    ) -> Generator[FileChunk, None, None]:
        """Yield chunks from a checkpoint's position on, while threads load and `process` more."""
        queue: deque[_Task] = deque()
        ahead = min(thread_count(), _MAX_IN_FLIGHT) if thread_count() > 1 else 0
        tasks, encoding = self._submit_pieces(process, file, end), self.request.dialect.encoding
        try:
            while True:
                while len(queue) <= ahead and (task := next(tasks, None)):
                    queue.append(task)
                if not queue:
                    return
                number, unit, future = queue.popleft()
                file, place = number, place if number == file else 0
                with naming_source(self._sources[file], encoding, unit, place):
                    chunk = future.result()
                chunk.start, place = place, place + chunk.extent
                yield chunk
        finally:
            wait([future for *_, future in queue])

    def _submit_pieces(self, process: Process, first: int, end: int) -> Iterator[_Task]:
        for file, source in list(enumerate(self._sources))[first:]:
            constants, unit = _find_constants(source, self.request.names), _LINES
            request = self.request._replace(optional={*constants}, start=end * (file == first))
            try:
                with source.open() as opened:
                    if opened.format == "workbook":
                        opened, request = workbook.sheet_as_text(opened, request, _read_pieces)
                    unit = opened.unit
                    load = functools.partial(self._load, process, file, unit, constants)
                    for piece in _read_pieces(opened, request):
                        yield file, unit, submit(load, piece)
            except (ValueError, OSError, pa.ArrowException) as error:
                # It waits in line, so that a fault in an earlier row is the one reported.
                failed: Future[FileChunk] = Future()
                failed.set_exception(error)
                yield file, unit, failed
                return

    def _load(
        self,
        process: Process,
        file: int,
        unit: Unit,
        constants: dict[str, str | None],
        piece: Piece,
    ) -> FileChunk:
        loaded, columns = piece.load(evidence := Evidence(file)), {}
        if size := max([loaded.n_rows, *map(len, loaded.columns.values())]):
            codes = np.zeros(size, np.int8)
            for name, value in constants.items():
                columns[name] = CodedColumn(Coded.of(name, codes, [value], None))
            columns |= loaded.columns
        chunk = FileChunk(
            columns,
            loaded.extent,
            evidence=evidence,
            text_columns=constants.keys() - loaded.columns.keys(),
            delimiter=loaded.delimiter,
            file=file,
            source=self._sources[file],
            unit=unit,
            piece=piece,
            place_of=loaded.place_of,
            spec=self._spec,
        )
        process(chunk)
        return chunk


def _read_pieces(file: Opened, request: Request) -> Iterator[Piece]:
    is_conll = request.of_tags and file.format == "csv"  # a CSV cell never holds a list of tags
    return (conll.pieces if is_conll else _READERS[file.format])(file, request)


def _find_constants(source: Source, names: list[str]) -> dict[str, str | None]:
    """Return the value of each wanted column that the file itself need not have.

    That is a folder's value, or None for a column that a table gained after the file was written.
    """
    of_table = set(map(plain_name, source.entry.columns))
    folders = {plain_name(key): value for key, value in source.partitions().items()}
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
    error_class = MissingColumnError if isinstance(error, MissingColumnError) else ValueError
    return error_class(f"{source}{place}: {error}")
