"""The status as the counting loop last published it, and whether that loop still keeps up.

A loop that hangs may hold the watcher's lock, so readers of the status never take it.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from streammetrics.monitor.history.incidents import Incident
from streammetrics.watch.health.problems import MonitorStatus, Problem
from streammetrics.watch.watcher import Watcher

_PATIENCE_SECONDS = 60.0  # for which the loop may be stalled or behind, before it counts as blind
_STALLED = (
    "The watcher has stopped counting. Check that its output is being read, and that its disk and "
    "its sources answer."
)
_BEHIND = "The watcher is far behind its sources, and has not yet seen their newest events."


class HealthSnapshot(NamedTuple):
    """The status and all that is open, as they were at one moment."""

    status: MonitorStatus
    problems: Sequence[Problem]
    incidents: Sequence[Incident]
    drops: Sequence[str]  # those of a `DropAlarm` that have not recovered, in words
    is_stalled: bool = False
    seconds_behind: float = 0  # since the loop last had counted all that its sources held

    @property
    def hindrance(self) -> str:
        """What keeps the loop itself from seeing, or "" if nothing does."""
        if self.is_stalled:
            return _STALLED
        return _BEHIND if self.seconds_behind > _PATIENCE_SECONDS else ""


class _Beat(NamedTuple):
    """Its times are those of the monotonic clock."""

    condition: HealthSnapshot
    at: float
    caught_up_at: float


class Heartbeat:
    """Only the loop's thread calls `beat`, and any thread may call `condition`."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, now = watcher, time.monotonic()
        self._latest = _Beat(self._read(), now, now)

    def _read(self) -> HealthSnapshot:
        with (watcher := self._watcher).lock:
            return HealthSnapshot(
                watcher.health.status(),
                watcher.health.problems,
                [incident for trainer in watcher.trainers for incident in trainer.active()],
                [*map(str, watcher.drops.active if watcher.drops else ())],
            )

    def beat(self, is_behind: bool) -> None:
        """Publish the condition. `is_behind` says that a live source still holds unread lines."""
        watcher, now = self._watcher, time.monotonic()
        # A busy source may never be empty, though its lines are counted as soon as they come.
        lag = time.time() - watcher.now if watcher.plan.fields.time else math.inf
        is_behind &= abs(lag) > _PATIENCE_SECONDS
        self._latest = _Beat(self._read(), now, self._latest.caught_up_at if is_behind else now)

    def condition(self) -> HealthSnapshot:
        """Return the latest condition, which is blind if the loop has stalled or fallen behind."""
        latest, now = self._latest, time.monotonic()
        is_stalled = now - latest.at > _PATIENCE_SECONDS
        found = latest.condition._replace(
            is_stalled=is_stalled,
            seconds_behind=(now if is_stalled else latest.at) - latest.caught_up_at,
        )
        return found._replace(status=MonitorStatus.BLIND) if found.hindrance else found
