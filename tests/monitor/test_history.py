import datetime

import numpy as np
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    DelayedTruth,
    EstimateAccumulator,
    HistoryAlarm,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    TimeWindow,
    from_bytes,
)
from streammetrics.monitor.prometheus import Collector
from tests import traffic
from tests.kinds import CASES
from tests.monitor.test_prometheus import scrape
from tests.traffic import DAYS, START, history, hours_in, later

pytestmark = pytest.mark.slow

END = START + 86400 * DAYS


def course(*worse, hours=24):
    """Traffic whose errors are so many times the usual, each for some hours after the history."""
    parts = [traffic.counts("independent", n, 3, x)[24 * DAYS :] for n, x in enumerate(worse, 1)]
    return np.concatenate([traffic.counts("independent", 0, 0), *(x[:hours] for x in parts)])


@pytest.mark.parametrize("shape", ["daily mix", "daily errors", "quiet nights", "outages"])
def test_an_unchanged_model_opens_nothing(shape):
    found = traffic.counts(shape, 0, 7)
    assert later(HistoryAlarm(history(found)), found) == []


def test_one_drop_is_one_incident_that_worsens_and_is_resolved():
    found = course(1, 2, 5, 1)
    alarm = HistoryAlarm(history(found, True))
    opened, worsened, resolved = changes = later(alarm, found, True)
    assert [x.state for x in changes] == ["opened", "worsened", "resolved"]
    assert [hours_in(x.time) // 6 for x in changes] == [4, 8, 12]
    assert {(x.metric, x.group, hours_in(x.since_time)) for x in changes} == {
        ("accuracy", None, 24)
    }
    hours = found[24 * DAYS + 24 : 24 * DAYS + int(hours_in(opened.time))]
    assert opened.value == pytest.approx(hours[..., 0].sum() / hours.sum())
    assert opened.expected == pytest.approx(0.9, abs=0.01)
    assert (worsened.value, resolved.value) == pytest.approx((0.5, 0.9), abs=0.04)
    assert (alarm.incidents, alarm.active) == (changes, [])
    assert str(opened).startswith("opened at 2023-11-30 0")


def test_the_segment_that_explains_a_drop_is_named():
    found = traffic.counts("daily mix", 0, 1, coin=True)
    (incident,) = later(HistoryAlarm(history(found, True)), found, True)
    assert (incident.metric, incident.group) == ("accuracy", 7)
    assert hours_in(incident.time) <= 6


def test_a_slice_is_named_by_its_columns():
    true, pred, time, segment = traffic.events(traffic.counts("independent", 0, 1))
    group = {"area": segment % 3, "plan": segment % 2}
    pred = np.where((time > END) & (segment % 6 == 1), 1 - true, pred)

    def fed(target, rows):
        columns = {name: values[rows] for name, values in group.items()}
        return target.update(true[rows], pred[rows], time=time[rows], group=columns)

    alarm = HistoryAlarm(fed(TimeWindow(Slices(Accumulator()), None, "1h"), time < END))
    assert [x.group for x in fed(alarm, time >= END)] == [{"area": 1, "plan": 1}]


def test_a_rare_class_that_collapses_is_named():
    random, hours = np.random.default_rng(0), np.repeat(np.arange(24 * 15), 1000)
    true = random.choice(["ham", "spam", "fraud"], len(hours), p=[0.6, 0.395, 0.005])
    is_later, time = hours >= 24 * DAYS, START + 3600 * hours
    pred = np.where((random.random(len(true)) < 0.1) | is_later & (true == "fraud"), "ham", true)
    window = TimeWindow(Accumulator(), None, "1h")
    alarm = HistoryAlarm(window.update(true[~is_later], pred[~is_later], time=time[~is_later]))
    (incident,) = alarm.update(true[is_later], pred[is_later], time=time[is_later])
    assert (incident.metric, incident.value) == ("recall:fraud", 0)


def test_a_drop_under_min_drop_is_passed_over():
    found = course(2)
    assert later(HistoryAlarm(history(found), "accuracy", min_drop=0.2), found) == []
    assert later(HistoryAlarm(history(found), "accuracy", min_drop=0.05), found) != []


def test_batches_events_and_restarts_give_the_same_incidents():
    found = course(1, 4, 1, 1, hours=4)
    blank, (true, pred, time, _) = HistoryAlarm(history(found)), traffic.events(found[24 * DAYS :])
    whole, cut, single = (from_bytes(blank.to_bytes()) for _ in range(3))
    time += 86400 * DAYS
    expected, in_parts = whole.update(true, pred, time=time), []
    assert [x.state for x in expected] == ["opened", "resolved"]
    for rows in np.array_split(np.arange(len(true)), 17):
        in_parts += cut.update(true[rows], pred[rows], time=time[rows])
        cut = from_bytes(cut.to_bytes())
    rows = zip(true.tolist(), pred.tolist(), time.tolist(), strict=True)
    one_by_one = [x for t, p, at in rows for x in single.update_one(t, p, time=at)]
    assert in_parts == one_by_one == expected
    assert whole == cut == single != blank


def test_a_refused_batch_changes_nothing():
    found = course(4, hours=6)
    alarm, (true, pred, time, _) = HistoryAlarm(history(found)), traffic.events(found[24 * DAYS :])
    before, time = alarm.to_bytes(), time + 86400 * DAYS
    with pytest.raises(ValueError, match=f"y_pred has a missing value at row {len(true) - 1}"):
        alarm.update(true, [*pred[:-1], None], time=time)
    assert alarm.to_bytes() == before
    assert len(alarm.update(true, pred, time=time)) == 1
    alarm.update([1, 1], [1, 1], time=START)
    assert alarm.n_late == 2


def test_the_open_incident_has_a_live_value_in_prometheus():
    found = course(3, 3.2, hours=8)
    alarm = HistoryAlarm(history(found))
    collector = Collector(alarm)
    assert scrape(collector)["open_incidents",] == 0
    (opened,), (active,) = later(alarm, found), alarm.active
    series = scrape(collector)
    assert (series["open_incidents",], series["incidents_total",]) == (1, 1)
    assert series["incident_value", "accuracy"] == active.value != opened.value
    assert series["incident_since_seconds", "accuracy"] == END


def test_a_join_feeds_the_alarm():
    found = course(4, hours=4)
    true, pred, time, _ = traffic.events(found[24 * DAYS :])
    join, ids = DelayedTruth(HistoryAlarm(history(found))), np.arange(len(true))
    join.add_predictions(ids, pred, time=time + 86400 * DAYS).add_truth(ids[::-1], true[::-1])
    assert [x.state for x in join.target.incidents] == ["opened"]


def daily(target, days, columns):
    return target.update(*columns, time=START + 86400 * np.repeat(days, 500))


@pytest.mark.parametrize("metric", ["roc-auc", "log-loss", "macro-f1", None])
def test_scores_are_followed_by_any_metric(metric):
    random, window = np.random.default_rng(0), TimeWindow(ScoreAccumulator(), None, "1d")
    alarm = HistoryAlarm(daily(window, range(40), traffic.shifted_scores(random, 20_000)), metric)
    assert daily(alarm, range(40, 50), traffic.shifted_scores(random, 5000)) == []
    true, score = traffic.shifted_scores(random, 1000, flipped=0.3)
    (incident,) = daily(alarm, [50, 51], (true, score))
    oracle = {"roc-auc": sk.roc_auc_score, "log-loss": sk.log_loss}.get(incident.metric)
    assert incident.metric == metric or metric is None
    assert oracle is None or incident.value == pytest.approx(oracle(true[:500], score[:500]))


def test_sets_of_labels_are_followed():
    random, window = np.random.default_rng(0), TimeWindow(MultilabelAccumulator(), None, "1d")
    true = random.random((21_000, 4)) < 0.3
    pred = true ^ (random.random(true.shape) < 0.05)
    alarm = HistoryAlarm(daily(window, range(40), (true[:20_000], pred[:20_000])))
    (incident,) = daily(alarm, [40, 41], (true[20_000:], pred[20_000:] & [True, True, False, True]))
    assert (incident.metric, incident.value) == ("recall:2", 0)


def test_an_estimate_opens_an_incident_with_no_truth():
    random = np.random.default_rng(0)
    blank = EstimateAccumulator(ScoreAccumulator().update(*traffic.shifted_scores(random, 20_000)))
    window = TimeWindow(blank, None, "1d")
    alarm = HistoryAlarm(daily(window, range(40), traffic.shifted_scores(random, 20_000)[1:]))
    (incident,) = daily(alarm, [40, 41], traffic.shifted_scores(random, 1000, scale=0.4)[1:])
    assert incident.is_estimate
    assert ": estimated " in str(incident)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"toy", "no truth", "paired", "sparse"}))
def test_every_kind_is_learned_and_saved(name):
    case, time = CASES[name], START + 86400 * (np.arange(1800) // 60)
    alarm = HistoryAlarm(case.rows(0, 1800).into(TimeWindow(case.empty(), None, "1d"), time=time))
    assert case.rows(1, 180).into(alarm, time=time[:180] + 86400 * 30) == []
    assert from_bytes(alarm.to_bytes()) == alarm


def test_local_days_are_compared_with_their_like():
    """Sundays in Tokyo are bad, and begin on Saturday in UTC."""
    random, hours = np.random.default_rng(0), np.repeat(np.arange(24 * 70), 100)
    time = datetime.datetime.fromisoformat("2024-01-01T00:00+09:00").timestamp() + 3600 * hours
    true, old = random.integers(0, 2, len(hours)), hours < 24 * 56
    wrong = np.where((hours // 24 % 7 == 6) | (hours // 24 == 65), 0.2, 0.1)
    pred = true ^ (random.random(len(true)) < wrong)
    window = TimeWindow(Accumulator(), None, "1d", tz="Asia/Tokyo")
    alarm = HistoryAlarm(window.update(true[old], pred[old], time=time[old]))
    found = alarm.update(true[~old], pred[~old], time=time[~old])
    assert [x.since_time.isoformat() for x in found if x.state == "opened"] == [
        "2024-03-05T15:00:00+00:00"
    ]


@pytest.mark.parametrize(
    ("hours", "step", "message"),
    [
        (0, "1h", "rows in 0 steps, over 0 days. It needs 28 steps and 7 days"),
        (72, "1h", "rows in 72 steps, over 3 days. It needs 28 steps and 7 days"),
        (336, "1d", "rows in 14 steps, over 14 days. It needs 28 steps and 28 days"),
    ],
)
def test_a_short_history_is_refused_with_what_it_needs(hours, step, message):
    window = traffic.feed(TimeWindow(Accumulator(), None, step), course()[:hours], 0, False)
    with pytest.raises(ValueError, match=message):
        HistoryAlarm(window)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "acuracy"}, "acuracy"),
        ({"metrics": "roc-auc"}, "roc-auc"),
        ({"metrics": "recall:7"}, "names none of the classes"),
        ({"metrics": "selection-rate:1"}, "cannot drop"),
        ({"min_drop": 5}, "min_drop must be from 0 to under 1"),
        ({"false_alarm_every": 1000}, "at least 10 steps"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        HistoryAlarm(history(course()), **options)


def test_what_is_no_history_of_one_model_is_refused():
    with pytest.raises(ValueError, match="as in TimeWindow"):
        HistoryAlarm(Accumulator())
    pair = TimeWindow(PairedAccumulator(), None, "1d")
    with pytest.raises(ValueError, match="one model"):
        HistoryAlarm(daily(pair, range(30), [np.ones(15_000, int)] * 3))
