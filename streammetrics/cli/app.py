"""The commands as one program. Each imports what it needs late, so that help is quick."""

from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from streammetrics import __version__
from streammetrics.cli.backtest import backtest
from streammetrics.cli.compare import compare
from streammetrics.cli.demo import demo
from streammetrics.cli.flags import add_command
from streammetrics.cli.merge import merge
from streammetrics.cli.report import report
from streammetrics.cli.terminal import without_secrets
from streammetrics.cli.watch import watch

COMMANDS: tuple[Callable[..., None], ...] = (demo, report, merge, compare, backtest, watch)


class _Program(TyperGroup):
    """The parser prints its own errors, which repeat arguments. Those may hold a password."""

    def invoke(self, ctx: Any) -> object:
        try:
            return super().invoke(ctx)
        except Exception as error:  # Its classes are private to typer.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = without_secrets(error.message)
            raise


def build_app(arguments: Collection[str]) -> typer.Typer:
    """Build the program. To start quickly, only a command among the arguments gets its flags."""
    app = typer.Typer(
        cls=_Program,
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for command in COMMANDS:
        if command.__name__ in arguments:
            add_command(app, command, COMMANDS)
        else:
            app.command(command.__name__, help=command.__doc__)(lambda: None)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print("streammetrics", __version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Classification metrics over data that never sits in memory at once.

    \b
    Examples:
      # A first run, which needs no data
      streammetrics demo
      # The report of your own file, and all flags of that command
      streammetrics report predictions.csv
      streammetrics report --help

    Results go to standard output. Errors, warnings and, on a terminal, progress go to standard
    error. A flag that takes one value is refused if it is repeated, and a flag that can have no
    effect gets a warning. Every command can take its flags from a TOML file, with --config.

    \b
    Exit codes:
      0    The command succeeded.
      1    A gate, such as --fail-under, failed. The report is still printed.
      2    The input or the flags were bad, or there was too little memory.
      70   There is a bug in streammetrics, and its traceback is printed.
      130  The command was interrupted.
      141  The program that read the output has gone.
    """
