"""Predictions and truths that wait for their other half."""

import heapq
import math
from collections import OrderedDict
from typing import Any, Final, NamedTuple

import numpy as np

from streammetrics.state import State, tally_in

# A prediction or a truth: its time, serial number, ID, whether it is a truth, and its values. A
# plain tuple, since the garbage collector stops visiting those. They sort by time, then by arrival.
# The time is minus infinity for a truth that came before any time was known.
Half = tuple[float, int, Any, bool, tuple[Any, ...]]
TIME: Final = 0
ID: Final = 2
IS_TRUTH: Final = 3
ROW: Final = 4


class Step(NamedTuple):
    """What some halves would change."""

    waiting: dict[Any, Half | None]  # None for one that leaves
    matched: dict[Any, float]
    pairs: list[tuple[Half, Half]]  # truth first
    places: list[int]  # of the halves that completed them
    counts: dict[str, int]
    now: float


class Ledger:
    def __init__(self, max_wait: float, max_pending: int) -> None:
        self.max_wait, self.max_pending = max_wait, max_pending
        self.waiting: dict[Any, Half] = {}
        self.matched: OrderedDict[Any, float] = OrderedDict()  # recent IDs, to tell duplicates
        self.now = -math.inf  # the latest time given
        self.counts = dict.fromkeys(("halves", "matched", "expired", "duplicate"), 0)
        self._by_age: list[Half] = []  # a heap, which may still hold halves that have left

    def plan(self, halves: list[Half], now: list[float]) -> Step:
        """Sort out halves, each at the latest time so far, without changing anything."""
        step = Step({}, {}, [], [], dict(self.counts), now[-1])
        waiting, matched, counts = step.waiting, step.matched, step.counts
        for place, half in enumerate(halves):
            key, oldest = half[ID], now[place] - self.max_wait
            other = waiting[key] if key in waiting else self.waiting.get(key)
            if other is not None and -math.inf < other[TIME] < oldest:
                counts["expired"] += 1
                other = waiting[key] = None
            if other is None:
                last_match = matched[key] if key in matched else self.matched.get(key)
                if last_match is None or last_match < oldest:
                    waiting[key] = half
                    continue
            elif other[IS_TRUTH] != half[IS_TRUTH]:
                step.pairs.append((half, other) if half[IS_TRUTH] else (other, half))
                step.places.append(place)
                waiting[key], matched[key] = None, now[place]
                continue
            counts["duplicate"] += 1
        counts["halves"] += len(halves)
        counts["matched"] += len(step.pairs)
        return step

    def apply(self, step: Step) -> None:
        for key, half in step.waiting.items():
            if half is None:
                self.waiting.pop(key, None)
            else:
                self.waiting[key] = half
                heapq.heappush(self._by_age, half)
        for key, time in step.matched.items():
            self.matched.pop(key, None)
            self.matched[key] = time
        if self.now == -math.inf < step.now:  # truths that came before any time start to wait
            for key, early in self.waiting.items():
                self.waiting[key] = (
                    step.now if early[TIME] == self.now else early[TIME],
                    *early[1:],
                )
            self._by_age = sorted(self.waiting.values())
        self.now, self.counts = step.now, step.counts
        self._expire(self.now - self.max_wait)

    def _expire(self, oldest: float) -> None:
        waiting, matched, most = self.waiting, self.matched, self.max_pending
        if len(self._by_age) > 2 * len(waiting):
            self._by_age = sorted(waiting.values())
        while self._by_age and (self._by_age[0][TIME] < oldest or len(waiting) > most):
            half = heapq.heappop(self._by_age)
            if waiting.get(half[ID]) is half:
                del waiting[half[ID]]
                self.counts["expired"] += 1
        while len(matched) > most or (matched and next(iter(matched.values())) < oldest):
            matched.popitem(last=False)

    def state(self) -> State:
        halves = sorted(self.waiting.values())
        return {
            "now": self.now if self.now > -math.inf else None,
            "counts": dict(self.counts),
            "waiting": [[*half[1:ROW], [*half[ROW]]] for half in halves],
            "waiting_times": np.array([half[TIME] for half in halves]),
            "matched": list(self.matched),
            "matched_times": np.array(list(self.matched.values())),
        }

    def restore(self, state: State) -> None:
        self.now = -math.inf if state["now"] is None else state["now"]
        self.counts = {name: tally_in(state["counts"], name) for name in self.counts}
        halves = zip(state["waiting_times"].tolist(), state["waiting"], strict=True)
        self._by_age = [(at, n, key, side, tuple(row)) for at, (n, key, side, row) in halves]
        self.waiting = {half[ID]: half for half in self._by_age}
        self.matched.update(zip(state["matched"], state["matched_times"].tolist(), strict=True))
