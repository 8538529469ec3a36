import datetime
import importlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, ScoreAccumulator, Slices, evaluate, load
from tests.engines.shards import ONE_PASS, TABLES
from tests.kinds import CASES, as_table
from tests.manual import blocks_of

pytestmark = pytest.mark.full


@pytest.fixture
def engine(spark):
    return importlib.import_module("streammetrics.engines.spark")


@pytest.fixture
def shards(spark):
    rows = spark.sparkContext.parallelize([table.to_pylist() for table in TABLES], len(TABLES))
    return spark.createDataFrame(rows.flatMap(lambda shard: shard), "y_true string, y_pred string")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_kind_equals_one_pass(spark, engine, case):
    rows = case.rows(0, 200)
    table, columns = as_table(rows)
    frame = spark.createDataFrame(table).repartition(3)
    assert engine.accumulate(frame, **columns, into=case.empty()) == rows.into(case.empty())


def test_slices_and_clusters_are_counted_on_the_workers(spark, engine, monkeypatch):
    rows = pa.table(
        {name: [n % k for n in range(200)] for name, k in {"t": 2, "p": 3, "a": 5, "u": 41}.items()}
    )
    frame = spark.createDataFrame(rows).repartition(3)
    dealt = engine.accumulate(frame, *"tp", cluster=True).interval("macro-f1")
    monkeypatch.delattr("streammetrics.io.queries.aggregate")  # it would fetch a row for each ID
    expected = Slices(Accumulator()).update(
        *rows.columns[:2], group=rows.select("a"), cluster=rows["u"]
    )
    assert engine.accumulate(frame, *"tp", group=["a"], cluster="u") == expected
    assert dealt.low < expected.total.f1("macro") == dealt.estimate < dealt.high


def test_uneven_empty_and_null_shards(engine, shards):
    assert engine.accumulate(shards, into=ONE_PASS.copy()) == ONE_PASS + ONE_PASS
    assert engine.accumulate(shards.limit(0)) == Accumulator()


def test_a_name_may_hold_a_dot_and_a_bad_row_is_explained(engine, shards):
    dotted = shards.withColumnRenamed("y_pred", "model.v2")
    assert engine.accumulate(dotted, y_pred="model.v2", into=ONE_PASS.empty()) == ONE_PASS
    with pytest.raises(ValueError, match="y_true has a missing value"):
        engine.accumulate(shards)


@pytest.mark.parametrize("is_pushed_down", [True, False])
def test_a_task_that_fails_once_counts_once(engine, shards, tmp_path, is_pushed_down, monkeypatch):
    monkeypatch.setattr("streammetrics.io.queries.can_aggregate", lambda *_: is_pushed_down)

    def fail_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == TaskContext.get().attemptNumber() == 0:
            (tmp_path / "failed").touch()
            raise RuntimeError("on purpose")

    flaky = shards.mapInArrow(fail_once, shards.schema)
    assert engine.accumulate(flaky, into=ONE_PASS.empty()) == ONE_PASS
    assert (tmp_path / "failed").exists()


def test_the_manuals_stream_is_exact_when_a_batch_is_replayed(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for number in (0, 3):
        pq.write_table(TABLES[number], tmp_path / f"in/{number}.parquet")
    scope = {}
    exec(next(b.code for b in blocks_of("docs/workers.md") if "foreachBatch" in b.code), scope)
    source = spark.readStream.schema("y_true string, y_pred string").option("maxFilesPerTrigger", 1)
    for _ in range(2):
        writer = scope["counted"](source.parquet(str(tmp_path / "in")))
        writer = writer.option("checkpointLocation", str(tmp_path / "progress"))
        query = writer.trigger(availableNow=True).start()
        query.awaitTermination()
        assert query.recentProgress
        for mark in (tmp_path / "progress/commits").glob("*1*"):  # as if it crashed before this
            mark.unlink()
    expected = Accumulator().update(*pa.concat_tables([TABLES[0], TABLES[3]]).columns)
    assert sum(map(load, (tmp_path / "states").glob("*.state"))) == expected


def test_mllib_vectors_are_scores_and_zoned_times_are_utc(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    from streammetrics.engines.spark import accumulate

    at = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    vectors = [Vectors.dense(0.25, 0.75), Vectors.sparse(2, {0: 1.0}), Vectors.dense(0.5, 0.5)]
    rows = [(true, vector, at) for true, vector in zip([1, 0, 1], vectors, strict=True)]
    frame = spark.createDataFrame(rows, ["y_true", "y_pred", "at"])
    frame.write.parquet(str(tmp_path / "job"))
    scores = [[0.25, 0.75], [1, 0], [0.5, 0.5]]
    expected = ScoreAccumulator().update([1, 0, 1], scores, group="2024-01-01 00:00:00")
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        assert accumulate(frame, group="at", into=ScoreAccumulator()) == expected
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    assert evaluate(tmp_path / "job", group="at", into=ScoreAccumulator()) == expected
    assert ScoreAccumulator().update([1, 0, 1], vectors, group=at) == expected
