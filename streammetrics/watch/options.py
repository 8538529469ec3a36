"""The options of `watch` and `backtest`. Like `io/options.py`, this imports nothing heavy."""

from typing import Annotated, ClassVar

from streammetrics.io.options import (
    ColumnOptions,
    Flag,
    GroupOptions,
    PredictionOptions,
    TextOptions,
    Variant,
    options_class,
)

BACKTEST_STEP = "1h"  # if --every is not given

_METRIC = Flag("NAME", "Follow only this, as in recall:spam. Repeat it for more.")
_MIN_DROP = Flag("SIZE", "Pass over a smaller drop.")


@options_class
class StreamOptions:
    """How the sources are read."""

    section: ClassVar[str] = "Sources"

    follow: Annotated[
        bool,
        Flag(
            None,
            "Wait for more events, or stop at the end of those so far.",
            "--follow/--no-follow",
        ),
    ] = True
    checkpoint: Annotated[str | None, Flag("STATE", "Save progress here, and resume from it.")] = (
        None
    )
    kafka_config: Annotated[
        str | None, Flag("FILE", "librdkafka's settings, as KEY=VALUE lines.")
    ] = None


@options_class
class WindowOptions:
    """The events' times, and the window that the figures cover."""

    section: ClassVar[str] = "Time"

    time: Annotated[str | None, Flag("COL", "The field of event times.  [default: on arrival]")] = (
        None
    )
    time_format: Annotated[
        str | None, Flag("FORMAT", "Another spelling of times, as in '%d/%m/%Y'.", needs="--time")
    ] = None
    window: Annotated[str, Flag("SPAN", "How far back the figures reach.")] = "1h"
    max_ahead: Annotated[str, Flag("SPAN", "How far a time may lead the clock.")] = "5m"


@options_class
class StreamJoinOptions:
    """How predictions are joined with truths that arrive apart from them."""

    section: ClassVar[str] = "Truth that comes later"

    id: Annotated[
        str | None, Flag("COL", "Join predictions and truths that come apart by this field.")
    ] = None
    truth: Annotated[
        list[str] | None, Flag("SOURCE", "Take the truths from here, joined by --id.")
    ] = None
    truth_id: Annotated[
        str | None, Flag("COL", "The name of the IDs in --truth, if it is not --id.")
    ] = None
    max_wait: Annotated[
        str | None,
        Flag("SPAN", "How long one waits for the other.  [default: no limit]", needs="--id"),
    ] = None
    max_pending: Annotated[int, Flag("N", "How many IDs to hold at most.", needs="--id", min=1)] = (
        25_000_000
    )
    correct_within: Annotated[
        str | None,
        Flag("SPAN", "Take corrections only this long.  [default: no limit]", needs="--id"),
    ] = None
    default_truth: Annotated[
        str | None, Flag("LABEL", "The truth where none came by --max-wait.", needs="--id")
    ] = None


@options_class
class ReferenceOptions:
    """What the model is measured against."""

    section: ClassVar[str] = "Comparisons"

    against: Annotated[
        str | None, Flag("COL[=VALUE]", "A challenger: its field, or what marks its events.")
    ] = None
    reference: Annotated[
        str | None, Flag("STATE", "Saved scores give estimates; saved labels, alerts on a drop.")
    ] = None


@options_class
class HistoryOptions:
    """The history on disk, and the alarm that learns from it."""

    section: ClassVar[str] = "History and alarms"

    history: Annotated[
        str | None, Flag("DIR", "Keep each step here, and learn an alarm from them.")
    ] = None
    every: Annotated[str, Flag("SPAN", "The history's step, as 1h or 1d.", needs="--history")] = (
        "1h"
    )
    tz: Annotated[
        str | None,
        Flag("ZONE", "Follow this zone's calendar, as in Europe/Paris.", needs="--history"),
    ] = None
    reference_until: Annotated[
        str | None,
        Flag("DATE", "Learn up to here.  [default: from the first 14 days]", needs="--history"),
    ] = None
    judge_after: Annotated[
        str | None,
        Flag(
            "SPAN",
            "Judge a step this late.  [default: by the delay of truths]",
            needs="--history",
        ),
    ] = None
    metric: Annotated[list[str] | None, _METRIC] = None
    min_drop: Annotated[float, _MIN_DROP._replace(needs="--history")] = 0.01
    false_alarm_every: Annotated[
        str | None,
        Flag(
            "SPAN|EVENTS",
            "How rare false alarms are to be.  [default: 90d; with --reference, 1000000]",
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
            "The longest normal pause, as in 10m, predictions=10m or truth=2d.  [default: learned]",
        ),
    ] = None
    fail_under: Annotated[
        list[str] | None,
        Flag("BOUND", "Open a problem while the window is below a bound, as in accuracy=0.9."),
    ] = None
    fail_over: Annotated[
        list[str] | None,
        Flag("BOUND", "Open a problem while the window is above a bound, as in log-loss=0.3."),
    ] = None


@options_class
class PublishOptions:
    """Where figures and incidents go."""

    section: ClassVar[str] = "Output"

    interval: Annotated[str, Flag("SPAN", "How often to show figures.")] = "2s"
    webhook: Annotated[
        str | None, Flag("URL", "Post incidents and problems here.", envvar="STREAMMETRICS_WEBHOOK")
    ] = None
    port: Annotated[
        int | None, Flag("N", "Serve a live page, /healthz and /metrics.", min=0, max=65535)
    ] = None
    host: Annotated[str, Flag("ADDRESS", "Where to serve them.", needs="--port")] = "127.0.0.1"


@options_class
class WatchOptions:
    """All options of `watch`."""

    predictions: Annotated[
        PredictionOptions,
        Variant(
            without=("task", "scheme", "skip_missing"),
            help={
                "score": "Judge scores, alone or beside --pred. Repeat it for each class.",
                "missing": "A missing prediction is a miss (wrong), is skipped, or is a bad line "
                "(raise).  [default: wrong; for --score alone, raise]",
            },
        ),
    ]
    columns: Annotated[
        ColumnOptions,
        Variant(
            without=("id", "truth_id", "judge"),
            help={"cluster": "For --against: the field of users who send many requests."},
        ),
    ]
    groups: GroupOptions
    text: Annotated[TextOptions, Variant(only=("extract", "relabel", "naive_times"))]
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

    reference_until: Annotated[str, Flag("DATE", "Learn from the rows before, and judge the rest.")]
    metric: Annotated[list[str] | None, _METRIC] = None
    min_drop: Annotated[float, _MIN_DROP] = 0.01
    false_alarm_every: Annotated[str, Flag("SPAN", "How rare false incidents are to be.")] = "90d"
