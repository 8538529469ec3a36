"""Delta tables, against what their own library reads."""

import json
import uuid

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate

ROWS = pa.table({"y_true": [1, 0, 1], "y_pred": [1, 0, 0], "shop": ["a/b %41=é", "c", None]})


def by_the_library(path, group):
    rows = pa.table(deltalake.DeltaTable(path).scan())
    return Accumulator().update(rows["y_true"], rows["y_pred"], group=rows[group])


def commit(path, *actions):
    """What Spark writes, and the library does not."""
    log = path / "_delta_log"
    number = len(list(log.glob("*.json")))
    (log / f"{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


def added(path, name, **more):
    (path / name).parent.mkdir(exist_ok=True)
    pq.write_table(ROWS.drop_columns("shop"), path / name)
    entry = {"path": name, "size": (path / name).stat().st_size, "partitionValues": {}}
    return {"add": entry | {"modificationTime": 1, "dataChange": True} | more}


def test_a_log_that_starts_at_a_checkpoint_with_partitions_and_a_later_column(tmp_path):
    for mode in ("append", "overwrite", "append"):
        deltalake.write_deltalake(tmp_path, ROWS, partition_by="shop", mode=mode)
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    for number in (0, 1):
        (tmp_path / f"_delta_log/{number:020}.json").unlink()
    wider = ROWS.append_column("model", [[*"xyx"]]).append_column("out", [[{"m": "x"}] * 3])
    deltalake.write_deltalake(tmp_path, wider, mode="append", schema_mode="merge")
    deltalake.DeltaTable(tmp_path).delete("shop = 'c'")
    for group in ("shop", "model"):
        assert evaluate(tmp_path, group=group) == by_the_library(tmp_path, group)
    assert evaluate(tmp_path, group="out.m").groups["x"].n_samples == 2


@pytest.mark.parametrize("folders", [("shop=x", "shop=y"), ("Ab", "9z")])
def test_files_of_one_name_in_any_folders_are_told_apart(folders, tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS, partition_by="shop")
    name = f"part-00000-{uuid.uuid4()}.c000.snappy.parquet"
    names = {shop: f"{folder}/{name}" for shop, folder in zip("xy", folders, strict=True)}
    commit(tmp_path, *(added(tmp_path, names[s], partitionValues={"shop": s}) for s in names))
    commit(tmp_path, {"remove": {"path": names["x"], "dataChange": True}})
    assert evaluate(tmp_path, group="shop") == by_the_library(tmp_path, "shop")


def test_deletion_vectors_are_refused_once_there_is_one(tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS, configuration={"delta.enableDeletionVectors": "true"})
    assert evaluate(tmp_path).n_samples == 3
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4}
    vector |= {"sizeInBytes": 40, "cardinality": 1}
    commit(tmp_path, added(tmp_path, "b.parquet", deletionVector=vector))
    for paths in (tmp_path, tmp_path / "*.parquet", tmp_path / "b.parquet"):
        with pytest.raises(ValueError, match="a Delta table with deletion vectors"):
            evaluate(paths)


def test_column_mapping_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(ValueError, match="a Delta table with column mapping"):
        evaluate(tmp_path)


@pytest.mark.parametrize(
    "values",
    [["1", "2", "1"], ["true", "false", None], ["50%", "50%25", " "], [1, 2, None], [True] * 3],
)
def test_a_partition_has_the_type_that_the_table_gives_it(tmp_path, values):
    rows = ROWS.set_column(2, "shop", [values]).append_column("id", [[1, 2, 3]])
    deltalake.write_deltalake(tmp_path, rows, partition_by="shop")
    expected = by_the_library(tmp_path, "shop")
    for found in (
        evaluate(tmp_path, group="shop"),
        evaluate(tmp_path, group="shop", truth=rows, id="id"),
    ):
        assert found == expected
        assert [*map(repr, found.groups)] == [*map(repr, expected.groups)]
    assert evaluate(tmp_path, where={"shop": values[0]}).n_samples == values.count(values[0])


def test_partitions_may_give_every_column(tmp_path):
    rows = pa.table({"y_true": [*"112"], "y_pred": [*"122"], "n": [1, 2, 3]})
    deltalake.write_deltalake(tmp_path, rows, partition_by=["y_true", "y_pred"])
    assert evaluate(tmp_path) == Accumulator().update([*"112"], [*"122"])


def test_a_table_may_lie_in_a_folder_with_a_percent_sign(tmp_path):
    deltalake.write_deltalake(tmp_path / "50%", ROWS[:1])  # which the library would open instead
    deltalake.write_deltalake(tmp_path / "new", ROWS, partition_by="shop")
    expected = by_the_library(tmp_path / "new", "shop")
    (tmp_path / "new").rename(tmp_path / "50%25")
    assert evaluate(tmp_path / "50%25", group="shop") == expected
