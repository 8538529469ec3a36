"""The outline of a report: the document that plain text and Markdown show."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from streammetrics.arrays import Array, objects
from streammetrics.report import examples, grids, wording
from streammetrics.report.document import (
    Block,
    ClassTable,
    DataTable,
    Document,
    Finding,
    Findings,
    Heading,
    Matrix,
    Paragraph,
    Tree,
    abbreviate,
)
from streammetrics.report.explanation import blocks as explanations
from streammetrics.report.summary import IOU, AuditFacts, Row, Summary
from streammetrics.report.verdict import Verdict
from streammetrics.stats.attribution.result import Attribution

NO_ROWS = Paragraph("No rows were counted.")
_WHY = "why"  # the anchor of an explanation
_HEADERS = {"f1": "f1-score", IOU: "iou"}
_TITLES = {
    "to_label": "What to label next",
    "groups": "By group",
    "timeline": "Over time",
    "most_confused": "Most confused pairs",
    "weak_slices": "Weak slices",
    "gaps": "Gaps between groups",
    "slices": "By slice",
}
_WITH_BRACKETS = ("weak_slices", "gaps", "slices")


def outline(summary: Summary) -> Document:
    remarks = [Paragraph(note) for note in notes(summary)]
    if mix := wording.mixed_slices(summary):
        remarks.append(Paragraph(" ".join(mix)))
    verdict = verdict_blocks(summary.annotations.verdict)
    if not summary.n_samples:
        return Document([NO_ROWS, *remarks], verdict)
    return Document(
        [class_table(summary), *remarks, *_other_tables(summary), *mistake_blocks(summary)], verdict
    )


def headers(summary: Summary) -> list[str]:
    return [*(_HEADERS.get(name, name) for name in summary.classes.rates), "support"]


def _amount_format(summary: Summary, amounts: Array) -> str:
    """An audit's estimates of numbers of rows are far too rough for decimals."""
    if summary.audit and not summary.rows.weighted:
        return ".0f"
    return grids.amount_format(amounts.tolist(), summary.digits)


def class_table(summary: Summary, whole_names: bool = False) -> ClassTable:
    """Return scikit-learn's table. Intervals, if there are any, widen its columns."""
    names, rates = summary.classes.names, list(summary.classes.rates)
    names = names if whole_names else list(map(abbreviate, names))
    number = f".{summary.digits}f"
    amount = _amount_format(summary, summary.classes.support)

    def cell(row: Row, name: str) -> str:
        text = format(row[name], number) if name in row else ""
        if not math.isnan(row.get(f"{name}_low", math.nan)):
            text += f" [{row[f'{name}_low']:{number}}, {row[f'{name}_high']:{number}}]"
        return text

    def line(name: str, row: Row) -> list[str]:
        return [name, *(cell(row, rate) for rate in rates), format(row["support"], amount)]

    classes = list(map(line, names, summary.class_rows()))
    averages = [line(*row) for row in summary.summary_rows()]
    name_width = max(*map(len, map(grids.visible, names)), len("weighted avg"), summary.digits)
    rate_width = 9
    if summary.intervals:
        rate_width = max(9, *(len(x) + 1 for row in classes + averages for x in row[1:-1]))
    return ClassTable(["", *headers(summary)], classes, averages, name_width, rate_width)


def assumption(clustered: bool) -> str:
    if clustered:
        return "Intervals allow for the rows of a cluster being alike."
    return "Intervals take rows as independent, and are too narrow if a user or document has many."


def _withheld(summary: Summary) -> Iterator[str]:
    """Say which figures have no bounds, and why."""
    figures: dict[str, list[str]] = {}
    for figure, bounds in summary.bounds_by_figure().items():
        if bounds.reason and not (summary.audit and bounds.reason == summary.audit.unknown):
            figures.setdefault(bounds.reason, []).append(figure.replace("f1", "F1"))
    for reason, names in figures.items():
        yield f"No interval is given for {', '.join(names)}. {reason}"


def notes(summary: Summary, *, brackets: bool = True, threshold: bool = True) -> Iterator[str]:
    """Say how to read the figures. A page has no brackets, and states the threshold elsewhere."""
    rows, task = summary.rows, summary.task
    level = [f"In brackets: {100 * summary.confidence:g}% confidence intervals."] * brackets
    if summary.intervals:
        yield from (*level, assumption(rows.clustered), *_withheld(summary))
    if task.is_estimate:
        yield (
            "These are estimates from scores alone, not measured against the truth. They hold only "
            "while a score is right as often as in the reference."
        )
    if summary.audit:
        yield from _audit_notes(summary, summary.audit)
    if summary.zone is not None:
        yield f"Dates are those of {summary.zone}."
    if IOU in summary.classes.rates:
        yield "IoU is the Jaccard index, and F1 is the Dice coefficient."
    if threshold and task.threshold is not None:
        yield f"A score of {task.threshold:g} or more is a positive prediction."
    if task.prices:
        yield f"The cost is a mean per row, at these prices: {task.prices}."
    if task.cheapest_threshold == math.inf:
        yield "No threshold is cheaper on these rows than predicting no positives at all."
    elif task.cheapest_threshold is not None:
        yield f"The cheapest threshold on these rows is {task.cheapest_threshold}."
    if threshold and task.label_thresholds:
        yield f"{wording.threshold(summary)}."
    if task.entities:
        pooled = " Groups and times have micro averages." * bool(summary.tables)
        sequences = wording.counted(summary.n_samples, "sequence")
        yield f"Entities of {sequences}, by the rules of {task.entities}.{pooled}"
    if (weak := summary.weak_slices) is not None:
        if not len(weak["slice"]):
            yield "No slice is worse than the other rows beyond noise."
        if not summary.intervals:
            yield from (*level, assumption(rows.clustered))
    if rows.n_unanswered:
        yield (
            f"Rows with no prediction, which count as wrong: {rows.n_unanswered:,} of "
            f"{summary.n_samples:,}. The accuracy is {summary.accuracy:.{summary.digits}f}."
        )
    if summary.annotations.n_filtered:
        yield f"Rows that --where left out: {summary.annotations.n_filtered:,}."
    if rows.n_skipped:
        yield f"Rows skipped for a missing value: {rows.n_skipped:,}."


def _audit_notes(summary: Summary, audit: AuditFacts) -> Iterator[str]:
    judge = f" and a judge's labels for {audit.n_judged:,}" * bool(audit.n_judged)
    yield (
        f"These are estimates for all {summary.n_samples:,} rows, from true labels for "
        f"{audit.n_labelled:,}{judge}. They hold if the labelled rows of each predicted class"
        f"{' and group' * bool(summary.groups)} were picked at random."
    )
    if audit.unknown:
        yield audit.unknown
    if summary.groups or summary.timeline or summary.slices:
        yield "The figures of a part of the rows rest on its own few labels, and are less sure."
    if summary.groups and np.isnan(summary.groups.table["accuracy"]).any():
        yield "A group's figures are unknown until each class that is predicted in it has a label."
    if summary.timeline and np.isnan(summary.timeline.table["accuracy"]).any():
        yield "A step's figures are unknown until each class that is predicted in it has a label."


def _other_tables(summary: Summary) -> Iterator[Block]:
    if summary.figures:
        yield Heading("Overall", 3)
        yield DataTable(["metric", "value"], [_figure_row(summary, x) for x in summary.figures])
    for name, columns in summary.tables.items():
        if name == "operating_points":
            yield from point_blocks(summary)
        elif name != "weak_slices" or len(columns["slice"]):
            head, *rows = grids.grid_of(columns, summary.digits, name in _WITH_BRACKETS)
            yield Heading(_TITLES[name], 3)
            yield DataTable(head, rows)
        if (
            name == "to_label"
            and summary.audit
            and (advice := wording.what_to_label(summary.audit))
        ):
            yield Paragraph(advice)
    if summary.annotations.shows_matrix and (confusion := summary.confusion) is not None:
        names = list(map(summary.classes.name, range(confusion.size)))
        amount = _amount_format(summary, confusion.amounts)
        yield Heading("Confusion matrix (true in rows, predicted in columns)", 3)
        yield Matrix(names, confusion.dense(), summary.classes.support, amount)


def point_blocks(summary: Summary, level: Literal[2, 3] = 3) -> Iterator[Block]:
    """Show the operating points. A threshold has all its digits, or it may give another figure."""
    if (points := summary.scores.points) is None:
        return
    shown = {name: column for name, column in points.items() if name != "reason"}
    shown["threshold"] = objects(map(repr, points["threshold"].tolist()))
    head, *rows = grids.grid_of(shown, max(summary.digits, 4), brackets=True)
    yield Heading("Operating points", level)
    for row in rows:
        row[1:] = ["-" if x == "nan" else x.removesuffix(" [nan, nan]") for x in row[1:]]
    yield grids.table_of([head, *rows])
    text = "A score that reaches the threshold is flagged as positive."
    if "at_least" in points:
        text += " Close scores share a bin, so the exact figure lies from at_least to at_most."
    yield Paragraph(" ".join([text, *filter(None, dict.fromkeys(points.get("reason", ())))]))


def mistake_blocks(summary: Summary, anchor: str = "") -> list[Block]:
    """Return the most common mistakes with their examples, if any were kept."""
    names = dict(zip(summary.classes.labels, summary.classes.names, strict=False))
    asked = summary.annotations.most_confused
    return examples.blocks(
        "Examples of mistakes" + " among the labelled rows" * bool(summary.audit),
        summary.mistakes,
        summary.annotations.verdict,
        None if asked is None else len(asked["count"]),
        name=lambda label: names.get(label, str(label)),
        has_sets=summary.confusion is None,
        anchor=anchor,
    )


def _figure_row(summary: Summary, name: str) -> list[str]:
    number = f".{max(summary.digits, 4)}f"
    text = format(summary.figures[name], number)
    if (bounds := summary.figure_bounds.get(name)) and not math.isnan(bounds.low):
        text += f" [{bounds.low:{number}}, {bounds.high:{number}}]"
    return [wording.FIGURE_TITLES[name], text]


def verdict_blocks(
    verdict: Verdict | None, *, is_whole: bool = False, anchors: tuple[str, str] = ("", "")
) -> list[Block]:
    """Return a gate's heading, findings and checks. `anchors` are those of the first and last."""
    if verdict is None:
        return []
    failures = set(verdict.failures())
    findings = [Finding("", text, is_warning=text in failures) for text in verdict.sentences()]
    checks = grids.table_of(verdict.grid(is_whole))
    first = culprits(verdict) if is_whole else []
    return [
        Heading(verdict.headline(), anchor=anchors[0]),
        Findings([*first, *findings]),
        checks._replace(note=verdict.note(is_whole), anchor=anchors[1]),
        *why_blocks(verdict.explanation, verdict.names, "".join(map(str, first))),
        *[Paragraph(verdict.unexplained, is_note=True)] * bool(verdict.unexplained),
    ]


def why_blocks(
    why: Attribution | None, names: tuple[str, str] | None, said: str = ""
) -> list[Block]:
    """Return the explanation of a drop, if there is one. `names` has the old model's first."""
    return explanations.blocks(why, names[0] if names else "", _WHY, said=said) if why else []


def culprits(verdict: Verdict | None) -> list[Finding]:
    """Return what a page says first of a drop, with a link to its explanation."""
    if not (verdict and verdict.explanation and verdict.names):
        return []
    return [explanations.culprit(verdict.explanation, verdict.names[0])._replace(section=_WHY)]


def verdict_tree(verdict: Verdict | None) -> Tree:
    """Return the keys that a verdict and its explanation add to a report's JSON."""
    if verdict is None:
        return {}
    why = verdict.explanation
    return verdict.tree() | ({"explanation": explanations.tree(why)} if why else {})
