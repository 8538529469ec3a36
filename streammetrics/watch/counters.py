"""Pass rows to all that counts them: the tracks, the alarm of a reference, and a challenger."""

import contextlib
import copy
import functools
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from streammetrics.accumulators.base import like
from streammetrics.accumulators.single import Accumulator
from streammetrics.advice import SKIP_MISSING
from streammetrics.arrays import Array, Label
from streammetrics.combining.policies import widen_policy
from streammetrics.core.kind import Role
from streammetrics.core.recorder import Recorder
from streammetrics.core.sink import Sink
from streammetrics.errors import RowError, renumbered, warn
from streammetrics.monitor.alarm import Alert, DropAlarm
from streammetrics.monitor.history.incidents import Incident
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.census import Census
from streammetrics.watch.challenger import Challenger
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows, SetAside
from streammetrics.watch.sample import VOTING_ROWS, Count, FirstRows
from streammetrics.watch.track import Track


class Counters:
    """A row goes to all that measure it, or to none. `reference` is the alarm as it first was."""

    def __init__(
        self,
        plan: WatchPlan,
        database: sqlite3.Connection,
        saved: State,
        reference: DropAlarm | None,
    ) -> None:
        self._plan = plan
        states: dict[str, State] = saved.get("tracks", {})
        if "history" in states.get("measured", ()) and plan.history is None:
            raise ValueError(
                "The checkpoint has steps that are not in its --history yet. Give that."
            )
        self.tracks = {name: Track(plan, name, states.get(name, {})) for name in plan.models}
        self.main, self.estimated = self.tracks["measured"], self.tracks.get("estimated")
        self._measured = [x for x in self.tracks.values() if x is not self.estimated]
        self.trainers = [track.trainer for track in self.tracks.values() if track.trainer]
        self.census = Census(plan, self.main, database, saved.get("census", {}))
        for track in self._measured:
            if track.trainer is not None:
                track.trainer.read_through(functools.partial(self.census.step_of, track))
        self.drops = _resume_alarm(saved.get("alarm"), reference, plan.drops)
        self.challenger = None
        self._n_challengers: int = saved.get("contest", 0)  # the number of the latest challenger
        if plan.has_challenger:
            self.challenger = Challenger(plan, saved.get("challenger"), self._n_challengers)
            self._n_challengers = self.challenger.number
        self._n_lines: int = saved.get("n_lines", 0)
        self._samples = self._resume_samples(saved)
        self._answer_types = Counter[type]()  # of the latest predictions
        self._n_withdrawn = 0
        self.are_drops_paused = False  # since the truths are a biased sample

    def _resume_samples(self, saved: State) -> dict[str, FirstRows]:
        """Return the first rows of each track whose form neither rows nor a reference settled."""
        samples = {}
        for name in self.tracks.keys() & {"measured", "estimated"} if self.drops is None else ():
            stored, history = saved.get("samples", {}).get(name, {}), self.tracks[name].history
            is_empty = not self.tracks[name].sink.model.counts.n_seen()
            if (stored or is_empty) and not (history and history.has_past):
                samples[name] = FirstRows(self._plan.fields, stored)
        return samples

    def add_pairing_keys(self, rows: EventRows) -> EventRows:
        """Give new predictions the columns by which a challenger's answers are paired with them."""
        numbers = self.challenger.enter(rows) if self.challenger else np.zeros(rows.size, int)
        more = {CHALLENGER_NUMBER: numbers}
        if self.challenger and KEY not in rows.columns:
            more[KEY] = np.arange(self._n_lines, self._n_lines + rows.size)
            self._n_lines += rows.size
        return rows._replace(columns=rows.columns | more)

    def keep_valid(self, rows: EventRows, role: Role, set_aside: SetAside) -> EventRows:
        """Return the rows that no track will refuse later, when they are joined or estimated."""
        tracks = [x for x in self.tracks.values() if self._plan.rules or x is self.estimated]
        if not tracks or not rows.size:
            return rows
        is_settled = "measured" not in self._samples
        likely = None if is_settled else self._likely_type(rows, role)

        def validate(some: EventRows, _: Array) -> None:
            for track in tracks:

                def check(kept: Array, track: Track = track) -> None:
                    track.validate(some.take(kept), role, is_settled, likely)

                if role is Role.TRUTH:
                    check(np.arange(some.size))
                else:
                    self._pass_over_gaps(track, some, check)

        return rows.take(rows.try_all(validate, set_aside))

    def _likely_type(self, rows: EventRows, role: Role) -> type | None:
        """Return the type of most of these truths. Predictions may be bad, and only break a tie."""
        types = self.main.label_types(rows, role)
        if role is Role.PREDICTION:
            self._answer_types = types or self._answer_types
            return None
        return max(types, key=lambda x: (types[x], self._answer_types[x]), default=None)

    def validate_default(self, label: Label) -> None:
        row = EventRows({self._plan.fields.truth_key: [label]}, np.zeros(1), np.zeros(1, int))
        likely = next(iter(self._answer_types)) if len(self._answer_types) == 1 else None
        is_settled = "measured" not in self._samples
        try:
            for track in self._measured:
                track.validate(row, Role.TRUTH, is_settled, None if is_settled else likely)
        except RowError as error:
            raise ValueError(f"--default-truth does not fit the labels. {error.remedy}") from None

    def _pass_over_gaps(
        self, track: Track, rows: EventRows, attempt: Callable[[Array], object]
    ) -> None:
        """Give `attempt` the numbers of rows. Scores do without those that need none."""
        kept, missing = np.arange(rows.size), self._plan.missing
        while len(kept):
            try:
                with renumbered(kept):
                    attempt(kept)
                return
            except RowError as error:
                if track is self.main or missing == "raise" or error.remedy != SKIP_MISSING:
                    raise
                gaps = error.rows
                if missing == "wrong" and not (is_miss := self._lacks_answer(rows, gaps)).all():
                    error.rows = gaps[~is_miss]
                    raise
                kept = np.setdiff1d(kept, gaps)

    def _lacks_answer(self, rows: EventRows, numbers: Array) -> Array:
        with renumbered(numbers):
            return self.main.lacks_answer(rows.take(numbers))

    def _count_in(
        self, tracks: list[Track], rows: EventRows, count: Callable[[Track, Array], object]
    ) -> None:
        for track in tracks:
            self._pass_over_gaps(track, rows, lambda kept, track=track: count(track, kept))  # type: ignore[misc]

    def estimate(self, rows: EventRows, set_aside: SetAside) -> None:
        """Count new predictions."""
        if (track := self.estimated) is None:
            return

        def count(some: EventRows, _: Array, undo: Undo) -> None:
            self._pass_over_gaps(track, some, lambda kept: track.count(some.take(kept), undo))

        def count_all(some: EventRows, set_aside: SetAside) -> Array:
            return _count_atomically(track.sinks(), some, count, set_aside)

        self._count_by_majority("estimated", rows, count_all, set_aside)

    def measure(self, rows: EventRows, set_aside: SetAside) -> list[Alert]:
        """Count pairs. Returns the new alerts."""
        alerts: list[Alert] = []

        def count(some: EventRows, _: Array, undo: Undo) -> None:
            batch = self.main.count(some, undo)
            self._count_in(self._measured[1:], some, lambda x, kept: x.count(some.take(kept), undo))
            if self.drops is not None:
                # Truths often come sorted by label, which the alarm would take for a drop.
                order = np.argsort(some.times, kind="stable") if self._plan.rules else slice(None)
                batch = batch._replace(times=None) if self.main.sink.clocked else batch
                with renumbered(np.arange(some.size)[order]):
                    alerts.extend(self.drops._sink.check(batch.take(order), undo))

        def count_all(some: EventRows, set_aside: SetAside) -> Array:
            is_good = _count_atomically(self._sinks(), some, count, set_aside)
            if self.challenger is not None:  # whose faults take no row from the champion
                self.challenger.compare(some, None, is_good)
            return is_good

        self._n_withdrawn += self._count_by_majority("measured", rows, count_all, set_aside)
        return alerts

    @contextlib.contextmanager
    def guard_drops(self, raised: list[Alert | Incident]) -> Iterator[None]:
        """Take back what the reference's alarm makes of a micro-batch, if its truths are biased."""
        if self.drops is None:
            yield
            return
        sink = self.drops._sink
        before = copy.deepcopy(sink.progress())
        yield
        self.are_drops_paused = self.census.audit_of_window() is not None
        if self.are_drops_paused:
            sink.resume(before)
            raised[:] = [x for x in raised if not isinstance(x, Alert)]

    def take_withdrawn(self) -> int:
        """Return by how many the pairs that count have become fewer since the last call.

        No line is reported for these: they were counted, or set aside, before the majority changed.
        """
        n_withdrawn, self._n_withdrawn = self._n_withdrawn, 0
        return n_withdrawn

    def _sinks(self) -> list[Sink]:
        return [sink for track in self._measured for sink in track.sinks()]

    def correct(self, old: EventRows, new: EventRows, set_aside: SetAside) -> None:
        """Give pairs other truths."""
        if (sample := self._samples.get("measured")) is not None:
            sample.correct(new)
            self.measure(new.take(np.zeros(0, int)), set_aside)
            return

        def count(some: EventRows, numbers: Array, undo: Undo) -> None:
            def correct(track: Track, kept: Array) -> None:
                track.correct(old.take(numbers[kept]), some.take(kept), undo)

            self._count_in(self._measured, some, correct)

        is_good = _count_atomically(self._sinks(), new, count, set_aside)
        if self.challenger is not None:
            self.challenger.compare(new, old, is_good)

    def take_back(self, pairs: EventRows | None, predictions: EventRows | None) -> int:
        """Take back counted pairs, and the estimates of predictions. Returns the pairs' number.

        A row that was refused when it came is refused here too, and changes nothing.
        """
        refused: list[Array] = []
        if pairs is not None and pairs.size:
            self._samples.pop("measured", None)  # or a recount would bring the rows back
            self.correct(pairs, pairs.voided(), lambda places, _: refused.append(places))
        if predictions is not None and (track := self.estimated) is not None:
            self._samples.pop("estimated", None)

            def remove(some: EventRows, _: Array, undo: Undo) -> None:
                def attempt(kept: Array) -> None:
                    track.correct(some.take(kept), some.take(kept).voided(), undo)

                self._pass_over_gaps(track, some, attempt)

            _count_atomically(track.sinks(), predictions, remove, lambda *_: None)
        return 0 if pairs is None else pairs.size - sum(map(len, refused))

    def _count_by_majority(
        self, name: str, rows: EventRows, count: Count, set_aside: SetAside
    ) -> int:
        """Count rows. Returns by how many the earlier rows that count have become fewer."""
        if (sample := self._samples.get(name)) is None:
            count(rows, set_aside)
            return 0
        tracks = self._measured if name == "measured" else [self.tracks[name]]
        voters = rows.take(np.arange(min(rows.size, VOTING_ROWS)))
        earlier, was_counted = sample.rows(), sample.is_counted
        sample.extend(voters)
        fits, new_fits = np.split(sample.vote(self._rehearsal(tracks)), [earlier.size])
        is_counted = was_counted
        if sample.is_corrected or (fits != was_counted).any():
            for track in tracks:
                track.clear()
            if self.challenger is not None and name == "measured":
                self.challenger.clear()
            is_counted, sample.is_corrected = fits, False
            is_counted[fits] = count(earlier.take(fits), lambda *_: None)
            if (is_counted != was_counted).any():
                warn(
                    "Most events differ from the first in their labels, scores or groups. Those so "
                    "far were counted again, and only the odd ones are set aside."
                )
        # The others come second, and so are refused in the words that any later one would be.
        is_good = np.zeros(voters.size, bool)
        for mask in (new_fits, ~new_fits):
            is_good[mask] = count(voters.take(mask), set_aside)
        count(rows.take(np.arange(voters.size, rows.size)), set_aside)
        sample.is_counted = np.concatenate([is_counted, is_good])
        if sample.is_full:
            del self._samples[name]
        return int(was_counted.sum() - is_counted.sum())

    def _rehearsal(self, tracks: list[Track]) -> Count:
        """Return a function that counts as these tracks would if empty, but leaves them alone."""
        scratch = {track: Recorder(track.kind) for track in tracks}

        def count(some: EventRows, _: Array, undo: Undo) -> None:
            self._count_in(
                tracks, some, lambda x, kept: scratch[x].feed(x.batch(some.take(kept)), undo)
            )

        return lambda rows, set_aside: _count_atomically([], rows, count, set_aside)

    def state(self) -> State:
        return {
            "tracks": {name: track.state() for name, track in self.tracks.items()},
            "census": self.census.state(),
            "alarm": self.drops,
            "challenger": self.challenger and self.challenger.state(),
            "contest": self._n_challengers,
            "n_lines": self._n_lines,
            "samples": {name: sample.state() for name, sample in self._samples.items()},
        }


def _count_atomically(
    sinks: list[Sink],
    rows: EventRows,
    count: Callable[[EventRows, Array, Undo], None],
    set_aside: SetAside,
) -> Array:
    """Count the champion's rows that all these sinks take. Returns those not refused."""
    is_good = np.array(rows.columns[IS_CHALLENGER], bool)
    (mine,) = (~is_good).nonzero()

    def attempt(some: EventRows, numbers: Array) -> None:
        with contextlib.ExitStack() as held:
            for sink in sinks:
                held.enter_context(sink.lock)
            count(some, mine[numbers], held.enter_context(Undo()))

    is_good[mine] = rows.take(mine).try_all(attempt, set_aside)
    return is_good


def _resume_alarm(
    saved: DropAlarm | None, was: DropAlarm | None, new: DropAlarm | None
) -> DropAlarm | None:
    """Return the saved alarm with the new settings, if its reference is the same, or a new one."""
    alarm = new and copy.deepcopy(new)
    if saved is not None and was is not None and alarm is not None:
        old, sink = saved._sink, alarm._sink
        reference = widen_policy(like(Accumulator(), was._sink.model.copy()), sink.kind.missing)
        if DropAlarm(reference, sink.detectors.threshold) == new:
            old.detectors.threshold = sink.detectors.threshold
            sink.resume(old.progress())
    return alarm
