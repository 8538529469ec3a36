"""The verdicts on all panes so far. Those of panes that late rows change are made again."""

import bisect
import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Protocol, Self

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.history.incidents import IncidentRecord
from streammetrics.monitor.history.judge import Judge, JudgeState, Pane, ReadPane
from streammetrics.monitor.history.messages import RECORDS_KEPT, Findings, Messages
from streammetrics.state import State

_PANES_CACHED = 3 * WINDOW


class PaneSource(Protocol):
    """The panes that an alarm judges."""

    def steps(self) -> Sequence[int]:
        """Return the indices of the panes that have rows, in order."""

    def counts(self, index: int) -> Counts[Kind]:
        """Return the counts of one of those panes."""


def is_due(age: int, before: int, now: int) -> bool:
    """Whether to go back `age` panes, as the first open pane moves from `before` to `now`.

    Going back takes time in proportion to the age, so it may wait for up to a quarter of that.
    """
    stride = _power_of_two(age // 4)
    return stride == 1 or now // stride > before // stride


def _power_of_two(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


class Timeline:
    """Judges panes in order, and keeps some earlier states to go back to.

    Its attributes are replaced and never changed in place, so a copy is cheap.
    """

    def __init__(self, judge: Judge, start: JudgeState, messages: Messages) -> None:
        self.judge, self.messages = judge, messages
        self.first = self.stop = start.pane + 1  # the first pane to judge, and the first open one
        self.states = [start]  # the older, the further apart; the last is the present one
        self._found: list[IncidentRecord] = []
        self._changed: frozenset[int] = frozenset()  # judged panes that have had late rows
        self.cache: dict[int, Pane] = {}

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.messages, twin.cache = copy.copy(self.messages), self.cache.copy()
        return twin

    def begin_at(self, index: int) -> None:
        """Before any pane is judged, choose the first. It may even lie within the history."""
        self.first = self.stop = index
        self.states = [self.states[0]._replace(pane=index - 1)]

    def note_changes(self, indices: Iterable[int]) -> None:
        """Note that these panes have new or corrected rows."""
        judged = {index for index in indices if self.first <= index < self.stop}
        self._changed |= judged
        for index in judged:
            self.cache.pop(index, None)

    def advance(self, stop: int, source: PaneSource, at_once: bool = False) -> list[IncidentRecord]:
        """Judge again what has changed, and then each pane before `stop`. Returns the news.

        Changes of old panes wait until they are due, unless they are to be judged `at_once`.
        """
        before, stop = self.stop, max(stop, self.stop)
        due = [index for index in self._changed if at_once or is_due(stop - index, before, stop)]
        if not due and stop == before:
            return []
        steps, news = source.steps(), []
        read = self._reader(steps, source)
        if due:
            first = self._go_back(min(due))
            for index in _between(steps, first, before):
                self._judge(index, read)
            news += self._tell(first, read)
        for index in _between(steps, before, stop):
            self._judge(index, read)
            news += self._tell(index, read)
        self.stop = stop
        return news

    def catch_up(self, stop: int, source: PaneSource, is_afresh: bool) -> list[IncidentRecord]:
        """Judge the panes before `stop`, which an earlier alarm has told of. Returns the news."""
        read = self._reader(steps := source.steps(), source)
        for index in _between(steps, self.stop, stop):
            self._judge(index, read)
        self.stop = max(stop, self.stop)
        return self._tell(self.first, read, is_afresh)

    def forget_before(self, index: int) -> None:
        """Never go back to before this pane, as the source no longer has what that needs."""
        self.states = [x for x in self.states[:-1] if x.pane >= index] + self.states[-1:]

    def sums_of(self, index: int, counts: Counts[Kind], groups: Sequence[Label | None]) -> Array:
        """Return a pane's stacked `Sums` in some groups, with what the alarm now expects of it.

        A group that is not followed has no cases.
        """
        state = self.states[-1]
        if index < self.first:  # an accepted level holds only after the history
            state = state._replace(own_levels={}, accepted=())
        sums, followed = self.judge.sums(state, [self.judge.read(index, counts)])
        rows = np.array([followed.rows.get(key, -1) for key in groups], int)
        return np.asarray(np.array(sums)[:, 0, rows] * (rows >= 0)[:, None])

    def _reader(self, steps: Sequence[int], source: PaneSource) -> ReadPane:
        cache = self.cache

        def read(index: int) -> Pane | None:
            if index not in cache:
                if index < self.first or not _between(steps, index, index + 1):
                    return None
                if not (counts := source.counts(index)).n_seen():
                    return None
                if len(cache) >= _PANES_CACHED:
                    del cache[max(cache, key=lambda x: abs(x - index))]
                cache[index] = self.judge.read(index, counts)
            return cache[index]

        return read

    def _go_back(self, index: int) -> int:
        """Take up the latest state before this pane, and return the first pane to judge again."""
        self.states = [x for x in self.states if x.pane < index] or self.states[:1]
        first = self.states[-1].pane + 1
        self._found = [x for x in self._found if x.pane < first]
        self._changed = frozenset(x for x in self._changed if x < min(first, index))
        return first

    def _judge(self, index: int, read: ReadPane) -> None:
        if read(index) is None:
            return
        state, records = self.judge.step(self.states[-1], index, read)
        if records:
            self._found = [*self._found, *records][-RECORDS_KEPT:]
        # A state stays if it is the last in a stretch of panes about half as long as its age.
        states = [*self.states, state]
        self.states = states[:1] + [
            earlier
            for earlier, later in itertools.pairwise(states[1:])
            if later.pane // (n := _power_of_two((index - earlier.pane) // 2)) > earlier.pane // n
        ]
        self.states.append(state)

    def _tell(self, first: int, read: ReadPane, is_afresh: bool = False) -> list[IncidentRecord]:
        judge, state = self.judge, self.states[-1]

        def measure(record: IncidentRecord, index: int) -> IncidentRecord | None:
            window, groups = judge.sums(state, [*map(read, range(index + 1 - WINDOW, index + 1))])
            is_followed = record.group in groups.rows and record.metric in judge.signals.metrics
            return judge.with_figures(record, window, index) if is_followed else None

        findings = Findings(state.pane, first < self.stop, self._found, state.open, measure)
        return self.messages.update(findings, first, is_afresh)

    def state(self) -> State:
        return {
            "first": self.first,
            "stop": self.stop,
            "states": [x.stored() for x in self.states],
            "found": [*map(list, self._found)],
            "changed": sorted(self._changed),
        }

    @classmethod
    def restore(cls, judge: Judge, messages: Messages, saved: State) -> Self:
        states = [*map(JudgeState.restore, saved["states"])]
        timeline = cls(judge, states[0], messages)
        timeline.first, timeline.stop, timeline.states = saved["first"], saved["stop"], states
        timeline._found = [IncidentRecord(*fields) for fields in saved["found"]]
        timeline._changed = frozenset(saved["changed"])
        return timeline


def _between(steps: Sequence[int], start: int, stop: int) -> Sequence[int]:
    return steps[bisect.bisect_left(steps, start) : bisect.bisect_left(steps, stop)]
