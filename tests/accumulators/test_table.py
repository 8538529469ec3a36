"""Any figure as a table: each equals that of its rows alone, by scikit-learn or by `metrics`."""

import math
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    TimeWindow,
)
from streammetrics.metrics import registry
from streammetrics.metrics.groups import Grouped
from streammetrics.stats import table as tables
from tests.kinds import CASES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

random, N = np.random.default_rng(0), 3000
ROWS = pd.DataFrame({"true": random.integers(0, 4, N), "shop": random.choice([*"xyz"], N)})
ROWS["pred"] = np.where(random.random(N) < 0.3, random.integers(0, 4, N), ROWS.true)
ROWS["age"], ROWS["hour"] = random.integers(0, 3, N), random.integers(0, 5, N)
ROWS["user"] = np.arange(N) // 5
ROWS["score"] = (0.3 * (ROWS.true == 1) + 0.7 * random.random(N)).round(2)


def names_for(acc):
    """Every form of every metric in the registry that this accumulator has."""
    spelled = {"fbeta": "f2", "top-k-accuracy": "top-2-accuracy"}
    for key, metric in registry.METRICS.items():
        key = spelled.get(key, key)
        # Operating points share the code of their forms, so KS alone takes them all.
        for form in metric.forms[: 1 if "-at-" in key else None]:
            name = f"{key}:{acc.labels[-1]}" if form == ":" else f"{form}-{key}".lstrip("-")
            try:
                acc.metrics(name)
            except ValueError:
                continue
            yield name


def values(table):
    return [math.nan if value is None else value for value in table["value"].to_pylist()]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_metric_of_every_kind_equals_that_of_each_group(case):
    rows = case._replace(grouped=False).rows(0, 90)
    acc = rows.into(case.empty(), group=np.minimum(random.geometric(0.3, 90), 12))
    parts = {None: acc} | dict(acc.groups)
    for name in names_for(acc):
        found = acc.table(name).to_pylist() + acc.table(name, by="group").to_pylist()
        for key, part in parts.items():
            for text, expected in part.metrics(name).items():
                (row,) = (x for x in found if (x.get("group"), x["metric"]) == (key, text))
                assert row["n_samples"] == part.n_samples
                value = math.nan if row["value"] is None else row["value"]
                is_of_one = ":" in name or name.startswith("micro")
                # A table has null for 0/0, and a figure for a class that only other groups have.
                if is_of_one and (math.isnan(expected) or (expected == 0 and math.isnan(value))):
                    continue
                assert value == pytest.approx(expected, nan_ok=True, abs=1e-9), (name, key)


@pytest.mark.parametrize("labels", [None, range(6)])
def test_figures_by_group_and_class_equal_scikit_learns(labels):
    rows = ROWS[(ROWS.shop != "x") | ((ROWS.true != 2) & (ROWS.pred != 2))]
    acc = Accumulator(labels).update(rows.true, rows.pred, group=rows.shop)
    table = acc.table("recall", "macro-f1", "linear-kappa", by=["group", "class"])
    assert table.column_names == ["group", "class", "metric", "value", "low", "high", "n_samples"]
    assert table["low"].null_count == table["high"].null_count == len(table)
    expected, classes = [], list(labels or range(4))
    for _, (true, pred) in ((shop, (x.true, x.pred)) for shop, x in rows.groupby("shop")):
        expected += [
            *sk.recall_score(true, pred, labels=classes, average=None, zero_division=np.nan)
        ]
        expected += [sk.f1_score(true, pred, labels=labels, average="macro", zero_division=0)]
        expected += [sk.cohen_kappa_score(true, pred, labels=labels, weights="linear")]
    assert values(table) == pytest.approx(expected, nan_ok=True)
    assert table["class"].to_pylist() == [*classes, None, None] * 3
    assert table["value"][2].as_py() is None


def test_unweighted_sets_and_entities_have_whole_totals_by_group():
    large = 2**53 + 1  # which no float holds
    for acc, rows in (MultilabelAccumulator(), [{"x"}]), (SpanAccumulator(), [["B-x"]]):
        acc.update(rows, rows, group=["a"], count=[large])
        assert Grouped.of(acc._sink.counts).totals.actual.tolist() == [large]


def test_roc_auc_by_group_equals_scikit_learns():
    acc = ScoreAccumulator().update(ROWS.true == 1, ROWS.score, group=ROWS.shop)
    expected = [sk.roc_auc_score(x.true == 1, x.score) for _, x in ROWS.groupby("shop")]
    assert values(acc.table("roc-auc", by="group")) == pytest.approx(expected)
    assert acc.table("roc-auc", by="class")["class"].to_pylist() == [1]
    matrix = ScoreAccumulator().update(ROWS.true, scores := random.dirichlet(np.ones(4), N))
    expected = sk.roc_auc_score(ROWS.true, scores, multi_class="ovr", average=None)
    assert values(matrix.table("roc-auc", by="class")) == pytest.approx(expected)


@pytest.mark.parametrize("by", [["time"], ["time", "shop"], ["shop", "age"], ["age"], []])
def test_times_and_slices_in_any_combination(by):
    window = TimeWindow(Slices(Accumulator()), None, "1h")
    window.update(ROWS.true, ROWS.pred, group=ROWS[["shop", "age"]], time=3600 * ROWS.hour)
    rows = ROWS.assign(time=pd.to_datetime(3600 * ROWS.hour, unit="s", utc=True), all=0)
    table = window.table("mcc", by=by).to_pandas()
    parts = list(rows.groupby(by or ["all"]))
    assert [key for key, _ in parts] == [tuple(x) or (0,) for x in table[by].to_numpy()]
    assert [sk.matthews_corrcoef(x.true, x.pred) for _, x in parts] == pytest.approx(table.value)
    assert [len(x) for _, x in parts] == table.n_samples.tolist()


def test_scores_of_panes_are_pooled_over_groups_and_dated_in_their_zone():
    window = TimeWindow(ScoreAccumulator(), None, "1d", tz="Asia/Tokyo")
    window.update(ROWS.true == 1, ROWS.score, group=ROWS.shop, time=86400 * ROWS.hour)
    table = window.table("roc-auc", by="time")
    expected = [sk.roc_auc_score(x.true == 1, x.score) for _, x in ROWS.groupby("hour")]
    assert values(table) == pytest.approx(expected)
    assert table["time"][1].as_py() == datetime(1970, 1, 1, 15, tzinfo=UTC)
    assert table["time"].type.tz == "Asia/Tokyo"
    assert len(window.table("accuracy", by=["time", "group"])) == 15


def test_other_windows_give_the_table_of_their_snapshot():
    for window in (CountWindow(Accumulator(), 100), DecayWindow(Accumulator(), "1000d")):
        window.update(ROWS.true, ROWS.pred, group=ROWS.shop)
        expected = values(window.snapshot().table(by="group"))
        assert values(window.table(by="group")) == pytest.approx(expected)
        with pytest.raises(ValueError, match="TimeWindow"):
            window.table(by="time")


@pytest.mark.parametrize("cluster", [None, "user"])
@pytest.mark.parametrize(
    "name", ["accuracy", "recall:1", "f1:0", "micro-f1", "macro-f1", "mcc", "roc-auc", "coverage"]
)
def test_intervals_equal_those_of_each_group(name, cluster):
    acc = ScoreAccumulator().update(
        ROWS.true == 1, ROWS.score, group=ROWS.shop, cluster=ROWS.get(cluster)
    )
    table = acc.table(name, by="group", confidence=0.9).select(["value", "low", "high"])
    expected = [part.interval(name, confidence=0.9) for part in acc.groups.values()]
    np.testing.assert_allclose(table.to_pandas(), expected, rtol=1e-9)


@pytest.mark.parametrize("cluster", [None, "user"])
@pytest.mark.parametrize("name", ["precision", "f2"])
def test_intervals_by_class(name, cluster):
    acc = Accumulator().update(ROWS.true, ROWS.pred, group=ROWS.shop, cluster=ROWS.get(cluster))
    table = acc.table(name, by=["group", "class"], confidence=0.95)
    expected = [part.interval(f"{name}:{n}") for part in acc.groups.values() for n in range(4)]
    np.testing.assert_allclose(table.select(["value", "low", "high"]).to_pandas(), expected)


def test_too_few_clusters_give_no_bounds_and_weights_need_clusters():
    group = ROWS.user < 3
    acc = Accumulator().update(ROWS.true, ROWS.pred, group=group, cluster=ROWS.user)
    assert acc.table("accuracy", by="group", confidence=0.95)["low"].is_null().to_pylist() == [0, 1]
    weighted = Accumulator().update(ROWS.true, ROWS.pred, sample_weight=ROWS.score)
    with pytest.raises(ValueError, match="weighted"):
        weighted.table("accuracy", confidence=0.95)


def test_rows_with_no_group_unanswered_rows_and_pairs():
    acc = Accumulator(missing="wrong").update([1, 1, 0], [1, None, 0], group=["a", "a", None])
    table = acc.table("accuracy", "coverage", by="group")
    assert table["group"].to_pylist() == ["a", "a", None, None]
    assert values(table) == [0.5, 0.5, 1, 1]
    table = PairedAccumulator().update([0, 1], [0, 0], [0, 1]).table("recall", by="class")
    assert table["metric"].to_pylist() == ["a/recall"] * 2 + ["b/recall"] * 2
    assert values(table) == [1, 0, 1, 1]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_no_rows_give_nulls(case):
    table = case.empty().table(confidence=0.95)
    assert table["value"].null_count == len(table) == len(case.empty().metrics())
    assert not len(case.empty().table(by="group"))
    assert not len(TimeWindow(case.empty()).table(by="time"))


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["recall"], {"by": "group"}, "Say which"),
        (["roc-auc"], {"by": "class"}, "needs scores"),
        ([], {"by": "region"}, r"by takes \['class', 'group'\], not 'region'"),
        ([], {"by": "time"}, "TimeWindow"),
        ([], {"by": ["group", "group"]}, "each once"),
        ([], {"confidence": 95}, "between 0 and 1"),
        ([["accuracy"]], {}, "an argument of its own"),
        (["recall"], {"by": ["group", "class"]}, "Name the classes"),
    ],
)
def test_natural_mistakes_are_refused(monkeypatch, names, options, message):
    monkeypatch.setattr(tables, "MAX_TABLE_ROWS", 10)
    with pytest.raises(ValueError, match=message):
        Accumulator().update(ROWS.true, ROWS.pred, group=ROWS.shop).table(*names, **options)
