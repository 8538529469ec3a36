"""What it costs to keep examples of mistakes."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import streammetrics as sm
from benchmarks import workloads as w

pytestmark = pytest.mark.skipif(
    not hasattr(sm.Accumulator, "examples"), reason="the rival commit has none"
)


@pytest.mark.parametrize("as_text", [False, True])
def test_examples(race, as_text):
    true, pred = w.labels(5_000_000, error=0.1)
    ids = pa.array(np.arange(len(true)))
    ids = ids.cast(pa.string()) if as_text else ids
    rows = pa.table({"y_true": true, "y_pred": pred, "id": ids})
    connection = duckdb.connect(config={"threads": 2})
    connection.register("rows", rows)
    connection.execute("SET enable_progress_bar = false; CREATE TABLE t AS FROM rows")
    query = """SELECT y_true, y_pred, count(*) AS n,
        min_by(id, hash(id), 10) FILTER (y_true != y_pred) AS ids FROM t GROUP BY ALL"""

    def agree(acc, cells):  # The hashes differ, and so do the samples.
        matrix = acc.confusion_matrix()
        for t, p, n, sample in cells:
            assert matrix[t, p] == n
            assert t == p or len(acc.examples(t, p)) == len(sample)

    race(
        f"ten {'text' if as_text else 'integer'} examples of each mistake, 5 M rows",
        len(true),
        lambda: sm.Accumulator().update(true, pred, example=ids),
        {"DuckDB `min_by`": lambda: connection.sql(query).fetchall()},
        rounds=5,
        agree=agree,
    )
