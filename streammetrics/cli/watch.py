"""`streammetrics watch`"""

from typing import Annotated

import typer

from streammetrics.cli import options as o


def watch(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="JSON Lines: files, globs, folders, kafka://HOST:PORT/TOPIC, or - for a pipe.",
        ),
    ] = None,
    true: o.Truth = "y_true",
    pred: o.Pred = None,
    score: Annotated[
        list[str] | None,
        o.option(
            "--score", "COL", "Judge scores, alone or beside --pred. Repeat it for each class."
        ),
    ] = None,
    pos_label: o.PosLabel = "1",
    logits: o.Logits = False,
    threshold: o.Threshold = None,
    labels: o.Labels = None,
    weight: o.Weight = None,
    count: o.Count = None,
    where: o.Where = None,
    by: o.ByMany = None,
    bins: o.Bins = None,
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
    truth: Annotated[
        list[str] | None,
        o.option("--truth", "SOURCE", "Take the truths from here, joined by --id."),
    ] = None,
    truth_id: o.TruthId = None,
    max_wait: Annotated[
        str, o.option("--max-wait", "SPAN", "How long one waits for the other.")
    ] = "24h",
    max_pending: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many IDs to hold at most.")
    ] = 25_000_000,
    correct_within: Annotated[
        str | None, o.option("--correct-within", "SPAN", "Let a later truth replace the first.")
    ] = None,
    default_truth: Annotated[
        str | None, o.option("--default-truth", "LABEL", "The truth where none came by --max-wait.")
    ] = None,
    against: Annotated[
        str | None,
        o.option("--against", "COL[=VALUE]", "A challenger: its field, or what marks its events."),
    ] = None,
    reference: Annotated[
        str | None,
        o.option(
            "--reference", "STATE", "Saved scores give estimates; saved labels, alerts on a drop."
        ),
    ] = None,
    history: Annotated[
        str | None,
        o.option("--history", "DIR", "Keep each step here, and learn an alarm from them."),
    ] = None,
    every: Annotated[str, o.option("--every", "SPAN", "The history's step, as 1h or 1d.")] = "1h",
    tz: o.Zone = None,
    reference_until: Annotated[
        str | None,
        o.option(
            "--reference-until", "DATE", "Learn up to here.  [default: from the first 14 days]"
        ),
    ] = None,
    judge_after: Annotated[
        str | None,
        o.option(
            "--judge-after", "SPAN", "Judge a step this late.  [default: at 95% of its truths]"
        ),
    ] = None,
    metric: o.Followed = None,
    min_drop: o.MinDrop = 0.01,
    false_alarm_every: Annotated[
        str | None,
        o.option(
            "--false-alarm-every",
            "SPAN|EVENTS",
            "How rare false alarms are to be.  [default: 90d; with --reference, 1000000]",
        ),
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="STREAMMETRICS_WEBHOOK", help="Post incidents here."),
    ] = None,
    checkpoint: o.Checkpoint = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Serve a live page, and /metrics."),
    ] = None,
    host: Annotated[str, o.option("--host", "ADDRESS", "Where to serve them.")] = "127.0.0.1",
    kafka_config: Annotated[
        str | None,
        o.option("--kafka-config", "FILE", "librdkafka's settings, as KEY=VALUE lines."),
    ] = None,
    interval: Annotated[str, o.option("--interval", "SPAN", "How often to show figures.")] = "2s",
    follow: Annotated[
        bool, typer.Option(help="Wait for more events, or stop at the end of those so far.")
    ] = True,
) -> None:
    """Monitor a model from its JSON events.

    Shows a live table on a terminal, and writes JSON lines otherwise.

    \b
    Examples:
      consumer | streammetrics watch --window 15m --by region
      streammetrics watch logs/ --truth labels.jsonl --id request --time at --max-wait 30d
      streammetrics watch 'logs/*.jsonl' --time at --by region --history quality/ --port 9464
      streammetrics watch kafka://broker:9092/answers --score p --reference validation.state
    """
    from streammetrics.cli import counting, live, models, planning
    from streammetrics.cli.terminal import say
    from streammetrics.core.where import conditions
    from streammetrics.inputs.times import duration
    from streammetrics.monitor.calendars import Calendar, length_of
    from streammetrics.storage import require_local
    from streammetrics.watch.join.pairing import Rules
    from streammetrics.watch.outputs.webhook import checked
    from streammetrics.watch.plan import Fields, WatchPlan
    from streammetrics.watch.sources import kafka
    from streammetrics.watch.sources.stream import Names

    if truth and id_field is None:
        raise ValueError("--truth needs --id, the field that it is joined by.")
    if truth_id is not None and not truth:
        raise ValueError("--truth-id needs --truth, the source that has this field.")
    folder = None if history is None else require_local(history, "--history")
    progress = require_local(checkpoint, "--checkpoint") if checkpoint else None
    settings = require_local(kafka_config, "--kafka-config") if kafka_config else None
    if count and id_field is not None:
        raise ValueError("--count cannot be used with --id: an ID stands for one event.")
    if length_of(every, "--every")[0] < 1:
        raise ValueError("--every must be a second or more.")
    flags = models.Flags(pred, score, pos_label, logits, threshold, labels)
    grouping, calendar = models.Grouping.of(by, bins), Calendar.of(every, tz)
    rarity = planning.Rarity.of(false_alarm_every)
    blanks, drops = planning.counters(flags, reference, weight, rarity)
    fields = Fields(
        true,
        pred if score else pred or "y_pred",
        models.split(score or []),
        weight,
        count,
        grouping.argument,
        conditions(counting.conditions(where)),
        id_field,
        time,
        time_format,
        bool(truth),
        truth_id=truth_id,
    )
    rules = None
    if id_field is not None:
        rules = Rules(
            duration(max_wait, "--max-wait"),
            max_pending,
            None if correct_within is None else duration(correct_within, "--correct-within"),
            None if default_truth is None else planning.label(default_truth, blanks),
        )
    plan = WatchPlan(
        planning.with_challenger(fields, against),
        {name: grouping.applied(blank) for name, blank in blanks.items()},
        duration(window, "--window"),
        duration(max_ahead, "--max-ahead"),
        calendar,
        rules,
        drops,
        folder,
        planning.alarming(blanks, metric, min_drop, rarity, reference_until, calendar),
        None if judge_after is None else duration(judge_after, "--judge-after"),
    )
    if webhook:
        checked(webhook)
    for source in (*(files or ()), *(truth or ())):
        if not source.startswith(kafka.SCHEME):
            require_local(source, "A log")
    names = Names(files or ["-"], truth or [], kafka.settings_in(settings), follow)
    for flag, is_given, has_effect, needs in (
        ("--false-alarm-every in events", rarity.events, drops, "a --reference of labels"),
        ("--false-alarm-every as a span", rarity.span, history, "--history"),
        ("--webhook", webhook, drops or history, "--history, or a --reference of labels"),
        ("--metric", metric, history or against, "--history or --against"),
        ("--kafka-config", kafka_config, names.has_kafka, "a topic"),
    ):
        if is_given and not has_effect:
            say("Warning", f"{flag} has no effect without {needs}.")
    about = {
        "Source": ", ".join(names.events),
        "Truth": true + f", from {', '.join(names.truths)}" * bool(truth),
        "Only where": ", ".join(where or ()),
        "Challenger": against,
    }
    live.run(
        plan,
        names,
        progress or (folder and folder / "checkpoint"),
        live.Outputs(
            duration(interval, "--interval"),
            f"Last {window}",
            {title: text for title, text in about.items() if text},
            None if port is None else (host, port),
            webhook or None,
        ),
    )
