"""Lines of JSON events to a window, a join and an alarm. A bad line stops nothing."""

import contextlib
import copy
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from streammetrics.accumulators.base import like, recorder_of
from streammetrics.accumulators.kinds.labels import LabelKind
from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Role
from streammetrics.core.recorder import holding
from streammetrics.core.selection import Selection
from streammetrics.core.sink import sink_of
from streammetrics.errors import RowError, show, warn
from streammetrics.files.blocks import NAME_THE_ENCODING
from streammetrics.files.checkpoint import Checkpoint
from streammetrics.files.clues import Clues
from streammetrics.files.dialect import Dialect
from streammetrics.files.formats import json_lines
from streammetrics.files.pieces import PieceError, plain_name
from streammetrics.files.reading import Reading
from streammetrics.files.sources import binary_format
from streammetrics.files.spelling import as_text
from streammetrics.inputs.arrow import indices, nulls
from streammetrics.inputs.batch import SKIP_MISSING, Batch
from streammetrics.inputs.containers import column
from streammetrics.monitor.alarm import Alert, DropAlarm, drops_of
from streammetrics.monitor.delayed import DelayedTruth, join_of
from streammetrics.monitor.join import Side
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.reports.data import as_tree
from streammetrics.reports.report import summary_of
from streammetrics.reports.summary import Summary
from streammetrics.state import FilePath, Stored
from streammetrics.undo import Undo

Watched = TimeWindow[Any] | DelayedTruth[TimeWindow[Any]]
_NO_EVENTS = "The input is not JSON Lines, one object per line. For a table, use report."


class Fields(NamedTuple):
    """Where events hold what."""

    selection: Selection
    id: str | None
    time: str | None
    time_format: str | None


class _Counted(TypedDict):
    """What a checkpoint of `watch` holds."""

    sink: Watched
    alarm: DropAlarm | None
    n_malformed: int


class Watcher:
    """Counts blocks of lines, and keeps all that must be saved in `state`."""

    def __init__(
        self, fields: Fields, watched: Watched, alarm: DropAlarm | None, checkpoint: FilePath | None
    ) -> None:
        job = {
            "fields": [*fields.selection.stored(), *fields[1:]],
            "window": watched,
            "reference": alarm,
        }
        self.state: Checkpoint[_Counted] = Checkpoint.resumed(checkpoint, job)
        self._counted = self.state.counts = self.state.counts or _Counted(
            sink=copy.deepcopy(watched), alarm=copy.deepcopy(alarm), n_malformed=0
        )
        self.watched, self.alarm, self._id = (
            self._counted["sink"],
            self._counted["alarm"],
            fields.id,
        )
        self.window = (
            self.watched.target if isinstance(self.watched, DelayedTruth) else self.watched
        )
        self._has_json = sum(self.tallies().values()) > self._counted["n_malformed"]
        self._has_warned = False
        # With no end of the input to wait for, only options can settle the type of labels.
        model = sink_of(alarm).model.counts if alarm else Counts(sink_of(self.window).kind)
        selection, dialect = fields.selection, Dialect(time_format=fields.time_format)
        self._whole, self._truths, self._predictions = (
            Reading(part, fields.time, dialect, model)
            for part in (selection, *map(selection.only, Role))
        )

    def feed(self, block: bytes) -> tuple[list[Alert], list[PieceError]]:
        """Count a block of lines. Returns the new alerts, and what was wrong with which lines."""
        names = [*self._whole.names(), *([self._id] if self._id else [])]
        columns, lines, faults = json_lines.parse(block, {name: name for name in names})
        faults = [PieceError(f.place, str(f).removesuffix(f" {NAME_THE_ENCODING}")) for f in faults]
        self._refuse_other_formats(block, len(lines))
        alerts: list[Alert] = []
        has = {name: _present(data) for name, data in columns.items()}
        lacking = np.zeros(len(lines), bool)
        for name, needed in self._needs(has):
            for row in (needed & ~has[name] & ~lacking).nonzero()[0].tolist():
                faults.append(PieceError(lines[row], f"It has no {show(name)}."))
                lacking[row] = True
        pending = [(~lacking).nonzero()[0]] if not lacking.all() else []
        while pending:  # halve what is refused until the bad events stand alone
            rows = pending.pop()
            try:
                alerts += self._count(columns, has, rows)
            except (ValueError, pa.ArrowException) as error:
                if len(rows) > 1:
                    pending += np.array_split(rows, 2)[::-1]
                else:
                    faults.append(PieceError(lines[rows[0]], self._explained(error)))
        self._counted["n_malformed"] += len(faults)
        group = self._whole.selection.group
        if group and len(lines) and not self._has_warned and not has[group].any():
            self._has_warned = self._warn_if_ungrouped(group)
        return alerts, sorted(faults, key=lambda fault: fault.place)

    def _warn_if_ungrouped(self, group: str) -> bool:
        """A misspelled field would leave every event in no group."""
        counts = sink_of(self.window).model.counts
        if counts.n_samples() and not len(counts.groups):
            warn(f"No event so far has the field {show(group)}, so none is in a group.")
        return bool(counts.n_samples())

    def _refuse_other_formats(self, block: bytes, n_objects: int) -> None:
        """Before the first object, a bad line may be a banner. A header or a known mark is not."""
        self._has_json = self._has_json or n_objects > 0
        if not self._has_json:
            cells = re.split(rb"[,;\t|]", block.lstrip().partition(b"\n")[0])
            names = {plain_name(cell.decode(errors="replace")).strip('"') for cell in cells}
            if binary_format(block) or names & {*map(plain_name, self._whole.names())}:
                raise ValueError(_NO_EVENTS)

    def finish(self) -> None:
        """Refuse an input that has ended, and held only lines that are no JSON."""
        if not self._has_json and self._counted["n_malformed"]:
            raise ValueError(_NO_EVENTS)

    def _sides(self, has: dict[str, Array]) -> tuple[Array, Array]:
        """Which events hold a prediction, and which a truth."""
        return has[self._predictions.names()[0]], has[self._truths.names()[0]]

    def _needs(self, has: dict[str, Array]) -> Iterator[tuple[str, Any]]:
        """Each field, with the events that must have it."""
        selection = self._whole.selection
        needed = [
            *selection._replace(group=None).names(),
            self._whole.time,
        ]  # a group may be absent
        if self._id is None:
            yield from ((name, True) for name in has if name in needed)
            return
        predicts, is_truth = self._sides(has)
        yield self._id, True
        yield from (
            (name, predicts | ~is_truth) for name in self._predictions.names() if name in needed
        )

    def _count(self, columns: dict[str, Any], has: dict[str, Array], rows: Array) -> list[Alert]:
        """Give events to the window, or the join, and to the alarm: to all of them or to none."""
        sink, batch = sink_of(self.window), None
        with contextlib.ExitStack() as held:
            if isinstance(self.watched, DelayedTruth):
                held.enter_context((join := join_of(self.watched)).lock)
            held.enter_context(sink.lock)
            undo = held.enter_context(Undo())
            if isinstance(self.watched, DelayedTruth):
                batch = join.take(list(self._halves(columns, has, rows)), undo)
            else:
                sink.feed(batch := self._batch(self._whole, columns, rows), undo)
            return drops_of(self.alarm).check(batch) if self.alarm and batch else []

    def _halves(
        self, columns: dict[str, Any], has: dict[str, Array], rows: Array
    ) -> Iterator[Side]:
        for is_truth, mask in enumerate(self._sides(has)):
            if len(mine := rows[mask[rows]]):
                reading = self._truths if is_truth else self._predictions
                half = self._batch(reading, columns, mine)
                for of, source in zip(reading.selection.inputs, half.columns, strict=True):
                    if (
                        self.alarm
                    ):  # a half that it would refuse must not wait, and block its partner
                        sink_of(self.alarm).model.vet(of, source)
                ids = column("ids", _as_ids(_taken(columns[str(self._id)], mine)))
                yield Side(half._replace(columns=(ids, *half.columns)), bool(is_truth), mine)

    def _batch(self, reading: Reading, columns: dict[str, Any], rows: Array) -> Batch:
        return reading.batch(
            {name: _taken(columns[name], rows) for name in reading.names()}, Clues()
        )

    def _explained(self, error: Exception) -> str:
        if not isinstance(error, RowError):
            return str(error)
        name = show(self._id) if error.argument == "ids" else self._whole.name_of(error.argument)
        return f"{name} has {error.problem}. {error.remedy.replace(SKIP_MISSING, '')}".strip()

    def tallies(self) -> dict[str, int]:
        """What became of all lines so far."""
        counts = {
            "n_events": sink_of(self.window).model.read(Counts.n_samples),
            "n_late": self.window.n_late,
            "n_malformed": self._counted["n_malformed"],
        }
        joined = ("n_matched", "n_pending", "n_expired", "n_duplicate") if self._id else ()
        return counts | {name: getattr(self.watched, name) for name in joined}

    def summary(self) -> Summary:
        return summary_of(self.window.snapshot().report(digits=3, zero_division=0))

    def status(self) -> dict[str, Any]:
        return {**self.tallies(), "window": as_tree(self.summary())}


def open_ended(saved: Stored) -> Accumulator:
    """A reference with no declared labels: a model that answers nonsense must count as wrong."""
    reference = saved.snapshot() if isinstance(saved, TimeWindow) else saved
    if not isinstance(reference, Accumulator):
        raise ValueError(
            f"The reference must be the counts of single labels, not {show(reference)}."
        )
    recorder = recorder_of(reference)
    kind = LabelKind(**recorder.kind.options())
    return like(reference, holding(kind, [recorder.read(Counts.export).trimmed()]))


def _present(data: Any) -> Array:
    if isinstance(data, list):
        return np.array([value is not None for value in data], bool)
    absent = nulls(data.combine_chunks())
    return np.ones(len(data), bool) if absent is None else ~absent


def _taken(data: Any, rows: Array) -> Any:
    if rows[-1] - rows[0] + 1 == len(rows):
        return data[int(rows[0]) : int(rows[-1]) + 1]
    return (
        [data[row] for row in rows.tolist()] if isinstance(data, list) else data.take(indices(rows))
    )


def _as_ids(data: Any) -> Any:
    """As text, so that 7 in one service's events matches "7" in another's."""
    return list(map(as_text, data)) if isinstance(data, list) else data.cast(pa.string())
