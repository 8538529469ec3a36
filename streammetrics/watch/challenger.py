"""A second model beside the first, with an interval that holds however often it is read."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.difference import difference
from streammetrics.accumulators.slices import unsliced
from streammetrics.arrays import Array
from streammetrics.core.kind import Values
from streammetrics.inputs.batch import Batch
from streammetrics.metrics import registry
from streammetrics.state import State
from streammetrics.stats.jackknife import TooFew
from streammetrics.undo import Undo
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows
from streammetrics.watch.track import event_decoder

_RISK = 0.05  # which the metrics share
_LEAST_ROWS = 100


class ChallengerResult(NamedTuple):
    """The interval is that of the challenger minus the champion."""

    metric: str
    champion: float
    challenger: float
    difference: float
    low: float
    high: float
    verdict: str


class Challenger:
    """Both models are counted in buckets by request, which pairs those that both answered."""

    def __init__(self, plan: WatchPlan, saved: State | None, n_challengers: int) -> None:
        fields, blank = plan.fields._replace(group=None), unsliced(plan.models["measured"])
        self._against, kind = fields.against, blank._sink.kind
        self.name = ",".join(fields.against) or "=".join(
            map(str, (fields.challenger_where[0][0], *fields.challenger_where[0][1]))
        )
        is_same = saved is not None and saved["name"] == self.name
        self.number: int = saved["number"] if saved and is_same else n_challengers + 1
        self.sides: list[BaseAccumulator] = (
            saved["sides"] if saved and is_same else [blank, blank.empty()]
        )
        self.n_offered = 0  # rows, since the start
        other = fields
        if fields.against and kind.takes(Values.SCORES):
            other = fields._replace(score=[*fields.against])
        elif fields.against:
            other = fields._replace(pred=fields.against[0])
        # Both sides take the truth from one column, whose name depends on the answers'.
        true = next(iter(fields.column_spec(kind).inputs.items()))
        self._decoders = [
            event_decoder(plan, "measured", x._replace(inputs=x.inputs | dict([true])))
            for x in (fields.column_spec(kind), other.column_spec(kind))
        ]
        named = [
            x for x in plan.alarm_settings.metrics if registry.is_of(kind.offers, registry.parse(x))
        ]
        self.metrics = named or ["accuracy", "macro-f1", *["roc-auc"] * ("curves" in kind.offers)]

    def assign_sides(self, rows: EventRows) -> list[tuple[Array, list[int]]]:
        """Return masks of rows with their sides. An event for both counts only if both answered."""
        is_in = np.asarray(rows.columns[CHALLENGER_NUMBER]) == self.number
        self.n_offered += int(is_in.sum())
        if self._against:
            return [(np.logical_and.reduce([is_in, *map(rows.has, self._against)]), [0, 1])]
        is_challenger = np.asarray(rows.columns[IS_CHALLENGER], bool)
        return [(is_in & ~is_challenger, [0]), (is_in & is_challenger, [1])]

    def _batch(self, side: int, rows: EventRows) -> Batch:
        return self._decoders[side].decode(rows.columns).clustered(rows.columns[KEY])

    def count(self, sides: list[int], rows: EventRows, old: EventRows | None) -> None:
        """Count rows, in place of the `old` ones if there are any."""
        with Undo() as undo:
            for side in sides:
                recorder, batch = self.sides[side]._sink, self._batch(side, rows)
                if old is None:
                    recorder.feed(batch, undo)
                else:
                    recorder.correct(self._batch(side, old), batch, undo)

    def standing(self, old: BaseAccumulator, new: BaseAccumulator, metric: str) -> ChallengerResult:
        """Compare copies of the two sides by one metric."""
        before, after = (side.metrics(metric)[metric] for side in (old, new))
        low = high = math.nan
        if min(old.n_samples, new.n_samples) >= _LEAST_ROWS:
            with contextlib.suppress(TooFew):
                level = 1 - _RISK / len(self.metrics)
                _, low, high = difference(old, new, metric, level, sequential=True)
        verdict = "too few to tell" if math.isnan(low) else "too close to tell"
        if low > 0 or high < 0:
            is_up = registry.METRICS[registry.parse(metric).metric].higher_is_better
            verdict = "better" if (low > 0) == is_up else "worse"
        return ChallengerResult(metric, before, after, after - before, low, high, verdict)

    def state(self) -> State:
        return {"name": self.name, "number": self.number, "sides": self.sides}
