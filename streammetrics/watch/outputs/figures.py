"""What the screen, the page and Prometheus show of a watcher, read without holding it up."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from streammetrics.accumulators.base import BaseAccumulator, snapshot_of
from streammetrics.accumulators.slices import Slices
from streammetrics.metrics import registry
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.history.incidents import Incident, finding
from streammetrics.report.data import as_tree
from streammetrics.report.report import Report
from streammetrics.report.summary import Summary
from streammetrics.stats import drift
from streammetrics.watch.challenger import ChallengerResult
from streammetrics.watch.watcher import Watcher

T = TypeVar("T")

OF_SCORES = ("roc-auc", "average-precision", "log-loss", "brier-score", "calibration-error")
_OF_ESTIMATES = ("accuracy", "macro-precision", "macro-recall", "macro-f1", "roc-auc")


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

    def _snapshot(self, name: str) -> BaseAccumulator:
        return self.watcher.tracks[name].window.snapshot()  # type: ignore[no-any-return]

    def estimate_summary(self) -> Summary:
        counts = self._snapshot("estimated")
        whole: Any = counts.total if isinstance(counts, Slices) else counts
        summary: Summary = whole.report(digits=3)._summary
        # The p-value of the drift is tiny for any large stream.
        kept = {name: x for name, x in summary.figures.items() if name != "drift_p_value"}
        return summary._replace(figures=kept)

    def summary(self) -> Summary:
        report: Report = self._snapshot("measured").report(digits=3, zero_division=0)  # type: ignore[attr-defined]
        return report._summary

    def of_scores(self) -> dict[str, float]:
        """Return the metrics of the scores that come beside the logged predictions."""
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
        return [challenger.standing(old, new, metric) for metric in challenger.metrics]

    def so_far(self) -> str:
        return ", ".join(f"{n:,} {name[2:]}" for name, n in self.watcher.tallies().items())

    def alarms(self) -> list[HistoryAlarm]:
        """Return the alarms that have finished learning."""
        return [
            t.trainer.alarm for t in self.watcher.tracks.values() if t.trainer and t.trainer.alarm
        ]

    def active(self) -> list[Incident]:
        return [incident for alarm in self.alarms() for incident in alarm.active]

    def unrecovered(self) -> list[str]:
        """An open incident has the time of its latest figures, not that of its opening."""
        drops = self.watcher.drops.active if self.watcher.drops else ()
        return [*map(finding, self.active()), *map(str, drops)]

    def extras(self) -> dict[str, dict[str, float]]:
        """Return the figures that the window's report lacks."""
        parts = {"scores": self.of_scores, "estimated": self.estimates}
        return {name: read() for name, read in parts.items() if name in self.watcher.tracks}

    def status(self) -> dict[str, Any]:
        found = {**self.watcher.tallies(), "window": as_tree(self.summary())}
        for name, figures in self.extras().items():
            found[name] = {metric.replace("-", "_"): value for metric, value in figures.items()}
        if self.watcher.challenger is not None:
            found["challenger"] = [standing._asdict() for standing in self.standings()]
        if self.watcher.plan.history is not None:
            found["n_open_incidents"] = len(self.active())
        return found

    def alarm_state(self) -> str:
        """Say why no incident can open yet, if that is so."""
        with self.watcher.lock:
            return next(
                (t.trainer.describe_progress() for t in self.watcher.tracks.values() if t.trainer),
                "",
            )
