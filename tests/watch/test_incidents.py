"""The incidents of `watch`: live, in a replay and in `backtest`, with late truths and restarts."""

import json
import shutil

import numpy as np
import pytest

from tests.stored import FIXTURES
from tests.watch.events import DAY, HOUR, START, append, halves, last, pair, records

pytestmark = pytest.mark.slow

LINE = "watch log --time at --by region --every 6h --history h --no-follow"
JOIN = f"{LINE} --truth truth --id id"
UNTIL = "--reference-until 2023-11-29"  # after 14 days
FIELDS = ("state", "metric", "group", "expected", "value", "since_time", "time")


def traffic(days, errors, per_day=360):
    """Events of three regions. `errors(day, region)` is the chance of an error."""
    random = np.random.default_rng(0)
    for key, day in enumerate(np.sort(random.uniform(0, days, days * per_day)).tolist()):
        region, true = ("AP", "EU", "US")[key % 3], int(random.integers(2))
        is_wrong = int(random.random() < errors(day, region))
        yield pair(true, true ^ is_wrong, id=key, at=START + day * DAY, region=region)


def two_regions(day, region):
    """US breaks and stays broken. EU breaks later, for a day."""
    is_broken = {"US": day >= 15, "EU": 16 <= day < 17, "AP": False}[region]
    return 0.8 if is_broken else 0.05


def told(printed):
    return [{name: x[name] for name in FIELDS} for x in records(printed.out, "incident")]


def brief(incidents):
    return [(x["state"], x["group"], x["since_time"][5:13]) for x in incidents]


def backtest(run, source):
    found = json.loads(run(f"backtest {source} {UNTIL} --format json").out)["incidents"]
    return [{name: x[name] for name in FIELDS} for x in found]


def in_pieces(run, tmp_path, line, days, **files):
    """What a watcher tells if it is stopped and started again at these times."""
    incidents = []
    for start, stop in zip([0, *days], [*days, np.inf], strict=True):
        for name, events in files.items():
            append(tmp_path / name, *(x for x in events if start <= (x["at"] - START) / DAY < stop))
        incidents += told(run(line))
    return incidents


def test_a_live_run_a_replay_and_a_backtest_give_the_same_incidents(run, tmp_path):
    events = list(traffic(19, two_regions))
    live = in_pieces(run, tmp_path, LINE, [13.9, 15.6, 16.4, 17.3], log=events)
    assert brief(live) == [
        ("opened", "US", "11-30T00"),
        ("opened", "EU", "12-01T00"),
        ("resolved", "EU", "12-01T00"),
    ]
    replay = run(LINE.replace("history h", "history again"))
    assert last(replay.out)["n_open_incidents"] == 1
    shutil.copy(tmp_path / "log", tmp_path / "log.jsonl")
    table = "log.jsonl --time at --by region --every 6h"
    assert live == told(replay) == backtest(run, "h") == backtest(run, table)


def test_errors_that_are_reported_six_hours_late_open_one_incident(run, tmp_path):
    """The time and the figures of a message may be those of truths that were not yet complete."""
    events = list(traffic(18, lambda day, _: 0.04 if 14.5 <= day < 16 else 0.01, per_day=2400))
    predictions, truths = halves(events, lambda e: 6 * HOUR * (e["y_true"] != e["y_pred"]))
    line = f"{JOIN} --judge-after 1m".replace("6h", "3h").replace(" --by region", "")
    live = in_pieces(run, tmp_path, line, [14.1, 15.3], log=predictions, truth=truths)
    assert [x["state"] for x in live] == ["opened", "resolved"]
    assert live == told(run(line.replace("history h", "history again")))
    for ours, complete in zip(live, backtest(run, "h"), strict=True):
        assert ours["state"] == complete["state"]
        for name in ("since_time", "time"):
            gap = np.datetime64(ours[name][:19]) - np.datetime64(complete[name][:19])
            assert abs(gap) <= np.timedelta64(3, "h")


def test_a_drop_that_is_over_when_its_truths_come_is_told_once(run, tmp_path):
    """Errors take eight days, so the alarm also learns from steps that still lack them."""
    events = list(traffic(36, lambda day, _: 0.5 if 16 <= day < 17 else 0.1, per_day=160))
    predictions, truths = halves(events, lambda e: 8 * DAY * (e["y_true"] != e["y_pred"]))
    line = f"{JOIN} --judge-after 1m"
    live = in_pieces(run, tmp_path, line, [20, 25.5], log=predictions, truth=truths)
    expected = [("opened", None, "12-01T00"), ("resolved", None, "12-01T00")]
    assert brief(live) == brief(backtest(run, "h")) == expected
    assert live[0]["expected"] == pytest.approx(0.9, abs=0.02)


def test_missing_answers_open_an_incident(run, tmp_path):
    events = list(traffic(16, lambda *_: 0.05))
    for event in events[15 * 360 :]:
        event["y_pred"] = None if event["id"] % 5 < 3 else event["y_pred"]
    append(tmp_path / "log", *events)
    (incident,) = told(run(LINE))
    assert (incident["metric"], incident["group"]) == ("accuracy", None)
    assert incident["value"] == pytest.approx(0.38, abs=0.06)
    assert backtest(run, "h") == [incident]


@pytest.mark.parametrize("until", ["2023-12-02", "2023-12-04"], ids=["passed", "ahead"])
def test_moving_the_reference_past_an_incident_resolves_it_and_learns_the_level(
    run, tmp_path, until
):
    def errors(day, region):
        return 0.05 if region != "US" or day < 15 else 0.4 if day < 22 else 0.95

    events = list(traffic(23, errors))
    append(tmp_path / "log", *events[: 18 * 360])
    assert brief(told(run(LINE))) == [("opened", "US", "11-30T00")]
    line = f"{LINE} --reference-until {until}"
    assert brief(told(moved := run(line))) == [("resolved", "US", "11-30T00")]
    assert last(moved.out)["n_open_incidents"] == 0
    append(tmp_path / "log", *events[18 * 360 :])
    (further,) = told(run(line))
    assert brief([further]) == [("opened", "US", "12-07T00")]
    assert further["expected"] == pytest.approx(0.6, abs=0.05)


def test_a_drop_that_begins_while_the_alarm_learns_is_not_accepted_unasked(run, tmp_path):
    append(tmp_path / "log", *traffic(15, lambda day, _: 0.5 if day >= 12.5 else 0.05))
    (incident,) = told(run(LINE))
    assert incident["expected"] == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("command", [LINE, f"backtest log.jsonl --time at {UNTIL}"])
def test_a_bound_in_place_of_a_metric_is_refused_at_the_start(run, tmp_path, command):
    for name in ("log", "log.jsonl"):
        append(tmp_path / name, pair("fraud", "fraud", at=START, region="US"))
    assert "--fail-under" in run(f"{command} --metric recall:fraud=0.8", code=2).err


@pytest.mark.parametrize("labels", ["", "--labels 0,1,2"])
def test_an_alarm_that_lacks_its_class_is_tried_again_as_steps_come(run, tmp_path, labels):
    events = list(traffic(24, lambda *_: 0.05, per_day=120))
    for event in events[16 * 120 :: 2]:
        event["y_true"], event["y_pred"] = 2, 2 * (event["at"] < START + 22 * DAY)
    line = f"{LINE} --metric recall:2 {labels}"
    live = in_pieces(run, tmp_path, line, [15.5], log=events)
    assert [(x["state"], x["metric"], x["value"]) for x in live] == [("opened", "recall:2", 0)]


def test_the_open_incident_of_a_version_1_checkpoint_is_resolved_and_not_told_again(run, tmp_path):
    """The fixture is the history of `LINE` on the events below, up to day 15.9."""
    shutil.unpack_archive(FIXTURES / "v1/open-incident.zip", tmp_path / "h")
    events = list(traffic(19, lambda day, region: two_regions(day, region) if day < 17 else 0.05))
    append(tmp_path / "later", *(x for x in events if x["at"] >= START + 15.9 * DAY))
    assert brief(told(run(LINE.replace("watch log", "watch later")))) == [
        ("opened", "EU", "12-01T00"),
        ("resolved", "US", "11-30T00"),
        ("resolved", "EU", "12-01T00"),
    ]
