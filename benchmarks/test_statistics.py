"""Simulations: how often intervals cover, how close binned scores come, and how alarms do."""

import warnings

import numpy as np
import pytest
from river import drift
from sklearn import metrics as sk

from benchmarks import workloads as w
from streammetrics import Accumulator, DropAlarm, PairedAccumulator, ScoreAccumulator
from tests.accumulators.test_score import shape

TRIALS = 2000  # so a coverage of 95% is measured to within about 1%
POPULATIONS = {
    "2 even classes": [0.5, 0.5],
    "2 classes, 95:5": [0.95, 0.05],
    "10 even classes": [0.1] * 10,
    "5 classes, 60% to 2%": [0.6, 0.25, 0.08, 0.05, 0.02],
    "3 classes, one of 0.4%": [0.7, 0.296, 0.004],
}
METRICS = {
    "accuracy": ("accuracy", {}),
    "macro F1": ("f1", {"average": "macro", "zero_division": 0}),
    "weighted F1": ("f1", {"average": "weighted", "zero_division": 0}),
    "macro precision": ("precision", {"average": "macro", "zero_division": 0}),
    "balanced accuracy": ("balanced_accuracy", {}),
    "MCC": ("mcc", {}),
    "rarest F1": ("f1", {"average": None, "zero_division": 0}),
}


def answers(shares, accuracy):
    """For each true class, the chance of each prediction. Mistakes favour common classes."""
    wrong = np.array(shares) * (1 - np.eye(len(shares)))
    misses = (1 - accuracy) * np.minimum(1, np.median(shares) / np.array(shares))[:, None]
    return np.eye(len(shares)) * (1 - misses) + misses * wrong / wrong.sum(axis=1, keepdims=True)


def last(value):
    return np.ravel(value)[-1]


@pytest.mark.parametrize("n", [500, 5000])
@pytest.mark.parametrize("name", POPULATIONS)
def test_coverage(note, name, n):
    shares, random = POPULATIONS[name], np.random.default_rng(0)
    k = len(shares)
    joint = np.einsum("t,ta,tb->tab", shares, answers(shares, 0.8), answers(shares, 0.83)).ravel()
    cells = np.indices((k, k, k)).reshape(3, -1)
    whole = PairedAccumulator().update(*cells, sample_weight=joint)
    truth = {key: last(getattr(whole.a, m)(**options)) for key, (m, options) in METRICS.items()}
    truth["macro F1 difference"] = whole.b.f1("macro") - whole.a.f1("macro")
    covered = dict.fromkeys(truth, 0)
    for trial in range(TRIALS):
        rows = cells[:, random.choice(len(joint), n, p=joint)]
        acc = Accumulator(range(k)).update(*rows[:2])
        found = [acc.interval(m, seed=trial, **options) for m, options in METRICS.values()]
        if trial < TRIALS // (4 if k > 5 else 1):  # a thousand cells are slow to resample
            found.append(PairedAccumulator(range(k)).update(*rows).difference("f1", seed=trial))
        for key, (_, low, high) in zip(truth, found, strict=False):
            covered[key] += last(low) <= truth[key] <= last(high)
    covered["macro F1 difference"] *= 4 if k > 5 else 1
    assert min(covered.values()) > 0.8 * TRIALS
    note(
        f"coverage, {name}, {n:,} rows: "
        + ", ".join(f"{key} {100 * x / TRIALS:.1f}" for key, x in covered.items())
    )


@pytest.mark.parametrize("n_each", [20, 200, 300])
def test_coverage_with_many_classes(note, n_each):
    k, trials, covered = 120_000 // n_each, 100 if n_each == 20 else 200, 0
    for trial in range(trials):
        acc = Accumulator().update(*w.labels(k * n_each, k, seed=trial))
        with warnings.catch_warnings(record=True, action="always") as warned:
            _, low, high = acc.interval("f1", seed=trial)
        covered += low <= 0.8 <= high
    assert covered >= 0.9 * trials or warned
    note(f"coverage of macro F1, {k:,} classes of {n_each} rows: {100 * covered / trials:.1f}")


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
    assert named
    findings = (
        f"{name} caught {np.isfinite(d).mean():.0%}, median delay {np.median(d):.0f}"
        for name, d in delays.items()
    )
    note(f"recall of a 1% class falls to 0: named in {named} of 200; {'; '.join(findings)}")
