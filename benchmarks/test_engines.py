"""Each engine beside its own tools, on two local cores and data that it has cached."""

import os
import sys
import timeit

import dask.dataframe as dd
import distributed
import pandas as pd
import pytest
from pyspark.mllib.evaluation import MulticlassMetrics
from pyspark.sql import SparkSession

from benchmarks import workloads as w
from streammetrics import Accumulator, from_bytes
from streammetrics.engines import dask, spark


@pytest.fixture(scope="module")
def spark_frame(tmp_path_factory):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    true, pred = w.labels(5_000_000)
    path = tmp_path_factory.mktemp("spark") / "rows.parquet"
    pd.DataFrame({"y_pred": pred, "y_true": true}, dtype=float).to_parquet(path)
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        yield session.read.parquet(str(path)).repartition(2).cache()


@pytest.mark.parametrize(("peer", "target"), [("MLlib", 3), ("groupBy", 0.85)])
def test_spark(race, spark_frame, peer, target):
    frame = spark_frame
    peers = {
        "MLlib": lambda: MulticlassMetrics(frame.rdd.map(tuple)).confusionMatrix().toArray(),
        "groupBy": lambda: w.from_rows(frame.groupBy("y_true", "y_pred").count().collect()),
    }
    race(
        f"Spark, 5 M rows, beside {peer}",
        frame.count(),
        lambda: spark.accumulate(frame).confusion_matrix(),
        {peer: peers[peer]},
        target,
        threads=False,
        rounds=2 if peer == "MLlib" else 7,
    )


def test_dask(race):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster):

        def part(seed):
            return pd.DataFrame(
                dict(zip(("y_true", "y_pred"), w.labels(w.N // 8, seed=seed), strict=True))
            )

        frame = dd.from_map(part, range(8)).persist()
        peers = {
            "groupby": lambda: (
                frame.groupby(["y_true", "y_pred"])
                .size()
                .compute()
                .unstack()
                .sort_index()
                .sort_index(axis=1)
            )
        }
        race("Dask", w.N, lambda: dask.accumulate(frame).confusion_matrix(), peers, threads=False)


@pytest.mark.parametrize("sort", ["integer", "string"])
def test_state_size_and_merge_time(note, best_time, sort):
    acc = Accumulator().update(*(w.labels(10**7) if sort == "integer" else w.words(10**7).columns))
    total, data = acc.copy(), acc.to_bytes()
    merge, load = (
        1000 * best_time(f"{name}, {sort} labels", lambda f=f: timeit.timeit(f, number=1000), 5)
        for name, f in {"merge": lambda: total.merge(acc), "load": lambda: from_bytes(data)}.items()
    )
    assert total.n_samples % (1000 * acc.n_samples) == acc.n_samples < total.n_samples
    note(f"10 {sort} classes: {len(data):,} bytes, merge {merge:.0f} µs, from_bytes {load:.0f} µs")
