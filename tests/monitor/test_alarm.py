import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from streammetrics import Accumulator, DropAlarm, from_bytes
from streammetrics.stats.intervals import upper_bound

SHARES = [0.5, 0.3, 0.19, 0.01]


def stream(seed, n, error=0.1):
    random = np.random.default_rng(seed)
    true = random.choice(4, n, p=SHARES)
    return true, np.where(random.random(n) < error, (true + random.integers(1, 4, n)) % 4, true)


@pytest.fixture(scope="module")
def reference():
    return Accumulator().update(*stream(0, 50_000))


def test_the_reference_bound_is_clopper_and_pearsons():
    errors = np.array([0, 1, 10, 5000, 99, 7, 0, 10**8])
    trials = np.array([10, 10, 1000, 50_000, 100, 7, 0, 10**9])
    exact = np.nan_to_num(stats.beta.ppf(0.99, errors + 1, trials - errors), nan=1)
    ours = upper_bound(errors, trials, np.full(len(errors), 0.01))
    assert (ours >= exact - 1e-9).all()
    assert_allclose(ours, exact, rtol=2e-4)


@pytest.mark.parametrize("n_reference", [200, 50_000])
def test_stable_streams_keep_the_stated_rate(n_reference):
    alerts = [
        DropAlarm(Accumulator().update(*stream(seed, n_reference)), 10_000).update(
            *stream(seed + 999, 5000)
        )
        for seed in range(100)
    ]
    assert sum(map(len, alerts)) <= 100 * 5000 / 10_000


def test_an_improvement_never_fires(reference):
    assert DropAlarm(reference, 100).update(*stream(1, 200_000, error=0.0)) == []
    assert DropAlarm(reference).update(*stream(1, 200_000, error=0.07)) == []


def test_a_drop_says_what_fell_how_far_and_when(reference):
    alarm = DropAlarm(reference)
    assert alarm.update(*stream(1, 5000), time=np.arange(5000)) == []
    alerts = alarm.update(*stream(2, 3000, error=0.25), time=5000 + np.arange(3000))
    (alert,) = (alert for alert in alerts if alert.metric == "accuracy")
    assert alert.before == reference.accuracy()
    assert 0.6 < alert.after < 0.85
    assert 4700 < alert.since < alert.event < 5400
    assert (alert.since_time.timestamp(), alert.time.timestamp()) == (alert.since, alert.event)
    assert str(alert).startswith(f"accuracy fell from {alert.before:.3f} to {alert.after:.3f}")


def test_the_collapse_of_a_rare_class_is_named(reference):
    true, pred = stream(1, 5000)
    first = DropAlarm(reference).update(true, np.where(true == 3, 0, pred))[0]
    assert (first.metric, first.label) == ("recall", 3)


def test_a_drop_alerts_once_until_it_has_recovered(reference):
    alarm = DropAlarm(reference)
    for seed, error, expected in [(1, 0.3, 1), (2, 0.3, 1), (3, 0.08, 1), (4, 0.3, 2)]:
        alarm.update(*stream(seed, 20_000, error))
        assert [alert.metric for alert in alarm.alerts].count("accuracy") == expected
        assert ("accuracy" in [alert.metric for alert in alarm.active]) == (error > 0.1)


def test_a_drop_stays_active_after_a_thousand_later_alerts():
    labels = np.tile(np.arange(600), 100)
    alarm = DropAlarm(Accumulator().update(labels, labels), 1000)
    alerts = alarm.update(labels[:12_000], (labels[:12_000] + 1) % 600)
    assert len(alerts) == 1 + 2 * 600
    for same in (alarm, restored := from_bytes(alarm.to_bytes())):
        assert (same.active, same.alerts) == (alerts, alerts[-1000:])
    assert restored == alarm


def test_batches_single_events_and_restarts_give_the_same_alerts(reference):
    true, pred = stream(1, 900, error=0.3)
    whole, alarm, found = DropAlarm(reference), DropAlarm(reference), []
    for t, p in zip(true[:450].tolist(), pred[:450].tolist(), strict=True):
        found += alarm.update_one(t, p)
    alarm = from_bytes(alarm.to_bytes())
    assert found + alarm.update(true[450:], pred[450:]) == whole.update(true, pred) != []
    assert alarm == whole


def test_the_references_options_apply_and_new_classes_count_for_accuracy():
    reference = Accumulator(ignore_index="-", missing="skip").update(["a"] * 999, ["a"] * 999)
    alarm = DropAlarm(reference)
    assert alarm.update(["-", None, "new"] * 50, ["a", "a", "new"] * 50) == []
    assert [alert.metric for alert in alarm.update(["new"] * 9, ["other"] * 9)] == ["accuracy"]


def test_bad_input_is_refused_and_changes_nothing(reference):
    alarm = DropAlarm(reference)
    for true, message in [([0, None], "missing value at row 1"), (["a", "b"], "the text 'a'")]:
        with pytest.raises(ValueError, match=message):
            alarm.update(true, [0, 1])
    assert alarm == DropAlarm(reference)
    with pytest.raises(ValueError, match="with rows"):
        DropAlarm(Accumulator())
    with pytest.raises(ValueError, match="weighted"):
        DropAlarm(Accumulator().update([1], [1], sample_weight=[2]))


def test_it_fires_on_the_published_degradation(published):
    parts = dict(list(pd.read_csv(published / "nannyml_california.csv").groupby("partition")))
    reference = Accumulator().update(parts["reference"].y_true, parts["reference"].y_pred)
    alerts = DropAlarm(reference).update(parts["analysis"].y_true, parts["analysis"].y_pred)
    assert "accuracy" in [alert.metric for alert in alerts]
