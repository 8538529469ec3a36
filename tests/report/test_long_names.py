"""One very long label, or group key, must not swamp a report, and must stay distinct."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from streammetrics import Accumulator, functional
from streammetrics.report import grids

# They differ only in the middle, which is the part that is cut.
LONG = ["x" * 10_000 + middle + "x" * 9_999 for middle in "ab"]
CUT = re.compile(r"#[0-9a-f]{10}")


def views(report):
    return [str(report), report.to_markdown(), report.to_html(), report._repr_html_()]


def report_with(first, second):
    labels = [first, second, *(f"class {n}" for n in range(4998))]
    return Accumulator().update(labels, [second, first, *labels[2:]], group=labels).report()


def test_two_long_labels_among_5000_classes_give_reports_of_ordinary_size():
    report = report_with(*LONG)
    for view, ordinary in zip(views(report), views(report_with("xa", "xb")), strict=True):
        assert len(view) < 2 * len(ordinary)
        assert len({*CUT.findall(view)}) == 2
    tree, rows = json.loads(report.to_json()), [*csv.DictReader(io.StringIO(report.to_csv()))]
    assert [row["label"] for row in tree["classes"][-2:]] == LONG
    assert [row["group"] for row in tree["groups"][-2:]] == LONG
    assert [row["name"] for row in rows if row["name"].startswith("x")] == 2 * LONG
    assert {*LONG} <= report.to_dict().keys()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["text", "markdown", "html"])
@pytest.mark.parametrize(
    "line",
    [
        "report t.csv --by g --matrix --confused 3 --fail-group-under accuracy=0.9",
        f"report t.csv --by g --by shop --fail-under recall:{LONG[0]}=0.99",
        f"report t.csv --score p --pos-label {LONG[0]} --time at --fail-under accuracy=1",
        "report t.csv --by g --baseline old.state --fail-if-worse accuracy=0.01",
        "compare t.csv --pred old --against y_pred --by g --fail-if-worse accuracy=0.01",
    ],
    ids=["groups", "slices", "scores", "baseline", "compare"],
)
def test_no_command_prints_a_long_name_whole(run, line, form):
    n = np.arange(120)
    true, wrong = n % 2, n % 6 < 2
    names = np.array(LONG, object)
    columns = {"y_true": names[true], "y_pred": names[true ^ wrong], "old": names[true]}
    columns |= {"g": names[1 * wrong], "shop": n % 5, "p": 0.9 - 0.8 * (true ^ wrong), "at": n}
    pd.DataFrame(columns).assign(at=1_700_000_000 + 3600 * n).to_csv("t.csv", index=False)
    if "--baseline" in line:
        run("report t.csv --pred old --by g --save old.state")
    printed = run(f"{line} --format {form}", 1)
    assert "x" * 200 not in printed.out + printed.err
    assert len({*CUT.findall(printed.out)}) >= 2


def test_a_label_of_120_characters_is_shown_whole():
    labels = ["a" * 120, "b"]
    report = Accumulator().update(labels, labels).report()
    assert str(report) == metrics.classification_report(labels, labels)
    assert all(labels[0] in view for view in views(report))


def test_functional_keeps_scikit_learns_text():
    assert functional.classification_report(LONG, LONG) == metrics.classification_report(LONG, LONG)


def test_only_functional_takes_names_that_do_not_fit_the_labels():
    true, options = [0, 1, 2], {"labels": [1, 2], "target_names": ["zero", "one", "two"]}
    with pytest.warns(UserWarning, match="target_names"):
        expected = metrics.classification_report(true, true, **options)
    with pytest.warns(UserWarning, match="2 labels but 3 target_names"):
        assert functional.classification_report(true, true, **options) == expected
    acc = Accumulator().update(true, [0, 1, 1])
    with pytest.raises(ValueError, match="Give labels= with the class that each name stands for"):
        acc.report(**options, zero_division=0)
    assert acc.report([1, 2], ["one", "two"], zero_division=0).to_dict()["two"]["recall"] == 0


@pytest.mark.parametrize(
    "name",
    [
        "10\u00a0kg",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "\U0001f469\u200d\U0001f4bb",
        "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
        "\u65e5\u3000\u672c",
    ],
)
def test_spaces_and_joiners_are_shown_as_typed(name):
    report = Accumulator().update([name, "b"], [name, "b"]).report()
    assert all(name in view for view in [*views(report), report.to_csv()])


@pytest.mark.parametrize(
    "mark", ["\x1b", "\n", "\u202e", "\u2066", "\u2028", "\u200d", "\U000e0061"]
)
def test_marks_that_only_steer_or_hide_are_spelled_out(mark):
    assert grids.visible(f"a{mark}b") == f"a{mark.encode('unicode_escape').decode()}b"


@pytest.mark.parametrize("middles", [("refund", "bill", "refund twice"), ("a" * 40, "a" * 41, "b")])
def test_names_with_the_same_ends_stay_distinct_in_a_matrix(middles):
    names = [f"Customer asks about a {middle} for an earlier order" for middle in middles]
    markup = Accumulator().update(names, names).report().to_html()
    for scope in ("row", "col"):
        assert len({*re.findall(rf'scope="{scope}" title=.*?<span>(.*?)</span>', markup)}) == 3


def test_the_page_lists_every_check_of_a_gate(run):
    columns = {"y_true": 1, "y_pred": np.arange(400) % 2, "g": np.arange(400) // 10}
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    page = run("report t.csv --by g --fail-group-under accuracy=0.99 --format html", 1).out
    assert re.search(r'<table id="moves".*?</table>', page, re.S)[0].count("FAILED") == 40
