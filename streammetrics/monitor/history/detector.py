"""The inside of a `HistoryAlarm`: the latest panes, each judged when a later one begins."""

import datetime
import itertools
import math
import time as clock
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.events import Event
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.slicing import where
from streammetrics.errors import renumbered
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.history.baseline import SPANS, Sums, seasons
from streammetrics.monitor.history.incidents import OPENED, RESOLVED, Incident, Judge, Verdict
from streammetrics.monitor.history.signals import Signals
from streammetrics.monitor.panes import Panes
from streammetrics.undo import Undo

_KEPT = 1000  # changes of incidents
_MEMORY = SPANS[-1]


class Notice(NamedTuple):
    """An incident as it is stored. Panes go by their index, and figures are losses."""

    state: str
    row: int
    metric: int
    expected: float
    value: float
    since: int  # the first pane of the drop
    pane: int  # the one that was judged
    level_since: int  # the first pane of the drop's present level
    n_panes: int  # that the figures are of


class SeasonalDetector(Panes):
    """Whatever changes here is replaced and never altered, so that `Undo` only keeps names."""

    needs_order: ClassVar[bool] = True

    def __init__(
        self, kind: Kind, calendar: Calendar, max_ahead: Any, signals: Signals, judge: Judge
    ) -> None:
        super().__init__(kind, calendar, _MEMORY, max_ahead, decays=False)
        self.signals, self.judge = signals, judge
        self.notices: list[Notice] = []
        self.current: Notice | None = None  # the open incident, with its latest figures
        self.n_notices = self.n_opened = 0
        # The sums of the open incident's panes that have left the window.
        self.gone: Array = np.zeros((3, *judge.normal.levels.shape[1:]))
        self._read: dict[int, tuple[float, Array]] = {}

    def can_wait(self, event: Event) -> bool:
        """An event that starts a new pane cannot wait, since the last one must be judged."""
        return super().can_wait(event) and self._pane_of(event.time) <= self._pane_of(self.latest)

    def count(self, batch: Batch, undo: Undo) -> None:
        """Cut the batch wherever it closes a pane, so that its size makes no difference."""
        undo.keep(self, "clocked")
        if batch.times is None:
            batch, self.clocked = batch._replace(times=np.full(batch.size, clock.time())), True
        at = np.asarray(batch.times)
        times.require_believable(at, self.max_ahead)
        if batch.counts is not None:
            at = np.where(read_counts(batch.counts).values == 0, np.nan, at)
        panes = np.full(batch.size, self._pane_of(self.latest), float)
        if (timed := ~np.isnan(at)).any():
            panes[timed] = np.maximum(self.calendar.indices(at[timed]), panes[timed])
        newest = np.maximum.accumulate(panes)
        cuts = [0, *(np.flatnonzero(newest[1:] > newest[:-1]) + 1).tolist(), batch.size]
        batch = self.total.shaped(batch)
        for start, stop in itertools.pairwise(cuts):
            self.close_before(newest[start], undo)
            with renumbered(range(start, stop)):
                super().count(batch.take(slice(start, stop)), undo)

    def judge_whole(self, index: int, *parts: Export) -> list[Notice]:
        """Take a whole pane, which is later than all so far, and judge it at once."""
        with self.lock, Undo() as undo:
            before = self.n_notices
            for step in (index, index + 1):
                self.close_before(step, undo)
                self._advance(self.calendar.start(step) + self.step / 2, undo)
                if step == index:
                    self._pane(index, undo).add(parts, undo)
            return self.notices[len(self.notices) - (self.n_notices - before) :]

    def close_before(self, following: float, undo: Undo) -> None:
        if self.latest == -math.inf or following <= (last := int(self._pane_of(self.latest))):
            return
        undo.keep(self, "notices", "current", "n_notices", "n_opened", "gone", "_read")
        self._read = {index: x for index, x in self._read.items() if index in self.panes}
        indices = np.arange(last - _MEMORY + 1, last + 1)
        panes = self._sums(indices)
        if last in self.panes:
            self._judge(panes, last)
        if self.current is not None:
            leaving = (indices >= self.current.level_since) & (indices <= following - _MEMORY)
            self.gone = self.gone + np.array(panes)[:, leaving].sum(axis=1)

    def _sums(self, indices: Array) -> Sums:
        found = np.zeros((len(indices), 2, *self.gone.shape[1:]))
        for place, index in enumerate(indices.tolist()):
            if index in self.panes:
                counts = self.panes[index].counts
                if self._read.get(index, [None])[0] != counts.about_rows:  # late rows came
                    self._read[index] = counts.about_rows, self.signals.read(counts)
                found[place] = self._read[index][1]
        levels = self.judge.normal.levels[seasons(self.calendar, indices)[1]]
        return Sums(found[:, 0], levels * found[:, 1], found[:, 1])

    def _judge(self, panes: Sums, last: int) -> None:
        def since(first: int) -> Sums:
            return Sums(*(x[max(_MEMORY - 1 - last + first, 0) :] for x in panes))

        current = self.current
        fresh = since(self.notices[-1].pane + 1) if self.notices else panes
        if current is None:
            verdict = self.judge.fall(fresh, None)
        else:
            whole = Sums(*(self.gone + np.array(since(current.level_since)).sum(axis=1)))
            verdict = self.judge.recovery(fresh, whole, current.row, current.metric)
            verdict = verdict or self.judge.fall(fresh, whole)
            lately = Verdict(current.state, current.row, current.metric, current.n_panes)
            self.current = (
                self._noted(lately, panes, last, current.since, current.level_since) or current
            )
        if verdict is None:
            return
        if verdict.state != RESOLVED:
            verdict = verdict._replace(
                n_panes=min(
                    self.judge.onset(fresh, verdict.row, verdict.metric),
                    _MEMORY if current is None else verdict.n_panes,
                )
            )
        first = last + 1 - verdict.n_panes
        if notice := self._noted(verdict, panes, last, current.since if current else first, first):
            self.notices, self.gone = [*self.notices[1 - _KEPT :], notice], np.zeros_like(self.gone)
            self.current = None if notice.state == RESOLVED else notice
            self.n_notices += 1
            self.n_opened += notice.state == OPENED

    def _noted(
        self, verdict: Verdict, panes: Sums, last: int, since: int, level_since: int
    ) -> Notice | None:
        """With the signal's figures over the verdict's panes, if it has cases there."""
        state, row, metric, n_panes = verdict
        sums = Sums(*(x[-n_panes:, row].sum(axis=0) for x in panes)).by_signal(self.signals.starts)
        value, expected, cases = (float(x[metric]) for x in sums)
        return (
            Notice(state, row, metric, expected, value, since, last, level_since, n_panes)
            if cases
            else None
        )

    def group(self, row: int) -> Any:
        if not row:
            return None
        key = self.signals.groups[row - 1]
        return where(key) if self.kind.slicing else key

    def incident(self, notice: Notice) -> Incident:
        signals, group = self.signals, self.group(notice.row)
        figures = (signals.value(notice.metric, x) for x in (notice.expected, notice.value))
        since, time = (
            times.as_datetime64(self.calendar.start(index)).item().replace(tzinfo=datetime.UTC)
            for index in (notice.since, notice.pane + 1)
        )
        name, is_estimate = signals.metrics[notice.metric], "estimates" in self.kind.offers
        return Incident(
            notice.state, name, group, next(figures), next(figures), since, time, is_estimate
        )
