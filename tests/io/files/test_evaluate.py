import json
import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator, evaluate
from streammetrics.io import blocks
from streammetrics.io.files import FileRun
from streammetrics.io.formats import columnar
from tests.kinds import CASES, as_table


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 70)


def write_json(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=30),
    "pq": pq.write_table,
    "feather": lambda table, path: pyarrow.feather.write_feather(table, path, chunksize=70),
    "arrows": write_stream,
    "jsonl": write_json,
    "csv": pyarrow.csv.write_csv,
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(columnar, "PIECE_VALUES", 100)


def writable(case, suffix):
    table, _ = as_table(case.rows(0, 5))
    return suffix != "csv" or not any(pa.types.is_nested(kind) for kind in table.schema.types)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        (name, suffix)
        for name, case in CASES.items()
        for suffix in WRITERS
        if writable(case, suffix)
    ],
)
def test_every_kind_in_every_format_equals_one_pass(name, suffix, tmp_path):
    case = CASES[name]
    rows = case.rows(0, 300).without_blanks()
    table, columns = as_table(rows)
    for number, part in enumerate((table[:200], table[:0], table[200:])):
        WRITERS[suffix](part, tmp_path / f"{number}.{suffix}")
    assert evaluate(tmp_path, **columns, into=case.empty()) == rows.into(case.empty())


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_run_resumes_from_any_piece(suffix, tmp_path, monkeypatch):
    rows = CASES["weighted"].rows(0, 600)
    table, columns = as_table(rows)
    paths = [tmp_path / f"{number}.{suffix}" for number in (0, 1)]
    WRITERS[suffix](table[:400], paths[0])
    WRITERS[suffix](table[400:], paths[1])
    count, stops = FileRun._count, 0

    def count_and_interrupt(*arguments):
        os.kill(os.getpid(), 2)
        return count(*arguments)

    monkeypatch.setattr(FileRun, "_count", count_and_interrupt)
    while True:
        try:
            counts = evaluate(paths, **columns, checkpoint=tmp_path / "run.state")
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops > 3
    assert counts == rows.into(Accumulator())


def test_a_checkpoint_refuses_other_files_and_options(tmp_path):
    path, checkpoint = tmp_path / "a.csv", tmp_path / "run.state"
    path.write_text("y_true,y_pred\n1,0\n1,1\n")
    assert evaluate(path, checkpoint=checkpoint) == evaluate(path, checkpoint=checkpoint)
    for what, options in [
        ("columns", {"y_pred": "y_true"}),
        ("options", {"text_labels": True}),
        ("options", {"into": Accumulator(missing="skip")}),
    ]:
        with pytest.raises(ValueError, match=f"the {what} changed"):
            evaluate(path, checkpoint=checkpoint, **options)
    path.write_text("y_true,y_pred\n1,1\n0,0\n")
    with pytest.raises(ValueError, match="the files changed"):
        evaluate(path, checkpoint=checkpoint)
    Accumulator().save(checkpoint)
    with pytest.raises(ValueError, match="not a checkpoint"):
        evaluate(path, checkpoint=checkpoint)


def test_folder_names_are_columns_and_markers_are_passed_over(tmp_path):
    table = pa.table(
        {"y_true": [1, 1, 0], "y_pred": [1, 0, 0], "shop": ["a/b", "a/b", "c"], "day": [7, 8, 8]}
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["shop", "day"])
    (tmp_path / "_SUCCESS").write_text("done")
    for key in ("shop", "day"):
        expected = Accumulator().update(table["y_true"], table["y_pred"], group=table[key])
        assert (
            evaluate(tmp_path, group=key)
            == evaluate(f"{tmp_path}/**/*.parquet", group=key)
            == expected
        )
    (tmp_path / "notes.txt").write_text("to do")
    with pytest.warns(UserWarning, match=r"notes\.txt"):
        assert evaluate(tmp_path).n_samples == 3


@pytest.mark.parametrize("suffix", WRITERS)
def test_folders_may_give_every_column(suffix, tmp_path):
    for pred, n_rows in (("a", 3), ("b", 1)):
        (folder := tmp_path / f"y_true=a/y_pred={pred}").mkdir(parents=True)
        WRITERS[suffix](pa.table({"id": range(n_rows)}), folder / f"0.{suffix}")
    counts = evaluate(tmp_path, into=Accumulator(missing="skip"))
    assert counts.confusion_matrix().tolist() == [[3, 1], [0, 0]]


def test_formats_mix_and_typed_text_stays_text(tmp_path):
    pq.write_table(pa.table({"y_true": [1], "y_pred": [2.0]}), tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text("y_true,y_pred\n2,2\n")
    assert evaluate(tmp_path) == Accumulator().update([1, 2], [2, 2])
    pq.write_table(pa.table({"y_true": ["1", "1"], "y_pred": ["1", "2 "]}), tmp_path / "c.parquet")
    assert evaluate(tmp_path / "c.parquet").labels == ["1", "2 "]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_lists_give_the_multilabel_kind(suffix, tmp_path):
    true, pred = [[], [1, 2], [3]], [[], [2], [1, 3]]
    WRITERS[suffix](pa.table({"y_true": true, "y_pred": pred}), tmp_path / f"a.{suffix}")
    assert evaluate(tmp_path) == MultilabelAccumulator().update(true, pred)


def test_into_is_added_to_and_returned(tmp_path):
    (tmp_path / "a.csv").write_text("y_true,y_pred\n1,0\n")
    into = Accumulator().update([1, 0], [1, 0])
    assert evaluate(tmp_path, into=into) is into
    assert into.accuracy() == 2 / 3


def test_a_bad_parquet_row_is_named(tmp_path):
    pq.write_table(
        pa.table({"y_true": [1] * 500, "y_pred": [1] * 499 + [None]}), tmp_path / "a.parquet"
    )
    with pytest.raises(ValueError, match=r"a\.parquet, row 500: Column 'y_pred' has a missing"):
        evaluate(tmp_path)
    (tmp_path / "a.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"a\.parquet: "):
        evaluate(tmp_path)


def test_a_file_is_never_counted_twice(tmp_path):
    (tmp_path / "a.csv").write_text("y_true,y_pred\n1,0\n")
    with pytest.raises(ValueError, match="given twice"):
        evaluate([tmp_path / "a.csv", tmp_path])
    (tmp_path / "b.csv").symlink_to("a.csv")
    with pytest.raises(ValueError, match=r"same file as .*a\.csv"):
        evaluate(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"\*\.tsv"):
        evaluate(tmp_path / "*.tsv")


def test_published_figures_come_out_of_the_files(published):
    path, classes = published / "yardstick_hpc_cv.csv", ["VF", "F", "M", "L"]
    assert np.round(evaluate(path, sample_weight="weight").f1("macro"), 8) == 0.57091559
    scores = evaluate(path, y_pred=[f"score_{c}" for c in classes], into=ScoreAccumulator(classes))
    assert np.round(scores.roc_auc(), 8) == 0.86926363


def test_the_texts_that_the_docstring_shares_with_flags_name_no_flag():
    assert "cp1252" in evaluate.__doc__  # from the help of --encoding
    assert not re.search(r"--[a-z]", evaluate.__doc__)
