"""Threads load the pieces of files. They come out in order, once it is known how to read them."""

import functools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.errors import RowError
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import CodedColumn
from streammetrics.inputs.labels import Coded
from streammetrics.io.blocks import NAME_THE_ENCODING
from streammetrics.io.clues import Clue, Clues, Undecided
from streammetrics.io.filtering import Left, filtered
from streammetrics.io.formats import arrow, batches, conll, delimited, json_lines, parquet, workbook
from streammetrics.io.pieces import Loaded, Piece, PieceError, Request, plain_name
from streammetrics.io.reading import Reading
from streammetrics.io.sources import Opened, Source, Unit
from streammetrics.kernels.threads import submit, thread_count

_READERS = {
    "csv": delimited.pieces,
    "jsonl": json_lines.pieces,
    "parquet": parquet.pieces,
    "arrow": arrow.pieces,
    "batches": batches.pieces,
}
_LINES = Unit()
_MAX_IN_FLIGHT = 32
_MAX_WAITING_ROWS = 1 << 20  # of pieces that a later one must show how to read


def _pieces(file: Opened, request: Request) -> Iterator[Piece]:
    is_conll = request.of_tags and file.format == "csv"  # a CSV cell never holds a list of tags
    return (conll.pieces if is_conll else _READERS[file.format])(file, request)


def _constants(source: Source, names: list[str]) -> dict[str, str | None]:
    """The value of each wanted column that the file itself need not have.

    That is a folder's value, or None for a column that a table gained after the file was written.
    """
    lacking = set(map(plain_name, source.entry.columns))
    folders = {plain_name(key): value for key, value in source.partitions().items()}
    return {
        name: folders.get(plain_name(name))
        for name in names
        if plain_name(name) in folders
        or {plain_name(name), plain_name(name.partition(".")[0])} & lacking
    }


class Ready(NamedTuple):
    """A piece that has been loaded."""

    file: int
    unit: Unit
    piece: Piece
    loaded: Loaded
    batch: Batch | RowError | None
    clues: Clues
    start: int = 0  # the line or row of the file at which it starts
    left: Left = Left()


class Loader:
    """Hands out the batches of files, and gathers their clues in `clues`."""

    def __init__(
        self, sources: Sequence[Source], reading: Reading, clues: Clues, interprets: bool = True
    ) -> None:
        self._interprets = interprets  # or else pieces keep their raw columns, and all their rows
        self._sources, self._reading, self.clues = sources, reading, clues

    def pieces(self, file: int, end: int, place: int) -> Iterator[Ready]:
        """The pieces in order, from a checkpoint's position on.

        One that can be read in two ways holds back those after it, and is read again whenever
        they bring a new clue. If none settles it, it comes with `Undecided` as its batch.
        """
        waiting: deque[Ready] = deque()
        n_waiting = 0
        for ready in self._placed(file, end, place):
            n_clues = len(self.clues.found)
            self._take_clues(ready)
            is_stuck = bool(waiting) and len(self.clues.found) == n_clues
            waiting.append(ready)
            n_waiting += ready.loaded.extent
            while waiting and (not is_stuck or n_waiting > _MAX_WAITING_ROWS):
                if isinstance((first := waiting[0]).batch, Undecided):
                    first = self._interpreted(
                        first._replace(clues=Clues(first.file, self.clues.found))
                    )
                    self._take_clues(first)
                is_stuck = isinstance(first.batch, Undecided)
                if not is_stuck or n_waiting > _MAX_WAITING_ROWS:
                    n_waiting -= waiting.popleft().loaded.extent
                    yield first
        yield from waiting

    def _placed(self, file: int, end: int, place: int) -> Iterator[Ready]:
        """The pieces in order, each with its `start`, while threads load the next few."""
        queue: deque[tuple[int, Unit, Future[Ready]]] = deque()
        ahead = min(thread_count(), _MAX_IN_FLIGHT) if thread_count() > 1 else 0
        tasks = self._tasks(file, end)
        try:
            while True:
                while len(queue) <= ahead and (task := next(tasks, None)):
                    queue.append(task)
                if not queue:
                    return
                number, unit, future = queue.popleft()
                file, place = number, place if number == file else 0
                with blamed(self._sources[file], self._reading, unit, place):
                    ready = future.result()
                yield ready._replace(start=place)
                place += ready.loaded.extent
        finally:
            wait([future for *_, future in queue])

    def _tasks(self, first: int, end: int) -> Iterator[tuple[int, Unit, "Future[Ready]"]]:
        for file, source in list(enumerate(self._sources))[first:]:
            fixed = _constants(source, self._reading.names())
            request, unit = self._reading.request(fixed, end if file == first else 0), _LINES
            try:
                with source.open() as opened:
                    if opened.format == "workbook":
                        opened, request = workbook.sheet_as_text(opened, request, _pieces)
                    unit = opened.unit
                    for piece in _pieces(opened, request):
                        yield (
                            file,
                            unit,
                            submit(functools.partial(self._load, file, unit, fixed), piece),
                        )
            except (ValueError, OSError, pa.ArrowException) as error:
                # It waits its turn, so that a fault in an earlier row is the one reported.
                failed: Future[Ready] = Future()
                failed.set_exception(error)
                yield file, unit, failed
                return

    def _load(self, file: int, unit: Unit, fixed: dict[str, str | None], piece: Piece) -> Ready:
        loaded = piece.load(clues := Clues(file))
        if not (size := max([loaded.n_rows, *map(len, loaded.columns.values())])):
            return Ready(file, unit, piece, loaded._replace(columns={}), None, clues)
        same = np.zeros(size, np.int8)
        constants = {name: CodedColumn(Coded.of(name, same, [fixed[name]], None)) for name in fixed}
        columns, left, reading = constants | loaded.columns, Left(), self._reading
        if self._interprets and (where := reading.selection.where):
            spelled = columns.keys() - (() if reading.trims else loaded.columns)
            columns, rows, left = filtered(columns, where, reading.dialect, spelled)
            place_of = loaded.place_of
            loaded = loaded._replace(place_of=lambda row: place_of(int(rows[row])))
        ready = Ready(file, unit, piece, loaded._replace(columns=columns), None, clues, left=left)
        return self._interpreted(ready) if columns and self._interprets else ready

    def _interpreted(self, ready: Ready) -> Ready:
        try:
            batch = self._reading.batch(ready.loaded.columns, ready.clues, ready.loaded.delimiter)
        except RowError as error:
            return ready._replace(batch=error)
        return ready._replace(batch=batch)

    def _take_clues(self, ready: Ready) -> None:
        for question, (answer, fault) in ready.clues.found.items():
            if (known := self.clues.found.get(question)) is None:
                self.clues.found[question] = Clue(answer, fault and self.explained(ready, fault))
            elif known.answer != answer:
                raise ValueError(self.explained(ready, fault))

    def explained(self, ready: Ready, error: Exception) -> str:
        """A fault in a piece, with its file, line and column."""
        if isinstance(error, RowError):
            column = self._reading.name_of(error.argument)
            message = f"Column {column} has {error.problem}. {error.remedy}"
            error = PieceError(ready.loaded.place_of(error.row), message)
        return _message(self._sources[ready.file], ready.unit, ready.start, error)


@contextmanager
def blamed(
    source: Source, reading: Reading | None, unit: Unit = _LINES, start: int = 0
) -> Iterator[None]:
    """Name the source in whatever goes wrong as it is read."""
    try:
        yield
    except UnicodeError:
        encoding = "UTF-8" if reading is None else reading.dialect.encoding
        raise ValueError(f"{source}: The text is not {encoding}. {NAME_THE_ENCODING}") from None
    except (ValueError, OSError, pa.ArrowException) as error:
        if getattr(error, "filename", None):
            raise
        raise ValueError(_message(source, unit, start, error)) from None


def _message(source: Source, unit: Unit, start: int, error: Exception) -> str:
    where = f", {unit.named(start + error.place)}" if isinstance(error, PieceError) else ""
    return f"{source}{where}: {error}"
