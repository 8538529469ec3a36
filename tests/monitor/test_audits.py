"""Audits in the alarm, which follows them, and in the join in memory, which refuses them."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

from streammetrics import AuditAccumulator, DelayedTruth, HistoryAlarm, Slices, TimeWindow


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: TimeWindow(x, "1h")])
def test_the_join_in_memory_refuses_an_audit(wrap):
    with pytest.raises(ValueError, match="never get a truth"):
        DelayedTruth(wrap(AuditAccumulator()))


def steps(random, days, share, recall=0.8):
    """The arguments of `update`, with all flagged rows labelled and a share of the others."""
    true, pred = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
    rows = random.multinomial(5000, [0.1 * recall, 0.1 * (1 - recall), 0.02, 0.88], len(days))
    labelled = random.binomial(rows, np.where(pred, 1, share))
    return {
        "y_true": np.tile([*true, *[np.nan] * 4], len(days)),
        "y_pred": np.tile(pred, 2 * len(days)),
        "count": np.hstack([labelled, rows - labelled]).ravel(),
        "time": np.repeat(np.array(days) * 86400.0, 8),
    }


def alarm_after(random, share):
    history = TimeWindow(AuditAccumulator(), None, "1d")
    return HistoryAlarm(history.update(**steps(random, range(28), share)))


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(0.05, 0.05), (1, 0.02), (0.02, 1)])
def test_an_alarm_keeps_its_rate_of_false_incidents_whoever_is_labelled(before, after):
    random = np.random.default_rng(0)
    found = alarm_after(random, before).update(**steps(random, range(28, 208), after))
    assert sum(x.state == "opened" for x in found) <= 2  # one in 90 days


def test_an_alarm_finds_a_drop_of_recall_among_the_rows_that_are_seldom_labelled():
    random = np.random.default_rng(0)
    first, *_ = alarm_after(random, 0.05).update(**steps(random, range(28, 34), 0.05, recall=0.4))
    assert first.state == "opened"
    assert first.value == pytest.approx(
        {"accuracy": 0.92, "recall:1": 0.4}.get(first.metric, 0.94), abs=0.05
    )


def test_an_alarm_refuses_a_history_in_which_only_flagged_rows_have_labels():
    with pytest.raises(ValueError, match="No row that was predicted as 0 has a label"):
        alarm_after(np.random.default_rng(0), 0)


def test_slices_that_were_labelled_unevenly_show_no_biased_figure(needs):
    """The labelled rows are 93% right, and all rows 75%."""
    needs(module="prometheus_client")
    from streammetrics.monitor.prometheus import Collector

    true, pred = [1, 0, None, 1, 0, None], [1] * 6
    rows = {"group": {"area": ["EU"] * 3 + ["US"] * 3}, "count": [3800, 200, 16000, 110, 90, 19800]}
    slices = Slices(AuditAccumulator()).update(true, pred, **rows)
    shown = []
    slices._repr_pretty_(SimpleNamespace(text=shown.append), False)
    assert shown == [repr(slices)]
    gauges = {x.name: x.samples[0].value for x in Collector(slices).collect() if x.samples}
    assert gauges["streammetrics_window_events"] == 40000
    assert np.isnan(gauges["streammetrics_window_accuracy"])
    window = TimeWindow(slices.empty(), None, "1h").update(true, pred, time=[0] * 6, **rows)
    by_time = functools.partial(window.table, by="time")
    for read in (window.timeline, by_time, lambda: slices.metrics("macro-f1", labels=[1])):
        with pytest.raises(ValueError, match="'area' were labelled more often"):
            read()
