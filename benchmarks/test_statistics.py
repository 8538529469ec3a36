"""Simulations: how often intervals cover, how close binned scores come, and how alarms do."""

import functools

import numpy as np
import pytest
from river import drift
from sklearn import metrics as sk

from benchmarks import workloads as w
from benchmarks.interval_coverage import (
    EVERYWHERE,
    ORDINARY,
    SCENARIOS,
    misses,
    names_by_kind,
    pooled,
    simulate,
)
from benchmarks.simulated import Tally, trials
from streammetrics import Accumulator, DropAlarm, ScoreAccumulator
from tests.accumulators.test_score import shape

N_CHECKS = sum(map(len, names_by_kind(2).values())) * (2 * len(SCENARIOS) + 2)


@functools.cache
def coverage(name):
    scenario = SCENARIOS[name]
    return simulate(scenario, 100 if len(scenario.shares) > 100 else 400)


def describe(results):
    return "; ".join(f"{name} {result}" for name, result in results.items())


@pytest.mark.parametrize("name", SCENARIOS)
def test_coverage(note, name):
    note(f"coverage, {name}: {describe(results := coverage(name))}")
    is_ordinary = SCENARIOS[name].is_ordinary
    assert not misses(results, ORDINARY if is_ordinary else EVERYWHERE, N_CHECKS)
    assert not is_ordinary or all(x.n_given == x.n_trials for x in results.values())


@pytest.mark.parametrize("is_ordinary", [True, False])
def test_coverage_over_scenarios(note, is_ordinary):
    results = pooled(coverage(x) for x in SCENARIOS if SCENARIOS[x].is_ordinary == is_ordinary)
    note(f"coverage in all {'ordinary' if is_ordinary else 'hard'} scenarios: {describe(results)}")
    assert not misses(results, ORDINARY if is_ordinary else EVERYWHERE, N_CHECKS)


@pytest.mark.parametrize(("n_classes", "n_each"), [(6000, 20), (600, 200)])
def test_coverage_with_many_classes(note, n_classes, n_each):
    covered = Tally()
    for random in trials(100, n_classes):
        rows = w.labels(n_classes * n_each, n_classes, seed=random.integers(2**32))
        covered.cover("macro-f1", Accumulator().update(*rows).interval("macro-f1"), 0.8)
    note(f"coverage, {n_classes:,} classes of {n_each} rows: {covered}")
    assert not covered.misses(low=0.9)


@pytest.mark.parametrize("name", ["balanced", "rare", "sure", "narrow"])
def test_binned_scores(note, name):
    t, s = shape(name, 2_000_000)
    acc, exact = ScoreAccumulator().update(t, s), sk.roc_auc_score(t, s)
    low, high = acc.roc_auc_bounds()
    assert low <= exact <= high
    errors = (
        abs(acc.roc_auc() - exact),
        high - low,
        abs(acc.average_precision() - sk.average_precision_score(t, s)),
    )
    note(
        "{} scores: ROC AUC error {:.0e}, bounds {:.0e} apart, AP error {:.0e}".format(
            name, *errors
        )
    )


def first_alarms(reference, true, pred):
    """The events at which each detector fires."""
    found = {"DropAlarm": [alert.event for alert in DropAlarm(reference).update(true, pred)]}
    for name, detector in {
        "ADWIN": drift.ADWIN(),
        "Page-Hinkley": drift.PageHinkley(mode="up"),
    }.items():
        found[name] = []
        for event, wrong in enumerate((true != pred).tolist()):
            detector.update(wrong)
            found[name] += [event] * detector.drift_detected
    return found


@pytest.mark.parametrize("n_reference", [2000, 20_000, 200_000])
def test_alarms(note, n_reference):
    """Each stream has 20,000 stable events, and then 10,000 whose error rate is 15%, not 10%."""
    false, delays = {}, {}
    for seed in range(0, 1200, 3):
        reference = Accumulator().update(*w.labels(n_reference, seed=seed, error=0.1))
        halves = (
            w.labels(20_000, seed=seed + 1, error=0.1),
            w.labels(10_000, seed=seed + 2, error=0.15),
        )
        for name, events in first_alarms(reference, *np.concatenate(halves, axis=1)).items():
            false.setdefault(name, []).append(any(event < 20_000 for event in events))
            delays.setdefault(name, []).append(
                next((e - 20_000 for e in events if e >= 20_000), np.inf)
            )
    assert np.mean(false["DropAlarm"]) <= 0.05
    findings = (
        f"{name} {np.mean(false[name]):.1%} false, median delay {np.median(delays[name]):.0f}"
        for name in false
    )
    note(f"alarms, reference of {n_reference:,}: {'; '.join(findings)}")


def test_a_rare_class_collapses(note):
    shares, delays, named = [0.11] * 9 + [0.01], {}, 0
    for seed in range(0, 400, 2):
        reference = Accumulator().update(*w.labels(20_000, shares=shares, seed=seed, error=0.1))
        true, pred = w.labels(20_000, shares=shares, seed=seed + 1, error=0.1)
        pred[10_000:][true[10_000:] == 9] = 0
        named += ("recall", 9) in [alert[:2] for alert in DropAlarm(reference).update(true, pred)]
        for name, events in first_alarms(reference, true, pred).items():
            delays.setdefault(name, []).append(
                next((e - 10_000 for e in events if e >= 10_000), np.inf)
            )
    assert named == 200
    findings = (
        f"{name} caught {np.isfinite(d).mean():.0%}, median delay {np.median(d):.0f}"
        for name, d in delays.items()
    )
    note(f"recall of a 1% class falls to 0: named in {named} of 200; {'; '.join(findings)}")
