"""The few things that matter in a report, in words."""

from collections.abc import Iterator

import numpy as np

from streammetrics.arrays import take_rows
from streammetrics.report import outline, wording
from streammetrics.report.document import Finding, abbreviate
from streammetrics.report.page import calibration, evidence, weak_parts
from streammetrics.report.page.sentences import also, others, out_of, outcome, untested
from streammetrics.report.summary import BEST_F1, IN_USE, AuditFacts, Summary, records
from streammetrics.report.wording import amount, counted, percent, quoted
from streammetrics.stats.shortfalls import Shares

_SLICES = 3  # that are named
_WORTH_SAYING = 0.05  # the least gain in F1


def _overall(summary: Summary) -> Iterator[Finding]:
    details, place = summary.classes.details, summary.classes.positive
    if details is None or not summary.classes.support.any():
        return
    counts = details["hits"], summary.classes.support, details["predicted"]
    hits, actual, predicted = (
        float(x.sum(dtype=float) if place is None else x[place]) for x in counts
    )
    if summary.is_multilabel:
        rest = (
            f"Of the labels that it gave, {out_of(hits, predicted)} were right. "
            if predicted
            else ""
        )
        rest += f"It got every label right in {percent(summary.accuracy)} of rows."
        yield Finding(f"The model caught {out_of(hits, actual, 'true labels')}.", rest, "by-class")
    elif actual and (summary.task.entities or place is not None):
        rest = (
            f"It {outcome(summary, 'precision', hits, predicted)}."
            if predicted
            else "It predicted none."
        )
        yield Finding(f"The model {outcome(summary, 'recall', hits, actual)}.", rest, "by-class")
    elif summary.classes.shows_accuracy:
        rows = float(summary.classes.support.sum(dtype=float))
        done = outcome(summary, "accuracy", float(details["hits"].sum(dtype=float)), rows)
        yield Finding(f"The model {done}.", "", "by-class")


def _baseline(summary: Summary) -> Iterator[Finding]:
    """Accuracy misleads where always giving one answer does nearly as well."""
    if not summary.classes.shows_accuracy or np.count_nonzero(summary.classes.support) < 2:
        return
    place = int(summary.classes.support.argmax())
    share = float(summary.classes.support[place] / summary.classes.support.sum(dtype=float))
    if share >= 0.9 or share >= summary.accuracy - 0.02:
        rest = (
            f"It is {percent(summary.accuracy)}, and always answering "
            f"{quoted(summary.classes.name(place))} would give {percent(share)}."
        )
        is_beaten = share >= summary.accuracy
        yield Finding("Read accuracy with care.", rest, "by-class", is_beaten)


def _classes(summary: Summary) -> Iterator[Finding]:
    classes, (one, many) = summary.classes, wording.class_words(summary)
    actual = classes.support
    if classes.details is None or classes.positive is not None or (actual > 0).sum() < 2:
        return
    hits, bounds = classes.details["hits"], summary.intervals
    width = bounds.classes["recall"].high - bounds.classes["recall"].low if bounds else None
    is_tested = not summary.rows.weighted and (width is not None or not summary.rows.clustered)
    shares = Shares.plain(hits, actual)
    low = evidence.clearly_low(shares, width, summary.confidence) if is_tested else actual[:0]
    place = int(low[0] if len(low) else evidence.lowest(hits, actual, summary.n_samples))
    name = quoted(classes.name(place))
    caught = f"caught {out_of(hits[place], actual[place], 'cases')}"
    if len(low):
        rest = f"The model {caught}, against {others(hits, actual, place)} of the other {many}."
        rest += _mistaken(summary, place) + also(len(low) - 1, one, many)
        misses = float(shares.lacking(shares.total())[place])
        # A rare class costs little accuracy, but as much macro recall as any other.
        harm = max(evidence.harm(summary, misses), misses / actual[place] / (actual > 0).sum())
        lead = f"The {one} {name} is missed more than others."
        yield Finding(lead, rest, "by-class", True, harm=float(harm))
    elif (hits < actual).any():
        lead = f"No {one} is clearly missed more than others."
        rest = f"The weakest looks to be {name}: the model {caught}, which may be noise."
        if not is_tested:
            lead, rest = (
                f"The {one} {name} looks weakest.",
                f"The model {caught}. {untested(summary)}",
            )
        yield Finding(lead, rest, "by-class")


def _mistaken(summary: Summary, place: int) -> str:
    if summary.confusion is None:
        return ""
    worst = summary.confusion.take(summary.confusion.true == place).worst(1)
    if not len(worst.pred):
        return ""
    taken_for = quoted(summary.classes.name(int(worst.pred[0])))
    return f" It took {amount(worst.amounts[0])} for {taken_for}."


def _slices(summary: Summary) -> Iterator[Finding]:
    if (table := summary.weak_slices) is None:
        return
    rows = records(take_rows(table, slice(_SLICES)))
    mistakes = records(summary.slices.mistakes or {}) if summary.slices else []
    for place, row in enumerate(rows):
        rest = (
            f"{wording.capital(wording.heading(row['metric']))} is {row['value']:.3f} in its "
            f"{counted(row['n_samples'], wording.row_word(summary))}, against {row['rest']:.3f} "
            "in the others."
        )
        if place == len(rows) - 1 and (n_more := len(table["slice"]) - len(rows)):
            rest += f" The table lists {counted(n_more, 'more weak slice')}."
        lead = f"The model is weak where {abbreviate(row['slice'])}."
        harm = (row["rest"] - row["value"]) * row["n_samples"] / summary.n_samples
        if mistakes:  # which an older pickle lacks
            harm = evidence.harm(summary, **mistakes[place])
        yield Finding(lead, rest, "weak-slices", True, harm=harm)
    if mix := wording.mixed_slices(summary):
        yield Finding(*mix, "weak-slices")
    if not rows:
        rest = "The search found none that is worse than the other rows beyond noise."
        yield Finding("No slice stands out as worse.", rest, "weak-slices")


def _threshold(summary: Summary) -> Iterator[Finding]:
    rows = records(summary.scores.thresholds or {})
    used, best = (
        next((row for row in rows if why in row["why"]), None) for why in (IN_USE, BEST_F1)
    )
    if used is None or best is None:
        return
    n_cases = used["actual"] * summary.n_samples / summary.classes.support.sum(dtype=float)
    now, then = (2 * row["hits"] / (row["actual"] + row["predicted"]) for row in (used, best))
    # The best of many thresholds gains about this much by chance alone.
    if then - now > max(_WORTH_SAYING, n_cases**-0.5):
        caught = out_of(best["hits"], best["actual"])
        alarms = [row["predicted"] - row["hits"] for row in (best, used)]
        rest = (
            f"At {best['threshold']:.12g} the model would catch {caught} "
            f"with {counted(alarms[0], 'false alarm')}, against {amount(used['hits'])} with "
            f"{amount(alarms[1])} now. It was picked on these rows, so confirm it on others."
        )
        lead = f"Another threshold would raise F1 from {now:.2f} to {then:.2f}."
        yield Finding(lead, rest, "thresholds")


# Each yields what it has to say, which may be nothing. Findings of equal harm keep this order.
_SOURCES = (
    _baseline,
    _slices,
    _classes,
    weak_parts.of_groups,
    weak_parts.of_times,
    _threshold,
    calibration.verdict,
)


def _of_audit(summary: Summary, audit: AuditFacts) -> Iterator[Finding]:
    """The other findings count cases, and an audit's cases are only estimated."""
    place, intervals = summary.classes.positive, summary.intervals
    if audit.unknown:
        yield Finding("The labels cannot tell most figures.", audit.unknown, "to-label", True)
        return
    if place is None:
        name, value = "macro F1", summary.classes.averages["macro"]["f1"]
        ends = intervals.averages["macro"]["f1"][1:] if intervals else (np.nan, np.nan)
    else:
        name, value = wording.lead_name(summary, "recall"), summary.classes.rates["recall"][place]
        ends = tuple(x[place] for x in intervals.classes["recall"][1:]) if intervals else (np.nan,)
    rest = f"That rests on {counted(audit.n_labelled, 'true label')}."
    if not np.isnan(ends).any():
        rest = f"It may lie anywhere from {ends[0]:.3f} to {ends[1]:.3f}. {rest}"
    yield Finding(f"{wording.capital(name)} is estimated at {value:.3f}.", rest, "by-class")
    if wording.what_to_label(audit):
        rest = f"Begin with rows predicted as {quoted(audit.to_label['predicted'][0])}."
        yield Finding("More labels would narrow the intervals.", rest, "to-label")


def find(summary: Summary) -> list[Finding]:
    if summary.task.is_estimate:  # No count of an estimate is a fact.
        lead = f"Accuracy is estimated at {percent(summary.accuracy)}."
        return [Finding(lead, "No truth was seen, so it can be far off.", "by-class")]
    if summary.audit:
        return list(_of_audit(summary, summary.audit))
    found = [finding for source in _SOURCES for finding in source(summary)]
    # What does harm comes first, then the overall result, and then the other warnings.
    overall = list(_overall(summary))
    found = sorted([*overall, *found], key=lambda x: (-x.harm, not (x.is_warning or x in overall)))
    return [*outline.culprits(summary.annotations.verdict), *found]
