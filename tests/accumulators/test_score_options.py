"""Multilabel scores, thresholds, counts without curves, and IoU, held to scikit-learn."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator

RANDOM = np.random.default_rng(0)
FLAGS = RANDOM.random((600, 4)) < [0.1, 0.3, 0.5, 0.8]
LOGITS = (RANDOM.normal(size=FLAGS.shape) + 2 * FLAGS - 1).round(1)
TRUE, WEIGHTS = RANDOM.integers(0, 4, 600), RANDOM.random(600)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("logits", [False, True])
def test_multilabel_rankings(average, weights, logits):
    scores, options = (
        LOGITS if logits else expit(LOGITS),
        {"average": average, "sample_weight": weights},
    )
    acc = ScoreAccumulator(multilabel=True, logits=logits).update(
        FLAGS, scores, sample_weight=weights
    )
    assert acc.roc_auc(average) == pytest.approx(sk.roc_auc_score(FLAGS, scores, **options))
    expected = sk.average_precision_score(FLAGS, scores, **options)
    assert acc.average_precision(average) == pytest.approx(expected)


def test_multilabel_losses_and_decisions():
    names, chances = np.array([*"wxyz"]), expit(LOGITS)
    acc = ScoreAccumulator(names, multilabel=True).update(
        [set(names[row]) for row in FLAGS], chances
    )
    assert acc.log_loss() == pytest.approx(sk.log_loss(FLAGS.ravel(), chances.ravel()))
    assert acc.brier_score() == pytest.approx(sk.brier_score_loss(FLAGS.ravel(), chances.ravel()))
    sets = MultilabelAccumulator(names).update(FLAGS, chances > 0.5)
    wanted = "samples-f1", "exact-match", "hamming-loss", "recall:y"
    assert acc.metrics(*wanted) == sets.metrics(*wanted)
    assert acc.report().to_dict() == sets.report().to_dict()
    assert acc.metrics("roc-auc:x")["roc-auc:x"] == pytest.approx(
        sk.roc_auc_score(FLAGS[:, 1], LOGITS[:, 1])
    )


def test_a_multilabel_truth_may_be_ignored_label_by_label():
    true = np.where(RANDOM.random(FLAGS.shape) < 0.4, -1, FLAGS)
    acc = ScoreAccumulator(multilabel=True, logits=True, ignore_index=-1).update(
        true.tolist(), np.where(true < 0, np.nan, LOGITS)
    )
    known = true >= 0
    expected = [
        sk.roc_auc_score(t[k], s[k]) for t, s, k in zip(true.T, LOGITS.T, known.T, strict=True)
    ]
    assert acc.roc_auc(None) == pytest.approx(expected)
    assert acc.n_samples == known.any(axis=1).sum()
    assert acc.metrics("micro-f1")["micro-f1"] == pytest.approx(
        sk.f1_score(true[known], LOGITS[known] > 0)
    )
    assert "hamming_loss" not in acc.report().to_json()
    with pytest.raises(ValueError, match="has no hamming-loss"):
        acc.metrics("hamming-loss")


@pytest.mark.parametrize("max_bins", [16384, 64])
def test_the_micro_average_of_classes(max_bins):
    chances = softmax(LOGITS + np.eye(4)[TRUE], axis=1)
    acc = ScoreAccumulator(max_bins=max_bins).update(TRUE, chances, group=TRUE % 2)
    expected = sk.roc_auc_score(TRUE, chances, multi_class="ovr", average="micro")
    low, high = acc.roc_auc_bounds("micro")
    assert low - 1e-12 <= expected <= high + 1e-12
    assert high - low < (1e-9 if max_bins > 64 else 0.1)


def test_a_class_that_is_ignored_is_left_out_of_averages():
    chances, kept = softmax(LOGITS, axis=1), TRUE != 0
    acc = ScoreAccumulator(ignore_index=0).update(TRUE, chances)
    areas = [sk.roc_auc_score(TRUE[kept] == c, chances[kept, c]) for c in (1, 2, 3)]
    assert acc.roc_auc() == pytest.approx(np.mean(areas))
    assert acc.metrics("macro-f1") == Accumulator(ignore_index=0).update(TRUE, chances).metrics(
        "macro-f1"
    )
    assert json.loads(acc.report().to_json())["roc_auc"] == pytest.approx(np.mean(areas))


@pytest.mark.parametrize("least", [0.5, 0.9, 0.97, 1])
def test_the_best_threshold_under_a_constraint(least):
    true, scores = FLAGS[:, 2], expit(LOGITS[:, 2])
    acc = ScoreAccumulator().update(true, scores)
    precision, recall, cuts = sk.precision_recall_curve(true, scores)
    allowed = precision[:-1] >= least
    best = max(zip(recall[:-1][allowed], cuts[allowed], strict=True))[1]
    assert acc.best_threshold("recall", at_least={"precision": least}) == best


def test_a_constraint_that_no_threshold_meets_gives_nan():
    acc = ScoreAccumulator().update([1, 0, 1], [0.1, 0.9, 0.5])
    assert math.isnan(acc.best_threshold("recall", at_least={"precision": 0.9}))
    for wrong in ({"precision": 90}, {"precission": 0.9}, 0.9):
        with pytest.raises(ValueError, match=r"at_least|metric must be"):
            acc.best_threshold("recall", at_least=wrong)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_threshold_is_exact_however_coarse_the_bins(dtype):
    true, scores = FLAGS[:, 1], expit(LOGITS[:, 1]).round(2).astype(dtype)
    scores[:9] = 0.7
    blank = ScoreAccumulator(max_bins=4, threshold=0.7)
    acc = blank.empty().update(true, scores)
    assert acc.report().to_dict() == sk.classification_report(
        true, scores >= dtype(0.7), output_dict=True
    )
    for pair in zip(true, scores, strict=True):
        blank.update_one(*pair)
    assert blank == acc


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_without_curves_losses_and_ranks_stay_exact(width, dtype):
    true, logits = (
        RANDOM.integers(0, width, 500),
        RANDOM.normal(size=(500, width)).round(1).astype(dtype),
    )
    acc, labels = ScoreAccumulator(logits=True, max_bins=0).update(true, logits), range(width)
    chances = softmax(logits.astype(float), axis=1)
    assert acc.top_k_accuracy(2) == sk.top_k_accuracy_score(true, logits, k=2, labels=labels)
    assert acc.log_loss() == pytest.approx(sk.log_loss(true, chances, labels=labels), rel=1e-12)
    assert acc.brier_score() == pytest.approx(
        sk.brier_score_loss(true, chances, labels=labels), rel=1e-12
    )
    assert "roc-auc" not in acc.metrics()
    assert "Log loss" in acc.report(zero_division=0).to_html()
    for call in (acc.roc_auc, lambda: acc.at_threshold(0.5, 0), lambda: acc.metrics("roc-auc")):
        with pytest.raises(ValueError, match="max_bins=0"):
            call()


@pytest.mark.parametrize(
    ("options", "true", "scores", "message"),
    [
        ({}, FLAGS, expit(LOGITS), "multilabel=True"),
        ({"multilabel": True}, TRUE, expit(LOGITS), "one value per row"),
        ({"multilabel": True}, FLAGS, expit(LOGITS[:, 0]), "a column for each label"),
        ({"multilabel": True}, FLAGS, expit(LOGITS[:, :3]), "3 columns for 4 labels"),
        ({"multilabel": True}, FLAGS, LOGITS, "logits=True"),
        ({"multilabel": True}, [{0}, {1, 7}], np.eye(2), "the label 7 at row 1"),
        ({"threshold": 0.3}, TRUE, softmax(LOGITS, axis=1), "needs one column"),
        ({"threshold": 30}, [], [], "no threshold"),
        ({"multilabel": True, "ignore_index": 0}, [], [], "another number"),
    ],
)
def test_wrong_calls_are_explained(options, true, scores, message):
    with pytest.raises(ValueError, match=message):
        ScoreAccumulator(**options).update(true, scores)


def test_new_options_do_not_merge_with_their_absence():
    for options in ({"multilabel": True}, {"threshold": 0.2}, {"ignore_index": 9}):
        for a, b in ((options, {}), ({}, options)):
            with pytest.raises(ValueError, match=f"Cannot merge {next(iter(options))}="):
                ScoreAccumulator(**a).merge(ScoreAccumulator(**b))


def test_the_command_judges_a_threshold_and_multilabel_scores(run, tmp_path):
    chances = expit(LOGITS)
    table = pd.DataFrame(FLAGS.astype(int), columns=[*"abcd"])
    table[[f"p_{name}" for name in "abcd"]] = chances
    table.to_csv(tmp_path / "wide.csv", index=False)
    lists = {"y_true": [[*np.array([*"abcd"])[row]] for row in FLAGS], "p": chances.tolist()}
    pd.DataFrame(lists).to_parquet(tmp_path / "lists.parquet")

    def figures(flags):
        return json.loads(run(f"report {flags} --threshold 0.3 --format json").out)

    found = figures("wide.csv --true b --score p_b")
    assert found["classes"][1]["f1"] == pytest.approx(
        sk.f1_score(FLAGS[:, 1], chances[:, 1] >= 0.3)
    )
    assert found["threshold"] == 0.3
    found = figures("wide.csv --task multilabel --true a,b,c,d --score p_a,p_b,p_c,p_d")
    assert found["roc_auc"] == pytest.approx(sk.roc_auc_score(FLAGS, chances))
    assert found["averages"]["micro"]["f1"] == pytest.approx(
        sk.f1_score(FLAGS, chances >= 0.3, average="micro")
    )
    assert figures("lists.parquet --task multilabel --score p --labels a,b,c,d") == found
    assert figures("wide.csv --task multilabel --true a,b,c,d --score p_d,p_b,p_c,p_a") == found
    assert "0.3 or more" in run("report wide.csv --true b --score p_b --threshold 0.3").out
    assert "needs --score" in run("report wide.csv --true a --pred b --threshold 0.3", 2).err


def test_iou_is_in_every_format_gate_and_group(run, tmp_path):
    pred, keys = np.where(WEIGHTS < 0.7, TRUE, LOGITS.argmax(axis=1)), np.arange(600) % 2
    acc, expected = (
        Accumulator().update(TRUE, pred, group=keys),
        sk.jaccard_score(TRUE, pred, average=None),
    )
    report = acc.report(iou=True, confidence=0.9)
    tree = json.loads(report.to_json())
    assert [row["jaccard"] for row in tree["classes"]] == pytest.approx(expected)
    assert tree["averages"]["macro"]["jaccard_low"] < expected.mean()
    by_group = [sk.jaccard_score(TRUE[keys == k], pred[keys == k], average="macro") for k in (0, 1)]
    assert acc.group_metrics(iou=True)["jaccard"] == pytest.approx(by_group)
    assert [row["jaccard"] for row in tree["groups"]] == pytest.approx(by_group)
    assert (
        report.to_dict()["0"]["iou"] == report.to_pandas()["iou"]["0"] == pytest.approx(expected[0])
    )
    for text in (str(report), report.to_markdown(), report.to_html()):
        assert f"{expected[0]:.2f}" in text
        assert "Dice" in text
    named = acc.metrics("macro-iou", "dice:1")
    assert list(named.values()) == pytest.approx([expected.mean(), acc.f1()[1]])
    acc.save(tmp_path / "state")
    printed = run("merge state --iou --fail-under macro-iou=0.9", 1)
    assert ("iou" in printed.out, f"macro-iou is {expected.mean():.6g}" in printed.err) == (
        True,
        True,
    )
