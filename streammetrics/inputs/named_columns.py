"""Matrices whose columns have names, and the check that those are in the order of the classes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import show, warn
from streammetrics.inputs.column import ArrayColumn, Column

_BOOLEANS = {"False": "0", "True": "1", "false": "0", "true": "1"}


def side_by_side(name: str, fields: list[tuple[Any, Column]], is_record: bool = False) -> Column:
    """The columns of a table, or the fields of a record, as a matrix of numbers.

    A label beside its score is no row of scores, so integers may not stand beside floats. In a
    table, whose reader may have taken a column of zeros for integers, the values decide.
    """
    if len(fields) == 1:
        return fields[0][1]
    refusal = ValueError(
        f"{name} has the fields {show([field for field, _ in fields])}, which are not a score for "
        "each class. Pass only the field that holds the label, or only scores, all as floats."
    )
    try:
        vectors = [field.in_numpy() for _, field in fields]
        matrix = np.stack([vector.numbers().reshape(len(vector)) for vector in vectors], axis=1)
    except ValueError:
        raise refusal from None
    table = TableColumn(name, matrix, [field for field, _ in fields])
    if len({vector.is_float() for vector in vectors}) > 1:
        if is_record:
            raise refusal
        known = matrix[~np.isnan(matrix).any(axis=1)]
        if (known % 1).any() and not np.allclose(known.sum(axis=1), 1, atol=0.02):
            table.refusal = refusal
    return table


class TableColumn(ArrayColumn):
    """A matrix whose columns have names."""

    refusal: ValueError | None = None  # of reading it as classes; multilabel scores need no sum

    def __init__(self, name: str, values: Array, fields: Iterable[Any]) -> None:
        super().__init__(name, values)
        self.fields = list(map(str, fields))

    def as_matrix(self) -> Column:
        if self.refusal is not None:
            raise self.refusal
        return self


def require_order(columns: Sequence[Column], labels: Sequence[Any] | None) -> None:
    """Columns go by their order. Refuse tables whose names say that another one was meant."""
    tables = [table for table in columns if table.fields]
    for table in tables:
        classes = range(len(table.fields)) if labels is None else labels
        for meant in ([str(label) for label in classes], tables[0].fields):
            if table.fields != meant and _is_reordered(table.fields, meant):
                raise ValueError(
                    f"{table.name} has the columns {show(table.fields)}, which are read by their "
                    f"order. Put them in the order {show(meant)}."
                )


def warn_if_reordered(table: Column, earlier: Sequence[str]) -> None:
    if _is_reordered(table.fields, earlier):
        warn(
            f"{table.name} has the columns {show(table.fields)}, and earlier rows had "
            f"{show(earlier)}. Columns are read by their order, so these counts are mixed up."
        )


def _is_reordered(names: Sequence[str], meant: Sequence[str]) -> bool:
    """Whether the same labels are named in another order. 1, 1.0 and True are one label."""
    if len(names) != len(meant):
        return False
    found, wanted = (
        [_BOOLEANS.get(name) or name.removesuffix(".0") for name in side] for side in (names, meant)
    )
    return found != wanted and sorted(found) == sorted(wanted)
