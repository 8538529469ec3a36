"""The report on an old model beside one or more new ones."""

import functools
import math
from collections.abc import Sequence

from streammetrics.arrays import Columns, objects
from streammetrics.metrics import classes
from streammetrics.report.comparison import Comparison
from streammetrics.stats import pairs, variance
from streammetrics.stats.comparison import ModelPair, holm_intervals
from streammetrics.stats.subjects import decided

_TITLES = {
    "accuracy": "accuracy",
    "macro-f1": "macro F1",
    "micro-f1": "micro F1",
    "roc-auc": "ROC AUC",
    "log-loss": "log loss",
}


def comparisons(duels: Sequence[ModelPair], confidence: float) -> list[Comparison]:
    """One for each duel. Each metric's intervals, and the p-values, allow for their number."""
    gaps = {
        metric: holm_intervals(
            [functools.partial(duel.difference, metric) for duel in duels], confidence
        )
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
