"""The report on an old model beside one or more new ones."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from streammetrics.arrays import Columns, objects
from streammetrics.metrics import classes, registry
from streammetrics.report.builders import mistakes
from streammetrics.report.comparison import Comparison, ComparisonSummary
from streammetrics.stats import pairs, variance
from streammetrics.stats.attribution.attribute import attribute_or_reason, with_change
from streammetrics.stats.attribution.result import Attribution
from streammetrics.stats.comparison import ModelPair, holm_intervals
from streammetrics.stats.intervals import Interval, leaves_out_zero
from streammetrics.stats.subjects import decided


def comparisons(candidates: Sequence[ModelPair], confidence: float) -> list[Comparison]:
    """Compare each pair. Each metric's intervals, and the p-values, allow for their number."""
    changes = {
        metric: holm_intervals(
            [functools.partial(pair.difference, metric) for pair in candidates], confidence
        )
        for metric in candidates[0].usual_metrics()
    }
    p_values = variance.holm(
        [pairs.mcnemar(x.of_labels) if x.of_labels else math.nan for x in candidates]
    )
    summaries = (
        ComparisonSummary(
            n_samples=pair.a.n_samples(),
            n_skipped=pair.a.n_skipped(),
            confidence=confidence,
            metrics={registry.title_of(x): (*pair.values(x), changes[x][place]) for x in changes},
            only=pairs.disagreements(pair.of_labels) if pair.of_labels else None,
            p_value=p_values[place],
            classes=_by_class(pair, confidence),
            clustered=pair.a.has_cluster_ids(),
            n_candidates=len(candidates),
            mistakes=mistakes.of_new_model(pair),
            mistakes_are_new=pair.joint is not None and not pair.of_scores,
            losses=[registry.title_of(x) for x in changes if _is_loss(x)],
            explanation=_explain(pair, {x: changes[x][place] for x in changes}, confidence),
        )
        for place, pair in enumerate(candidates)
    )
    return list(map(Comparison, summaries))


def _is_loss(metric: str) -> bool:
    return registry.METRICS[registry.parse(metric).metric].higher_is_better is False


def _explain(
    pair: ModelPair, changes: Mapping[str, Interval[float]], confidence: float
) -> Attribution | None:
    """Explain the first metric of predicted labels that got worse by more than noise."""
    for metric, change in changes.items():
        is_worse = leaves_out_zero(change) and (change.estimate > 0) == _is_loss(metric)
        why = attribute_or_reason(pair, metric, confidence) if is_worse else None
        if isinstance(why, Attribution):
            return with_change(why, change)
    return None


def _by_class(pair: ModelPair, confidence: float) -> Columns:
    a, b = decided(pair.a), decided(pair.b)
    if pair.joint is None or pair.of_scores:
        labels = list(dict.fromkeys([*a.classes(), *b.classes()]))
    else:
        labels = pair.joint.classes()
    gap = pair.f1_differences(labels, confidence)
    return {
        "label": objects(labels),
        "f1_a": np.asarray(classes.rate(a, "f1", None, labels, 1, 0)),
        "f1_b": np.asarray(classes.rate(b, "f1", None, labels, 1, 0)),
        **dict(zip(("difference", "low", "high"), gap, strict=True)),
        "support": classes.selected(a, labels).actual,
    }
