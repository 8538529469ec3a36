"""`streammetrics watch`"""

import collections
import contextlib
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Annotated

import typer

from streammetrics.cli.options import CostOptions
from streammetrics.cli.terminal import GateFailed, say, without_secrets
from streammetrics.watch.options import WatchOptions

_WARNINGS_KEPT = 10
_QUIET_SECONDS = 600  # before a warning is repeated


def watch(
    context: typer.Context,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="Read events, one JSON object per line, from these files, globs, folders or Kafka "
            "topics (kafka://HOST:PORT/TOPIC), or rows from any table that report reads. With - "
            "or no source, read standard input.",
        ),
    ] = None,
    *,
    options: WatchOptions,
    costs: CostOptions,
) -> None:
    """Monitor a live model from its JSON events or its tables.

    \b
    Examples:
      # Follow a log, and show the last 15 minutes for each region
      streammetrics watch events.jsonl --time at --window 15m --by region
      # True labels that come later, in another file
      streammetrics watch answers.jsonl --pred out.label --truth labels.jsonl --id id
      # Keep a history, learn an alarm from it, and serve a live page
      streammetrics watch events.jsonl --time at --history quality/ --port 9464
      # From a scheduler: count what is new in daily partitions, judge it, and end
      streammetrics watch parts/ --time at --history nightly/ --no-follow

    It shows a live table on a terminal, and writes JSON lines otherwise. It runs until you stop it,
    unless you pass --no-follow.

    Where a flag takes a column (COL), give a field of the events, or a path such as out.label.
    """
    from streammetrics.cli import screens
    from streammetrics.io.fields import suggest_truth_table
    from streammetrics.migrations.watch import upgrade_checkpoint
    from streammetrics.remote import redacted
    from streammetrics.watch.loop import LoopCallbacks, open_loop
    from streammetrics.watch.planning import set_up_watch

    costs.apply(context)
    setup = set_up_watch(files or [], options)
    # A database goes by the name of its table, since its URL may hold a password.
    sources = setup.tables[0] or ", ".join(map(redacted, setup.sources.events))
    truths = setup.tables[1] or ", ".join(map(redacted, setup.sources.truths))
    about = {
        "Source": sources,
        "Truth": options.predictions.true + (f", from {truths}" if truths else ""),
        "Only where": ", ".join(options.groups.where or ()),
        "Challenger": options.references.against,
    }
    with (
        suggest_truth_table([] if truths else [options.predictions.true]),
        _pace_warnings() as latest_warnings,
        open_loop(setup, upgrade_checkpoint) as loop,
    ):
        facts = {title: text for title, text in about.items() if text}
        if urls := loop.serve(facts, latest_warnings):
            say("Serving", " and ".join(urls))
        with screens.opened(loop.figures, f"Last {options.times.window}") as screen:
            callbacks = LoopCallbacks(
                show_figures=screen.show,
                show_notice=screen.tell,
                show_skipped=lambda fault: say("Skipped", fault),
                describe_notice=lambda notice: (screens.sentence(notice), screens.record(notice)),
            )
            loop.run(callbacks, shows_at_once=sys.stdout.isatty())
        if broken := loop.broken_bounds():
            for problem in broken:
                say("Failed", problem.detail)
            raise GateFailed


@contextlib.contextmanager
def _pace_warnings() -> Iterator[collections.deque[tuple[float, str]]]:
    """Repeat a lasting warning only now and then, and keep the latest warnings for the page."""
    latest = collections.deque[tuple[float, str]](maxlen=_WARNINGS_KEPT)

    def show(message: Warning | str, *_: object, **__: object) -> None:
        text, now = without_secrets(message), time.time()
        if not any(text == told and now < at + _QUIET_SECONDS for at, told in [*latest]):
            latest.append((now, text))
            say("Warning", message)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield latest
