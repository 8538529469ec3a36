"""The one way in which `evaluate` and the commands build a `Job`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import pyarrow as pa

from streammetrics.core.kind import Role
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
    # An option that has a namesake among the spec's columns needs no mention here.
    named = {
        x.name: getattr(columns, x.name) for x in fields(columns) if x.name in ColumnSpec._fields
    }
    named |= {"judge": columns.judge}
    named |= {"cluster": True} if plan.independent_rows else {}
    spec = ColumnSpec.of(
        target._sink.kind, plan.true, plan.pred, group=plan.group, where=plan.where, **named
    )._replace(random_buckets_if_lists=plan.independent_lists)
    job = Job(
        rows,
        spec,
        target,
        if_lists=plan.targets[1] if len(plan.targets) > 1 else None,
        time=plan.time,
        dialect=Dialect.of(plan.text),
        checkpoint=plan.checkpoint,
        truth=truth,
        id=columns.id,
        truth_id=columns.truth_id,
    )
    for of, names in spec.inputs.items():
        numbers = list(filter(is_position, map(str, names))) if len(names) > 1 else []
        table = truth if truth is not None and of.role is Role.TRUTH else rows
        if not numbers or not any(_are_positions(numbers, x, job) for x in table.files):
            continue
        if plan.scores_name_classes and of.role is Role.PREDICTION:
            raise ValueError(
                f"--score {','.join(names)} is taken for positions, which name no classes. List "
                "the classes with --labels, in the same order."
            )
        job.spec = job.spec._replace(positions=job.spec.positions.union(numbers))
    return job


def _are_positions(numbers: list[str], source: Source, job: Job) -> bool:
    """Whether a file has no columns with these names, and so they go by position."""
    if not job.dialect.header or source.size is None:  # a pipe cannot be read ahead of the run
        return "0" not in numbers
    truth, *_ = job.spec.inputs.values()
    words = [name for name in truth if not is_position(name) and job.truth is None]
    request = Request(words + numbers, source.partitions(), job.dialect)
    by_name = request._replace(by_position=False)
    return not _has_columns(source, by_name) and _has_columns(source, request)


def _has_columns(source: Source, request: Request) -> bool:
    try:
        with source.open() as file:
            if file.format in _WITH_POSITIONS:
                next(_WITH_POSITIONS[file.format](file, request), None)
    except (ValueError, OSError, pa.ArrowException):  # the run says what else is wrong
        return False
    return True
