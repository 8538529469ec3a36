"""Joining predictions with truths that come at another time."""

import time as clock
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.accumulators.kind import Kind
from streammetrics.arrays import Array
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs import times
from streammetrics.inputs.batch import Batch, first_missing, missing_rows, read_weights
from streammetrics.inputs.column import Column
from streammetrics.inputs.rows import detached, reattached
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.ledger import ID, ROW, TIME, Half, Ledger, Step
from streammetrics.monitor.panes import Panes
from streammetrics.monitor.window import Window, in_order
from streammetrics.state import State, Stored, from_bytes


class Side(NamedTuple):
    """Predictions or truths, whose first column is their ID."""

    batch: Batch
    is_truth: bool
    rows: Array  # where each stands among the events of a call


class DelayedTruth(Stored, kind="DelayedTruth"):
    """Joins predictions and truths by ID, in either order, and feeds the pairs to `target`.

    `target` is an accumulator, a window or an alarm. A half expires once the latest time given is
    more than `max_wait` past its own, or when more than `max_pending` wait and it is the oldest.
    A second half of the same sort for an ID is a duplicate, and is dropped.

    >>> from streammetrics import Accumulator
    >>> join = DelayedTruth(Accumulator()).add_predictions([7, 8], ["spam", "ham"])
    >>> join.add_truth([8], ["ham"])
    <DelayedTruth: 1 matched, 1 pending, 0 expired, 0 duplicate>
    """

    _rank: ClassVar[int] = 2

    def __init__(
        self,
        target: Kind | Window | DropAlarm,
        max_wait: Any = "24h",
        *,
        max_pending: int = 1_000_000,
        max_ahead: Any = "5m",
    ) -> None:
        if not isinstance(target, Kind | Window | DropAlarm):
            raise ValueError(f"target must be an accumulator, window or alarm, not {show(target)}.")
        if not isinstance(max_pending, int | np.integer) or max_pending < 1:
            raise ValueError(
                f"max_pending must be a whole number above 0, not {show(max_pending)}."
            )
        self._target = target
        self._ledger = Ledger(times.duration(max_wait, "max_wait"), int(max_pending))
        self._max_ahead = None if max_ahead is None else times.duration(max_ahead, "max_ahead")
        self._clocked = False  # whether predictions take their time from the clock
        self._grouped: bool | None = None  # whether predictions have groups
        self._create_lock()

    @property
    def target(self) -> Any:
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

    @property
    def _model(self) -> Kind:
        target = self._target
        if isinstance(target, Kind):
            return target
        return target._total if isinstance(target, Window) else target._reference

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
        names = self._model._inputs[1:]
        given = dict(zip(names, in_order(names, predictions, named), strict=True))
        return self._add(Batch.of({"ids": ids, **given}, sample_weight, group), time, False)

    def add_truth(self, ids: Any, y_true: Any, *, time: Any = None) -> Self:
        """Take truths. Without a `time`, they come at the time of the latest prediction."""
        return self._add(Batch.of({"ids": ids, "y_true": y_true}, None, None), time, True)

    def _add(self, batch: Batch, time: Any, is_truth: bool) -> Self:
        if time is not None:
            batch = batch._replace(times=times.read_times(time, batch.columns[0]))
        if batch.size:
            self._join([Side(batch, is_truth, np.arange(batch.size))])
        return self

    def _join(self, sides: list[Side]) -> Batch | None:
        """Take halves in the order of their rows, and return the pairs that they completed."""
        with self._lock:
            places = np.concatenate([side.rows for side in sides])
            order = np.argsort(places, kind="stable")
            at = np.concatenate([self._times(batch, is_truth) for batch, is_truth, _ in sides])[
                order
            ]
            now = np.fmax.accumulate(np.fmax(at, self._ledger.now))
            ids, flags, rows = [], [], []
            for batch, is_truth, _ in sides:
                ids += self._ids(batch.columns[0])
                flags += [is_truth] * batch.size
                rows += self._rows(batch, is_truth)
            stamps, first = np.where(np.isnan(at), now, at).tolist(), self._ledger.counts["halves"]
            halves = [
                (stamps[n], first + n, ids[i], flags[i], rows[i])
                for n, i in enumerate(order.tolist())
            ]
            step = self._ledger.plan(halves, now.tolist())
            joined = None
            if step.pairs:  # first, so that a refusal changes nothing
                joined = self._feed(step, places[order][step.places])
            self._ledger.apply(step)
            for batch in (side.batch for side in sides if not side.is_truth):
                self._clocked |= batch.times is None
                self._grouped = batch.group is not None or batch.segment is not None
            return joined

    def _feed(self, step: Step, rows: Array) -> Batch:
        """Give the target the new pairs, and return them in the order of their predictions.

        Truths often come sorted by label, which an alarm would take for a drop.
        """
        joined = self._joined(step.pairs)
        made = np.array([prediction[:ID] for _, prediction in step.pairs])
        order = np.lexsort(made.T[::-1])
        ordered = joined if (order[1:] > order[:-1]).all() else joined.take(order)
        by_time = isinstance(self._target, Panes)  # what is late must not depend on the batches
        with renumbered(rows if by_time else rows[order]):
            self._target._absorb(joined if by_time else ordered)
        return ordered

    def _ids(self, column: Column) -> list[Any]:
        ids = column.tolist()
        if not set(map(type, ids)) <= {str, int}:
            ids = column.as_matrix().labels().tolist()
        if None in ids:
            raise RowError("ids", "a missing value", ids.index(None), "Every row needs an ID.")
        is_text = isinstance(next(iter(self._ledger.matched or self._ledger.waiting or ids)), str)
        if len({is_text, *(kind is str for kind in set(map(type, ids)))}) > 1:
            row = next(row for row, key in enumerate(ids) if isinstance(key, str) != is_text)
            remedy = "Text and numbers never match; convert all IDs to one type."
            raise RowError("ids", f"the value {show(ids[row])}", row, remedy)
        return ids

    def _rows(self, batch: Batch, is_truth: bool) -> list[tuple[Any, ...]]:
        """Each half's values. They are checked now: a bad one must not block its partner later."""
        model, columns = self._model, batch.columns[1:]
        if (spelling := self._waiting_type()) is not None:
            model = model.copy()
            model._labels.spelling = spelling
        parts = [model._vet(*item) for item in enumerate(columns, 0 if is_truth else 1)]
        values = list(map(detached, columns))
        if not is_truth:
            weights = None if batch.weights is None else read_weights(batch.weights)
            group = batch.segment if batch.group is None else batch.group.as_matrix().labels()
            if weights is not None and isinstance(self._target, DropAlarm):
                raise ValueError("An alarm takes no weights.")
            if self._grouped not in (None, group is not None):
                raise ValueError("Give a group with all predictions, or with none.")
            if group is not None:
                with model._lock:
                    model._groups.vet(group)
            parts += [] if weights is None else [weights]
            # In lists, so that a missing weight or key differs from none at all.
            for extra in (batch.weights, group):
                given = [None] if extra is None else [[value] for value in detached(extra)]
                values.append(given * (batch.size // len(given)))
        if model._missing == "raise" and (absent := missing_rows(parts)) is not None:
            raise first_missing(parts, absent)
        return list(zip(*values, strict=True))

    def _waiting_type(self) -> type | None:
        """The type of the labels that wait, which the target cannot know before its first pair."""
        if "y_score" in self._model._inputs or self._model._label_type():
            return None
        firsts = (half[ROW][0] for half in self._ledger.waiting.values())
        return next(
            (type(x) for x in islice(firsts, 100) if isinstance(x, str | int | float)), None
        )

    def _times(self, batch: Batch, is_truth: bool) -> Array:
        if batch.times is None:
            return np.full(batch.size, clock.time() if self._clocked or not is_truth else np.nan)
        for margin in {self._max_ahead, getattr(self._target, "_max_ahead", None)}:
            times.require_believable(batch.times, margin, allow_missing=is_truth)
        return batch.times

    def _joined(self, pairs: list[tuple[Half, Half]]) -> Batch:
        *columns, weights, keys = zip(*(t[ROW] + p[ROW] for t, p in pairs), strict=True)
        amounts = [1 if w is None else w[0] for w in weights] if any(weights) else None
        group = [key[0] for key in keys] if any(keys) else None
        named = dict(zip(self._model._inputs, map(reattached, columns), strict=True))
        return Batch.of(named, amounts, group)._replace(times=np.array([p[TIME] for _, p in pairs]))

    def _state(self) -> State:
        with self._lock:
            return {
                "target": from_bytes(self._target.to_bytes()),
                "options": {
                    "max_wait": self._ledger.max_wait,
                    "max_pending": self._ledger.max_pending,
                    "max_ahead": self._max_ahead,
                },
                "clocked": self._clocked,
                "grouped": self._grouped,
                **self._ledger.state(),
            }

    @classmethod
    def _restore(cls, state: State) -> Self:
        join = cls(state["target"], **state["options"])
        join._clocked, join._grouped = state["clocked"], state["grouped"]
        join._ledger.restore(state)
        return join

    def __repr__(self) -> str:
        return (
            f"<DelayedTruth: {self.n_matched:,} matched, {self.n_pending:,} pending, "
            f"{self.n_expired:,} expired, {self.n_duplicate:,} duplicate>"
        )
