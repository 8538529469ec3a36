"""The inside of a `DelayedTruth`, which validates halves, pairs them and feeds the pairs to a sink.

`watch` pairs its events in `watch.join`, which also handles corrections and several models for one
ID. That general code would halve the speed of a `DelayedTruth`, so the two are separate. They share
the rule for IDs in `ids.py`, and `tests/watch/test_join.py` checks that they agree.
"""

import time as clock
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.events import MAX_UNLIKE, Event
from streammetrics.core.kind import Role, Values
from streammetrics.core.missing import screen
from streammetrics.core.sink import Sink
from streammetrics.errors import RowError, renumbered
from streammetrics.inputs import times
from streammetrics.inputs.amounts import read_weights
from streammetrics.inputs.batch import Batch, Part, read_keys
from streammetrics.inputs.detached import detached, reattached
from streammetrics.locks import Locked
from streammetrics.monitor.ids import read_ids
from streammetrics.monitor.join_buffer import (
    ID,
    IS_TRUTH,
    TIME,
    VALUES,
    BufferChanges,
    Half,
    HalfValues,
    JoinBuffer,
)
from streammetrics.undo import Undo

_SCALAR_TYPES = (str, int, bool, float)


class MemoryJoin(Locked):
    """A streaming join whose halves wait in memory. Each call takes effect wholly or not at all."""

    rank: ClassVar[int] = 2

    def __init__(self, sink: Sink, buffer: JoinBuffer, max_ahead: float | None) -> None:
        super().__init__()
        self.sink, self.buffer, self.max_ahead = sink, buffer, max_ahead
        self.clocked = False  # whether predictions take their time from the clock
        self.grouped: bool | None = None  # whether predictions have groups, once that is known
        # A truth and a prediction that the sink has accepted. To validate a single half,
        # `try_add_one` completes it with the other value from here.
        self._accepted: tuple[object, object] | None = None

    def try_add_one(self, key: Any, value: Any, is_truth: bool, time: Any, group: Any) -> bool:
        """Add one half on the fast path, which builds no batch and logs a pair as a single event.

        Returns False, with nothing changed, if the half needs the checks of `add_batch`.
        """
        sink, buffer, accepted = self.sink, self.buffer, self._accepted
        if accepted is None or type(value) not in _SCALAR_TYPES:
            return False
        with self.lock, sink.lock:
            if type(key) is not buffer.id_type:
                if type(key) is not int:
                    return False
                key = str(key)
            if time is None:
                time = clock.time() if self.clocked or not is_truth else buffer.watermark
                has_valid_time = self.clocked or is_truth
            else:
                time = times.usual(time)
                has_valid_time = time is not None and 0 <= time <= self._latest_allowed_time()
            if not has_valid_time or key in buffer.matched or not buffer.has_room(1):
                return False
            if not is_truth and not self._is_valid_group(group):
                return False
            watermark, other = max(time, buffer.watermark), buffer.waiting.get(key)
            values = (value,) if is_truth else (value, None, None if group is None else [group])
            half = time, buffer.counts["halves"], key, is_truth, values
            if other is None:
                pair = (value, accepted[1]) if is_truth else (accepted[0], value)
            elif other[IS_TRUTH] == is_truth or other[TIME] < watermark - buffer.max_wait:
                return False  # this half is a duplicate, or its partner has expired
            elif not is_truth:
                pair = other[VALUES][0], value
            elif other[VALUES][1] is None:
                pair, time = (value, other[VALUES][0]), other[TIME]
                group = other[VALUES][2] and other[VALUES][2][0]
            else:
                return False  # the prediction has a weight
            event = sink.log.detached(pair, None, group, time if sink.takes_times else None)
            if event is None or not sink.can_wait(event):
                return False
            if len(sink.log.events) >= MAX_UNLIKE:
                sink.flush()
            with Undo() as undo:
                buffer.add_one(half, watermark, other is not None, undo)
                if other is not None:
                    undo.steps.append((_remove_event, (sink.log.events, event)))
                    sink.log.events.append(event)
        return True

    def _latest_allowed_time(self) -> float:
        return min(times.horizon(self.max_ahead), times.horizon(self.sink.max_ahead))

    def _is_valid_group(self, group: object) -> bool:
        return type(group) in (str, int) if self.grouped else group is None

    def add_batch(self, batch: Batch, is_truth: bool) -> None:
        """Add predictions or truths, whose first column holds their IDs, and feed the new pairs."""
        buffer = self.buffer
        with self.lock, self.sink.lock:
            self.sink.flush()
            event_times = self._read_times(batch, is_truth)
            ids, (values, is_empty) = read_ids(batch.columns[0]), self._read_values(batch, is_truth)
            if is_truth and is_empty.any():
                # An empty truth is one that is not known yet, so it must not use up its ID.
                if len(rows := np.flatnonzero(~is_empty)):
                    with renumbered(rows):
                        self.add_batch(batch.take(rows), is_truth)
                return
            watermarks = np.fmax.accumulate(np.fmax(event_times, buffer.watermark))
            event_times = np.where(np.isnan(event_times), watermarks, event_times)
            serials = range(buffer.counts["halves"], buffer.counts["halves"] + batch.size)
            sides, needs_truth = [is_truth] * batch.size, bool(self.sink.kind.having(Role.TRUTH))
            with Undo() as undo:
                ids = buffer.unify_ids(ids, undo)
                halves = list(zip(event_times.tolist(), serials, ids, sides, values, strict=True))
                changes = buffer.plan(halves, watermarks.tolist(), needs_truth)
                if changes.pairs:
                    self._feed_pairs(changes, undo)
                buffer.apply(changes, undo)
                self._remember_accepted(changes)
                if not is_truth:
                    undo.keep(self, "clocked", "grouped")
                    self.clocked |= batch.times is None
                    self.grouped = batch.group is not None or batch.segment is not None

    def _remember_accepted(self, changes: BufferChanges) -> None:
        """Enable the fast path, if a row of this kind is one scalar truth and one prediction."""
        kind = self.sink.kind
        has_scalar_rows = len(kind.inputs) == 2 and not (kind.slicing or kind.takes(Values.SETS))
        if has_scalar_rows and changes.pairs:
            truth, prediction = changes.pairs[-1]
            self._accepted = truth[VALUES][0], prediction[VALUES][0]

    def _feed_pairs(self, changes: BufferChanges, undo: Undo) -> None:
        """Feed the new pairs to the sink. Its errors name rows of the caller's batch.

        A sink that depends on order gets the pairs in the order of their predictions, because
        truths often come sorted by label, which an alarm would take for a drop. Other sinks get
        them in order of arrival, so that which pairs are late does not depend on the batches.
        """
        batch, rows = self._batch_of_pairs(changes.pairs), np.array(changes.positions)
        if self.sink.needs_order:
            times_and_serials = np.array([prediction[:ID] for _, prediction in changes.pairs])
            order = np.lexsort(times_and_serials.T[::-1])
            if not (order[1:] > order[:-1]).all():
                batch, rows = batch.take(order), rows[order]
        with renumbered(rows):
            self.sink.feed(batch, undo)

    def _read_values(self, batch: Batch, is_truth: bool) -> tuple[list[HalfValues], Array]:
        """Validate and copy each half's values. A bad half must not block its partner later.

        The second result marks the halves that the sink would skip for a missing value.
        """
        model, kind, label_type = self.sink.model, self.sink.kind, self._waiting_label_type()
        inputs = kind.having(Role.TRUTH if is_truth else Role.PREDICTION)
        given = list(zip(inputs, batch.columns[1:], strict=True))
        parts: list[Part] = [model.validate(of, column, label_type) for of, column in given]
        columns = [detached(kind.widened(of, column)) for of, column in given]
        if not is_truth:
            if batch.weights is not None:
                if not self.sink.takes_weights:
                    raise ValueError("An alarm takes no weights.")
                parts.append(read_weights(batch.weights))
            group = batch.segment if batch.group is None else read_keys(batch.group)
            if self.grouped not in (None, group is not None):
                raise ValueError("Give a group with all predictions, or with none.")
            if group is not None:
                with model.lock:
                    model.counts.groups.validate(group)
            # Each weight and group is wrapped in a list, so that a missing value, [None], differs
            # from an argument that was not given, None.
            for extra in (batch.weights, group):
                wrapped = [None] if extra is None else [[value] for value in detached(extra)]
                columns.append(wrapped * (batch.size // len(wrapped)))
        is_empty = np.zeros(batch.size, bool)
        if screened := screen(kind, parts):
            is_empty[screened.skipped] = True
        return list(zip(*columns, strict=True)), is_empty

    def _waiting_label_type(self) -> type | None:
        """Return the waiting labels' type, which the sink cannot know before its first pair."""
        kind = self.sink.kind
        if self.sink.model.counts.label_type():
            return None
        for half in islice(self.buffer.waiting.values(), 100):
            of = kind.having(Role.TRUTH if half[IS_TRUTH] else Role.PREDICTION)[0]
            if of.values is Values.LABELS and isinstance(half[VALUES][0], str | int | float):
                return type(half[VALUES][0])
        return None

    def _read_times(self, batch: Batch, is_truth: bool) -> Array:
        """Return each half's time, or NaN for a truth that is to take the watermark's."""
        if batch.times is None:
            return np.full(batch.size, clock.time() if self.clocked or not is_truth else np.nan)
        for margin in {self.max_ahead, self.sink.max_ahead}:
            times.require_believable(batch.times, margin)
        if not is_truth and (untimed := np.isnan(batch.times)).any():
            remedy = "A prediction needs its time, to wait from."
            raise RowError("time", "a missing value", untimed.argmax(), remedy)
        return batch.times

    def _batch_of_pairs(self, pairs: list[tuple[Half, Half]]) -> Batch:
        rows = (truth[VALUES] + prediction[VALUES] for truth, prediction in pairs)
        *columns, weights, groups = zip(*rows, strict=True)
        batch = Batch.of(
            dict(zip(self.sink.kind.names, map(reattached, columns), strict=True)),
            [1 if weight is None else weight[0] for weight in weights] if any(weights) else None,
            [group[0] for group in groups] if any(groups) else None,
        )
        return batch._replace(times=np.array([prediction[TIME] for _, prediction in pairs]))


def _remove_event(events: list[Event], event: Event) -> None:
    if event in events:
        events.remove(event)
