"""Truths that come late, twice or never, and when a step is judged without them."""

import numpy as np
import pytest

from streammetrics import combine
from streammetrics.watch.watcher import Watcher
from tests.watch.events import DAY, HOUR, START, append, halves, last, pair, records, tallies

JOIN = "watch log --truth truth --id id --time at --no-follow"


def write(folder, predictions, truths):
    append(folder / "log", *predictions)
    append(folder / "truth", *sorted(truths, key=lambda truth: truth["at"]))


def spaced(n, seconds, is_wrong=lambda key: False):
    return [pair(1, int(not is_wrong(key)), id=key, at=START + key * seconds) for key in range(n)]


def is_error(event):
    return event["y_true"] != event["y_pred"]


def problems(printed):
    return [x["problem"] for x in records(printed, "health") if x["state"] == "opened"]


@pytest.fixture
def disputed(tmp_path):
    """A fifth of the answers are wrong, and their truths take two days."""
    events = spaced(1000, 400, lambda key: key % 5 == 0)
    write(tmp_path, *halves(events, lambda e: 2 * DAY if is_error(e) else 60))


def test_disputed_truths_that_take_two_days_count(run, disputed):
    printed = run(f"{JOIN} --window 30d").out
    assert (last(printed)["window"]["accuracy"], *tallies(printed, "matched")) == (0.8, 1000)
    assert "unusable-lines" not in problems(printed)


def test_truths_that_come_after_the_wait_are_a_figure_and_a_problem(run, disputed):
    printed = run(f"{JOIN} --max-wait 1d").out
    assert tallies(printed, "matched", "too_late") == [800, 200]
    assert "unusable-lines" in problems(printed)


def test_truths_of_unknown_ids_are_not_too_late(run, tmp_path):
    predictions, truths = halves(spaced(600, 60), lambda e: 30)
    write(tmp_path, predictions[::2], [x for x in truths if x["id"] % 4])
    printed = run(f"{JOIN} --max-wait 10m").out
    assert ("n_too_late" in last(printed), problems(printed)) == (False, [])


def test_evicting_ids_whose_truths_still_come_is_a_problem(run, disputed):
    printed = run(f"{JOIN} --max-pending 50").out
    assert last(printed)["n_evicted"] > 0
    assert "unusable-lines" in problems(printed)


def test_ids_that_never_get_a_truth_are_evicted_quietly_and_corrections_go_on(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr("streammetrics.watch.sources.follow._READ_BYTES", 4000)
    predictions, truths = halves(spaced(3000, 10), lambda e: 30)
    write(tmp_path, predictions, [*truths[::2], {"id": 2990, "y_true": 0, "at": START + 31_000}])
    printed = run(f"{JOIN} --max-pending 600").out
    assert tallies(printed, "matched", "corrected") == [1500, 1]
    assert (last(printed)["n_evicted"] > 900, problems(printed)) == (True, [])


@pytest.mark.parametrize("delay", [2 * HOUR, 20 * DAY])
def test_a_real_truth_replaces_the_default(run, tmp_path, delay):
    events = spaced(100, 60)
    predictions, truths = halves(events, lambda e: delay)
    write(tmp_path, predictions, [*truths[:30], truths[30] | {"y_true": 0}])
    append(tmp_path / "log", {"id": "last", "y_pred": 1, "at": START + delay + 9 * HOUR})
    line = f"{JOIN} --default-truth 0 --window 60d --history h"
    assert "--max-wait" in run(line, code=2).err
    printed = run(f"{line} --max-wait 1h").out
    assert tallies(printed, "defaulted", "corrected", "counted", "waiting") == [100, 30, 131, 1]
    assert last(printed)["window"]["accuracy"] == 0.3
    assert combine(tmp_path / "h").snapshot().accuracy() == 0.3


def test_the_latest_truth_wins(run, tmp_path):
    predictions, truths = halves(spaced(100, 60), lambda e: 60)
    corrections = [x | {"y_true": 0, "at": x["at"] + 9 * DAY} for x in truths[:30]]
    write(tmp_path, predictions, truths + corrections)
    append(tmp_path / "truth", truths[0] | {"at": START + DAY})  # older than its correction
    printed = run(f"{JOIN} --window 1d")
    assert tallies(printed.out, "matched", "corrected", "duplicate") == [100, 30, 1]
    assert (last(printed.out)["window"]["accuracy"], printed.err) == (0.7, "")
    limited = run(f"{JOIN} --window 1d --correct-within 1d").out
    assert (last(limited)["window"]["accuracy"], *tallies(limited, "duplicate")) == (1, 31)


@pytest.mark.parametrize("n", [20, 1000])
def test_two_models_that_share_ids_are_refused(run, tmp_path, n):
    predictions, truths = halves(spaced(n, 60), lambda e: 30)
    both = [
        x | {"model": model, "y_pred": int(model == "old" or x["id"] % 10 > 0)}
        for x in predictions
        for model in ("old", "new")
    ]
    write(tmp_path, both, truths)
    assert "--by model" in run(JOIN, code=2).err
    assert tallies(run(f"{JOIN} --by model").out, "matched") == [2 * n]


@pytest.mark.parametrize(
    "repeats",
    [
        lambda events: events,
        lambda events: [events[5] | {"y_pred": n} for n in range(200)],
        lambda events: [x | {"y_pred": 0} for x in events[::40]],
    ],
    ids=["exact", "one odd ID", "a few retries"],
)
def test_other_repeats_are_duplicates(run, tmp_path, repeats):
    predictions, truths = halves(spaced(800, 1), lambda e: 30)
    write(tmp_path, sorted(predictions + repeats(predictions), key=lambda x: x["at"]), truths)
    printed = run(JOIN).out
    assert tallies(printed, "matched", "duplicate") == [800, len(repeats(predictions))]
    assert last(printed)["window"]["accuracy"] == 1


def traffic(days, error_rate, per_hour=20, seed=0):
    chance = np.random.default_rng(seed)
    for key, at in enumerate(np.sort(chance.uniform(0, days, days * 24 * per_hour)).tolist()):
        true, is_wrong = int(chance.integers(2)), int(chance.random() < error_rate(at))
        yield pair(true, true ^ is_wrong, id=key, at=START + at * DAY, luck=chance.random())


ALARM = f"{JOIN} --history h --every 6h"


@pytest.mark.slow
@pytest.mark.parametrize(("share", "flags"), [(0.9, "--max-wait 30d"), (0.9, ""), (0.3, "")])
def test_a_drop_is_found_promptly_though_many_never_get_a_truth(run, tmp_path, share, flags):
    events = list(traffic(17, lambda day: 0.5 if day >= 16 else 0.05))
    predictions, truths = halves(events, lambda e: HOUR)
    write(tmp_path, predictions, [x for x in truths if events[x["id"]]["luck"] < share])
    printed = run(f"{ALARM} {flags}")
    assert records(printed.out, "incident")[0]["state"] == "opened"
    assert (problems(printed.out), printed.err) == ([], "")


@pytest.mark.slow
@pytest.mark.parametrize("share", [1, 0.8])
@pytest.mark.parametrize(("first_day", "delay"), [(0, DAY / 2), (0, 3 * DAY), (15, 3 * DAY)])
def test_errors_that_are_reported_sooner_open_no_incident(run, tmp_path, share, first_day, delay):
    events = list(traffic(21, lambda day: 0.1))

    def delay_of(event):
        return 60 if is_error(event) or event["at"] < START + first_day * DAY else delay

    predictions, truths = halves(events, delay_of)
    truths = [x for x in truths if events[x["id"]]["luck"] < share and x["at"] < START + 21 * DAY]
    write(tmp_path, predictions, truths)
    printed = run(ALARM).out
    assert (records(printed, "incident"), last(printed)["status"]) == ([], "healthy")


@pytest.mark.parametrize(("last_truth", "expected"), [(10, 8), (7, 5)])
def test_truth_is_complete_up_to_the_delay_or_to_where_it_stopped(
    run, tmp_path, monkeypatch, last_truth, expected
):
    found, finish = [], Watcher.finish
    monkeypatch.setattr(Watcher, "finish", lambda x: (found.append(x.complete_until()), finish(x)))
    predictions, truths = halves(spaced(2400, 360), lambda e: 2 * DAY)
    write(tmp_path, predictions, [x for x in truths if x["at"] < START + last_truth * DAY])
    run(JOIN)
    assert found == [pytest.approx(START + expected * DAY, abs=3 * HOUR)]


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["--judge-after 6h", "--max-wait 6h"])
def test_a_restart_with_a_shorter_wait_judges_the_steps_that_waited(run, tmp_path, remedy):
    events = list(traffic(17, lambda day: 0.5 if day >= 16 else 0.05))
    predictions, truths = halves(events, lambda e: HOUR)
    write(tmp_path, predictions, [x for x in truths if x["at"] < START + 16 * DAY or x["id"] % 2])
    assert records(run(ALARM).out, "incident") == []
    assert records(run(f"{ALARM} {remedy}").out, "incident")[0]["state"] == "opened"


def test_a_retry_takes_the_place_of_an_empty_answer(run, tmp_path):
    answers = [{"id": key, "y_pred": x, "at": START} for key in range(20) for x in (None, 1, None)]
    write(tmp_path, answers, [{"id": key, "y_true": 1, "at": START + 1} for key in range(20)])
    printed = run(JOIN).out
    assert (last(printed)["window"]["accuracy"], *tallies(printed, "set_aside")) == (1, 40)
