"""From the options of `watch` to its plan. Bad options are refused before any event is read."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streammetrics.accumulators.base import BaseAccumulator, like, snapshot_of
from streammetrics.accumulators.estimate import EstimateAccumulator
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.single import Accumulator, LabelKind
from streammetrics.accumulators.slices import Slices
from streammetrics.advice import USE_AUDIT
from streammetrics.arrays import Label
from streammetrics.combining.discovery import is_history_step
from streammetrics.combining.policies import with_policy
from streammetrics.core.counts import Counts
from streammetrics.core.recorder import holding
from streammetrics.core.where import conditions
from streammetrics.errors import show, warn
from streammetrics.inputs.times import duration
from streammetrics.io import spelling
from streammetrics.io.choices import choose_accumulators, choose_audit
from streammetrics.io.databases import is_database
from streammetrics.io.dialect import Dialect
from streammetrics.io.options import Missing, PredictionOptions, Task, split_names
from streammetrics.io.planning import Grouping, parse_where
from streammetrics.loading import load
from streammetrics.metrics import costs, registry
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.calendars import Calendar, length_of
from streammetrics.monitor.history.alarm import validate_options
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.storage import normalize, require_local
from streammetrics.watch.health.settings import HealthSettings
from streammetrics.watch.join.pairing import JoinRules
from streammetrics.watch.options import HistoryOptions, StreamJoinOptions, WatchOptions
from streammetrics.watch.outputs.webhook import validate_url
from streammetrics.watch.plan import AlarmSettings, Fields, WatchPlan
from streammetrics.watch.sources import kafka
from streammetrics.watch.sources.stream import Names

# An empty accumulator for each track: "measured", and perhaps "scores" and "estimated".
_Models = dict[str, BaseAccumulator]

_EVENTS_PER_FALSE_ALARM = 1_000_000.0
_SECONDS_PER_FALSE_ALARM = 90 * 86400


class WatchSetup(NamedTuple):
    """What a run of `watch` counts, what it reads, and where it writes."""

    plan: WatchPlan
    sources: Names
    checkpoint: Path | None
    interval: float  # the seconds between two showings of the figures
    address: tuple[str, int] | None  # of the live page
    webhook: str | None
    tables: tuple[str | None, str | None]  # of the predictions and of the truths, in databases
    poll_seconds: float


class _FalseAlarmRate(NamedTuple):
    """--false-alarm-every: a number of events for `DropAlarm`, or a span for `HistoryAlarm`."""

    events: float | None = None
    span: str | None = None

    @classmethod
    def parse(cls, flag: str | None) -> "_FalseAlarmRate":
        try:
            return cls() if flag is None else cls(events=float(flag))
        except ValueError:
            return cls(span=flag)


def set_up_watch(sources: list[str], options: WatchOptions) -> WatchSetup:
    """Check the options, and turn them into the parts of a run. No source means standard input."""
    stream, outputs = options.stream, options.outputs
    _require_consistent_join(options)
    checkpoint = require_local(stream.checkpoint, "--checkpoint") if stream.checkpoint else None
    settings = require_local(stream.kafka_config, "--kafka-config") if stream.kafka_config else None
    plan = _plan_counts(options)._replace(if_rewritten=stream.if_rewritten)
    if outputs.webhook:
        validate_url(outputs.webhook)
    sources, truths = [*map(normalize, sources)], [*map(normalize, options.join.truth or [])]
    tables = stream.table, stream.truth_table
    if stream.truth_table is not None:
        truths = truths or sources
    elif any(map(is_database, truths)) and not any(map(is_database, sources)):
        tables = None, stream.table  # as in report, where only the truth is a database
    names = Names(sources or ["-"], truths, kafka.settings_in(settings), stream.follow)
    if {*names.events} & {*truths} and tables[0] == tables[1]:
        raise ValueError("A source is also its own --truth. Leave that out, and keep --id.")
    _warn_of_idle_options(options, plan.drops is not None, names.has_kafka)
    checkpoint = checkpoint or (plan.history and plan.history / "checkpoint")
    if plan.history and checkpoint and not checkpoint.exists() and names.events != ["-"]:
        _require_times_to_recount(plan.history, plan.fields, names.events)
    return WatchSetup(
        plan,
        names,
        checkpoint,
        duration(outputs.interval, "--interval"),
        None if outputs.port is None else (outputs.host, outputs.port),
        outputs.webhook or None,
        tables,
        duration(stream.poll_every, "--poll-every"),
    )


def _require_times_to_recount(history: Path, fields: Fields, sources: list[str]) -> None:
    """A new checkpoint reads its sources again, and only times tell which events were counted."""
    has_steps = any(is_history_step(path.name) for path in history.glob("*.state"))
    if has_steps and fields.time is None and not all(Path(name).is_fifo() for name in sources):
        raise ValueError(
            f"{history} has steps but no checkpoint, so without --time their events would count "
            "again. Restore the checkpoint, or use another --history."
        )


def _require_consistent_join(options: WatchOptions) -> None:
    join = options.join
    has_truth_apart = bool(join.truth or options.stream.truth_table)
    if has_truth_apart and join.id is None:
        raise ValueError("--truth needs --id, the field that it is joined by.")
    if join.truth_id is not None and not has_truth_apart:
        raise ValueError("--truth-id needs --truth, the source that has this field.")
    if join.id is not None and join.default_truth is not None and join.max_wait is None:
        raise ValueError(
            "--default-truth needs --max-wait, the time after which a prediction gets that truth. "
            "Pass how long most real truths take, as in --max-wait 30d."
        )
    if options.columns.count and join.id is not None:
        raise ValueError("--count cannot be used with --id: an ID stands for one event.")


def _warn_of_idle_options(options: WatchOptions, has_drop_alarm: bool, has_kafka: bool) -> None:
    alarm = options.alarm
    rate, history = _FalseAlarmRate.parse(alarm.false_alarm_every), alarm.history
    for flag, is_given, has_effect, needs in (
        ("--false-alarm-every in events", rate.events, has_drop_alarm, "a --reference of labels"),
        ("--false-alarm-every as a span", rate.span, history, "--history"),
        ("--metric", alarm.metric, history or options.references.against, "--history or --against"),
        ("--cluster", options.columns.cluster, options.references.against, "--against"),
        ("--kafka-config", options.stream.kafka_config, has_kafka, "a topic"),
    ):
        if is_given and not has_effect:
            warn(f"{flag} has no effect without {needs}.")


def _plan_counts(options: WatchOptions) -> WatchPlan:
    alarm = options.alarm
    history = None if alarm.history is None else require_local(alarm.history, "--history")
    if length_of(alarm.every, "--every")[0] < 1:
        raise ValueError("--every must be a second or more.")
    if options.text.naive_times == "local" and alarm.tz is None:
        raise ValueError("--naive-times local needs a zone. Name it with --tz.")
    grouping, calendar = Grouping.parse(options.groups), Calendar.of(alarm.every, alarm.tz)
    models, drop_alarm = _choose_models(options)
    return WatchPlan(
        _add_challenger(_name_fields(options, grouping), options),
        {track: grouping.apply(model) for track, model in models.items()},
        duration(options.times.window, "--window"),
        duration(options.times.max_ahead, "--max-ahead"),
        calendar,
        _plan_join(options.join, models),
        drop_alarm,
        history,
        _plan_history_alarm(alarm, models, calendar),
        None if alarm.judge_after is None else duration(alarm.judge_after, "--judge-after"),
        HealthSettings.parse(options.health, [model._sink.kind for model in models.values()]),
    )


def _name_fields(options: WatchOptions, grouping: Grouping) -> Fields:
    predictions = options.predictions
    return Fields(
        predictions.true,
        predictions.pred if predictions.score else predictions.pred or "y_pred",
        split_names(predictions.score or []),
        options.columns.weight,
        options.columns.count,
        grouping.group,
        conditions(parse_where(options.groups.where)),
        options.join.id,
        options.times.time,
        options.times.time_format,
        bool(options.join.truth or options.stream.truth_table),
        truth_id=options.join.truth_id,
        dialect=Dialect.of(options.text),
        judge=options.columns.judge,
        examples=options.columns.examples,
    )


def _add_challenger(fields: Fields, options: WatchOptions) -> Fields:
    if (against := options.references.against) is None:
        return fields
    fields = fields._replace(cluster=options.columns.cluster)
    if "=" in against:
        return fields._replace(challenger_where=conditions(parse_where([against])))
    names = split_names([against])
    if len(names) != (1 if fields.pred else len(fields.score)):
        raise ValueError(
            "--against names as many fields as --pred or else --score, with commas between."
        )
    return fields._replace(against=tuple(names))


def _choose_models(options: WatchOptions) -> tuple[_Models, DropAlarm | None]:
    """Return the accumulators to count with, and the alarm that a reference of labels gives."""
    predictions, path = options.predictions, options.references.reference
    if predictions.task is not None:
        return {"measured": _choose_audit(options)}, None
    if options.columns.judge is not None:
        raise ValueError(f"--judge is for an audit. To make one, {USE_AUDIT}.")
    reference = None if path is None else _load_reference(path)
    if isinstance(reference, ScoreAccumulator):
        predictions = _adopt_score_options(predictions, reference)
    models = _Models()
    if predictions.pred is not None or not predictions.score:
        threshold = None if predictions.score else predictions.threshold
        of_labels = replace(predictions, score=None, threshold=threshold, missing=None)
        labels = choose_accumulators(of_labels, text_labels=False)[0]
        models["measured"] = with_policy(labels, _choose_policy(predictions, reference))
    if predictions.score:
        # Beside labels, the policy is theirs, and the scores get only the rows that have some.
        of_scores = replace(predictions, pred=None, missing=None if models else predictions.missing)
        scores = choose_accumulators(of_scores, text_labels=False, relabel=options.text.relabel)[0]
        models["scores" if models else "measured"] = scores
    if reference is None:
        return models, None
    if isinstance(reference, ScoreAccumulator):
        _require_same_order(reference, models.get("scores", models["measured"]))
        threshold = models.get("scores", models["measured"])._sink.kind.options()["threshold"]
        models["estimated"] = EstimateAccumulator(reference, threshold)
        return models, None
    counts_labels = isinstance(models["measured"], Accumulator)
    if options.columns.weight or predictions.labels or not counts_labels:
        raise ValueError(
            "A --reference of labels cannot be used with --weight or --labels, or with --score "
            "alone. For estimates, save one with --score."
        )
    reference = with_policy(_undeclare_labels(reference), models["measured"]._sink.kind.missing)
    models["measured"] = reference.empty()
    events = _FalseAlarmRate.parse(options.alarm.false_alarm_every).events
    return models, DropAlarm(reference, _EVENTS_PER_FALSE_ALARM if events is None else events)


def _choose_audit(options: WatchOptions) -> BaseAccumulator:
    if (task := options.predictions.task) is not Task.audit:
        raise ValueError(f"watch needs one label per event, and has no --task {task}. Use report.")
    for flag, value in {
        "--reference": options.references.reference,
        "--against": options.references.against,
        "--default-truth": options.join.default_truth,
    }.items():
        if value is not None:
            raise ValueError(f"--task audit cannot be used with {flag}. Leave one of them out.")
    return choose_audit(options.predictions, text_labels=False)


def _choose_policy(options: PredictionOptions, reference: BaseAccumulator | None) -> str:
    """Return the policy for missing labels. A reference of labels has to be counted alike."""
    theirs = reference._sink.kind.missing if isinstance(reference, Accumulator) else Missing.refuse
    if theirs == Missing.refuse:
        return str(options.missing or Missing.wrong)
    if options.missing not in (None, theirs):
        raise ValueError(f"The reference was counted with --missing {theirs}. Pass the same here.")
    return str(theirs)


def _load_reference(path: str) -> Accumulator | ScoreAccumulator:
    saved: object = load(path)
    saved = saved.snapshot() if isinstance(saved, TimeWindow) else saved
    saved = saved.total if isinstance(saved, Slices) else saved
    if not isinstance(saved, Accumulator | ScoreAccumulator):
        raise ValueError(
            f"The reference must be the counts of labels or scores, not {show(saved)}."
        )
    return saved


def _undeclare_labels(reference: Accumulator) -> Accumulator:
    """Return the reference with no declared labels, so that an unknown answer counts as wrong."""
    recorder = reference._sink
    kind = LabelKind(**recorder.kind.options())
    return like(reference, holding(kind, [recorder.read(Counts.export).trimmed()]))


def _adopt_score_options(
    options: PredictionOptions, reference: ScoreAccumulator
) -> PredictionOptions:
    """Take the options of scores from the reference, which was saved from the same model."""
    kind = reference._sink.kind
    if not options.score:
        raise ValueError(
            "The reference holds scores, for estimates. Name their field with --score."
        )
    named = options.pos_label
    is_other = named is not None and kind.pos_label not in (named, spelling.literal(named))
    if is_other or options.logits > kind.logits:
        raise ValueError("Save the reference with the same --pos-label and --logits as this run.")
    threshold = options.threshold or (None if kind.threshold is None else repr(kind.threshold))
    return replace(options, pos_label=str(kind.pos_label), logits=kind.logits, threshold=threshold)


def _require_same_order(reference: ScoreAccumulator, model: BaseAccumulator) -> None:
    """Estimates take the columns by position, whatever this run calls them."""
    theirs, mine = reference.labels, model.labels
    if (snapshot_of(reference).width or 1) > 1 and mine != theirs and {*mine} == {*theirs}:
        raise ValueError(
            f"The scores are for {show(mine)}, and those of the reference for {show(theirs)}. "
            "Save the reference with its columns in the same order."
        )


def _plan_join(join: StreamJoinOptions, models: _Models) -> JoinRules | None:
    if join.id is None:
        return None
    return JoinRules(
        math.inf if join.max_wait is None else duration(join.max_wait, "--max-wait"),
        join.max_pending,
        None if join.correct_within is None else duration(join.correct_within, "--correct-within"),
        None if join.default_truth is None else _parse_default_truth(join.default_truth, models),
    )


def _parse_default_truth(text: str, models: _Models) -> Label:
    """Return the label with the type that it would have in an event."""
    label: Label = spelling.literal(text.strip())
    for model in models.values():
        counts = model._sink.counts
        label = text.strip() if counts.label_type() is str else label
        if counts.kind.declared and label not in model.labels:
            raise ValueError(f"--default-truth must be one of {show(model.labels)}.")
    return label


def _plan_history_alarm(
    alarm: HistoryOptions, models: _Models, calendar: Calendar
) -> AlarmSettings:
    usual_span = max(_SECONDS_PER_FALSE_ALARM, 10 * calendar.step)
    span = _FalseAlarmRate.parse(alarm.false_alarm_every).span or usual_span
    metrics, min_drop, seconds = validate_options(
        alarm.metric, alarm.min_drop, span, calendar.step, models["measured"].labels
    )
    registry.offered((models.get("scores") or models["measured"])._sink.kind.offers, (*metrics,))
    until = alarm.reference_until
    end = None if until is None else calendar.instant(until, "--reference-until")
    follows_cost = any(registry.parse(name).metric == registry.COST for name in metrics)
    prices = str(costs.in_force()) if follows_cost else ""
    return AlarmSettings([*metrics], min_drop, seconds, end, prices)
