import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from streammetrics import Accumulator, ScoreAccumulator, UndefinedMetricWarning
from tests import kinds

probabilities = st.floats(0, 1) | st.sampled_from([0, 0.1, 0.3, 0.5, 0.7, 1])


@st.composite
def scored(draw, scores=probabilities):
    row = st.tuples(st.booleans(), scores, st.sampled_from([0, 0.5, 1, 3]))
    rows = [(False, draw(scores), 1), (True, draw(scores), 1), *draw(st.lists(row, max_size=60))]
    t, s, w = map(np.array, zip(*rows, strict=True))
    return t, s.astype(float), {"sample_weight": w if draw(st.booleans()) else None}


@pytest.mark.slow
@given(scored())
def test_binary_metrics_are_exact_while_the_scores_fit(rows):
    t, s, weights = rows
    acc = ScoreAccumulator().update(t, s, **weights)
    assert_allclose(
        [acc.roc_auc(), *acc.roc_auc_bounds()], sk.roc_auc_score(t, s, **weights), atol=1e-12
    )
    assert_allclose(acc.average_precision(), sk.average_precision_score(t, s, **weights))
    assert_allclose(acc.log_loss(), sk.log_loss(t, s, **weights), atol=1e-12)
    assert_allclose(acc.brier_score(), sk.brier_score_loss(t, s, **weights), atol=1e-12)
    assert_allclose(acc.roc_curve(), sk.roc_curve(t, s, drop_intermediate=False, **weights))
    curves = acc.precision_recall_curve(), sk.precision_recall_curve(t, s, **weights)
    for ours, theirs in zip(*curves, strict=True):
        assert_allclose(ours, theirs)


@given(scored() | scored(st.floats(-1e300, 1e300)), st.integers(2, 12))
def test_the_bounds_always_hold_and_thresholds_say_what_they_used(rows, max_bins):
    t, s, weights = rows
    logits = not ((s >= 0) & (s <= 1)).all()
    acc = ScoreAccumulator(logits=logits, max_bins=max_bins).update(t, s, **weights)
    low, high = acc.roc_auc_bounds()
    assert low - 1e-15 <= sk.roc_auc_score(t, s, **weights) <= high + 1e-15
    assert len(acc.roc_curve()[0]) <= max_bins + 1
    for asked in (*s[:4], 0.5, acc.best_threshold()):
        counts = acc.at_threshold(asked)
        expected = sk.confusion_matrix(t, s >= counts.threshold, **weights)
        assert counts.threshold <= asked
        assert_array_equal(counts.confusion_matrix(), expected)
    assert counts.threshold == asked


def shape(name, n):
    random = np.random.default_rng(0)
    t = random.random(n) < (0.001 if name == "rare" else 0.5)
    z = random.normal(1.5 * t - 0.75)
    shapes = {"balanced": expit(z), "rare": expit(z - 9), "sure": expit(12 * z)}
    return t, shapes.get(name, 0.5 + 0.01 * np.tanh(z))


@pytest.mark.parametrize("name", ["balanced", "rare", "sure", "narrow"])
@pytest.mark.slow
def test_hard_shapes_keep_their_accuracy(name, four_threads):
    t, s = shape(name, 2_000_000)
    acc = ScoreAccumulator().update(t, s)
    exact, (low, high) = sk.roc_auc_score(t, s), acc.roc_auc_bounds()
    assert abs(acc.roc_auc() - exact) < 1e-5
    assert low <= exact <= high < low + 1e-3
    assert abs(acc.average_precision() - sk.average_precision_score(t, s)) < 5e-4
    assert acc.log_loss() == pytest.approx(sk.log_loss(t, s))
    assert acc == sum(ScoreAccumulator().update(t[i::70], s[i::70]) for i in range(70))


def test_the_total_of_groups_is_the_ungrouped_histogram():
    t, s = shape("balanced", 3000)
    group = np.arange(3000) % 7
    acc = ScoreAccumulator(max_bins=50).update(t, s, group=group)
    assert_array_equal(acc.roc_curve(), ScoreAccumulator(max_bins=50).update(t, s).roc_curve())
    assert acc.at_threshold(0.4).groups[3].n_samples == (group == 3).sum()
    areas = acc.report()._summary.tables["groups"]["roc_auc"]
    assert_allclose(areas, [part.roc_auc() for part in acc.groups.values()])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [3, 40])
def test_matrices_agree_with_scikit_learn(k, weighted):
    random = np.random.default_rng(0)
    t = random.integers(0, k, 1500)
    z = (random.normal(size=(1500, k)) + np.eye(k)[t]).round(1)
    s, weights = softmax(z, axis=1), {"sample_weight": random.random(1500) if weighted else None}
    acc = ScoreAccumulator().update(t, s, **weights)
    for average in ("macro", "weighted", None):
        options = {"average": average, **weights}
        assert_allclose(acc.roc_auc(average), sk.roc_auc_score(t, s, multi_class="ovr", **options))
        assert_allclose(acc.average_precision(average), sk.average_precision_score(t, s, **options))
    for top in (1, 2):
        assert_allclose(acc.top_k_accuracy(top), sk.top_k_accuracy_score(t, s, k=top, **weights))
    assert_allclose(acc.brier_score(), sk.brier_score_loss(t, s, **weights))
    from_logits = ScoreAccumulator(logits=True).update(t, z, **weights)
    assert_allclose([acc.log_loss(), from_logits.log_loss()], sk.log_loss(t, s, **weights))
    reports = acc.report(), Accumulator().update(t, s, **weights).report()
    assert_allclose(*(report.to_pandas() for report in reports))
    assert acc.at_threshold(0.3, label=2) == Accumulator().update(t == 2, s[:, 2] >= 0.3, **weights)


@pytest.mark.parametrize("n_bins", [5, 10, 15])
def test_calibration_does_not_come_from_the_histogram(n_bins):
    t, s = shape("balanced", 5000)
    s[:11] = np.arange(11) / 10
    acc = ScoreAccumulator(max_bins=2).update(t, s)
    observed, predicted = calibration_curve(t, s, n_bins=n_bins, strategy="uniform")
    assert_allclose(acc.calibration_curve(n_bins), (observed, predicted))
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, n_bins + 1)[1:-1], s))
    assert_allclose(
        acc.calibration_error(n_bins), np.average(abs(observed - predicted), weights=sizes)
    )


@pytest.mark.parametrize("metric", ["f1", "mcc", "balanced_accuracy"])
def test_best_threshold_beats_every_other(metric):
    t, s = kinds.scores(np.random.default_rng(0), 80)
    score = {"f1": sk.f1_score, "mcc": sk.matthews_corrcoef}.get(metric, sk.balanced_accuracy_score)
    best = ScoreAccumulator().update(t, s).best_threshold(metric)
    assert score(t, s >= best) == pytest.approx(max(score(t, s >= cut) for cut in s))


def test_logits_must_be_declared_and_are_never_guessed():
    t, z = [0, 0, 1, 1], [0.85, 0.95, 1.1, 1.4]
    with pytest.raises(ValueError, match=r"y_score has the value 1\.1 at row 2.*logits=True"):
        ScoreAccumulator().update(t, z)
    acc = ScoreAccumulator(logits=True).update(t[:2], z[:2]).update(t[2:], z[2:])
    assert acc == ScoreAccumulator(logits=True).update(t, z)
    assert (acc.roc_auc(), acc.log_loss()) == (1, pytest.approx(sk.log_loss(t, expit(z))))


def test_tiny_scores_keep_their_order():
    assert ScoreAccumulator().update([0, 0, 1, 1], [1e-4, 2e-4, 3e-4, 4e-4]).roc_auc() == 1


def test_columns_follow_labels():
    acc = ScoreAccumulator(["spam", "ham"]).update(["spam"], [[0.9, 0.1]])
    assert acc.log_loss() == pytest.approx(0.105, abs=5e-4)


@pytest.mark.parametrize(
    ("t", "s", "message"),
    [
        ([0, 1, 2], [0.1, 0.2, 0.3], "y_true has the label 2 at row 2"),
        (["ham"], [0.1], "label 'ham' at row 0.*pos_label"),
        ([0, 1], [0.1, np.nan], "y_score has a missing value at row 1"),
        ([0, 1], ["0.1", "x"], "y_score has the value '0.1' at row 0"),
        ([0, 2], np.eye(2), "label 2 at row 1.*stand for 0 to 1"),
        (["a"], [[0.5, 0.5]], r"labels=\[...\]"),
    ],
)
def test_bad_batches_are_explained(t, s, message):
    acc = ScoreAccumulator()
    with pytest.raises(ValueError, match=message):
        acc.update(t, s)
    assert acc == ScoreAccumulator()


def test_workers_that_disagree_on_the_negative_label_or_the_width_do_not_merge():
    acc = ScoreAccumulator().update([0], [0.5])
    for other in (
        ScoreAccumulator().update([-1], [0.5]),
        ScoreAccumulator().update([0], [[1.0, 0]]),
    ):
        with pytest.raises(ValueError, match=r"one other label|columns"):
            acc.merge(other)
    assert acc.labels == [0]


def test_one_class_or_no_rows_give_nan():
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(ScoreAccumulator().update([1, 1], [0.2, 0.9]).roc_auc())
    acc = ScoreAccumulator()
    reads = [
        acc.roc_auc,
        acc.average_precision,
        acc.log_loss,
        acc.calibration_error,
        acc.best_threshold,
    ]
    assert np.isnan([*(read() for read in reads), acc.top_k_accuracy(2)]).all()
    assert str(acc.report()) == "No rows were counted.\n"


def test_published_figures(published):
    hpc = pd.read_csv(published / "yardstick_hpc_cv.csv")
    names = ["VF", "F", "M", "L"]
    columns = [column for column in hpc if column.split("_")[-1] in names]
    acc = sum(ScoreAccumulator(names).update(f.y_true, f[columns]) for _, f in hpc.groupby("fold"))
    assert acc.roc_auc() == pytest.approx(0.86926363, abs=5e-9)

    two = pd.read_csv(published / "yardstick_two_class.csv")
    acc = ScoreAccumulator(pos_label="Class1").update(two.y_true, two.score)
    assert acc.roc_auc() == pytest.approx(0.939, abs=5e-4)
    assert acc.average_precision() == pytest.approx(0.94655702, abs=5e-9)

    houses = pd.read_csv(published / "nannyml_california.csv")
    parts = ScoreAccumulator().update(houses.y_true, houses.score, group=houses.partition).groups
    assert parts["reference"].roc_auc() == pytest.approx(0.9079415179034716, abs=1e-12)
    assert parts["analysis"].roc_auc() == pytest.approx(0.8402458783370228, abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bad_event_is_refused_at_once_and_loses_none_that_wait(dtype):
    t, s = kinds.scores(np.random.default_rng(0), 9000)
    acc, s = ScoreAccumulator(), s.astype(dtype)
    for event in zip(t, s, strict=True):
        acc.update_one(*event)
    for event in [(t[0], 1.5), (t[0], np.nan), (2, 0.5), ("1", 0.5), (t[0], [0.5, 0.5])]:
        with pytest.raises(ValueError, match=r"y_true|y_score"):
            acc.update_one(*event)
    assert acc == ScoreAccumulator().update(t, s)
    assert acc.reset().update_one(t[0], [0.5, 0.5]).n_samples == 1
    with pytest.raises(ValueError, match="columns"):
        acc.update_one(t[0], 0.5)


def test_counts_name_a_threshold_only_if_it_decided_all_of_their_rows():
    scores = ScoreAccumulator().update([0, 1, 1], [0.25, 0.5, 0.75], group=["a", "a", "b"])
    low, high = scores.at_threshold(0.5), scores.at_threshold(0.75)
    for same in (low.copy(), low.groups["a"], low + low, high.empty() + low, low + high.empty()):
        assert same.threshold == 0.5
        assert json.loads(same.report().to_json())["threshold"] == 0.5
    updated = low.copy().update_one(1, 0)
    for other in (low.empty(), low.copy().reset(), low + high, updated, updated.copy()):
        assert not hasattr(other, "threshold")
    assert "threshold" not in (low + high).report().to_json()
