"""Panes that are counted together must equal panes that are counted one by one."""

import pickle

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from streammetrics import (
    Accumulator,
    DecayWindow,
    MultilabelAccumulator,
    ScoreAccumulator,
    Slices,
    TimeWindow,
    from_bytes,
)
from streammetrics.inputs.batch import Batch
from streammetrics.monitor import pane_store, panes, stacks
from streammetrics.state import _same
from streammetrics.undo import Undo
from tests.kinds import CASES, Case, Rows, integers, scores

N, STEP = 120, 10
KINDS = {name: (case, {}) for name, case in CASES.items()}
_random = np.random.default_rng(0)
COLUMNS = {"sex": _random.choice(["f", "m", None], N), "age": _random.integers(0, 3, N)}
IDS = np.where(_random.random(N) < 0.1, None, _random.integers(0, 30, N))
KINDS |= {
    "examples": (Case(Accumulator, integers, grouped=True, exemplified=True), {}),
    "counts": (Case(Accumulator, integers), {"count": np.arange(N) % 4}),
    "some keys": (Case(Accumulator, integers), {"group": COLUMNS["sex"]}),
    "clusters": (CASES["skipping"], {"cluster": IDS}),
    "slices": (Case(lambda: Slices(Accumulator(missing="skip")), integers), {"cluster": IDS}),
    "sliced scores": (Case(lambda: Slices(ScoreAccumulator(max_bins=8)), scores), {}),
}
QUICK = ("declared", "binned", "examples", "slices")


@pytest.fixture
def stacking(monkeypatch):
    """Stack and join as early as possible."""
    monkeypatch.setattr(panes, "_FEW_PANES", 1)
    monkeypatch.setattr(pane_store, "MAX_OPEN", 2)
    monkeypatch.setattr(pane_store, "_MAX_LOOSE", 2)


def feed(target, rows, which, **extra):
    if target._sink.kind.slicing:
        extra["group"] = {name: values[which] for name, values in COLUMNS.items()}
    return rows.take(which).into(target, **extra)


each_kind = pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in KINDS]
)


def case_and_rows(name):
    case, extras = KINDS[name]
    rows = case.rows(0, N)
    return case, Rows(rows.columns, rows.keywords | extras)


@each_kind
def test_each_pane_equals_an_accumulator_of_its_rows(stacking, name):
    case, rows = case_and_rows(name)
    times = np.arange(N) + np.random.default_rng(1).uniform(0, 40, N)
    times[-1] = N + 39
    window, other = (TimeWindow(case.empty(), 7 * STEP, STEP) for _ in range(2))
    for start in range(0, N, 20):
        feed(window, rows, (part := slice(start, start + 20)), time=times[part])
    for part in (slice(1, None, 2), slice(0, None, 2)):
        other += feed(other.empty(), rows, part, time=times[part])

    indices = times // STEP
    is_held = indices > indices.max() - 7
    expected = feed(case.empty(), rows, is_held)
    restored = pickle.loads(pickle.dumps(window))
    assert restored == window
    for found in (window, other, restored):
        assert found.snapshot() == expected
    for index in (indices.max() - 6, indices.max() - 2):
        alone = feed(case.empty(), rows, indices == index)
        assert window._stored(window._sink.panes[int(index)]) == alone
        assert window.snapshot(now=index * STEP) == feed(
            case.empty(), rows, is_held & (indices <= index)
        )


@each_kind
def test_the_states_of_a_stack_are_those_of_its_panes(stacking, name):
    case, rows = case_and_rows(name)
    times = np.random.default_rng(1).exponential(5 * STEP, N)  # so that some panes have one row
    window = TimeWindow(case.empty(), None, STEP)
    for part in (slice(0, 100), slice(100, N)):
        feed(window, rows, part, time=times[part])
    held, blank = window._sink.panes, case.empty()._counts_state()
    stack = held.between().stack()
    assert stack.sizes().tolist() == [x.counts.n_seen() for x in held.values()]
    for recorder, state in zip(held.values(), stack.pane_states(), strict=True):
        assert _same(blank | state, window._stored(recorder)._counts_state())


@pytest.mark.parametrize("by", [["time"], ["time", "group"], ["group", "time", "class"]])
def test_tables_do_not_depend_on_how_panes_are_held(monkeypatch, by):
    rows = CASES["skipping"].rows(0, 2000)
    rows.keywords["time"] = np.random.default_rng(0).uniform(0, 300, 2000)
    monkeypatch.setattr(stacks, "MAX_GROUPS", 140)  # so that a batch is cut into several stacks
    stacked = rows.into(TimeWindow(Accumulator(missing="skip"), None, STEP))
    monkeypatch.setattr(panes, "_FEW_PANES", 100)
    apart = rows.into(stacked.empty())
    assert (len(stacked._sink.panes._open), len(apart._sink.panes._open)) == (0, 30)
    assert stacked == apart
    names = ["recall"] if "class" in by else ["accuracy", "macro-f1"]
    tables = (window.table(*names, by=by).to_pandas() for window in (stacked, apart))
    assert_frame_equal(*tables, rtol=1e-12)


def test_a_large_batch_gives_the_figures_of_each_hour():
    random = np.random.default_rng(0)
    (true, pred), hours = integers(random, 20_000), random.integers(-50, 250, 20_000) * 2
    times = (hours * 3600 + random.integers(0, 3600, 20_000)).astype("M8[s]")
    table = TimeWindow(Accumulator(), None, "1h").update(true, pred, time=times).table(by="time")
    table = table.to_pandas().query("metric == 'accuracy'")
    assert table["time"].dt.tz_localize(None).tolist() == [*np.unique(hours).astype("M8[h]")]
    assert table["value"].tolist() == [
        np.mean((true == pred)[hours == x]) for x in np.unique(hours)
    ]


def test_a_report_has_the_counts_of_each_step_that_has_rows(stacking):
    window = TimeWindow(Accumulator(missing="skip"), None, 1)
    window.update([None, 1, 1, 0, 0, 1], [1, 1, 0, 0, 1, 1], time=[0, 2, 2, 2, 5, 7])
    details = window.report(zero_division=0)._summary.timeline.details
    assert [details[name].tolist() for name in ("hits", "actual", "predicted")] == [
        [1, 0, 1],
        [2, 0, 1],
        [1, 1, 1],
    ]


def test_an_unknown_axis_is_refused_with_the_name_of_time():
    with pytest.raises(ValueError, match=r"by takes \['class', 'group', 'time'\], not 'hour'"):
        TimeWindow(Accumulator()).update([1], [1]).table(by="hour")


def test_decayed_stacks_weigh_each_row_by_its_age(stacking):
    rows, times = CASES["binned"].rows(0, N), np.random.default_rng(0).uniform(0, 100, N)
    window = rows.into(DecayWindow(CASES["binned"].empty(), STEP), time=times)
    rows.keywords["sample_weight"] *= 0.5 ** ((120 - times) / STEP)
    assert window.snapshot(now=120) == rows.into(CASES["binned"].empty())


def test_what_only_some_panes_had_leaves_with_them(stacking):
    window = TimeWindow(Accumulator(), 4, 1)
    window.update([7.0, 8.0], [7.0, 8.0], time=[0, 1], sample_weight=[2, 3], group=["x", "y"])
    for second in (2, 3, 4):
        window.update([True, False], [True, True], time=[second, second + 1])
    rows = window.snapshot()
    assert (repr(rows.labels), list(rows.groups)) == ("[False, True]", [])
    assert rows.confusion_matrix().dtype == np.int64
    sets = TimeWindow(MultilabelAccumulator(), 4, 1).update(np.eye(3), np.eye(3), time=[0, 1, 1])
    for second in (2, 3, 4):
        sets.update([{1}, {9}], [{1}, {9}], time=[second, second + 1])
    assert sets.snapshot().labels == [1, 9]


def test_a_refusal_takes_back_stacks_and_evictions(stacking, monkeypatch):
    window = TimeWindow(Accumulator(), 6, 1).update([0] * 5, [1] * 5, time=range(5), group=[1] * 5)
    before = window.to_bytes()
    monkeypatch.setattr("streammetrics.monitor.window.MAX_GROUPS", 3)
    with pytest.raises(ValueError, match="too many groups"):
        window.update([0] * 5, [0] * 5, time=range(4, 9), group=range(5))
    assert window.to_bytes() == before


def test_a_correction_reaches_a_stacked_pane(stacking):
    window = TimeWindow(Accumulator(), None, 1).update([0] * 4, [1] * 4, time=[0, 1, 1, 2])
    window.update([0], [1], time=1)
    old, new = (Batch.of_one(("y_true", "y_pred"), (x, 1), None, None, 1.0) for x in (0, 1))
    with Undo() as undo:
        window._sink.correct(old, new, undo)
    assert window.timeline()["accuracy"].tolist() == [0, 1 / 3, 0]


def test_memory_does_not_follow_the_batches(stacking):
    window = TimeWindow(Accumulator(), 8, 1)
    for second in range(100):
        window.update([0] * 4, [1] * 4, time=second + np.arange(4))
    assert sum(held.stack.n_cells for held in window._sink.panes._stacks) < 40


@pytest.mark.parametrize("numbers", [[1, 0], [0], [0.0, 1.0]])
def test_a_stack_with_broken_numbers_is_refused(monkeypatch, numbers):
    window = TimeWindow(Accumulator(), None, 1).update([0, 0], [0, 1], time=[0, 1])
    state = window._state()
    state["panes"][0][0] = np.array(numbers)
    monkeypatch.setattr(window, "_state", lambda: state)
    with pytest.raises(ValueError, match=r"numbers of its panes|does not match"):
        from_bytes(window.to_bytes())
