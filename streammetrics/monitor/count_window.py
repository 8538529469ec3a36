"""The last N events.

Events are counted in stretches. A stretch is a recorder whose group keys are the events' serial
numbers, so the counts of any kind can be cut between any two events.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from streammetrics.accumulators.base import A, in_order, like, require_alike
from streammetrics.accumulators.slices import unsliced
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
from streammetrics.monitor.window import Recent, Window, as_part
from streammetrics.state import State
from streammetrics.undo import Undo

MAX_SIZE = 10_000_000
_STRETCH = 1 << 14  # events
_MAX_RUNNING = 1 << 20  # events that running totals remember one by one


class _Stretch(NamedTuple):
    """Consecutive events, each in a group of its own."""

    first: int  # serial number
    recorder: Recorder[Kind]
    keys: list[Any]  # each event's real group, or None

    def since(self, serial: int) -> Export:
        """The counts of the events from `serial` on, under their real groups."""
        export = self.recorder.counts.export()
        offsets = export.groups.codes.astype(np.intp) - self.first
        (kept,) = (offsets >= serial - self.first).nonzero()
        keys = [self.keys[offset] for offset in offsets[kept].tolist()]
        return export.regrouped(kept, factorize("groups", keys))

    def pairs(self) -> list[Pair]:
        """Each event's true and predicted label."""
        counts, pairs = self.recorder.counts, list[Pair]([()] * len(self.keys))
        slots, true, pred = counts.cells("counts").coords
        labels = zip(counts.labels.values(true), counts.labels.values(pred), strict=True)
        for serial, pair in zip(counts.groups.values(slots - 1), labels, strict=True):
            pairs[serial - self.first] = pair
        return pairs


class LastEvents(Recent):
    """Stretches of events, and then single ones, which in a short window seldom get further."""

    needs_order: ClassVar[bool] = True

    def __init__(self, kind: Kind, size: int) -> None:
        super().__init__(kind)
        self.size = size
        self.clear()

    def clear(self) -> None:
        self.stretches: list[_Stretch] = []
        self.n_events = 0  # that went into stretches
        self.singles: list[Event] = []  # that are in the total, and newer than the stretches

    def count(self, batch: Batch, undo: Undo) -> None:
        batch = self.total.shaped(batch)
        self.total.count_shaped(batch, undo)
        self.spill(undo)
        if batch.counts is not None:
            batch = self._repeated(batch)
        self._append(batch, undo)
        is_grouped = batch.group is not None or batch.segment is not None
        self.limit_groups(min(batch.size, self.size) * is_grouped, undo)

    def _repeated(self, batch: Batch) -> Batch:
        """The last events that rows with counts stand for."""
        assert batch.counts is not None
        counts = read_counts(batch.counts)
        after = np.cumsum(counts.values[::-1])[::-1] - counts.values
        rows = np.repeat(np.arange(batch.size), (self.size - after).clip(0, counts.values))
        ones = ArrayColumn("count", np.ones(batch.size, np.int8), counts.absent)  # still skipped
        batch = batch._replace(counts=None if counts.absent is None else ones).take(rows)
        if batch.buckets is None:
            return batch
        return batch._replace(buckets=clusters.dealt_again(batch.buckets, self.n_events))

    def count_events(self, events: list[Event], undo: Undo) -> None:
        self.total.count(batch_of(self.kind, events, in_order=False), undo)
        undo.keep(self, "singles")
        self.singles = (self.singles + events[-self.size :])[-self.size :]
        if len(self.singles) >= _STRETCH:
            self.spill(undo)
        self.limit_groups(len(events) if len(self.total.counts.groups) else 0, undo)

    def spill(self, undo: Undo) -> None:
        """Move the single events into stretches."""
        if self.singles:
            undo.keep(self, "singles")
            self._append(self.total.shaped(batch_of(self.kind, self.singles, in_order=True)), undo)
            self.singles = []

    def _append(self, batch: Batch, undo: Undo) -> None:
        undo.keep(self, "stretches", "n_events")
        stretches = self.stretches.copy()
        for start in range(max(0, batch.size - self.size), batch.size, _STRETCH):
            if not stretches or len(stretches[-1].keys) >= min(self.size, _STRETCH):
                stretches.append(_Stretch(self.n_events, Recorder(self.kind.unsliced), []))
            self._extend(stretches[-1], batch.take(slice(start, start + _STRETCH)), undo)
        oldest = self.n_events - self.size
        self.stretches = stretches[sum(later.first <= oldest for later in stretches[1:]) :]

    def _extend(self, stretch: _Stretch, batch: Batch, undo: Undo) -> None:
        serials = ArrayColumn("group", np.arange(self.n_events, self.n_events + batch.size))
        stretch.recorder.count_shaped(batch._replace(group=serials, segment=None), undo)
        keys = ([None] if batch.segment is None else batch.segment.tolist()) * batch.size
        undo.add(stretch.keys.__delitem__, slice(len(stretch.keys), None))
        stretch.keys.extend(keys if batch.group is None else read_keys(batch.group).tolist())
        self.n_events += batch.size

    def keys(self) -> Iterator[Any]:
        older = itertools.chain.from_iterable(stretch.keys for stretch in self.stretches)
        return iter(deque(itertools.chain(older, (e.group for e in self.singles)), self.size))

    def counts(self) -> Counts[Kind]:
        """Those of the events in the window. The caller holds the lock, and has seen to the log."""
        first = self.n_events + len(self.singles) - self.size
        parts = [s.since(first) for s in self.stretches if s.first + len(s.keys) > first]
        if slicing := self.kind.slicing:
            parts = [sliced(part, slicing) for part in parts]
        recorder = holding(self.kind, parts)
        if self.singles:
            recorder.feed(batch_of(self.kind, self.singles, in_order=False))
        return recorder.counts

    def start_running(self) -> Running | None:
        if self.size > _MAX_RUNNING or not live.can_run(self.kind):
            return None
        older = itertools.chain.from_iterable(stretch.pairs() for stretch in self.stretches)
        pairs = deque(itertools.chain(older, (e.values for e in self.singles)), self.size)
        return live.start(self.counts(), pairs)


class CountWindow(Window[A], kind="CountWindow"):
    """Exactly the last `size` events. One that is skipped or ignored still takes its place.

    >>> from streammetrics import Accumulator
    >>> window = CountWindow(Accumulator(), size=2).update(["c", "a", "b"], ["d", "a", "b"])
    >>> window.snapshot().labels
    ['a', 'b']
    """

    _sink: LastEvents

    def __init__(self, accumulator: A, size: int = 1000) -> None:
        if not isinstance(size, int | np.integer) or not 1 <= size <= MAX_SIZE:
            raise ValueError(
                f"size must be a whole number from 1 to {MAX_SIZE:,}, not {show(size)}."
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
        class_axis: int | None = None,
        flatten: bool = False,
        **named: Any,
    ) -> Self:
        """Count a batch. With `count`, each row stands for that many events in a row."""
        arguments = in_order(self._sink.kind.names, columns, named)
        self._sink.update(
            arguments, sample_weight, group, count, class_axis, flatten, cluster=cluster
        )
        return self

    def update_one(
        self,
        *values: Any,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event."""
        if sample_weight is None and group is None and cluster is None and not named:
            log = self._sink.log
            try:  # inlined, as in `Accumulator.update_one`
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
            in_order(self._sink.kind.names, values, named), sample_weight, group, cluster=cluster
        )
        return self

    def snapshot(self) -> A:
        """An ordinary accumulator of the events in the window."""
        with (sink := self._sink).lock:
            sink.flush()
            return like(self._blank, Recorder(sink.kind, sink.counts()))

    def _named(self, names: tuple[str, ...]) -> dict[str, float]:
        with (sink := self._sink).lock:
            running = sink.running(sink.start_running)
            return (running and live.named(running, names)) or super()._named(names)

    def merge(self, *others: Self) -> NoReturn:
        """Always refused."""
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
                sink.spill(undo)
            plain = unsliced(self._blank)
            runs = [
                [s.first, as_part(like(plain, s.recorder.copy())), s.keys.copy()]
                for s in sink.stretches
            ]
            return {"options": self._options(), "total": self._stored(sink.total), "runs": runs}

    def _compared(self) -> State:
        return {"options": self._options(), "counts": self.snapshot()}

    def _take(self, state: State) -> None:
        sink = self._sink
        sink.total = self._part(state["total"])
        for first, part, keys in state["runs"]:
            require_alike(unsliced(self._blank), part)
            sink.stretches.append(_Stretch(first, as_part(part)._sink, keys))
        sink.n_events = max((s.first + len(s.keys) for s in sink.stretches), default=0)
        sink.most_keys = sum(len(s.keys) for s in sink.stretches)
