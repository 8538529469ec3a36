"""Iceberg tables that pyiceberg wrote, against what it reads."""

import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import StringType

from streammetrics import Accumulator, evaluate

ROWS = pa.table(
    {
        "id": [1, 2, 3, 4],
        "y_true": [1, 0, 1, 0],
        "y_pred": [0, 1, 0, 1],
        "y_pred_v2": [1, 0, 1, 1],
        "shop": ["1", "1", "50%25", None],
    }
)
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:streammetrics", "ignore:Delete operation"
)


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("tests", uri=f"sqlite:///{tmp_path}/catalog.db") as opened:
        opened.create_namespace("ml")
        yield opened


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def table(catalog, folder):
    created = catalog.create_table("ml.t", ROWS.schema, location=folder.as_uri())
    created.append(ROWS)
    return created


def replace_the_model(table):
    with table.update_schema() as schema:
        schema.rename_column("y_pred", "old")
    with table.update_schema() as schema:
        schema.rename_column("y_pred_v2", "y_pred")


def by_the_library(table, group=None):
    rows = table.scan().to_arrow()
    return Accumulator().update(rows["y_true"], rows["y_pred"], group=group and rows[group])


def test_a_renamed_column_is_read_under_its_new_name(table, folder):
    first = table.metadata_location
    replace_the_model(table)
    named = list(folder.glob("data/*.parquet"))
    for paths in (folder, folder / "data", folder / "**/*.parquet", named, table.metadata_location):
        assert evaluate(paths) == by_the_library(table)
    assert evaluate(folder).accuracy() == evaluate(folder, 2, 4).accuracy() == 0.75
    assert evaluate(folder, truth=ROWS, id="id").accuracy() == 0.75
    assert evaluate(first).accuracy() == 0
    with pytest.raises(ValueError, match=r"There is no column 'y_pred_v2'\. The columns are"):
        evaluate(folder, y_pred="y_pred_v2")


def test_deleted_rows_partitions_and_a_column_that_was_made_anew(table, folder):
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(ROWS)
    table.delete("id == 2")
    assert evaluate(folder, group="shop") == by_the_library(table, "shop")
    assert [*evaluate(folder, group="shop").groups] == ["1", "50%25"]
    with table.update_schema() as schema:
        schema.delete_column("id")
    with table.update_schema() as schema:
        schema.add_column("id", StringType())
    assert evaluate(folder, where={"id": None}).n_samples == 6
    with pytest.raises(ValueError, match="is no longer in it"):
        evaluate(list(folder.rglob("*.parquet")))


def test_a_copy_is_read_where_it_lies(table, folder, tmp_path):
    table.append(ROWS)
    expected, copy = by_the_library(table), folder.rename(tmp_path / "50%25")
    assert evaluate(copy) == expected
    next(copy.glob("data/*")).unlink()
    with pytest.raises(ValueError, match="is missing"):
        evaluate(copy)


def test_a_checkpoint_resumes_until_a_column_is_renamed(table, folder, tmp_path):
    for _ in range(2):
        assert evaluate(folder, checkpoint=tmp_path / "state") == by_the_library(table)
    replace_the_model(table)
    with pytest.raises(ValueError, match="the files changed"):
        evaluate(folder, checkpoint=tmp_path / "state")


def test_a_table_that_was_made_anew_needs_its_metadata_file(catalog, table, folder):
    replace_the_model(table)
    catalog.drop_table("ml.t")
    table = catalog.create_table("ml.t", ROWS.schema, location=folder.as_uri())
    table.append(ROWS[:3])
    with pytest.raises(ValueError, match="Give the path of its current metadata file"):
        evaluate(folder)
    assert evaluate(table.metadata_location) == by_the_library(table)


def test_files_outside_the_folder_are_not_passed_over(table, folder, tmp_path):
    pq.write_table(ROWS, tmp_path / "more.parquet")
    table.add_files([str(tmp_path / "more.parquet")])
    with pytest.raises(ValueError, match=r"more\.parquet lies outside the table's folder"):
        evaluate(folder)
    assert evaluate(table.scan().to_arrow_batch_reader()).n_samples == 8


def test_without_the_library_its_extra_is_named(table, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiceberg.io.pyarrow", None)
    with pytest.raises(ImportError, match=r"an Iceberg table.*pip install '\.\[iceberg\]'"):
        evaluate(folder)


@pytest.mark.full
def test_a_table_on_s3(table, folder, s3):
    replace_the_model(table)
    table.delete("id == 2")
    expected, name = by_the_library(table), table.metadata_location.rpartition("/")[2]
    s3.store.put(f"{folder}/", f"{s3.url}/t", recursive=True, batch_size=1)
    shutil.rmtree(folder)
    for path in ("t", f"t/metadata/{name}"):
        assert evaluate(f"{s3.url}/{path}") == expected
