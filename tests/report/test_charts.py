import html
import json
import re

import numpy as np
import pytest
from scipy.special import expit

from streammetrics import Accumulator, ScoreAccumulator, TimeWindow
from tests.report.test_page import rows


def readings(report):
    charts = re.findall(r"data-readings='(.*?)'", report.to_html())
    return [[text for _, _, text in json.loads(html.unescape(chart))] for chart in charts]


def rare_scores(logits=False):
    random = np.random.default_rng(0)
    true = random.random(20_000) < 0.005
    scores = (random.normal(size=20_000) + 3.5 * true - 7).round(2)
    return true, scores if logits else expit(scores)


def days_with_a_gap():
    """Ten days of 500 rows, without the 5th and 6th, and then a day of three wrong rows."""
    day = np.r_[np.repeat([0, 1, 2, 3, 6, 7, 8, 9], 500), [10] * 3]
    true = np.arange(len(day)) % 3
    is_wrong = (np.arange(len(day)) % 20 == 0) | (day == 10)
    window = TimeWindow(Accumulator(), None, "1d")
    return window.update(true, (true + is_wrong) % 3, time=day * 86400)


@pytest.mark.parametrize("logits", [False, True])
def test_each_point_of_a_curve_gives_the_threshold_that_leads_to_it(logits):
    true, scores = rare_scores(logits)
    report = ScoreAccumulator(logits=logits).update(true, scores).report(zero_division=0)
    roc, precision_recall, _ = readings(report)
    assert min(len(roc), len(precision_recall)) > 100
    for text in roc + precision_recall:
        threshold, x, y = map(float, re.findall(r" (-?\d[-.e\d]*)", text))
        said = scores >= threshold
        recall, precision, alarms = said[true].mean(), true[said].mean(), said[~true].mean()
        expected = (alarms, recall) if text in roc else (recall, precision)
        assert (x, y) == pytest.approx(expected, rel=0.05, abs=1e-9)
    (row,) = (row for name, row in rows(report, "cuts").items() if "precision of 80%" in name)
    assert 0.8 <= int(row["caught"]) / (int(row["caught"]) + int(row["false alarms"])) < 0.83


def test_days_without_rows_are_a_gap_and_an_unfinished_day_is_partial():
    report = days_with_a_gap().report()
    path = re.search(r'<g class="series0"><path d="(.*?)"', report.to_html())[1]
    runs = [[float(point.split(",")[0]) for point in run.split()] for run in path.split("M")[1:]]
    assert runs == [[0, 10, 20, 30], [60, 70, 80, 90]]
    assert readings(report)[0][-1].startswith("1970-01-11 (partial): accuracy 0.000")
    assert list(rows(report, "timeline"))[-2:] == ["1970-01-10", "1970-01-11 partial"]


def test_no_line_joins_days_that_are_each_a_week_apart():
    window = TimeWindow(Accumulator(), None, "1d").update(
        [1] * 3, [1] * 3, time=7 * 86400 * np.arange(3)
    )
    path = re.search(r'<g class="series0"><path d="(.*?)"', window.report().to_html())[1]
    assert path == "M0,0M50,0M100,0"
