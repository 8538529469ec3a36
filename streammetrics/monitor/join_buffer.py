"""The state of a `DelayedTruth`: predictions and truths that wait for their partner.

This is a symmetric hash join with a time limit. A "half" is one prediction or one truth, and the
watermark is the latest event time so far. Each half is handled at the watermark as it stood when
that half arrived, so the size of batches makes no difference.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, Final, NamedTuple

import numpy as np

from streammetrics.monitor.ids import RowId, normalize_ids
from streammetrics.state import State, tally_in
from streammetrics.undo import Undo

# The user's values, as `inputs.detached` gives them. A truth has one value. A prediction has one
# for each of its inputs, and then its weight and its group, each as None or as a list of one.
HalfValues = tuple[Any, ...]
# A half is its time, its serial number, its ID, whether it is a truth, and its values. Halves
# therefore sort by time and then by arrival. A truth that came before any time was known has the
# time minus infinity. The tuple is plain, because the garbage collector stops visiting those.
Half = tuple[float, int, RowId, bool, HalfValues]
TIME: Final = 0
ID: Final = 2
IS_TRUTH: Final = 3
VALUES: Final = 4
_NO_TRUTH: Half = (-math.inf, 0, "", True, ())  # the partner of a prediction that needs no truth
# Without `max_pending`, nothing is dropped to make room, and a call that needs more is refused.
MAX_WAITING = 1_000_000
MAX_MATCHED = 10_000_000


class BufferChanges(NamedTuple):
    """What a batch of halves would change in a buffer."""

    waiting: dict[RowId, Half | None]  # None means that the ID stops waiting
    matched: dict[RowId, float]
    pairs: list[tuple[Half, Half]]  # each is a truth and its prediction
    positions: list[int]  # for each pair, the position in the batch of the half that completed it
    counts: dict[str, int]
    watermark: float


class JoinBuffer:
    """The halves that wait, and the IDs that were matched recently, which reveal duplicates."""

    def __init__(self, max_wait: float, max_pending: int | None) -> None:
        self.max_wait, self.max_pending = max_wait, max_pending
        self.waiting: dict[RowId, Half] = {}
        self.matched: OrderedDict[RowId, float] = OrderedDict()  # with the time of each match
        # IDs are held as integers, which is quicker, until the first one comes that is not.
        self.id_type: type[RowId] = int
        self.watermark = -math.inf
        self.counts = dict.fromkeys(("halves", "matched", "expired", "duplicate"), 0)
        # The waiting halves, oldest first. A half that stops waiting stays in the heap until it
        # reaches the top. None means that the heap must be rebuilt.
        self._heap: list[Half] | None = []

    def unify_ids(self, ids: list[RowId], undo: Undo) -> list[RowId]:
        """Give new IDs, which all have one type, and the IDs that are held the same type."""
        if type(ids[0]) is self.id_type:
            return ids
        if self.id_type is str:
            return list(map(str, ids))
        undo.keep(self, "id_type", "waiting", "matched", "_heap")
        self.id_type, self._heap = str, None
        self.waiting = {
            str(key): (time, serial, str(key), is_truth, values)
            for time, serial, key, is_truth, values in self.waiting.values()
        }
        self.matched = OrderedDict((str(key), time) for key, time in self.matched.items())
        return ids

    def plan(self, halves: list[Half], watermarks: list[float], needs_truth: bool) -> BufferChanges:
        """Work out what these halves would change, and change nothing yet."""
        changes = BufferChanges({}, {}, [], [], dict(self.counts), watermarks[-1])
        waiting, matched, counts = changes.waiting, changes.matched, changes.counts
        for position, half in enumerate(halves):
            key, cutoff = half[ID], watermarks[position] - self.max_wait
            other = waiting[key] if key in waiting else self.waiting.get(key)
            if other is not None and -math.inf < other[TIME] < cutoff:
                counts["expired"] += 1
                other = waiting[key] = None
            if other is None:
                last_match = matched[key] if key in matched else self.matched.get(key)
                if last_match is None or last_match < cutoff:
                    if needs_truth:
                        waiting[key] = half
                        continue
                    other = _NO_TRUTH
            if other is not None and other[IS_TRUTH] != half[IS_TRUTH]:
                changes.pairs.append((half, other) if half[IS_TRUTH] else (other, half))
                changes.positions.append(position)
                waiting[key], matched[key] = None, watermarks[position]
                continue
            counts["duplicate"] += 1
        counts["halves"] += len(halves)
        counts["matched"] += len(changes.pairs)
        if not self.has_room(len(waiting)):
            self._require_room(changes)
        return changes

    def has_room(self, n_new: int) -> bool:
        """Return whether so many new IDs are sure not to be refused."""
        return self.max_pending is not None or (
            len(self.waiting) + n_new <= MAX_WAITING and len(self.matched) + n_new <= MAX_MATCHED
        )

    def _require_room(self, changes: BufferChanges) -> None:
        """Refuse changes that leave too many IDs. Those that match or expire make room."""
        cutoff = changes.watermark - self.max_wait
        leaving = {*self._ids_waiting_since_before(cutoff), *changes.waiting}
        n_waiting = len(self.waiting) - sum(key in self.waiting for key in leaving)
        n_waiting += sum(
            half is not None and not -math.inf < half[TIME] < cutoff
            for half in changes.waiting.values()
        )
        old = takewhile(lambda key: self.matched[key] < cutoff, self.matched)
        leaving = {*old, *changes.matched}
        n_matched = len(self.matched) - sum(key in self.matched for key in leaving)
        n_matched += sum(time >= cutoff for time in changes.matched.values())
        if n_waiting > MAX_WAITING:
            raise ValueError(
                f"{n_waiting:,} predictions and truths would wait for their partner, and the "
                f"default limit is {MAX_WAITING:,}. Nothing was added. Set max_pending to the "
                "number that may wait, beyond which the oldest expire, or use a shorter max_wait."
            )
        if n_matched > MAX_MATCHED:
            raise ValueError(
                f"{n_matched:,} matched IDs would be remembered, to recognize duplicates, and the "
                f"default limit is {MAX_MATCHED:,}. Nothing was added. Set max_pending to the "
                "number to keep, beyond which the oldest are forgotten, or use a shorter max_wait."
            )

    def _ids_waiting_since_before(self, cutoff: float) -> Iterator[RowId]:
        """Yield the IDs that would expire, and visit only the top of the heap to find them."""
        heap = self._heap = sorted(self.waiting.values()) if self._heap is None else self._heap
        places = [0]
        while places:
            if (place := places.pop()) < len(heap) and (half := heap[place])[TIME] < cutoff:
                places += 2 * place + 1, 2 * place + 2
                if half[TIME] > -math.inf and self.waiting.get(half[ID]) is half:
                    yield half[ID]

    def apply(self, changes: BufferChanges, undo: Undo) -> None:
        """Make the planned changes, and then drop whatever is too old or exceeds the limit."""
        cutoff, keys = changes.watermark - self.max_wait, list(changes.waiting)
        undo.keep(self, "waiting", "watermark", "counts")
        undo.add(setattr, self, "_heap", None)
        undo.add(_restore_waiting, self.waiting, keys, list(map(self.waiting.get, keys)))
        heap = sorted(self.waiting.values()) if self._heap is None else self._heap
        for key, half in changes.waiting.items():
            if half is None:
                self.waiting.pop(key, None)
            else:
                self.waiting[key] = half
                heapq.heappush(heap, half)
        if self.watermark == -math.inf < changes.watermark:
            # The first time is known, so the truths that came without one start their wait.
            self.waiting = {
                key: (changes.watermark, *half[1:]) if half[TIME] == -math.inf else half
                for key, half in self.waiting.items()
            }
            heap = sorted(self.waiting.values())
        elif len(heap) > 2 * len(self.waiting):
            heap = sorted(self.waiting.values())
        self.watermark, self.counts, self._heap = changes.watermark, changes.counts, heap
        self._expire_waiting(heap, cutoff, undo)
        self._update_matched(changes.matched, cutoff, undo)

    def add_one(self, half: Half, watermark: float, completes_pair: bool, undo: Undo) -> None:
        """Do what `plan` and `apply` do, for one half whose ID is new or has a partner waiting."""
        key, waiting, matched, counts = half[ID], self.waiting, self.matched, self.counts
        heap, cutoff = self._heap, watermark - self.max_wait
        undo.steps.append((self._undo_one, (key, waiting.get(key), self.watermark, counts)))
        self.watermark, self.counts = watermark, counts.copy()
        self.counts["halves"] += 1
        if heap is None or len(heap) > 2 * len(waiting) + 1024:
            heap = self._heap = sorted(waiting.values())
        if completes_pair:
            del waiting[key]
            matched[key] = watermark
            self.counts["matched"] += 1
        else:
            waiting[key] = half
            heapq.heappush(heap, half)
        limit = self.max_pending or math.inf
        if len(waiting) > limit or (heap and heap[0][TIME] < cutoff):
            self._expire_waiting(heap, cutoff, undo)
        if len(matched) > limit or next(iter(matched.values()), watermark) < cutoff:
            self._update_matched({}, cutoff, undo)

    def _undo_one(
        self, key: RowId, partner: Half | None, watermark: float, counts: dict[str, int]
    ) -> None:
        _restore_waiting(self.waiting, [key], [partner])
        self.matched.pop(key, None)
        self.watermark, self.counts, self._heap = watermark, counts, None

    def _expire_waiting(self, heap: list[Half], cutoff: float, undo: Undo) -> None:
        """Drop the halves from before `cutoff`, and then the oldest while too many wait."""
        waiting, expired = self.waiting, dict[RowId, Half]()
        limit = self.max_pending or math.inf
        undo.add(waiting.update, expired)
        while heap and (heap[0][TIME] < cutoff or len(waiting) > limit):
            half = heapq.heappop(heap)
            if waiting.get(half[ID]) is half:
                expired[half[ID]] = half
                del waiting[half[ID]]
        self.counts["expired"] += len(expired)

    def _update_matched(self, new: dict[RowId, float], cutoff: float, undo: Undo) -> None:
        """Add newly matched IDs, and forget those that are too old or too many."""
        matched, limit = self.matched, self.max_pending or math.inf
        excess = len(matched) + len(new) - limit
        # Only the oldest IDs can be forgotten or matched again, so only those need saving.
        oldest = takewhile(
            lambda item: item[0] < excess or item[1][1] < cutoff, enumerate(matched.items())
        )
        undo.add(_restore_matched, matched, new, [entry for _, entry in oldest])
        for key, time in new.items():
            matched.pop(key, None)
            matched[key] = time
        while len(matched) > limit or (matched and next(iter(matched.values())) < cutoff):
            matched.popitem(last=False)

    def state(self) -> State:
        halves = sorted(self.waiting.values())
        return {
            "now": self.watermark if self.watermark > -math.inf else None,
            "counts": dict(self.counts),
            "waiting": [[*half[1:VALUES], [*half[VALUES]]] for half in halves],
            "waiting_times": np.array([half[TIME] for half in halves]),
            "matched": list(self.matched),
            "matched_times": np.array(list(self.matched.values())),
        }

    def restore(self, state: State) -> None:
        self.watermark = -math.inf if state["now"] is None else state["now"]
        self.counts = {name: tally_in(state["counts"], name) for name in self.counts}
        n_waiting = len(state["waiting"])
        # Earlier releases stored floats and booleans as they were given.
        ids = normalize_ids([*(half[1] for half in state["waiting"]), *state["matched"]])
        self.id_type = type(ids[0]) if ids else int
        stored = zip(
            state["waiting_times"].tolist(), ids[:n_waiting], state["waiting"], strict=True
        )
        self._heap = [
            (time, serial, key, is_truth, tuple(values))
            for time, key, (serial, _, is_truth, values) in stored
        ]
        self.waiting = {half[ID]: half for half in self._heap}
        self.matched.update(zip(ids[n_waiting:], state["matched_times"].tolist(), strict=True))


def _restore_waiting(
    waiting: dict[RowId, Half], keys: list[RowId], halves: list[Half | None]
) -> None:
    for key, half in zip(keys, halves, strict=True):
        if half is None:
            waiting.pop(key, None)
        else:
            waiting[key] = half


def _restore_matched(
    matched: OrderedDict[RowId, float], added: dict[RowId, float], oldest: list[tuple[RowId, float]]
) -> None:
    for key in added:
        matched.pop(key, None)
    for key, time in reversed(oldest):
        matched[key] = time
        matched.move_to_end(key, last=False)
