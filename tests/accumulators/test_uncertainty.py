"""Intervals and the paired comparison. Their coverage is simulated in `benchmarks/`."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics as sk

from streammetrics import Accumulator, PairedAccumulator
from tests import kinds

T, A, B = kinds.integers(np.random.default_rng(0), 2000, 4, models=2)
ORACLES = {
    "f1": lambda t, p: sk.f1_score(t, p, average="macro"),
    "mcc": sk.matthews_corrcoef,
    "cohen_kappa": sk.cohen_kappa_score,
    "balanced_accuracy": sk.balanced_accuracy_score,
}


def bootstrap(statistic):
    random = np.random.default_rng(1)
    draws = [statistic(random.integers(0, len(T), len(T))) for _ in range(300)]
    return np.mean(draws) + np.array([-1.96, 1.96]) * np.std(draws)


def test_proportions_get_wilsons_interval():
    acc = Accumulator().update(T, A)
    overall = stats.binomtest((T == A).sum(), len(T)).proportion_ci(0.9, "wilson")
    assert_allclose(acc.interval("accuracy", confidence=0.9), (acc.accuracy(), *overall))
    of_class = stats.binomtest((A[T == 2] == 2).sum(), (T == 2).sum()).proportion_ci(0.95, "wilson")
    assert_allclose(np.array(acc.interval("recall", average=None))[1:, 2], of_class)


@pytest.mark.parametrize("metric", ["accuracy", "f1", "mcc"])
def test_ten_of_ten_is_not_certain(metric):
    estimate, low, high = Accumulator().update([0, 1] * 5, [0, 1] * 5).interval(metric)
    assert low < 0.85 < estimate == high == 1


@pytest.mark.parametrize("metric", ORACLES)
@pytest.mark.slow
def test_resampling_the_table_matches_resampling_rows(metric):
    estimate, *bounds = Accumulator().update(T, A).interval(metric)
    assert estimate == pytest.approx(ORACLES[metric](T, A))
    assert_allclose(bounds, bootstrap(lambda rows: ORACLES[metric](T[rows], A[rows])), atol=0.005)


@pytest.mark.parametrize("average", [None, "micro", "macro", "weighted", "binary"])
@pytest.mark.parametrize("metric", ["precision", "recall", "f1", "fbeta", "jaccard", "specificity"])
def test_every_rate_has_an_interval_around_its_value(metric, average):
    acc, options = Accumulator().update(T % 2, A % 2), {"beta": 2} if metric == "fbeta" else {}
    estimate, low, high = acc.interval(metric, average, **options)
    assert_allclose(estimate, getattr(acc, metric)(average=average, **options))
    assert np.all((estimate - 0.05 < low) & (low < estimate - 0.005) & (estimate + 0.005 < high))


def test_a_seed_fixes_the_interval_whatever_the_order_of_rows():
    acc, backwards = Accumulator().update(T, A), Accumulator().update(T[:-9:-1], A[:-9:-1])
    backwards.update(T[:-8], A[:-8])
    assert acc.interval("f1") == backwards.interval("f1") != acc.interval("f1", seed=1)


def test_weighted_counts_are_refused_with_the_reason():
    acc = Accumulator().update(T, A, sample_weight=np.full(len(T), 2))
    pair = PairedAccumulator().update(T, A, B, sample_weight=np.full(len(T), 2))
    for ask in (lambda: acc.interval("f1"), lambda: acc.report(confidence=0.9), pair.mcnemar):
        with pytest.raises(ValueError, match="weighted or decayed"):
            ask()


@pytest.mark.parametrize(
    "options", [{"metric": "auc"}, {"confidence": 95}, {"beta": 2}, {"average": "x"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Accumulator().update(T, A).interval(**{"metric": "f1"} | options)


def test_a_report_with_confidence_shows_the_same_intervals():
    acc = Accumulator().update(T, A)
    report = acc.report(confidence=0.95)
    tree = json.loads(report.to_json())
    assert tree["averages"]["macro"]["f1_low"] == acc.interval("f1").low
    assert tree["classes"][1]["recall_high"] == acc.interval("recall", None).high[1]
    assert "{:.2f} [{:.2f}, {:.2f}]".format(*acc.interval("accuracy")) in str(report)


def test_each_side_of_a_pair_is_that_model_alone():
    pair = PairedAccumulator().update(T, A, B).update([0], [0], [9])
    assert pair.a == Accumulator().update(T, A).update([0], [0])
    assert pair.b == Accumulator().update(T, B).update([0], [9])
    assert pair.difference("f1").estimate == pytest.approx(pair.b.f1("macro") - pair.a.f1("macro"))


@pytest.mark.parametrize("metric", ["f1", "mcc"])
@pytest.mark.slow
def test_a_difference_uses_the_pairing(metric):
    b, score = np.where(np.arange(len(T)) < 100, T, A), ORACLES[metric]
    gap = PairedAccumulator().update(T, A, b).difference(metric)
    assert gap.estimate == pytest.approx(score(T, b) - score(T, A))
    expected = bootstrap(lambda rows: score(T[rows], b[rows]) - score(T[rows], A[rows]))
    assert_allclose(gap[1:], expected, atol=0.002)
    alone = Accumulator().update(T, A).interval(metric)
    assert 0 < gap.low < gap.high < gap.low + (alone.high - alone.low) / 3


@pytest.mark.parametrize(("only_a", "only_b"), [(0, 5), (3, 12), (7, 7), (480, 530), (6000, 6200)])
def test_mcnemar_is_the_binomial_test(only_a, only_b):
    a, b = [1] * only_a + [0] * only_b + [1, 0], [0] * only_a + [1] * only_b + [1, 0]
    p_value = PairedAccumulator().update([1] * len(a), a, b).mcnemar()
    exact = stats.binomtest(only_a, only_a + only_b).pvalue
    assert p_value == pytest.approx(exact, rel=1e-3 if only_a > 5000 else 1e-12)


def test_identical_models_are_not_distinguishable():
    pair = PairedAccumulator().update(T, A, A)
    assert pair.mcnemar() == 1
    assert str(pair.report()).count("not distinguishable from noise") == 2


def test_macro_recall_of_many_even_classes_has_the_bounds_of_accuracy():
    random = np.random.default_rng(0)
    true = np.repeat(np.arange(2000), 40)
    pred = np.where(random.random(len(true)) < 0.3, random.integers(0, 2000, len(true)), true)
    acc = Accumulator().update(true, pred)
    # Macro recall has no bias, and with even classes is the accuracy, which has Wilson's bounds.
    assert acc.interval("macro-recall") == pytest.approx(acc.interval("accuracy"), abs=3e-4)
