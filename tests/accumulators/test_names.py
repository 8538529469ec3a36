"""Metrics by their names."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    TimeWindow,
    difference,
)
from streammetrics.metrics import operating_points, registry
from tests import kinds
from tests.accumulators.test_operating_points import oracle

RANDOM = np.random.default_rng(0)
TRUE, LOGITS = kinds.score_matrix(RANDOM, 300)
SCORES, PRED = softmax(LOGITS, axis=1), LOGITS.argmax(axis=1)
SETS = kinds.indicators(RANDOM, 300)
CLIPPED = np.minimum(SCORES.max(axis=1) * 10, 9).astype(int)

OF_LABELS = {
    "accuracy": sk.accuracy_score(TRUE, PRED),
    "Balanced_Accuracy": sk.balanced_accuracy_score(TRUE, PRED),
    "mcc": sk.matthews_corrcoef(TRUE, PRED),
    "kappa": sk.cohen_kappa_score(TRUE, PRED),
    "linear-kappa": sk.cohen_kappa_score(TRUE, PRED, weights="linear"),
    "quadratic-kappa": sk.cohen_kappa_score(TRUE, PRED, weights="quadratic"),
    "macro-f1": sk.f1_score(TRUE, PRED, average="macro"),
    "weighted-precision": sk.precision_score(TRUE, PRED, average="weighted"),
    "micro-jaccard": sk.jaccard_score(TRUE, PRED, average="micro"),
    "macro-f0.5": sk.fbeta_score(TRUE, PRED, beta=0.5, average="macro"),
    "recall:1.0": sk.recall_score(TRUE == 1, PRED == 1),
    "specificity:2": sk.recall_score(TRUE != 2, PRED != 2),
    "selection-rate:1": np.mean(PRED == 1),
    "false-positive-rate:1": np.mean(PRED[TRUE != 1] == 1),
    "npv:1": sk.precision_score(TRUE != 1, PRED != 1),
    "false-negative-rate:1": 1 - sk.recall_score(TRUE == 1, PRED == 1),
    "coverage": 1,
}
OF_SCORES = {
    "roc-auc": sk.roc_auc_score(TRUE, SCORES, multi_class="ovr"),
    "weighted-roc-auc": sk.roc_auc_score(TRUE, SCORES, multi_class="ovr", average="weighted"),
    "average-precision:2": sk.average_precision_score(TRUE == 2, SCORES[:, 2]),
    **{f"{x}:2": oracle(x, TRUE == 2, SCORES[:, 2]) for x in operating_points.POINTS},
    "log-loss": sk.log_loss(TRUE, SCORES),
    "brier-score": sk.brier_score_loss(TRUE, SCORES),
    "top-2-accuracy": sk.top_k_accuracy_score(TRUE, SCORES, k=2),
    "calibration-error": np.abs(np.bincount(CLIPPED, SCORES.max(axis=1) - (TRUE == PRED))).sum()
    / 300,
}
OF_SETS = {
    "exact-match": sk.accuracy_score(*SETS),
    "hamming-loss": sk.hamming_loss(*SETS),
    "samples-f1": sk.f1_score(*SETS, average="samples", zero_division=0),
    "precision:3": sk.precision_score(*SETS, average=None)[3],
}


@pytest.mark.parametrize(
    ("empty", "columns", "expected"),
    [
        (Accumulator, (TRUE, PRED), OF_LABELS),
        (ScoreAccumulator, (TRUE, SCORES), OF_LABELS | OF_SCORES),
        (MultilabelAccumulator, SETS, OF_SETS),
    ],
)
def test_names_give_scikit_learns_figures_on_kinds_and_windows(empty, columns, expected):
    for target in (empty(), CountWindow(empty(), 300), TimeWindow(empty()), DecayWindow(empty())):
        found = target.update(*columns).metrics(*expected, prefix="val/")
        assert found == pytest.approx({f"val/{name}": value for name, value in expected.items()})
        assert {type(value) for value in found.values()} == {float}


def test_every_metric_has_an_oracle_above():
    tested = {registry.parse(name).metric for name in OF_LABELS | OF_SCORES | OF_SETS}
    assert registry.METRICS.keys() - tested <= {"slow-share"}


def test_without_names_each_kind_gives_its_usual_ones():
    usual = ["accuracy", "macro-precision", "macro-recall", "macro-f1"]
    assert list(Accumulator().metrics()) == list(MultilabelAccumulator().metrics()) == usual
    assert list(ScoreAccumulator().metrics()) == [*usual, "roc-auc", "log-loss"]
    assert np.isnan([*ScoreAccumulator().metrics().values()]).all()
    pair = PairedAccumulator().update(TRUE, PRED, TRUE)
    assert pair.metrics("accuracy") == {"a/accuracy": OF_LABELS["accuracy"], "b/accuracy": 1}


def test_a_class_is_named_as_it_is_written():
    acc = Accumulator(missing="skip").update(["a:b", "C", None, "C"], ["a:b", "a:b", "C", "C"])
    found = acc.metrics("recall:a:b", "RECALL:C", "recall:c", "coverage")
    np.testing.assert_equal([*found.values()], [1, 0.5, np.nan, 0.75])
    assert Accumulator().update([True], [True]).metrics("f1:True", "f1:1") == {
        "f1:True": 1,
        "f1:1": 1,
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("f1", "names no metric.*macro-"),
        ("macro-accuracy", "names no metric"),
        ("top-k-accuracy", "names no metric"),
        ("roc-auc", "has no roc-auc"),
        ("samples-f1", "has no samples-f1"),
        (["accuracy"], "an argument of its own"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(ValueError, match=message):
        Accumulator().update([1], [1]).metrics(name)


def test_intervals_and_gates_take_the_same_names(run, tmp_path):
    acc = Accumulator().update(TRUE, PRED)
    assert acc.interval("weighted-f1") == acc.interval("f1", "weighted")
    assert acc.interval("linear-kappa") == acc.interval("cohen_kappa", weights="linear")
    assert acc.interval("recall:1") == tuple(bound[1] for bound in acc.interval("recall", None))
    with pytest.raises(ValueError, match="takes no average"):
        acc.interval("weighted-f1", "micro")
    ScoreAccumulator().update(TRUE, SCORES).save(tmp_path / "state")
    run("merge state --fail-under macro-jaccard=0.5 --fail-under top-2-accuracy=0.9")
    run("merge state --fail-under selection-rate:1=0.9", code=1)
    assert "lower log-loss is better" in run("merge state --fail-under log-loss=0.3", code=2).err


@pytest.mark.parametrize("name", ["recall:9", "specificity:9", "f1:9", "f2:9"])
def test_a_class_that_never_occurred_is_nan_in_intervals_too(name):
    acc, pair = Accumulator().update(TRUE, PRED), PairedAccumulator().update(TRUE, PRED, TRUE)
    assert np.isnan(acc.interval(name).estimate)
    assert np.isnan(pair.difference(name)).all()
    assert np.isnan(difference(acc.copy().update([9], [9]), acc, name)).all()


def test_an_interval_says_which_metric_it_cannot_give():
    with pytest.raises(ValueError, match="as in roc_auc:CLASS"):
        ScoreAccumulator().update(TRUE, SCORES).interval("roc_auc", None)
    lone = ScoreAccumulator().update(TRUE == 1, SCORES[:, 1])
    assert lone.interval("roc_auc", None).estimate == lone.roc_auc(None)
    with pytest.raises(ValueError, match="has no kappa"):
        MultilabelAccumulator().update(*SETS).interval("cohen_kappa")


def test_a_new_kind_brings_its_own_metric():
    delays = kinds.CASES["toy"].empty()
    window = TimeWindow(delays).update(intent=["a", "b"], seconds=[0.5, 3.0])
    assert window.metrics("slow-share", "coverage") == {"slow-share": 0.5, "coverage": 1}
