"""Files in the page cache, and start-up."""

import compileall
import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_equal

import streammetrics
from benchmarks import workloads as w
from benchmarks.conftest import seconds
from streammetrics import evaluate

FIRST_REPORT = (
    "import streammetrics as sm; print(sm.Accumulator().update([0, 1, 1], [0, 1, 0]).report())"
)


def write(path, rows, quoting="none"):
    table = w.words(min(rows, 10_000_000))
    if path.suffix == ".csv":
        writer = pyarrow.csv.CSVWriter(
            path, table.schema, write_options=pyarrow.csv.WriteOptions(quoting_style=quoting)
        )
    else:
        writer = pq.ParquetWriter(path, table.schema)
    with writer:
        for _ in range(rows // len(table)):
            writer.write_table(table)
    return path


@pytest.mark.parametrize(
    ("name", "quoted", "target"), [("Parquet", False, 2), ("CSV", False, 1), ("CSV", True, 1)]
)
def test_a_file(race, tmp_path, name, quoted, target):
    path = write(tmp_path / f"rows.{name.lower()}", w.N, "all_valid" if quoted else "none")
    query = getattr(pl, f"scan_{name.lower()}")(path).group_by("y_true", "y_pred").len()
    peers = {
        "polars streaming": lambda: w.from_rows(query.collect(engine="streaming").rows()),
        "DuckDB": lambda: w.from_rows(
            duckdb.sql(f"select y_true, y_pred, count(*) from '{path}' group by all").fetchall()
        ),
    }
    race(
        f"{name}, {'quoted' if quoted else 'string'} labels",
        w.N,
        lambda: evaluate(path).confusion_matrix(),
        peers,
        target,
        rounds=5,
    )
    path.unlink()


def logged(rows):
    """Labels among the other fields that a log of predictions has."""
    scores = np.random.default_rng(0).random(rows).round(4)
    frame = pl.from_arrow(w.words(rows)).with_row_index("id")
    return frame.with_columns(score=scores, model=pl.lit("v2"))


def race_duckdb(race, name, rows, pattern, target):
    query = f"select y_true, y_pred, count(*) from '{pattern}' group by all"
    peers = {"DuckDB": lambda: w.from_rows(duckdb.sql(query).fetchall())}
    race(name, rows, lambda: evaluate(pattern).confusion_matrix(), peers, target, rounds=5)


def test_json_lines(race, tmp_path):
    logged(rows := 3_000_000).write_ndjson(path := tmp_path / "rows.jsonl")
    race_duckdb(race, "JSON Lines, 3 M rows of five fields", rows, path, 1)
    path.unlink()


@pytest.mark.parametrize(
    ("name", "layout", "write_part"),
    [
        ("JSON Lines files", "{}.jsonl", pl.DataFrame.write_ndjson),
        ("CSV files", "{}.csv", pl.DataFrame.write_csv),
        ("Parquet files", "{}.parquet", pl.DataFrame.write_parquet),
        ("hive folders of Parquet", "day={}/part.parquet", pl.DataFrame.write_parquet),
    ],
    ids=["jsonl", "csv", "parquet", "hive"],
)
def test_small_files(race, tmp_path, name, layout, write_part):
    for number, part in enumerate(logged(rows := 100_000).iter_slices(100)):
        (path := tmp_path / layout.format(number)).parent.mkdir(exist_ok=True)
        write_part(part, path)
    race_duckdb(race, f"1,000 {name}, 100 rows each", rows, tmp_path / layout.format("*"), 0.5)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_memory_is_flat(note, tmp_path, suffix):
    for rows in (10**7, 10**8):
        path = write(tmp_path / f"rows.{suffix}", rows)
        printed, peak = w.in_new_process(w.command("report", path, "--format", "json"))
        assert json.loads(printed)["n_samples"] == rows
        note(f"report on {rows:,} rows of {suffix}: peak {peak:.0f} MB (target: at most 350)")
        path.unlink()


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], **options)


def test_start(race, note, tmp_path):
    compileall.compile_dir(Path(streammetrics.__file__).parent, quiet=1)  # as installing does
    theirs = (
        "from sklearn.metrics import classification_report as r; print(r([0, 1, 1], [0, 1, 0]))"
    )
    peers = {"scikit-learn": lambda: python(theirs)}
    race(
        "start to first report, starts/s",
        1,
        lambda: python(FIRST_REPORT),
        peers,
        2,
        threads=False,
        agree=assert_equal,
    )
    large = FIRST_REPORT.replace(
        "[0, 1, 1], [0, 1, 0]", "*[__import__('numpy').arange(10**6) % 10] * 2"
    )
    for number, (what, code) in enumerate(
        {"three rows": FIRST_REPORT, "a million rows": large}.items()
    ):
        cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / str(number))}
        spent = seconds(lambda code=code, cold=cold: python(code, env=cold))
        kernels = len(list(tmp_path.glob(f"{number}/**/*.nbc")))
        note(f"first report of {what}, cold cache: {spent:.1f} s, {kernels} kernels")
    for what, code in {
        "import streammetrics": "import streammetrics",
        "--help": w.command("--help"),
    }.items():
        note(f"{what}: {min(seconds(lambda code=code: python(code)) for _ in range(5)):.2f} s")
