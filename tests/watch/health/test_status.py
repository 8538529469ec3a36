"""The status and the lines of the type `health`, through the command."""

import json
import subprocess
import time

import pytest

from tests.command import eventually
from tests.watch.events import DAY, HOUR, START, append, halves, last, pair, records, traffic

pytestmark = pytest.mark.slow

LINE = "watch log --time at --no-follow"
JOINED = f"{LINE} --truth truth --id id"


def problems(printed):
    return [(x["problem"], x["state"]) for x in records(printed, "health")]


def episode(problem):
    return [(problem, "opened"), (problem, "resolved")]


def during(event, first, stop):
    return START + first * DAY <= event["at"] < START + stop * DAY


@pytest.fixture(scope="module")
def events():
    return list(traffic(12, per_hour=30))


@pytest.mark.parametrize("delay", [60, 6 * HOUR, 2 * DAY])
def test_office_hours_with_late_truths_are_healthy(run, tmp_path, delay):
    def is_at_work(event):
        return (event["at"] - START) // DAY % 7 < 5 and 9 <= event["at"] % DAY / HOUR < 17

    predictions, truths = halves([*filter(is_at_work, traffic(26, per_hour=30))], lambda e: delay)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths)
    printed = run(f"{JOINED} --history h").out
    assert problems(printed) == []
    assert (last(printed)["status"], last(printed)["problems"]) == ("healthy", [])


def test_the_status_is_learning_until_there_are_rows_and_an_alarm(run, tmp_path, events):
    append(tmp_path / "log")
    assert last(run(LINE).out)["status"] == "learning"
    append(tmp_path / "log", *events[:2000])
    assert last(run(LINE).out)["status"] == "healthy"
    assert last(run(f"{LINE} --history h").out)["status"] == "learning"


def test_a_drop_is_an_incident(run, tmp_path):
    append(tmp_path / "log", *traffic(17, breaks_at=15, per_hour=15))
    printed = run(f"{LINE} --by shop --every 6h --history h").out
    assert (last(printed)["status"], problems(printed)) == ("incident", [])


def test_predictions_that_stop_reach_the_webhook(run, tmp_path, events, receiver):
    append(tmp_path / "log", *(x for x in events if not during(x, 9, 10)))
    printed = run(f"{LINE} --webhook {receiver.url}").out
    assert problems(printed) == episode("no-predictions")
    opened, resolved = records(printed, "health")
    assert "2023-11-23T23:5" in opened["since_time"]
    assert opened["time"] < "2023-11-24T01" < "2023-11-25" < resolved["time"]
    assert [x | {"id": 0} for x in receiver.incidents()] == [
        opened | {"id": 0},
        resolved | {"id": 0},
    ]
    assert last(printed)["status"] == "healthy"


@pytest.mark.parametrize("fault", ["stops", "has other IDs"])
def test_a_truth_feed_that_fails_blinds_the_monitor(run, tmp_path, events, fault):
    predictions, truths = halves(events, lambda e: HOUR)
    if fault == "stops":
        truths = [x for x in truths if not during(x, 9, 11)]
    else:
        truths = [x | {"id": f"new-{x['id']}"} if during(x, 9, 11) else x for x in truths]
    for first, stop, state, status in ((0, 10, "opened", "blind"), (10, 13, "resolved", "healthy")):
        append(tmp_path / "log", *(x for x in predictions if during(x, first, stop)))
        append(tmp_path / "truth", *(x for x in truths if during(x, first, stop)))
        printed = run(f"{JOINED} --checkpoint c").out
        assert (problems(printed), last(printed)["status"]) == ([("no-truth", state)], status)


def test_a_truth_feed_that_thins_out_is_a_problem_too(run, tmp_path, events):
    predictions, truths = halves(events, lambda e: HOUR)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *(x for x in truths if not during(x, 6, 10) or x["id"] % 5 == 0))
    opened, resolved = records(run(f"{JOINED} --history h").out, "health")
    assert (opened["problem"], opened["subject"]) == ("no-truth", "share")
    assert "2023-11-21" < opened["time"] < "2023-11-22" < "2023-11-25" < resolved["time"]


@pytest.mark.parametrize("one_in", [1, 20])
def test_nightly_truths_for_a_sample_of_working_days_are_no_problem(run, tmp_path, events, one_in):
    def delay(event):
        day, seconds = divmod(event["at"] - START, DAY)
        return DAY * (3 if day % 7 == 4 else 2 if day % 7 == 5 else 1) - seconds + 1

    predictions, truths = halves(events, delay)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *(x for x in truths if hash((x["id"], 1)) % one_in == 0))
    assert problems(run(f"{JOINED} --history h").out) == []


def test_an_outage_of_predictions_is_not_blamed_on_the_truths(run, tmp_path, events):
    predictions, truths = halves([x for x in events if not during(x, 9, 10)], lambda e: 60)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths)
    assert problems(run(JOINED).out) == episode("no-predictions")


def test_pairs_that_can_never_count_are_named(run, tmp_path, events):
    predictions, truths = halves(events[:200], lambda e: 60)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *(x | {"id": f"other-{x['id']}"} for x in truths))
    assert "no ID has matched" in run(JOINED).err
    (tmp_path / "truth").unlink()
    append(tmp_path / "truth", *(x | {"y_true": f"class {x['y_true']}"} for x in truths))
    assert "No line could be used" in run(JOINED, code=2).err


def test_a_history_takes_no_steps_with_other_groups(run, tmp_path, events):
    append(tmp_path / "log", *events[:100])
    run(f"{LINE} --history h")
    (tmp_path / "h/checkpoint").unlink()
    assert "with a new --history" in run(f"{LINE} --history h --by shop", code=2).err
    assert last(run(f"{LINE} --history h").out)["n_counted"] == 100


def test_a_truth_that_never_comes_is_never_healthy(run, tmp_path, events):
    append(tmp_path / "log", *halves(events, lambda e: 0)[0])
    append(tmp_path / "truth")
    assert last(run(JOINED).out)["status"] == "learning"
    for flags in ("--max-wait 2d", "--silent-after truth=2d"):
        assert last(run(f"{JOINED} {flags}").out)["problems"] == ["no-truth"]


def test_a_dump_of_truths_that_lags_by_two_days_is_no_outage(run, tmp_path, events):
    append(tmp_path / "log", *halves(events, lambda e: 0)[0])
    known = [x for x in events if during(x, 0, 10)]
    append(tmp_path / "truth", *({"id": x["id"], "y_true": x["y_true"]} for x in known))
    printed = run(JOINED).out
    assert (problems(printed), last(printed)["status"]) == ([], "learning")


@pytest.mark.parametrize("field", ["at", "y_true"])
def test_a_renamed_field_opens_a_problem_that_names_it(run, tmp_path, events, field):
    def renamed(event):
        return {"new" if name == field else name: value for name, value in event.items()}

    append(tmp_path / "log", *(renamed(x) if during(x, 9, 10) else x for x in events))
    printed = run(LINE).out
    found = [x for x in records(printed, "health") if x["problem"] == "unusable-lines"]
    assert [x["state"] for x in found] == ["opened", "resolved"]
    assert "2023-11-23T23" < found[0]["time"] < "2023-11-24T01" < "2023-11-25" < found[1]["time"]
    assert found[1]["time"] < "2023-11-25T06"
    assert repr(field) in found[0]["detail"]
    assert last(printed)["status"] == "healthy"


@pytest.mark.parametrize("flags", ["", "--score p", "--score p --threshold 0.3"])
def test_a_model_with_one_answer_is_found_without_any_truth(run, tmp_path, events, flags):
    def logged(event):
        answer = 0 if during(event, 9, 11) else event["y_pred"]
        return {"id": event["id"], "at": event["at"], "y_pred": answer, "p": 0.1 + 0.7 * answer}

    append(tmp_path / "log", *map(logged, events))
    assert problems(run(f"{LINE} --id id {flags}").out) == episode("prediction-mix")


def test_skipping_many_answers_is_blind_unless_a_bound_allows_for_it(run, tmp_path, events):
    append(tmp_path / "log", *(x | {"y_pred": None} if x["id"] % 5 < 3 else x for x in events))
    assert last(run(f"{LINE} --missing skip").out)["problems"] == ["unusable-lines"]
    assert problems(run(f"{LINE} --missing skip --fail-under coverage=0.1").out) == []


def test_an_input_with_no_usable_line_exits_with_2(run, tmp_path):
    append(tmp_path / "log", *({"y_true": 1, "y_pred": 1, "when": START} for _ in range(3)))
    assert "No line could be used" in (message := run(LINE, code=2).err.splitlines()[-1])
    assert "--time" in message
    run(f"{LINE} --history h", code=2)
    assert last(run("watch log --time when --no-follow --history h").out)["n_counted"] == 3


def test_one_bad_line_after_a_good_past_does_not(run, tmp_path, events):
    append(tmp_path / "log", *events[:500])
    run(f"{LINE} --checkpoint c")
    append(tmp_path / "log", "Traceback")
    run(f"{LINE} --checkpoint c")
    append(tmp_path / "log", *[{"renamed": 1}] * 50)
    assert last(run(f"{LINE} --checkpoint c", code=2).out)["status"] == "blind"


def test_a_bound_opens_and_resolves_with_the_window(run, tmp_path, events):
    broken = [x | {"y_pred": x["id"] // 3 % 2} if during(x, 9, 10) else x for x in events]
    line = f"{LINE} --fail-under accuracy=0.85 --checkpoint c"
    append(tmp_path / "log", *(x for x in broken if during(x, 0, 9.5)))
    printed = run(line, code=1)
    (opened,) = records(printed.out, "health")
    assert (opened["problem"], opened["subject"]) == ("bound", "--fail-under accuracy=0.85")
    assert "2023-11-24T00" < opened["time"] < "2023-11-24T04"
    assert last(printed.out)["status"] == "incident"
    assert "must be at least 0.85" in printed.err
    append(tmp_path / "log", *(x for x in broken if during(x, 9.5, 12)))
    assert problems(run(line).out) == [("bound", "resolved")]


def test_quiet_windows_are_pooled_until_they_can_decide(run, tmp_path):
    """With four rows an hour and 5% errors, one window in five lies under 0.9 by chance."""
    append(tmp_path / "log", *traffic(10, per_hour=4))
    assert problems(run(f"{LINE} --fail-under accuracy=0.9").out) == []
    assert problems(run(f"{LINE} --fail-under accuracy=0.99", code=1).out) == [("bound", "opened")]


def test_a_bound_on_scores_and_one_that_is_taken_away(run, tmp_path):
    append(tmp_path / "log", *(pair(1, 1, p=0.6, at=START + n) for n in range(20)))
    line = f"{LINE} --pred y_pred --score p --checkpoint c"
    assert "log-loss is 0.51" in run(f"{line} --fail-over log-loss=0.3", code=1).err
    assert problems(run(f"{line} --fail-over log-loss=0.6").out) == [("bound", "resolved")]


def test_a_bound_that_could_not_be_judged_does_not_pass(run, tmp_path):
    append(tmp_path / "log", *(pair(at=START + n) for n in range(20)))
    assert "has no rows" in run(f"{LINE} --fail-under recall:fraud=0.8", code=1).err


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--silent-after labels=2d", "truth=2d"),
        ("--silent-after soon", "--silent-after"),
        ("--fail-under accuracy", "macro-f1=0.9"),
        ("--fail-under log-loss=0.3", "--fail-over"),
        ("--fail-under roc-auc=0.9", "--score"),
        ("--id id --default-truth 0", "--max-wait"),
    ],
)
def test_wrong_flags_are_refused_at_the_start(run, tmp_path, flags, advice):
    append(tmp_path / "log", pair(at=START))
    assert advice in run(f"{LINE} {flags}", code=2).err


def test_a_live_run_goes_blind_by_the_clock_and_recovers(cli, tmp_path):
    append(log := tmp_path / "log", pair(at=time.time()))
    line = "watch log --time at --silent-after 2s --interval 0.1s"
    with (tmp_path / "out").open("w") as out, cli.start(line, stdout=out, stderr=subprocess.PIPE):

        def statuses():
            whole = (tmp_path / "out").read_text().rpartition("\n")[0]
            return [x.get("status") or x["state"] for x in map(json.loads, whole.splitlines())]

        eventually(lambda: statuses()[-1] == "blind")
        append(log, pair(at=time.time()))
        eventually(lambda: "healthy" in statuses()[statuses().index("blind") :])
        assert [x for x in statuses() if x in ("opened", "resolved")][:2] == ["opened", "resolved"]
