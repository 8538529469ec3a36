"""The classification report."""

from typing import Any, NamedTuple

from streammetrics.public import public
from streammetrics.report import data, formats, outline, stored
from streammetrics.report.document import Document, Tree
from streammetrics.report.summary import IOU, Summary
from streammetrics.report.writers import html
from streammetrics.report.writers import text as plain_text
from streammetrics.state import State


class ReportViews(NamedTuple):
    """The views of one model's figures, for `formats.write`."""

    summary: Summary

    def outline(self) -> Document:
        return outline.outline(self.summary)

    def page(self) -> Document:
        from streammetrics.report.page import layout

        return layout.page(self.summary)

    def tree(self) -> Tree:
        return data.as_tree(self.summary)


@public
class Report:
    """Figures that later updates do not change. `str` gives scikit-learn's text."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def __reduce__(self) -> tuple[object, ...]:
        return stored.reduce("Report", self._summary)

    def __repr__(self) -> str:
        summary = self._summary
        has_more = summary.intervals or summary.rows.n_unanswered or summary.has_scores
        is_estimate = summary.task.is_estimate or summary.audit
        if has_more or is_estimate or summary.slices or not summary.n_samples:
            return self._write("text")  # scikit-learn has no such report to match.
        return plain_text.write(Document([outline.class_table(summary)]))

    def _write(self, form: str) -> str:
        return formats.write(form, ReportViews(self._summary))

    def to_dict(self) -> Tree:
        """Return scikit-learn's `output_dict`."""
        return data.as_dict(self._summary)

    def to_json(self) -> str:
        """Return everything at full precision, with null for NaN."""
        return self._write("json")

    def to_markdown(self) -> str:
        """Return the tables as GitHub's Markdown."""
        return self._write("markdown")

    def to_csv(self) -> str:
        """Return one row per class, average and group, told apart by the column `scope`."""
        return self._write("csv")

    def to_pandas(self) -> Any:
        """Return the rows of the text as a DataFrame."""
        import pandas

        summary = self._summary
        classes = zip(summary.classes.names, summary.class_rows(), strict=False)
        rows = [*classes, *summary.summary_rows()]
        frame = pandas.DataFrame([row for _, row in rows], [name for name, _ in rows])
        return frame.rename(columns={"f1": "f1-score", IOU: "iou"})

    def to_html(self) -> str:
        """Return one page that needs no other file and no network."""
        return self._write("html")

    def _repr_html_(self) -> str:
        return as_notebook(self)


def restore(form: State) -> Report:
    return Report(stored.restore_summary(form))


def as_notebook(report: Report) -> str:
    from streammetrics.report.page import layout

    return html.write_fragment(layout.notebook(report._summary))
