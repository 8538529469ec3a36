"""Spark dataframes."""

from collections.abc import Iterable, Iterator
from typing import Any, overload

import pyarrow as pa

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.selection import Names
from streammetrics.engines.plan import Plan, added
from streammetrics.extras import require
from streammetrics.state import from_bytes

__all__ = ["accumulate"]

require("pyspark", "spark")

_FAN_IN = 64
_BUNDLE_BYTES = 1 << 23


def _bundled(batches: Iterable[Any]) -> Iterator[Any]:
    """Spark sends 10,000 rows at a time, which take less time to count than to set up for."""
    bundle, size = [], 0
    for batch in batches:
        bundle.append(batch)
        if (size := size + batch.nbytes) >= _BUNDLE_BYTES:
            yield pa.Table.from_batches(bundle)
            bundle, size = [], 0
    if bundle:
        yield pa.Table.from_batches(bundle)


@overload
def accumulate(
    frame: Any,
    y_true: Names = ...,
    y_pred: Names = ...,
    *,
    into: None = ...,
    sample_weight: str | None = ...,
    group: str | None = ...,
    count: str | None = ...,
) -> Accumulator: ...
@overload
def accumulate(
    frame: Any,
    y_true: Names = ...,
    y_pred: Names = ...,
    *,
    into: A,
    sample_weight: str | None = ...,
    group: str | None = ...,
    count: str | None = ...,
) -> A: ...
def accumulate(
    frame: Any,
    y_true: Names = "y_true",
    y_pred: Names = "y_pred",
    *,
    into: BaseAccumulator | None = None,
    sample_weight: str | None = None,
    group: str | None = None,
    count: str | None = None,
) -> BaseAccumulator:
    """Count each partition's Arrow batches on its executor, and add the states up in a tree.

    Returns `into` with the counts added, or a new `Accumulator`.
    """
    plan = Plan.of(frame.columns, into, y_true, y_pred, sample_weight, group, count)
    names = plan.selection.names()
    # Quoted and then renamed, since Spark reads a dot in a name as a field of a struct.
    rows = frame.select(["`" + name.replace("`", "``") + "`" for name in names])
    rows = rows.toDF(*(f"c{place}" for place in range(len(names))))

    # A state is a task's result, so a task that is retried counts once.
    def of_partition(batches: Iterable[Any]) -> Iterator[Any]:
        state = plan.counted(table.rename_columns(names) for table in _bundled(batches)).to_bytes()
        yield pa.record_batch({"state": pa.array([state], pa.binary())})

    states = rows.mapInArrow(of_partition, "state binary")
    if (n := states.rdd.getNumPartitions()) <= _FAN_IN:  # a tree of one level, with no second job
        parts = [from_bytes(row.state, type(plan.blank)) for row in states.collect()]
    else:
        depth = next(d for d in range(2, 9) if n <= _FAN_IN**d)
        partials = states.rdd.map(lambda row: from_bytes(row.state, type(plan.blank)))
        parts = [partials.treeAggregate(plan.blank, added, added, depth)]
    return (plan.blank if into is None else into).merge(*parts)
