"""Predictions and truths that wait for their other half."""

import heapq
import math
from collections import OrderedDict
from itertools import takewhile
from typing import Any, Final, NamedTuple

import numpy as np

from streammetrics.state import State, tally_in
from streammetrics.undo import Undo

# A prediction or a truth: its time, serial number, ID, whether it is a truth, and its values. A
# plain tuple, since the garbage collector stops visiting those. They sort by time, then by arrival.
# The time is minus infinity for a truth that came before any time was known.
Half = tuple[float, int, Any, bool, tuple[Any, ...]]
TIME: Final = 0
ID: Final = 2
IS_TRUTH: Final = 3
ROW: Final = 4
_NO_TRUTH: Half = (-math.inf, 0, None, True, ())


class Step(NamedTuple):
    """What some halves would change."""

    waiting: dict[Any, Half | None]  # None for one that leaves
    matched: dict[Any, float]
    pairs: list[tuple[Half, Half]]  # truth first
    places: list[int]  # of the halves that completed them
    counts: dict[str, int]
    now: float


class Ledger:
    """Halves by their ID, and the IDs that were matched of late."""

    def __init__(self, max_wait: float, max_pending: int) -> None:
        self.max_wait, self.max_pending = max_wait, max_pending
        self.waiting: dict[Any, Half] = {}
        self.matched: OrderedDict[Any, float] = OrderedDict()  # recent IDs, to tell duplicates
        self.now = -math.inf  # the latest time given
        self.counts = dict.fromkeys(("halves", "matched", "expired", "duplicate"), 0)
        # A heap, which may still hold halves that have left. None if it must be made anew.
        self._by_age: list[Half] | None = []

    def plan(self, halves: list[Half], now: list[float], is_whole: bool) -> Step:
        """Sort out halves, each at the latest time so far, without changing anything.

        A prediction that `is_whole` has no truth to wait for.
        """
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
                    if not is_whole:
                        waiting[key] = half
                        continue
                    other = _NO_TRUTH
            if other is not None and other[IS_TRUTH] != half[IS_TRUTH]:
                step.pairs.append((half, other) if half[IS_TRUTH] else (other, half))
                step.places.append(place)
                waiting[key], matched[key] = None, now[place]
                continue
            counts["duplicate"] += 1
        counts["halves"] += len(halves)
        counts["matched"] += len(step.pairs)
        return step

    def apply(self, step: Step, undo: Undo) -> None:
        oldest = step.now - self.max_wait
        undo.keep(self, "waiting", "now", "counts")
        undo.add(setattr, self, "_by_age", None)
        undo.add(_put_back, self.waiting, [*step.waiting], [*map(self.waiting.get, step.waiting)])
        by_age = sorted(self.waiting.values()) if self._by_age is None else self._by_age
        for key, half in step.waiting.items():
            if half is None:
                self.waiting.pop(key, None)
            else:
                self.waiting[key] = half
                heapq.heappush(by_age, half)
        if self.now == -math.inf < step.now:  # truths that came before any time start to wait
            self.waiting = {
                key: (step.now, *half[1:]) if half[TIME] == -math.inf else half
                for key, half in self.waiting.items()
            }
            by_age = sorted(self.waiting.values())
        elif len(by_age) > 2 * len(self.waiting):
            by_age = sorted(self.waiting.values())
        self.now, self.counts, self._by_age = step.now, step.counts, by_age
        self._expire(by_age, oldest, undo)
        self._remember(step.matched, oldest, undo)

    def enter(self, half: Half, now: float, completes: bool, undo: Undo) -> None:
        """`apply` for one half of an ID that is new, or that waits in time for it."""
        key, waiting, matched, counts = half[ID], self.waiting, self.matched, self.counts
        by_age, oldest = self._by_age, now - self.max_wait
        undo.steps.append((self._take_back, (key, waiting.get(key), self.now, counts)))
        self.now, self.counts = now, counts.copy()
        self.counts["halves"] += 1
        if by_age is None or len(by_age) > 2 * len(waiting) + 1024:
            by_age = self._by_age = sorted(waiting.values())
        if completes:
            del waiting[key]
            matched[key] = now
            self.counts["matched"] += 1
        else:
            waiting[key] = half
            heapq.heappush(by_age, half)
        if len(waiting) > self.max_pending or (by_age and by_age[0][TIME] < oldest):
            self._expire(by_age, oldest, undo)
        if len(matched) > self.max_pending or next(iter(matched.values()), now) < oldest:
            self._remember({}, oldest, undo)

    def _take_back(self, key: Any, other: Half | None, now: float, counts: dict[str, int]) -> None:
        _put_back(self.waiting, [key], [other])
        self.matched.pop(key, None)
        self.now, self.counts, self._by_age = now, counts, None

    def _expire(self, by_age: list[Half], oldest: float, undo: Undo) -> None:
        waiting, gone = self.waiting, dict[Any, Half]()
        undo.add(waiting.update, gone)
        while by_age and (by_age[0][TIME] < oldest or len(waiting) > self.max_pending):
            half = heapq.heappop(by_age)
            if waiting.get(half[ID]) is half:
                gone[half[ID]] = half
                del waiting[half[ID]]
        self.counts["expired"] += len(gone)

    def _remember(self, new: dict[Any, float], oldest: float, undo: Undo) -> None:
        """Add matched IDs, and forget those that are too old or too many."""
        matched, most = self.matched, self.max_pending
        excess = len(matched) + len(new) - most
        # All that can leave, or be matched anew, is at the front.
        front = takewhile(
            lambda item: item[0] < excess or item[1][1] < oldest, enumerate(matched.items())
        )
        undo.add(_put_in_front, matched, new, [entry for _, entry in front])
        for key, time in new.items():
            matched.pop(key, None)
            matched[key] = time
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


def _put_back(waiting: dict[Any, Half], keys: list[Any], halves: list[Half | None]) -> None:
    for key, half in zip(keys, halves, strict=True):
        if half is None:
            waiting.pop(key, None)
        else:
            waiting[key] = half


def _put_in_front(
    matched: OrderedDict[Any, float], added: dict[Any, float], front: list[tuple[Any, float]]
) -> None:
    for key in added:
        matched.pop(key, None)
    for key, time in reversed(front):
        matched[key] = time
        matched.move_to_end(key, last=False)
