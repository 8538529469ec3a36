"""`streammetrics backtest`"""

import enum
from typing import Annotated, ClassVar

import typer

from streammetrics.cli.flags import flags_given_for
from streammetrics.cli.options import FORMAT, CostOptions, Files
from streammetrics.cli.terminal import say
from streammetrics.io.options import (
    SaveOptions,
    TableOptions,
    TimelineOptions,
    Variant,
    options_class,
)
from streammetrics.watch.options import BACKTEST_STEP, BacktestOptions


class BacktestFormat(enum.StrEnum):
    """How a backtest is written."""

    text = "text"
    json = "json"
    html = "html"


@options_class
class BacktestOutputOptions:
    """What `backtest` prints."""

    section: ClassVar[str] = "Output"

    format: Annotated[BacktestFormat, FORMAT] = BacktestFormat.text


def backtest(
    context: typer.Context,
    files: Files,
    alarm: BacktestOptions,
    timeline: Annotated[
        TimelineOptions,
        Variant(
            help={
                "every": "Judge the rows in steps of this length, as in 1h or 1d."
                f"  [default: {BACKTEST_STEP}]"
            }
        ),
    ],
    table: Annotated[TableOptions, Variant(without=("cluster", "pred_score"))],
    costs: CostOptions,
    output: BacktestOutputOptions,
) -> None:
    """List the incidents that an alarm would have opened in the past.

    \b
    Examples:
      # Learn from the rows before 15 May, and judge each later hour
      streammetrics backtest predictions.csv --time at --reference-until 2024-05-15 --by region
      # The folder that watch --history wrote, as a web page
      streammetrics backtest history/ --reference-until 2024-05-15 --format html > backtest.html

    Use it to tune the alarm of watch. Give it a table with --time, or else a history or saved
    states that were counted by time. It exits with 0 whatever it finds.
    """
    from streammetrics.cli.counting import count_and_save
    from streammetrics.combining.combine import combine
    from streammetrics.io.job_plan import build_job
    from streammetrics.io.planning import open_tables
    from streammetrics.remote import redacted
    from streammetrics.watch.backtest import are_states, plan_backtest, replay_alarm, require_times

    costs.apply(context)
    if timeline.time is None:
        if not are_states(files):
            raise ValueError("Name the column of times with --time, or give states or a --history.")
        if unusable := flags_given_for(context, "timeline", "table"):
            raise ValueError(f"States are counted already, and take no {unusable[0]}.")
        window, n_filtered = require_times(combine(files)), None
        about = {"Source": ", ".join(map(redacted, files)), "Step": "that of the states"}
    else:
        plan = plan_backtest(table, timeline, alarm)
        with open_tables(files, table.sources) as (rows, truth):
            job = build_job(plan, rows, truth)
            window, n_filtered = require_times(count_and_save(job, SaveOptions())), job.n_filtered
        source = table.sources.table or rows.name("")
        about = {"Source": source, "Step": timeline.every or BACKTEST_STEP}
    n_skipped = window._sink.total.counts.n_skipped()
    for what, n in (("--where left out", n_filtered), ("lack a value", n_skipped)):
        if n:
            say("Note", f"Rows that {what}: {n:,}.")
    found = replay_alarm(window, alarm)
    if output.format is BacktestFormat.html:
        about["Least drop"] = f"{alarm.min_drop:g}"
        about["A false incident every"] = alarm.false_alarm_every
        print(found.to_html(about))
    elif output.format is BacktestFormat.json:
        print(found.to_json())
    else:
        print(found.to_text().rstrip("\n"))
