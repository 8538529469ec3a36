"""Columns that are paths into records and lists."""

import json
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, ScoreAccumulator, evaluate
from streammetrics.io.formats import json_lines

ROWS = [
    {"gold": "a", "out": {"label": "a", "p": [0.9, 0.1], "w": 2}, "choices": [{"label": "b"}]},
    {"gold": "b", "out": None, "choices": []},
    {"gold": "b", "out": {"label": "b", "p": [0.2, 0.8], "w": 1}, "choices": None},
    {"gold": "a", "out": {"label": None, "p": None, "w": 3}, "choices": [None, {"label": "a"}]},
] * 5


def write_json(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


WRITERS = {
    "jsonl": write_json,
    "parquet": lambda rows, path: pq.write_table(pa.Table.from_pylist(rows), path, 3),
    "pq": lambda rows, path: pl.DataFrame(rows).write_parquet(path),
    "arrow": lambda rows, path: pl.DataFrame(rows).write_ipc(path),
    "arrows": lambda rows, path: pl.DataFrame(rows).write_ipc_stream(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_path_serves_every_role_and_a_missing_step_is_a_missing_value(suffix, tmp_path):
    WRITERS[suffix](ROWS, path := tmp_path / f"a.{suffix}")
    true = [*"abba"] * 5

    def skipping(kind=Accumulator, **options):
        return kind(missing="skip", **options)

    found = evaluate(
        path, "gold", "Out.label", sample_weight="out.w", group="choices.0.label", into=skipping()
    )
    pred, weights, groups = ["a", None, "b", None], [2, None, 1, 3], ["b", None, None, None]
    assert found == skipping().update(true, pred * 5, sample_weight=weights * 5, group=groups * 5)
    found = evaluate(path, "gold", "choices.1.label", into=skipping())
    assert found == skipping().update(true, [None, None, None, "a"] * 5)
    scores = [[0.9, 0.1], None, [0.2, 0.8], None] * 5
    for names in ("out.p", ["out.p.0", "out.p.1"]):
        found = evaluate(path, "gold", names, into=skipping(ScoreAccumulator, labels=[*"ab"]))
        assert found == skipping(ScoreAccumulator, labels=[*"ab"]).update(true, scores)
    with pytest.raises(ValueError, match=r"(line|row) 2: Column 'out\.label' has a missing"):
        evaluate(path, "gold", "out.label")
    for name in ("out.lable", "choices.0.lable"):
        with pytest.raises(ValueError, match=rf"no column '{name}'.*label'"):
            evaluate(path, "gold", name, into=skipping())


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_column_whose_name_holds_the_dot_wins(suffix, tmp_path):
    rows = [{"out": {"label": "x", "b": "y"}, "out.label": "a", "a.b": {"c": "a"}}]
    WRITERS[suffix](rows, path := tmp_path / f"a.{suffix}")
    expected = Accumulator().update(["a"], ["a"], group=["y"])
    assert evaluate(path, "out.label", "a.b.c", group="out.b") == expected


def test_other_leaves_of_parquet_are_not_read(tmp_path):
    tags = pa.array([[("k", "a")]], pa.map_(pa.string(), pa.string()))
    out = [[{"label": "a", "text": "long " * 20}]]
    pq.write_table(pa.table({"tags": tags, "out": out}), path := tmp_path / "a.parquet")
    text = pq.read_metadata(path).row_group(0).column(3)
    with path.open("r+b") as file:
        file.seek(text.dictionary_page_offset)
        file.write(b"\xff" * text.total_compressed_size)
    assert evaluate(path, "tags.k", "out.0.label").accuracy() == 1
    with pytest.raises(ValueError, match=r"a\.parquet"):
        evaluate(path, "tags.k", "out.0.text")


def test_arrow_and_python_find_the_same_in_json():
    chance, n_fast = random.Random(0), 0
    shapes = [None, [], [None], [{"b": "x"}], [None, {"b": "y", "c": 1}], [{"c": [1]}, {"b": None}]]
    shapes += [{"0": {"b": "z"}}, {"b": "w"}, {"0.b": "v"}, "text", [[None, "u"]], [None, "t"]]
    fields = {name: name for name in ("a.0.b", "a.1.b", "a.b", "a.0.1", "a.1")}
    for _ in range(300):
        few = chance.sample(shapes, 3)
        events = [{chance.choice(["a"] * 9 + ["a.b"]): chance.choice(few)} for _ in range(4)]
        block = "\n".join(map(json.dumps, events)).encode()
        wanted = {name: name for name in chance.sample(sorted(fields), chance.choice([1, 2]))}
        fast, slow = (json_lines.parse(b, wanted).columns for b in (block, b" " + block))
        for name, found in fast.items():
            n_fast += not isinstance(found, list)
            assert (found if isinstance(found, list) else found.to_pylist()) == slow[name], block
    assert n_fast > 30
