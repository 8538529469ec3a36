"""Files to raw tables, and streams of those to counts: the two ends of a join."""

import json

import pyarrow as pa
import pytest

from streammetrics import Accumulator, SpanAccumulator, evaluate
from streammetrics.io import blocks
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources
from streammetrics.io.files import FileRun
from streammetrics.io.raw import raw_tables
from streammetrics.io.sources import BatchStream
from streammetrics.io.spec import ColumnSpec
from tests.io.files.test_evaluate import WRITERS, writable
from tests.kinds import CASES, as_table


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300)


def ends(path, into, y_true="y_true", y_pred="y_pred", sample_weight=None, others=(), **more):
    kind = into._sink.kind
    selection = ColumnSpec.of(kind, y_true, y_pred, sample_weight, **more)
    parts = list(raw_tables(find_sources(path), selection, kind, Dialect(), others))
    tables = [part.table for part in parts]
    stream = BatchStream(
        "the join", batches=tables, is_text=parts[0].is_text, delimiter=parts[0].delimiter
    )
    return pa.concat_tables(tables), FileRun([stream], selection, into)


@pytest.mark.parametrize("name", CASES)
def test_raw_tables_count_as_their_files_do(name, tmp_path):
    case = CASES[name]
    rows = case.rows(0, 30).without_blanks()
    table, columns = as_table(rows)
    for suffix in ("csv", "jsonl", "parquet"):
        if writable(case, suffix):
            WRITERS[suffix](table, path := tmp_path / f"a.{suffix}")
            assert ends(path, case.empty(), **columns)[1].counts() == rows.into(case.empty())


def test_json_has_one_schema_whatever_its_first_lines_hold(tmp_path):
    events = [{"id": 2**60 + 1, "y_true": []}] * 30
    events += [{"id": "007", "y_true": [1], "y_pred": [True]}, {"id": 1.0, "y_true": [2]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, events)))
    table, _ = ends(tmp_path, Accumulator(), others=["id"], where={"id": "007"})
    assert table[-3:].to_pydict() == {
        "y_true": [[], [1], [2]],
        "y_pred": [None, [True], None],
        "id": [str(2**60 + 1), "007", "1"],
    }


def test_text_keeps_its_refusals_on_the_way(tmp_path):
    (path := tmp_path / "a.csv").write_text("cat,dog\ncat,dog\ndog,cat\n")
    with pytest.raises(ValueError, match=r"a\.csv, line \d: .*header"):
        ends(path, Accumulator(), "1", "2")
    path.write_text("y_true;y_pred;w\n1;1;2\n1;0;1.234\n")
    with pytest.raises(ValueError, match=r"the join, row 2: Column 'w' .* thousands"):
        ends(path, Accumulator(), sample_weight="w")[1].counts()
    path.write_text("a B-X B-X\nb I-X O\n\nc O O\n")
    _, run = ends(path, SpanAccumulator())
    assert run.counts() == evaluate(path, into=SpanAccumulator())
    run.checkpoint = tmp_path / "state"
    with pytest.raises(ValueError, match="the join cannot be read again"):
        run.counts()
