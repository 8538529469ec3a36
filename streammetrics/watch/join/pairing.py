"""The state machine that pairs predictions with their truths by ID.

A "half" is one prediction or one truth, and the watermark is the latest event time so far. Each
half is handled at the watermark as it stood when that half arrived, so the size of batches makes
no difference. An ID is in one of three states:

    unknown   Its first half makes it wait.
    waiting   A half of the other sort matches it. After `max_wait` it gets the default truth and is
              matched, or else it expires and is unknown.
    matched   It is remembered, to recognise duplicates, corrected truths, the real truth after a
              default, and the predictions of further models.

A line that holds both halves shares the fate of its prediction, unless that is a duplicate.
"""

import contextlib
import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from streammetrics.arrays import Label
from streammetrics.state import State
from streammetrics.watch.join.entries import EntryStore, JoinEntry, Prediction
from streammetrics.watch.join.repeats import Repeats
from streammetrics.watch.lines import LineCounts

_TALLIES = (
    *("matched", "pending", "expired", "duplicate"),
    *("corrected", "defaulted", "evicted", "too_late"),
)
_NO_LINE = -1  # the place of a pair that was completed by the passing of time
_MATCHED_SHARE = 0.1  # of `max_pending`, which IDs that wait in vain cannot take from matched ones

_TOO_LATE = (
    "Truths or predictions came after their partner had been dropped. Raise --max-wait, or leave "
    "it out, and raise --max-pending if IDs were evicted."
)
_EVICTED = "IDs were evicted while their partners could still come. Raise --max-pending."
_ANSWER_DIFFERS = (
    "Predictions repeated an ID with another answer, and only the first counts. If models share "
    "IDs, name the field that tells them apart in --by or --where."
)

# A half is the place of its line in the micro-batch, its ID, its time, the watermark, and then
# either a prediction and None, or None and the true value.
Half = tuple[int, str, float, float, Prediction | None, object]
# A pair is the place of the line that completed it, its ID, the true value and the prediction.
Pair = tuple[int, str, object, Prediction]


class JoinRules(NamedTuple):
    """The options of the join. Durations are in seconds."""

    max_wait: float
    max_pending: int
    correct_within: float | None = None  # None takes corrections for as long as the ID is held
    default: Label | None = None  # the truth of a prediction that expires
    may_rewrite: bool = False  # whether predictions come from a table, and so may be taken back


@dataclass
class JoinOutcome:
    """What a batch of halves, or the passing of time, brought about."""

    predicted: list[Pair] = field(default_factory=list)  # new predictions, with None as the truth
    matched: list[Pair] = field(default_factory=list)
    matched_at: list[float] = field(default_factory=list)  # the watermark at each of those
    defaulted: list[Pair] = field(default_factory=list)  # predictions with the default truth
    expired: list[Prediction] = field(default_factory=list)
    corrected: list[tuple[Pair, Pair]] = field(default_factory=list)  # before and after
    dropped: Counter[str] = field(default_factory=Counter)  # halves that should count, by reason
    # The watermark whenever a prediction met a real truth, even if the pair does not count yet.
    met_at: list[float] = field(default_factory=list)
    was_truth_first: bool = False  # at the last of those meetings

    @classmethod
    def sum(cls, outcomes: list["JoinOutcome"]) -> "JoinOutcome":
        """Return the rows of several outcomes as those of one."""
        total = cls()
        for outcome in outcomes:
            total.predicted += outcome.predicted
            total.matched += outcome.matched
            total.matched_at += outcome.matched_at
            total.defaulted += outcome.defaulted
            total.corrected += outcome.corrected
        return total

    @property
    def n_rows(self) -> int:
        return len(self.predicted) + len(self.matched) + len(self.defaulted) + len(self.expired)

    def earliest(self) -> tuple[float, float]:
        """Return the time of the earliest prediction among all its rows, and among the new ones."""
        pairs = self.matched + self.defaulted + [old for old, _ in self.corrected]
        new = min([pair[3][0] for pair in self.predicted], default=math.inf)
        return min([new, *[pair[3][0] for pair in pairs]]), new


class Pairing:
    """Pairs halves, and records the fate of their lines in `lines`."""

    def __init__(
        self,
        entries: EntryStore,
        rules: JoinRules,
        repeats: Repeats,
        lines: LineCounts,
        tallies: State,
    ) -> None:
        self._entries, self.rules, self._repeats, self._lines = entries, rules, repeats, lines
        self.tallies: dict[str, int] = dict.fromkeys(_TALLIES, 0) | tallies
        # After this long, a prediction with a matched ID is taken for a new request.
        self._reuse_after = max(rules.max_wait, rules.correct_within or 0)
        # The real truth may follow a default at any time.
        self._retention = self._reuse_after if rules.default is None else math.inf
        self._expired: list[JoinEntry] = []  # until the store is told of them
        self._held: dict[str, JoinEntry] | None = None

    @contextlib.contextmanager
    def holding(self, halves: list[Half]) -> Iterator[None]:
        """Read and write the entries of these halves only once, if no ID can leave meanwhile."""
        has_room = self._entries.size + len(halves) <= self.rules.max_pending
        if self.rules.max_wait < math.inf or not has_room:
            yield
            return
        self._held = self._entries.take(_ids_of(halves))
        yield
        self._entries.add(self._held.values())
        self._held = None

    def add(self, halves: list[Half]) -> JoinOutcome:
        """Apply halves in order. The usual cases are inline, because they run once per event."""
        if (entries := self._held) is None:
            entries = self._entries.take(_ids_of(halves))
        outcome, opened = JoinOutcome(), []
        max_wait, reuse_after, retention = self.rules.max_wait, self._reuse_after, self._retention
        # With a default truth, only positives get a truth of their own. If those counted at once,
        # recent figures would hold nothing else, so every pair then waits for all of `max_wait`.
        counts_at_once = self.rules.default is None
        n_pending = n_waiting = n_counted = 0  # the first in halves, and the others in lines
        n_released = 0  # the predictions whose wait a truth has ended
        accepted = repeated = _NO_LINE  # the places of the last new and last repeated prediction
        for place, key, time, watermark, prediction, truth in halves:
            entry = entries.get(key)
            if entry is not None and entry.since < watermark - max_wait and place != accepted:
                entry = self._end_wait(entry, outcome) if entry.is_waiting else entry
                life = retention if prediction is None else reuse_after
                entry = None if entry is None or entry.since < watermark - life else entry

            if prediction is not None:
                if entry is None:
                    entries[key] = entry = JoinEntry(key, [prediction], None, time, True)
                    opened.append(entry)
                    outcome.predicted.append((place, key, None, prediction))
                    accepted = place
                    n_pending += 1
                    n_waiting += 1
                    continue
                if self._drop_if_repeated(entry, prediction, outcome):
                    repeated = place
                    continue
                outcome.predicted.append((place, key, None, prediction))
                if entry.is_waiting and not entry.predictions:
                    entry.since = time  # which is certain, while the truth's may be a guess
                entry.predictions.append(prediction)
                accepted = place
            else:
                n_lines = int(place != accepted)
                if place == repeated:
                    self._lines.n_set_aside -= 1
                if entry is None:
                    entries[key] = entry = JoinEntry(key, [], [truth, time, time], time, True)
                    opened.append(entry)
                    n_pending += 1
                    n_waiting += 1
                    continue
                if entry.truth is not None or not entry.is_waiting:
                    if entry.has_default:
                        outcome.met_at.append(watermark)
                        outcome.was_truth_first = False
                    self._add_further_truth(entry, place, time, truth, n_lines, outcome)
                    continue
                entry.truth = [truth, time, time, n_lines]
                outcome.met_at.append(watermark)
                outcome.was_truth_first = False
                if not counts_at_once:
                    n_pending += 1
                    n_waiting += n_lines
                    continue
                entry.is_waiting, entry.since = False, watermark
                n_counted += n_lines
                for prediction in entry.predictions:
                    outcome.matched.append((place, key, truth, prediction))
                    outcome.matched_at.append(watermark)
                    n_released += 1
                continue

            # What is left is a prediction for an ID that is known.
            if entry.truth is not None and (entry.is_waiting or not entry.has_default):
                outcome.met_at.append(watermark)
                outcome.was_truth_first = True
            if entry.truth is None or (entry.is_waiting and not counts_at_once):
                n_pending += 1
                n_waiting += 1
            elif entry.is_waiting:
                n_pending -= len(entry.predictions)
                n_all = len(entry.predictions) + entry.n_truth_lines
                n_waiting -= n_all - 1
                n_counted += n_all
                entry.is_waiting, entry.since = False, watermark
                # A prediction that is written again finds its truth, which was not late for that.
                for prediction in entry.predictions:
                    outcome.matched.append((place, key, entry.truth[0], prediction))
                    outcome.matched_at.append(time if self.rules.may_rewrite else watermark)
            else:
                self._count_further_model(entry, place, watermark, outcome)
        if self._held is None:
            self._entries.add(entries.values())
        self.tallies["pending"] += n_pending - n_released
        self._lines.n_waiting += n_waiting - n_released
        self._lines.n_counted += n_counted + n_released
        self._finish(outcome)
        if n_late := self._entries.count_too_late(opened):
            self.tallies["too_late"] += n_late
            outcome.dropped[_TOO_LATE] += n_late
        return outcome

    def _count_further_model(
        self, entry: JoinEntry, place: int, watermark: float, outcome: JoinOutcome
    ) -> None:
        """Count the latest prediction of an ID that is already matched."""
        assert entry.truth is not None
        pair = (place, entry.id, entry.truth[0], entry.predictions[-1])
        self._lines.n_counted += 1
        if entry.has_default:
            outcome.defaulted.append(pair)
        else:
            outcome.matched.append(pair)
            outcome.matched_at.append(watermark)

    def _drop_if_repeated(
        self, entry: JoinEntry, prediction: Prediction, outcome: JoinOutcome
    ) -> bool:
        """Set a prediction aside if its model has answered before, and return whether it has.

        While the ID waits, a retry with an answer takes the place of a prediction without one.
        """
        earlier = self._repeats.find_earlier(entry.predictions, prediction)
        if earlier is None and (entry.truth is not None or entry.is_waiting):
            return False
        self.tallies["duplicate"] += 1
        self._lines.n_set_aside += 1
        if earlier is None or not self._repeats.has_answer(prediction):
            return True
        if self._repeats.has_answer(earlier):
            if self._repeats.add(entry.id, earlier, prediction, len(outcome.predicted)):
                outcome.dropped[_ANSWER_DIFFERS] += 1
        elif entry.is_waiting:
            entry.predictions[entry.predictions.index(earlier)] = (earlier[0], *prediction[1:])
        return True

    def _add_further_truth(
        self,
        entry: JoinEntry,
        place: int,
        time: float,
        truth: object,
        n_lines: int,
        outcome: JoinOutcome,
    ) -> None:
        """Let a truth replace the default or an earlier truth, or else drop it as a duplicate."""
        old, first_time, latest_time, *_ = entry.truth or (truth, time, time)
        within = math.inf if self.rules.correct_within is None else self.rules.correct_within
        if entry.has_default:
            first_time = time
        elif truth == old or not latest_time <= time <= first_time + within:
            self.tallies["duplicate"] += 1
            self._lines.n_set_aside += n_lines
            if truth == old and entry.truth and time > latest_time:
                entry.truth[2] = time  # so that an older truth which comes later cannot win
            return
        entry.truth = [truth, first_time, time, entry.n_truth_lines]
        self.tallies["corrected"] += truth != old
        self._lines.n_counted += n_lines
        if truth != old and not entry.is_waiting:  # so its pairs were counted with the old truth
            outcome.corrected += [
                ((place, entry.id, old, prediction), (place, entry.id, truth, prediction))
                for prediction in entry.predictions
            ]

    def _end_wait(
        self, entry: JoinEntry, outcome: JoinOutcome, is_evicted: bool = False
    ) -> JoinEntry | None:
        """Count an entry with its own truth or the default and return it, or else let it expire."""
        n_halves, default = len(entry.predictions) + (entry.truth is not None), self.rules.default
        n_lines = len(entry.predictions) + entry.n_truth_lines
        self.tallies["pending"] -= n_halves
        self._lines.n_waiting -= n_lines
        if not entry.predictions or (entry.truth is None and (default is None or is_evicted)):
            outcome.expired += entry.predictions
            self.tallies["expired"] += n_halves
            self._lines.n_set_aside += n_lines
            self._expired.append(entry)
            return None
        self._lines.n_counted += n_lines
        entry.is_waiting = False
        entry.since += 0 if is_evicted else self.rules.max_wait
        if entry.truth is None:
            entry.truth = [default, None, None, 0]
            outcome.defaulted += [(_NO_LINE, entry.id, default, x) for x in entry.predictions]
        else:
            outcome.matched += [(_NO_LINE, entry.id, entry.truth[0], x) for x in entry.predictions]
            outcome.matched_at += [entry.since] * len(entry.predictions)
        return entry

    def _finish(self, outcome: JoinOutcome) -> None:
        self.tallies["matched"] += len(outcome.matched)
        self.tallies["defaulted"] += len(outcome.defaulted)
        self._repeats.n_predictions += len(outcome.predicted)
        if self._expired:
            self._entries.remember_dropped(self._expired)
            self._expired = []

    def expire(self, watermark: float) -> Iterator[JoinOutcome]:
        """End the waits that have lasted too long, a batch at a time."""
        if self.rules.max_wait == math.inf:
            return
        while self._entries.forget_matched(watermark - self._retention):
            pass
        while oldest := self._entries.take_oldest(watermark - self.rules.max_wait):
            outcome = JoinOutcome()
            self._entries.add([x for x in oldest if self._end_wait(x, outcome)])
            self._finish(outcome)
            yield outcome

    def evict(self, stale_before: float) -> Iterator[JoinOutcome]:
        """Drop the IDs beyond `max_pending`. No partner is expected for an older one than this.

        Matched IDs go first. But the IDs that never get a truth would then crowd them all out in
        the end, and no correction would be known as one.
        """
        entries, limit = self._entries, self.rules.max_pending
        while (excess := entries.size - limit) > 0:
            n_spare = entries.n_matched - int(_MATCHED_SHARE * limit)
            if n_spare > 0 and entries.forget_matched(math.inf, min(excess, n_spare)):
                continue
            if not (oldest := entries.take_oldest(stale_before, excess)):
                if entries.forget_matched(math.inf, excess):
                    continue
                oldest = entries.take_oldest(math.inf, excess)
            outcome = JoinOutcome()
            self.tallies["evicted"] += len(oldest)
            lost = [x for x in oldest if not self._end_wait(x, outcome, is_evicted=True)]
            # Those that are reported now are not reported again when their partners come.
            self._expired = [x for x in lost if x.since < stale_before]
            if n_early := len(lost) - len(self._expired):
                outcome.dropped[_EVICTED] += n_early
            self._finish(outcome)
            yield outcome


def _ids_of(halves: list[Half]) -> dict[str, None]:
    return dict.fromkeys(map(operator.itemgetter(1), halves))
