"""A threshold for each label of multilabel data."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as sk

from streammetrics import (
    DelayedTruth,
    MultilabelAccumulator,
    ScoreAccumulator,
    Slices,
    from_bytes,
    load,
)

LABELS, CUTS = ["news", "arts", "sport"], [0.3, 0.7, 0.55]
BY_NAME = {"sport": 0.55, "news": 0.3, "arts": 0.7}
TRUE = np.random.default_rng(0).random((300, 3)) < 0.4
SCORES = (0.3 * TRUE + 0.7 * np.random.default_rng(1).random(TRUE.shape)).round(2)  # with ties
WANTED = sk.multilabel_confusion_matrix(TRUE, SCORES >= CUTS)


def of_scores(*labels, **options):
    return ScoreAccumulator(*labels, multilabel=True, **options)


each_kind = pytest.mark.parametrize("kind", [MultilabelAccumulator, of_scores])


def assert_right(acc):
    table = acc.table("f1", by="class")["value"].to_pylist()
    assert table == pytest.approx(sk.f1_score(TRUE, SCORES >= CUTS, average=None))
    wanted = sk.f1_score(TRUE, SCORES >= CUTS, average="samples", zero_division=0)
    assert acc.metrics("samples-f1")["samples-f1"] == pytest.approx(wanted)


@each_kind
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_batches_and_events_equal_scikit_learn(kind, dtype):
    scores, events, batches = SCORES.astype(dtype), kind(threshold=CUTS), kind(threshold=CUTS)
    for start in range(0, 300, 20):
        batches.update(TRUE[start : start + 20], scores[start : start + 20])
    for true, row in zip(TRUE, scores, strict=True):
        events.update_one(true, row)
    assert_right(batches)
    assert_right(events)


@each_kind
@pytest.mark.parametrize("cuts", [np.array(CUTS), BY_NAME, pd.Series(BY_NAME), pd.Series(CUTS)])
def test_thresholds_follow_their_labels(kind, cuts):
    frame = pd.DataFrame(SCORES, columns=LABELS)[["sport", "news", "arts"]]
    acc = kind(LABELS, threshold=cuts).update(TRUE, frame)
    assert_right(acc)
    assert from_bytes(acc.to_bytes()) == acc == kind(LABELS, threshold=CUTS).update(TRUE, SCORES)
    assert_right(acc.relabel({"arts": "zoo"}).empty().update(TRUE, SCORES))
    with pytest.raises(ValueError, match="Cannot merge threshold"):
        acc.merge(kind(LABELS, threshold=CUTS[::-1]))


def test_sparse_scores_logits_slices_and_lists():
    kept = sparse.csr_matrix(np.where(SCORES > 0.2, SCORES, 0))
    acc = MultilabelAccumulator(threshold=CUTS).update(sparse.csr_matrix(TRUE), kept)
    assert acc.confusion_matrix().tolist() == WANTED.tolist()
    assert_right(MultilabelAccumulator(threshold=CUTS).update(TRUE, SCORES.tolist()))
    shifted = np.subtract(CUTS, 0.5)
    assert_right(MultilabelAccumulator(threshold=shifted).update(TRUE, SCORES - 0.5))
    assert_right(of_scores(threshold=shifted, logits=True).update(TRUE, SCORES - 0.5))
    slices = Slices(of_scores(threshold=CUTS)).update(TRUE, SCORES, group={"x": TRUE[:, 0]})
    assert_right(from_bytes(slices.to_bytes()).total)


@pytest.mark.full
def test_tensors_equal_torchmetrics(needs):
    needs(module="torchmetrics")
    import torch
    from torchmetrics.functional.classification import binary_f1_score

    true, scores = torch.tensor(TRUE), torch.tensor(SCORES, dtype=torch.float32)
    acc = MultilabelAccumulator(threshold=torch.tensor(CUTS)).update(true, scores)
    # torchmetrics predicts a label only above its threshold.
    wanted = [binary_f1_score(scores[:, n], true[:, n], x - 1e-4) for n, x in enumerate(CUTS)]
    assert acc.f1() == pytest.approx(list(map(float, wanted)))


@each_kind
def test_reports_state_each_threshold(kind):
    report = kind(LABELS, threshold=CUTS).update(TRUE, SCORES).report(zero_division=0)
    report = pickle.loads(pickle.dumps(report))
    assert json.loads(report.to_json())["threshold:arts"] == 0.7
    assert "0.55 for" in report.to_html()
    assert "0.55 for" in report.to_markdown()
    assert "the default" not in report.to_html()


@each_kind
@pytest.mark.parametrize(
    ("labels", "cuts", "message"),
    [
        (LABELS, [0.5, 0.5], "2 values for 3 labels"),
        (None, [0.5, 0.5], "3 columns"),
        (None, [0.5], "3 columns"),
        (None, [], "0 values"),
        (None, BY_NAME, "each column stands for"),
        (LABELS, {"news": 0.5}, "lacks"),
        (LABELS, BY_NAME | {"art": 0.5}, "none of the labels"),
        (None, [0.5, np.nan, 0.5], "must be a number"),
    ],
)
def test_thresholds_that_do_not_fit_are_refused(kind, labels, cuts, message):
    with pytest.raises(ValueError, match=message):
        kind(labels, threshold=cuts).update(TRUE, SCORES)


def test_thresholds_on_another_scale_are_refused():
    with pytest.raises(ValueError, match="multilabel=True"):
        ScoreAccumulator(threshold=CUTS)
    with pytest.raises(ValueError, match="no threshold for these scores"):
        of_scores(threshold=[0.5, 2])
    with pytest.raises(ValueError, match="is a probability"):
        MultilabelAccumulator(threshold=CUTS).update(TRUE, SCORES * 10)


def test_the_command_takes_them_by_position_by_name_and_from_a_config(run, tmp_path):
    columns = [*LABELS, *(f"p_{label}" for label in LABELS)]
    pd.DataFrame(np.hstack([TRUE, SCORES]), columns=columns).to_csv(tmp_path / "a.csv")
    (tmp_path / "list.toml").write_text(f"threshold = {CUTS}")
    (tmp_path / "table.toml").write_text("threshold = {sport = 0.55, news = 0.3, arts = 0.7}")
    line = "report a.csv --task multilabel --true news,arts,sport"
    scores = "p_news,p_arts,p_sport"
    for flags in (
        f"--pred {scores} --threshold 0.3,0.7,0.55",
        f"--score {scores} --config list.toml",
        f"--score {scores} --config table.toml",
        "--score p_sport,p_news,p_arts --threshold sport=0.55,news=0.3,arts=0.7",
    ):
        run(f"{line} {flags} --save a.state")
        assert_right(load(tmp_path / "a.state"))
    line += f" --score {scores}"
    assert "threshold:arts" in run(f"{line} --threshold 0.3,0.7,0.55 --format csv").out
    assert "0.3, 0.7, 0.55" in run(f"{line} --baseline a.state", 2).err
    assert "--threshold takes" in run(f"{line} --threshold 0.3,arts=0.7", 2).err
    assert "multilabel" in run("report a.csv --true news --score p_news --threshold 0.3,0.4", 2).err


@pytest.mark.parametrize("threshold", [0, 2, 0.5, [0, 0.5, 1]])
@pytest.mark.parametrize("hold", [np.array, lambda rows: np.array(rows, bool), list])
def test_indicators_that_wait_for_their_truth_are_not_taken_for_scores(threshold, hold):
    rows = [[0, 1, 0], [1, 0, 1]]
    delayed = DelayedTruth(MultilabelAccumulator(threshold=threshold))
    delayed.add_predictions([1, 2], hold(rows)).add_truth([1, 2], np.array(rows))
    assert delayed.target.accuracy() == 1


@each_kind
@pytest.mark.parametrize("threshold", [0.1, [0.1, 0.5]])
def test_a_list_of_float16_rows_reaches_a_threshold_after_it_has_waited(kind, threshold):
    rows = list(np.array([[0.1, 0.9], [0.1, 0.7]], np.float16))
    delayed = DelayedTruth(kind(threshold=threshold))
    delayed.add_predictions([1, 2], rows).add_truth([1, 2], np.ones((2, 2), int))
    assert delayed.target.metrics("micro-recall") == {"micro-recall": 1.0}
