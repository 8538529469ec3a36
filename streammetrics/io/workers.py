"""Spark and Dask run the pipeline where partitions lie. Tasks have no effects, so may retry."""

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.slices import for_groups
from streammetrics.errors import show
from streammetrics.io.dialect import Dialect
from streammetrics.io.merging import added
from streammetrics.io.queries import Projection
from streammetrics.io.run import PipelineRun
from streammetrics.io.spec import ColumnSpec
from streammetrics.io.tables import Table, process_table, root_columns

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from dask.delayed import Delayed

_FAN_IN = 16
_MERGERS = 4  # Spark tasks that add up the runs, so that the driver gets few
_BUNDLE_BYTES = 1 << 23
_RESULT = "run binary, refusal string"

Batches = Iterable[pa.RecordBatch]


def start_run(
    into: BaseAccumulator | None,
    *names: Any,
    cluster: str | bool | None,
    example: str | None = None,
) -> PipelineRun:
    """Start a run for `accumulate`. `names` are truth, prediction, weight, group and count."""
    if not isinstance(into, BaseAccumulator | None):
        raise ValueError(f"into must be an accumulator, not {show(into)}.")
    target = for_groups(Accumulator(), names[3]) if into is None else into
    spec = ColumnSpec.of(target._sink.kind, *names, cluster=cluster, examples=example)
    return PipelineRun(spec, target, None, Dialect())


def _count_tables(blank: PipelineRun, tables: Iterable[Table]) -> PipelineRun:
    return blank.empty().count(process_table(table, blank.pipeline) for table in tables)


def dask_partitions(frame: "DataFrame", spec: ColumnSpec) -> list["Delayed"]:
    """Return the delayed partitions of a Dask frame, with only the wanted columns."""
    return list(frame[root_columns(spec.names(), list(frame.columns))].to_delayed())


def count_on_dask(partitions: Iterable["Delayed"], run: PipelineRun) -> "Delayed":
    """Return a `Delayed` of a new run over all partitions, which are added up in a tree."""
    from dask import delayed

    count = delayed(functools.partial(_count_tables, run.empty()))
    runs = [count([partition]) for partition in partitions]
    while len(runs) > 1:
        runs = [delayed(added)(*runs[at : at + _FAN_IN]) for at in range(0, len(runs), _FAN_IN)]
    return runs[0]


def _bundle(batches: Batches) -> Iterator[pa.Table]:
    """Spark sends 10,000 rows at a time, which take less time to count than to set up for."""
    bundle, size = [], 0
    for batch in batches:
        bundle.append(batch)
        if (size := size + batch.nbytes) >= _BUNDLE_BYTES:
            yield pa.Table.from_batches(bundle)
            bundle, size = [], 0
    if bundle:
        yield pa.Table.from_batches(bundle)


def _merge_results(blank: PipelineRun, results: Batches) -> PipelineRun:
    total = blank.empty()
    for result in (row for batch in results for row in batch.to_pylist()):
        if result["refusal"] is not None:
            raise ValueError(result["refusal"])
        total.merge(pickle.loads(result["run"]))
    return total


def _as_task(count: Callable[[Batches], PipelineRun]) -> Callable[[Batches], Batches]:
    """A refusal is a result too. Raised, it would be tried again, and then lose its class."""

    def task(batches: Batches) -> Batches:
        try:
            run, refusal = pickle.dumps(count(batches)), None
        except ValueError as error:
            run, refusal = None, str(error)
            for _ in batches:  # Spark expects its input to be read
                pass
        columns = pa.array([run], pa.binary()), pa.array([refusal], pa.string())
        yield pa.record_batch(list(columns), ["run", "refusal"])

    return task


def count_on_spark(source: Projection, run: PipelineRun) -> PipelineRun:
    """Return a new run over all partitions. This uses no RDD, which Spark Connect lacks."""
    aliases, blank = source.aliases, run.empty()  # the query itself cannot be sent to the workers

    def count(batches: Batches) -> PipelineRun:
        tables = ({n: table[x] for n, x in aliases.items()} for table in _bundle(batches))
        return _count_tables(blank, tables)

    merge = functools.partial(_merge_results, blank)
    runs = source.query.to_native().mapInArrow(_as_task(count), _RESULT).repartition(_MERGERS)
    return merge(runs.mapInArrow(_as_task(merge), _RESULT).toArrow().to_batches())
