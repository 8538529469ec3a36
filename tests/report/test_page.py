import html
import re

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    TimeWindow,
)
from streammetrics.report.output import annotate_report
from streammetrics.report.page import ticks

pytestmark = pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
LABELS = ["<script>alert(1)</script>", "$x_1$", '"><img src=x>', "{{ 7*7 }}  &amp;"]


def busy_report():
    random = np.random.default_rng(0)
    true = random.integers(0, 4, 400)
    scores = random.normal(size=(400, 4)) + np.eye(4)[true] * [0.5, 3, 2, 1]
    names = np.array(LABELS)
    days = TimeWindow(ScoreAccumulator(LABELS, logits=True), None, "1d")
    days.update(names[true], scores, group=names[true[::-1]], time=np.arange(400) * 3600)
    return days.report(confidence=0.95)


def with_about(report, about):
    options = {"n_filtered": None, "verdict": None, "matrix": False, "confused": 0}
    return annotate_report(report, about=about, **options)


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows(report, table):
    """A table of the page, as a dict of cells for the text in each row's first cell."""
    markup = re.search(rf'<table id="{table}".*?</table>', report.to_html(), re.S)[0]
    head, *body = (
        list(map(words, re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", row, re.S)))
        for row in markup.split("<tr")[1:]
    )
    return {row[0]: dict(zip(head, row, strict=True)) for row in body}


def test_users_text_is_escaped_in_a_page_and_in_a_notebook():
    report = with_about(busy_report(), {"Source": LABELS[0], LABELS[2]: "x"})
    pair = LABELS[::2]
    binary = TimeWindow(Accumulator(), None, "1d").update(pair, pair, group=pair, time=[0, 86400])
    notebook = Accumulator().update(LABELS, LABELS)._repr_html_()
    for markup in (report.to_html(), binary.report().to_html(), notebook):
        assert "&lt;script&gt;alert(1)" in markup
        assert "<script>alert" not in markup
        assert "<img" not in markup


@pytest.mark.parametrize(
    ("acc", "expected"),
    [
        (
            Accumulator().update([0, 1], [0, 1]),
            "Kind Labels: .* Rows 2 .* “1” taken as the positive",
        ),
        (ScoreAccumulator().update([0, 1], [0.1, 0.9]), "Kind Scores.* above 0.5, the default"),
        (ScoreAccumulator(logits=True).update([0, 1], [-1, 2]), "above 0, the default"),
        (ScoreAccumulator(pos_label=0, threshold=0.3).update([0, 1], [1, 0]), "0.3 or more .* “0”"),
        (ScoreAccumulator().update([0, 1, 2], np.eye(3)), "the highest score"),
        (
            MultilabelAccumulator(threshold=0.2).update(np.eye(2), np.eye(2)),
            "Multilabel: .* 0.2 or",
        ),
        (ScoreAccumulator(multilabel=True).update(np.eye(2), np.eye(2)), "Kind Multilabel scores"),
        (SpanAccumulator().update([["B-A"]], [["B-A"]]), "Kind Entities.* Sequences 1"),
    ],
)
def test_the_page_opens_with_what_was_judged(acc, expected):
    report = with_about(acc.report(), {"Source": "a.csv"})
    opening = words(re.search(r'<dl class="facts">.*?</dl>', report.to_html(), re.S)[0])
    assert re.match(f"Source a.csv .*{expected}", opening)


def test_groups_and_times_lead_with_the_positive_class():
    true = ["fraud"] * 68 + ["legit"] * 900
    pred = ["legit"] * 58 + ["fraud"] * 7 + ["legit"] * 903
    day = np.r_[[0] * 58, [1] * 10, np.arange(900) % 3]
    days = TimeWindow(Accumulator(), None, "1d").update(true, pred, group=day, time=day * 86400)
    low, high = binomtest(7, 10).proportion_ci(method="wilson")
    for table in ("groups", "timeline"):
        missed, caught, quiet = rows(days.report(), table).values()
        assert (missed["caught"], missed["precision of fraud"]) == ("0 of 58", "undefined")
        assert caught["recall of fraud"] == f"0.70 {low:.2f} to {high:.2f}"
        assert quiet["recall of fraud"] == quiet["F1 of fraud"] == "undefined"
        assert "macro F1" in quiet
        assert not {"recall", "precision", "F1"} & set(quiet)


def test_weighted_groups_have_no_intervals():
    report = Accumulator().update([0, 1], [0, 1], group=[7, 7], sample_weight=[1, 2]).report()
    assert rows(report, "groups")["7"]["accuracy"] == "1.00"
    assert "no intervals" in report.to_html()


def test_a_class_that_is_never_predicted_has_no_precision():
    found = rows(Accumulator().update([0, 1, 2], [0, 0, 2]).report(), "classes")["1"]
    assert (found["precision"], found["recall"]) == ("undefined", "0.00")


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_threshold_gives_what_its_row_says(dtype, multilabel):
    random = np.random.default_rng(0)
    exact = random.random((500, 3) if multilabel else 500).round(2)
    true = random.random(exact.shape) < exact**2
    acc = ScoreAccumulator(multilabel=multilabel).update(true, exact.astype(dtype))
    found = rows(acc.report(), "cuts")
    assert len(found) >= 9
    for name, row in found.items():
        said = exact > 0.5 if name.startswith("above") else exact >= float(name.split()[0])
        assert int(row["caught"]) == (said & true).sum()
        assert int(row["false alarms"]) == (said & ~true).sum()
    if not multilabel:
        (best,) = (float(name.split()[0]) for name in found if "best F1" in name)
        assert best == pytest.approx(acc.best_threshold("f1"), abs=0.01)


def test_no_threshold_is_listed_between_probabilities_that_are_one_float():
    logits = np.linspace(-3, 60, 600)
    true, probabilities = logits > 50, 1 / (1 + np.exp(-logits))
    acc = ScoreAccumulator(logits=True).update(true.astype(int), np.c_[0 * logits, logits])
    listed = [row for name, row in rows(acc.report(), "cuts").items() if name.split()[0] == "1"]
    assert [int(row["caught"]) for row in listed] == [true.sum()]
    assert int(listed[0]["false alarms"]) == ((probabilities == 1) & ~true).sum()


def test_each_class_has_its_roc_auc():
    random = np.random.default_rng(0)
    true, scores = random.integers(0, 3, 200), random.dirichlet([1] * 3, 200)
    found = rows(ScoreAccumulator().update(true, scores).report([2, 0], digits=6), "classes")
    for label in (2, 0):
        expected = sk.roc_auc_score(true == label, scores[:, label])
        assert found[str(label)]["ROC AUC"] == f"{expected:.6f}"


def test_short_tables_are_in_natural_order():
    names = ["a10", "a2", "a1"]
    report = Accumulator().update(names, names, group=names).report()
    assert list(rows(report, "classes")) == list(rows(report, "groups")) == ["a1", "a2", "a10"]


def test_many_classes_show_the_worst_and_say_so():
    true = np.arange(5000)
    report = Accumulator().update(true, np.where(true == 4321, 17, true)).report()
    assert "The 2,000 classes with the lowest F1, of 5,000." in report.to_html()
    assert 'title="100.0% of 4321"' in report.to_html()
    assert next(iter(rows(report, "classes"))) == "4321"


def test_the_rows_of_a_cut_matrix_add_up():
    pred = np.random.default_rng(0).integers(0, 40, 2000)
    markup = Accumulator().update(np.arange(2000) % 40, pred).report().to_html()
    lines = re.findall(r'<tr><th scope="row".*?</th>(.*?)</tr>', markup, re.S)
    assert [sum(map(int, words(line).split())) for line in lines] == [50] * 16


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("2024-05-01", "2024-05-30", ["6 May", "13 May", "20 May", "27 May"]),
        (
            "2024-05-01T22:30",
            "2024-05-02T01:00",
            ["22:30", "23:00", "23:30", "2 May", "00:30", "01:00"],
        ),
        ("2023-11-15", "2024-03-10", ["Dec 2023", "Jan 2024", "Feb 2024", "Mar 2024"]),
        ("2024-05-01", "2024-05-01", ["2024-05-01"]),
    ],
)
def test_ticks_fall_on_round_dates(first, last, expected):
    assert [tick.text for tick in ticks.of_times(np.array([first, last], "M8[us]"))] == expected


def test_the_page_shows_tables_of_slices():
    def report_of(n_wrong):
        group = {"os": ["<b>ios", "<b>ios", "<b>ios", "mac", "mac", "mac"], "v": [3] * 6}
        count = [900 - n_wrong, n_wrong, 1000, 810, 90, 1000]
        slices = Slices(Accumulator()).update(
            [1, 1, 0] * 2, [1, 0, 0] * 2, group=group, count=count
        )
        return slices.report()

    report = report_of(630)
    assert "<b>ios" not in report.to_html()
    assert "weak where os is <b>ios. Recall of 1 is 0.300 in its 1,900 rows" in words(
        report.to_html()
    )
    assert rows(report, "weak")["os is <b>ios"]["in the slice"] == "0.30 0.27 to 0.33"
    assert rows(report, "gaps")["os"]["metric"] == "false positive rate of 1"
    assert rows(report, "slices")["v"]["recall of 1"] == "0.60 0.58 to 0.62"
    report = report_of(90)
    assert "No slice stands out as worse." in report.to_html()
