"""Operating points in gates and reports."""

import json

import pandas as pd
import pytest

from streammetrics import ScoreAccumulator
from tests.accumulators.test_operating_points import bounds_of, figure_at, oracle, rows

NAME = "recall-at-precision-0.9"
TRUE, SCORES = rows(2000, share=0.1, signal=3)
WORSE = SCORES * (0.2 + rows(2000, seed=1)[1]) / 1.2
REPORT = "report rows.csv --score p"


@pytest.fixture(autouse=True)
def _table(tmp_path):
    table = {"y_true": TRUE, "p": SCORES, "worse": WORSE, "shop": [*"ab"] * 1000, "id": range(2000)}
    pd.DataFrame(table).to_csv(tmp_path / "rows.csv", index=False)


def checks(printed):
    return json.loads(printed.out)["gate"]["checks"]


def test_a_gate_gives_the_threshold_that_reproduces_its_figure(run):
    line = f"{REPORT} --by shop --fail-under {NAME}=0.3 --fail-group-under {NAME}=0.3"
    text = run(line).out
    found = checks(run(f"{line} --format json"))
    assert len(found) == 3
    for check in found:
        mine = slice(None) if not check["where"] else slice(int("b" in check["where"]), None, 2)
        assert check["value"] == pytest.approx(oracle(NAME, TRUE[mine], SCORES[mine]))
        flagged = SCORES[mine] >= check["threshold"]
        assert figure_at(NAME, TRUE[mine], flagged) == pytest.approx(check["value"])
        assert repr(check["threshold"]) in text


def test_a_gate_fails_a_target_that_no_threshold_reaches(run, tmp_path):
    (tmp_path / "few.csv").write_text("y_true,p\n0,0.9\n1,0.8\n0,0.1\n")
    printed = run(f"report few.csv --score p --fail-under {NAME}=0.1 --format json", 1)
    assert "No threshold that catches a positive row meets the target" in printed.err
    assert (checks(printed)[0]["value"], checks(printed)[0]["threshold"]) == (0, None)


@pytest.mark.parametrize("name", [NAME, "precision-at-top-0.1"])
def test_a_gate_does_not_pass_what_binning_leaves_open(run, name):
    binned = ScoreAccumulator(max_bins=30).update(TRUE, SCORES)
    (low, high), exact = bounds_of(binned, name), oracle(name, TRUE, SCORES)
    assert low < exact < high
    between = f"--fail-under {name}={low + 1e-6}"
    assert "larger --max-bins" in run(f"{REPORT} --max-bins 30 {between}", 1).err
    run(f"{REPORT} {between}")
    run(f"{REPORT} --max-bins 30 --fail-under {name}={low}")


def test_a_comparison_does_not_pass_what_binning_leaves_open(run):
    run(f"{REPORT} --max-bins 30 --save old.state")
    line = f"{REPORT} --max-bins 30 --baseline old.state --fail-if-worse {NAME}="
    assert "may have fallen" in run(line + "0.001", 1).err
    run(line + "0.5")


@pytest.mark.parametrize("pairing", ["", "--id id"])
def test_a_comparison_confirms_a_drop_and_gives_the_new_threshold(run, pairing):
    run(f"{REPORT} {pairing} --save old.state")
    gate = f"{pairing} --baseline old.state --fail-if-worse ks=0.01 --format json"
    run(f"{REPORT} {gate}")
    (check,) = checks(run(f"report rows.csv --score worse {gate}", 1))
    assert check["change_low"] < check["change"] < check["change_high"]
    assert figure_at("ks", TRUE, check["threshold"] <= WORSE) == pytest.approx(check["value"])


def test_a_lift_takes_a_bound_above_1(run):
    lift = oracle("lift-at-top-0.1", TRUE, SCORES)
    run(f"{REPORT} --fail-under lift-at-top-0.1={lift - 0.01}")
    run(f"{REPORT} --fail-under lift-at-top-0.1={lift + 0.01}", 1)


def test_every_format_of_a_report_gives_the_threshold(run):
    acc = ScoreAccumulator().update(TRUE, SCORES)
    line = f"{REPORT} --by shop --confidence 0.95 --operating-point {NAME} --operating-point ks"
    threshold = acc.best_threshold(NAME)
    for form in ("text", "markdown", "csv", "html"):
        assert repr(threshold) in run(f"{line} --format {form}").out
    row, _ = json.loads(run(f"{line} --format json").out)["operating_points"]
    flagged = threshold <= SCORES
    assert (row["value"], row["value_low"], row["value_high"]) == pytest.approx(acc.interval(NAME))
    assert row["threshold"] == threshold
    expected = TRUE[flagged].mean(), flagged[TRUE == 1].mean(), flagged[TRUE == 0].mean()
    assert (row["precision"], row["recall"], row["fpr"]) == pytest.approx(expected)
    assert row["flagged"] == pytest.approx(flagged.mean())
    assert "at_least" not in row


def test_a_report_of_binned_scores_bounds_the_exact_figure():
    report = ScoreAccumulator(max_bins=30).update(TRUE, SCORES).report(operating_points=NAME)
    (row,) = json.loads(report.to_json())["operating_points"]
    assert row["at_least"] < oracle(NAME, TRUE, SCORES) < row["at_most"]


def test_a_report_follows_an_average_with_each_class():
    scores = [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]
    acc = ScoreAccumulator([*"abc"]).update([*"abc"], scores)
    report = acc.report(operating_points=["macro-ks", "micro-ks"], confidence=0.95)
    rows = json.loads(report.to_json())["operating_points"]
    expected = {"macro-ks": None, "ks:a": 0.6, "ks:b": 0.5, "ks:c": 0.7, "micro-ks": 0.5}
    assert {row["metric"]: row["threshold"] for row in rows} == expected
    assert "cluster=True" in rows[-1]["reason"]
    assert "nan" not in str(report).partition("Operating points")[2]


def test_a_report_refuses_what_is_no_operating_point_of_its_rows(run):
    assert "is no operating point" in run(f"{REPORT} --operating-point roc-auc", 2).err
    assert "needs scores" in run("report rows.csv --pred y_true --operating-point ks", 2).err


def test_a_gate_refuses_a_target_that_is_no_share(run):
    said = run(f"{REPORT} --fail-under recall-at-precision-90=0.5", 2).err
    assert "must end with a share" in said


def test_watch_takes_a_bound_and_refuses_an_alarm(run):
    pd.read_csv("rows.csv").assign(at=1.7e9).to_json("rows.jsonl", orient="records", lines=True)
    line = "watch rows.jsonl --no-follow --score p --time at"
    assert "a threshold of its own" in run(f"{line} --history h --every 1d --metric {NAME}", 2).err
    assert f"{NAME} is" in run(f"{line} --fail-under {NAME}=0.99", 1).err
    run(f"{line} --fail-under {NAME}=0.1")
