"""Files to an accumulator."""

from collections.abc import Iterable
from typing import Any

from streammetrics.accumulators.kind import Kind
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.errors import show
from streammetrics.files.dialect import Dialect
from streammetrics.files.discovery import find_sources
from streammetrics.files.run import Run, model_of
from streammetrics.inputs.selection import Names, Selection
from streammetrics.monitor.panes import Panes
from streammetrics.state import FilePath


def evaluate(
    paths: FilePath | Iterable[FilePath],
    y_true: Names = "y_true",
    y_pred: Names = "y_pred",
    *,
    into: Any = None,
    sample_weight: str | None = None,
    group: str | None = None,
    time: str | None = None,
    checkpoint: FilePath | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    time_format: str | None = None,
    text_labels: bool = False,
    ignore_case: bool = False,
    quotes: bool | None = None,
    header: bool = True,
    delimiter: str | None = None,
) -> Any:
    """Count the named columns of files, globs or folders; "-" is standard input.

    Returns `into`, an accumulator or a window by time, with the rows added. Without it, returns
    an `Accumulator`, or a `MultilabelAccumulator` if the truth holds lists. If any row is refused,
    `into` stays as it was. `docs/files.md` describes the formats and the other options.
    """
    if not isinstance(into, Kind | Panes | None):
        raise ValueError(f"into must be an accumulator or a window by time, not {show(into)}.")
    if time is not None and not isinstance(into, Panes):
        raise ValueError("time needs a window, as in into=TimeWindow(Accumulator(), None, '1d').")
    target = Accumulator() if into is None else into
    y_true, y_pred, sample_weight, group, time = map(
        _spelled, (y_true, y_pred, sample_weight, group, time)
    )
    counts = Run(
        find_sources(paths),
        Selection.of(model_of(target)._inputs, y_true, y_pred, sample_weight, group),
        target,
        MultilabelAccumulator() if into is None else None,
        time,
        Dialect(
            encoding, decimal, time_format, text_labels, ignore_case, quotes, header, delimiter
        ),
        checkpoint,
    ).counts()
    return counts if into is None else into.merge(counts)


def _spelled(names: Any) -> Any:
    """Positions as the command gives them: in text."""
    if isinstance(names, list | tuple):
        return list(map(_spelled, names))
    return str(names) if isinstance(names, int) else names
