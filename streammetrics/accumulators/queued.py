"""Single events that are rarely alike, such as scores: they wait, and are counted as a batch."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.kind import Kind

_QUEUE = 1 << 12  # events
_PLAIN = frozenset({str, int, bool, np.str_, np.int32, np.int64, np.bool_})

Event = tuple[tuple[Any, ...], Collection[Any]]  # values that nobody can change, and their labels


class Queued(Kind):
    @abstractmethod
    def _event(self, true: Any, pred: Any, /) -> Event | None:
        """The event, if nothing but its labels could have it refused or skipped."""

    def _clear(self) -> None:
        super()._clear()
        self._accepted: set[tuple[type, Any]] = set()  # 1 and True are not one spelling

    def _update_one(self, values: tuple[Any, ...], sample_weight: Any, group: Any) -> Self:
        event = self._event(*values) if sample_weight is None and group is None else None
        if event is None or not _PLAIN.issuperset(map(type, event[1])):
            return super()._update_one(values, sample_weight, group)
        spelled = {(type(label), label) for label in event[1]}
        with self._lock:
            if spelled <= self._accepted:
                self._log.append(event[0])
                if len(self._log) >= _QUEUE:
                    self._settle()
            else:
                super()._update_one(values, None, None)
                self._accepted |= spelled
        return self

    def _settle(self) -> None:
        if events := self._log:
            self._log = []
            self._update(tuple(map(list, zip(*events, strict=True))), None, None)
