"""From the flags of `watch` to the parts of its plan."""

from typing import Any, NamedTuple

from streammetrics.accumulators.base import BaseAccumulator, like, snapshot_of
from streammetrics.accumulators.estimate import EstimateAccumulator
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.slices import Slices
from streammetrics.cli import counting, models
from streammetrics.core.counts import Counts
from streammetrics.core.recorder import holding
from streammetrics.core.where import conditions
from streammetrics.errors import show
from streammetrics.io import spelling
from streammetrics.kinds.labels import LabelKind
from streammetrics.metrics import registry
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.history.alarm import checked_options
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import load
from streammetrics.watch.plan import Alarming, Fields

Blanks = dict[str, BaseAccumulator]


class Rarity(NamedTuple):
    """--false-alarm-every is a number of events for one alarm, and a span for the other."""

    events: float | None = None
    span: str | None = None

    @classmethod
    def of(cls, flag: str | None) -> "Rarity":
        try:
            return cls() if flag is None else cls(events=float(flag))
        except ValueError:
            return cls(span=flag)


def _open_ended(reference: Accumulator) -> Accumulator:
    """The reference with no declared labels, so that an unknown answer counts as wrong."""
    recorder = reference._sink
    kind = LabelKind(**recorder.kind.options())
    return like(reference, holding(kind, [recorder.read(Counts.export).trimmed()]))


def _reference(path: str) -> Accumulator | ScoreAccumulator:
    saved: Any = load(path)
    saved = saved.snapshot() if isinstance(saved, TimeWindow) else saved
    saved = saved.total if isinstance(saved, Slices) else saved
    if not isinstance(saved, Accumulator | ScoreAccumulator):
        raise ValueError(
            f"The reference must be the counts of labels or scores, not {show(saved)}."
        )
    return saved


def counters(
    flags: models.Flags, path: str | None, weight: str | None, rarity: Rarity
) -> tuple[Blanks, DropAlarm | None]:
    """An empty accumulator for each track, and the alarm of a reference of labels."""
    reference, blanks, drops = None if path is None else _reference(path), Blanks(), None
    if isinstance(reference, ScoreAccumulator):
        flags = _like(reference, flags)
    if flags.pred is not None or not flags.score:
        alone = flags._replace(score=None, threshold=None if flags.score else flags.threshold)
        blanks["measured"] = alone.accumulators()[0]
    if flags.score:
        blanks["scores" if blanks else "measured"] = flags._replace(pred=None).accumulators()[0]
    if isinstance(reference, ScoreAccumulator):
        _require_same_order(reference, blanks.get("scores", blanks["measured"]))
        blanks["estimated"] = EstimateAccumulator(reference, flags.threshold)
    elif reference is not None:
        if weight or flags.labels or not isinstance(blanks["measured"], Accumulator):
            raise ValueError(
                "A --reference of labels cannot be used with --weight or --labels, or with --score "
                "alone. For estimates, save one with --score."
            )
        reference = _open_ended(reference)
        drops = DropAlarm(reference, 1_000_000.0 if rarity.events is None else rarity.events)
        blanks["measured"] = reference.empty()
    return blanks, drops


def _require_same_order(reference: ScoreAccumulator, blank: BaseAccumulator) -> None:
    """Estimates take the columns by position, whatever this run calls them."""
    theirs, mine = reference.labels, blank.labels
    if (snapshot_of(reference).width or 1) > 1 and mine != theirs and {*mine} == {*theirs}:
        raise ValueError(
            f"The scores are for {show(mine)}, and those of the reference for {show(theirs)}. "
            "Save the reference with its columns in the same order."
        )


def _like(reference: ScoreAccumulator, flags: models.Flags) -> models.Flags:
    """The scores are those of the reference's model, so its options need not be given again."""
    kind = reference._sink.kind
    if not flags.score:
        raise ValueError(
            "The reference holds scores, for estimates. Name their field with --score."
        )
    if flags.pos_label not in ("1", str(kind.pos_label)) or flags.logits > kind.logits:
        raise ValueError("Save the reference with the same --pos-label and --logits as this run.")
    threshold = kind.threshold if flags.threshold is None else flags.threshold
    return flags._replace(pos_label=str(kind.pos_label), logits=kind.logits, threshold=threshold)


def label(text: str, blanks: Blanks) -> Any:
    """--default-truth, as an event would hold it."""
    value = spelling.literal(text.strip())
    for blank in blanks.values():
        counts = blank._sink.counts
        value = text.strip() if counts.label_type() is str else value
        if counts.kind.declared and value not in blank.labels:
            raise ValueError(f"--default-truth must be one of {show(blank.labels)}.")
    return value


def with_challenger(fields: Fields, against: str | None) -> Fields:
    if against is None:
        return fields
    if "=" in against:
        return fields._replace(rival=conditions(counting.conditions([against])))
    names = models.split([against])
    if len(names) != (1 if fields.pred else len(fields.score)):
        raise ValueError(
            "--against names as many fields as --pred or else --score, with commas between."
        )
    return fields._replace(against=tuple(names))


def alarming(
    blanks: Blanks,
    metrics: list[str] | None,
    min_drop: float,
    rarity: Rarity,
    until: str | None,
    calendar: Calendar,
) -> Alarming:
    usual = max(90 * 86400, 10 * calendar.step)
    names, drop, every = checked_options(metrics, min_drop, rarity.span or usual, calendar.step)
    registry.offered((blanks.get("scores") or blanks["measured"])._sink.kind.offers, (*names,))
    end = None if until is None else calendar.instant(until, "--reference-until")
    return Alarming([*names], drop, every, end)
