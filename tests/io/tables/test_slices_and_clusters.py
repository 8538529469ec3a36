"""Slices and clusters from any source are those of the same rows in memory."""

import csv
import datetime
import decimal
import json
import math
import os
import signal
import tracemalloc
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import streammetrics as sm
from streammetrics import Accumulator, Slices, evaluate
from streammetrics.io import blocks, drivers
from streammetrics.io.files import FileRun
from streammetrics.io.formats import columnar
from tests.kinds import CASES, as_table

pytestmark = pytest.mark.slow

BINS = {"age": [0.7, 30, 50]}
AGES = [None, math.nan, -5, 0.7, 0.69, 29.5, 30, 50, 71]


def keys_of(n):
    random = np.random.default_rng(1)
    pools = {"area": ["EU", "eu west", None], "age": AGES, "tier": [1, 10, None]}
    pools["user"] = [f"u{number}" for number in range(40)]
    return {
        name: [pool[at] for at in random.integers(0, len(pool), n)] for name, pool in pools.items()
    }


def with_keys(name, n=60):
    """A table of a kind, the arguments that count it by slices and users, and what they give."""
    rows, keys = CASES[name].rows(0, n).without_blanks(), keys_of(n)
    rows.keywords.pop("group", None)
    table, options = as_table(rows)
    table = pa.table({name: table[name] for name in table.column_names} | keys)
    blank, users = Slices(CASES[name].empty(), bins=BINS), keys.pop("user")
    options |= {"group": [*keys], "cluster": "user", "into": blank}
    return table, options, rows.into(blank.empty(), group=keys, cluster=users)


def plain(table, blank=None, **names):
    """What `update` makes of the columns that these arguments of `evaluate` name."""
    given = {
        key: {x: table[x] for x in name} if isinstance(name, list) else name is True or table[name]
        for key, name in names.items()
    }
    blank = blank or (Slices(Accumulator()) if "group" in given else Accumulator())
    return blank.empty().update(table["y_true"], table["y_pred"], **given)


def cells(table):
    rows = ([None if x != x else x for x in row.values()] for row in table.to_pylist())
    return [table.column_names, *rows]


def to_csv(table, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(cells(table))


def to_json(table, path):
    names, *rows = cells(table)
    lines = (json.dumps(dict(zip(names, row, strict=True)), default=str) for row in rows)
    path.write_text("\n".join(lines))


def to_excel(table, path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(cells(table)):
            sheet.write_row(number, 0, row)


WRITERS = {"csv": to_csv, "jsonl": to_json, "parquet": pq.write_table, "xlsx": to_excel}


@pytest.fixture
def saved(tmp_path):
    def save(table, name):
        WRITERS[name.rpartition(".")[2]](pa.table(table), tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", CASES)
def test_every_kind_from_a_file_and_a_query(name, saved):
    table, options, expected = with_keys(name)
    for source in (saved(table, "a.parquet"), duckdb.from_arrow(table)):
        assert evaluate(source, **options | {"into": expected.empty()}) == expected


@pytest.mark.parametrize("name", ["grouped", "skipping", "binned"])
def test_every_source(source, name):
    table, options, expected = with_keys(name)
    assert evaluate(source(table), **options) == expected


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, "jsonl") for name in ("grouped", "sets", "logits", "spans")),
        *((name, "csv") for name in ("weighted", "unanswered", "paired", "binned")),
        ("skipping", "xlsx"),
    ],
)
def test_every_format(name, suffix, saved):
    table, options, expected = with_keys(name)
    assert evaluate(saved(table, f"a.{suffix}"), **options) == expected


ROWS = {"y_true": [1, 1, 0, 0, 1, 1], "y_pred": [1, 0, 0, 0, 1, 1], "k": [*"xxyyxx"]}


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        (
            {"c": [3, 0, 2, 2, 3, 9], "w": [0.5, 1, 1, 2, 3, 1]},
            {"count": "c", "sample_weight": "w"},
        ),
        ({"u": [7, None, 8, 8, None, 7], "c": [1, 2, 3, 4, 5, 6]}, {"cluster": "u", "count": "c"}),
        ({"w": [1, 2, 2, 2, 1, None]}, {"group": ["w", "y_true"], "sample_weight": "w"}),
        ({"a": ["", "X", None] * 2, "b": [1.0, math.nan, 2.0] * 2}, {"group": ["a", "b"]}),
        ({"day": [datetime.date(2024, 5, n) for n in (1, 2)] * 3}, {"group": ["day"]}),
        ({}, {"group": "k", "cluster": "y_pred"}),
    ],
)
def test_odd_columns_count_as_in_memory(source, columns, names):
    table, names = pa.table(ROWS | columns), {"group": ["k"], "cluster": "k"} | names
    blank = Accumulator(missing="skip")
    blank = Slices(blank) if isinstance(names["group"], list) else blank
    assert evaluate(source(table), **names, into=blank.empty()) == plain(table, blank, **names)


def test_conditions_and_missing_ids(source):
    table = pa.table(ROWS | {"age": [20, 40, 40, 45, 20, 21], "u": [1, 2, 3, None, 5, None]})
    blank, names = Slices(Accumulator(), bins={"age": [30]}), {"group": ["age"], "cluster": "u"}
    found = evaluate(source(table), **names, where={"age": [20, 40]}, into=blank.empty())
    assert found == plain(table.take([0, 1, 2, 4]), blank, **names)
    with pytest.raises(ValueError, match="cluster has a missing value"):
        evaluate(source(table), cluster="u")


def test_numbers_of_any_type_are_cut_at_the_same_edges(source):
    near = [-math.inf, 0.6, 0.7, 1 / 3, 3, math.inf]
    columns = {
        "double": near,
        "single": pa.array(near, pa.float32()).cast(pa.float64()),
        "small": pa.array([-128, 0, 1, 3, None, 127], pa.int8()),
    }
    blank = Slices(Accumulator(), 1, dict.fromkeys(columns, (1 / 3, 0.7, 3, 1e3)))
    table = pa.table(ROWS | columns)
    found = evaluate(source(table), group=[*columns], into=blank.empty())
    assert found == plain(table, blank, group=[*columns])


def test_narrow_floats_and_decimals_reach_their_edges(saved):
    texts = ["0.69", "0.70", "0.71"] * 2
    columns = {"a": np.array(texts, np.float32), "b": list(map(decimal.Decimal, texts))}
    table, blank = pa.table(ROWS | columns), Slices(Accumulator(), 1, {"a": [0.7], "b": [0.7]})
    for rows in (duckdb.from_arrow(table), pl.from_arrow(table).lazy(), saved(table, "a.parquet")):
        found = evaluate(rows, group=["a", "b"], into=blank.empty())
        assert [found[name]["0.7 or more"].n_samples for name in "ab"] == [4, 4]


@pytest.mark.full
def test_postgresqls_own_types_are_cut_and_are_ids(pg):
    rows = ", ".join(f"(1, {n % 2}, {0.69 + n / 100:.2f}, '{x}')" for n, x in enumerate(UUIDS))
    pg.raw_sql(
        "CREATE TABLE own AS SELECT y_true, y_pred, x::numeric(4, 2) a, x::real b, x c, u::uuid "
        f"FROM (VALUES {rows}) v (y_true, y_pred, x, u)"
    ).close()
    blank = Slices(Accumulator(), 1, dict.fromkeys("abc", (0.7,)))
    keys = dict.fromkeys("abc", (0, 1, 1, 1, 1, 1))
    expected = blank.empty().update([1] * 6, [0, 1] * 3, group=keys, cluster=UUIDS)
    assert evaluate(pg.table("own"), group=[*keys], cluster="u", into=blank) == expected


def test_text_among_sqlites_numbers_is_in_no_range():
    import ibis

    connection = ibis.sqlite.connect()
    connection.raw_sql("CREATE TABLE t (y_true INT, y_pred INT, age INT)")
    connection.raw_sql("INSERT INTO t VALUES (1, 1, 40), (1, 0, 'unknown')")
    with pytest.raises(ValueError, match="age has the value 'unknown'"):
        evaluate(connection.table("t"), group=["age"], into=Slices(Accumulator(), 1, BINS))


def test_cells_are_read_column_by_column(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "y_true;y_pred;age;zip;n;ok;u\n"
        "1;1;0,7;007;1;TRUE;1,0\n1;0;NA; 8;2,0;false;2,0\n0;0;;;1;;1,0\n"
    )
    blank = Slices(Accumulator(), bins=BINS)
    keys = {"age": [0.7, None, None], "zip": ["007", "8", None], "n": [1, 2, 1]}
    keys["ok"] = [True, False, None]
    expected = blank.empty().update([1, 1, 0], [1, 0, 0], group=keys, cluster=[1, 2, 1])
    assert evaluate(path, group=[*keys], cluster="u", into=blank.empty()) == expected
    with pytest.raises(ValueError, match=r"line 2: Column 'ok' has the value 'TRUE'\. Use numbers"):
        evaluate(path, group=["ok"], into=Slices(Accumulator(), bins={"ok": [1]}))


def test_folders_give_columns_and_typed_text_beside_them_stays_text(tmp_path):
    columns = {"age": [20, 40, None] * 2, "shop": [1, 2] * 3, "code": [*"112233"], "u": [*"abcabc"]}
    table = pa.table(ROWS | columns | {"id": range(6)})
    pq.write_to_dataset(table, tmp_path, partition_cols=["age", "shop", "u"])
    blank = Slices(Accumulator(), bins=BINS)
    names = {"group": ["age", "shop", "code"], "cluster": "u"}
    for join in ({}, {"truth": table.select(["id", "y_true"]), "id": "id"}):
        assert evaluate(tmp_path, **names, **join, into=blank.empty()) == plain(
            table, blank, **names
        )


def test_nested_fields_are_slices_and_ids(saved):
    flat = pa.table(ROWS | {"by.area": ["EU", None, "US"] * 2, "by.id": [5, 6] * 3})
    inner = pa.StructArray.from_arrays([x.chunk(0) for x in flat.columns[3:]], ["area", "id"])
    table, names = pa.table(ROWS | {"by": inner}), {"group": ["by.area", "k"], "cluster": "by.id"}
    files = saved(table, "a.jsonl"), saved(table, "a.parquet")
    for source in (*files, table, duckdb.from_arrow(table), pl.from_arrow(table).lazy()):
        assert evaluate(source, **names) == plain(flat, **names)


UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "abcdef"]
NUMBERS = [1, 0, -7, 100_000, 12, 10**15]
IDS = {
    "integers": (NUMBERS, NUMBERS),
    "floats": ([float(n) for n in NUMBERS], NUMBERS),
    "numbers in text": (["1", "0.0", "-7", "1e+05", " 12", "1e+15"], NUMBERS),
    "thousands": (
        ["1,000", "1.001", "1 002", "1,0", "2.000", "1,000,000"],
        [1000, 1001, 1002, 1, 2, 10**6],
    ),
    "beyond floats": ([2**53 + n for n in range(6)],) * 2,
    "text": (["007", "7", "Ann", "e\u0301", "a b", "1.5"], ["007", 7, "Ann", "é", "a b", "1.5"]),
    "UUIDs": ([str(x).upper() for x in UUIDS], UUIDS),
}


def by_ids(ids):
    counts = Accumulator()
    for true, pred, one in zip(ROWS["y_true"], ROWS["y_pred"], ids, strict=True):
        counts.update([true], [pred], cluster=[one])
    return counts


def test_an_id_has_one_bucket_in_every_source(source):
    for what, (held, meant) in IDS.items():
        assert evaluate(source(ROWS | {"u": held}), cluster="u") == by_ids(meant), what


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_id_has_one_bucket_in_every_file_however_labels_are_read(suffix, saved):
    for what, (held, meant) in IDS.items():
        if (what, suffix) != ("beyond floats", "xlsx"):  # which has only floats
            path = saved(ROWS | {"u": held}, f"a.{suffix}")
            for options in ({}, {"ignore_case": True}):
                assert evaluate(path, cluster="u", **options) == by_ids(meant), what
    as_text = evaluate(saved(ROWS | {"u": NUMBERS}, f"a.{suffix}"), cluster="u", text_labels=True)
    sides = ([*map(str, ROWS[side])] for side in ("y_true", "y_pred"))
    assert as_text == Accumulator().update(*sides, cluster=NUMBERS)


@pytest.mark.parametrize(
    ("kind", "meant"),
    [
        ("UUID", UUIDS),
        ("UBIGINT", [2**63 + n for n in range(6)]),
        ("DECIMAL(30, 0)", [10**25 + n for n in range(6)]),
        ("TIMESTAMP", [f"2024-05-0{n}" for n in range(1, 7)]),
        ("TIMESTAMP", [f"2024-05-01T10:00:0{n}" for n in range(6)]),
    ],
)
def test_ids_of_a_databases_own_types_keep_their_buckets(kind, meant, tmp_path):
    rows = duckdb.from_arrow(pa.table(ROWS | {"u": list(map(str, meant))}))
    rows = rows.select(f"y_true, y_pred, u::{kind} AS u")
    rows.write_parquet(parquet := str(tmp_path / "a.parquet"))
    rows.write_csv(text := str(tmp_path / "a.csv"))
    for source in (rows, parquet, text, pl.scan_parquet(parquet), pd.read_parquet(parquet)):
        assert evaluate(source, cluster="u") == by_ids(meant)


@pytest.mark.parametrize("names", [{}, {"sample_weight": "w"}, {"count": "c", "group": ["k"]}])
def test_independent_rows_get_intervals_as_wide_as_in_memory(source, saved, names):
    random, n = np.random.default_rng(0), 1000
    true = np.sort(random.integers(0, 2, n))
    columns = {"y_true": true, "y_pred": true ^ (random.random(n) < 0.2), "k": true}
    table = pa.table(columns | {"w": random.integers(1, 5, n), "c": random.integers(1, 9, n)})
    if isinstance(rows := source(table), pa.RecordBatchReader):
        rows = saved(table, "a.csv")
    both = evaluate(rows, cluster=True, **names), plain(table, cluster=True, **names)
    found, expected = (getattr(x, "total", x).interval("accuracy") for x in both)
    assert found.estimate == expected.estimate
    assert 0.65 < (found.high - found.low) / (expected.high - expected.low) < 1.5


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_join_takes_each_column_from_the_side_that_has_it(suffix, saved):
    table, options, expected = with_keys("integers")
    table = table.append_column("id", [list(range(len(table)))])
    pred = saved(table.select(["id", "pred", "age", "area"]), f"p.{suffix}")
    true = saved(table.select(["id", "true", "tier", "user"])[::-1], f"t.{suffix}")
    assert evaluate(pred, truth=true, id="id", **options) == expected
    sides = {"y_true": "true", "y_pred": "pred"}
    for names in ({"cluster": "id"}, {"group": ["true", "tier"]}):
        found = evaluate(pred, **sides, truth=true, id="id", **names)
        assert found == evaluate(table, **sides, **names)
    found = evaluate(pred, **sides, truth=true, id="id", cluster=True)
    assert found.interval("accuracy").estimate == expected.total.accuracy()


def test_a_row_with_no_prediction_keeps_its_id_and_its_slice(saved):
    table = pa.table(ROWS | {"id": range(6), "y_pred": [1, 0, 0, 0, None, None]})
    pred, true = table.drop_columns("y_true")[:4], table.drop_columns("y_pred")
    blank, names = Slices(Accumulator(missing="wrong")), {"group": ["k"], "cluster": "id"}
    with pytest.warns(UserWarning, match="count as wrong"):
        found = evaluate(saved(pred, "p.csv"), truth=true, id="id", **names, into=blank.empty())
    assert found == plain(table, blank, **names)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_window_of_them_resumes_from_any_piece(suffix, saved, tmp_path, monkeypatch):
    table, options, _ = with_keys("weighted", 120)
    table = table.append_column("at", [[1_700_000_000 + 3000 * n for n in range(120)]])
    window = sm.TimeWindow(options.pop("into"), None, "1d")
    expected = window.empty().update(
        table["true"],
        table["pred"],
        sample_weight=table["sample_weight"],
        group=table.select(options["group"]),
        cluster=table["user"],
        time=table["at"],
    )
    assert evaluate(duckdb.from_arrow(table), **options, time="at", into=window.empty()) == expected
    path, count, stops = saved(table, f"a.{suffix}"), FileRun._count, 0
    options |= {"time": "at", "checkpoint": tmp_path / "run.state"}
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(columnar, "PIECE_VALUES", 200)
    monkeypatch.setattr(
        FileRun, "_count", lambda *a: os.kill(os.getpid(), signal.SIGINT) or count(*a)
    )
    while True:
        try:
            assert evaluate(path, **options, into=window.empty()) == expected
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops > 2
    for change in ({"cluster": True}, {"cluster": "tier"}, {"group": ["age", "area"]}):
        with pytest.raises(ValueError, match="the columns changed"):
            evaluate(path, **options | change, into=window.empty())


MANY = pa.table({"y_true": [0] * 12_000, "y_pred": [0] * 12_000, "order": range(12_000)})


def test_a_column_of_ids_is_refused_by_name(source, saved):
    if isinstance(rows := source(MANY), pa.RecordBatchReader):
        rows = MANY.to_reader(5000)
    with pytest.raises(ValueError, match=r"order.* more than 10,000 values"):
        evaluate(rows, group=["y_true", "order"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_is_not_read_on_after_a_column_of_ids(suffix, saved, tmp_path):
    (tmp_path / "b.csv").write_text("no,such,columns\n1,2,3\n")
    with pytest.raises(ValueError, match=r"'order' .* more than 10,000 values"):
        evaluate([saved(MANY, f"a.{suffix}"), tmp_path / "b.csv"], group=["y_true", "order"])


def test_polars_is_not_made_to_hold_a_group_for_each_id(monkeypatch):
    plans, tables = [], drivers.tables
    monkeypatch.setattr(drivers, "tables", lambda q: plans.append(q.to_native()) or tables(q))
    for names in ({"group": "k"}, {"cluster": True}, {"cluster": "k"}, {"group": ["k"]}):
        evaluate(pl.LazyFrame(ROWS), **names)
    assert ["AGGREGATE" in plan.explain() for plan in plans] == [True, True, False, False]


def test_memory_does_not_follow_the_ids_of_a_file(tmp_path, monkeypatch):
    def peak(n):
        rows = (f"{row % 2},{row % 3},user{row}\n" for row in range(n))
        (path := tmp_path / f"{n}.csv").write_text("y_true,y_pred,u\n" + "".join(rows))
        tracemalloc.start()
        try:
            assert evaluate(path, cluster="u").n_samples == n
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr("streammetrics.io.scan._MAX_IN_FLIGHT", 0)
    _, few, many = map(peak, (10, 4_000, 40_000))
    assert many < 1.5 * few


@pytest.mark.parametrize("by", ["", "--by k --by y"])
def test_a_truth_that_turns_out_to_hold_lists_is_dealt(run, saved, tmp_path, by):
    true, pred = ([sorted(x) for x in side] for side in CASES["sets"].rows(0, 100).columns)
    table = pa.table({"y_true": true, "y_pred": pred, "k": [*"ab"] * 50, "y": [1] * 100})
    saved(table, "a.jsonl")
    saved(table[:2].drop_columns("y_true").append_column("y_true", [[None] * 2]), "b.jsonl")
    saved(ROWS | {"y": [1] * 6}, "labels.csv")
    flags = f"{by} --confidence 0.9 --save s --skip-missing"
    with duckdb.connect(tmp_path / "a.duckdb") as database:
        database.from_arrow(table).create("t")
    for files in ("a.jsonl", "a.jsonl b.jsonl", "a.duckdb --table t"):
        run(f"report {files} {flags}")
        counts = sm.load(tmp_path / "s")
        found = getattr(counts, "total", counts).interval("micro-f1")
        assert found.low < found.estimate < found.high
    run(f"report labels.csv {flags}")  # whose counts stay plain
    counts = sm.load(tmp_path / "s")
    assert getattr(counts, "total", counts) == plain(ROWS, Accumulator(missing="skip"))
