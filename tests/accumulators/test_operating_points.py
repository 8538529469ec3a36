"""Operating points: their values, thresholds, guaranteed bounds and refusals."""

import math

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import ks_2samp
from sklearn import metrics as sk

from benchmarks import test_operating_points as simulation
from streammetrics import Accumulator, EstimateAccumulator, ScoreAccumulator, Slices, difference
from streammetrics.accumulators.base import snapshot_of
from streammetrics.metrics import registry
from streammetrics.metrics.operating_points import POINTS

NAMES = [
    *POINTS,
    *("recall-at-precision-0.5", "recall-at-precision-1", "precision-at-recall-1"),
    *("recall-at-fpr-0", "recall-at-fpr-0.25", "precision-at-top-0.333", "lift-at-top-1"),
]


def rows(n=600, seed=0, digits=None, share=0.2, signal=2.0):
    random = np.random.default_rng(seed)
    true = (random.random(n) < share).astype(int)
    scores = expit(signal * true + random.normal(size=n) - 2)
    return true, scores if digits is None else scores.round(digits)


def oracle(name, true, scores, weights=None):
    """The figure by scikit-learn's curves."""
    precision, recall, _ = sk.precision_recall_curve(true, scores, sample_weight=weights)
    fpr, tpr, cuts = sk.roc_curve(true, scores, sample_weight=weights, drop_intermediate=False)
    if name == "ks":
        return np.abs(tpr - fpr).max()
    kind, _, target = name.rpartition("-")
    target, prevalence = float(target), np.average(true, weights=weights)
    if kind == "recall-at-precision":
        return recall[precision >= target].max()
    if kind == "precision-at-recall":
        return precision[recall >= target].max()
    if kind == "recall-at-fpr":
        return tpr[fpr <= target].max()
    cut = cuts[np.argmax(prevalence * tpr + (1 - prevalence) * fpr >= target - 1e-12)]
    found = sk.precision_score(true, scores >= cut, sample_weight=weights)
    return found if kind == "precision-at-top" else found / prevalence


def bounds_of(acc, name):
    return registry.point_task(snapshot_of(acc), registry.parse(name)).bounds()


@pytest.mark.parametrize("digits", [None, 2, 1])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_points_equal_scikit_learns_curves(digits, is_weighted):
    true, scores = rows(digits=digits)
    weights = np.random.default_rng(1).choice([0, 0.1, 1.7, 30], 600) if is_weighted else None
    acc = ScoreAccumulator().update(true, scores, sample_weight=weights)
    expected = {name: oracle(name, true, scores, weights) for name in NAMES}
    assert acc.metrics(*NAMES) == pytest.approx(expected)


@pytest.mark.parametrize("signal", [2, 0, -1])
@pytest.mark.parametrize("digits", [None, 1])
def test_ks_equals_scipys(signal, digits):
    true, scores = rows(digits=digits, signal=signal)
    expected = ks_2samp(scores[true == 1], scores[true == 0], method="asymp").statistic
    assert ScoreAccumulator().update(true, scores).metrics("ks")["ks"] == pytest.approx(expected)


def test_equal_weights_reach_a_target_that_the_counts_just_reach():
    true, scores = [0] + [1] * 9 + [0] * 5, np.linspace(1, 0, 15)
    for weight in (0.1, 0.3, 0.7, 1e-9):
        acc = ScoreAccumulator().update(true, scores, sample_weight=[weight] * 15)
        found = acc.metrics("recall-at-precision-0.9", "precision-at-top-0.2")
        assert list(found.values()) == pytest.approx([1, 2 / 3])


@pytest.mark.parametrize("name", POINTS)
def test_matrices_take_a_class_or_an_average(name):
    random = np.random.default_rng(0)
    true = random.choice(3, 400, p=[0.6, 0.3, 0.1])
    flags = np.eye(3, dtype=int)[true]
    scores = softmax(2 * flags + random.normal(size=(400, 3)), axis=1)
    each = [oracle(name, flags[:, x], scores[:, x]) for x in range(3)]
    expected = {
        f"{name}:2": each[2],
        name: np.mean(each),
        f"macro-{name}": np.mean(each),
        f"weighted-{name}": np.average(each, weights=flags.sum(axis=0)),
        f"micro-{name}": oracle(name, flags.ravel(), scores.ravel()),
    }
    for acc in (
        ScoreAccumulator().update(true, scores),
        ScoreAccumulator(multilabel=True).update(flags, scores),
    ):
        assert acc.metrics(*expected) == pytest.approx(expected)
        assert acc.table(name, by="class")["value"].to_pylist() == pytest.approx(each)


def test_two_columns_give_the_positive_class_and_never_a_mean_unasked():
    true, scores = rows()
    both, name = np.c_[1 - scores, scores], "recall-at-precision-0.9"
    expected = pytest.approx({name: oracle(name, true, scores)})
    assert ScoreAccumulator().update(true, both).metrics(name) == expected
    words = np.array(["ham", "spam"])
    assert ScoreAccumulator(words, pos_label="spam").update(words[true], both).metrics(name) == (
        expected
    )
    with pytest.raises(ValueError, match="Say which of"):
        ScoreAccumulator(words).update(words[true], both).metrics(name)


def test_each_group_chooses_its_own_threshold():
    true, scores = rows(900, digits=2)
    group = np.arange(900) % 3
    acc = ScoreAccumulator().update(true, scores, group=group)
    expected = [oracle(x, true[group == g], scores[group == g]) for g in range(3) for x in NAMES]
    assert acc.table(*NAMES, by="group")["value"].to_pylist() == pytest.approx(expected)
    table = acc.table("ks", by="group", confidence=0.95).to_pylist()
    for row in table:
        found = row["value"], row["low"], row["high"]
        assert found == pytest.approx(acc.groups[row["group"]].interval("ks"))


@pytest.mark.parametrize("seed", range(12))
def test_the_exact_figure_lies_within_the_bounds_of_binned_scores(seed):
    true, scores = rows(300, seed, signal=[3, 1, -1][seed % 3])
    weights = np.random.default_rng(seed).lognormal(size=300) if seed % 2 else None
    exact, binned = (
        ScoreAccumulator(max_bins=x).update(true, scores, sample_weight=weights)
        for x in (300, 4 + 8 * seed)
    )
    widths = []
    for name, value in exact.metrics(*NAMES).items():
        low, high = bounds_of(binned, name)
        assert low - 1e-12 <= value <= high + 1e-12, name
        assert low <= binned.metrics(name)[name] <= high
        assert bounds_of(exact, name) == (value, value)
        widths.append(high - low)
    assert max(widths) > 0


def test_bounds_are_narrow_beyond_the_default_number_of_bins():
    true, scores = rows(100_000, share=0.05, signal=3)
    acc = ScoreAccumulator().update(true, scores)
    for name in POINTS:
        low, high = bounds_of(acc, name)
        assert low - 1e-12 <= oracle(name, true, scores) <= high + 1e-12
        assert high - low < 0.005 * high


def test_a_figure_that_needs_an_absent_class_is_nan():
    assert np.isnan(list(ScoreAccumulator().metrics(*POINTS).values())).all()
    negatives, positives = (ScoreAccumulator().update([x, x], [0.2, 0.6]) for x in (0, 1))
    nan = math.nan
    np.testing.assert_equal([*negatives.metrics(*POINTS).values()], [nan, nan, nan, 0, nan, nan])
    np.testing.assert_equal([*positives.metrics(*POINTS).values()], [1, 1, nan, 1, 1, nan])
    assert math.isnan(negatives.interval("ks").low)


@pytest.mark.parametrize(
    "name", ["recall-at-precision", "recall-at-precision-90", "lift-at-top-0", "recall-at-fpr-1%"]
)
def test_a_target_that_is_no_share_is_refused(name):
    with pytest.raises(ValueError, match="must end with a share"):
        ScoreAccumulator().metrics(name)


def test_points_need_curves():
    with pytest.raises(ValueError, match="It needs scores"):
        Accumulator().metrics("ks")
    with pytest.raises(ValueError, match="max_bins=0"):
        ScoreAccumulator(max_bins=0).metrics("ks")


def figure_at(name, true, flagged, weights=None):
    """The figure of these predictions, which must also meet the target in the name."""
    recall, precision = (
        score(true, flagged, sample_weight=weights, zero_division=0)
        for score in (sk.recall_score, sk.precision_score)
    )
    fpr = np.average(flagged[true == 0], weights=None if weights is None else weights[true == 0])
    if name == "ks":
        return abs(recall - fpr)
    kind, _, target = name.rpartition("-")
    share, prevalence = (np.average(x, weights=weights) for x in (flagged, true))
    figure, slack = {
        "recall-at-precision": (recall, (precision if recall else 1) - float(target)),
        "precision-at-recall": (precision, recall - float(target)),
        "recall-at-fpr": (recall, float(target) - fpr),
        "precision-at-top": (precision, share - float(target)),
        "lift-at-top": (precision / prevalence, share - float(target)),
    }[kind]
    assert slack >= -1e-12
    return figure


@pytest.mark.parametrize("form", ["ties", "float32", "logits", "binned", "weights"])
def test_applying_the_threshold_gives_the_figure(form):
    true, scores = rows(digits=1 if form == "ties" else None)
    scores = {"float32": scores.astype(np.float32), "logits": 40 * scores - 9}.get(form, scores)
    weights = np.random.default_rng(0).lognormal(size=600) if form == "weights" else None
    acc = ScoreAccumulator(logits=form == "logits", max_bins=40 if form == "binned" else 600)
    for name, value in acc.update(true, scores, sample_weight=weights).metrics(*NAMES).items():
        flagged = scores >= acc.best_threshold(name)
        assert figure_at(name, true, flagged, weights) == pytest.approx(value), name


def test_a_target_out_of_reach_gives_a_recall_of_0_and_no_threshold():
    acc = ScoreAccumulator().update([0, 1, 0, 1], [0.9, 0.8, 0.3, 0.2])
    for name in ("recall-at-precision-0.9", "recall-at-fpr-0.01"):
        assert acc.metrics(name) == {name: 0}
        assert math.isnan(acc.best_threshold(name))
        assert acc.interval(name).low == 0 < acc.interval(name).high


def test_a_top_share_takes_in_all_rows_that_tie_at_its_cut():
    acc = ScoreAccumulator().update([1, 1, 0, 0] + [0] * 6, [0.9, 0.7, 0.7, 0.7] + [0.1] * 6)
    assert acc.metrics("precision-at-top-0.2") == {"precision-at-top-0.2": 0.5}
    assert acc.best_threshold("precision-at-top-0.2") == 0.7


def test_each_class_of_a_matrix_has_its_own_threshold():
    scores = [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]
    acc = ScoreAccumulator([*"abc"]).update([*"abc"], scores)
    assert (acc.best_threshold("ks:a"), acc.best_threshold("ks", "c")) == (0.6, 0.7)
    assert acc.best_threshold("micro-ks") == 0.5
    with pytest.raises(ValueError, match="Each class has a threshold"):
        acc.best_threshold("ks")
    with pytest.raises(ValueError, match="label must be one of"):
        acc.best_threshold("ks", "d")
    with pytest.raises(ValueError, match="says it all"):
        acc.best_threshold("ks:a", at_least={"precision": 0.9})


@pytest.mark.slow
@pytest.mark.parametrize("name", simulation.CURVES)
def test_intervals_hold_their_level(name):
    n_covered = simulation.coverage(simulation.CURVES[name], 60, 1000, size=200_000)
    assert not simulation.misses(n_covered, 60)


def test_intervals_shrink_with_the_rows_and_hold_the_bounds_of_binning():
    true, scores = rows(2000, signal=3)
    few, many, binned = (
        ScoreAccumulator(max_bins=bins).update(true, scores, count=[n] * 2000)
        for n, bins in ((1, 2000), (10**4, 2000), (10**4, 30))
    )
    for name in POINTS:
        wide, narrow, coarse = (x.interval(name) for x in (few, many, binned))
        assert narrow.high - narrow.low < (wide.high - wide.low) / 8, name
        assert coarse.low <= narrow.estimate <= coarse.high, name


def test_shared_ids_narrow_a_difference():
    true, *models = simulation.two_models(0.1)(np.random.default_rng(0), 5000)

    def width(**options):
        old, new = (ScoreAccumulator().update(true, x, **options) for x in models)
        _, low, high = difference(old, new, "ks")
        return high - low

    assert width(cluster=np.arange(5000)) < 0.7 * width()


def test_weights_need_buckets_for_an_interval():
    true, scores = rows()
    with pytest.raises(ValueError, match="cluster=True"):
        ScoreAccumulator().update(true, scores, sample_weight=scores).interval("ks")


def test_labels_choose_the_column_of_two():
    true, scores = rows()
    acc, name = ScoreAccumulator().update(true, np.c_[1 - scores, scores]), "recall-at-fpr-0.01"
    assert acc.metrics(name, labels=[0])[name] == pytest.approx(oracle(name, 1 - true, 1 - scores))


def test_slices_give_a_table_and_refuse_a_search():
    (true, scores), shop = rows(), np.arange(600) % 2
    slices = Slices(ScoreAccumulator()).update(true, scores, group={"shop": shop})
    for row in slices.table("ks", by="shop", confidence=0.95).to_pylist():
        mine = shop == row["shop"]
        expected = ScoreAccumulator().update(true[mine], scores[mine]).interval("ks")
        assert (row["value"], row["low"], row["high"]) == pytest.approx(expected)
    for refused in (lambda: slices.worst("ks"), lambda: slices.gap("ks", "shop")):
        with pytest.raises(ValueError, match="a threshold of its own"):
            refused()


def test_estimates_refuse_them():
    with pytest.raises(ValueError, match="rows whose truth is known"):
        EstimateAccumulator(ScoreAccumulator().update(*rows())).update([0.3]).metrics("ks")
