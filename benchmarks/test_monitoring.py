"""Simulations of `HistoryAlarm` beside its peers, and the error of estimates."""

import functools
import warnings

import numpy as np
import pytest
from river import drift

from benchmarks.simulated import Tally, trials
from streammetrics import DropAlarm, HistoryAlarm, from_bytes
from tests import traffic
from tests.accumulators.test_estimate import NAMES, estimate_of, measured
from tests.traffic import DAYS, START, history, hours_in, later, shifted_scores

MONTH, END = 30, 24 * DAYS
NOT_NORMAL = ("a steady rise",)  # whose later days are truly worse than its history
QUIET = ("quiet nights", "five at once")  # where the change begins with hardly any traffic


def opened(learned, found, grouped):
    changes = later(from_bytes(learned.to_bytes()), found, grouped)
    return [x for x in changes if x.state == "opened"]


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


def alerts(alarms, found, with_peers):
    """For each detector, the hours after the history at which it speaks."""
    ours = {
        name: [hours_in(x.time) for x in opened(alarms[grouped], found, grouped)]
        for grouped, name in enumerate(("HistoryAlarm", "with 50 groups"))
    }
    return ours | {"three sigma": three_sigma(found)} | (by_event(found) if with_peers else {})


@pytest.mark.parametrize("shape", traffic.SHAPES)
def test_alarms_on_real_traffic(note, shape):
    false, delays, named = {}, {}, []
    for trial, random in enumerate(trials(12, shape)):
        counts = functools.partial(traffic.counts, shape, random.integers(2**32), MONTH)
        alarms = [HistoryAlarm(history(counts(), grouped)) for grouped in (False, True)]
        for name, hours in alerts(alarms, counts(), trial < 4).items():
            false.setdefault(name, []).append(len(hours))
        for name, hours in alerts(alarms, counts(worse=1.5)[: END + 48], True).items():
            delays.setdefault(name, []).append(min(hours, default=np.inf))
        found = opened(alarms[True], counts(coin=True)[: END + 24], True)
        named.append(min((hours_in(x.time) for x in found if x.group == 7), default=np.inf))
    false, delays = (
        {k: np.mean(x) for k, x in false.items()},
        {k: np.median(x) for k, x in delays.items()},
    )
    cells = "; ".join(f"{k} {false[k]:.2f} a month, x1.5 in {delays[k]:.1f} h" for k in false)
    note(f"{shape}: {cells}; a coin flip is named in {np.median(named):.1f} h")
    assert delays["HistoryAlarm"] <= (12 if shape in QUIET else 6)
    # One a month, give or take two standard errors.
    assert max(false["HistoryAlarm"], false["with 50 groups"]) <= 1.6 or shape in NOT_NORMAL


MODELS = {
    "two classes": {},
    "two classes, overconfident": {"temperature": 0.4},
    "five classes": {"n_classes": 5},
    "five classes, overconfident": {"n_classes": 5, "temperature": 0.4},
}


@pytest.mark.parametrize("name", MODELS)
def test_the_error_of_estimates(note, name):
    def error(**change):
        true, score = shifted_scores(np.random.default_rng(1), 200_000, **MODELS[name], **change)
        found, truth = blank.empty().update(score).metrics(*NAMES), measured(true, score)
        return max(abs(found[metric] - truth[metric]) for metric in NAMES)

    with warnings.catch_warnings(record=True, action="always") as warned:
        blank = estimate_of(0, 100_000, **MODELS[name])
    worst = max(error(shift=0.5), error(shift=-0.5), error(scale=0.4), error(scale=2))
    note(
        f"estimates, {name}: worst error under four shifts {worst:.3f}{', warned' * bool(warned)}; "
        f"with a tenth of the truths changed {error(flipped=0.1):.3f}"
    )
    assert worst < 0.01 or warned


def test_false_drift(note):
    false = Tally()
    for random in trials(400, "drift"):
        blank, (_, score) = estimate_of(random, 5000), shifted_scores(random, 2000)
        false.add("independent rows", blank.copy().update(score).drift().p_value < 0.05)
        false.add("each ten times", blank.update(score[:200].repeat(10)).drift().p_value < 0.05)
    note(f"drift at 5% of scores that have not moved: {false}")
    assert false.meets("independent rows", high=0.05)
