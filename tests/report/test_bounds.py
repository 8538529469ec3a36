"""The intervals in reports of clustered rows."""

import json

import numpy as np
import pytest

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    TimeWindow,
    plot,
)

pytestmark = pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
random, N = np.random.default_rng(0), 2000
USERS, GROUPS = np.arange(N) // 10, np.array([*"zxy", None])[np.arange(N) // 500]
TRUE = random.integers(0, 2, (N, 3))
SCORES = 1 / (1 + np.exp((1 - 2 * TRUE) * random.normal(1, 1, (200, 1))[USERS]))
PRED = (random.random((N, 3)) < SCORES).astype(int)
KINDS = {
    "labels": (Accumulator(), TRUE[:, 0], PRED[:, 0]),
    "scores": (ScoreAccumulator(), TRUE[:, 0], SCORES[:, 0]),
    "sets": (MultilabelAccumulator(), TRUE, PRED),
    "sets of scores": (ScoreAccumulator(multilabel=True), TRUE, SCORES),
    "entities": (SpanAccumulator(["O", "B-x"]), TRUE, PRED),
}


def counted(kind, **more):
    blank, *columns = KINDS[kind]
    return blank.empty().update(*columns, **more)


def ends(row, name):
    return pytest.approx([row[name], row[f"{name}_low"], row[f"{name}_high"]])


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, 1 + random.random(N)])
@pytest.mark.parametrize("kind", KINDS)
def test_they_are_those_of_each_metric_alone(kind, weights):
    acc = counted(kind, cluster=USERS, sample_weight=weights, group=GROUPS)
    report = acc.report(confidence=0.9)
    tree = json.loads(report.to_json())
    for name in ("accuracy", "roc_auc", "log_loss", "hamming_loss"):
        if name in tree:
            assert list(acc.interval(name, confidence=0.9)) == ends(tree, name)
    for average, row in tree["averages"].items():
        assert list(acc.interval(f"{average}-f1", confidence=0.9)) == ends(row, "f1")
    for row in tree["classes"]:
        assert list(acc.interval(f"recall:{row['label']}", confidence=0.9)) == ends(row, "recall")
    for written in (str(report), report.to_markdown(), report.to_html()):
        assert "allow for the rows of a cluster" in written


@pytest.mark.parametrize("kind", KINDS)
def test_a_groups_interval_is_that_of_its_own_accumulator(kind):
    acc = counted(kind, cluster=USERS, group=GROUPS)
    found = acc.report()._summary.groups.details
    column, metric = ("recall", "micro-recall") if kind == "entities" else ("accuracy", "accuracy")
    for place, group in enumerate(acc.groups.values()):
        bounds = [found[f"{column}_{end}"][place] for end in ("low", "high")]
        assert bounds == pytest.approx(group.interval(metric)[1:])


@pytest.mark.parametrize("n_errors", [0, 1, 5, 490])
def test_a_group_with_few_errors_has_the_bounds_of_its_own_accumulator(n_errors):
    true = TRUE[:, 0]
    pred = np.where(np.arange(N) * 11 % 500 < n_errors, 1 - true, true)
    acc = Accumulator().update(true, pred, cluster=USERS, group=GROUPS)
    found = acc.report()._summary.groups.details
    for column, metric in {"accuracy": "accuracy", "recall": "recall:1"}.items():
        for place, group in enumerate(acc.groups.values()):
            bounds = [found[f"{column}_{end}"][place] for end in ("low", "high")]
            assert bounds == pytest.approx(group.interval(metric)[1:])


def test_a_group_of_one_user_has_no_bounds():
    acc = counted("labels", cluster=USERS, group=np.minimum(USERS, 1))
    found = acc.report()._summary.groups.details
    assert (found["accuracy_low"][0], found["accuracy_high"][0]) == (0, 1)


def test_a_group_whose_rows_were_all_skipped_has_no_bounds():
    true, pred, groups = TRUE[:, 0], PRED[:, 0], np.where(USERS < 150, "a", "z")
    skipped = Accumulator(missing="skip").update([None], [1], cluster=[0], group="z")
    assert "No rows were counted" in skipped.report().to_html()
    acc = skipped.update(true[:1500], pred[:1500], cluster=USERS[:1500], group="a")
    lows = (report := acc.report())._summary.groups.details["accuracy_low"]
    assert lows == pytest.approx([acc.interval("accuracy").low, np.nan], nan_ok=True)
    assert "By group" in report.to_html()
    slices = Slices(acc.empty())
    slices.update(np.where(groups == "a", true, np.nan), pred, cluster=USERS, group={"g": groups})
    assert [row["n_samples"] for row in json.loads(slices.report().to_json())["slices"]] == [
        1500,
        0,
    ]


def test_without_clusters():
    tree = json.loads((acc := counted("scores")).report(confidence=0.95).to_json())
    assert list(acc.interval("roc-auc")) == ends(tree, "roc_auc")
    assert "log_loss_low" not in tree
    assert "take rows as independent" in str(acc.report(confidence=0.95))
    for kind in ("sets", "sets of scores", "entities"):
        with pytest.raises(ValueError, match="cluster=True"):
            counted(kind).report(confidence=0.95)


@pytest.mark.parametrize("cluster", [None, USERS])
@pytest.mark.parametrize("kind", KINDS)
def test_slices_of_every_kind_report_through_a_window(kind, cluster, recwarn):
    blank, *columns = KINDS[kind]
    window = TimeWindow(Slices(blank.empty()), None, "1d")
    window.update(
        *columns, group={"g": GROUPS, "odd": USERS % 2}, cluster=cluster, time=USERS * 999
    )
    tree = json.loads((report := window.report()).to_json())
    plain = counted(kind, group=GROUPS).group_metrics()
    assert [row["value"] for row in tree["slices"]] == [*"xyz", None, 0, 1]
    assert [row["accuracy"] for row in tree["slices"][:3]] == pytest.approx(plain["accuracy"])
    is_tested = kind != "entities" or cluster is not None
    assert ("gaps" in tree) == is_tested != any("not tested" in str(x.message) for x in recwarn)
    assert "By slice" in report.to_html()


def test_a_plot_allows_for_clusters():
    def width(acc):
        (bar, *_) = plot.class_metrics(acc).collections[0].get_segments()
        return np.ptp(bar[:, 0])

    assert width(counted("labels", cluster=USERS)) > 1.2 * width(counted("labels"))
