"""The outline of a report: the document that plain text and Markdown show."""

from collections.abc import Iterator

from streammetrics.report import grids, wording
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
)
from streammetrics.report.summary import IOU, Row, Summary
from streammetrics.report.verdict import Verdict

NO_ROWS = Paragraph("No rows were counted.")
_HEADERS = {"f1": "f1-score", IOU: "iou"}
_TITLES = {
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
    verdict = verdict_blocks(summary.annotations.verdict)
    if not summary.n_samples:
        return Document([NO_ROWS, *remarks], verdict)
    return Document([class_table(summary), *remarks, *_other_tables(summary)], verdict)


def headers(summary: Summary) -> list[str]:
    return [*(_HEADERS.get(name, name) for name in summary.classes.rates), "support"]


def class_table(summary: Summary) -> ClassTable:
    """Return scikit-learn's table. Intervals, if there are any, widen its columns."""
    names, rates = summary.classes.names, list(summary.classes.rates)
    number = f".{summary.digits}f"
    amount = grids.amount_format(summary.classes.support.tolist(), summary.digits)

    def cell(row: Row, name: str) -> str:
        text = format(row[name], number) if name in row else ""
        if f"{name}_low" in row:
            text += f" [{row[f'{name}_low']:{number}}, {row[f'{name}_high']:{number}}]"
        return text

    def line(name: str, row: Row) -> list[str]:
        return [name, *(cell(row, rate) for rate in rates), format(row["support"], amount)]

    classes = list(map(line, names, summary.class_rows()))
    averages = [line(*row) for row in summary.summary_rows()]
    name_width = max(*map(len, map(grids.visible, names)), len("weighted avg"), summary.digits)
    rate_width = max(len(row[1]) for row in classes + averages) + 1 if summary.intervals else 9
    return ClassTable(["", *headers(summary)], classes, averages, name_width, rate_width)


def assumption(clustered: bool) -> str:
    if clustered:
        return "Intervals allow for the rows of a cluster being alike."
    return "Intervals take rows as independent, and are too narrow if a user or document has many."


def notes(summary: Summary, *, brackets: bool = True, threshold: bool = True) -> Iterator[str]:
    """Say how to read the figures. A page has no brackets, and states the threshold elsewhere."""
    rows, task = summary.rows, summary.task
    level = [f"In brackets: {100 * summary.confidence:g}% confidence intervals."] * brackets
    if summary.intervals:
        yield from (*level, assumption(rows.clustered))
    if task.is_estimate:
        yield (
            "These are estimates from scores alone, not measured against the truth. They hold only "
            "while a score is right as often as in the reference."
        )
    if summary.zone is not None:
        yield f"Dates are those of {summary.zone}."
    if IOU in summary.classes.rates:
        yield "IoU is the Jaccard index, and F1 is the Dice coefficient."
    if threshold and task.threshold is not None:
        yield f"A score of {task.threshold:g} or more is a positive prediction."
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


def _other_tables(summary: Summary) -> Iterator[Block]:
    if summary.figures:
        yield Heading("Overall", 3)
        yield DataTable(["metric", "value"], [_figure_row(summary, x) for x in summary.figures])
    for name, columns in summary.tables.items():
        if name != "weak_slices" or len(columns["slice"]):
            head, *rows = grids.grid_of(columns, summary.digits, name in _WITH_BRACKETS)
            yield Heading(_TITLES[name], 3)
            yield DataTable(head, rows)
    if summary.annotations.shows_matrix and (confusion := summary.confusion) is not None:
        names = list(map(summary.classes.name, range(confusion.size)))
        amount = grids.amount_format(confusion.amounts.tolist(), summary.digits)
        yield Heading("Confusion matrix (true in rows, predicted in columns)", 3)
        yield Matrix(names, confusion.dense(), summary.classes.support, amount)


def _figure_row(summary: Summary, name: str) -> list[str]:
    number = f".{max(summary.digits, 4)}f"
    text = format(summary.figures[name], number)
    if bounds := summary.figure_bounds.get(name):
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
    return [
        Heading(verdict.headline(), anchor=anchors[0]),
        Findings(findings),
        checks._replace(note=verdict.note(is_whole), anchor=anchors[1]),
    ]
