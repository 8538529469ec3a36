"""What tables refuse, and the advice that they give, seen from Python."""

import pandas as pd
import pytest

from streammetrics import Accumulator, evaluate


def test_a_dict_of_series_is_held_to_one_index():
    true = pd.Series([0, 1, 1])
    with pytest.raises(ValueError, match="y_true and y_pred have the same index"):
        evaluate({"y_true": true, "y_pred": true[::-1]})
    assert evaluate({"y_true": true, "y_pred": true[::-1].reindex(true.index)}).accuracy() == 1


def test_a_later_chunk_of_sorted_rows_may_be_all_wrong():
    acc = evaluate({"y_true": [0, 0, 0], "y_pred": [0, 0, 0]}, into=Accumulator())
    assert evaluate({"y_true": [1], "y_pred": [0]}, into=acc).accuracy() == 0.75
    with pytest.raises(ValueError, match="share no label"):
        evaluate({"y_true": [0, 1], "y_pred": [2, 3]}, into=acc)


@pytest.mark.parametrize(("pred", "labels"), [(["a", None], None), (["a", "unsure"], ["a", "b"])])
def test_an_unusable_answer_is_offered_as_a_miss(pred, labels):
    table = {"y_true": ["a", "b"], "y_pred": pred}
    with pytest.raises(ValueError, match='misses, pass an accumulator with missing="wrong"'):
        evaluate(table, into=Accumulator(labels))
    assert evaluate(table, into=Accumulator(labels, missing="wrong")).accuracy() == 0.5


def test_a_miss_that_is_only_a_spelling_is_pointed_out():
    table = {"y_true": ["yes", "no", "no"], "y_pred": ["Yes", "no", "unsure"]}
    empty = Accumulator(["yes", "no"], missing="wrong")
    with pytest.warns(UserWarning, match="'Yes' is none of the labels.*ignore_case=True"):
        assert evaluate(table, into=empty.empty()).accuracy() == 1 / 3
    assert evaluate(table, into=empty, ignore_case=True).accuracy() == 2 / 3


@pytest.mark.parametrize(
    ("name", "meant"),
    [("by", "group="), ("labels", r"into=Accumulator\(labels="), ("examples", "example=")],
)
def test_a_flag_that_is_no_argument_names_the_right_one(name, meant):
    with pytest.raises(TypeError, match=f"no argument '{name}'. Use {meant}"):
        evaluate({"y_true": [1], "y_pred": [1]}, **{name: "y_true"})
