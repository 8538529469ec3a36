"""A table's columns are matched to the classes by name, and go by position only without one."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DelayedTruth,
    EstimateAccumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    TimeWindow,
)

each_table = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
each_kind = pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
PETS = ["cat", "dog"]
CAT, DOG = [0.9, 0.2], [0.1, 0.8]
IN_ORDER = np.array([CAT, DOG]).T


@each_table
@each_kind
@pytest.mark.parametrize("form", ["{}", "p_{}", "{}.score", "P({})", "prob{}"])
@pytest.mark.parametrize("spell", [str, str.title])
def test_scores_are_matched_to_the_labels_by_name(table, kind, form, spell):
    scores = table({form.format(spell("dog")): DOG, form.format(spell("cat")): CAT})
    assert kind(PETS).update(PETS, scores) == kind(PETS).update(PETS, IN_ORDER)


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        (["cat", "cow"], ["p_cow", "p_cat"]),
        (["not spam", "spam"], ["p_spam", "p_not_spam"]),
        (["a", "A"], ["A", "a"]),
        ([-1, 1], ["p_1", "p_-1"]),
        ([1, 11], ["p11", "p1"]),
        ([False, True], ["p_true", "p_false"]),
    ],
)
def test_classes_that_look_alike_keep_their_own_columns(labels, columns):
    scores = pd.DataFrame(dict(zip(columns, [DOG, CAT], strict=True)))
    assert Accumulator(labels).update(labels, scores).accuracy() == 1


@each_table
@pytest.mark.parametrize("labels", [None, [False, True], [0.0, 1.0]])
@pytest.mark.parametrize(
    ("no", "yes"), [("0", "1"), ("False", "True"), ("0.0", "1.0"), ("p0", "p1")]
)
def test_equal_numbers_name_the_same_column(table, labels, no, yes):
    assert ScoreAccumulator(labels).update([0, 1], table({yes: DOG, no: CAT})).roc_auc() == 1


@pytest.mark.parametrize("labels", [PETS, [1, 2], [12, 11]])
@pytest.mark.parametrize("columns", [["x", "y"], [0, 1], ["p0", "p1"], ["p1", "p2"]])
def test_columns_that_name_no_classes_go_by_position(labels, columns):
    assert (
        Accumulator(labels).update(labels, pd.DataFrame(IN_ORDER, columns=columns)).accuracy() == 1
    )


def test_numbers_that_could_be_classes_or_positions_are_refused():
    scores = pd.DataFrame({"p0": CAT, "p1": DOG})
    with pytest.raises(ValueError, match="classes or positions"):
        Accumulator([1, 0]).update([0, 1], scores)
    assert Accumulator([1, 0]).update([0, 1], scores[["p1", "p0"]]).accuracy() == 1
    assert Accumulator([1, 0]).update([1, 0], scores.set_axis(["p1", "p0"], axis=1)).accuracy() == 1


def test_one_class_name_out_of_place_is_refused():
    scores = pd.DataFrame({"p_dog": DOG, "p_other": CAT})
    with pytest.raises(ValueError, match="'p_dog' is out of place"):
        Accumulator(PETS).update(PETS, scores)
    assert Accumulator(PETS).update(PETS, scores[["p_other", "p_dog"]]).accuracy() == 1


@each_table
def test_predicted_indicators_are_matched_to_the_true_ones(table):
    truth = table({"is_b": [1, 0], "is_a": [0, 1]})
    scores = table({"p_a": [0.1, 0.9], "p_b": [0.8, 0.3]})
    assert MultilabelAccumulator(threshold=0.5).update(truth, scores).accuracy() == 1
    assert ScoreAccumulator(multilabel=True).update(truth, scores).roc_auc() == 1


@each_table
def test_multilabel_scores_may_have_a_column_of_integers(table):
    scores = table({"a": [0.9, 0.2], "b": [1, 0]})
    truth = table({"a": [1, 0], "b": [1, 0]})
    assert MultilabelAccumulator(threshold=0.5).update(truth, scores).accuracy() == 1
    for acc in (Accumulator(), ScoreAccumulator(), Accumulator(["b", "a"])):
        with pytest.raises(ValueError, match="not a score for each class"):
            acc.update([0, 1], scores)


@each_table
def test_each_of_two_models_is_matched(table):
    first, second = table({"a_dog": DOG, "a_cat": CAT}), table({"b_cat": CAT, "b_dog": DOG})
    pair = PairedAccumulator(PETS).update(PETS, first, second)
    assert pair.a.accuracy() == pair.b.accuracy() == 1


@each_kind
@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda acc: acc, {}),
        (lambda acc: acc, {"cluster": True}),
        (lambda acc: CountWindow(acc, 2), {}),
        (TimeWindow, {"time": [0, 0]}),
        (Slices, {"group": {"shop": ["a", "b"]}}),
    ],
)
def test_later_batches_are_matched_to_the_first(kind, wrap, options):
    scores, target = pd.DataFrame({"p_cat": CAT, "p_dog": DOG}), wrap(kind())
    for batch in (scores, scores[["p_dog", "p_cat"]]):
        target.update([0, 1], batch, **options)
    assert target.metrics("accuracy") == {"accuracy": 1}


def test_a_refused_batch_and_a_reset_leave_no_names():
    scores, acc = pd.DataFrame({"x": CAT, "y": DOG}), Accumulator()
    with pytest.raises(ValueError, match="missing value"):
        acc.update([0, None], scores[["y", "x"]])
    assert acc.update([0, 1], scores).accuracy() == 1
    assert acc.reset().update([1, 0], scores[["y", "x"]]).accuracy() == 1


def test_the_rows_of_a_frame_are_matched_too():
    rows = [pd.Series({"dog": 0.1, "cat": 0.9}), pd.Series({"cat": 0.2, "dog": 0.8})]
    assert Accumulator(PETS).update(PETS, rows).accuracy() == 1
    assert Accumulator(PETS).update_one("cat", rows[0]).update_one("dog", rows[1]).accuracy() == 1


def test_scores_that_wait_for_their_truth_are_matched():
    join = DelayedTruth(Accumulator(PETS), "1h")
    join.add_predictions([1, 2], pd.DataFrame({"p_dog": DOG, "p_cat": CAT}))
    join.add_truth([1, 2], PETS)
    assert join.target.accuracy() == 1


def test_an_estimate_matches_the_classes_of_its_reference():
    reference = ScoreAccumulator(PETS).update(PETS, IN_ORDER, count=[600, 600])
    turned = EstimateAccumulator(reference).update(pd.DataFrame({"p_dog": [0.1], "p_cat": [0.9]}))
    assert turned == EstimateAccumulator(reference).update(IN_ORDER[:1])


@each_table
@each_kind
@pytest.mark.parametrize("axis", [1, -1])
def test_naming_the_class_axis_never_goes_by_position(table, kind, axis):
    for acc, truth in ((kind(PETS), PETS), (kind(), [1, 0])):
        acc.update(truth, table({"p_dog": DOG, "p_cat": CAT}), class_axis=axis)
        acc.update(truth, table({"p_cat": CAT, "p_dog": DOG}), class_axis=axis)
        assert acc.metrics("accuracy") == {"accuracy": 1}


@each_table
def test_flattened_tables_are_held_only_to_each_other(table):
    truth = table({"1": [1, 0], "0": [0, 1]})
    with pytest.raises(ValueError, match="Put them in the order"):
        Accumulator().update(truth, table({"0": [0, 1], "1": [1, 0]}), flatten=True)
    assert Accumulator().update(truth, truth, flatten=True).accuracy() == 1


@each_table
def test_a_label_beside_whole_scores_is_no_row_of_scores(table):
    with pytest.raises(ValueError, match="not a score for each class"):
        Accumulator().update([0, 1], table({"label": [0, 1], "confidence": [1.0, 1.0]}))
    assert Accumulator().update([0, 1], table({"p0": [1, 0], "p1": [0.0, 1.0]})).accuracy() == 1
