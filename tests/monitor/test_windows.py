import datetime
import itertools
import pickle
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streammetrics import Accumulator, CountWindow, DecayWindow, ScoreAccumulator, TimeWindow
from streammetrics.monitor import count_window, window
from tests.kinds import CASES

N = 90
NOON = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC).timestamp()
WINDOWS = {
    "time": lambda acc: TimeWindow(acc, span=50, step=10),
    "all time": lambda acc: TimeWindow(acc, span=None, step=10),
    "decay": lambda acc: DecayWindow(acc, half_life=20),
    "count": lambda acc: CountWindow(acc, size=40),
}
splits = {"seed": st.integers(0, 99), "cuts": st.lists(st.integers(0, N), max_size=4)}


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return request.param


def slices(cuts):
    return [slice(*ends) for ends in itertools.pairwise([0, *sorted(cuts), N])]


def timed(case, seed, n=N):
    rows = case.rows(seed, n)
    rows.keywords["time"] = NOON + np.random.default_rng(seed).uniform(0, 120, n)
    return rows


def recount(case, rows, which):
    plain = rows.take(which)
    plain.keywords.pop("time", None)
    return plain.into(case.empty())


@pytest.mark.slow
@settings(max_examples=8)
@given(**splits)
def test_a_time_window_equals_a_recount(case, seed, cuts):
    rows, one = timed(case, seed), TimeWindow(case.empty(), span=50, step=10)
    for part in slices(cuts):
        rows.take(part).into(one)
    workers = sum(rows.take(part).into(one.empty()) for part in slices(cuts))
    panes = rows.keywords["time"] // 10
    assert one.snapshot() == workers.snapshot() == recount(case, rows, panes > panes.max() - 5)
    assert one.n_late == sum(pane <= panes[: i + 1].max() - 5 for i, pane in enumerate(panes))
    assert one.snapshot(now=(panes.max() + 3) * 10) == recount(case, rows, panes > panes.max() - 2)
    assert one.timeline()["n_samples"].sum() == one.snapshot().n_samples


@settings(max_examples=8)
@given(**splits)
@pytest.mark.slow
def test_a_decay_window_equals_a_recount_with_weights(case, seed, cuts):
    rows, empty = timed(case, seed), DecayWindow(case.empty(), half_life=20)
    workers = sum(rows.take(part).into(empty.empty()) for part in slices(cuts))
    decay = 0.5 ** ((NOON + 200 - rows.keywords["time"]) / 20)
    rows.keywords["sample_weight"] = rows.keywords.get("sample_weight", 1) * decay
    assert workers.snapshot(now=NOON + 200) == recount(case, rows, slice(None))


@pytest.mark.slow
@settings(max_examples=8)
@given(**splits, size=st.sampled_from([1, 7, 40, 200]))
def test_a_count_window_equals_a_recount(case, seed, cuts, size):
    rows, last = case.rows(seed, N), CountWindow(case.empty(), size)
    for number, part in enumerate(slices(cuts)):
        (rows.take(part).into if number % 2 else rows.take(part).one_by_one)(last)
        kept = slice(max(0, part.stop - size), part.stop)
        assert last.snapshot() == recount(case, rows, kept)


@pytest.mark.parametrize("make", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.slow
def test_the_laws_hold_for_windows(case, make):
    counted = isinstance(make(case.empty()), CountWindow)
    first, second = (case.rows(seed, 30) if counted else timed(case, seed, 30) for seed in (1, 2))
    original = first.into(make(case.empty()))
    assert original != original.empty() == original.copy().reset()
    assert first.one_by_one(original.empty()).snapshot() == original.snapshot()
    restored, before = pickle.loads(pickle.dumps(original)), original.to_bytes()
    bad = second._replace(keywords=second.keywords | {"sample_weight": np.r_[np.ones(29), -1]})
    with pytest.raises(ValueError, match="sample_weight has the value -1 at row 29"):
        bad.into(original)
    assert original.to_bytes() == before
    if not counted:
        other = second.into(original.empty())
        assert original + other == other + original
        assert original + original.empty() == original
        assert original.to_bytes() == before
    assert second.into(restored) == second.into(original)


def test_a_long_count_window_spans_chunks(monkeypatch):
    monkeypatch.setattr(count_window, "_CHUNK_EVENTS", 16)
    case = CASES["grouped"]
    rows = case.rows(0, 500)
    last = rows.take(slice(300, 500)).one_by_one(
        rows.take(slice(300)).into(CountWindow(case.empty(), 250))
    )
    assert last.snapshot() == recount(case, rows, slice(250, 500))
    assert sum(len(chunk.keys) for chunk in last._sink.chunks) < 250 + 32


def test_a_class_that_left_the_window_leaves_the_report():
    last = CountWindow(Accumulator(), 2).update(
        [*"ccab"], [*"ddab"], sample_weight=[0.1, 0.2, 1, 1]
    )
    assert (last.snapshot().labels, last.snapshot().f1("macro")) == (["a", "b"], 1)
    fading = DecayWindow(Accumulator(), "1h").update(["c", "a"], ["d", "a"], time=[0, 31 * 3600])
    assert fading.snapshot().labels == ["a"]


def test_a_skipped_row_takes_its_place():
    last = CountWindow(Accumulator(missing="skip"), 2).update(
        [1, 2, 3], [1, 2, None], group=["a", "a", None]
    )
    assert (last.snapshot().labels, last.snapshot().n_skipped) == ([2], 1)
    assert last.update([4, 5], [4, 5]).snapshot().n_skipped == 0


def test_count_windows_do_not_merge_but_their_snapshots_add():
    a, b = (CountWindow(Accumulator(), 2).update([1, 2, 3], [1, 2, x]) for x in (3, 4))
    with pytest.raises(ValueError, match="share no order"):
        a + b
    assert (a.snapshot() + b.snapshot()).accuracy() == 0.75


def test_late_events_are_counted_and_left_out():
    hour = TimeWindow(Accumulator(), "1h", "1m").update_one(1, 1, time=NOON)
    hour.update_one(1, 0, time=NOON - 5 * 3600).update_one(y_true=1, y_pred=0, time=NOON - 4 * 3600)
    assert (hour.snapshot().accuracy(), hour.n_late) == (1, 2)
    assert hour.snapshot(now=NOON + 3601).n_samples == 0
    assert hour.snapshot().n_samples == 1


def test_a_time_far_ahead_is_refused_and_stops_nothing():
    now = time.time()
    hour = TimeWindow(Accumulator()).update([1], [0], time=now - 7200)
    with pytest.raises(ValueError, match=r"time has .* at row 1\. .* ahead of the clock"):
        hour.update([1, 1], [1, 1], time=[now, now + 365 * 86400])
    assert hour.snapshot().accuracy() == 0
    assert hour.update([1], [1]).snapshot().accuracy() == 1
    assert TimeWindow(Accumulator(), max_ahead="2d").update([1], [1], time=now + 86400).n_late == 0


def test_a_window_on_the_clock_empties_by_the_clock(monkeypatch):
    hour, later = TimeWindow(Accumulator()).update_one(1, 1), time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert np.isnan(hour.snapshot().accuracy())


@pytest.mark.parametrize(
    "moment",
    [
        datetime.datetime(2024, 5, 1, 14, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
        [datetime.datetime(2024, 5, 1, 12)],
        np.datetime64("2024-05-01T12:00"),
        np.array(["2024-05-01T12:00"], "M8[ns]"),
        pd.Series([pd.Timestamp("2024-05-01T08:00", tz="America/New_York")]),
        pd.Timestamp("2024-05-01T12:00"),
        pa.array([int(NOON * 1000)], pa.timestamp("ms", "Asia/Tokyo")),
        ["2024-05-01T12:00:00Z"],
        int(NOON),
    ],
)
def test_all_spellings_of_an_instant_agree(moment, monkeypatch):
    monkeypatch.setenv("TZ", "America/Lima")
    time.tzset()
    try:
        timeline = TimeWindow(Accumulator(), step="1s").update([1], [1], time=moment).timeline()
    finally:
        monkeypatch.undo()
        time.tzset()
    assert timeline["start"].tolist() == [datetime.datetime(2024, 5, 1, 12)]


def test_the_timeline_has_each_panes_figures():
    days = TimeWindow(Accumulator(), None, "1d").update(
        [0, 1, 1], [0, 1, 0], time=[0, 3 * 86400, 3 * 86400]
    )
    timeline = days.timeline()
    assert timeline["start"].astype("M8[D]").astype(str).tolist() == ["1970-01-01", "1970-01-04"]
    assert_allclose([timeline["accuracy"], timeline["f1"]], [[1, 0.5], [1, 1 / 3]])


def test_a_missing_time_is_refused_or_skipped():
    with pytest.raises(ValueError, match="time has a missing value at row 1"):
        TimeWindow(Accumulator()).update([1, 1], [1, 1], time=[0, None])
    counts = (
        TimeWindow(Accumulator(missing="skip")).update([1, 1], [1, 1], time=[0, None]).snapshot()
    )
    assert (counts.n_samples, counts.n_skipped) == (1, 1)


def test_what_could_not_be_merged_is_refused_in_another_pane_too():
    with pytest.raises(ValueError, match="y_true has the text 'a' at row 0"):
        TimeWindow(Accumulator()).update([1], [1], time=0).update(["a"], ["a"], time=600)
    scores = TimeWindow(ScoreAccumulator()).update([0], [0.1], time=0)
    with pytest.raises(ValueError, match="one other label"):
        scores.update([2], [0.1], time=600)


def test_memory_does_not_follow_events_or_keys_that_have_left(monkeypatch):
    monkeypatch.setattr(window, "_TOTAL_GROUPS", 50)
    hour, sizes = TimeWindow(Accumulator(), 10, 1), []
    for second in range(1000, 1400):
        hour.update([0, 1], [0, 1], time=second, group=second)
        sizes.append(len(hour.to_bytes()) if second % 40 == 0 else 0)
    assert max(sizes[200:]) < 1.05 * max(sizes[:200])
    assert list(hour.snapshot().groups) == list(range(1390, 1400))


def test_decayed_counts_have_no_intervals():
    fading = DecayWindow(Accumulator(), "1h").update([1, 0], [1, 1], time=[0, 1000])
    with pytest.raises(ValueError, match="weighted or decayed"):
        fading.snapshot().interval("accuracy")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TimeWindow(Accumulator().update([1], [1])), "an empty accumulator"),
        (lambda: TimeWindow(Accumulator(), "1h", "7m"), "multiple of step"),
        (lambda: TimeWindow(Accumulator(), "an hour"), "span must be a duration"),
        (lambda: TimeWindow(Accumulator(), "1w", "1s"), "100,000 panes"),
        (
            lambda: TimeWindow(Accumulator(), None, 1).update(
                *[np.ones(200_000)] * 2, time=np.arange(200_000)
            ),
            "100,000 panes",
        ),
        (lambda: TimeWindow(Accumulator()).update([1], [1], time=NOON * 1000), "epoch seconds"),
        (lambda: TimeWindow(Accumulator()).update([1], [1], time=["1/2/2024"]), "ISO 8601"),
        (lambda: TimeWindow(Accumulator()).merge(TimeWindow(Accumulator(), "2h")), "other options"),
        (lambda: CountWindow(Accumulator(), 0), "size must be"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("span", [None, "1h"])
def test_batches_with_no_times_are_skipped_before_any_row_has_one(span):
    window = TimeWindow(Accumulator(missing="skip"), span)
    for _ in range(3):
        window.update([1], [1], time=[None])
    assert window.snapshot().n_skipped == 3
    assert window.update([1], [1], time=[1.7e9]).snapshot().n_samples == 1
