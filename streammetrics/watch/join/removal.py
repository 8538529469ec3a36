"""Takes predictions and truths out of the join, when the table that gave them has lost them."""

from collections import defaultdict

from streammetrics.watch.join.entries import EntryStore, JoinEntry, Prediction
from streammetrics.watch.join.pairing import Pair
from streammetrics.watch.lines import LineCounts

FORGOTTEN = (
    "A table changed rows whose IDs were no longer remembered, so their old counts stay. Raise "
    "--max-wait or --max-pending, or leave out --max-wait."
)


class Removal:
    """One batch of removals. The other half of a pair that is undone waits for a partner again.

    Two predictions are the same if their first `n_compared` values are.
    """

    def __init__(
        self, entries: EntryStore, lines: LineCounts, tallies: dict[str, int], n_compared: int
    ) -> None:
        self._entries, self._lines, self._tallies = entries, lines, tallies
        self._n_compared = n_compared
        self.predicted: list[Pair] = []  # the predictions that have left, with None as the truth
        self.unknown: list[Pair] = []  # those among them whose IDs were not remembered
        self.matched: list[Pair] = []  # the pairs that no longer count
        self.defaulted: list[Pair] = []  # the same, for pairs with the default truth
        self.n_lines = self.n_forgotten = 0

    def apply(
        self,
        predictions: list[tuple[str, Prediction]],
        truths: list[tuple[str, object]],
        watermark: float,
    ) -> None:
        """Remove these halves. One that the join had set aside as a duplicate changes nothing."""
        halves = defaultdict[str, tuple[list[Prediction], list[object]]](lambda: ([], []))
        for key, prediction in predictions:
            halves[key][0].append(prediction)
        for key, truth in truths:
            halves[key][1].append(truth)
        entries, kept, unmatched = self._entries.take(halves), [], []
        for key, (gone, withdrawn) in halves.items():
            if (entry := entries.get(key)) is None:
                self.unknown += [(-1, key, None, prediction) for prediction in gone[:1]]
                self.n_forgotten += 1
                continue
            was_waiting = entry.is_waiting
            self._remove_from(entry, gone, withdrawn, watermark)
            unmatched += [key] * (entry.is_waiting and not was_waiting)
            kept += [entry] * bool(entry.predictions or entry.truth)
        self.predicted += self.unknown
        self._entries.unmatch(unmatched)
        self._entries.add(kept)

    def _remove_from(
        self, entry: JoinEntry, gone: list[Prediction], withdrawn: list[object], watermark: float
    ) -> None:
        starts = [list(prediction[: self._n_compared]) for prediction in gone]
        leaving = [x for x in entry.predictions if list(x[: self._n_compared]) in starts]
        staying = [x for x in entry.predictions if x not in leaving]
        truth = entry.truth
        if truth is not None and (not staying if entry.has_default else truth[0] in withdrawn):
            truth = None
        n_before = self._count(entry, -1)
        self.predicted += [(-1, entry.id, None, prediction) for prediction in leaving]
        if entry.truth is not None and not entry.is_waiting:
            undone = leaving if truth is not None else entry.predictions
            pairs = self.defaulted if entry.has_default else self.matched
            pairs += [(-1, entry.id, entry.truth[0], prediction) for prediction in undone]
            self._tallies["defaulted" if entry.has_default else "matched"] -= len(undone)
        entry.predictions, entry.truth = staying, truth
        if not (staying and truth):
            entry.is_waiting, entry.since = True, staying[0][0] if staying else watermark
        n_gone = n_before - self._count(entry, 1)
        self._lines.n_set_aside += n_gone
        self.n_lines += n_gone

    def _count(self, entry: JoinEntry, sign: int) -> int:
        """Add an entry to the tallies of its state, or subtract it. Return its number of lines."""
        n_lines = len(entry.predictions) + entry.n_truth_lines
        if entry.is_waiting:
            self._lines.n_waiting += sign * n_lines
            self._tallies["pending"] += sign * (len(entry.predictions) + (entry.truth is not None))
        else:
            self._lines.n_counted += sign * n_lines
        return n_lines
