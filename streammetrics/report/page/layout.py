"""The page of a report, section by section, and the shorter view for a notebook."""

from collections.abc import Iterator

from streammetrics.arrays import Columns, take_rows
from streammetrics.report import examples, outline, wording
from streammetrics.report.document import (
    Block,
    Cards,
    Chart,
    Document,
    Fact,
    Facts,
    Findings,
    Heading,
    Paragraph,
    Section,
    glossary,
    note,
)
from streammetrics.report.page import breakdowns, charts, classes, findings, tables
from streammetrics.report.summary import Summary, partial_steps

_NOTEBOOK_ROWS = 30
_PAIRS = 10


def page(summary: Summary) -> Document:
    about, verdict = summary.annotations.about, summary.annotations.verdict
    name, is_estimate = "Classification report", summary.task.is_estimate or summary.audit
    blocks: list[Block] = [
        Heading("Estimated classification report" if is_estimate else name, 1),
        Facts([Fact(*fact) for fact in wording.facts(summary)]),
    ]
    if not summary.n_samples:
        blocks.append(outline.NO_ROWS)
    if notes := list(outline.notes(summary, brackets=False, threshold=False)):
        blocks.append(note(*notes))
    blocks += outline.verdict_blocks(verdict, is_whole=True, anchors=("changes", "moves"))
    if summary.n_samples:
        blocks += [block for section in _SECTIONS for block in section(summary)]
    return Document(blocks, title=f"{name}: {about['Source']}" if "Source" in about else name)


def notebook(summary: Summary) -> Document:
    notes = [Paragraph(sentence) for sentence in outline.notes(summary, brackets=False)]
    if not summary.n_samples:
        return Document([outline.NO_ROWS, *notes])
    blocks: list[Block] = [
        Cards(classes.headline(summary)),
        classes.by_class(summary, _NOTEBOOK_ROWS),
        classes.averages(summary),
        note(f"{wording.kind(summary)}."),
    ]
    # A threshold that was chosen is among the notes.
    if summary.task.threshold is None and (rule := wording.threshold(summary)):
        blocks.append(note(f"{rule}."))
    return Document([*blocks, *notes], title=f"{summary.n_samples:,} rows")


def _findings(summary: Summary) -> Iterator[Block]:
    if not (found := findings.find(summary)):
        return
    yield Heading("Findings")
    yield Findings(found)
    is_tested = not (summary.rows.weighted or summary.audit)
    if is_tested and any(finding.is_warning for finding in found):
        assumed = "" if summary.rows.clustered else " and that rows are independent"
        yield note(
            "Something is called low or weak only if chance is unlikely to explain it, given how "
            f"many were compared{assumed}."
        )


def _overall(summary: Summary) -> Iterator[Block]:
    yield Heading("Overall")
    if summary.intervals:
        yield note(f"Small figures are {100 * summary.confidence:g}% confidence intervals.")
    yield Cards(classes.headline(summary))
    meanings = {
        "exact_match": "The share of rows in which every label is right, with none missed and "
        "none added.",
        "hamming_loss": "Of all pairs of a row and a label, the share that is wrong. Lower is "
        "better.",
        "token_accuracy": "The share of tags that are right. Tags outside entities count too, so "
        "it can flatter.",
    }
    if names := [name for name in meanings if name in summary.figures]:
        yield glossary({wording.FIGURE_TITLES[name]: meanings[name] for name in names})


def _to_label(summary: Summary) -> Iterator[Block]:
    if summary.audit is None or not (advice := wording.what_to_label(summary.audit)):
        return
    yield Heading("What to label next", anchor="to-label")
    yield note(advice)
    columns = take_rows(summary.audit.to_label, slice(tables.MAX_ROWS))
    yield tables.tabulate(columns, summary.digits)._replace(anchor="labels", things="classes")


def _weak_slices(summary: Summary) -> Iterator[Block]:
    if summary.weak_slices is None:
        return
    yield Heading("Weak slices", anchor="weak-slices")
    meaning = "A slice is the rows that share a value in one column, or values in two."
    if (table := breakdowns.weak_slices(summary.weak_slices, summary.digits)).rows:
        yield note(
            meaning,
            "These do worse than the other rows by more than noise, allowing for how many were "
            "searched. Small figures are intervals.",
        )
        yield table._replace(anchor="weak", things="slices")
    else:
        yield note(
            meaning,
            "The search found none that does worse than the other rows by more than noise. A "
            "slice with few rows can still be weak without its showing.",
        )


def _gaps(summary: Summary) -> Iterator[Block]:
    if summary.slices is None or summary.slices.gaps is None:
        return
    if (table := breakdowns.gaps(summary.slices.gaps, summary.digits)).rows:
        yield Heading("Gaps between groups")
        yield note(
            "For each column, how far its highest group is from its lowest. The interval under a "
            "gap allows for having picked the two extremes: if it reaches 0, the gap may be noise."
        )
        yield table._replace(anchor="gaps", things="gaps")


def _classes(summary: Summary) -> Iterator[Block]:
    one, many = wording.class_words(summary)
    yield Heading(f"By {one}", anchor="by-class")
    yield glossary(
        {
            "Precision": f"When the model names this {one}, how often it is right.",
            "Recall": f"Of the cases that really are this {one}, the share that the model catches.",
            "F1": "Both in one figure from 0 to 1, which is high only if both are.",
            "Support": f"How many cases really are this {one}. With few, its figures are unsure.",
        }
    )
    yield classes.by_class(summary, tables.MAX_ROWS)._replace(anchor="classes", things=many)
    yield Heading("Averages")
    has_samples = "samples" in summary.classes.averages
    yield note(
        f"Macro counts each {one} alike, weighted counts it by its support, and micro pools all "
        "cases.",
        "Samples judges each row's labels, and averages over rows." * has_samples,
    )
    yield classes.averages(summary)


def _confusion(summary: Summary) -> Iterator[Block]:
    if summary.confusion is None:
        return
    if (matrix := classes.confusion_matrix(summary)).names:
        yield Section([Heading("Confusion matrix"), matrix], "whole")
    pairs = summary.annotations.most_confused
    if pairs is None and not summary.mistakes and len(summary.classes.labels) > 2:
        pairs = summary.most_confused(_PAIRS)
    if pairs is not None and (table := tables.tabulate(pairs, summary.digits)).rows:
        yield Heading("Most confused pairs")
        yield table._replace(things="pairs") if table.is_long else table


def _examples(summary: Summary) -> Iterator[Block]:
    yield from outline.mistake_blocks(summary, examples.ANCHOR)


def _points(summary: Summary) -> Iterator[Block]:
    yield from outline.point_blocks(summary, level=2)


def _thresholds(summary: Summary) -> Iterator[Block]:
    if summary.scores.thresholds is None:
        return
    what = "its label, with all labels pooled" if summary.is_multilabel else "the positive class"
    yield Heading("Other thresholds", anchor="thresholds")
    yield note(
        f"What would happen if each score that reaches a threshold predicted {what}. A lower one "
        "catches more, and raises more false alarms. Choose by what a miss and a false alarm cost "
        "you, and confirm the choice on other rows."
    )
    yield breakdowns.thresholds(summary, summary.scores.thresholds)._replace(anchor="cuts")


def _ranking(summary: Summary) -> Iterator[Block]:
    if "roc" not in summary.scores.curves:
        return
    curves = [charts.of_curves(summary, kind) for kind in ("roc", "precision_recall")]
    n_shown, many = len(curves[0].lines), wording.class_words(summary)[1]
    shown = f"Shown are the {n_shown} {many} with the lowest ROC AUC, each against the rest."
    meanings = {
        "ROC AUC": "The chance that a true case scores above another row: 0.5 is guessing and 1 "
        "is perfect.",
        "Average precision": "Precision, averaged over all levels of recall. Guessing gives the "
        "share of true cases, so it tells more of rare ones.",
    }
    explanation = note(
        "Each point of a curve is one threshold.",
        shown * (1 < n_shown < len(summary.classes.labels)),
        hint=charts.HINT,
    )
    heading = Heading("How the scores rank")
    yield Section([heading, glossary(meanings), explanation, Section(curves, "columns")], "whole")


def _calibration(summary: Summary) -> Iterator[Block]:
    if "calibration" not in summary.scores.curves:
        return
    has_winner = (summary.task.score_columns or 1) > 1 and not summary.is_multilabel
    whose = ", where the score is that of the winning class" * has_winner
    explanation = note(
        "Can a score be read as a probability? Of the cases given 0.8, about 80% should come "
        f"true{whose}. A point below the diagonal means that the scores there are too high, and "
        "one above it that they are too low. Points of few cases stray by chance."
    )
    meanings = {
        "Calibration error": "The mean distance from the diagonal: 0 is perfect.",
        "Log loss and Brier score": "How far the probabilities are from what happened. Lower is "
        "better, and log loss weighs confident mistakes most.",
    }
    beside: list[Block] = [charts.of_curves(summary, "calibration")._replace(shows_title=False)]
    if (bins := summary.scores.calibration) is not None:
        headings = {"predicted": "mean probability", "observed": "came true", "count": "cases"}
        is_rare = (bins["predicted"] < 0.02).any()  # Two digits would show such a bin as 0.
        digits = max(summary.digits, 4 * int(is_rare))
        beside.append(tables.tabulate(bins, digits, headings=headings))
    heading = Heading("Calibration", anchor="calibration")
    yield Section([heading, explanation, glossary(meanings), Section(beside, "columns")], "whole")


def _explain_macro(summary: Summary) -> str:
    if summary.task.entities:
        return ""
    return (
        f"A macro average counts each {wording.class_words(summary)[0]} alike, even one that is "
        "rare there, and by default takes an undefined rate as 0."
    )


def _groups(summary: Summary) -> Iterator[Block]:
    if (groups := summary.groups) is None:
        return
    yield Heading("By group", anchor="by-group")
    yield note(breakdowns.caveat(summary, groups, summary.rows.clustered), _explain_macro(summary))
    yield breakdowns.groups(summary, groups)._replace(anchor="groups", things="groups")


def _slices(summary: Summary) -> Iterator[Block]:
    if summary.slices and (table := breakdowns.slices(summary, summary.slices.by_value)).rows:
        yield Heading("By slice")
        yield note(
            "The figures of each value of each column, untested: those with few rows differ by "
            "chance.",
            _explain_macro(summary),
        )
        yield table._replace(anchor="slices", things="slices")


def _timeline(summary: Summary) -> Iterator[Block]:
    if (timeline := summary.timeline) is None or not len(timeline.table["start"]):
        return
    columns = breakdowns.named(summary, timeline)
    columns["is_partial"] = partial_steps(columns["n_samples"])
    trends = _trends(summary, columns, timeline.step)
    yield Heading("Over time", anchor="over-time")
    partial = "A first or last step with under half the usual rows is partial, and stands apart."
    yield note(
        "A line breaks where there are no rows, or its rate is undefined.",
        partial * bool(columns["is_partial"].any()),
        hint=charts.HINT,
    )
    yield from (chart._replace(shows_title=len(trends) > 1) for chart in trends)
    yield Heading("Each step", 3)
    yield note(breakdowns.caveat(summary, timeline), _explain_macro(summary))
    yield breakdowns.timeline(summary, columns)._replace(anchor="timeline", things="steps")


def _trends(summary: Summary, timeline: Columns, step: float | None) -> list[Chart]:
    """The positive class has a chart to itself, since figures of all rows can hide it."""
    drawn = {"All rows": [wording.accuracy_name(summary), "macro F1", "ROC AUC", "macro ROC AUC"]}
    if "caught" in timeline:
        name = "Entities" if summary.classes.positive is None else "The positive class"
        drawn = {name: [wording.lead_name(summary, n) for n in ("recall", "precision")]} | drawn
    found = (
        charts.of_timeline(title, timeline, headings, summary.zone, step)
        for title, headings in drawn.items()
    )
    return [chart for chart in found if chart]


# In the order of the page. A section that does not apply to a report yields nothing.
_SECTIONS = (
    _findings,
    _overall,
    _points,
    _to_label,
    _weak_slices,
    _gaps,
    _classes,
    _confusion,
    _examples,
    _thresholds,
    _ranking,
    _calibration,
    _groups,
    _slices,
    _timeline,
)
