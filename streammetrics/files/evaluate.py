"""Files to an accumulator."""

from collections.abc import Iterable
from typing import Any, TypedDict, TypeVar, Unpack, overload

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.selection import Names, Selection
from streammetrics.core.sink import sink_of
from streammetrics.errors import show
from streammetrics.files.dialect import Dialect
from streammetrics.files.discovery import find_sources
from streammetrics.files.run import Run, Target
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.state import FilePath

T = TypeVar("T", bound=Target)
Paths = FilePath | Iterable[FilePath]
Column = str | int  # a name or a position


class _Options(TypedDict, total=False):
    """The other arguments of `evaluate`, for its overloads."""

    sample_weight: Column | None
    group: Column | None
    count: Column | None
    time: Column | None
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
    paths: Paths,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: None = None,
    **options: Unpack[_Options],
) -> Accumulator | MultilabelAccumulator: ...
@overload
def evaluate(
    paths: Paths,
    y_true: Names | int = ...,
    y_pred: Names | int = ...,
    *,
    into: T,
    **options: Unpack[_Options],
) -> T: ...
def evaluate(
    paths: Paths,
    y_true: Names | int = "y_true",
    y_pred: Names | int = "y_pred",
    *,
    into: Target | None = None,
    sample_weight: Column | None = None,
    group: Column | None = None,
    count: Column | None = None,
    time: Column | None = None,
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
    """Count the named columns of files, globs or folders; "-" is standard input.

    Returns `into`, an accumulator or a window by time, with the rows added. Without it, returns
    an `Accumulator`, or a `MultilabelAccumulator` if the truth holds lists. If any row is refused,
    `into` stays as it was. `docs/files.md` describes the formats and the other options.
    """
    if not isinstance(into, BaseAccumulator | WindowByTime | None):
        raise ValueError(f"into must be an accumulator or a window by time, not {show(into)}.")
    if time is not None and not isinstance(into, WindowByTime):
        raise ValueError("time needs a window, as in into=TimeWindow(Accumulator(), None, '1d').")
    target = Accumulator() if into is None else into
    counts = Run(
        find_sources(paths),
        Selection.of(
            sink_of(target).kind, *map(_as_text, (y_true, y_pred, sample_weight, group, count))
        ),
        target,
        MultilabelAccumulator() if into is None else None,
        _as_text(time),
        Dialect(
            encoding, decimal, time_format, text_labels, ignore_case, quotes, header, delimiter
        ),
        checkpoint,
    ).counts()
    return counts if into is None else into.merge(counts)  # type: ignore[arg-type]


def _as_text(names: Any) -> Any:
    """Positions as the command gives them: in text."""
    if isinstance(names, list | tuple):
        return list(map(_as_text, names))
    return str(names) if isinstance(names, int) else names
