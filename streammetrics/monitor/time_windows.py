"""Windows by event time: one with a sharp edge, and one that fades."""

import math
import time as clock
from typing import Any, Self, overload
from zoneinfo import ZoneInfo

import numpy as np

from streammetrics.accumulators.base import MAKE_PARTS_ALIKE, in_order, like, require_alike
from streammetrics.accumulators.paired import PairedAccumulator
from streammetrics.arrays import Columns
from streammetrics.core.counts import Counts
from streammetrics.core.export import side_by_side
from streammetrics.core.kind import Kind
from streammetrics.core.origins import Provenance
from streammetrics.core.recorder import counts_of, holding
from streammetrics.inputs import times
from streammetrics.metrics.figures import PartFigures
from streammetrics.metrics.registry import class_totals, headline
from streammetrics.monitor.calendars import DAY, Calendar, length_of
from streammetrics.monitor.panes import MAX_PANES, TOO_MANY_PANES, Contents, Panes
from streammetrics.monitor.window import A_co, Window
from streammetrics.report.builders import details
from streammetrics.report.comparison import Comparison
from streammetrics.report.report import Report
from streammetrics.report.summary import Breakdown
from streammetrics.state import State, tally_in

HALF_LIVES = 30  # after which a row weighs under a billionth, and leaves


class WindowByTime(Window[A_co]):
    """A window whose rows have times. Those of workers merge."""

    _sink: Panes

    @property
    def n_late(self) -> int:
        """The number of events that came after their pane had left the window."""
        with self._sink.lock:
            self._sink.flush()
            return self._sink.n_late

    def update(
        self,
        *columns: Any,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        time: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
        **named: Any,
    ) -> Self:
        """Count a batch. `time` is one instant or one per row; by default, now."""
        arguments = in_order(self._sink.kind.names, columns, named)
        self._sink.update(
            arguments, sample_weight, group, count, class_axis, flatten, time, cluster=cluster
        )
        return self

    def update_one(
        self,
        *values: Any,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        time: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event."""
        row = in_order(self._sink.kind.names, values, named)
        if (
            at := clock.time() if time is None and self._sink.clocked else times.usual(time)
        ) is not None:
            self._sink.feed_one(row, sample_weight, group, at, cluster=cluster)
            return self
        weight = None if sample_weight is None else [sample_weight]
        key = group if group is None or self._sink.kind.slicing else [group]
        columns = ([value] for value in row)
        return self.update(*columns, sample_weight=weight, group=key, cluster=cluster, time=time)

    def merge(self, *others: Self) -> Self:
        """Add the rows of `others`, which stay as they are, and return this window."""
        for other in others:
            if type(other) is not type(self) or not self._is_like(other):
                raise ValueError(
                    f"Cannot merge {type(other).__name__} into a {self._kind} with other options. "
                    f"{MAKE_PARTS_ALIKE}"
                )
        self._sink.merge(self._sink.add, [other._contents() for other in others])
        return self

    def _contents(self) -> tuple[Contents, Provenance]:
        """Return the panes and their origins, as of the same moment."""
        with self._sink.lock:
            return self._sink.contents(), self._sink.provenance()

    def _origins_of(self, panes: list[tuple[int, Counts[Kind]]]) -> Provenance:
        """Return the origins of a snapshot of these panes. The caller holds the lock."""
        provenance = self._sink.provenance()
        if self._sink.length == math.inf and len(panes) == len(self._sink.panes):
            return provenance
        return provenance.restrict({"(pane)": [index for index, _ in panes]})

    def _is_like(self, other: Self) -> bool:
        require_alike(self._blank, other._blank)
        return other._options() == self._options()

    def __add__(self, other: Self) -> Self:
        return (
            self.empty().merge(self, other) if isinstance(other, WindowByTime) else NotImplemented
        )

    def __radd__(self, zero: int) -> Self:
        return self.copy() if isinstance(zero, int) and zero == 0 else NotImplemented

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def _state(self) -> State:
        return self._sink.with_origins(self._counts_state)

    def _state_of_unit(self, origin: str) -> State:
        return self._sink.with_origins(self._counts_state, origin)

    def _counts_state(self) -> State:
        """The state without its origins."""
        with (sink := self._sink).lock:
            sink.flush()
            return {
                "options": self._options(),
                "total": self._stored(sink.total),
                "panes": [[index, self._stored(sink.panes[index])] for index in sorted(sink.panes)],
                "latest": sink.latest if sink.latest > -math.inf else None,
                "n_late": sink.n_late,
                "clocked": sink.clocked,
            }

    def _compared(self) -> State:
        return self._counts_state() | {"total": self._blank}

    def _take(self, state: State) -> None:
        sink = self._sink
        sink.total = self._part(state["total"])
        sink.panes = {index: self._part(pane) for index, pane in state["panes"]}
        sink.latest = -math.inf if state["latest"] is None else float(state["latest"])
        sink.n_late, sink.clocked = tally_in(state, "n_late"), state["clocked"]
        sink.most_keys = sum(len(pane.counts.groups) for pane in sink.panes.values())
        sink.take_origins(state["origins"])


class TimeWindow(WindowByTime[A_co], kind="TimeWindow"):
    """The rows of the last `span`, which moves on by `step`. With `span=None`, all rows.

    The window ends at the latest event time, or at the clock's if events take their time from
    it. Times more than `max_ahead` ahead of the clock are refused; None allows any. With
    `tz`, steps such as "1d", "1w" and "1mo" follow that zone's calendar.

    >>> from streammetrics import Accumulator
    >>> window = TimeWindow(Accumulator(), span="1h", step="1m")
    >>> window = window.update([1, 1], [1, 0], time=["2024-05-01T12:00", "2024-05-01T07:00"])
    >>> window.snapshot().accuracy(), window.n_late
    (1.0, 1)
    """

    def __init__(
        self,
        accumulator: A_co,
        span: Any = "1h",
        step: Any = "1m",
        *,
        max_ahead: Any = "5m",
        tz: str | ZoneInfo | None = None,
    ) -> None:
        seconds, months = (None, 0) if span is None else length_of(span, "span")
        calendar, length = Calendar.of(step, tz), math.inf
        if seconds is not None:
            length = round(seconds / calendar.step)
            if bool(months) != bool(calendar.months):
                raise ValueError(
                    "Months are of unlike lengths. Give span and step in them, or neither."
                )
            if not math.isclose(length * calendar.step, seconds):
                raise ValueError(
                    f"span ({seconds:g} s) must be a multiple of step ({calendar.step:g} s)."
                )
            if length > MAX_PANES:
                raise ValueError(TOO_MANY_PANES)
        super().__init__(accumulator)
        self._span = f"{months}mo" if months else seconds
        self._sink = Panes(accumulator._sink.kind, calendar, length, max_ahead, decays=False)
        self._sink.begin_writing()

    def _options(self) -> State:
        sink = self._sink
        return {"span": self._span, **sink.calendar.options(), "max_ahead": sink.max_ahead}

    def snapshot(self, now: Any = None) -> A_co:
        """An ordinary accumulator of the window that ends at `now`. Reading changes nothing."""
        with (sink := self._sink).lock:
            panes = sink.live(sink.end(now))
            exports, inherited = [counts.export() for _, counts in panes], self._origins_of(panes)
        return like(self._blank, holding(sink.kind, exports), inherited)

    def timeline(self, now: Any = None) -> Columns:
        """A row for each pane that has rows, as a dict of columns. Rates are macro averages."""
        with self._sink.lock:
            return self._timeline(self._filled(now))

    def _filled(self, now: object) -> list[tuple[int, Counts[Kind]]]:
        return [item for item in self._sink.live(self._sink.end(now)) if item[1].n_samples()]

    def _timeline(self, panes: list[tuple[int, Counts[Kind]]]) -> Columns:
        joined, numbers = side_by_side([counts.export() for _, counts in panes])
        by_pane = counts_of(
            self._sink.kind.unsliced, joined.total().repartitioned(np.append(-1, numbers))
        )
        columns = {"n_samples": PartFigures(by_pane).n_rows("counts", "unanswered")}
        columns |= headline(by_pane, PartFigures)
        starts = times.as_datetime64([self._sink.calendar.start(index) for index, _ in panes])
        return {"start": starts} | {name: values[1:] for name, values in columns.items()}

    @overload  # The second form is for every other kind, which a type cannot say.
    def report(  # type: ignore[overload-overlap]
        self: "TimeWindow[PairedAccumulator]", *, now: Any = None, **options: object
    ) -> Comparison: ...
    @overload
    def report(self, *, now: Any = None, **options: object) -> Report: ...
    def report(self, *, now: Any = None, **options: object) -> Report | Comparison:
        """The snapshot's report, with the timeline added. `options` go to the kind's `report`."""
        with self._sink.lock:
            snapshot, timeline = self.snapshot(now), self._timeline(panes := self._filled(now))
            followed = panes if details.needs_totals(snapshot._sink.counts) else []
            totals = [found for _, counts in followed if (found := class_totals(counts))]
        report: Report | Comparison = snapshot.report(**options)  # type: ignore[attr-defined]
        if not isinstance(report, Report):
            return report
        zone = None
        if (calendar := self._sink.calendar).has_days:
            walls = [calendar.wall_clock(calendar.start(index)) for index, _ in panes]
            timeline["start"] = times.as_datetime64(np.floor(np.array(walls) / DAY) * DAY)
            zone = calendar.tz
        steps = Breakdown(timeline, details.of_timeline(report._summary, timeline, totals), zone)
        return Report(report._summary._replace(timeline=steps))


class DecayWindow(WindowByTime[A_co], kind="DecayWindow"):
    """All rows, each with a weight that halves every `half_life`. After 30 halvings it leaves.

    >>> from streammetrics import Accumulator
    >>> window = DecayWindow(Accumulator(), half_life="1h").update([1, 1], [0, 1], time=[0, 3600])
    >>> window.snapshot().confusion_matrix().tolist()
    [[0.0, 0.0], [0.5, 1.0]]
    """

    def __init__(self, accumulator: A_co, half_life: Any = "1h", *, max_ahead: Any = "5m") -> None:
        steps = Calendar(times.duration(half_life, "half_life"))
        super().__init__(accumulator)
        self._sink = Panes(accumulator._sink.kind, steps, HALF_LIVES, max_ahead, decays=True)
        self._sink.begin_writing()

    def _options(self) -> State:
        return {"half_life": self._sink.step, "max_ahead": self._sink.max_ahead}

    def snapshot(self, now: Any = None) -> A_co:
        """An ordinary accumulator with the weights of `now`, or of the latest event if later."""
        with (sink := self._sink).lock:
            end = max(sink.end(now), sink.latest)
            inherited = self._origins_of(panes := sink.live(end))
            exports = [
                counts.export().scaled(sink.decay((index + 1) * sink.step, end))
                for index, counts in panes
            ]
        return like(self._blank, holding(sink.kind, exports), inherited)
