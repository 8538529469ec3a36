"""`streammetrics watch`"""

from pathlib import Path
from typing import Annotated

import typer

from streammetrics.cli import options as o


def watch(
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="JSON Lines, or - for a pipe.")
    ] = "-",
    true: o.Truth = "y_true",
    pred: o.Pred = None,
    weight: o.Weight = None,
    count: o.Count = None,
    by: o.By = None,
    score: o.Score = None,
    pos_label: o.PosLabel = "1",
    logits: o.Logits = False,
    threshold: o.Threshold = None,
    labels: o.Labels = None,
    time: Annotated[
        str | None, o.option("--time", "COL", "The field of event times.  [default: on arrival]")
    ] = None,
    time_format: o.TimeFormat = None,
    window: Annotated[str, o.option("--window", "SPAN", "How far back the figures reach.")] = "1h",
    max_ahead: Annotated[
        str, o.option("--max-ahead", "SPAN", "How far a time may lead the clock.")
    ] = "5m",
    id_field: Annotated[
        str | None,
        o.option("--id", "COL", "Join predictions and truths that come apart by this field."),
    ] = None,
    max_wait: Annotated[
        str, o.option("--max-wait", "SPAN", "How long one waits for the other.")
    ] = "24h",
    reference: Annotated[
        Path | None, o.option("--reference", "STATE", "Alert on a drop below these saved counts.")
    ] = None,
    false_alarm_every: Annotated[
        float, o.option("--false-alarm-every", "EVENTS", "The least mean gap between false alerts.")
    ] = 1_000_000,
    checkpoint: o.Checkpoint = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Serve /metrics for Prometheus."),
    ] = None,
    host: Annotated[str, o.option("--host", "ADDRESS", "Where to serve it.")] = "127.0.0.1",
    interval: Annotated[str, o.option("--interval", "SPAN", "How often to show figures.")] = "2s",
    follow: Annotated[
        bool, typer.Option(help="Wait for a file to grow, or stop at its end.")
    ] = True,
) -> None:
    """Monitor a stream of JSON events.

    Shows a live table on a terminal, and writes JSON lines otherwise.

    \b
    Examples:
      consumer | streammetrics watch --window 15m --by region
      streammetrics watch events.jsonl --id request --time at --checkpoint watch.state
      streammetrics watch events.jsonl --reference validation.state --port 9464
    """
    from streammetrics import DelayedTruth, DropAlarm, TimeWindow, load
    from streammetrics.cli import live, models
    from streammetrics.core.selection import Selection
    from streammetrics.core.sink import sink_of
    from streammetrics.inputs.times import duration
    from streammetrics.watch.watcher import Fields, Watched, Watcher, open_ended

    described = models.Flags(pred, score, pos_label, logits, threshold, labels)
    columns, model, alarm = described.columns(), described.accumulators()[0], None
    if reference is not None:
        if score or weight or labels:
            raise ValueError("--reference cannot be used with --score, --weight or --labels.")
        saved = open_ended(load(reference))
        alarm, model = DropAlarm(saved, false_alarm_every), saved.empty()
    span, ahead = duration(window, "--window"), duration(max_ahead, "--max-ahead")
    recent = TimeWindow(model, span, span / 60, max_ahead=ahead)
    watched: Watched = recent
    if id_field is not None:
        if count:
            raise ValueError("--count cannot be used with --id: an ID stands for one event.")
        watched = DelayedTruth(recent, duration(max_wait, "--max-wait"), max_ahead=ahead)
    selection = Selection.of(sink_of(model).kind, true, columns, weight, by, count)
    fields, seconds = (
        Fields(selection, id_field, time, time_format),
        duration(interval, "--interval"),
    )
    watcher = Watcher(fields, watched, alarm, checkpoint)
    if port is not None:
        live.serve(watcher, host, port)
    live.run(watcher, None if file == "-" else file, follow, checkpoint, seconds, f"Last {window}")
