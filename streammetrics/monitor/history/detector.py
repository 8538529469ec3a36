"""The inside of a `HistoryAlarm`: the latest panes, each judged when a later one begins."""

import itertools
import math
import time as clock
from typing import ClassVar

import numpy as np

from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.events import Event
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.slicing import where
from streammetrics.errors import renumbered
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.monitor.calendars import Calendar, as_utc
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.history.incidents import Group, Incident, IncidentRecord
from streammetrics.monitor.history.messages import RECORDS_KEPT
from streammetrics.monitor.history.signals import value_of
from streammetrics.monitor.history.timeline import Timeline
from streammetrics.monitor.panes import Panes
from streammetrics.monitor.stacks import Stack
from streammetrics.undo import Undo

# Late rows make the alarm go back by up to two windows, and it then reads a window before that.
_PANES_KEPT = 3 * WINDOW


def group_of(key: Label | None, kind: Kind) -> Group | None:
    """Return a group or a slice as users see it."""
    return where(str(key)) if kind.slicing and key is not None else key


def incident_of(record: IncidentRecord, kind: Kind, calendar: Calendar) -> Incident:
    """Return a stored record as users see it."""
    return Incident(
        state=record.state,
        metric=record.metric,
        group=group_of(record.group, kind),
        expected=value_of(record.metric, record.expected),
        value=value_of(record.metric, record.value),
        since_time=as_utc(calendar.start(record.since)),
        time=as_utc(calendar.start(record.pane + 1)),
        is_estimate=Feature.ESTIMATES in kind.offers,
    )


class HeldPanes:
    """The panes of a window, as a source for a timeline until the window changes."""

    def __init__(self, window: Panes) -> None:
        self._panes, self._steps = window.panes, sorted(window.panes)

    def steps(self) -> list[int]:
        return self._steps

    def counts(self, index: int) -> Counts[Kind]:
        return self._panes[index].counts

    def stack(self, first: int, last: int) -> Stack:
        return self._panes.between(first, last).stack()


class SeasonalDetector(Panes):
    """A window of the latest panes that tests for incidents whenever a pane closes."""

    needs_order: ClassVar[bool] = True

    def __init__(self, timeline: Timeline, max_ahead: float | None) -> None:
        judge = timeline.judge
        super().__init__(judge.kind, judge.calendar, _PANES_KEPT, max_ahead, decays=False)
        self.timeline = timeline
        self.news: tuple[IncidentRecord, ...] = ()  # since `HistoryAlarm` last cleared it

    @property
    def n_opened(self) -> int:
        return self.timeline.messages.n_opened

    def can_wait(self, event: Event) -> bool:
        """An event that starts a new pane cannot wait, since the last one must be judged."""
        if event.time is None or not super().can_wait(event):
            return False
        return self._pane_of(event.time) <= self._pane_of(self.latest)

    def count(self, batch: Batch, undo: Undo) -> None:
        """Cut the batch wherever it closes a pane, so that its size makes no difference."""
        undo.keep(self, "clocked", "timeline", "news")
        self.timeline = self.timeline.copy()
        if batch.times is None:
            batch, self.clocked = batch._replace(times=np.full(batch.size, clock.time())), True
        at = np.asarray(batch.times)
        times.require_believable(at, self.max_ahead)
        if batch.counts is not None:  # a row that stands for no event does not move the time
            at = np.where(read_counts(batch.counts).values == 0, np.nan, at)
        panes = np.full(batch.size, self._pane_of(self.latest), float)
        own_panes = np.full(batch.size, np.inf)
        if (has_time := ~np.isnan(at)).any():
            own_panes[has_time] = self.calendar.indices(at[has_time])
            panes[has_time] = np.maximum(own_panes[has_time], panes[has_time])
        newest = np.maximum.accumulate(panes)
        cuts = [0, *(np.flatnonzero(newest[1:] > newest[:-1]) + 1).tolist(), batch.size]
        batch = self.total.shaped(batch)
        for start, stop in itertools.pairwise(cuts):
            self._close_before(newest[start])
            with renumbered(range(start, stop)):
                super().count(batch.take(slice(start, stop)), undo)
            late = np.unique(own_panes[start:stop][own_panes[start:stop] < newest[start]])
            self.timeline.note_changes(
                late[late > newest[start] - _PANES_KEPT].astype(int).tolist()
            )

    def _close_before(self, next_pane: float) -> None:
        """Judge the newest pane, if `next_pane` is later, before the window moves on."""
        if self.latest == -math.inf < next_pane:
            self.timeline.begin_at(int(next_pane) - WINDOW)
        elif next_pane > self._pane_of(self.latest):
            news = self.timeline.advance(int(next_pane), HeldPanes(self))
            self.news = (*self.news, *news)[-RECORDS_KEPT:]
            self.timeline.forget_before(int(next_pane) - 2 * WINDOW)

    def incident(self, record: IncidentRecord) -> Incident:
        return incident_of(record, self.kind, self.calendar)
