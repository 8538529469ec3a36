"""From a command's options to the tables that it opens and the plan of what it counts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.slices import Slices
from streammetrics.core.kind import Feature
from streammetrics.errors import show
from streammetrics.io.choices import choose_accumulators, choose_audit
from streammetrics.io.job import TableSource, open_sources
from streammetrics.io.job_plan import JobPlan
from streammetrics.io.options import (
    GroupOptions,
    SourceOptions,
    TableOptions,
    Task,
    TimelineOptions,
)
from streammetrics.io.run import Target
from streammetrics.monitor.calendars import length_of
from streammetrics.monitor.time_windows import TimeWindow


class Grouping(NamedTuple):
    """--by and --bins. One column of values gives groups, and anything more gives slices."""

    columns: list[str]
    bins: dict[str, list[float]]

    @classmethod
    def parse(cls, options: GroupOptions) -> "Grouping":
        bins: dict[str, list[float]] = {}
        for flag in options.bins or ():
            name, _, edges = (part.strip() for part in flag.rpartition("="))
            try:
                numbers = list(map(float, edges.split(",")))
            except ValueError:
                numbers = []
            if not name or not numbers or name in bins:
                raise ValueError(
                    f"--bins takes each column once, as in age=30,50, not {show(flag)}."
                )
            bins[name] = numbers
        by = options.by or []
        return cls([*by, *(name for name in bins if name not in by)], bins)

    @property
    def group(self) -> list[str] | str | None:
        """The columns, in the form of the `group` argument of `evaluate`."""
        return self.columns if self.bins or self.columns[1:] else next(iter(self.columns), None)

    def apply(self, accumulator: BaseAccumulator) -> BaseAccumulator:
        """Wrap the accumulator in `Slices`, if groups will not do."""
        return Slices(accumulator, bins=self.bins) if isinstance(self.group, list) else accumulator


def parse_where(flags: list[str] | None) -> dict[str, list[str | None]]:
    """Return the allowed values of each --where column. An empty value stands for a missing one."""
    where: dict[str, list[str | None]] = {}
    for flag in flags or ():
        name, equals, value = flag.partition("=")
        if not (name and equals) or name[-1] in "!<>~" or value.startswith("="):
            raise ValueError(f"--where takes COL=VALUE and nothing else, not {show(flag)}.")
        where.setdefault(name.strip(), []).append(value or None)
    return where


def plan_job(
    options: TableOptions, accumulators: Sequence[BaseAccumulator], checkpoint: str | None
) -> JobPlan:
    """Plan to count the columns that the options name, broken down as they say."""
    predictions, grouping = options.predictions, Grouping.parse(options.groups)
    return JobPlan(
        targets=[grouping.apply(accumulator) for accumulator in accumulators],
        true=predictions.true_columns,
        pred=predictions.predicted_columns,
        group=grouping.group,
        where=parse_where(options.groups.where),
        time=None,
        columns=options.columns,
        text=options.text,
        checkpoint=checkpoint,
        scores_name_classes=bool(predictions.score) and predictions.labels is None,
    )


def plan_one_model(options: TableOptions, checkpoint: str | None) -> JobPlan:
    """Plan to count one model's predictions, with the accumulator that suits them."""
    text = options.text
    accumulators = choose_accumulators(options.predictions, text.text_labels, text.relabel)
    return plan_job(options, accumulators, checkpoint)


def add_timeline(plan: JobPlan, timeline: TimelineOptions, step: str) -> JobPlan:
    """Have the plan count each step of time apart. `step` is --every, or its default."""
    length_of(step, "--every")
    windows: list[Target] = [
        TimeWindow(target, None, step, max_ahead=None, tz=timeline.tz) for target in plan.targets
    ]
    return replace(plan, targets=windows, time=timeline.time)


def plan_report(
    options: TableOptions, timeline: TimelineOptions, checkpoint: str | None, needs_intervals: bool
) -> JobPlan:
    """Plan the count behind a report."""
    if timeline.every and not timeline.time:
        raise ValueError("--every needs --time, the column of times.")
    if options.predictions.task is Task.audit:
        audit = choose_audit(options.predictions, options.text.text_labels)
        plan = plan_job(options, [audit], checkpoint)
    else:
        plan = plan_one_model(options, checkpoint)
    if options.columns.cluster is None:
        # Intervals for weights, sets and entities need each row in a random bucket. Unweighted
        # labels and scores give most intervals without, and so can merge with any plain state.
        kind = plan.targets[0]._sink.kind
        is_plain = options.columns.weight is None and Feature.MATRIX in kind.offers
        plan = replace(
            plan,
            independent_rows=(needs_intervals or kind.slicing is not None) and not is_plain,
            independent_lists=needs_intervals and len(plan.targets) > 1,
        )
    return add_timeline(plan, timeline, timeline.every or "1d") if timeline.time else plan


def open_tables(
    files: list[str], sources: SourceOptions
) -> AbstractContextManager[tuple[TableSource, TableSource | None]]:
    """Give the table of predictions and, if the truth lies apart, its table."""
    return open_sources(files, sources.truth or None, sources.table, sources.truth_table)
