"""Judging one pane after another. The verdict on a pane depends only on the panes up to it."""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.kind import Kind
from streammetrics.metrics.rates import divide
from streammetrics.monitor.calendars import DAY, WEEK, Calendar
from streammetrics.monitor.history.baseline import WINDOW, SeasonalBaseline, Seasons, Sums
from streammetrics.monitor.history.drops import DropTests, PaneEvidence, Signal
from streammetrics.monitor.history.groups import FollowedGroups
from streammetrics.monitor.history.incidents import OPENED, RESOLVED, WORSENED, IncidentRecord
from streammetrics.monitor.history.readings import OtherGroups, Reading
from streammetrics.monitor.history.signals import MAX_GROUPS, Signals
from streammetrics.state import State

_MIN_NEW_GROUP_ROWS = 30  # in the window, before a new group is followed
_MIN_OWN_PANES = 12  # A group's own level counts once it has rows in this many learned panes.
_MAX_DROPS_PER_PANE = 10  # Further ones wait for the next pane.


class Pane(NamedTuple):
    """What the alarm needs of one step of time."""

    sums: Array  # the `Sums` of all rows and of the history's groups
    others: OtherGroups
    n_rows: float


ReadPane = Callable[[int], Pane | None]


class OwnLevel(NamedTuple):
    """The panes from which a group learns a level that the history lacks."""

    n_panes: int
    sums: Array  # the `Sums` of each ratio, with what the history expected


class JudgeState(NamedTuple):
    """What the panes up to one leave for the next. It is replaced, and never changed."""

    pane: int
    open: tuple[IncidentRecord, ...] = ()  # with their latest figures
    recent: tuple[IncidentRecord, ...] = ()  # the transitions within the window
    level_since: int = 0  # the first pane after the latest change of level, while any is open
    level_sums: Array | None = None  # the `Sums` of the panes since then that left the window
    new_groups: tuple[Label, ...] = ()
    own_levels: Mapping[Label | None, OwnLevel] = MappingProxyType({})
    accepted: tuple[IncidentRecord, ...] = ()  # drops in which the history ended

    @property
    def is_plain(self) -> bool:
        """Whether it expects of every group just what the history does."""
        return not (self.open or self.new_groups or self.own_levels or self.accepted)

    def moved_to(self, index: int) -> "JudgeState":
        recent = self.recent and tuple(x for x in self.recent if x.pane > index - WINDOW)
        return JudgeState(index, self.open, recent, *self[3:])

    def stored(self) -> State:
        records = {x: [*map(list, getattr(self, x))] for x in ("open", "recent", "accepted")}
        own_levels = [[key, *level] for key, level in self.own_levels.items()]
        return (
            self._asdict() | records | {"new_groups": [*self.new_groups], "own_levels": own_levels}
        )

    @classmethod
    def restore(cls, state: State) -> "JudgeState":
        open_, recent, accepted = (
            tuple(IncidentRecord(*fields) for fields in state[name])
            for name in ("open", "recent", "accepted")
        )
        own_levels = {key: OwnLevel(*level) for key, *level in state["own_levels"]}
        level = state["level_since"], state["level_sums"]
        return cls(
            state["pane"], open_, recent, *level, (*state["new_groups"],), own_levels, accepted
        )


class Judge:
    """A baseline and the options of its tests. It keeps nothing of the panes that it judges."""

    def __init__(
        self,
        kind: Kind,
        calendar: Calendar,
        signals: Signals,
        baseline: SeasonalBaseline,
        min_drop: float,
        false_alarm_every: float,
    ) -> None:
        self.kind, self.calendar, self.signals, self.baseline = kind, calendar, signals, baseline
        self.min_drop, self.false_alarm_every = min_drop, false_alarm_every
        self._week = max(math.ceil(WEEK / calendar.step), WINDOW)  # in panes
        self._use_groups(())

    def _use_groups(self, new_groups: tuple[Label, ...]) -> None:
        """Make the tests for these new groups, each with the variance of its reference."""
        groups = FollowedGroups(self.signals.groups, new_groups, bool(self.kind.slicing))
        baseline = self.baseline
        rows = self._references = groups.references(baseline.levels[:, :, 0].mean(axis=0))
        baseline = baseline._replace(
            variance=baseline.variance[:, rows],
            usual_cases=baseline.usual_cases[:, rows],
            degrees_of_freedom=baseline.degrees_of_freedom[:, rows],
        )
        is_share = self.signals.are_shares(self.kind)
        rate = self.calendar.step / self.false_alarm_every
        self._tests = DropTests(
            baseline, self.signals, groups, is_share, self.min_drop, rate, self.calendar.step < DAY
        )
        self._groups = groups

    def panes(self, indices: Sequence[int], readings: Sequence[Reading]) -> list[Pane]:
        """Add what the baseline expects to the figures of some panes."""
        if not indices:
            return []
        losses, cases = np.stack([x.losses_and_cases for x in readings], axis=1)
        levels = self.baseline.levels_at(Seasons.of(self.calendar, np.array(indices)))
        sums = np.stack([losses, levels * cases, cases], axis=1)
        return [Pane(own, x.others, x.n_rows) for own, x in zip(sums, readings, strict=True)]

    def _usual_sums(self, state: JudgeState, panes: Sequence[Pane | None]) -> Array:
        """Return the stacked `Sums` of some panes. New groups expect what their references do."""
        if (new := state.new_groups) != self._groups.new:
            self._use_groups(new)
        n_known = self._groups.n_known
        sums = np.zeros((3, len(panes), len(self._groups.keys), self.signals.starts[-1]))
        for place, pane in enumerate(panes):
            if pane is not None:
                sums[:, place, :n_known] = pane.sums
                if new and pane.others.places:
                    found = pane.others.find(new)
                    sums[::2, place, n_known:] = pane.others.losses_and_cases[:, found]
        if new:
            _, expected, cases = sums[:, :, self._references[n_known:]]
            sums[1, :, n_known:] = divide(expected, cases, 0) * sums[2, :, n_known:]
        return sums

    def _with_own_levels(self, state: JudgeState, usual: Array) -> tuple[Array, Array | None]:
        """Return sums that expect the groups' own levels, and the cases behind those by signal."""
        levels = {key: x.sums for key, x in state.own_levels.items() if x.n_panes >= _MIN_OWN_PANES}
        if not levels:
            return usual, None
        rows = [self._groups.rows[key] for key in levels]
        own, sums = Sums(*np.stack([*levels.values()], axis=1)), usual.copy()
        sums[1][:, rows] *= (own.observed + 1) / (own.expected + 1)
        for row in sorted({self._signal(x).row for x in state.accepted}):
            # A wider group expects as much of an accepted drop as it has rows of it at the time.
            around = self._groups.relatives(row).is_around
            raised = usual[1][:, around] + (sums[1] - usual[1])[:, [row]]
            sums[1][:, around] = np.maximum(sums[1][:, around], raised)
        learned_cases = np.full(self._tests.baseline.variance.shape[1:], np.inf)
        learned_cases[rows] = own.by_signal(self.signals.starts).cases
        return sums, learned_cases

    def _signal(self, record: IncidentRecord) -> Signal:
        return Signal(self._groups.rows[record.group], self.signals.metrics.index(record.metric))

    def _overlaps(self, record: IncidentRecord) -> Array:
        return self._groups.relatives(self._groups.rows[record.group]).overlaps

    def sums(self, state: JudgeState, panes: Sequence[Pane | None]) -> tuple[Sums, FollowedGroups]:
        """Return what some panes hold and what the alarm expects of them, and the rows' groups."""
        return Sums(*self._with_own_levels(state, self._usual_sums(state, panes))[0]), self._groups

    def z_scores(self, state: JudgeState, panes: Sequence[Pane], record: IncidentRecord) -> Array:
        """Return how far each pane's loss in a record's signal lies above the expected one."""
        sums = self.sums(state, panes)[0].by_signal(self.signals.starts)
        z_scores = self._tests.baseline.z_scores(0, sums, self._tests.is_share)
        return z_scores[:, *self._signal(record)]

    def find_calm(self, first: int, last: int, read: ReadPane) -> set[int]:
        """Return the panes from `first` to `last` that leave a state as it is, if it `is_plain`."""
        panes = [*map(read, range(first + 1 - WINDOW, last + 1))]
        usual = Sums(*self._usual_sums(JudgeState(first), panes))
        is_suspect = self._tests.suspect_windows(usual)
        has_others = np.array([bool(x and x.others.places) for x in panes[WINDOW - 1 :]])
        return {*(first + np.flatnonzero(~(is_suspect | has_others))).tolist()}

    def step(
        self, state: JudgeState, index: int, read: ReadPane
    ) -> tuple[JudgeState, list[IncidentRecord]]:
        """Judge a pane that is later than those so far. Returns the new state and transitions."""
        state = self._let_panes_leave(state, index, read)
        panes = [read(x) for x in range(index + 1 - WINDOW, index + 1)]
        state = self._admit_groups(state, panes)
        usual = self._usual_sums(state, panes)
        state = self._end_accepted_drops(state, Sums(*usual))
        sums, learned_cases = self._with_own_levels(state, usual)
        window, n_before = Sums(*sums), len(state.recent)
        for record in state.open:
            state = self._test_recovery(state, record, self._evidence(state, window, learned_cases))
        for _ in range(_MAX_DROPS_PER_PANE):
            if not (drop := self._tests.find_drop(self._evidence(state, window, learned_cases))):
                break
            state = self._note_drop(state, *drop, window)
        return state, list(state.recent[n_before:])

    def _let_panes_leave(self, state: JudgeState, index: int, read: ReadPane) -> JudgeState:
        """Add the panes that leave the window to the level of the incidents, and to own levels."""
        if state.open or state.new_groups or state.own_levels:
            for leaving in range(state.pane + 1 - WINDOW, min(state.pane, index - WINDOW) + 1):
                if (pane := read(leaving)) is None:
                    continue
                usual = self._usual_sums(state, [pane])
                if state.open and leaving >= state.level_since:
                    sums = self._with_own_levels(state, usual)[0][:, 0]
                    total = sums if state.level_sums is None else sums + state.level_sums
                    state = state._replace(level_sums=total)
                state = self._learn_own_levels(state, usual[:, 0])
        return state.moved_to(index)

    def _learn_own_levels(self, state: JudgeState, usual: Array) -> JudgeState:
        """Learn from a pane, in the groups that had no incident and have under two weeks."""
        is_usable = usual[2].any(axis=1)
        for record in (*state.open, *state.recent):
            is_usable &= ~self._overlaps(record)
        levels = dict(state.own_levels)
        for key in dict.fromkeys([*levels, *state.new_groups]):
            n_panes, sums = levels.get(key, (0, 0))
            if is_usable[row := self._groups.rows[key]] and n_panes < 2 * self._week:
                levels[key] = OwnLevel(n_panes + 1, sums + usual[:, row])
        return state._replace(own_levels=levels)

    def _admit_groups(self, state: JudgeState, panes: list[Pane | None]) -> JudgeState:
        """Follow the groups that have become large enough. Absent ones make room if need be."""
        if not (newest := panes[-1]) or not newest.others.places:
            return state
        candidates = tuple(newest.others.places.keys() - state.new_groups)
        sizes = np.sum([x.others.n_rows[x.others.find(candidates)] for x in panes if x], axis=0)
        least = max(_MIN_NEW_GROUP_ROWS, sum(x.n_rows for x in panes if x) / MAX_GROUPS)
        ranked = sorted(
            (-sizes[place], candidates[place]) for place in np.flatnonzero(sizes >= least).tolist()
        )
        large = [key for _, key in ranked]
        if not large:
            return state
        kept = state.new_groups
        if len(kept) + len(large) > MAX_GROUPS:
            needed = {x.group for x in (*state.open, *state.recent, *state.accepted)}
            needed.update(*(x.others.places for x in panes if x))
            kept = tuple(key for key in kept if key in needed)
        new_groups, level_sums = (*kept, *large)[:MAX_GROUPS], state.level_sums
        gone, n_known = {*state.new_groups} - {*kept}, self._groups.n_known
        if level_sums is not None:
            is_kept = [*[True] * n_known, *(key not in gone for key in state.new_groups)]
            added = len(new_groups) - len(kept)
            level_sums = np.pad(level_sums[:, is_kept], [(0, 0), (0, added), (0, 0)])
        own_levels = {key: x for key, x in state.own_levels.items() if key not in gone}
        return state._replace(new_groups=new_groups, level_sums=level_sums, own_levels=own_levels)

    def _evidence(
        self, state: JudgeState, window: Sums, learned_cases: Array | None
    ) -> PaneEvidence:
        n_usable = np.full(len(self._groups.keys), WINDOW)
        for record in state.recent:
            # A recovery may leave a part of its group broken, which its panes then show at once.
            n_later = state.pane - record.pane + record.n_panes * (record.state == RESOLVED)
            n_usable = np.minimum(n_usable, np.where(self._overlaps(record), n_later, WINDOW))
        level = None
        if state.open:
            total = np.array(window.last(state.pane + 1 - state.level_since).total())
            level = Sums(*(total if state.level_sums is None else total + state.level_sums))
        return PaneEvidence(
            window, n_usable, learned_cases, [*map(self._signal, state.open)], level
        )

    def _note_drop(
        self, state: JudgeState, signal: Signal, n_panes: int, window: Sums
    ) -> JudgeState:
        group, metric = self._groups.keys[signal.row], self.signals.metrics[signal.metric]
        first = state.pane + 1 - n_panes
        record = IncidentRecord(OPENED, group, metric, 0, 0, first, state.pane, first, n_panes)
        for earlier in state.open:
            if earlier.signal == record.signal:
                record = record._replace(state=WORSENED, since=earlier.since)
        return self._note(state, self.with_figures(record, window, state.pane))

    def _note(self, state: JudgeState, record: IncidentRecord) -> JudgeState:
        """Add a transition, which begins a new level."""
        unresolved = {x.signal: x for x in (*state.open, record)}
        if record.state == RESOLVED:
            del unresolved[record.signal]
        return state._replace(
            open=(*unresolved.values(),),
            recent=(*state.recent, record),
            level_since=max(record.level_since, state.level_since)
            if state.open
            else record.level_since,
            level_sums=None,
        )

    def _test_recovery(
        self, state: JudgeState, record: IncidentRecord, evidence: PaneEvidence
    ) -> JudgeState:
        """Resolve an open incident, or else bring its figures up to date."""
        index, window = state.pane, evidence.panes
        own = [index - x.pane for x in state.recent if x.signal == record.signal]
        n_at_level = index + 1 - record.level_since
        signal = self._signal(record)
        if n_panes := self._tests.find_recovery(evidence, signal, min([WINDOW, *own]), n_at_level):
            record = record._replace(
                state=RESOLVED, level_since=index + 1 - n_panes, n_panes=n_panes
            )
            return self._note(state, self.with_figures(record, window, index))
        if window.cases[-1, signal.row].any():
            latest = self.with_figures(record, window, index)
            return state._replace(open=tuple(latest if x is record else x for x in state.open))
        if signal.row and index - record.pane >= self._week:  # as when a version is rolled back
            return self._note(state, record._replace(state=RESOLVED, pane=index, level_since=index))
        return state

    def with_figures(self, record: IncidentRecord, window: Sums, index: int) -> IncidentRecord:
        """Give a record its signal's figures up to pane `index`, if the signal has any cases."""
        row, metric = self._signal(record)
        total = Sums(*(x[-record.n_panes :, row] for x in window)).total()
        value, expected, cases = (float(x[metric]) for x in total.by_signal(self.signals.starts))
        record = record._replace(expected=expected, value=value) if cases else record
        return record._replace(pane=index)

    def start_after(self, last: int, n_panes: int, read: ReadPane, accepts: bool) -> JudgeState:
        """Return the state in which judging begins, after the last `n_panes` of the history.

        Those panes show the groups that were too new for a baseline, and any drop that is still
        going on. If the alarm `accepts` such a drop, its level is the usual one until it ends.
        """
        state = JudgeState(last - n_panes)
        for index in range(last + 1 - n_panes, last + 1):
            if read(index) is not None:
                state, _ = self.step(state, index, read)
        accepted = state.open if accepts else ()
        levels = dict(self._let_panes_leave(state, last + WINDOW, read).own_levels)
        for record in sorted(accepted, key=lambda x: x.level_since):
            panes = [read(index) for index in range(record.level_since, last + 1)]
            total = self._usual_sums(state, panes).sum(axis=1)
            for row in np.flatnonzero(self._overlaps(record)).tolist():
                levels[self._groups.keys[row]] = OwnLevel(_MIN_OWN_PANES, total[:, row])
        return JudgeState(last, new_groups=state.new_groups, own_levels=levels, accepted=accepted)

    def _end_accepted_drops(self, state: JudgeState, usual: Sums) -> JudgeState:
        """Expect the old level again where an accepted drop has recovered."""
        for record in state.accepted:
            evidence = PaneEvidence(usual, np.zeros(0), None, (), None)
            if self._tests.find_recovery(evidence, self._signal(record), WINDOW, WINDOW):
                others = tuple(x for x in state.accepted if x is not record)
                has_ended = self._overlaps(record).copy()
                for other in others:
                    has_ended &= ~self._overlaps(other)
                rows = self._groups.rows
                levels = {key: x for key, x in state.own_levels.items() if not has_ended[rows[key]]}
                state = state._replace(accepted=others, own_levels=levels)
        return state
