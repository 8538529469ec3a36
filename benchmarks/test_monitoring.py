"""Simulations of `HistoryAlarm` beside its peers, and the error of estimates."""

import functools
import math

import numpy as np
import pytest
from river import drift

from benchmarks.months import END, SimulatedAlarm
from benchmarks.simulated import Tally, trials
from streammetrics import DropAlarm, HistoryAlarm
from tests import traffic
from tests.accumulators.test_estimate import NAMES, estimate_of, measured
from tests.traffic import DAYS, START, history, hours_in, later, shifted_scores

MONTH = 30
RISING = "a steady rise"  # whose later days are truly worse than its history
# The nearer a shape's false alarms are to one a month, the more months it takes to tell.
MONTHS = {"five at once": 120, "slow wander": 60, "day to day": 60, "bursts": 60}
MOST_FALSE = 0.85  # a month, which leaves room for the false health problems of `watch`
# The median hours that release a92e60e took on the same trials: to see errors rise by half, the
# same with 50 groups, and to name a segment that turns into a coin flip.
DELAYS = dict.fromkeys(traffic.SHAPES, (2, 2, 3)) | {
    "daily errors": (2, 2, 3.5),
    "bursts": (2, 2, 4),
    "day to day": (2.5, 3, 3),
    "quiet nights": (10, 11, 12),
    "weekends": (3, 3, 3),
    "five at once": (11, 11, 12),
}
DELAY_TRIALS = {"five at once": 60}  # whose delays vary most; the others have 20


def months(n, shape):
    """For each trial, the function that gives its traffic with or without a change."""
    return (
        functools.partial(traffic.counts, shape, random.integers(2**32), MONTH)
        for random in trials(n, shape)
    )


@pytest.mark.parametrize("grouped", [False, True])
def test_the_simulated_alarm_opens_what_the_public_one_does(grouped):
    found = traffic.counts("five at once", 0, 10, worse=1.25)
    public = later(HistoryAlarm(history(found, grouped)), found, grouped)
    opened = [(hours_in(x.time), x.group) for x in public if x.state == "opened"]
    assert list(SimulatedAlarm(found, grouped).openings(found)) == opened != []


@pytest.mark.parametrize("shape", [x for x in traffic.SHAPES if x != RISING])
def test_false_alarms_stay_under_one_a_month(note, shape):
    false = [
        [len([*SimulatedAlarm(found, grouped).openings(found)]) for grouped in (False, True)]
        for found in (counts() for counts in months(MONTHS.get(shape, 24), shape))
    ]
    rates, errors = np.mean(false, axis=0), np.std(false, axis=0, ddof=1) / math.sqrt(len(false))
    note(
        f"{shape}: {rates[0]:.2f} ± {errors[0]:.2f} false alarms a month, and {rates[1]:.2f} ± "
        f"{errors[1]:.2f} with 50 groups, in {len(false)} months"
    )
    assert max(rates) <= MOST_FALSE
    assert max(rates + 1.645 * errors) <= 1  # with 95% confidence


@pytest.mark.parametrize("hours_late", [0, 9])
def test_a_weekly_cycle_at_2000_events_a_day(note, hours_late):
    """Errors are half as many again at weekends, and on three weekdays of the fourth week."""
    false, caught = [], Tally()
    for random in trials(80, "weekly"):
        days = (np.arange(END + 24 * 36) - hours_late) / 24 - (DAYS + 21 + random.integers(7))
        wrong = np.where((days % 7 < 2) | ((days >= 3) & (days < 6)), 0.15, 0.1)
        means = np.stack([1 - wrong, wrong], axis=-1)[:, None, None] * [[[0.7], [0.3]]] * 2000 / 24
        found = random.poisson(means)[days < 6]
        opened = [days[END + x] for x, _ in SimulatedAlarm(found, False).openings(found)]
        false.append(sum(day <= 3 for day in opened) * MONTH / (3 - days[END]))
        caught.add("caught", any(day > 3 for day in opened))
    note(f"weekends from {hours_late}:00: {np.mean(false):.2f} false alarms a month; {caught}")
    assert caught.share("caught") >= 7 / 8
    assert np.mean(false) <= MOST_FALSE


def test_a_steady_rise_is_found(note):
    runs = (counts() for counts in months(20, RISING))
    days = [next(SimulatedAlarm(x, False).openings(x), [np.inf])[0] / 24 for x in runs]
    note(f"{RISING} of 1% a day is found after a median of {np.median(days):.1f} days")
    assert max(days) < MONTH


@pytest.mark.parametrize("shape", traffic.SHAPES)
def test_drops_are_found_no_later_than_before(note, shape):
    delays = []
    for counts in months(DELAY_TRIALS.get(shape, 20), shape):
        normal, worse, coin = counts(), counts(worse=1.5)[: END + 49], counts(coin=True)[: END + 25]
        alarms = [SimulatedAlarm(normal, grouped) for grouped in (False, True)]
        named = next((hour for hour, group in alarms[1].openings(coin) if group == 7), 48)
        delays.append([*(next(x.openings(worse), [48])[0] for x in alarms), named])
    medians, means = np.median(delays, axis=0), np.mean(delays, axis=0)
    note(f"{shape}: x1.5, with 50 groups, and a coin flip, in {medians} h; means {means}")
    assert (medians <= DELAYS[shape]).all()


def three_sigma(found):
    """The hours at whose end a day's error rate lies three standard deviations above history's."""
    days = found.reshape(-1, 24, *found.shape[1:]).sum(axis=(1, 2, 3))
    rates = days[:, 1] / days.sum(axis=1)
    is_high = rates[DAYS:] > rates[:DAYS].mean() + 3 * rates[:DAYS].std(ddof=1)
    return 24 * (1 + np.flatnonzero(np.diff(is_high, prepend=False) & is_high))


def by_event(found):
    """When ADWIN sees errors rise, having seen the last day of history, and when DropAlarm does."""
    true, pred, time, _ = traffic.events(found[END - 24 :])
    hours, detector, rises = (time - START) / 3600 - 24, drift.ADWIN(), []
    for hour, wrong in zip(hours.tolist(), (true != pred).tolist(), strict=True):
        before = detector.estimation
        detector.update(wrong)
        rises += [hour] * (detector.drift_detected and hour > 0 and detector.estimation > before)
    alerts = DropAlarm(history(found).snapshot()).update(true[hours > 0], pred[hours > 0])
    return {"ADWIN": rises, "DropAlarm": hours[hours > 0][[x.event for x in alerts]]}


def peers(found):
    """For each other detector, the hours after the history at which it speaks."""
    return {"three sigma": three_sigma(found)} | by_event(found)


@pytest.mark.parametrize("shape", traffic.SHAPES)
def test_the_alarm_is_quicker_than_daily_limits(note, shape):
    false, delays, ours = {}, {}, []
    for trial, counts in enumerate(months(12, shape)):
        normal, worse = counts(), counts(worse=1.5)[: END + 48]
        found = peers(normal) if trial < 4 else {"three sigma": three_sigma(normal)}
        for name, hours in found.items():
            false.setdefault(name, []).append(len(hours))
        for name, hours in peers(worse).items():
            delays.setdefault(name, []).append(min(hours, default=np.inf))
        ours.append(next(SimulatedAlarm(normal, False).openings(worse), [np.inf])[0])
    cells = (
        f"{name} {np.mean(false[name]):.2f} a month, x1.5 in {np.median(delays[name]):.1f} h"
        for name in false
    )
    note(f"{shape}: {'; '.join(cells)}")
    assert np.median(ours) < np.median(delays["three sigma"])


MODELS = {
    "two classes": {},
    "two classes, overconfident": {"temperature": 0.4},
    "five classes": {"n_classes": 5},
    "five classes, a little overconfident": {"n_classes": 5, "temperature": 0.95},
}


def test_five_overconfident_classes_are_refused():
    with pytest.raises(ValueError, match="not calibrated"):
        estimate_of(0, 100_000, n_classes=5, temperature=0.4)


@pytest.mark.parametrize("name", MODELS)
def test_the_error_of_estimates(note, name):
    def error(**change):
        true, score = shifted_scores(np.random.default_rng(1), 200_000, **MODELS[name], **change)
        found, truth = blank.empty().update(score).metrics(*NAMES), measured(true, score)
        return max(abs(found[metric] - truth[metric]) for metric in NAMES)

    blank = estimate_of(0, 100_000, **MODELS[name])
    worst = max(error(shift=0.5), error(shift=-0.5), error(scale=0.4), error(scale=2))
    note(
        f"estimates, {name}: worst error under four shifts {worst:.3f}; "
        f"with a tenth of the truths changed {error(flipped=0.1):.3f}"
    )
    assert worst < 0.01


def test_false_drift(note):
    false = Tally()
    for random in trials(400, "drift"):
        blank, (_, score) = estimate_of(random, 5000), shifted_scores(random, 2000)
        false.add("independent rows", blank.copy().update(score).drift().p_value < 0.05)
        false.add("each ten times", blank.update(score[:200].repeat(10)).drift().p_value < 0.05)
    note(f"drift at 5% of scores that have not moved: {false}")
    assert false.meets("independent rows", high=0.05)
