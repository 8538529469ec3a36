"""Files in the page cache, start-up, and `watch`."""

import compileall
import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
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


def command(*arguments):
    argv = ["streammetrics", *map(str, arguments)]
    return f"""
import contextlib, sys, streammetrics.cli
sys.argv = {argv}
with contextlib.suppress(SystemExit):
    streammetrics.cli.main()"""


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_memory_is_flat(note, tmp_path, suffix):
    for rows in (10**7, 10**8):
        path = write(tmp_path / f"rows.{suffix}", rows)
        printed, peak = w.in_new_process(command("report", path, "--format", "json"))
        assert json.loads(printed)["n_samples"] == rows
        note(f"report on {rows:,} rows of {suffix}: peak {peak:.0f} MB (target: under 400)")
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
        "--help": command("--help"),
    }.items():
        note(f"{what}: {min(seconds(lambda code=code: python(code)) for _ in range(5)):.2f} s")


@pytest.mark.parametrize("joined", [False, True])
def test_watch(note, best_time, tmp_path, joined):
    """Events span a day. With IDs, each truth is an event of its own, 1,000 predictions later."""
    path, table = tmp_path / "events.jsonl", pl.from_arrow(w.words(1_000_000))
    flags = ["--time", "at", "--no-follow", *["--id", "id", "--max-wait", "10m"] * joined]
    runs = []

    def watch():
        checkpoint = tmp_path / str(len(runs))
        runs.append(w.in_new_process(command("watch", path, *flags, "--checkpoint", checkpoint)))

    for events in (2_000_000, 20_000_000):
        with path.open("wb") as file:
            for first in range(0, events // (1 + joined), len(table)):
                rows = table.with_row_index("id", first).with_columns(at=1.7e9 + pl.col("id") / 200)
                for part in rows.iter_slices(1000 if joined else len(rows)):
                    for fields in (
                        (["id", "at", "y_pred"], ["id", "y_true"]) if joined else [part.columns]
                    ):
                        part.select(fields).write_ndjson(file)
        name = f"watch{' --id' * joined}, {events:,} events"
        # The longer run shows that memory is flat, and is too long to repeat.
        spent = best_time(name, watch, 1) if events < 10**7 else seconds(watch)
        (printed, peak), speed = runs[-1], events / spent
        assert json.loads(printed.splitlines()[-1])["n_events"] == events // (1 + joined)
        note(f"{name}: {speed:,.0f}/s, peak {peak:.0f} MB")
    path.unlink()
