"""`streammetrics merge`"""

from pathlib import PurePath
from typing import Annotated

import typer

from streammetrics.cli import options as o


def merge(
    states: Annotated[
        list[str],
        typer.Argument(
            metavar="STATE...", help="Files from --save, or folders of them, globs or URLs."
        ),
    ],
    save: o.Save = None,
    origin: o.Origin = None,
    form: o.Output = o.Format.text,
    digits: o.Digits = 2,
    confidence: o.Confidence = None,
    matrix: o.Matrix = False,
    iou: o.Iou = False,
    confused: o.Confused = 0,
    fail_under: o.FailUnder = None,
    fail_over: o.FailOver = None,
    fail_group_under: o.FailGroupUnder = None,
    baseline: o.Baseline = None,
    fail_if_worse: o.FailIfWorse = None,
    if_unsure: o.WhenUnsure = o.IfUnsure.fail,
) -> None:
    """Add up saved states so that each row counts once, and print their report.

    \b
    Examples:
      streammetrics report east.csv --save east.state
      streammetrics merge east.state west.state --save all.state
      streammetrics merge s3://bucket/parts --baseline released.state --fail-if-worse accuracy=0.01
    """
    from streammetrics.cli.output import Output, parse_gate
    from streammetrics.cli.saving import Destination
    from streammetrics.combining.combine import combine
    from streammetrics.combining.discovery import find_states
    from streammetrics.remote import redacted

    gate = parse_gate(
        under=fail_under,
        over=fail_over,
        group_under=fail_group_under,
        if_worse=fail_if_worse,
        if_unsure=if_unsure,
        confidence=confidence,
    )
    output = Output(
        form=form,
        digits=digits,
        confidence=confidence,
        matrix=matrix,
        confused=confused,
        iou=iou,
        gate=gate,
        baseline_location=baseline,
    )
    output.check_save(save)
    (destination := Destination(save, origin)).check()
    found = [location for given in states for location in find_states(given)]
    _require_apart(found, baseline, save)
    destination.save(total := combine(found))
    names = [PurePath(redacted(given)).name or given for given in states]
    output.show(total, {"Source": ", ".join(names[:5]) + ", …" * (len(names) > 5)})


def _require_apart(states: list[str], baseline: str | None, save: str | None) -> None:
    from streammetrics.combining.discovery import is_history_step
    from streammetrics.remote import redacted
    from streammetrics.storage import identify

    if baseline and len(states) > 1 and identify(baseline) in map(identify, states):
        raise ValueError(
            f"The baseline {redacted(baseline)} is among the states to add up, so its rows would "
            "be counted with them. Keep it elsewhere."
        )
    if save and PurePath(save := identify(save)).suffix == ".state":
        histories = {PurePath(state).parent for state in states if is_history_step(state)}
        if any(PurePath(identify(folder)) == PurePath(save).parent for folder in histories):
            raise ValueError(
                f"--save {PurePath(save).name} is in the folder of a history, where watch would "
                "take it for more rows. Keep it elsewhere."
            )
