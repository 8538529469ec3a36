"""A folder with the counts of each step of time, each as an ordinary state.

A step is in the checkpoint before its file is written, and a late row brings it back there. So a
crash at any point leaves each row counted once.

A new checkpoint may find steps in the folder, and its sources may or may not still hold their rows.
A row that is later than all in the folder is surely new, and is added. Beside that, each of those
steps is counted anew, and the recount replaces the step once it holds all that the step holds.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.arrays import Array
from streammetrics.combining.policies import widen_policy
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.origins import Options
from streammetrics.core.recorder import Recorder, holding
from streammetrics.errors import renumbered, warn
from streammetrics.inputs.batch import Batch
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.panes import Panes
from streammetrics.monitor.stacks import Stack
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.step_files import StepFiles, Steps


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
        self.folder, self.calendar, saved = folder, calendar, saved or {}
        files = self._files = StepFiles(folder, model, options, calendar)
        newest = files.read_newest()
        self._open, self._recount = (self._resume(saved.get(x)) for x in ("open", "recount"))
        self.sink = self._open._sink
        if not saved:
            files.note_closed({})
        for index in files.find_deleted(_sizes(self.sink.panes.between().stack())):
            del self.sink.panes[index]
        self._given = files.read_imported(files.indices | self.sink.panes.keys())
        # The last step that `watch` wrote before this checkpoint, and the latest row in that step.
        self._floor: int | None = saved.get("floor", max(files.indices, default=None))
        self._cutoff: float | None = saved.get("cutoff")
        self._recounted: set[int] = {*saved.get("recounted", ())}
        self.closed: int | None = saved.get("closed")  # the first step that is not
        self._steps = sorted({*files.indices, *self._given, *self.sink.panes})
        self._in_doubt: set[int] = set()  # steps that may have joined that list, or left it
        if not saved:
            self._inherit(newest)
        self.versions = Counter[int]()  # how often each step has changed
        self._changed: set[int] = set()
        self._unwritten = {*self.sink.panes}
        self._unchecked, self._unconfirmed = {*self._recount._sink.panes}, set[int]()

    def _resume(self, saved: Steps | None) -> Steps:
        blank = self._files.blank
        window = widen_policy(saved or blank.empty(), blank._sink.kind.missing)
        if window.empty() != blank:
            raise ValueError(
                "--every or --tz changed. Run it as before, or with another --history."
            )
        return window

    def _inherit(self, newest: Steps | None) -> None:
        """Go on from the steps that a new checkpoint finds in the folder."""
        if not (steps := self.steps()):
            return
        self.closed = steps[-1] + (steps[-1] in self._given)
        for window in (self._open, self._recount):  # so that they take only rows that will merge
            window._sink.total.add(self.parts(steps[-1]))
        # Files of format version 1, whose origins are assumed, do not say when their rows end.
        if newest and not any(x.is_assumed for x in newest._sink.provenance().origins()):
            self._cutoff = newest._sink.latest

    @property
    def has_past(self) -> bool:
        """Whether it has rows that this checkpoint did not count."""
        return self._floor is not None or bool(self._given)

    def _repeats_end(self) -> float:
        """Return the time up to which a row may be in the folder already."""
        if self._floor is None:
            return -math.inf
        end = self._files.end_of(self._floor)
        return math.inf if self._cutoff is None or self._cutoff >= end else self._cutoff

    def steps(self) -> list[int]:
        """Return the steps that have counts, in order. The list is only to be read."""
        with self.sink.lock:
            if self._in_doubt:
                steps = self._steps = self._steps.copy()
                while self._in_doubt:
                    index = self._in_doubt.pop()
                    exists = any(
                        index in x for x in (self.sink.panes, self._files.indices, self._given)
                    )
                    place = slice(bisect.bisect_left(steps, index), bisect.bisect(steps, index))
                    steps[place] = [index] * exists
            return self._steps

    def between(self, first: int, last: int) -> list[int]:
        """Return those from `first` to `last`."""
        steps = self.steps()
        return steps[bisect.bisect_left(steps, first) : bisect.bisect(steps, last)]

    def parts(self, index: int) -> list[Export]:
        """Return the counts of a step. There are none if its file was lost."""
        with self.sink.lock:
            pane = self.sink.panes.get(index)
            parts = [] if pane is None else [pane.counts.export()]
        if not (parts := parts or self._files.read(index)):
            self._in_doubt.add(index)
        return [*parts, self._given[index]] if index in self._given else parts

    def counts(self, index: int) -> Counts[Kind]:
        """Return the sum of those parts."""
        with self.sink.lock:
            if index in self.sink.panes and index not in self._given:
                return self.sink.panes[index].counts.copy()
        return holding(self.sink.kind, self.parts(index)).counts

    def stack(self, first: int, last: int) -> Stack | None:
        """Return the steps from `first` to `last` in one table, if all of them are in memory."""
        with self.sink.lock:
            steps = self.between(first, last)
            if all(x in self.sink.panes and x not in self._given for x in steps):
                return self.sink.panes.between(first, last).stack()
        return None

    def note_changes(self, indices: Collection[int]) -> None:
        """Have the alarm and the charts read these steps again."""
        self.versions.update(indices)
        self._changed.update(indices)

    def take_changes(self) -> set[int]:
        """Return the steps that have changed since the last call."""
        changed, self._changed = self._changed, set()
        return changed

    def window(self, indices: Iterable[int]) -> Steps:
        """Return an ordinary window of some steps."""
        panes = ((index, part) for index in indices for part in self.parts(index))
        return self._files.window(panes, math.inf)

    def _route(self, batch: Batch, apply: Callable[[Panes, Array], None]) -> None:
        """Pass the numbers of rows to the panes that they belong in, once those are in memory."""
        times = np.asarray(batch.times)
        indices = self.calendar.indices(times)
        is_new = np.ones(batch.size, bool)
        if self._given and indices.min() <= max(self._given):
            is_new = ~np.isin(indices, [*self._given])
            if not is_new.all():
                warn(
                    f"Some events lie in steps of the past that was saved into {self.folder}. They "
                    "are left out of the history. End that past where the logs begin."
                )
        if self._floor is not None and indices.min() <= self._floor:
            is_in_doubt = is_new & (indices <= self._floor) & ~np.isin(indices, [*self._recounted])
            is_new &= ~is_in_doubt | ((indices == self._floor) & (times > self._repeats_end()))
            self._unchecked.update(np.unique(indices[is_in_doubt]).astype(int).tolist())
            with renumbered(rows := np.flatnonzero(is_in_doubt)):
                apply(self._recount._sink, rows)
        for index in np.unique(indices[is_new]).astype(int).tolist():
            self._mark_changed(index)
            if index not in self.sink.panes and (parts := self._files.read(index)):
                self.sink.panes[index] = holding(self.sink.kind, parts)
        with renumbered(rows := np.flatnonzero(is_new)):
            apply(self.sink, rows)

    def _mark_changed(self, index: int) -> None:
        self.note_changes([index])
        self._in_doubt.add(index)
        self._unwritten.add(index)

    def count(self, batch: Batch, undo: Undo) -> None:
        def feed(panes: Panes, rows: Array) -> None:
            panes.feed(batch if len(rows) == batch.size else batch.take(rows), undo)

        self._route(batch, feed)

    def correct(self, old: Batch, new: Batch, undo: Undo) -> None:
        def correct(panes: Panes, rows: Array) -> None:
            if len(rows):
                panes.correct(old.take(rows), new.take(rows), undo)

        self._route(old, correct)

    def clear(self) -> None:
        """Take back all rows, of a history that began with this checkpoint."""
        with self.sink.lock:
            steps = {*self._files.indices, *self.sink.panes}
            self.sink.reset()
            for index in steps:
                self.sink.panes[index] = Recorder(self.sink.kind)
                self._mark_changed(index)

    def write(self, is_last: bool) -> None:
        """After a checkpoint: write each step that has changed, and let go of the closed ones."""
        self._adopt_recounts(is_last)
        latest = self.sink.latest
        if self._floor is not None:
            latest = max(latest, min(self._repeats_end(), self._files.end_of(self._floor)))
        stack = self.sink.panes.between().stack()
        held, first_open = stack.indices.tolist(), -math.inf if self.closed is None else self.closed
        closed = {index: size for index, size in _sizes(stack).items() if index < first_open}
        is_due = [x in self._unwritten or not self._files.path(x).exists() for x in held]
        self._files.write(stack.select(np.array(is_due, bool)), latest)
        self._unwritten.clear()
        with self.sink.lock, Undo() as undo:
            self.sink.panes.drop(held if is_last else closed, undo)
            self._in_doubt.update(index for index in held if index not in self._files.indices)
        if closed:
            self._files.note_closed(closed)

    def _adopt_recounts(self, is_last: bool) -> None:
        recount = self._recount._sink
        for index in sorted(self._unchecked & recount.panes.keys()):
            counts = recount.panes[index].counts.export()
            if not _includes(self.sink.kind, counts, self.parts(index)):
                self._unconfirmed.add(index)
                continue
            with self.sink.lock:
                # Corrections are taken from the total. Examples stay only in their step.
                self.sink.total.add([counts._replace(examples=None)])
                self.sink.panes[index] = recount.panes.pop(index)
                self.sink.latest = max(self.sink.latest, recount.latest)
            self._recounted.add(index)
            self._unconfirmed.discard(index)
            self._mark_changed(index)
        self._unchecked.clear()
        if self._unconfirmed and (is_last or (self.closed or 0) > (self._floor or 0)):
            warn(
                f"{self.folder} had steps before this checkpoint, and the logs do not repeat all "
                f"rows of {len(self._unconfirmed):,} of them, such as "
                f"{self._files.path(min(self._unconfirmed)).stem}. Those steps keep their rows, "
                "and gain only events that are later than all in the folder."
            )
            self._unconfirmed.clear()

    def state(self) -> State:
        state: State = {"open": self._open, "floor": self._floor, "closed": self.closed}
        if self._floor is None:
            return state
        recounted = sorted(self._recounted)
        return state | {"cutoff": self._cutoff, "recount": self._recount, "recounted": recounted}


def _sizes(steps: Stack) -> dict[int, int]:
    return dict(zip(steps.indices.tolist(), steps.sizes().tolist(), strict=True))


def _includes(kind: Kind, whole: Export, parts: list[Export]) -> bool:
    """Return whether `whole` has at least the rows of `parts`, by group, truth and prediction."""

    def outcomes(export: Export) -> Export:
        names = (name for name in export.tables if name.endswith(("counts", "unanswered")))
        return export._replace(tables={name: export.tables[name] for name in names})

    rest = holding(kind, [outcomes(whole), *(outcomes(part).negated() for part in parts)])
    return all(cells.rows.min(initial=0) >= 0 for cells in rest.counts.export().tables.values())
