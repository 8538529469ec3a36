"""The verdicts on all panes so far. Those of panes that late rows change are made again."""

import bisect
import copy
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.history.incidents import IncidentRecord
from streammetrics.monitor.history.judge import Judge, JudgeState, Pane
from streammetrics.monitor.history.messages import RECORDS_KEPT, Messages, Verdicts
from streammetrics.monitor.history.readings import PaneSource, panes_at_once, read_panes, read_steps
from streammetrics.monitor.history.signals import MAX_GROUPS
from streammetrics.state import State

_PANES_CACHED = 3 * WINDOW
_MOST_STATES = 64  # beyond which they are thinned out before the last pane is judged


def is_due(age: int, before: int, now: int) -> bool:
    """Whether to go back `age` panes, as the first open pane moves from `before` to `now`.

    Going back takes time in proportion to the age, so it may wait for up to a quarter of that.
    """
    stride = 1 << (max(age, 0) >> 3).bit_length()
    return stride == 1 or now // stride > before // stride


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
        self._screened = range(0)  # the latest panes that were screened together
        self._calm: set[int] = set()  # those of them that `Judge.find_calm` returned

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.messages, twin.cache = copy.copy(self.messages), self.cache.copy()
        return twin

    def begin_at(self, index: int) -> None:
        """Before any pane is judged, choose the first. It may even lie within the history."""
        self.first = self.stop = index
        self.states = [self.states[0]._replace(pane=index - 1)]

    def note_changes(self, indices: Collection[int]) -> None:
        """Note that these panes have new or corrected rows."""
        self._changed |= {index for index in indices if self.first <= index < self.stop}
        for index in indices:
            self.cache.pop(index, None)
            self._screened = range(0)

    @property
    def has_changes(self) -> bool:
        """Whether some panes wait to be judged again."""
        return bool(self._changed)

    def look_ahead(self, stop: int, source: PaneSource) -> None:
        """Read and screen together the panes before `stop`, to `advance` over them one by one."""
        if not self._changed and (steps := _between(source.steps(), self.stop, stop)):
            self._screen(steps, source)

    def advance(self, stop: int, source: PaneSource, at_once: bool = False) -> list[IncidentRecord]:
        """Judge again what has changed, and then each pane before `stop`. Returns the news.

        Changes of old panes wait until they are due, unless they are to be judged `at_once`.
        """
        before, stop = self.stop, max(stop, self.stop)
        due = [index for index in self._changed if at_once or is_due(stop - index, before, stop)]
        if not due and stop == before:
            return []
        news = []
        if due:
            first = self._go_back(min(due))
            for _ in self._judge(first, before, source):
                pass
            news += self._tell(first, source)
        for index in self._judge(before, stop, source):
            news += self._tell(index, source)
        self.stop = stop
        return news

    def catch_up(self, stop: int, source: PaneSource, is_afresh: bool) -> list[IncidentRecord]:
        """Judge the panes before `stop`, which an earlier alarm has told of. Returns the news."""
        for _ in self._judge(self.stop, stop, source):
            pass
        self.stop = max(stop, self.stop)
        return self._tell(self.first, source, is_afresh)

    def forget_before(self, index: int) -> None:
        """Never go back to before this pane, as the source no longer has what that needs."""
        self.states = [x for x in self.states[:-1] if x.pane >= index] + self.states[-1:]

    def sums_of(
        self, indices: Sequence[int], panes: Iterable[Counts[Kind]], groups: Sequence[Label | None]
    ) -> Array:
        """Return some panes' stacked `Sums` in some groups, with what the alarm now expects.

        A group that is not followed has no cases.
        """
        judge, state, found = self.judge, self.states[-1], []
        readings, n_past = read_panes(judge.signals, panes), bisect.bisect_left(indices, self.first)
        past = state._replace(own_levels={}, accepted=())  # levels that hold only after the history
        size = panes_at_once(judge.signals, len(state.new_groups))
        for own, era in ((past, indices[:n_past]), (state, indices[n_past:])):
            for some in (era[start : start + size] for start in range(0, len(era), size)):
                sums, followed = judge.sums(own, judge.panes(some, [next(readings) for _ in some]))
                rows = np.array([followed.rows.get(key, -1) for key in groups], int)
                found.append(np.array(sums)[:, :, rows] * (rows >= 0)[:, None])
        return np.concatenate(found, axis=1)

    def _load(self, start: int, stop: int, source: PaneSource) -> None:
        """Have the cache hold the panes from `start` to before `stop` that have rows."""
        cache, wanted = self.cache, _between(source.steps(), max(start, self.first), stop)
        if not (missing := [index for index in wanted if index not in cache]):
            return
        if len(cache) >= 2 * _PANES_CACHED + len(self._screened):
            by_distance = sorted(cache, key=lambda index: max(start - index, index - stop))
            for index in by_distance[max(_PANES_CACHED, stop + 1 - start) :]:
                del cache[index]
        readings = read_steps(self.judge.signals, self.judge.kind, source, missing)
        found = {index: x for index, x in readings.items() if x.n_rows or x.n_skipped}
        cache.update(zip(found, self.judge.panes([*found], [*found.values()]), strict=True))

    def _go_back(self, index: int) -> int:
        """Take up the latest state before this pane, and return the first pane to judge again."""
        self.states = [x for x in self.states if x.pane < index] or self.states[:1]
        first = self.states[-1].pane + 1
        self._found = [x for x in self._found if x.pane < first]
        self._changed = frozenset(x for x in self._changed if x < min(first, index))
        return first

    def _screen(self, steps: Sequence[int], source: PaneSource) -> None:
        """Load as many of these panes as suit one batch, and find those that change nothing."""
        state, first = self.states[-1], steps[0]
        newest = self.cache.get(state.pane)
        # Until a pane has shown how many other groups there are, there may be very many.
        n_others = len(newest.others.places) if newest else MAX_GROUPS
        size = panes_at_once(self.judge.signals, n_others)
        last = steps[bisect.bisect_left(steps, first + size) - 1]
        self._screened = range(0)
        self._load(first - WINDOW, last + 1, source)
        self._screened, self._calm = range(first, last + 1), set()
        if first < last and not state.new_groups:
            self._calm = self.judge.find_calm(first, last, self.cache.get)

    def _judge(self, start: int, stop: int, source: PaneSource) -> Iterator[int]:
        """Judge the panes from `start` to before `stop`, and yield the index of each in turn."""
        steps = _between(source.steps(), start, stop)
        for place, index in enumerate(steps):
            if index not in self._screened:
                self._screen(steps[place:], source)
            state = self.states[-1]
            if state.is_plain and index in self._calm and index in self.cache:
                state = state.moved_to(index)
            else:
                panes = {} if state.is_plain else self._window(state.pane, source)
                panes |= self._window(index, source)
                if index not in panes:
                    continue
                state, records = self.judge.step(state, index, panes.get)
                if records:
                    self._found = [*self._found, *records][-RECORDS_KEPT:]
            self.states = [*self.states, state]
            if len(self.states) > _MOST_STATES:
                self._thin_states()
            yield index
        self._thin_states()

    def _window(self, last: int, source: PaneSource) -> dict[int, Pane]:
        """Return the panes of the window that ends with this one."""
        self._load(first := last + 1 - WINDOW, last + 1, source)
        return {x: self.cache[x] for x in range(first, last + 1) if x in self.cache}

    def _thin_states(self) -> None:
        """An earlier state stays if it is the last in a stretch about half as long as its age."""
        now, kept = self.states[-1].pane, self.states[:1]
        for earlier, later in itertools.pairwise(self.states[1:]):
            shift = ((now - earlier.pane) >> 2).bit_length()
            if later.pane >> shift > earlier.pane >> shift:
                kept.append(earlier)
        self.states = kept + self.states[1:][-1:]

    def _tell(
        self, first: int, source: PaneSource, is_afresh: bool = False
    ) -> list[IncidentRecord]:
        judge, state = self.judge, self.states[-1]

        def measure(record: IncidentRecord, index: int) -> IncidentRecord | None:
            panes = map(self._window(index, source).get, range(index + 1 - WINDOW, index + 1))
            window, groups = judge.sums(state, [*panes])
            is_followed = record.group in groups.rows and record.metric in judge.signals.metrics
            return judge.with_figures(record, window, index) if is_followed else None

        verdicts = Verdicts(state.pane, first < self.stop, self._found, state.open, measure)
        return self.messages.update(verdicts, first, is_afresh)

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
