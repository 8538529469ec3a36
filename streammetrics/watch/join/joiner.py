"""Rows of predictions and of truths to rows of pairs."""

import itertools
import math
import sqlite3
import time as clock
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.join.coverage import GIVEN_UP, MATCHED, PREDICTED, Coverage, Rate
from streammetrics.watch.join.entries import Entries
from streammetrics.watch.join.pairing import Half, Outcome, Pair, Pairing
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CONTEST, IS_RIVAL, KEY, Rows

_ODDITIES = {
    "prediction": "Some predictions repeat an ID with another answer, and only the first counts. "
    "If models share IDs, name the field that tells them apart in --by or --where.",
    "truth": "Some truths differ from their ID's first, which stays. To take them as corrections, "
    "pass --correct-within, or raise it.",
    "evicted": "IDs are dropped before their time, as more than --max-pending wait. They count as "
    "expired, so the figures lack late truths.",
    "forgotten": "Matched IDs are forgotten before their time, as there are more than "
    "--max-pending. Their repeats and corrections are not known as such.",
}


class Joiner:
    """The pairing, with what it says of the coverage."""

    def __init__(self, plan: WatchPlan, database: sqlite3.Connection, saved: State) -> None:
        assert plan.rules is not None
        self._fields, self.rules = plan.fields, plan.rules
        # The columns of a stored prediction, after its time.
        self._names = [IS_RIVAL, *plan.fields.of_predictions(), CONTEST, *plan.fields.against]
        model = slice(1, 2 + len(plan.fields.groups()))
        self.entries = Entries(database)
        self._pairing = Pairing(self.entries, plan.rules, model, saved.get("tallies", {}))
        self.coverage = Coverage(plan.calendar, saved.get("coverage"))
        self._rate = Rate("truths,", *saved.get("rate", ()))

    def halves(
        self, predictions: Rows | None, truths: Rows | None, now: float
    ) -> tuple[list[Half], Array]:
        """In the order of their lines, with the latest time up to each."""
        sides = [rows for rows in (predictions, truths) if rows is not None]
        places, times = (
            np.concatenate(x) for x in zip(*(rows[:0:-1] for rows in sides), strict=True)
        )
        order = np.argsort(places, kind="stable")
        latest = np.empty(len(order))
        latest[order] = np.fmax.accumulate(np.fmax(times[order], now))
        # A truth with no time is as new as its neighbours, unless it has a source of its own.
        guess = clock.time() if self._fields.has_truth_apart else latest
        times = np.where(np.isnan(times), np.where(latest > -math.inf, guess, clock.time()), times)
        stamps, n_first = times.tolist(), 0 if predictions is None else predictions.size
        made = (
            zip(stamps, *map(predictions.values, self._names), strict=False) if predictions else ()
        )
        halves = list(
            zip(
                places.tolist(),
                itertools.chain(*(rows.columns[KEY] for rows in sides)),
                stamps,
                latest.tolist(),
                itertools.chain(made, itertools.repeat(None)),
                [None] * n_first + (truths.values(self._fields.truth_key) if truths else []),
                strict=False,
            )
        )
        return [halves[i] for i in order.tolist()], latest[order]

    def take(self, halves: list[Half]) -> Outcome:
        outcome = self._noted(self._pairing.take(halves))
        # Truths that come before their predictions, as those with no time do, cannot match yet.
        if self.coverage.steps:
            self._rate.add(outcome.n_met, outcome.n_truths)
        return outcome

    def expire(self, now: float) -> Iterator[Outcome]:
        return map(self._noted, self._pairing.expire(now))

    def _noted(self, outcome: Outcome) -> Outcome:
        for oddity in sorted(outcome.oddities):
            warn(_ODDITIES[oddity])
        self.coverage.add(PREDICTED, [pair[3][0] for pair in outcome.predicted])
        self.coverage.add(MATCHED, [pair[3][0] for pair in outcome.matched])
        given_up = [*outcome.expired, *(pair[3] for pair in outcome.defaulted)]
        self.coverage.add(GIVEN_UP, [prediction[0] for prediction in given_up])
        return outcome

    def rows(self, pairs: Sequence[Pair]) -> Rows:
        places, keys, truths, predictions = zip(*pairs, strict=True)
        times, *values = itertools.zip_longest(*predictions)  # those of other contests may differ
        columns: dict[str, Any] = {name: [None] * len(pairs) for name in self._fields.against}
        for name, column in reversed([*zip(self._names, values, strict=False)]):
            columns[name] = list(column)
        columns |= {KEY: list(keys), self._fields.truth_key: list(truths)}
        return Rows(columns, np.array(times, float), np.array(places))

    def tallies(self) -> dict[str, int]:
        """Without those that cannot have happened, or that are a warning in themselves."""
        rules, tallies = self.rules, self._pairing.tallies.items()
        unused = {"corrected": rules.correct_within, "defaulted": rules.default, "evicted": None}
        return {f"n_{name}": n for name, n in tallies if n or unused.get(name, True) is not None}

    def state(self) -> State:
        return {
            "tallies": self._pairing.tallies,
            "coverage": self.coverage.state(),
            "rate": [self._rate.state()],
        }
