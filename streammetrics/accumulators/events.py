"""Single events, at the cost of a lookup and an append.

An event's *sort* is its labels and its group. Each sort is checked once. After that, its events
go into a log, with no lock since an append is atomic, and the next read counts them together.
"""

from collections import Counter
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.columns import LabelColumns
from streammetrics.counting.table import Cells
from streammetrics.inputs.labels import factorize, plain

MAX_LOG = 1 << 16  # events, and sorts of them
_FEW = 16  # events that are quicker to count one by one
_HASHED_BY_VALUE = (str, int, float, np.generic, type(None))


class Sort:
    __slots__ = ("cell", "key", "labels", "types")

    def __init__(self, labels: list[Any], key: Any, types: tuple[type, ...]) -> None:
        self.labels, self.key, self.types = labels, key, types
        self.cell: tuple[int, ...] | None = None  # found when it is first counted


class Events(LabelColumns):
    def _clear(self) -> None:
        # Before the new log, so that no thread can put a sort of the old counts into it.
        self._sorts: dict[tuple[Any, ...], Sort] = {}
        self._pairs: dict[Any, dict[Any, Sort]] = {}  # those of two labels, which is quicker
        super()._clear()
        self._weighed: dict[Sort, tuple[int, float]] = {}  # logged events with weights; their sum

    def _log_one(self, values: tuple[Any, ...], sample_weight: Any, group: Any) -> Self:
        given = values if group is None else (*values, group)
        types = tuple(map(type, given))  # 1 and True are one label, but not one spelling
        usual = sample_weight is None or (
            isinstance(sample_weight, float | int) and 0 <= sample_weight < 1e300
        )
        with self._lock:
            try:
                sort = self._sorts.get((given, types)) if usual else None
            except TypeError:
                sort = None
            if sort is None:
                return self._first_of_sort(values, sample_weight, group, usual)
            self._append(sort, sample_weight)
        return self

    def _append(self, sort: Sort, weight: float | None) -> None:
        if sort.labels[0] != self._ignore:
            self._log.append(sort)
            if weight is not None:
                rows, total = self._weighed.get(sort, (0, 0.0))
                self._weighed[sort] = rows + 1, total + weight
            if len(self._log) > MAX_LOG:
                self._settle()

    def _first_of_sort(self, values: tuple[Any, ...], weight: Any, group: Any, usual: bool) -> Self:
        given = values if group is None else (*values, group)
        try:
            spelled = [plain(x) if isinstance(x, _HASHED_BY_VALUE) else None for x in given]
        except TypeError:
            spelled = [None]
        if not usual or None in spelled:
            return self._update_one(values, weight, group)
        labels, key = spelled[: len(values)], None if group is None else spelled[-1]
        sort = Sort(labels, key, tuple(map(type, given)))
        fits = self._labels.surely_takes(labels, 4 * MAX_LOG)
        if fits and (key is None or self._groups.surely_takes([key], 2 * MAX_LOG)):
            self._append(sort, weight)
        else:
            self._update_one(values, weight, group)
        if len(self._sorts) >= MAX_LOG:
            self._sorts, self._pairs = {}, {}
        self._sorts[given, sort.types] = sort
        if len(given) == 2 and labels[0] != self._ignore:
            self._pairs.setdefault(given[0], {})[given[1]] = sort
        return self

    def _settle(self) -> None:
        if not (events := self._log[:]):
            return
        n_events, table = len(events), self._table("counts", 1 + len(self._inputs))
        if n_events <= _FEW and not self._weighed:
            events = [sort for sort in events if not (sort.cell and table.add_one(sort.cell))]
        if events:
            counts = Counter(events)
            self._locate([sort for sort in counts if sort.cell is None])
            coords, rows = np.array([sort.cell for sort in counts]).T, np.array([*counts.values()])
            weights = None
            if self._weighed:
                weighed, sums = np.array([self._weighed.get(sort, (0, 0.0)) for sort in counts]).T
                weights = (rows - weighed) + sums
            table.add(Cells(tuple(coords), rows, weights))
            self._weighed.clear()
        del self._log[:n_events]  # and no more: other threads may have added to it

    def _locate(self, sorts: list[Sort]) -> None:
        if sorts:
            labels = factorize("labels", [label for sort in sorts for label in sort.labels])
            codes = self._labels.encode(labels).reshape(len(sorts), -1).tolist()
            keys = factorize("groups", [sort.key for sort in sorts if sort.key is not None])
            slots = iter((self._groups.encode(keys) + 1).tolist())
            for sort, cell in zip(sorts, codes, strict=True):
                sort.cell = (0 if sort.key is None else next(slots), *cell)
