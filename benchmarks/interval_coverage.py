"""How often the interval of every metric in the registry holds its true value.

A scenario says how rows are drawn. Each metric is tried in each of its forms, on the kind of
accumulator that has it, so a new entry of the registry is simulated with no new code. The true
values are those of a large sample of independent, unweighted rows.
"""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax

from benchmarks.simulated import trials, users
from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator
from streammetrics.accumulators.base import snapshot_of
from streammetrics.core.kind import Feature
from streammetrics.metrics import registry
from streammetrics.stats.estimates import intervals_at
from streammetrics.stats.subjects import Subject
from streammetrics.stats.variance import normal_quantile

EVERYWHERE, ORDINARY = (0.9, 1.0), (0.93, 0.97)
RISK = 0.01  # that a simulation fails by chance, over all of its checks
_POPULATION = 1_000_000
_MOST_COLUMNS = 3  # of scores and sets; more would take long and show nothing new
_EXAMPLES = {"fbeta": "f2", "top-k-accuracy": "top-1-accuracy"}  # names that hold a number


class Scenario(NamedTuple):
    """One way to draw rows."""

    rows: int
    shares: tuple[float, ...]
    signal: float = 2.0  # how far the true class stands out of noise whose deviation is 1
    accuracy: float | None = None  # in place of the signal, for many classes
    is_ordinary: bool = False
    is_balanced: bool = False  # whether each class has exactly its share of the rows
    users: tuple[int, float] | None = None  # their number, and the sigma of their sizes
    weight_sigma: float = 0.0  # of log-normal weights
    thinned: tuple[str, int] | None = None  # 1 in n is kept of the rows where this column is 0


def even(n_classes):
    return (1 / n_classes,) * n_classes


SCENARIOS = {
    "2 classes, 500 rows": Scenario(500, even(2), 1.3, is_ordinary=True),
    "2 classes at 95:5, 5,000 rows": Scenario(5000, (0.95, 0.05), 1.6, is_ordinary=True),
    "3 classes, 1,000 rows": Scenario(1000, (0.5, 0.3, 0.2), is_ordinary=True),
    "10 classes, 2,000 rows": Scenario(2000, even(10), accuracy=0.8, is_ordinary=True),
    "200 users": Scenario(3000, (0.6, 0.4), 1.3, is_ordinary=True, users=(200, 0.75)),
    "mild weights": Scenario(2000, (0.6, 0.4), 1.3, is_ordinary=True, weight_sigma=0.7),
    "40 rows": Scenario(40, even(2), 1.3),
    "20 positives, ROC AUC of 0.98": Scenario(1000, (0.98, 0.02), 2.05),
    "a class of two rows": Scenario(500, (0.7, 0.296, 0.004), 3.2),
    "2 errors in 500 rows": Scenario(500, even(2), 3.75),
    "10 classes, 2 errors in 500 rows": Scenario(500, even(10), accuracy=0.996),
    "1,000 classes, about 10 rows each": Scenario(10_000, even(1000), accuracy=0.8),
    "1,000 classes, 10 rows each": Scenario(10_000, even(1000), accuracy=0.8, is_balanced=True),
    "300 classes, 3 rows each": Scenario(900, even(300), accuracy=0.8, is_balanced=True),
    "a long tail of 100 classes": Scenario(1000, tuple(1 / np.arange(1, 101)), accuracy=0.8),
    "100 classes of 200 users": Scenario(1000, even(100), accuracy=0.8, users=(200, 0.5)),
    "30 very uneven users": Scenario(1000, (0.6, 0.4), 1.3, users=(30, 1.5)),
    "50 users, few errors": Scenario(1000, even(2), 4.5, users=(50, 0.75)),
    "extreme weights": Scenario(1000, (0.6, 0.4), 1.3, weight_sigma=2),
    "1 in 31 unflagged rows": Scenario(8000, (0.985, 0.015), 2.2, thinned=("pred", 31)),
    "1 in 31 negatives": Scenario(8000, (0.97, 0.03), 1.8, thinned=("true", 31)),
}


def _draw(random, scenario, user):
    """Return the truths, predictions and scores of these users' rows. Users differ in hardness."""
    n, k = len(user), len(scenario.shares)
    shares = np.array(scenario.shares) / sum(scenario.shares)
    true = np.arange(n) % k if scenario.is_balanced else random.choice(k, n, p=shares)
    ease = random.uniform(0.4, 1.6, user[-1] + 1)[user] if scenario.users else np.ones(n)
    if scenario.accuracy is not None:
        is_right = random.random(n) * ease > 1 - scenario.accuracy
        return true, np.where(is_right, true, (true + random.integers(1, k, n)) % k), None
    evidence = random.normal(size=(n, k))
    evidence[np.arange(n), true] += scenario.signal * ease
    scores = softmax(scenario.signal * evidence + np.log(shares), axis=1)  # Bayes's, if ease is 1
    return true, scores.argmax(axis=1), scores


def _accumulators(scenario, true, pred, scores, kinds, **options):
    """Count the rows as each of these kinds. A third of the sets also hold the next class."""
    k = len(scenario.shares)
    if "labels" in kinds:
        yield "labels", Accumulator(range(k)).update(true, pred, **options)
    if scores is None or k > _MOST_COLUMNS:
        return
    if "scores" in kinds:
        column = scores[:, 1] if k == 2 else scores
        yield "scores", ScoreAccumulator(range(k)).update(true, column, **options)
    if "sets" in kinds:
        has_two = (scores[:, :1] * 1e6 % 1 < 1 / 3).astype(int)
        flags = np.eye(k + 1, dtype=int)
        sets = (flags[x] | has_two * flags[x + 1] for x in (true, pred))
        yield "sets", MultilabelAccumulator().update(*sets, **options)


def names_by_kind(n_classes):
    """Every form of every metric, under the first kind that has it. A class is the last one."""
    kinds = {"labels": Accumulator(), "scores": ScoreAccumulator(), "sets": MultilabelAccumulator()}
    offers = {kind: snapshot_of(empty).kind.offers for kind, empty in kinds.items()}
    names = defaultdict(list)
    for key, metric in registry.METRICS.items():
        if not all(isinstance(need, Feature) for need in metric.needs):
            continue  # one that tests/toy.py has registered for a kind of its own
        for form in metric.forms:
            name = _EXAMPLES.get(key, key)
            name = f"{name}:{n_classes - 1}" if form == ":" else f"{form}-{name}".lstrip("-")
            spec = registry.parse(name)
            names[next(x for x in kinds if registry.is_of(offers[x], spec))].append(name)
    return names


@functools.cache
def _truths(scenario, kinds, size):
    rows = _draw(np.random.default_rng(0), scenario, np.arange(size))
    names, found = names_by_kind(len(scenario.shares)), {}
    for kind, counted in _accumulators(scenario, *rows, kinds):
        found |= counted.metrics(*names[kind])
    return found


def _sample(random, scenario):
    """Return the rows of one trial, and the options to count them with."""
    user, options = np.arange(scenario.rows), {}
    if scenario.users:
        n_users, sigma = scenario.users
        user = users(random, n_users, scenario.rows / n_users / np.exp(sigma**2 / 2), sigma)
        options["cluster"] = user + random.integers(2**40)
    true, pred, scores = rows = _draw(random, scenario, user)
    if scenario.weight_sigma:
        weights = random.lognormal(0, scenario.weight_sigma, len(user))
        options = {"cluster": True, "sample_weight": weights}
    if scenario.thinned:
        column, n = scenario.thinned
        weights = np.where({"true": true, "pred": pred}[column] == 0, n, 1)
        kept = random.random(len(user)) * weights < 1
        rows = true[kept], pred[kept], scores[kept]
        options = {"cluster": True, "sample_weight": 25.0 * weights[kept]}
    return rows, options


def _needs_buckets(name):
    """Whether independent rows give this figure an interval only with `cluster=True`."""
    spec = registry.parse(name)
    method = registry.METRICS[spec.metric].interval
    is_pooled = registry.reads_scores(spec) and spec.average == "micro"
    return method is registry.IntervalMethod.NONE or spec.average == "samples" or is_pooled


class Result(NamedTuple):
    """Of one metric in one scenario."""

    n_trials: int
    n_given: int  # intervals that were not withheld
    n_covered: int
    width: float  # the median
    is_bound: bool  # whether the method takes a worst case, and so covers more than it must

    def __str__(self):
        covered = f"{self.n_covered / max(self.n_given, 1):.1%}, width {self.width:.3f}"
        return f"{covered}, {1 - self.n_given / self.n_trials:.0%} withheld"


def simulate(
    scenario, n_trials, kinds=("labels", "scores", "sets"), confidence=0.95, size=_POPULATION
):
    """Return the result of each metric's name."""
    truths, names = _truths(scenario, kinds, size), names_by_kind(len(scenario.shares))
    found = defaultdict(list)
    for trial, random in enumerate(trials(n_trials, scenario)):
        rows, options = _sample(random, scenario)
        for with_buckets in [True] if options else [False, True]:
            wanted = {
                kind: [x for x in names[kind] if options or _needs_buckets(x) == with_buckets]
                for kind in kinds
            }
            how = options or {"cluster": with_buckets or None}
            for kind, counted in _accumulators(
                scenario, *rows, [x for x in kinds if wanted[x]], **how
            ):
                counts = snapshot_of(counted)
                subjects = [Subject.named(counts, name) for name in wanted[kind]]
                subjects = [subject._replace(counts=counts) for subject in subjects]
                bounds = intervals_at(subjects, normal_quantile(confidence), trial)
                for name, (_, low, high) in zip(wanted[kind], bounds, strict=True):
                    found[name].append((low, high))
    return {name: _result(scenario, name, np.array(x), truths[name]) for name, x in found.items()}


def _result(scenario, name, bounds, truth):
    low, high = bounds[~np.isnan(bounds).any(axis=1)].T
    spec = registry.parse(name)
    is_mean_area = spec.metric == "roc-auc" and not spec.label and len(scenario.shares) > 2
    return Result(
        len(bounds),
        len(low),
        np.count_nonzero((low <= truth + 1e-12) & (truth - 1e-12 <= high)),
        np.median(high - low) if len(low) else np.nan,
        (is_mean_area and not _needs_buckets(name))
        or spec.metric == "calibration-error"
        or (truth in registry.METRICS[spec.metric].limits),
    )


def misses(results, target, n_checks):
    """The results that a coverage within `target` would give by chance too seldom.

    Each of `n_checks` has an equal part of the risk.
    """
    found = {}
    for name, result in results.items():
        least, most = target[0], 1 if result.is_bound else target[1]
        too_few = stats.binom.cdf(result.n_covered, result.n_given, least)
        too_many = stats.binom.sf(result.n_covered - 1, result.n_given, most)
        if min(too_few, too_many) < RISK / n_checks:
            found[name] = str(result)
    return found


def pooled(all_results):
    """Add up each metric's trials over scenarios, which lets a smaller miss show."""
    by_name = defaultdict(list)
    for results in all_results:
        for name, result in results.items():
            by_name[name.partition(":")[0] + ":CLASS" * (":" in name), result.is_bound].append(
                result
            )
    return {
        name + " (a bound)" * is_bound: Result(
            *np.sum([x[:3] for x in found], axis=0), np.median([x.width for x in found]), is_bound
        )
        for (name, is_bound), found in by_name.items()
    }
