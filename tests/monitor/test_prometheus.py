import math
import subprocess

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streammetrics import Accumulator, CountWindow, DelayedTruth, DropAlarm, Slices, TimeWindow
from streammetrics.monitor.prometheus import Collector
from tests.command import ROOT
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


def test_weighted_counters_never_fall():
    random, acc = np.random.default_rng(0), Accumulator()
    collector, last = Collector(acc), {}
    for n in (200_000, *[20] * 60):
        true = random.integers(0, 3, n)
        acc.update(true, true * (random.random(n) < 0.98), sample_weight=random.random(n))
        now = {key: value for key, value in scrape(collector).items() if key[0].endswith("_total")}
        assert all(now[key] >= value for key, value in last.items())
        last = now
    assert last["true_positives_total", "1"] == pytest.approx(acc.true_positives()[1])
    acc.reset().update([1], [1])
    assert scrape(collector)["true_positives_total", "1"] == 1


def test_a_new_series_starts_at_zero():
    acc = Accumulator().update(["a"], ["a"])
    collector = Collector(acc)
    scrape(collector)
    acc.update(["b"] * 300, ["a"] * 300)
    assert [scrape(collector)["false_negatives_total", "b"] for _ in range(2)] == [0, 300]


def test_replicas_give_one_class_one_series():
    pages = [scrape(Collector(Accumulator().update([x], [x], group=[x]))) for x in (1, 1.0, True)]
    assert pages[0] == pages[1] == pages[2]


@pytest.mark.full
def test_the_shipped_rules_pass_their_tests(needs):
    cases = ROOT / "examples/prometheus/rules_test.yml"
    subprocess.run([needs(program="promtool"), "test", "rules", cases], check=True)


def test_a_window_gives_the_time_of_its_latest_event():
    window = TimeWindow(Accumulator()).update([1], [1], time=60)
    assert scrape(Collector(window))["latest_event_seconds",] == 60


def test_the_text_missing_and_missing_values_have_a_series_each():
    slices = Slices(Accumulator()).update([1, 0], [1, 0], group={"g": ["missing", None]})
    (events,) = (x for x in Collector(slices).collect() if x.name.endswith("group_events"))
    assert {x.labels["group"] for x in events.samples} == {"g is missing", "g is 'missing'"}
