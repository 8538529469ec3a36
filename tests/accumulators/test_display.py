"""What notebooks and prompts show."""

import html
import re
from types import SimpleNamespace

import numpy as np
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    Interval,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    TimeWindow,
)
from streammetrics.metrics import scores
from tests.kinds import CASES

pytestmark = pytest.mark.filterwarnings("error")

HOSTILE = ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "$5 to $9"]


def words(thing):
    markup = re.sub(r"<style>.*?</style>|<[^>]*>", " ", thing._repr_html_())
    return " ".join(html.unescape(markup).split())


def in_ipython(thing):
    lines = []
    thing._repr_pretty_(SimpleNamespace(text=lines.append), False)
    return "".join(lines)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"toy", "no truth"}))
def test_every_kind_shows_its_name_rows_and_accuracy(name):
    empty = CASES[name].empty()
    assert in_ipython(empty) == repr(empty)
    assert words(empty).startswith(repr(empty)[1:-1])
    acc = CASES[name].rows(0, 200).into(empty)
    accuracy = next(iter(acc.metrics("accuracy").values()))
    for text in (words(acc), in_ipython(acc)):
        assert type(acc).__name__ in text
        assert f"{acc.n_samples} rows" in text
        assert f"{accuracy:.3f}" in text


@pytest.mark.parametrize("name", ["toy", "no truth"])
def test_a_kind_without_a_report_shows_its_rows(name):
    acc = CASES[name].rows(0, 20).into(CASES[name].empty())
    assert "20 rows" in words(acc)
    assert "20 rows" in in_ipython(acc)


def test_one_of_a_thing_is_not_plural():
    acc = Accumulator().update([1], [1], group="EU")
    assert (
        in_ipython(acc) == "<Accumulator: 1 row, 1 label, 1 group, accuracy 1.000, macro-f1 1.000>"
    )


def test_scores_whose_figures_are_refused_show_the_reason():
    acc = ScoreAccumulator(logits=True).update([0, 1, 0, 1, 1], [[0.2, 0.8]] * 5)
    assert "These scores are probabilities" in words(acc)


def test_a_large_accumulator_builds_no_report_and_no_curves(monkeypatch):
    many = np.arange(20_000)
    matrix = np.random.default_rng(0).dirichlet(np.ones(70), 15_000)
    large = [
        Accumulator().update(many, many),
        Accumulator().update(many % 2, many % 2, group=many),
        ScoreAccumulator().update(matrix.argmax(1), matrix),
    ]
    for cls in (Accumulator, ScoreAccumulator):
        monkeypatch.delattr(cls, "report")
    monkeypatch.delattr(scores, "_histograms")
    for acc in large:
        assert words(acc).endswith("accuracy 1.000 · macro-f1 1.000 Call report() for more.")


def test_a_comparison_shows_its_findings_and_tables():
    pair = PairedAccumulator().update(
        [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1], count=[80, 10, 8, 2]
    )
    assert words(pair.report()).startswith("On accuracy, b is better than a by 0.1600")
    assert pair.report()._repr_html_().count("<table") == 2
    assert words(PairedAccumulator().report()) == "No rows were counted."


def test_a_window_shows_only_the_rows_that_are_in_it():
    true, pred, times = ["old", "new", "new"], ["old", "new", "<b>"], [0, 10**7, 10**7]
    for window, when in (
        (CountWindow(Accumulator(), 2), {}),
        (TimeWindow(Accumulator(), "1h"), {"time": times}),
        (DecayWindow(Accumulator(), "1h"), {"time": times}),
    ):
        assert "0 rows" in words(window)
        shown = words(window.update(true, pred, **when))
        assert shown.startswith(f"{type(window).__name__}(")
        assert ("0.50" in shown, "<b>" in shown, " old " in shown) == (True, True, False)


def test_output_keeps_labels_as_text_and_leaves_the_notebook_alone():
    acc = Accumulator().update(HOSTILE, HOSTILE)
    slices = Slices(Accumulator()).update(HOSTILE, HOSTILE, group={HOSTILE[0]: HOSTILE})
    pair = PairedAccumulator().update(HOSTILE, HOSTILE, HOSTILE[::-1])
    withheld = Interval(0.5, np.nan, np.nan, " ".join(HOSTILE))
    for thing in (acc, acc.report(), slices, slices.report(), pair.report(), withheld):
        markup = thing._repr_html_()
        assert all(label in words(thing) for label in HOSTILE)
        assert not re.search(r"<(script|img|link|html|body)|<[^>]* id=", markup)
        assert re.match(r'<\w+ class="[^"]*tex2jax_ignore mathjax_ignore"', markup)
        for style in re.findall(r"<style>(.*?)</style>", markup, re.DOTALL):
            selectors = re.split(r",|\{.*?\}", style)[:-1]
            assert all(x.strip().startswith(".streammetrics ") for x in selectors)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        (Interval(0.9, 0.82563, 0.94477), "0.900 (0.826 to 0.945)"),
        (Interval(0.999951, 0.999942, 0.999963), "0.999951 (0.999942 to 0.999963)"),
        (Interval(1.0, 1.0, 1.0), "1.000 (1.000 to 1.000)"),
        (Interval(0.5, 0.1, np.inf), "0.500 (0.100 to inf)"),
        (Interval(1.0, np.nan, np.nan, "Too few rows."), "1.000 Too few rows."),
        (Accumulator().interval("accuracy"), "nan"),
    ],
)
def test_an_interval_shows_enough_decimals_or_its_reason(interval, expected):
    assert words(interval) == expected


def test_an_interval_of_arrays_is_left_to_its_text():
    assert Accumulator().update([0, 1], [0, 1]).interval("recall", None)._repr_html_() is None
