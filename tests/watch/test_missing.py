"""Predictions that hold no answer, against scikit-learn and against `report` on the same log."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from streammetrics import Accumulator, ScoreAccumulator, TimeWindow, combine
from tests import stored
from tests.watch.events import DAY, START, append, halves, last, pair, records, tallies, traffic

LINE = "watch log --time at --no-follow"
JOINS = ["none", "whole lines", "one source", "one schema", "two sources"]


def failing(bad, n=400, **more):
    """A model that is right in 90% of its answers, and gives `bad` in place of 60% of them."""
    random = np.random.default_rng(0)
    for key in range(n):
        true, is_wrong = int(random.integers(2)), int(random.random() < 0.1)
        event = pair(true, true ^ is_wrong, id=key, at=START + key, p=random.random())
        yield event | {"y_pred": bad, **more} if random.random() < 0.6 else event


def accuracy(events):
    return accuracy_score(*([str(e.get(name)) for e in events] for name in ("y_true", "y_pred")))


def write(folder, events, join):
    """Write the events in one of the layouts, and return its flags."""
    predictions, truths = halves(events, lambda _: 5.5)
    if join == "two sources":
        append(folder / "log", *predictions)
        append(folder / "truth", *truths)
        return "--id id --truth truth"
    if join in ("one source", "one schema"):
        blank = pair(None, None) if join == "one schema" else {}
        events = sorted((blank | x for x in predictions + truths), key=lambda x: x["at"])
    append(folder / "log", *events)
    return "--id id" * (join != "none")


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(("bad", "flags"), [(None, ""), ("ERROR", "--labels 0,1")])
def test_no_answer_is_a_miss(run, tmp_path, join, bad, flags):
    events = list(failing(bad))
    printed = run(f"{LINE} {flags} {write(tmp_path, events, join)}")
    window = last(printed.out)["window"]
    assert window["accuracy"] == accuracy(events) == pytest.approx(0.36, abs=0.03)
    assert window["n_unanswered"] == sum(event["y_pred"] == bad for event in events)
    assert tallies(printed.out, "events", "malformed") == [400, 0]
    assert "Skipped" not in printed.err


@pytest.mark.parametrize("missing", ["wrong", "skip"])
def test_each_policy_gives_the_figures_of_report(run, tmp_path, missing):
    append(tmp_path / "log.jsonl", *failing(None))
    ours = last(run(f"watch log.jsonl --time at --no-follow --missing {missing}").out)["window"]
    theirs = json.loads(run(f"report log.jsonl --missing {missing} --format json").out)
    for name in ("accuracy", "n_samples", "n_skipped", "classes"):
        assert ours[name] == theirs[name]


def test_with_raise_no_answer_is_a_bad_line(run, tmp_path):
    append(tmp_path / "log", pair(), pair(pred=None), pair(pred="b"))
    printed = run("watch log --no-follow --missing raise")
    assert tallies(printed.out, "events", "malformed") == [2, 1]


@pytest.mark.parametrize("text", ['{"out": null', '{"out": {"label" : null}', '{"out": {}'])
def test_a_nested_answer_may_be_null_or_left_out(run, tmp_path, text):
    append(tmp_path / "log", text + ', "y_true": "a"}', {"y_true": "a", "out": {"label": "a"}})
    assert last(run("watch log --no-follow --pred out.label").out)["window"]["accuracy"] == 0.5


@pytest.mark.parametrize("join", JOINS[:1] + JOINS[2:3] + JOINS[4:])
@pytest.mark.parametrize("missing", ["wrong", "skip", "raise"])
def test_a_renamed_field_gives_misses_or_bad_lines(run, tmp_path, join, missing):
    events = [pair(id=n, at=START + n) for n in range(100)]
    events += [{"id": n, "at": START + n, "y_true": "a", "label": "a"} for n in range(100, 150)]
    found = last(run(f"{LINE} --missing {missing} {write(tmp_path, events, join)}").out)
    expected = (50, 0) if (missing, join) == ("wrong", "none") else (0, 50)
    assert (found["window"].get("n_unanswered", 0), found["n_malformed"]) == expected


def test_a_field_that_no_line_has_had_is_named_and_gives_no_misses(run, tmp_path):
    append(tmp_path / "log", pair(pred=None), *[{"y_true": "a", "label": "a"}] * 3)
    printed = run("watch log --no-follow")
    assert tallies(printed.out, "events", "malformed") == [1, 3]
    assert "use --pred" in printed.err


def test_another_line_of_a_request_is_not_its_answer(run, tmp_path):
    note = {"id": 1, "message": "received", "context": {"y_pred": None}}
    append(tmp_path / "log", note, {"id": 1, "y_pred": "a"}, {"id": 1, "y_true": "a"})
    assert last(run("watch log --id id --no-follow").out)["window"]["accuracy"] == 1


@pytest.mark.parametrize("join", ["none", "two sources"])
@pytest.mark.parametrize("bad", [None, "ERROR"])
def test_a_miss_needs_no_score_and_an_answer_does(run, tmp_path, join, bad):
    events = list(failing(bad, p=None))
    scored = [event for event in events if event["p"] is not None]
    true, scores = ([event[name] for event in scored] for name in ("y_true", "p"))
    ScoreAccumulator().update(true, scores, count=[9] * len(true)).save(tmp_path / "reference")
    flags = write(tmp_path, [*events, pair(1, 1, id=400, at=START + 400, p=None)], join)
    found = last(
        run(f"{LINE} --pred y_pred --score p --labels 0,1 --reference reference {flags}").out
    )
    assert (found["window"]["accuracy"], found["n_malformed"]) == (accuracy(events), 1)
    assert found["scores"]["roc_auc"] == pytest.approx(roc_auc_score(true, scores))
    assert found["n_estimated"] == len(scored)


def test_scores_alone_have_no_misses(run, tmp_path):
    append(tmp_path / "log", *(events := list(failing(None, p=None))))
    n_null = sum(event["p"] is None for event in events)
    assert last(run(f"{LINE} --score p").out)["n_malformed"] == n_null
    assert last(run(f"{LINE} --score p --missing skip").out)["window"]["n_skipped"] == n_null
    assert "not scores" in run(f"{LINE} --score p --missing wrong", code=2).err


def test_misses_raise_the_alerts_of_a_reference(run, tmp_path):
    Accumulator().update([0, 1] * 500, [0, 1] * 500).save(tmp_path / "reference")
    append(tmp_path / "log", *failing(None))
    assert records(run(f"{LINE} --reference reference").out, "alert")


@pytest.mark.slow
def test_misses_open_the_incident_that_a_backtest_opens(run, tmp_path):
    events = [
        event | {"y_pred": None}
        if event["at"] > START + 15 * DAY and event["id"] % 5 < 3
        else event
        for event in traffic(17, per_hour=15)
    ]
    append(tmp_path / "log.jsonl", *events)
    printed = run("watch log.jsonl --time at --every 6h --history h --no-follow")
    incident = records(printed.out, "incident")[0]
    assert incident["state"] == "opened"
    assert last(printed.out)["window"]["accuracy"] < 0.6
    until = "--reference-until 2023-11-29 --format json"
    for source in ("h", "log.jsonl --time at --every 6h --missing wrong"):
        told = json.loads(run(f"backtest {source} {until}").out)["incidents"][0]
        assert all(told[name] == incident[name] for name in ("metric", "since_time", "time"))
    assert "--missing wrong" in run(f"backtest log.jsonl --time at {until}", code=2).err


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_history_of_version_1_goes_on_with_misses(run, tmp_path):
    shutil.copytree(stored.FIXTURES / "v1/history", tmp_path / "history")
    events = stored.write_history_inputs(tmp_path, 61)
    late = [events[20] | {"guess": None, "p": None}, events[59] | {"guess": None, "p": None}]
    append(tmp_path / "log", *late)
    run(stored.HISTORY.format("history"))
    true, pred, shop = ([e[name] for e in events + late] for name in ("flag", "guess", "shop"))
    whole = Accumulator(missing="wrong").update(true, pred, group=shop)
    assert combine("history").snapshot() == whole
    assert "--missing wrong" in run(stored.HISTORY.format("history") + " --missing skip", 2).err


def test_only_counts_that_refused_missing_values_merge_with_another_policy():
    strict, lenient, skipping = (
        TimeWindow(Accumulator(missing=missing), None).update([1, 1], [1, pred], time=0).to_bytes()
        for missing, pred in (("raise", 0), ("wrong", None), ("skip", None))
    )
    assert combine([strict, lenient]) == combine([lenient, strict])
    assert combine([strict, lenient]).snapshot().accuracy() == 0.5
    assert combine([combine([strict, lenient]).to_bytes()]).snapshot().n_samples == 4
    with pytest.raises(ValueError, match="missing="):
        combine([strict, lenient, skipping])
