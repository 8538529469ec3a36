import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streammetrics import (
    Accumulator,
    CountWindow,
    DelayedTruth,
    DropAlarm,
    ScoreAccumulator,
    TimeWindow,
    from_bytes,
)
from streammetrics.inputs.labels import is_missing
from tests.kinds import CASES, integers


def tallies(join):
    return join.n_matched, join.n_pending, join.n_expired, join.n_duplicate


@pytest.mark.parametrize("name", [n for n in CASES if not n.startswith(("no t", "estim", "audit"))])
def test_any_order_of_halves_gives_the_pairs_with_a_restart_between(name):
    case = CASES[name]
    rows, ids = case.rows(0, 60), np.arange(60)
    at, shuffled = ids * 100.0, np.random.default_rng(0).permutation(60)
    is_known = np.array([not is_missing(truth) for truth in rows.columns[0]])
    n_early, n_known = is_known[shuffled[:25]].sum(), is_known.sum()
    join = DelayedTruth(TimeWindow(case.empty(), None, "10m"))
    join.add_truth(shuffled[:25], rows.columns[0][shuffled[:25]])
    join = from_bytes(join.to_bytes())
    join.add_predictions(ids, *rows.columns[1:], time=at, **rows.keywords)
    assert tallies(join) == (n_early, 60 - n_early, 0, 0)
    join = from_bytes(join.to_bytes())
    join.add_truth(shuffled[25:], rows.columns[0][shuffled[25:]])
    assert tallies(join) == (n_known, 60 - n_known, 0, 0)
    assert join.target == rows.take(is_known).into(join.target.empty(), time=at[is_known])


@given(
    st.lists(
        st.tuples(
            st.booleans(), st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4)), max_size=4)
        )
    )
)
def test_tallies_equal_those_of_a_naive_join(calls):
    join, now = DelayedTruth(Accumulator(), max_wait=5), 0
    waiting, done, matched, expired, duplicate = {}, {}, 0, 0, 0
    for is_truth, events in calls:
        times = []
        for key, gap in events:
            times.append(now := now + gap)
            expired += sum(time < now - 5 for _, time in waiting.values())
            waiting = {k: v for k, v in waiting.items() if v[1] >= now - 5}
            if done.get(key, -99) >= now - 5 or waiting.get(key, [None])[0] is is_truth:
                duplicate += 1
            elif waiting.pop(key, None):
                matched, done[key] = matched + 1, now
            else:
                waiting[key] = is_truth, now
        add = join.add_truth if is_truth else join.add_predictions
        add([key for key, _ in events], [1] * len(events), time=times)
        assert tallies(join) == (matched, len(waiting), expired, duplicate)
    assert join.target.n_samples == matched


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    "target",
    [
        Accumulator(),
        ScoreAccumulator(),
        TimeWindow(Accumulator(), 50, 5),
        CountWindow(Accumulator(), 9),
    ],
    ids=lambda target: type(target).__name__,
)
def test_single_halves_in_lists_give_what_tuples_give(target, grouped):
    """Only lists take the path for single events."""
    chance, joins = random.Random(0), [DelayedTruth(target.empty(), 9, max_pending=6) for _ in "ab"]
    for now in range(400):
        key, is_truth = chance.randrange(now // 3, now // 3 + 4), chance.random() < 0.5
        is_score = isinstance(target, ScoreAccumulator) and not is_truth
        value = chance.choice([chance.random() if is_score else 1] * 9 + [0] * 9 + [True, "x", 1.5])
        options = {"time": chance.choice([now, now - 3.5, *[None] * is_truth])}
        options |= {"group": chance.choice("uv")} if grouped and not is_truth else {}
        refusals = []
        for join, holder in zip(joins, (list, tuple), strict=True):
            try:
                add = join.add_truth if is_truth else join.add_predictions
                add(holder([key]), holder([value]), **options)
            except ValueError as error:
                refusals.append(str(error))
        assert refusals in ([], refusals[:1] * 2)
        assert now % 20 or joins[0] == joins[1]
    assert joins[0].n_matched > 50


def test_the_oldest_give_way_when_too_many_wait():
    join = DelayedTruth(Accumulator(), max_pending=2).add_predictions(
        [*"abc"], [1, 2, 3], time=[2, 1, 3]
    )
    assert tallies(join) == (0, 2, 1, 0)
    assert join.add_truth(["a", "c"], [1, 3]).target.labels == [1, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda j: j.add_predictions([3, 4], [1, 0.5]),
            "y_pred has the fractional value 0.5 at row 1",
        ),
        (lambda j: j.add_predictions([3, 4], [1, 7]), "y_pred has the new value 7 at row 1"),
        (lambda j: j.add_predictions([3], [None]), "y_pred has a missing value at row 0"),
        (lambda j: j.add_predictions([3], [1], sample_weight=[-1]), "sample_weight"),
        (lambda j: j.add_predictions([3], [1], group="a"), "all predictions, or with none"),
        (lambda j: j.add_predictions([3], [1], time=4e9), "ahead of the clock"),
        (lambda j: j.add_truth([1, 2], [1, 9]), "y_true has the new value 9 at row 1"),
        (lambda j: j.add_truth(["1", "x"], [1, 9]), "y_true has the new value 9 at row 1"),
        (lambda j: j.add_truth([1, 1.5], [1, 1]), "ids has the float 1.5 at row 1"),
        (lambda j: j.add_truth(["1", 2.0**53], [1, 1]), "at row 1. It may have lost digits"),
        (lambda j: j.add_truth(np.float32([2**24]), [1]), "may have lost digits"),
        (lambda j: j.add_truth([None], [1]), "Every row needs an ID"),
        (lambda j: j.add_truth([1, 2], [1]), "ids has 2 rows"),
    ],
)
def test_a_bad_half_is_refused_at_once_and_changes_nothing(call, message):
    join = DelayedTruth(Accumulator([0, 1])).add_predictions([1, 2], [1, 1])
    before = join.to_bytes()
    with pytest.raises(ValueError, match=message):
        call(join)
    assert join.to_bytes() == before


@pytest.mark.parametrize("first", [int, float, str, np.int32])
@pytest.mark.parametrize("second", [int, float, str, np.int32])
@pytest.mark.parametrize("restarts", [False, True])
def test_ids_of_any_type_match_by_their_text(first, second, restarts):
    join = DelayedTruth(Accumulator()).add_predictions([*map(first, range(4))], [1] * 4)
    join.add_truth([first(0)], [1])
    join = from_bytes(join.to_bytes()) if restarts else join
    for key in (0, 1, 2):
        join.add_truth([second(key)], [1])
    assert tallies(join) == (3, 1, 0, 1)
    join.add_truth(["03", first(2), second(3)], [0, 0, 1])
    assert (tallies(join), join.target.accuracy()) == ((4, 1, 0, 2), 1)


def test_a_state_that_holds_floats_as_ids_continues():
    state = DelayedTruth(Accumulator()).add_predictions([1, 2], [1, 1]).add_truth([1], [1])._state()
    state["matched"], state["waiting"][0][1] = [1.0], 2.0
    assert tallies(DelayedTruth._restore(state).add_truth(["1", "2"], [1, 1])) == (2, 0, 0, 1)


def test_a_refused_call_is_whole_even_if_it_brings_the_first_ids_of_text():
    join = DelayedTruth(ScoreAccumulator()).add_predictions([1, 2], [0.2, 0.9])
    before = join.to_bytes()
    with pytest.raises(ValueError, match="y_true has the label 7"):
        join.add_truth(["1", "2"], [0, 7])
    assert join.to_bytes() == before


def test_text_and_numbers_cannot_wait_together():
    join = DelayedTruth(Accumulator()).add_predictions([1], ["a"])
    with pytest.raises(ValueError, match="y_pred has the number 0 at row 0"):
        join.add_predictions([2], [0])


def test_a_pair_that_the_target_refuses_stays_pending():
    join = DelayedTruth(ScoreAccumulator()).add_predictions([1, 2], [0.2, 0.9])
    with pytest.raises(ValueError, match="y_true has the label 7 at row 2"):
        join.add_truth([5, 1, 2], [0, 0, 7])
    assert join.add_truth([1, 2], [0, 1]).target.roc_auc() == 1


def test_the_callers_array_is_not_kept():
    scores = np.array([[0.1, 0.9]])
    join = DelayedTruth(Accumulator()).add_predictions([1], scores)
    scores[0] = 1, 0
    assert join.add_truth([1], [1]).target.accuracy() == 1


def test_an_alarm_can_be_the_target():
    alarm = DropAlarm(Accumulator().update([0, 1] * 500, [0, 1] * 500))
    DelayedTruth(alarm).add_predictions(range(50), [0] * 50, time=60).add_truth(range(50), [1] * 50)
    assert alarm.alerts[0].time.timestamp() == 60


def test_truths_sorted_by_label_raise_no_alert():
    true, pred = integers(np.random.default_rng(0), 20_000, 3)
    alarm, order = DropAlarm(Accumulator().update(true, pred)), np.argsort(true, kind="stable")
    DelayedTruth(alarm).add_predictions(range(len(pred)), pred).add_truth(order, true[order])
    assert alarm.alerts == []
    assert DropAlarm(Accumulator().update(true, pred)).update(true[order], pred[order])


def test_predictions_that_need_no_truth_count_once_as_they_come():
    rows, join = (case := CASES["no truth"]).rows(0, 60), DelayedTruth(case.empty())
    for _ in range(2):
        join.add_predictions(range(60), answer=rows.columns[0], **rows.keywords)
    assert (join.target, tallies(join)) == (rows.into(case.empty()), (60, 0, 0, 60))
    with pytest.raises(ValueError, match="takes no truth"):
        join.add_truth([0], ["a"])
