"""`merge` on a part of a history whose truths are no fair sample."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest

from streammetrics import Accumulator, AuditAccumulator, combine
from tests.watch.events import DAY, HOUR, START
from tests.watch.test_biased_truths import JOINED, WHOLE, Traffic, fraud


def hours(since, until):
    start, stop = (
        datetime.datetime.fromtimestamp(START + x * HOUR, datetime.UTC) for x in (since, until)
    )
    return f"--since {start.isoformat()} --until {stop.isoformat()}"


def merged(run, flags):
    return json.loads(run(f"merge {flags} --format json").out)


def audited_recall(rows, labelled, which):
    audit = AuditAccumulator().update(np.where(labelled, rows.true, None)[which], rows.pred[which])
    return pytest.approx(*audit.metrics("recall:fraud").values(), nan_ok=True)


@pytest.mark.parametrize("is_fair", [False, True])
def test_a_period_too_short_to_show_the_bias_is_judged_with_the_steps_around_it(run, is_fair):
    rows = Traffic.of(600, 10 * HOUR)
    rows.write(labelled := rows.chance < 0.4 if is_fair else rows.reviewed(0.4))
    run(f"{JOINED} --history h --every 1h")
    for hour in (0, 5):
        found, which = merged(run, f"h {hours(hour, hour + 1)}"), rows.at // HOUR == hour
        assert found["n_samples"] == (which & labelled if is_fair else which).sum()
        if not is_fair:
            assert fraud(found)["recall"] == audited_recall(rows, labelled, which)


@pytest.mark.parametrize("by", ["--by shop", "--by shop --by app"])
def test_a_small_group_is_corrected_where_the_whole_hides_its_bias(run, by):
    rows, ids = Traffic.of(), np.arange(20_000)
    is_small = ids % 40 == 0
    labelled = np.where(is_small, rows.reviewed(0.3), rows.chance < 0.3)
    rows.write(labelled, shop=np.where(is_small, "small", "large"), app=ids // 40 % 2)
    run(f"{JOINED} --history h {by}")
    if "app" in by:
        assert "--where" in run("merge h", code=2).err
    else:
        assert fraud(merged(run, "h"))["recall"] == pytest.approx(rows.recall(), abs=0.03)
        assert merged(run, "h")["n_labelled"] == labelled.sum()
    assert "n_labelled" not in merged(run, "h --where shop=large")
    assert rows.recall(labelled & is_small) > rows.recall(is_small) + 0.15
    found = merged(run, "h --where shop=small")
    assert fraud(found)["recall"] == audited_recall(rows, labelled, is_small)


@pytest.mark.parametrize("flags", ["", "--score p --pos-label fraud", "--by app"])
def test_the_correction_keeps_the_examples(run, flags):
    rows, ids = Traffic.of(2000, 2 * HOUR), np.arange(2000)
    scores = np.where(rows.pred == "fraud", 0.9, 0.1)
    rows.write(labelled := rows.reviewed(0.3), shop=ids % 3, app=ids % 2, p=scores)
    run(f"{JOINED} --history h --every 1h --examples id --by shop {flags}")
    for selection, which in {
        "": labelled,
        f"{hours(1, 2)} --where shop=1": labelled & (rows.at >= HOUR) & (ids % 3 == 1),
    }.items():
        found = merged(run, f"h {selection}")
        expected = Accumulator().update(rows.true[which], rows.pred[which], example=ids[which])
        assert found["n_labelled"] == which.sum()
        assert {(x["true"], x["predicted"]): x["examples"] for x in found["mistakes"]} == {
            cell: expected.examples(*cell) for cell in [("fraud", "fine"), ("fine", "fraud")]
        }


def test_the_correction_keeps_the_examples_of_missing_answers(run):
    rows = Traffic.of(2000)
    labelled, is_lost = rows.reviewed(0.3), np.arange(2000) % 10 == 0
    rows._replace(pred=np.where(is_lost, None, rows.pred)).write(labelled)
    run(f"{JOINED} --history h --examples id")
    found = {(x["true"], x["predicted"]): x for x in merged(run, "h")["mistakes"]}["fine", None]
    assert found["count"] == (labelled & is_lost & (rows.true == "fine")).sum()
    assert found["examples"] == combine("h").snapshot().examples("fine", None)
    assert {int(x) % 10 for x in found["examples"]} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [JOINED, f"{JOINED} --score p --pos-label fraud", f"{WHOLE} --task audit"]
)
def test_an_archive_and_the_steps_that_are_left_give_the_whole_history(run, command):
    rows = Traffic.of(3000, 4 * HOUR)
    scores = np.where(rows.pred == "fraud", 0.9, 0.1)
    rows.write(rows.reviewed(0.3), is_whole="--truth" not in command, p=scores)
    run(f"{command} --history h --every 1h")
    whole, middle = (merged(run, f"h {hours(*x)}") for x in [(0, 4), (1, 3)])
    run(f"merge h {hours(0, 2)} --save early.state")
    assert merged(run, "early.state h")["classes"] == whole["classes"]  # each row counts once
    for step in sorted(Path("h").glob("*.state"))[:2]:
        for path in list(Path("h").rglob(step.name)):
            path.unlink()
    for period, expected in {"": whole, hours(1, 3): middle}.items():
        found = merged(run, f"early.state h {period}")
        assert found["n_samples"] == expected["n_samples"]
        assert found["classes"] == expected["classes"]


def test_a_history_in_a_bucket_knows_which_truths_come_late(run, needs):
    rows = Traffic.of(span=DAY)
    delay = np.where(rows.true == "fraud", 2 * DAY * rows.chance, 60)
    rows.write(rows.at + delay < DAY, delay)
    run(f"{JOINED} --window 2d --every 6h --history h")
    store = needs(module="fsspec").filesystem("memory")
    store.put("h", "/late-truths", recursive=True)
    found = merged(run, "memory://late-truths")
    store.rm("/late-truths", recursive=True)
    assert fraud(found)["recall"] == pytest.approx(rows.recall(), abs=0.03)
