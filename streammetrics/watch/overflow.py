"""A column of groups that has all the values it may have. Later values count under "other"."""

from collections.abc import Callable

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import MAX_GROUPS, Counts
from streammetrics.core.kind import Kind
from streammetrics.core.slicing import MAX_VALUES, OTHER, KeyColumns, Seen, line
from streammetrics.errors import show, warn
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.labels import Coded


def fold_new_groups(
    batch: Batch, counts: Counts[Kind], names: list[str], warns: bool = True
) -> Batch:
    """Return the batch with no more values in each column of groups than `counts` has room for."""
    group, keys = batch.group, counts.groups
    if group is None:
        return batch
    if not isinstance(group, KeyColumns):
        seen = Seen(len(keys), keys.value_type)
        return batch._replace(group=_fold(group, names[0], seen, MAX_GROUPS - 1, keys.find, warns))
    columns = dict(group.columns)
    for name in columns.keys() - group.slicing.bins.keys():

        def find(values: list[Label], name: str = name) -> Array:
            return keys.find([line(name, value) for value in values])

        seen = counts.columns.get(name, Seen())
        columns[name] = _fold(columns[name], name, seen, MAX_VALUES, find, warns)
    return batch._replace(group=KeyColumns(group.slicing, columns))


def _fold(
    column: Column,
    name: str,
    seen: Seen,
    limit: int,
    find: Callable[[list[Label]], Array],
    warns: bool,
) -> Column:
    """`find` gives -1 for each value that is new."""
    room = max(limit - seen.n_values, 0)
    if len(column) <= room:
        return column
    coded = read_keys(column)
    n_possible = int(coded.codes.max()) - int(coded.codes.min()) + 1
    if n_possible <= room:
        return column
    (rows,) = (np.ones(len(column), bool) if coded.absent is None else ~coded.absent).nonzero()
    distinct, firsts, places = np.unique(coded.codes[rows], return_index=True, return_inverse=True)
    values = coded.at(distinct).tolist()
    new = np.flatnonzero(find(values) < 0)
    if not len(excess := new[np.argsort(firsts[new])][room:]):
        return column
    # Text cannot stand among numbers, so there such rows are in no group.
    is_text = (seen.value_type or type(values[0])) is str
    if warns:
        where = f"under {show(OTHER)}" if is_text else "in the whole, as if they had none"
        warn(f"{show(name)} has had {limit:,} values. Events with a new one count {where}.")
    for place in excess.tolist():
        values[place] = OTHER if is_text else None
    codes = np.zeros(len(column), np.intp)
    codes[rows] = places
    return CodedColumn(Coded.of(column.name, codes, values, coded.absent))
