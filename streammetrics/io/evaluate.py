"""Any table to an accumulator."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, TypeVar, Unpack, overload

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.slices import Slices, for_groups
from streammetrics.errors import show
from streammetrics.io.dialect import Dialect
from streammetrics.io.job import Job, Table
from streammetrics.io.run import Target
from streammetrics.io.spec import ColumnSpec, Names
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.storage import FilePath

T = TypeVar("T", bound=Target)
Column = str | int  # a name or a position


class _Options(TypedDict, total=False):
    """The other arguments of `evaluate`, for its overloads."""

    sample_weight: Column | None
    count: Column | None
    cluster: Column | bool | None
    time: Column | None
    truth: Any
    id: Column | None
    truth_id: Column | None
    where: Mapping[Any, Any] | None
    checkpoint: FilePath | None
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
    **options: Unpack[_Options],
) -> Accumulator | MultilabelAccumulator: ...
@overload
def evaluate(
    paths: Any,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: None = None,
    group: list[Any],
    **options: Unpack[_Options],
) -> Slices[Any]: ...
@overload
def evaluate(
    paths: Any,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: T,
    group: Column | list[Any] | None = None,
    **options: Unpack[_Options],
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
    time: Column | None = None,
    truth: Any = None,
    id: Column | None = None,
    truth_id: Column | None = None,
    where: Mapping[Any, Any] | None = None,
    checkpoint: FilePath | None = None,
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
    `docs/tables.md` describes the sources, and `docs/files.md` the formats and the other options.
    """
    if not isinstance(into, BaseAccumulator | WindowByTime | None):
        raise ValueError(f"into must be an accumulator or a window by time, not {show(into)}.")
    if time is not None and not isinstance(into, WindowByTime):
        raise ValueError("time needs a window, as in into=TimeWindow(Accumulator(), None, '1d').")
    target = for_groups(Accumulator(), group) if into is None else into
    table = Table.of(paths)
    names: Iterable[Any] = y_true, y_pred, sample_weight, group, count, cluster, time, where, id
    if table.files or truth is not None:
        names = map(_as_text, names)
    *names, cluster, time_name, where, key = names
    counts = Job(
        table,
        ColumnSpec.of(target._sink.kind, *names, where=where, cluster=cluster),
        target,
        for_groups(MultilabelAccumulator(), group) if into is None else None,
        time_name,
        Dialect(
            encoding, decimal, time_format, text_labels, ignore_case, quotes, header, delimiter
        ),
        checkpoint,
        None if truth is None else Table.of(truth),
        key,
        _as_text(truth_id),
    ).counts()
    return counts if into is None else into.merge(counts)  # type: ignore[arg-type]


def _as_text(names: Any) -> Any:
    """Positions as the command gives them: in text."""
    if isinstance(names, list | tuple):
        return list(map(_as_text, names))
    if isinstance(names, Mapping):
        return {_as_text(name): values for name, values in names.items()}
    return str(names) if type(names) is int else names
