import subprocess
import sys
import types

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics as sk

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator
from tests import kinds


def masked(values, filler):
    return np.ma.array(
        [filler if x is None else x for x in values], mask=[x is None for x in values]
    )


class Foreign:
    """Speaks Arrow's C interface and nothing else."""

    def __init__(self, array):
        self.__arrow_c_array__ = array.__arrow_c_array__


def arrow_holders(kind):
    def array(values):
        return pa.array(values, kind)

    return {
        "arrow": array,
        "arrow sliced": lambda v: array([None] * 3 + v)[3:],
        "arrow chunked": lambda v: pa.chunked_array([array(v[:7]), array([]), array(v[7:])]),
        "arrow dictionary": lambda v: pa.chunked_array(
            [array(part).dictionary_encode() for part in (v[:7], v[7:])]
        ),
        "arrow table": lambda v: pa.table({"x": array(v)}),
        "c interface": lambda v: Foreign(array(v)),
        "pandas arrow": lambda v: pd.Series(v, dtype=pd.ArrowDtype(kind)),
        "polars": lambda v: pl.from_arrow(array(v)),
        "list": list,
        "iterator": iter,
        "objects": lambda v: np.array(v, object),
        "pandas objects": lambda v: pd.Series([pd.NA if x is None else x for x in v], dtype=object),
        "categorical": lambda v: pd.Series(v, dtype="category", index=range(len(v), 0, -1)),
    }


INTEGERS = arrow_holders(pa.int16()) | {
    "floats": lambda v: np.array(v, float).astype(np.float16),
    "masked": lambda v: masked(v, 99),
    "Int64": lambda v: pd.array(v, "Int64"),
    "Float64": lambda v: pd.Series(v, dtype="Float64"),
    "frame": lambda v: pd.DataFrame({"x": pd.array(v, "UInt8")}),
}
TEXT = arrow_holders(pa.string()) | {
    "large": lambda v: pa.array(v, pa.large_string()),
    "views": lambda v: pa.array(v, pa.string_view()),
    "masked": lambda v: masked(v, "?"),
    "StringDType": lambda v: np.array(v, np.dtypes.StringDType(na_object=None)),
    "pandas": lambda v: pd.Series(v, dtype="string"),
    "pandas python": lambda v: pd.Series(v, dtype="string[python]"),
    "polars categorical": lambda v: pl.Series(v, dtype=pl.Categorical),
    "polars enum": lambda v: pl.Series(v, dtype=pl.Enum(["unused", *kinds.WORDS])),
}
PAIRS = [
    (name, holder) for name, family in (("int", INTEGERS), ("text", TEXT)) for holder in family
]


@pytest.mark.parametrize(("family", "holder"), PAIRS)
@pytest.mark.slow
def test_every_container_with_every_other(family, holder):
    holders, make = (INTEGERS, kinds.integers) if family == "int" else (TEXT, kinds.words)
    t, p = (column.tolist() for column in make(np.random.default_rng(0), 1200))
    holed_t, holed_p = [None, *t, t[0], None], [p[0], *p, None, None]
    expected, labels = sk.confusion_matrix(t, p), sorted(set(t))
    for hold_pred in holders.values():
        acc = Accumulator(missing="skip")
        for true, pred in (([], []), (t, p), (holed_t, holed_p), ([None], [None])):
            acc.update(holders[holder](true), hold_pred(pred))
        assert (acc.labels, acc.n_skipped) == (labels, 4)
        assert_array_equal(acc.confusion_matrix(), 2 * expected)
        with pytest.raises(ValueError, match="y_pred has a missing value at row 1200"):
            Accumulator().update(holders[holder](holed_t[1:]), hold_pred(holed_p[1:]))


def mapped(values, folder):
    np.save(folder / "x.npy", values)
    return np.load(folder / "x.npy", mmap_mode="r")


LAYOUTS = {
    **{
        code: lambda v, _, code=code: v.astype(code)
        for code in ["i1", "u1", "i2", "u4", "u8", ">i4", ">u8", ">f8"]
    },
    "strided": lambda v, _: np.repeat(v, 3)[::3],
    "reversed": lambda v, _: v[::-1].copy()[::-1],
    "unaligned": lambda v, _: np.frombuffer(b"." + v.tobytes(), v.dtype, offset=1),
    "mapped": mapped,
}


@pytest.mark.parametrize("n", [50, 600_000])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_numpy_layouts(layout, n, tmp_path):
    t, p = kinds.integers(np.random.default_rng(0), n)
    held = layout(t, tmp_path)
    acc = Accumulator().update(held, p).update(held, p)
    assert_array_equal(acc.confusion_matrix(), 2 * np.bincount(6 * t + p).reshape(6, 6))


@pytest.mark.parametrize("dtype", ["U", ">U40", "S"])
def test_fixed_width_strings(dtype):
    t, p = ["a", "", "abc" * 9, "a"], ["a", "", "abc" * 9 + "d", "ab"]
    assert Accumulator().update(np.array(t, dtype), np.array(p, dtype)) == Accumulator().update(
        t, p
    )


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "Float64", "bool[pyarrow]"])
def test_nullable_truth_beside_plain_predictions(dtype):
    t = pd.Series([True, True, False, False, True]).astype(dtype)
    assert Accumulator().update(t, [1, 0, 0, 0, 1]).confusion_matrix().tolist() == [[2, 0], [1, 2]]


@pytest.mark.parametrize("hold", [pa.array, pl.Series, lambda v: pd.array(v, "Int64")])
def test_large_integers_beside_nulls_stay_exact(hold):
    values = [2**53 + 1, None, 2**53]
    acc = Accumulator(missing="skip").update(hold(values), hold(values))
    assert acc.labels == [2**53, 2**53 + 1]


def test_a_dictionary_larger_than_the_batch():
    names = pa.array([f"class {i}" for i in range(5000)])
    column = pa.DictionaryArray.from_arrays(pa.array([4999, None, 7], pa.int32()), names)
    assert Accumulator(missing="skip").update(column, column).labels == ["class 4999", "class 7"]


SCORES = np.random.default_rng(0).random((40, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "held",
    [
        np.asfortranarray(SCORES),
        SCORES.tolist(),
        pd.DataFrame(SCORES),
        pd.Series(list(SCORES)),
        pl.DataFrame(SCORES, orient="row"),
        pl.Series(SCORES),
        pa.array(SCORES.tolist()),
        pa.FixedSizeListArray.from_arrays(np.r_[[9, 9, 9], SCORES.ravel()], 3)[1:],
    ],
    ids=lambda held: type(held).__name__,
)
def test_score_matrices(held):
    t = np.arange(40) % 3
    assert Accumulator().update(t, held) == Accumulator().update(t, SCORES.argmax(axis=1))
    assert ScoreAccumulator().update(t, held) == ScoreAccumulator().update(t, SCORES)


def test_list_columns_are_sets():
    t, p = [["a", "b"], [], None, ["c"]], [["a"], ["b"], ["a"], ["c"]]
    acc = MultilabelAccumulator(missing="skip").update(pl.Series(t), pa.array([["x"], *p])[1:])
    assert acc == MultilabelAccumulator(missing="skip").update(t, p)


def test_dates_are_groups_in_iso_text():
    days = pd.Series(pd.to_datetime(["2024-03-01", "2024-02-01"]))
    for held in (days.dt.date, pa.array(days.dt.date), pl.Series(list(days.dt.date))):
        assert list(Accumulator().update([0, 1], [0, 1], group=held).groups) == [
            "2024-02-01",
            "2024-03-01",
        ]


def test_no_library_is_imported_for_the_user():
    code = (
        "import sys, streammetrics as sm; print(sm.Accumulator().update(['a'], ['a']).report());"
        "assert not {'pyarrow', 'pandas', 'polars', 'torch', 'typer', 'jinja2'} & {*sys.modules};"
        "import pyarrow as pa; a = pa.nulls(1, pa.string());"
        "sm.Accumulator(missing='skip').update(a, a);"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_index_of_a_series_of_labels_names_no_columns():
    labels = pd.Series(["a", "b"], index=[1, 0])
    assert MultilabelAccumulator().update_one(labels, {"a", "b"}).accuracy() == 1


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_several_columns_of_groups_point_to_slices(table):
    with pytest.raises(ValueError, match="use Slices"):
        Accumulator().update([0], [0], group=table({"region": ["EU"], "device": ["ios"]}))


def test_one_hot_masks_are_not_sent_to_flatten():
    one_hot = np.moveaxis(np.eye(3, dtype=int)[np.arange(8).reshape(2, 2, 2) % 3], -1, 1)
    with pytest.raises(ValueError, match=r"one-hot, so pass its argmax\(1\)") as refusal:
        Accumulator().update(one_hot, one_hot)
    assert "flatten" not in str(refusal.value)
    with pytest.raises(ValueError, match=r"use MultilabelAccumulator .* class_axis=1"):
        Accumulator().update(np.ones_like(one_hot), one_hot)


def test_a_library_that_another_thread_is_still_importing_does_no_harm(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", types.ModuleType("pandas"))
    acc = Accumulator(missing="skip").update(iter(["a", None, "b"]), ["a", "a", "a"])
    assert (acc.n_samples, acc.n_skipped) == (2, 1)
    with pytest.raises(ValueError, match="y_true"):
        acc.update([object()], ["a"])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype="Int64"),
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns).to_numpy(object),
        pl.DataFrame,
        pa.table,
    ],
)
def test_a_table_of_integers_holds_no_scores_in_any_library(table):
    with pytest.raises(ValueError, match="y_pred is a matrix of integers"):
        Accumulator().update([0, 1, 1], table({"first": [0, 1, 1], "second": [2, 0, 1]}))
    flags = table({"a": [0, 1, 1], "b": [1, 0, 1]})
    assert MultilabelAccumulator(threshold=0).update(flags, flags).accuracy() == 1


def test_a_table_of_integers_keeps_its_gaps_when_its_columns_are_reordered():
    true = pa.table({"a": [1, 0, 1], "b": [0, 1, 1]})
    pred = pa.table({"b": [0, None, 0], "a": [1, 0, 1]})
    acc = MultilabelAccumulator(["a", "b"], missing="skip").update(true, pred)
    assert (acc.n_skipped, acc.recall().tolist()) == (1, [1.0, 0.0])


def test_flattened_lists_keep_integers_of_64_bits_apart():
    ids = [1, 2**63 + 1, 2**63 + 2]
    assert Accumulator().update([ids], [[1, ids[2], ids[1]]], flatten=True).accuracy() == 1 / 3
    assert (
        list(Accumulator().update([[0, 1]] * 3, [[0, 1]] * 3, group=ids, flatten=True).groups)
        == ids
    )


def test_a_masked_count_is_missing_whatever_its_type():
    count = np.ma.array([2, 3], object, mask=[False, True])
    assert Accumulator(missing="skip").update([0, 1], [0, 1], count=count).n_samples == 2
