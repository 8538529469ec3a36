"""The history's files and its alarm, against `report`, `backtest` and a run in many pieces."""

import json

import pytest

from streammetrics import Accumulator, TimeWindow, load
from tests.watch.events import DAY, HOUR, START, append, halves, last, pair, records, traffic

pytestmark = pytest.mark.slow

LINE = "watch log --time at --by shop --every 6h --history h --no-follow"


def kept(folder):
    return sum(map(load, folder.glob("*.state")))


def one_pass(events):
    true, pred, at, shop = ([e[x] for e in events] for x in ("y_true", "y_pred", "at", "shop"))
    window = TimeWindow(Accumulator(missing="wrong"), None, "6h", max_ahead=None)
    return window.update(true, pred, time=at, group=shop)


def same(a, b):
    timelines = ({name: x.tolist() for name, x in w.timeline().items()} for w in (a, b))
    return a.snapshot() == b.snapshot() and next(timelines) == next(timelines)


@pytest.fixture(scope="module")
def events():
    return list(traffic(17, breaks_at=15, per_hour=15))


def test_merge_backtest_and_the_alarm_agree_on_the_history(run, tmp_path, events):
    append(tmp_path / "log", *events)
    (incident,) = records(run(LINE).out, "incident")
    assert (incident["state"], incident["group"]) == ("opened", "kiosk")
    assert len([*(tmp_path / "h").glob("*.state")]) == 17 * 4
    assert same(kept(tmp_path / "h"), one_pass(events))
    assert json.loads(run("merge h --format json").out)["n_samples"] == len(events)
    (told,) = json.loads(run("backtest h --reference-until 2023-11-29 --format json").out)[
        "incidents"
    ]
    assert told == {name: incident[name] for name in told}
    assert "take no --by" in run("backtest h --reference-until 2023-11-29 --by shop", code=2).err
    assert "--time" in run("backtest log --reference-until 2023-11-29", code=2).err


def test_a_replay_gives_what_a_run_in_pieces_gave(run, tmp_path, events):
    predictions, truths = halves(events, lambda e: e["id"] * 7919 % (9 * HOUR))
    line, live = f"{LINE} --truth truth --id id", []
    cuts = [0, *(START + DAY * x for x in (3.3, 14.1, 15.3, 15.4, 15.6, 15.9, 20))]
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        for name, some in (("log", predictions), ("truth", truths)):
            append(tmp_path / name, *(x for x in some if start <= x["at"] < stop))
        live += records(printed := run(line).out, "incident")
    replay = run(line.replace("history h", "history again")).out
    assert live == records(replay, "incident") != []
    assert last(printed) | {"time": 0} == last(replay) | {"time": 0}
    assert same(kept(tmp_path / "h"), one_pass(events))
    assert same(kept(tmp_path / "again"), one_pass(events))


def test_a_step_is_not_judged_by_the_truths_that_come_first(run, tmp_path):
    """After the history, complaints come at once and all other truths half a day later."""
    events = list(traffic(17, per_hour=15))

    def delay(e):
        return DAY / 2 * (e["y_true"] == e["y_pred"] and e["at"] > START + 15 * DAY)

    for name, some in zip(("log", "truth"), halves(events, delay), strict=True):
        append(tmp_path / name, *some)
    line = f"{LINE} --truth truth --id id"
    assert records(run(line).out, "incident") == []
    hasty = run(line.replace("history h", "history again") + " --judge-after 1m")
    assert records(hasty.out, "incident")[0]["value"] < 0.1


def test_a_late_row_joins_its_closed_step_and_a_lost_checkpoint_doubles_nothing(run, tmp_path):
    append(tmp_path / "log", *(events := list(traffic(2))))
    run(LINE)
    append(tmp_path / "log", late := pair(0, 1, at=START + 5, shop="new"))
    run(LINE)
    assert same(kept(tmp_path / "h"), one_pass([*events, late]))
    (tmp_path / "h/checkpoint").unlink()
    run(LINE)
    assert same(kept(tmp_path / "h"), one_pass([*events, late]))


def test_a_state_of_report_starts_the_history(run, tmp_path, events):
    past = [e for e in events if e["at"] < START + 15 * DAY]
    append(tmp_path / "past.jsonl", *past)
    append(tmp_path / "log", *events[len(past) :])
    (tmp_path / "h").mkdir()
    run("report past.jsonl --time at --every 1d --by shop --save h/past.state")
    assert "past.state was not counted as this run counts" in run(LINE, code=2).err
    run("report past.jsonl --time at --every 6h --by shop --save h/past.state")
    assert [x["group"] for x in records(run(LINE).out, "incident")] == ["kiosk"]


def test_new_settings_keep_the_counts_and_the_pending_ids(run, tmp_path, events):
    predictions, truths = halves(events, lambda e: 60)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths[:-5])
    line = f"{LINE} --truth truth --id id"

    def told(flags):
        printed = run(f"{line} {flags}").out
        assert (last(printed)["n_events"], last(printed)["n_pending"]) == (len(events) - 5, 5)
        return [x["state"] for x in records(printed, "incident")]

    assert told("") == ["opened"]
    assert told("--false-alarm-every 30d --max-wait 2d") == []
    assert told("--min-drop 0.99") == ["resolved"]
    assert told("--metric macro-f1 --reference-until 2023-11-25") == ["opened"]
    assert told("--metric recall:spam") == []
    assert told("") == []  # it was never resolved while the alarm was off
    assert "--every" in run(line.replace("6h", "1h"), code=2).err
    append(tmp_path / "truth", *truths[-5:])
    assert last(run(line).out)["n_matched"] == len(events)


def test_a_new_limit_or_reference_of_the_drop_alarm_keeps_the_checkpoint(run, tmp_path):
    Accumulator().update([0, 1] * 500, [0, 1] * 500).save(tmp_path / "reference")
    append(tmp_path / "log", {"id": "x", "y_pred": 1}, *(pair(1, 0, id=n) for n in range(50)))
    line = "watch log --id id --reference reference --checkpoint state --no-follow"
    assert records(run(line).out, "alert")
    append(tmp_path / "log", *(pair(1, 0, id=n) for n in range(50, 100)))
    assert records(run(f"{line} --false-alarm-every 1e5").out, "alert") == []
    Accumulator().update([0, 1] * 900, [0, 1] * 900).save(tmp_path / "reference")
    append(tmp_path / "log", {"id": "x", "y_true": 1})
    assert last(run(line).out)["n_matched"] == 101


def test_a_line_that_lacks_a_field_names_its_flag(run, tmp_path):
    append(tmp_path / "log", {"id": 1, "answer": "a"})
    append(tmp_path / "truth", {"id": 1, "label": "a"})
    said = run("watch log --truth truth --id id --no-follow", code=2).err
    assert "It has no 'y_pred'. To name another field, use --pred." in said
    assert "It has no 'y_true'. To name another field, use --true." in said
