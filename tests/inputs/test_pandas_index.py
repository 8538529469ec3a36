"""Rows are paired by position, so an index that says otherwise is refused."""

import pandas as pd
import pytest

from streammetrics import Accumulator, DelayedTruth, DropAlarm, TimeWindow, functional

TRUE = pd.Series([0, 1, 1, 2], index=[10, 11, 12, 13])
TURNED = TRUE[::-1]


@pytest.mark.parametrize("other", [TURNED, TURNED.to_frame()])
def test_the_same_index_in_another_order_is_refused(other):
    with pytest.raises(ValueError, match=r"y_pred\.reindex\(y_true\.index\).*y_pred\.to_numpy"):
        Accumulator().update(TRUE, other)


@pytest.mark.parametrize("argument", ["sample_weight", "group", "count", "cluster"])
def test_every_argument_is_held_to_that_index(argument):
    with pytest.raises(ValueError, match=f"y_true and {argument} have the same index"):
        TimeWindow(Accumulator()).update(TRUE, TRUE, **{argument: TURNED})


def test_joins_and_alarms_are_held_to_it_too():
    join = DelayedTruth(Accumulator())
    for add in (join.add_predictions, join.add_truth):
        with pytest.raises(ValueError, match=r"ids and y_\w+ have the same index"):
            add(TRUE.index.to_series(), TURNED)
    with pytest.raises(ValueError, match="y_true and y_pred have the same index"):
        DropAlarm(Accumulator().update([0, 1, 1] * 400, [0, 1, 0] * 400)).update(TRUE, TURNED)


def test_functional_pairs_by_position_as_scikit_learn_does():
    assert functional.accuracy_score(TRUE, TURNED) == 0.5


def test_both_ways_out_give_their_figure():
    assert Accumulator().update(TRUE, TURNED.reindex(TRUE.index)).accuracy() == 1
    assert Accumulator().update(TRUE, TURNED.to_numpy()).accuracy() == 0.5


@pytest.mark.parametrize("index", [range(4), [13, 12, 11, 9], [*"abcd"], [10, 10, 11, 12]])
def test_unrelated_indexes_go_by_position(index):
    assert Accumulator().update(TRUE, TRUE.set_axis(index)).accuracy() == 1
