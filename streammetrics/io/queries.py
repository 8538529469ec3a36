"""Lazy queries, built as expressions. An engine filters the rows, and counts labels itself."""

import contextlib
import datetime
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.kind import Values
from streammetrics.core.where import as_number
from streammetrics.errors import RowError
from streammetrics.inputs.amounts import MAX_ROWS, TOO_MANY_ROWS, read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.io import drivers
from streammetrics.io.drivers import Query
from streammetrics.io.plan import Plan, path_of, unplaced
from streammetrics.io.run import Target

_MAX_EDGES = 32  # of a column that the engine cuts; more would nest a query too deeply
_TEXT = (nw.String, nw.Categorical, nw.Enum)


class Narrowed(NamedTuple):
    """A query of only the wanted columns. Its own names are safe in any engine."""

    query: Query
    aliases: dict[str, str]  # by column or path; a path into a list is left to Arrow

    def renamed(self, table: Any) -> dict[str, Any]:
        return {name: table[alias] for name, alias in self.aliases.items()}

    def tables(self) -> Iterator[dict[str, Any]]:
        return map(self.renamed, drivers.tables(self.query))


def narrowed(query: Query, names: Iterable[str]) -> Narrowed:
    schema, columns = query.collect_schema(), {}
    for name in names:
        path, steps = path_of(name, schema)
        kind: Any
        kind, expression = schema[path], nw.nth(list(schema).index(path))
        for step in steps:
            if not isinstance(kind, nw.Struct) or step not in (fields := kind.to_schema()):
                break
            path, kind, expression = f"{path}.{step}", fields[step], expression.struct.field(step)
        # Ibis knows no type for a database's enums, and Arrow none for its UUIDs.
        is_foreign = kind == nw.Unknown and query.implementation.is_ibis()
        columns[path] = expression.cast(nw.String) if is_foreign else expression
    aliases = {path: f"c{place}" for place, path in enumerate(columns)}
    query = drivers.by_position(query)
    return Narrowed(query.select(x.alias(aliases[path]) for path, x in columns.items()), aliases)


def prepared(query: Query, plan: Plan) -> Narrowed:
    """The columns of a plan, without most of the rows that its conditions leave out."""
    query, aliases = narrowed(query, plan.names())
    schema, selection = query.collect_schema(), plan.selection
    for name, wanted in selection.where:
        if (alias := aliases.get(name)) and (
            test := _test(alias, schema[alias], wanted)
        ) is not None:
            query = query.filter(test)
    scores = (
        n for of, names in selection.inputs.items() if of.values is Values.SCORES for n in names
    )
    numbers = {aliases[name] for name in (*scores, selection.weight) if name in aliases}
    decimals = [alias for alias in numbers if schema[alias] == nw.Decimal]
    return Narrowed(
        query.with_columns(nw.col(decimals).cast(nw.Float64)) if decimals else query, aliases
    )


def _test(alias: str, kind: Any, wanted: Iterable[Any]) -> nw.Expr | None:
    """True at least of the rows that hold a wanted value. The host decides on those that pass."""
    values: list[Any] = []
    given, cells = [value for value in wanted if value is not None], nw.col(alias)
    if kind in _TEXT:
        values, cells = list(map(str, given)), cells if kind == nw.String else cells.cast(nw.String)
    elif kind.is_signed_integer() or kind == nw.Boolean:
        numbers: list[Any] = [x for x in map(as_number, given) if x is not None]
        values = [int(x) for x in numbers if abs(x) < 2**63 and x == int(x)]
        values = [bool(x) for x in values] if kind == nw.Boolean else values
    elif kind == nw.Date:
        with contextlib.suppress(ValueError):
            values = [datetime.date.fromisoformat(str(value)) for value in given]
    if not values:
        return None
    test = nw.any_horizontal(*(cells == nw.lit(value) for value in values), ignore_nulls=False)
    return test | cells.is_null() if None in wanted else test


def can_sum(source: Narrowed, plan: Plan) -> bool:
    """Whether each input is one label, and all else one plain value, so that rows repeat."""
    schema, selection = source.query.collect_schema(), plan.selection
    kinds = {name: schema[alias] for name, alias in source.aliases.items()}
    return (
        plan.time is None
        and all(of.values is Values.LABELS and len(x) == 1 for of, x in selection.inputs.items())
        and all(name in kinds for name in plan.names())
        and not any(kind.is_nested() or kind in (nw.Unknown, nw.Object) for kind in kinds.values())
        and (selection.weight is None or kinds[selection.weight].is_numeric())
        and (selection.weight is None or not selection.deals)  # a sum of weights cannot be dealt
        # IDs, and the columns of slices together, may make as many groups as there are rows.
        and not (drivers.holds_groups(source.query) and (selection.keys or selection.cluster))
    )


def summed(source: Narrowed, plan: Plan) -> Target:
    """Run one GROUP BY. What `update` would refuse or skip stays in groups of its own."""
    (query, aliases), selection = source, plan.selection
    keys = {name: aliases[name] for name in selection._replace(weight=None).names()}
    schema, sums = query.collect_schema(), {"n": nw.len()}
    others, by = {*selection._replace(keys=()).names()}, [*keys.values()]
    for name, edges in selection.slicing.bins.items() if selection.slicing else ():
        if (
            name in keys.keys() - others
            and schema[keys[name]].is_numeric()
            and len(edges) <= _MAX_EDGES
        ):
            query = query.with_columns(_cut(query, keys[name], edges))
    if selection.weight is not None:
        # A sum hides nulls, NaNs and negative weights. Narrow types would round or wrap.
        weight, by = nw.col(aliases[selection.weight]), [*by, "is_negative", "odd"]
        odd = nw.when(~(weight <= sys.float_info.max)).then(weight)
        query = query.with_columns(w=weight.cast(nw.Float64), is_negative=weight < 0, odd=odd)
        sums |= {"total": nw.col("w").sum(), "least": nw.col("w").min()}
    counts = plan.blank.empty()
    try:
        for table in drivers.summaries(query, by, sums):
            _feed(counts, plan, {name: table[alias] for name, alias in keys.items()}, table)
    except RowError as error:
        raise unplaced(error) from None
    return counts


def _cut(query: Query, alias: str, edges: list[float]) -> nw.Expr:
    """One number for each range, so that its rows are one group. What is not finite stays."""
    kind, cells = query.collect_schema()[alias], drivers.as_floats(query, alias)
    bounds = np.array(edges, np.float32 if kind == nw.Float32 else np.float64).tolist()
    cut = nw.when(cells <= sys.float_info.max).then(nw.lit(edges[-1])).otherwise(cells)
    for bound, below in zip(bounds[::-1], [*edges[-2::-1], -sys.float_info.max], strict=True):
        cut = nw.when(cells < bound).then(nw.lit(below)).otherwise(cut)
    return cut.alias(alias)


def _feed(counts: Target, plan: Plan, keys: dict[str, Any], sums: Any) -> None:
    selection, n_rows = plan.selection, column("count", sums["n"])
    if not len(n_rows):
        return
    batch = selection._replace(weight=None).batch(keys)
    weights = None if selection.weight is None else _weights(sums)
    batch = batch._replace(weights=weights)
    if (kept := plan.kept(keys)) is not None:
        batch, n_rows = batch.take(kept), n_rows.take(kept)
    for part in _with_rows(batch, read_counts(n_rows).values) if batch.size else ():
        counts._sink.feed(part)


def _weights(sums: Any) -> Column:
    """Each group's sum or, if its weights are bad or missing, one of those."""
    sign, odd, total, least = (
        column("sample_weight", sums[name]).numbers()
        for name in ("is_negative", "odd", "total", "least")
    )
    weights = np.where(sign == 1, least, np.where(np.isnan(odd), total, odd))
    return ArrayColumn("sample_weight", np.where(np.isnan(sign), np.nan, weights))


def _with_rows(batch: Batch, n_rows: Array) -> Iterator[Batch]:
    """Batches with counts, for groups of `n_rows` whose weight is the sum of theirs."""

    def part(counts: Array, weights: Array | None) -> Batch:
        amounts = None if weights is None else ArrayColumn("sample_weight", weights)
        return batch._replace(counts=ArrayColumn("count", counts), weights=amounts)

    each = np.ones(batch.size, np.int64)
    if batch.counts is not None:
        each, uncounted = (found := read_counts(batch.counts)).values, found.absent
        if each.astype(float) @ n_rows > MAX_ROWS:
            raise ValueError(TOO_MANY_ROWS)
        if uncounted is not None:  # one row of each is refused or skipped, and then the others are
            yield batch.take(np.flatnonzero(uncounted))
            yield part((n_rows - 1) * uncounted, np.full(batch.size, np.nan))
            each = each * ~uncounted
    if batch.weights is None:
        yield part(each * n_rows, None)
        return
    # One row takes all the weight, since the mean times the rows would round.
    weights, is_counted = batch.weights.numbers(), each > 0
    yield part(
        is_counted.astype(np.int64), np.where(weights > 0, weights * np.maximum(each, 1), weights)
    )
    yield part(each * n_rows - is_counted, weights * 0)
