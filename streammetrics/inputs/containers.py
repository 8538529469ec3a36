"""Any container to a column. A library is only touched if the user has imported it."""

import itertools
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

import numpy as np

from streammetrics.arrays import Array, objects
from streammetrics.errors import RowError, show
from streammetrics.extras import is_instance
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column, from_objects
from streammetrics.inputs.labels import Coded, is_missing
from streammetrics.inputs.lists import SetColumn, Sets
from streammetrics.inputs.masks import shape_advice
from streammetrics.inputs.named_columns import TableColumn, from_fields, titled
from streammetrics.inputs.tensors import TensorColumn, dense, is_tensor, on_host, stays_in_torch

_QUERY_ENGINES = {"duckdb", "_duckdb", "ibis", "datafusion"}
_QUERIED_APART = (
    "Each lazy column runs its query again, and may get other rows, or another order. Fetch the "
    "table once and pass its columns, or pass the query to evaluate."
)


def column(name: str, data: Any) -> Column:
    if isinstance(data, np.ndarray):
        return _from_numpy(name, data)
    if isinstance(data, list | tuple):
        return _from_objects(name, objects(data))
    if isinstance(data, Column):
        return data
    if is_tensor(data):
        data = dense(name, data)
        _require_rows(name, data)
        return (
            TensorColumn(name, data) if stays_in_torch(data) else _from_numpy(name, on_host(data))
        )
    if is_instance(data, "pandas", "DataFrame"):
        return _from_frame(name, data)
    if is_instance(data, "pandas", "Series", "Index") or is_instance(
        data, "pandas.api.extensions", "ExtensionArray"
    ):
        return titled(_from_pandas(name, getattr(data, "array", data)), getattr(data, "name", None))
    if is_instance(data, "polars", "DataFrame"):
        return from_fields(name, [(s.name, column(name, s)) for s in data.get_columns()])
    if is_instance(data, "polars", "Series") and re.search("Object|Int128", str(data.dtype)):
        return column(name, data.to_list())  # Arrow has no such types, and would get addresses
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        return _from_sparse(name, data)
    if _is_query(data):
        raise ValueError(f"{name} is a query, and holds no rows yet. {_QUERIED_APART}")
    if is_instance(data, "pyarrow", "Array", "ChunkedArray") or any(
        hasattr(data, method) for method in ("__arrow_c_array__", "__arrow_c_stream__")
    ):
        found = _from_arrow(name, data)
        return titled(found, data.name) if is_instance(data, "polars", "Series") else found
    if is_scalar(data) or isinstance(data, Mapping | Set):
        raise ValueError(
            f"{name} must be a sequence with one entry per row, not {show(data)}. "
            "Put a single event in a list, or use update_one."
        )
    if hasattr(data, "__array__"):
        return _from_numpy(name, np.asarray(data))
    return _from_objects(name, objects(data))


def _is_query(data: object) -> bool:
    return (
        type(data).__module__.partition(".")[0] in _QUERY_ENGINES
        or is_instance(data, "polars", "LazyFrame", "Expr")
        or is_instance(data, "pyspark.sql", "DataFrame", "Column")
        or is_instance(data, "dask.dataframe", "Series", "DataFrame")
    )


def is_scalar(value: Any) -> bool:
    if isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0:
        return True
    protocols = ("__array__", "__arrow_c_array__", "__arrow_c_stream__")
    is_column = isinstance(value, Iterable | Column) or any(hasattr(value, p) for p in protocols)
    return not is_column


def require_aligned(arguments: Mapping[str, object]) -> None:
    """Refuse pandas objects that have the same index in different orders.

    Rows are paired by position, which is then surely not what was meant. Indexes that have nothing
    to do with each other say nothing about the order.
    """
    if (pandas := sys.modules.get("pandas")) is None:
        return
    # Another thread may still be importing it.
    indexed = getattr(pandas, "Series", ()), getattr(pandas, "DataFrame", ())
    indexes = [(name, x.index) for name, x in arguments.items() if isinstance(x, indexed)]
    for (first, mine), (name, theirs) in itertools.combinations(indexes, 2):
        if len(mine) != len(theirs) or mine.nlevels != theirs.nlevels or mine.equals(theirs):
            continue
        if mine.isin(theirs).all() and theirs.isin(mine).all():
            raise ValueError(
                f"{first} and {name} have the same index in different orders. To pair rows by "
                f"index, pass {name}.reindex({first}.index). To pair them by position, pass "
                f"{name}.to_numpy()."
            )


def _from_arrow(name: str, data: Any) -> Column:
    from streammetrics.inputs.arrow import from_arrow

    return from_arrow(name, data)


def _require_rows(name: str, array: Any) -> None:
    if not array.ndim:
        raise ValueError(f"{name} is a single value. Put it in a list, or use update_one.")
    if array.ndim > 2:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, and needs one entry per row. "
            f"{shape_advice(name, array)}"
        )


def _from_numpy(name: str, array: Array) -> Column:
    _require_rows(name, array)
    masked = type(array) is not np.ndarray and np.ma.is_masked(array)
    values, absent = np.asarray(array), np.ma.getmaskarray(array) if masked else None
    if values.dtype.names:
        fields = [(field, _from_numpy(name, array[field])) for field in values.dtype.names]
        return from_fields(name, fields, is_record=True)
    found = ArrayColumn(name, values, absent)
    if values.dtype == object and found.width is None and absent is None:
        return _from_objects(name, found.values)
    return found if found.width is None else found.typed()


def _is_nested(value: Any) -> bool:
    return isinstance(value, Collection) and not (is_scalar(value) or isinstance(value, Mapping))


def _from_objects(name: str, rows: Array) -> Column:
    first = next((row for row in rows if not is_missing(row)), None)
    if hasattr(first, "toArray"):  # MLlib's vectors
        rows = objects(row.toArray() if hasattr(row, "toArray") else row for row in rows)
    elif not _is_nested(first):
        floats = isinstance(first, float | np.floating)
        return from_objects(name, rows) if floats else ArrayColumn(name, rows)
    kinds = set(map(type, rows))
    if kinds <= {list, tuple, set}:
        absent = np.zeros(len(rows), bool)
    else:
        absent = np.fromiter((not _is_nested(row) for row in rows), bool, len(rows))
    for row in absent.nonzero()[0]:
        if not is_missing(rows[row]):
            remedy = "The other rows are lists; make this one a list too."
            raise RowError(name, f"the single value {show(rows[row])}", row, remedy)
    sizes = np.zeros(len(rows), np.int64)
    sizes[~absent] = list(map(len, rows[~absent]))
    present = rows[~absent]
    fields = _names_in(first) if is_instance(first, "pandas", "Series") else []
    items = _items(
        name, objects(_in_order_of(first, row) for row in present) if fields else present
    )
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    ordered = not any(issubclass(kind, Set) for kind in kinds)
    lists = SetColumn(name, Sets(offsets, items, absent if absent.any() else None, ordered))
    lists.fields = fields
    return lists


def _in_order_of(first: Any, row: Any) -> Any:
    """Match the values in a frame's row to those of the first row, by their names."""
    if (
        not is_instance(row, "pandas", "Series")
        or row.index.equals(first.index)
        or not row.index.is_unique
    ):
        return row
    return row[first.index] if sorted(_names_in(row)) == sorted(_names_in(first)) else row


def _names_in(series: Any) -> list[str]:
    """A frame's row is indexed by the names of columns, and a series of labels by row numbers."""
    is_row = series.dtype.kind == "f" or series.index.dtype.kind not in "iu"
    return list(map(str, series.index)) if is_row else []


def _items(name: str, rows: Array) -> Column:
    """What lists hold, one after another. Arrays of one sort are joined without a Python loop."""
    first = rows[0]
    is_array = is_tensor(first) or (type(first) is np.ndarray and first.dtype.kind in "biuf")
    if is_array and all(
        type(row) is type(first) and row.ndim == 1 and row.dtype == first.dtype for row in rows
    ):
        join = sys.modules["torch"].cat if is_tensor(first) else np.concatenate
        return column(name, join(list(rows)))
    return _from_objects(name, objects(itertools.chain.from_iterable(rows)))


def _from_pandas(name: str, array: Any) -> Column:
    pandas = sys.modules["pandas"]
    if isinstance(array, pandas.Categorical):
        if array.categories.dtype.kind == "f":  # they may be scores or weights
            return _from_numpy(name, np.asarray(array))
        absent = array.codes < 0 if array.codes.min(initial=0) < 0 else None
        return CodedColumn(Coded.of(name, array.codes, array.categories.tolist(), absent))
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _from_arrow(name, array.__arrow_array__())
    if isinstance(array, pandas.arrays.DatetimeArray):
        return ArrayColumn(name, np.asarray(array if array.tz is None else array.tz_convert(None)))
    nullable = (pandas.arrays.IntegerArray, pandas.arrays.FloatingArray, pandas.arrays.BooleanArray)
    if isinstance(array, nullable):
        absent = array.isna()
        values = array.to_numpy(array.dtype.numpy_dtype, na_value=False)
        return ArrayColumn(name, values, absent if absent.any() else None)
    return _from_numpy(name, np.asarray(array))


def _from_frame(name: str, frame: Any) -> Column:
    dtypes = set(frame.dtypes)
    if frame.shape[1] > 1 and all(isinstance(d, np.dtype) and d.kind in "biu" for d in dtypes):
        return TableColumn(name, frame.to_numpy(np.result_type(*dtypes)), frame.columns)
    if frame.shape[1] > 1 and dtypes in ({np.dtype("f2")}, {np.dtype("f4")}, {np.dtype("f8")}):
        return TableColumn(name, frame.to_numpy(), frame.columns)
    return from_fields(name, [(key, column(name, series)) for key, series in frame.items()])


def _from_sparse(name: str, matrix: Any) -> Column:
    if matrix.ndim != 2:
        raise ValueError(f"{name} is a sparse vector. Pass a matrix, or a dense column.")
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()  # summing duplicates works in place, and this may be the caller's
        rows.sum_duplicates()
    sets = Sets(rows.indptr, ArrayColumn(name, rows.indices))
    return SetColumn(name, sets, rows.shape[1], rows.data)
