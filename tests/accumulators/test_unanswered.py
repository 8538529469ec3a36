"""With missing="wrong", no answer is one more wrong label that is no class."""

import json

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics import Accumulator, PairedAccumulator

RANDOM = np.random.default_rng(0)
TRUE, OTHER = RANDOM.choice([*"abc"], (2, 3000))
PRED = np.where(RANDOM.random(3000) < 0.6, TRUE, OTHER).astype(object)
PRED[RANDOM.random(3000) < 0.2] = None
FILLED = np.array([value or "?" for value in PRED])


@pytest.mark.parametrize("weights", [None, RANDOM.random(3000)])
def test_figures_equal_those_with_a_wrong_label_that_is_left_out(weights):
    acc = Accumulator(missing="wrong").update(TRUE, PRED, sample_weight=weights, group=OTHER)
    options = {"sample_weight": weights}
    assert (acc.labels, acc.n_samples, acc.n_skipped) == ([*"abc"], 3000, 0)
    assert acc.metrics("accuracy", "macro-f1", "mcc", "kappa", "coverage") == pytest.approx(
        {
            "accuracy": sk.accuracy_score(TRUE, FILLED, **options),
            "macro-f1": sk.f1_score(TRUE, FILLED, labels=[*"abc"], average="macro", **options),
            "mcc": sk.matthews_corrcoef(TRUE, FILLED, **options),
            "kappa": sk.cohen_kappa_score(TRUE, FILLED, **options),
            "coverage": np.mean(FILLED != "?"),
        }
    )
    assert acc.confusion_matrix() == pytest.approx(
        sk.confusion_matrix(TRUE, FILLED, labels=[*"abc"], **options)
    )
    marked = Accumulator(ignore_index="?").update(TRUE, FILLED, group=OTHER, **options)
    tree, expected = (json.loads(x.report().to_json()) for x in (acc, marked))
    assert tree.pop("n_unanswered") == np.sum(FILLED == "?")
    for table in ("classes", "groups"):
        assert tree[table] == [pytest.approx(row) for row in expected[table]]
    assert "no prediction, which count as wrong" in str(acc.report())


def test_intervals_pairs_and_alarms_see_the_misses():
    pair = PairedAccumulator(missing="wrong").update(TRUE, PRED, PRED[::-1])
    marked = PairedAccumulator(ignore_index="?").update(TRUE, FILLED, FILLED[::-1])
    assert pair.a == Accumulator(missing="wrong").update(TRUE, PRED)
    assert pair.b == Accumulator(missing="wrong").update(TRUE, PRED[::-1])
    assert pair.difference("macro-f1") == marked.difference("macro-f1")
    assert pair.a.interval("accuracy") == marked.a.interval("accuracy")
    assert pair.mcnemar() == marked.mcnemar()
    alarm = sm.DropAlarm(Accumulator(missing="wrong").update(TRUE, TRUE))
    assert alarm.update(["a"] * 200, [None] * 200)


def test_a_model_that_never_answers_scores_zero():
    acc = Accumulator(missing="wrong", ignore_index=9).update([0, 1, 9], [None, None, None])
    assert acc.update_one(1, None).metrics("accuracy", "coverage") == {"accuracy": 0, "coverage": 0}
    assert acc.support().tolist() == [1, 2]


def test_only_a_predicted_label_may_be_missing():
    with pytest.raises(ValueError, match=r"y_true has a missing value at row 1\. Only a missing"):
        Accumulator(missing="wrong").update([1, None], [None, 1])
    with pytest.raises(ValueError, match="y_true has the new value 7 at row 2"):
        Accumulator(num_classes=2, missing="wrong").update([1, 0, 7], [1, None, None])
    for kind in (sm.ScoreAccumulator, sm.MultilabelAccumulator, sm.SpanAccumulator):
        with pytest.raises(ValueError, match="needs one predicted label"):
            kind(missing="wrong")


@pytest.mark.parametrize("times", [1, 2000])
@pytest.mark.parametrize(
    ("labels", "odd"),
    [(["pos", "neg"], ["unsure", "mixed"]), ([1, 0], [7, -1]), ([1, 0], ["?", 2])],
)
def test_with_declared_labels_any_other_answer_is_a_miss(labels, odd, times):
    pos, neg = labels
    true, pred = [pos] * 4 + [neg] * 4, [pos] * 3 + odd + [neg] * 3
    many = [np.array(x * times, object if "?" in odd else None) for x in (true, pred)]
    acc = Accumulator(labels, missing="wrong").update(*many)
    assert acc.labels == labels
    assert acc.metrics("accuracy", "macro-f1", "coverage") == pytest.approx(
        {"accuracy": 0.75, "macro-f1": 6 / 7, "coverage": 0.75}
    )
    events = acc.empty()
    for event in zip(true, pred, strict=True):
        events.update_one(*event)
    assert events == acc.empty().update(true, pred)
    assert PairedAccumulator(labels, missing="wrong").update(true, true, pred).b == events


def test_without_declared_labels_another_answer_is_a_class():
    assert Accumulator(missing="wrong").update(["a"], ["unsure"]).labels == ["a", "unsure"]
