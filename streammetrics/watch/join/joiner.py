"""The join as the watcher sees it: rows of predictions and truths in, and rows of pairs out."""

import functools
import itertools
import math
import operator
import sqlite3
import time as clock
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.state import State
from streammetrics.watch.join.coverage import EXPIRED, MATCHED, PREDICTED, Coverage
from streammetrics.watch.join.entries import EntryStore, Prediction
from streammetrics.watch.join.pairing import Half, JoinOutcome, Pair, Pairing
from streammetrics.watch.join.removal import Removal
from streammetrics.watch.join.repeats import Repeats
from streammetrics.watch.lines import LineCounts
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows

_ALMOST_ALL = 0.999  # of the truths; one that takes longer than these is no longer expected


class Joiner:
    """Converts between rows and the halves that `Pairing` takes, and keeps the coverage current."""

    def __init__(
        self, plan: WatchPlan, database: sqlite3.Connection, lines: LineCounts, saved: State
    ) -> None:
        assert plan.rules is not None
        self._fields, self.rules, self._lines = plan.fields, plan.rules, lines
        # A stored prediction is its time, followed by these columns.
        self._columns = [
            IS_CHALLENGER,
            *plan.fields.of_predictions(),
            CHALLENGER_NUMBER,
            *plan.fields.of_challenger(),
        ]
        # The first of them and the groups, which come next, tell the models of one ID apart.
        model_fields = slice(1, 2 + len(plan.fields.groups()))
        answer_fields = [1 + self._columns.index(name) for name in plan.fields.answers()]
        self.repeats = Repeats(model_fields, answer_fields, saved.get("repeats", {}))
        self.entries, tallies = EntryStore(database), saved.get("tallies", {})
        self._pairing = Pairing(self.entries, plan.rules, self.repeats, lines, tallies)
        self.coverage = Coverage(plan.calendar, plan.rules, saved.get("coverage"))
        self._predictions: EventRows | None = None  # of the latest halves

    def halves(
        self,
        predictions: EventRows | None,
        truths: EventRows | None,
        watermark: float,
        leads: Array | None,
    ) -> tuple[list[Half], Array]:
        """Return the halves in the order of their lines, and the watermark at each.

        A truth that leads its source keeps its own time, which does not move the watermark.
        """
        self._predictions = predictions
        sides = [rows for rows in (predictions, truths) if rows is not None]
        places = np.concatenate([rows.places for rows in sides])
        times = np.concatenate([rows.times for rows in sides])
        order = np.argsort(places, kind="stable")
        watermarks = np.empty(len(order))
        believed = times.copy()
        if leads is not None and truths is not None:
            believed[len(times) - truths.size :][leads[truths.places] > 0] = np.nan
        watermarks[order] = np.fmax.accumulate(np.fmax(believed[order], watermark))
        filled_times = self._fill_missing_times(times, watermarks).tolist()

        # Until they are sorted by line, all predictions come before all truths.
        stored_predictions: Iterator[Prediction] = iter(())
        true_values: list[object] = []
        if predictions is not None:
            columns = map(predictions.values, self._columns)
            stored_predictions = zip(filled_times, *columns, strict=False)
            true_values += [None] * predictions.size
        if truths is not None:
            true_values += truths.values(self._fields.truth_key)
        halves = list(
            zip(
                places.tolist(),
                itertools.chain(*(rows.columns[KEY] for rows in sides)),
                filled_times,
                watermarks.tolist(),
                itertools.chain(stored_predictions, itertools.repeat(None)),
                true_values,
                strict=False,
            )
        )
        return [halves[i] for i in order.tolist()], watermarks[order]

    def _fill_missing_times(self, times: Array, watermarks: Array) -> Array:
        """Date a truth that has no time by the events before it, or failing that by the clock."""
        now = clock.time()
        if self._fields.has_truth_apart:  # so its place among the predictions says nothing
            return np.where(np.isnan(times), now, times)
        return np.where(np.isnan(times), np.where(watermarks > -math.inf, watermarks, now), times)

    def holding(self, halves: list[Half]) -> AbstractContextManager[None]:
        """Return a context in which to `take` these halves a few at a time."""
        return self._pairing.holding(halves)

    def take(self, halves: list[Half]) -> JoinOutcome:
        """Pair these halves with each other and with those that wait. `record` comes next."""
        return self._pairing.add(halves)

    def remove(
        self, predictions: EventRows | None, truths: EventRows | None, watermark: float
    ) -> Removal:
        """Take back the halves that a table has lost."""
        gone: list[tuple[str, Prediction]] = []
        withdrawn: list[tuple[str, object]] = []
        if predictions is not None:
            stored = zip(
                predictions.times.tolist(), *map(predictions.values, self._columns), strict=True
            )
            gone += zip(predictions.columns[KEY], stored, strict=True)
        if truths is not None:
            withdrawn += zip(
                truths.columns[KEY], truths.values(self._fields.truth_key), strict=True
            )
        n_compared = 1 + self._columns.index(CHALLENGER_NUMBER)
        removal = Removal(self.entries, self._lines, self._pairing.tallies, n_compared)
        removal.apply(gone, withdrawn, watermark)
        self.repeats.n_predictions -= len(removal.predicted)
        self.coverage.add(PREDICTED, _times_of(removal.predicted), -1)
        self.coverage.add(MATCHED, _times_of(removal.matched), -1)
        self.coverage.add(EXPIRED, _times_of(removal.defaulted + removal.unknown), -1)
        return removal

    def expire(self, watermark: float) -> Iterator[JoinOutcome]:
        """Drop the IDs that are too old or too many, a batch at a time. `record` comes next."""
        yield from self._pairing.expire(watermark)
        if self.entries.size > self.rules.max_pending:
            longest = self.coverage.delays.quantile(_ALMOST_ALL)
            stale_before = -math.inf if longest is None else watermark - longest
            yield from self._pairing.evict(stale_before)

    def record(self, outcome: JoinOutcome) -> None:
        """Count an outcome's predictions in the coverage."""
        self.coverage.add(PREDICTED, _times_of(outcome.predicted))
        if outcome.matched:
            self.coverage.add(MATCHED, times := _times_of(outcome.matched))
            self.coverage.delays.add(times, outcome.matched_at)
        self.coverage.add(EXPIRED, _times_of(outcome.defaulted))
        self.coverage.add(EXPIRED, [prediction[0] for prediction in outcome.expired])

    def new_predictions(self, outcome: JoinOutcome) -> EventRows:
        """Return an outcome's new predictions as they were read, which is quicker than `rows`."""
        assert self._predictions is not None
        places = np.fromiter(map(operator.itemgetter(0), outcome.predicted), int)
        return self._predictions.take(self._predictions.places.searchsorted(places))

    def rows(self, pairs: Sequence[Pair]) -> EventRows:
        """Return pairs as rows, each at the time of its prediction."""
        places, keys, truths, predictions = _transpose(pairs)
        # A prediction that was stored under another challenger may have fewer or more columns.
        if len(widths := {*map(len, predictions)}) > 1:
            predictions = [[*x, *[None] * (max(widths) - len(x))] for x in predictions]
        times, *values = _transpose(predictions)
        columns: dict[str, list[object]] = {
            name: [None] * len(pairs) for name in self._fields.of_challenger()
        }
        # If a name occurs twice, its first column holds.
        columns.update(reversed([*zip(self._columns, values, strict=False)]))
        columns |= {KEY: keys, self._fields.truth_key: truths}
        return EventRows(columns, np.fromiter(times, float), np.fromiter(places, int))

    def tallies(self) -> dict[str, int]:
        """Return the tallies to show. Those of an unused option and of losses are hidden at 0."""
        is_shown_at_zero = {
            "defaulted": self.rules.default is not None,
            "evicted": False,
            "too_late": False,
        }
        tallies = self._pairing.tallies.items()
        return {f"n_{name}": n for name, n in tallies if n or is_shown_at_zero.get(name, True)}

    def state(self) -> State:
        return {
            "tallies": self._pairing.tallies,
            "coverage": self.coverage.state(),
            "repeats": self.repeats.state(),
        }


def _transpose(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Return the columns of rows that have one length. This is much quicker than `zip`."""
    cells, width = functools.reduce(operator.iadd, rows, list[Any]()), len(rows[0])
    return [cells[number::width] for number in range(width)]


def _times_of(pairs: list[Pair]) -> list[float]:
    return [pair[3][0] for pair in pairs]
