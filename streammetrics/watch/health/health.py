"""All health checks of a run, and the status that they give together with its alarms."""

import math
import time as clock
from collections.abc import Mapping

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.metrics import registry
from streammetrics.monitor.calendars import DAY, HOUR
from streammetrics.state import State
from streammetrics.watch.counters import Counters
from streammetrics.watch.health.bounds import BoundCheck, doubt_of_scores
from streammetrics.watch.health.freshness import FreshnessCheck
from streammetrics.watch.health.mix import PredictionMixCheck
from streammetrics.watch.health.problems import MonitorStatus, Problem, ProblemLog, ProblemType
from streammetrics.watch.health.settings import PREDICTIONS, TRUTH
from streammetrics.watch.health.silence import SilenceCheck
from streammetrics.watch.health.truth_share import TruthShareCheck
from streammetrics.watch.health.unusable import UnusableLinesCheck
from streammetrics.watch.join.coverage import Coverage
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import IS_CHALLENGER, EventRows
from streammetrics.watch.sources.source import Loss
from streammetrics.watch.track import Track

_LONGEST_FIRST_WAIT = 30.0 * DAY  # for the first truth, if --max-wait is not shorter
_SHARE_TICK = 6 * HOUR
_SKIPPED = (
    "Rows were skipped for a missing value. Count missing answers as misses with --missing wrong, "
    "or allow for skipped rows with a bound such as --fail-under coverage=0.9."
)
_BIASED_TRUTHS = (
    "The alarm of --reference is off, since the share of predictions that get a truth differs by "
    "predicted class. Use --history, whose alarm corrects for that."
)


class Health:
    """The watcher tells it what comes in, under the watcher's lock. `now` is the event time."""

    def __init__(
        self,
        plan: WatchPlan,
        counters: Counters,
        coverage: Coverage | None,
        saved: State,
        now: float,
    ) -> None:
        self._plan, self._counters, self._now = plan, counters, now
        self._log = log = ProblemLog(saved.get("problems", []))
        self.n_lost: int = saved.get("n_lost", 0)  # lines, as far as their number is known
        self.n_losses: int = saved.get("n_losses", 0)
        self._n_skipped = self._count_skipped()
        # These are judged at the end of a micro-batch, when all its predictions are known.
        self._new_truths: list[tuple[Array, bool]] = []
        # When a prediction last met a truth from a table, and whether that was in this poll.
        self._met_at: float | None = saved.get("met_at")
        self._has_met: bool = saved.get("has_met", False)
        self._time_before = now  # the event time at the start of the micro-batch
        self._set_up_feeds(saved)
        # With a default truth, the share of real truths is that of the positive class.
        self._share = None
        if coverage and plan.rules and plan.rules.default is None:
            self._share = TruthShareCheck(coverage, log, saved.get("share") or {})
        self._lines = UnusableLinesCheck(log, saved.get("lines", {}))
        self._mix = PredictionMixCheck(log, saved.get("mix", {}))
        self._bounds = self._restore_bounds(saved.get("bounds", {}))
        # The bounds are judged at such moments of event time.
        self.tick = min(plan.span, HOUR) if self._bounds else math.inf

    def _set_up_feeds(self, saved: State) -> None:
        """Make the checks of whether predictions and truths keep coming."""
        plan, log, limits = self._plan, self._log, self._plan.health.silent_after
        first_wait = min(plan.rules.max_wait if plan.rules else math.inf, _LONGEST_FIRST_WAIT)
        self._predictions = SilenceCheck(
            ProblemType.NO_PREDICTIONS, log, limits.get(PREDICTIONS), saved.get(PREDICTIONS, {})
        )
        of_truths = limits.get(TRUTH), saved.get(TRUTH, {}), first_wait
        self._truths = SilenceCheck(ProblemType.NO_TRUTH, log, *of_truths, self._predictions)
        of_table = limits.get(PREDICTIONS), plan.calendar.tz, saved.get("freshness", {})
        self._freshness = FreshnessCheck(log, self._predictions, *of_table)
        if self._now > -math.inf:  # A checkpoint of version 1 has no record of its feeds.
            self._predictions.expect(self._now)
            if plan.rules is not None:
                self.expect_truths(self._now)

    def _restore_bounds(self, saved: State) -> list[BoundCheck]:
        """Make the check of each bound, and resolve the problems of bounds that are gone."""
        log, census = self._log, self._counters.census
        bounds = [
            BoundCheck(
                rule,
                self._track_of(rule.metric).window,
                census,
                log,
                saved,
                self._minds_skipped_rows,
            )
            for rule in self._plan.health.bounds
        ]
        for problem, _, name, *_ in log.active:
            if problem is ProblemType.BOUND and all(bound.name != name for bound in bounds):
                log.resolve(problem, f"{name} is no longer set.", self._time, name)
        return bounds

    def _track_of(self, metric: str) -> Track:
        name, tracks = registry.parse(metric), self._counters.tracks.values()
        return next(track for track in tracks if registry.is_of(track.kind.offers, name))

    @property
    def _time(self) -> float:
        """The event time or, before the first event, the clock's."""
        return self._now if self._now > -math.inf else clock.time()

    def expect_truths(self, now: float) -> None:
        """Begin to wait for the first truth, unless that has begun."""
        if not self._plan.has_truth_table:  # whose wait begins with a poll
            self._truths.expect(now)

    def add_predictions(self, rows: EventRows) -> None:
        """Take the usable predictions of a micro-batch."""
        rows = rows.take(~np.asarray(rows.columns[IS_CHALLENGER], bool))
        if self._plan.has_table and (last := self._predictions.last) is not None:
            rows = rows.take(rows.times >= last)  # those written again are no sample of the present
        if rows.size:
            self._predictions.add(rows.times, clock.time())
            self._mix.add(rows.times, self._counters.main.predicted_classes(rows))

    def add_truths(self, times: Array, were_waiting: bool = False) -> None:
        """Take the event times at which predictions got their truths.

        `were_waiting` says that the last of those truths had come before its prediction.
        """
        if not self._plan.has_truth_table:
            self._new_truths.append((times, were_waiting))
        elif len(times):  # A table delivers its truths a poll at a time, whatever their times.
            self._met_at, self._has_met = float(times.max()), True

    def add_lines(
        self, places: Array, faults: Mapping[int, str], predictions: EventRows | None
    ) -> None:
        """Take the places of a micro-batch's parsed lines, and the faults of its unusable ones."""
        bad = sorted(faults)
        places = np.union1d(places, bad) if bad else places

        def time_at(position: int) -> float:
            """Date a line by the usable prediction before it, or else by the first one."""
            if predictions is None or not predictions.size:
                return self._time
            n_before = predictions.places.searchsorted(places[position], "right")
            if not n_before and self._time_before > -math.inf:
                return self._time_before
            return max(float(predictions.times[max(n_before - 1, 0)]), self._time_before)

        positions = places.searchsorted(bad).tolist()
        self._lines.add_lines(len(places), positions, [faults[x] for x in bad], time_at)

    def add_dropped(self, n_lines: int, reason: str) -> None:
        """Take lines that were usable and should have counted, but had to be dropped."""
        if n_lines:
            self._lines.add_bad(n_lines, reason, lambda: self._time)

    def add_loss(self, loss: Loss) -> None:
        """Take lines that could not be read at all."""
        self.n_lost += loss.n_lines or 0
        self.n_losses += 1
        self._lines.add_bad(loss.n_lines, loss.reason, lambda: self._time)

    def advance(self, now: float) -> None:
        """Move event time on, before the rows of that time are counted."""
        before, self._now = self._now, max(now, self._now)
        if self._bounds and before > -math.inf and self._now // self.tick > before // self.tick:
            for bound in self._bounds:
                bound.judge((before // self.tick + 1) * self.tick, is_tick=True)
        if self._share and self._now // _SHARE_TICK > max(before, 0) // _SHARE_TICK:
            self._share.judge(self._now)

    def end_batch(self) -> None:
        """Judge the silences up to the event time, once all of a micro-batch has been taken."""
        for times, were_waiting in self._new_truths:
            self._truths.add(times, clock.time(), is_pace_known=not were_waiting)
        self._new_truths, self._time_before = [], self._now
        # At the end of a replay, late truths go on after the last prediction. That is no outage.
        is_tail = self._truths.last == self._now and self._truths.n_events > 0
        is_judged = not is_tail or PREDICTIONS in self._plan.health.silent_after
        if is_judged and not self._plan.has_table:  # whose rows come hours after their times
            self._predictions.check(self._now)
        if not self._plan.has_truth_table:
            self._truths.check(self._now)
        self._check_skipped_rows()
        self._check_scores()
        self._check_alarms()

    def _check_scores(self) -> None:
        """The confidence of the predicted label would give wrong figures as a score."""
        tracks = self._counters.tracks
        problem, now = ProblemType.UNUSABLE_LINES, self._time
        if doubt := doubt_of_scores(tracks.get("scores", self._counters.main).window):
            self._log.open(problem, doubt, now, now, "--score")
        else:
            self._log.resolve(problem, "The scores can be used.", now, "--score")

    @property
    def _minds_skipped_rows(self) -> bool:
        return not any(rule.is_of_coverage for rule in self._plan.health.bounds)

    def _check_skipped_rows(self) -> None:
        """As in a gate, a model must not look well by answering only the easy rows."""
        if self._minds_skipped_rows:
            before, self._n_skipped = self._n_skipped, self._count_skipped()
            self.add_dropped(max(self._n_skipped - before, 0), _SKIPPED)

    def _count_skipped(self) -> int:
        model = self._counters.main.sink.model
        return model.read(Counts.n_skipped) if model.kind.missing == "skip" else 0

    def _check_alarms(self) -> None:
        for name, track in self._counters.tracks.items():
            trainer = track.trainer
            self._report_alarm(name, trainer.failure or trainer.blind_spot if trainer else "")
        self._report_alarm("reference", _BIASED_TRUTHS * self._counters.are_drops_paused)

    def _report_alarm(self, name: str, failure: str) -> None:
        if failure:
            self._log.open(ProblemType.ALARM_OFF, failure, self._time, self._time, name)
        else:
            self._log.resolve(ProblemType.ALARM_OFF, "The alarm is on.", self._time, name)

    def check_live(self) -> None:
        """Judge by the clock too. The caller has read all that the sources hold."""
        if self._plan.has_table:
            return
        now = clock.time()
        self._predictions.expect(now)
        self._predictions.check_clock(now)
        self._truths.check_clock(now)

    def check_tables(self, failure: str, is_last: bool) -> None:
        """Judge the tables after a poll. `failure` says why it could not read them in full."""
        now = clock.time()
        if failure:
            self._log.open(ProblemType.UNUSABLE_LINES, failure, now, now, "table")
        else:
            self._log.resolve(ProblemType.UNUSABLE_LINES, "The tables can be read.", now, "table")
        if self._plan.has_table:
            self._freshness.check(now, is_last)
        if self._plan.has_truth_table and self._now > -math.inf:
            if self._has_met:
                self._truths.add(np.array([self._now]), now)
            elif self._plan.rules is not None:
                self._truths.expect(self._now)
            self._has_met = False
            self._truths.check(self._now)
        self._check_alarms()

    def check_bounds(self) -> None:
        """Judge the bounds between two ticks, so that a live run need not wait for the next."""
        for bound in self._bounds:
            bound.judge(self._time, is_tick=False)

    def finish(self) -> None:
        """Give the last verdicts on an input that has ended."""
        for bound in self._bounds:
            bound.finish(self._time)

    def take_changes(self) -> list[Problem]:
        """Return the problems that have opened or been resolved since the last call."""
        return self._log.take_changes()

    @property
    def problems(self) -> list[Problem]:
        """The open problems, oldest first."""
        return self._log.active

    @property
    def n_predictions(self) -> int:
        return self._predictions.n_events

    def status(self) -> MonitorStatus:
        """Return the worst that is true, where being blind is worse than an incident."""
        counters, problems = self._counters, self.problems
        trainers = counters.trainers
        if any(problem.problem.is_blinding for problem in problems):
            return MonitorStatus.BLIND
        alarms = [counters.drops, *(trainer.alarm for trainer in trainers)]
        if problems or any(alarm.active for alarm in alarms if alarm is not None):
            return MonitorStatus.INCIDENT
        tracks = counters.tracks.values()
        is_learning = (
            all(track.sink.latest == -math.inf for track in tracks)
            or any(trainer.is_learning for trainer in trainers)
            or any(not bound.has_figure for bound in self._bounds)
            or self._predictions.is_in_doubt
            or self._truths.is_in_doubt
            or (self._plan.has_table and self._freshness.is_in_doubt)
            # After one delivery, truths that are days behind may be late or may have stopped.
            or (self._truths.n_events == 1 and (self._met_at or math.inf) < self._now - DAY)
        )
        return MonitorStatus.LEARNING if is_learning else MonitorStatus.HEALTHY

    def state(self) -> State:
        return {
            "problems": self._log.state(),
            "n_lost": self.n_lost,
            "n_losses": self.n_losses,
            PREDICTIONS: self._predictions.state(),
            TRUTH: self._truths.state(),
            "share": self._share and self._share.state(),
            "lines": self._lines.state(),
            "mix": self._mix.state(),
            "freshness": self._freshness.state(),
            "met_at": self._met_at,
            "has_met": self._has_met,
            "bounds": {bound.name: bound.state() for bound in self._bounds},
        }
