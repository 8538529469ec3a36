"""One odd time moves nothing, real gaps lose nothing, and a replay stops when it is told to."""

import random
import signal
import time

import numpy as np
import pytest

from streammetrics.watch import event_time
from streammetrics.watch.sources import follow
from streammetrics.watch.watcher import Watcher
from tests.watch.events import DAY, HOUR, START, append, halves, last, pair, records, tallies

YEAR = 365 * DAY
WHOLE = "watch '*.log' --time at --no-follow"
JOIN = f"{WHOLE} --truth truth --id id"


@pytest.fixture(params=[900, 1 << 20], ids=["short reads", "long reads"])
def reads(request, monkeypatch):
    monkeypatch.setattr(follow, "_READ_BYTES", request.param)


def steady(n, seconds=10):
    return [pair("a", "ab"[key % 4 == 0], id=key, at=START + seconds * key) for key in range(n)]


@pytest.mark.parametrize(
    ("odd", "lead"), [(0, YEAR), (51, YEAR), (51, HOUR), (98, YEAR), (99, YEAR)]
)
def test_an_event_stamped_far_ahead_is_set_aside(run, tmp_path, reads, odd, lead):
    (events := steady(100))[odd]["at"] += lead
    append(tmp_path / "a.log", *events)
    printed = run(WHOLE)
    assert tallies(printed.out, "counted", "set_aside", "late") == [99, 1, 0]
    assert last(printed.out)["window"]["n_samples"] == 99
    assert f"line {odd + 1}: 'at' is " in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("odd", [0, 50, 199])
@pytest.mark.parametrize("side", ["prediction", "truth"])
def test_it_holds_back_no_source_and_expires_no_pair(run, tmp_path, reads, side, odd):
    """A truth counts all the same, at the time of its prediction."""
    predictions, truths = halves(steady(200), lambda e: 30)
    (predictions if side == "prediction" else truths)[odd]["at"] += YEAR
    for worker in (0, 1):
        append(tmp_path / f"{worker}.log", *predictions[worker::2])
    append(tmp_path / "truth", *truths)
    found = last(run(f"{JOIN} --max-wait 2m --checkpoint state").out)
    n_bad = int(side == "prediction")
    assert (found["n_matched"], found["n_malformed"], found["n_late"]) == (200 - n_bad, n_bad, 0)
    append(tmp_path / "0.log", {"id": "next", "y_pred": "a", "at": START + 2100})
    append(tmp_path / "truth", {"id": "next", "y_true": "a", "at": START + 2110})
    found = last(run(f"{JOIN} --max-wait 2m --checkpoint state").out)
    assert found["window"]["n_samples"] == 201 - n_bad


def test_it_is_set_aside_as_the_only_line_of_its_file(run, tmp_path):
    append(tmp_path / "a.log", pair(at=START + YEAR))
    append(tmp_path / "b.log", *steady(50))
    assert last(run(WHOLE).out)["window"]["n_samples"] == 50


def test_max_ahead_lets_a_writer_with_a_fast_clock_count(run, tmp_path):
    (events := steady(100))[50]["at"] += 3 * HOUR
    append(tmp_path / "a.log", *events)
    assert "--max-ahead" in run(WHOLE).err
    assert tallies(run(f"{WHOLE} --max-ahead 4h").out, "counted") == [100]


GAPS = {
    "a quiet weekend": [*range(50), *range(3 * DAY, 3 * DAY + 50)],
    "one line after a month": [*range(50), 30 * DAY],
    "one line before a year": [0, *range(YEAR, YEAR + 50)],
    "a year between": [*range(50), YEAR, YEAR + 1],
    "a line each week": range(0, 2 * YEAR, 7 * DAY),
    "late lines after a weekend": [*range(100, 150), 3 * DAY, *range(50), 3 * DAY + 1],
    "no order": random.Random(0).sample(range(30 * DAY), 200),
    "newest first": range(30 * DAY, 0, -6 * HOUR),
    "a few in no order": [2 * DAY, 0, HOUR],
}


@pytest.mark.parametrize("name", GAPS)
def test_real_gaps_and_disorder_lose_no_row(run, tmp_path, reads, name):
    append(tmp_path / "a.log", *(pair(at=START + at) for at in GAPS[name]))
    assert tallies(run(WHOLE).out, "counted", "set_aside") == [len(GAPS[name]), 0]


def test_after_a_long_pause_the_clock_or_a_second_event_confirms_the_time(run, tmp_path):
    append(tmp_path / "a.log", *steady(20))
    counted = []
    for at in (START + YEAR, START + YEAR + 5, time.time()):
        append(tmp_path / "a.log", pair(at=at))
        counted += tallies(run(f"{WHOLE} --checkpoint state").out, "counted")
    assert counted == [20, 21, 22]


@pytest.mark.parametrize("flags", ["", "--max-wait 24h"])
@pytest.mark.parametrize("order", ["shuffled", "newest first", "by ID"])
def test_a_dump_of_truths_in_any_order_matches_whole(run, tmp_path, monkeypatch, order, flags):
    monkeypatch.setattr(follow, "_READ_BYTES", 9000)
    predictions, truths = halves(steady(900, 1000), lambda e: 20 * HOUR * (e["id"] % 9 == 0))
    keys = {"shuffled": lambda x: hash((x["id"], 7)), "newest first": lambda x: -x["at"]}
    append(tmp_path / "a.log", *predictions)
    append(tmp_path / "truth", *sorted(truths, key=keys.get(order, lambda x: x["id"])))
    printed = run(f"{JOIN} --window 30d {flags}").out
    assert tallies(printed, "matched", "counted") == [900, 1800]
    assert (last(printed)["window"]["accuracy"], records(printed, "health")) == (0.75, [])


@pytest.mark.parametrize("seed", range(20))
def test_the_order_of_lines_is_the_same_for_any_size_of_reads(seed, monkeypatch):
    monkeypatch.setattr(event_time, "_LOOKAHEAD", 32)
    chance = np.random.default_rng(seed)
    times = np.cumsum(chance.choice([1, 1, 1, 400, DAY], 300, p=[0.3, 0.3, 0.3, 0.08, 0.02]))
    times = times + chance.choice([0, -HOUR, HOUR, YEAR, np.nan], 300, p=[0.8, *[0.05] * 4])

    def ordered(size, is_truth):
        merged, leads, latest = [], [], -np.inf
        for stop in range(size, len(times) + size + 1, size):
            block, has_more = times[len(leads) : stop], stop <= len(times)
            if is_truth:
                order = event_time.order_truths(block, has_more)
            else:
                order = event_time.order_events(block, latest, has_more)
            latest = np.fmax.reduce(block[: len(order.leads)][order.leads == 0], initial=latest)
            merged, leads = [*merged, *order.times], [*leads, *order.leads]
        return np.maximum.accumulate(merged), np.sign(leads)

    for is_truth in (False, True):
        for size in (1, 7, 50):
            np.testing.assert_equal(ordered(size, is_truth), ordered(1000, is_truth))


@pytest.mark.slow
def test_a_signal_ends_a_sparse_replay_after_a_few_steps(run, tmp_path, monkeypatch):
    predictions, truths = halves(steady(300, HOUR), lambda e: 1000)
    append(tmp_path / "a.log", *predictions)
    append(tmp_path / "truth", *truths)
    line, advance = f"{JOIN} --history h --window 30d", Watcher._advance

    def advance_and_signal(watcher, now):
        advance(watcher, now)
        if now == START + 50 * HOUR:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Watcher, "_advance", advance_and_signal)
        assert 50 <= last(run(line, code=130).out)["n_matched"] <= 70
    printed = run(line).out
    assert tallies(printed, "lines", "counted", "matched") == [600, 600, 300]
    assert last(printed)["window"]["accuracy"] == 0.75
