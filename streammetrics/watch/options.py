"""The options of `watch` and `backtest`. Like `io/options.py`, this imports nothing heavy."""

import enum
from typing import Annotated, ClassVar

from streammetrics.io.options import (
    TRUTH_TABLE,
    ColumnOptions,
    Flag,
    GroupOptions,
    PredictionOptions,
    TextOptions,
    Variant,
    options_class,
)

BACKTEST_STEP = "1h"  # if --every is not given

_METRIC = Flag(
    "NAME", "Follow only this metric, as in recall:spam. Repeat the flag to follow several."
)
_MIN_DROP = Flag("SIZE", "Open no incident for a drop that is smaller than this.")


class IfRewritten(enum.StrEnum):
    """What becomes of a table's rows when rows with other times take their place."""

    keep = "keep"
    take_back = "replace"


@options_class
class StreamOptions:
    """How the sources are read."""

    section: ClassVar[str] = "Sources"

    follow: Annotated[
        bool,
        Flag(
            None,
            "Keep waiting for new events, or stop at the end of the events that are there now.",
            "--follow/--no-follow",
        ),
    ] = True
    checkpoint: Annotated[
        str | None,
        Flag(
            "STATE",
            "Save progress in this file every few seconds, and resume from it after a restart. "
            "--history keeps a checkpoint by default.",
        ),
    ] = None
    table: Annotated[
        str | None,
        Flag("NAME", "Read this table, when SOURCE is a database file or the URL of a database."),
    ] = None
    truth_table: Annotated[str | None, TRUTH_TABLE] = None
    poll_every: Annotated[
        str, Flag("SPAN", "While following, look for changes in tables this often.")
    ] = "1m"
    if_rewritten: Annotated[
        IfRewritten | None,
        Flag(
            None,
            "Decide what happens when a table's rows give way to rows with other times: keep "
            "their counts, as for a file of the latest rows, or replace them, as for a job that "
            "was run again. Without this flag, such a change is refused.",
        ),
    ] = None
    kafka_config: Annotated[
        str | None,
        Flag(
            "FILE",
            "Read the Kafka client's settings from this file, which has librdkafka's KEY=VALUE "
            "lines.",
        ),
    ] = None


@options_class
class WindowOptions:
    """The events' times, and the window that the figures cover."""

    section: ClassVar[str] = "Time"

    time: Annotated[
        str | None,
        Flag("COL", "Read the time of each event from this field.  [default: the time of arrival]"),
    ] = None
    time_format: Annotated[
        str | None,
        Flag(
            "FORMAT",
            "Read times in this format, as in '%d/%m/%Y', if they are not ISO 8601 or epoch times.",
            needs="--time",
        ),
    ] = None
    window: Annotated[
        str, Flag("SPAN", "Show the figures of this much recent time, as in 15m, 1h or 1d.")
    ] = "1h"
    max_ahead: Annotated[
        str,
        Flag(
            "SPAN",
            "Set aside an event whose time is this far ahead of the clock, or of the lines after "
            "it.",
        ),
    ] = "5m"


@options_class
class StreamJoinOptions:
    """How predictions are joined with truths that arrive apart from them."""

    section: ClassVar[str] = "Truth that comes later"

    id: Annotated[
        str | None,
        Flag(
            "COL",
            "Match each prediction with its true label by this field, when the two arrive as "
            "separate events.",
        ),
    ] = None
    truth: Annotated[
        list[str] | None,
        Flag(
            "SOURCE",
            "Read the true labels from this source, and match them by --id. Repeat the flag for "
            "more sources.",
        ),
    ] = None
    truth_id: Annotated[
        str | None,
        Flag("COL", "Read the IDs of --truth from this field, if it has another name than --id."),
    ] = None
    max_wait: Annotated[
        str | None,
        Flag(
            "SPAN",
            "Let a prediction or a true label wait this long for its partner, as in 30d."
            "  [default: no limit]",
            needs="--id",
        ),
    ] = None
    max_pending: Annotated[
        int,
        Flag(
            "N",
            "Remember at most this many IDs. Beyond that, IDs that are already matched are "
            "forgotten first.",
            needs="--id",
            min=1,
        ),
    ] = 25_000_000
    correct_within: Annotated[
        str | None,
        Flag(
            "SPAN",
            "Accept a corrected label only this long after the first label.  [default: no limit]",
            needs="--id",
        ),
    ] = None
    default_truth: Annotated[
        str | None,
        Flag(
            "LABEL",
            "Assume this true label when none has come within --max-wait. Use it when only "
            "positives are reported, as with fraud.",
            needs="--id",
        ),
    ] = None


@options_class
class ReferenceOptions:
    """What the model is measured against."""

    section: ClassVar[str] = "Comparisons"

    against: Annotated[
        str | None,
        Flag(
            "COL[=VALUE]",
            "Compare the model with a second one. Name the field of the second model's "
            "predictions, or give the COL=VALUE that marks its own events.",
        ),
    ] = None
    reference: Annotated[
        str | None,
        Flag(
            "STATE",
            "Compare with a state that `report --save` wrote for validation data. Saved scores "
            "give estimates of quality before the true labels arrive. Saved labels give an alert "
            "when quality drops.",
        ),
    ] = None


@options_class
class HistoryOptions:
    """The history on disk, and the alarm that learns from it."""

    section: ClassVar[str] = "History and alarms"

    history: Annotated[
        str | None,
        Flag(
            "DIR",
            "Keep the counts of each step of time in this folder. An alarm learns the usual "
            "quality from them, and opens an incident when quality drops.",
        ),
    ] = None
    every: Annotated[
        str,
        Flag("SPAN", "Make each step of the history this long, as in 1h or 1d.", needs="--history"),
    ] = "1h"
    tz: Annotated[
        str | None,
        Flag(
            "ZONE",
            "Start steps by the calendar of this time zone, as in Europe/Paris.",
            needs="--history",
        ),
    ] = None
    reference_until: Annotated[
        str | None,
        Flag(
            "DATE",
            "Learn the usual quality from the steps before this date, as in 2024-05-15."
            "  [default: from the first 14 days]",
            needs="--history",
        ),
    ] = None
    judge_after: Annotated[
        str | None,
        Flag(
            "SPAN",
            "Judge each step this long after its end, so that its true labels can arrive."
            "  [default: learned from their delay]",
            needs="--history",
        ),
    ] = None
    metric: Annotated[list[str] | None, _METRIC] = None
    min_drop: Annotated[float, _MIN_DROP._replace(needs="--history")] = 0.01
    false_alarm_every: Annotated[
        str | None,
        Flag(
            "SPAN|EVENTS",
            "Allow one false alarm in this much time, on average. With a --reference of labels, "
            "give a number of events.  [default: 90d; with --reference, 1000000]",
        ),
    ] = None


@options_class
class HealthOptions:
    """What counts as a problem, besides a drop."""

    section: ClassVar[str] = "Health"

    silent_after: Annotated[
        list[str] | None,
        Flag(
            "[FEED=]SPAN",
            "Open a problem when no event comes for this long, as in 10m. To give each feed its "
            "own limit, repeat the flag with predictions=10m and truth=2d."
            "  [default: learned from the traffic]",
        ),
    ] = None
    fail_under: Annotated[
        list[str] | None,
        Flag(
            "BOUND",
            "Open a problem while a metric of the window is below a bound, as in accuracy=0.9.",
        ),
    ] = None
    fail_over: Annotated[
        list[str] | None,
        Flag(
            "BOUND",
            "Open a problem while a metric of the window is above a bound, as in log-loss=0.3.",
        ),
    ] = None


@options_class
class PublishOptions:
    """Where figures and incidents go."""

    section: ClassVar[str] = "Output"

    interval: Annotated[str, Flag("SPAN", "Show the figures this often.")] = "2s"
    webhook: Annotated[
        str | None,
        Flag(
            "URL",
            "Post each alert, incident and problem to this URL, as JSON in Slack's format.",
            envvar="STREAMMETRICS_WEBHOOK",
        ),
    ] = None
    port: Annotated[
        int | None,
        Flag(
            "N",
            "Serve a live page and /healthz on this port. With the prometheus extra, also serve "
            "/metrics.",
            min=0,
            max=65535,
        ),
    ] = None
    host: Annotated[
        str,
        Flag(
            "ADDRESS",
            "Listen on this address. The page has no login, so anyone who can reach the address "
            "can read it.",
            needs="--port",
        ),
    ] = "127.0.0.1"


@options_class
class WatchOptions:
    """All options of `watch`."""

    predictions: Annotated[
        PredictionOptions,
        Variant(
            without=("scheme", "skip_missing", "pred_score"),
            help={
                "task": "With audit, estimate the figures of all predictions from the few that "
                "get a truth. The other tasks are not supported here.",
                "score": "Judge the scores in this field, alone or beside --pred. Repeat the flag "
                "for each class.",
                "missing": "Count a missing prediction as a miss (wrong), leave it out (skip), or "
                "treat it as a bad line (raise).  [default: wrong; for --score alone, raise]",
            },
        ),
    ]
    columns: Annotated[
        ColumnOptions,
        Variant(
            without=("id", "truth_id"),
            help={
                "examples": "Keep up to ten IDs or texts from this field of the predictions for "
                "each kind of mistake in each step. The checkpoint, the history, the live page and "
                "the lines and webhooks of incidents then hold that data, and Prometheus does not.",
                "cluster": "Name the field of users who send many requests, so that the "
                "intervals of --against allow for them.",
            },
        ),
    ]
    groups: GroupOptions
    text: Annotated[
        TextOptions, Variant(without=("text_labels", "ignore_case", "time_format", "header"))
    ]
    stream: StreamOptions
    times: WindowOptions
    join: StreamJoinOptions
    references: ReferenceOptions
    alarm: HistoryOptions
    health: HealthOptions
    outputs: PublishOptions


@options_class
class BacktestOptions:
    """The alarm that a backtest replays."""

    section: ClassVar[str] = "The alarm"

    reference_until: Annotated[
        str,
        Flag(
            "DATE",
            "Learn the usual quality from the rows before this date, as in 2024-05-15, and judge "
            "the later rows. With --tz, the date is local.",
        ),
    ]
    metric: Annotated[list[str] | None, _METRIC] = None
    min_drop: Annotated[float, _MIN_DROP] = 0.01
    false_alarm_every: Annotated[
        str, Flag("SPAN", "Allow one false incident in this much time, on average.")
    ] = "90d"
