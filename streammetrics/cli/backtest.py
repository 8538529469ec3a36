"""`streammetrics backtest`"""

import enum
from typing import Annotated, Any

import typer

from streammetrics.cli import options as o

_FOR_STATES = {"files", "reference_until", "metric", "min_drop", "false_alarm_every", "form"}


class Format(enum.StrEnum):
    """How a backtest is written."""

    text = "text"
    json = "json"
    html = "html"


def backtest(
    context: typer.Context,
    files: o.Files,
    reference_until: Annotated[
        str,
        o.option("--reference-until", "DATE", "Learn from the rows before, and judge the rest."),
    ],
    time: o.Time = None,
    every: Annotated[str, o.option("--every", "SPAN", "The step, as 1h or 1d.")] = "1h",
    tz: o.Zone = None,
    metric: o.Followed = None,
    min_drop: o.MinDrop = 0.01,
    false_alarm_every: Annotated[
        str, o.option("--false-alarm-every", "SPAN", "How rare false incidents are to be.")
    ] = "90d",
    true: o.Truth = "y_true",
    pred: o.Pred = None,
    score: o.Score = None,
    pos_label: o.PosLabel = "1",
    logits: o.Logits = False,
    threshold: o.Threshold = None,
    labels: o.Labels = None,
    task: o.OfLists = None,
    scheme: o.Scheme = None,
    by: o.ByMany = None,
    bins: o.Bins = None,
    weight: o.Weight = None,
    count: o.Count = None,
    table: o.Table = None,
    truth: o.TruthFile = None,
    id_column: o.Id = None,
    truth_id: o.TruthId = None,
    where: o.Where = None,
    form: Annotated[Format, o.option("--format", None, "How to write the result.")] = Format.text,
    missing: o.WhenMissing = None,
    skip_missing: o.SkipMissing = False,
    text_labels: o.TextLabels = False,
    ignore_case: o.IgnoreCase = False,
    encoding: o.Encoding = "utf-8",
    decimal: o.Decimal = None,
    time_format: o.TimeFormat = None,
    quotes: o.Quotes = None,
    header: o.Header = True,
    delimiter: o.Delimiter = None,
) -> None:
    """List the incidents that the alarm would have opened on past rows, or on a --history.

    \b
    Examples:
      streammetrics backtest logs/ --time at --reference-until 2024-05-15 --by region
      streammetrics backtest log.csv --time at --reference-until 2024-03-01 --every 1d --format html
      streammetrics backtest quality/ --reference-until 2024-05-15 --min-drop 0.02
    """
    from streammetrics import HistoryAlarm, TimeWindow, combine
    from streammetrics.cli import counting, models
    from streammetrics.cli.saving import Destination
    from streammetrics.cli.terminal import say
    from streammetrics.io.dialect import Dialect
    from streammetrics.io.job import Job
    from streammetrics.io.spec import ColumnSpec
    from streammetrics.monitor.calendars import length_of
    from streammetrics.monitor.history.alarm import checked_options
    from streammetrics.monitor.history.replay import replay
    from streammetrics.remote import redacted

    def settings(of: TimeWindow[Any]) -> tuple[float, tuple[Any, ...]]:
        calendar = of._sink.calendar
        until = calendar.instant(reference_until, "--reference-until")
        return until, checked_options(metric, min_drop, false_alarm_every, calendar.step)

    n_filtered: int | None = None
    if time is None:
        if not counting.are_states(files):
            raise ValueError("Name the column of times with --time, or give states or a --history.")
        for option in context.command.params:
            origin = context.get_parameter_source(option.name or "")
            if option.name not in _FOR_STATES and origin and origin.name == "COMMANDLINE":
                raise ValueError(f"States are counted already, and take no {option.opts[0]}.")
        window, source = combine(files), ", ".join(map(redacted, files))
    else:
        length_of(every, "--every")
        if id_column is not None and not truth:
            raise ValueError("--id needs --truth here: the table that it joins.")
        described = models.Flags(
            pred, score, pos_label, logits, threshold, labels, text_labels, task, scheme, true
        )
        grouping = models.Grouping.of(by, bins)
        blank, *others = (
            TimeWindow(grouping.applied(model), None, every, max_ahead=None, tz=tz)
            for model in described.accumulators(models.when_missing(missing, skip_missing))
        )
        settings(blank)  # so that bad ones are refused before the rows are read
        selection = ColumnSpec.of(
            blank._sink.kind,
            described.truths(),
            described.columns(),
            weight,
            grouping.argument,
            count,
            where=counting.conditions(where),
        )
        dialect = Dialect(
            encoding, decimal, time_format, text_labels, ignore_case, quotes, header, delimiter
        )
        with counting.opened(files, table, truth) as (rows, true_rows):
            if_lists = next(iter(others), None)
            join = true_rows, id_column, truth_id
            job = Job(rows, selection, blank, if_lists, time, dialect, None, *join)
            if score and labels is None:
                counting.require_named_classes(job)
            window = counting.counted(job, Destination(None))
        source, n_filtered = table or rows.name(""), job.n_filtered
    if not isinstance(window, TimeWindow):
        raise ValueError("These states have no times. Save them with --time and --every.")
    until, options = settings(window)
    n_skipped = window._sink.total.counts.n_skipped()
    for what, n in (("--where left out", n_filtered), ("lack a value", n_skipped)):
        if n:
            say("Note", f"Rows that {what}: {n:,}.")
    found = replay(window, until, lambda history: HistoryAlarm(history, *options))
    if form is Format.html:
        about = {
            "Source": source,
            "Step": every if time else "that of the states",
            "Least drop": f"{min_drop:g}",
        }
        print(found.to_html(about | {"A false incident every": false_alarm_every}))
    else:
        print(found.to_json() if form is Format.json else found.to_text().rstrip("\n"))
