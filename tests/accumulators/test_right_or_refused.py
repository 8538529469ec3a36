"""Input whose figure would be wrong is refused, its ways out work, and its neighbours pass."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    from_bytes,
    functional,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
@pytest.mark.parametrize("holder", [list, np.array, pd.Categorical])
def test_a_truth_that_no_column_stands_for_is_refused(kind, holder):
    with pytest.raises(ValueError, match=r"the label 3 at row 2.* 0 to 2.*labels="):
        kind().update(holder([1, 2, 3]), np.eye(3))
    assert kind([1, 2, 3]).update(holder([1, 2, 3]), np.eye(3)).metrics()["accuracy"] == 1
    assert kind().update(holder([0, 1]), np.eye(3)[:2]).metrics()["accuracy"] == 1


def test_a_label_that_was_seen_before_still_needs_a_column():
    true = np.array([1, 2, 3])
    with pytest.raises(ValueError, match="the label 3 at row 2"):
        Accumulator().update(np.arange(4), np.arange(4)).update(true, np.eye(3))


@pytest.mark.parametrize("n", [10, 9000])
@pytest.mark.parametrize("answered", [True, False])
def test_padding_beside_scores_is_refused_however_the_rows_are_counted(n, answered):
    true = np.arange(n) % 3
    scores = np.eye(3)[true]
    true[7], scores[7] = -100, 0.5 if answered else np.nan
    with pytest.raises(ValueError, match=r"the label -100 at row 7.*ignore_index"):
        Accumulator(missing="wrong").update(true, scores)
    with pytest.raises(ValueError, match="the label -100 at row 7"):
        PairedAccumulator(missing="wrong").update(true, true, scores)
    with pytest.raises(ValueError, match="the label -100"):
        Accumulator(missing="wrong").update(true[None], scores[None], class_axis=-1)
    assert Accumulator(ignore_index=-100).update(true, scores).accuracy() == 1
    masked = Accumulator(missing="wrong").update(true, scores, sample_weight=true >= 0)
    assert masked.accuracy() == 1


def test_log_loss_and_calibration_need_rows_that_add_up_to_1():
    true, scores = [0, 1, 2], np.full((3, 3), 0.99)
    acc = ScoreAccumulator().update(true, np.eye(3), group="fine").update(true, scores, group="off")
    for held in (acc, from_bytes(acc.to_bytes()), acc.empty() + acc):
        for read in (held.log_loss, held.calibration_error, held.calibration_curve):
            with pytest.raises(ValueError, match=r"3 rows do not.*divide each row by its sum"):
                read()
    with pytest.raises(ValueError, match="add up to 1"):
        acc.metrics("log-loss")
    assert np.isnan(acc.metrics()["log-loss"])
    assert acc.table()["value"].to_pylist()[-1] is None
    clustered = acc.empty().update(true * 20, np.tile(scores, (20, 1)), cluster=True)
    assert "ROC AUC" in str(clustered.report(zero_division=0, confidence=0.9))
    with pytest.raises(ValueError, match="add up to 1"):
        clustered.interval("calibration-error")
    assert np.isnan(acc.group_metrics()["log_loss"]).tolist() == [False, True]
    assert "Classification report" in acc.report(zero_division=0).to_html()
    assert acc.groups["fine"].log_loss() == pytest.approx(0)
    assert acc.groups["off"].roc_auc() == 0.5
    divided = ScoreAccumulator().update(true, scores / scores.sum(axis=1, keepdims=True))
    assert divided.log_loss() == pytest.approx(np.log(3))
    independent = ScoreAccumulator(multilabel=True).update(np.eye(3), scores)
    assert independent.log_loss() == pytest.approx(-np.log([0.99, 0.01, 0.01]).mean())


@pytest.mark.parametrize("width", [2, 3, 10])
def test_rounded_probabilities_add_up_well_enough(width):
    scores = np.random.default_rng(0).dirichlet(np.ones(width), 2000).round(2)
    acc = ScoreAccumulator().update(scores.argmax(axis=1), scores)
    assert acc.log_loss() == pytest.approx(-np.log(scores.max(axis=1)).mean())


def test_probabilities_given_as_logits_have_no_figures():
    true, logits = np.arange(9) % 3, np.random.default_rng(0).normal(size=(9, 3))
    shares = softmax(logits, axis=1)
    expected = pytest.approx(sk.log_loss(true, shares))
    for fine in (logits, log_softmax(logits, axis=1)):
        assert ScoreAccumulator(logits=True).update(true, fine).log_loss() == expected
    acc = ScoreAccumulator(logits=True)
    for event in zip(true, shares, strict=True):
        acc.update_one(*event)
    for read in (acc.log_loss, acc.roc_auc, acc.report, lambda: acc.metrics("brier-score")):
        with pytest.raises(ValueError, match="without logits=True"):
            read()
    assert ScoreAccumulator().update(true, shares).log_loss() == expected
    assert acc.update(true, logits).log_loss() > 0  # a later batch shows that they are logits
    assert ScoreAccumulator(logits=True).update(true, np.eye(3)[true]).roc_auc() == 1


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("lead", [0, 11, 40, 698, 5000])
def test_sure_logits_do_not_tie(lead, width):
    true, logits = np.array([0, 1, 0, 1, 1]), np.zeros((5, width))
    logits[:, 1] = lead + np.arange(5)
    acc = ScoreAccumulator(logits=True).update(true, logits)
    expected = pytest.approx(sk.roc_auc_score(true, logits[:, 1]))  # 0.833
    assert acc.metrics("roc-auc:0", "roc-auc:1") == {"roc-auc:0": expected, "roc-auc:1": expected}
    best = acc.best_threshold("f1", 1)
    reached = softmax(logits, axis=1)[:, 1] >= best - 1e-15
    assert acc.at_threshold(best, 1).f1("binary") == pytest.approx(sk.f1_score(true, reached))


@pytest.mark.parametrize(
    "true", [[[1, 0, -1], [0, 1, 0]], [[1, 0, -1]], [[1, -1], [0, 1]], [[2, 0, 0], [0, 1, 0]]]
)
def test_flags_with_a_mark_for_uncertain_are_no_class_names(true):
    pred = np.equal(true, 1)
    for given in (pred.astype(int).tolist(), true):
        with pytest.raises(ValueError, match=r"y_true has the value (-1|2) at row 0.*ignore_index"):
            MultilabelAccumulator().update(true, given)
    marked = ScoreAccumulator(
        multilabel=True, ignore_index=max(np.ravel(true), key=lambda x: x * (x - 1))
    )
    assert marked.update(true, pred * 1.0).metrics("micro-f1") == {"micro-f1": 1}
    sets = [set(row) for row in true]
    assert MultilabelAccumulator().update(sets, sets).accuracy() == 1


@pytest.mark.parametrize(
    "rows", [[[0, 2], [1, 2]], [[-1], [0, 1]], [["B-cell"], ["I-95"]], [["a", "b"], ["b", "a"]]]
)
def test_lists_of_distinct_labels_are_sets(rows):
    sets = [set(row) for row in rows]
    assert MultilabelAccumulator().update(rows, rows) == MultilabelAccumulator().update(sets, sets)


@pytest.mark.parametrize("tags", [["NOUN", "VERB", "NOUN"], [3, 0, 5, 3], ["B-PER", "O"]])
def test_lists_of_tags_are_no_sets(tags):
    with pytest.raises(ValueError, match="sequences of tags at row 0"):
        MultilabelAccumulator().update([tags], [tags[::-1]])
    assert MultilabelAccumulator().update([set(tags)], [set(tags)]).accuracy() == 1


@pytest.mark.parametrize("holder", [np.array, list, sparse.csr_array])
def test_scores_outside_0_to_1_are_refused_beside_a_probability_as_threshold(holder):
    true, logits = np.array([[1, 0], [0, 1]]), [[0.3, 0.0], [-1.0, 2.0]]
    with pytest.raises(ValueError, match=r"the value -1 at row 1.*threshold=0\..*scores >= 0\.5"):
        MultilabelAccumulator(threshold=0.5).update(true, holder(logits))
    assert MultilabelAccumulator(threshold=1.5).update(true, holder(logits)).recall("micro") == 0.5


def test_the_ways_out_for_logits_and_other_scales():
    true, logits = np.array([[1, 0], [0, 1]]), np.array([[0.3, -2], [-1, 0.6]])
    assert MultilabelAccumulator(threshold=0).update(true, logits).f1("micro") == 1
    assert MultilabelAccumulator(threshold=0.5).update(true, logits >= 0.5).recall("micro") == 0.5


def test_weighted_kappa_needs_the_order_of_text_labels():
    grades = ["low", "medium", "high"]
    true, pred = [*grades, "high"], ["low", "high", "medium", "high"]
    acc = Accumulator().update(true, pred)
    for read in (
        lambda: acc.cohen_kappa("quadratic"),
        lambda: acc.metrics("linear-kappa"),
        lambda: acc.table("linear-kappa"),
        lambda: acc.interval("cohen_kappa", weights="linear"),
        lambda: PairedAccumulator().update(true, pred, true).difference("quadratic-kappa"),
    ):
        with pytest.raises(ValueError, match="Give their real order with labels="):
            read()
    assert acc.cohen_kappa() == pytest.approx(sk.cohen_kappa_score(true, pred))
    assert Accumulator(grades).update(true, pred).cohen_kappa("linear") == pytest.approx(
        sk.cohen_kappa_score(true, pred, labels=grades, weights="linear")
    )
    with pytest.warns(UserWarning, match="alphabetical order"):
        kappa = functional.cohen_kappa_score(true, pred, weights="linear")
    assert kappa == pytest.approx(sk.cohen_kappa_score(true, pred, weights="linear"))


@pytest.mark.parametrize("true", [[1, 2, 3, 3], ["no", "yes", "yes", "no"]])
def test_numbers_and_two_classes_need_no_declared_order(true):
    pred = [*true[:3], true[1]]
    assert Accumulator().update(true, pred).cohen_kappa("linear") == pytest.approx(
        sk.cohen_kappa_score(true, pred, weights="linear")
    )
