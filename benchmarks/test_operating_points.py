"""Intervals of operating points, on curves that are hard for them and for pairs of models.

`interval_coverage.py` has the scenarios that all metrics share.
"""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from streammetrics import ScoreAccumulator, difference
from streammetrics.metrics.operating_points import POINTS

RISK = 0.001  # that one check fails by chance


def useless(random, n):
    return random.random(n) < 0.3, random.random(n)


def just_out_of_reach(random, n):
    """The precision is 0.88 over the top third of the scores."""
    scores = random.random(n)
    return random.random(n) < np.where(scores > 2 / 3, 0.88, 0.1), scores


def tied(random, n):
    true = random.random(n) < 0.2
    return true, expit(2 * true + random.normal(size=n) - 1.5).round(1)


def two_models(noise):
    """Return a way to draw two models' scores, the second being the first plus this noise."""

    def draw(random, n):
        true = random.random(n) < 0.2
        logits = 2 * true + random.normal(size=n)
        return true, expit(logits), expit(logits + noise * random.normal(size=n))

    return draw


CURVES = {x.__name__: x for x in (useless, just_out_of_reach, tied)}
PAIRS = {f"a pair that differs by {x}": two_models(x) for x in (0.1, 0.7)}


def coverage(draw, n_trials, n_rows=2000, size=1_000_000):
    """Return how many intervals hold the true figure, or the true difference of two models."""
    random = np.random.default_rng(0)

    def counted(n, **options):
        true, *models = draw(random, n)
        return [ScoreAccumulator().update(true, x, **options) for x in models]

    *old, new = (x.metrics(*POINTS) for x in counted(size))
    truths = {name: new[name] - sum(x[name] for x in old) for name in POINTS}
    if draw is just_out_of_reach:  # Even a large sample begins with a few positives.
        truths["recall-at-precision-0.9"] = 0
    n_covered = dict.fromkeys(POINTS, 0)
    for trial in range(n_trials):
        models = counted(n_rows, cluster=np.arange(n_rows) + trial * n_rows if old else None)
        for name, truth in truths.items():
            _, low, high = difference(*models, name) if old else models[0].interval(name)
            n_covered[name] += bool(low <= truth <= high)
    return n_covered


def misses(n_covered, n_trials):
    return {x: n for x, n in n_covered.items() if stats.binom.cdf(n, n_trials, 0.93) < RISK}


@pytest.mark.parametrize("name", CURVES | PAIRS)
def test_intervals_hold_their_level(name):
    n_covered = coverage((CURVES | PAIRS)[name], 1000)
    print(name, n_covered)
    assert not misses(n_covered, 1000)
