"""The last N events.

Events are counted in runs. A run is an accumulator whose group keys are the events' serial
numbers, so the counts of any kind can be cut between any two events.
"""

import itertools
from collections import deque
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from streammetrics.accumulators.export import Export
from streammetrics.accumulators.kind import Kind
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn
from streammetrics.inputs.labels import factorize
from streammetrics.monitor.window import Window
from streammetrics.state import State

MAX_SIZE = 10_000_000
_RUN = 1 << 14  # events
_FEW = 256  # events that are quicker to count one by one
_IMMUTABLE = frozenset({str, int, float, bool, type(None), *np.sctypeDict.values()})


def _is_uniform(values: tuple[Any, ...]) -> bool:
    return len({type(value) is str for value in values}) == 1


class _Run(NamedTuple):
    first: int  # serial number
    counts: Any
    keys: list[Any]  # each event's real group, or None

    def since(self, serial: int) -> Export:
        """The counts of the events from `serial` on, under their real groups."""
        export = self.counts._export()
        offsets = export.groups.codes.astype(np.intp) - self.first
        (kept,) = (offsets >= serial - self.first).nonzero()
        keys = [self.keys[offset] for offset in offsets[kept].tolist()]
        cut: Export = export.regrouped(kept, factorize("groups", keys))
        return cut


class CountWindow(Window, kind="CountWindow"):
    """Exactly the last `size` events. One that is skipped or ignored still takes its place.

    >>> from streammetrics import Accumulator
    >>> window = CountWindow(Accumulator(), size=2).update(["c", "a", "b"], ["d", "a", "b"])
    >>> window.snapshot().labels
    ['a', 'b']
    """

    def __init__(self, accumulator: Kind, size: int = 1000) -> None:
        if not isinstance(size, int | np.integer) or not 1 <= size <= MAX_SIZE:
            raise ValueError(
                f"size must be a whole number from 1 to {MAX_SIZE:,}, not {show(size)}."
            )
        self._size = int(size)
        super().__init__(accumulator)

    def _options(self) -> State:
        return {"size": self._size}

    def _clear(self) -> None:
        self._runs: deque[_Run] = deque()
        self._n_events = 0  # that went into runs
        # Single events that are newer than the runs. In a short window most never get further.
        self._recent: deque[tuple[Any, ...]] = deque(maxlen=self._size)
        self._usual: dict[Any, tuple[Any, ...]] = {}  # values that were accepted before
        self._log: list[tuple[Any, ...]] = []  # events with such values, newer than all others

    def update(
        self, *columns: Any, sample_weight: Any = None, group: Any = None, **named: Any
    ) -> Self:
        """Count a batch."""
        return self._absorb(self._batch(columns, named, sample_weight, group))

    def update_one(
        self, *values: Any, sample_weight: Any = None, group: Any = None, **named: Any
    ) -> Self:
        """Count one event."""
        if sample_weight is None and group is None and not named:
            log = self._log
            try:
                usual = self._usual[values]  # equal values, but True is equal to 1 and to 1+0j
                alike = type(values[0]) is str or [*map(type, usual)] == [*map(type, values)]
                if alike and len(log) < _RUN:
                    log.append(usual)  # atomic, so it needs no lock
                    return self
            except (KeyError, TypeError):
                pass
        given = (*values, sample_weight, group)
        if named or not _IMMUTABLE.issuperset(map(type, given)):  # a list could change as it waits
            weight, key = (None if x is None else [x] for x in (sample_weight, group))
            named = {name: [x] for name, x in named.items()}
            return self.update(*([x] for x in values), sample_weight=weight, group=key, **named)
        with self._lock:
            self._lifetime().update_one(*values, sample_weight=sample_weight, group=group)
            self._recent.append((values, sample_weight, group))
            if (
                len(self._usual) < _RUN
                and sample_weight is None
                and group is None
                and _is_uniform(values)
            ):
                self._usual[values] = values
            if len(self._recent) >= _RUN:
                self._settle()
        return self

    def _lifetime(self) -> Any:
        with self._lock:
            if events := self._log[:]:
                del self._log[: len(events)]
                if len(events) > _FEW:
                    places = range(len(events[0]))
                    self._total.update(*([*map(itemgetter(place), events)] for place in places))
                else:
                    for values in events:
                        self._total.update_one(*values)
                self._recent.extend((values, None, None) for values in events[-self._size :])
            return self._total

    def _absorb(self, batch: Batch) -> Self:
        if batch.size:
            with self._lock:
                batch = self._lifetime()._shaped(batch)
                self._total._absorb_shaped(batch)
                self._settle()
                self._append(batch)
        return self

    def _recent_batches(self) -> list[Batch]:
        batches = []
        for grouped, events in itertools.groupby(self._recent, lambda event: event[2] is not None):
            values, weights, keys = zip(*events, strict=True)
            weighted = weights.count(None) < len(weights)
            amounts = [1 if weight is None else weight for weight in weights] if weighted else None
            columns = tuple(zip(*values, strict=True))
            batches.append(self._batch(columns, {}, amounts, keys if grouped else None))
        return batches

    def _settle(self) -> None:
        for batch in self._recent_batches():
            self._append(self._total._shaped(batch))
        self._recent.clear()

    def _append(self, batch: Batch) -> None:
        start = max(0, batch.size - self._size)
        while start < batch.size:
            if not self._runs or len(self._runs[-1].keys) >= min(self._size, _RUN):
                self._runs.append(_Run(self._n_events, self._total.empty(), []))
            stop = min(batch.size, start + _RUN)
            self._extend(self._runs[-1], batch.take(slice(start, stop)))
            start = stop
        while len(self._runs) > 1 and self._runs[1].first <= self._n_events - self._size:
            self._runs.popleft()
        self._forget_old_groups()

    def _extend(self, run: _Run, batch: Batch) -> None:
        group = None if batch.group is None else batch.group.as_matrix().labels()
        serials = ArrayColumn("group", np.arange(self._n_events, self._n_events + batch.size))
        run.counts._absorb_shaped(batch._replace(group=serials, segment=None))
        shared = [None] if batch.segment is None else batch.segment.tolist()
        run.keys.extend(shared * batch.size if group is None else group.tolist())
        self._n_events += batch.size

    def snapshot(self) -> Any:
        """An ordinary accumulator of the events in the window."""
        with self._lock:
            total = self._lifetime().empty()
            first = self._n_events + len(self._recent) - self._size
            total._add(
                [run.since(first) for run in self._runs if run.first + len(run.keys) > first]
            )
            for batch in self._recent_batches():
                total._absorb(batch)
            return total

    def merge(self, *others: Self) -> NoReturn:
        """Always refused."""
        raise ValueError(
            "Count windows cannot be merged, since workers share no order of events. Add their "
            "snapshots, or use TimeWindow."
        )

    def __add__(self, other: Self) -> NoReturn:
        self.merge(other)

    def _state(self) -> State:
        with self._lock:
            total = self._lifetime().copy()
            self._settle()
            runs = [[run.first, run.counts.copy(), run.keys.copy()] for run in self._runs]
            return {"options": self._options(), "total": total, "runs": runs}

    def _compared(self) -> State:
        return {"options": self._options(), "counts": self.snapshot()}

    @classmethod
    def _restore(cls, state: State) -> Self:
        window = cls(state["total"].empty(), **state["options"])
        window._total, window._runs = state["total"], deque(_Run(*run) for run in state["runs"])
        window._n_events = max((run.first + len(run.keys) for run in window._runs), default=0)
        return window
