"""The one door through which files, engines, joins and commands feed what counts rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeVar

from streammetrics.arrays import Array
from streammetrics.core.axes import flattened
from streammetrics.core.counts import Counts
from streammetrics.core.events import (
    MAX_LOG,
    MAX_UNLIKE,
    Event,
    EventLog,
    LoggedBatch,
    batch_of,
    batches_of,
)
from streammetrics.core.kind import Input, Kind, Values
from streammetrics.core.origins import Provenance, Writer, restore_origins, store_origins
from streammetrics.core.running import Running
from streammetrics.errors import RowError
from streammetrics.inputs.batch import Batch, Part
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import require_aligned
from streammetrics.inputs.dynamo import untraced
from streammetrics.inputs.times import read_times
from streammetrics.locks import Locked
from streammetrics.state import State
from streammetrics.undo import Undo

P = ParamSpec("P")
R = TypeVar("R")


class Model(Protocol):
    """What others may ask of the recorder that says which labels and groups a sink accepts."""

    lock: RLock

    @property
    def counts(self) -> Counts[Kind]: ...
    def validate(self, of: Input, column: Column, label_type: type | None = None) -> Part: ...
    def read(
        self, reader: Callable[Concatenate[Counts[Kind], P], R], /, *a: P.args, **k: P.kwargs
    ) -> R: ...


class Sink(Locked):
    """The inside of an accumulator, a window or an alarm."""

    needs_order: ClassVar[bool] = False  # whether rows must come in the order they happened
    takes_weights: ClassVar[bool] = True
    takes_times: ClassVar[bool] = False  # whether its events have them
    max_ahead: float | None = None  # seconds by which a row's time may lead the clock
    writer: Writer | None = None  # only of what users hold and merge, and not of panes or scratch

    def __init__(self, kind: Kind) -> None:
        super().__init__()
        self.kind, self.log = kind, EventLog(kind)

    @property
    @abstractmethod
    def model(self) -> Model:
        """The recorder whose labels and groups say what this sink accepts."""

    def begin_writing(self, inherited: Provenance | None = None) -> None:
        """Become a new writer. The rows so far are those of `inherited`, or else its own."""
        if inherited is not None:
            inherited = inherited._replace(n_rows=self.model.counts.n_seen())
        self.writer = Writer(inherited or Provenance())

    def provenance(self) -> Provenance:
        """Return the origins of all rows so far."""
        with self.lock:
            assert self.writer is not None
            self.flush()
            return self.writer.provenance(self.model.counts.n_seen())

    def merge(
        self, add: Callable[[list[R], Undo], None], parts: Sequence[tuple[R, Provenance]]
    ) -> None:
        """Count the contents of other sinks with `add`, and take over their origins."""
        with self.lock:
            self.flush()
            writer = self.writer
            assert writer is not None
            with Undo() as undo:
                undo.add(setattr, writer, "inherited", writer.inherited)
                add([contents for contents, _ in parts], undo)
                writer.inherited = writer.inherited.plus([origins for _, origins in parts])

    def with_origins(self, counts: Callable[[], State], unit: str | None = None) -> State:
        """Return a state with its origins, perhaps as an attempt at a named unit of work."""
        with self.lock:
            if self.writer is None:
                return counts() | {"origins": None}
            origins = list(self.provenance().origins())
            origins = origins if unit is None else self.writer.as_unit(origins, unit)
            return counts() | {"origins": store_origins(origins)}

    def take_origins(self, stored: State | None) -> None:
        """Go on from a state whose counts have been restored into this new sink."""
        if stored is not None and self.writer is not None:
            n_rows = self.model.counts.n_seen()
            self.writer.inherited = Provenance.of(restore_origins(stored), n_rows)

    def before_fork(self) -> None:
        if self.writer is not None:
            self.flush()

    def after_fork(self) -> None:
        # Parent and child go on counting different rows, so they cannot share an ID.
        if self.writer is not None:
            self.begin_writing(self.writer.provenance(self.model.counts.n_seen()))

    @untraced
    def update(
        self,
        arguments: tuple[Any, ...],
        weight: Any,
        group: Any,
        count: Any,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
        time: Any = None,
    ) -> None:
        """Feed the arguments of a public `update`, in whatever holds them."""
        names, flat, slicing = self.kind.names, None, self.kind.slicing
        named = dict(zip(names, arguments, strict=True))
        if left_out := [name for name in self.kind.optional_inputs if named[name] is None]:
            names = tuple(name for name in names if name not in left_out)
            named = {name: named[name] for name in names}
        keys = slicing.named(group) if slicing else {}
        extras = {"sample_weight": weight, "count": count, "cluster": cluster, "time": time}
        if example is not None:
            self.kind.require_mistakes()
            extras["example"] = example
        groups = {f"group[{name!r}]": x for name, x in keys.items()} if keys else {"group": group}
        require_aligned(given := {**named, **extras, **groups})
        if class_axis is not None or flatten or self.kind.inputs[0].values is Values.TAGS:
            flat = flattened(self.kind, given, class_axis, flatten)
            named = {name: flat.arguments[name] for name in names}
            weight, count, cluster, time, *_ = (flat.arguments[name] for name in extras)
            example = flat.arguments.get("example")
            keys = dict(zip(keys, map(flat.arguments.get, groups), strict=False))
            group = flat.arguments.get("group")
        try:
            batch = Batch.of(named, weight, None if slicing else group, count, cluster)
            if left_out:
                batch = batch.completed(self.kind.names)
            if slicing:
                batch = batch._replace(group=slicing.columns(keys, batch.size))
            if time is not None:
                batch = batch._replace(times=self.read_times(time, batch.columns[0]))
            self.offer(batch if example is None else batch.with_examples(example))
        except RowError as error:
            if flat is not None:
                flat.locate(error)
            raise

    def read_times(self, time: object, beside: Column) -> Array:
        """Return an instant for each row of `beside`, from a user's `time`."""
        return read_times(time, beside)

    def offer(self, batch: Batch) -> None:
        """Like `feed`, but a small batch may wait, as an event does."""
        self.feed(batch)

    @abstractmethod
    def feed(self, batch: Batch, outer: Undo | None = None) -> None:
        """Count all rows or none. With `outer`, the caller holds the lock until that has ended."""

    def feed_one(
        self,
        values: tuple[Any, ...],
        weight: Any,
        group: Any,
        cluster: Any = None,
        example: Any = None,
        time: float | None = None,
    ) -> None:
        """Count one event, later if it is sure to be accepted then."""
        if self.kind.slicing:
            group = self.kind.slicing.key_of_event(group)
        if example is not None:
            self.kind.require_mistakes()
        with self.lock:
            log = self.log
            is_bare = log.repeats and weight is time is cluster is example is None
            if is_bare and (event := log.known(values, group)):
                log.events.append(event)
            elif (event := log.detached(values, weight, group, time, cluster, example)) is None:
                batch = Batch.of_one(self.kind.names, values, weight, group, time)
                examples = None if example is None else [example]
                self.feed(batch.clustered(cluster).with_examples(examples))
            elif self.can_wait(event):
                log.running = log.running if weight is None else None
                log.events.append(event)
                if is_bare and self._may_repeat(values[0]):
                    log.remember(event, values, group)
            else:
                self.flush()
                with Undo() as undo:
                    self.count_events([event], undo)
            if len(log.events) >= (MAX_LOG if log.repeats else MAX_UNLIKE):
                self.flush()

    def _may_repeat(self, truth: object) -> bool:
        """Whether an event stays acceptable. Ignored rows alone do not rule out clusters."""
        is_ignored = truth is not None and truth == self.kind.non_class()
        return not is_ignored or "counts" in self.model.counts.tables

    def can_wait(self, event: Event) -> bool:
        """Whether an event may be counted later."""
        return False

    def flush(self) -> None:
        """Count the events that wait, before anything else changes. The caller holds the lock."""
        self.log.running = None
        if self.log.events:
            self.log.drain(self.count_events)

    def count_events(self, events: list[Event], undo: Undo) -> None:
        if not self.log.repeats and LoggedBatch in set(map(type, events)):
            for batch in batches_of(self.kind, events):
                self.count(batch, undo)
            return
        in_order = not self.log.repeats or events[0].time is not None
        self.count(batch_of(self.kind, events, in_order), undo)

    @abstractmethod
    def count(self, batch: Batch, undo: Undo) -> None:
        """Like `feed`, for a caller that holds the lock and has seen to the log."""

    def running(self, start: Callable[[], Running | None]) -> Running | None:
        """Totals that are up to date, if events come one by one. The caller holds the lock."""
        log = self.log
        running, log.running = log.running, None  # so that an interruption drops them
        if running is None or not running.catch_up(log.events):
            if not log.events:
                return None
            self.flush()
            running = start()
        log.running = running
        return running


class HasSink(Protocol):
    """A public object that has a sink. Its users never see that."""

    @property
    def _sink(self) -> Sink: ...
