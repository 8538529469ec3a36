"""What a command adds to a report, and the text that it prints."""

from collections.abc import Mapping, Sequence

from streammetrics.report import formats
from streammetrics.report.comparison import Comparison
from streammetrics.report.ranking import Ranking
from streammetrics.report.report import Report, ReportViews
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
    has_row_ids: bool = False,
) -> Report:
    """Return the report with what was judged, the gate's verdict, and what flags ask for."""
    summary = report._summary
    if matrix and len(summary.classes.labels) > _MATRIX_CLASSES:
        raise ValueError(f"--matrix shows up to {_MATRIX_CLASSES:,} classes. Use --confused.")
    if (matrix or confused) and summary.audit and summary.audit.unknown:
        raise ValueError(f"The confusion matrix is unknown. {summary.audit.unknown}")
    most_confused = summary.most_confused(confused) if confused else None
    annotations = Annotations(dict(about), n_filtered, verdict, matrix, most_confused)
    rows = summary.rows._replace(clustered=summary.rows.clustered and not has_row_ids)
    return Report(summary._replace(rows=rows, annotations=annotations))


def annotate_comparison(
    report: Comparison, names: tuple[str, str], verdict: Verdict | None
) -> Comparison:
    """Return the comparison with the names of its old and new model, and the gate's verdict."""
    why = None if verdict and verdict.explanation else report._summary.explanation
    return Comparison(report._summary._replace(names=names, verdict=verdict, explanation=why))


def render(reports: Sequence[Report | Comparison] | Ranking, form: str) -> str:
    """Write reports one after the other. Several comparisons make one JSON list, or one page."""
    if isinstance(reports, Ranking):
        return formats.write(form, reports).rstrip("\n") + "\n"
    if form == "csv" and any(isinstance(report, Comparison) for report in reports):
        raise ValueError("A comparison is written as text, json, markdown or html.")
    results = (ReportViews(x._summary) if isinstance(x, Report) else x._summary for x in reports)
    return formats.write(form, *results).rstrip("\n") + "\n"
