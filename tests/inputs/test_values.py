"""The same values in every dtype and container give the plain list's result, or a ValueError."""

import datetime
import decimal
import re
import uuid
import warnings

import duckdb
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DelayedTruth,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    TimeWindow,
    from_bytes,
)

NUMPY = [
    *(np.dtype(code) for code in "?bhilqBHILQefdgFDOUS"),
    *(np.dtype(code) for code in (">i4", ">f4", "M8[D]", "M8[s]", "M8[ns]", "m8[ns]")),
    np.dtypes.StringDType(na_object=None),
    *map(np.dtype, (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)),
]
PANDAS = ["Int8", "UInt64", "Float32", "Float64", "boolean", "string", "category", "Sparse", object]
POLARS = [
    *(pl.Boolean, pl.Int8, pl.Int64, pl.Int128, pl.UInt8, pl.UInt64, pl.Float32, pl.Float64),
    *(pl.Decimal(10, 3), pl.String, pl.Categorical, pl.Binary, pl.Object, pl.Date),
    *(pl.Datetime("ns"), pl.Datetime("us", "UTC"), pl.Duration("ns"), pl.Time),
]
ARROW = [
    *map(pa.type_for_alias, ["bool", "i1", "i8", "u2", "u8", "f2", "f4", "f8", "date32", "date64"]),
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view()),
    *(pa.decimal32(9, 3), pa.decimal128(10, 0), pa.decimal256(40, 6), pa.bool8(), pa.json_()),
    *(pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Tokyo")),
    *(pa.duration("ns"), pa.time64("us"), pa.uuid()),
]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


def as_arrow(values, kind):
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, TypeError):
        return pa.array(values).cast(kind)


def numpy_holders(values):
    for dtype in NUMPY:
        yield lambda dtype=dtype: np.array(values, dtype)
        yield lambda dtype=dtype: list(np.array(values, dtype))
        yield lambda dtype=dtype: np.array(values, dtype)[::-1].copy(order="F")[::-1]
    holes = np.equal(np.array(values, object), None)
    yield lambda: np.ma.array(np.where(holes, np.ravel(values)[0], values).tolist(), mask=holes)
    yield lambda: np.array(values, bool).view("u1").__mul__(255).view(bool)


def frame_holders(values):
    for dtype in PANDAS:
        yield lambda dtype=dtype: pd.Series(values, dtype=dtype)
        yield lambda dtype=dtype: pd.DataFrame(values).astype(dtype)
    yield lambda: pd.Series(values)
    yield lambda: pd.Index(values)
    for dtype in POLARS:
        yield lambda dtype=dtype: pl.Series(values, dtype=dtype, strict=False)
        yield lambda dtype=dtype: pl.Series(values).cast(pl.List(dtype))
        yield lambda dtype=dtype: pl.Series(values).cast(pl.Array(dtype, len(values[0])))
        yield lambda dtype=dtype: pl.DataFrame(values, orient="row").cast(dtype)


def arrow_holders(values):
    for kind in ARROW:
        for wrap in [lambda kind: kind, *LISTS, lambda kind: pa.list_(kind, len(values[0]))]:
            yield lambda kind=kind, wrap=wrap: as_arrow([None, *values], wrap(kind))[1:]
        for change in (
            lambda array: pa.chunked_array([array[:1], array[1:1], array[1:]]),
            lambda array: pa.chunked_array(map(pc.dictionary_encode, (array[:2], array[2:]))),
            lambda array: array.dictionary_encode("encode"),
            pc.run_end_encode,
            lambda array: pd.Series(array, dtype=pd.ArrowDtype(array.type)),
        ):
            yield lambda kind=kind, change=change: change(as_arrow(values, kind))
    yield lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(values))


def torch_holders(values):
    import torch

    for dtype in {value for value in vars(torch).values() if isinstance(value, torch.dtype)}:
        if "float" in str(dtype) or "complex" in str(dtype) or "int" in str(dtype)[6:10]:
            yield lambda dtype=dtype: torch.tensor(values).to(dtype)
    yield lambda: torch.tensor(values).bool()
    yield lambda: torch.tensor(values).to_sparse()
    yield lambda: list(torch.tensor(values))
    yield lambda: torch.tensor(values, dtype=float, requires_grad=True)


def contents(held):
    """What a container says that it holds, as Python objects."""
    if isinstance(held, pd.DataFrame | pl.DataFrame):
        held = held.to_numpy(object).tolist() if isinstance(held, pd.DataFrame) else held.rows()
    elif hasattr(held, "is_sparse"):
        held = held.to_dense().tolist()
    elif isinstance(held, np.ndarray | np.generic) and held.dtype.kind == "M":
        held = held.astype("M8[us]" if held.dtype == "M8[ns]" else held.dtype).tolist()
    elif not (isinstance(held, np.generic | np.ndarray) and held.dtype.kind == "m"):
        read = [name for name in ("to_pylist", "to_list", "tolist") if hasattr(held, name)]
        held = getattr(held, read[0])() if read else held
    if isinstance(held, list | tuple):
        return [contents(item) for item in held]
    return None if held is pd.NA or held is pd.NaT or held != held else held


def faithful(holders, values):
    """The containers that hold exactly these values."""
    for make in holders(values):
        try:
            with warnings.catch_warnings(action="ignore"):
                held = make()
                if contents(held) != values:
                    continue
        except BaseException:  # polars panics, and each library has errors of its own
            continue
        yield held


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 2, 3)]
TIMES = [datetime.datetime(2024, 1, 1, hour) for hour in (0, 5, 5, 23)]
ZONED = [time.replace(tzinfo=datetime.UTC) for time in TIMES]
IDS = [uuid.UUID(int=n) for n in (1, 2, 2, 2**100)]
TRUE, WIDE = [1, 0, 1, 1], np.array([[1, 0, 0], [0, 1, 1], [1, 1, 0], [0, 0, 1]])


def as_labels(x):
    yield lambda: Accumulator(missing="skip").update(x, x)
    yield lambda: PairedAccumulator(missing="skip").update(x, x, x)
    yield lambda: Accumulator().update(TRUE, TRUE, group=x)
    yield lambda: CountWindow(Accumulator(missing="skip"), 3).update(x, x).snapshot()
    yield lambda: joined(Accumulator(missing="skip"), x, x)


def as_numbers(x):
    yield lambda: ScoreAccumulator(missing="skip").update(TRUE, x)
    yield lambda: Accumulator(missing="skip").update(TRUE, TRUE, sample_weight=x)
    yield lambda: joined(ScoreAccumulator(missing="skip"), TRUE, x)


def as_binary(x):
    yield from (*as_labels(x), *as_numbers(x))
    yield lambda: ScoreAccumulator(missing="skip").update(x, [0.5, 0.25, 0.75, 1])


def as_scores(x):
    yield lambda: Accumulator(missing="skip").update(TRUE, x)
    yield lambda: ScoreAccumulator(missing="skip").update(TRUE, x)
    yield lambda: joined(Accumulator(missing="skip"), TRUE, x)
    if len(contents(x)[0]) > 1:
        yield lambda: MultilabelAccumulator(threshold=0.5, missing="skip").update(WIDE, x)


def as_sets(x):
    yield lambda: MultilabelAccumulator(missing="skip").update(x, x)
    yield lambda: joined(MultilabelAccumulator(missing="skip"), x, x)


def joined(target, true, pred):
    return DelayedTruth(target).add_predictions(range(4), pred).add_truth(range(4), true).target


ROWS = [[0.25, 0.5, 0.25], [0.75, 0.125, 0.125], [0.0, 1.0, 0.0], [0.25, 0.25, 0.5]]
VALUES = {
    "binary": ([1, 0, 0, 1], as_binary),
    "holed binary": ([1, None, 0, 1], as_binary),
    "integers": ([3, -2, 3, 8], as_labels),
    "huge": ([2**63 + 1, 2**53 + 1, 2**53, None], as_labels),
    "text": (["1", "22", None, '"é"'], as_labels),
    "days": (DAYS, as_labels),
    "times": ([*TIMES[:3], None], as_labels),
    "zoned": (ZONED, as_labels),
    "UUIDs": (IDS, as_labels),
    "fractions": ([0.25, 0.5, None, 1.0], as_numbers),
    "scores": (ROWS, as_scores),
    "holed scores": ([*ROWS[:2], None, [0.5, None, 0.5]], as_scores),
    "lone scores": ([[1.0], [0.0], None, [1.0]], as_scores),
    "indicators": (WIDE.tolist(), as_sets),
    "holed indicators": ([*WIDE[:3].tolist(), [0, None, 1]], as_sets),
    "sets": ([[3], [], None, [4, 3]], as_sets),
    "words": ([["1"], ["2", "1"], [], None], as_sets),
}


@pytest.mark.parametrize(
    "holders",
    [
        numpy_holders,
        frame_holders,
        arrow_holders,
        pytest.param(torch_holders, marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize(("values", "uses"), VALUES.values(), ids=VALUES)
@pytest.mark.slow
def test_values_survive_their_container(values, uses, holders):
    expected, failures = [use() for use in uses(values)], []
    for held in faithful(holders, values):
        name = [type(held).__name__, *(str(getattr(held, key, "")) for key in ("type", "dtype"))]
        for number, (use, right) in enumerate(zip(uses(held), expected, strict=True)):
            try:
                failures += [(name, number, "differs")] * (use() != right)
            except ValueError as error:
                if not re.search(r"has the value .*(j|timedelta)|complex tensor", str(error)):
                    failures.append((name, number, str(error)))
    assert not failures, failures


@pytest.mark.parametrize("n", [4, 40_000])
def test_a_mask_whose_true_bytes_are_255(n):
    mask, flags = np.array([255, 0, 255, 0] * n, "u1").view(bool), np.array([True, False] * 2 * n)
    acc = Accumulator().update(mask, flags).update(mask[:4], flags[:4])
    assert (acc.labels, acc.accuracy()) == ([False, True], 1)
    sets = MultilabelAccumulator().update(mask.reshape(-1, 2), flags.reshape(-1, 2))
    assert sets == MultilabelAccumulator().update(flags.reshape(-1, 2), flags.reshape(-1, 2))


def test_a_decimal_is_rounded_as_python_rounds_it():
    scores = pa.array([decimal.Decimal("0.1"), decimal.Decimal("0.7")], pa.decimal128(10, 6))
    assert ScoreAccumulator().update([0, 1], scores) == ScoreAccumulator().update(
        [0, 1], [0.1, 0.7]
    )


def test_periods_and_intervals_are_groups_by_their_text():
    months, ages = pd.period_range("2024-01", periods=2, freq="M"), pd.cut([5, 50], [0, 30, 60])
    for held in (months, pd.Series(months), pa.array(months), list(months)):
        assert list(Accumulator().update([0, 1], [0, 1], group=held).groups) == [
            "2024-01",
            "2024-02",
        ]
    assert list(Accumulator().update([0, 1], [0, 1], group=ages).groups) == ["(0, 30]", "(30, 60]"]


def test_nanoseconds_keep_groups_apart():
    times = pd.to_datetime([1, 2])
    for held in (times, times.to_numpy(), pa.array(times), list(times)):
        keys = list(Accumulator().update([0, 1], [0, 1], group=held).groups)
        assert keys == [f"1970-01-01 00:00:00.00000000{n}" for n in (1, 2)]


RECORDS = [{"label": 1, "score": 0.9}, {"label": 0, "score": 0.8}]


@pytest.mark.parametrize(
    "hold", [pa.array, pl.Series, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist]
)
def test_a_label_beside_its_score_is_no_row_of_scores(hold):
    with pytest.raises(ValueError, match=r"the fields \['label', 'score'\]"):
        Accumulator().update([1, 0], hold(RECORDS))
    scores = hold([{"a": 0.1, "b": 0.9}, {"a": 0.8, "b": 0.2}])
    assert Accumulator().update([1, 0], scores).accuracy() == 1


def test_chunks_may_have_more_categories_together_than_their_indices_hold():
    names = [[f"{chunk}/{n}" for n in range(100)] for chunk in range(3)]
    held = pa.chunked_array(pa.array(pd.Categorical(part)) for part in names)
    flat = [name for part in names for name in part]
    assert Accumulator().update(held, flat) == Accumulator().update(flat, flat)


def test_a_lazy_column_is_refused_until_its_table_is_fetched():
    sample = duckdb.sql("select range % 3 as t, range % 3 as p from range(100) using sample 10")
    with pytest.raises(ValueError, match=r"runs its query again.*evaluate"):
        Accumulator().update(sample["t"], sample["p"])
    table = sample.df()
    assert Accumulator().update(table["t"], table["p"]).accuracy() == 1


@pytest.mark.full
def test_dask_series_are_refused_and_its_arrays_keep_their_order(needs):
    frame = needs(module="dask.dataframe").from_dict({"t": [0, 1], "p": [0, 1]}, npartitions=2)
    with pytest.raises(ValueError, match="runs its query again"):
        Accumulator().update(frame["t"], frame["p"])
    table, array = frame.compute(), needs(module="dask.array").arange(2, chunks=1)
    assert Accumulator().update(table["t"], table["p"]) == Accumulator().update(array, array)


def test_a_large_integer_beside_floats_is_stored_whole():
    acc = Accumulator().update([2**53 + 1], [2**53]).update([1.0], [1.0])
    assert from_bytes(acc.to_bytes()).labels == [1, 2**53, 2**53 + 1]


@pytest.mark.parametrize(
    "text",
    [
        "1701011234",
        "1701011231234",
        "20240501T1",
        "2024-05-01+02:00",
        "2024-05-01 12.30",
        "1 May 2024 12.30",
    ],
)
def test_text_that_only_resembles_iso_8601_is_no_time(text):
    window = TimeWindow(Accumulator(), None, "1h").update([1], [1], time="20240501T123045.5")
    with pytest.raises(ValueError, match="Use datetimes, ISO 8601 text or epoch seconds"):
        window.update([1], [1], time=[text])
    assert window.snapshot().n_samples == 1


@pytest.mark.parametrize("hold", [np.array, pa.array, pl.Series])
def test_booleans_are_no_times(hold):
    with pytest.raises(ValueError, match="time has the value True"):
        TimeWindow(Accumulator(), "1h").update([1], [1], time=hold([True]))
