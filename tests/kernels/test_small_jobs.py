"""The stand-ins that spare a small job the import of Numba give what the kernels give."""

import sys

import numpy as np
import pyarrow as pa
import pytest

from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import ArrayColumn
from streammetrics.kernels import jit, text

TEXTS = ["cat", "", None, "émeu", "a long name " * 3, "cat", "a\0", None, "a", ""]


@pytest.mark.parametrize(
    "column",
    [
        ArrowColumn("y", pa.array(TEXTS)),
        ArrowColumn("y", pa.array(TEXTS, pa.large_string())[2:]),
        ArrowColumn("y", pa.array([None], pa.string())),
        ArrowColumn("y", pa.array([b"\xff", b"a"]).view(pa.string())),
        ArrayColumn("y", np.array(["cat", "", "émeu", "cat"])),
    ],
)
def test_texts_get_the_same_labels(monkeypatch, column):
    compiled = column.labels()
    monkeypatch.setattr(text, "is_small_job", lambda _: True)
    monkeypatch.delattr(text, "_intern")
    found = column.labels()
    assert found.tolist() == compiled.tolist()
    assert len({*found.values}) == len(found.values)


def test_a_job_is_small_until_it_has_had_many_rows_or_has_imported_numba(monkeypatch):
    monkeypatch.setattr(jit, "INTERPRETED_ROWS", 1000)
    monkeypatch.setattr(jit, "_rows_without_numba", 0)
    monkeypatch.setitem(sys.modules, "numba", sys.modules.get("numba"))
    assert not jit.is_small_job(100)
    monkeypatch.delitem(sys.modules, "numba")
    assert [jit.is_small_job(n) for n in (7000, 7000, 7000, 1)] == [True, True, False, False]
