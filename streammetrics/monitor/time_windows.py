"""Windows by event time: one with a sharp edge, and one that fades."""

import math
import time as clock
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.kind import Kind
from streammetrics.arrays import Array
from streammetrics.inputs import times
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn
from streammetrics.monitor.panes import MAX_PANES, TOO_MANY_PANES, Panes
from streammetrics.reports.report import Report
from streammetrics.reports.summary import Columns
from streammetrics.state import State

HALF_LIVES = 30  # after which a row weighs under a billionth, and leaves


class TimeWindow(Panes, kind="TimeWindow"):
    """The rows of the last `span`, which moves on by `step`. With `span=None`, all rows.

    The window ends at the latest event time, or at the clock's if events take their time from
    it. Times more than `max_ahead` ahead of the clock are refused; None allows any.

    >>> from streammetrics import Accumulator
    >>> window = TimeWindow(Accumulator(), span="1h", step="1m")
    >>> window = window.update([1, 1], [1, 0], time=["2024-05-01T12:00", "2024-05-01T07:00"])
    >>> window.snapshot().accuracy(), window.n_late
    (1.0, 1)
    """

    def __init__(
        self, accumulator: Kind, span: Any = "1h", step: Any = "1m", *, max_ahead: Any = "5m"
    ) -> None:
        self._span = None if span is None else times.duration(span, "span")
        step, length = times.duration(step, "step"), math.inf
        if self._span is not None:
            length = round(self._span / step)
            if not math.isclose(length * step, self._span):
                raise ValueError(
                    f"span ({self._span:g} s) must be a multiple of step ({step:g} s)."
                )
            if length > MAX_PANES:
                raise ValueError(TOO_MANY_PANES)
        super().__init__(accumulator, step, length, max_ahead)

    def _options(self) -> State:
        return {"span": self._span, "step": self._step, "max_ahead": self._max_ahead}

    def update_one(
        self,
        *values: Any,
        sample_weight: Any = None,
        group: Any = None,
        time: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event."""
        at = clock.time() if time is None else time
        with self._lock:
            # The short way, for an event that opens no pane.
            believable = type(at) in (float, int) and 0 <= at <= times.horizon(self._max_ahead)
            if believable and (pane := self._panes.get(math.floor(at / self._step))) is not None:
                self._total.update_one(*values, sample_weight=sample_weight, group=group, **named)
                pane.update_one(*values, sample_weight=sample_weight, group=group, **named)
                self._latest = max(self._latest, float(at))
                self._clocked |= time is None
                return self
        return super().update_one(
            *values, sample_weight=sample_weight, group=group, time=time, **named
        )

    def snapshot(self, now: Any = None) -> Any:
        """An ordinary accumulator of the window that ends at `now`. Reading changes nothing."""
        with self._lock:
            return self._total.empty().merge(*(pane for _, pane in self._live(self._end(now))))

    def timeline(self, now: Any = None) -> Columns:
        """A row for each pane that has rows, as a dict of columns. Rates are macro averages."""
        with self._lock:
            panes = [item for item in self._live(self._end(now)) if item[1].n_samples]
            figures = [pane._headline() for _, pane in panes]
            return {
                "start": times.as_datetime64([index * self._step for index, _ in panes]),
                "n_samples": np.array([pane.n_samples for _, pane in panes], np.int64),
                **{
                    name: np.array([row[name] for row in figures])
                    for name in self._total.empty()._headline()
                },
            }

    def report(self, *, now: Any = None, **options: Any) -> Any:
        """The snapshot's report, with the timeline added. `options` go to the kind's `report`."""
        with self._lock:
            report, timeline = self.snapshot(now).report(**options), self.timeline(now)
        if isinstance(report, Report):
            report._summary.tables["timeline"] = timeline
        return report


class DecayWindow(Panes, kind="DecayWindow"):
    """All rows, each with a weight that halves every `half_life`. After 30 halvings it leaves.

    >>> from streammetrics import Accumulator
    >>> window = DecayWindow(Accumulator(), half_life="1h").update([1, 1], [0, 1], time=[0, 3600])
    >>> window.snapshot().confusion_matrix().tolist()
    [[0.0, 0.0], [0.5, 1.0]]
    """

    def __init__(self, accumulator: Kind, half_life: Any = "1h", *, max_ahead: Any = "5m") -> None:
        super().__init__(accumulator, times.duration(half_life, "half_life"), HALF_LIVES, max_ahead)

    def _options(self) -> State:
        return {"half_life": self._step, "max_ahead": self._max_ahead}

    def _decay(self, start: Any, end: Any) -> Any:
        return np.exp2((start - end) / self._step)

    def _weighed(self, batch: Batch, at: Array, panes: Array) -> Batch:
        # A pane holds weights as of its end, so that what is stored never has to be rescaled.
        weights = self._decay(at, (panes + 1) * self._step)
        weights *= 1 if batch.weights is None else batch.weights.numbers()
        return batch._replace(weights=ArrayColumn("sample_weight", weights))

    def snapshot(self, now: Any = None) -> Any:
        """An ordinary accumulator with the weights of `now`, or of the latest event if later."""
        with self._lock:
            end, total = max(self._end(now), self._latest), self._total.empty()
            factors = {i: self._decay((i + 1) * self._step, end) for i, _ in self._live(end)}
            total._add([self._panes[i]._export().scaled(factor) for i, factor in factors.items()])
            return total
