"""Populations whose change has a known cause, a naive split to check against, and simulations."""

import itertools
from typing import NamedTuple

import numpy as np
from sklearn import metrics

from streammetrics import Accumulator, explain

PARTS = ("change", "group_mix", "class_mix", "model")
PLANTED = ({"group": 1}, 2, 0)  # where, true and pred
ORACLES = {
    "accuracy": metrics.accuracy_score,
    "balanced-accuracy": metrics.balanced_accuracy_score,
    "mcc": metrics.matthews_corrcoef,
    "kappa": metrics.cohen_kappa_score,
    "quadratic-kappa": lambda *x, **w: metrics.cohen_kappa_score(*x, weights="quadratic", **w),
    "macro-f1": lambda *x, **w: metrics.f1_score(*x, average="macro", zero_division=0, **w),
    "weighted-precision": lambda *x, **w: metrics.precision_score(
        *x, average="weighted", zero_division=0, **w
    ),
    "recall:2": lambda *x, **w: metrics.recall_score(*x, labels=[2], average="macro", **w),
    "precision:0": lambda *x, **w: metrics.precision_score(*x, labels=[0], average="macro", **w),
}


def score(metric, matrix):
    """scikit-learn's figure for a dense matrix."""
    true, pred = matrix.nonzero()
    return ORACLES[metric](true, pred, sample_weight=matrix[true, pred])


def naive_split(old, new, function):
    """The change and its parts, from dense tables by group, truth and prediction.

    It switches the three factors in each of the six orders, and averages what each switch does.
    """

    def factors(own, other):
        groups, classes, answers = own.sum(axis=(1, 2)), own.sum(axis=2), own.astype(float)
        for g in range(len(own)):
            classes[g] = classes[g] if own[g].any() else other[g].sum(axis=1)
            for t in range(own.shape[1]):
                answers[g, t] = own[g, t] if own[g, t].any() else other[g, t]
        return [groups, *(x / x.sum(-1, keepdims=True).clip(1e-300) for x in (classes, answers))]

    sides, parts = (factors(old, new), factors(new, old)), np.zeros(3)
    values = {
        corner: function(np.einsum("g,gt,gtp->tp", *(sides[x][n] for n, x in enumerate(corner))))
        for corner in itertools.product((0, 1), repeat=3)
    }
    for order in itertools.permutations(range(3)):
        corner = [0, 0, 0]
        for factor in order:
            before, corner[factor] = values[tuple(corner)], 1
            parts[factor] += (values[tuple(corner)] - before) / 6
    return [values[1, 1, 1] - values[0, 0, 0], *parts]


def population(groups=(0.5, 0.3, 0.1, 0.1), classes=(0.4, 0.3, 0.2, 0.1), gain=0.0, planted=0.0):
    """Shares by group, truth and prediction. The last group and the last class are hard."""
    size = len(classes)
    right = np.full((len(groups), size), 0.9 + gain)
    right[-1] -= 0.25
    right[:, -1] -= 0.2
    answers = np.eye(size) * right[..., None] + (1 - np.eye(size)) * (1 - right[..., None]) / (
        size - 1
    )
    answers[1, 2, [2, 0]] += [-planted, planted]
    return np.array(groups)[:, None, None] * np.array(classes)[:, None] * answers


def _zipf(n):
    return (shares := 1 / np.arange(1, n + 1)) / shares.sum()


_HARDER, _WIDE = (0.35, 0.25, 0.1, 0.3), {"groups": _zipf(30), "classes": _zipf(30)}
SCENARIOS = {
    "noise": (population(), population()),
    "group mix": (population(), population(groups=_HARDER)),
    "class mix": (population(), population(classes=(0.3, 0.25, 0.15, 0.3))),
    "confusion": (population(), population(planted=0.2)),
    "all three": (population(), population(_HARDER, (0.3, 0.3, 0.2, 0.2), planted=0.2)),
    "Simpson": (population(), population(groups=(0.2, 0.2, 0.1, 0.5), gain=0.03)),
    "new group": (population((0.5, 0.3, 0.2, 0)), population((0.4, 0.3, 0.1, 0.2), planted=0.2)),
    "new class": (population(classes=(0.4, 0.3, 0.3, 0)), population()),
    "sparse noise": (population(**_WIDE), population(**_WIDE)),
    "sparse drop": (population(**_WIDE), population(**_WIDE, gain=-0.05)),
}
HAVE_A_CAUSE = ("confusion", "all three", "new group")
HAVE_NO_CAUSE = ("noise", "group mix", "class mix", "Simpson", "new class", "sparse noise")
DESIGNS = ("rows", "weights", "clusters", "paired")


def counted(table, **options):
    """An accumulator of a dense table of counts."""
    groups, true, pred = cells = table.nonzero()
    return Accumulator(**options).update(true, pred, group=groups, count=table[cells])


def _drawn(shares, uniforms):
    """The index that each uniform number falls on, along the last axis of `shares`."""
    ends = np.cumsum(shares, axis=-1)
    return (uniforms[:, None] * ends[..., -1:] >= ends).sum(axis=1)


def sample(shares, design, n_rows, random, shared_seed):
    """Rows of a population. With "paired", the same `shared_seed` gives the same rows."""
    if design == "rows":
        return counted(random.multinomial(n_rows, shares.ravel()).reshape(shares.shape))
    source = np.random.default_rng(shared_seed) if design == "paired" else random
    uniforms, weights, ids = source.random((3, n_rows)), None, np.arange(n_rows)
    if design == "clusters":  # a user has one group, and half of its rows repeat one another
        ids = random.integers(n_rows // 10, size=n_rows)
        repeats = (random.random(n_rows) < 0.5) | (np.arange(3) == 0)[:, None]
        uniforms = np.where(repeats, random.random((3, n_rows))[:, ids], uniforms)
        ids = ids + random.integers(1 << 40)
    elif design == "paired":  # the two models err alike in most rows
        uniforms[2] = np.where(random.random(n_rows) < 0.8, uniforms[2], random.random(n_rows))
    else:
        weights, ids = random.lognormal(0, 0.7, n_rows), True
    groups = _drawn(shares.sum(axis=(1, 2)), uniforms[0])
    true = _drawn(shares.sum(axis=2)[groups], uniforms[1])
    pred = _drawn(shares[groups, true], uniforms[2])
    return Accumulator().update(true, pred, group=groups, sample_weight=weights, cluster=ids)


class Rates(NamedTuple):
    """Shares of the simulated runs."""

    covered: np.ndarray  # for the change and each part; a withheld interval covers nothing
    any_cause: float
    planted_first: float


def simulate(scenario, design, metric, n_runs, n_rows=20_000, seed=0):
    """`n_rows` is that of both sides, or a pair."""
    old, new = SCENARIOS[scenario]
    truths, random = naive_split(old, new, lambda x: score(metric, x)), np.random.default_rng(seed)
    outcomes = []
    for run in range(n_runs):
        sides = zip((old, new), np.broadcast_to(n_rows, 2).tolist(), strict=True)
        why = explain(*(sample(x, design, n, random, [seed, run]) for x, n in sides), metric)
        bounds = (getattr(why, part) for part in PARTS)
        covers = [x.low - 1e-12 <= y <= x.high + 1e-12 for x, y in zip(bounds, truths, strict=True)]
        first = [cause[:3] for cause in why.causes[:1]]
        outcomes.append([*covers, bool(first), first == [PLANTED]])
    rates = np.mean(outcomes, axis=0)
    return Rates(rates[:4], *rates[4:])
