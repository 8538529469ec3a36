"""An empty truth is one that is not known yet, in both streaming joins."""

import math

import numpy as np
import pytest

from streammetrics import Accumulator, DelayedTruth, MultilabelAccumulator, TimeWindow
from tests.watch.events import append, last, tallies


def outcome(join):
    return join.n_matched, join.n_pending, join.n_duplicate


@pytest.mark.parametrize("empty", [None, math.nan])
@pytest.mark.parametrize("holder", [list, tuple])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_real_truth_counts_wherever_an_empty_one_comes(empty, holder, place):
    join = DelayedTruth(Accumulator(missing="skip"))
    join.add_predictions([0], [1.0]).add_truth([0], [1.0])  # which opens the path for single events
    calls = [(join.add_predictions, 1.0), (join.add_truth, 0.0)]
    calls.insert(place, (join.add_truth, empty))
    for add, value in calls:
        add(holder([7]), holder([value]))
    assert outcome(join) == (2, 0, 0)
    assert (join.target.accuracy(), join.target.n_skipped) == (0.5, 0)


@pytest.mark.parametrize(
    ("blank", "yes", "no"),
    [
        (Accumulator(missing="skip"), "a", "b"),
        (MultilabelAccumulator(missing="skip"), {"a"}, set()),
    ],
)
def test_a_prediction_whose_truth_stays_empty_waits_and_expires(blank, yes, no):
    join = DelayedTruth(TimeWindow(blank, None), max_wait=10)
    join.add_predictions([1, 2, 3], [yes] * 3, time=0)
    join.add_truth([1, 2, 3, 1], [None, no, None, yes])
    assert outcome(join) == (2, 1, 0)
    assert join.target.snapshot().accuracy() == 0.5
    assert join.add_predictions([4], [yes], time=11).n_expired == 1


def test_an_empty_prediction_is_an_answer_whose_pair_is_skipped():
    join = DelayedTruth(Accumulator(missing="skip")).add_predictions([1, 2], [None, 1])
    assert join.add_truth([1, 2], [1, 1]).target.metrics("coverage") == {"coverage": 0.5}


def test_an_error_after_an_empty_truth_names_the_callers_row():
    join = DelayedTruth(Accumulator([0, 1], missing="skip")).add_predictions([1, 2], [1, 1])
    with pytest.raises(ValueError, match=r"new value 9\.0 at row 1"):
        join.add_truth([1, 2], np.array([np.nan, 9]))
    assert outcome(join) == (0, 2, 0)


@pytest.mark.parametrize("empty", [None, "", math.nan])
@pytest.mark.parametrize("reference", ["", "--reference skips.state"])
@pytest.mark.parametrize("layout", ["same line", "own line", "own source"])
def test_watch_counts_the_real_truth_after_an_empty_one(run, tmp_path, empty, reference, layout):
    Accumulator(missing="skip").update([*"ab"], [*"ab"]).save("skips.state")
    truths = tmp_path / ("truth" if layout == "own source" else "log")
    for key in range(2):
        prediction, placeholder = {"id": key, "y_pred": "a"}, {"id": key, "y_true": empty}
        append(tmp_path / "log", prediction | placeholder if layout == "same line" else prediction)
        append(truths, *[placeholder] * (layout != "same line"), {"id": key, "y_true": "ab"[key]})
    apart = "--truth truth" * (layout == "own source")
    printed = run(f"watch log --id id --no-follow {apart} {reference}").out
    n_malformed = 0 if layout == "same line" else 2
    assert tallies(printed, "matched", "pending", "duplicate", "malformed") == [
        2,
        0,
        0,
        n_malformed,
    ]
    assert last(printed)["window"]["accuracy"] == 0.5
