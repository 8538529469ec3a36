"""Spark and Dask count partitions where they lie. A state is a task's result, so it may retry."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from streammetrics.io.plan import Plan, added, path_of
from streammetrics.io.queries import Narrowed
from streammetrics.io.run import Target
from streammetrics.state import from_bytes

_FAN_IN = 16
_MERGERS = 4  # Spark tasks that add up the states, so that the driver gets few
_BUNDLE_BYTES = 1 << 23
_RESULT = "state binary, refusal string"


def partitions_of(frame: Any, plan: Plan) -> list[Any]:
    """Those of a Dask frame, with only the wanted columns."""
    roots = dict.fromkeys(path_of(name, list(frame.columns))[0] for name in plan.names())
    return list(frame[list(roots)].to_delayed())


def on_dask(partitions: Iterable[Any], plan: Plan, *earlier: Target) -> Any:
    """A `Delayed` of their counts, added up in a tree."""
    from dask import delayed

    states = [*(delayed(plan.counted)([partition]) for partition in partitions), *earlier]
    while len(states) > 1:
        states = [
            delayed(added)(*states[at : at + _FAN_IN]) for at in range(0, len(states), _FAN_IN)
        ]
    return states[0]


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


def _total(plan: Plan, results: Iterable[Any]) -> Any:
    counts: Any = plan.blank.empty()
    for result in (row for batch in results for row in batch.to_pylist()):
        if result["refusal"] is not None:
            raise ValueError(result["refusal"])
        counts.merge(from_bytes(result["state"]))
    return counts


def _task(count: Any) -> Any:
    """A refusal is a result too. Raised, it would be tried again, and then lose its class."""

    def run(batches: Iterable[Any]) -> Iterator[Any]:
        try:
            state, refusal = count(batches).to_bytes(), None
        except ValueError as error:
            state, refusal = None, str(error)
            for _ in batches:  # Spark expects its input to be read
                pass
        columns = pa.array([state], pa.binary()), pa.array([refusal], pa.string())
        yield pa.record_batch(list(columns), ["state", "refusal"])

    return run


def on_spark(source: Narrowed, plan: Plan) -> Target:
    """It uses no RDD, which Spark Connect lacks."""
    aliases = source.aliases  # the query itself cannot be sent to the workers

    def count(batches: Iterable[Any]) -> Target:
        return plan.counted(
            {n: table[x] for n, x in aliases.items()} for table in _bundled(batches)
        )

    states = source.query.to_native().mapInArrow(_task(count), _RESULT).repartition(_MERGERS)
    totals = states.mapInArrow(_task(lambda results: _total(plan, results)), _RESULT)
    counts: Target = _total(plan, totals.toArrow().to_batches())
    return counts
