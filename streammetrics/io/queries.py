"""The scan stage for lazy queries, with projection, filter and counting pushed to the engine."""

import dataclasses
import datetime
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dtypes import DType
from narwhals.typing import IntoDType

from streammetrics.arrays import Array
from streammetrics.core.kind import Values
from streammetrics.inputs.amounts import MAX_ROWS, TOO_MANY_ROWS, read_counts
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.io import drivers
from streammetrics.io.cells import Columns, as_column
from streammetrics.io.drivers import Query
from streammetrics.io.fields import FieldPath
from streammetrics.io.filtering import Condition
from streammetrics.io.pipeline import Chunk, Pipeline
from streammetrics.io.spec import ColumnSpec

_MAX_EDGES = 32  # of a column that the engine cuts; more would nest a query too deeply
_TEXT = (nw.String, nw.Categorical, nw.Enum)
# The columns of a group's size and weight, named like none of the user's.
_N_ROWS, _WEIGHT = "\0rows", "\0weight"


class Projection(NamedTuple):
    """A query of only the wanted columns. Its own names are safe in any engine."""

    query: Query
    aliases: dict[str, str]  # by column or path; a path into a list is left to Arrow

    def _rename(self, table: Columns) -> Columns:
        return {name: table[alias] for name, alias in self.aliases.items()}

    def tables(self) -> Iterator[Columns]:
        return map(self._rename, drivers.tables(self.query))


def project(query: Query, names: Iterable[str]) -> Projection:
    schema, columns = query.collect_schema(), {}
    for name in names:
        path, steps = FieldPath.resolve(name, schema)
        kind: IntoDType = schema[path]
        expression = nw.nth(list(schema).index(path))
        for step in steps:
            if not isinstance(kind, nw.Struct) or step not in (fields := kind.to_schema()):
                break
            path, kind, expression = f"{path}.{step}", fields[step], expression.struct.field(step)
        # Ibis knows no type for a database's enums, and Arrow none for its UUIDs.
        is_foreign = kind == nw.Unknown and query.implementation.is_ibis()
        columns[path] = expression.cast(nw.String) if is_foreign else expression
    aliases = {path: f"c{place}" for place, path in enumerate(columns)}
    query = drivers.rename_by_position(query)
    return Projection(query.select(x.alias(aliases[path]) for path, x in columns.items()), aliases)


def push_down(query: Query, pipeline: Pipeline) -> Projection:
    """Select the pipeline's columns, and drop most of the rows that its filter would drop."""
    query, aliases = project(query, pipeline.spec.names())
    schema, spec = query.collect_schema(), pipeline.spec
    for condition in pipeline.filter.conditions:
        alias = aliases.get(condition.name)
        if alias and (test := _as_expression(condition, alias, schema[alias])) is not None:
            query = drivers.as_comparable(query, alias).filter(test)
    scores = (n for of, names in spec.inputs.items() if of.values is Values.SCORES for n in names)
    numbers = {aliases[name] for name in (*scores, spec.weight) if name in aliases}
    decimals = [alias for alias in numbers if schema[alias] == nw.Decimal]
    return Projection(
        query.with_columns(nw.col(decimals).cast(nw.Float64)) if decimals else query, aliases
    )


def _as_expression(condition: Condition, alias: str, kind: DType) -> nw.Expr | None:
    """Return a test that every matching row passes, or None if the engine must keep all rows."""
    cells = nw.col(alias)
    if kind in _TEXT:
        values = condition.literals(str)
        cells = cells if kind == nw.String else cells.cast(nw.String)
    elif kind.is_signed_integer() or kind == nw.Boolean:
        values = condition.literals(bool if kind == nw.Boolean else int)
    else:
        values = condition.literals(datetime.date) if kind == nw.Date else []
    if not values:
        return None
    test = nw.any_horizontal(*(cells == nw.lit(value) for value in values), ignore_nulls=False)
    return test | cells.is_null() if None in condition.wanted else test


def can_aggregate(source: Projection, spec: ColumnSpec) -> bool:
    """Whether each input is one label, and all else one plain value, so that rows repeat."""
    schema = source.query.collect_schema()
    kinds = {name: schema[alias] for name, alias in source.aliases.items()}
    return (
        spec.time is None
        and spec.examples is None  # which differ from row to row, and are sampled here
        and spec.has_single_labels()
        and all(name in kinds for name in spec.names())
        and not any(kind.is_nested() or kind in (nw.Unknown, nw.Object) for kind in kinds.values())
        and (drivers.can_group_text(source.query) or nw.String not in kinds.values())
        and (spec.weight is None or kinds[spec.weight].is_numeric())
        # A sum of weights cannot be split among random buckets.
        and (spec.weight is None or not spec.random_buckets)
        # IDs, and the columns of slices together, may make as many groups as there are rows.
        and not (drivers.holds_groups(source.query) and (spec.keys or spec.cluster))
    )


class _GroupChunk(Chunk):
    """Rows of a GROUP BY, each of which stands for the number of rows in the column `_N_ROWS`."""

    def batches(self) -> Iterable[Batch]:
        if self.batch is None:
            return ()
        n_rows = read_counts(as_column("count", self.columns[_N_ROWS])).values
        return _expand_groups(self.batch, n_rows)


def aggregate(source: Projection, pipeline: Pipeline) -> Iterator[Chunk]:
    """Run one GROUP BY. What `update` would refuse or skip stays in groups of its own."""
    (query, aliases), spec = source, pipeline.spec
    keys = {name: aliases[name] for name in spec._replace(weight=None).names()}
    schema, sums = query.collect_schema(), {"n": nw.len()}
    others, by = {*spec._replace(keys=()).names()}, [*keys.values()]
    for name, edges in spec.slicing.bins.items() if spec.slicing else ():
        if (
            name in keys.keys() - others
            and schema[keys[name]].is_numeric()
            and len(edges) <= _MAX_EDGES
        ):
            query = query.with_columns(_cut_into_bins(query, keys[name], edges))
    if spec.weight is not None:
        # A sum hides nulls, NaNs and negative weights. Narrow types would round or wrap.
        weight, by = nw.col(aliases[spec.weight]), [*by, "is_negative", "odd"]
        odd = nw.when(~(weight <= sys.float_info.max)).then(weight)
        query = query.with_columns(w=weight.cast(nw.Float64), is_negative=weight < 0, odd=odd)
        sums |= {"total": nw.col("w").sum(), "least": nw.col("w").min()}
        decoder = dataclasses.replace(pipeline.decoder, spec=spec._replace(weight=_WEIGHT))
        pipeline = Pipeline(decoder)
    for table in drivers.group_by(query, by, sums):
        if n_groups := len(table["n"]):
            columns = {name: table[alias] for name, alias in keys.items()} | {_N_ROWS: table["n"]}
            if spec.weight is not None:
                columns[_WEIGHT] = _group_weights(table)
            yield pipeline.process(_GroupChunk(columns, n_groups))


def _cut_into_bins(query: Query, alias: str, edges: list[float]) -> nw.Expr:
    """Give each range one number, so that its rows form one group. Keep what is not finite."""
    kind, cells = query.collect_schema()[alias], drivers.as_floats(query, alias)
    bounds = np.array(edges, np.float32 if kind == nw.Float32 else np.float64).tolist()
    cut = nw.when(cells <= sys.float_info.max).then(nw.lit(edges[-1])).otherwise(cells)
    for bound, below in zip(bounds[::-1], [*edges[-2::-1], -sys.float_info.max], strict=True):
        cut = nw.when(cells < bound).then(nw.lit(below)).otherwise(cut)
    return cut.alias(alias)


def _group_weights(sums: Columns) -> Column:
    """Return each group's total weight or, if its weights are bad or missing, one of those."""
    sign, odd, total, least = (
        column("sample_weight", sums[name]).numbers()
        for name in ("is_negative", "odd", "total", "least")
    )
    weights = np.where(sign == 1, least, np.where(np.isnan(odd), total, odd))
    return ArrayColumn("sample_weight", np.where(np.isnan(sign), np.nan, weights))


def _expand_groups(batch: Batch, n_rows: Array) -> Iterator[Batch]:
    """Yield batches with counts, for groups of `n_rows` whose weight is the sum of theirs."""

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
