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
from streammetrics.errors import RowError, warn
from streammetrics.files import spelling, verdicts
from streammetrics.files.blocks import NAME_THE_ENCODING
from streammetrics.files.checkpoint import Checkpoint, Saver, interruptions
from streammetrics.files.clues import Clue, Clues, Topic, Undecided
from streammetrics.files.dialect import Dialect
from streammetrics.files.formats import arrow, delimited, json_lines, parquet
from streammetrics.files.pieces import Loaded, Piece, PieceError, plain_name
from streammetrics.files.reading import Reading, has_lists
from streammetrics.files.sources import TEXT_FORMATS, Source
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import CodedColumn
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.selection import Selection
from streammetrics.state import FilePath

_READERS = {
    "csv": delimited.pieces,
    "jsonl": json_lines.pieces,
    "parquet": parquet.pieces,
    "arrow": arrow.pieces,
}
_MAX_IN_FLIGHT = 32
_MAX_WAITING_ROWS = 1 << 20  # of pieces that a later one must show how to read


def model_of(target: Any) -> Any:
    """The accumulator that says what a target takes: itself, or a window's total."""
    return getattr(target, "_total", target)


class _Prepared(NamedTuple):
    """A piece as a thread hands it over."""

    loaded: Loaded
    batch: Batch | RowError | None
    clues: Clues


class _Task(NamedTuple):
    """A piece that a thread is loading."""

    file: int
    unit: str  # what a place in this file is called
    piece: Piece
    result: "Future[_Prepared]"


@dataclasses.dataclass
class Run:
    """One pass over some files."""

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
        self._clues = Clues.restored(state.position.get("clues", []))
        if fraction := state.position["fraction"]:
            self._clues.note(Topic.FRACTION, fault=fraction)
        self._place = state.position["file"], state.position["place"]  # of the next piece
        saver, rows = Saver(state, self.checkpoint), 0
        before = np.cumsum([0, *(source.size or 0 for source in self.sources)]).tolist()
        with interruptions(self.checkpoint is not None) as signals:
            for task, start, batch in self._decided(self._in_order(self._tasks(**state.position))):
                rows += self._count(task, start, batch, state)
                self.progress(before[task.file] + task.piece.progress, rows)
                saver.save_if_due()
                if signals:
                    break
            saver.save()
        if signals:
            signal.raise_signal(signals[0])
            raise KeyboardInterrupt  # a handler that returns must not be given half a result
        return self._settled(state.counts or self.target.empty())

    def _plan_reading(self) -> Reading:
        model, group = model_of(self.target), self.selection.group
        text = any(self._is_text(source) for source in self.sources)
        folders = {plain_name(key) for source in self.sources for key in source.partitions()}
        in_folders = any(
            plain_name(names[0]) in folders for names in self.selection.arguments.values()
        )
        labels_wait = (text or in_folders) and model._label_type() is None
        groups_wait = (text or plain_name(group or "") in folders) and not model._groups.spelling
        if_lists = self.if_lists and model_of(self.if_lists)
        reading = Reading(
            self.selection, self.time, self.dialect, model, labels_wait, groups_wait, text, if_lists
        )
        self._warn_of_idle_options(reading, text)
        return reading

    def _warn_of_idle_options(self, reading: Reading, has_text: bool) -> None:
        dialect, of_labels = self.dialect, reading.request((), 0).of_labels
        numeric = {*reading.names()} - {*of_labels, self.selection.group, self.time}
        if dialect.decimal and not numeric:
            warn(f'decimal="{dialect.decimal}" has no effect, since no weights or scores are read.')
        if dialect.time_format and self.time is None:
            warn(f'time_format="{dialect.time_format}" has no effect, since no times are read.')
        for_text = ("encoding", "quotes", "header", "delimiter")
        if not has_text and any(getattr(dialect, o) != getattr(Dialect, o) for o in for_text):
            warn("Options for text files have no effect, since these are Parquet or Arrow.")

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
                self.dialect.stored(),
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
            request = self._reading.request(fixed, end if number == file else 0)
            unit, done = "line", 0
            try:
                with source.open() as opened:
                    unit = "line" if opened.format in TEXT_FORMATS else "row"
                    for piece in _READERS[opened.format](opened, request):
                        done = piece.end
                        prepare = functools.partial(self._prepare, file=number, fixed=fixed)
                        yield _Task(number, unit, piece, submit(prepare, piece))
            except (ValueError, OSError, pa.ArrowException) as error:
                # It waits its turn, so that a fault in an earlier row is the one reported.
                failed: Future[Any] = Future()
                failed.set_exception(error)
                yield _Task(number, unit, Piece(lambda _: Loaded({}, 0), done, 0), failed)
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

    def _prepare(self, piece: Piece, file: int, fixed: dict[str, str | None]) -> _Prepared:
        clues = Clues(file)
        loaded = piece.load(clues)
        if not (size := max(map(len, loaded.columns.values()), default=0)):
            return _Prepared(loaded, None, clues)
        same = np.zeros(size, np.int8)
        constants = {name: CodedColumn(Coded.of(name, same, [fixed[name]], None)) for name in fixed}
        return self._interpreted(loaded._replace(columns=constants | loaded.columns), clues)

    def _interpreted(self, loaded: Loaded, clues: Clues) -> _Prepared:
        try:
            return _Prepared(
                loaded, self._reading.batch(loaded.columns, clues, loaded.delimiter), clues
            )
        except RowError as error:
            return _Prepared(loaded, error, clues)

    def _decided(self, tasks: Iterator[_Task]) -> Iterator[tuple[_Task, int, _Prepared]]:
        """Each piece with the line or row at which it starts, once it is known how to read it."""
        waiting: deque[tuple[_Task, int, _Prepared]] = deque()
        n_waiting = n_clues = 0
        for task in tasks:
            start = self._place[1] if task.file == self._place[0] else 0
            with self._blamed(self.sources[task.file], task.unit, start):
                prepared = task.result.result()
            self._take_clues(task, start, prepared)
            self._place = task.file, start + prepared.loaded.extent
            waiting.append((task, start, prepared))
            n_waiting += prepared.loaded.extent
            is_news, n_clues = len(self._clues.found) > n_clues, len(self._clues.found)
            while waiting and (is_news or len(waiting) == 1 or n_waiting > _MAX_WAITING_ROWS):
                task, start, prepared = waiting[0]
                if isinstance(prepared.batch, Undecided):
                    prepared = self._interpreted(
                        prepared.loaded, Clues(task.file, self._clues.found)
                    )
                    self._take_clues(task, start, prepared)
                if isinstance(prepared.batch, Undecided) and n_waiting <= _MAX_WAITING_ROWS:
                    break
                n_waiting -= waiting.popleft()[2].loaded.extent
                is_news = True
                yield task, start, prepared
        yield from waiting

    def _take_clues(self, task: _Task, start: int, prepared: _Prepared) -> None:
        for question, (answer, fault) in prepared.clues.found.items():
            known = self._clues.found.get(question)
            if known is None or known.answer != answer:
                fault = (
                    self._located(fault, prepared.loaded) if isinstance(fault, RowError) else fault
                )
                message = fault and _message(self.sources[task.file], task.unit, start, fault)
                if known is not None:
                    raise ValueError(message)
                self._clues.found[question] = Clue(answer, message)

    def _count(self, task: _Task, start: int, prepared: _Prepared, state: Checkpoint) -> int:
        loaded, batch, _ = prepared
        with self._blamed(self.sources[task.file], task.unit, start):
            try:
                if isinstance(batch, RowError):
                    raise batch
                if batch is not None:
                    state.counts = (state.counts or self._new_counts(batch))._absorb(batch)
            except RowError as error:
                raise self._located(error, loaded) from None
        state.position.update(file=task.file, end=task.piece.end, place=start + loaded.extent)
        if self.checkpoint and self._clues.found:
            state.position["clues"] = self._clues.stored()
        return 0 if batch is None else batch.size

    def _new_counts(self, batch: Batch) -> Any:
        return ((has_lists(batch.columns[0]) and self.if_lists) or self.target).empty()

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

    def _settled(self, counts: Any) -> Any:
        """Now that every label is known, turn those that waited into what they spell."""
        model, reading, keep = model_of(counts), self._reading, self.dialect.text_labels
        if self._clues.found:
            verdicts.judge_rows(self._clues, model.labels)
        if self.if_lists and type(model) is not type(model_of(self.target)):
            verdicts.judge_lists(self._clues, model.labels, str(self.sources[0]))
        if self.selection.group is not None and model.n_samples and not len(model._groups):
            warn(f"No row has a group: the column {reading.name_of('group')} is empty.")
        spells = []
        for what, waits, values in (
            ("labels", reading.labels_wait, model._labels),
            ("groups", reading.groups_wait, model._groups),
        ):
            texts = values.values(values.order()) if values.spelling is str else []
            spells.append(spelling.settled(texts, what, waits and not keep))
        if any(spells):
            counts = counts._relabelled(*(spell or (lambda value: value) for spell in spells))
        verdicts.warn_if_apart(model_of(counts))
        return counts


def _message(source: Source, unit: str, start: int, error: Exception) -> str:
    where = f", {unit} {start + error.place + 1}" if isinstance(error, PieceError) else ""
    return f"{source}{where}: {error}"
