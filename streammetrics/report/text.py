"""A report as plain text or Markdown."""

from collections.abc import Iterator
from typing import Any

from streammetrics.report import grids, wording
from streammetrics.report.summary import IOU, Summary
from streammetrics.report.verdict import Verdict

_HEADERS = {"f1": "f1-score", IOU: "iou"}
_OF_SLICES = ("weak_slices", "gaps", "slices")
ESTIMATE = (
    "These are estimates from scores alone, not measured against the truth. They hold only while "
    "a score is right as often as in the reference."
)
TITLES = {
    "groups": "By group",
    "timeline": "Over time",
    "most_confused": "Most confused pairs",
    "weak_slices": "Weak slices",
    "gaps": "Gaps between groups",
    "slices": "By slice",
}
NO_ROWS = "No rows were counted.\n"


def headers(summary: Summary) -> list[str]:
    return [*(_HEADERS.get(name, name) for name in summary.classes.rates), "support"]


def cells(summary: Summary, bounds: bool = False) -> tuple[list[list[str]], list[list[str]]]:
    """The class rows and the summary rows, each a name and a cell under each header."""
    number = f".{summary.digits}f"
    amount = grids.amount_format(summary.classes.support.tolist(), summary.digits)

    def cell(row: dict[str, Any], name: str) -> str:
        text = format(row[name], number) if name in row else ""
        if bounds and f"{name}_low" in row:
            text += f" [{row[f'{name}_low']:{number}}, {row[f'{name}_high']:{number}}]"
        return text

    def line(name: str, row: dict[str, Any]) -> list[str]:
        return [
            name,
            *(cell(row, metric) for metric in summary.classes.rates),
            format(row["support"], amount),
        ]

    classes = list(map(line, summary.classes.names, summary.class_rows()))
    return classes, [line(*row) for row in summary.summary_rows()]


def classic(summary: Summary) -> str:
    """scikit-learn's table. Intervals, if there are any, widen its columns."""
    classes, summaries = cells(summary, bounds=True)
    names = [*map(grids.visible, summary.classes.names), "weighted avg"]
    first = max(*map(len, names), summary.digits)
    wide = max(len(row[1]) for row in classes + summaries) + 1 if summary.intervals else 9

    def line(name: str, *rest: str) -> str:
        values = "".join(f" {value:>{wide}}" for value in rest[:-1])
        return f"{grids.visible(name):>{first}} {values} {rest[-1]:>9}\n"

    blocks = [[["", *headers(summary)]], classes, summaries]
    return "\n".join("".join(line(*row) for row in block) for block in blocks)


def assumption(clustered: bool) -> str:
    if clustered:
        return "Intervals allow for the rows of a cluster being alike."
    return "Intervals take rows as independent, and are too narrow if a user or document has many."


def notes(summary: Summary) -> Iterator[str]:
    if summary.intervals:
        yield f"In brackets: {100 * summary.intervals.confidence:g}% confidence intervals."
        yield assumption(summary.rows.clustered)
    if summary.task.is_estimate:
        yield ESTIMATE
    if summary.zone is not None:
        yield f"Dates are those of {summary.zone}."
    if IOU in summary.classes.rates:
        yield "IoU is the Jaccard index, and F1 is the Dice coefficient."
    if summary.task.threshold is not None:
        yield f"A score of {summary.task.threshold:g} or more is a positive prediction."
    if summary.task.entities:
        pooled = " Groups and times have micro averages." * bool(summary.tables)
        rows = f"{summary.n_samples:,} sequence{'s' * (summary.n_samples != 1)}"
        yield f"Entities of {rows}, by the rules of {summary.task.entities}.{pooled}"
    if (weak := summary.weak_slices) is not None:
        if not len(weak["slice"]):
            yield "No slice is worse than the other rows beyond noise."
        if not summary.intervals:
            yield f"In brackets: {100 * summary.confidence:g}% confidence intervals."
            yield assumption(summary.rows.clustered)
    if summary.rows.n_unanswered:
        yield (
            f"Rows with no prediction, which count as wrong: {summary.rows.n_unanswered:,} of "
            f"{summary.n_samples:,}. The accuracy is {summary.accuracy:.{summary.digits}f}."
        )
    if summary.annotations.n_filtered:
        yield f"Rows that --where left out: {summary.annotations.n_filtered:,}."
    if summary.rows.n_skipped:
        yield f"Rows skipped for a missing value: {summary.rows.n_skipped:,}."


def extra_grids(summary: Summary) -> Iterator[tuple[str, grids.Grid]]:
    if summary.figures:
        digits = max(summary.digits, 4)
        figures = []
        for name, value in summary.figures.items():
            ends = (f"{x:.{digits}f}" for x in summary.figure_bounds.get(name, ())[1:])
            figures.append(
                [
                    wording.FIGURE_TITLES[name],
                    f"{value:.{digits}f} [{', '.join(ends)}]".removesuffix(" []"),
                ]
            )
        yield "Overall", [["metric", "value"], *figures]
    for name, columns in summary.tables.items():
        if name != "weak_slices" or len(columns["slice"]):
            yield TITLES[name], grids.grid_of(columns, summary.digits, name in _OF_SLICES)
    if summary.annotations.shows_matrix and summary.confusion is not None:
        matrix = summary.confusion.dense()
        names = [summary.classes.name(place) for place in range(len(matrix))]
        amount = grids.amount_format(summary.confusion.amounts.tolist(), summary.digits)
        body = (
            [name, *(format(x, amount) for x in row)]
            for name, row in zip(names, matrix, strict=True)
        )
        yield "Confusion matrix (true in rows, predicted in columns)", [["", *names], *body]


def of_verdict(verdict: Verdict | None) -> list[str]:
    if verdict is None:
        return []
    lines = [f"{grids.visible(line)}\n" for line in (verdict.headline(), *verdict.sentences())]
    return ["".join(lines), grids.as_text(verdict.grid()), *_note_of(verdict)]


def markdown_of_verdict(verdict: Verdict | None) -> list[str]:
    if verdict is None:
        return []
    heading = f"### {grids.markdown_safe(verdict.headline())}\n"
    items = "".join(f"- {grids.markdown_safe(line)}\n" for line in verdict.sentences())
    return [heading, *filter(None, [items]), grids.as_markdown(verdict.grid()), *_note_of(verdict)]


def _note_of(verdict: Verdict) -> list[str]:
    return [f"{note}\n"] if (note := verdict.note()) else []


def full(summary: Summary) -> str:
    """All of a report, safe for a terminal."""
    blocks = [classic(summary) if summary.n_samples else NO_ROWS]
    blocks += [f"{note}\n" for note in notes(summary)]
    if summary.n_samples:
        blocks += [f"{title}\n{grids.as_text(grid)}" for title, grid in extra_grids(summary)]
    return "\n".join(blocks + of_verdict(summary.annotations.verdict))


def markdown(summary: Summary) -> str:
    classes, summaries = cells(summary, bounds=True)
    table = grids.as_markdown([["", *headers(summary)], *classes, *summaries])
    blocks = [table if summary.n_samples else NO_ROWS, *(f"{note}\n" for note in notes(summary))]
    if summary.n_samples:
        blocks += [f"**{title}**\n\n{grids.as_markdown(g)}" for title, g in extra_grids(summary)]
    # A terminal shows the last lines, and a pull request the first.
    return "\n".join(markdown_of_verdict(summary.annotations.verdict) + blocks)
