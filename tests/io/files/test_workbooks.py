"""Workbooks give what the same table gives as a CSV."""

import datetime

import pytest
import xlsxwriter

from streammetrics import Accumulator, SpanAccumulator, TimeWindow, evaluate

HEADER = ["y_true", "y_pred"]


def write(path, **sheets):
    """A pair is a formula and its result."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for place, cell in enumerate(cells):
                    if isinstance(cell, tuple):
                        sheet.write_formula(row, place, cell[0], None, cell[1])
                    else:
                        sheet.write(row, place, cell)
    return path


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ([[1, "1"], [], [2.0, ("=1+1", 2)], [" 3 ", 10**12]], "1,1\n2,2\n3,1000000000000"),
        ([["007", 7], ["007", "007"], ['a\t"b"\nc', "é"]], '007,7\n007,007\n"a\t""b""\nc",é'),
        ([[True, "true"], [False, ("=1=1", "TRUE")]], "TRUE,true\nFALSE,TRUE"),
        ([[datetime.date(2024, 5, 1), "2024-05-01"]], "2024-05-01,2024-05-01"),
        ([[("=NA()", "#N/A"), ("=1/0", "#DIV/0!")], [1, 1]], "#N/A,#DIV/0!\n1,1"),
    ],
)
def test_cells_are_read_as_a_csv_holds_them(rows, text, tmp_path):
    (tmp_path / "a.csv").write_text(f"y_true,y_pred\n{text}\n", "utf-8")
    titled = [[], ["Results for May"], [], *([None, *row] for row in [HEADER, *rows])]
    paths = write(tmp_path / "a.xlsx", May=titled), tmp_path / "a.csv"
    as_written = "#N/A" in text or "007" in text
    found, expected = (evaluate(path, text_labels=as_written) for path in paths)
    assert found == expected


def test_numbers_and_times_keep_their_values_under_any_option(tmp_path):
    times = [datetime.datetime(2024, 5, 1), datetime.datetime(2024, 5, 1, 21, 30)]
    rows = [[*HEADER, "w", "at"], [1, 1, 1.234, times[0]], [1, 0, "0,5", times[1]]]
    path, window = write(tmp_path / "a.xlsx", May=rows), TimeWindow(Accumulator(), None, "1h")
    found = evaluate(path, sample_weight="w", time="at", into=window.empty(), decimal=",")
    assert found == window.update([1, 1], [1, 0], sample_weight=[1.234, 0.5], time=times)


def test_the_one_sheet_with_the_columns_is_read(tmp_path):
    table, notes = [HEADER, [1, 1]], [["author", "date"], ["Ann", "May"]]
    path = write(tmp_path / "a.xlsx", Notes=notes, Empty=[], May=table)
    (tmp_path / "~$a.xlsx").write_text("Ann has it open")
    assert evaluate(tmp_path) == Accumulator().update([1], [1])
    with pytest.raises(ValueError, match=r"Sheet 'Notes': .* no column 'x'.* Sheet 'May': "):
        evaluate(path, "x")
    with pytest.raises(ValueError, match="The sheets 'May', 'June' all have these columns"):
        evaluate(write(path, May=table, Notes=notes, June=table))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"a\.xlsx: It cannot be read as a workbook"):
        evaluate(path)


def test_an_error_names_the_row_of_the_sheet(tmp_path):
    rows = [[], ["Title\nin two lines"], HEADER, ["a\nb\nc", "a"], [], ["a", None]]
    with pytest.raises(
        ValueError, match=r"a\.xlsx, sheet 'May', row 6: Column 'y_pred' has a miss"
    ):
        evaluate(write(tmp_path / "a.xlsx", May=rows))


def test_empty_rows_end_sequences_of_tags(tmp_path):
    rows = [["word", *HEADER], ["Ann", "B-X", "B-X"], [",", "O", "O"], [], ["Bo", "B-X", "O"]]
    rows = [["Tags of 2024"], [], *rows]
    expected = SpanAccumulator().update([["B-X", "O"], ["B-X"]], [["B-X", "O"], ["O"]])
    assert evaluate(write(tmp_path / "a.xlsx", May=rows), into=SpanAccumulator()) == expected
    rows[-1][-1] = "X"
    with pytest.raises(ValueError, match="sheet 'May', row 7: Column 'y_pred'"):
        evaluate(write(tmp_path / "a.xlsx", May=rows), into=SpanAccumulator())
