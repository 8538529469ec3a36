"""The `streammetrics` command. Commands import what they need late, so that help is quick."""

import gc
import sys
from typing import Annotated

import typer

from streammetrics.cli.backtest import backtest
from streammetrics.cli.compare import compare
from streammetrics.cli.flags import Strict
from streammetrics.cli.merge import merge
from streammetrics.cli.report import report
from streammetrics.cli.terminal import plain_messages
from streammetrics.cli.watch import watch

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (report, merge, compare, backtest, watch):
    app.command(cls=Strict)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("streammetrics", version("streammetrics"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Classification metrics over data that never sits in memory at once.

    \b
    Examples:
      streammetrics report predictions.csv
      streammetrics merge monday.state tuesday.state
      streammetrics compare predictions.csv --pred old --against new
      streammetrics backtest logs/ --time at --reference-until 2024-05-15
      streammetrics watch events.jsonl --window 1h

    The exit code is 0 on success, 1 if a gate fails, and 2 for bad input.
    """


def main() -> None:
    gc.set_threshold(50_000)  # imports and joins make many objects, and next to no cycles
    with plain_messages():
        if sys.stdout is None:
            raise ValueError("Standard output is closed.")
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        app(prog_name="streammetrics")
