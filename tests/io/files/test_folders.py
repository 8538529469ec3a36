"""Folders as people, Spark and Delta leave them."""

import gzip
import lzma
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
            with pytest.raises(ValueError, match=r"_temporary.* lies in a writer's work folder"):
                evaluate(by_a_shell)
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


def test_a_file_of_a_hudi_table_is_refused_even_by_name(tmp_path):
    write(RIGHT, tmp_path / "a.parquet")
    write_csv(tmp_path / ".hoodie/1.commit")
    for paths in (tmp_path, tmp_path / "a.parquet"):
        with pytest.raises(ValueError, match="a Hudi table whose files may hold deleted rows"):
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
    with pytest.raises(ValueError, match=r"a\.parquet is no part of it\. Move that file"):
        evaluate(".")
    for name in ("exports", "notes.csv"):
        shutil.move(name, tmp_path)
    assert evaluate([".", "../exports", "../notes.csv"]).accuracy() == 3 / 5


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


TEXT = b"y_true,y_pred\n1,0\n0,0\n"


@pytest.mark.parametrize("codec", ["bz2", "lz4"])
def test_each_part_of_a_compressed_file_is_read(tmp_path, codec):
    write_csv(tmp_path / "a.csv")
    with pa.output_stream(path := tmp_path / f"b.csv.{codec}", compression=codec) as file:
        file.write(TEXT)
    path.write_bytes(packed := path.read_bytes() * 2)  # as parallel compressors write
    assert evaluate(tmp_path).confusion_matrix().tolist() == [[2, 0], [2, 1]]
    path.write_bytes(packed[:-9])
    with pytest.raises(ValueError, match=rf"b\.csv\.{codec}: "):
        evaluate(tmp_path)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("b.csv.xz", lzma.compress(TEXT)),
        ("b.CSV.zip", b"PK\x03\x04"),
        ("part-00001.deflate", b"x"),
        ("b.avro", b"Obj\x01"),
        ("b.txt", TEXT),
        ("a.csv.1.gz", gzip.compress(TEXT)),
        ("b.csv._COPYING_", TEXT[:17]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rows_in_a_file_of_another_type_are_not_passed_over(tmp_path, name, data):
    write_csv(tmp_path / "a.csv")
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name} seems to hold rows"):
        evaluate(tmp_path)
    assert evaluate(tmp_path / "*.csv").n_samples == 1


def test_a_rotated_log_counts_once_it_has_the_suffix_of_the_others(tmp_path):
    for n, name in enumerate(("e.jsonl", "e.jsonl.1")):
        (tmp_path / name).write_text(f'{{"y_true": {n}, "y_pred": {n}}}')
    with pytest.raises(ValueError, match="Give it the suffix of the other files"):
        evaluate(tmp_path)
    (tmp_path / "e.jsonl.1").rename(tmp_path / "e.1.jsonl")
    assert evaluate(tmp_path).n_samples == 2


def test_notes_checksums_backups_and_states_are_no_rows(tmp_path):
    write_csv(tmp_path / "a.csv")
    others = {"a.csv.md5": b"0f3", "a.csv.bak": TEXT, "notes.txt": b"y_true is", "code.zip": b"PK"}
    for name, data in (others | {"a.state": Accumulator().to_bytes(), "a.log": b""}).items():
        (tmp_path / name).write_bytes(data)
    with pytest.warns(UserWarning, match="these are not read"):
        assert evaluate(tmp_path).n_samples == 1


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_a_file_beside_its_compressed_or_converted_copy_is_refused(tmp_path, name):
    (tmp_path / "a.csv").write_bytes(TEXT)
    if name.endswith("gz"):
        (tmp_path / name).write_bytes(gzip.compress(TEXT))
    else:
        write(RIGHT, tmp_path / name)
    for paths in (tmp_path, tmp_path / "a.*", sorted(tmp_path.iterdir())):
        with pytest.raises(ValueError, match=f"a.csv and .*{name} differ only in their suffixes"):
            evaluate(paths)
    (tmp_path / name).rename(tmp_path / name.replace("a.", "a.2.", 1))
    assert evaluate(tmp_path).n_samples == 4
