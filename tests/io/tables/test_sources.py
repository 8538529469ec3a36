"""Every source gives the result, or the refusal, of the same rows in memory."""

import datetime
import decimal
import math
import re

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streammetrics as sm
from streammetrics import Accumulator, evaluate
from streammetrics.io import drivers
from tests.kinds import CASES, as_table

ROWS = {"y_true": [*"aabbaa"], "y_pred": [*"abbbaa"]}


@pytest.mark.parametrize(
    "name", ["grouped", "skipping", "unanswered", "paired", "sets", "binned", "logits", "spans"]
)
def test_every_sort_of_kind_equals_one_pass(source, name):
    case = CASES[name]
    table, columns = as_table(rows := case.rows(0, 60))
    into = rows.into(case.empty())
    assert evaluate(source(table), **columns, into=into) is into
    assert into == rows.into(rows.into(case.empty()))


def outcome(call):
    try:
        return call()
    except ValueError as error:
        # A table's way out for missing values goes through `into`, and may offer a second one.
        cause = re.sub(r'an accumulator with (missing="skip") as into=', r"\1", str(error))
        second = " (To count them as misses|If only (a few|some) rows).*"
        return re.sub(rf" at row \d+|{second}", "", cause)


ODD = {
    "null weights": {"sample_weight": [None, 1, 2, 3, None, 4.5]},
    "NaN weights": {"sample_weight": [math.nan, 1, 2, 3, math.nan, 4.5]},
    "a negative weight that a sum would hide": {"sample_weight": [5, 1, 2, 3, -1, 4]},
    "weights of 0": {"sample_weight": [0, 0, 1, 1, 0, 0]},
    "sums beyond int32": {"sample_weight": pa.array([2**31 - 1] * 6, pa.int32())},
    "sums beyond float32": {"sample_weight": pa.array([2**24, 1, 1, 1, 1, 1], pa.float32())},
    "weights in words": {"sample_weight": ["one"] * 6},
    "counts": {"count": [3, 0, 2, 2, 3, 2**40], "sample_weight": [0.5, 1, 1, 2, 3, 1]},
    "null counts": {"count": [None, 0, 2, 2, None, 1]},
    "a fractional count": {"count": [1.5, 1, 1, 1, 1.5, 1]},
    "a negative count": {"count": [2, 1, 1, 1, -1, 1]},
    "null groups": {"group": [None, "x", "X", "x ", None, ""]},
    "null and NaN labels": {
        "y_true": [1, None, math.nan, 1, 0, 0],
        "y_pred": [1, 1, 1, 0, 0, 0],
    },
    "scores as labels": {"y_true": [1] * 6, "y_pred": [1, 1, 1, 0.25, 1, 1]},
    "large integers": {"y_true": [2**53 + 1, 2**53, None] * 2, "y_pred": [2**53] * 6},
    "an infinite weight": {"sample_weight": [1, 1, 1, 1, math.inf, 1]},
}


@pytest.mark.parametrize("missing", ["raise", "skip"])
def test_odd_values_count_or_are_refused_as_in_memory(source, missing):
    for what, changes in ODD.items():
        table = pa.table(ROWS | changes)
        extras = {name: name for name in table.column_names[2:]}
        expected = outcome(
            lambda t=table: Accumulator(missing=missing).update(**{n: t[n] for n in t.column_names})
        )
        found = outcome(
            lambda t=table, e=extras: evaluate(source(t), **e, into=Accumulator(missing=missing))
        )
        assert found == expected, what
        if not isinstance(found, str):
            assert found.support().tolist() == expected.support().tolist(), what


def test_names_and_conditions_stay_data(source):
    odd = "it's \\' \"q\"; DROP TABLE t; --"
    names = "^.*$", 'a.b "c"; --', "*"
    table = {
        names[0]: ROWS["y_true"],
        names[1]: [None, *ROWS["y_pred"][1:]],
        names[2]: ["x", odd, odd, odd.upper(), None, odd],
        "n": [1, 1, 1, 2, 2, 3],
        "ok": [True, True, False, True, True, True],
        "day": [datetime.date(2024, 5, day) for day in (1, 2, 2, 2, 3, 3)],
    }
    for where, rows in [
        ({"*": odd}, [1, 2, 5]),
        ({"*": [odd, None], "n": ["1", 2.0], "ok": "true"}, [1, 4]),
        ({"day": "2024-05-02"}, [1, 2, 3]),
    ]:
        expected = Accumulator().update(*(np.array(ROWS[side])[rows] for side in ROWS))
        assert evaluate(source(table), *names[:2], where=where) == expected
    with pytest.warns(UserWarning, match="No row meets"):
        assert evaluate(source(table), *names[:2], where={"n": "x"}) == Accumulator()
    with pytest.raises(ValueError, match=r"There is no column 'y_true'\. The columns are"):
        evaluate(source(table))


def test_a_condition_changes_no_rule_for_missing_values(source):
    table = {"t": [1, 0, -100, 1], "p": [1, None, None, 0], "k": [*"aaab"]}
    found = evaluate(source(table), "t", "p", where={"k": "a"}, into=Accumulator(missing="wrong"))
    assert (found.n_samples, found.accuracy()) == (3, pytest.approx(1 / 3))
    into = Accumulator(missing="skip", ignore_index=-100)
    evaluate(source(table), "t", "p", where={"k": "a"}, into=into)
    assert (into.n_samples, into.n_skipped) == (1, 1)


def test_a_condition_hides_no_column_of_another_length():
    with pytest.raises(ValueError, match="y_true has 6 rows, but k has 5"):
        evaluate(ROWS | {"k": [1] * 5}, where={"k": 1})


def test_nested_fields(source):
    out = [{"label": "a", "all": [{"label": "b"}]}, {"label": "b", "all": []}, None]
    table = {"y_true": [*"aab"], "out": out}
    for path, pred in (("out.label", ["a", "b", None]), ("out.all.0.label", ["b", None, None])):
        blank = Accumulator(missing="wrong")
        assert evaluate(source(table), y_pred=path, into=blank.empty()) == blank.update(
            [*"aab"], pred
        )


def test_times_fill_a_window(source):
    times = [datetime.datetime(2024, 5, day, 12) for day in (1, 1, 2, 2, 3, 3)]
    window = sm.TimeWindow(Accumulator(), None, "1d")
    expected = window.empty().update(**ROWS, time=times)
    assert evaluate(source(ROWS | {"at": times}), time="at", into=window) == expected


@pytest.mark.parametrize(
    "at",
    [
        [240501, 240502, 240502],
        [240501, None, 240502],
        [240501.0, math.nan, 240502.0],
        np.array([[240501, 0], [240502, 0], [240502, 0]])[:, 0],
        pa.chunked_array([[240501], [240502, 240502]]),
        pa.array([240501, None, 240502]),
        pd.array([240501, None, 240502]),
        ["240501", None, 240502],
        [datetime.date(2024, 5, 1), None, datetime.date(2024, 5, 2)],
        np.array(["2024-05-01", "NaT", "2024-05-02"], "M8[D]"),
    ],
)
def test_a_time_format_applies_to_numbers_whatever_holds_them(at):
    def days(at):
        window = sm.TimeWindow(Accumulator(missing="skip"), None, "1d")
        rows = {"y_true": [1] * 3, "y_pred": [1] * 3, "at": at}
        evaluate(rows, time="at", time_format="%y%m%d", into=window)
        return window.timeline()["start"].astype("M8[D]").astype(str).tolist()

    assert days(at) == ["2024-05-01", "2024-05-02"]
    with pytest.raises(ValueError, match=r"time has the value 0\.5 at row 1\. It does not match"):
        days([240501, 0.5, 240502])


def test_no_rows_are_ordinary(source):
    assert evaluate(source(pa.table(ROWS)[:0])) == Accumulator()


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pl.LazyFrame])
def test_lists_in_the_truth_are_sets(make):
    sets = {"y_true": [["a", "b"], ["c"]], "y_pred": [["a"], []]}
    assert evaluate(make(sets)) == sm.MultilabelAccumulator().update(**sets)


def test_a_row_of_frames_in_order_is_named_and_nothing_is_lost():
    frames, into = (
        [pd.DataFrame(ROWS), pd.DataFrame(ROWS | {"y_true": ["a", None] * 3})],
        Accumulator(),
    )
    with pytest.raises(ValueError, match="y_true has a missing value at row 7"):
        evaluate(frames, into=into)
    assert into == Accumulator()
    assert evaluate(pd.DataFrame([[1, 0], [1, 1]]), 0, 1).accuracy() == 0.5


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (np.arange(3), {}, "is no table"),
        ([{"y_true": 1, "y_pred": 1}], {}, "These are rows"),
        (["a.csv", ROWS], {}, "not both at once"),
        (ROWS, {"checkpoint": "x"}, "Only files"),
        (ROWS, {"where": "a=1"}, "maps columns to values"),
        ("postgresql://me:secret@127.0.0.1/db", {}, "^That is a database. Name one of its"),
    ],
)
def test_wrong_sources_are_explained(given, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(given, **options)


@pytest.mark.parametrize("into", [Accumulator(), sm.ScoreAccumulator()], ids=["labels", "scores"])
@pytest.mark.parametrize("engine", ["duckdb", "polars"])
def test_a_query_runs_once_and_only_counts_of_labels_come_back(engine, into, monkeypatch):
    seen, fetched, tables = [], [], drivers.tables
    monkeypatch.setattr(
        drivers, "tables", lambda q: (fetched.append(len(t)) or t for t in tables(q))
    )
    if engine == "duckdb":
        connection = duckdb.connect()
        connection.create_function(
            "noted", lambda n: seen.append(n) or n % 2, [int], int, side_effects=True
        )
        query = connection.sql("SELECT noted(range) y_true, 0 y_pred, 2 w FROM range(500)")
    else:
        noted = pl.col("n").map_batches(lambda n: seen.extend(n) or n % 2, pl.Int64)
        query = pl.LazyFrame({"n": range(500)}).select(y_true=noted, y_pred=0, w=2)
    assert evaluate(query, sample_weight="w", into=into.empty()).n_samples == len(seen) == 500
    assert sum(fetched) == (2 if isinstance(into, Accumulator) else 500)


def test_a_query_of_scores_that_may_be_confidences_is_not_run_again():
    seen = []
    noted = pl.col("n").map_batches(lambda n: seen.extend(n) or n % 2, pl.Int64)
    query = pl.LazyFrame({"n": range(500)}).select(y_true=noted, y_pred=0.9)
    with pytest.raises(ValueError, match="seem to be the confidence"):
        evaluate(query, into=sm.ScoreAccumulator())
    assert len(seen) == 500


def test_a_polars_that_cannot_stream_gives_its_result_whole(monkeypatch):
    monkeypatch.delattr(pl.LazyFrame, "collect_batches")
    assert evaluate(pl.LazyFrame(ROWS)) == Accumulator().update(**ROWS)


def test_a_name_that_a_join_repeats_shifts_no_column():
    rows = duckdb.sql(
        """FROM (SELECT 7 id, 1 "a ""b") t JOIN (SELECT 7 id, 2 y_pred) p ON t.id = p.id"""
    )
    assert rows.columns == ["id", 'a "b', "id", "y_pred"]
    assert evaluate(rows, 'a "b', into=Accumulator([1, 2])) == Accumulator([1, 2]).update([1], [2])
    with pytest.raises(ValueError, match="2 columns are named 'id'"):
        evaluate(rows, "id")


def test_decimals_are_weights_and_scores():
    amounts = [decimal.Decimal(text) for text in ("0.10", "0.70", "0.35")]
    table = pa.table({"y_true": [0, 1, 1], "y_pred": [0, 1, 0], "x": amounts})
    for source in (duckdb.from_arrow(table), pl.from_arrow(table).lazy()):
        assert evaluate(source, sample_weight="x").support() == pytest.approx([0.1, 1.05])
        assert evaluate(source, y_pred="x", into=sm.ScoreAccumulator()).best_threshold() == 0.35


COLLATED = Accumulator().update([*"aAa"], [*"aaA"])


def test_duckdbs_collation_joins_no_labels():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t (y_true TEXT COLLATE NOCASE, y_pred TEXT COLLATE NOCASE)")
    connection.execute("INSERT INTO t VALUES ('a', 'a'), ('A', 'a'), ('a', 'A')")
    assert evaluate(connection.table("t"), text_labels=True) == COLLATED
    assert evaluate(connection.table("t"), where={"y_true": "A"}, text_labels=True).n_samples == 1


@pytest.mark.full
def test_sparks_collation_joins_no_labels(spark):
    frame = spark.createDataFrame([*zip("aAa", "aaA", strict=True)], "t string, p string")
    frame = frame.selectExpr("t COLLATE UTF8_LCASE AS y_true", "p COLLATE UTF8_LCASE AS y_pred")
    assert frame.distinct().count() == 1
    assert evaluate(frame, text_labels=True) == COLLATED


@pytest.mark.full
def test_a_datasets_transform_applies_and_its_splits_are_named(needs):
    datasets = needs(module="datasets")
    rows = datasets.Dataset.from_dict(ROWS)
    assert evaluate(rows.with_transform(lambda x: x | {"y_pred": x["y_true"]})).accuracy() == 1
    assert evaluate(rows.select([1, 2]).with_format("torch")).accuracy() == 0.5
    with pytest.raises(ValueError, match=r"the splits \['test'\]"):
        evaluate(datasets.DatasetDict(test=rows))
