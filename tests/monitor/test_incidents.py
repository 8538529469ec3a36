"""Several incidents at once, late rows, and what the alarm learns, through `HistoryAlarm`."""

import numpy as np
import pytest

from streammetrics import Accumulator, HistoryAlarm, Slices, TimeWindow, from_bytes
from streammetrics.monitor.history.incidents import periods
from tests.traffic import DAYS, START, hours_in

pytestmark = pytest.mark.slow

END = 24 * DAYS
REGIONS = {"AP": 200, "EU": 200, "US": 200}


def rows(days, errors, sizes=REGIONS, seed=0):
    """Counted rows by hour and group, with the hours after the history in `hour`.

    `errors(hour, group, true)` is the chance of an error. A size may be a function of the hour.
    """
    random, hours = np.random.default_rng(seed), np.arange(-END, 24 * days)
    parts = []
    for group, size in sizes.items():
        for true in (0, 1):
            n = random.poisson((size(hours) if callable(size) else size) / 2, len(hours))
            wrong = random.binomial(n, errors(hours, group, true))
            for pred, count in ((true, n - wrong), (1 - true, wrong)):
                parts.append(np.broadcast_arrays(hours, group, true, pred, count))
    columns = [np.concatenate(x) for x in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    names = "hour", "group", "true", "pred", "count"
    return {name: x[order] for name, x in zip(names, columns, strict=True)}


def feed(target, found, which, is_sliced=False):
    hour, group, true, pred, count = (x[which] for x in found.values())
    if is_sliced:
        group = dict(zip(("a", "b"), np.array([x.split() for x in group]).T, strict=True))
    return target.update(true, pred, time=START + 3600 * (END + hour), group=group, count=count)


def learn(found, until=0, is_sliced=False, **options):
    window = TimeWindow(Slices(Accumulator()) if is_sliced else Accumulator(), None, "1h")
    return HistoryAlarm(feed(window, found, found["hour"] < until, is_sliced), **options)


def changes(found, until=0, is_sliced=False):
    return feed(learn(found, until, is_sliced), found, found["hour"] >= until, is_sliced)


def brief(incidents):
    return [(x.state, x.group, hours_in(x.since_time), hours_in(x.time)) for x in incidents]


def between(hours, start, stop=np.inf):
    return (hours >= start) & (hours < stop)


def test_two_regions_have_two_incidents_each_with_its_own_start_and_end():
    spans = {"US": (4, np.inf), "EU": (12, 24), "AP": (0, 0)}
    found = rows(3, lambda h, g, _: np.where(between(h, *spans[g]), 0.5, 0.1))
    alarm = learn(found)
    feed(alarm, found, between(found["hour"], 0, 20))
    assert [x.group for x in alarm.active] == ["US", "EU"]
    alarm = from_bytes(alarm.to_bytes())
    feed(alarm, found, found["hour"] >= 20)
    assert [x[:3] for x in brief(alarm.incidents)] == [
        ("opened", "US", 4),
        ("opened", "EU", 12),
        ("resolved", "EU", 12),
    ]
    assert [(x.group, round(x.value, 1)) for x in alarm.active] == [("US", 0.5)]
    bounds = periods(alarm.incidents, START + 3600 * (END + 72)) - np.datetime64(START, "s")
    assert (bounds / np.timedelta64(1, "h") - END).tolist() == [[4, 72], [12, 26]]


@pytest.mark.parametrize("seed", range(3))
def test_one_cause_is_one_incident_in_overlapping_slices_whose_shares_vary(seed):
    def daytime(hours):
        return 200 + 190 * np.cos(2 * np.pi * (hours - 18) / 24)

    sizes = {f"{a} {b}": daytime if a == "US" else 150 for a in REGIONS for b in ("app", "web")}
    errors = lambda h, g, _: np.where(between(h, 4, 60) & ("US" in g), 0.5, 0.1)  # noqa: E731
    told = changes(rows(4, errors, sizes, seed), is_sliced=True)
    assert [(x.state, x.group) for x in told] == [
        ("opened", {"a": "US"}),
        ("resolved", {"a": "US"}),
    ]


def test_a_region_within_a_wider_drop_has_its_own_start_and_end():
    def errors(hours, group, _):
        return np.where(between(hours, 30, 44) & (group == "EU"), 0.7, 0.1 + 0.1 * (hours >= 4))

    told = brief(changes(rows(3, errors)))
    assert [x[:3] for x in told] == [
        ("opened", None, 4),
        ("opened", "EU", 30),
        ("resolved", "EU", 30),
    ]
    assert told[-1][-1] <= 47


def test_two_classes_that_fail_at_different_times_have_two_incidents():
    spans = {0: (4, np.inf), 1: (20, 34)}
    told = changes(rows(3, lambda h, _, true: np.where(between(h, *spans[true]), 0.5, 0.1)))
    assert [(x.state, hours_in(x.since_time)) for x in told] == [
        ("opened", 4),
        ("opened", 20),
        ("resolved", 20),
    ]


def test_a_region_that_stays_broken_is_open_as_soon_as_a_wider_drop_is_resolved():
    def errors(hours, group, _):
        return np.where(between(hours, 4, np.inf if group == "IS" else 20), 0.5, 0.1)

    told = brief(changes(rows(2, errors, {"EU": 1500, "US": 1500, "IS": 30})))
    assert [x[:2] for x in told] == [("opened", None), ("resolved", None), ("opened", "IS")]
    assert told[1][-1] == told[2][-1]


@pytest.mark.parametrize("day", [-14, -6, -1])
def test_one_bad_day_in_the_history_hides_no_later_drop(day):
    def errors(hours, *_):
        return np.select([hours // 24 == day, hours >= 48], [0.7, 0.25], 0.1)

    (incident,) = changes(rows(3, errors))
    assert incident.expected == pytest.approx(0.9, abs=0.01)
    assert 48 < hours_in(incident.time) <= 50


@pytest.mark.parametrize("n_hours", [5, 48, 24 * 7, 24 * 10])
def test_a_drop_in_which_the_history_ends_is_the_new_level(n_hours):
    def errors(hours, group, _):
        return (
            np.select([hours >= 72, hours >= -n_hours], [0.6, 0.3], 0.1) if group == "US" else 0.1
        )

    (incident,) = changes(rows(4, errors))
    assert (incident.group, hours_in(incident.since_time)) == ("US", 72)
    assert incident.expected == pytest.approx(0.7, abs=0.02)


def test_a_new_segment_is_judged_against_the_whole_until_it_is_gone():
    sizes = REGIONS | {"good": lambda h: 30 * (h >= 5), "bad": lambda h: 10 * between(h, 10, 60)}
    told = brief(changes(rows(10, lambda _, g, __: 0.6 if g == "bad" else 0.1, sizes)))
    assert [x[:3] for x in told] == [("opened", "bad", 10), ("resolved", "bad", 10)]
    assert (told[0][-1] <= 15, told[1][-1]) == (True, 60 + 24 * 7)


@pytest.mark.parametrize("launch", [-30, 0])
def test_a_new_version_is_judged_against_its_own_level_once_it_has_one(launch):
    def errors(hours, version, _):
        return np.where((version == "v2") & (hours < 72), 0.05, 0.14)

    sizes = {"v1": lambda h: 600 - 300 * (h >= launch), "v2": lambda h: 300 * (h >= launch)}
    found = rows(4, errors, sizes)
    alarm = learn(found)
    assert feed(alarm, found, between(found["hour"], 0, 50)) == []
    (incident,) = feed(from_bytes(alarm.to_bytes()), found, found["hour"] >= 50)
    assert (incident.group, hours_in(incident.since_time)) == ("v2", 72)
    assert incident.expected == pytest.approx(0.95, abs=0.01)


def test_a_new_version_in_a_region_that_was_always_weak_is_no_incident():
    sizes = {f"{a} v1": 100 for a in REGIONS} | {
        f"{a} v2": lambda h: 100 * (h >= 5) for a in REGIONS
    }
    found = rows(3, lambda _, g, __: 0.4 if "AP" in g else 0.05, sizes)
    assert changes(found, is_sliced=True) == []


def test_a_weekly_cycle_is_learned_on_whichever_days_it_falls():
    """Of 2,000 events a day 10% are errors, but 15% at weekends and then on three other days."""

    def openings(seed):
        saturday = seed % 7

        def errors(hours, *_):
            day = hours // 24 - saturday
            return np.where((day % 7 < 2) | between(day, 3, 6), 0.15, 0.1)

        told = changes(rows(saturday + 6, errors, {"all": 2000 / 24}, seed))
        return [hours_in(x.time) / 24 - saturday for x in told if x.state == "opened"]

    runs = [*map(openings, range(8))]
    assert [day for days in runs for day in days if day <= 3] == []
    assert sum(map(bool, runs)) >= 7


def test_a_flood_of_one_wrong_row_is_no_incident_but_an_hour_of_errors_is():
    found = rows(1, lambda *_: 0.1)
    is_later, flood = found["hour"] >= 0, np.flatnonzero(found["hour"] == 9)[1]
    alarm = learn(found)
    flooded = found | {"count": found["count"] + 300 * (np.arange(len(is_later)) == flood)}
    assert feed(from_bytes(alarm.to_bytes()), flooded, is_later) == []
    broken = found | {"pred": np.where(found["hour"] == 9, 1 - found["true"], found["pred"])}
    assert brief(feed(alarm, broken, is_later))[0] == ("opened", None, 9, 10)


@pytest.mark.parametrize("delay", [2, 6, 20])
def test_errors_that_come_late_open_one_incident_which_ends_when_they_do(delay):
    found = rows(6, lambda h, *_: np.where(between(h, 10, 60), 0.04, 0.01))
    alarm, arrival = learn(found), found["hour"] + delay * (found["true"] != found["pred"])
    on_time = feed(from_bytes(alarm.to_bytes()), found, found["hour"] >= 0)
    assert [x.state for x in on_time] == ["opened", "resolved"]
    (later,) = np.nonzero(found["hour"] >= 0)
    order = later[np.argsort(arrival[later], kind="stable")]
    whole, told = from_bytes(alarm.to_bytes()), []
    for part in np.array_split(order, 5):
        told += feed(alarm, found, part)
        alarm = from_bytes(alarm.to_bytes())
    assert told == feed(whole, found, order) == on_time


@pytest.mark.parametrize("name", ["recall:1=0.8", "accuracy>=0.9", "log-loss < 2", "f1:1=80%"])
def test_a_bound_in_a_name_is_refused(name):
    with pytest.raises(ValueError, match="has a bound"):
        learn(rows(0, lambda *_: 0.1), metrics=name)


@pytest.mark.parametrize("label", ["<=50K", ">50", "n=1"])
def test_a_class_may_look_like_a_bound(label):
    labels, time = [label, "other"] * 30, START + 43200 * np.arange(60)
    window = TimeWindow(Accumulator(), None, "1d").update(labels, labels, time=time)
    assert "1 metrics" in repr(HistoryAlarm(window, f"recall:{label}"))


def test_a_metric_that_no_step_defines_is_refused():
    found = rows(0, lambda *_: 0.1)
    window = feed(TimeWindow(Accumulator([0, 1, 2]), None, "1h"), found, slice(None))
    with pytest.raises(ValueError, match="'recall:2' is defined on 0 of the history's days"):
        HistoryAlarm(window, ["accuracy", "recall:2"])


def test_rows_from_before_the_end_of_the_history_are_judged():
    found = rows(0, lambda *_: 0.1)
    broken = found | {"pred": 1 - found["true"]}
    assert [x.state for x in feed(learn(found), broken, found["hour"] < -END + 5)] == ["opened"]
