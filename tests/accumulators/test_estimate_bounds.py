"""What an estimate can promise: its intervals, and the references that it refuses."""

import math

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import metrics as sk

from streammetrics import EstimateAccumulator, ScoreAccumulator, difference, from_bytes, load
from tests.stored import FIXTURES
from tests.traffic import shifted_scores


def true_figures(n=50_000, **options):
    """Each row counts as every class by its true chance, which leaves out the noise of labels."""
    _, score = shifted_scores(np.random.default_rng(9), n, **options)
    score = np.c_[1 - score, score] if score.ndim == 1 else score
    chances, k = score ** options.get("temperature", 1), score.shape[1]
    weight = {"sample_weight": (chances / chances.sum(axis=1, keepdims=True)).ravel()}
    true, pred = np.tile(np.arange(k), n), score.argmax(axis=1).repeat(k)
    areas = [sk.roc_auc_score(true == x, score[:, x].repeat(k), **weight) for x in range(k == 2, k)]
    precision, recall, f1, _ = sk.precision_recall_fscore_support(true, pred, **weight)
    return {
        "accuracy": sk.accuracy_score(true, pred, **weight),
        "macro-f1": f1.mean(),
        "recall:1": recall[1],
        "precision:1": precision[1],
        "roc-auc": np.mean(areas),
        "average-precision:1": sk.average_precision_score(
            true == 1, score[:, 1].repeat(k), **weight
        ),
    }


def clustered_reference(random, n):
    """Each row comes ten times, under the ID of its user."""
    true, score = (x.repeat(10) for x in shifted_scores(random, n // 10))
    users = np.arange(n) // 10 + random.integers(2**40)
    return ScoreAccumulator().update(true, score, cluster=users)


def weighted_reference(random, n):
    """All rows of class 1 were kept, and a fifth of the others."""
    true, score = shifted_scores(random, n)
    kept = (true == 1) | (random.random(n) < 0.2)
    weights = np.where(true[kept], 1, 5)
    return ScoreAccumulator().update(true[kept], score[kept], sample_weight=weights, cluster=True)


def plain_reference(random, n, **options):
    return ScoreAccumulator().update(*shifted_scores(random, n, **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "n"),
    [(plain_reference, 400), (clustered_reference, 4000), (weighted_reference, 700)],
)
def test_the_interval_includes_the_noise_of_the_reference(reference, n):
    random, truth = np.random.default_rng(0), true_figures()["accuracy"]
    new = shifted_scores(random, 20_000)[1]
    found = np.array(
        [
            EstimateAccumulator(reference(random, n)).update(new).interval("accuracy")
            for _ in range(40)
        ]
    )
    assert np.mean((found[:, 1] <= truth) & (truth <= found[:, 2])) >= 0.9
    assert 0.06 < np.mean(found[:, 2] - found[:, 1]) < 0.12  # 400 labels give 0.08


@pytest.mark.parametrize("n_hits", [0, 1])
def test_a_decision_that_the_reference_seldom_made_has_a_wide_precision(n_hits):
    """Only two rows of the reference reach the threshold, and their bin holds others below it."""
    true, score = [1] * 30 + [0] * 2000, np.linspace(0, 0.45, 2030)
    true, score = np.random.default_rng(0).permutation(true), np.append(score[:-2], [0.6, 0.7])
    true[-2:] = 0, n_hits
    found = EstimateAccumulator(ScoreAccumulator().update(true, score)).update(score.repeat(3))
    assert found.interval("precision:1").high > 0.6


def test_a_small_reference_of_many_classes_may_hide_a_miscalibration():
    """Seed 0 gives an overconfident reference that passes for calibrated."""
    model, random = {"n_classes": 5, "temperature": 0.75}, np.random.default_rng(0)
    blank = EstimateAccumulator(plain_reference(random, 400, **model))
    same, moved = (
        blank.empty().update(shifted_scores(random, 5000, scale=x, **model)[1]) for x in (1, 0.5)
    )
    low, high = moved.interval("accuracy")[1:]
    assert low < true_figures(10_000, scale=0.5, **model)["accuracy"] < high
    assert high - low > 1.3 * np.ptp(same.interval("accuracy"))


def test_the_bounds_of_average_precision_allow_for_ties_within_bins():
    """Rows by the billion leave no noise, and narrowed scores crowd into few bins."""
    score = np.linspace(0.001, 0.999, 4000)
    rows = np.rint(1e6 * np.append(score, 1 - score)).astype(int)
    reference = ScoreAccumulator().update(np.repeat([1, 0], 4000), np.tile(score, 2), count=rows)
    new = score[1000:3000]
    found = EstimateAccumulator(reference).update(new, count=np.full(2000, 10**6))
    weights = np.append(new, 1 - new)
    truth = sk.average_precision_score(
        np.repeat([1, 0], 2000), np.tile(new, 2), sample_weight=weights
    )
    estimate, _, high = found.interval("average-precision")
    assert truth - estimate > 0.001
    assert high == pytest.approx(truth, abs=0.0002)


def test_a_large_reference_leaves_the_noise_of_the_new_rows():
    random = np.random.default_rng(0)
    blank, new = (
        EstimateAccumulator(plain_reference(random, 500_000)),
        shifted_scores(random, 300)[1],
    )
    expected = 2 * 1.96 * np.maximum(new, 1 - new).std() / math.sqrt(300)
    for cluster in (None, True):
        _, low, high = blank.empty().update(new, cluster=cluster).interval("accuracy")
        assert high - low == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_figure_lies_well_inside_its_interval(n_classes):
    random = np.random.default_rng(0)
    found = EstimateAccumulator(plain_reference(random, 50_000, n_classes=n_classes))
    found.update(shifted_scores(random, 2000, n_classes, shift=0.5)[1])
    for name in ("weighted-f1", "precision:0", "specificity:1", "roc-auc:1", "average-precision"):
        estimate, low, high = found.interval(name)
        assert estimate == found.metrics(name)[name]
        assert 0 < high - low < 0.1
        assert estimate == pytest.approx((low + high) / 2, abs=(high - low) / 8)
    by_class = found.interval("recall", None)
    assert by_class.low[1] == pytest.approx(found.interval("recall:1").low)
    assert found.table("recall:1", confidence=0.95)["low"][0].as_py() == pytest.approx(
        by_class.low[1]
    )


def test_the_noise_of_one_reference_cancels_in_a_difference():
    random = np.random.default_rng(0)
    blank = EstimateAccumulator(plain_reference(random, 400))
    old, new = (blank.empty().update(shifted_scores(random, 50_000, scale=x)[1]) for x in (1, 0.9))
    _, low, high = difference(old, new, "accuracy")
    assert low < true_figures(scale=0.9)["accuracy"] - true_figures()["accuracy"] < high < 0
    assert high - low < (new.interval("accuracy").high - new.interval("accuracy").low) / 4


def test_a_reference_whose_evidence_is_unknown_gives_no_bounds():
    true, score = shifted_scores(np.random.default_rng(0), 500)
    for options in ({"sample_weight": true + 1}, {"cluster": np.arange(500) % 5}):
        reference = ScoreAccumulator().update(true, score, **options)
        found = EstimateAccumulator(reference).update(score).interval("accuracy")
        assert 0.7 < found.estimate < 0.9
        assert np.isnan(found[1:]).all()
        assert "cluster=True" in found.reason


def test_a_saved_estimate_keeps_its_bounds():
    random = np.random.default_rng(0)
    for reference, k in (
        (clustered_reference(random, 4000), 2),
        (plain_reference(random, 900, n_classes=3), 3),
    ):
        found = EstimateAccumulator(reference).update(shifted_scores(random, 500, k)[1])
        assert from_bytes(found.to_bytes()).interval("accuracy") == pytest.approx(
            found.interval("accuracy")
        )


def test_an_estimate_of_version_1_has_the_bounds_of_a_new_one():
    stored = load(FIXTURES / "v1/EstimateAccumulator.state").empty()
    true, score = [0, 0, 1, 1, 1, 0], [0.1, 0.6, 0.7, 0.2, 0.9, 0.9]
    fresh = EstimateAccumulator(ScoreAccumulator().update(true, score, count=[200] * 6), 0.65)
    found = [x.update(score * 50).interval("accuracy") for x in (stored, fresh)]
    assert found[0] == found[1]
    assert found[0].low < found[0].high


def test_many_classes_have_no_bounds_if_the_state_lacks_their_calibration():
    random = np.random.default_rng(0)
    found = EstimateAccumulator(plain_reference(random, 900, n_classes=3))
    state = found.update(shifted_scores(random, 500, 3)[1])._state()
    del state["miscalibration"]  # as in version 1
    opened = EstimateAccumulator._restore(state)
    assert opened == found
    assert "Make it again from the reference" in opened.interval("accuracy").reason


@pytest.mark.parametrize("n", [400, 20_000])
@pytest.mark.parametrize("fault", ["overconfident", "timid", "leaning"])
def test_many_classes_that_are_not_calibrated_are_refused(fault, n):
    temperature = {"overconfident": 0.4, "timid": 2.5, "leaning": 1}[fault]
    true, score = shifted_scores(np.random.default_rng(0), n, 5, temperature=temperature)
    score[:, 0] *= 10 if fault == "leaning" else 1
    with pytest.raises(ValueError, match=r"not calibrated.*temperature scaling"):
        EstimateAccumulator(ScoreAccumulator().update(true, score / score.sum(axis=1)[:, None]))


def test_temperature_scaling_is_a_way_out():
    random = np.random.default_rng(0)
    true, old = shifted_scores(random, 20_000, 5, temperature=0.4)
    new = shifted_scores(random, 20_000, 5, scale=0.5, temperature=0.4)[1]

    def loss(factor):
        return -special.log_softmax(factor * np.log(old), axis=1)[np.arange(len(true)), true].mean()

    factor = optimize.minimize_scalar(loss, bounds=(0.1, 2)).x
    reference = ScoreAccumulator(logits=True).update(true, factor * np.log(old))
    _, low, high = EstimateAccumulator(reference).update(factor * np.log(new)).interval("accuracy")
    assert low < true_figures(10_000, n_classes=5, scale=0.5)["accuracy"] < high < low + 0.05


@pytest.mark.parametrize(("n", "n_classes"), [(30, 3), (400, 5), (2000, 50)])
def test_the_noise_of_a_calibrated_reference_is_not_refused(n, n_classes):
    random = np.random.default_rng(0)
    for _ in range(10):
        assert EstimateAccumulator(plain_reference(random, n, n_classes=n_classes)).n_samples == 0
