"""Windows by event time: one with a sharp edge, and one that fades."""

import math
import time as clock
from typing import Any, Self, overload
from zoneinfo import ZoneInfo

import numpy as np

from streammetrics.accumulators.base import MAKE_PARTS_ALIKE, in_order, like, require_alike
from streammetrics.accumulators.paired import PairedAccumulator
from streammetrics.arrays import Array, Columns
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.origins import Provenance
from streammetrics.core.recorder import counts_of, holding
from streammetrics.inputs import times
from streammetrics.metrics.figures import PartFigures
from streammetrics.metrics.registry import COST, headline, offered
from streammetrics.monitor.calendars import DAY, Calendar, length_of
from streammetrics.monitor.docstrings import documented
from streammetrics.monitor.pane_store import PaneList
from streammetrics.monitor.panes import MAX_PANES, TOO_MANY_PANES, Contents, Panes
from streammetrics.monitor.stacks import Stack, join_alike
from streammetrics.monitor.window import A_co, Window
from streammetrics.report.builders import details
from streammetrics.report.comparison import Comparison
from streammetrics.report.report import Report
from streammetrics.report.summary import Breakdown
from streammetrics.state import State, tally_in
from streammetrics.undo import Undo

HALF_LIVES = 30  # after which a row weighs under a billionth, and leaves


@documented
class WindowByTime(Window[A_co]):
    """A window whose rows have times. Those of workers merge."""

    _sink: Panes

    @property
    def n_late(self) -> int:
        """The number of events that were already too old for the window when they came.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> TimeWindow(Accumulator(), "1h").update([1, 1], [1, 1], time=[7200, 0]).n_late
        1
        """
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
        example: Any = None,
        time: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
        **named: Any,
    ) -> Self:
        """Count a batch of rows, each at its own time.

        Rows may come in any order. If any row is refused, the window stays as it was.

        Parameters
        ----------
        {columns}
        {sample_weight}
        {group}
        {count}
        {cluster}
        {example}
        {time}
        {class_axis}
        {flatten}
        {named_columns}

        Returns
        -------
        self
            This window, so that calls can be chained.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> times = ["2024-05-01T12:00", "2024-05-01T12:20"]
        >>> window = TimeWindow(Accumulator()).update(["a", "b"], ["a", "a"], time=times)
        >>> window.metrics("accuracy")
        {'accuracy': 0.5}
        """
        arguments = in_order(self._sink.kind.names, columns, named)
        self._sink.update(
            arguments, sample_weight, group, count, cluster, example, class_axis, flatten, time
        )
        return self

    def update_one(
        self,
        *values: Any,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
        time: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event.

        Parameters
        ----------
        {values}
        {one_event}
        {event_example}
        {event_time}
        {named_values}

        Returns
        -------
        self
            This window, so that calls can be chained.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> TimeWindow(Accumulator()).update_one("spam", "spam").metrics("accuracy")
        {'accuracy': 1.0}
        """
        row = in_order(self._sink.kind.names, values, named)
        if (
            at := clock.time() if time is None and self._sink.clocked else times.usual(time)
        ) is not None:
            self._sink.feed_one(row, sample_weight, group, cluster, example, at)
            return self
        weight = None if sample_weight is None else [sample_weight]
        key = group if group is None or self._sink.kind.slicing else [group]
        columns = ([value] for value in row)
        examples = None if example is None else [example]
        return self.update(
            *columns, sample_weight=weight, group=key, cluster=cluster, example=examples, time=time
        )

    def merge(self, *others: Self) -> Self:
        """Add the rows of other windows to this one, such as the windows of several workers.

        The window then ends at the latest event of them all, and rows that are too old for it
        leave. `a += b` does the same. `a + b` and `sum(windows)` return a new window.

        Parameters
        ----------
        *others : window
            Windows of the same class and options, which stay as they are.

        Returns
        -------
        self
            This window.

        See Also
        --------
        combine : Adds stored states, and leaves out those that would count a row twice.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> first = TimeWindow(Accumulator()).update([1], [1], time="2024-05-01T12:00")
        >>> second = first.empty().update([1], [0], time="2024-05-01T12:30")
        >>> first.merge(second).metrics("accuracy")
        {'accuracy': 0.5}
        """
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

    def _origins_of(self, panes: PaneList) -> Provenance:
        """Return the origins of a snapshot of these panes. The caller holds the lock."""
        provenance = self._sink.provenance()
        if self._sink.length == math.inf and len(panes) == len(self._sink.panes):
            return provenance
        return provenance.restrict({"(pane)": panes.indices})

    def _is_like(self, other: Self) -> bool:
        require_alike(self._blank, other._blank)
        return other._options() == self._options()

    def __add__(self, other: Self) -> Self:
        return (
            self.empty().merge(self, other) if isinstance(other, WindowByTime) else NotImplemented
        )

    def __radd__(self, zero: int) -> Self:
        return self.empty().merge(self) if isinstance(zero, int) and zero == 0 else NotImplemented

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
            state: State = {"options": self._options(), "total": self._stored(sink.total)}
            if len(sink.panes) > 1:
                stacks = join_alike(sink.kind, sink.panes.between().parts())
                state["panes"] = [[stack.indices, stack.state()] for stack in stacks]
            else:  # such as a step of a history
                state["panes"] = [[index, self._stored(x)] for index, x in sink.panes.items()]
            return state | self._progress()

    def _progress(self) -> State:
        sink = self._sink
        latest = sink.latest if sink.latest > -math.inf else None
        return {"latest": latest, "n_late": sink.n_late, "clocked": sink.clocked}

    def _compared(self) -> State:
        with (sink := self._sink).lock:
            sink.flush()
            stack, progress = sink.panes.between().stack(), self._progress()
        state = stack.state()
        for table in state["tables"].values():  # weights of 1 are the same as none
            table.setdefault("weights", table["rows"].astype(np.float64))
        counts = {key: state[key] for key in ("labels", "groups", "width", "tables")}
        counts["samples"] = [sample for sample in state["samples"] if sample[1]["cells"]]
        counts["panes"] = stack.indices
        return {"options": self._options(), "blank": self._blank} | counts | progress

    def _take(self, state: State) -> None:
        sink = self._sink
        sink.total = self._part(state["total"])
        sink.latest = -math.inf if state["latest"] is None else float(state["latest"])
        sink.n_late, sink.clocked = tally_in(state, "n_late"), state["clocked"]
        for index, stored in state["panes"]:
            if isinstance(index, np.ndarray):
                sink.panes.add(stack := Stack.from_state(sink.kind, index, stored), Undo())
                sink.most_keys += len(stack.counts.groups.codes)
            else:
                sink.panes[index] = recorder = self._part(stored)
                sink.most_keys += len(recorder.counts.groups)
        sink.take_origins(state["origins"])


@documented
class TimeWindow(WindowByTime[A_co], kind="TimeWindow"):
    """The rows of a recent span of time, such as the last hour.

    Time is cut into steps, and the rows of each step are counted apart. When the window moves on,
    its oldest step leaves as a whole. Windows with the same options merge exactly.

    Parameters
    ----------
    {empty_accumulator}
    span : duration or None
        The length of the window, which must be a multiple of `step`. None keeps all rows. A
        duration is a number of seconds, a timedelta, or text such as "90s", "1h30m", "1d" or "2w".
    step : duration
        How far the window moves at a time. A window holds up to 100,000 steps. For calendar months,
        write "1mo", and give the span in months too.
    {max_ahead}
    tz : str or ZoneInfo, optional
        A time zone, such as "Europe/Paris", whose calendar steps of over an hour then follow: "1d"
        is a local day of 23 to 25 hours, and "1w" starts on Monday. A date in `time` is that local
        day, but a time without a zone is still UTC. By default, steps count from 1970 in UTC.

    See Also
    --------
    DecayWindow : Lets old rows fade, with no sharp edge.
    CountWindow : Holds a fixed number of events.

    Notes
    -----
    The window ends at its latest event. If events take their time from the clock, it ends at the
    present. Otherwise, pass `now` to `snapshot` to see the window empty out when events stop.

    `==` compares the options, the counts of each step, the latest time and `n_late`.

    Examples
    --------
    >>> from streammetrics import Accumulator, TimeWindow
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
        """Return an ordinary accumulator of the rows in the window.

        Parameters
        ----------
        {now}

        Returns
        -------
        accumulator
            A new accumulator of the wrapped kind. The window does not change.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> window = TimeWindow(Accumulator(), "1h").update([1], [1], time="2024-05-01T12:00")
        >>> window.snapshot().n_samples, window.snapshot(now="2024-05-01T14:00").n_samples
        (1, 0)
        """
        with (sink := self._sink).lock:
            inherited = self._origins_of(panes := sink.within(sink.end(now)))
        return like(self._blank, holding(sink.kind, panes.pooled()), inherited)

    def timeline(self, now: Any = None) -> Columns:
        """Return the usual metrics of each step that has rows, oldest first.

        Parameters
        ----------
        {now}

        Returns
        -------
        dict of str to ndarray
            Columns that `pandas.DataFrame` accepts: `start` in UTC, `n_samples`, and the kind's
            usual metrics. Rates such as `f1` are macro averages, or micro averages for entities.

        See Also
        --------
        table : Gives any metrics by time, with intervals.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> window = TimeWindow(Accumulator(), None, "1h").update([1, 1], [1, 0], time=[0, 3600])
        >>> list(window.timeline())
        ['start', 'n_samples', 'accuracy', 'precision', 'recall', 'f1']
        >>> window.timeline()["accuracy"].tolist()
        [1.0, 0.0]
        """
        with (sink := self._sink).lock:
            panes = sink.within(sink.end(now))
        if sink.kind.slicing:
            holding(sink.kind, panes.pooled()).read(sink.kind.require_total)
        return self._timeline(*self._by_pane(panes))

    def _by_pane(self, panes: PaneList) -> tuple[Array, Counts[Kind]]:
        """Return when the panes that have rows start, and counts in which each is a group."""
        stack = panes.stack().with_rows()
        joined, places = stack.side_by_side()
        by_pane = joined.total().repartitioned(np.append(-1, places))
        return self._sink.calendar.starts(stack.indices), counts_of(stack.kind.unsliced, by_pane)

    @staticmethod
    def _timeline(starts: Array, by_pane: Counts[Kind]) -> Columns:
        columns = {"n_samples": PartFigures(by_pane).n_samples()}
        columns |= headline(by_pane, PartFigures)
        return {"start": times.as_datetime64(starts)} | {name: x[1:] for name, x in columns.items()}

    @overload  # The second form is for every other kind, which a type cannot say.
    def report(  # type: ignore[overload-overlap]
        self: "TimeWindow[PairedAccumulator]", *, now: Any = None, **options: object
    ) -> Comparison: ...
    @overload
    def report(self, *, now: Any = None, **options: object) -> Report: ...
    def report(self, *, now: Any = None, **options: object) -> Report | Comparison:
        """Return the report of the rows in the window, with their timeline.

        Parameters
        ----------
        {now}
        **options
            The arguments of the wrapped accumulator's `report`, such as `confidence`.

        Returns
        -------
        Report
            Its page, Markdown, JSON and CSV show the timeline. A window of a `PairedAccumulator`
            returns that kind's comparison instead, which has no timeline.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> window = TimeWindow(Accumulator(), None, "1h")
        >>> window = window.update([0, 1, 0, 1], [0, 1, 1, 0], time=[0, 0, 3600, 3600])
        >>> window.report().to_dict()["accuracy"]
        0.5
        """
        with (sink := self._sink).lock:
            snapshot, panes = self.snapshot(now), sink.within(sink.end(now))
        report: Report | Comparison = snapshot.report(**options)  # type: ignore[attr-defined]
        if not isinstance(report, Report):
            return report
        starts, by_pane = self._by_pane(panes)
        timeline, zone = self._timeline(starts, by_pane), None
        if (calendar := sink.calendar).has_days:
            walls = np.array(list(map(calendar.wall_clock, starts.tolist())))
            timeline["start"], zone = times.as_datetime64(np.floor(walls / DAY) * DAY), calendar.tz
        grouped = details.by_step(by_pane)
        by_step = details.of_timeline(report._summary, timeline, grouped)
        if report._summary.audit and grouped is not None:
            timeline |= details.known_precisions(timeline, grouped)
        if COST in report._summary.figures:
            ((_, cost),) = offered(by_pane.kind.offers, (COST,))
            timeline[COST] = np.asarray(cost.evaluate(PartFigures(by_pane)))[1:]
        steps = Breakdown(timeline, by_step, zone, calendar.step)
        return Report(report._summary._replace(timeline=steps))


@documented
class DecayWindow(WindowByTime[A_co], kind="DecayWindow"):
    """All rows of a stream, with weights that fade as the rows get older.

    A row counts with ``weight = 0.5 ** (age / half_life)``, times its own `sample_weight`. After
    30 half-lives it weighs a billionth, and leaves. Windows with the same options merge.

    Parameters
    ----------
    {empty_accumulator}
    half_life : duration
        The time in which a row's weight halves: a number of seconds, a timedelta, or text such as
        "90s", "1h30m", "1d" or "2w".
    {max_ahead}

    See Also
    --------
    TimeWindow : Counts all rows of a span alike.

    Examples
    --------
    >>> from streammetrics import Accumulator, DecayWindow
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
        """Return an ordinary accumulator of the rows, weighted by their age.

        Parameters
        ----------
        now : datetime, str or float, optional
            The time from which ages are measured. The default is the time of the latest event, or
            the present if events take their time from the clock. An earlier time than that of the
            latest event is replaced by it.

        Returns
        -------
        accumulator
            A new accumulator of the wrapped kind. The window does not change.

        Examples
        --------
        >>> from streammetrics import Accumulator, DecayWindow
        >>> window = DecayWindow(Accumulator(), half_life="1h").update([1], [1], time=0)
        >>> window.snapshot(now=7200).support().tolist()
        [0.25]
        """
        with (sink := self._sink).lock:
            end = max(sink.end(now), sink.latest)
            inherited = self._origins_of(panes := sink.within(end))
        exports = [x.scaled(sink.decay((index + 1) * sink.step, end)) for index, x in panes.singles]
        for stack in panes.stacks:
            factors = sink.decay((stack.indices + 1) * sink.step, np.asarray(end))
            exports += stack.scaled(factors).pooled()
        return like(self._blank, holding(sink.kind, exports), inherited)
