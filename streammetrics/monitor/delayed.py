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
from streammetrics.monitor.docstrings import documented
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.join import MemoryJoin
from streammetrics.monitor.join_buffer import JoinBuffer
from streammetrics.monitor.window import Window
from streammetrics.state import State, Stored, from_bytes

JoinTarget = BaseAccumulator | Window[BaseAccumulator] | DropAlarm | HistoryAlarm
T = TypeVar("T", bound=JoinTarget, covariant=True)


@documented
class DelayedTruth(Stored, Generic[T], kind="DelayedTruth"):
    """Join predictions with truths that come at another time, and count the pairs.

    A prediction and a truth with the same ID make a pair, whichever comes first. The pair goes to
    `target`. A join can be saved with all that waits in it, and compared with `==`.

    Parameters
    ----------
    target : accumulator, window or alarm
        What counts the pairs. An `AuditAccumulator` is refused, because it also needs the
        predictions that never get a truth.
    max_wait : duration
        How long a prediction or a truth waits for its partner. It expires once the latest time
        given is more than this past its own. Matched IDs are remembered for as long. A duration is
        a number of seconds, a timedelta, or text such as "90s" or "1d".
    max_pending : int, optional
        How many predictions and truths may wait, and how many matched IDs are remembered. Beyond
        that, the oldest expire. By default none expires before `max_wait`, and a call is refused
        if it would leave over a million waiting, or over ten million remembered.
    {max_ahead}

    Notes
    -----
    IDs match by their text, so 7 matches "7" and does not match "007". The first prediction and
    the first truth of an ID count. Later ones are dropped as duplicates.

    If the target has `missing="skip"`, an empty truth is passed over, and its prediction waits on.

    Examples
    --------
    >>> from streammetrics import Accumulator, DelayedTruth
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
        """The accumulator, window or alarm that counts the pairs. Read the results from it.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> join = DelayedTruth(Accumulator()).add_predictions([7], ["ham"]).add_truth([7], ["ham"])
        >>> join.target.accuracy()
        1.0
        """
        return self._target

    @property
    def max_pending(self) -> int | None:
        """How many predictions and truths may wait, or None if no limit was given.

        Set it to go on with a join that has become full.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> join = DelayedTruth(Accumulator())
        >>> join.max_pending = 2
        >>> join.add_predictions([7, 8, 9], ["spam", "ham", "ham"])
        <DelayedTruth: 0 matched, 2 pending, 1 expired, 0 duplicate>
        """
        return self._buffer.max_pending

    @max_pending.setter
    def max_pending(self, limit: int | None) -> None:
        with self._join.lock:
            self._buffer.max_pending = _read_limit(limit)

    @property
    def n_matched(self) -> int:
        """The number of pairs that were fed to the target.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> DelayedTruth(Accumulator()).add_truth([7], [1]).add_predictions([7], [0]).n_matched
        1
        """
        return self._buffer.counts["matched"]

    @property
    def n_pending(self) -> int:
        """The number of predictions and truths that wait for their partner.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> DelayedTruth(Accumulator()).add_predictions([7], [0]).add_truth([8], [1]).n_pending
        2
        """
        return len(self._buffer.waiting)

    @property
    def n_expired(self) -> int:
        """The number of predictions and truths that were dropped before their partner came.

        Compare it with `n_matched`. If the truth of some rows is missing for a reason, the metrics
        of the other rows are biased.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> join = DelayedTruth(Accumulator(), max_wait="1h").add_predictions([7], [0], time=0)
        >>> join.add_predictions([8], [1], time=7200).n_expired
        1
        """
        return self._buffer.counts["expired"]

    @property
    def n_duplicate(self) -> int:
        """The number of predictions and truths dropped because their ID already had one.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> DelayedTruth(Accumulator()).add_predictions([7, 7], [0, 1]).n_duplicate
        1
        """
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
        """Add a batch of predictions, and count those whose truth is already waiting.

        A pair counts at its prediction's time, with its prediction's weight and group.

        Parameters
        ----------
        {ids}
        *predictions : array-like
            What the target's `update` takes after the truth: `y_pred` for labels, `y_score` for
            scores, or the predictions of both models for a `PairedAccumulator`.
        {time}
        {sample_weight}
        {group}
        {named_columns}

        Returns
        -------
        self
            This join, so that calls can be chained.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> join = DelayedTruth(Accumulator())
        >>> join.add_predictions([7, 8], ["spam", "ham"], group=["eu", "us"])
        <DelayedTruth: 0 matched, 2 pending, 0 expired, 0 duplicate>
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
        """Add a batch of truths, and count those whose prediction is already waiting.

        The pairs of one call reach an alarm in the order of their predictions. So give truths that
        are sorted by label in one call: a call for each label would look like a drop.

        Parameters
        ----------
        {ids}
        y_true : array-like
            The truth of each row, as the target's `update` takes it.
        time : array-like of shape (n_rows,) or a single time, optional
            When the truths came, which only decides what expires. The default is the time of the
            latest prediction.

        Returns
        -------
        self
            This join, so that calls can be chained.

        Examples
        --------
        >>> from streammetrics import Accumulator, DelayedTruth
        >>> join = DelayedTruth(Accumulator()).add_predictions([7, 8], ["spam", "ham"])
        >>> join.add_truth(["8", "7"], ["ham", "ham"]).target.accuracy()
        0.5
        """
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
