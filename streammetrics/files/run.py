"""One pass over files: threads load pieces, and this thread counts them in order."""

import dataclasses
import functools
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.counting.threads import submit, thread_count
from streammetrics.errors import RowError
from streammetrics.files import columnar, delimited, json_lines, spelling
from streammetrics.files.blocks import NAME_THE_ENCODING
from streammetrics.files.checkpoint import Checkpoint, Saver, interruptions
from streammetrics.files.pieces import Loaded, Piece, PieceError, Request, plain_name
from streammetrics.files.reading import Dialect, Reading
from streammetrics.files.sources import TEXT_FORMATS, Source
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import CodedColumn, SetColumn
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.selection import Selection
from streammetrics.state import FilePath

_READERS = {
    "csv": delimited.pieces,
    "jsonl": json_lines.pieces,
    "parquet": columnar.parquet_pieces,
    "arrow": columnar.arrow_pieces,
}
_MAX_IN_FLIGHT = 32


def model_of(target: Any) -> Any:
    """The accumulator that says what a target takes: itself, or a window's total."""
    return getattr(target, "_total", target)


class _Task(NamedTuple):
    file: int
    unit: str  # what a place in this file is called
    piece: Piece
    result: "Future[tuple[Loaded, Batch | RowError | None, RowError | None]]"


@dataclasses.dataclass
class Run:
    sources: list[Source]
    selection: Selection
    target: Any  # only its options and the types of its labels are used
    if_lists: Any = None  # the target to use instead if the truth turns out to hold lists
    time: str | None = None
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    checkpoint: FilePath | None = None
    progress: Callable[[int, int], None] = lambda done_bytes, rows: None

    def counts(self) -> Any:
        """A new accumulator, or window, of all rows."""
        self._reading = self._plan_reading()
        state = Checkpoint.resumed(self.checkpoint, self._job() if self.checkpoint else {})
        state.position = state.position or {"file": 0, "end": 0, "place": 0, "fraction": None}
        saver, rows = Saver(state, self.checkpoint), 0
        before = np.cumsum([0, *(source.size or 0 for source in self.sources)]).tolist()
        with interruptions(self.checkpoint is not None) as signals:
            for task in self._in_order(self._tasks(**state.position)):
                rows += self._count(task, state)
                self.progress(before[task.file] + task.piece.progress, rows)
                saver.save_if_due()
                if signals:
                    break
            saver.save()
        if signals:
            signal.raise_signal(signals[0])
            raise KeyboardInterrupt  # a handler that returns must not be given half a result
        return self._settled(state.counts or self.target.empty(), state.position["fraction"])

    def _plan_reading(self) -> Reading:
        model, group = model_of(self.target), self.selection.group
        text = any(self._is_text(source) for source in self.sources)
        folders = {plain_name(key) for source in self.sources for key in source.partitions()}
        in_folders = any(
            plain_name(names[0]) in folders for names in self.selection.arguments.values()
        )
        labels_wait = (text or in_folders) and model._label_type() is None
        groups_wait = (text or plain_name(group or "") in folders) and not model._groups.spelling
        return Reading(
            self.selection, self.time, self.dialect, model, labels_wait, groups_wait, text
        )

    def _is_text(self, source: Source) -> bool:
        if source.size is None:  # a pipe can be opened only once
            return True
        with self._blamed(source, "line", 0), source.open() as file:
            return file.format in TEXT_FORMATS

    def _job(self) -> dict[str, Any]:
        if any(source.size is None for source in self.sources):
            raise ValueError("A pipe cannot be read again, so it cannot have a checkpoint.")
        model, reading = model_of(self.target), self._reading
        return {
            "files": [source.fingerprint() for source in self.sources],
            "columns": [*self.selection.listed(), self.time],
            "options": [
                self.target.empty(),
                dataclasses.asdict(self.dialect),
                [reading.labels_wait, reading.groups_wait, model._label_type() is str],
            ],
        }

    def _tasks(self, file: int, end: int, **_: Any) -> Iterator[_Task]:
        for number, source in list(enumerate(self.sources))[file:]:
            names = self._reading.names()
            folders = {plain_name(key): value for key, value in source.partitions().items()}
            fixed = {
                name: folders[plain_name(name)] for name in names if plain_name(name) in folders
            }
            request = Request(names, fixed, self.dialect.encoding, end if number == file else 0)
            unit, done = "line", 0
            try:
                with source.open() as opened:
                    unit = "line" if opened.format in TEXT_FORMATS else "row"
                    for piece in _READERS[opened.format](opened, request):
                        done = piece.end
                        prepare = functools.partial(self._prepare, fixed=fixed)
                        yield _Task(number, unit, piece, submit(prepare, piece))
            except (ValueError, OSError, pa.ArrowException) as error:
                # It waits its turn, so that a fault in an earlier row is the one reported.
                failed: Future[Any] = Future()
                failed.set_exception(error)
                yield _Task(number, unit, Piece(lambda: Loaded({}, 0), done, 0), failed)
                return

    @staticmethod
    def _in_order(tasks: Iterator[_Task]) -> Iterator[_Task]:
        queue: deque[_Task] = deque()
        ahead = min(thread_count(), _MAX_IN_FLIGHT) if thread_count() > 1 else 0
        try:
            for task in tasks:
                queue.append(task)
                if len(queue) > ahead:
                    yield queue.popleft()
            while queue:
                yield queue.popleft()
        finally:
            wait([task.result for task in queue])

    def _prepare(self, piece: Piece, fixed: dict[str, str | None]) -> Any:
        loaded = piece.load()
        if not (size := max(map(len, loaded.columns.values()), default=0)):
            return loaded, None, None
        same = np.zeros(size, np.int8)
        constants = {name: CodedColumn(Coded.of(name, same, [fixed[name]], None)) for name in fixed}
        try:
            batch = self._reading.batch(constants | loaded.columns, loaded.delimiter)
            return loaded, batch, self._reading.first_fraction(batch)
        except RowError as error:
            return loaded, error, None

    def _count(self, task: _Task, state: Checkpoint) -> int:
        source, position = self.sources[task.file], state.position
        start = position["place"] if task.file == position["file"] else 0
        with self._blamed(source, task.unit, start):
            loaded, batch, fraction = task.result.result()
            try:
                if isinstance(batch, RowError):
                    raise batch
                if batch is not None:
                    state.counts = (state.counts or self._new_counts(batch))._absorb(batch)
            except RowError as error:
                raise self._located(error, loaded) from None
        if fraction is not None and position["fraction"] is None:
            position["fraction"] = _message(
                source, task.unit, start, self._located(fraction, loaded)
            )
        position.update(file=task.file, end=task.piece.end, place=start + loaded.extent)
        return 0 if batch is None else batch.size

    def _new_counts(self, batch: Batch) -> Any:
        truth = batch.columns[0]
        has_lists = isinstance(truth, SetColumn) or truth.width is not None
        return (self.if_lists if has_lists and self.if_lists else self.target).empty()

    def _located(self, error: RowError, loaded: Loaded) -> PieceError:
        column = self._reading.name_of(error.argument)
        message = f"Column {column} has {error.problem}. {error.remedy}"
        return PieceError(loaded.place_of(error.row), message)

    @contextmanager
    def _blamed(self, source: Source, unit: str, start: int) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            message = f"{source}: The text is not {self.dialect.encoding}. {NAME_THE_ENCODING}"
            raise ValueError(message) from None
        except (ValueError, OSError, pa.ArrowException) as error:
            if getattr(error, "filename", None):
                raise
            raise ValueError(_message(source, unit, start, error)) from None

    def _settled(self, counts: Any, fraction: str | None) -> Any:
        """Now that every label is known, turn those that waited into what they spell."""
        model, reading, keep = model_of(counts), self._reading, self.dialect.text_labels
        if fraction and spelling.are_scores(model.labels):
            raise ValueError(fraction)
        spells = []
        for what, waits, values in (
            ("labels", reading.labels_wait, model._labels),
            ("groups", reading.groups_wait, model._groups),
        ):
            texts = values.values(values.order()) if values.spelling is str else []
            spells.append(spelling.settled(texts, what, waits and not keep))
        if not any(spells):
            return counts
        return counts._relabelled(*(spell or (lambda value: value) for spell in spells))


def _message(source: Source, unit: str, start: int, error: Exception) -> str:
    where = f", {unit} {start + error.place + 1}" if isinstance(error, PieceError) else ""
    return f"{source}{where}: {error}"
