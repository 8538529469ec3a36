"""The speed of slices, clusters and intervals."""

import itertools

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_equal

import streammetrics as sm
from benchmarks import workloads as w

SIZES = {"region": 12, "device": 4, "plan": 3, "language": 10, "week": 8, "source": 12}
needs_slices = pytest.mark.skipif(not hasattr(sm, "Slices"), reason="the rival commit has none")


def sliced_rows(n, as_text):
    random = np.random.default_rng(1)
    columns = {name: random.integers(0, size, n) for name, size in SIZES.items()}
    if as_text:
        values = pa.array([f"value {number}" for number in range(12)])
        columns = {name: values.take(codes) for name, codes in columns.items()}
    true, pred = w.labels(n, 2)
    return pa.table(columns | {"y_true": true, "y_pred": pred})


@needs_slices
@pytest.mark.parametrize("as_text", [False, True])
def test_slices(race, as_text):
    rows, connection = sliced_rows(5_000_000, as_text), duckdb.connect(config={"threads": 2})
    connection.execute("SET enable_progress_bar = false; CREATE TABLE t AS FROM rows")
    ways = [*itertools.combinations(SIZES, 1), *itertools.combinations(SIZES, 2)]
    sets = ", ".join(f"({', '.join(way)}, y_true, y_pred)" for way in ways)
    selected = f"{', '.join(SIZES)}, y_true, y_pred, count(*) AS n"
    query = f"SELECT {selected} FROM t GROUP BY GROUPING SETS ({sets})"

    def ours():
        slices = sm.Slices(sm.Accumulator())
        return slices.update(rows["y_true"], rows["y_pred"], group=rows.select([*SIZES]))

    def agree(slices, cells):
        for cell in cells.to_pylist()[::37]:
            where = {name: cell[name] for name in SIZES if cell[name] is not None}
            matrix = slices[tuple(where)][tuple(where.values())].confusion_matrix()
            assert matrix[cell["y_true"], cell["y_pred"]] == cell["n"]

    peers = {"DuckDB `GROUPING SETS`": lambda: connection.sql(query).to_arrow_table()}
    name = f"six {'text' if as_text else 'integer'} columns and their pairs, 5 M rows"
    race(name, len(rows), ours, peers, 4, rounds=5, agree=agree)


@needs_slices
def test_clusters(race):
    (true, pred), ids = w.labels(), np.random.default_rng(1).integers(0, 10**6, w.N)
    race(
        "a million cluster IDs, beside none",
        w.N,
        lambda: sm.Accumulator().update(true, pred, cluster=ids),
        {"no clusters": lambda: sm.Accumulator().update(true, pred)},
        0.25,
        agree=lambda a, b: assert_equal(a.confusion_matrix(), b.confusion_matrix()),
    )


@needs_slices
def test_the_search(note, best_time):
    slices = sm.evaluate(sliced_rows(500_000, False), group=[*SIZES])
    for metric in ("accuracy", "macro-f1"):
        assert len(slices.worst(metric, fdr=0.001)) == 0
        spent = best_time(f"worst {metric}", lambda metric=metric: slices.worst(metric), 3)
        note(f"the worst by {metric} of {slices!r}: {spent:.2f} s")


@pytest.mark.parametrize("more", [{}, pytest.param({"cluster": True}, marks=needs_slices)])
def test_a_report_with_intervals(note, best_time, more):
    acc = sm.Accumulator().update(*w.labels(900_000, 3000), **more)
    _, low, high = acc.interval("f1")
    assert low < 0.8 < high
    name = f"a report with intervals, 3,000 classes{', by bucket' * bool(more)}"
    note(f"{name}: {best_time(name, lambda: acc.report(confidence=0.95), 2):.1f} s")
