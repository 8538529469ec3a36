"""The release gate, `compare`, and the flags for slices and clusters."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

from streammetrics import Accumulator, PairedAccumulator, Slices, difference, load

random, N = np.random.default_rng(0), 6000
ROWS = pd.DataFrame({"user": np.arange(N) // 10, "y_true": random.integers(0, 2, N)})
ROWS["region"] = np.array(["EU", "US", "=a|*b*"])[ROWS.user % 3]
ROWS["age"], ROWS["w"] = random.integers(18, 70, N), random.lognormal(size=N)
NOISE, SIGN = random.normal(size=N), 2 * ROWS.y_true - 1
for name, skill in {"old": 1.3, "new": np.where(ROWS.region == "EU", 0.8, 1.55)}.items():
    ROWS[f"p_{name}"] = 1 / (1 + np.exp(-SIGN * skill - NOISE))
    ROWS[name] = (ROWS[f"p_{name}"] > 0.5).astype(int)
GATE = "--baseline old.state --fail-if-worse accuracy=0.01"


@pytest.fixture(autouse=True)
def table(tmp_path):
    ROWS.to_csv(tmp_path / "t.csv", index=False)


def tree(run, line, code=0):
    return json.loads(run(f"{line} --format json", code).out)


def counted(column, **more):
    return Accumulator().update(ROWS.y_true, ROWS[column], **more)


@pytest.mark.parametrize("flags", ["", "--cluster user", "--cluster user --time user"])
def test_a_drop_in_one_group_fails_although_the_whole_is_as_good(run, flags):
    run(f"report t.csv --pred old --by region {flags} --save old.state")
    run(f"report t.csv --pred old --by region {flags} {GATE}")
    line = f"report t.csv --pred new --by region {flags} {GATE} --if-unsure pass"
    worst, whole, *others = tree(run, line, 1)["changes"]
    assert (worst["where"], worst["verdict"], whole["where"]) == ("region is EU", "worse", None)
    assert all(x["verdict"] != "worse" for x in [whole, *others])
    more = {"group": ROWS.region, "cluster": ROWS.user if flags else None}
    old, new = (counted(column, **more).groups["EU"] for column in ("old", "new"))
    expected = difference(old, new, "accuracy", confidence=1 - 0.05 / 3)
    assert [worst["change"], worst["change_low"], worst["change_high"]] == pytest.approx(expected)
    assert f"Failed: accuracy fell by {-expected[0]:.4f} where region is EU" in run(line, 1).err


@pytest.mark.slow
def test_the_verdict_is_in_every_format_and_names_stay_text(run):
    run("report t.csv --pred old --by region --by y_true --cluster user --save old.state")
    run("report t.csv --pred new --by region --by y_true --cluster user --save new.state")
    line = f"merge new.state {GATE} --if-unsure pass --format"
    markdown = run(f"{line} markdown", 1).out
    assert markdown.startswith("### The gate failed 1 of 6 checks\n\n- The old model is old.state")
    assert "\n- accuracy fell by" in markdown
    assert r"| region is =a\|\*b\* |" in markdown
    assert "The gate failed 1 of 6 checks" in run(f"{line} text", 1).out
    assert '<h2 id="changes">The gate failed 1 of 6' in run(f"{line} html", 1).out
    rows = list(csv.DictReader(io.StringIO(run(f"{line} csv", 1).out)))
    assert next(x["verdict"] for x in rows if x["scope"] == "change") == "worse"
    assert "'=a|*b*" in [x["name"] for x in rows if x["scope"] == "slice"]


def test_few_rows_pass_within_the_margin_and_no_rows_fail(run, tmp_path):
    ROWS[:30].to_csv(tmp_path / "few.csv")
    ROWS[:0].to_csv(tmp_path / "none.csv")
    for flags in ("", "--cluster user"):
        run(f"report few.csv --pred old {flags} --save old.state")
        assert "cannot rule out" in run(f"report few.csv --pred old {flags} {GATE}").err
        assert "has no rows" in run(f"report none.csv --pred new {flags} {GATE}", 1).err
    misspelled = "--cluster user --baseline old.state --fail-if-worse recall:7=0"
    assert "recall:7 has no rows" in run(f"report t.csv --pred new {misspelled}", 1).err


def test_a_baseline_alone_shows_changes_and_never_fails(run):
    run("report t.csv --pred y_true --save old.state")
    found = tree(run, "report t.csv --pred new --baseline old.state")["changes"]
    assert {x["metric"]: x["baseline"] for x in found} == {"accuracy": 1, "macro-f1": 1}
    assert all(x["change_high"] < 0 and "verdict" not in x for x in found)


def test_a_loss_is_worse_when_it_rises(run):
    line = "report t.csv --cluster user --where region=EU --score"
    gate = "--baseline old.state --fail-if-worse log-loss=0.01"
    run(f"{line} p_old --save old.state")
    assert "log-loss rose by" in run(f"{line} p_new {gate}", 1).err
    run(f"{line} p_new --save old.state")
    assert tree(run, f"{line} p_old {gate}")["changes"][0]["verdict"] == "better"
    loss = sk.log_loss(ROWS.y_true, ROWS.p_old)
    run(f"report t.csv --score p_old --fail-over log-loss={loss + 1e-6}")
    assert "at most" in run(f"report t.csv --score p_old --fail-over log-loss={loss - 1e-6}", 1).err


@pytest.mark.parametrize(
    ("saved", "flags", "message"),
    [
        ("--pred old", "--fail-if-worse accuracy=0", "needs --baseline"),
        ("--pred old", f"{GATE} --cluster user", "without --cluster, and this run with."),
        ("--pred old --cluster user", GATE, "with --cluster, and this run without."),
        ("--pred old --by age", f"{GATE} --by region", "the same --by"),
        ("--score p_old", "--baseline old.state --fail-if-worse log-loss=0", "have no log-loss"),
        ("--pred old", "--fail-group-under accuracy=0.5", "Count the rows with --by"),
        ("--pred old", "--by region --fail-group-under hamming-loss=0.5", "Use --fail-over"),
        ("--pred old", "--baseline old.state --fail-if-worse roc-auc=0", "have no roc-auc"),
        ("--pred old", "--baseline old.state --fail-if-worse accuracy=1", "could never fail"),
        ("--pred old", "--baseline old.state --fail-if-worse accuracy=-0.1", "is no gate"),
        ("--pred old", "--baseline old.state --fail-if-worse selection-rate:1=0", "--fail-over"),
        ("--pred old", "--fail-over accuracy=0.9", "Use --fail-under"),
        ("--pred old", "--baseline t.csv", "t.csv"),
        ("--pred old", "--bins age", "as in age=30,50"),
        ("--pred old", "--by region --by region", "once"),
    ],
)
def test_what_cannot_be_judged_is_refused(run, saved, flags, message):
    run(f"report t.csv {saved} --save old.state")
    assert message in run(f"report t.csv --pred new {flags}", 2).err


@pytest.mark.slow
def test_repeated_by_gives_slices(run):
    line = "report t.csv --pred new --by region --bins age=30,50 --cluster user"
    found = tree(run, f"{line} --save s.state")
    slices = Slices(Accumulator(), bins={"age": [30, 50]})
    slices.update(ROWS.y_true, ROWS.new, group=ROWS[["region", "age"]], cluster=ROWS.user)
    assert load("s.state") == slices
    assert [x["slice"] for x in found["weak_slices"]] == ["region is EU"]
    gap = next(x for x in found["gaps"] if x["lowest"] == "EU" and "true-pos" in x["metric"])
    assert [gap["gap"], gap["gap_low"], gap["gap_high"]] == list(slices.gap("recall:1", "region"))
    young, row = ROWS[ROWS.age < 30], found["slices"][0]
    assert (row["column"], row["value"], row["n_samples"]) == ("age", "under 30", len(young))
    assert row["recall:1"] == pytest.approx(sk.recall_score(young.y_true, young.new))
    assert row["macro-f1"] == pytest.approx(sk.f1_score(young.y_true, young.new, average="macro"))
    for form in ("text", "markdown", "csv", "html"):
        assert "region is EU" in run(f"{line} --format {form}").out


@pytest.mark.parametrize(
    "line",
    ["t.csv --pred new --weight w", "t.jsonl", "t.jsonl --task multilabel", "t.jsonl --task spans"],
)
def test_confidence_takes_rows_as_independent_and_says_so(run, tmp_path, line):
    tags = {"y_true": ROWS.y_true, "y_pred": ROWS.new}
    lists = {0: ["B-a"], 1: ["B-b"]} if "spans" in line else {0: ["a"], 1: ["b"]}
    tags = pd.DataFrame({name: x.map(lists) for name, x in tags.items()})
    tags.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    assert "take rows as independent" in run(f"report {line} --confidence 0.95").out
    found = tree(run, f"report {line} --confidence 0.95")["averages"]["micro"]
    right, weights = ROWS.y_true == ROWS.new, ROWS.w if "weight" in line else np.ones(N)
    error = np.linalg.norm(weights * (right - found["f1"])) / weights.sum()
    assert found["f1_high"] - found["f1_low"] == pytest.approx(3.92 * error, rel=0.3)


def test_the_page_says_what_was_judged(run):
    page = run("report t.csv --pred new --cluster user --where region=EU --format html").out
    for title, fact in {"Source": "t.csv", "Prediction": "new", "Clusters": "user"}.items():
        assert f"<dt>{title}</dt><dd>{fact}</dd>" in page


def test_compare_has_the_same_gate(run):
    line = "compare t.csv --pred old --against new --cluster user --fail-if-worse accuracy=0.01"
    assert "too few to confirm" in run(line, 1).err
    run(line := f"{line} --if-unsure pass")
    (worst, *_) = tree(run, f"{line} --by region", 1)["changes"]
    eu = ROWS[ROWS.region == "EU"]
    pair = PairedAccumulator().update(eu.y_true, eu.old, eu.new, cluster=eu.user)
    expected = pair.difference("accuracy", confidence=1 - 0.05 / 3)
    assert [worst["change"], worst["change_low"], worst["change_high"]] == pytest.approx(expected)


def test_scores_are_compared_on_the_same_rows(run):
    line = "compare t.csv --where region=US --score p_old --against p_new"
    found, us = {x["metric"]: x for x in tree(run, line)["metrics"]}, ROWS[ROWS.region == "US"]
    assert found["ROC AUC"]["b"] == pytest.approx(sk.roc_auc_score(us.y_true, us.p_new))
    losses = (-np.log(np.where(us.y_true, p, 1 - p)) for p in (us.p_new, us.p_old))
    test, loss = stats.ttest_rel(*losses).confidence_interval(), found["log loss"]
    assert loss["difference"] == pytest.approx(np.mean(test))
    assert loss["high"] - loss["low"] == pytest.approx(np.ptp(test), rel=0.3)
    assert "On log loss, p_new is better than p_old" in run(line).out


def test_several_rivals_get_holms_correction(run, tmp_path):
    # Beside `a`, which is right, each rival is wrong in the first rows and right in the last.
    n_wrong = {"x": 200, "y": 44, "z": 26}
    rows = {name: np.arange(1000) >= n for name, n in n_wrong.items()}
    rows = pd.DataFrame(rows | {"a": np.arange(1000) < 975, "y_true": True})
    rows.to_csv(tmp_path / "r.csv", index=False)
    line = "compare r.csv --pred a --against"
    together = tree(run, f"{line} x --against y --against z")
    p_values = [stats.binomtest(25, 25 + n).pvalue for n in n_wrong.values()]
    assert [x["mcnemar"]["p"] for x in together] == pytest.approx(np.multiply(p_values, [3, 2, 1]))
    assert tree(run, f"{line} y")["metrics"][0]["distinguishable"]
    # The exact p of y is 0.029, which is too high for half of the risk. So y and z keep sharing it.
    for found, name, shared in zip(together, "xyz", (3, 2, 2), strict=True):
        alone = tree(run, f"{line} {name} --confidence {1 - 0.05 / shared}")
        assert found["metrics"][0] == pytest.approx(alone["metrics"][0])


def test_compare_refuses_what_it_cannot_do(run, cli):
    line = "--pred old --against new --against y_true"
    assert "not a pipe" in cli(f"compare - {line}", 2, input=ROWS.to_csv()).stderr
    assert "one --against" in run(f"compare t.csv {line} --save x.state", 2).err
    assert "in the order" in run("compare t.csv --score a_x,a_y --against b_y,b_z", 2).err
    assert "as many columns" in run("compare t.csv --score p_old --against p_old,p_new", 2).err


@pytest.mark.parametrize("command", ["report t.csv --pred new", "merge new.state"])
def test_a_model_that_fails_cannot_become_its_own_baseline(run, command):
    run("report t.csv --pred y_true --save old.state")
    run("report t.csv --pred new --save new.state")
    assert "overwrite the baseline" in run(f"{command} {GATE} --save ./old.state", 2).err
    run(f"{command} {GATE}", 1)
    run(f"{command} --baseline old.state --save old.state")  # with no gate, it may roll on


def test_a_folder_is_not_merged_with_its_own_baseline(run, tmp_path):
    (tmp_path / "parts").mkdir()
    run("report t.csv --pred old --where region=EU --save parts/a.state")
    run("report t.csv --pred old --where region=US --save parts/b.state")
    assert "Keep it elsewhere" in run("merge parts --baseline parts/a.state", 2).err
    run("merge parts/a.state --baseline parts/a.state --fail-if-worse accuracy=0")


@pytest.mark.parametrize("flags", ["", "--cluster user"])
def test_a_rate_that_has_lost_its_cases_fails(run, tmp_path, flags):
    is_eu = ROWS.region == "EU"
    ROWS.assign(never=0, not_eu=ROWS.old * ~is_eu).to_csv(tmp_path / "t.csv")
    ROWS[~is_eu | (ROWS.y_true == 0)].to_csv(tmp_path / "fewer.csv")
    run(f"report t.csv --pred old --by region {flags} --save old.state")
    gate = f"{flags} --baseline old.state --fail-if-worse"
    run(f"report t.csv --pred never --by region {gate} precision:1=0.01", 1)
    run(f"compare t.csv --pred old --against never {flags} --fail-if-worse precision:1=0.01", 1)
    negatives = "--where y_true=0 --allow-change where"
    run(f"report t.csv --pred old --by region {negatives} {gate} recall:1=0.01", 1)
    run(f"report t.csv --pred not_eu --by region {gate} precision:1=0.01", 1)
    found = tree(run, f"report fewer.csv --pred old --by region {gate} recall:1=0.05", 1)["changes"]
    assert [x["where"] for x in found if x["verdict"] == "vanished"] == ["region is EU"]
    line = f"report t.csv --pred old {flags} --fail-over false-positive-rate:1=0.5"
    run(line)
    assert "has no rows" in run(f"{line} --where y_true=1", 1).err


def test_the_text_missing_is_a_group_apart_from_missing_values(run, tmp_path):
    rows = ROWS.assign(region=ROWS.region.map({"EU": "missing", "US": "US"}))
    rows.to_csv(tmp_path / "t.csv")
    line = "compare t.csv --pred old --against new --by region --by y_true"
    found = tree(run, f"{line} --fail-if-worse accuracy=0.05", 1)["changes"]
    verdicts = {x["where"]: x["verdict"] for x in found}
    assert (verdicts["region is 'missing'"], verdicts["region is missing"]) == ("worse", "better")


def test_a_rival_cannot_hide_its_errors_by_not_answering(run, tmp_path):
    shy = ROWS.new.where(ROWS.new == ROWS.y_true).astype("Int64")
    ROWS.assign(shy=shy).to_csv(tmp_path / "t.csv")
    line = "compare t.csv --pred old --against new --against shy --cluster user --fail-if-worse"
    told = run(f"{line} accuracy=0.05 --skip-missing", 1).err
    assert f"With shy: The gate judged only {shy.count():,} of 6,000 rows" in told
    run(f"{line} accuracy=0.05 --skip-missing --fail-under coverage=0.5")
    assert "Use --missing wrong" in run(f"{line} coverage=0.01 --skip-missing", 2).err
    assert "With shy: coverage fell" in run(f"{line} coverage=0.01 --missing wrong", 1).err


def test_a_near_miss_is_told_with_the_digits_that_show_it(run, tmp_path):
    (tmp_path / "n.csv").write_text("y_true,y_pred,n\n1,1,8999999\n0,1,1000001\n")
    told = run("report n.csv --count n --fail-under accuracy=0.9", 1).err
    assert "accuracy is 0.8999999, and must be at least 0.9." in told
