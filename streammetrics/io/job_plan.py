"""The one way in which `evaluate` and the commands build a `Job`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import pyarrow as pa

from streammetrics.errors import warn
from streammetrics.io.dialect import Dialect
from streammetrics.io.formats import arrow, delimited, parquet
from streammetrics.io.job import Job, TableSource
from streammetrics.io.options import ColumnOptions, TextOptions
from streammetrics.io.pieces import Request, is_position
from streammetrics.io.run import Target
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec, Names
from streammetrics.storage import FilePath

_WITH_POSITIONS = {"csv": delimited.pieces, "parquet": parquet.pieces, "arrow": arrow.pieces}


@dataclass(frozen=True, kw_only=True)
class JobPlan:
    """What one pass over a table counts. It is known before the table is opened."""

    targets: Sequence[Target]  # a second one takes over if the truth turns out to hold lists
    true: Names
    pred: Names
    group: list[str] | str | None  # a list names the columns of slices
    where: Mapping[str, object] | None
    time: str | None
    columns: ColumnOptions
    text: TextOptions
    checkpoint: FilePath | None
    independent_rows: bool = False  # whether each row is a cluster of its own, for intervals
    independent_lists: bool = False  # the same, but only if the truth turns out to hold lists
    scores_name_classes: bool = False  # whether the classes came from the score columns' names


def build_job(plan: JobPlan, rows: TableSource, truth: TableSource | None) -> Job:
    """Apply a plan to the table of predictions and, if the truth lies apart, to its table."""
    columns, target = plan.columns, plan.targets[0]
    spec = ColumnSpec.of(
        target._sink.kind,
        plan.true,
        plan.pred,
        columns.weight,
        plan.group,
        columns.count,
        where=plan.where,
        cluster=True if plan.independent_rows else columns.cluster,
    )._replace(random_buckets_if_lists=plan.independent_lists)
    job = Job(
        rows,
        spec,
        target,
        plan.targets[1] if len(plan.targets) > 1 else None,
        plan.time,
        Dialect(**asdict(plan.text)),
        plan.checkpoint,
        truth,
        columns.id,
        columns.truth_id,
    )
    if plan.scores_name_classes:
        _require_named_scores(job)
    return job


def _require_named_scores(job: Job) -> None:
    """Refuse score columns that are given by position, since their names were to be the classes."""
    true, *_, scores = job.spec.inputs.values()
    numbers = list(filter(is_position, scores)) if len(scores) > 1 else []
    names = [name for name in true if not is_position(name)] + numbers
    problem = "positions, which name no classes. List the classes with --labels, in the same order."
    for source in job.table.files if numbers else ():
        request = Request(names, source.partitions(), job.dialect)
        if not job.dialect.header:
            are_positions = True
        elif source.size is None:  # a pipe's names cannot be read ahead of the run
            are_positions = False
            if "0" not in numbers:
                warn(f"--score {','.join(scores)} may be {problem}")
        else:
            by_name = request._replace(by_position=False)
            are_positions = not _has_columns(source, by_name) and _has_columns(source, request)
        if are_positions:
            raise ValueError(f"--score {','.join(scores)} is taken for {problem}")


def _has_columns(source: Source, request: Request) -> bool:
    try:
        with source.open() as file:
            if file.format in _WITH_POSITIONS:
                next(_WITH_POSITIONS[file.format](file, request), None)
    except (ValueError, OSError, pa.ArrowException):  # the run says what else is wrong
        return False
    return True
