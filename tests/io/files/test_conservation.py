"""Rows counted plus rows reported equal the rows that are there, or the file is refused."""

import csv
import gzip
import io
import json
import random
import warnings

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate
from streammetrics.io import blocks
from streammetrics.io.formats import columnar

pytestmark = pytest.mark.slow

LABELS = ["cat", "sea lion", "émeu", 'a "b"', "x,y", "cattle"]
NOTES = ["", "plain", 'say "hi"', "two\nlines", "a,b;c\td", '"', "\n\n", "y_true"]


def some_rows(chance):
    return [
        {
            "note": chance.choice(NOTES) + "x",
            "y_true": chance.choice([*LABELS, None]),
            "shop": chance.choice(["u", "v", None]),
            "y_pred": chance.choice(LABELS),
        }
        for _ in range(chance.choice([0, 1, 7, 60]))
    ]


def expected(rows):
    true, pred, shop = ([row[name] for row in rows] for name in ("y_true", "y_pred", "shop"))
    return Accumulator(LABELS, missing="skip").update(true, pred, group=shop)


def table_of(rows):
    return pa.Table.from_pylist(
        rows, pa.schema(dict.fromkeys(["note", "y_true", "shop", "y_pred"], pa.string()))
    )


def delimited(delimiter):
    def write(rows, chance):
        text = io.StringIO()
        style = {
            "quoting": chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            "lineterminator": chance.choice(["\n", "\r\n"]),
        }
        writer = csv.DictWriter(text, table_of([]).column_names, delimiter=delimiter, **style)
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig"]))

    return write


def json_lines(rows, chance):
    text = "".join(
        json.dumps(row, ensure_ascii=False) + "\n" * chance.randint(1, 2) for row in rows
    )
    return text.encode(chance.choice(["utf-8", "utf-8-sig"]))


def arrow(new):
    def write(rows, chance):
        with new(sink := io.BytesIO(), table_of([]).schema) as writer:
            writer.write_table(table_of(rows), chance.randint(3, 30))
        return sink.getvalue()

    return write


def by_polars(rows, _):
    pl.from_arrow(table_of(rows)).write_ipc(sink := io.BytesIO())
    return sink.getvalue()


def parquet(rows, chance):
    pq.write_table(table_of(rows), sink := io.BytesIO(), 20, write_page_index=chance.random() < 0.5)
    return sink.getvalue()


def compressed(write, compress):
    return lambda rows, chance: compress(write(rows, chance))


# Each writer, and whether its files may follow one another.
FORMATS = {
    "csv": (delimited(","), True),
    "tsv": (delimited("\t"), True),
    "jsonl": (json_lines, True),
    "csv.gz": (compressed(delimited(";"), gzip.compress), True),
    "jsonl.zst": (compressed(json_lines, lambda b: pa.compress(b, "zstd", asbytes=True)), True),
    "arrows": (arrow(pa.ipc.new_stream), True),
    "arrow": (arrow(pa.ipc.new_file), False),
    "arrow.gz": (compressed(arrow(pa.ipc.new_file), gzip.compress), False),
    "feather": (by_polars, False),
    "parquet": (parquet, False),
}
each_format = pytest.mark.parametrize("suffix", FORMATS)


@pytest.fixture
def count(monkeypatch):
    def count(path, chance):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", chance.choice([1, 17, 200, 1 << 22]))
        monkeypatch.setattr(columnar, "PIECE_VALUES", chance.choice([8, 1 << 21]))
        with warnings.catch_warnings(action="ignore"):
            return evaluate(path, group="shop", into=Accumulator(LABELS, missing="skip"))

    return count


@each_format
def test_files_that_follow_one_another_give_all_rows_or_are_refused(suffix, count, tmp_path):
    (write, may_follow), path = FORMATS[suffix], tmp_path / f"rows.{suffix}"
    for chance in map(random.Random, range(25)):
        parts = [some_rows(chance) for _ in range(chance.randint(1, 3))]
        parts[-1] = parts[chance.choice([0, -1])]  # twins are the hardest to tell from one file
        path.write_bytes(b"".join(write(rows, chance) for rows in parts))
        if may_follow or len(parts) == 1:
            assert count(path, chance) == expected([row for rows in parts for row in rows])
        else:
            with pytest.raises(ValueError, match=rf"rows\.{suffix}: "):
                count(path, chance)


@each_format
def test_a_file_that_is_cut_off_is_refused_unless_nothing_can_show_it(suffix, count, tmp_path):
    chance, path = random.Random(1), tmp_path / f"rows.{suffix}"
    rows = [row for _ in range(4) for row in some_rows(chance)][:20]
    data, refused = FORMATS[suffix][0](rows, chance), 0
    for size in {*chance.sample(range(8, len(data)), 60), *range(len(data) - 12, len(data))}:
        path.write_bytes(data[:size])
        try:
            counts = count(path, chance)
        except ValueError:
            refused += 1
            continue
        assert suffix in ("csv", "tsv", "jsonl")  # text has no mark for its end
        n = counts.n_samples + counts.n_skipped
        if counts != expected(rows[:n]):  # the last cell lost some of its letters
            assert not data[:size].endswith(b"\n")
            assert counts.n_samples - expected(rows[: n - 1]).n_samples in (0, 1)
        start_of_next = len(FORMATS[suffix][0](rows[: n + 1], random.Random(0)))
        assert n == len(rows) or size < 1.6 * start_of_next + 40
    assert refused > 10


@pytest.mark.parametrize("suffix", ["arrows", "arrow", "parquet", "csv.gz"])
def test_a_cut_file_that_is_followed_by_a_whole_one_is_refused(suffix, count, tmp_path):
    chance, path = random.Random(5), tmp_path / f"rows.{suffix}"
    data = FORMATS[suffix][0]([row for _ in range(4) for row in some_rows(chance)], chance)
    for size in chance.sample(range(len(data) // 2, len(data) - 8), 20):
        path.write_bytes(data[:size] + data)
        with pytest.raises(ValueError, match="rows"):
            count(path, chance)


@each_format
def test_linked_folders_are_read_once(suffix, count, tmp_path):
    for seed, chance in enumerate(map(random.Random, range(5))):
        top, rows = tmp_path / f"{seed}/job", []
        folders = [top, top / "a", top / "a/b", top.parent / "elsewhere"]
        for folder in folders:
            folder.mkdir(parents=True)
            rows += (mine := some_rows(chance))
            (folder / f"part.{suffix}").write_bytes(FORMATS[suffix][0](mine, chance))
        for number, target in enumerate([folders[-1], *chance.choices(folders, k=3)]):
            (chance.choice(folders[:3]) / f"link{number}").symlink_to(target)
        assert count(top, chance) == count(top / "*", chance) == expected(rows)
    (top / "a/gone").symlink_to("nowhere")
    with pytest.raises(ValueError, match="gone is a link to nothing"):
        count(top, chance)


ENCODINGS = {
    "text": ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"],
    "whole": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "real": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "flag": ["PLAIN", "RLE"],
}
MIXED = pa.table(
    {
        "text": [f"class {n % 700}" for n in range(1000)],
        "whole": [n % 700 for n in range(1000)],
        "real": [n % 700 * 1.0 for n in range(1000)],
        "flag": [n % 3 == 0 for n in range(1000)],
    }
)


def assert_read_whole(path):
    for name in ENCODINGS:
        column = MIXED[name].to_pylist()
        assert evaluate(path, name, name) == Accumulator().update(column, column)


@pytest.mark.parametrize("pages", ["1.0", "2.0"])
@pytest.mark.parametrize("choice", range(3))
def test_parquet_in_each_encoding_of_pyarrow(choice, pages, tmp_path):
    encodings = {name: each[choice % len(each)] for name, each in ENCODINGS.items()}
    options = {"use_dictionary": False, "column_encoding": encodings, "data_page_version": pages}
    pq.write_table(MIXED, tmp_path / "a.parquet", **options)
    assert_read_whole(tmp_path)


@pytest.mark.parametrize("version", ["V1", "V2"])
@pytest.mark.parametrize("dictionary", [0, 10_000])
def test_parquet_in_each_encoding_of_duckdb(version, dictionary, tmp_path):
    options = f"parquet_version {version}, dictionary_size_limit {dictionary}"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(f"copy (from MIXED) to '{tmp_path}/a.parquet' ({options})")
    assert_read_whole(tmp_path)
