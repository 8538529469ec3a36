"""Counting only the rows whose columns hold given values."""

import json
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, MultilabelAccumulator, SpanAccumulator
from streammetrics.io import blocks
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources
from streammetrics.io.files import FileRun
from streammetrics.io.spec import ColumnSpec

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=50),
    "arrow": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
}


def run_of(path, where, into=None, weight=None, checkpoint=None, **dialect):
    into = Accumulator() if into is None else into
    selection = ColumnSpec.of(into._sink.kind, "y_true", "y_pred", weight, where=where)
    sources = find_sources(path)
    return FileRun(sources, selection, into, dialect=Dialect(**dialect), checkpoint=checkpoint)


@pytest.fixture
def frame(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    choice = np.random.default_rng(0).choice
    values = {"y_true": [*"abc"], "y_pred": [*"abc"], "split": ["test", "train", None]}
    values |= {"fold": [1, 2, 3], "ok": [True, False], "rate": [0.5, 0.25]}
    frame = pd.DataFrame({name: choice(some, 300) for name, some in values.items()})
    frame.loc[frame["split"] == "train", "y_pred"] = "only in training"
    return frame


@pytest.mark.parametrize("suffix", WRITERS)
def test_where_keeps_the_rows_that_pandas_keeps(suffix, frame, tmp_path):
    WRITERS[suffix](frame, path := tmp_path / f"a.{suffix}")
    for where, query in [
        ({"split": "test"}, "split == 'test'"),
        ({"split": None, "fold": ["1", 3.0]}, "split.isna() and fold != 2"),
        ({"ok": "true", "rate": 0.5}, "ok and rate == 0.5"),
        ({"ok": False, "rate": "0.25", "y_true": "a"}, "not ok and rate < 0.5 and y_true == 'a'"),
    ]:
        run, kept = run_of(path, where), frame.query(query)
        assert run.counts() == Accumulator().update(kept["y_true"], kept["y_pred"])
        assert run.n_filtered == len(frame) - len(kept)
    with pytest.warns(
        UserWarning, match=r"none of the 300 rows 'split' is 'Test'.*such as.*'test'"
    ):
        assert run_of(path, {"split": "Test"}).counts().n_samples == 0
    n_tests = (frame["split"] == "test").sum()
    assert run_of(path, {"split": "Test"}, ignore_case=True).counts().n_samples == n_tests


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [
        (1, [0, 1]),
        ("1.0", [0, 1]),
        (True, [2, 3]),
        ("007", [4]),
        (7, [5]),
        (None, [6]),
        ("1.1", [7]),
    ],
)
def test_cells_match_in_the_spellings_that_labels_join(wanted, rows, tmp_path):
    cells = ["1", " 1.0 ", "TRUE", "true", "007", "7", " ", "1.1", "1.10"]
    lines = "".join(f"{row},{row},{cell}\n" for row, cell in enumerate(cells))
    (tmp_path / "a.csv").write_text("y_true,y_pred,k\n" + lines)
    assert run_of(tmp_path, {"k": wanted}).counts().labels == rows


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_value_that_only_looks_like_the_wanted_one_gets_a_warning(suffix, tmp_path):
    frame = pd.DataFrame({"y_true": 1, "y_pred": 1, "split": ["test", "Test."]})
    WRITERS[suffix](frame, path := tmp_path / f"a.{suffix}")
    with pytest.warns(UserWarning, match=r"'split' is 'Test\.' are left out"):
        assert run_of(path, {"split": "test"}).counts().n_samples == 1


def test_only_kept_rows_can_be_at_fault_and_their_lines_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("y_true,y_pred,w,k\n1,,x,a\n\n1,1,2,b\n0.5,1,-1,a\n1,1,?,c\n")
    assert run_of(tmp_path, {"k": "b"}, weight="w").counts().labels == [1]
    with pytest.raises(ValueError, match=r"line 6: Column 'w' has the value '\?'"):
        run_of(tmp_path, {"k": ["b", "c"]}, weight="w").counts()
    events = [([1], [], 1), ("x", {}, "a"), ([2, 3], [2], 1.0)]
    lines = [json.dumps(dict(zip(["y_true", "y_pred", "k"], e, strict=True))) for e in events]
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    expected = MultilabelAccumulator().update([{1}, {2, 3}], [set(), {2}])
    assert run_of(path, {"k": 1}, MultilabelAccumulator()).counts() == expected
    with pytest.raises(ValueError, match=r"'y_true' has \[1\], where one value is needed"):
        run_of(path, {"y_true": 1}).counts()


def test_folders_are_matched_like_cells_and_may_hold_every_column(frame, tmp_path):
    frame = frame[frame["split"] != "train"]
    pq.write_to_dataset(pa.table(frame), tmp_path, ["ok", "split", "y_true", "y_pred"])
    kept = frame.query("ok and split.isna()")
    expected = Accumulator().update(kept["y_true"], kept["y_pred"])
    assert run_of(tmp_path, {"ok": True, "split": None}).counts() == expected


def test_whole_sequences_are_kept(tmp_path):
    (tmp_path / "a.tsv").write_text("k\ty_true\ty_pred\na\tB-X\tO\n\nb\tB-Y\tB-Y\nb\tO\tO\n")
    expected = SpanAccumulator().update([["B-Y", "O"]], [["B-Y", "O"]])
    assert run_of(tmp_path, {"k": "b"}, SpanAccumulator()).counts() == expected


def test_the_number_left_out_survives_a_checkpoint(frame, tmp_path):
    frame.to_csv(path := tmp_path / "a.csv")
    first, second = (run_of(path, {"fold": 2}, checkpoint=tmp_path / "state") for _ in range(2))
    first.progress = lambda _, rows: rows > 30 and os.kill(os.getpid(), 2)
    with pytest.raises(KeyboardInterrupt):
        first.counts()
    assert second.counts().n_samples == 300 - second.n_filtered == (frame["fold"] == 2).sum()
    with pytest.raises(ValueError, match="the columns changed"):
        run_of(path, {"fold": 1}, checkpoint=tmp_path / "state").counts()
