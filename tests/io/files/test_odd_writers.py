"""JSON arrays, and Parquet with a wrong footer."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate
from streammetrics.io import blocks, checkpoint
from streammetrics.io.files import FileRun

TRUE, PRED = ["é]", "},{", 'a"\nb'] * 20, ["é]", "},{", "é]"] * 20
ROWS = [{"y_true": t, "out": [{"label": p}]} for t, p in zip(TRUE, PRED, strict=True)]
EXPECTED = Accumulator().update(TRUE, PRED)


@pytest.fixture(params=[7, 1 << 22], ids=["small blocks", "one block"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(blocks, "_HEAD_BYTES", 1)

    def read_bytes(data, name="a.json", **options):
        (tmp_path / name).write_bytes(data)
        return evaluate(tmp_path / name, y_pred="out.0.label", **options)

    return read_bytes


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects_is_read_as_its_rows(read, indent):
    text = json.dumps(ROWS, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    assert read(text.encode()) == read(text.encode("utf-8-sig"), "a") == EXPECTED
    assert read(gzip.compress(text.encode()), "a.json.gz") == EXPECTED
    assert read(text.encode("utf-16"), encoding="utf-16") == EXPECTED
    assert read(f"[]\n{text}\n[ ]{text} []\n".encode()) == EXPECTED + EXPECTED
    assert read(b" [\n]\n") == Accumulator()


def test_an_array_that_is_cut_off_anywhere_is_refused(read):
    data = json.dumps(ROWS[:2]).encode()
    for size in range(1, len(data)):
        with pytest.raises(ValueError, match="the array is cut off"):
            read(data[:size])


def test_a_bad_item_is_named(read):
    with pytest.raises(ValueError, match="Item 61 of this JSON array is no whole JSON object"):
        read(json.dumps([*ROWS, 7, *ROWS]).encode())
    with pytest.raises(ValueError, match=r"a\.json, row 61: Column 'y_true' has a missing value"):
        read(json.dumps([*ROWS, ROWS[0] | {"y_true": None}], indent=1).encode())


def test_a_run_over_an_array_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(checkpoint.Saver, "save_if_due", checkpoint.Saver.save)
    (path := tmp_path / "a.json").write_text(json.dumps(ROWS))
    state, count = tmp_path / "state", FileRun._count

    def count_some(self, chunk, *arguments):
        if chunk.start > 20:
            raise MemoryError
        return count(self, chunk, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(FileRun, "_count", count_some)
        with pytest.raises(MemoryError):
            evaluate(path, y_pred="out.0.label", checkpoint=state)
    assert 0 < checkpoint.load(state).counts.n_samples < len(ROWS)
    assert evaluate(path, y_pred="out.0.label", checkpoint=state) == EXPECTED


def test_parquet_has_the_rows_of_its_row_groups_whatever_its_footer_says(tmp_path):
    rows, path = pa.table({"y_true": TRUE, "y_pred": PRED, "id": range(60)}), tmp_path / "a.parquet"
    pq.write_table(rows, path, row_group_size=30)
    # In Thrift: the number of rows, 60, and then a list of two row groups.
    path.write_bytes(path.read_bytes().replace(b"\x16\x78\x19\x2c", b"\x16\x00\x19\x2c"))
    assert pq.read_metadata(path).num_rows == 0
    assert evaluate(path) == EXPECTED
    assert evaluate(path, truth=rows, id="id") == evaluate(rows, truth=path, id="id") == EXPECTED
