"""Micro-batches of lines to counts, incidents and a checkpoint, as event time moves on."""

import itertools
import math
import time as clock
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Role
from streammetrics.errors import show, warn
from streammetrics.io.checkpoint import Checkpoint
from streammetrics.locks import Locked
from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.calendars import HOUR
from streammetrics.monitor.history.incidents import Incident
from streammetrics.state import State
from streammetrics.watch.counters import Counters
from streammetrics.watch.events import NO_EVENTS, EventReader, Events, Faults
from streammetrics.watch.join.joiner import Joiner
from streammetrics.watch.join.pairing import JoinOutcome
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import EventRows
from streammetrics.watch.sources.buffers import MicroBatch
from streammetrics.watch.store import CheckpointStore

News = list[Alert | Incident]
_MANY = 1000  # events, before a name that none of them has gets a warning


class Watcher(Locked):
    """Only one thread feeds it. Others read it under its lock, and copy what takes them long."""

    rank: ClassVar[int] = 3

    def __init__(self, plan: WatchPlan, store: CheckpointStore) -> None:
        super().__init__()
        self.plan, self._store, saved = plan, store, store.found.counts or {}
        counters = self._counters = Counters(plan, saved, store.found.job.get("reference"))
        self.tracks, self.drops = counters.tracks, counters.drops
        self.challenger, self.joiner = counters.challenger, None
        if plan.rules:
            self.joiner = Joiner(plan, store.database, saved.get("join", {}))
        self.n_malformed: int = saved.get("n_malformed", 0)
        now = saved.get("now")
        self.now: float = counters.main.sink.latest if now is None else now  # of all events
        self.reader = EventReader(plan, saved.get("filtered", {}))
        self.reader.has_json = self.now > -math.inf or bool(saved.get("join"))
        trainers = (track.trainer for track in self.tracks.values() if track.trainer)
        self._news: News = [incident for trainer in trainers for incident in trainer.catch_up()]
        self._faults, self._has_checked = Faults({}), False
        # Steps close only at such moments of event time, so a replay judges what a live run would.
        waits = plan.rules is not None or plan.judge_after is not None
        self._tick = min(plan.calendar.step / (4 if waits else 1), HOUR) if plan.history else 0
        self._has_told_of_wait = False
        if self._tick and self.now > -math.inf:
            self._close_overdue()

    def _close_overdue(self) -> None:
        """At a restart with a shorter wait, close what the latest tick would have closed."""
        self._advance(self.now)
        wait = self.plan.judge_after
        if wait is None and self.plan.rules is not None:
            wait = self.plan.rules.max_wait
        if wait is not None:
            stop = self.plan.calendar.index(self.now // self._tick * self._tick - wait)
            for track in self.tracks.values():
                self._news += track.close_before(stop)

    def feed(self, micro_batch: MicroBatch) -> tuple[News, dict[int, str]]:
        """Returns what the alarms raised, and what was wrong with the lines at which places."""
        faults = self._faults = Faults(self.plan.fields.by_argument())
        faults.update(micro_batch.faults)
        found = [Events(), *(self.reader.read(*part, faults) for part in micro_batch.parts)]
        predictions, truths = (next(filter(None, x), None) for x in zip(*found, strict=True))
        with self.lock:
            if predictions is not None:
                numbered = self._counters.add_pairing_keys(predictions)
                predictions = self._counters.keep_valid(numbered, Role.PREDICTION, faults.set_aside)
            if self.joiner is not None and micro_batch.parts:
                truths = truths and self._counters.keep_valid(truths, Role.TRUTH, faults.set_aside)
                self._join(self.joiner, predictions, truths)
            elif predictions is not None:
                self._count_whole(predictions)
            elif self.plan.fields.time is None and self.now > -math.inf:
                self._advance(clock.time())
            self.n_malformed += len(faults)
            self._check_names(_MANY)
            self._check_wait()
        news, self._news = self._news, []
        return news, faults

    def _split_at_ticks(self, latest: Array) -> Iterator[slice]:
        """Yield stretches of events within which no step can close, and advance event time."""
        ticks = latest.clip(-1e18) // self._tick if self._tick else latest[:0]
        cuts = [0, *(np.flatnonzero(np.diff(ticks)) + 1).tolist(), len(latest)]
        for start, stop in itertools.pairwise(cuts if len(latest) else ()):
            if self._is_tick(float(latest[start])):
                self._advance(float(latest[start]))
            yield slice(start, stop)
            self._advance(float(latest[stop - 1]))

    def _is_tick(self, now: float) -> bool:
        if not self._tick or now <= self.now:
            return False
        return self.now == -math.inf or now // self._tick > self.now // self._tick

    def _drop_faulty(self, rows: EventRows) -> EventRows:
        return rows.take(~np.isin(rows.places, [*self._faults])) if self._faults else rows

    def _count_whole(self, rows: EventRows) -> None:
        """Count rows that need no join. With estimates, one need not have its truth."""
        counters, set_aside = self._counters, self._faults.set_aside
        for stretch in self._split_at_ticks(
            np.maximum.accumulate(np.maximum(rows.times, self.now))
        ):
            some = rows.take(np.arange(stretch.start, stretch.stop))
            if counters.estimated is None:
                self._news += counters.measure(some, set_aside)
            else:
                self._news += counters.measure(
                    some.take(some.has(self.plan.fields.truth_key)), set_aside
                )
                counters.estimate(self._drop_faulty(some), set_aside)

    def _join(
        self, joiner: Joiner, predictions: EventRows | None, truths: EventRows | None
    ) -> None:
        # A line that holds both halves counts whole or not at all.
        predictions, truths = (x and self._drop_faulty(x) for x in (predictions, truths))
        if joiner.rules.default is not None and predictions and predictions.size:
            self._counters.validate_default(joiner.rules.default)
        halves, latest = joiner.halves(predictions, truths, self.now)
        for stretch in self._split_at_ticks(latest):
            self._count_outcome(joiner, joiner.take(halves[stretch]))

    def _count_outcome(self, joiner: Joiner, outcome: JoinOutcome) -> None:
        counters, set_aside = self._counters, self._faults.set_aside
        if outcome.predicted and counters.estimated:
            counters.estimate(joiner.rows(outcome.predicted), set_aside)
        if pairs := outcome.matched + outcome.defaulted:
            if joiner.rules.default is not None:
                pairs.sort(key=lambda pair: pair[3][0])
            rows = joiner.rows(pairs)
            # Pairs that no line completed get places of their own, below all that have a fault.
            free = min([0, *self._faults]) - 1 - np.arange(rows.size)
            rows = rows._replace(places=np.where(rows.places < 0, free, rows.places))
            self._news += counters.measure(rows, set_aside)
        if outcome.corrected:
            old, new = map(joiner.rows, zip(*outcome.corrected, strict=True))
            counters.correct(old, new, set_aside)

    def _advance(self, now: float) -> None:
        """Advance event time. At a tick, close the steps that lie behind the watermark."""
        is_tick, self.now = self._is_tick(now), max(now, self.now)
        if self.joiner is not None:
            for outcome in self.joiner.expire(self.now):
                self._count_outcome(self.joiner, outcome)
        if self.now == -math.inf or (self._tick and not is_tick):
            return
        ended = first_open = self.plan.calendar.index(self.now)
        if self.joiner is not None:
            first_open = self.joiner.coverage.first_open_window(
                self.now, self.joiner.rules.max_wait
            )
        if self.plan.judge_after is not None:
            first_open = self.plan.calendar.index(self.now - self.plan.judge_after)
        for track in self.tracks.values():
            self._news += track.close_before(
                ended if track is self._counters.estimated else first_open
            )

    def _check_wait(self) -> None:
        """Truths that never come would keep the alarm from judging, for all of --max-wait."""
        joiner, is_fixed = self.joiner, self.plan.judge_after is not None
        if joiner is None or is_fixed or not self._tick or self._has_told_of_wait:
            return
        if hindrance := joiner.coverage.describe_stall(self.now, joiner.rules.max_wait):
            self._has_told_of_wait = True
            warn(hindrance)

    def _check_names(self, enough: int) -> None:
        """A misspelled name would filter out all events, or leave them in no group or contest."""
        tally, fields, challenger = self.reader.tally, self.plan.fields, self.challenger
        if not tally.state.get("said") and tally.n_dropped >= enough:
            tally.warn_of_misses()
            tally.state["said"] = True
        if challenger and challenger.n_offered >= enough and not challenger.sides[1].n_samples:
            warn(f"No event so far has an answer of the challenger, {challenger.name}.")
        counts = self._counters.main.sink.model.counts
        if not self._has_checked and fields.group and counts.n_samples():
            self._has_checked = True
            for name in fields.groups():
                if not (counts.columns[name].n_values if counts.columns else len(counts.groups)):
                    warn(f"No event so far has the field {show(name)}, so none is in its groups.")

    def finish(self) -> None:
        """Refuse an input that has ended, and held only lines that are no JSON."""
        if not self.reader.has_json and self.n_malformed:
            raise ValueError(NO_EVENTS)
        self._check_names(1)

    def n_ids(self) -> int:
        """Return the number of IDs that wait for a partner or are remembered."""
        return self.joiner.entries.size if self.joiner else 0

    def tallies(self) -> dict[str, int]:
        """What became of all lines so far."""
        main, estimated = self._counters.main, self._counters.estimated
        found = {
            "n_events": main.sink.model.read(Counts.n_samples),
            "n_late": main.window.n_late,
            "n_malformed": self.n_malformed,
        }
        if self.plan.fields.where:
            found["n_filtered"] = self.reader.tally.n_dropped
        if estimated is not None:
            found["n_estimated"] = estimated.sink.model.read(Counts.n_samples)
        return found | (self.joiner.tallies() if self.joiner else {})

    def save(self, position: State, outbox: list[Any], is_last: bool = False) -> None:
        """Write the checkpoint, and only then the history's files."""
        counts = self._counters.state() | {
            "n_malformed": self.n_malformed,
            "filtered": self.reader.tally.state,
            "now": self.now if self.now > -math.inf else None,
            "join": self.joiner.state() if self.joiner else {},
            "outbox": outbox,
        }
        job = self.plan.job() | {"reference": self.plan.drops}
        self._store.save(Checkpoint(job, position, counts))
        for track in self.tracks.values():
            if track.history is not None:
                track.history.write(is_last)
