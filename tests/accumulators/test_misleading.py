"""Input that has a right answer which is easy to miss, or that is right only by the letter."""

import numpy as np
import pytest
from scipy.special import log_softmax

from streammetrics import (
    Accumulator,
    CountWindow,
    MultilabelAccumulator,
    ScoreAccumulator,
    TimeWindow,
)
from tests.kinds import CASES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_rows_with_no_group_count_in_the_total(case):
    rows = case._replace(grouped=True).rows(0, 3000)
    keys = rows.keywords["group"]
    lacking = keys == "ant"
    keys[lacking] = None
    apart = rows.take(~lacking).into(case.empty())
    rows.take(lacking).into(apart)
    assert rows.into(case.empty()) == rows.into(CountWindow(case.empty(), 3000)).snapshot() == apart
    del rows.keywords["group"]
    whole = rows.into(case.empty())
    assert (apart.n_samples, apart.n_skipped) == (whole.n_samples, whole.n_skipped)


@pytest.mark.parametrize(("dtype", "threshold"), [("f4", 0.7), ("f2", 0.1), ("f8", 0.7)])
def test_a_threshold_is_met_as_numpy_says(dtype, threshold):
    scores = np.array([threshold, np.nextafter(np.array(threshold, dtype), 0)], dtype)
    assert (scores >= threshold).tolist() == [True, False]
    assert ScoreAccumulator().update([1, 0], scores).at_threshold(threshold).accuracy() == 1
    sets = MultilabelAccumulator(threshold=threshold).update(np.array([[1, 0]]), scores[None])
    assert sets.accuracy() == 1


def test_round_scores_are_not_taken_for_narrow_ones():
    assert ScoreAccumulator().update([0, 1], [0.5, 0.75]).at_threshold(0.5 + 1e-9).accuracy() == 1


@pytest.mark.parametrize("size", [20, 100, 1000])
def test_log_loss_comes_from_the_logits(size):
    for true, logit in ((0, size), (1, -size)):
        scores = ScoreAccumulator(logits=True).update([true], [float(logit)], sample_weight=[3])
        assert scores.log_loss() == pytest.approx(np.logaddexp(0, size), rel=1e-12)
    logits = np.array([[0, -size, -2 * size]], float)
    scores = ScoreAccumulator(logits=True).update([1], logits)
    assert scores.log_loss() == pytest.approx(-log_softmax(logits)[0, 1], rel=1e-12)
    assert scores.top_k_accuracy(2) == 1


def test_a_probability_just_past_1_is_clipped():
    near = ScoreAccumulator().update([1, 0], np.float32([1.00001, -1e-5]))
    assert near == ScoreAccumulator().update([1, 0], [1.0, 0.0])
    with pytest.raises(ValueError, match=r"the value 1\.0002 at row 0"):
        near.update([1], np.float32([1.0002]))


def test_tied_scores_follow_the_two_rules_of_scikit_learn():
    true, tied = [0, 0, 0, 1, 2], np.full((5, 4), 0.25)
    assert Accumulator().update(true, tied).accuracy() == 0.6
    assert ScoreAccumulator().update(true, tied).top_k_accuracy(1) == 0


def test_a_probability_as_the_threshold_of_logits_gets_a_warning():
    true, logits = np.array([[1, 0], [0, 1]]), np.array([[0.3, -2], [-1, 0.2]])
    scores = ScoreAccumulator(logits=True).update(true[:, 0], logits[:, 0])
    with pytest.warns(UserWarning, match="is the logit 0"):
        scores.at_threshold(0.5)
    assert (
        scores.at_threshold(0).accuracy()
        == scores.at_threshold(scores.best_threshold()).accuracy()
        == 1
    )


def test_tag_sequences_are_not_sent_to_the_multilabel_kind():
    true, pred = [["B-ORG", "I-ORG", "O", "O"]], [["O", "O", "B-ORG", "I-ORG"]]
    with pytest.raises(ValueError, match="several labels per row") as refusal:
        Accumulator().update(true, pred)
    assert "Multilabel" not in str(refusal.value)
    sets = MultilabelAccumulator().update([set(true[0])], [set(pred[0])])
    for update in (lambda: sets.update(true, pred), lambda: sets.update_one(true[0], pred[0])):
        with pytest.raises(ValueError, match=r"sequences of tags.*SpanAccumulator.*a set for each"):
            update()


def test_a_window_reads_single_events_as_a_batch_does():
    window = CountWindow(Accumulator()).update_one(True, True).update_one(1, 1)
    assert repr(window.snapshot().labels) == "[1]"
    with pytest.raises(ValueError, match=r"the value \(1\+0j\)"):
        window.update_one(1 + 0j, 1)


@pytest.mark.parametrize(
    "text",
    [
        "2024/05/13 21:30",
        "2024.5.13 9:30 PM",
        "13 May 2024 21:30:00",
        "13-MAY-2024 23:30 +02:00",
        "May 13th, 2024, 9:30pm",
        "Mon, 13 May 2024 21:30:00 GMT",
    ],
)
def test_dates_that_are_beyond_doubt_are_read(text):
    window = TimeWindow(Accumulator()).update([1], [1], time=text)
    assert window.timeline()["start"][0] == np.datetime64("2024-05-13T21:30")


@pytest.mark.parametrize("text", ["13/05/2024", "05/06/2024", "24/05/13", "13 May 2024 9:30 EST"])
def test_other_dates_are_refused(text):
    with pytest.raises(ValueError, match="time has the value"):
        TimeWindow(Accumulator()).update([1], [1], time=text)


def test_a_label_cannot_act_on_a_terminal():
    text = str(Accumulator().update(["\x1b[2J"], ["\x1b[2J"]).report())
    assert ("\x1b" in text, "\\x1b[2J" in text) == (False, True)


@pytest.mark.parametrize("blank", [Accumulator, ScoreAccumulator])
@pytest.mark.parametrize("scores", [[0.2, 0.7], [[0.2, 0.8], [0.7, 0.3]]])
def test_swapped_arguments_are_told_their_order(blank, scores):
    with pytest.raises(ValueError, match="The truth is the first argument"):
        blank().update(np.array(scores), np.array([0, 1]))


def test_a_metric_of_scores_names_their_accumulator():
    with pytest.raises(ValueError, match="go to ScoreAccumulator"):
        Accumulator().metrics("roc_auc")


@pytest.mark.parametrize("group", [[("a", 1), ("b", 2)], [(1, 2), (3, 4)], np.eye(2, dtype=int)])
def test_keys_of_several_columns_are_sent_to_slices(group):
    acc = Accumulator()
    with pytest.raises(ValueError, match="Give Slices"):
        acc.update([0, 1], [0, 1], group=group)
    with pytest.raises(ValueError, match="Give Slices"):
        acc.update_one(0, 0, group=group[0])
    assert acc == Accumulator()
