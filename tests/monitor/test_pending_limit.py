"""A `DelayedTruth` drops no ID inside its wait, unless `max_pending` allows it."""

import random
from pathlib import Path

import numpy as np
import pytest

from streammetrics import Accumulator, DelayedTruth, from_bytes, load
from streammetrics.monitor import join_buffer


def tallies(join):
    return join.n_matched, join.n_pending, join.n_expired, join.n_duplicate


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(join_buffer, "MAX_WAITING", 4)
    monkeypatch.setattr(join_buffer, "MAX_MATCHED", 6)


@pytest.mark.slow
def test_over_a_million_waiting_ids_are_refused_until_max_pending_is_given():
    ids, ones = np.arange(1_100_000), np.ones(1_100_000, int)
    join = DelayedTruth(Accumulator()).add_predictions(ids[:1_000_000], ones[:1_000_000])
    with pytest.raises(ValueError, match=r"1,100,000 predictions .* Set max_pending"):
        join.add_predictions(ids[1_000_000:], ones[1_000_000:])
    assert tallies(join) == (0, 1_000_000, 0, 0)
    join.max_pending = 2_000_000
    join.add_predictions(ids[1_000_000:], ones[1_000_000:]).add_truth(ids, ones)
    assert tallies(join) == (1_100_000, 0, 0, 0)


@pytest.mark.slow
def test_a_pair_that_comes_again_after_a_million_others_counts_once():
    join, ones = DelayedTruth(Accumulator()), np.ones(100_000, int)
    for ids in np.arange(1_100_000).reshape(11, -1):
        join.add_predictions(ids, ones).add_truth(ids, ones)
    assert tallies(join.add_predictions([0], [1]).add_truth([0], [1])) == (1_100_000, 0, 0, 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_a_call_is_refused_whole_and_only_if_it_would_pass_a_limit(small_limits, seed):
    chance, join, now, causes = random.Random(seed), DelayedTruth(Accumulator(), 8), 0, set()
    for _ in range(300):
        now += chance.choice([0, 0, 0, 0, 1, 1, 2])
        ids = [chance.randrange(12) for _ in range(chance.choice([1, 1, 2, 5]))]
        method, options = chance.choice(["add_predictions", "add_truth"]), {}
        if method == "add_predictions" or chance.random() < 0.5:
            options["time"] = [max(now - chance.choice([0, 0, 3, 9]), 0) for _ in ids]
        unlimited = from_bytes(before := join.to_bytes())
        unlimited.max_pending = 1000
        getattr(unlimited, method)(ids, [1] * len(ids), **options)
        if unlimited.n_pending > 4 or len(unlimited._state()["matched"]) > 6:
            cause = "would wait" if unlimited.n_pending > 4 else "would be remembered"
            with pytest.raises(ValueError, match=f"{cause}.*max_pending"):
                getattr(join, method)(ids, [1] * len(ids), **options)
            assert join.to_bytes() == before
            causes.add(cause)
        else:
            unlimited.max_pending = None
            assert getattr(join, method)(ids, [1] * len(ids), **options) == unlimited
    assert len(causes) == 2


def test_truths_that_wait_for_a_first_time_take_up_room(small_limits):
    join = DelayedTruth(Accumulator()).add_truth(range(4), [1] * 4)
    with pytest.raises(ValueError, match="5 predictions and truths would wait"):
        join.add_predictions([9], [1], time=100)
    assert tallies(join.add_predictions([0, 9], [1, 1], time=100)) == (1, 4, 0, 0)


def test_a_limit_that_was_given_lets_the_oldest_expire_also_after_a_restart(small_limits):
    join = from_bytes(DelayedTruth(Accumulator(), max_pending=4).to_bytes())
    assert tallies(join.add_predictions(range(6), [1] * 6)) == (0, 4, 2, 0)
    with pytest.raises(ValueError, match="whole number above 0"):
        join.max_pending = 0


def test_a_state_of_version_1_has_not_chosen_its_limit(small_limits):
    join = load(Path(__file__).parents[1] / "fixtures/v1/DelayedTruth.state")
    assert (join.max_pending, join.n_pending) == (None, 5)
    with pytest.raises(ValueError, match="Set max_pending"):
        join.add_truth([98], ["a"])
    assert join.add_truth([2], ["a"]).n_matched == 3
