"""What skipped rows could hide. A model must not pass by answering only the easy rows.

The counts keep the group of a skipped row, but neither its class nor its weight. So any of these
rows may be a mistake in the very class that a metric depends on.
"""

import math

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.gating import vanishing
from streammetrics.gating.parts import RunPart
from streammetrics.metrics import rates, registry
from streammetrics.metrics.figures import place_of
from streammetrics.metrics.totals import has_weights
from streammetrics.report.verdict import in_group
from streammetrics.stats import jackknife, variance

LEAST_COVERAGE = 0.99
# Shares and means of shares, to whose denominators a row adds at most 1 in all.
_SHARES = ("accuracy", "balanced-accuracy", "precision", "recall", "f1")
_OF_BOTH_CLASSES = ("mcc", "kappa", "linear-kappa", "quadratic-kappa")
_WITHOUT_CLASS_ROWS = {Feature.AUDIT, Feature.ESTIMATES}


def hidden_drop(
    counts: Counts[Kind], metric: str, value: float, n_skipped: float, whole: Counts[Kind]
) -> float:
    """Return how much worse a figure could be with its skipped rows, or infinity if that is open.

    It is 0 if they are at most 1% of the metric's cases. `whole` has all groups' classes.
    """
    name = registry.parse(metric)
    if n_skipped <= 0 or name.metric == "coverage":
        return 0.0
    cases = _cases(counts, name)
    # Of a mean over classes, no row moves more than one of the rarest class does.
    share = min(n_skipped / cases.min() / len(cases), (n_skipped / (cases + n_skipped)).mean())
    if 1 - share >= LEAST_COVERAGE:
        return 0.0
    offers = counts.kind.offers
    is_plain = Feature.MATRIX in offers and not (
        offers & _WITHOUT_CLASS_ROWS or has_weights(counts)
    )
    if not is_plain or name.metric not in _SHARES or name.average == "weighted":
        return math.inf
    if name.average != "macro" and name.metric != "balanced-accuracy":
        return float(value * share)
    n_new = np.clip(len(whole.classes()) - len(cases), 0, 2 * n_skipped)  # each would score 0
    return float(min(share + value * n_new / (len(cases) + n_new), value))


def _cases(counts: Counts[Kind], name: registry.MetricSpec) -> Array:
    """Return the rows that a figure rests on, or those of each class if it weighs classes alike."""
    all_rows = np.array([float(counts.n_samples())])
    if counts.kind.offers & _WITHOUT_CLASS_ROWS or not (found := vanishing.class_rows(counts)):
        return all_rows
    labels, totals = found
    cases = totals.actual
    if name.metric == "f1":
        cases = (totals.actual + totals.predicted) / 2
    elif registry.is_rate(name) and name.metric != "fbeta":
        cases = rates.fraction(name.metric, totals)[1]
    is_ranking = Feature.CURVES in registry.METRICS[name.metric].needs and name.average != "micro"
    is_of_both = name.metric in _OF_BOTH_CLASSES and len(labels) == 2
    if name.label is not None:
        cases = cases[np.arange(len(labels)) == place_of(name.label, labels)]
    elif not (
        name.average == "macro" or name.metric == "balanced-accuracy" or is_ranking or is_of_both
    ):
        return all_rows
    return np.minimum(cases[cases > 0], all_rows) if cases.any() else all_rows


def n_newly_skipped(old: RunPart, new: RunPart, is_paired_by_row: bool) -> float:
    """Return how many more rows a run skipped than its baseline would have.

    An ID always falls in the same bucket, which shows most rows that took the place of others.
    """
    if not new.n_skipped:
        return 0
    if is_paired_by_row and new.counts.has_cluster_ids():
        before, now = (jackknife.rows_by_bucket(x.counts, ["skipped"]) for x in (old, new))
        return int((now - before).clip(0).sum())
    return new.n_skipped - old.n_skipped * new.n_seen / max(old.n_seen, 1)


def is_beyond_chance(n_skipped: float, old: RunPart, new: RunPart, level: float) -> bool:
    """Whether chance cannot explain that a run skipped so many more rows than its baseline."""
    answered = new.n_samples + n_skipped  # had it skipped no more than the baseline
    rows = new.n_samples, new.n_seen, new.n_samples + old.n_seen * answered / new.n_seen
    surprise = variance.g_test(*np.array([*rows, new.n_seen + old.n_seen], float))
    return bool(surprise > variance.normal_quantile(level))


def describe(where: str, part: RunPart) -> str:
    return (
        f"The gate judged only {part.n_samples:,} of {part.n_seen:,} rows{in_group(where)}, since "
        f"{part.n_skipped:,} were skipped for a missing value."
    )


def remedy(flag: str) -> str:
    return (
        "If it is predictions that are missing, count them as misses with --missing wrong. To "
        f"allow for skipped rows, set a bound such as {flag} coverage=0.9."
    )
