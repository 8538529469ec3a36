"""Queries beside their engine's own GROUP BY, and joins beside DuckDB's."""

import contextlib
import json
import sqlite3
import sys
import time

import duckdb
import ibis
import polars as pl
import pyarrow as pa
import pytest

from benchmarks import workloads as w
from streammetrics import evaluate
from streammetrics.cli import main
from tests.external import needs  # noqa: F401
from tests.io.tables.conftest import pg, postgres  # noqa: F401

GROUP_BY = "SELECT y_true, y_pred, count(*) FROM t GROUP BY 1, 2"


def rows_of(sort, n):
    return w.words(n) if sort == "text" else pa.table(w.labels(n), ["y_true", "y_pred"])


def on_duckdb(table, _):
    connection = duckdb.connect()
    connection.from_arrow(table).create("t")
    return connection.table("t"), lambda: connection.sql(GROUP_BY).fetchall()


def on_polars(table, _):
    frame = pl.from_arrow(table).lazy()
    return frame, lambda: frame.group_by("y_true", "y_pred").len().collect().rows()


def on_sqlite(table, _):
    connection = sqlite3.connect(":memory:")
    table.to_pandas().to_sql("t", connection, index=False)
    return ibis.sqlite.from_connection(connection).table("t"), lambda: connection.execute(
        GROUP_BY
    ).fetchall()


def on_postgres(table, request):
    server, kind = (
        request.getfixturevalue("pg"),
        "text" if table["y_true"].type == pa.string() else "bigint",
    )
    server.con.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (y_true {kind}, y_pred {kind})")
    with server.con.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write(pl.from_arrow(table).write_csv(separator="\t", include_header=False))
    server.con.execute("VACUUM ANALYZE t")
    return server.table("t"), lambda: server.con.execute(GROUP_BY).fetchall()


ENGINES = {
    "DuckDB": (on_duckdb, w.N),
    "lazy polars": (on_polars, w.N),
    "SQLite": (on_sqlite, 2_000_000),
    "PostgreSQL": (on_postgres, 5_000_000),
}


@pytest.mark.parametrize("sort", ["integer", "text"])
@pytest.mark.parametrize("engine", ENGINES)
def test_pushdown(race, request, engine, sort):
    load, n = ENGINES[engine]
    source, theirs = load(rows_of(sort, n), request)
    name = f"{engine}, {n // 10**6} M {sort} labels"
    peers = {"its GROUP BY": lambda: w.from_rows(theirs())}
    race(name, n, lambda: evaluate(source).confusion_matrix(), peers, 0.85, threads=False)


def two_files(folder, n):
    """The same IDs, in two unlike orders."""
    for name, step, label in (
        ("p", 7919, "hash(id) % 10 * (id % 5 > 0)::INT y_pred"),
        ("t", 104729, "hash(id) % 10 y_true"),
    ):
        ids = f"SELECT range * {step} % {n} id FROM range({n})"
        duckdb.sql(f"SELECT id, {label} FROM ({ids})").write_parquet(
            str(folder / f"{name}.parquet")
        )
    return folder / "p.parquet", folder / "t.parquet"


def test_join(race, tmp_path):
    pred, true = two_files(tmp_path, n := 50_000_000)
    sql = f"SELECT y_true, y_pred, count(*) FROM '{pred}' JOIN '{true}' USING (id) GROUP BY ALL"

    def theirs(**settings):
        with duckdb.connect(
            config={"temp_directory": str(tmp_path / "spill"), **settings}
        ) as connection:
            return w.from_rows(connection.sql(sql).fetchall())

    peers = {"DuckDB": theirs, "DuckDB in 1.5 GB": lambda: theirs(memory_limit="1500MB")}
    name = "two Parquet files of 50 M rows, joined"
    race(
        name,
        n,
        lambda: evaluate(pred, truth=true, id="id").confusion_matrix(),
        peers,
        0.8,
        rounds=3,
        threads=False,
    )


@pytest.mark.parametrize("n", [5_000_000, 50_000_000, 500_000_000])
def test_memory_of_a_join(note, tmp_path, n):
    pred, true = two_files(tmp_path, n)
    start, line = time.perf_counter(), ("--truth", true, "--id", "id", "--format", "json")
    printed, peak = w.in_new_process(w.command("report", pred, *line))
    assert json.loads(printed)["n_samples"] == n
    note(f"A join of {n:,} rows: {time.perf_counter() - start:.0f} s, peak {peak:,.0f} MB")
    for path in (pred, true):
        path.unlink()


def model_files(folder, n, n_models):
    """Each has the truth and its own order of rows. Model m is wrong in one of m + 2 rows."""
    paths = [folder / f"{model}.parquet" for model in range(n_models)]
    for model, path in enumerate(paths):
        ids = f"SELECT range * {(7919, 104729, 1299709)[model % 3]} % {n} id FROM range({n})"
        pred = f"(y_true + (id % {model + 2} = 0)::INT) % 10 y_pred"
        rows = duckdb.sql(f"SELECT id, (hash(id) % 10)::INT y_true, {pred} FROM ({ids})")
        rows.write_parquet(str(path))
    return paths


def accuracies(printed):
    rows = [row for row in json.loads(printed)["ranking"] if row["metric"] == "accuracy"]
    return sorted(row["value"] for row in rows)


def test_compare_files(race, tmp_path, monkeypatch, capsys):
    a, b, c = map(str, model_files(tmp_path, n := 20_000_000, 3))
    monkeypatch.setattr(sys, "argv", ["", "compare", a, b, c, "--id", "id", "--format", "json"])
    sql = f"""
        SELECT a.y_true, a.y_pred, b.y_pred, c.y_pred, count(*)
        FROM '{a}' a JOIN '{b}' b USING (id) JOIN '{c}' c USING (id) GROUP BY ALL"""

    def ours():
        with contextlib.suppress(SystemExit):
            main()
        return accuracies(capsys.readouterr().out)

    def theirs():
        with duckdb.connect(config={"temp_directory": str(tmp_path / "spill")}) as connection:
            rows = connection.sql(sql).fetchall()
        return [sum(row[-1] for row in rows if row[0] == row[m]) / n for m in (1, 2, 3)]

    name = "`compare` of three Parquet files of 20 M rows"
    race(name, n, ours, {"DuckDB": theirs}, 0.8, rounds=3, threads=False)


@pytest.mark.parametrize(("n", "n_models"), [(6_000_000, 3), (60_000_000, 3), (6_000_000, 20)])
def test_memory_of_compare_files(note, tmp_path, n, n_models):
    paths = model_files(tmp_path, n, n_models)
    printed, peak = w.in_new_process(w.command("compare", *paths, "--id", "id", "--format", "json"))
    assert accuracies(printed) == pytest.approx([1 - 1 / (m + 2) for m in range(n_models)])
    note(f"`compare` of {n_models} files of {n:,} rows: peak {peak:,.0f} MB")
    for path in paths:
        path.unlink()


@pytest.mark.parametrize("kind", ["Accumulator", "ScoreAccumulator"])
@pytest.mark.parametrize("n", [20_000_000, 200_000_000])
def test_memory_of_a_query(note, kind, n):
    prediction = "range % 3 // 2" if kind == "Accumulator" else "random()"
    query = f"SELECT range % 2 y_true, {prediction} y_pred FROM range({n})"
    counts = f"sm.evaluate(duckdb.sql('{query}'), into=sm.{kind}())"
    quiet = "duckdb.sql('SET enable_progress_bar = false')"
    printed, peak = w.in_new_process(
        f"import duckdb, streammetrics as sm; {quiet}; print({counts}.n_samples)"
    )
    assert int(printed) == n
    note(f"{kind} of a DuckDB query of {n:,} rows: peak {peak:,.0f} MB")
