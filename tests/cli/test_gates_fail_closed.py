"""A gate passes only what it has judged, and does not fail a model that has not changed."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from streammetrics import Accumulator, ScoreAccumulator, difference, evaluate, load

GATE = "--baseline old.state --fail-if-worse accuracy=0.01"


def rows(n, accuracy, **columns):
    """Two classes in turn, with the errors spread evenly over the rows."""
    true, wrong = np.arange(n) % 2, np.zeros(n, bool)
    wrong[np.random.default_rng(0).permutation(n)[: round(n * (1 - accuracy))]] = True
    return pd.DataFrame({"row": range(n), "y_true": true, "y_pred": true ^ wrong, **columns})


@pytest.fixture
def gate(run, tmp_path):
    """Saves a baseline of the rows `old`, and returns the verdict on the rows `new`."""

    def call(old, new, flags="", code=1, rule=GATE, new_flags=None):
        old.to_csv(tmp_path / "old.csv", index=False)
        new.to_csv(tmp_path / "new.csv", index=False)
        run(f"report old.csv {flags} --save old.state")
        flags = flags if new_flags is None else new_flags
        printed = run(f"report new.csv {flags} {rule} --format json", code)
        if code == 2:
            return printed.err
        verdict = json.loads(printed.out)["gate"]
        assert verdict["passed"] == (code == 0) == (not verdict["failures"])
        assert printed.err.count("Failed: ") == len(verdict["failures"])
        return verdict

    return call


def failed(verdict):
    return [(x["where"], x["verdict"]) for x in verdict["checks"] if not x["passed"]]


def test_a_drop_that_the_data_cannot_confirm_fails_and_says_what_would_settle_it(gate):
    verdict = gate(rows(500, 0.90), rows(500, 0.85))
    assert failed(verdict) == [(None, "too few to tell")]
    (message,) = verdict["failures"]
    assert "from 0.9000 to 0.8500" in message
    assert "pass --id to both runs" in message
    gate(rows(500, 0.90), rows(500, 0.85), code=0, rule=f"{GATE} --if-unsure pass")
    # Either piece of advice settles it.
    n = int(re.search(r"about ([\d,]+) rows", message)[1].replace(",", ""))
    assert 500 < n < 700
    assert failed(gate(rows(n + 20, 0.90), rows(n + 20, 0.85))) == [(None, "worse")]
    assert failed(gate(rows(500, 0.90), rows(500, 0.85), "--id row")) == [(None, "worse")]


def test_a_drop_of_exactly_the_margin_passes(gate):
    gate(rows(1000, 0.90), rows(1000, 0.89), code=0)
    gate(rows(1000, 0.90), rows(1000, 0.889))


@pytest.mark.parametrize("unsure", ["fail", "pass"])
def test_a_collapse_on_nine_clusters_fails(gate, unsure):
    user = np.arange(9000) // 1000
    old, new = rows(9000, 1.0, user=user), rows(9000, 0.0, user=user)
    verdict = gate(old, new, "--cluster user", rule=f"{GATE} --if-unsure {unsure}")
    assert failed(verdict) == [(None, "worse")]


def test_a_collapse_in_a_group_of_few_clusters_fails(gate):
    old = rows(20_000, 1.0, user=np.arange(20_000) // 10)
    old["shop"] = np.where(old.user < 15, "small", "large")
    new = old.assign(y_pred=old.y_true ^ (old.shop == "small").astype(int))
    assert failed(gate(old, new, "--cluster user --by shop")) == [("shop is small", "worse")]


@pytest.mark.parametrize("unsure", ["fail", "pass"])
def test_groups_never_weaken_the_overall_check(gate, unsure):
    old, new = (rows(2000, x, shop=np.arange(2000) // 50) for x in (0.90, 0.86))
    rule = f"{GATE} --if-unsure {unsure}"
    alone, grouped = (gate(old, new, flags, rule=rule)["checks"][0] for flags in ("", "--by shop"))
    assert alone == grouped
    assert alone["verdict"] == "worse"


@pytest.mark.parametrize(
    ("old_flags", "new_flags", "named"),
    [
        ("--by shop", "", "with --by, and this run without"),
        ("", "--by shop", "without --by, and this run with"),
        ("--by shop", "--by other", "with --by 'shop', and this run with 'other'"),
        ("--by shop --by other", "--by shop", "same --by"),
        ("--bins row=50", "--bins row=60", "same --bins"),
        ("--weight w", "", "with --weight, and this run without"),
        ("--weight w --confidence 0.95", "", "with --weight, and this run without"),
        ("", "--weight w", "without --weight, and this run with"),
        ("--weight w", "--weight row", "with --weight 'w', and this run with 'row'"),
        ("--score s --threshold 0.3", "--score s", "with --threshold 0.3, and this run without"),
        ("--score s --pos-label 0", "--score s", "same --pos-label"),
        ("--id row", "", "with --id, and this run without"),
        ("", "--id row", "without --id, and this run with"),
        ("--id row", "--id w", "same --id"),
        ("--cluster shop", "--cluster other", "same --cluster"),
        ("--missing wrong", "--skip-missing", "same --missing"),
        ("", "--ignore-case", "same --ignore-case"),
        ("", "--text-labels", "labels that are numbers, and this run's are text"),
        ("", "--labels 0,1,2", "only one run declares 2"),
        ("--labels 0,1,2", "", "same --labels"),
    ],
)
def test_runs_that_were_counted_differently_are_refused(gate, old_flags, new_flags, named):
    table = rows(100, 0.9, shop=np.arange(100) % 3, other=np.arange(100) % 3, w=2, s=0.4)
    assert named in gate(table, table, old_flags, 2, new_flags=new_flags)


def test_the_nearest_legitimate_runs_are_compared(gate):
    table = rows(100, 0.9, Shop=np.arange(100) % 3).eval("s = 0.1 + 0.8 * y_pred")
    for old_flags, new_flags in (
        ("--score s --threshold 0.3", "--score s --threshold 0.6"),
        ("--score s --threshold 0.3", "--pred y_pred"),
        ("--cluster row", "--id row"),
        ("--by Shop", "--by shop"),
        ("", "--labels 1,0"),
    ):
        gate(table, table, old_flags, 0, new_flags=new_flags)


def test_states_from_python_are_held_to_the_same_rules(run):
    true, weights = [0, 1] * 50, [1, 2] * 50
    Accumulator().update(true, true).save("new.state")
    for flag, more in {"--weight": {"sample_weight": weights}, "--by": {"group": weights}}.items():
        Accumulator().update(true, true, **more).save("old.state")
        assert f"with {flag}, and this run without" in run(f"merge new.state {GATE}", 2).err
    ScoreAccumulator(threshold=0.3).update(true, true).save("old.state")
    ScoreAccumulator().update(true, true).save("new.state")
    assert "--threshold" in run(f"merge new.state {GATE}", 2).err


@pytest.mark.parametrize("flags", ["", "--cluster user", "--id row"])
@pytest.mark.parametrize("n_left", [0, 20])
def test_a_group_that_is_gone_fails(gate, flags, n_left):
    old = rows(10_000, 0.9, user=np.arange(10_000) // 10, shop=np.arange(10_000) // 5000)
    verdict = gate(old, old[: 5000 + n_left], f"--by shop {flags}")
    assert ("shop is 1", "vanished") in failed(verdict)
    assert "has 5,000 rows where shop is 1" in " ".join(verdict["failures"])


def test_a_tiny_group_may_be_absent_from_other_rows_but_not_from_the_same(gate):
    old = rows(1000, 0.9, shop=["tiny"] * 2 + ["large"] * 998)
    assert "shop is tiny" in " ".join(gate(old, old[2:], "--by shop", 0)["doubts"])
    assert ("shop is tiny", "vanished") in failed(gate(old, old[2:], "--by shop --id row"))


def test_rows_with_no_group_are_judged_as_a_group(gate):
    old = rows(4000, 1.0, shop=["a"] * 3970 + [None] * 30)
    new = old.assign(y_pred=old.y_true ^ old.shop.isna().astype(int))
    assert failed(gate(old, new, "--by shop")) == [("shop is missing", "worse")]


@pytest.mark.parametrize("flags", ["--id row", "--cluster row"])
@pytest.mark.parametrize("n", [300, 9999])
def test_a_paired_run_that_lacks_rows_fails(gate, flags, n):
    old = rows(10_000, 1.0)
    (message,) = gate(old, old[:n], flags)["failures"]
    assert f"At least {10_000 - n:,} of the baseline's 10,000 rows are missing" in message


def test_ids_demand_the_same_rows_and_clusters_may_be_other_users(gate):
    table = rows(10_000, 1.0, user=np.arange(10_000) // 10)
    gate(table, table.sample(frac=1, random_state=0), "--id row", 0)
    gate(table[:5000], table[5100:], "--cluster user", 0)
    for others in (table[2000:4000], table[200:], pd.concat([table[:1000]] * 4)):
        assert failed(gate(table[:2000], others, "--id row")) == [(None, "vanished")]


def test_skipped_rows_do_not_excuse_missing_ones(gate):
    old = rows(2000, 1.0).astype("Int64")
    skipping = old.assign(y_pred=old.y_pred.mask(old.row < 16))
    gate(old, skipping, "--id row --skip-missing", 0)
    gate(skipping, old, "--id row --skip-missing", 0)
    (message,) = gate(skipping, skipping[:-16], "--id row --skip-missing")["failures"]
    assert "At least 16 of" in message


def test_an_unpaired_run_with_a_tenth_of_the_rows_must_be_meant(gate):
    table = rows(2000, 1.0)
    gate(table, table[:200], code=0)
    assert failed(gate(table, table[:199])) == [(None, "vanished")]
    gate(table, table[:199], code=0, rule=f"{GATE} --if-unsure pass")


def test_any_gate_with_a_baseline_fails_on_a_group_that_is_gone(gate):
    old = rows(2000, 1.0, shop=np.arange(2000) // 1000)
    rule = "--baseline old.state --fail-group-under accuracy=0.8"
    assert failed(gate(old, old[:1000], "--by shop", rule=rule)) == [("shop is 1", "vanished")]


@pytest.mark.parametrize("flags", ["", "--id row"])
@pytest.mark.parametrize("average", ["micro", "macro", "weighted"])
def test_a_group_in_which_the_model_stops_answering_fails_on_precision(gate, average, flags):
    old = rows(5000, 1.0, shop=np.arange(5000) // 1000).astype("Int64")
    new = old.assign(y_pred=old.y_pred.mask(old.shop == 0))
    rule = f"--baseline old.state --fail-if-worse {average}-precision=0.05"
    verdict = gate(old, new, f"--by shop --missing wrong {flags}", rule=rule)
    assert failed(verdict) == [("shop is 0", "vanished")]


def test_a_candidate_cannot_skip_a_whole_group(run, tmp_path):
    table = rows(20_000, 1.0, shop=["rare"] * 100 + ["usual"] * 19_900).astype({"y_pred": "Int64"})
    table.assign(new=table.y_pred.mask(table.shop == "rare")).to_csv(tmp_path / "t.csv")
    line = "compare t.csv --pred y_pred --against new --by shop --skip-missing"
    assert "100 rows where shop is rare" in run(f"{line} --fail-if-worse accuracy=0.01", 1).err


def test_a_class_that_is_gone_fails(gate):
    old = pd.DataFrame({"y_true": np.arange(3000) % 3}).eval("y_pred = y_true % 2")
    rule = "--baseline old.state --fail-if-worse macro-f1=0.01"
    assert failed(gate(old, old[old.y_true < 2], rule=rule)) == [("the truth is 2", "vanished")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", ["precision:1=0.05", "f1:1=0.05", "false-positive-rate:0=0.05", "roc-auc=0.05"]
)
@pytest.mark.parametrize("flags", ["", "--id row"])
def test_a_figure_that_vanishes_in_a_group_fails(gate, rule, flags):
    old = rows(20_000, 0.9, shop=["a"] * 1000 + ["b"] * 19_000).eval("s = 0.1 + 0.8 * y_pred")
    is_hit = old.shop == "a"
    # Class 1 is no longer predicted there, or for the last two rules, no longer true.
    column = "s" if rule.startswith(("precision", "f1")) else "y_true"
    new = old.assign(**{column: old[column].where(~is_hit, 0)})
    rule = f"--baseline old.state --fail-if-worse {rule}"
    assert "shop is a" in dict(failed(gate(old, new, f"--score s --by shop {flags}", rule=rule)))


def test_a_model_cannot_pass_by_skipping_rows(run, tmp_path):
    def check(n_answered, flags, code):
        text = "y_true,y_pred\n" + "1,1\n" * n_answered + "1,\n" * (1000 - n_answered)
        (tmp_path / "a.csv").write_text(text)
        return run(f"report a.csv --skip-missing --fail-under accuracy=0.95 {flags}", code).err

    assert "Failed: The gate judged only 10 of 1,000 rows" in check(10, "", 1)
    check(989, "", 1)
    assert "Warning: The gate judged only 990 of 1,000 rows" in check(990, "", 0)
    check(10, "--fail-under coverage=0.01", 0)
    assert "coverage is 0.01, and must be at least 0.5" in check(10, "--fail-under coverage=0.5", 1)


@pytest.mark.parametrize("command", ["report", "compare --pred y_true --against y_pred"])
def test_a_group_cannot_reach_its_floor_by_skipping_rows(run, tmp_path, command):
    text = "y_true,y_pred,shop\n" + "1,1,usual\n" * 9920 + "1,1,rare\n" * 20 + "1,,rare\n" * 60
    (tmp_path / "a.csv").write_text(text)
    line = f"{command} a.csv --skip-missing --by shop"
    run(f"{line} --fail-under accuracy=0.8")
    line += " --fail-group-under accuracy=0.8"
    for flags in ("", "--fail-under coverage=0.9"):
        assert "only 20 of 80 rows where shop is rare" in run(f"{line} {flags}", 1).err
    run(f"{line} --fail-group-under coverage=0.25")


def test_groups_whose_names_read_alike_are_each_judged(run, tmp_path):
    shops = ["\"'missing'\"", "'missing'", "missing", "other"]
    for bad in shops:
        table = pd.DataFrame({"y_true": 1, "y_pred": [int(x != bad) for x in shops], "shop": shops})
        table.to_parquet(tmp_path / "a.parquet")
        printed = run("report a.parquet --by shop --fail-group-under accuracy=0.5", 1)
        assert "failed 1 of 4 checks" in printed.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "metric"),
    [
        ("", "accuracy"),
        ("--by shop", "macro-f1"),
        ("--by shop --by row_parity", "recall:1"),
        ("--by shop --id row", "precision:1"),
        ("--by shop --cluster shop", "mcc"),
        ("--by shop --weight w", "macro-f1"),
        ("--by shop --score s", "roc-auc"),
        ("--by shop --score s", "log-loss"),
        ("--by shop --score s --id row", "brier-score"),
        ("--time row --every 1m", "kappa"),
    ],
)
@pytest.mark.parametrize("n", [8, 300])
def test_an_unchanged_model_on_the_same_rows_passes(gate, flags, metric, n):
    random = np.random.default_rng(n)
    table = rows(n, 0.75, shop=random.zipf(1.5, n) % 40, w=random.lognormal(size=n))
    table = table.assign(s=0.3 + 0.4 * table.y_pred * random.random(n), row_parity=table.row % 3)
    rule = f"--baseline old.state --fail-if-worse {metric}=0"
    gate(table, table.sample(frac=1, random_state=0), flags, 0, rule)


def test_a_drop_with_no_interval_fails_even_if_unsure_may_pass(gate):
    old, new = (rows(500, x, w=np.arange(500) % 3 + 1) for x in (0.9, 0.5))
    (message,) = gate(old, new, "--weight w", rule=f"{GATE} --if-unsure pass")["failures"]
    assert "pass --id to both runs" in message
    assert failed(gate(old, new, "--weight w --id row")) == [(None, "worse")]


def test_one_wrong_row_in_a_tiny_group_is_no_confirmed_drop(gate):
    """The interval shows a drop, though 3% of shuffles give the one error to the new model."""
    old = pd.concat([rows(10_000, 1.0, shop="large"), rows(33, 1.0, shop="tiny")])
    new = pd.concat([rows(1050, 1.0, shop="large"), rows(1, 0.0, shop="tiny")])
    assert "can differ that much by chance" in " ".join(gate(old, new, "--by shop", 0)["doubts"])


def test_every_group_must_keep_its_floor(run, tmp_path):
    table = pd.concat([rows(900, 1.0, shop="a"), rows(100, 0.6, shop="b")])
    table.assign(old=table.y_true).to_csv(tmp_path / "t.csv")
    run("report t.csv --by shop --save t.state --fail-under accuracy=0.5")
    for command in (
        "report t.csv --by shop",
        "merge t.state",
        "compare t.csv --by shop --pred old --against y_pred",
    ):
        run(f"{command} --fail-under accuracy=0.9 --fail-group-under accuracy=0.6")
        told = run(f"{command} --fail-group-under accuracy=0.9", 1).err
        assert "accuracy is 0.6 where shop is b, and must be at least 0.9." in told
        assert (
            "has no rows where shop is a" in run(f"{command} --fail-group-under recall:7=0", 1).err
        )
    run("report t.csv --by shop --where shop=c --fail-group-under accuracy=0", 1)


def test_a_comparison_says_which_model_is_old(run, tmp_path):
    table = rows(200, 0.5)
    table.assign(baseline=table.y_true).to_csv(tmp_path / "p.csv")
    rule = "--fail-if-worse accuracy=0.01"
    assert "with --pred" in run(f"compare p.csv --against baseline {rule}", 2).err
    printed = run(f"compare p.csv --pred baseline --against y_pred {rule}", 1).out
    assert "The old model is baseline, and the new one is y_pred." in printed
    run("compare p.csv --against baseline")


@pytest.mark.parametrize(
    "flags", ["", "--pred y_pred --fail-if-worse accuracy=0.01", "--pred Y_PRED"]
)
def test_a_model_is_not_compared_with_itself(run, tmp_path, flags):
    for name, accuracy in {"a": 0.80, "b": 0.74}.items():
        rows(100, accuracy).to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    run(f"compare a.jsonl --truth b.jsonl --id row --against y_pred {flags}", 2)


@pytest.mark.slow
@pytest.mark.parametrize("bound", [0.5, 0.95])
@pytest.mark.parametrize(
    "command",
    [
        f"report t.csv {GATE}",
        f"merge old.state {GATE}",
        "compare t.csv --pred same --against y_pred --fail-if-worse accuracy=0.01",
        "report t.csv",
        "report t.csv --where row=none",
    ],
)
def test_every_format_and_the_exit_code_give_one_verdict(run, tmp_path, command, bound):
    rows(500, 0.9).eval("same = y_pred").to_csv(tmp_path / "t.csv")
    run("report t.csv --save old.state")
    passed = bound < 0.9 and "none" not in command

    def output(form):
        return run(f"{command} --fail-under accuracy={bound} --format {form}", int(not passed)).out

    for form in ("text", "markdown", "html"):
        shown = output(form)
        assert ("The gate passed" in shown, "The gate failed" in shown) == (passed, not passed)
    assert json.loads(output("json"))["gate"]["passed"] == passed
    if not command.startswith("compare"):
        (row,) = (x for x in csv.DictReader(io.StringIO(output("csv"))) if x["scope"] == "gate")
        assert row["passed"] == str(passed)


def test_ids_pair_runs_in_python_too(run, tmp_path):
    old, new = rows(500, 0.90), rows(500, 0.85)
    old.to_csv(tmp_path / "old.csv")
    run("report old.csv --id row --save old.state")
    paired = difference(load("old.state"), evaluate(new[::-1], id="row"), "accuracy")
    by_hand = (Accumulator().update(x.y_true, x.y_pred, cluster=x.row) for x in (old, new))
    assert paired == pytest.approx(difference(*by_hand, "accuracy"))


@pytest.mark.parametrize("flags", ["", "--cluster row", "--cluster row --missing wrong"])
def test_the_truth_may_call_its_ids_otherwise(run, tmp_path, flags):
    table = rows(100, 0.9)
    table[["row", "y_pred"]].to_csv(tmp_path / "p.csv")
    truth = table[["row", "y_true"]].rename(columns={"row": "key"})[::-1]
    truth.to_csv(tmp_path / "t.csv")
    line = f"report p.csv --truth t.csv --id row {flags}"
    assert json.loads(run(f"{line} --truth-id key --format json").out)["accuracy"] == 0.9
    assert "no column 'row'" in run(line, 2).err
    assert evaluate(tmp_path / "p.csv", truth=truth, id="row", truth_id="key").accuracy() == 0.9


def test_watch_takes_the_truths_own_name_for_ids(run, tmp_path):
    (tmp_path / "p.log").write_text('{"row": 1, "y_pred": 1}\n')
    (tmp_path / "t.log").write_text('{"key": 1, "y_true": 1}\n{"row": 2, "y_true": 1}\n')
    printed = run("watch p.log --truth t.log --id row --truth-id key --no-follow")
    assert json.loads(printed.out.splitlines()[-1])["n_matched"] == 1
    assert "It has no 'key'. To name another field, use --truth-id." in printed.err
