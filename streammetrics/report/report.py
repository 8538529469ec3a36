"""The classification report."""

from typing import Any, NamedTuple

from streammetrics import docstrings
from streammetrics.public import public
from streammetrics.report import data, formats, outline, stored
from streammetrics.report.document import Document, Tree
from streammetrics.report.summary import IOU, Summary
from streammetrics.report.writers import html
from streammetrics.report.writers import text as plain_text
from streammetrics.state import State

documented = docstrings.documented.extended(
    pet_report="""
>>> from streammetrics import Accumulator
>>> report = Accumulator().update(["cat", "cat", "dog"], ["cat", "dog", "dog"]).report()
"""
)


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
@documented
class Report:
    """The figures of one model, to print or to write in several formats.

    Get one from the `report` method of an accumulator or a window. Later updates do not change it.
    `str(report)` is the text of scikit-learn's `classification_report`, with control characters in
    labels spelled out. Intervals, figures of scores and slices follow, where there are any. In a
    notebook it displays as a table.

    Examples
    --------
    {pet_report}
    >>> print(report)  # doctest: +NORMALIZE_WHITESPACE
                  precision    recall  f1-score   support
             cat       1.00      0.50      0.67         2
             dog       0.50      1.00      0.67         1
        accuracy                           0.67         3
       macro avg       0.75      0.75      0.67         3
    weighted avg       0.83      0.67      0.67         3
    """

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
        """Return what scikit-learn's `classification_report` gives with `output_dict=True`.

        Returns
        -------
        dict
            For each class and each average, a dict of "precision", "recall", "f1-score" and
            "support". Where the text has a row for accuracy, "accuracy" is a single float.

        Raises
        ------
        ValueError
            If a class has the name of a summary row, such as "accuracy". Use `to_json` then.

        Examples
        --------
        {pet_report}
        >>> report.to_dict()["cat"]["recall"]
        0.5
        """
        return data.as_dict(self._summary)

    def to_json(self) -> str:
        """Return all figures as JSON, at full precision and with null for NaN.

        Returns
        -------
        str
            One JSON object. Later releases may add keys to it.

        Notes
        -----
        The object always has `n_samples`, `n_skipped`, `accuracy`, `classes` and `averages`. It has
        these keys too, where they apply:

        - the facts `n_unanswered`, `n_filtered`, `threshold`, `confidence`, `clustered`, `estimate`
          and `tz`;
        - figures such as `roc_auc`, with bounds such as `roc_auc_low` and `roc_auc_high`. Where
          bounds are withheld, a key such as `f1_reason` says why;
        - the tables `groups`, `timeline`, `weak_slices`, `gaps` and `slices`. Rows that have no
          group are listed under the group null;
        - from a command, `most_confused`, `confusion_matrix`, and a gate's `changes` and `gate`.

        Examples
        --------
        {pet_report}
        >>> import json
        >>> json.loads(report.to_json())["averages"]["macro"]["recall"]
        0.75
        """
        return self._write("json")

    def to_markdown(self) -> str:
        """Return the report as GitHub's Markdown, for a pull request or a job summary.

        Returns
        -------
        str
            The tables, with the groups, intervals and timeline where there are any.

        Examples
        --------
        {pet_report}
        >>> "| cat " in report.to_markdown()
        True
        """
        return self._write("markdown")

    def to_csv(self) -> str:
        """Return all figures as one CSV table, at full precision.

        Returns
        -------
        str
            A row for each class, average, group, step of time and slice, and one for the overall
            figures. The column `scope` tells them apart. Text that a spreadsheet would run as a
            formula has `'` put before it.

        Examples
        --------
        {pet_report}
        >>> print(report.to_csv())  # doctest: +ELLIPSIS
        scope,name,precision,recall,f1,support,...
        class,cat,1.0,0.5,...
        """
        return self._write("csv")

    def to_pandas(self) -> Any:
        """Return the rows of the printed table as a data frame. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each class and each summary row, indexed by name.

        Examples
        --------
        {pet_report}
        >>> report.to_pandas()["recall"].loc[["cat", "dog"]].tolist()
        [0.5, 1.0]
        """
        import pandas

        summary = self._summary
        classes = zip(summary.classes.names, summary.class_rows(), strict=False)
        rows = [*classes, *summary.summary_rows()]
        frame = pandas.DataFrame([row for _, row in rows], [name for name, _ in rows])
        return frame.rename(columns={"f1": "f1-score", IOU: "iou"})

    def to_html(self) -> str:
        """Return the report as one web page, which needs no other file and no network.

        Returns
        -------
        str
            The page, with findings in words, charts, and the groups, intervals and timeline where
            there are any. Write it to a file as UTF-8.

        Examples
        --------
        {pet_report}
        >>> report.to_html().lower().startswith("<!doctype html>")
        True
        """
        return self._write("html")

    def _repr_html_(self) -> str:
        from streammetrics.report.page import layout

        return html.write_fragment(layout.notebook(self._summary))


def restore(form: State) -> Report:
    return Report(stored.restore_summary(form))
