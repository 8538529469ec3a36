"""Simulations: how often `worst` finds what is not there and what is, and how `gap` covers."""

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.simulated import Tally, trials, users
from streammetrics import Accumulator, ScoreAccumulator, Slices

N = 50_000
VALUES = {"a": 2, "b": 3, "c": 5, "d": 8, "e": 12, "f": 20}  # with their pairs, 977 slices
PLANTED = {"c": 1, "f": 7}  # 500 rows


def columns(random, user, values=VALUES):
    """Each user has one value in each column."""
    return {name: random.integers(0, size, user[-1] + 1)[user] for name, size in values.items()}


def inside(group, where):
    return np.all([group[name] == value for name, value in where.items()], axis=0)


def counted(random, group, error, shares=(0.5, 0.5), cluster=None):
    true = random.choice(k := len(shares), n := len(next(iter(group.values()))), p=shares)
    pred = np.where(random.random(n) < error, (true + random.integers(1, k, n)) % k, true)
    return Slices(Accumulator()).update(true, pred, group=group, cluster=cluster)


def scored(random, group, signal):
    """A signal of 1 gives an area of 0.92, and one of 0.6 gives 0.80."""
    true = random.integers(0, 2, N)
    scores = expit((2 * true - 1) * signal + random.normal(size=N)).round(2).clip(0.01, 0.99)
    return Slices(ScoreAccumulator()).update(true, scores, group=group, cluster=True)


def of_users(random):
    """About 50,000 rows of 5,000 users, and their errors: 10%, with a deviation of 7 points."""
    user = users(random, 5000, 7.2, 0.75)
    return user, random.beta(2, 18, 5000)[user]


def where(found):
    return [weak.where for weak in found]


def test_nothing_is_wrong(note):
    false = Tally()
    for trial, random in enumerate(trials(400, "nothing")):
        slices = counted(random, columns(random, np.arange(N)), 0.1)
        for metric in ("accuracy", "recall:1" if trial % 2 else "macro-f1"):
            false.add(metric, slices.worst(metric))
    note(f"worst reports something where nothing is wrong: {false}")
    assert not false.misses(high=0.05)


def test_nothing_is_wrong_with_scores(note):
    false = Tally()
    for random in trials(30, "scores"):
        slices = scored(random, columns(random, np.arange(N)), 1)
        for metric in ("roc-auc", "log-loss"):
            false.add(metric, slices.worst(metric))
    note(f"worst reports something where nothing is wrong: {false}")
    assert not false.misses(high=0.05)


@pytest.mark.parametrize(
    ("name", "n_rows", "n_slices", "shares", "metric", "n_trials"),
    [
        # Large slices that share no row leave Benjamini and Hochberg's bound no slack.
        ("2 classes", 50_000, 10, [0.5] * 2, "accuracy", 2000),
        ("100 classes", 12_000, 100, [0.01] * 100, "macro-f1", 300),
        ("10 classes, 50% to 0.1%", 12_000, 100, 0.5 ** np.r_[1:10, 9], "macro-f1", 300),
        ("2 classes, 98:2", 12_000, 30, [0.98, 0.02], "macro-f1", 300),
    ],
)
def test_nothing_is_wrong_in_one_column(note, name, n_rows, n_slices, shares, metric, n_trials):
    false = Tally()
    for random in trials(n_trials, name):
        slices = counted(random, {"x": np.arange(n_rows) % n_slices}, 0.1, shares)
        false.add(metric, slices.worst(metric))
    note(f"worst reports something in {n_slices} equal slices of {n_rows:,} rows, {name}: {false}")
    assert not false.misses(high=0.05)


def test_nothing_is_wrong_with_any_kind_of_user(note):
    false, blind = Tally(), Tally()
    for trial, random in enumerate(trials(120, "users")):
        user, error = of_users(random)
        group = columns(random, user)
        slices = counted(random, group, error, cluster=user + random.integers(2**40))
        for metric in ("accuracy", "macro-f1"):
            false.add(metric, slices.worst(metric))
        if trial % 3 == 0:
            blind.add("accuracy", counted(random, group, error).worst())
    note(f"worst reports something among 5,000 users: {false}; without their IDs, {blind}")
    assert not false.misses(high=0.05)
    assert blind.share("accuracy") > 0.5


def test_a_planted_slice_comes_first(note):
    first, more = Tally(), Tally()
    for trial, random in enumerate(trials(200, "planted")):
        group = columns(random, np.arange(N))
        slices = counted(random, group, np.where(inside(group, PLANTED), 0.2, 0.1))
        for metric in ("accuracy", "macro-f1")[: 1 + trial % 2]:
            found = where(slices.worst(metric))
            first.add(metric, found[:1] == [PLANTED])
            more.add(metric, any(x != PLANTED for x in found))
    note(f"500 rows with 20% errors against 10% are first in: {first}; another is listed: {more}")
    assert not first.misses(low=0.9)


def test_a_planted_slice_of_scores_users_or_many_classes(note):
    first = Tally()
    for random in trials(25, "planted in others"):
        group = columns(random, np.arange(N))
        is_weak = inside(group, PLANTED)
        found = scored(random, group, np.where(is_weak, 0.6, 1)).worst("roc-auc")
        first.add("roc-auc 0.80 against 0.92", where(found)[:1] == [PLANTED])
        found = counted(random, group, 0.1 + 0.1 * is_weak, [0.01] * 100).worst("macro-f1")
        first.add("macro-f1 of 100 classes", where(found)[:1] == [PLANTED])
        user, error = of_users(random)
        group = columns(random, user)
        for extra in (0.1, 0.2):
            worse = error + extra * inside(group, PLANTED)
            found = counted(random, group, worse, cluster=user + random.integers(2**40)).worst()
            first.add(f"50 users with {0.1 + extra:.0%} errors", where(found)[:1] == [PLANTED])
    note(f"a planted slice of 500 rows is first in: {first}")
    assert first.meets("roc-auc 0.80 against 0.92", low=0.9)
    assert first.meets("50 users with 30% errors", low=0.9)
    assert first.meets("macro-f1 of 100 classes", low=0.68)
    assert not first.meets("50 users with 20% errors", low=0.9)  # far less evidence than 500 rows


def test_a_finding_is_not_repeated(note):
    told, repeated = Tally(), Tally()
    for trial, random in enumerate(trials(200, "repeats")):
        group = columns(random, np.arange(N))
        slices = counted(random, group, np.where(group["c"] == 1, 0.2, 0.1))
        for metric in ("accuracy", "false-positive-rate:1")[: 1 + trial % 2]:
            found = where(slices.worst(metric))
            told.add(metric, found[:1] == [{"c": 1}])
            repeated.add(metric, any(len(x) > 1 and x.get("c") == 1 for x in found))
    note(f"a weak fifth of the rows is first in: {told}; a part of it is listed too: {repeated}")
    assert not told.misses(low=0.9)
    assert not repeated.misses(high=0.05)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("n_groups", [2, 5, 30])
def test_gaps(note, n_groups, clustered):
    """Groups have 500 rows, or 50 users. Errors are 10%, or in even steps from 10 to 20%."""
    false, covered = Tally(), Tally()
    for random in trials(min(300, 1200 // n_groups) if clustered else 600, n_groups, clustered):
        user = users(random, 50 * n_groups, 7.2, 0.75) if clustered else np.arange(500 * n_groups)
        group, ids = {"x": user % n_groups}, user + random.integers(2**40) if clustered else None
        error = random.beta(2, 18, user[-1] + 1)[user] if clustered else 0.1
        equal = counted(random, group, error, cluster=ids).gap("accuracy", "x")
        false.add("equal groups have low > 0 in", equal.low > 0)
        worse = error + 0.1 * group["x"] / (n_groups - 1)
        found = counted(random, group, worse, cluster=ids).gap("accuracy", "x")
        covered.cover("a gap of 0.1 is covered in", found, 0.1)
    note(f"gap, {n_groups} groups of {'50 users' if clustered else '500 rows'}: {false}; {covered}")
    assert not false.misses(high=0.05)
    assert not covered.misses(0.93, 0.97 if n_groups == 2 else 1)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("n_groups", [2, 6])
def test_ratios(note, n_groups, clustered):
    """Groups have 200 rows, or 50 users. Accuracy is 30%, or in even steps from 30 to 15%."""
    false, covered = Tally(), Tally()
    for random in trials(200 if clustered else 600, n_groups, clustered):
        user = users(random, 50 * n_groups, 7.2, 0.75) if clustered else np.arange(200 * n_groups)
        group, ids = {"x": user % n_groups}, user + random.integers(2**40) if clustered else None
        right = random.beta(3, 7, user[-1] + 1)[user] if clustered else 0.3
        equal = counted(random, group, 1 - right, cluster=ids).gap("accuracy", "x", ratio=True)
        false.add("equal groups have high < 1 in", equal.high < 1)
        worse = right * (1 - 0.5 * group["x"] / (n_groups - 1))
        found = counted(random, group, 1 - worse, cluster=ids).gap("accuracy", "x", ratio=True)
        covered.cover("a ratio of 0.5 is covered in", found, 0.5)
    note(
        f"ratio, {n_groups} groups of {'50 users' if clustered else '200 rows'}: {false}; {covered}"
    )
    assert not false.misses(high=0.05)
    assert not covered.misses(0.93, 0.97 if n_groups == 2 else 1)
