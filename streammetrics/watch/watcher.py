"""Turns of lines to counts, incidents and a checkpoint."""

import contextlib
import copy
import functools
import itertools
import math
import time as clock
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from streammetrics.accumulators.kinds.estimate import EstimateKind
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Role
from streammetrics.errors import RowError, renumbered, show, warn
from streammetrics.files import filtering
from streammetrics.files.checkpoint import Checkpoint
from streammetrics.locks import Locked
from streammetrics.monitor.alarm import Alert, DropAlarm, drops_of
from streammetrics.monitor.calendars import HOUR
from streammetrics.monitor.history.incidents import Incident
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.challenger import Challenger
from streammetrics.watch.events import NO_EVENTS, Faults, Reader
from streammetrics.watch.join.joiner import Joiner
from streammetrics.watch.join.pairing import Outcome
from streammetrics.watch.plan import Plan
from streammetrics.watch.rows import CONTEST, IS_RIVAL, KEY, Rows, sifted
from streammetrics.watch.sources.stream import Turn
from streammetrics.watch.store import Store
from streammetrics.watch.track import Track

News = list[Alert | Incident]
_MANY = 1000  # events, before a name that none of them has gets a warning
_DISAGREEMENT = 0.01  # which the rounding of logged scores may explain


class Watcher(Locked):
    """Only one thread feeds it. Others read it under its lock, and copy what takes them long."""

    rank: ClassVar[int] = 3

    def __init__(self, plan: Plan, store: Store) -> None:
        super().__init__()
        self.plan, self._store = plan, store
        saved = store.found.counts or {}
        tracks: dict[str, State] = saved.get("tracks", {})
        if "history" in tracks.get("measured", ()) and plan.history is None:
            raise ValueError(
                f"{store.path} has steps that are not in its --history yet. Give that."
            )
        if "sink" in saved:
            tracks["measured"] = tracks.get("measured", {}) | {"window": saved["sink"]}
        self.tracks = {name: Track(plan, name, tracks.get(name, {})) for name in plan.models}
        self._estimated = self.tracks.get("estimated")
        self._measured = [x for x in self.tracks.values() if x is not self._estimated]
        self.drops = _continued(saved.get("alarm"), store.found.job.get("reference"), plan.drops)
        self.reader = Reader(plan, saved.get("filtered", {}))
        self.joiner = self.challenger = None
        if plan.rules and store.database:
            self.joiner = Joiner(plan, store.database, saved.get("join", {}))
        self._contest: int = saved.get("contest", 0)  # the number of the latest challenger
        if plan.fields.against or plan.fields.rival:
            self.challenger = Challenger(plan, saved.get("challenger"), self._contest)
            self._contest = self.challenger.number
        self.n_malformed: int = saved.get("n_malformed", 0)
        self._n_lines: int = saved.get("n_lines", 0)
        now = saved.get("now")
        self.now: float = self._measured[0].sink.latest if now is None else now  # of all events
        self.reader.has_json = self.now > -math.inf or bool(saved.get("join"))
        self._news: News = [
            x for t in self.tracks.values() if t.sentry for x in t.sentry.catch_up()
        ]
        self._faults, self._has_checked = Faults({}), False
        # Steps close only at such moments of event time, so a replay judges what a live run would.
        waits = plan.rules is not None or plan.judge_after is not None
        self._tick = (
            min(plan.calendar.step / (4 if waits else 1), HOUR) if plan.history else math.inf
        )

    def feed(self, turn: Turn) -> tuple[News, dict[int, str]]:
        """Returns what the alarms raised, and what was wrong with the lines at which places."""
        faults = self._faults = Faults(self.plan.fields.by_argument())
        found = [self.reader.read(part, faults) for part in turn.parts]
        predictions, truths = (
            next(filter(None, side), None) for side in zip((None, None), *found, strict=True)
        )
        with self.lock:
            predictions = predictions and self._vetted(self._numbered(predictions), Role.PREDICTION)
            if self.joiner is not None and turn.parts:
                self._join(self.joiner, predictions, truths and self._vetted(truths, Role.TRUTH))
            elif predictions is not None:
                self._count_whole(predictions)
            elif self.plan.fields.time is None and self.now > -math.inf and not self.plan.is_plain:
                self._advance(clock.time())
            self.n_malformed += len(faults)
            self._check_names(is_last=False)
        news, self._news = self._news, []
        return news, faults

    def _numbered(self, rows: Rows) -> Rows:
        more = {CONTEST: np.full(rows.size, self.challenger.number if self.challenger else 0)}
        if self.challenger and KEY not in rows.columns:
            more[KEY] = np.arange(self._n_lines, self._n_lines + rows.size)
            self._n_lines += rows.size
        return rows._replace(columns=rows.columns | more)

    def _vetted(self, rows: Rows, role: Role) -> Rows:
        """Where a row's parts are counted at different moments, all are checked at the first."""
        tracks = [x for x in self.tracks.values() if self.joiner or x is self._estimated]

        def vet(some: Rows, _: Array) -> None:
            for track in tracks:
                track.vet(some, role)

        return rows.take(sifted(rows, vet, self._faults.refuse)) if tracks else rows

    def _spells(self, latest: Array) -> Iterator[slice]:
        """Stretches of events in which no step can close, with the time moved on around each."""
        ticks = np.floor(latest.clip(-1e18) / self._tick) if self._tick < math.inf else latest[:0]
        cuts = [0, *(np.flatnonzero(np.diff(ticks)) + 1).tolist(), len(latest)]
        for start, stop in itertools.pairwise(cuts if len(latest) else ()):
            if self._is_tick(float(latest[start])):
                self._advance(float(latest[start]))
            yield slice(start, stop)
            self._advance(float(latest[stop - 1]))

    def _is_tick(self, now: float) -> bool:
        is_first = self.now == -math.inf
        return (
            self._tick < math.inf
            and now > self.now
            and (is_first or now // self._tick > self.now // self._tick)
        )

    def _count_whole(self, rows: Rows) -> None:
        latest = np.maximum.accumulate(np.maximum(rows.times, self.now))
        for spell in self._spells(latest):
            some = rows.take(np.arange(spell.start, spell.stop))
            self._count_pairs(
                some.take(some.has(self.plan.fields.truth_key)) if self._estimated else some
            )
            self._count_predictions(
                some.take(~np.isin(some.places, [*self._faults])) if self._estimated else some
            )

    def _join(self, joiner: Joiner, predictions: Rows | None, truths: Rows | None) -> None:
        if bad := [*self._faults]:  # a line that holds both halves counts whole or not at all
            predictions, truths = (
                x and x.take(~np.isin(x.places, bad)) for x in (predictions, truths)
            )
        if joiner.rules.default is not None and predictions and predictions.size:
            self._vet_default(joiner.rules.default)
        halves, latest = joiner.halves(predictions, truths, self.now)
        for spell in self._spells(latest):
            self._count_outcome(joiner, joiner.take(halves[spell]))

    def _vet_default(self, label: Any) -> None:
        row = Rows({self.plan.fields.truth_key: [label]}, np.zeros(1), np.zeros(1, int))
        try:
            for track in self._measured:
                track.vet(row, Role.TRUTH)
        except RowError as error:
            raise ValueError(f"--default-truth does not fit the labels. {error.remedy}") from None

    def _count_outcome(self, joiner: Joiner, outcome: Outcome) -> None:
        if outcome.predicted and self._estimated:
            self._count_predictions(joiner.rows(outcome.predicted))
        if pairs := outcome.matched + outcome.defaulted:
            if joiner.rules.default is not None:
                pairs.sort(key=lambda pair: pair[3][0])
            self._count_pairs(self._placed(joiner.rows(pairs)))
        if outcome.corrected:
            old, new = map(joiner.rows, zip(*outcome.corrected, strict=True))
            self._count_pairs(new, old)

    def _placed(self, rows: Rows) -> Rows:
        """Pairs that no line completed get places of their own, below all that have a fault."""
        free = min([0, *self._faults]) - 1 - np.arange(rows.size)
        places = np.where(rows.places < 0, free, rows.places)
        return rows._replace(places=places)

    def _all_or_none(
        self, tracks: list[Track], rows: Rows, count: Callable[[Rows, Array, Undo], object]
    ) -> Array:
        """Count the champion's rows that all these tracks take. Returns those not refused."""
        is_fine = np.asarray(rows.columns[IS_RIVAL], bool).copy()
        (mine,) = (~is_fine).nonzero()

        def attempt(some: Rows, numbers: Array) -> None:
            with contextlib.ExitStack() as held:
                for sink in (sink for track in tracks for sink in track.sinks()):
                    held.enter_context(sink.lock)
                count(some, mine[numbers], held.enter_context(Undo()))

        is_fine[mine] = sifted(rows.take(mine), attempt, self._faults.refuse)
        return is_fine

    def _count_predictions(self, rows: Rows) -> None:
        if (track := self._estimated) is not None:
            self._all_or_none([track], rows, functools.partial(self._estimate, track))

    def _estimate(self, track: Track, rows: Rows, _: Array, undo: Undo) -> None:
        scores, kind = track.count(rows, undo).columns[0], track.kind
        if (
            self.plan.fields.pred is not None
            and scores.width is None
            and isinstance(kind, EstimateKind)
        ):
            logged = self._measured[0].answers(rows).equals(kind.pos_label)
            if np.mean(logged != kind.predicts(scores.numbers())) > _DISAGREEMENT:
                warn(
                    "The logged predictions are not those that the estimate's threshold gives. "
                    "Pass the deployed one as --threshold."
                )

    def _count_pairs(self, rows: Rows, old: Rows | None = None) -> None:
        """With `old`, these are corrections."""

        def count(some: Rows, numbers: Array, undo: Undo) -> None:
            if old is not None:
                for track in self._measured:
                    track.correct(old.take(numbers), some, undo)
                return
            batch, *_ = [track.count(some, undo) for track in self._measured]
            if self.drops is not None:
                # Truths often come sorted by label, which the alarm would take for a drop.
                order = np.argsort(some.times, kind="stable") if self.joiner else slice(None)
                batch = batch._replace(times=None) if self._measured[0].sink.clocked else batch
                with renumbered(np.arange(some.size)[order]):
                    self._news += drops_of(self.drops).check(batch.take(order), undo)

        is_fine = self._all_or_none(self._measured, rows, count)
        if (challenger := self.challenger) is not None:
            for entrants, sides in challenger.entrants(rows):
                before = old and old.take(entrants & is_fine)
                sifted(
                    rows.take(entrants & is_fine),
                    functools.partial(_enter, challenger, sides, before),
                    lambda *_: warn(
                        f"Some answers of {challenger.name} are no good, and are not compared."
                    ),
                )

    def _advance(self, now: float) -> None:
        """Move the time on. At a tick, close the steps that are ripe."""
        is_tick, self.now = self._is_tick(now), max(now, self.now)
        if self.joiner is not None:
            for outcome in self.joiner.expire(self.now):
                self._count_outcome(self.joiner, outcome)
        if self.now == -math.inf or not (is_tick or self.plan.history is None):
            return
        ended = ripe = self.plan.calendar.index(self.now)
        if self.joiner is not None:
            ripe = self.joiner.coverage.first_unripe(self.now, self.joiner.rules.max_wait)
        if self.plan.judge_after is not None:
            ripe = self.plan.calendar.index(self.now - self.plan.judge_after)
        for track in self.tracks.values():
            self._news += track.close_before(ended if track is self._estimated else ripe)

    def _check_names(self, is_last: bool) -> None:
        """A misspelled name would leave all events in no group, or filter them all out."""
        tally, fields = self.reader.filtered, self.plan.fields
        if not tally.get("said") and tally.get("filtered", 0) >= (1 if is_last else _MANY):
            filtering.warn_of_misses(tally, fields.where)
            tally["said"] = True
        counts = self._measured[0].sink.model.counts
        rival = self.challenger
        if rival and rival.n_offered >= (1 if is_last else _MANY) and not rival.sides[1].n_samples:
            warn(f"No event so far has an answer of the challenger, {rival.name}.")
        if not self._has_checked and fields.group and counts.n_samples():
            self._has_checked = True
            for name in fields.groups():
                if not (
                    counts.columns[name].n_values if counts.kind.slicing else len(counts.groups)
                ):
                    warn(
                        f"No event so far has the field {show(name)}, so none is in a group of it."
                    )

    def finish(self) -> None:
        """Refuse an input that has ended, and held only lines that are no JSON."""
        if not self.reader.has_json and self.n_malformed:
            raise ValueError(NO_EVENTS)
        self._check_names(is_last=True)

    def tallies(self) -> dict[str, int]:
        """What became of all lines so far."""
        main, rules = self._measured[0], self.plan.rules
        found = {
            "n_events": main.sink.model.read(Counts.n_samples),
            "n_late": main.window.n_late,
            "n_malformed": self.n_malformed,
        }
        if self.plan.fields.where:
            found["n_filtered"] = self.reader.filtered.get("filtered", 0)
        if self._estimated is not None:
            found["n_estimated"] = self._estimated.sink.model.read(Counts.n_samples)
        if self.joiner is not None and rules is not None:
            unused = {
                "corrected": rules.correct_within,
                "defaulted": rules.default,
                "evicted": None,
            }
            tallies = self.joiner.tallies.items()
            found |= {f"n_{x}": n for x, n in tallies if n or unused.get(x, True) is not None}
        return found

    def save(self, position: State, outbox: list[Any], is_last: bool = False) -> None:
        """Only then may the history's files change."""
        tracks = {name: track.state() for name, track in self.tracks.items()}
        counts = {
            "sink": tracks["measured"].pop("window"),
            "alarm": self.drops,
            "n_malformed": self.n_malformed,
        }
        counts |= {"filtered": self.reader.filtered} if self.plan.fields.where else {}
        if self._store.database is not None:
            counts |= {
                "tracks": tracks,
                "now": self.now if self.now > -math.inf else None,
                "join": self.joiner.state() if self.joiner else {},
                "challenger": self.challenger and self.challenger.state(),
                "contest": self._contest,
                "n_lines": self._n_lines,
                "outbox": outbox,
            }
        self._store.save(
            Checkpoint(self.plan.job() | {"reference": self.plan.drops}, position, counts)
        )
        for track in self.tracks.values():
            if track.history is not None:
                track.history.write(is_last)


def _enter(
    challenger: Challenger, sides: list[int], old: Rows | None, rows: Rows, numbers: Array
) -> None:
    challenger.count(sides, rows, old and old.take(numbers))


def _continued(
    saved: DropAlarm | None, was: DropAlarm | None, new: DropAlarm | None
) -> DropAlarm | None:
    """The saved alarm with the new limit, if its reference is the same, or else a new one."""
    if saved is not None and was is not None and new is not None:
        for alarm in (saved, was):
            drops_of(alarm).detectors.threshold = drops_of(new).detectors.threshold
        if was == new:
            return saved
    return new and copy.deepcopy(new)
