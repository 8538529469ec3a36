"""The state machine that pairs predictions with their truths by ID.

A "half" is one prediction or one truth, and the watermark is the latest event time so far. Each
half is handled at the watermark as it stood when that half arrived, so the size of batches makes
no difference. An ID is in one of three states:

    unknown   Its first half makes it wait.
    waiting   A half of the other sort matches it. After `max_wait` it expires, and is unknown.
    matched   It is remembered for a time, to recognise duplicates, corrected truths, and the
              predictions of further models.
"""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streammetrics.arrays import Label
from streammetrics.watch.join.entries import EntryStore, JoinEntry, Prediction

_TALLIES = ("matched", "pending", "expired", "duplicate", "corrected", "defaulted", "evicted")
_NO_LINE = -1  # the place of a pair that was completed by the passing of time

# A half is the place of its line in the micro-batch, its ID, its time, the watermark, and then
# either a prediction and None, or None and the true value.
Half = tuple[int, str, float, float, Prediction | None, Any]
# A pair is the place of the line that completed it, its ID, the true value and the prediction.
Pair = tuple[int, str, Any, Prediction]


class JoinRules(NamedTuple):
    """The options of the join. Durations are in seconds."""

    max_wait: float
    max_pending: int
    correct_within: float | None = None
    default: Label | None = None  # the truth of a prediction that expires


class JoinWarning(enum.Enum):
    """Something that the user should hear of, with its message."""

    EVICTED = (
        "IDs are dropped before their time, as more than --max-pending wait. They count as "
        "expired, so the figures lack late truths."
    )
    FORGOTTEN = (
        "Matched IDs are forgotten before their time, as there are more than "
        "--max-pending. Their repeats and corrections are not known as such."
    )
    PREDICTION_DIFFERS = (
        "Some predictions repeat an ID with another answer, and only the first counts. "
        "If models share IDs, name the field that tells them apart in --by or --where."
    )
    TRUTH_DIFFERS = (
        "Some truths differ from their ID's first, which stays. To take them as corrections, "
        "pass --correct-within, or raise it."
    )


@dataclass
class JoinOutcome:
    """What a batch of halves, or the passing of time, brought about."""

    predicted: list[Pair] = field(default_factory=list)  # new predictions, with None as the truth
    matched: list[Pair] = field(default_factory=list)
    defaulted: list[Pair] = field(default_factory=list)  # predictions with the default truth
    expired: list[Prediction] = field(default_factory=list)
    corrected: list[tuple[Pair, Pair]] = field(default_factory=list)  # before and after
    n_truths: int = 0  # those that were not ahead of the watermark, and so could have matched
    n_partnered: int = 0  # halves that found their partner
    warnings: set[JoinWarning] = field(default_factory=set)


class Pairing:
    """Pairs halves. `model_fields` are the values of a prediction that say which model made it."""

    def __init__(
        self, entries: EntryStore, rules: JoinRules, model_fields: slice, tallies: dict[str, int]
    ) -> None:
        self._entries, self.rules, self._model_fields = entries, rules, model_fields
        self.tallies = dict.fromkeys(_TALLIES, 0) | tallies
        self._retention = max(rules.max_wait, rules.correct_within or 0)  # of matched IDs

    def add(self, halves: list[Half]) -> JoinOutcome:
        """Apply halves in order. The usual cases are inline, because they run once per event."""
        entries = self._entries.take({half[1]: None for half in halves})
        outcome = JoinOutcome()
        max_wait, retention = self.rules.max_wait, self._retention
        # With a default truth, only positives get a truth of their own. If those counted at once,
        # recent figures would hold nothing else, so every pair then waits for all of `max_wait`.
        counts_at_once = self.rules.default is None
        n_pending = n_truths = n_partnered = 0
        for place, key, time, watermark, prediction, truth in halves:
            entry = entries.get(key)
            n_truths += prediction is None and time <= watermark
            if entry is not None:
                if entry.is_waiting:
                    if entry.since < watermark - max_wait:
                        self._end_wait(entry, outcome)
                        entry = None
                elif entry.since < watermark - retention:
                    entry = None

            if prediction is not None:
                if entry is None:
                    entries[key] = JoinEntry(key, [prediction], None, time, True)
                    outcome.predicted.append((place, key, None, prediction))
                    n_pending += 1
                    continue
                if self._is_duplicate(entry, prediction, outcome):
                    self.tallies["duplicate"] += 1
                    continue
                outcome.predicted.append((place, key, None, prediction))
                if entry.is_waiting and not entry.predictions:
                    entry.since = time  # which is certain, while the truth's may be a guess
                entry.predictions.append(prediction)
                to_count = entry.predictions[-1:]
            elif entry is None:
                entries[key] = JoinEntry(key, [], [truth, time, time], time, True)
                n_pending += 1
                continue
            elif entry.truth is not None or not entry.is_waiting:
                self._add_further_truth(entry, place, time, truth, outcome)
                continue
            else:
                entry.truth, to_count = [truth, time, time], entry.predictions

            n_partnered += entry.truth is not None
            if entry.truth is None or (entry.is_waiting and not counts_at_once):
                n_pending += 1
                continue
            if entry.is_waiting:
                n_pending -= len(entry.predictions)
                entry.is_waiting, entry.since, to_count = False, watermark, entry.predictions
            for prediction in to_count:
                outcome.matched.append((place, key, entry.truth[0], prediction))
        self._entries.add(entries.values())
        self.tallies["pending"] += n_pending
        outcome.n_truths, outcome.n_partnered = n_truths, n_partnered
        self._tally_pairs(outcome)
        return outcome

    def _is_duplicate(self, entry: JoinEntry, prediction: Prediction, outcome: JoinOutcome) -> bool:
        """Return whether this model has answered before, and warn if its answer was another."""
        model = list(prediction[self._model_fields])
        earlier = [x for x in entry.predictions if list(x[self._model_fields]) == model]
        if earlier and list(earlier[0][1:]) != list(prediction[1:]):
            outcome.warnings.add(JoinWarning.PREDICTION_DIFFERS)
        return bool(earlier) or (entry.truth is None and not entry.is_waiting)

    def _add_further_truth(
        self, entry: JoinEntry, place: int, time: float, truth: object, outcome: JoinOutcome
    ) -> None:
        """Take a second truth for an ID as a correction, or else drop it as a duplicate."""
        old, first_time, latest_time = entry.truth or (truth, time, time)
        within = self.rules.correct_within
        if truth == old or within is None or not latest_time <= time <= first_time + within:
            self.tallies["duplicate"] += 1
            if truth != old and time >= latest_time:
                outcome.warnings.add(JoinWarning.TRUTH_DIFFERS)
            return
        entry.truth = [truth, first_time, time]
        self.tallies["corrected"] += 1
        if not entry.is_waiting:  # so its pairs have been counted with the old truth
            outcome.corrected += [
                ((place, entry.id, old, prediction), (place, entry.id, truth, prediction))
                for prediction in entry.predictions
            ]

    def _end_wait(self, entry: JoinEntry, outcome: JoinOutcome, is_evicted: bool = False) -> None:
        """Count an entry with its own truth or the default one, or else let it expire."""
        n_halves, default = len(entry.predictions) + (entry.truth is not None), self.rules.default
        self.tallies["pending"] -= n_halves
        if entry.predictions and entry.truth is not None:
            outcome.matched += [(_NO_LINE, entry.id, entry.truth[0], x) for x in entry.predictions]
        elif entry.predictions and default is not None and not is_evicted:
            outcome.defaulted += [(_NO_LINE, entry.id, default, x) for x in entry.predictions]
        else:
            outcome.expired += entry.predictions
            self.tallies["expired"] += n_halves

    def _tally_pairs(self, outcome: JoinOutcome) -> None:
        self.tallies["matched"] += len(outcome.matched)
        self.tallies["defaulted"] += len(outcome.defaulted)

    def expire(self, watermark: float) -> Iterator[JoinOutcome]:
        """Drop the IDs that are too old, and then any beyond `max_pending`, a batch at a time."""
        entries, limit = self._entries, self.rules.max_pending
        while entries.forget_matched(watermark - self._retention):
            pass
        while oldest := entries.take_oldest(watermark - self.rules.max_wait):
            yield self._end_waits(oldest, is_evicted=False)
        while entries.size > limit:
            if entries.forget_matched(math.inf, entries.size - limit):
                yield JoinOutcome(warnings={JoinWarning.FORGOTTEN})
            else:
                oldest = entries.take_oldest(math.inf, entries.size - limit)
                self.tallies["evicted"] += len(oldest)
                yield self._end_waits(oldest, is_evicted=True)

    def _end_waits(self, entries: list[JoinEntry], is_evicted: bool) -> JoinOutcome:
        outcome = JoinOutcome(warnings={JoinWarning.EVICTED} if is_evicted else set())
        for entry in entries:
            self._end_wait(entry, outcome, is_evicted)
        self._tally_pairs(outcome)
        return outcome
