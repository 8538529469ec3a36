import json
import math
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    AuditAccumulator,
    CountWindow,
    DelayedTruth,
    Slices,
    TimeWindow,
)
from streammetrics.inputs.batch import Batch
from streammetrics.metrics.registry import METRICS, is_of, parse
from streammetrics.undo import Undo
from tests.audits import DESIGNS, Design
from tests.kinds import integers

NAMES = [
    text
    for name, metric in METRICS.items()
    for form in metric.forms
    for base in [{"fbeta": "f2", "top-k-accuracy": "top-2-accuracy"}.get(name, name)]
    for text in [f"{base}:1" if form == ":" else f"{form}-{base}".lstrip("-")]
    if is_of(Accumulator()._sink.kind.offers, parse(text))
]


def rows(n=20_000, k=3, seed=0):
    """The truth, the prediction, a good judge's label, and a draw that picks rows to label."""
    random = np.random.default_rng(seed)
    true, pred = integers(random, n, k)
    judge = np.where(random.random(n) < 0.9, true, random.integers(0, k, n))
    return true, pred, judge, random.random(n)


def only(true, is_labelled):
    return np.where(is_labelled, true, np.nan)


def test_with_every_label_each_metric_is_that_of_an_accumulator():
    true, pred, judge, draw = rows(2000)
    for extras in ({}, {"group": draw < 0.3}, {"sample_weight": draw}):
        audit = AuditAccumulator().update(true, pred, judge, **extras)
        assert audit.metrics(*NAMES) == pytest.approx(
            Accumulator().update(true, pred, **extras).metrics(*NAMES)
        )


def test_labelled_rows_are_scaled_up_within_each_predicted_class_and_group():
    true, pred, _, draw = rows()
    group, time = np.arange(len(true)) % 2, np.zeros(len(true))
    pred = np.where((group == 1) & (np.arange(len(true)) % 3 == 0), 0, pred)
    has = draw < np.array([0.02, 0.1, 0.05])[pred] * (1 + 7 * group)
    stratum = 2 * pred + group
    weights = (np.bincount(stratum) / np.bincount(stratum, has))[stratum][has]
    audit = AuditAccumulator().update(only(true, has), pred, group=group)
    expected = sk.confusion_matrix(true[has], pred[has], sample_weight=weights)
    np.testing.assert_allclose(audit.confusion_matrix(), expected)
    f1 = pytest.approx(sk.f1_score(true[has], pred[has], sample_weight=weights, average="macro"))
    window = TimeWindow(AuditAccumulator()).update(only(true, has), pred, group=group, time=time)
    assert audit.metrics("macro-f1")["macro-f1"] == f1
    assert audit.table("macro-f1")["value"].to_pylist() == [f1]
    assert window.timeline()["f1"].tolist() == [f1]
    assert window.table("macro-f1", by="time")["value"].to_pylist() == [f1]


@pytest.mark.parametrize("name", NAMES)
def test_every_metric_of_a_matrix_has_an_interval_near_that_of_all_labels(name):
    true, pred, judge, draw = rows()
    audit = AuditAccumulator().update(only(true, draw < np.where(pred, 0.02, 0.2)), pred, judge)
    value, low, high = audit.interval(name, confidence=0.999)
    assert value == audit.metrics(name)[name]
    assert low <= Accumulator().update(true, pred).metrics(name)[name] <= high < low + 0.25


def test_a_predicted_class_with_no_label_leaves_all_but_precision_unknown():
    true, pred, judge, _ = rows()
    audit = AuditAccumulator().update(only(true, pred != 2), pred, judge, group=true % 1)
    known = {"precision:1", "selection-rate:1", "coverage"}
    whole = Accumulator().update(true, pred).metrics(*known)
    assert audit.metrics(*known) == pytest.approx(whole)
    for name in NAMES:
        found, by_group = audit.interval(name), audit.table(name, by="group")["value"].to_pylist()
        if name in known:
            assert found.low <= whole[name] <= found.high
            assert by_group == [pytest.approx(whole[name])]
        else:
            assert np.isnan([*found, audit.metrics(name)[name]]).all(), name
            assert "No row that was predicted as 2 has a label" in found.reason
            assert by_group == [None], name
    assert np.isnan(audit.confusion_matrix()).all(axis=0).tolist() == [False, False, True]
    report = json.loads(audit.report().to_json())
    assert report["accuracy"] is None
    assert report["to_label"][0]["predicted"] == "2"
    for text in (str(audit.report()), audit.report().to_html(), audit.report().to_csv()):
        assert "No row that was predicted as 2 has a label" in text


def test_no_labels_at_all_and_no_rows_give_nan():
    for audit in (AuditAccumulator(), AuditAccumulator().update(None, ["a", "b"])):
        assert np.isnan([*audit.metrics().values(), *audit.interval("macro-f1")]).all()
        assert json.loads(audit.report().to_json())["accuracy"] is None
        assert "<html" in audit.report().to_html()


def test_small_groups_of_a_fair_sample_leave_the_total_as_it_is():
    true, pred, _, draw = rows()
    columns = only(true, draw < 0.015), pred
    grouped = AuditAccumulator().update(*columns, group=np.arange(len(true)) % 200)
    assert grouped.metrics() == pytest.approx(AuditAccumulator().update(*columns).metrics())
    assert np.isnan(grouped.group_metrics()["accuracy"]).any()


def test_a_group_that_was_never_labelled_is_not_taken_to_be_like_the_others():
    true, pred, _, draw = rows()
    group = np.where(np.arange(len(true)) % 2, "EU", "US")
    audit = AuditAccumulator().update(
        only(true, (draw < 0.05) & (group == "EU")), pred, group=group
    )
    assert math.isnan((found := audit.interval("accuracy")).estimate)
    assert "some groups" in found.reason
    assert np.isnan(audit.group_metrics()["f1"]).tolist() == [False, True]
    slices = Slices(AuditAccumulator()).update(
        only(true, draw < np.where(group == "EU", 0.1, 0.01)), pred, group={"area": group}
    )
    reads = slices.report, slices.metrics, slices.table, lambda: slices.interval("accuracy")
    for read in (*reads, lambda: slices.total):
        with pytest.raises(ValueError, match="'area' were labelled more often"):
            read()
    fair = slices.empty().update(only(true, draw < 0.05), pred, group={"area": group})
    assert "By slice" in str(fair.report())
    assert "By slice" in fair.report().to_html()


def test_labels_that_go_to_the_judges_objections_are_corrected_for():
    true, pred, judge, draw = rows(k=20)
    has = draw < np.where(judge == pred, 0.02, 0.1)
    found = AuditAccumulator().update(only(true, has), pred, judge).interval("accuracy")
    assert np.mean((true == pred)[has]) + 0.2 < found.low < np.mean(true == pred) < found.high
    audit = AuditAccumulator().update(only(true, has & (judge != pred)), pred, judge)
    assert math.isnan(audit.metrics()["accuracy"])


@pytest.mark.parametrize("labels", [None, ["a", "b"]])
def test_a_judges_own_answer_is_no_class(labels):
    audit = AuditAccumulator(labels).update([*"ab", None], [*"abb"], ["unsure", "b", None])
    assert (audit.labels, audit.metrics("macro-f1")) == (["a", "b"], {"macro-f1": 1.0})


@pytest.mark.parametrize("has_judge", [False, True])
def test_every_way_in_gives_the_same_counts_and_bounds(has_judge):
    true, pred, judge, draw = rows(10_000)
    few, judges = only(true, has := draw < 0.03), [judge] * has_judge
    whole = AuditAccumulator().update(few, pred, *judges)
    small, single, window = whole.empty(), whole.empty(), CountWindow(whole.empty(), 10_000)
    for part in np.split(np.arange(len(true))[::-1], 50):
        small.update(few[part], pred[part], *(x[part] for x in judges))
    listed = np.where(has, true, None).tolist()
    for row in zip(listed, pred.tolist(), *(x.tolist() for x in judges), strict=True):
        single.update_one(*row)
        window.update_one(*row)
    split = whole.empty().update(true[has], pred[has], *(x[has] for x in judges))
    split.update(None, pred[~has], *(x[~has] for x in judges))
    forms = listed, pa.array(true, mask=~has), np.ma.array(true, mask=~has), few.astype("f4")
    others = [whole.empty().update(form, pred, *judges) for form in forms]
    for other in (small, single, window.snapshot(), split, *others):
        assert other == whole
        assert (other.n_labelled, repr(other.labels)) == (has.sum(), "[0, 1, 2]")
        assert other.interval("macro-f1") == pytest.approx(whole.interval("macro-f1"))


@pytest.mark.parametrize("size", [50, 10_000])
def test_a_bad_row_is_named_and_nothing_is_counted(size):
    true, pred, judge, _ = rows(size)
    audit = AuditAccumulator(range(3)).update(true * 1.0, pred, judge)
    before = audit.copy()
    for bad, message in ((7, "new value 7"), (0.5, "fractional value 0.5")):
        with pytest.raises(ValueError, match=f"y_true has the {message}.* at row 40"):
            audit.update(np.where(np.arange(size) == 40, bad, only(true, pred == 1)), pred, judge)
    with pytest.raises(ValueError, match="y_pred has a missing value at row 0"):
        audit.update(true, pred * np.nan)
    assert audit == before


def test_a_late_truth_moves_a_row_from_unlabelled_to_labelled():
    audit = AuditAccumulator().update(None, [*"aab"])
    old, new = (
        Batch.of({"y_pred": ["a"], **truth}).completed(audit._sink.kind.names)
        for truth in ({}, {"y_true": ["c"]})
    )
    with Undo() as undo:
        audit._sink.correct(old, new, undo)
    assert audit == AuditAccumulator().update(["c", None, None], [*"aab"])


def test_a_join_of_streams_is_refused_since_it_would_count_only_labelled_rows():
    with pytest.raises(ValueError, match="never get a truth"):
        DelayedTruth(AuditAccumulator()).add_predictions([1], ["a"], ["a"])
    with pytest.raises(ValueError, match="never get a truth"):
        DelayedTruth(TimeWindow(AuditAccumulator())).add_truth([1], ["a"])


def test_weights_withhold_the_bounds_and_clusters_widen_them():
    true, pred, _, draw = rows(400)
    columns = [np.repeat(x, 25) for x in (only(true, draw < 0.5), pred)]
    plain = AuditAccumulator().update(*columns).interval("accuracy")
    users = (
        AuditAccumulator().update(*columns, cluster=np.arange(10_000) // 25).interval("accuracy")
    )
    assert users.high - users.low > 3 * (plain.high - plain.low)
    found = AuditAccumulator().update(*columns, sample_weight=[2] * 10_000).interval("accuracy")
    assert (found.estimate, math.isnan(found.low)) == (pytest.approx(plain.estimate), True)
    assert "weighted" in found.reason


def test_the_labels_that_the_report_asks_for_narrow_the_interval_most():
    def audit(more):
        """Class 0 is large with few labels, and 2 is small with many."""
        labelled = np.array([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]]).T * (
            n := np.array([30, 100, 300]) + more
        )
        true, pred = np.indices((3, 3)).reshape(2, -1)
        found = AuditAccumulator().update(true, pred, count=labelled.round().astype(int).ravel())
        return found.update(None, range(3), count=np.array([50_000, 20_000, 5000]) - n)

    def width(more):
        _, low, high = audit(np.array(more)).interval("macro-f1")
        return high - low

    report = audit(0).report()
    plan = {x["predicted"]: x["label_next"] for x in json.loads(report.to_json())["to_label"]}
    advised = [plan[name] for name in "012"]
    assert sum(advised) == 100
    assert width(advised) < min(map(width, ([33, 33, 34], [0, 100, 0], [0, 0, 100])))
    assert f"{advised[0]} predicted as “0”" in str(report)
    assert pickle.loads(pickle.dumps(report)).to_html() == report.to_html()


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_intervals_hold(design):
    found = design.simulate(400)
    assert found.coverage >= 0.92
    assert found.withheld <= 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "most"),
    [
        (DESIGNS["a good judge"], 0.7),
        (DESIGNS["ten classes"], 0.7),
        (DESIGNS["a useless judge"], 1.03),
        (Design("macro-f1", [1] * 10, 0.8, 300, 0.1), 1.05),
        (Design("accuracy", [1, 1], 0.8, 400, 0.5, leaning=0.9), 1.03),
    ],
)
def test_a_good_judge_narrows_the_interval_and_a_bad_one_does_no_harm(design, most):
    judged, alone = design.simulate(100), design.simulate(100, uses_judge=False)
    assert judged.width < most * alone.width
    assert judged.error < (most + 0.1) * alone.error


@pytest.mark.full
@pytest.mark.parametrize(("k", "seed"), [(2, 0), (2, 1), (5, 2)])
def test_accuracy_agrees_with_ppi(needs, k, seed):
    needs(module="ppi_py")
    import ppi_py

    true, pred, judge, draw = rows(100_000, k, seed)
    has, right, agrees = draw < 0.01, 1.0 * (true == pred), 1.0 * (judge == pred)
    data = right[has], agrees[has], agrees[~has]
    (value,), ((low,), (high,)) = (
        ppi_py.ppi_mean_pointestimate(*data),
        ppi_py.ppi_mean_ci(*data, 0.05),
    )
    found = AuditAccumulator().update(only(true, has), pred, judge).interval("accuracy")
    # Ours also uses the shares of the predicted classes. The standard error is about 0.006.
    assert found.estimate == pytest.approx(value, abs=0.002)
    assert found[1:] == pytest.approx((low, high), abs=0.004)
    # With one predicted class it is the same estimator, if the judge's weight is the slope.
    alike = AuditAccumulator().update(only(right, has), np.ones(len(true), int), agrees)
    weight = np.polyfit(agrees[has], right[has], 1)[0] * np.mean(~has)
    (value,) = ppi_py.ppi_mean_pointestimate(*data, lam=weight)
    assert alike.metrics()["accuracy"] == pytest.approx(value, abs=1e-9)


def test_macro_f1_from_300_labels_of_a_real_model(published):
    table = pa.csv.read_csv(published / "yardstick_hpc_cv.csv")
    true, pred = (np.array(table[name]) for name in ("y_true", "y_pred"))
    has = np.random.default_rng(0).permutation(len(true)) < 300
    value, low, high = (
        AuditAccumulator().update(np.where(has, true, None), pred).interval("macro-f1")
    )
    assert low < 0.57045121 < high
    assert value == pytest.approx(0.57045121, abs=0.05)


def test_slices_by_one_column_are_refused_if_the_labels_went_by_another():
    """By device, the labelled rows would be 93% right, and all rows are 75%."""
    group = {"area": (["EU"] * 3 + ["US"] * 3) * 2, "device": ["phone"] * 6 + ["tablet"] * 6}
    count = [3800, 200, 16000, 110, 90, 19800] * 2
    slices = Slices(AuditAccumulator()).update([1, 0, None] * 4, [1] * 12, group=group, count=count)
    assert list(slices["device"]) == ["phone", "tablet"]
    with pytest.raises(ValueError, match="'area' were labelled more often"):
        slices["device"]["phone"]
    for part in (slices["area"]["US"], slices["area", "device"]["US", "phone"]):
        assert part.metrics("accuracy")["accuracy"] == pytest.approx(0.55)


@pytest.mark.parametrize("has_judge", [False, True])
def test_small_batches_with_groups_equal_one_batch(monkeypatch, has_judge):
    random = np.random.default_rng(0)
    true, pred, judge = random.integers(0, 3, (3, 1000))
    # New keys arrive midway through batches, and the first groups get their labels late.
    groups = random.integers(0, 1 + np.arange(1000) // 130) * -7
    true = np.where((random.random(1000) < 0.2) & (np.arange(1000) > 300), true, np.nan)
    columns, audit = (true, pred, judge)[: 2 + has_judge], AuditAccumulator()
    for rows in np.split(np.arange(1000), 20):
        audit.update(*(x[rows] for x in columns), group=groups[rows])
    whole = AuditAccumulator().update(*columns, group=groups)
    assert audit == whole
    whole.update(*(x.tolist() for x in columns), group=groups.tolist())
    with monkeypatch.context() as patch:
        patch.setattr(audit._sink, "update", None)  # The general path is no longer needed.
        audit.update(*columns, group=groups)
    assert audit == whole
