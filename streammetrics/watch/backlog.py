"""Rows and ticks that wait within a micro-batch, so that many steps are counted in one call."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from streammetrics.monitor.history.incidents import Incident
from streammetrics.watch.counters import Counters
from streammetrics.watch.track import Track

Part = TypeVar("Part")

_MANY_ROWS = 4096  # beside which the cost of a call is small


class Backlog:
    """Puts off counting rows and closing steps, for as long as that can change no verdict.

    The verdict on a step depends only on the steps up to it. So rows of open steps may be counted
    before the closing of earlier steps that came first. A late row ends the wait, as does a
    closing that depends on more than its own steps.
    """

    def __init__(self, counters: Counters, tell: Callable[[list[Incident]], None]) -> None:
        self._counters, self._tell = counters, tell
        self._parts: list[Any] = []
        self._count: Callable[[list[Any]], None] = lambda _: None
        self._closings: list[tuple[Track, int]] = []
        self._stops: dict[Track, int] = {}  # the first open step, once those are done
        self._n_rows, self._has_late_rows = 0, False

    def _stop_of(self, track: Track) -> int | None:
        return self._stops.get(track, track.history.closed if track.history else None)

    def make_way(self, earliest: float, earliest_prediction: float) -> None:
        """Catch up if any of the next rows is late. Estimates take only the new predictions."""
        for track in self._counters.tracks.values():
            time = earliest_prediction if track is self._counters.estimated else earliest
            stop, history = self._stop_of(track), track.history
            if (
                history
                and stop is not None
                and time < math.inf
                and history.calendar.index(time) < stop
            ):
                if self._closings:
                    self.flush()
                self._has_late_rows = True

    def add(self, count: Callable[[list[Part]], None], part: Part, n_rows: int) -> None:
        """Have some rows wait. `count` takes the parts of a micro-batch as one batch."""
        self._count, self._n_rows = count, self._n_rows + n_rows
        self._parts.append(part)
        # The alarm of a reference sorts the rows of each tick.
        if self._n_rows >= _MANY_ROWS or self._counters.drops is not None:
            self.flush()

    def close(self, stops: dict[Track, int]) -> None:
        """Close the steps of each track that lie before its stop."""
        can_wait = not self._has_late_rows
        for track, stop in stops.items():
            start = self._stop_of(track)
            self._stops[track] = stop = stop if start is None else max(start, stop)
            if track.trainer is not None and can_wait:
                can_wait = track.trainer.is_routine(stop) and (
                    track is self._counters.estimated
                    or start == stop
                    or self._counters.census.leaves_alone(start, stop)
                )
            if start != stop or not can_wait:
                self._closings.append((track, stop))
        if not can_wait:
            self.flush()

    def flush(self) -> None:
        """Count all rows, and then close the steps in their order."""
        parts, closings, stops = self._parts, self._closings, self._stops
        self._parts, self._closings, self._stops = [], [], {}
        self._n_rows, self._has_late_rows = 0, False
        if parts:
            self._count(parts)
        for track, stop in stops.items():
            if track.trainer is not None:
                track.trainer.look_ahead(stop)
        for track, stop in closings:
            self._tell(track.close_before(stop))
