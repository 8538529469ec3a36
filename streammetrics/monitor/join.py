"""Pairing the halves of rows by their ID, and feeding the pairs to a sink."""

import time as clock
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.events import MAX_UNLIKE, Event
from streammetrics.core.kind import Role, Values
from streammetrics.core.rows import screen
from streammetrics.core.sink import Sink
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_weights
from streammetrics.inputs.batch import Batch, Part, read_keys
from streammetrics.inputs.column import Column
from streammetrics.inputs.detached import detached, reattached
from streammetrics.locks import Locked
from streammetrics.monitor.ledger import ID, IS_TRUTH, ROW, TIME, Half, Ledger, Step
from streammetrics.undo import Undo

_USUAL = (str, int, bool, float)


class Side(NamedTuple):
    """Predictions or truths, whose first column is their ID."""

    batch: Batch
    is_truth: bool
    rows: Array  # where each stands among the events of a call


class Join(Locked):
    """The inside of a `DelayedTruth`."""

    rank: ClassVar[int] = 2

    def __init__(self, sink: Sink, ledger: Ledger, max_ahead: float | None) -> None:
        super().__init__()
        self.sink, self.ledger, self.max_ahead = sink, ledger, max_ahead
        self.clocked = False  # whether predictions take their time from the clock
        self.grouped: bool | None = None  # whether predictions have groups
        # An ID, a truth and a prediction that were accepted, to stand in for a missing half.
        self._sample: tuple[Any, Any, Any] | None = None

    def take_one(self, key: Any, value: Any, is_truth: bool, time: Any, group: Any) -> bool:
        """`take` for one usual half, whose pair can wait as an event does. Else nothing changes."""
        sink, ledger, sample = self.sink, self.ledger, self._sample
        if sample is None or type(key) is not type(sample[0]) or type(value) not in _USUAL:
            return False
        with self.lock, sink.lock:
            if time is None:
                time = clock.time() if self.clocked or not is_truth else ledger.now
                is_usual = self.clocked or is_truth
            else:
                time = times.usual(time)
                is_usual = time is not None and 0 <= time <= self._horizon()
            if not is_usual or key in ledger.matched or not (is_truth or self._fits(group)):
                return False
            now, other = max(time, ledger.now), ledger.waiting.get(key)
            row = (value,) if is_truth else (value, None, None if group is None else [group])
            half = time, ledger.counts["halves"], key, is_truth, row
            if other is None:
                values = (value, sample[2]) if is_truth else (sample[1], value)
            elif other[IS_TRUTH] == is_truth or other[TIME] < now - ledger.max_wait:
                return False
            elif not is_truth:
                values = other[ROW][0], value
            elif other[ROW][1] is None:
                values, time = (value, other[ROW][0]), other[TIME]
                group = other[ROW][2] and other[ROW][2][0]
            else:
                return False
            event = sink.log.detached(values, None, group, time if sink.takes_times else None)
            if event is None or not sink.can_wait(event):
                return False
            if len(sink.log.events) >= MAX_UNLIKE:
                sink.flush()
            with Undo() as undo:
                ledger.enter(half, now, other is not None, undo)
                if other is not None:
                    undo.steps.append((_withdraw, (sink.log.events, event)))
                    sink.log.events.append(event)
        return True

    def _horizon(self) -> float:
        return min(times.horizon(self.max_ahead), times.horizon(self.sink.max_ahead))

    def _fits(self, group: Any) -> bool:
        return type(group) in (str, int) if self.grouped else group is None

    def take(self, sides: list[Side], outer: Undo | None = None) -> Batch | None:
        """Take halves in the order of their rows. Returns the pairs that they completed.

        With `outer`, the caller holds this lock and the sink's until that has ended.
        """
        with self.lock, self.sink.lock:
            self.sink.flush()
            places = np.concatenate([side.rows for side in sides])
            order = np.argsort(places, kind="stable")
            at = np.concatenate([self._times(batch, is_truth) for batch, is_truth, _ in sides])[
                order
            ]
            now = np.fmax.accumulate(np.fmax(at, self.ledger.now))
            ids, flags, rows = [], [], []
            for batch, is_truth, _ in sides:
                ids += self._ids(batch.columns[0])
                flags += [is_truth] * batch.size
                rows += self._rows(batch, is_truth)
            stamps, first = np.where(np.isnan(at), now, at).tolist(), self.ledger.counts["halves"]
            halves = [
                (stamps[n], first + n, ids[i], flags[i], rows[i])
                for n, i in enumerate(order.tolist())
            ]
            step = self.ledger.plan(halves, now.tolist(), not self.sink.kind.having(Role.TRUTH))
            with Undo(outer) as undo:
                undo.keep(self, "clocked", "grouped")
                joined = self._feed(step, places[order][step.places], undo) if step.pairs else None
                self.ledger.apply(step, undo)
                self._note_sample(step)
                for batch in (side.batch for side in sides if not side.is_truth):
                    self.clocked |= batch.times is None
                    self.grouped = batch.group is not None or batch.segment is not None
            return joined

    def _note_sample(self, step: Step) -> None:
        kind = self.sink.kind
        is_simple = len(kind.inputs) == 2 and not (kind.slicing or kind.takes(Values.SETS))
        ids = [*islice(step.waiting, 1)]
        if self._sample and ids and type(ids[0]) is not type(self._sample[0]):
            self._sample = None
        if is_simple and step.pairs:
            truth, prediction = step.pairs[-1]
            self._sample = truth[ID], truth[ROW][0], prediction[ROW][0]

    def _feed(self, step: Step, rows: Array, undo: Undo) -> Batch:
        """Feed the new pairs, and return them in the order of their predictions.

        Truths often come sorted by label, which an alarm would take for a drop.
        """
        joined = self._joined(step.pairs)
        made = np.array([prediction[:ID] for _, prediction in step.pairs])
        order = np.lexsort(made.T[::-1])
        ordered = joined if (order[1:] > order[:-1]).all() else joined.take(order)
        # Others get them as they came, so that what is late does not depend on the batches.
        with renumbered(rows[order] if self.sink.needs_order else rows):
            self.sink.feed(ordered if self.sink.needs_order else joined, undo)
        return ordered

    def _ids(self, column: Column) -> list[Any]:
        ids = column.tolist()
        if not set(map(type, ids)) <= {str, int}:
            ids = column.as_matrix().labels().tolist()
        if None in ids:
            raise RowError("ids", "a missing value", ids.index(None), "Every row needs an ID.")
        is_text = isinstance(next(iter(self.ledger.matched or self.ledger.waiting or ids)), str)
        if len({is_text, *(kind is str for kind in set(map(type, ids)))}) > 1:
            row = next(row for row, key in enumerate(ids) if isinstance(key, str) != is_text)
            remedy = "Text and numbers never match; convert all IDs to one type."
            raise RowError("ids", f"the value {show(ids[row])}", row, remedy)
        return ids

    def _rows(self, batch: Batch, is_truth: bool) -> list[tuple[Any, ...]]:
        """Each half's values. They are checked now: a bad one must not block its partner later."""
        model, kind, label_type = self.sink.model, self.sink.kind, self._waiting_type()
        inputs = kind.having(Role.TRUTH if is_truth else Role.PREDICTION)
        given = list(zip(inputs, batch.columns[1:], strict=True))
        parts: list[Part] = [model.validate(of, column, label_type) for of, column in given]
        values = [detached(kind.widened(of, column)) for of, column in given]
        if not is_truth:
            if batch.weights is not None and not self.sink.takes_weights:
                raise ValueError("An alarm takes no weights.")
            parts += [] if batch.weights is None else [read_weights(batch.weights)]
            group = batch.segment if batch.group is None else read_keys(batch.group)
            if self.grouped not in (None, group is not None):
                raise ValueError("Give a group with all predictions, or with none.")
            if group is not None:
                with model.lock:
                    model.counts.groups.validate(group)
            # In lists, so that a missing weight or key differs from none at all.
            for extra in (batch.weights, group):
                held = [None] if extra is None else [[value] for value in detached(extra)]
                values.append(held * (batch.size // len(held)))
        screen(kind, parts)  # what it would skip waits all the same, and is skipped as a pair
        return list(zip(*values, strict=True))

    def _waiting_type(self) -> type | None:
        """The type of the labels that wait, which the sink cannot know before its first pair."""
        kind = self.sink.kind
        if self.sink.model.counts.label_type():
            return None
        for half in islice(self.ledger.waiting.values(), 100):
            of = kind.having(Role.TRUTH if half[IS_TRUTH] else Role.PREDICTION)[0]
            if of.values is Values.LABELS and isinstance(half[ROW][0], str | int | float):
                return type(half[ROW][0])
        return None

    def _times(self, batch: Batch, is_truth: bool) -> Array:
        if batch.times is None:
            return np.full(batch.size, clock.time() if self.clocked or not is_truth else np.nan)
        for margin in {self.max_ahead, self.sink.max_ahead}:
            times.require_believable(batch.times, margin)
        if not is_truth and (untimed := np.isnan(batch.times)).any():
            remedy = "A prediction needs its time, to wait from."
            raise RowError("time", "a missing value", untimed.argmax(), remedy)
        return batch.times

    def _joined(self, pairs: list[tuple[Half, Half]]) -> Batch:
        *columns, weights, keys = zip(*(t[ROW] + p[ROW] for t, p in pairs), strict=True)
        amounts = [1 if w is None else w[0] for w in weights] if any(weights) else None
        group = [key[0] for key in keys] if any(keys) else None
        named = dict(zip(self.sink.kind.names, map(reattached, columns), strict=True))
        return Batch.of(named, amounts, group)._replace(times=np.array([p[TIME] for _, p in pairs]))


def _withdraw(events: list[Event], event: Event) -> None:
    if event in events:
        events.remove(event)
