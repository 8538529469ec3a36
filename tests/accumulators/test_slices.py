"""Slices of every kind hold what the same rows give alone, however they were counted."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    DelayedTruth,
    ScoreAccumulator,
    Slices,
    TimeWindow,
    from_bytes,
)
from streammetrics.core import crossing, slicing
from tests.kinds import CASES

N = 90
RANGES = ["under 30", "30 to under 50.5", "50.5 or more"]


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return request.param._replace(grouped=False)


def columns(n, seed=0):
    random = np.random.default_rng(seed)
    return {
        "region": random.choice(np.array(["EU", 'a "b"\n', None], object), n),
        "tier": random.integers(0, 2, n),
        "age": random.choice([10, 30, 50.5, np.nan], n, p=[0.3, 0.3, 0.3, 0.1]),
    }


def values_of(group):
    ages = [None if np.isnan(x) else RANGES[int(x >= 30) + int(x >= 50.5)] for x in group["age"]]
    return group | {"age": np.array(ages, object)}


def blank(case, depth=2):
    return Slices(case.empty(), depth, bins={"age": [30, 50.5]})


def part(group, which):
    return {name: column[which] for name, column in group.items()}


@pytest.mark.slow
@pytest.mark.parametrize("few", [0, crossing._FEW])
@pytest.mark.parametrize("clustered", [False, True])
def test_each_slice_equals_its_rows_alone(case, few, clustered, monkeypatch):
    monkeypatch.setattr(crossing, "_FEW", few)
    rows, group = case.rows(0, N), columns(N)
    rows.keywords.update({"cluster": np.arange(N) // 3} if clustered else {})
    slices, values = rows.into(blank(case), group=group), values_of(group)
    assert slices.total == rows.into(case.empty())
    assert slices.n_samples == slices.total.n_samples
    for names in [("age",), ("tier", "region")]:
        keys = list(zip(*(values[name] for name in names), strict=True))
        assert set(slices[names]) == set(keys)
        for key, found in slices[names].items():
            assert found == rows.take(np.array([x == key for x in keys])).into(case.empty())


@pytest.mark.slow
def test_splits_merges_events_and_stored_states_agree(case):
    rows, group = case.rows(0, N), columns(N)
    whole = rows.into(blank(case), group=group)
    pieces = [slice(*ends) for ends in itertools.pairwise([0, 1, 1, 40, N])]
    turned = dict(reversed(group.items()))
    parts = [rows.take(x).into(blank(case), group=part(turned, x)) for x in pieces]
    assert sum(reversed(parts)) == whole == pickle.loads(pickle.dumps(whole)) != parts[-1]
    events = from_bytes(sum(parts[:-1]).to_bytes())
    last = [part(group, row) for row in range(40, N)]
    assert rows.take(pieces[-1]).one_by_one(events, group=last) == whole


def test_windows_hold_the_slices_of_their_rows(case):
    rows, group, last = case.rows(0, N), columns(N), slice(60, N)
    expected = rows.take(last).into(blank(case), group=part(group, last))
    by_time = rows.into(TimeWindow(blank(case), 30, 15), group=group, time=np.arange(N))
    by_count = CountWindow(blank(case), 30)
    rows.take(slice(80)).into(by_count, group=part(group, slice(80)))
    rows.take(slice(80, N)).one_by_one(by_count, group=[part(group, n) for n in range(80, N)])
    for window in (by_time, by_count):
        assert window.snapshot() == from_bytes(window.to_bytes()).snapshot() == expected
    assert by_time.timeline()["n_samples"].sum() == expected.n_samples


def test_decay_and_late_truth():
    group = {"region": ["EU", "US"], "tier": 1}
    window = DecayWindow(Slices(Accumulator()), "1h")
    window.update([1, 1], [1, 0], group=group, time=[0, 3600])
    window.update_one(1, 1, group={"region": "EU", "tier": 2}, time="1970-01-01T01:00")
    assert window.snapshot()["region"]["EU"].support().tolist() == [1.5]
    join = DelayedTruth(Slices(Accumulator())).add_predictions([7, 8], [1, 0], group=group)
    join = from_bytes(join.to_bytes()).add_truth([8, 7], [1, 1])
    assert join.target == Slices(Accumulator()).update([1, 1], [1, 0], group=group)


def test_long_batches_on_threads(four_threads, monkeypatch):
    monkeypatch.setattr(crossing, "_CHUNK_ROWS", 5000)
    rows, group = CASES["words"].rows(0, 20_000), columns(20_000)
    group["many"] = np.arange(20_000) % 500
    slices = rows.into(blank(CASES["words"], depth=3), group=group)
    mine = (group["many"] == 7) & (group["tier"] == 1) & (group["region"] == "EU")
    assert slices["many", "tier", "region"][7, 1, "EU"] == rows.take(mine).into(Accumulator())
    assert slices.total == rows.into(Accumulator())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_groups(frame):
    group = {"a": [1, None, 10, 2], "b": [True, False, True, True]}
    slices = Slices(Accumulator()).update([0] * 4, [0] * 4, group=frame(group))
    assert slices == Slices(Accumulator()).update([0] * 4, [0] * 4, group=group)
    assert (list(slices["a"]), list(slices["b"])) == ([1, 2, 10, None], [False, True])
    assert slices["a"][1.0].n_samples == 1
    assert 3 not in slices["a"]


def test_ranges_rise_and_narrow_floats_reach_their_edge():
    slices = Slices(Accumulator(), bins={"x": [0.7, 100]})
    slices.update([0] * 3, [0] * 3, group={"x": np.array([np.inf, 0.7, -1], "f4")})
    assert list(slices["x"]) == ["under 0.7", "0.7 to under 100", "100 or more"]


def test_masks_take_a_value_for_each_image():
    masks = np.zeros((2, 3, 3), int)
    slices = Slices(Accumulator()).update(masks, masks, group={"cam": ["a", "b"]}, flatten=True)
    assert slices["cam"]["b"].n_samples == 9


@pytest.mark.parametrize(
    ("true", "group", "message"),
    [
        ([0, 1], ["EU", "US"], "Slices need columns"),
        ([0, 1], {"a": [1, 2]}, r"the columns \['a'\], and the earlier ones \['a', 'b'\]"),
        ([0, 1], {"a": [1, 2], "b": [1, 2]}, "'b' has 1, and its other values are text"),
        ([0, 1], {"a": [1, 2.5], "b": "x"}, r"a has the value .*2\.5.* at row 1.*bins="),
        ([0, 1], {"a": [1], "b": "x"}, "Give 'a' one value for each of the 2 rows"),
        ([0, None], {"a": 5, "b": "x"}, "y_true has a missing value at row 1"),
        (["p", "q"], {"a": 5, "b": "x"}, "y_pred has the number 0 at row 0"),
    ],
)
def test_a_refused_batch_changes_nothing(true, group, message):
    slices = Slices(Accumulator()).update([0], [0], group={"a": 1, "b": "x"})
    before = slices.to_bytes()
    with pytest.raises(ValueError, match=message):
        slices.update(true, [0, 0], group=group)
    assert slices.to_bytes() == before


def test_a_row_that_earlier_rows_rule_out_is_named():
    slices = Slices(ScoreAccumulator()).update([0], [0.5], group={"a": 1})
    with pytest.raises(ValueError, match="y_true has the label 2 at row 1"):
        slices.update([1, 2], [0.5, 0.5], group={"a": 1})


@pytest.mark.parametrize("size", [100_000, 4000])
def test_a_column_of_ids_is_refused_by_name(size):
    slices, same = Slices(Accumulator()), np.zeros(size, int)

    def feed():
        for start in range(0, 100_000, size):
            slices.update(same, same, group={"tier": same, "user": np.arange(size) + start})

    with pytest.raises(ValueError, match=r"user.* the new value \d+.*column of IDs"):
        feed()
    assert len(slices["user"]) <= slicing.MAX_VALUES


def test_options_are_checked_and_must_match():
    for options in ({"depth": 0}, {"bins": {"a": [2, 1]}}, {"bins": {"a": 3}}, {"bins": [1]}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Slices(Accumulator(), **options)
    with pytest.raises(ValueError, match="bins names 'agee'"):
        Slices(Accumulator(), bins={"agee": [1]}).update([0], [0], group={"age": 1})
    for other in (Slices(Accumulator(), 1), Slices(ScoreAccumulator()), Accumulator()):
        with pytest.raises(ValueError, match="Cannot merge"):
            Slices(Accumulator()).merge(other)
    with pytest.raises(KeyError, match=r"Name up to 2 of \['a'\]"):
        Slices(Accumulator()).update([0], [0], group={"a": 1})["b"]
