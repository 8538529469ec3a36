"""`streammetrics merge`"""

from pathlib import PurePath
from typing import Annotated

import typer

from streammetrics.cli.options import CostOptions, OutputOptions
from streammetrics.combining.options import SelectionOptions
from streammetrics.gating.options import GateOptions
from streammetrics.io.options import SaveOptions, Variant


def merge(
    context: typer.Context,
    states: Annotated[
        list[str],
        typer.Argument(
            metavar="STATE...",
            help="Read the states that --save or Python's save() wrote. Give files, globs, URLs, "
            "or folders such as a --history of watch.",
        ),
    ],
    selection: SelectionOptions,
    output: OutputOptions,
    costs: CostOptions,
    gates: GateOptions,
    saving: Annotated[SaveOptions, Variant(without=("checkpoint",))],
) -> None:
    """Add up saved counts, and print the report of the total.

    \b
    Examples:
      # Count two parts separately, then add them up
      streammetrics report predictions.csv --where region=EU --save eu.state
      streammetrics report predictions.csv --where region=US --save us.state
      streammetrics merge eu.state us.state --save all.state
      # Every state in a folder, with a gate for CI
      streammetrics merge states/ --fail-under macro-f1=0.8 --format markdown
      # One week of a history against the week before, and why a figure fell
      streammetrics merge history/ --since 2024-05-06 --until 2024-05-13 --save last.state
      streammetrics merge history/ --since 2024-05-13 --until 2024-05-20 --baseline last.state

    A state is a file of counts. Each row counts once: a copy of a state, an older snapshot, or a
    part that a total already holds is left out with a warning. The --baseline cannot be one of the
    states to add up.

    The states must be of one kind, and have been counted with the same options. That includes --by,
    --weight and --skip-missing, and whether they have --cluster or --id. For weights, multilabel
    rows and entities it also includes whether --confidence or --baseline was given, because either
    flag changes how those rows are stored. A state that refused missing values holds none, so it
    merges with states of --skip-missing or of --missing wrong.
    """
    from streammetrics.cli.output import check_save, print_report
    from streammetrics.cli.saving import Destination
    from streammetrics.combining.biased_truths import require_steady_labelling
    from streammetrics.combining.discovery import find_states
    from streammetrics.combining.periods import Period, combine_selected
    from streammetrics.gating.runs import RunGate
    from streammetrics.monitor.time_windows import TimeWindow
    from streammetrics.remote import redacted

    costs.apply(context)
    gate = RunGate(gates, output.confidence)
    check_save(saving.save, gate)
    period = Period(selection.since, selection.until)
    about = {"Period": str(period), "Only where": ", ".join(selection.where or ())}
    about = {title: text for title, text in about.items() if text}
    found = [location for given in states for location in find_states(given)]
    # A total may replace one of its parts. A selection would lose that state's other rows.
    (destination := Destination(saving.save, saving.origin)).check(found if about else ())
    _require_apart(found, gates.baseline, saving.save)
    total, census = combine_selected(found, period, selection.where)
    if isinstance(total, TimeWindow):
        require_steady_labelling(total)
    destination.save(total, census.as_attachment() if census and saving.save else None)
    names = [PurePath(redacted(given)).name or given for given in states]
    source = ", ".join(names[:5]) + ", …" * (len(names) > 5)
    print_report(total, output, gate, {"Source": source} | about)


def _require_apart(states: list[str], baseline: str | None, save: str | None) -> None:
    """Refuse a baseline among the states, and a --save into the history that they come from."""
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
