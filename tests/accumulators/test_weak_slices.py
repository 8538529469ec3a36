"""What `worst` and `gap` find. Their error rates are measured in the benchmarks."""

import numpy as np
import pytest
from fairlearn import metrics as fair
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    UndefinedMetricWarning,
)
from streammetrics.stats import variance

N = 12_000
random = np.random.default_rng(0)
GROUP = {name: random.integers(0, size, N) for name, size in {"a": 4, "b": 5, "c": 3}.items()}
TRUE, NOISE = random.integers(0, 2, N), random.normal(size=N)
# Spread evenly over 0 to 1 within every slice and class. Random draws would now and then make a
# slice weak by chance, as the false discovery rate allows.
DRAW = np.lexsort([TRUE, *GROUP.values()]).argsort() * (5**0.5 - 1) / 2 % 1
PAIR = (GROUP["a"] == 1) & (GROUP["b"] == 2)


def predicted(weak, error=0.35):
    return TRUE ^ (np.where(weak, error, 0.1) > DRAW)


def found(weak, metric="accuracy", group=GROUP, **more):
    slices = Slices(Accumulator()).update(TRUE, predicted(weak), group=group, **more)
    return slices.worst(metric)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "macro-f1", "recall:1", "false-positive-rate:1"])
@pytest.mark.parametrize("cluster", [None, True])
def test_a_finding_is_told_once_and_equal_slices_never(metric, cluster):
    assert found(False, metric, cluster=cluster) == []
    assert [x.where for x in found(PAIR, metric, cluster=cluster)] == [{"a": 1, "b": 2}]
    assert [x.where for x in found(GROUP["c"] == 0, metric, cluster=cluster)] == [{"c": 0}]


def test_its_figures_are_those_of_the_rows():
    (weak,), pred = found(PAIR), predicted(PAIR)
    right = pred == TRUE
    bounds = stats.binomtest(right[PAIR].sum(), PAIR.sum()).proportion_ci(method="wilson")
    assert weak[1:] == pytest.approx((PAIR.sum(), right[PAIR].mean(), *bounds, right[~PAIR].mean()))
    (weak,) = found(PAIR, "macro-f1")
    expected = [f1_score(TRUE[x], pred[x], average="macro") for x in (PAIR, ~PAIR)]
    assert [weak.value, weak.rest] == pytest.approx(expected)
    assert weak.low < weak.value < weak.high < weak.rest


def test_columns_that_say_the_same_give_one_finding_and_two_causes_give_two():
    group = GROUP | {"city": GROUP["c"] * 10 + GROUP["b"], "twin": GROUP["c"]}
    assert [x.where for x in found(GROUP["c"] == 0, group=group)] == [{"c": 0}]
    both = found(PAIR | (GROUP["c"] == 0))
    assert [x.where for x in both][:2] == [{"c": 0}, {"a": 1, "b": 2}]


def test_one_bad_user_is_no_weak_slice():
    users = np.where(GROUP["a"] == 0, 0, np.arange(N) // 10)
    assert [x.where for x in found(users == 0)] == [{"a": 0}]
    assert found(users == 0, cluster=users) == []


def test_small_slices_of_many_classes_are_not_weak_for_being_small():
    true, rows = np.random.default_rng(0).integers(0, 100, N), np.arange(N)
    pred = np.where(rows < N // 10, (true + 1) % 100, true)  # 12 errors in each slice
    slices = Slices(Accumulator()).update(true, pred, group={"x": rows % 100})
    assert np.mean([x.f1("macro") for x in slices["x"].values()]) < slices.total.f1("macro") - 0.05
    assert slices.worst("macro-f1") == []


@pytest.mark.slow
def test_scores_sets_entities_weights_and_pairs():
    pred, where = predicted(PAIR), [{"a": 1, "b": 2}]
    scores = 1 / (1 + np.exp(-NOISE - (2 * TRUE - 1) * np.where(PAIR, 0.3, 1)))
    tags = np.array(["O", "B-x"])
    for metric, accumulator, columns, more in [
        ("roc-auc", ScoreAccumulator(), (TRUE, scores), {}),
        ("log-loss", ScoreAccumulator(), (TRUE, scores), {"cluster": True}),
        ("accuracy", MultilabelAccumulator(), (np.c_[TRUE, TRUE], np.c_[pred, TRUE]), {}),
        ("micro-f1", SpanAccumulator(tags), (TRUE[:, None], pred[:, None]), {"cluster": True}),
        ("accuracy", Accumulator(), (TRUE, pred), {"sample_weight": 1 + TRUE, "cluster": True}),
        ("b/accuracy", PairedAccumulator(), (TRUE, TRUE, pred), {}),
    ]:
        weak = Slices(accumulator).update(*columns, group=GROUP, **more).worst(metric)
        assert [x.where for x in weak] == where, metric
        if metric == "roc-auc":
            expected = roc_auc_score(TRUE[PAIR], scores[PAIR])
            assert weak[0].value == pytest.approx(expected, abs=2e-4)  # from coarser bins


@pytest.mark.parametrize(
    ("metric", "message"),
    [("log-loss", "cluster=True"), ("selection-rate:1", "use gap"), ("recall:7", "names none")],
)
def test_what_cannot_be_tested_is_refused(metric, message):
    with pytest.raises(ValueError, match=message):
        Slices(ScoreAccumulator()).update(TRUE, DRAW, group=GROUP).worst(metric)


def test_nothing_is_found_in_nothing():
    assert Slices(Accumulator()).worst() == []
    assert np.isnan(Slices(Accumulator()).gap("accuracy", "a")).all()


@pytest.mark.parametrize("table", [(3, 10, 900, 1000), (20, 30, 9000, 10_000), (0, 4, 50, 100)])
def test_the_score_of_a_share_is_close_to_fishers_test(table):
    hits, trials, all_hits, all_trials = table
    exact = stats.norm.isf(stats.hypergeom.cdf(hits, all_trials, all_hits, trials))
    assert variance.g_test(*map(np.asarray, table)) == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize(
    ("metric", "theirs"),
    [
        ("selection-rate:1", fair.selection_rate_difference),
        ("true-positive-rate:1", fair.true_positive_rate_difference),
        ("false-positive-rate:1", fair.false_positive_rate_difference),
    ],
)
def test_gaps_are_fairlearns(metric, theirs):
    pred = predicted(GROUP["a"] == 1) | (GROUP["a"] == 2) & (DRAW > 0.7)
    slices = Slices(Accumulator()).update(TRUE, pred, group=GROUP)
    for name in "ab":
        gap = slices.gap(metric, name)
        assert gap.estimate == pytest.approx(theirs(TRUE, pred, sensitive_features=GROUP[name]))
        assert (gap.low > 0) == (name == "a")
        assert gap.low < gap.estimate < gap.high


def test_a_group_with_no_rate_is_named_and_left_out():
    group = {"x": ["p", "p", "q", "r", None]}
    slices = Slices(Accumulator()).update([1, 1, 1, 0, 1], [1, 0, 1, 0, 0], group=group)
    with pytest.warns(UndefinedMetricWarning, match="undefined where 'x' is 'r'"):
        assert slices.gap("recall:1", "x").estimate == 0.5
