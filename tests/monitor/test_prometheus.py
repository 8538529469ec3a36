import math

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streammetrics import Accumulator, CountWindow, DelayedTruth, DropAlarm, TimeWindow
from streammetrics.monitor.prometheus import Collector
from tests.kinds import CASES


def scrape(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = [sample for family in families for sample in family.samples]
    series = {(s.name.removeprefix("streammetrics_"), *s.labels.values()): s.value for s in samples}
    assert len(series) == len(samples)
    return series


def test_counters_keep_what_the_window_lets_go():
    last = CountWindow(Accumulator(), 2).update([*"aabb"], [*"abbb"], group="eu")
    series = scrape(Collector(last))
    assert [
        series[f"{n}_total", "a"] for n in ("true_positives", "false_positives", "false_negatives")
    ] == [1, 0, 1]
    assert (series["events_total",], series["window_events",], series["window_accuracy",]) == (
        4,
        2,
        1,
    )
    assert (series["window_class_f1", "b"], series["window_group_events", "eu"]) == (1, 2)
    assert math.isnan(series["window_class_recall", "a"])


def test_an_empty_window_gives_nan():
    assert math.isnan(scrape(Collector(TimeWindow(Accumulator())))["window_f1",])


def test_classes_past_the_cap_share_a_counter_that_never_falls():
    acc = Accumulator().update([*"aabc"], [*"aabc"])
    collector = Collector(acc, max_classes=1)
    assert scrape(collector)["true_positives_total", "true"] == 2
    acc.update([*"bbbb"], [*"bbbb"])
    hits = {key[1]: n for key, n in scrape(collector).items() if key[0] == "true_positives_total"}
    assert hits == {"a": 2, "true": 6}


def test_odd_labels_keep_a_series_each():
    labels = ["", '""', 'a"} 1\nevil{x="', "\\", "\ud800"]
    series = scrape(Collector(Accumulator().update(labels, labels)))
    assert sum(key[0] == "true_positives_total" and bool(key[1]) for key in series) == len(labels)


def test_joins_and_alarms_are_exposed():
    alarm = DropAlarm(Accumulator().update([0, 1] * 500, [0, 1] * 500))
    join = DelayedTruth(alarm).add_predictions(range(30), [0] * 30).add_truth(range(20), [1] * 20)
    series = scrape(Collector(join))
    assert (series["matched_total",], series["pending",], series["active_drops",]) == (20, 10, 3)
    assert series["drop", "1", "recall"] == 0


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_kind_can_be_scraped(case):
    hour = case.rows(0, 50).into(TimeWindow(case.empty()))
    assert scrape(Collector(hour))["events_total",] == hour.snapshot().n_samples
