"""Simulations: how often the interval of a difference between two models holds the true one."""

import functools
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from benchmarks.simulated import Tally, trials, users
from streammetrics import Accumulator, PairedAccumulator, ScoreAccumulator, difference
from streammetrics.accumulators.base import snapshot_of
from streammetrics.accumulators.score_pairs import JointScores, ScorePairKind
from streammetrics.stats.comparison import ModelPair

POPULATION = 1_000_000


class Labels(NamedTuple):
    """The old model errs in a share `errors`. The new one breaks `lost` and mends `won`."""

    n: int
    shares: tuple[float, ...] = (0.5, 0.5)
    errors: float = 0.15
    lost: float = 0.06
    won: float = 0.04
    design: str = "pair"
    is_ordinary: bool = False

    def draw(self, random, n, user=None):
        k = len(self.shares)
        true, luck = random.choice(k, n, p=self.shares), random.random(n)
        if user is not None:  # in half of its rows a user has its own luck
            own = random.random(user[-1] + 1)[user]
            luck = np.where(random.random(n) < (1 if "whole" in self.design else 0.5), own, luck)
        wrong = (true + random.integers(1, k, n)) % k
        is_wrong = luck < self.errors, (self.won <= luck) & (luck < self.errors + self.lost)
        return true, *(np.where(x, wrong, true) for x in is_wrong)

    def sample(self, random):
        """Return a function from a metric's name to the interval of its difference."""
        user, options = None, {}
        if "users" in self.design:
            user = users(random, self.n, 12, 1.5 if "uneven" in self.design else 0)
            options["cluster"] = user + random.integers(2**40)
        true, old, new = self.draw(random, self.n if user is None else len(user), user)
        if self.design == "row IDs":
            options["cluster"] = np.arange(self.n) + random.integers(2**40)
        elif self.design == "weights":
            options = {"cluster": True, "sample_weight": random.lognormal(0, 1.5, self.n)}
        elif self.design == "survey":  # all flagged rows, and a tenth of the others
            is_kept = (old == 1) | (random.random(self.n) < 0.1)
            true, old, new = true[is_kept], old[is_kept], new[is_kept]
            options = {"cluster": True, "sample_weight": np.where(old == 1, 1, 10)}
        if self.design in ("pair", "weights", "survey"):
            return PairedAccumulator().update(true, old, new, **options).difference
        later = self.draw(random, self.n)[::2] if self.design == "unpaired" else (true, new)
        runs = (Accumulator().update(*x, **options) for x in ((true, old), later))
        return functools.partial(difference, *runs)

    def truths(self):
        true, *models = self.draw(np.random.default_rng(0), POPULATION)
        metrics = {
            "accuracy": sk.accuracy_score,
            "macro-f1": functools.partial(sk.f1_score, average="macro"),
            "recall:1": functools.partial(sk.recall_score, labels=[1], average="macro"),
        }
        return {name: f(true, models[1]) - f(true, models[0]) for name, f in metrics.items()}


class Scores(NamedTuple):
    """The new model's logits are the old one's, with more noise."""

    n: int
    shares: tuple[float, ...] = (0.7, 0.3)
    signal: float = 1.5
    design: str = "joint"
    is_ordinary: bool = False

    def draw(self, random, n):
        k = len(self.shares)
        true = random.choice(k, n, p=self.shares)
        logits = self.signal * np.eye(k)[true] + random.normal(size=(n, k))
        models = (softmax(logits + x * random.normal(size=(n, k)), axis=1) for x in (0, 0.5))
        return true, *(x[:, 1] if k == 2 else x for x in models)

    def sample(self, random):
        true, *models = self.draw(random, self.n)
        weights = random.lognormal(0, 1, self.n) if self.design == "weights" else None
        ids = np.arange(self.n) + random.integers(2**40) if self.design == "row IDs" else None
        runs = [
            ScoreAccumulator().update(true, x, sample_weight=weights, cluster=ids) for x in models
        ]
        if ids is not None:
            return functools.partial(difference, *runs)
        joint = JointScores(ScorePairKind.of(*(sides := list(map(snapshot_of, runs)))))
        joint._sink.update((true, *models), weights, None, None)
        return functools.partial(ModelPair(*sides, snapshot_of(joint)).difference, confidence=0.95)

    def truths(self):
        true, *models = self.draw(np.random.default_rng(0), POPULATION)
        metrics = {
            "roc-auc": functools.partial(sk.roc_auc_score, multi_class="ovr"),
            "average-precision": sk.average_precision_score,
            "log-loss": sk.log_loss,
        }
        return {name: f(true, models[1]) - f(true, models[0]) for name, f in metrics.items()}


RARE, FEW = (0.6, 0.01, 0.39), {"lost": 0.035, "won": 0.002}
CELLS = {
    "a pair, 2,000 rows": Labels(2000, is_ordinary=True),
    "a pair, 30 rows": Labels(30),
    "a pair, 100 rows, few differ": Labels(100, **FEW),
    "a pair, a class of 5 rows": Labels(500, RARE),
    "a pair, 50 classes of 8 rows": Labels(400, (0.02,) * 50),
    "unpaired, 1,000 rows": Labels(1000, design="unpaired", is_ordinary=True),
    "unpaired, a class of 5 rows": Labels(500, RARE, design="unpaired"),
    "row IDs, 2,000 rows": Labels(2000, design="row IDs", is_ordinary=True),
    "row IDs, 100 rows, few differ": Labels(100, design="row IDs", **FEW),
    "row IDs, a class of 5 rows": Labels(500, RARE, design="row IDs"),
    "log-normal weights": Labels(500, design="weights"),
    "survey weights": Labels(2000, (0.9, 0.1), 0.05, 0.02, 0.005, "survey"),
    "30 users": Labels(30, design="users"),
    "30 uneven users": Labels(30, design="uneven users"),
    "100 users, of which a few break wholly": Labels(100, lost=0.02, won=0, design="whole users"),
    "scores, 2,000 rows": Scores(2000, is_ordinary=True),
    "scores, 3 classes": Scores(1000, (0.5, 0.3, 0.2)),
    "scores, 40 rows": Scores(40),
    "scores, 20 positives, ROC AUC 0.98": Scores(1000, (0.98, 0.02), 1.45 * 2**0.5),
    "scores, log-normal weights": Scores(500, design="weights"),
    "scores by row IDs, 20 positives": Scores(1000, (0.98, 0.02), 1.45 * 2**0.5, "row IDs"),
}


@pytest.mark.parametrize("name", CELLS)
def test_the_coverage_of_differences(note, name):
    cell, covered, n_withheld, widths = CELLS[name], Tally(), 0, []
    truths = cell.truths()
    for random in trials(400 if cell.design in ("pair", "joint") else 200, "differences", name):
        interval_of = cell.sample(random)
        for metric, truth in truths.items():
            found = interval_of(metric)
            if found.reason or np.isnan(found.estimate):
                n_withheld += 1
            else:
                covered.cover(metric, found, truth)
                widths += [found.high - found.low] * (metric == next(iter(truths)))
    note(f"differences, {name}: {covered}; {n_withheld} withheld; width {np.mean(widths):.3f}")
    assert not covered.misses(*((0.93, 0.97) if cell.is_ordinary else (0.9, 1)))
    assert not (cell.is_ordinary and n_withheld)
