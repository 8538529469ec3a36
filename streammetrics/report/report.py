"""The classification report."""

from typing import Any

from streammetrics.public import public
from streammetrics.report import data, stored, text
from streammetrics.report.summary import IOU, Summary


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
        if has_more or summary.task.is_estimate or summary.slices or not summary.n_samples:
            return text.full(summary)  # scikit-learn has no such report to match
        return text.classic(summary)

    def to_dict(self) -> dict[str, Any]:
        """scikit-learn's `output_dict`."""
        return data.as_dict(self._summary)

    def to_json(self) -> str:
        """Everything at full precision, with null for NaN."""
        return data.json_text(data.as_tree(self._summary))

    def to_markdown(self) -> str:
        return text.markdown(self._summary)

    def to_csv(self) -> str:
        """One row per class, average and group, told apart by the column `scope`."""
        return data.as_csv(self._summary)

    def to_pandas(self) -> Any:
        """The rows of the text as a DataFrame."""
        import pandas

        summary = self._summary
        rows = [
            *zip(summary.classes.names, summary.class_rows(), strict=False),
            *summary.summary_rows(),
        ]
        frame = pandas.DataFrame([row for _, row in rows], [name for name, _ in rows])
        return frame.rename(columns={"f1": "f1-score", IOU: "iou"})

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        from streammetrics.report.page import render

        return render(self._summary, "page.html")

    def _repr_html_(self) -> str:
        return as_notebook(self)


def restore(form: stored.StoredForm) -> Report:
    return Report(stored.restore_summary(form))


def as_notebook(report: Report) -> str:
    from streammetrics.report.page import render

    return render(report._summary, "notebook.html")
