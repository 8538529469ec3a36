"""The splitter of delimited text, beside the csv module."""

import csv
import io
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streammetrics.io.formats.records import Records, last_record_end


def rows_of(block, delimiter=",", quoting=True):
    records = Records(block, delimiter, quoting)
    return [records.cells(np.array([place])).to_pylist() for place in range(len(records.firsts))]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(["a", "é", "b" * 31, ",", '"', '""', "\n", "\r\n", "\r"]), max_size=40)
)
def test_any_text_is_split_as_the_csv_module_splits_it(parts):
    text = "".join(parts) + "x\n"
    for quoting, style in ((True, csv.QUOTE_MINIMAL), (False, csv.QUOTE_NONE)):
        # A quote that is never closed takes in the last line too.
        *rows, last = csv.reader(io.StringIO(text + "end", ""), quoting=style)
        assert [row for row in rows_of(text.encode(), ",", quoting) if any(row)] == [
            row for row in rows if any(row)
        ]
        assert last == ["end"] or Records(text.encode(), ",", quoting).open_quote() is not None


@pytest.mark.parametrize("padding", range(58, 66))
def test_padding_may_surround_quotes(padding):
    block = b"x" * padding + b', "a""b" ,5" disk, "c\n'
    assert [cell.strip() for cell in rows_of(block)[0][1:]] == ['a"b', '5" disk', '"c']


@given(st.lists(st.sampled_from(["a", "b" * 29, '"c,d"', '""', '"e\n,f"', '5" disk', '"g""\n"'])))
def test_a_block_is_cut_after_its_last_whole_record(cells):
    records = [f"{a},{b}\n".encode() for a, b in zip(cells, reversed(cells), strict=True)] * 4
    text, ends = b"".join(records), list(itertools.accumulate(map(len, records), initial=0))
    for size in range(len(text) + 1):
        assert last_record_end(text[:size], ",") == max(whole for whole in ends if whole <= size)


@pytest.mark.parametrize(
    ("line", "cells"), [(b"n,,,,\n", ["n", "", "", "", ""]), (b'n,"a""\nb"\n', ["n", 'a"\nb'])]
)
def test_a_block_may_have_more_cells_quotes_or_names_than_is_usual(line, cells):
    records = Records(line * 1500, ",", True)
    assert records.cells(np.arange(1500)).to_pylist() == cells * 1500
    assert records.naming("N").tolist() == list(range(1500))
