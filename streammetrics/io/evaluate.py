"""Any table to an accumulator."""

import difflib
import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

from streammetrics import docstrings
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
P = ParamSpec("P")
Column = str | int  # a name or a position

# The help of a flag also describes its argument of `evaluate`, unless it names other flags.
documented = docstrings.documented.extended(
    **{
        f"flag_{field.name}": textwrap.fill(get_args(field.type)[1].help, 92)
        for field in (*fields(ColumnOptions), *fields(TextOptions))
    }
)


# What takes the place of the command's flags that are no arguments of `evaluate`.
_FOR_FLAGS = {
    "by": "group=",
    "true": "y_true=",
    "pred": "y_pred=",
    "weight": "sample_weight=",
    "score": "y_pred= with into=ScoreAccumulator()",
    "bins": "into=Slices(Accumulator(), bins=...)",
    "skip_missing": 'into=Accumulator(missing="skip")',
    **{x: f"into=Accumulator({x}=...)" for x in ("labels", "missing")},
    **{x: f"into=ScoreAccumulator({x}=...)" for x in ("pos_label", "logits", "threshold")},
    **dict.fromkeys(("every", "tz"), "into=TimeWindow(...)"),
}


def _suggesting_arguments(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse an unknown keyword with the argument that was likely meant."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in (name for name in keywords if name not in known):
            nearest = "".join(f"{x}=" for x in difflib.get_close_matches(name, known, 1))
            hint = f" Use {meant}." if (meant := _FOR_FLAGS.get(name, nearest)) else ""
            raise TypeError(f"{function.__name__}() has no argument {show(name)}.{hint}")
        return function(*arguments, **keywords)

    return checked


class _EvaluateKeywords(TypedDict, total=False):
    """The other arguments of `evaluate`, for its overloads."""

    sample_weight: Column | None
    count: Column | None
    cluster: Column | bool | None
    example: Column | None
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
@_suggesting_arguments
@documented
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
    example: Column | None = None,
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
    r"""Count the predictions in files, a data frame, a query or a database table.

    Only the named columns are read, a piece at a time, so the table need not fit in memory. A
    column of a file may also be given by its number, from 1, or as a path into nested fields, such
    as "choices.0.label". If any row is refused, nothing is counted.

    Parameters
    ----------
    paths : str, path-like, table, or an iterable of them
        Files, folders, globs or URLs of CSV, Parquet, Arrow, JSON or workbooks; a Delta or Iceberg
        table; or a database's file or URL. It may also be a dict of columns, a frame or query of
        pandas, polars, Arrow, DuckDB, Ibis, Dask or Spark, or a Hugging Face dataset.
    y_true : str, int or list of str
        The column of true labels. For multilabel data, it may be a list of indicator columns.
    y_pred : str, int or list of str
        The column of predictions. Give a list for scores with a column per class, or for the two
        models of a `PairedAccumulator`.
    into : accumulator, TimeWindow or DecayWindow, optional
        What to add the rows to. Its kind and options say how they are counted: for example, pass
        `ScoreAccumulator()` for scores, or `Accumulator(missing="skip")` to drop empty cells.
    sample_weight : str or int, optional
        {flag_weight}
    group : str, int or list of str, optional
        Also keep counts for each value of this column. A list of columns gives `Slices`.
    count : str or int, optional
        {flag_count}
    cluster : str, int or True, optional
        {flag_cluster}
        True says that the rows are independent.
    example : str or int, optional
        {flag_examples}
    judge : str or int, optional
        With an `AuditAccumulator` as `into`, the column of a cheap second opinion on each label.
    time : str or int, optional
        With a window as `into`, the column that says when each row happened.
    table : str, optional
        The table to read, if `paths` is a database.
    truth : str, path-like or table, optional
        Another table, which holds the true labels and is joined by `id`. It may be any source but
        Dask or Spark. This needs the `join` extra.
    truth_table : str, optional
        The table of true labels, in the database that `truth` names, or else in that of `paths`.
    id : str or int, optional
        The column of the rows' IDs, by which `truth` is joined. Without `truth`, the IDs pair these
        rows with those of another run, so that `difference` can detect smaller changes.
    truth_id : str or int, optional
        The column of IDs in `truth`, if it has another name than `id`.
    where : dict, optional
        Count only the rows that have these values, as in `{"split": "test"}`. A list of values
        allows any of them, and None matches an empty cell.
    checkpoint : str or path-like, optional
        A file in which progress through files is saved every few seconds. After a crash, the same
        call resumes from there, and counts each row once.
    extract : str, optional
        {flag_extract}
    relabel : dict, optional
        New names for labels, as in `{"yes": 1, "no": 0}`, which apply after `extract`. Labels that
        get the same name are joined, and None makes a label missing.
    naive_times : {"utc", "local"}, optional
        If `into` is a window with a `tz`, whether times that name no zone are in UTC or in `tz`.
    encoding : str
        {flag_encoding}
    decimal : {".", ","}, optional
        {flag_decimal}
    time_format : str, optional
        {flag_time_format}
    text_labels : bool
        {flag_text_labels}
    ignore_case : bool
        {flag_ignore_case}
    quotes : bool, optional
        {flag_quotes}
    header : bool
        {flag_header}
    delimiter : str, optional
        {flag_delimiter}

    Returns
    -------
    accumulator or window
        `into`, with the rows added. Without it, a new `Accumulator`, or a `MultilabelAccumulator`
        if the truth holds lists. With a list as `group`, it is `Slices` of one of those.

    Notes
    -----
    With an `AuditAccumulator` as `into`, rows that have no truth count too. With other kinds they
    are refused, even with `missing="skip"`, if skipping them would bias the figures.

    Examples
    --------
    >>> from streammetrics import ScoreAccumulator, evaluate
    >>> rows = {"y_true": [1, 0, 1], "y_pred": [1, 0, 0], "p": [0.9, 0.2, 0.4], "shop": list("aab")}
    >>> evaluate(rows, group="shop").groups["a"].accuracy()
    1.0
    >>> evaluate(rows, y_pred="p", into=ScoreAccumulator()).roc_auc()
    1.0

    The answers of a language model, from a file:

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "answers.csv")
    ...     _ = path.write_text("gold,answer\n1,It is yes.\n0,It is no.\n")
    ...     acc = evaluate(path, "gold", "answer", extract=r"is (\w+)", relabel={"yes": 1, "no": 0})
    >>> acc.accuracy()
    1.0
    """
    # The fields of the classes of options are filled from the arguments of the same names.
    given: dict[str, Any] = locals() | {"weight": sample_weight, "examples": example}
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
