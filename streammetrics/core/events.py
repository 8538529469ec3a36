"""Single events, at the cost of a lookup and an append.

An event that is sure to be accepted waits in a log, and the next read counts the log as a batch. So
events and batches take one path, and cannot disagree.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Values
from streammetrics.core.running import Running
from streammetrics.inputs import clusters
from streammetrics.inputs.amounts import is_weight
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import FLOATS, ArrayColumn
from streammetrics.inputs.examples import example_text
from streammetrics.inputs.labels import is_missing, plain
from streammetrics.inputs.lists import are_tags
from streammetrics.kernels.keys import KeyIndex
from streammetrics.undo import Undo

MAX_LOG = 1 << 16  # events
# The limit where each event is an object of its own: more would burden the garbage collector.
MAX_UNLIKE = 1 << 12
_MANY = 1 << 14  # from this many events on, a kernel finds the repeats quicker than a Counter
_MAX_SET = 64  # labels in a set that waits
_FLOATS = (float, np.float32)
_ALIKE: dict[type, tuple[type, ...]] = {str: (str, str), int: (int, int)}
_SCALARS = (str, int, float, np.generic)  # which nobody can change, and which hash by value

# What an event holds of one input: a label, a score, a row of scores or a set of labels.
Value = Label | tuple[float, ...] | frozenset[Label]


class Event:
    """One row in plain values. Equal events may be one object, which is quick to count."""

    __slots__ = ("bucket", "example", "group", "time", "types", "values", "weight")

    def __init__(
        self,
        values: tuple[Value | Array, ...],
        weight: float | None = None,
        group: Label | None = None,
        time: float | None = None,
    ) -> None:
        self.values: tuple[Any, ...] = values  # only the kind knows which sort each is
        self.weight = weight
        self.group, self.time = group, time
        self.bucket: int | None = None
        self.example: str | None = None
        self.types: tuple[type, ...] = ()  # as they were given, since 1 is equal to True


class LoggedBatch(Event):
    """A small batch that waits: a copy of each of its arrays."""

    __slots__ = ()


_DRAINING = Event(())


def _label(value: object) -> Label:
    if type(value) is str or type(value) is int:
        return value
    if not isinstance(value, _SCALARS) or (label := plain(value)) is None:
        raise TypeError
    return label


def _label_or_none(value: object) -> Label | None:
    return None if is_missing(value) else _label(value)


def _scores(value: Any) -> float | tuple[float, ...]:
    if isinstance(value, _FLOATS):
        return float(value)
    # A float16 row is left to the batch path, where it reaches a threshold as its type holds that.
    row = value.tolist() if type(value) is np.ndarray and value.dtype in FLOATS else value
    if type(row) not in (list, tuple) or len(row) < 2 or {*map(type, row)} != {float}:
        raise TypeError
    return tuple(row)


def _set(value: object) -> frozenset[Label]:
    if not isinstance(value, set | frozenset | list | tuple) or len(value) > _MAX_SET:
        raise TypeError
    labels = frozenset(map(_label, value))
    # A list may be a row of a matrix, or a sequence. The batch path tells.
    is_list = isinstance(value, list | tuple)
    if is_list and ({*map(type, labels)} - {str} or len(labels) < len(value) or are_tags(labels)):
        raise TypeError
    return labels


def _never(value: object) -> NoReturn:
    raise TypeError


_DETACH: dict[Values, Callable[[object], Value]] = {
    Values.LABELS: _label,
    Values.SCORES: _scores,
    Values.SETS: _set,
    Values.TAGS: _never,
}
_PLAIN = {Values.LABELS: (str, int), Values.SCORES: (float,), Values.SETS: (), Values.TAGS: ()}


@dataclass(frozen=True, slots=True)
class _Plan:
    """How to handle the events of one kind."""

    detachers: list[Callable[[object], Value | None]]
    plain_types: set[tuple[type, ...]]  # of events that need no detaching
    labels_of: Callable[[tuple[Value, ...]], Hashable]
    repeats: bool  # whether equal events are common, which with scores they are not


@functools.cache
def _plan(kind: type[Kind]) -> _Plan:
    held = [of.values for of in kind.inputs]
    places = [n for n, values in enumerate(held) if values is not Values.SCORES]
    return _Plan(
        [
            _label_or_none if x.name in kind.optional_inputs else _DETACH[x.values]
            for x in kind.inputs
        ],
        set(itertools.product(*(_PLAIN[values] for values in held))),
        operator.itemgetter(*places) if places else lambda _: (),
        set(held) == {Values.LABELS},
    )


class EventLog:
    """Events that are checked and not yet counted. Appending is atomic, and needs no lock."""

    def __init__(self, kind: Kind) -> None:
        self.events: list[Event] = []
        # Accepted pairs of labels, by truth and then by prediction, for `update_one` to inline.
        self.pairs: dict[Label, dict[Label, Event]] = {}
        # The same for an audit's events that have no truth, by prediction and by the judge's label.
        self.unlabelled: dict[Label, dict[Label | None, Event]] = {}
        self.open_type: type | None = None  # of labels that are sure to be accepted, even if new
        self.running: Running | None = None  # valid until the counts or the start of the log change
        self._kind, self._plan = kind, _plan(type(kind))
        self.repeats = self._plan.repeats
        self._known: dict[Hashable, Event] = {}
        self._sure: set[Hashable] = set()
        self._n_admitted = 0

    def known(self, values: tuple[object, ...], group: object) -> Event | None:
        """The unweighted event with these labels and this group, if it was accepted before."""
        try:
            return self._known.get((values, group, type(group), *map(type, values)))
        except TypeError:
            return None

    def remember(self, event: Event, values: tuple[Any, ...], group: object) -> None:
        if len(self._known) + self._n_admitted >= MAX_LOG:
            self._known, self.pairs, self.unlabelled, self._n_admitted = {}, {}, {}, 0
        event.types = tuple(map(type, values))
        self._known[values, group, type(group), *event.types] = event
        if group is None and len(values) == 2:
            self.pairs.setdefault(values[0], {})[values[1]] = event
        elif group is None and values[0] is None:
            self.unlabelled.setdefault(values[1], {})[values[2]] = event

    def admit(self, true: Any, pred: Any) -> None:
        """Take two labels of the `open_type`."""
        event = Event((true, pred))
        event.types = _ALIKE[type(true)]
        self.pairs.setdefault(true, {})[pred] = event
        self._n_admitted += 1
        self.events.append(event)

    def detached(
        self,
        values: tuple[Any, ...],
        weight: Any,
        group: object,
        time: float | None,
        cluster: object = None,
        example: object = None,
    ) -> Event | None:
        """An event that shares nothing with the caller, or None if it is not a usual one."""
        if not (weight is None or is_weight(weight)):
            return None
        try:
            is_pair = len(values) == 2  # spelled out, in a third of the time of `map`
            types = (type(values[0]), type(values[1])) if is_pair else tuple(map(type, values))
            if types not in self._plan.plain_types:
                if len(values) != len(self._plan.detachers):
                    return None
                values = tuple(map(operator.call, self._plan.detachers, values))
            event = Event(values, weight, None if group is None else _label(group), time)
            if cluster is not None:
                event.bucket = int(clusters.of_argument(_label(cluster), 1)[0])
            if example is not None:
                event.example = example_text(example)
            return event
        except TypeError:
            return None

    def can_wait(self, event: Event, counts: Counts[Kind]) -> bool:
        """Whether these counts will still accept an event after a whole log of others."""
        if (event.bucket is not None) != counts.is_clustered:
            return False
        if (key := (self._plan.labels_of(event.values), event.group)) not in self._sure:
            labels: list[Label] = []
            for of, value in zip(self._kind.inputs, event.values, strict=True):
                if of.values is not Values.SCORES and value is not None:
                    labels += value if of.values is Values.SETS else (value,)
            keys = [] if event.group is None else [event.group]
            slicing = self._kind.slicing
            if slicing and not _are_known(list(slicing.slices_of(str(event.group))), counts):
                return False
            if not (
                counts.labels.surely_takes(labels, 2 * _MAX_SET * MAX_LOG)
                and counts.groups.surely_takes(keys, 2 * MAX_LOG)
                and self._kind.takes_labels(counts, labels)
            ):
                return False
            self._sure = self._sure if len(self._sure) < MAX_LOG else set()
            self._sure.add(key)
        return self._kind.takes_scores(counts, event.values)

    def drain(self, count: Callable[[list[Event], Undo], None]) -> None:
        """Have the events counted and take them off, or neither. The caller holds the lock."""
        log, undo, self.running, self.open_type = self.events, Undo(), None, None
        # One `del` removes the marker and the events. So if an interruption finds the marker still
        # there, the events are too, and their counts must be taken back.
        try:
            log.insert(0, _DRAINING)
            events = log[1:]
            count(events, undo)
            del log[: 1 + len(events)]  # and no more: other threads may have added to it
        except BaseException:
            if log and log[0] is _DRAINING:
                try:
                    undo.roll_back()
                finally:
                    del log[0]
            raise


def _are_known(slices: list[str], counts: Counts[Kind]) -> bool:
    """Whether a row has all columns, and is in no new slice."""
    n_columns = sum("\n" not in key for key in slices)
    return n_columns == len(counts.columns) and bool(counts.groups.find(slices).min() >= 0)


def _repeats(events: Sequence[Event]) -> tuple[list[Event], Array]:
    """Each object once, in order of arrival, and how often it comes."""
    if len(events) < _MANY:
        found = Counter(events)
        return list(found), np.fromiter(found.values(), np.int64, len(found))
    # An array of objects holds their addresses, which a kernel numbers in a third of the time.
    held = np.fromiter(events, object, len(events))
    codes = (index := KeyIndex()).intern(np.frombuffer(held.tobytes(), np.intp))
    rows = np.empty(index.size, np.intp)
    rows[codes] = np.arange(len(codes))
    return held[rows].tolist(), np.bincount(codes)


def batch_of(kind: Kind, events: Sequence[Event], in_order: bool) -> Batch:
    """Events as a batch. Unless their order matters, equal ones become one row with a count."""
    counts = None
    if not in_order and len((repeats := _repeats(events))[0]) < len(events):
        events, counts = repeats
    columns = {name: [e.values[place] for e in events] for place, name in enumerate(kind.names)}
    weights, groups = [e.weight for e in events], [e.group for e in events]
    weighted, grouped = (column.count(None) < len(events) for column in (weights, groups))
    amounts = np.array([1 if w is None else w for w in weights], float) if weighted else None
    batch = Batch.of(columns, amounts, groups if grouped else None, counts)
    if events[0].bucket is not None:
        batch = batch._replace(buckets=np.array([e.bucket for e in events], np.uint8))
    if (examples := [e.example for e in events]).count(None) < len(events):
        batch = batch.with_examples(examples)
    timed = events[0].time is not None
    return batch._replace(times=np.array([e.time for e in events], float)) if timed else batch


def batches_of(kind: Kind, events: Sequence[Event]) -> Iterator[Batch]:
    """Logged batches and events as few batches. Only arrays of the same type are joined."""

    def sort(event: Event) -> list[np.dtype[np.generic]]:
        return [array.dtype for array in event.values] if type(event) is LoggedBatch else []

    for dtypes, run in itertools.groupby(events, sort):
        if dtypes:
            arrays = map(np.concatenate, zip(*(logged.values for logged in run), strict=True))
            yield Batch(tuple(map(ArrayColumn, kind.names, arrays)))
        else:
            yield batch_of(kind, list(run), in_order=True)
