"""A model beside one or more others on the same rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streammetrics.arrays import objects
from streammetrics.core.counts import Counts
from streammetrics.metrics import classes, registry, totals
from streammetrics.report.comparison import Comparison
from streammetrics.report.summary import Columns
from streammetrics.stats import estimates, pairs, variance
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject, decided

_TITLES = {
    "accuracy": "accuracy",
    "macro-f1": "macro F1",
    "micro-f1": "micro F1",
    "roc-auc": "ROC AUC",
    "log-loss": "log loss",
}


class ModelPair(NamedTuple):
    """The counts of two models, and their joint counts if there are any."""

    a: Counts[Any]
    b: Counts[Any]
    joint: pairs.Pair | None = None
    same_rows: bool = True  # or b has other rows, or the same in another order

    @classmethod
    def of(cls, joint: pairs.Pair) -> "ModelPair":
        return cls(totals.side(joint, "a"), totals.side(joint, "b"), joint)

    def values(self, metric: str) -> tuple[float, float]:
        a, b = (registry.named(side, [metric])[metric] for side in (self.a, self.b))
        return a, b

    def difference(
        self, metric: str, confidence: float, average: Any = "macro", **options: Any
    ) -> Interval[Any]:
        if self.joint is not None:
            return pairs.difference(self.joint, metric, average, Level(confidence), 0, options)
        a, b = (Subject.of(side, metric, average, options) for side in (self.a, self.b))
        return estimates.difference(a, b, Level(confidence), self.same_rows)

    def usual_metrics(self) -> list[str]:
        usual = (text for text, _ in registry.offered(self.b.kind.offers, ()))
        return [text for text in usual if text in _TITLES]


def comparisons(duels: Sequence[ModelPair], confidence: float) -> list[Comparison]:
    """One for each duel. Each metric's intervals, and the p-values, allow for their number."""
    gaps = {
        metric: _by_holm([functools.partial(duel.difference, metric) for duel in duels], confidence)
        for metric in duels[0].usual_metrics()
    }
    p_values = [math.nan if duel.joint is None else pairs.mcnemar(duel.joint) for duel in duels]
    return [
        Comparison(
            duel.a.n_samples(),
            duel.a.n_skipped(),
            confidence,
            {_TITLES[metric]: (*duel.values(metric), gaps[metric][place]) for metric in gaps},
            None if duel.joint is None else pairs.disagreements(duel.joint),
            p_value,
            _by_class(duel, confidence),
            _clustered=duel.a.has_cluster_ids(),
            _n_rivals=len(duels),
        )
        for place, (duel, p_value) in enumerate(zip(duels, variance.holm(p_values), strict=True))
    ]


def _by_holm(
    tests: Sequence[Callable[[float], Interval[float]]], confidence: float
) -> list[Interval[float]]:
    """The tests that are still open share the risk. One closes when its interval leaves out 0."""
    found: dict[int, Interval[float]] = {}
    still_open = list(range(len(tests)))
    while n_open := len(still_open):
        level = confidence if n_open == 1 else 1 - (1 - confidence) / n_open
        found |= {place: tests[place](level) for place in still_open}
        still_open = [x for x in still_open if not (found[x].low > 0 or found[x].high < 0)]
        if len(still_open) == n_open:
            break
    return list(found.values())


def _by_class(duel: ModelPair, confidence: float) -> Columns:
    a, b = decided(duel.a), decided(duel.b)
    if duel.joint is None:
        labels = list(dict.fromkeys([*a.classes(), *b.classes()]))
        gap = duel.difference("f1", confidence, None, labels=labels)
    else:
        labels, gap = duel.joint.classes(), duel.difference("f1", confidence, None)
    return {
        "label": objects(labels),
        "f1_a": classes.rate(a, "f1", None, labels, 1, 0),
        "f1_b": classes.rate(b, "f1", None, labels, 1, 0),
        **dict(zip(("difference", "low", "high"), gap, strict=True)),
        "support": classes.selected(a, labels).actual,
    }
