"""The scan stage for frames, Arrow tables and dicts of columns, which are read in place."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from streammetrics.inputs.containers import require_aligned
from streammetrics.io.cells import Columns, RawColumn, as_arrow
from streammetrics.io.fields import FieldPath, arrow_field
from streammetrics.io.pipeline import Chunk, Pipeline

# A user's frame of any library, an Arrow table or a dict, whose columns are looked up by name.
Table: TypeAlias = Any


def column_names(table: Table) -> Sequence[str]:
    if getattr(table, "column_names", None):
        return list(table.column_names)
    return list(table.columns if hasattr(table, "columns") else table)


def root_columns(names: Iterable[str], present: Sequence[str]) -> list[str]:
    """Return the top-level columns that hold these names, each once."""
    return list(dict.fromkeys(FieldPath.resolve(name, present).column for name in names))


def select_columns(table: Table, names: Iterable[str]) -> Columns:
    """Return these columns of a table. A name may be a path into nested data."""
    columns, present = {}, column_names(table)
    for name in names:
        root, steps = FieldPath.resolve(name, present)
        columns[name] = arrow_field(as_arrow(root, table[root]), steps) if steps else table[root]
    return columns


def process_table(table: Table, pipeline: Pipeline, start: int | None = None) -> Chunk:
    """Send a table through the pipeline as one chunk, whose first row has the number `start`."""
    names = pipeline.spec.names()
    if not (n_rows := _length(table[root_columns(names, column_names(table))[0]])):
        return Chunk({}, 0, start)  # its columns may have no types, so paths are not followed
    columns = select_columns(table, names)
    if isinstance(table, Mapping):  # the columns of a frame share one index
        require_aligned(columns)
    for name, data in columns.items() if pipeline.filter.conditions else ():
        if _length(data) != n_rows:  # which taking the wanted rows would hide
            raise ValueError(
                f"{names[0]} has {n_rows:,} rows, but {name} has {_length(data):,}. "
                "Give both one entry per row."
            )
    return pipeline.process(Chunk(columns, n_rows, start))


def _length(data: RawColumn) -> int:
    shape = getattr(data, "shape", None)  # a sparse matrix has no len
    return int(shape[0]) if shape else len(data)
