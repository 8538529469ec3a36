"""`streammetrics merge`"""

from pathlib import Path
from typing import Annotated, Any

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
    confused: o.Confused = 0,
    fail_under: o.FailUnder = None,
) -> None:
    """Add up saved states, and print their report.

    \b
    Examples:
      streammetrics report east.csv --save east.state
      streammetrics merge east.state west.state --save all.state
    """
    from streammetrics.accumulators.kind import Kind
    from streammetrics.cli.output import Output
    from streammetrics.files.discovery import refuse_repeats
    from streammetrics.monitor.panes import Panes
    from streammetrics.state import load

    output = Output(form, digits, confidence, matrix, confused, fail_under)
    refuse_repeats((str(path), path.stat()) for path in states)
    total: Any = None
    for path in states:
        state = load(path)
        if not isinstance(state, Kind | Panes):
            raise ValueError(
                f"{path} holds a {state._kind}. Only counts, as --save writes them, merge."
            )
        try:
            total = state if total is None else total.merge(state)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    if save is not None:
        total.save(save)
    output.show(total if hasattr(total, "report") else total.snapshot())
