"""register_metric, npv and false-negative-rate."""

import functools
import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.metrics import custom, registry

LABELS = ["fraud", "ok", "spam"]
GAINS = np.array([[100.0, -20, -20], [-5, 0, -1], [-5, -1, 2]])


def profit(matrix, labels):
    places = [LABELS.index(label) for label in labels]
    return (matrix * GAINS[np.ix_(places, places)]).sum()


def gains(true, pred):
    return GAINS[np.searchsorted(LABELS, true), np.searchsorted(LABELS, pred)]


def rows(n=3000, right=0.8):
    random = np.random.default_rng(0)
    true = random.choice(LABELS, n, p=[0.1, 0.6, 0.3])
    return true, np.where(random.random(n) < right, true, random.choice(LABELS, n))


@pytest.fixture(autouse=True)
def _with_profit():
    sm.register_metric("profit", profit)


def test_npv_and_false_negative_rate_equal_scikit_learns_counts():
    true, pred = rows()
    acc = sm.Accumulator().update(true, pred, sample_weight=(w := np.linspace(0.1, 2, len(true))))
    tn, _, fn, tp = sk.multilabel_confusion_matrix(true, pred, sample_weight=w).reshape(-1, 4).T
    for name, (part, whole) in {"npv": (tn, tn + fn), "false-negative-rate": (fn, fn + tp)}.items():
        wanted = {
            f"{name}:ok": (part / whole)[1],
            f"macro-{name}": np.mean(part / whole),
            f"weighted-{name}": np.average(part / whole, weights=fn + tp),
            f"micro-{name}": part.sum() / whole.sum(),
        }
        assert acc.metrics(*wanted) == pytest.approx(wanted)
        with pytest.raises(ValueError, match=f"Say which, such as macro-{name}"):
            acc.metrics(name)


def test_the_samples_averages_are_means_over_rows():
    true, pred = np.random.default_rng(0).random((2, 200, 5)) < 0.4
    found = sm.MultilabelAccumulator().update(true, pred)
    npv = sk.precision_score(~true, ~pred, average="samples", zero_division=0)
    missed = 1 - sk.recall_score(true, pred, average="samples", zero_division=1)
    wanted = {"samples-npv": npv, "samples-false-negative-rate": missed}
    assert found.metrics(*wanted) == pytest.approx(wanted)


def test_a_class_that_is_only_predicted_does_not_lower_the_miss_rate():
    acc = sm.Accumulator().update(["a", "a", "b", "b"], ["a", "junk", "b", "other"])
    assert acc.metrics("macro-false-negative-rate") == {"macro-false-negative-rate": 0.5}


def test_with_no_misses_the_miss_rate_has_room_above():
    true, _ = rows(300)
    acc = sm.Accumulator().update(true, true)
    missed, found = acc.interval("macro-false-negative-rate"), acc.interval("macro-recall")
    assert (missed.low, missed.high) == pytest.approx((0, 1 - found.low))


def test_true_classes_are_in_rows_and_weights_count():
    true, pred = rows()
    acc = sm.Accumulator().update(true, pred, sample_weight=(w := np.linspace(0, 2, len(true))))
    assert acc.metrics("Profit")["Profit"] == pytest.approx(gains(true, pred) @ w)
    assert math.isnan(sm.Accumulator().metrics("profit")["profit"])


def test_a_group_has_its_own_classes_unless_they_are_declared():
    sm.register_metric("n_classes", lambda matrix, labels: len(labels))
    for labels, wanted in ((None, [1, 2]), (LABELS, [3, 3])):
        acc = sm.Accumulator(labels).update(["ok", "ok"], ["ok", "spam"], group=["x", "y"])
        assert acc.table("n-classes", by="group")["value"].to_pylist() == wanted
        assert [part.metrics("n-classes")["n-classes"] for part in acc.groups.values()] == wanted


def test_rows_with_no_prediction_are_not_hidden():
    sm.register_metric("right", lambda matrix, labels: matrix.trace() / matrix.sum())
    acc = sm.Accumulator(missing="wrong").update(["ok"] * 4, ["ok", "ok", "spam", None])
    assert acc.metrics("right") == {"right": 0.5}
    assert acc.table("right")["value"].to_pylist() == [0.5]
    with pytest.raises(ValueError, match="None stands for the rows that have no prediction"):
        acc.metrics("profit")


@pytest.mark.parametrize("by_bucket", [False, True])
def test_the_interval_of_a_total_is_that_of_a_sum_of_so_many_rows(by_bucket):
    # With a large gain in every row, noise in the number of rows would swamp the interval.
    sm.register_metric("revenue", lambda m, labels: profit(m, labels) + 1000 * m.sum())
    (true, pred), (_, other) = rows(), rows(right=0.6)
    ids = {"cluster": np.arange(len(true))} if by_bucket else {}
    old, new = (sm.Accumulator().update(true, x, **ids) for x in (pred, other))
    pair = sm.PairedAccumulator().update(true, pred, other, **ids)
    gaps = gains(true, other) - gains(true, pred)
    for found, of_rows in (
        (old.interval("revenue"), gains(true, pred) + 1000),
        (pair.difference("revenue"), gaps),
        *[(sm.difference(old, new, "revenue"), gaps)] * by_bucket,
    ):
        assert found.estimate == pytest.approx(of_rows.sum())
        width = 2 * 1.96 * of_rows.std() * math.sqrt(len(true))
        assert found.high - found.low == pytest.approx(width, rel=0.3)


def test_the_weak_slice_of_a_total_is_not_the_smallest():
    true, pred = rows(6000, right=0.95)
    region = np.repeat(["small", "bad", "a", "b"], [300, 1900, 1900, 1900])
    pred = np.where((region == "bad") & (true == "fraud"), "ok", pred)
    slices = sm.Slices(sm.Accumulator()).update(true, pred, group={"region": region})
    (weak,), is_bad = slices.worst("profit"), region == "bad"
    assert weak.where == {"region": "bad"}
    assert weak.value == pytest.approx(gains(true, pred)[is_bad].sum())
    assert weak.rest == pytest.approx(gains(true, pred)[~is_bad].sum())
    assert weak.low < weak.value < weak.high


def test_explain_names_the_mistake_that_cost_the_profit():
    true, pred = rows()
    worse = np.where((true == "fraud") & (np.arange(len(true)) % 2 == 0), "spam", pred)
    why = sm.explain(*(sm.Accumulator().update(true, x) for x in (pred, worse)), "profit")
    assert why.model.estimate == pytest.approx(np.sum(gains(true, worse) - gains(true, pred)))
    assert (why.causes[0].true, why.causes[0].pred) == ("fraud", "spam")


@pytest.mark.parametrize(
    "name",
    ["accuracy", "MCC", "dice", "f2", "fbeta", "top_3_accuracy", "macro-gain", "cohen_kappa"],
)
def test_a_built_in_name_is_refused(name):
    with pytest.raises(ValueError, match="is taken by the built-in metrics"):
        sm.register_metric(name, profit)


@pytest.mark.parametrize("name", ["", "a:b", "a=1", "a/b", "net profit", "<b>", 3])
def test_a_name_that_could_not_be_asked_for_is_refused(name):
    with pytest.raises(ValueError, match="starts with a letter"):
        sm.register_metric(name, profit)


def test_bad_arguments_register_nothing():
    with pytest.raises(ValueError, match="better"):
        sm.register_metric("gain", profit, better="more")
    with pytest.raises(TypeError, match="callable"):
        sm.register_metric("gain", 3)
    assert "gain" not in registry.METRICS


def test_a_cell_may_run_again_but_another_function_clashes():
    acc = sm.Accumulator().update([1], [1])
    with pytest.raises(ValueError, match="names no metric"):
        acc.metrics("gain")
    for number in (1, 2):
        cell = f"def gain(m, labels): return {number}\nsm.register_metric('gain', gain)"
        exec(cell, {"sm": sm, "__name__": "__main__"})
        assert acc.metrics("gain") == {"gain": number}
    with pytest.raises(ValueError, match=r"already registered, with the function __main__\.gain"):
        sm.register_metric("Gain", functools.partial(profit))
    sm.register_metric("one", lambda matrix, labels: 1)
    with pytest.raises(ValueError, match="already registered"):
        sm.register_metric("one", lambda matrix, labels: 2)
    assert acc.metrics("gain", "one") == {"gain": 2, "one": 1}
    custom.forget("gain")
    with pytest.raises(ValueError, match="names no metric"):
        acc.metrics("gain")


@pytest.mark.parametrize("result", [None, "1", [1.0], np.ones(2), True, 1j, KeyError("x")])
def test_a_bad_function_gets_a_clear_error_and_changes_no_counts(result):
    def vandal(matrix, labels):
        matrix[:] = 0
        labels.clear()
        if isinstance(result, Exception):
            raise result
        return result

    sm.register_metric("vandal", vandal)
    true, pred = rows(100)
    acc = sm.Accumulator().update(true, pred)
    for call in (acc.metrics, acc.table, acc.interval):
        with pytest.raises(ValueError, match=r"metric vandal (raised KeyError|must return one)"):
            call("vandal")
    assert acc.update(true, pred) == sm.Accumulator().update(np.tile(true, 2), np.tile(pred, 2))


def test_a_division_by_zero_is_undefined():
    sm.register_metric("odds", lambda m, labels: m.trace() / (m.sum() - m.trace()))
    assert math.isnan(sm.Accumulator().update([1], [1]).metrics("odds")["odds"])


def test_too_many_classes_are_refused_before_the_function_runs():
    sm.register_metric("hits", lambda matrix, labels: matrix.trace())
    with pytest.raises(ValueError, match="values for up to 16,384 classes"):
        sm.Accumulator().update(np.arange(20_000), np.arange(20_000)).metrics("hits")
    acc = sm.Accumulator().update(np.arange(1001), np.arange(1001))
    assert acc.metrics("hits") == {"hits": 1001}
    with pytest.raises(ValueError, match="intervals and explanations for up to 1,000 classes"):
        acc.interval("hits")


def test_states_hold_no_code():
    acc = sm.Accumulator().update(*rows(50))
    acc.metrics("profit")
    assert b"profit" not in acc.to_bytes() + pickle.dumps(acc)


def test_an_alarm_refuses_what_may_be_a_total():
    history = sm.TimeWindow(sm.Accumulator(), None, "1h").update([1], [1], time=[0])
    with pytest.raises(ValueError, match="may be a total"):
        sm.HistoryAlarm(history, metrics=["profit"])


def test_a_script_that_registers_a_metric_can_gate_on_it(tmp_path):
    (tmp_path / "a.csv").write_text("y_true,y_pred\n1,1\n1,1\n0,1\n")
    script = (
        "import runpy, streammetrics\n"
        "streammetrics.register_metric('profit', lambda m, labels: 100 * m[1, 1] - 5 * m[0, 1])\n"
        "runpy.run_module('streammetrics', run_name='__main__')"
    )
    line = [sys.executable, "-c", script, "report", "a.csv", "--fail-under", "profit=200"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "profit is 195, and must be at least 200" in done.stderr


@pytest.mark.slow
def test_a_gate_finds_the_group_whose_profit_fell(run):
    (true, pred), region = rows(), np.arange(3000) % 10
    worse = np.where((region == 3) & (true == "fraud"), "ok", pred)
    for name, answers in (("old", pred), ("new", worse)):
        sm.Accumulator().update(true, answers, group=region).save(f"{name}.state")
    line = "merge new.state --baseline old.state --fail-if-worse profit=500 --if-unsure pass"
    checks = json.loads(run(f"{line} --format json", 1).out)["gate"]["checks"]
    assert [x["where"] for x in checks if x["where"] and not x["passed"]] == ["group is 3"]


@pytest.mark.parametrize("is_matrix", [False, True])
@pytest.mark.parametrize("positive", ["fraud", "ok"])
def test_the_best_threshold_for_a_registered_metric(positive, is_matrix):
    random, negative = np.random.default_rng(0), "ok" if positive == "fraud" else "fraud"
    true = random.choice(LABELS[:2], 300, p=[0.1, 0.9])
    scores = (0.3 * (true == positive) + 0.7 * random.random(300)).round(2)
    columns = [scores if label == positive else 1 - scores for label in LABELS[:2]]
    acc = sm.ScoreAccumulator(LABELS[:2] if is_matrix else None, pos_label=positive)
    acc.update(true, np.column_stack(columns) if is_matrix else scores)
    cuts = np.unique(scores)[::-1]
    earned = [gains(true, np.where(scores >= cut, positive, negative)).sum() for cut in cuts]
    sm.register_metric("lost", lambda matrix, _: -(matrix * GAINS[:2, :2]).sum(), "lower")
    assert acc.best_threshold("profit") == acc.best_threshold("lost") == cuts[np.argmax(earned)]
    strict = acc.best_threshold("profit", at_least={"precision": 0.99})
    assert (true[scores >= strict] == positive).mean() >= 0.99
