"""A row with a count is that many rows."""

import json

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    DropAlarm,
    MultilabelAccumulator,
    TimeWindow,
    evaluate,
    functional,
)
from tests.kinds import CASES, as_table, integers

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def counted(case, n):
    """Rows with counts, and the same rows written out."""
    rows, counts = case.rows(0, n), np.random.default_rng(1).integers(0, 4, n)
    repeats = np.repeat(np.arange(n), counts)
    return rows._replace(keywords=rows.keywords | {"count": counts}), rows.take(repeats), repeats


@each_case
@pytest.mark.parametrize("n", [60, 3000])
def test_counts_equal_repeated_rows(case, n):
    short, long, _ = counted(case, n)
    assert short.into(case.empty()) == long.into(case.empty())


@each_case
def test_windows_see_every_row(case):
    (short, long, repeats), at = counted(case, 60), np.random.default_rng(2).uniform(0, 4000, 60)
    for window in (TimeWindow(case.empty(), "30m", "10m"), DecayWindow(case.empty(), "1m")):
        assert short.into(window.empty(), time=at) == long.into(window.empty(), time=at[repeats])
    for size in (1, 25, 500):
        assert short.into(CountWindow(case.empty(), size)) == long.into(
            CountWindow(case.empty(), size)
        )


@each_case
def test_files_take_a_column_of_counts(case, tmp_path):
    short, long, _ = counted(case, 60)
    table, columns = as_table(short)
    pq.write_table(table, tmp_path / "a.parquet")
    assert evaluate(tmp_path, **columns, into=case.empty()) == long.into(case.empty())


def test_a_sql_summary_gets_the_report_of_its_rows(run, tmp_path):
    rows = dict(
        zip(("y_true", "y_pred"), integers(np.random.default_rng(0), 20_000, 3), strict=True)
    )
    duckdb.sql("from rows").write_csv(str(tmp_path / "rows.csv"))
    duckdb.sql("select *, count(*) as n from rows group by all").write_csv(
        str(tmp_path / "sum.csv")
    )
    for command in ("report --confidence 0.95", "compare --against y_true"):
        summary = run(f"{command} sum.csv --count n --format json").out
        assert summary == run(f"{command} rows.csv --format json").out
    assert json.loads(summary)["n_samples"] == sum(map(len, rows.values())) / 2
    as_weights = run("report sum.csv --weight n --confidence 0.9")
    assert "pass it as --count" in as_weights.err
    assert "too few rows for an interval" in as_weights.out


def test_watch_takes_counts(run, tmp_path):
    (tmp_path / "log").write_text(
        '{"y_true": 1, "y_pred": 1, "n": 7}\n{"y_true": 1, "y_pred": 1, "n": 0.5}\n'
    )
    last = json.loads(run("watch log --count n --no-follow").out)
    assert (last["n_events"], last["n_malformed"]) == (7, 1)


def test_an_alarm_sees_every_event_of_a_summary_and_no_false_order():
    true, pred = [0, 0, 1, 1], [0, 1, 0, 1]
    alarm = DropAlarm(Accumulator().update(true, pred, count=[9000, 1000, 1000, 9000]))
    assert alarm.update(true, pred, count=[4500, 500, 500, 4500]) == []
    assert "10,000 events" in repr(alarm)
    alerts = alarm.update(true, pred, count=[4500, 500, 2000, 3000])
    assert ("recall", 1) in [(alert.metric, alert.label) for alert in alerts]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, 1.5], "the value 1.5 at row 1"),
        ([1, -1], "the value -1 at row 1"),
        ([1, np.inf], "the value inf at row 1"),
        ([1, None], "a missing value at row 1"),
        (["1", "2"], "the value '1' at row 0"),
        ([2**62, 2**62], "at row 1.*64 bits"),
        ([1, 2**70], "at row 1.*64 bits"),
        ([1], "count has 1"),
    ],
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(ValueError, match=message):
        (acc := Accumulator()).update([0, 1], [0, 1], count=counts)
    assert acc == Accumulator()


def test_huge_counts_stay_exact_until_they_would_overflow(tmp_path):
    (tmp_path / "a.csv").write_text(f"y_true,y_pred,n\n1,1,{2**62 + 1}\n1,0,{2**61}\n")
    acc = evaluate(tmp_path, count="n")
    assert (acc.n_samples, acc.f1(zero_division=0)[1]) == (2**62 + 2**61 + 1, 0.8)
    assert acc.interval("f1:1").low == pytest.approx(0.8)
    for overflow in (lambda: acc.merge(acc), lambda: acc.update([1], [1], count=[2**62])):
        with pytest.raises(ValueError, match="64 bits"):
            overflow()
    sets = MultilabelAccumulator().update([{1, 2, 3}], [{1, 2}], count=[2**62])
    report = sets.report(zero_division=0).to_dict()
    assert (report["weighted avg"]["recall"], report["macro avg"]["support"]) == (
        2 / 3,
        3 * 2.0**62,
    )


def test_integer_weights_in_a_confusion_matrix_are_exact_or_refused():
    weights = np.array([2**53, 1, 0])
    found = functional.confusion_matrix([0, 0, 1], [0, 0, 1], sample_weight=weights)
    assert (
        found.tolist() == sk.confusion_matrix([0, 0, 1], [0, 0, 1], sample_weight=weights).tolist()
    )
    with pytest.raises(ValueError, match="overflows"):
        functional.confusion_matrix([0, 0, 1], [0, 0, 1], sample_weight=[2**62, 2**62, 1])


def test_one_count_for_a_batch_is_refused_with_advice_that_works():
    with pytest.raises(ValueError, match="in a list"):
        Accumulator().update([1], [1], count=3)
    assert Accumulator().update([1], [1], count=[3]).n_samples == 3
