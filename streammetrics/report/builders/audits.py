"""The summary of an audit."""

import numpy as np

from streammetrics.arrays import Array, objects
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import classes
from streammetrics.metrics.classes import Labels
from streammetrics.report.builders.summaries import ReportOptions, summarize_labels
from streammetrics.report.summary import AuditFacts, Summary
from streammetrics.stats import audit_bounds


def confusion_matrix(counts: Counts[Kind], labels: Labels) -> Array:
    matrix = classes.among(counts, labels).dense()
    matrix[:, np.isnan(matrix.diagonal())] = np.nan
    return matrix


def summarize_audit(counts: Counts[Kind], options: ReportOptions) -> Summary:
    summary, unknown = summarize_labels(counts, options), counts.kind.why_unknown(counts)
    rows, n_labelled, to_label = audit_bounds.plan_labels(counts)
    order = np.lexsort((-rows, n_labelled > 0, -to_label))
    order = order[rows[order] > 0]
    names = dict(zip(summary.classes.labels, summary.classes.names, strict=False))
    plan = {
        "predicted": objects(names.get(x, str(x)) for x in counts.classes())[order],
        "n_samples": rows[order],
        "n_labelled": n_labelled[order],
        "label_next": to_label[order],
    }
    cells = counts.cells("counts")
    n_judged = int(cells.rows[cells.coords[3] > 0].sum())
    return summary._replace(
        audit=AuditFacts(counts.n_rows("labelled"), n_judged, unknown, plan),
        confusion=None if unknown else summary.confusion,
    )
