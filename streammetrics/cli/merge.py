"""`streammetrics merge`"""

from pathlib import Path
from typing import Annotated

import typer

from streammetrics.cli import options as o


def merge(
    states: Annotated[
        list[Path], typer.Argument(metavar="STATE...", help="Files from --save, or from save().")
    ],
    save: o.Save = None,
    form: o.Output = o.Format.text,
    digits: o.Digits = 2,
    confidence: o.Confidence = None,
    matrix: o.Matrix = False,
    iou: o.Iou = False,
    confused: o.Confused = 0,
    fail_under: o.FailUnder = None,
    fail_over: o.FailOver = None,
    baseline: o.Baseline = None,
    fail_if_worse: o.FailIfWorse = None,
) -> None:
    """Add up saved states, and print their report.

    \b
    Examples:
      streammetrics report east.csv --save east.state
      streammetrics merge east.state west.state --save all.state
    """
    from streammetrics.accumulators.base import BaseAccumulator
    from streammetrics.cli.output import Output
    from streammetrics.files.discovery import refuse_repeats
    from streammetrics.files.run import Target
    from streammetrics.monitor.time_windows import WindowByTime
    from streammetrics.state import load

    def counts_in(path: Path) -> Target:
        if not isinstance(state := load(path), BaseAccumulator | WindowByTime):
            held = type(state).__name__
            raise ValueError(f"{path} holds a {held}. Only counts, as --save writes them, merge.")
        return state

    output = Output(
        form,
        digits,
        confidence,
        matrix,
        confused,
        fail_under,
        iou,
        fail_over,
        baseline,
        fail_if_worse,
    )
    refuse_repeats((str(path), path.stat()) for path in states)
    total = counts_in(states[0])
    for path in states[1:]:
        more = counts_in(path)
        try:
            total.merge(more)  # type: ignore[arg-type]
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    if save is not None:
        total.save(save)
    output.show(
        total,
        about={"Source": ", ".join(path.name for path in states[:5]) + ", …" * (len(states) > 5)},
    )
