"""Small files share a batch, and give the counts and the refusals that they would give apart."""

import json
import random

import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate, load
from streammetrics.io import checkpoint, sharing
from streammetrics.io.run import PipelineRun

SCHEMA = pa.schema({"y_true": pa.string(), "y_pred": pa.string(), "keep": pa.int64()})
WRITERS = {
    "jsonl": lambda table, path: path.write_text("\n".join(map(json.dumps, table.to_pylist()))),
    "csv": pyarrow.csv.write_csv,
    "parquet": pq.write_table,
    "arrow": pyarrow.feather.write_feather,
}


def write_parts(folder, suffixes, parts):
    """Write each part to a file, with three files in each hive folder."""
    for number, (suffix, rows) in enumerate(zip(suffixes, parts, strict=False)):
        (path := folder / f"day={number // 3}" / f"{number:02}.{suffix}").parent.mkdir(
            exist_ok=True
        )
        WRITERS[suffix](pa.Table.from_pylist(rows, SCHEMA), path)


def random_parts(chance):
    def row():
        return dict(
            zip(SCHEMA.names, [*chance.choices("abc", k=2), chance.randrange(2)], strict=True)
        )

    return [[row() for _ in range(chance.choice([0, 1, 5, 9]))] for _ in range(12)]


def outcome(folder, **options):
    try:
        return evaluate(folder, **options)
    except ValueError as error:
        return str(error)


@pytest.fixture
def batches(monkeypatch):
    """The sizes of the batches that are counted."""
    sizes, feed = [], PipelineRun._feed
    monkeypatch.setattr(PipelineRun, "_feed", lambda run, x: sizes.append(x.size) or feed(run, x))
    return sizes


@pytest.mark.parametrize("suffix", WRITERS)
def test_small_files_are_one_batch(tmp_path, batches, suffix):
    write_parts(tmp_path, [suffix] * 12, parts := random_parts(random.Random(0)))
    rows = [(x["y_true"], x["y_pred"], n // 3) for n, part in enumerate(parts) for x in part]
    true, pred, days = zip(*rows, strict=True)
    assert evaluate(tmp_path, group="day") == Accumulator().update(true, pred, group=days)
    assert batches == [len(rows)]


@pytest.mark.parametrize("seed", range(16))
def test_sharing_changes_no_count_and_no_refusal(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    parts = random_parts(chance)
    for _ in range(seed % 4):
        row = chance.choice(chance.choice([part for part in parts if part]))
        row[chance.choice(["y_true", "y_pred"])] = chance.choice([None, "z"])
    write_parts(tmp_path, [x for x in chance.choices([*WRITERS], k=3) for _ in range(4)], parts)
    options = {"group": "day", "where": {"keep": 1} if seed % 3 else None}
    shared = outcome(tmp_path, into=Accumulator(labels=[*"abc"]), **options)
    monkeypatch.setattr(sharing, "_MAX_PARTS", 1)
    assert shared == outcome(tmp_path, into=Accumulator(labels=[*"abc"]), **options)


GOOD = '{"y_true": "a", "y_pred": "a"}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + '{"y_true": "a",', "line 2: This line is not JSON"),
        (GOOD + '\n\n{"y_true": "a"}\n', "line 4: Column 'y_pred' has a missing value"),
        ('{"y_true": "a"}\n', "There is no column 'y_pred'"),
    ],
)
def test_the_first_faulty_file_is_named_with_its_own_line(tmp_path, text, message):
    for name, content in zip("abcde", [GOOD * 3 + "\n", GOOD, text, GOOD, "{}"], strict=True):
        (tmp_path / f"{name}.jsonl").write_text(content)
    with pytest.raises(ValueError, match=rf"c\.jsonl[,:] {message}"):
        evaluate(tmp_path)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_fault_that_shows_at_the_end_names_its_own_file_and_line(tmp_path, suffix):
    labels = [["1", "2"], ["1", "2", "0.5"], ["2"]]
    parts = [[{"y_true": "1", "y_pred": x, "keep": 1} for x in part] for part in labels]
    parts[1][0]["keep"] = 0
    write_parts(tmp_path, [suffix] * 3, parts)
    with pytest.raises(ValueError, match=rf"01\.{suffix}, line {3 + (suffix == 'csv')}: .* 0\.5"):
        evaluate(tmp_path, where={"keep": 1})


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_file_of_indicators_among_files_of_sets_is_refused(tmp_path, suffix):
    for name, lists in {"a": [[0, 1, 1], [1, 0, 0]], "b": [[2], [0, 2]]}.items():
        WRITERS[suffix](pa.table({"y_true": lists, "y_pred": lists}), tmp_path / f"{name}.{suffix}")
    with pytest.raises(ValueError, match=rf"b\.{suffix}, .* Write all in one form"):
        evaluate(tmp_path)


def test_each_file_keeps_its_own_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text('y_true,y_pred,w\na,a,"1,5"\n')
    (tmp_path / "b.csv").write_text('y_true,y_pred,w\na,b,"1,234"\n')
    with pytest.raises(ValueError, match=r"b\.csv, line 2: .*Is that thousands"):
        evaluate(tmp_path, sample_weight="w")


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("n_parts", [4, 5])  # an odd number may stop after a CSV's header
def test_a_checkpoint_resumes_after_a_shared_batch(tmp_path, monkeypatch, suffix, n_parts):
    (folder := tmp_path / "rows").mkdir()
    write_parts(folder, [suffix] * 12, random_parts(random.Random(1)))
    expected, state = evaluate(folder, group="day"), tmp_path / "run.state"

    def save_and_stop(saver):
        saver.save()
        raise KeyboardInterrupt

    monkeypatch.setattr(sharing, "_MAX_PARTS", n_parts)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Saver, "save_if_due", save_and_stop)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                evaluate(folder, group="day", checkpoint=state)
    assert 0 < load(state).counts.n_samples < expected.n_samples
    assert evaluate(folder, group="day", checkpoint=state) == expected


@pytest.mark.parametrize("key", ["Shop-ID", "\\u0073hop_id"])
def test_a_field_of_a_later_line_goes_before_the_name_of_its_folder(tmp_path, key):
    (folder := tmp_path / "shop_id=x").mkdir()
    (folder / "a.jsonl").write_text(GOOD)
    (folder / "b.jsonl").write_text(GOOD + GOOD.replace("{", f'{{"{key}": "y", '))
    true = ["a"] * 3
    expected = Accumulator().update(true, true, group=["x", None, "y"])
    assert evaluate(tmp_path, group="shop_id") == expected
