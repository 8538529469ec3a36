"""Pairing predictions with their truths by ID. Each half is judged at the latest time up to it,
so the size of batches makes no difference."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streammetrics.state import State
from streammetrics.watch.join.entries import Entries, Entry

TALLIES = ("matched", "pending", "expired", "duplicate", "corrected", "defaulted", "evicted")
NO_PLACE = -1  # of a pair that no line completed

# Its place, ID, time and the latest time so far, and then a prediction or else a true value.
Half = tuple[int, str, float, float, Sequence[Any] | None, Any]
Pair = tuple[int, str, Any, Sequence[Any]]  # the place that completed it, ID, truth and prediction


class Rules(NamedTuple):
    """Times are seconds."""

    max_wait: float
    max_pending: int
    correct_within: float | None = None
    default: Any = None  # the truth of a prediction that expires


@dataclass
class Outcome:
    """What some halves brought about."""

    predicted: list[Pair] = field(default_factory=list)  # new predictions, with no truth
    matched: list[Pair] = field(default_factory=list)
    defaulted: list[Pair] = field(default_factory=list)
    expired: list[Sequence[Any]] = field(default_factory=list)  # predictions
    corrected: list[tuple[Pair, Pair]] = field(default_factory=list)  # as it was, and as it is
    n_truths: int = 0  # that are no later than the latest event
    n_met: int = 0  # halves that found their other one
    oddities: set[str] = field(default_factory=set)


class Pairing:
    """`model` is the part of a prediction that tells apart those of one ID."""

    def __init__(self, entries: Entries, rules: Rules, model: slice, tallies: State) -> None:
        self._entries, self.rules, self._model = entries, rules, model
        self.tallies = dict.fromkeys(TALLIES, 0) | tallies
        self._memory = max(rules.max_wait, rules.correct_within or 0)  # of matched IDs

    def take(self, halves: list[Half]) -> Outcome:
        known = self._entries.take({half[1]: None for half in halves})
        outcome = Outcome()
        max_wait, memory = self.rules.max_wait, self._memory
        # With a default, only positives would be counted of late. So all pairs wait for their time.
        is_prompt, n_waiting, n_truths, n_met = self.rules.default is None, 0, 0, 0
        for place, key, time, now, prediction, truth in halves:
            entry = known.get(key)
            n_truths += prediction is None and time <= now
            if entry is not None and entry.since < now - (max_wait if entry.waits else memory):
                if entry.waits:
                    self._expire(entry, outcome)
                entry = None
            if prediction is not None:
                if entry is None:
                    known[key] = Entry(key, [prediction], None, time, True)
                    outcome.predicted.append((place, key, None, prediction))
                    n_waiting += 1
                    continue
                if self._is_repeat(entry, prediction, outcome):
                    continue
                outcome.predicted.append((place, key, None, prediction))
                if entry.waits and not entry.predictions:  # a truth's time may be only a guess
                    entry.since = time
                entry.predictions.append(prediction)
                new = entry.predictions[-1:]
            elif entry is None:
                known[key] = Entry(key, [], [truth, time, time], time, True)
                n_waiting += 1
                continue
            elif entry.truth is not None or not entry.waits:
                self._correct(entry, place, time, truth, outcome)
                continue
            else:
                entry.truth, new = [truth, time, time], entry.predictions
            n_met += entry.truth is not None
            if entry.truth is None or (entry.waits and not is_prompt):
                n_waiting += 1
                continue
            if entry.waits:
                n_waiting -= len(entry.predictions)
                entry.waits, entry.since, new = False, now, entry.predictions
            for prediction in new:
                outcome.matched.append((place, key, entry.truth[0], prediction))
        self._entries.add(known.values())
        self.tallies["pending"] += n_waiting
        outcome.n_truths, outcome.n_met = n_truths, n_met
        return self._tallied(outcome)

    def _is_repeat(self, entry: Entry, prediction: Sequence[Any], outcome: Outcome) -> bool:
        mine = list(prediction[self._model])
        same = [x for x in entry.predictions if list(x[self._model]) == mine]
        if same and list(same[0][1:]) != list(prediction[1:]):
            outcome.oddities.add("prediction")
        is_repeat = bool(same) or (entry.truth is None and not entry.waits)
        self.tallies["duplicate"] += is_repeat
        return is_repeat

    def _correct(self, entry: Entry, place: int, time: float, truth: Any, outcome: Outcome) -> None:
        old, first, latest = entry.truth or (truth, time, time)
        within = self.rules.correct_within
        if truth == old or within is None or not latest <= time <= first + within:
            self.tallies["duplicate"] += 1
            outcome.oddities |= {"truth"} if truth != old and time >= latest else set()
            return
        entry.truth = [truth, first, time]
        self.tallies["corrected"] += 1
        for prediction in () if entry.waits else entry.predictions:
            outcome.corrected.append(
                ((place, entry.id, old, prediction), (place, entry.id, truth, prediction))
            )

    def _expire(self, entry: Entry, outcome: Outcome, is_early: bool = False) -> None:
        n_halves = len(entry.predictions) + (entry.truth is not None)
        self.tallies["pending"] -= n_halves
        if entry.predictions and entry.truth is not None:
            outcome.matched += [(NO_PLACE, entry.id, entry.truth[0], x) for x in entry.predictions]
        elif entry.predictions and self.rules.default is not None and not is_early:
            default = self.rules.default
            outcome.defaulted += [(NO_PLACE, entry.id, default, x) for x in entry.predictions]
        else:
            outcome.expired += entry.predictions
            self.tallies["expired"] += n_halves

    def _tallied(self, outcome: Outcome) -> Outcome:
        self.tallies["matched"] += len(outcome.matched)
        self.tallies["defaulted"] += len(outcome.defaulted)
        return outcome

    def expire(self, now: float) -> Iterator[Outcome]:
        """Let go of what is too old or too much, a part at a time."""
        entries, most = self._entries, self.rules.max_pending
        while entries.forget_matched(now - self._memory):
            pass
        while found := entries.take_oldest(now - self.rules.max_wait):
            yield self._left(found, is_early=False)
        while entries.size > most:
            if entries.forget_matched(math.inf, entries.size - most):
                yield Outcome(oddities={"forgotten"})
            else:
                found = entries.take_oldest(math.inf, entries.size - most)
                self.tallies["evicted"] += len(found)
                yield self._left(found, is_early=True)

    def _left(self, entries: list[Entry], is_early: bool) -> Outcome:
        outcome = Outcome(oddities={"evicted"} if is_early else set())
        for entry in entries:
            self._expire(entry, outcome, is_early)
        return self._tallied(outcome)
