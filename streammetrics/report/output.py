"""What a command adds to a report, and the text that it prints."""

import dataclasses
from collections.abc import Mapping, Sequence

from streammetrics.report import comparison, text
from streammetrics.report.comparison import Comparison
from streammetrics.report.report import Report
from streammetrics.report.summary import Annotations
from streammetrics.report.verdict import Verdict

_MATRIX_CLASSES = 1000


def annotate_report(
    report: Report,
    *,
    about: Mapping[str, str],
    n_filtered: int | None,
    verdict: Verdict | None,
    matrix: bool,
    confused: int,
) -> Report:
    """Return the report with what was judged, the gate's verdict, and what flags ask for."""
    summary = report._summary
    if matrix and len(summary.classes.labels) > _MATRIX_CLASSES:
        raise ValueError(f"--matrix shows up to {_MATRIX_CLASSES:,} classes. Use --confused.")
    most_confused = summary.most_confused(confused) if confused else None
    annotations = Annotations(dict(about), n_filtered, verdict, matrix, most_confused)
    return Report(summary._replace(annotations=annotations))


def annotate_comparison(
    report: Comparison, names: tuple[str, str], verdict: Verdict | None
) -> Comparison:
    """Add the names of the old and the new model, and the gate's verdict."""
    return dataclasses.replace(report, _names=names, _gate=verdict)


def render(reports: Sequence[Report | Comparison], form: str) -> str:
    """Write reports one after the other. Several comparisons make one JSON list, or one page."""
    comparisons = [report for report in reports if isinstance(report, Comparison)]
    if form == "html" and comparisons:
        return comparison.page_of(comparisons).rstrip("\n") + "\n"
    texts = [_render_one(report, form).rstrip("\n") for report in reports]
    if form == "json" and len(texts) > 1:
        texts = ["[" + ",\n".join(texts) + "]"]
    return "\n\n".join(texts) + "\n"


def _render_one(report: Report | Comparison, form: str) -> str:
    if form == "text":
        return text.full(report._summary) if isinstance(report, Report) else str(report)
    if not hasattr(report, f"to_{form}"):
        raise ValueError("A comparison is written as text, json, markdown or html.")
    return str(getattr(report, f"to_{form}")())
