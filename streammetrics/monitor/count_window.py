"""A window of the last N events.

Events are counted in chunks. A chunk is a recorder whose group keys are the events' serial numbers,
so that the counts of any kind of accumulator can be cut between any two events.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from streammetrics.accumulators.base import in_order, like, require_alike
from streammetrics.accumulators.slices import unsliced
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.crossing import sliced
from streammetrics.core.events import MAX_LOG, Event, batch_of
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import Recorder, holding
from streammetrics.core.running import Pair, Running
from streammetrics.errors import show
from streammetrics.inputs import clusters
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.column import ArrayColumn
from streammetrics.inputs.labels import factorize
from streammetrics.metrics import live
from streammetrics.monitor.docstrings import documented
from streammetrics.monitor.window import A_co, Recent, Window, as_part
from streammetrics.state import State
from streammetrics.undo import Undo

_MAX_SIZE = 10_000_000
_CHUNK_EVENTS = 1 << 14
_MAX_RUNNING = 1 << 20  # A longer window has no running totals, as those hold every event.


class _EventChunk(NamedTuple):
    """Consecutive events, each in a group of its own."""

    first: int  # the serial number of the first event
    recorder: Recorder[Kind]
    keys: list[Label | None]  # each event's real group, or None

    @property
    def stop(self) -> int:
        """The serial number after the last event."""
        return self.first + len(self.keys)

    def since(self, serial: int) -> Export:
        """Return the counts of the events from `serial` on, under their real groups."""
        export = self.recorder.counts.export()
        offsets = export.groups.codes.astype(np.intp) - self.first
        (kept,) = (offsets >= serial - self.first).nonzero()
        keys = [self.keys[offset] for offset in offsets[kept].tolist()]
        return export.regrouped(kept, factorize("groups", keys))

    def pairs(self) -> list[Pair]:
        """Return each event's true and predicted label."""
        counts, pairs = self.recorder.counts, list[Pair]([()] * len(self.keys))
        slots, true, pred = counts.cells("counts").coords
        labels = zip(counts.labels.values(true), counts.labels.values(pred), strict=True)
        for serial, pair in zip(counts.groups.values(slots - 1), labels, strict=True):
            pairs[int(serial) - self.first] = pair
        return pairs


class LastEvents(Recent):
    """The inside of a `CountWindow`: chunks of events, followed by events that came one by one.

    Those single events stay in a list until they fill a chunk. In a short window they leave first,
    and so never pay for being counted in a chunk.
    """

    needs_order: ClassVar[bool] = True

    def __init__(self, kind: Kind, size: int) -> None:
        super().__init__(kind)
        self.size = size
        self.clear()

    def clear(self) -> None:
        self.chunks: list[_EventChunk] = []
        self.n_events = 0  # that have gone into chunks
        self.singles: list[Event] = []  # These are newer than the chunks, and in the total.

    def count(self, batch: Batch, undo: Undo) -> None:
        batch = self.total.shaped(batch)
        self.total.count_shaped(batch.without_examples(), undo)
        self.chunk_singles(undo)
        if batch.counts is not None:
            batch = self._expand_counts(batch)
        self._append(batch, undo)
        is_grouped = batch.group is not None or batch.segment is not None
        self.limit_groups(min(batch.size, self.size) * is_grouped, undo)

    def _expand_counts(self, batch: Batch) -> Batch:
        """Expand rows with counts into single events, of which only the last `size` are needed."""
        assert batch.counts is not None
        counts = read_counts(batch.counts)
        n_later = np.cumsum(counts.values[::-1])[::-1] - counts.values
        rows = np.repeat(np.arange(batch.size), (self.size - n_later).clip(0, counts.values))
        # A row whose count is missing must still be skipped.
        ones = ArrayColumn("count", np.ones(batch.size, np.int8), counts.absent)
        batch = batch._replace(counts=None if counts.absent is None else ones).take(rows)
        if batch.buckets is None:
            return batch
        return batch._replace(buckets=clusters.dealt_again(batch.buckets, self.n_events))

    def count_events(self, events: list[Event], undo: Undo) -> None:
        self.total.count(batch_of(self.kind, events, in_order=False).without_examples(), undo)
        undo.keep(self, "singles")
        self.singles = (self.singles + events[-self.size :])[-self.size :]
        if len(self.singles) >= _CHUNK_EVENTS:
            self.chunk_singles(undo)
        self.limit_groups(len(events) if len(self.total.counts.groups) else 0, undo)

    def chunk_singles(self, undo: Undo) -> None:
        """Move the single events into chunks."""
        if self.singles:
            undo.keep(self, "singles")
            self._append(self.total.shaped(batch_of(self.kind, self.singles, in_order=True)), undo)
            self.singles = []

    def _append(self, batch: Batch, undo: Undo) -> None:
        """Count events in the last chunks, and drop the chunks that have left the window."""
        undo.keep(self, "chunks", "n_events")
        chunks = self.chunks.copy()
        for start in range(max(0, batch.size - self.size), batch.size, _CHUNK_EVENTS):
            if not chunks or len(chunks[-1].keys) >= min(self.size, _CHUNK_EVENTS):
                chunks.append(_EventChunk(self.n_events, Recorder(self.kind.unsliced), []))
            self._extend(chunks[-1], batch.take(slice(start, start + _CHUNK_EVENTS)), undo)
        oldest = self.n_events - self.size
        self.chunks = chunks[sum(later.first <= oldest for later in chunks[1:]) :]

    def _extend(self, chunk: _EventChunk, batch: Batch, undo: Undo) -> None:
        serials = ArrayColumn("group", np.arange(self.n_events, self.n_events + batch.size))
        chunk.recorder.count_shaped(batch._replace(group=serials, segment=None), undo)
        keys = ([None] if batch.segment is None else batch.segment.tolist()) * batch.size
        undo.add(chunk.keys.__delitem__, slice(len(chunk.keys), None))
        chunk.keys.extend(keys if batch.group is None else read_keys(batch.group).tolist())
        self.n_events += batch.size

    def keys(self) -> Iterator[Label | None]:
        older = itertools.chain.from_iterable(chunk.keys for chunk in self.chunks)
        return iter(deque(itertools.chain(older, (e.group for e in self.singles)), self.size))

    def counts(self) -> Counts[Kind]:
        """Return the counts of the window. The caller holds the lock, and has flushed the log."""
        first = self.n_events + len(self.singles) - self.size
        parts = [chunk.since(first) for chunk in self.chunks if chunk.stop > first]
        if slicing := self.kind.slicing:
            parts = [sliced(part, slicing) for part in parts]
        recorder = holding(self.kind, parts)
        if self.singles:
            recorder.feed(batch_of(self.kind, self.singles, in_order=False))
        return recorder.counts

    def start_running(self) -> Running | None:
        """Return totals that can follow the window event by event, if its kind has them."""
        if self.size > _MAX_RUNNING or not live.can_run(self.kind):
            return None
        older = itertools.chain.from_iterable(chunk.pairs() for chunk in self.chunks)
        pairs = deque(itertools.chain(older, (e.values for e in self.singles)), self.size)
        return live.start(self.counts(), pairs)


@documented
class CountWindow(Window[A_co], kind="CountWindow"):
    """Exactly the last `size` events of a stream.

    A skipped or ignored event still takes up a place. Memory grows with `size`. Count windows do
    not merge, because workers share no order of events; add their snapshots instead.

    Parameters
    ----------
    {empty_accumulator}
    size : int
        The number of events, up to 10 million.

    See Also
    --------
    TimeWindow : Holds a span of time, and merges.

    Examples
    --------
    >>> from streammetrics import Accumulator, CountWindow
    >>> window = CountWindow(Accumulator(), size=2).update(["c", "a", "b"], ["d", "a", "b"])
    >>> window.snapshot().labels
    ['a', 'b']
    """

    _sink: LastEvents

    def __init__(self, accumulator: A_co, size: int = 1000) -> None:
        if not isinstance(size, int | np.integer) or not 1 <= size <= _MAX_SIZE:
            raise ValueError(
                f"size must be a whole number from 1 to {_MAX_SIZE:,}, not {show(size)}."
            )
        super().__init__(accumulator)
        self._sink = LastEvents(accumulator._sink.kind, int(size))

    def _options(self) -> State:
        return {"size": self._sink.size}

    def update(
        self,
        *columns: Any,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
        **named: Any,
    ) -> Self:
        """Count a batch of events, oldest first.

        A row with a `count` stands for that many consecutive events. If any row is refused, the
        window stays as it was.

        Parameters
        ----------
        {columns}
        {sample_weight}
        {group}
        {count}
        {cluster}
        {example}
        {class_axis}
        {flatten}
        {named_columns}

        Returns
        -------
        self
            This window, so that calls can be chained.

        Examples
        --------
        >>> from streammetrics import Accumulator, CountWindow
        >>> window = CountWindow(Accumulator(), size=4).update([1, 1], [0, 1], count=[10, 3])
        >>> window.metrics("accuracy")
        {'accuracy': 0.75}
        """
        arguments = in_order(self._sink.kind.names, columns, named)
        self._sink.update(
            arguments, sample_weight, group, count, cluster, example, class_axis, flatten
        )
        return self

    def update_one(
        self,
        *values: Any,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event. If the window is full, its oldest event leaves.

        Parameters
        ----------
        {values}
        {one_event}
        {event_example}
        {named_values}

        Returns
        -------
        self
            This window, so that calls can be chained.

        Examples
        --------
        >>> from streammetrics import Accumulator, CountWindow
        >>> window = CountWindow(Accumulator(), size=2)
        >>> [window.update_one(1, pred).metrics("accuracy")["accuracy"] for pred in (0, 1, 1)]
        [0.0, 0.5, 1.0]
        """
        if sample_weight is None and group is None and cluster is example is None and not named:
            log = self._sink.log
            try:  # the fast path of `Accumulator.update_one`, inlined to save a call
                true, pred = values
                event = log.pairs[true][pred]
            except (KeyError, TypeError, ValueError):
                pass
            else:
                alike = type(true) is str or (type(true), type(pred)) == event.types
                if alike and len(log.events) < MAX_LOG:
                    log.events.append(event)
                    return self
        self._sink.feed_one(
            in_order(self._sink.kind.names, values, named), sample_weight, group, cluster, example
        )
        return self

    def snapshot(self) -> A_co:
        """Return an ordinary accumulator of the events in the window.

        Returns
        -------
        accumulator
            A new accumulator of the wrapped kind. The window does not change.

        Examples
        --------
        >>> from streammetrics import Accumulator, CountWindow
        >>> CountWindow(Accumulator(), size=2).update([0, 1, 1], [0, 1, 0]).snapshot()
        <Accumulator: 2 rows, 2 labels>
        """
        with (sink := self._sink).lock:
            sink.flush()
            return like(self._blank, Recorder(sink.kind, sink.counts()))

    def _named(self, names: tuple[str, ...]) -> dict[str, float]:
        with (sink := self._sink).lock:
            running = sink.running(sink.start_running)
            return (running and live.named(running, names)) or super()._named(names)

    def merge(self, *others: Self) -> NoReturn:
        """Refuse to merge, because workers share no order of events. Add snapshots instead.

        Parameters
        ----------
        *others : CountWindow
            Any other windows.

        Raises
        ------
        ValueError
            Always.

        Examples
        --------
        >>> from streammetrics import Accumulator, CountWindow
        >>> windows = [CountWindow(Accumulator()).update([1], [pred]) for pred in (0, 1)]
        >>> sum(window.snapshot() for window in windows).accuracy()
        0.5
        """
        raise ValueError(
            "Count windows cannot be merged, since workers share no order of events. Add their "
            "snapshots, or use TimeWindow."
        )

    def __add__(self, other: Self) -> NoReturn:
        self.merge(other)

    def _state(self) -> State:
        with (sink := self._sink).lock:
            sink.flush()
            with Undo() as undo:
                sink.chunk_singles(undo)
            plain = unsliced(self._blank)
            runs = [
                [chunk.first, as_part(like(plain, chunk.recorder.copy())), chunk.keys.copy()]
                for chunk in sink.chunks
            ]
            return {"options": self._options(), "total": self._stored(sink.total), "runs": runs}

    def _compared(self) -> State:
        return {"options": self._options(), "counts": self.snapshot()}

    def _take(self, state: State) -> None:
        sink = self._sink
        sink.total = self._part(state["total"])
        for first, part, keys in state["runs"]:
            require_alike(unsliced(self._blank), part)
            sink.chunks.append(_EventChunk(first, as_part(part)._sink, keys))
        sink.n_events = max((chunk.stop for chunk in sink.chunks), default=0)
        sink.most_keys = sum(len(chunk.keys) for chunk in sink.chunks)
