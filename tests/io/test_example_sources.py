"""Examples of mistakes are the same from every source."""

import json
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from streammetrics import Accumulator, ScoreAccumulator, Slices, evaluate
from tests.kinds import integers


@pytest.fixture(scope="module")
def rows():
    true, pred = integers(np.random.default_rng(0), 600, 3)
    texts = [None if n % 9 == 0 else f' é,"{n}"\n' for n in range(600)]
    columns = {"y_true": true, "y_pred": pred, "shop": np.arange(600) % 2, "id": range(600)}
    return pd.DataFrame(columns | {"text": texts, "code": [f"{n:04}" for n in range(600)]})


def test_every_source_gives_the_same_examples(rows, tmp_path):
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    rows.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    with sqlite3.connect(tmp_path / "a.db") as database:
        rows.to_sql("rows", database)
    database.close()
    for name in ("id", "text", "code"):
        expected = Accumulator().update(
            rows.y_true, rows.y_pred, group=rows.shop, example=rows[name]
        )
        sources = [
            *tmp_path.glob("a.[cpj]*"),
            rows,
            pl.from_pandas(rows).lazy(),
            duckdb.from_df(rows),
        ]
        for source in sources:
            assert evaluate(source, group="shop", example=name) == expected
        assert evaluate(tmp_path / "a.db", table="rows", group="shop", example=name) == expected


def test_a_join_takes_examples_from_either_table(rows, tmp_path):
    rows[["id", "y_pred", "code"]].to_csv(answers := tmp_path / "answers.csv", index=False)
    rows[["id", "y_true", "text"]][::-1].to_parquet(truth := tmp_path / "truth.parquet")
    for name in ("id", "text", "code"):
        expected = Accumulator().update(rows.y_true, rows.y_pred, example=rows[name])
        assert evaluate(answers, truth=truth, id="id", example=name) == expected


def test_examples_follow_labels_that_only_the_whole_file_explains(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "y_true,y_pred,g,id\n1,1.0,7,right\n1,0,7.0,wrong\nNA,0,7,skipped\n0,NA,8,blank\n"
    )
    acc = evaluate(path, group=["g"], example="id", into=Slices(Accumulator(missing="skip")))
    assert acc["g"][7].examples(1, 0) == ["wrong"]
    assert not any(word in acc.to_bytes() for word in (b"right", b'["skipped"]', b"blank"))
    path.write_text("y_true,y_pred,id\n1,0.2,a\n0,0.9,b\n")
    scores = evaluate(path, example="id", into=ScoreAccumulator())
    assert (scores.examples(1, 0), scores.examples(0, 1)) == (["a"], ["b"])


def test_lists_are_refused_and_an_unknown_column_is_named(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"y_true": 1, "y_pred": 0, "x": [1, 2]}))
    with pytest.raises(ValueError, match="several values per row"):
        evaluate(path, example="x")
    with pytest.raises(ValueError, match="'txt'"):
        evaluate(path, example="txt")


@pytest.mark.full
def test_dask_frames_and_arrays(rows, needs):
    needs(module="dask.dataframe")
    import dask.array
    import dask.dataframe

    from streammetrics.engines.dask import accumulate

    expected = Accumulator().update(rows.y_true, rows.y_pred, example=rows.id)
    assert accumulate(dask.dataframe.from_pandas(rows, 4), example="id") == expected
    true, pred, ids = (
        dask.array.from_array(rows[x].to_numpy(), 170) for x in ("y_true", "y_pred", "id")
    )
    assert accumulate(true, pred, example=ids) == expected


@pytest.mark.full
def test_spark(rows, spark):
    from streammetrics.engines.spark import accumulate

    frame = spark.createDataFrame(rows[["y_true", "y_pred", "id"]]).repartition(3)
    expected = Accumulator().update(rows.y_true, rows.y_pred, example=rows.id)
    assert accumulate(frame, example="id") == expected
