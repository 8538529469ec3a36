"""Intervals where classes or errors are few: they hold, or are withheld with the reason."""

import csv
import io
import itertools
import json
import math
import pickle

import numpy as np
import pytest
from scipy import stats

from streammetrics import Accumulator, Interval, ScoreAccumulator, Slices, difference
from streammetrics.stats.variance import newcombe_interval


def answers(random, true, n_classes, accuracy):
    wrong = (true + random.integers(1, n_classes, len(true))) % n_classes
    return np.where(random.random(len(true)) < accuracy, true, wrong)


def assert_covers(intervals, truth):
    """So few hits have a chance of over 1% at a coverage of 90%."""
    hits = [low <= truth <= high for _, low, high in intervals]
    assert stats.binom.cdf(sum(hits), len(hits), 0.9) > 0.01


def counted(random, joint, n_rows, **options):
    rows = random.multinomial(n_rows, joint.ravel())
    true, pred = np.divmod(np.repeat(np.arange(joint.size), rows), len(joint))
    return Accumulator(range(len(joint))).update(true, pred, **options)


@pytest.mark.slow
@pytest.mark.parametrize("is_balanced", [False, True])
def test_macro_f1_of_a_thousand_classes_of_ten_rows(is_balanced):
    random, found = np.random.default_rng(0), []
    for _ in range(10):
        true = np.arange(10_000) % 1000 if is_balanced else random.integers(0, 1000, 10_000)
        found.append(Accumulator().update(true, answers(random, true, 1000, 0.8)).interval("f1"))
    assert_covers(found, 0.8)
    assert max(high - low for _, low, high in found) < 0.035


@pytest.mark.parametrize("cluster", [None, pytest.param(True, marks=pytest.mark.slow)])
def test_macro_f1_with_a_class_of_two_rows(cluster):
    by_class = np.array([[0.898, 0.1, 0.002], [0.2, 0.798, 0.002], [0.2, 0.1, 0.7]])
    joint, random = np.array([[0.7], [0.296], [0.004]]) * by_class, np.random.default_rng(0)
    truth = np.mean(2 * joint.diagonal() / (joint.sum(0) + joint.sum(1)))
    found = [counted(random, joint, 500, cluster=cluster).interval("f1") for _ in range(120)]
    assert sum(low <= truth <= high for _, low, high in found) >= 0.9 * len(found)


def test_roc_auc_of_098_with_20_positives():
    random, true = np.random.default_rng(0), np.arange(520) < 20
    scores = stats.norm.cdf(random.normal(true * stats.norm.ppf(0.98) * 2**0.5, 1, (200, 520)) / 3)
    found = [ScoreAccumulator().update(true, row).interval("roc-auc") for row in scores]
    assert sum(low <= 0.98 <= high for _, low, high in found) >= 0.9 * len(found)
    assert np.median([low for _, low, _ in found]) > 0.8


@pytest.mark.parametrize("n_light_misses", [0, 10])
def test_recall_with_no_miss_among_the_heavy_rows(n_light_misses):
    true = np.arange(500) < 40 + n_light_misses
    pred = (np.arange(500) >= n_light_misses) & (np.arange(500) < 250)
    weights = np.repeat([25, 775], 250)
    acc = Accumulator().update(true, pred, sample_weight=weights, cluster=True)
    assert acc.interval("recall:1").low < 0.53 < acc.interval("recall:1").estimate
    assert acc.table("recall:1", confidence=0.95)["low"][0].as_py() == acc.interval("recall:1").low


def test_heavy_rows_that_cannot_be_misses_leave_recall_narrow():
    random, true = np.random.default_rng(0), np.arange(1000) % 2
    pred, weights = answers(random, true, 2, 0.8), np.where(true, 1, 100)
    weighted = Accumulator().update(true, pred, sample_weight=weights, cluster=True)
    plain = Accumulator().update(true, pred)
    assert weighted.interval("recall:1") == pytest.approx(plain.interval("recall:1"), abs=0.012)


@pytest.mark.parametrize("n_errors", [0, 1, 2])
def test_independent_rows_with_few_errors_get_bounds_like_wilsons(n_errors):
    true, pred = np.ones(5000, int), np.arange(5000) >= n_errors
    dealt, plain = (Accumulator().update(true, pred, cluster=x) for x in (True, None))
    assert 0.99 < (1 - dealt.interval("accuracy").low) / (1 - plain.interval("accuracy").low) < 2


@pytest.mark.parametrize("n", [5, 50, 500])
def test_a_share_is_covered_whatever_it_is(n):
    cases, shares = np.arange(n + 1), np.linspace(0, 1, 5001)[:, None]
    right = np.concatenate([np.arange(n) < k for k in cases])
    acc = Accumulator().update(right | True, right, group=np.repeat(cases, n))
    table = acc.table("accuracy", by="group", confidence=0.95)
    is_inside = (table["low"].to_numpy() <= shares) & (shares <= table["high"].to_numpy())
    assert (stats.binom.pmf(cases, n, shares) * is_inside).sum(axis=1).min() >= 0.9


def singles(accuracy):
    """Sixty classes of one row each."""
    return np.arange(60), answers(np.random.default_rng(0), np.arange(60), 60, accuracy)


@pytest.mark.parametrize("cluster", [None, True])
def test_bounds_are_withheld_with_the_reason_in_every_output(cluster):
    acc = Accumulator().update(*singles(0.8), cluster=cluster)
    estimate, low, high = found = acc.interval("macro-f1")
    assert estimate == acc.f1("macro")
    assert np.isnan([low, high]).all()
    assert "only a few rows each" in (reason := found.reason)
    assert reason in repr(found)
    assert pickle.loads(pickle.dumps(found)).reason == reason
    table = acc.table("macro-f1", "accuracy", "macro-recall", confidence=0.95)
    assert table["reason"].to_pylist() == [reason, None, None]
    assert table["low"].is_null().to_pylist() == [True, False, False]
    report = acc.report(confidence=0.95, zero_division=0)
    macro = json.loads(report.to_json())["averages"]["macro"]
    assert (macro["f1_low"], macro["f1_reason"], "recall_reason" in macro) == (None, reason, False)
    rows = csv.DictReader(io.StringIO(report.to_csv()))
    assert next(row for row in rows if row["name"] == "macro")["f1_reason"] == reason
    assert all(reason in text for text in (str(report), report.to_html(), report.to_markdown()))
    assert "nan" not in str(report)


def test_an_interval_with_bounds_is_three_values_and_no_reason():
    found = Accumulator().update([0, 1] * 50, [0, 0] * 50).interval("accuracy")
    assert (found.reason, found) == ("", Interval(*found))
    assert repr(found) == "Interval(estimate={}, low={}, high={})".format(*found)


@pytest.mark.parametrize(("flags", "code"), [("", 1), ("--if-unsure pass", 0)])
def test_a_gate_is_unsure_of_a_drop_with_no_interval(tmp_path, run, flags, code):
    for name, accuracy in (("old", 0.9), ("new", 0.3)):
        rows = "".join(f"{t},{p}\n" for t, p in zip(*singles(accuracy), strict=True))
        (tmp_path / f"{name}.csv").write_text(f"y_true,y_pred\n{rows}")
    run("report old.csv --save old.state")
    gate = f"report new.csv --baseline old.state --fail-if-worse macro-f1=0.01 {flags}"
    (check,) = json.loads(run(f"{gate} --format json", code).out)["gate"]["checks"]
    assert (check["verdict"], check["change_low"]) == ("too few to tell", None)
    assert "No interval can confirm it. Too many classes" in run(gate, code).out


def test_a_declared_class_with_no_rows_widens_an_average_but_no_difference():
    random, true = np.random.default_rng(0), np.arange(4000) % 2
    old, new = (Accumulator(range(3)).update(true, answers(random, true, 2, x)) for x in (0.9, 0.8))
    assert old.interval("macro-f1").high > old.f1("macro", zero_division=1)
    assert old.interval("f1", labels=[0, 1]).high < 0.92
    assert difference(old, new, "macro-f1").high < -0.04


@pytest.mark.parametrize("n_groups", [2, 3, 40])
@pytest.mark.parametrize("seed", range(3))
def test_a_gap_has_the_greatest_bounds_of_all_pairs_of_groups(n_groups, seed):
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(n_groups), random.choice([2, 10, 30, 400], n_groups))
    right = random.random(len(group)) < random.uniform(0.5, 1, n_groups)[group]
    gap = Slices(Accumulator()).update(right | True, right, group={"x": group}).gap("accuracy", "x")
    parts = Accumulator().update(right | True, right, group=group).groups.values()

    def bounds(confidence):
        pairs = itertools.permutations(
            [x.interval("accuracy", confidence=confidence) for x in parts], 2
        )
        return np.array([newcombe_interval(*pair) for pair in pairs])

    assert gap.low == pytest.approx(max(bounds(1 - 0.05 / math.comb(n_groups, 2))[:, 1].max(), 0))
    assert gap.high == pytest.approx(min(bounds(0.95)[:, 2].max(), 1))
