"""Spark dataframes."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from streammetrics.engines.plan import Plan, added
from streammetrics.extras import require
from streammetrics.inputs.selection import Names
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


def accumulate(
    frame: Any,
    y_true: Names = "y_true",
    y_pred: Names = "y_pred",
    *,
    into: Any = None,
    sample_weight: str | None = None,
    group: str | None = None,
) -> Any:
    """Count each partition's Arrow batches on its executor, and add the states up in a tree.

    Returns `into` with the counts added, or a new `Accumulator`.
    """
    plan = Plan.of(frame.columns, into, y_true, y_pred, sample_weight, group)
    names = plan.selection.names()
    # Quoted and then renamed, since Spark reads a dot in a name as a field of a struct.
    rows = frame.select(["`" + name.replace("`", "``") + "`" for name in names])
    rows = rows.toDF(*(f"c{place}" for place in range(len(names))))

    # A state is a task's result, so a task that is retried counts once.
    def count(batches: Iterable[Any]) -> Iterator[Any]:
        state = plan.count(table.rename_columns(names) for table in _bundled(batches)).to_bytes()
        yield pa.record_batch({"state": pa.array([state], pa.binary())})

    states = rows.mapInArrow(count, "state binary")
    if (n := states.rdd.getNumPartitions()) <= _FAN_IN:  # a tree of one level, with no second job
        parts = [from_bytes(row.state) for row in states.collect()]
    else:
        depth = next(d for d in range(2, 9) if n <= _FAN_IN**d)
        partials = states.rdd.map(lambda row: from_bytes(row.state))
        parts = [partials.treeAggregate(plan.empty, added, added, depth)]
    return (plan.empty if into is None else into).merge(*parts)
