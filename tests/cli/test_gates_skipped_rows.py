"""A model cannot pass a gate by skipping the hard rows of a small group or a rare class."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, recall_score

from streammetrics import Accumulator
from streammetrics.accumulators.base import snapshot_of
from streammetrics.gating import rules, skipping
from streammetrics.gating.checks import ModelComparison
from streammetrics.gating.checks import judge as judge_counts
from streammetrics.gating.evaluations import Evaluation

pytestmark = pytest.mark.slow

N, RARE = 10_000, 80  # The first rows are those of the rare shop.
WORSE = "--fail-if-worse accuracy=0.01"
WAYS = ["unpaired", "paired", "slices", "merge", "columns", "files"]


def answers(skipped=(), wrong=(), true=None):
    """A model that is right in all other rows."""
    true = np.arange(N) % 2 if true is None else true
    table = pd.DataFrame({"row": np.arange(N), "y_true": true})
    pred = table.y_true ^ table.index.isin(wrong)
    table["y_pred"] = pred.astype("Int64").mask(table.index.isin(skipped))
    return table.assign(shop=np.where(table.index < RARE, "rare", "usual"), day=table.index % 3)


@pytest.fixture
def judge(run):
    """Returns what a gate says on standard error, for one way to compare two models."""

    def call(way, old, new, code, rule=WORSE, by="--by shop"):
        old.to_csv("old.csv", index=False)
        new.to_csv("new.csv", index=False)
        flags = f"--skip-missing {by}"
        if way == "columns":
            old.assign(new=new.y_pred).to_csv("both.csv", index=False)
            return run(f"compare both.csv --pred y_pred --against new {flags} {rule}", code).err
        if way == "files":
            return run(f"compare old.csv new.csv --id row {flags} {rule}", code).err
        flags += {"paired": " --id row", "slices": " --by day --id row"}.get(way, "")
        run(f"report old.csv {flags} --save old.state")
        if way == "merge":
            run(f"report new.csv {flags} --save new.state")
            return run(f"merge new.state --baseline old.state {rule}", code).err
        return run(f"report new.csv {flags} --baseline old.state {rule}", code).err

    return call


@pytest.mark.parametrize("way", WAYS)
def test_skipping_a_groups_hard_rows_does_not_hide_its_drop(judge, way):
    shy = answers(skipped=range(60))
    assert "only 20 of 80 rows where shop is rare" in judge(way, answers(), shy, 1)
    judge(way, answers(), shy, 0, f"{WORSE} --fail-group-under coverage=0.25")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n_skipped", [60, 78])
def test_an_unchanged_model_that_skips_the_same_rows_passes(judge, way, n_skipped):
    model = answers(skipped=range(n_skipped), wrong=[79])
    judge(way, model, model, 0, f"{WORSE} --fail-if-worse macro-f1=0 --fail-if-worse mcc=0")


@pytest.mark.parametrize("way", ["paired", "slices", "columns", "files"])
def test_the_same_rows_show_a_model_that_skips_as_many_rows_but_others(judge, way):
    old, new = answers(skipped=range(30)), answers(skipped=range(30, 60))
    assert "where shop is rare" in judge(way, old, new, 1)


@pytest.mark.parametrize("way", ["unpaired", "paired", "columns"])
def test_one_skipped_row_is_judged_like_one_wrong_row(judge, way):
    judge(way, answers(), answers(wrong=[0]), 0)
    assert "only 79 of 80 rows where shop is rare" in judge(way, answers(), answers([0]), 0)


def test_wrong_and_skipped_rows_confirm_a_drop_together(judge):
    judge("paired", answers(), answers(wrong=range(5)), 0)
    judge("paired", answers(), answers(skipped=range(5, 9)), 0)
    judge("paired", answers(), answers(skipped=range(5, 9), wrong=range(5)), 1)


@pytest.mark.parametrize("metric", ["recall:1", "macro-recall", "macro-f1", "mcc"])
def test_skipping_a_rare_classes_hard_rows_passes_no_gate(run, judge, metric):
    true = 1 * (np.arange(N) < RARE)
    old, shy = answers(true=true), answers(skipped=range(60), true=true)
    for way in ("unpaired", "columns"):
        told = judge(way, old, shy, 1, f"--fail-if-worse {metric}=0.05", by="")
        assert "Failed: " in told
        judge(way, shy, shy, 0, f"--fail-if-worse {metric}=0.05", by="")
    line = f"report new.csv --skip-missing --fail-under {metric}=0.9"
    assert "Failed: The gate judged only 9,940 of 10,000 rows" in run(line, 1).err
    run(f"{line} --fail-under coverage=0.99")


def test_a_floor_holds_if_it_would_with_every_skipped_row_wrong(run):
    answers(skipped=range(8), wrong=range(8, 16)).to_csv("a.csv", index=False)
    line = "report a.csv --by shop --fail-group-under"
    for policy in ("--skip-missing", "--missing wrong"):  # 64 of 80 are right
        run(f"{line} accuracy=0.8 {policy}")
        run(f"{line} accuracy=0.81 {policy}", 1)
    run(f"{line} accuracy=0.5 --skip-missing --weight row", 1)  # Their weights are unknown.


def test_a_mean_over_classes_allows_for_a_class_that_was_skipped_altogether(run):
    true = np.where(np.arange(N) < RARE, np.arange(N) < 2, np.arange(N) % 2).astype(int)
    answers(skipped=range(2), true=true).to_csv("a.csv", index=False)
    line = "report a.csv --by shop --fail-group-under"
    for policy in ("--skip-missing", "--missing wrong"):
        run(f"{line} macro-recall=0.6 {policy}", 1)
        run(f"{line} macro-recall=0.4 {policy}")


def test_in_one_table_the_old_model_may_have_been_right_in_the_skipped_rows(judge):
    old, new = answers(wrong=range(40, 80)), answers(skipped=range(30), wrong=range(40, 80))
    for way in ("columns", "paired"):  # 40 of 80 were right, and perhaps only 10 are now
        judge(way, old, new, 1, "--fail-if-worse accuracy=0.1")
        assert "could hide" not in judge(way, old, new, 0, "--fail-if-worse accuracy=0.38")


def test_fresh_samples_that_skip_rows_alike_rarely_fail_in_a_group():
    random, n = np.random.default_rng(0), 2000

    def sample():
        true = random.integers(2, size=n)
        pred = np.where(random.random(n) < 0.2, np.nan, true ^ (random.random(n) < 0.1))
        counts = Accumulator(missing="skip").update(true, pred, group=random.integers(20, size=n))
        return Evaluation.of(counts)

    given = rules.Rule("coverage", 0.5, rules.UNDER), rules.Rule("accuracy", 0.01, rules.WORSE)
    runs = (ModelComparison.of_runs(sample(), sample(), ("old", "new")) for _ in range(60))
    verdicts = (judge_counts(rules.Gate(given, fails_if_unsure=False), run) for run in runs)
    assert sum(not verdict.passed for verdict in verdicts) <= 0.1 * 60  # two risks of 5%


def test_the_pass_over_the_old_model_leaves_the_saved_counts_alone(run):
    answers().assign(new=answers([0], wrong=[99]).y_pred).to_csv("both.csv", index=False)
    line = "compare both.csv --pred y_pred --against new --skip-missing --by shop"
    run(f"{line} {WORSE} --save pair.state --checkpoint progress")
    saved = json.loads(run("merge pair.state --format json").out)
    assert (saved["n_skipped"], saved["mcnemar"]["only_a"]) == (1, 1)


def test_a_bound_of_watch_is_not_kept_by_skipping_a_rare_class(run):
    table = answers(skipped=range(60), true=1 * (np.arange(N) < RARE))
    table = table.sample(frac=1, random_state=0).assign(at=1_700_000_000)
    table.to_json("log", orient="records", lines=True)
    line = "watch log --time at --no-follow --missing skip --fail-under recall:1=0.9"
    assert "judged only 9,940 of 10,000 rows" in run(line, 1).out
    run(f"{line} --fail-under coverage=0.99")


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("accuracy", accuracy_score),
        ("balanced-accuracy", balanced_accuracy_score),
        ("recall:2", lambda *x: recall_score(*x, labels=[2], average="macro")),
        ("f1:2", lambda *x: f1_score(*x, labels=[2], average="macro")),
        ("micro-f1", accuracy_score),
        ("macro-f1", lambda *x: f1_score(*x, average="macro")),
    ],
)
def test_no_answers_in_the_skipped_rows_do_more_harm_than_is_allowed_for(metric, oracle):
    random = np.random.default_rng(0)
    true = np.repeat([0, 1, 2], [60, 20, 6])
    pred = np.where(random.random(86) < 0.9, true, random.integers(3, size=86))
    counts, value = snapshot_of(Accumulator().update(true, pred)), oracle(true, pred)
    allowed = skipping.hidden_drop(counts, metric, value, 4, counts)
    extras = [np.repeat([[x], [y]], 4, axis=1) for x in range(3) for y in range(3)]
    extras += list(random.integers(3, size=(10, 2, 4)))
    found = max(value - oracle(*np.hstack([[true, pred], extra])) for extra in extras)
    assert found - 1e-12 <= allowed <= 2.5 * found
