"""A second model beside the first, with an interval that holds however often it is read."""

import functools
import math
from typing import NamedTuple

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.difference import difference
from streammetrics.accumulators.slices import unsliced
from streammetrics.arrays import Array
from streammetrics.combining.policies import widen_policy
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Values
from streammetrics.errors import show, warn
from streammetrics.inputs.batch import Batch
from streammetrics.metrics import costs, registry
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows
from streammetrics.watch.track import event_decoder

_RISK = 0.05  # which the metrics share
_LEAST_ROWS = 100
_MOST_LEFT_OUT = 0.01  # as a share of the rows compared
# A challenger has stopped once this many of its usual gaps pass with no answer. Were it to get a
# random share of the requests, that would happen by chance once in 500 million gaps.
_SILENT_GAPS = 20


class ChallengerResult(NamedTuple):
    """The interval is that of the challenger minus the champion."""

    metric: str
    champion: float
    challenger: float
    difference: float
    low: float
    high: float
    verdict: str
    n_compared: int  # the rows behind the challenger's figure
    n_unanswered: int  # rows with no usable answer of it, which are misses or else are left out
    assumes: str  # what the interval takes as independent, as a sentence


class Challenger:
    """Both models are counted in buckets by request or by cluster, which pairs their answers."""

    def __init__(self, plan: WatchPlan, saved: State | None, n_challengers: int) -> None:
        fields, blank = plan.fields._replace(group=None), unsliced(plan.models["measured"])
        self._against, self._cluster, kind = fields.against, fields.cluster, blank._sink.kind
        self._missing = plan.missing
        self.name = ",".join(fields.against) or "=".join(
            map(str, (fields.challenger_where[0][0], *fields.challenger_where[0][1]))
        )
        if not saved or (saved["name"], saved.get("cluster")) != (self.name, fields.cluster):
            saved = {"number": n_challengers + 1, "sides": [blank, blank.empty()]}
        self.number: int = saved["number"]
        self.sides: list[BaseAccumulator] = [widen_policy(x, plan.missing) for x in saved["sides"]]
        self._n_left_out: int = saved.get("n_left_out", 0)
        # Its answers, the predictions since the first of them, and those since the latest.
        self._n_answers, self._n_requests, self._n_silent = saved.get(
            "activity", [self.sides[1].n_samples, self.sides[0].n_samples, 0]
        )
        self.n_offered = 0  # predictions of this run, for as long as it has answered none
        other = fields
        if fields.against and kind.takes(Values.SCORES):
            other = fields._replace(score=[*fields.against])
        elif fields.against:
            other = fields._replace(pred=fields.against[0])
        self._answers = [x.answers()[:1] if x.pred else x.score for x in (fields, other)]
        # Both sides take the truth from one column, whose name depends on the answers'.
        true = next(iter(fields.column_spec(kind).inputs.items()))
        self._decoders = [
            event_decoder(plan, "measured", x._replace(inputs=x.inputs | dict([true])))
            for x in (fields.column_spec(kind), other.column_spec(kind))
        ]
        named = [
            x for x in plan.alarm_settings.metrics if registry.is_of(kind.offers, registry.parse(x))
        ]
        usual = ["accuracy", "macro-f1", *["roc-auc"] * ("curves" in kind.offers)]
        self.metrics = named or usual + [registry.COST] * bool(costs.in_force())

    def _has_answer(self, side: int, rows: EventRows) -> Array:
        return np.asarray(np.logical_and.reduce([*map(rows.has, self._answers[side])]))

    def enter(self, rows: EventRows) -> Array:
        """Return this challenger's number for new predictions, and 0 for those before it began."""
        is_answer = self._has_answer(1, rows)
        if not self._against:
            is_answer &= np.asarray(rows.columns[IS_CHALLENGER], bool)
        answers, numbers = np.flatnonzero(is_answer), np.full(rows.size, self.number)
        if not self._n_answers:
            # The champion's event may come just before the challenger's own for the same request.
            numbers[: (answers[0] if len(answers) else rows.size) * bool(self._against)] = 0
        self._n_answers += len(answers)
        self.n_offered = 0 if self._n_answers else self.n_offered + rows.size
        self._n_requests += int(np.count_nonzero(numbers))
        self._n_silent += rows.size
        if len(answers):
            self._n_silent = rows.size - 1 - int(answers[-1])
        return numbers

    def compare(self, rows: EventRows, old: EventRows | None, is_good: Array) -> None:
        """Count the rows that the champion's figures took, in place of any `old` ones."""
        is_in = is_good & (np.asarray(rows.columns[CHALLENGER_NUMBER]) == self.number)
        if self._cluster is not None and (is_in & ~(has_id := rows.has(self._cluster))).any():
            warn(f"Some events have no {show(self._cluster)} for --cluster, and are not compared.")
            is_in &= has_id
        is_challenger = np.asarray(rows.columns[IS_CHALLENGER], bool)
        parts = [(is_in & ~is_challenger, [0]), (is_in & is_challenger, [1])]
        for mask, sides in [(is_in, [0, 1])] if self._against else parts:
            n_left_out = self._count_all(sides, rows.take(mask), old and old.take(mask))
            self._n_left_out += n_left_out * (old is None and 1 in sides)

    def _count_all(self, sides: list[int], rows: EventRows, old: EventRows | None) -> int:
        """Count rows on these sides, and return how many were left out for the last one's sake."""

        def count(rows: EventRows, old: EventRows | None, among: Array) -> Array:
            attempt = functools.partial(self._count, sides, old and old.take(among))
            is_refused = among.copy()
            is_refused[among] = ~rows.take(among).try_all(attempt, lambda *_: None)
            return is_refused

        is_tried = is_answered = np.ones(rows.size, bool)
        if self._missing != "wrong":
            is_answered = self._has_answer(sides[-1], rows)
            is_tried = is_answered & self._has_answer(sides[0], rows)
        if (is_refused := count(rows, old, is_tried)).any():
            outcome = "count as misses" if self._missing == "wrong" else "are not compared"
            warn(f"Some answers of {self.name} are no good, and {outcome}.")
            if self._missing == "wrong":
                blank = {self._answers[1][0]: [None] * rows.size}
                rows, old = (x and x._replace(columns=x.columns | blank) for x in (rows, old))  # type: ignore[assignment]
                is_refused = count(rows, old, is_refused)
        return int(np.count_nonzero(is_refused | ~is_answered))

    def _batch(self, side: int, rows: EventRows) -> Batch:
        ids = rows.columns[KEY if self._cluster is None else self._cluster]
        return rows.weigh(self._decoders[side].decode(rows.columns).clustered(ids))

    def _count(self, sides: list[int], old: EventRows | None, rows: EventRows, at: Array) -> None:
        with Undo() as undo:
            for side in sides:
                recorder, batch = self.sides[side]._sink, self._batch(side, rows)
                if old is None:
                    recorder.feed(batch, undo)
                else:
                    recorder.correct(self._batch(side, old.take(at)), batch, undo)

    def clear(self) -> None:
        self.sides, self._n_left_out = [side.empty() for side in self.sides], 0

    def standing(self, old: BaseAccumulator, new: BaseAccumulator, metric: str) -> ChallengerResult:
        """Compare copies of the two sides by one metric."""
        before, after = (side.metrics(metric)[metric] for side in (old, new))
        low = high = math.nan
        if min(old.n_samples, new.n_samples) >= _LEAST_ROWS:
            level = 1 - _RISK / len(self.metrics)
            _, low, high = difference(old, new, metric, level, sequential=True)
        verdict = "too few to tell" if math.isnan(low) else "too close to tell"
        classes = {x: None for side in (old, new) for x in side.labels}
        if costs.mismatch(metric, [*classes]):
            before = after = low = high = math.nan
            verdict = "unknown, as --cost names a class that has not come"
        if low > 0 or high < 0:
            is_up = registry.METRICS[registry.parse(metric).metric].higher_is_better
            verdict = self._unless_silent(new.n_samples) if (low > 0) == is_up else "worse"
        n_unanswered = new._sink.read(Counts.n_rows, "unanswered") + new.n_skipped
        figures = before, after, after - before, low, high
        rows = new.n_samples, n_unanswered + self._n_left_out
        return ChallengerResult(metric, *figures, verdict, *rows, self._describe_assumption())

    def _unless_silent(self, n_compared: int) -> str:
        """Return the verdict on a challenger that is ahead in the rows compared."""
        usual_gap = (self._n_requests - self._n_silent) / max(self._n_answers, 1)
        if self._n_silent >= max(_LEAST_ROWS, _SILENT_GAPS * usual_gap):
            return "stopped answering"
        if self._missing != "skip" and self._n_left_out > _MOST_LEFT_OUT * n_compared:
            return "too many unanswered"
        return "better"

    def _describe_assumption(self) -> str:
        if self._cluster is not None:
            return (
                f"Requests with different values of {show(self._cluster)} are taken as independent."
            )
        return (
            "Requests are taken as independent. If one user sends many, name that field with "
            "--cluster."
        )

    def state(self) -> State:
        return {
            "name": self.name,
            "cluster": self._cluster,
            "number": self.number,
            "sides": self.sides,
            "n_left_out": self._n_left_out,
            "activity": [self._n_answers, self._n_requests, self._n_silent],
        }
