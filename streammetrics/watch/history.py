"""A folder with the counts of each closed step of time, each as an ordinary state.

A step is in the checkpoint before its file is written, and a late row brings it back there. So a
crash at any point leaves each row counted once.
"""

import contextlib
import datetime
import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.combining.combine import combine, describe_history_overlap
from streammetrics.combining.discovery import is_history_step
from streammetrics.core.export import Export
from streammetrics.core.origins import Options, Origin, Provenance, new_id
from streammetrics.core.recorder import holding
from streammetrics.errors import renumbered, warn
from streammetrics.inputs.batch import Batch
from streammetrics.loading import load
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.panes import Contents
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State
from streammetrics.undo import Undo

_NAME = "%Y-%m-%dT%H%M%SZ.state"


class History:
    """Steps go by their index in the calendar."""

    def __init__(
        self,
        folder: Path,
        model: BaseAccumulator,
        options: Options,
        calendar: Calendar,
        saved: State | None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.calendar, self._options = folder, calendar, options
        self._blank = _blank_window(model, calendar)
        self._written: set[int] = set()
        imported = []  # the states of others, such as `report --save`
        for path in sorted(folder.glob("*.state")):
            if (index := self._index_of(path)) is None:
                imported.append(path)
            else:
                self._written.add(index)
        if self._written:
            self._load(self._path(max(self._written)))
        self._open: TimeWindow[Any] = saved["open"] if saved else self._blank.empty()
        if saved and self._open.empty() != self._blank:
            raise ValueError(
                "--every or --tz changed. Run it as before, or with another --history."
            )
        self.sink = self._open._sink
        self._given = self._import(imported)
        # The last step that the folder had before this checkpoint: its rows are in there already.
        self._floor: int | None = saved["floor"] if saved else max(self.steps(), default=None)
        self.closed: int | None = saved["closed"] if saved else None  # the first step that is not
        if not saved and self._floor is not None:
            self.closed = self._floor + 1
        self.versions = Counter[int]()  # how often each step has changed

    def _path(self, index: int) -> Path:
        start = datetime.datetime(1970, 1, 1) + datetime.timedelta(
            seconds=self.calendar.start(index)
        )
        return self.folder / f"{start.year:04}{start.strftime(_NAME[2:])}"

    def _index_of(self, path: Path) -> int | None:
        with contextlib.suppress(ValueError):
            start = datetime.datetime.strptime(path.name, _NAME).replace(tzinfo=datetime.UTC)
            if self._path(index := self.calendar.index(start.timestamp())) == path:
                return index
        return None

    def _load(self, path: Path) -> TimeWindow[Any]:
        found: Any = load(path)
        try:
            return self._blank.empty().merge(found)
        except ValueError:
            raise ValueError(
                f"{path} was not counted as this run counts. It needs the same --score, --labels, "
                "--threshold, --by, --every and --tz."
            ) from None

    def _import(self, paths: list[Path]) -> dict[int, Export]:
        """Return the steps of states that were saved into the folder, with each row once."""
        own = self._written | self.sink.panes.keys()
        for path in paths:
            if shared := own & self._load(path)._sink.panes.keys():
                raise ValueError(describe_history_overlap(str(path), str(self._path(min(shared)))))
        past: Any = combine(paths) if paths else self._blank
        return dict(past._sink.contents().panes)

    def _from_file(self, index: int) -> Export:
        return self._load(self._path(index))._sink.panes[index].counts.export()

    def steps(self) -> list[int]:
        return sorted({*self._written, *self._given, *self.sink.panes})

    def parts(self, index: int) -> list[Export]:
        """The counts of a step."""
        with self.sink.lock:
            pane = self.sink.panes.get(index)
            parts = [] if pane is None else [pane.counts.export()]
        if not parts and index in self._written:
            parts = [self._from_file(index)]
        return [*parts, self._given[index]] if index in self._given else parts

    def window(self, indices: Iterable[int]) -> TimeWindow[Any]:
        """An ordinary window of some steps."""
        return self._holding((index, part) for index in indices for part in self.parts(index))

    def _holding(self, panes: Iterable[tuple[int, Export]]) -> TimeWindow[Any]:
        window = self._blank.empty()
        for index, part in panes:
            latest = self.calendar.start(index) + self.calendar.step / 2
            window._sink.add([Contents(part, [(index, part)], latest, 0, False)])
        return window

    def _opened(self, batch: Batch) -> Any:
        """The rows that belong here, once their steps are in memory."""
        indices = self.calendar.indices(np.asarray(batch.times))
        (rows,) = (indices > (-np.inf if self._floor is None else self._floor)).nonzero()
        if len(rows) < batch.size:
            last = self._path(self._floor or 0).stem
            warn(
                f"{self.folder} had steps up to {last} before this checkpoint. Events in those are "
                "left out of it, even new ones. To count all, use an empty folder."
            )
        for index in np.unique(indices[rows]).astype(int).tolist():
            self.versions[index] += 1
            if index in self._written and index not in self.sink.panes:
                try:
                    self.sink.panes[index] = holding(self.sink.kind, [self._from_file(index)])
                except ValueError as error:  # which must not be taken for a fault of the rows
                    raise OSError(str(error)) from None
        return rows

    def count(self, batch: Batch, undo: Undo) -> None:
        with renumbered(rows := self._opened(batch)):
            self.sink.feed(batch if len(rows) == batch.size else batch.take(rows), undo)

    def correct(self, old: Batch, new: Batch, undo: Undo) -> None:
        if len(rows := self._opened(old)):
            with renumbered(rows):
                self.sink.correct(old.take(rows), new.take(rows), undo)

    def write(self, is_last: bool) -> None:
        """After a checkpoint: move the closed steps to their files, or at the input's end, all."""
        for index in sorted(self.sink.panes):
            if is_last or (self.closed is not None and index < self.closed):
                pane = self.sink.panes[index].counts.export()
                step = self._holding([(index, pane)])
                step._sink.begin_writing(Provenance.of([self._next_revision(index)]))
                step.save(self._path(index))
                with self.sink.lock:
                    self._written.add(index)
                    del self.sink.panes[index]

    def _next_revision(self, index: int) -> Origin:
        """Return the origin of a step's new file, which replaces any copy of its old one."""
        origin = Origin(new_id(), 0)
        if (path := self._path(index)).exists():  # a file that is no step is refused here
            origin = next(self._load(path)._sink.provenance().origins(), origin)
        return Origin(origin.source, origin.progress + 1, origin.version, options=self._options)

    def state(self) -> State:
        return {"open": self._open, "floor": self._floor, "closed": self.closed}


def _blank_window(model: BaseAccumulator, calendar: Calendar) -> TimeWindow[Any]:
    return TimeWindow(model, None, **calendar.options(), max_ahead=None)


def estimates_folder(top: Path, model: BaseAccumulator) -> Path:
    """Return the folder for these estimates. Those of different references do not merge."""
    for folder in sorted(top.glob("estimates-*")):
        step = next((path for path in folder.iterdir() if is_history_step(path.name)), None)
        if step is not None and load(step, TimeWindow).snapshot().empty() == model:
            return folder
    return top / f"estimates-{hashlib.sha256(model.to_bytes()).hexdigest()[:8]}"
