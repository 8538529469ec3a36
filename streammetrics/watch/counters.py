"""Pass rows to all that counts them: the tracks, the alarm of a reference, and a challenger."""

import contextlib
import copy
import functools
from collections.abc import Callable

import numpy as np

from streammetrics.accumulators.estimate import EstimateKind
from streammetrics.arrays import Array, Label
from streammetrics.core.kind import Role
from streammetrics.errors import RowError, renumbered, warn
from streammetrics.monitor.alarm import Alert, DropAlarm
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.challenger import Challenger
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows, SetAside
from streammetrics.watch.track import Track

_DISAGREEMENT = 0.01  # which the rounding of logged scores may explain


class Counters:
    """A row goes to all that measure it, or to none. `reference` is the alarm as it first was."""

    def __init__(self, plan: WatchPlan, saved: State, reference: DropAlarm | None) -> None:
        self._plan = plan
        states: dict[str, State] = saved.get("tracks", {})
        if "history" in states.get("measured", ()) and plan.history is None:
            raise ValueError(
                "The checkpoint has steps that are not in its --history yet. Give that."
            )
        self.tracks = {name: Track(plan, name, states.get(name, {})) for name in plan.models}
        self.main, self.estimated = self.tracks["measured"], self.tracks.get("estimated")
        self._measured = [x for x in self.tracks.values() if x is not self.estimated]
        self.drops = _resume_alarm(saved.get("alarm"), reference, plan.drops)
        self.challenger = None
        self._n_challengers: int = saved.get("contest", 0)  # the number of the latest challenger
        if plan.fields.against or plan.fields.challenger_where:
            self.challenger = Challenger(plan, saved.get("challenger"), self._n_challengers)
            self._n_challengers = self.challenger.number
        self._n_lines: int = saved.get("n_lines", 0)

    def add_pairing_keys(self, rows: EventRows) -> EventRows:
        """Give new predictions the columns by which a challenger's answers are paired with them."""
        more = {
            CHALLENGER_NUMBER: np.full(rows.size, self.challenger.number if self.challenger else 0)
        }
        if self.challenger and KEY not in rows.columns:
            more[KEY] = np.arange(self._n_lines, self._n_lines + rows.size)
            self._n_lines += rows.size
        return rows._replace(columns=rows.columns | more)

    def keep_valid(self, rows: EventRows, role: Role, set_aside: SetAside) -> EventRows:
        """Return the rows that no track will refuse later, when they are joined or estimated."""
        tracks = [x for x in self.tracks.values() if self._plan.rules or x is self.estimated]

        def validate(some: EventRows, _: Array) -> None:
            for track in tracks:
                track.validate(some, role)

        return rows.take(rows.try_all(validate, set_aside)) if tracks else rows

    def validate_default(self, label: Label) -> None:
        row = EventRows({self._plan.fields.truth_key: [label]}, np.zeros(1), np.zeros(1, int))
        try:
            for track in self._measured:
                track.validate(row, Role.TRUTH)
        except RowError as error:
            raise ValueError(f"--default-truth does not fit the labels. {error.remedy}") from None

    def estimate(self, rows: EventRows, set_aside: SetAside) -> None:
        """Count new predictions."""
        if (track := self.estimated) is None:
            return

        def count(some: EventRows, _: Array, undo: Undo) -> None:
            scores, kind = track.count(some, undo).columns[0], track.kind
            if "scores" in self.tracks and scores.width is None and isinstance(kind, EstimateKind):
                logged = self.main.answers(some).equals(kind.pos_label)
                if np.mean(logged != kind.predicts(scores.numbers())) > _DISAGREEMENT:
                    warn(
                        "The logged predictions are not those that the estimate's threshold gives. "
                        "Pass the deployed one as --threshold."
                    )

        _count_atomically([track], rows, count, set_aside)

    def measure(self, rows: EventRows, set_aside: SetAside) -> list[Alert]:
        """Count pairs. Returns the new alerts."""
        alerts: list[Alert] = []

        def count(some: EventRows, _: Array, undo: Undo) -> None:
            batch, *_others = [track.count(some, undo) for track in self._measured]
            if self.drops is not None:
                # Truths often come sorted by label, which the alarm would take for a drop.
                order = np.argsort(some.times, kind="stable") if self._plan.rules else slice(None)
                batch = batch._replace(times=None) if self.main.sink.clocked else batch
                with renumbered(np.arange(some.size)[order]):
                    alerts.extend(self.drops._sink.check(batch.take(order), undo))

        self._compare(rows, None, _count_atomically(self._measured, rows, count, set_aside))
        return alerts

    def correct(self, old: EventRows, new: EventRows, set_aside: SetAside) -> None:
        def count(some: EventRows, numbers: Array, undo: Undo) -> None:
            for track in self._measured:
                track.correct(old.take(numbers), some, undo)

        self._compare(new, old, _count_atomically(self._measured, new, count, set_aside))

    def _compare(self, rows: EventRows, old: EventRows | None, is_good: Array) -> None:
        """A challenger's fault takes no row from the champion's figures."""
        if (challenger := self.challenger) is None:
            return

        def enter(
            sides: list[int], before: EventRows | None, some: EventRows, numbers: Array
        ) -> None:
            challenger.count(sides, some, before and before.take(numbers))

        def set_aside(*_: object) -> None:
            warn(f"Some answers of {challenger.name} are no good, and are not compared.")

        for is_compared, sides in challenger.assign_sides(rows):
            before = old and old.take(is_compared & is_good)
            rows.take(is_compared & is_good).try_all(
                functools.partial(enter, sides, before), set_aside
            )

    def state(self) -> State:
        return {
            "tracks": {name: track.state() for name, track in self.tracks.items()},
            "alarm": self.drops,
            "challenger": self.challenger and self.challenger.state(),
            "contest": self._n_challengers,
            "n_lines": self._n_lines,
        }


def _count_atomically(
    tracks: list[Track],
    rows: EventRows,
    count: Callable[[EventRows, Array, Undo], None],
    set_aside: SetAside,
) -> Array:
    """Count the champion's rows that all these tracks take. Returns those not refused."""
    is_good = np.array(rows.columns[IS_CHALLENGER], bool)
    (mine,) = (~is_good).nonzero()

    def attempt(some: EventRows, numbers: Array) -> None:
        with contextlib.ExitStack() as held:
            for sink in (sink for track in tracks for sink in track.sinks()):
                held.enter_context(sink.lock)
            count(some, mine[numbers], held.enter_context(Undo()))

    is_good[mine] = rows.take(mine).try_all(attempt, set_aside)
    return is_good


def _resume_alarm(
    saved: DropAlarm | None, was: DropAlarm | None, new: DropAlarm | None
) -> DropAlarm | None:
    """Return the saved alarm with the new limit, if its reference is the same, or a new one."""
    if saved is not None and was is not None and new is not None:
        for alarm in (saved, was):
            alarm._sink.detectors.threshold = new._sink.detectors.threshold
        if was == new:
            return saved
    return new and copy.deepcopy(new)
