"""Totals by class that follow the event log, so that a read after each event counts no batch."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from streammetrics.arrays import Array, Label

_BACKLOG = 512  # events; more are quicker to count as a batch

Pair = tuple[Label, ...]  # a true and a predicted label; empty for an event that was skipped


class _Event(Protocol):
    """An entry of the event log."""

    values: Pair


class Running:
    """A cache for unweighted pairs of labels. It changes no counts, and may be dropped any time."""

    def __init__(
        self,
        labels: list[Label],
        totals: Sequence[Array],  # each class's true positives, true rows and predictions
        f1: Array,
        declared: bool,
        window: deque[Pair] | None = None,
    ) -> None:
        self.labels, self.declared, self._window = labels, declared, window
        self._place = {label: place for place, label in enumerate(labels)}
        self.tp, self.actual, self.predicted = (column.tolist() for column in totals)
        # Each class's F1, in memory that NumPy sums and Python changes quickly. NaN for 0/0.
        self.f1 = f1
        self._f1 = self.f1.data
        self.seen = 0  # events of the log
        # For accuracy alone, which needs no lock: events seen, right rows, and all rows.
        self.score: tuple[int, int, int] = 0, sum(self.tp), sum(self.actual)

    def catch_up(self, events: Sequence[_Event]) -> bool:
        """Take in the new events of the log. After False, these totals are of no more use."""
        fresh, place, window = events[self.seen :], self._place, self._window
        if len(fresh) > _BACKLOG:
            return False
        for event in fresh:
            true, pred = event.values
            if true not in place or pred not in place:
                return False
            self._add(place[true], place[pred], 1)
            if window is not None:
                if len(window) == window.maxlen and (old := window[0]):
                    self._add(place[old[0]], place[old[1]], -1)
                window.append(event.values)
        self.seen += len(fresh)
        return True

    def _add(self, true: int, pred: int, step: int) -> None:
        tp, actual, predicted = self.tp, self.actual, self.predicted
        actual[true] += step
        predicted[pred] += step
        if true == pred:
            tp[true] += step
        for place in (true,) if true == pred else (true, pred):
            rows = actual[place] + predicted[place]
            self._f1[place] = 2 * tp[place] / rows if rows else math.nan  # type: ignore[assignment]
