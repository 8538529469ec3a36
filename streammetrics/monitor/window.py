"""What all windows share."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

from streammetrics.accumulators.base import (
    A,
    BaseAccumulator,
    checked_names,
    like,
    prefixed,
    require_alike,
)
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import MAX_GROUPS, TOO_MANY_GROUPS, Counts
from streammetrics.core.events import MAX_LOG, Event, EventLog
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import Recorder, holding
from streammetrics.core.sink import Sink
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch
from streammetrics.metrics.selection import Per
from streammetrics.monitor.docstrings import documented
from streammetrics.monitor.stacks import Stack
from streammetrics.state import State, Stored
from streammetrics.undo import Undo

if TYPE_CHECKING:
    import pyarrow as pa

_TOTAL_GROUPS = 1 << 16

# A window only hands accumulators out, so any window is a `Window[BaseAccumulator]`.
A_co = TypeVar("A_co", bound=BaseAccumulator, covariant=True)


class Recent(Sink):
    """The inside of a window: the recent rows of a stream, in parts that leave one by one.

    Every row also goes to `total`. What that accepts, no part refuses, so parts always merge.
    """

    rank: ClassVar[int] = 1

    def __init__(self, kind: Kind) -> None:
        super().__init__(kind)
        self.total: Recorder[Kind] = Recorder(kind)
        self.most_keys = 0  # no fewer than the distinct group keys in the window

    @property
    def model(self) -> Recorder[Kind]:
        return self.total

    def feed(self, batch: Batch, outer: Undo | None = None) -> None:
        if batch.size:
            with self.lock:
                self.flush()
                with Undo(outer) as undo:
                    self.count(batch, undo)

    def can_wait(self, event: Event) -> bool:
        has_room = event.group is None or self.most_keys + 2 * MAX_LOG < MAX_GROUPS
        return has_room and self.log.can_wait(event, self.total.counts)

    def lifetime(self) -> Counts[Kind]:
        """A copy of the counts of all rows ever seen."""
        with self.lock:
            self.flush()
            return self.total.read(Counts.copy)

    @abstractmethod
    def keys(self) -> Iterable[Label | None]:
        """The group keys in the window, with repeats."""

    def steps(self) -> tuple[Array, str | None, Stack] | None:
        """Return when each pane starts, their time zone and their counts, if there are panes."""
        return None

    def limit_groups(self, n_new: int, undo: Undo) -> None:
        """End a change that brought up to `n_new` keys. Refuse more than a snapshot holds."""
        undo.keep(self, "most_keys", "total")
        self.most_keys += n_new
        if self.most_keys > MAX_GROUPS:
            self.most_keys = len({*self.keys()} - {None})
            if self.most_keys > MAX_GROUPS:
                raise ValueError(f"The window would hold too many groups. {TOO_MANY_GROUPS}")
        # The total needs only the type of its keys, and must not grow with keys that come and go.
        if len(groups := self.total.counts.groups) > _TOTAL_GROUPS and not self.kind.slicing:
            (key,) = groups.values(groups.order()[:1])
            export = self.total.read(Counts.export).renamed(lambda label: label, lambda _: key)
            self.total = holding(self.kind, [export])

    def reset(self) -> None:
        with self.lock, Undo() as undo:
            undo.keep(self, *vars(self))
            self.total, self.most_keys, self.log = Recorder(self.kind), 0, EventLog(self.kind)
            self.clear()
            if self.writer is not None:
                self.begin_writing()

    @abstractmethod
    def clear(self) -> None:
        """Start with no parts."""


@documented
class Window(Stored, Generic[A_co]):
    """The recent rows of a stream, for an accumulator of any kind."""

    _sink: Recent

    def __init__(self, accumulator: A_co) -> None:
        is_empty = isinstance(accumulator, BaseAccumulator) and not accumulator.n_samples
        if not is_empty or accumulator.n_skipped:
            raise ValueError(
                f"A window wraps an empty accumulator, not {show(accumulator)}. Use its empty()."
            )
        self._blank = accumulator.empty()

    @abstractmethod
    def _options(self) -> State:
        """The constructor's keyword arguments."""

    @abstractmethod
    def snapshot(self) -> A_co:
        """Return an ordinary accumulator of the rows in the window."""

    def metrics(
        self,
        *names: str,
        prefix: str = "",
        labels: Iterable[Label] | None = None,
        per: Per = None,
    ) -> dict[str, float]:
        """Return metrics of the rows in the window, by name.

        The result is that of `snapshot().metrics(...)`. A `CountWindow` keeps running totals, so
        it is quick enough to read accuracy, precision, recall or F1 after every event.

        Parameters
        ----------
        {names}
        {prefix}
        {averaged_labels}
        {per}

        Returns
        -------
        dict of str to float
            The value of each metric.

        Examples
        --------
        >>> from streammetrics import Accumulator, CountWindow
        >>> window = CountWindow(Accumulator(), size=2).update([1, 1, 0], [0, 1, 1])
        >>> window.metrics("accuracy", prefix="recent/")
        {'recent/accuracy': 0.5}
        """
        if labels is not None or per is not None:
            return self.snapshot().metrics(*names, prefix=prefix, labels=labels, per=per)
        return prefixed(prefix, self._named(checked_names(names)))

    def table(
        self, *names: str, by: str | Sequence[str] | None = None, confidence: float | None = None
    ) -> "pa.Table":
        """Return any metrics by class, group, time or slice, with a row for each figure.

        Parameters
        ----------
        {names}
        {by}
        confidence : float, optional
            The level of the intervals, such as 0.95. Without it, `low` and `high` are null.

        Returns
        -------
        pyarrow.Table
            The columns of `by`, and then `metric`, `value`, `low`, `high` and `n_samples`, as from
            `Accumulator.table`. With `confidence`, `reason` says why any bounds are withheld. The
            column `time` holds the start of each step.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> window = TimeWindow(Accumulator(), None, "1h").update([1, 1], [1, 0], time=[0, 3600])
        >>> window.table("accuracy", by="time")["value"].to_pylist()
        [1.0, 0.0]
        """
        from streammetrics.stats.table import CLASS, GROUP, PaneTable, axes_of, metric_table

        axes = axes_of(by)
        with (sink := self._sink).lock:
            sink.flush()
            # Any other name is "time", or is refused with a list that should include it.
            steps = sink.steps() if {*axes} - {CLASS, GROUP, *sink.total.counts.columns} else None
        if steps is None:
            counts, timeline = self.snapshot()._sink.counts, None
        else:
            starts, zone, stack = steps
            counts = holding(sink.kind, stack.pooled()[:1]).counts
            timeline = PaneTable.of(starts, zone, *stack.side_by_side())
        return metric_table(counts, checked_names(names), axes, confidence, timeline)

    def _named(self, names: tuple[str, ...]) -> dict[str, float]:
        return self.snapshot().metrics(*names)

    def _stored(self, recorder: Recorder[Kind]) -> A_co:
        """A part as states hold it."""
        return as_part(like(self._blank, recorder.copy()))

    def _part(self, stored: BaseAccumulator) -> Recorder[Kind]:
        """The inverse of `_stored`."""
        require_alike(self._blank, stored)
        return as_part(stored)._sink

    @classmethod
    def _restore(cls, state: State) -> Self:
        window = cls(state["total"].empty(), **state["options"])
        window._take(state)
        return window

    @abstractmethod
    def _take(self, state: State) -> None:
        """Fill a new window from a state."""

    def empty(self) -> Self:
        """Return a new window with the same options and no rows.

        Returns
        -------
        window
            A window of the same class, such as one to hand to a worker.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> TimeWindow(Accumulator()).update([1], [1]).empty().snapshot().n_samples
        0
        """
        return type(self)(self._blank, **self._options())

    def copy(self) -> Self:
        """Return an independent window with the same options and rows.

        Returns
        -------
        window
            The copy. Later updates of either window do not change the other.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> window = TimeWindow(Accumulator()).update([1], [1])
        >>> window.copy().update([0], [0]).snapshot().n_samples, window.snapshot().n_samples
        (2, 1)
        """
        return copy.deepcopy(self)

    def reset(self) -> Self:
        """Forget all rows, and keep the options.

        Returns
        -------
        self
            This window, now empty.

        Examples
        --------
        >>> from streammetrics import Accumulator, TimeWindow
        >>> TimeWindow(Accumulator()).update([1], [1]).reset().snapshot().n_samples
        0
        """
        self._sink.reset()
        return self

    def __repr__(self) -> str:
        return f"<{self._title(self.snapshot())}>"

    def _title(self, snapshot: BaseAccumulator) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options().items())
        return f"{self._kind}({options}) of {snapshot!r}"

    def _repr_html_(self) -> str:
        """A notebook shows the figures of the rows that are in the window now."""
        from streammetrics.accumulators import display

        rows = self.snapshot()
        return rows._sink.read(display.as_html, self._title(rows), rows._report_to_show)  # noqa: SLF001


def as_part(part: A) -> A:
    """Drop the origins of a pane or a run: those of a window belong to the whole."""
    part._sink.writer = None
    return part
