"""What the names of score columns tell is followed or refused, however the rows come in."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from streammetrics import (
    Accumulator,
    DelayedTruth,
    EstimateAccumulator,
    ScoreAccumulator,
    evaluate,
    load,
)

MOODS = ["negative", "neutral", "positive"]
MAIL = ["ham", "spam"]


def sample(classes, columns):
    """Return rows whose `columns` hold the scores of `classes` in turn, and their right figure."""
    rng = np.random.default_rng(0)
    codes = np.arange(60) % len(classes)
    scores = rng.random((60, len(classes))) + 0.5 * np.eye(len(classes))[codes]
    scores /= scores.sum(axis=1, keepdims=True)
    rows = pd.DataFrame(scores, columns=columns).assign(y_true=np.array(classes)[codes])
    return rows, pytest.approx(log_loss(codes, scores))


@pytest.fixture
def command(run):
    def count(rows, columns, flags=""):
        rows.to_csv("rows.csv", index=False)
        run(f"report rows.csv --score '{','.join(map(str, columns))}' {flags} --save state.json")
        return load("state.json")

    return count


@pytest.fixture(params=["update", "evaluate", "command"])
def count(request, command):
    """Count in one of the three ways. A refusal by the command fails the assertion in `run`."""

    def count(rows, columns, labels=None, pos_label=None):
        acc = ScoreAccumulator(labels, pos_label=pos_label)
        if request.param == "update":
            return acc.update(rows.y_true, rows[columns])
        if request.param == "evaluate":
            return evaluate(rows, y_pred=columns, into=acc)
        flags = f"--labels={','.join(map(str, labels))}" if labels else ""
        return command(
            rows, columns, flags + f" --pos-label '{pos_label}'" * (pos_label is not None)
        )

    return count


def refused(words):
    return pytest.raises((ValueError, AssertionError), match=words)


@pytest.mark.parametrize(
    ("classes", "columns", "relabel", "labels"),
    [
        (MAIL, ["p_ham", "p_spam"], {"ham": 0, "spam": 1}, [0, 1]),
        (MAIL, ["P(Ham)", "P(Spam)"], {"y_true:ham": 0, "y_true:spam": 1}, [0, 1]),
        (MAIL, ["p_ham", "p_spam"], {"ham": "ok"}, ["ok", "spam"]),
        (["<50K", ">50K"], ["p_<50K", "p_>50K"], {"<50K": 0, ">50K": 1}, [0, 1]),
        (MAIL, ["p0", "p1"], {"ham": 0, "spam": 1}, [0, 1]),
        (MOODS, ["neg", "neu", "pos"], dict(zip(MOODS, range(3), strict=True)), [0, 1, 2]),
        ([1, 2], ["p1", "p2"], {1: 0, 2: 1}, [0, 1]),
        ([1, 2], ["p0", "p1"], {1: 0, 2: 1}, [0, 1]),
        ([1, 0], ["p0", "p1"], {"y_true:0": 1, "y_true:1": 0}, [0, 1]),
    ],
)
def test_the_classes_of_columns_are_relabeled(command, classes, columns, relabel, labels):
    rows, loss = sample(classes, columns)
    flag = "--relabel " + ",".join(f"{old}={new}" for old, new in relabel.items())
    for flags in (flag, f"{flag} --labels {','.join(map(str, labels))}"):
        assert command(rows, columns[::-1], flags).log_loss() == loss
    acc = evaluate(rows, y_pred=columns[::-1], relabel=relabel, into=ScoreAccumulator(labels))
    assert acc.log_loss() == loss


def test_columns_are_relabeled_where_the_truth_is_apart_or_absent():
    rows, loss = sample(MAIL, ["p_ham", "p_spam"])
    rows = pd.concat([rows] * 20, ignore_index=True).reset_index()
    options = {"y_pred": ["p_spam", "p_ham"], "relabel": {"ham": 0, "spam": 1}}
    scores, truth = rows.drop(columns="y_true"), rows[["index", "y_true"]]
    reference = evaluate(scores, truth=truth, id="index", into=ScoreAccumulator(), **options)
    assert reference.log_loss() == loss
    estimate = evaluate(scores[:1], into=EstimateAccumulator(reference), **options)
    assert estimate == EstimateAccumulator(reference).update(scores.to_numpy()[:1, 1:])


def test_compare_relabels_the_classes_of_columns(run):
    rows, _ = sample(MAIL, ["p_ham", "p_spam"])
    rows.assign(q_ham=0.5, q_spam=0.5).to_csv("rows.csv", index=False)
    flags = "--score p_spam,p_ham --against q_spam,q_ham --relabel ham=0,spam=1"
    area = roc_auc_score(rows.y_true == "spam", rows.p_spam)
    assert f"{area:.4f}" in run(f"compare rows.csv {flags}").out


def test_positions_are_not_relabeled(command):
    rows, loss = sample([1, 2], ["p0", "p1"])
    assert command(rows, ["p0", "p1"], "--relabel 1=a,2=b --labels a,b").log_loss() == loss


@pytest.mark.parametrize(("relabel", "words"), [("0=1,1=0", "y_true:0"), ("2=1", "Add up")])
def test_swapping_or_joining_the_classes_of_columns_is_refused(command, relabel, words):
    rows, _ = sample([0, 1, 2], ["p0", "p1", "p2"])
    with refused(words):
        command(rows, ["p0", "p1", "p2"], f"--relabel {relabel}")


def test_one_column_is_relabeled_too(command):
    rows, loss = sample(MAIL, ["p_ham", "p_spam"])
    with refused("p_ham .class 0.*--pos-label"):
        command(rows, ["p_ham"], "--relabel ham=0,spam=1")
    assert command(rows, ["p_ham"], "--relabel ham=0,spam=1 --pos-label 0").log_loss() == loss
    assert command(rows, ["p_spam"], "--relabel ham=0,spam=1").log_loss() == loss


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        (MOODS, ["neg", "neu", "pos"]),
        (["neg", "neu", "pos"], ["p_Negative", "p_Neutral", "p_Positive"]),
        (["benign", "malignant"], ["p_B", "p_M"]),
        (["cat", "cattle"], ["prob_cat", "p_cattle"]),
    ],
)
def test_abbreviations_are_matched(count, labels, columns):
    rows, loss = sample(labels, columns)
    assert count(rows, columns[::-1], labels).log_loss() == loss


@pytest.mark.parametrize(
    ("labels", "columns", "pos_label"),
    [
        ([1, 2, 3], ["p0", "p1", "p2"], None),
        ([1, 2, 3], [0, 1, 2], None),
        ([0, 1, 2], ["p1", "p2", "p3"], None),
        (MOODS, ["P(0)", "P(1)", "P(2)"], None),
        (MOODS, ["neg", "mid", "pos"], None),
        ([0, 1], ["p_neg", "p_pos"], None),
        ([0, 1], ["p_pos", "p_neg"], 0),
        ([-1, 1], ["no", "yes"], None),
        (MAIL, ["p_neg", "p_pos"], "spam"),
    ],
)
def test_names_that_speak_against_their_positions_are_refused(count, labels, columns, pos_label):
    rows, loss = sample(labels, columns)
    with refused("after its class"):
        count(rows, columns[::-1], labels, pos_label)
    assert count(rows, columns, labels, pos_label).log_loss() == loss


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
def test_the_default_classes_have_a_positive_one(kind):
    scores = pd.DataFrame({"p_pos": [0.1, 0.9], "p_neg": [0.9, 0.1]})
    with pytest.raises(ValueError, match="reorder them"):
        kind().update([0, 1], scores)
    with pytest.raises(ValueError, match="reorder them"):
        kind().update_one(0, scores.iloc[0])
    with pytest.raises(ValueError, match="reorder them"):
        DelayedTruth(kind(), "1h").add_predictions([1, 2], scores)
    for acc in (
        kind().update([0, 1], scores[["p_neg", "p_pos"]]).update([0, 1], scores),
        kind({0: "positive", 1: "negative"}).update([1, 0], scores),
    ):
        assert acc.metrics("accuracy") == {"accuracy": 1}


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        (["banana", "apple"], ["s_a", "s_b"]),
        (["yes", "no"], ["x", "y"]),
        (["yes", "no"], ["p0", "p1"]),
        (["positive", "neutral", "negative"], ["p0", "p1", "p2"]),
        (MAIL, ["unit_17", "unit_5"]),
    ],
)
def test_names_that_tell_nothing_go_by_position(count, labels, columns):
    rows, loss = sample(labels, columns)
    assert count(rows, columns, labels).log_loss() == loss


@pytest.mark.parametrize("columns", [["positive", "negative"], ["tag2", "tag1"]])
def test_the_columns_of_a_multilabel_truth_may_have_any_order(columns):
    truth = pd.DataFrame([[1, 0], [0, 1]], columns=columns)
    assert ScoreAccumulator(multilabel=True).update(truth, truth * 0.9).roc_auc() == 1


@pytest.mark.parametrize(
    ("classes", "columns", "pos_label"),
    [
        ([0, 1], ["0", "1"], None),
        ([0, 1], ["False", "True"], None),
        ([0, 1], ["p_no", "p_yes"], None),
        ([0, 1], ["target_0_PREDICTION", "model_0"], None),
        (MAIL, ["p_ham", "p_spam"], "spam"),
        (MAIL, ["Ham", "y_score"], "spam"),
        (MAIL, ["ham_prob", "p_not_ham"], "spam"),
        (["spam", "not spam"], ["p_spam", "p_not_spam"], "not spam"),
        (["negative", "positive"], ["p_neg", "p_pos"], "positive"),
    ],
)
def test_one_column_named_after_the_other_class_is_refused(count, classes, columns, pos_label):
    rows, loss = sample(classes, columns)
    with refused("Set (--)?pos.label"):
        count(rows, columns[:1], None, pos_label)
    assert count(rows, columns[:1], None, classes[0]).log_loss() == loss
    assert count(rows, columns[1:], None, pos_label).log_loss() == loss


def test_a_series_is_not_named_by_its_number_nor_a_column_by_its_position(command):
    true, scores = [0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]
    for given in (pd.Series(scores), pd.DataFrame(scores)[0], pd.DataFrame(scores)):
        assert ScoreAccumulator().update(true, given).roc_auc() == roc_auc_score(true, scores)
    assert command(pd.DataFrame({"y_true": true, "s": scores}), [-1]).roc_auc() == 0.75
    with pytest.raises(ValueError, match="named 'False'"):
        ScoreAccumulator().update(true, pd.Series(scores, name=False))


@pytest.mark.parametrize(
    ("labels", "form"),
    [
        (["Iris-setosa", "Iris-versicolor", "Iris-virginica"], "p_{}"),
        (["Class_1", "Class_2", "Class_3"], "{}"),
    ],
)
def test_classes_that_the_names_do_not_give_are_asked_for(count, labels, form):
    rows, loss = sample(labels, columns := [form.format(label) for label in labels])
    with refused("The columns .* were taken for the classes.*labels|list them with labels"):
        count(rows, columns[::-1])
    assert count(rows, columns[::-1], labels).log_loss() == loss
