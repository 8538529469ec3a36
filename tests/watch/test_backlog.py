"""Counting and judging many ticks at once gives what one tick after another does."""

import contextlib

import numpy as np
import pytest

from streammetrics import combine
from streammetrics.monitor.history import readings
from streammetrics.watch import backlog
from streammetrics.watch.alarm_trainer import AlarmTrainer
from streammetrics.watch.join.joiner import Joiner
from tests.watch.events import DAY, HOUR, START, append, halves, last, records, traffic


def write_log(path, sort):
    """One shop is broken for three days, and one truth or line in a hundred is days late."""
    random = np.random.default_rng(0)
    events = [*traffic(44, 34, per_hour=3)]
    events = [x | {"y_pred": x["y_true"]} if x["at"] > START + 37 * DAY else x for x in events]
    delays = np.where(random.random(len(events)) < 0.01, 12 * DAY, HOUR) * random.random(
        len(events)
    )
    if sort == "whole":
        append(path, *sorted(events, key=lambda x: x["at"] + delays[x["id"]]))
        return
    predictions, truths = halves(events, lambda x: delays[x["id"]])
    changed = [x | {"y_true": 1 - x["y_true"], "at": x["at"] + 2 * DAY} for x in truths[::300]]
    if sort == "biased":
        truths = [x for x in truths if events[x["id"]]["y_pred"] or x["id"] % 4 == 0]
    append(path, *sorted(predictions + truths + changed, key=lambda x: x["at"]))


@pytest.mark.slow
@pytest.mark.parametrize("sort", ["whole", "joined", "biased"])
def test_ticks_that_wait_change_nothing(run, tmp_path, monkeypatch, sort):
    write_log(tmp_path / "log", sort)

    def watch(folder):
        flags = "--time at --by shop --every 12h --no-follow" + " --id id" * (sort != "whole")
        printed = run(f"watch log {flags} --history {folder}").out
        steps = combine(folder).timeline()
        told = records(printed, "incident")
        return told, last(printed) | {"time": None}, {x: steps[x].tolist() for x in steps}

    together = watch("together")
    monkeypatch.setattr(backlog, "_MANY_ROWS", 0)
    monkeypatch.setattr(readings, "_MOST_PANES", 1)
    monkeypatch.setattr(AlarmTrainer, "is_routine", lambda *_: False)
    monkeypatch.setattr(Joiner, "holding", lambda *_: contextlib.nullcontext())
    np.testing.assert_equal(watch("apart"), together)
    assert together[0][0]["group"] == "kiosk"
