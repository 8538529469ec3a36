"""Folders as Spark, Delta and Iceberg leave them."""

import json
import shutil

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate

RIGHT, WRONG = (pa.table({"y_true": [1, 0], "y_pred": pred}) for pred in ([1, 0], [0, 1]))


def write(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def test_a_jobs_unfinished_files_are_left_out_however_it_is_named(tmp_path):
    write(RIGHT, tmp_path / "job/part-0.parquet")
    write(RIGHT, tmp_path / "job/_day=1/part-0.parquet")
    write(WRONG, tmp_path / "job/_temporary/0/part-0.parquet")
    (tmp_path / "job/_SUCCESS").write_text('{"name": "committer"}')
    for pattern in ("job", "job/*", "job/**", "job/**/*.parquet"):
        by_a_shell = sorted(tmp_path.glob(pattern)) if pattern != "job/**" else tmp_path / "job"
        for paths in (tmp_path / pattern, by_a_shell):
            assert evaluate(paths).confusion_matrix().tolist() == [[2, 0], [0, 2]]
    assert evaluate(tmp_path / "job/_temporary/*/*").accuracy() == 0


def test_a_delta_table_gives_its_live_rows(tmp_path):
    deltalake.write_deltalake(tmp_path, WRONG)
    deltalake.write_deltalake(tmp_path, RIGHT, mode="append")
    assert evaluate(tmp_path).accuracy() == 0.5
    deltalake.write_deltalake(tmp_path, RIGHT, mode="overwrite")
    deltalake.DeltaTable(tmp_path).delete("y_true = 0")
    live = deltalake.DeltaTable(tmp_path).file_uris()
    for paths in (tmp_path, tmp_path / "*.parquet", live):
        assert evaluate(paths) == Accumulator().update([1], [1])
    with pytest.raises(ValueError, match=r"is no longer in it\. Name the folder"):
        evaluate(list(tmp_path.glob("*.parquet")))
    shutil.move(live[0], tmp_path / "other.parquet")
    with pytest.raises(ValueError, match="is missing"):
        evaluate(tmp_path)
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(ValueError, match="a Delta table whose files may hold deleted rows"):
        evaluate(tmp_path)


def test_an_iceberg_table_is_read_only_while_all_its_files_are_live(tmp_path):
    write(RIGHT, tmp_path / "data/a.parquet")
    totals = {"total-data-files": "1", "total-delete-files": "0"}
    table = {"last-updated-ms": 1, "current-snapshot-id": 7}
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/v1.metadata.json").write_text(
        json.dumps(table | {"snapshots": [{"snapshot-id": 7, "summary": totals}]})
    )
    assert evaluate(tmp_path).n_samples == evaluate(tmp_path / "data").n_samples == 2
    write(WRONG, tmp_path / "data/b.parquet")
    for paths in (tmp_path, tmp_path / "data", tmp_path / "**/*.parquet"):
        with pytest.raises(ValueError, match="an Iceberg table whose files may hold deleted rows"):
            evaluate(paths)


def test_files_that_a_spark_stream_never_committed_are_left_out(tmp_path):
    write(RIGHT, tmp_path / "a.parquet")
    write(WRONG, tmp_path / "b.parquet")
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata/0").write_text('v1\n{"path":"file:///moved/a.parquet"}')
    assert evaluate(tmp_path).accuracy() == 1
