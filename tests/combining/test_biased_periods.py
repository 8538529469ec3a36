"""`merge` on a part of a history whose truths are no fair sample."""

import datetime
import json

import numpy as np
import pytest

from streammetrics import Accumulator, AuditAccumulator, combine
from tests.watch.events import HOUR, START
from tests.watch.test_biased_truths import JOINED, Traffic, fraud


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
    assert "n_labelled" not in merged(run, "h")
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
