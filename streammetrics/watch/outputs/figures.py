"""What the screen, the page and Prometheus show of a watcher, read without holding it up."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from streammetrics.accumulators.base import BaseAccumulator, snapshot_of
from streammetrics.accumulators.estimate import EstimateAccumulator
from streammetrics.accumulators.slices import Slices
from streammetrics.combining.biased_truths import regroup_if_uneven
from streammetrics.metrics import registry
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.history.incidents import finding
from streammetrics.report.builders import cost_figures
from streammetrics.report.data import as_tree
from streammetrics.report.document import Tree
from streammetrics.report.report import Report
from streammetrics.report.summary import Summary
from streammetrics.stats import drift
from streammetrics.watch.challenger import ChallengerResult
from streammetrics.watch.health.bounds import cost_mismatch
from streammetrics.watch.health.problems import MonitorStatus, Problem
from streammetrics.watch.outputs.heartbeat import HealthSnapshot, Heartbeat
from streammetrics.watch.watcher import Watcher

T = TypeVar("T")

OF_SCORES = ("roc-auc", "average-precision", "log-loss", "brier-score", "calibration-error")
_OF_ESTIMATES = ("accuracy", "macro-precision", "macro-recall", "macro-f1", "roc-auc")
_BIASED = "unknown, as the truths are a biased sample"
LINE_TALLIES = ("n_lines", "n_counted", "n_waiting", "n_set_aside", "n_lost")


def describe_tallies(tallies: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {name[2:].replace('_', ' ')}" for name, n in tallies.items())


class Throttled(Generic[T]):
    """A result that is made anew only so often that making it takes a tenth of the time."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._lock, self._due = make, threading.Lock(), -math.inf

    def __call__(self) -> T:
        with self._lock:
            if (start := time.monotonic()) >= self._due:
                self._result = self._make()
                self._due = time.monotonic() + min(9 * (time.monotonic() - start), 30)
            return self._result

    def expire(self) -> None:
        self._due = -math.inf


class LiveFigures:
    """A watcher's figures. Each window is read at its own latest span."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher, self.standings = watcher, Throttled(self._standings)
        self._heartbeat = Heartbeat(watcher)

    def beat(self, is_behind: bool) -> None:
        """Publish the status, at each turn of the loop."""
        self._heartbeat.beat(is_behind)

    def condition(self) -> HealthSnapshot:
        """Return the status and all that is open, without waiting for the loop."""
        return self._heartbeat.condition()

    def _snapshot(self, name: str) -> BaseAccumulator:
        return self.watcher.tracks[name].window.snapshot()

    def audit(self) -> BaseAccumulator | None:
        """Return what stands for the measured window, if its truths are a biased sample."""
        with self.watcher.lock:
            audit = self.watcher.census.audit_of_window()
        if audit is None and self.watcher.plan.is_audit:
            audit = self._snapshot("measured")
        return audit and regroup_if_uneven(audit)

    def estimate_summary(self) -> Summary:
        counts = self._snapshot("estimated")
        whole = counts.total if isinstance(counts, Slices) else counts
        assert isinstance(whole, EstimateAccumulator)
        summary = whole.report(digits=3)._summary
        # The p-value of the drift is tiny for any large stream.
        kept = {name: x for name, x in summary.figures.items() if name != "drift_p_value"}
        return summary._replace(figures=kept)

    def summary(self) -> Summary:
        counts = self.audit() or self._snapshot("measured")
        report: Report = counts.report(digits=3, zero_division=0)  # type: ignore[attr-defined]
        summary = report._summary
        if cost_mismatch(self.watcher.tracks["measured"].window):
            summary = cost_figures.as_unknown(summary)
        return summary

    def of_scores(self) -> dict[str, float]:
        """Return the metrics of the scores that come beside the logged predictions."""
        if self.audit() is not None:  # Only figures of labels can be corrected.
            return dict.fromkeys(OF_SCORES, math.nan)
        return registry.named(snapshot_of(self._snapshot("scores")), OF_SCORES)

    def estimates(self) -> dict[str, float]:
        counts = snapshot_of(self._snapshot("estimated"))
        found = registry.named(counts, _OF_ESTIMATES)
        return {"n_samples": counts.n_samples(), **found, "drift": drift.drift(counts).distance}

    def _standings(self) -> list[ChallengerResult]:
        if (challenger := self.watcher.challenger) is None:
            return []
        with self.watcher.lock:
            old, new = (side.copy() for side in challenger.sides)
            is_biased = self.watcher.census.audit_of_all() is not None
        found = [challenger.standing(old, new, metric) for metric in challenger.metrics]
        unknown = dict.fromkeys(("champion", "challenger", "difference", "low", "high"), math.nan)
        return [x._replace(**unknown, verdict=_BIASED) for x in found] if is_biased else found  # type: ignore[arg-type]

    def so_far(self) -> str:
        return describe_tallies(self.tallies())

    def has_alarm(self) -> bool:
        """Return whether anything is set to judge the model's quality."""
        plan = self.watcher.plan
        return bool(plan.history or self.watcher.drops is not None or plan.health.bounds)

    def has_rows(self) -> bool:
        return any(track.sink.latest > -math.inf for track in self.watcher.tracks.values())

    def alarms(self) -> list[HistoryAlarm]:
        """Return the alarms that have finished learning."""
        return [trainer.alarm for trainer in self.watcher.trainers if trainer.alarm]

    def unrecovered(self) -> list[str]:
        """An open incident has the time of its latest figures, not that of its opening."""
        condition = self.condition()
        return [*map(finding, condition.incidents), *condition.drops]

    def extras(self) -> dict[str, dict[str, float]]:
        """Return the figures that the window's report lacks."""
        parts = {"scores": self.of_scores, "estimated": self.estimates}
        return {name: read() for name, read in parts.items() if name in self.watcher.tracks}

    def status(self) -> MonitorStatus:
        return self.condition().status

    def problems(self) -> Sequence[Problem]:
        """Return the open health problems, oldest first."""
        return self.condition().problems

    def tallies(self) -> dict[str, int]:
        """Return what became of all lines, with those that were lost before they could be read.

        A loss of unknown size adds nothing to `n_lost`, but is among the `n_losses`.
        """
        with self.watcher.lock:
            health = self.watcher.health
            return self.watcher.tallies() | {"n_lost": health.n_lost, "n_losses": health.n_losses}

    def complete_until(self) -> float | None:
        """Return the event time up to which truth is complete, if that is known."""
        with self.watcher.lock:
            return self.watcher.complete_until()

    def as_tree(self) -> Tree:
        """Return the fields of a line of the type `metrics`."""
        condition = self.condition()
        found: Tree = {
            "status": str(condition.status),
            "problems": [*dict.fromkeys(str(x.problem) for x in condition.problems)],
            "seconds_behind": round(condition.seconds_behind),
            **self.tallies(),
            "window": as_tree(self.summary()),
        }
        for name, figures in self.extras().items():
            found[name] = {metric.replace("-", "_"): value for metric, value in figures.items()}
        if self.watcher.challenger is not None:
            found["challenger"] = [standing._asdict() for standing in self.standings()]
        if self.watcher.plan.history is not None:
            found["n_open_incidents"] = len(condition.incidents)
        return found

    def alarm_state(self) -> str:
        """Say which alarm is still learning, if one is. One that is off is a health problem."""
        with self.watcher.lock:
            learning = (trainer for trainer in self.watcher.trainers if trainer.is_learning)
            return next((trainer.describe_progress() for trainer in learning), "")
