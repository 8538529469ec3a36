"""Joining predictions with truths that come at another time."""

from typing import Any, Generic, Self, TypeVar

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, in_order
from streammetrics.core.kind import Role
from streammetrics.errors import show
from streammetrics.inputs import times
from streammetrics.inputs.batch import Batch
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.join import Join, Side
from streammetrics.monitor.ledger import Ledger
from streammetrics.monitor.window import Window
from streammetrics.state import State, Stored, from_bytes

T = TypeVar("T", bound="BaseAccumulator | Window[Any] | DropAlarm | HistoryAlarm")


class DelayedTruth(Stored, Generic[T], kind="DelayedTruth"):
    """Joins predictions and truths by ID, in either order, and feeds the pairs to `target`.

    `target` is an accumulator, a window or an alarm. A half expires once the latest time given is
    more than `max_wait` past its own, or when more than `max_pending` wait and it is the oldest.
    A second half of the same sort for an ID is a duplicate, and is dropped.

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
        max_pending: int = 1_000_000,
        max_ahead: Any = "5m",
    ) -> None:
        if not isinstance(target, BaseAccumulator | Window | DropAlarm | HistoryAlarm):
            raise ValueError(f"target must be an accumulator, window or alarm, not {show(target)}.")
        if not isinstance(max_pending, int | np.integer) or max_pending < 1:
            raise ValueError(
                f"max_pending must be a whole number above 0, not {show(max_pending)}."
            )
        self._target = target
        self._ledger = Ledger(times.duration(max_wait, "max_wait"), int(max_pending))
        ahead = None if max_ahead is None else times.duration(max_ahead, "max_ahead")
        self._join = Join(target._sink, self._ledger, ahead)

    @property
    def target(self) -> T:
        """What the pairs are fed to."""
        return self._target

    @property
    def n_matched(self) -> int:
        """The number of pairs that were fed."""
        return self._ledger.counts["matched"]

    @property
    def n_pending(self) -> int:
        """The number of predictions and truths that wait for their other half."""
        return len(self._ledger.waiting)

    @property
    def n_expired(self) -> int:
        """The number of predictions and truths that waited in vain."""
        return self._ledger.counts["expired"]

    @property
    def n_duplicate(self) -> int:
        """The number of predictions and truths dropped because their ID already had one."""
        return self._ledger.counts["duplicate"]

    def add_predictions(
        self,
        ids: Any,
        *predictions: Any,
        time: Any = None,
        sample_weight: Any = None,
        group: Any = None,
        **named: Any,
    ) -> Self:
        """Take `y_pred`, or whatever the target's `update` takes after the truth.

        A pair is credited to its prediction's `time`, by default now, weight and group.
        """
        is_single = len(predictions) == 1 and sample_weight is None and not named
        if is_single and self._took_one(ids, predictions[0], False, time, group):
            return self
        names = tuple(of.name for of in self._join.sink.kind.having(Role.PREDICTION))
        given = dict(zip(names, in_order(names, predictions, named), strict=True))
        slicing = self._join.sink.kind.slicing
        batch = Batch.of({"ids": ids, **given}, sample_weight, None if slicing else group)
        if slicing:
            batch = batch._replace(group=slicing.columns(slicing.named(group), batch.size))
        return self._add(batch, time, False)

    def add_truth(self, ids: Any, y_true: Any, *, time: Any = None) -> Self:
        """Take truths. Without a `time`, they come at the time of the latest prediction."""
        if self._took_one(ids, y_true, True, time, None):
            return self
        if len(truths := self._join.sink.kind.having(Role.TRUTH)) != 1:
            raise ValueError("This target takes no truth: its predictions count as they come.")
        return self._add(Batch.of({"ids": ids, truths[0].name: y_true}), time, True)

    def _took_one(self, ids: Any, values: Any, is_truth: bool, time: Any, group: Any) -> bool:
        """A service adds its events one by one, each in a list."""
        if not (type(ids) is type(values) is list and len(ids) == len(values) == 1):
            return False
        time = time[0] if type(time) is list and len(time) == 1 and time[0] is not None else time
        group = (
            group[0] if type(group) is list and len(group) == 1 and self._join.grouped else group
        )
        return self._join.take_one(ids[0], values[0], is_truth, time, group)

    def _add(self, batch: Batch, time: Any, is_truth: bool) -> Self:
        if time is not None:
            batch = batch._replace(times=times.read_times(time, batch.columns[0]))
        if batch.size:
            self._join.take([Side(batch, is_truth, np.arange(batch.size))])
        return self

    def _state(self) -> State:
        with self._join.lock:
            return {
                "target": from_bytes(self._target.to_bytes()),
                "options": {
                    "max_wait": self._ledger.max_wait,
                    "max_pending": self._ledger.max_pending,
                    "max_ahead": self._join.max_ahead,
                },
                "clocked": self._join.clocked,
                "grouped": self._join.grouped,
                **self._ledger.state(),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        join = (restored := cls(state["target"], **state["options"]))._join
        join.clocked, join.grouped = state["clocked"], state["grouped"]
        join.ledger.restore(state)
        return restored

    def __repr__(self) -> str:
        return (
            f"<DelayedTruth: {self.n_matched:,} matched, {self.n_pending:,} pending, "
            f"{self.n_expired:,} expired, {self.n_duplicate:,} duplicate>"
        )
