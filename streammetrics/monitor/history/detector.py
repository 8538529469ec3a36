"""The inside of a `HistoryAlarm`: the latest panes, each judged when a later one begins."""

import itertools
import math
import time as clock
from typing import ClassVar, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.events import Event
from streammetrics.core.export import Export
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.slicing import where
from streammetrics.errors import renumbered
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.monitor.calendars import Calendar, as_utc
from streammetrics.monitor.history.baseline import SPANS, Sums, seasons
from streammetrics.monitor.history.incidents import (
    OPENED,
    RESOLVED,
    Incident,
    IncidentTests,
)
from streammetrics.monitor.history.signals import Signals
from streammetrics.monitor.panes import Panes
from streammetrics.undo import Undo

_RECORDS_KEPT = 1000
_PANES_KEPT = SPANS[-1]


class IncidentRecord(NamedTuple):
    """An `Incident` as it is stored, with indices for names and times, and losses for metrics."""

    state: str
    row: int
    metric: int
    expected: float
    value: float
    since: int  # the first pane of the drop
    pane: int  # the pane that was judged
    level_since: int  # the first pane at the drop's present level
    n_panes: int  # how many panes `expected` and `value` cover


class SeasonalDetector(Panes):
    """A window of the latest panes that tests for incidents whenever a pane closes.

    Its lists and arrays are replaced and never changed in place, so `Undo.keep` can restore them.
    """

    needs_order: ClassVar[bool] = True

    def __init__(
        self,
        kind: Kind,
        calendar: Calendar,
        max_ahead: float | None,
        signals: Signals,
        tests: IncidentTests,
    ) -> None:
        super().__init__(kind, calendar, _PANES_KEPT, max_ahead, decays=False)
        self.signals, self.tests = signals, tests
        self.records: list[IncidentRecord] = []  # the latest transitions
        self.open_incident: IncidentRecord | None = None  # with its latest figures
        self.n_transitions = self.n_opened = 0
        # The `Sums` of the panes at the open incident's level that have left the window.
        self.evicted_sums: Array = np.zeros((3, *tests.baseline.levels.shape[1:]))
        # Each pane's losses and cases, with its number of rows, which late rows change.
        self._loss_cache: dict[int, tuple[float, Array]] = {}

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
        if batch.counts is not None:  # a row that stands for no event does not move the time
            at = np.where(read_counts(batch.counts).values == 0, np.nan, at)
        panes = np.full(batch.size, self._pane_of(self.latest), float)
        if (has_time := ~np.isnan(at)).any():
            panes[has_time] = np.maximum(self.calendar.indices(at[has_time]), panes[has_time])
        newest = np.maximum.accumulate(panes)
        cuts = [0, *(np.flatnonzero(newest[1:] > newest[:-1]) + 1).tolist(), batch.size]
        batch = self.total.shaped(batch)
        for start, stop in itertools.pairwise(cuts):
            self._close_before(newest[start], undo)
            with renumbered(range(start, stop)):
                super().count(batch.take(slice(start, stop)), undo)

    def judge_whole(self, index: int, *parts: Export) -> list[IncidentRecord]:
        """Add a complete pane that is later than all so far, and return its transitions."""
        with self.lock, Undo() as undo:
            n_before = self.n_transitions
            self._move_to(index, undo)
            self._pane(index, undo).add(parts, undo)
            self._move_to(index + 1, undo)
            return self.records_after(n_before)

    def records_after(self, n_transitions: int) -> list[IncidentRecord]:
        """Return the transitions that came after the first `n_transitions`."""
        n_new = self.n_transitions - n_transitions
        return self.records[-n_new:] if n_new else []

    def _move_to(self, index: int, undo: Undo) -> None:
        self._close_before(index, undo)
        self._advance(self.calendar.start(index) + self.step / 2, undo)

    def _close_before(self, next_pane: float, undo: Undo) -> None:
        """Judge the newest pane, if `next_pane` is later, before the window moves on."""
        if self.latest == -math.inf:
            return
        newest = int(self._pane_of(self.latest))
        if next_pane <= newest:
            return
        undo.keep(self, "records", "open_incident", "n_transitions", "n_opened")
        undo.keep(self, "evicted_sums", "_loss_cache")
        self._loss_cache = {i: cached for i, cached in self._loss_cache.items() if i in self.panes}
        indices = np.arange(newest - _PANES_KEPT + 1, newest + 1)
        panes = self._read_sums(indices)
        if newest in self.panes:
            self._judge_newest(panes, newest)
        if self.open_incident is not None:
            is_at_level = indices >= self.open_incident.level_since
            is_leaving = is_at_level & (indices <= next_pane - _PANES_KEPT)
            self.evicted_sums = self.evicted_sums + np.array(panes)[:, is_leaving].sum(axis=1)

    def _read_sums(self, indices: Array) -> Sums:
        by_pane = np.zeros((len(indices), 2, *self.evicted_sums.shape[1:]))
        for place, index in enumerate(indices.tolist()):
            if index in self.panes:
                counts, cached = self.panes[index].counts, self._loss_cache.get(index)
                if cached is None or cached[0] != counts.about_rows:
                    cached = self._loss_cache[index] = counts.about_rows, self.signals.read(counts)
                by_pane[place] = cached[1]
        losses, cases = by_pane[:, 0], by_pane[:, 1]
        _, slots, _ = seasons(self.calendar, indices)
        return Sums(losses, self.tests.baseline.levels[slots] * cases, cases)

    def _judge_newest(self, panes: Sums, newest: int) -> None:
        """Run the tests on the window that ends with pane `newest`, and record any transition."""

        def since(first: int) -> Sums:
            return Sums(*(x[max(_PANES_KEPT - 1 - newest + first, 0) :] for x in panes))

        tests, incident = self.tests, self.open_incident
        recent = since(self.records[-1].pane + 1) if self.records else panes
        if incident is None:
            transition = tests.find_drop(recent, None)
        else:
            total = Sums(*(self.evicted_sums + np.array(since(incident.level_since)).sum(axis=1)))
            transition = tests.find_recovery(recent, total, incident.row, incident.metric)
            transition = transition or tests.find_drop(recent, total)
            self.open_incident = self._with_figures(incident, panes, newest) or incident
        if transition is None:
            return
        state, row, metric, n_panes = transition
        if state != RESOLVED:
            longest = _PANES_KEPT if incident is None else n_panes
            n_panes = min(tests.estimate_duration(recent, row, metric), longest)
        level_since = newest + 1 - n_panes
        drop_since = incident.since if incident else level_since
        blank = IncidentRecord(
            state, row, metric, math.nan, math.nan, drop_since, newest, level_since, n_panes
        )
        if record := self._with_figures(blank, panes, newest):
            self.records = [*self.records[1 - _RECORDS_KEPT :], record]
            self.open_incident = None if state == RESOLVED else record
            self.evicted_sums = np.zeros_like(self.evicted_sums)
            self.n_transitions += 1
            self.n_opened += state == OPENED

    def _with_figures(
        self, record: IncidentRecord, panes: Sums, newest: int
    ) -> IncidentRecord | None:
        """Give a record its signal's figures over the latest panes, or None if it has no cases."""
        of_row = Sums(*(x[-record.n_panes :, record.row] for x in panes))
        sums = of_row.total().by_signal(self.signals.starts)
        value, expected, cases = (float(x[record.metric]) for x in sums)
        return record._replace(expected=expected, value=value, pane=newest) if cases else None

    def group(self, row: int) -> Label | dict[str, Label | None] | None:
        """Return the group or slice in a row of the arrays, or None for that of all rows."""
        if not row:
            return None
        key = self.signals.groups[row - 1]
        return where(str(key)) if self.kind.slicing else key

    def incident(self, record: IncidentRecord) -> Incident:
        """Return a stored record as users see it."""
        return Incident(
            state=record.state,
            metric=self.signals.metrics[record.metric],
            group=self.group(record.row),
            expected=self.signals.value(record.metric, record.expected),
            value=self.signals.value(record.metric, record.value),
            since_time=as_utc(self.calendar.start(record.since)),
            time=as_utc(self.calendar.start(record.pane + 1)),
            is_estimate=Feature.ESTIMATES in self.kind.offers,
        )
