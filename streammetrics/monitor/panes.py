"""Panes of event time. They are aligned to the epoch, so workers merge exactly."""

import math
import time as clock
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.kind import Kind
from streammetrics.arrays import Array
from streammetrics.errors import renumbered
from streammetrics.inputs import times
from streammetrics.inputs.batch import Batch
from streammetrics.monitor.window import Window, in_order
from streammetrics.state import State, tally_in

MAX_PANES = 100_000
TOO_MANY_PANES = f"That would make more than {MAX_PANES:,} panes. Use a longer step."


class Panes(Window):
    """An accumulator for each `step` seconds, of which the newest `length` are kept."""

    def __init__(self, accumulator: Kind, step: float, length: float, max_ahead: Any) -> None:
        self._step, self._length = step, length
        self._max_ahead = None if max_ahead is None else times.duration(max_ahead, "max_ahead")
        super().__init__(accumulator)

    def _clear(self) -> None:
        self._panes: dict[int, Any] = {}
        self._latest = -math.inf  # of all event times
        self._n_late = 0
        self._clocked = False  # whether times came from the clock, which then also ends the window

    @property
    def n_late(self) -> int:
        """The number of events that came after their pane had left the window."""
        return self._n_late

    def update(
        self,
        *columns: Any,
        sample_weight: Any = None,
        group: Any = None,
        time: Any = None,
        **named: Any,
    ) -> Self:
        """Count a batch. `time` is one instant or one per row; by default, now."""
        batch = self._batch(columns, named, sample_weight, group)
        if time is not None:
            batch = batch._replace(times=times.read_times(time, batch.columns[0]))
        return self._absorb(batch)

    def update_one(
        self,
        *values: Any,
        sample_weight: Any = None,
        group: Any = None,
        time: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event."""
        row = in_order(self._total._inputs, values, named)
        weight, key = (None if value is None else [value] for value in (sample_weight, group))
        return self.update(*([value] for value in row), sample_weight=weight, group=key, time=time)

    def _weighed(self, batch: Batch, at: Array, panes: Array) -> Batch:
        """The batch as its panes count it, given each row's time and pane."""
        return batch

    def _absorb(self, batch: Batch) -> Self:
        if not batch.size:
            return self
        with self._lock:
            at = np.broadcast_to(clock.time(), batch.size) if batch.times is None else batch.times
            times.require_believable(at, self._max_ahead, self._total._missing == "skip")
            batch, untimed = self._total._shaped(batch), np.isnan(at)
            (rows,) = (~untimed).nonzero()
            timed, at = (batch.take(rows), at[rows]) if untimed.any() else (batch, at)
            panes = np.floor(at / self._step)
            if self._length == math.inf and len(self._panes) + len(panes) > MAX_PANES:
                self._require_room(set(np.unique(panes).tolist()))
            if timed.size:
                with renumbered(rows):
                    self._total._absorb_shaped(timed)
                self._place(self._weighed(timed, at, panes), panes, float(at.max()))
            if untimed.any():  # they leave the window with the newest rows
                newest = self._pane_of(self._latest) if self._panes else 0
                for counts in (self._total, self._pane(int(newest))):
                    counts._skip(
                        batch.take(untimed.nonzero()[0])._replace(group=None, segment=None)
                    )
            self._clocked |= batch.times is None
            self._forget_old_groups()
        return self

    def _require_room(self, panes: set[int]) -> None:
        if len(self._panes) + len(panes - self._panes.keys()) > MAX_PANES:
            raise ValueError(TOO_MANY_PANES)

    def _place(self, batch: Batch, panes: Array, latest: float) -> None:
        # Late by the rows before it, so that the size of batches makes no difference.
        newest = np.maximum.accumulate(np.maximum(panes, self._pane_of(self._latest)))
        self._n_late += int(np.count_nonzero(panes <= newest - self._length))
        self._advance(latest)
        order = None if (panes[1:] >= panes[:-1]).all() else np.argsort(panes, kind="stable")
        panes = panes if order is None else panes[order]
        start = int(panes.searchsorted(newest[-1] - self._length, "right"))
        while start < len(panes):
            stop = int(panes.searchsorted(panes[start], "right"))
            rows = slice(start, stop) if order is None else order[start:stop]
            self._pane(int(panes[start]))._absorb_shaped(batch.take(rows))
            start = stop

    def _pane_of(self, seconds: float) -> float:
        return math.floor(seconds / self._step) if seconds > -math.inf else seconds

    def _pane(self, index: int) -> Any:
        if index not in self._panes:
            self._panes[index] = self._total.empty()
        return self._panes[index]

    def _advance(self, latest: float) -> None:
        before, self._latest = self._pane_of(self._latest), max(self._latest, latest)
        after = self._pane_of(self._latest)
        if after > before and self._length < math.inf:
            gone = int(after - self._length)
            short = after - before < len(self._panes)
            for index in range(int(before - self._length), gone + 1) if short else [*self._panes]:
                if index <= gone:
                    self._panes.pop(index, None)

    def _end(self, now: Any) -> float:
        if now is not None:
            return times.instant(now, "now")
        return max(self._latest, clock.time()) if self._clocked else self._latest

    def _live(self, end: float) -> list[tuple[int, Any]]:
        """The panes of the window that ends then, oldest first."""
        last = self._pane_of(end) if end > -math.inf else 0
        return sorted(item for item in self._panes.items() if 0 <= last - item[0] < self._length)

    def merge(self, *others: Self) -> Self:
        """Add the rows of `others`, which stay as they are, and return this window."""
        for other in others:
            if type(other) is not type(self) or other._options() != self._options():
                raise ValueError(
                    f"Cannot merge {type(other).__name__} into a {self._kind} with other options. "
                    "Make every part from one window, with empty()."
                )
        states = [other._state() for other in others]
        with self._lock:
            if self._length == math.inf:
                self._require_room({index for state in states for index, _ in state["panes"]})
            self._total.merge(*(state["total"] for state in states))
            for state in states:
                self._take_panes(state)
        return self

    def _take_panes(self, state: State) -> None:
        self._advance(-math.inf if state["latest"] is None else state["latest"])
        self._n_late += tally_in(state, "n_late")
        self._clocked |= state["clocked"]
        for index, pane in state["panes"]:
            if self._pane_of(self._latest) - index < self._length:
                self._pane(index).merge(pane)

    def __add__(self, other: Self) -> Self:
        return self.empty().merge(self, other) if isinstance(other, Panes) else NotImplemented

    def __radd__(self, zero: int) -> Self:
        return self.copy() if isinstance(zero, int) and zero == 0 else NotImplemented

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def _relabelled(self, labels: Callable[[Any], Any], groups: Callable[[Any], Any]) -> Self:
        state = self._state()
        state["total"] = state["total"]._relabelled(labels, groups)
        state["panes"] = [[i, pane._relabelled(labels, groups)] for i, pane in state["panes"]]
        return self._restore(state)

    def _state(self) -> State:
        with self._lock:
            return {
                "options": self._options(),
                "total": self._total.copy(),
                "panes": [[index, self._panes[index].copy()] for index in sorted(self._panes)],
                "latest": self._latest if self._latest > -math.inf else None,
                "n_late": self._n_late,
                "clocked": self._clocked,
            }

    def _compared(self) -> State:
        return self._state() | {"total": self._total.empty()}

    @classmethod
    def _restore(cls, state: State) -> Self:
        window = cls(state["total"].empty(), **state["options"])
        window._total = state["total"]
        window._take_panes(state)
        return window
