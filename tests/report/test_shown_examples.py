"""Examples in reports, gates and comparisons, in every format and in a browser."""

import csv
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from streammetrics import Accumulator, AuditAccumulator, MultilabelAccumulator, ScoreAccumulator
from streammetrics.report.output import render

GATE = "report new.csv --examples text --baseline old.state --fail-if-worse accuracy=0.01"
HOSTILE = ["<img src=x onerror=alert(1)>", "\x1b[2J @all\n# `a` [b](http://c)", "=1+1 ::error::x"]


@pytest.fixture
def tickets(tmp_path):
    """The new model takes billing for fraud, but only in the EU."""
    random = np.random.default_rng(0)
    names = np.array(["billing", "fraud", "other"])
    true, region = random.integers(0, 3, 6000), random.choice(["EU", "US", "Asia"], 6000)
    old = np.where(random.random(6000) < 0.5, random.integers(0, 3, 6000), true)
    new = np.where((true == 0) & (region == "EU") & (random.random(6000) < 0.4), 1, old)
    texts = [f"Ticket {n} from {x}: I was charged twice this month" for n, x in enumerate(region)]
    rows = pd.DataFrame({"y_true": names[true], "old": names[old], "y_pred": names[new]})
    rows = rows.assign(region=region, text=texts, id=range(6000), os=random.integers(0, 2, 6000))
    rows.to_csv(tmp_path / "new.csv", index=False)
    rows.assign(y_pred=rows.old).to_csv(tmp_path / "old.csv", index=False)
    return rows


def as_text(report):
    return render([report], "text")


def texts_of(rows):
    wrong = rows[(rows.y_true == "billing") & (rows.y_pred == "fraud")]
    return (
        Accumulator()
        .update(wrong.y_true, wrong.y_pred, example=wrong.text)
        .examples("billing", "fraud")
    )


@pytest.mark.parametrize("by", ["--by region", "--by region --by os"])
def test_a_failed_gates_cause_has_the_examples_of_its_own_group(run, tickets, by):
    run(f"report old.csv {by} --save old.state")
    found = json.loads(run(f"{GATE} {by} --confused 2 --format json", code=1).out)
    cause, expected = found["explanation"]["causes"][0], texts_of(tickets[tickets.region == "EU"])
    assert (list(cause["where"].values()), cause["examples"]) == (["EU"], expected)
    first = found["mistakes"][0]
    assert first["examples"] == found["most_confused"][0]["examples"] == texts_of(tickets)
    assert first["examples"] != expected
    assert first["count"] == found["most_confused"][0]["count"]
    assert f"\n  - {expected[0]}\n" in run(f"{GATE} {by}", code=1).out
    rows = csv.DictReader(io.StringIO(run(f"{GATE} {by} --format csv", code=1).out))
    assert [x["example"] for x in rows if x["scope"] == "cause_example"][:10] == expected


@pytest.mark.parametrize("line", ["new.csv --pred old --against y_pred", "old.csv new.csv --id id"])
def test_a_comparison_shows_the_rows_that_the_old_model_did_not_mistake_alike(run, tickets, line):
    found = json.loads(run(f"compare {line} --examples text --format json").out)
    found = found.get("comparisons", [found])[0]
    changed = tickets[tickets.old != tickets.y_pred]
    (mistake,) = found["mistakes"]
    assert (mistake["count"], mistake["examples"]) == (len(changed), texts_of(changed))
    assert found["explanation"]["causes"][0]["examples"] == texts_of(changed)


def test_a_comparison_of_scores_shows_the_new_models_mistakes(run, tmp_path):
    (tmp_path / "a.csv").write_text("y_true,p,q,id\n1,0.9,0.2,x\n0,0.1,0.3,y\n0,0.8,0.1,z\n")
    found = json.loads(run("compare a.csv --score p --against q --examples id --format json").out)
    assert found["mistakes"] == [{"true": 1, "predicted": 0, "count": 1, "examples": ["x"]}]


def test_merge_shows_what_its_states_hold(run, tickets, tmp_path):
    for number in range(2):
        tickets[number::2].to_csv(tmp_path / f"{number}.csv", index=False)
        run(f"report {number}.csv --examples text --save {number}.state")
    found = json.loads(run("merge 1.state 0.state --format json").out)
    assert found["mistakes"][0]["examples"] == texts_of(tickets)
    assert "Ticket" not in run("report new.csv --format html").out


def test_each_kind_lists_its_own_mistakes():
    sets = MultilabelAccumulator().update([{"a"}, {"a"}], [{"b"}, set()], example=[1, 2])
    assert "“a” missed: 2 times.\n" in as_text(sets.report(zero_division=0))
    assert "“b” wrongly predicted: 1 time.\n  - 1\n" in as_text(sets.report(zero_division=0))
    scores = ScoreAccumulator().update([0, 1], [0.9, 0.8], sample_weight=[0.5, 1], example=[*"xy"])
    text = as_text(scores.report(target_names=["ham", "spam"], zero_division=0))
    assert "“ham” taken for “spam”: a weight of 0.50.\n  - x\n" in text
    audit = AuditAccumulator().update([0, None, 1], [1, 1, 1], example=[*"xyz"])
    assert "labelled rows\n“0” taken for “1”: 1 time.\n  - x\n" in as_text(
        audit.report(zero_division=0)
    )


def hostile_report():
    acc = Accumulator().update(["a"] * 3, ["b"] * 3, example=HOSTILE)
    return acc.report(zero_division=0)


def test_an_example_stays_text():
    report = pickle.loads(pickle.dumps(hostile_report()))
    assert sorted(json.loads(report.to_json())["mistakes"][0]["examples"]) == sorted(HOSTILE)
    assert "\x1b" not in as_text(report) + report.to_csv() + report.to_markdown() + report.to_html()
    assert "  - \\x1b[2J @all\\n# `a`" in as_text(report)
    assert "  - `` \\x1b[2J @all\\n# `a` [b](http://c) ``\n" in report.to_markdown()
    assert "  - `<img src=x onerror=alert(1)>`\n" in report.to_markdown()
    assert ",'=1+1" in report.to_csv()
    assert "<img" not in report.to_html()


@pytest.mark.full
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_leads_from_the_verdict_to_the_rows(run, tickets, tmp_path, browser, width):
    run("report old.csv --by region --save old.state")
    html = run(f"{GATE} --by region --format html", code=1).out
    (path := tmp_path / "gate.html").write_text(html, "utf-8")
    page = browser.new_page(viewport={"width": width, "height": 700}, has_touch=width < 500)
    page.goto(path.as_uri())

    def press(target):
        target.tap() if width < 500 else target.click()

    press(page.locator('a[href="#why"]').first)
    cause = page.locator("#why + .findings > li", has_text="more often taken for").first
    assert not cause.get_by_role("listitem").count()
    press(cause.get_by_text("10 examples"))
    in_eu = texts_of(tickets[tickets.region == "EU"])
    assert cause.get_by_role("listitem").all_inner_texts() == in_eu
    cause.locator("summary").press("Enter")
    assert not cause.get_by_role("listitem").count()

    cell = page.get_by_role("button", name="examples of billing taken for fraud")
    dialog = page.get_by_role("dialog", name="“billing” taken for “fraud”")
    press(cell)
    assert dialog.get_by_role("listitem").all_inner_texts() == texts_of(tickets)
    box = dialog.bounding_box()
    assert (box["x"] > 0, box["x"] + box["width"] < width, box["y"] > 0) == (True,) * 3
    press(dialog.get_by_role("button", name="Close"))
    assert not dialog.count()
    cell.press("Enter")
    assert dialog.is_visible()
    page.keyboard.press("Escape")
    assert (dialog.count(), cell.evaluate("cell => cell === document.activeElement")) == (0, True)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("line", "n_listed"),
    [
        ("report new.csv", 6),
        ("report new.csv --fail-under accuracy=0.1", 3),
        ("report new.csv --fail-under accuracy=0.1 --confused 5", 5),
        ("compare new.csv --pred y_true --against y_pred --fail-under accuracy=0.1", 3),
    ],
)
def test_few_mistakes_stand_between_the_figures_and_a_gates_verdict(run, tickets, line, n_listed):
    assert run(f"{line} --examples text").out.count(" times.\n") == n_listed
