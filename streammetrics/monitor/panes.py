"""Panes of event time."""

import math
import time as clock
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.events import MAX_LOG, Event
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import Recorder
from streammetrics.core.rows import screen
from streammetrics.errors import renumbered
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch, Numbers
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.window import Recent
from streammetrics.undo import Undo

MAX_PANES = 100_000
TOO_MANY_PANES = f"That would make more than {MAX_PANES:,} panes. Use a longer step."

Seconds = TypeVar("Seconds", float, Array)


class Contents(NamedTuple):
    """All that a window by time holds, detached from it."""

    total: Export
    panes: list[tuple[int, Export]]
    latest: float
    n_late: int
    clocked: bool


class Panes(Recent):
    """A recorder for each step of a calendar, of which the newest `length` are kept.

    If it `decays`, a pane holds weights as of its end, so that nothing stored is ever rescaled.
    """

    takes_times: ClassVar[bool] = True

    def __init__(
        self, kind: Kind, calendar: Calendar, length: float, max_ahead: object, decays: bool
    ) -> None:
        super().__init__(kind)
        self.calendar, self.length, self._decays = calendar, length, decays
        self.step = calendar.step
        self.max_ahead = None if max_ahead is None else times.duration(max_ahead, "max_ahead")
        self.clear()

    def clear(self) -> None:
        self.panes: dict[int, Recorder[Kind]] = {}
        self.latest = -math.inf  # of all event times
        self.n_late = 0
        self.clocked = False  # whether times came from the clock, which then also ends the window

    def read_times(self, time: object, beside: Column) -> Array:
        return self.calendar.read_times(time, beside)

    def can_wait(self, event: Event) -> bool:
        has_room = self.length < math.inf or len(self.panes) + MAX_LOG < MAX_PANES
        return (
            has_room
            and event.time is not None
            and 0 <= event.time <= times.horizon(self.max_ahead)
            and super().can_wait(event)
        )

    def count(self, batch: Batch, undo: Undo) -> None:
        undo.keep(self, "latest", "n_late", "clocked")
        at = np.broadcast_to(clock.time(), batch.size) if batch.times is None else batch.times
        self.clocked |= batch.times is None
        times.require_believable(at, self.max_ahead)
        batch, n_untimed = self.total.shaped(batch), 0
        ones = np.broadcast_to(1, batch.size)
        counts = ones if batch.counts is None else read_counts(batch.counts).values
        rows: Array | range = range(batch.size)
        void = None if batch.counts is None else counts == 0  # their times do not move the window
        if screened := screen(self.kind, [Numbers.of(ArrayColumn("time", at))], void):
            rows, n_untimed = screened.kept, int(counts[screened.skipped].sum())
            batch, at, counts = batch.take(rows), at[rows], counts[rows]
        n_keys = 0
        if batch.size:
            with renumbered(rows):
                self.total.count_shaped(batch.without_examples(), undo)  # They leave with panes.
            n_keys = self._place(batch, at, counts, undo)
        if n_untimed:  # they leave with the newest pane, or sit in pane 0 if no row had a time yet
            newest = self.calendar.index(self.latest) if self.latest > -math.inf else 0
            for recorder in (self.total, self._pane(newest, undo)):
                recorder.skip(n_untimed, undo)
        self.limit_groups(n_keys, undo)

    def _place(self, batch: Batch, at: Array, counts: Array, undo: Undo) -> int:
        """Count each row in its pane. Returns how many group keys the panes gained."""
        panes = self.calendar.indices(at)
        if self.length == math.inf and len(self.panes) + len(panes) > MAX_PANES:
            self._require_room(np.unique(panes).tolist())
        if self._decays:
            weights = self.decay(at, (panes + 1) * self.step)
            weights *= 1 if batch.weights is None else batch.weights.numbers()
            batch = batch._replace(weights=ArrayColumn("sample_weight", weights))
        # Late by the rows before it, so that the size of batches makes no difference.
        newest = np.maximum.accumulate(np.maximum(panes, self._pane_of(self.latest)))
        self.n_late += int(counts[panes <= newest - self.length].sum())
        self._advance(float(at.max()), undo)
        order = None if (panes[1:] >= panes[:-1]).all() else np.argsort(panes, kind="stable")
        panes = panes if order is None else panes[order]
        start, n_keys = int(panes.searchsorted(newest[-1] - self.length, "right")), 0
        while start < len(panes):
            stop = int(panes.searchsorted(panes[start], "right"))
            is_new, pane = int(panes[start]) not in self.panes, self._pane(int(panes[start]), undo)
            n_keys -= len(pane.counts.groups)
            part = batch.take(slice(start, stop) if order is None else order[start:stop])
            pane.count_shaped(part, None if is_new else undo)  # a new pane is undone as a whole
            start, n_keys = stop, n_keys + len(pane.counts.groups)
        return n_keys

    def correct(self, old: Batch, new: Batch, undo: Undo) -> None:
        """As a recorder does. The caller holds the lock, and the panes do not decay."""
        self.flush()
        self.total.correct(old.without_examples(), new.without_examples(), undo)
        panes = self.calendar.indices(np.asarray(old.times))
        for index in self.panes.keys() & set(panes.tolist()):
            rows = np.flatnonzero(panes == index)
            self.panes[int(index)].correct(old.take(rows), new.take(rows), undo)

    def decay(self, start: Seconds, end: Seconds) -> Seconds:
        """Return what a weight of 1 at `start` has become by `end`."""
        weight: Seconds = np.exp2((start - end) / self.step)
        return weight

    def _require_room(self, panes: Iterable[int]) -> None:
        if len(self.panes) + len({*panes} - self.panes.keys()) > MAX_PANES:
            raise ValueError(TOO_MANY_PANES)

    def _pane_of(self, seconds: float) -> float:
        return self.calendar.index(seconds) if seconds > -math.inf else seconds

    def _pane(self, index: int, undo: Undo) -> Recorder[Kind]:
        if index not in self.panes:
            undo.add(self.panes.pop, index, None)
            self.panes[index] = Recorder(self.kind)
        return self.panes[index]

    def _advance(self, latest: float, undo: Undo) -> None:
        before, self.latest = self._pane_of(self.latest), max(self.latest, latest)
        after = self._pane_of(self.latest)
        if after > before and self.length < math.inf:
            last = int(after - self.length)
            is_short = after - before < len(self.panes)  # a step that passes only a few panes
            passed = range(int(before - self.length), last + 1) if is_short else self.panes
            gone = {
                index: self.panes[index]
                for index in passed
                if index <= last and index in self.panes
            }
            undo.add(self.panes.update, gone)
            for index in gone:
                del self.panes[index]

    def keys(self) -> Iterator[Label]:
        for pane in self.panes.values():
            yield from pane.counts.groups.contents("groups").tolist()

    def end(self, now: object) -> float:
        """When the window ends. This counts the events that wait, so reads start with it."""
        self.flush()
        if now is not None:
            return self.calendar.read_time(now, "now")
        return max(self.latest, clock.time()) if self.clocked else self.latest

    def live(self, end: float) -> list[tuple[int, Counts[Kind]]]:
        """The panes of the window that ends then, oldest first."""
        last = self._pane_of(end) if end > -math.inf else 0
        return [
            (i, self.panes[i].counts) for i in sorted(self.panes) if 0 <= last - i < self.length
        ]

    def steps(self) -> tuple[list[float], str | None, list[Export]] | None:
        if self._decays:  # its panes are only a way to store the weights
            return None
        panes = self.live(self.end(None))
        starts = [self.calendar.start(index) for index, _ in panes]
        return starts, self.calendar.tz, [counts.export() for _, counts in panes]

    def contents(self) -> Contents:
        with self.lock:
            self.flush()
            panes = [(index, self.panes[index].counts.export()) for index in sorted(self.panes)]
            return Contents(
                self.total.counts.export(), panes, self.latest, self.n_late, self.clocked
            )

    def add(self, others: list[Contents], outer: Undo | None = None) -> None:
        """Add the panes of other windows, as far as they are still within this one."""
        with self.lock:
            self.flush()
            if self.length == math.inf:
                self._require_room(index for other in others for index, _ in other.panes)
            with Undo(outer) as undo:
                undo.keep(self, "latest", "n_late", "clocked")
                self.total.add([x.total._replace(examples=None) for x in others], undo)
                for other in others:
                    self._advance(other.latest, undo)
                    self.n_late, self.clocked = (
                        self.n_late + other.n_late,
                        self.clocked or other.clocked,
                    )
                    for index, pane in other.panes:
                        if self._pane_of(self.latest) - index < self.length:
                            self._pane(index, undo).add([pane], undo)
                n_keys = sum(len(pane.groups.codes) for other in others for _, pane in other.panes)
                self.limit_groups(n_keys, undo)
