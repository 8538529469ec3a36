"""A second opinion before a group fails a gate.

With many groups, each interval is asked for a level such as 99.95% from a handful of rows. Few
intervals hold that far out, and macro averages are also biased low on few rows. So a group whose
interval says that it is worse must also pass a test that is exact or cautious at any size.
"""

import math
from collections.abc import Callable

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import totals
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.registry import MetricSpec
from streammetrics.stats import differences, exact_tests, jackknife, pairs, variance
from streammetrics.stats.comparison import ModelPair
from streammetrics.stats.intervals import Interval, tail
from streammetrics.stats.subjects import Subject, has_own_intervals

_ENOUGH_CASES = 30  # independent ones, from which on an interval is trusted alone
_MOST_DRAWS = 1 << 21  # of cells, in one permutation test
_MOST_ROWS = 10**9  # that NumPy can shuffle


def is_drop_confirmed(pair: ModelPair, metric: str, level: float) -> bool:
    old, new = (Subject.named(side, metric) for side in (pair.a, pair.b))
    is_clustered = old.counts.is_clustered or new.counts.is_clustered
    if not is_clustered and old.of_matrix is not None and new.of_matrix is not None:
        if pair.joint is None:
            return _permutation_test(old, new, level)
        return _swap_test(pair.joint, metric, level)
    n_cases = min(_n_cases(old), _n_cases(new))
    return is_confirmed_by_cases(new, n_cases, lambda: cautious_difference(pair, metric, level))


def is_confirmed_by_cases(
    subject: Subject, n_cases: float, cautious: Callable[[], Interval[float] | Interval[Array]]
) -> bool:
    """Whether a drop rests on enough cases, or else shows in the cautious interval too."""
    # A loss has no upper limit, and so no cautious interval.
    if n_cases >= _ENOUGH_CASES or not math.isfinite(subject.limits[1]):
        return True
    _, low, high = cautious()
    return bool(high < 0 if subject.sign > 0 else low > 0)


def has_few_clusters(pair: ModelPair) -> bool:
    """Whether the counts are too few for a jackknife, so that only the cautious interval holds."""
    sides = pair.a, pair.b
    return bool(jackknife.reason_to_withhold(*sides)) and not any(map(has_own_intervals, sides))


def cautious_difference(pair: ModelPair, metric: str, level: float) -> Interval[float]:
    sides = [Subject.named(side, metric) for side in (pair.a, pair.b)]
    values, n_cases = np.array([[[x.value(x.counts)], [_n_cases(x)]] for x in sides]).swapaxes(0, 1)
    found = differences.cautious_difference(values, n_cases, sides[1].limits, level)
    estimate, low, high = (float(x[0]) for x in found)
    return Interval(estimate, low, high)


def _n_cases(subject: Subject) -> float:
    """Return the number of independent cases that a figure rests on."""
    counts = subject.counts
    if counts.is_clustered:
        return jackknife.n_effective_clusters(counts, subject.value)
    if subject.is_share:
        return float(subject.share(counts)[1])
    # ROC AUC is as uncertain as the rarest class that it ranks.
    actual = totals.by_class(Subject.named(counts, "accuracy").counts).actual
    return float(actual[actual > 0].min())


def _over_seen_classes(subject: Subject) -> MetricSpec:
    """With NaN for 0/0, an average is over the classes that occur in each shuffled table."""
    assert subject.of_matrix is not None
    return subject.of_matrix._replace(fill=math.nan)


def _swap_test(joint: pairs.JointCounts, metric: str, level: float) -> bool:
    """Whether the difference is rare if the two answers of each row may change places."""
    statistic = _over_seen_classes(Subject.named(totals.side(joint, "ab"), metric))
    a, b = pairs.joint_matrices(joint)
    p_value = exact_tests.swap_test([statistic] * 2, a, b, variance.normal_quantile(level), 0)
    return bool(p_value <= 2 * tail(level))


def _permutation_test(old: Subject, new: Subject, level: float) -> bool:
    """Whether the drop is rare among the tables that result from shuffling the models' rows."""
    table, n_old = _side_by_side(old.counts, new.counts)
    statistic, pooled = _over_seen_classes(new), table.amounts.astype(np.int64)
    if pooled.sum() >= _MOST_ROWS:
        return True
    statistic = statistic._replace(classes=tuple(_all_classes(old.counts, new.counts)))
    observed = np.where(np.arange(len(pooled)) < n_old, 0, pooled)

    def harm(of_new: Array) -> Array:
        before, now = (statistic(table._replace(amounts=x)) for x in (pooled - of_new, of_new))
        return np.asarray(new.sign * (before - now))

    n_draws = max(min(math.ceil(5 / tail(level)), _MOST_DRAWS // len(pooled)), 100)
    draws = np.random.default_rng(0).multivariate_hypergeometric(pooled, observed.sum(), n_draws)
    n_as_bad = np.count_nonzero(harm(draws) >= harm(observed) - 1e-12)
    return bool(n_as_bad <= max(tail(level) * (n_draws + 1) - 1, 0))


def _all_classes(old: Counts[Kind], new: Counts[Kind]) -> list[Label]:
    return list(dict.fromkeys([*new.classes(), *old.classes()]))


def _side_by_side(old: Counts[Kind], new: Counts[Kind]) -> tuple[Confusion, int]:
    """Return the cells of both runs in one table, and how many of them, the first, are old."""
    labels = _all_classes(old, new)
    place = {label: number for number, label in enumerate(labels)}
    parts = []
    for counts in (old, new):
        _, true, pred, amounts = totals.confusion(counts)
        places = np.array([*map(place.get, counts.classes()), len(labels)])  # the last: no answer
        order = np.lexsort((places[pred], places[true]))  # so that the seed alone decides the draws
        parts.append((places[true][order], places[pred][order], amounts[order]))
    cells = (np.concatenate(x) for x in zip(*parts, strict=True))
    return Confusion(len(labels), *cells), len(parts[0][0])
