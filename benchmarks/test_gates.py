"""Simulations: how often a gate fails, by the number of rows and by the true drop."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulated import Rows, Tally, trials, users
from streammetrics import Accumulator, PairedAccumulator, ScoreAccumulator
from streammetrics.gating.checks import ModelComparison, judge
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.rules import WORSE, Gate, Rule
from streammetrics.report.verdict import Status

MARGIN, ERRORS, CHURN = 0.01, 0.10, 0.01


NAMES = "old", "new"


def evaluation(counts, has_row_ids):
    return Evaluation.of(counts)._replace(options={"id": "row"} if has_row_ids else {})


def run(true, pred, group=None, cluster=None, has_row_ids=False):
    return evaluation(Accumulator().update(true, pred, group=group, cluster=cluster), has_row_ids)


def failures(matchup, metric, margin=0.0):
    verdict = judge(Gate([Rule(metric, margin, WORSE)]), matchup)
    return [check for check in verdict.checks if not check.passed]


def failed_checks(old, new, metric, margin=0.0):
    return failures(ModelComparison.of_runs(old, new, NAMES), metric, margin)


def old_and_new(random, n, drop, paired):
    """The old model is wrong in 10% of rows. The new one mends 1%, and breaks 1% plus `drop`."""
    runs, ids = [], np.arange(n) + random.integers(2**40) if paired else None
    true, luck = random.integers(0, 2, n), random.random(n)
    for low, high in ((0, ERRORS), (CHURN, ERRORS + CHURN + drop)):
        if not paired:
            true, luck = random.integers(0, 2, n), random.random(n)
        is_wrong = (low <= luck) & (luck < high)
        runs.append(run(true, true ^ is_wrong, cluster=ids, has_row_ids=paired))
    return runs


def chance_of_a_drop_beyond_the_margin(n, drop, paired):
    """Exactly, from the binomial distribution of the errors that the new model adds and removes."""
    counts, allowed = np.arange(n + 1), math.floor(n * MARGIN + 1e-9)
    if paired:
        added = stats.binom.sf(counts + allowed, n - counts, (CHURN + drop) / (1 - CHURN))
        return stats.binom.pmf(counts, n, CHURN) @ added
    return stats.binom.pmf(counts, n, ERRORS) @ stats.binom.sf(counts + allowed, n, ERRORS + drop)


@pytest.mark.parametrize("n", [200, 1000, 5000, 25_000])
@pytest.mark.parametrize("paired", [False, True])
def test_failures_by_rows_and_true_drop(note, paired, n):
    cells = []
    for drop in (0, 0.005, 0.01, 0.02, 0.05):
        failed = Tally()
        for random in trials(400, "gate", paired, n, drop):
            checks = failed_checks(*old_and_new(random, n, drop, paired), "accuracy", MARGIN)
            failed.add("default", checks)
            failed.add("confirmed", any(check.status is Status.WORSE for check in checks))
        cells.append(f"{failed.share('default'):.0%} ({failed.share('confirmed'):.0%})")
        expected = chance_of_a_drop_beyond_the_margin(n, drop, paired)
        n_failed, n_trials = sum(failed["default"]), len(failed["default"])
        assert stats.binomtest(n_failed, n_trials, min(expected, 1)).pvalue > 0.001
        assert drop > MARGIN or failed.meets("confirmed", high=0.025)
    note(f"| {'paired' if paired else 'unpaired'} | {n:,} | {' | '.join(cells)} |")


# The rows of the baseline and of the new run.
SIZES = {
    "new rows": (2000, 2000),
    "a tenth as many new rows": (10_000, 1000),
    "ten times as many new rows": (1000, 10_000),
    "a tenth as many new rows, weighted": (10_000, 1000),
    "same rows": (2000, 2000),
    "one table": (2000, 2000),
    "new users": (2000, 2000),
}
SMALL_GROUPS = 1 / np.arange(1, 101) / (1 / np.arange(1, 101)).sum()  # most have under 10 rows


def matchup_in_small_groups(random, design, metric):
    runs = []
    for n in SIZES[design]:
        if design not in ("same rows", "one table") or not runs:
            user = users(random, n // 5, 3, 0.75) if design == "new users" else np.arange(n)
            rows = Rows(random, user)
            group = rows.of_user(lambda size: random.choice(100, size, p=SMALL_GROUPS))
        options = {"group": group}
        if design in ("same rows", "new users"):
            options["cluster"] = rows.ids
        elif design.endswith("weighted"):
            options |= {"cluster": True, "sample_weight": random.lognormal(0, 0.5, n)}
        if metric == "roc-auc":
            counts = ScoreAccumulator().update(*rows.scores(), **options)
        elif design == "one table":
            pair = PairedAccumulator().update(rows.true, rows.model(), rows.model(), **options)
            return ModelComparison.of_joint_counts(Evaluation.of(pair), NAMES)
        else:
            counts = Accumulator().update(rows.true, rows.model(), **options)
        runs.append(evaluation(counts, design == "same rows"))
    return ModelComparison.of_runs(*runs, NAMES)


@pytest.mark.parametrize(
    ("design", "metric"),
    [
        *(
            (design, metric)
            for design in SIZES
            for metric in ("accuracy", "macro-f1", "precision:3")
        ),
        ("new rows", "roc-auc"),
        ("a tenth as many new rows", "roc-auc"),
    ],
)
def test_small_groups_add_few_false_failures(note, design, metric):
    failed = Tally()
    for random in trials(100, "small groups", design, metric):
        checks = failures(matchup_in_small_groups(random, design, metric), metric)
        failed.add("a group or class failed", any(check.where for check in checks))
    note(f"equal models in 100 small groups, {design}, {metric}=0: {failed}")
    assert not failed.misses(high=0.05)


# Of 20 groups, the largest has a quarter of the users and the smallest a thousandth.
GROUPS = 0.75 ** np.arange(20) / (0.75 ** np.arange(20)).sum()


def two_runs(random, design, grouped, drop=0.0):
    """The baseline's and the new model's, whose errors are more by `drop` in the third group."""
    user = np.arange(10_000) if design == "new rows" else users(random, 1000, 7, 0.75)
    before = Rows(random, user)
    after = before if design == "same users" else Rows(random, user)
    group = before.of_user(lambda size: random.choice(20, size, p=GROUPS))
    return [
        run(
            rows.true,
            rows.model(gain),
            group if grouped else None,
            rows.ids if design.endswith("users") else None,
        )
        for rows, gain in ((before, 0), (after, -drop * (group == 2)))
    ]


def confirmed(old, new, metric):
    """The checks that fail even with --if-unsure pass."""
    return [x for x in failed_checks(old, new, metric) if x.status is not Status.UNSURE]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("design", ["new rows", "same users", "new users"])
def test_equal_models_are_seldom_called_worse(note, design, grouped):
    failed, n = Tally(), 300 if not grouped else 200 if design == "new rows" else 100
    for random in trials(n, design, grouped):
        runs = two_runs(random, design, grouped)
        for metric in ("accuracy", "macro-f1"):
            failed.add(metric, confirmed(*runs, metric))
    note(f"falsely confirmed, {design}, {'20 groups' if grouped else 'overall'}: {failed}")
    assert not failed.misses(high=0.05)


def test_a_gate_without_the_clusters_fails_equal_models(note):
    failed = Tally()
    for random in trials(200, "no IDs"):
        failed.add("accuracy", confirmed(*two_runs(random, "new users, no IDs", True), "accuracy"))
    note(f"falsely confirmed, new users taken as independent rows, 20 groups: {failed}")
    assert failed.share("accuracy") > 0.1


@pytest.mark.parametrize("design", ["new rows", "same users", "new users"])
def test_a_gate_finds_a_drop_in_one_group(note, design):
    named = Tally()
    for random in trials(200 if design == "new rows" else 50, design, "drop"):
        found = confirmed(*two_runs(random, design, True, 0.5), "accuracy")
        named.add("named in", any(check.where.endswith("2") for check in found))
    note(f"gate, {design}, errors rise from 20 to 30% in a group with 14% of the rows: {named}")
    assert not named.misses(low=0.9 if design != "new users" else 0.66)
