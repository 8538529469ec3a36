"""Text files as people save them."""

import csv
import gzip
import io
import json
import random
import re

import pyarrow as pa
import pytest

from streammetrics import Accumulator, ScoreAccumulator, SpanAccumulator, TimeWindow, evaluate
from streammetrics.io import blocks
from streammetrics.io.formats import json_lines

ROWS = [["cat", "cat", "1.5"], ["émeu", "cat", "2"], ["sea lion", "émeu", "0.25"]] * 20
HEADER = ["y_true", "y_pred", "weight"]
EXPECTED = Accumulator().update(
    *list(zip(*ROWS, strict=True))[:2], sample_weight=[float(row[2]) for row in ROWS]
)


def text(rows=ROWS, header=HEADER, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return buffer.getvalue()


def commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


FORMS = {
    "clean": text(),
    "semicolon": text(delimiter=";"),
    "tab": text(delimiter="\t"),
    "bar": text(delimiter="|"),
    "decimal commas": text(commas(ROWS), delimiter=";"),
    "quoted decimal commas": text(commas(ROWS)),
    "BOM and CRLF": "\ufeff" + text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "no last break": text().rstrip(),
    "title": 'My results,,\n"May, 2024"\n\n' + text(),
    "sep line": "sep=;\n" + text(delimiter=";"),
    "empty rows": text().replace("0.25\n", '0.25\n\n,,\n  \n"","",""\n'),
    "header in another case": text(header=[" Y_TRUE", "Y Pred ", "Weight"]),
    "padded cells": text([[f"  {cell}\t" for cell in row] for row in ROWS]),
    "padded quotes": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "quoted breaks": text([[*row, 'a\n\n"b",\r\nc'] for row in ROWS], [*HEADER, "a\nnote"]),
    "stray quotes": text([[*row, "5 in"] for row in ROWS], [*HEADER, "size"]).replace(" in", '"'),
    "other columns": text([["", *row[::-1], ""] for row in ROWS], ["", *HEADER[::-1], ""]),
    "joined files": text(ROWS[:30]) + text(ROWS[30:]),
    "joined unlike files": text(ROWS[:30])
    + text(ROWS[30:], quoting=csv.QUOTE_ALL).replace("y_", "Y_"),
    "decomposed accents": text().replace("é", "e\u0301", 7),
}


@pytest.fixture(params=[200, blocks.BLOCK_BYTES], ids=["small blocks", "one block"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)

    def read(content, *columns, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return evaluate(tmp_path / name, *columns, **options)

    return read


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_clean_result(read, content):
    assert read(content, sample_weight="weight") == EXPECTED


@pytest.mark.parametrize(
    "compress", [gzip.compress, lambda b: pa.compress(b, "zstd", asbytes=True)]
)
def test_compression_is_told_by_content(read, compress):
    assert read(compress(text().encode()), sample_weight="weight") == EXPECTED
    with pytest.raises(ValueError, match=r"data\.csv: .*[Tt]runcated"):
        read(compress(text().encode())[:-9])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(read, encoding):
    with pytest.raises(ValueError, match=r"not UTF-8.*encoding="):
        read(text().encode(encoding))
    assert read(text().encode(encoding), sample_weight="weight", encoding=encoding) == EXPECTED


def test_blocks_are_cut_where_the_csv_module_ends_records(read):
    chance = random.Random(0)
    rows = [["a" + "".join(chance.choices('b,"\n;', k=5)) + "z" for _ in "tp"] for _ in range(300)]
    assert read(text(rows, HEADER[:2]), text_labels=True) == Accumulator().update(
        *zip(*rows, strict=True)
    )


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("cat,cat", "This row has 2 cells, and the header has 3"),
        ("cat,cat,1,1", "This row has 4 cells"),
        ("cat,,1", "Column 'y_pred' has a missing value"),
        (",,1", "Column 'y_true' has a missing value"),
        ("cat,cat,heavy", "Column 'weight' has the value 'heavy'"),
        ("cat,cat,-1", "Column 'weight' has the value -1"),
        ('cat,"cat,1\ncat,cat,1', "A quote is opened and never closed"),
        ('"cat,cat,1\ncat,cat,1\n"cat",cat,1', "A quote is opened and never closed"),
        ("y_pred,y_true,weight", "This is another header"),
    ],
)
def test_a_bad_row_is_named_by_its_line_and_nothing_is_counted(read, last, message):
    into = Accumulator()
    with pytest.raises(ValueError, match=rf"data\.csv, line 66: {message}"):
        read(f'Title\n{text()}\n"two\nlines",cat,1\n{last}\n', sample_weight="weight", into=into)
    assert into.n_samples == 0


def test_an_unknown_column_lists_those_present(read):
    with pytest.raises(ValueError, match=r"no column 'y_true'\. The columns are 'label', 'guess'"):
        read("Results\nlabel;guess\n1;1\n")
    with pytest.raises(ValueError, match="2 columns are named 'y_pred'"):
        read("y_true,y_pred,y_pred\n1,1,0\n")


def test_empty_cells_can_be_skipped(read):
    counts = read(
        text() + "cat,,1\n ,cat,1\ncat,cat,NA\n,,\n",
        sample_weight="weight",
        into=Accumulator(missing="skip"),
    )
    assert (counts.n_samples, counts.n_skipped) == (60, 3)


@pytest.mark.parametrize("content", ["", "\n", "y_true,y_pred\n", "y_true,y_pred\n,\n"])
def test_a_file_with_no_rows_is_ordinary(read, content):
    assert read(content) == Accumulator()


@pytest.mark.parametrize(
    ("content", "decimal", "weight"),
    [
        ('y_true,y_pred,w\n1,1,"1,234"\n', ",", 1.234),
        ('y_true,y_pred,w\n1,1,"1,234"\n', ".", 1234),
        ("y_true;y_pred;w\n1;1;1.234\n", ",", 1234),
        ("y_true;y_pred;w\n1;1;1.234\n", ".", 1.234),
    ],
)
def test_thousands_are_never_guessed(read, content, decimal, weight):
    with pytest.raises(ValueError, match=r"line 2: .*Is that thousands.*decimal="):
        read(content, sample_weight="w")
    assert read(content, sample_weight="w", decimal=decimal).support() == [weight]


def test_thousands_may_stand_apart_by_a_no_break_space(read):
    content = "y_true;y_pred;w\n1;1;1\xa0234,5\n1;1;2\u202f000\n"
    assert read(content, sample_weight="w").support() == [3234.5]


def test_scores_take_decimal_commas(read):
    scores = read(
        "y_true;p\nno;0,125\nyes;0,75\n", "y_true", "p", into=ScoreAccumulator(pos_label="yes")
    )
    assert scores == ScoreAccumulator(pos_label="yes").update(["no", "yes"], [0.125, 0.75])


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        ("1,1.0 2,-3 2,2", {}, [-3, 1, 2]),
        ("1.000000000000000000e+00,+1", {}, [1]),
        ("TRUE,true False,false", {}, [False, True]),
        ("1,True 0,false", {}, [0, 1]),
        ("007,8 8,8 007,007", {}, ["007", "8"]),
        ("1,1.0", {"text_labels": True}, ["1", "1.0"]),
        ("1.5,A 2,2 A,A", {}, ["1.5", "2", "A"]),
        ("Spam,SPAM ham,ham", {"ignore_case": True}, ["ham", "spam"]),
        ("spam,SPAM", {"ignore_case": True, "into": Accumulator(["Spam"])}, ["Spam"]),
        ("1,2.0", {"into": Accumulator([2, 1])}, [2, 1]),
        ("1,2", {"into": Accumulator(["2", "1"])}, ["2", "1"]),
        ("-100,1 1,1", {"into": Accumulator(ignore_index=-100)}, [1]),
    ],
)
def test_labels_become_what_all_of_them_spell(read, cells, options, labels):
    found = read("y_true,y_pred\n" + cells.replace(" ", "\n"), **options).labels
    assert (found, list(map(type, found))) == (labels, list(map(type, labels)))


def test_words_for_nothing_are_labels(read):
    counts = read("y_true,y_pred\nNone,None\nNA,EU\nEU,EU\nNone,NA\n")
    assert (len(counts.labels), counts.accuracy()) == (3, 0.5)
    assert counts.f1("macro") == pytest.approx(4 / 9)


def test_digits_that_turn_to_text_late_read_as_if_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 16)
    (tmp_path / "late.csv").write_text("y_true,y_pred\n" + "1,2\n" * 100_000 + "x,1\n2,2\n")
    expected = Accumulator().update(["1"] * 100_000 + ["x", "2"], ["2"] * 100_000 + ["1", "2"])
    assert evaluate(tmp_path / "late.csv") == expected


@pytest.mark.parametrize(
    "twin", ["A b", "a b.", "\uff41 b", "a\xa0b", "a b\u200b", "a  b", "\x1b[1ma b\x1b[0m"]
)
def test_labels_that_look_alike_are_refused(read, twin):
    content = f"y_true,y_pred\na b,a b\na b,{twin}\n"
    with pytest.raises(ValueError, match=r"look alike.*relabel=.*text_labels=True"):
        read(content)
    assert read(content, relabel={twin: "a b"}).accuracy() == 1
    assert read(content, text_labels=True).accuracy() == 0.5


@pytest.mark.parametrize("cells", ["0.7", "0,7", ".7", "7e-05", "0.7\n1;NA"])
def test_scores_given_as_labels_are_refused(read, cells):
    with pytest.raises(ValueError, match="line 3: Column 'y_pred' has the fractional value"):
        read(f"y_true;y_pred\n1;1\n0;{cells}\n")


@pytest.mark.parametrize("error", ["#DIV/0!", "#NAME?", "#WERT!", "Err:502"])
@pytest.mark.parametrize("label", ["1", "cat", "#cats"])
def test_a_formula_that_failed_is_refused(read, error, label):
    content = f"y_true,y_pred\n{label},{label}\n{label},{error}\n"
    with pytest.raises(ValueError, match=re.escape(f"relabel={ {error: None} }")):
        read(content)
    assert set(read(content, text_labels=True).labels) == {label, error}


@pytest.mark.parametrize(("cell", "spelling"), [(45413.5, "excel"), (2024050112, "%Y%m%d%H")])
def test_numbers_that_all_look_like_dates_need_their_format(read, cell, spelling):
    cells = [cell] * 50
    with pytest.raises(ValueError, match=f'line 2: .*time_format="{spelling}".*time_format="%s"'):
        by_day(read, cells)
    assert by_day(read, cells, time_format=spelling) == ["2024-05-01"]


def test_seconds_that_start_at_zero_may_pass_through_the_serials_of_a_spreadsheet(read):
    assert by_day(read, range(0, 86400, 600)) == ["1970-01-01"]
    assert by_day(read, [45413], time_format="%s") == ["1970-01-01"]


def test_a_format_of_times_is_checked(read):
    with pytest.raises(ValueError, match="a directive twice"):
        by_day(read, ["x"], time_format="%m %H:%m")


def by_day(read, cells, **options):
    content = "y_true,y_pred,at\n" + "".join(f"1,1,{cell}\n" for cell in cells)
    days = read(content, time="at", into=TimeWindow(Accumulator(), None, "1d"), **options)
    return days.timeline()["start"].astype("M8[D]").astype(str).tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "2024-02-01",
        "2024-02-01 23:59:59.5",
        "2024-02-02T01:00+02:00",
        " 2024-02-01T00:00Z",
        1706745600,
        1706745600123,
    ],
)
def test_iso_and_epoch_times_are_read(read, cell):
    assert by_day(read, [cell]) == by_day(read, [cell, "2024-02-01T12:00"]) == ["2024-02-01"]


@pytest.mark.parametrize(
    ("cell", "spelling"),
    [("01/02/2024", "%d/%m/%Y"), ("20240201", "%Y%m%d"), ("202402011200", "%Y%m%d%H%M")],
)
def test_other_times_need_their_format(read, cell, spelling):
    with pytest.raises(ValueError, match=r"line 2: Column 'at'.*time_format="):
        by_day(read, [cell])
    assert by_day(read, [cell], time_format=spelling) == ["2024-02-01"]


def test_tokens_are_found_after_many_empty_lines(read):
    assert read("\n" * 2000 + "Oslo B-LOC B-LOC\n", into=SpanAccumulator()).f1("micro") == 1


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def test_json_lines_may_mix_types_and_leave_fields_out(read):
    events = [
        {"y_true": 1, "Y_pred": "1"},
        {"y_true": "2", "Y_pred": 1.0, "x": {}},
        {"y_true": 2},
    ] * 9
    counts = read(lines(events) + "\n", name="data.jsonl", into=Accumulator(missing="skip"))
    assert counts == Accumulator(missing="skip").update([1, 2, 2] * 9, [1, 1, None] * 9)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b'{"y_true": "a"', "not JSON"),
        (b"null", "not a JSON object"),
        (b'{"y_true": "\xff", "y_pred": "a"}', "not UTF-8"),
        (b'{"y_true": "a"}', "missing value"),
    ],
)
def test_a_bad_json_line_is_named(read, last, message):
    with pytest.raises(ValueError, match=rf"line 21: .*{message}"):
        read(lines([{"y_true": "a", "y_pred": "a"}] * 20).encode() + last, name="data.jsonl")


def test_a_json_field_that_first_comes_late_is_still_read_by_arrow():
    block = b'{"id": 1}\n' * 100 + b'{"id": 2, "at": 1.5}\n'
    columns, _, faults = json_lines.parse(block, {"id": "id", "at": "at"})
    assert not faults
    assert columns["at"].to_pylist() == [None] * 100 + [1.5]
