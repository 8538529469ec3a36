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
