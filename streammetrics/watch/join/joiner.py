"""The join as the watcher sees it: rows of predictions and truths in, and rows of pairs out."""

import itertools
import math
import sqlite3
import time as clock
from collections.abc import Iterator, Sequence

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.join.coverage import EXPIRED, MATCHED, PREDICTED, Coverage, MatchRate
from streammetrics.watch.join.entries import EntryStore, Prediction
from streammetrics.watch.join.pairing import Half, JoinOutcome, JoinWarning, Pair, Pairing
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows


class Joiner:
    """Converts between rows and the halves that `Pairing` takes, and keeps the coverage current."""

    def __init__(self, plan: WatchPlan, database: sqlite3.Connection, saved: State) -> None:
        assert plan.rules is not None
        self._fields, self.rules = plan.fields, plan.rules
        # A stored prediction is its time, followed by these columns.
        self._columns = [
            IS_CHALLENGER,
            *plan.fields.of_predictions(),
            CHALLENGER_NUMBER,
            *plan.fields.against,
        ]
        # The first of them and the groups, which come next, tell the models of one ID apart.
        model_fields = slice(1, 2 + len(plan.fields.groups()))
        self.entries = EntryStore(database)
        self._pairing = Pairing(self.entries, plan.rules, model_fields, saved.get("tallies", {}))
        self.coverage = Coverage(plan.calendar, saved.get("coverage"))
        self._match_rate = MatchRate("truths", *saved.get("rate", ()))

    def halves(
        self, predictions: EventRows | None, truths: EventRows | None, watermark: float
    ) -> tuple[list[Half], Array]:
        """Return the halves in the order of their lines, and the watermark at each."""
        sides = [rows for rows in (predictions, truths) if rows is not None]
        places = np.concatenate([rows.places for rows in sides])
        times = np.concatenate([rows.times for rows in sides])
        order = np.argsort(places, kind="stable")
        watermarks = np.empty(len(order))
        watermarks[order] = np.fmax.accumulate(np.fmax(times[order], watermark))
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

    def take(self, halves: list[Half]) -> JoinOutcome:
        """Pair these halves with each other and with those that wait."""
        outcome = self._pairing.add(halves)
        self._record(outcome)
        # Until the first prediction comes, no truth can match, and a low rate means nothing.
        if self.coverage.steps:
            self._match_rate.add(outcome.n_partnered, outcome.n_truths)
        return outcome

    def expire(self, watermark: float) -> Iterator[JoinOutcome]:
        """Drop the IDs that are too old or too many, a batch at a time."""
        for outcome in self._pairing.expire(watermark):
            self._record(outcome)
            yield outcome

    def _record(self, outcome: JoinOutcome) -> None:
        """Give an outcome's warnings, and count its predictions in the coverage."""
        for warning in JoinWarning:
            if warning in outcome.warnings:
                warn(warning.value)
        self.coverage.add(PREDICTED, [prediction[0] for _, _, _, prediction in outcome.predicted])
        self.coverage.add(MATCHED, [prediction[0] for _, _, _, prediction in outcome.matched])
        expired = [*outcome.expired, *(prediction for _, _, _, prediction in outcome.defaulted)]
        self.coverage.add(EXPIRED, [prediction[0] for prediction in expired])

    def rows(self, pairs: Sequence[Pair]) -> EventRows:
        """Return pairs as rows, each at the time of its prediction."""
        places, keys, truths, predictions = zip(*pairs, strict=True)
        # A prediction that was stored under another challenger may have fewer or more columns.
        times, *values = itertools.zip_longest(*predictions)
        columns: dict[str, list[object]] = {
            name: [None] * len(pairs) for name in self._fields.against
        }
        # If a name occurs twice, its first column holds.
        for name, column in reversed([*zip(self._columns, values, strict=False)]):
            columns[name] = list(column)
        columns |= {KEY: list(keys), self._fields.truth_key: list(truths)}
        return EventRows(columns, np.array(times, float), np.array(places))

    def tallies(self) -> dict[str, int]:
        """Return the tallies to show. Those of unused options and of evictions are hidden at 0."""
        is_shown_at_zero = {
            "corrected": self.rules.correct_within is not None,
            "defaulted": self.rules.default is not None,
            "evicted": False,
        }
        tallies = self._pairing.tallies.items()
        return {f"n_{name}": n for name, n in tallies if n or is_shown_at_zero.get(name, True)}

    def state(self) -> State:
        return {
            "tallies": self._pairing.tallies,
            "coverage": self.coverage.state(),
            "rate": [self._match_rate.state()],
        }
