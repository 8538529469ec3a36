"""Folders as Spark, Delta and Iceberg leave them."""

import json
import shutil

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate

RIGHT, WRONG = (pa.table({"y_true": [1, 0], "y_pred": pred}) for pred in ([1, 0], [0, 1]))


def write_csv(path, pred=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"y_true,y_pred\n1,{pred}\n")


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
        if pattern.endswith(".parquet"):  # which cannot be told from naming each file
            with pytest.warns(UserWarning, match="work folder are read.*_temporary"):
                assert evaluate(by_a_shell).n_samples == 6
            by_a_shell = [path for path in by_a_shell if "_temporary" not in path.parts]
        for paths in (tmp_path / pattern, by_a_shell):
            assert evaluate(paths).confusion_matrix().tolist() == [[2, 0], [0, 2]]
    assert evaluate(tmp_path / "job/_temporary/*/*").accuracy() == 0
    assert evaluate(tmp_path / "job/_temporary").accuracy() == 0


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
    with pytest.raises(ValueError, match="a Delta table whose log cannot be read"):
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


def test_the_log_of_a_spark_stream_holds_for_text_too(tmp_path):
    write_csv(tmp_path / "a.csv")
    write_csv(tmp_path / "b.csv", pred=0)
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata/0").write_text('v1\n{"path":"file:///moved/a.csv"}')
    assert evaluate(tmp_path) == Accumulator().update([1], [1])


def test_a_log_has_no_say_over_other_files(tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path / "table", WRONG)
    write_csv(tmp_path / "table/notes.csv")
    write(RIGHT, tmp_path / "table/exports/a.parquet")
    write(RIGHT, tmp_path / "other.parquet")
    monkeypatch.chdir(tmp_path / "table")
    for paths in ("../other.parquet", "../*.parquet", "exports", "exports/a.parquet"):
        assert evaluate(paths) == Accumulator().update([1, 0], [1, 0])
    assert evaluate("*.csv") == Accumulator().update([1], [1])
    with pytest.warns(UserWarning, match=r"no part of it.*a\.parquet"):
        assert evaluate(".").accuracy() == 3 / 5


def test_a_table_with_nothing_live_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, WRONG)
    deltalake.DeltaTable(tmp_path).delete()
    with pytest.raises(ValueError, match="is no longer in it"):
        evaluate(list(tmp_path.glob("*")))
    for paths in (tmp_path, tmp_path / "*"):
        with pytest.raises(ValueError, match="No live file is left"):
            evaluate(paths)


def test_a_log_holds_through_links_and_for_each_partition(tmp_path):
    table = tmp_path / "table"
    for rows, days in ((WRONG, [1, 2]), (RIGHT, [1, 1])):
        rows = rows.append_column("day", [days])
        deltalake.write_deltalake(table, rows, partition_by="day", mode="overwrite")
    (tmp_path / "into").symlink_to(table / "day=1")
    (tmp_path / "dead.parquet").symlink_to(next(table.glob("day=2/*")))
    right = Accumulator().update([1, 0], [1, 0])
    assert evaluate(tmp_path / "into") == evaluate(list(table.glob("*"))) == right
    with pytest.raises(ValueError, match="is no longer in it"):
        evaluate(tmp_path / "dead.parquet")
    (table / "day=1").rename(tmp_path / "moved")
    (table / "day=1").symlink_to(tmp_path / "moved")
    assert evaluate(table) == right


def test_a_change_feed_is_not_counted(tmp_path):
    feed = {"delta.enableChangeDataFeed": "true"}
    deltalake.write_deltalake(tmp_path, RIGHT, configuration=feed)
    deltalake.DeltaTable(tmp_path).delete("y_true = 0")
    for paths in (tmp_path, tmp_path / "*", tmp_path / "**/*.parquet"):
        assert evaluate(paths) == Accumulator().update([1], [1])


@pytest.mark.parametrize("name", ["_base", "_metadata"])
def test_an_underscore_alone_does_not_make_bookkeeping(name, tmp_path):
    write_csv(tmp_path / "new/p.csv")
    write_csv(tmp_path / name / "p.csv", pred=0)
    for pattern in ("*", "*/p.csv", "**/*.csv"):
        for paths in (tmp_path / pattern, list(tmp_path.glob(pattern))):
            assert evaluate(paths) == Accumulator().update([1, 1], [1, 0])


def test_what_is_not_data_does_not_stop_a_folder(tmp_path):
    write_csv(tmp_path / "run/p.csv")
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/run.metadata.json").write_text("{}")
    assert evaluate(tmp_path / "*/*.csv").n_samples == 1
    (tmp_path / "run/model.pt").symlink_to("nowhere")
    with pytest.warns(UserWarning, match=r"not read.*model\.pt"):
        assert evaluate(tmp_path / "run").n_samples == 1
