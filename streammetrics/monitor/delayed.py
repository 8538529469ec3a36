"""Joining predictions with truths that come at another time."""

from typing import Any, Generic, Self, TypeVar

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, in_order
from streammetrics.core.kind import Feature, Role
from streammetrics.errors import show
from streammetrics.inputs import times
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.containers import require_aligned
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.join import MemoryJoin
from streammetrics.monitor.join_buffer import JoinBuffer
from streammetrics.monitor.window import Window
from streammetrics.state import State, Stored, from_bytes

JoinTarget = BaseAccumulator | Window[BaseAccumulator] | DropAlarm | HistoryAlarm
T = TypeVar("T", bound=JoinTarget, covariant=True)


class DelayedTruth(Stored, Generic[T], kind="DelayedTruth"):
    """Joins predictions and truths by ID, in either order, and feeds the pairs to `target`.

    Parameters
    ----------
    target : accumulator, window or alarm
        What counts the pairs.
    max_wait : duration
        A prediction or a truth expires once the latest time given is this far past its own.
    max_pending : int, optional
        How many predictions and truths may wait, and how many matched IDs are remembered. Beyond
        that, the oldest expire. By default none expires before `max_wait`, and a call is refused
        if it would leave over a million waiting, or over ten million remembered.
    max_ahead : duration or None
        A time that is further than this ahead of the clock is refused.

    Notes
    -----
    IDs match by their text, so 7 matches "7" and does not match "007".
    The first prediction and the first truth of an ID count. Later ones are dropped as duplicates.
    If the target has `missing="skip"`, an empty truth is passed over, and its prediction waits on.

    Examples
    --------
    >>> from streammetrics import Accumulator
    >>> join = DelayedTruth(Accumulator()).add_predictions([7, 8], ["spam", "ham"])
    >>> join.add_truth([8], ["ham"])
    <DelayedTruth: 1 matched, 1 pending, 0 expired, 0 duplicate>
    """

    def __init__(
        self,
        target: T,
        max_wait: Any = "24h",
        *,
        max_pending: int | None = None,
        max_ahead: Any = "5m",
    ) -> None:
        if not isinstance(target, BaseAccumulator | Window | DropAlarm | HistoryAlarm):
            raise ValueError(f"target must be an accumulator, window or alarm, not {show(target)}.")
        if Feature.AUDIT in target._sink.kind.offers:
            raise ValueError(
                "An audit needs the predictions that never get a truth, and this join drops them. "
                "Use evaluate(predictions, truth=..., id=..., into=AuditAccumulator())."
            )
        self._target = target
        self._buffer = JoinBuffer(times.duration(max_wait, "max_wait"), _read_limit(max_pending))
        ahead = None if max_ahead is None else times.duration(max_ahead, "max_ahead")
        self._join = MemoryJoin(target._sink, self._buffer, ahead)

    @property
    def target(self) -> T:
        """The accumulator, window or alarm that counts the pairs."""
        return self._target

    @property
    def max_pending(self) -> int | None:
        """The limit that was given, if any. Set it to go on with a join that has become full."""
        return self._buffer.max_pending

    @max_pending.setter
    def max_pending(self, limit: int | None) -> None:
        with self._join.lock:
            self._buffer.max_pending = _read_limit(limit)

    @property
    def n_matched(self) -> int:
        """The number of pairs that were fed to the target."""
        return self._buffer.counts["matched"]

    @property
    def n_pending(self) -> int:
        """The number of predictions and truths that wait for their other half."""
        return len(self._buffer.waiting)

    @property
    def n_expired(self) -> int:
        """The number of predictions and truths that were dropped before their partner came."""
        return self._buffer.counts["expired"]

    @property
    def n_duplicate(self) -> int:
        """The number of predictions and truths dropped because their ID already had one."""
        return self._buffer.counts["duplicate"]

    def add_predictions(
        self,
        ids: Any,
        *predictions: Any,
        time: Any = None,
        sample_weight: Any = None,
        group: Any = None,
        **named: Any,
    ) -> Self:
        """Add predictions: `y_pred`, or whatever the target's `update` takes after the truth.

        A pair counts with its prediction's weight and group, and at its prediction's `time`, which
        is by default the present.
        """
        is_single = len(predictions) == 1 and sample_weight is None and not named
        if is_single and self._try_add_one(ids, predictions[0], False, time, group):
            return self
        names = tuple(of.name for of in self._join.sink.kind.having(Role.PREDICTION))
        given = dict(zip(names, in_order(names, predictions, named), strict=True))
        slicing = self._join.sink.kind.slicing
        columns = {"ids": ids, **given}
        require_aligned(columns | {"sample_weight": sample_weight, "group": group, "time": time})
        batch = Batch.of(columns, sample_weight, None if slicing else group)
        if slicing:
            batch = batch._replace(group=slicing.columns(slicing.named(group), batch.size))
        return self._add_batch(batch, time, False)

    def add_truth(self, ids: Any, y_true: Any, *, time: Any = None) -> Self:
        """Add truths. Without a `time`, they come at the time of the latest prediction."""
        if self._try_add_one(ids, y_true, True, time, None):
            return self
        if len(truths := self._join.sink.kind.having(Role.TRUTH)) != 1:
            raise ValueError("This target takes no truth: its predictions count as they come.")
        columns = {"ids": ids, truths[0].name: y_true}
        require_aligned(columns | {"time": time})
        return self._add_batch(Batch.of(columns), time, True)

    def _try_add_one(self, ids: Any, values: Any, is_truth: bool, time: Any, group: Any) -> bool:
        """Try the fast path for a service that adds its events one by one, each in a list."""
        if not (type(ids) is type(values) is list and len(ids) == len(values) == 1):
            return False
        time = time[0] if type(time) is list and len(time) == 1 and time[0] is not None else time
        if type(group) is list and len(group) == 1 and self._join.grouped:
            group = group[0]
        return self._join.try_add_one(ids[0], values[0], is_truth, time, group)

    def _add_batch(self, batch: Batch, time: Any, is_truth: bool) -> Self:
        if time is not None:
            batch = batch._replace(times=self._join.sink.read_times(time, batch.columns[0]))
        if batch.size:
            self._join.add_batch(batch, is_truth)
        return self

    def _state(self) -> State:
        with self._join.lock:
            return {
                "target": from_bytes(self._target.to_bytes()),
                "options": {
                    "max_wait": self._buffer.max_wait,
                    "max_pending": self._buffer.max_pending,
                    "max_ahead": self._join.max_ahead,
                },
                "clocked": self._join.clocked,
                "grouped": self._join.grouped,
                **self._buffer.state(),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        restored = cls(state["target"], **state["options"])
        join = restored._join
        join.clocked, join.grouped = state["clocked"], state["grouped"]
        join.buffer.restore(state)
        return restored

    def __repr__(self) -> str:
        return (
            f"<DelayedTruth: {self.n_matched:,} matched, {self.n_pending:,} pending, "
            f"{self.n_expired:,} expired, {self.n_duplicate:,} duplicate>"
        )


def _read_limit(max_pending: object) -> int | None:
    if max_pending is None:
        return None
    if not isinstance(max_pending, int | np.integer) or max_pending < 1:
        raise ValueError(f"max_pending must be a whole number above 0, not {show(max_pending)}.")
    return int(max_pending)
