"""A frame or a query gives the result and the advice of the same rows in a Parquet file."""

import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator, evaluate
from streammetrics.core.recorder import Recorder
from streammetrics.io.dialect import Dialect
from streammetrics.io.run import PipelineRun
from streammetrics.io.spec import ColumnSpec
from streammetrics.io.tables import process_table


@pytest.fixture
def both(source, tmp_path):
    """The same rows as a Parquet file, and as another sort of source."""

    def make(rows):
        pq.write_table(pa.table(rows), path := tmp_path / "rows.parquet")
        return path, source(rows)

    return make


def test_labels_that_differ_only_in_case_can_be_joined(both):
    rows = {"y_true": ["cat", "dog", "dog"], "y_pred": ["Cat", "dog", "dog"], "k": [*"xXy"]}
    for table in both(rows):
        found = evaluate(table, ignore_case=True, where={"k": "x"})
        assert found == Accumulator().update(["cat", "dog"], ["cat", "dog"])


def test_declared_labels_set_the_type_of_both_columns(both):
    for labels in ([0, 1], ["0", "1"]):
        expected = Accumulator(labels).update(labels, labels[1:] * 2)
        for table in both({"y_true": [0, 1], "y_pred": ["1", "1"]}):
            assert evaluate(table, into=Accumulator(labels)) == expected


def test_numbers_may_be_stored_as_text(both):
    rows = {"y_true": [0, 1, 1], "y_pred": ["0.25", "0.5", "n/a"], "w": ["1", "2.5", "1"]}
    blank = ScoreAccumulator(missing="skip")
    expected = blank.empty().update([0, 1, 1], [0.25, 0.5, None], sample_weight=[1, 2.5, 1])
    for table in both(rows):
        assert evaluate(table, sample_weight="w", into=blank.empty()) == expected


def test_an_empty_column_of_groups_gets_a_warning(both):
    for table in both({"y_true": [1], "y_pred": [1], "g": pa.array([None], pa.string())}):
        with pytest.warns(UserWarning, match="the column 'g' is empty"):
            evaluate(table, group="g")


def test_lists_are_sets_unless_they_look_like_tags(both):
    sets = {"y_true": [["a", "b"], ["c"]], "y_pred": [["a"], ["a"]]}
    for table in both(sets):
        assert evaluate(table) == MultilabelAccumulator().update(**sets)
    for table in both({"y_true": [["B-X", "O"]] * 2, "y_pred": [["O", "B-X"]] * 2}):
        with pytest.raises(ValueError, match="look like sequences of tags"):
            evaluate(table)


@pytest.mark.parametrize("into", [Accumulator(), ScoreAccumulator()], ids=["labels", "scores"])
def test_a_refusal_leaves_no_result_open_on_the_connection(into):
    connection = duckdb.connect()
    rows = connection.sql("SELECT 1 y_true, 1 y_pred, 'heavy' w FROM range(3)")
    for columns in ({"sample_weight": "w"}, {"count": "w"}):
        with pytest.raises(ValueError, match="the value 'heavy'") as refusal:
            evaluate(rows, into=into, **columns)
        connection.register("other", pa.table({"x": [1]}))
        assert refusal.traceback  # which is still alive, as in a notebook


def test_a_later_frame_decides_whether_lists_are_indicators():
    rows = [[[0, 1]], [[1, 1]]]
    frames = [{"y_true": part, "y_pred": part} for part in rows]
    matrix = np.concatenate(rows)
    assert evaluate(frames) == MultilabelAccumulator().update(matrix, matrix)


def test_a_bad_row_of_a_filtered_frame_keeps_its_number():
    frames = [
        {"y_true": [1, None, None], "y_pred": [1] * 3, "k": [*keys]} for keys in ("abb", "aba")
    ]
    with pytest.raises(ValueError, match="y_true has a missing value at row 5"):
        evaluate(frames, where={"k": "a"})


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pa.table])
def test_frames_are_read_in_place(make, monkeypatch):
    arrays = {"y_true": np.arange(9) % 2, "y_pred": np.arange(9) % 2, "w": np.ones(9)}
    frame, batches, feed = make(arrays), [], Recorder.feed
    monkeypatch.setattr(Recorder, "feed", lambda *given: batches.append(given[1]) or feed(*given))
    evaluate(frame, sample_weight="w", into=Accumulator([0, 1]))
    (batch,) = batches
    for name, column in zip(arrays, batch.given(), strict=True):
        assert np.shares_memory(column.in_numpy().values, np.asarray(frame[name]))


def test_a_run_goes_to_a_worker_without_the_earlier_counts():
    target = Accumulator().update(["a"], ["b"])
    spec = ColumnSpec.of(target._sink.kind, "t", "p", where={"k": 1})
    run = pickle.loads(pickle.dumps(PipelineRun(spec, target, None, Dialect())))
    run.count([process_table({"t": [*"ab"], "p": [*"ab"], "k": [1, 2]}, run.pipeline)])
    assert run.empty().merge(run, run).finish() == Accumulator().update([*"aa"], [*"aa"])


def test_watch_filters_events_as_report_filters_their_file(run, tmp_path):
    values = [1, " 1.0 ", "1", "01", 2, None]
    lines = (json.dumps({"y_true": "a", "y_pred": "a", "k": value}) + "\n" for value in values)
    (tmp_path / "a.jsonl").write_text("".join(lines))
    last = run("watch a.jsonl --no-follow --where k=1").out.splitlines()[-1]
    assert json.loads(last)["n_events"] == evaluate("a.jsonl", where={"k": 1}).n_samples == 3
