import csv
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import classification_report

from streammetrics import Accumulator, MultilabelAccumulator, Slices
from tests.kinds import CASES

TRUE, PRED = "en en fr fr id id".split(), "en en fr fr id en".split()  # noqa: SIM905
pytestmark = pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")


@pytest.mark.parametrize(
    "options",
    [{}, {"digits": 15}, {"labels": ["id", "en"]}, {"target_names": ["English", "F" * 30, ""]}],
)
def test_text_and_dict_are_scikit_learns(options):
    report = Accumulator().update(TRUE, PRED).report(**options)
    assert str(report) == repr(report) == classification_report(TRUE, PRED, **options)
    assert report.to_dict() == classification_report(TRUE, PRED, output_dict=True, **options)


def test_json_and_pandas_hold_full_precision():
    report = Accumulator().update(TRUE, PRED).report()
    tree = json.loads(report.to_json())
    assert list(tree) == ["n_samples", "n_skipped", "accuracy", "classes", "averages"]
    assert tree["classes"][0] == {
        "label": "en",
        "precision": 2 / 3,
        "recall": 1,
        "f1": 0.8,
        "support": 2,
    }
    assert tree["averages"]["micro"] == {
        "precision": 5 / 6,
        "recall": 5 / 6,
        "f1": pytest.approx(5 / 6),
        "support": 6,
    }
    expected = pd.DataFrame(classification_report(TRUE, PRED, output_dict=True)).T.drop("accuracy")
    pd.testing.assert_frame_equal(report.to_pandas().drop("accuracy"), expected, check_dtype=False)


def test_a_class_named_accuracy_keeps_its_row():
    report = (
        Accumulator()
        .update(["accuracy", "speed", "speed"], ["accuracy", "accuracy", "speed"])
        .report()
    )
    assert str(report).splitlines()[2].split() == ["accuracy", "0.50", "1.00", "0.67", "1"]
    assert list(json.loads(report.to_json())["classes"][0].values()) == [
        "accuracy",
        0.5,
        1,
        2 / 3,
        1,
    ]
    with pytest.raises(ValueError, match="would be overwritten"):
        report.to_dict()


def test_weighted_supports_are_rounded_and_aligned():
    text = str(Accumulator().update([0, 0, 1], [0, 1, 1], sample_weight=[0.1, 0.2, 1]).report())
    assert [line[-5:] for line in text.splitlines()[2:4]] == [" 0.30", " 1.00"]
    assert len({len(line) for line in text.splitlines() if line}) == 1


@pytest.mark.parametrize(("zero_division", "expected"), [(0, 1 / 2), (1, 5 / 6), (np.nan, 3 / 4)])
def test_slices_follow_zero_division(zero_division, expected):
    slices = Slices(Accumulator()).update([0, 1, 2], [0, 1, 1], group={"g": [*"aaa"]})
    tree = json.loads(slices.report(zero_division=zero_division).to_json())
    assert tree["slices"][0]["macro-precision"] == pytest.approx(expected)
    assert tree["averages"]["macro"]["precision"] == pytest.approx(expected)


def test_target_names_must_fit_the_classes():
    with pytest.raises(ValueError, match="2 labels but 3 target_names"):
        Accumulator().update([0, 2, 2], [0, 2, 0]).report(target_names=[*"abc"])


def test_an_empty_report_says_so_and_writes_null():
    report = Accumulator([0, 1]).report()
    assert all(
        "No rows were counted." in text
        for text in (str(report), report.to_markdown(), report.to_html())
    )
    assert json.loads(report.to_json())["classes"][0]["f1"] is None


def test_a_report_does_not_follow_later_updates():
    acc = Accumulator().update(TRUE, PRED)
    report = acc.report()
    acc.update(PRED, TRUE)
    assert str(report) == classification_report(TRUE, PRED)


def test_labels_stay_text_in_markdown_and_csv():
    labels = ["-1+1", "<b>|*x*", "=SUM(A1)", "a\nb"]
    report = Accumulator().update(labels, labels, group=labels).report()
    markdown = report.to_markdown().splitlines()
    assert markdown[3].startswith(r"| \<b\>\|\*x\* |")
    assert markdown[5].startswith(r"| a\\nb |")
    names = [row["name"] for row in csv.DictReader(report.to_csv().splitlines())]
    assert names[:4] == names[-4:] == ["'-1+1", "<b>|*x*", "'=SUM(A1)", "a\\nb"]


def test_a_class_stays_text_in_the_header_of_csv():
    labels = ["a", "a", "b\x1b"]
    slices = Slices(Accumulator()).update(labels, labels, group={"g": [*"xyx"]})
    assert "recall:b\\x1b" in slices.report().to_csv().splitlines()[0].split(",")


@pytest.mark.parametrize("name", sorted(set(CASES) - {"toy", "no truth", "paired"}))
def test_every_kind_renders_in_every_form(name):
    acc = CASES[name].rows(0, 200).into(CASES[name].empty())
    report = acc.report()
    macro = json.loads(report.to_json())["averages"]["macro"]["f1"]
    assert repr(macro) in report.to_csv()
    assert all(
        f"{macro:.2f}" in text
        for text in (str(report), report.to_markdown(), report.to_html(), acc._repr_html_())
    )


def test_gates_read_the_figures_that_they_name():
    acc = Accumulator().update(TRUE, PRED)
    expected = {
        "Weighted_Recall": acc.recall("weighted"),
        "kappa": acc.cohen_kappa(),
        "precision:en": 2 / 3,
    }
    assert {name: acc.metrics(name)[name] for name in expected} == expected
    with pytest.raises(ValueError, match="has no mcc"):
        MultilabelAccumulator().update(np.eye(3), np.eye(3)).metrics("mcc")
