"""Which class is positive, which order the classes have, and what they are called."""

import io
import json
import pickle
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    CountWindow,
    DelayedTruth,
    EstimateAccumulator,
    MultilabelAccumulator,
    ScoreAccumulator,
    Slices,
    TimeWindow,
    from_bytes,
)
from tests.test_state import rewritten

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SCORES = [0.1, 0.2, 0.8, 0.9]


def saved(accumulator):
    return pickle.loads(pickle.dumps(accumulator))


@pytest.mark.parametrize("true", [[1, 1, 2, 2], [2, 2, 3, 3], [*"aabb"]])
def test_other_classes_than_0_and_1_need_a_pos_label(true):
    for acc in (ScoreAccumulator(), saved(ScoreAccumulator())):
        with pytest.raises(ValueError, match="Set pos_label to the class that the scores are for"):
            acc.update(true, SCORES)
        with pytest.raises(ValueError, match="Set pos_label"):
            acc.update_one(1, 0.5).update_one(true[-1], 0.5)
    assert ScoreAccumulator(pos_label=true[-1]).update(true, SCORES).average_precision() == 1


@pytest.mark.parametrize("true", [[0, 0, 1, 1], [-1, -1, 1, 1], [False, False, True, True]])
def test_1_is_positive_among_flags(true):
    acc, named = (ScoreAccumulator(pos_label=x).update(true, SCORES) for x in (None, 1))
    assert (acc.roc_auc(), acc, (acc + named).n_samples) == (1, named, 8)


def test_a_named_1_is_positive_beside_any_label():
    acc = saved(ScoreAccumulator(pos_label=1)).update([2, 2, 1, 1], SCORES)
    assert saved(acc).roc_auc() == 1
    with pytest.raises(ValueError, match=r"The labels are \[1, 2\]\. Set pos_label"):
        ScoreAccumulator().merge(acc)


@pytest.mark.parametrize(
    ("wrap", "options"),
    [(lambda x: x, {}), (Slices, {"group": {"a": [0] * 4}}), (TimeWindow, {"time": [0] * 4})],
)
def test_states_of_version_1_keep_their_positive_class(wrap, options):
    data = wrap(ScoreAccumulator(pos_label=1)).update([2, 2, 1, 1], SCORES, **options).to_bytes()
    text = zipfile.ZipFile(io.BytesIO(data)).read("header.json").decode()
    header = json.loads(text.replace(',"has_pos_label":true', "")) | {"version": 1}
    assert from_bytes(rewritten(data, header)).metrics("roc-auc") == {"roc-auc": 1}


@pytest.mark.parametrize("name", ["0", "p0", "prob_0", "model.score_False", "P(0)", "proba_neg"])
@pytest.mark.parametrize("series", [lambda name, x: pd.Series(x, name=name), pl.Series])
def test_scores_named_after_the_class_0_need_a_pos_label(name, series):
    with pytest.raises(
        ValueError, match=r"would be taken for those of the class 1\. Set pos_label"
    ):
        ScoreAccumulator().update([1, 1, 0, 0], series(name, SCORES))
    assert ScoreAccumulator(pos_label=0).update([1, 1, 0, 0], series(name, SCORES)).roc_auc() == 1


@pytest.mark.parametrize("name", [0, "p1", "p10", "model_0", "column_0", "step0", "score"])
def test_scores_with_other_names_are_those_of_the_class_1(name):
    assert ScoreAccumulator().update([0, 0, 1, 1], pd.Series(SCORES, name=name)).roc_auc() == 1


@pytest.mark.parametrize(("labels", "positive"), [(["fraud", "ok"], "fraud"), ([1, 0], 1)])
def test_pos_label_picks_one_of_two_columns(labels, positive):
    is_fraud, score = np.array([1, 0, 0, 0, 1, 0]), np.array([0.9, 0.8, 0.1, 0.2, 0.3, 0.4])
    true, matrix = np.where(is_fraud, *labels), np.stack([score, 1 - score], axis=1)
    acc = saved(ScoreAccumulator(labels, pos_label=positive).update(true, matrix, group="a"))
    expected = sk.average_precision_score(is_fraud, score)
    for found in (
        acc.average_precision(),
        acc.metrics("average-precision")["average-precision"],
        acc.group_metrics()["average_precision"][0],
        json.loads(acc.report().to_json())["average_precision"],
    ):
        assert found == pytest.approx(expected)
    both = [expected, sk.average_precision_score(1 - is_fraud, 1 - score)]
    assert acc.average_precision(None) == pytest.approx(both)
    plain = saved(ScoreAccumulator(labels).update(true, matrix))
    assert plain.average_precision() == pytest.approx(np.mean(both))


@pytest.mark.parametrize(("labels", "width"), [([*"abc"], 3), ([*"bc"], 2), (None, 2)])
def test_a_pos_label_that_is_not_one_of_two_columns_is_refused(labels, width):
    true = labels or [0, 1]
    with pytest.raises(ValueError, match=r"pos_label='a' is not one of two.*roc-auc:a"):
        ScoreAccumulator(labels, pos_label="a").update(true, np.eye(width))
    name = f"roc-auc:{true[0]}"
    assert ScoreAccumulator(labels).update(true, np.eye(width)).metrics(name) == {name: 1}


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator, MultilabelAccumulator])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"ham": 1, "spam": 0}, ["spam", "ham"]),
        ({"ham": 2, "spam": 1}, ["spam", "ham"]),
        ({7: 1, 9: 0}, [9, 7]),
        ({1: "dog", 0: "cat"}, [0, 1]),
        ({1: 5, 0: 7}, [0, 1]),
        (Counter("bbba"), ["b", "a"]),
        (frozenset([8, 1]), [1, 8]),
    ],
)
def test_a_mapping_is_ordered_by_its_ids(kind, labels, expected):
    assert kind(labels).labels == expected


def test_labels_with_no_sure_order_are_refused():
    with pytest.raises(ValueError, match=r"labels is a set.*sorted\(labels\)"):
        Accumulator({"ham", "spam"})
    with pytest.raises(ValueError, match="Either side of labels could be the IDs"):
        Accumulator({0: 1, 1: 2, 2: 0})
    assert Accumulator({"ham": 1, "spam": 0}).update(["spam", "ham"], np.eye(2)).accuracy() == 1


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
def test_a_class_may_be_called_by_the_name_of_its_id(kind):
    scores = pd.DataFrame({"p_POS": [0.1, 0.9, 0.2], "p_NEG": [0.9, 0.1, 0.8]})
    acc = saved(kind({0: "NEG", 1: "POS"})).update([0, 1, 1], scores)
    assert acc.metrics("recall:POS", "recall:1") == {"recall:POS": 0.5, "recall:1": 0.5}
    assert acc == kind([0, 1]).update([0, 1, 1], scores[["p_NEG", "p_POS"]].to_numpy())
    with pytest.raises(ValueError, match=r"'Pos' is none of the classes, \['NEG', 'POS'\]"):
        acc.metrics("recall:Pos")
    with pytest.raises(ValueError, match="'Spam' is none of the classes"):
        kind(["ham", "spam"]).metrics("recall:Spam")
    assert np.isnan(kind().update([0], [0]).metrics("recall:1")["recall:1"])  # it may yet come


def test_the_names_of_ids_hold_in_intervals_tables_and_between_events():
    blank = Accumulator({0: "NEG", 1: "POS"})
    for target in (blank.empty(), CountWindow(blank, 5)):
        for pred, recall in ((1, 1), (0, 0.5)):
            assert target.update_one(1, pred).metrics("recall:POS") == {"recall:POS": recall}
        with pytest.raises(ValueError, match="none of the classes"):
            target.update_one(0, 0).metrics("recall:Pos")
        assert target.table("recall:POS")["value"].to_pylist() == [0.5]
    acc = blank.update([1, 1], [1, 0])
    assert acc.interval("recall:POS") == acc.interval("recall:1")


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
def test_the_names_of_columns_are_kept_through_copy_save_and_merge(kind):
    scores = pd.DataFrame({"p_cat": [0.9, 0.2], "p_dog": [0.1, 0.8]})
    turned = scores[["p_dog", "p_cat"]]
    acc = kind().update([0, 1], scores)
    window = TimeWindow(kind()).update([0, 1], scores, time=[0, 0])
    for twin in (acc.copy(), saved(acc), acc.empty().merge(acc), window.snapshot()):
        assert twin.update([0, 1], turned) == acc + acc
    assert saved(window).update([0, 1], turned, time=[0, 0]).snapshot() == acc + acc
    with pytest.raises(ValueError, match=r"Cannot merge .* declare labels"):
        acc.merge(kind().update([0, 1], turned))
    parts = (kind(["cat", "dog"]).update(["cat", "dog"], x) for x in (scores, turned))
    assert sum(parts).metrics("accuracy") == {"accuracy": 1}


def test_an_estimate_matches_the_columns_of_its_reference():
    scores = pd.DataFrame({"p_cat": [0.9, 0.2], "p_dog": [0.1, 0.8]})
    estimate = saved(
        EstimateAccumulator(ScoreAccumulator().update([0, 1], scores, count=[600] * 2))
    )
    turned = estimate.empty().update(scores[["p_dog", "p_cat"]][:1])
    assert turned == estimate.update(scores.to_numpy()[:1])


@pytest.mark.full
@pytest.mark.parametrize(("dtype", "threshold"), [("bfloat16", 0.7), ("float16", 0.1)])
def test_16_bit_scores_reach_a_threshold_as_torch_says(needs, dtype, threshold):
    torch = needs(module="torch")
    scores = torch.tensor([threshold, threshold - 0.01], dtype=getattr(torch, dtype))
    assert scores[0].item() < threshold
    assert (scores >= threshold).tolist() == [True, False]
    right = {"accuracy": 1}
    assert ScoreAccumulator(threshold=threshold).update([1, 0], scores).metrics(*right) == right
    assert saved(ScoreAccumulator().update([1, 0], scores)).at_threshold(threshold).accuracy() == 1
    sets = ScoreAccumulator(multilabel=True, threshold=threshold, ignore_index=-1)
    assert sets.update(np.array([[1, 0]]), scores[None]).metrics(*right) == right
    assert sets.update(np.array([[1, -1]]), scores[None]).metrics(*right) == right
    join = DelayedTruth(ScoreAccumulator(threshold=threshold)).add_predictions([1, 2], scores)
    assert join.add_truth([1, 2], [1, 0]).target.metrics(*right) == right


def test_wide_scores_that_a_bfloat16_could_hold_do_not_reach_a_higher_threshold():
    scores = np.array([179, 200]) / 256
    assert ScoreAccumulator().update([0, 1], scores).at_threshold(0.7).accuracy() == 1
    assert ScoreAccumulator(threshold=0.7).update([0, 1], scores).metrics()["accuracy"] == 1
