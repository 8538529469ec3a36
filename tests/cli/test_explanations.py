"""A gate or a comparison that reports a drop also says why, in every format."""

import csv
import html
import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from streammetrics import Accumulator, PairedAccumulator, explain
from streammetrics.stats.attribution import attribute

CLASSES = np.array(["billing", "fraud", "other", "refund"])
GATE = "--baseline old.state --fail-if-worse macro-f1=0.01"


def tickets(seed, mobile=0.1, n=8000):
    """The class "other" was always weak. The new model also takes refunds in the EU for billing."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.arange(n), "region": random.choice(["EU", "US"], n)})
    rows["device"] = np.where(random.random(n) < mobile, "mobile", "web")
    true = random.integers(4, size=n)
    risk = np.where(true == 2, 0.45, 0.05) + 0.25 * (rows.device == "mobile")
    old = np.where(random.random(n) < risk, (true + random.integers(1, 4, n)) % 4, true)
    is_broken = (true == 3) & (rows.region == "EU") & (random.random(n) < 0.4)
    rows["y_true"], rows["old"] = CLASSES[true], CLASSES[old]
    rows["new"] = np.where(is_broken, "billing", rows.old)
    rows["p_old"] = (true == 3) * 0.4 + random.random(n) * 0.6
    rows["p_new"] = np.where(is_broken, 0.1, rows.p_old)
    rows["is_refund"] = 1 * (true == 3)
    return rows


ROWS, LATER = tickets(0), tickets(1, mobile=0.4)


@pytest.fixture(autouse=True)
def tables(tmp_path):
    ROWS.to_csv(tmp_path / "t.csv", index=False)
    LATER.to_csv(tmp_path / "later.csv", index=False)


def tree(run, line, code=1):
    return json.loads(run(f"{line} --format json", code).out)


def first_cause(why):
    return [why["causes"][0][key] for key in ("where", "true", "pred")]


def findings(page):
    items = re.findall(r"<li[ >].*?</li>", page, re.DOTALL)
    return [" ".join(html.unescape(re.sub("<.*?>", "", item)).split()) for item in items]


@pytest.mark.parametrize("command", ["report t.csv --pred new --by region", "merge new.state"])
def test_a_failed_gate_says_why_in_every_format(run, command):
    run("report t.csv --pred old --by region --save old.state")
    run("report t.csv --pred new --by region --save new.state")
    sides = (Accumulator().update(ROWS.y_true, ROWS[x], group=ROWS.region) for x in ("old", "new"))
    expected = json.loads(explain(*sides, "macro-f1").to_json())
    found = tree(run, line := f"{command} {GATE}")
    why, check = found["explanation"], found["gate"]["checks"][0]
    assert first_cause(why) == [{"group": "EU"}, "refund", "billing"]
    assert why["causes"] == expected["causes"]
    assert [why["change"][x] for x in ("low", "high")] == [
        check["change_low"],
        check["change_high"],
    ]

    cause = "“refund” is more often taken for “billing” in “EU”."
    printed = run(line, 1)
    assert f"\nWhy macro F1 fell\nMacro F1 fell by {-why['change']['estimate']:.3f}." in printed.out
    assert cause in printed.out
    assert re.search("^Why: Macro F1 fell by .* The model got worse on “refund”", printed.err, re.M)
    assert f"\n- {cause}" in run(f"{line} --format markdown", 1).out
    assert any(x.startswith(cause) for x in findings(run(f"{line} --format html", 1).out))
    rows = {x["scope"]: x for x in csv.DictReader(io.StringIO(run(f"{line} --format csv", 1).out))}
    assert rows["explanation"]["text"] == why["text"]
    assert [rows["cause"][x] for x in ("name", "true", "pred")] == [
        "group is EU",
        "refund",
        "billing",
    ]
    assert float(rows["part"]["change"]) == why["model"]["estimate"]


def test_the_pages_first_finding_is_the_class_that_fell_and_not_the_one_that_was_always_weak(run):
    run("report t.csv --pred old --save old.state")
    page = run(f"report t.csv --pred new {GATE} --format html", 1).out
    old, new = ((ROWS[x][ROWS.y_true == "refund"] == "refund").mean() for x in ("old", "new"))
    expected = (
        f"The model got worse on “refund”. Its recall there was {old:.1%} in old.state, and is "
        f"{new:.1%} now."
    )
    assert findings(page)[0] == findings(page.partition(">Findings</h2>")[2])[0] == expected
    assert 'href="#why"' in page
    assert 'id="why"' in page


def test_a_gate_that_fails_for_its_traffic_says_so(run):
    run("report t.csv --pred old --by region --by device --save old.state")
    why = tree(run, f"report later.csv --pred old --by region --by device {GATE}")["explanation"]
    assert (why["columns"], why["causes"]) == (["device"], [])
    assert "more traffic from device “mobile”" in why["text"].replace("More", "more")


def test_a_drop_in_one_group_is_explained_within_that_group(run):
    run("report t.csv --pred old --by region --id id --save old.state")
    line = "report t.csv --pred new --by region --id id --baseline old.state"
    why = tree(run, f"{line} --fail-if-worse accuracy=0.06")["explanation"]
    assert (why["scope"], why["paired"]) == ("region is EU", True)
    assert first_cause(why) == [{"group": "EU"}, "refund", "billing"]
    assert "where region is EU. All of that is the model itself." in why["text"]


def test_only_a_drop_is_explained(run):
    run("report t.csv --pred old --save old.state")
    line = "report t.csv --baseline old.state --pred"
    assert tree(run, f"{line} new", 0)["explanation"]["metric"] in ("accuracy", "macro-f1")
    assert tree(run, f"{line} new --fail-under recall:refund=0.9")["explanation"]["causes"]
    assert "explanation" not in tree(run, f"{line} new --fail-if-worse accuracy=0.2", 0)
    assert "explanation" not in tree(run, f"{line} old --fail-under accuracy=0.99")
    assert "explanation" not in tree(run, f"{line} old", 0)


def test_a_failed_gate_with_no_explanation_gives_the_reason(run):
    scores = "report t.csv --true is_refund --score"
    run(f"{scores} p_old --save old.state")
    line = f"{scores} p_new --baseline old.state --fail-if-worse roc-auc=0.01"
    reason = "There is no explanation for roc-auc. roc-auc is no function of the confusion matrix"
    found = tree(run, line)
    assert "explanation" not in found
    assert found["gate"]["unexplained"].startswith(reason)
    for form in ("text", "markdown", "html"):
        printed = run(f"{line} --format {form}", 1)
        assert reason in " ".join(printed.out.replace("\\", "").split())
        assert f"Note: {reason}" in printed.err
    found = tree(run, f"{line} --fail-if-worse recall:1=0.01")
    assert found["explanation"]["metric"] == "recall:1"
    assert "unexplained" not in found["gate"]


def test_a_fault_in_an_explanation_changes_nothing_else(run, monkeypatch):
    run("report t.csv --pred old --save old.state")
    expected = tree(run, line := f"report t.csv --pred new {GATE}")
    del expected["explanation"]
    monkeypatch.setattr(attribute, "attribute", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in run(line, 70).err  # as in every other test
    monkeypatch.setattr(attribute, "RAISES_FAULTS", False)
    found = tree(run, line)
    assert "ZeroDivisionError" in found["gate"].pop("unexplained")
    assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "code", "where"),
    [
        ("", 0, {}),
        ("--by region", 0, {"group": "EU"}),
        ("--by region --by device --fail-if-worse macro-f1=0.01", 1, {"region": "EU"}),
    ],
)
def test_compare_says_why_the_new_model_is_worse(run, flags, code, where):
    line = f"compare t.csv --pred old --against new {flags}"
    why = tree(run, line, code)["explanation"]
    assert (first_cause(why), why["paired"]) == ([where, "refund", "billing"], True)
    for form in ("text", "markdown", "html"):
        assert run(f"{line} --format {form}", code).out.count("is more often taken for") == 1
    assert any("“refund”" in x for x in findings(run(f"{line} --format html", code).out)[:2])
    assert "explanation" not in tree(run, f"compare t.csv --pred new --against old {flags}", 0)


def test_compare_explains_scores_by_their_decisions(run):
    why = tree(run, "compare t.csv --true is_refund --score p_old --against p_new --by region", 0)
    assert first_cause(why["explanation"]) == [{"group": "EU"}, 1, 0]


def test_a_comparison_keeps_its_explanation_in_a_pickle():
    report = PairedAccumulator().update(ROWS.y_true, ROWS.old, ROWS.new).report()
    assert "The model got worse on “refund”" in str(report)
    assert pickle.loads(pickle.dumps(report)).to_json() == report.to_json()
