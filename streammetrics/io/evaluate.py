"""Any table to an accumulator."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypedDict, TypeVar, Unpack, overload

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.slices import Slices, for_groups
from streammetrics.errors import show
from streammetrics.io.job import open_sources
from streammetrics.io.job_plan import JobPlan, build_job
from streammetrics.io.options import ColumnOptions, TextOptions
from streammetrics.io.run import Target
from streammetrics.io.spec import Names
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.storage import FilePath

T = TypeVar("T", bound=Target)
Column = str | int  # a name or a position


class _EvaluateKeywords(TypedDict, total=False):
    """The other arguments of `evaluate`, for its overloads."""

    sample_weight: Column | None
    count: Column | None
    cluster: Column | bool | None
    judge: Column | None
    time: Column | None
    table: str | None
    truth: Any
    truth_table: str | None
    id: Column | None
    truth_id: Column | None
    where: Mapping[Any, Any] | None
    checkpoint: FilePath | None
    extract: str | None
    relabel: Mapping[Any, object] | None
    naive_times: str | None
    encoding: str
    decimal: str | None
    time_format: str | None
    text_labels: bool
    ignore_case: bool
    quotes: bool | None
    header: bool
    delimiter: str | None


@overload
def evaluate(
    paths: Any,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: None = None,
    group: Column | None = None,
    **options: Unpack[_EvaluateKeywords],
) -> Accumulator | MultilabelAccumulator: ...
@overload
def evaluate(
    paths: Any,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: None = None,
    group: list[Any],
    **options: Unpack[_EvaluateKeywords],
) -> Slices[Accumulator | MultilabelAccumulator]: ...
@overload
def evaluate(
    paths: Any,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: T,
    group: Column | list[Any] | None = None,
    **options: Unpack[_EvaluateKeywords],
) -> T: ...
def evaluate(
    paths: Any,
    y_true: Names | int = "y_true",
    y_pred: Names | int = "y_pred",
    *,
    into: Target | None = None,
    sample_weight: Column | None = None,
    group: Column | list[Any] | None = None,
    count: Column | None = None,
    cluster: Column | bool | None = None,
    judge: Column | None = None,
    time: Column | None = None,
    table: str | None = None,
    truth: Any = None,
    truth_table: str | None = None,
    id: Column | None = None,
    truth_id: Column | None = None,
    where: Mapping[Any, Any] | None = None,
    checkpoint: FilePath | None = None,
    extract: str | None = None,
    relabel: Mapping[Any, object] | None = None,
    naive_times: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    time_format: str | None = None,
    text_labels: bool = False,
    ignore_case: bool = False,
    quotes: bool | None = None,
    header: bool = True,
    delimiter: str | None = None,
) -> Target:
    """Count the named columns of files, URLs, a frame, a lazy query or an iterable of frames.

    Returns `into`, an accumulator or a window by time, with the rows added. Without it, returns
    an `Accumulator`, or a `MultilabelAccumulator` if the truth holds lists; with a list as
    `group`, `Slices` of one. `cluster` names a column of IDs, or is True for independent rows. If
    any row is refused, `into` stays as it was. `truth` is another table, which is joined by the
    column `id`, or by its own `truth_id`. Without `truth`, `id` pairs these rows with those of
    another run, for `difference`. `where` maps columns to the values that rows must have.
    `table` names the table if `paths` is a database's file or URL, and `truth_table` the truth's.
    With an `AuditAccumulator` as `into`, rows with no truth count too, and `judge` names the column
    of a second opinion. Without one, they are refused if skipping them would bias the figures.

    `extract` is a regular expression whose group, or whole match, is the prediction; without a
    match the prediction is missing. `relabel` then renames labels, and None makes one missing.
    `naive_times` is "utc" or "local": what times with no zone are, in a window that has a zone.
    `docs/tables.md` describes the sources, and `docs/files.md` the formats and the other options.

    Examples
    --------
    >>> rows = {"y_true": [1, 0], "y_pred": ["The answer is yes.", "The answer is no."]}
    >>> evaluate(rows, extract=r"answer is (\\w+)", relabel={"yes": 1, "no": 0}).accuracy()
    1.0
    """
    # The fields of the classes of options are filled from the arguments of the same names.
    given: dict[str, Any] = locals() | {"weight": sample_weight}
    given |= {"cluster": None} if isinstance(cluster, bool) else {}
    if not isinstance(into, BaseAccumulator | WindowByTime | None):
        raise ValueError(f"into must be an accumulator or a window by time, not {show(into)}.")
    if time is not None and not isinstance(into, WindowByTime):
        raise ValueError("time needs a window, as in into=TimeWindow(Accumulator(), None, '1d').")
    targets: list[Target] = (
        [for_groups(Accumulator(), group), for_groups(MultilabelAccumulator(), group)]
        if into is None
        else [into]
    )
    with open_sources(paths, truth, table, truth_table) as (rows, truths):

        def spell(names: Any) -> Any:  # a frame's columns may have numbers for names
            return _as_text(names) if rows.files or truths is not None else names

        plan = JobPlan(
            targets=targets,
            true=spell(y_true),
            pred=spell(y_pred),
            group=spell(group),
            where=spell(where),
            time=spell(time),
            columns=ColumnOptions(**{x.name: spell(given[x.name]) for x in fields(ColumnOptions)}),
            text=TextOptions(**{x.name: given[x.name] for x in fields(TextOptions)}),
            checkpoint=checkpoint,
            independent_rows=cluster is True,
        )
        counts = build_job(plan, rows, truths).counts()
    return counts if into is None else into.merge(counts)  # type: ignore[arg-type]


def _as_text(names: Any) -> Any:
    """Write the positions of columns as text, which is how the command gives them."""
    if isinstance(names, list | tuple):
        return list(map(_as_text, names))
    if isinstance(names, Mapping):
        return {_as_text(name): values for name, values in names.items()}
    return str(names) if type(names) is int else names
