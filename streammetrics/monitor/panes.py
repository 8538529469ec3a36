"""Panes of event time."""

import math
import time as clock
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.events import MAX_LOG, Event
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.missing import screen
from streammetrics.errors import renumbered
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch, Numbers
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.kernels.runs import rows_by_key
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.pane_store import Pane, PaneList, PaneStore
from streammetrics.monitor.stacks import Stack, count_stacks, join_alike
from streammetrics.monitor.window import Recent
from streammetrics.undo import Undo

MAX_PANES = 100_000
TOO_MANY_PANES = f"That would make more than {MAX_PANES:,} panes. Use a longer step."

# Rows are counted pane by pane if they fall in few panes, or in large ones. A stack takes longer to
# start, and it counts by group, which is slower for each row unless the kind has fast paths.
_FEW_PANES, _LARGE_PANE, _LARGE_PANE_OF_LABELS = 16, 1 << 12, 1 << 16
_FEW_ROWS = 1 << 12  # whose panes are quicker to list than to estimate

Seconds = TypeVar("Seconds", float, Array)


class Contents(NamedTuple):
    """All that a window by time holds, detached from it."""

    total: Export
    panes: Sequence[Pane]
    latest: float
    n_late: int
    clocked: bool


class Panes(Recent):
    """The counts of each step of a calendar, of which the newest `length` are kept.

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
        self.panes = PaneStore(self.kind)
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
        instants = Numbers.of(ArrayColumn("time", at))
        if not times.EARLIEST <= instants.low <= instants.high <= times.horizon(self.max_ahead):
            times.require_believable(at, self.max_ahead)
        batch, n_untimed = self.total.shaped(batch), 0
        ones = np.broadcast_to(1, batch.size)
        counts = ones if batch.counts is None else read_counts(batch.counts).values
        rows: Array | range = range(batch.size)
        void = None if batch.counts is None else counts == 0  # their times do not move the window
        if screened := screen(self.kind, [instants], void):
            rows, n_untimed = screened.kept, int(counts[screened.skipped].sum())
            batch, counts = batch.take(rows), counts[rows]
            instants = Numbers.of(ArrayColumn("time", at[rows])) if batch.size else instants
        n_keys = 0
        if batch.size:
            with renumbered(rows):
                self.total.count_shaped(batch.without_examples(), undo)  # They leave with panes.
            n_keys = self._place(batch, instants, counts, undo)
        if n_untimed:  # they leave with the newest pane, or sit in pane 0 if no row had a time yet
            newest = self.calendar.index(self.latest) if self.latest > -math.inf else 0
            for recorder in (self.total, self.panes.open(newest, undo)):
                recorder.skip(n_untimed, undo)
        self.limit_groups(n_keys, undo)

    def _place(self, batch: Batch, instants: Numbers, counts: Array, undo: Undo) -> int:
        """Count each row in its pane. Returns at most how many group keys the window gained."""
        at, newest = instants.values, self._pane_of(self.latest)
        first, last = self.calendar.index(instants.low), self.calendar.index(instants.high)
        if self._decays:
            weights = self.decay(at, (self.calendar.indices(at) + 1) * self.step)
            weights *= 1 if batch.weights is None else batch.weights.numbers()
            batch = batch._replace(weights=ArrayColumn("sample_weight", weights))
        self._advance(instants.high, undo)
        if first <= (too_old := max(newest, last) - self.length):
            panes = self.calendar.indices(at)
            # Late by the rows before it, so that the size of batches makes no difference.
            is_late = panes <= np.maximum.accumulate(np.maximum(panes, newest)) - self.length
            self.n_late += int(counts[is_late].sum())
            if not len(kept := np.flatnonzero(panes > too_old)):
                return 0
            batch, at, first = batch.take(kept), at[kept], int(panes[kept].min())
        if first == last:
            self._require_room([first])
            return self._count_in(first, batch, undo)
        indices, places = self._number_panes(at, first, last)
        if self.length == math.inf and len(self.panes) + len(indices) > MAX_PANES:
            self._require_room(indices[np.bincount(places) > 0].tolist())
        large = _LARGE_PANE_OF_LABELS if self.kind.shortcuts else _LARGE_PANE
        # Examples are Python's objects in any case.
        if batch.examples is not None or len(indices) <= _FEW_PANES + batch.size // large:
            return sum(
                self._count_in(int(indices[place]), batch.take(rows), undo)
                for place, rows in rows_by_key(places, len(indices))
            )
        return self._add_stacks(count_stacks(self.kind, batch, indices, places), undo)

    def _number_panes(self, at: Array, first: int, last: int) -> tuple[Array, Array]:
        """Return rising indices, among which are those of all rows' panes, and each row's place."""
        if last - first < _FEW_PANES or _FEW_ROWS < len(at) > last - first:
            return np.arange(first, last + 1), self.calendar.offsets(at, first)
        indices, places = np.unique(self.calendar.indices(at), return_inverse=True)
        return indices.astype(np.int64), places.astype(np.int32)

    def _count_in(self, index: int, batch: Batch, undo: Undo) -> int:
        is_new, pane = not self.panes.is_open(index), self.panes.open(index, undo)
        n_keys = len(pane.counts.groups)
        pane.count_shaped(batch, None if is_new else undo)  # a new recorder is undone as a whole
        return len(pane.counts.groups) - n_keys

    def _add_stacks(self, stacks: Iterable[Stack], undo: Undo) -> int:
        n_keys = 0
        for stack in stacks:
            self.panes.add(stack, undo)
            n_keys += len(stack.counts.groups.codes)
        return n_keys

    def correct(self, old: Batch, new: Batch, undo: Undo) -> None:
        """As a recorder does. The caller holds the lock, and the panes do not decay."""
        self.flush()
        self.total.correct(old.without_examples(), new.without_examples(), undo)
        panes = self.calendar.indices(np.asarray(old.times))
        for index in map(int, filter(self.panes.__contains__, np.unique(panes).tolist())):
            rows = np.flatnonzero(panes == index)
            self.panes.open_whole(index, undo).correct(old.take(rows), new.take(rows), undo)

    def decay(self, start: Seconds, end: Seconds) -> Seconds:
        """Return what a weight of 1 at `start` has become by `end`."""
        weight: Seconds = np.exp2((start - end) / self.step)
        return weight

    def _require_room(self, indices: Sequence[int]) -> None:
        room = MAX_PANES - len(self.panes) if self.length == math.inf else math.inf
        if len(indices) > room and sum(index not in self.panes for index in indices) > room:
            raise ValueError(TOO_MANY_PANES)

    def _pane_of(self, seconds: float) -> float:
        return self.calendar.index(seconds) if seconds > -math.inf else seconds

    def _advance(self, latest: float, undo: Undo) -> None:
        before, self.latest = self._pane_of(self.latest), max(self.latest, latest)
        after = self._pane_of(self.latest)
        if after > before and self.length < math.inf:
            last = int(after - self.length)
            is_short = after - before < len(self.panes)  # a step that passes only a few panes
            passed = range(int(before - self.length), last + 1) if is_short else self.panes
            self.panes.drop([index for index in passed if index <= last], undo)

    def keys(self) -> Iterator[Label]:
        return self.panes.group_keys()

    def end(self, now: object) -> float:
        """When the window ends. This counts the events that wait, so reads start with it."""
        self.flush()
        if now is not None:
            return self.calendar.read_time(now, "now")
        return max(self.latest, clock.time()) if self.clocked else self.latest

    def within(self, end: float) -> PaneList:
        """Return the panes of the window that ends then."""
        return self.panes.between(*self._bounds(end))

    def live(self, end: float) -> list[tuple[int, Counts[Kind]]]:
        """The same one by one, oldest first. That takes a Python object for each."""
        first, last = self._bounds(end)
        return [(index, self.panes[index].counts) for index in self.panes if first <= index <= last]

    def _bounds(self, end: float) -> tuple[float, float]:
        last = self._pane_of(end) if end > -math.inf else 0
        return last - self.length + 1, last

    def steps(self) -> tuple[Array, str | None, Stack] | None:
        if self._decays:  # its panes are only a way to store the weights
            return None
        stack = self.within(self.end(None)).stack()
        return self.calendar.starts(stack.indices), self.calendar.tz, stack

    def contents(self) -> Contents:
        with self.lock:
            self.flush()
            panes = self.panes.between()
            return Contents(
                self.total.counts.export(), panes, self.latest, self.n_late, self.clocked
            )

    def add(self, others: list[Contents], outer: Undo | None = None) -> None:
        """Add the panes of other windows, as far as they are still within this one."""
        with self.lock:
            self.flush()
            with Undo(outer) as undo:
                undo.keep(self, "latest", "n_late", "clocked")
                self.total.add([x.total._replace(examples=None) for x in others], undo)
                for other in others:
                    self._advance(other.latest, undo)
                    self.n_late += other.n_late
                    self.clocked = self.clocked or other.clocked
                self.add_panes([other.panes for other in others], undo)

    def add_panes(self, lists: Iterable[Sequence[Pane]], undo: Undo) -> None:
        """Add panes whose rows are already in the total, and are no later than `latest`."""
        too_old = self._pane_of(self.latest) - self.length
        singles: list[Pane] = []
        stacks: list[Stack] = []
        for panes in lists:
            singles += panes.singles if isinstance(panes, PaneList) else panes
            stacks += panes.stacks if isinstance(panes, PaneList) else ()
        singles = [pane for pane in singles if pane[0] > too_old]
        # Another window's kind may have another policy for missing values.
        stacks = [replace(x.select(x.indices > too_old), kind=self.kind) for x in stacks]
        panes = PaneList(self.kind, singles, stacks)
        self._require_room(panes.indices)
        if len(singles) > _FEW_PANES:
            panes = PaneList(self.kind, [], panes.parts())
        n_keys = self._add_stacks(join_alike(self.kind, panes.stacks), undo)
        for index, pane in panes.singles:
            self.panes.open(index, undo).add([pane], undo)
            n_keys += len(pane.groups.codes)
        self.limit_groups(n_keys, undo)
