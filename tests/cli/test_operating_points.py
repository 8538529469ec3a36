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
