"""Micro-batches of lines to counts, incidents and a checkpoint, as event time moves on."""

import dataclasses
import functools
import itertools
import math
import time as clock
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from streammetrics.advice import SKIP_MISSING
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Role
from streammetrics.errors import RowError, show, warn
from streammetrics.io.checkpoint import Checkpoint
from streammetrics.kernels.runs import run_bounds
from streammetrics.locks import Locked
from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.calendars import HOUR
from streammetrics.monitor.history.incidents import Incident
from streammetrics.state import State
from streammetrics.watch.backlog import Backlog
from streammetrics.watch.counters import Counters
from streammetrics.watch.event_time import GapJudge
from streammetrics.watch.events import NO_EVENTS, EventReader, Events, Faults
from streammetrics.watch.health.health import Health
from streammetrics.watch.join.joiner import Joiner
from streammetrics.watch.join.pairing import JoinOutcome
from streammetrics.watch.join.removal import FORGOTTEN
from streammetrics.watch.lines import LineCounts
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, EventRows
from streammetrics.watch.sources.buffers import MicroBatch
from streammetrics.watch.store import CheckpointStore
from streammetrics.watch.track import Track

_MANY = 1000  # events, before a name that none of them has gets a warning
_MAX_UNSAVED_STEPS = 256


class Watcher(Locked):
    """Only one thread feeds it. Others read it under its lock, and copy what takes them long."""

    rank: ClassVar[int] = 3

    def __init__(self, plan: WatchPlan, store: CheckpointStore) -> None:
        super().__init__()
        self.plan, self._store, saved = plan, store, store.found.counts or {}
        reference = store.found.job.get("reference")
        counters = self._counters = Counters(plan, store.database, saved, reference)
        self.tracks, self.trainers, self.drops = counters.tracks, counters.trainers, counters.drops
        self.challenger, self.joiner, self.census = counters.challenger, None, counters.census
        self._lines = LineCounts(**saved.get("lines", {}))
        self._gaps = GapJudge(saved.get("gaps", ()))
        if plan.rules:
            self.joiner = Joiner(plan, store.database, self._lines, saved.get("join", {}))
        self.n_malformed: int = saved.get("n_malformed", 0)
        self._n_removed: int = saved.get("n_removed", 0)
        now = saved.get("now")
        self.now: float = counters.main.sink.latest if now is None else now  # of all events
        coverage = self.census.coverage = self.joiner.coverage if self.joiner else None
        self.health = Health(plan, counters, coverage, saved.get("health", {}), self.now)
        self.reader = EventReader(plan, saved.get("filtered", {}))
        self.reader.has_json = self.now > -math.inf or bool(saved.get("join"))
        self._raised: list[Alert | Incident] = [
            incident for trainer in self.trainers for incident in trainer.catch_up()
        ]
        self._backlog = Backlog(counters, self._tell)
        self._faults, self._has_checked = Faults({}), False
        self._has_told_of_ids = False
        self._unsaved_steps: set[int] = set()  # that event time has reached since the last save
        # Steps close only at such moments of event time, so a replay judges what a live run would.
        waits = plan.rules is not None or plan.judge_after is not None
        longest = math.inf if plan.has_table else HOUR  # a poll closes the steps that it completes
        self.tick = min(plan.calendar.step / (4 if waits else 1), longest) if plan.history else 0
        if plan.health.bounds:
            self.tick = min(self.tick or math.inf, self.health.tick)
        if self.tick and self.now > -math.inf:
            self._close_overdue()

    def _tell(self, incidents: list[Incident]) -> None:
        self._raised += incidents

    def _close_overdue(self) -> None:
        """At a restart with a shorter wait, close what the latest tick would have closed."""
        self._advance(self.now)
        self._backlog.flush()
        wait = self.plan.judge_after
        if wait is None and self.plan.rules is not None:
            wait = self.plan.rules.max_wait
        if wait is not None and wait < math.inf:
            stop = self.plan.calendar.index(self.now // self.tick * self.tick - wait)
            for track in self.tracks.values():
                self._raised += track.close_before(stop)

    def feed(self, micro_batch: MicroBatch) -> tuple[list[Alert | Incident], dict[int, str]]:
        """Returns what the alarms raised, and what was wrong with the lines at which places."""
        faults = self._faults = Faults(self.plan.fields.by_argument())
        faults.update(micro_batch.faults)
        if micro_batch.removed is not None:
            with self.lock:
                self._take_back(*self.reader.copy().read(*micro_batch.removed, Faults({})))
        found = [Events(), *(self.reader.read(*part, faults) for part in micro_batch.parts)]
        sides = (next(filter(None, x), None) for x in zip(*found, strict=True))
        predictions, truths, unlabelled = sides
        n_lines = len(micro_batch.faults) + sum(part.rows.size for part in micro_batch.parts)
        with self.lock:
            if (leads := micro_batch.leads) is not None:
                n_before = self._lines.n_lines
                leads = self._gaps.complete_leads(leads, predictions, truths, self.now, n_before)
                predictions = predictions and self._keep_timely(predictions, leads)
                unlabelled = unlabelled and self._keep_timely(unlabelled, leads)
            n_taken = 0
            if predictions is not None:
                numbered = self._counters.add_pairing_keys(predictions)
                predictions = self._counters.keep_valid(numbered, Role.PREDICTION, faults.set_aside)
            with self._counters.guard_drops(self._raised):
                if self.joiner is not None and micro_batch.parts:
                    truths = truths and self._keep_valid_truths(truths, predictions)
                    n_taken = self._join(self.joiner, predictions, truths, leads)
                elif predictions is not None:
                    self._count_whole(predictions, unlabelled)
                    n_taken = self._drop_faulty(predictions).size
                    self._lines.n_counted += n_taken
                elif self.plan.fields.time is None and self.now > -math.inf:
                    self._advance(clock.time())
                self._backlog.flush()
            self.census.flush()
            self._lines.n_lines += n_lines
            self._lines.n_set_aside += n_lines - n_taken
            n_withdrawn = self._counters.take_withdrawn()
            self._lines.refuse(n_withdrawn)
            self.n_malformed += len(faults) + n_withdrawn
            if predictions is not None:
                self.health.add_predictions(predictions := self._drop_faulty(predictions))
            places = [part.rows.places for part in micro_batch.parts]
            self.health.add_lines(np.concatenate(places or [np.empty(0, int)]), faults, predictions)
            self.health.end_batch()
            self._check_names(_MANY)
        raised, self._raised = self._raised, []
        return raised, faults

    def _take_back(
        self, predictions: EventRows | None, truths: EventRows | None, unlabelled: EventRows | None
    ) -> None:
        """Take rows that a table has lost out of all counts. Their lines are then set aside."""
        counters, joiner = self._counters, self.joiner
        if predictions is not None:
            columns = predictions.columns | {CHALLENGER_NUMBER: np.zeros(predictions.size, int)}
            numbered = predictions._replace(columns=columns)
            predictions = counters.keep_valid(numbered, Role.PREDICTION, lambda *_: None)
        if joiner is not None:
            truths = truths and counters.keep_valid(truths, Role.TRUTH, lambda *_: None)
            removal = joiner.remove(predictions, truths, self.now)
            sides = removal.matched + removal.defaulted, removal.predicted
            pairs, predicted = (joiner.rows(x) if x else None for x in sides)
            counters.take_back(pairs, predicted)
            unlabelled = predicted if joiner.rules.default is None else None
            self._n_removed += removal.n_lines
            self.health.add_dropped(removal.n_forgotten, FORGOTTEN)
        elif predictions is not None:
            has_truth = predictions.has(self.plan.fields.truth_key) | (counters.estimated is None)
            n_pairs = counters.take_back(predictions.take(has_truth), predictions)
            self._lines.refuse(n_lines := n_pairs + int(np.count_nonzero(~has_truth)))
            self._n_removed += n_lines
        if unlabelled is not None:
            self.census.remove(unlabelled)

    def judge_tables(self, failure: str, is_last: bool) -> list[Alert | Incident]:
        """After a poll, judge all that it has brought. `failure` says what it could not read.

        The next rows may be a day away, so nothing waits for event time to move on.
        """
        with self.lock:
            if (now := self.now) > -math.inf:
                end = self.plan.calendar.start(self.plan.calendar.index(now) + 1)
                now = end if self.plan.has_table and end <= clock.time() else now
                for track, stop in self._find_stops(now).items():
                    self._raised += track.close_before(stop, at_once=True)
            self.health.check_tables(failure, is_last)
        raised, self._raised = self._raised, []
        return raised

    def _keep_timely(self, rows: EventRows, leads: Array) -> EventRows:
        """Set aside the predictions that are further ahead of their source than --max-ahead."""
        is_ahead = leads[rows.places] > self.plan.max_ahead
        for place in rows.places[is_ahead].tolist():
            self._faults.setdefault(
                place,
                f"{show(self.plan.fields.time)} is {leads[place] / HOUR:,.1f} hours ahead of the "
                "events around it. Check the clock of its writer, or raise --max-ahead.",
            )
        return rows.take(~is_ahead)

    def _keep_valid_truths(self, truths: EventRows, predictions: EventRows | None) -> EventRows:
        """An empty truth in a prediction's own line is no fault: that prediction waits for one."""

        def set_aside(places: Array, error: Exception) -> None:
            if predictions and isinstance(error, RowError) and error.remedy == SKIP_MISSING:
                places = np.setdiff1d(places, predictions.places)
            self._faults.set_aside(places, error)

        return self._counters.keep_valid(truths, Role.TRUTH, set_aside)

    def _split_at_ticks(self, latest: Array, longest: int) -> Iterator[slice]:
        """Yield stretches of events within which no step can close, and advance event time."""
        ticks = latest.clip(-1e18) // self.tick if self.tick else latest[:0]
        cuts = {*run_bounds(ticks).tolist(), *range(0, len(latest), longest), len(latest)}
        for start, stop in itertools.pairwise(sorted(cuts)):
            if self._is_tick(float(latest[start])):
                self._advance(float(latest[start]))
            yield slice(start, stop)
            self._advance(float(latest[stop - 1]))

    def _is_tick(self, now: float) -> bool:
        if not self.tick or now <= self.now:
            return False
        return self.now == -math.inf or now // self.tick > self.now // self.tick

    def _drop_faulty(self, rows: EventRows) -> EventRows:
        return rows.take(~np.isin(rows.places, [*self._faults])) if self._faults else rows

    def _count_whole(self, rows: EventRows, unlabelled: EventRows | None) -> None:
        """Count rows that need no join. With estimates, one need not have its truth."""
        if unlabelled is not None:
            self.census.add(unlabelled)
        count = functools.partial(self._count_stretches, rows)
        latest = np.maximum.accumulate(np.maximum(rows.times, self.now))
        for stretch in self._split_at_ticks(latest, rows.size + 1):
            earliest = float(rows.times[stretch].min())
            self._backlog.make_way(earliest, earliest)
            self._backlog.add(count, stretch, stretch.stop - stretch.start)
        self._backlog.flush()  # since the caller needs the faults

    def _count_stretches(self, rows: EventRows, stretches: list[slice]) -> None:
        counters, set_aside = self._counters, self._faults.set_aside
        some = rows.take(np.arange(stretches[0].start, stretches[-1].stop))
        if counters.estimated is None:
            self._raised += counters.measure(some, set_aside)
            if self.plan.is_audit:
                has_truth = some.has(self.plan.fields.truth_key)
                self.health.add_truths(self._drop_faulty(some.take(has_truth)).times)
        else:
            with_truth = some.take(some.has(self.plan.fields.truth_key))
            self._raised += counters.measure(with_truth, set_aside)
            self.health.add_truths(self._drop_faulty(with_truth).times)
            counters.estimate(self._drop_faulty(some), set_aside)

    def _join(
        self,
        joiner: Joiner,
        predictions: EventRows | None,
        truths: EventRows | None,
        leads: Array | None,
    ) -> int:
        """Pair and count rows, and return the number of lines that the join has taken."""
        # A line that holds both halves counts whole or not at all.
        predictions, truths = (x and self._drop_faulty(x) for x in (predictions, truths))
        if joiner.rules.default is not None and predictions and predictions.size:
            self._counters.validate_default(joiner.rules.default)
        if predictions and predictions.size:
            self.health.expect_truths(float(predictions.times[0]))
        halves, latest = joiner.halves(predictions, truths, self.now, leads)
        met_at, was_truth_first = list[float](), False
        with joiner.holding(halves):
            # IDs are evicted between stretches, so a long read must not be a single one.
            for stretch in self._split_at_ticks(latest, joiner.rules.max_pending):
                self._take_outcome(joiner, outcome := joiner.take(halves[stretch]))
                if outcome.met_at:
                    met_at += outcome.met_at
                    was_truth_first = outcome.was_truth_first
        if met_at:
            self.health.add_truths(np.array(met_at), was_truth_first)
        if predictions and truths:
            return len(halves) - int(np.isin(truths.places, predictions.places).sum())
        return len(halves)

    def _take_outcome(self, joiner: Joiner, outcome: JoinOutcome) -> None:
        """The coverage learns of an outcome only after the closings that came before it."""
        if self.plan.history is not None:
            self._backlog.make_way(*outcome.earliest())
        joiner.record(outcome)
        self._backlog.add(self._count_outcomes, outcome, outcome.n_rows)
        if outcome.corrected:  # Corrections come after all rows of their outcome.
            self._backlog.flush()
        for reason, n_dropped in outcome.dropped.items():
            self.health.add_dropped(n_dropped, reason)

    def _count_outcomes(self, outcomes: list[JoinOutcome]) -> None:
        counters, set_aside, joiner = self._counters, self._faults.set_aside, self.joiner
        assert joiner is not None
        outcome = JoinOutcome.sum(outcomes)
        has_census = joiner.rules.default is None  # or else every prediction gets a truth
        if outcome.predicted and (has_census or counters.estimated):
            counters.estimate(predicted := joiner.new_predictions(outcome), set_aside)
            if has_census:
                self.census.add(predicted)
        n_faults = len(self._faults)
        if pairs := outcome.matched + outcome.defaulted:
            if joiner.rules.default is not None:
                pairs.sort(key=lambda pair: pair[3][0])
            rows = joiner.rows(pairs)
            # Pairs that no line completed get places of their own, below all that have a fault.
            free = min([0, *self._faults]) - 1 - np.arange(rows.size)
            rows = rows._replace(places=np.where(rows.places < 0, free, rows.places))
            self._raised += counters.measure(rows, set_aside)
            if has_census:
                self.census.add_delays(rows, np.array(outcome.matched_at) - rows.times)
        if outcome.corrected:
            old, new = map(joiner.rows, zip(*outcome.corrected, strict=True))
            counters.correct(old, new, set_aside)
        self._lines.refuse(len(self._faults) - n_faults)

    def _advance(self, now: float) -> None:
        """Advance event time. At a tick, close the steps that lie behind the watermark."""
        is_tick, self.now = self._is_tick(now), max(now, self.now)
        if self.plan.health.bounds:  # which are judged on all rows so far
            self._backlog.flush()
        self.health.advance(self.now)
        if self.joiner is not None:
            for outcome in self.joiner.expire(self.now):
                self._take_outcome(self.joiner, outcome)
        if self.now == -math.inf or (self.tick and not is_tick):
            return
        self._backlog.close(self._find_stops(self.now))

    def _find_stops(self, now: float) -> dict[Track, int]:
        """Return the first step of each track that stays open at this tick."""
        ended = first_open = self.plan.calendar.index(now)
        if self.plan.history is not None:
            self._unsaved_steps.add(ended)
        if self.joiner is not None:
            first_open = self.joiner.coverage.first_open_window(now)
        if self.plan.judge_after is not None:
            first_open = self.plan.calendar.index(now - self.plan.judge_after)
        tracks = (track for track in self.tracks.values() if track.history)
        return {x: ended if x is self._counters.estimated else first_open for x in tracks}

    def _check_names(self, enough: int) -> None:
        """A misspelled name would filter out all events, or leave them ungrouped or uncompared."""
        tally, fields, challenger = self.reader.tally, self.plan.fields, self.challenger
        if not tally.state.get("said") and tally.n_dropped >= enough:
            tally.warn_of_misses()
            tally.state["said"] = True
        if challenger and challenger.n_offered >= enough and not challenger.sides[1].n_samples:
            warn(f"No event so far has an answer of the challenger, {challenger.name}.")
        self._counters.main.check_renames(enough)
        counts = self._counters.main.sink.model.counts
        n_predictions = self.health.n_predictions
        n_lone = min(n_predictions, self._lines.n_waiting - n_predictions)
        has_met = self.joiner is None or self.joiner.coverage.delays.quantile(1) is not None
        if n_lone >= max(enough // 10, 10) and not (has_met or self._has_told_of_ids):
            self._has_told_of_ids = True
            warn("Predictions and truths are both waiting, but no ID has matched. Check --id.")
        if not self._has_checked and fields.group and counts.n_samples():
            self._has_checked = True
            for name in fields.groups():
                if not (counts.columns[name].n_values if counts.columns else len(counts.groups)):
                    warn(f"No event so far has the field {show(name)}, so none is in its groups.")

    def finish(self) -> None:
        """Refuse an input that has ended, and held only lines that are no JSON."""
        if not self.reader.has_json and self.n_malformed:
            raise ValueError(NO_EVENTS)
        if self.joiner is not None:
            self.joiner.repeats.finish()
        self._check_names(1)
        with self.lock:
            self.health.finish()

    def n_ids(self) -> int:
        """Return the number of IDs that wait for a partner or are remembered."""
        return self.joiner.entries.size if self.joiner else 0

    def complete_until(self) -> float | None:
        """Return the event time up to which truth is complete, judging by its observed delay.

        It is None without a join, and before any prediction has got its truth.
        """
        return self.joiner.coverage.complete_until(self.now) if self.joiner else None

    def tallies(self) -> dict[str, int]:
        """What became of all lines so far."""
        main, estimated = self._counters.main, self._counters.estimated
        found = dataclasses.asdict(self._lines) | {
            "n_events": main.sink.model.read(Counts.n_samples),
            "n_late": main.window.n_late,
            "n_malformed": self.n_malformed,
        }
        if self._n_removed:
            found["n_removed"] = self._n_removed
        if self.plan.fields.where:
            found["n_filtered"] = self.reader.tally.n_dropped
        if self.plan.missing == "skip":
            found["n_skipped"] = main.sink.model.read(Counts.n_skipped)
        if estimated is not None:
            found["n_estimated"] = estimated.sink.model.read(Counts.n_samples)
        return found | (self.joiner.tallies() if self.joiner else {})

    @property
    def is_save_due(self) -> bool:
        """Whether so many steps wait for their files that a stop would take long to write them."""
        return len(self._unsaved_steps) >= _MAX_UNSAVED_STEPS

    def save(self, position: State, outbox: list[State], is_last: bool = False) -> None:
        """Write the checkpoint, and only then the history's files."""
        with self.lock:  # since the census drops what has left the window
            counters = self._counters.state()
        counts = counters | {
            "n_malformed": self.n_malformed,
            "n_removed": self._n_removed,
            "lines": dataclasses.asdict(self._lines),
            "gaps": self._gaps.state(),
            "filtered": self.reader.tally.state,
            "now": self.now if self.now > -math.inf else None,
            "join": self.joiner.state() if self.joiner else {},
            "health": self.health.state(),
            "outbox": outbox,
        }
        job = self.plan.job() | {"reference": self.plan.drops}
        self._store.save(Checkpoint(job, position, counts))
        self._unsaved_steps.clear()
        for track in self.tracks.values():
            if track.history is not None:
                track.history.write(is_last)
        self.census.write(is_last)
