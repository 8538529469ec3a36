"""A report for programs: scikit-learn's dict, and the tree that JSON and CSV are written from."""

import math
from collections.abc import Mapping

from streammetrics.arrays import Figure
from streammetrics.errors import show
from streammetrics.report import examples
from streammetrics.report.document import Tree
from streammetrics.report.outline import headers, verdict_tree
from streammetrics.report.summary import Row, Summary, records
from streammetrics.stats.intervals import Interval


def as_dict(summary: Summary) -> Tree:
    def entry(row: Row) -> dict[str, float]:
        return {
            header: float(row[key])
            for header, key in zip(
                headers(summary), (*summary.classes.rates, "support"), strict=True
            )
        }

    result: Tree = dict(zip(summary.classes.names, map(entry, summary.class_rows()), strict=False))
    summaries = summary.summary_rows()
    # scikit-learn rewrites a class named "accuracy" even when there is no such summary row.
    for name in {"accuracy", *(name for name, _ in summaries)} & result.keys():
        raise ValueError(
            f"The class {show(name)} would be overwritten by the summary row of that name. "
            "Use to_json(), or rename the class with target_names."
        )
    return result | {
        name: row["f1"] if name == "accuracy" else entry(row) for name, row in summaries
    }


def _add_reasons(row: Row, intervals: Mapping[str, Interval[Figure]]) -> None:
    """Put a key such as `f1_reason` beside bounds that are withheld."""
    for name, bounds in intervals.items():
        if bounds.reason and math.isnan(row[f"{name}_low"]):
            row[f"{name}_reason"] = bounds.reason


def as_tree(summary: Summary) -> Tree:
    by_class, annotations = summary.classes, summary.annotations
    classes = [
        {"label": label, **({} if name == str(label) else {"name": name}), **row}
        for label, name, row in zip(
            by_class.labels, by_class.names, summary.class_rows(), strict=False
        )
    ]
    optional = {"n_unanswered": summary.rows.n_unanswered, "n_filtered": annotations.n_filtered}
    tree: Tree = {
        "n_samples": summary.n_samples,
        "n_skipped": summary.rows.n_skipped,
        **{name: n_rows for name, n_rows in optional.items() if n_rows is not None},
        **summary.overall(),
        "classes": classes,
        "averages": {average: summary.average_row(average) for average in by_class.averages},
        **{name: records(columns) for name, columns in summary.tables.items()},
    }
    if summary.mistakes:
        tree["mistakes"] = examples.as_tree(summary.mistakes)
        if (rows := tree.get("most_confused")) and summary.confusion is not None:
            found, worst = summary.examples_by_place(), summary.confusion.worst(len(rows))
            for row, true, pred in zip(rows, worst.true, worst.pred, strict=True):
                row["examples"] = found.get((true, pred), [])
    if intervals := summary.intervals:
        _add_reasons(tree, {"accuracy": intervals.accuracy, **summary.figure_bounds})
        for row in classes:
            _add_reasons(row, intervals.classes)
        for average, row in tree["averages"].items():
            _add_reasons(row, intervals.averages[average])
    if summary.intervals or summary.weak_slices is not None:
        tree["clustered"] = summary.rows.clustered
    tree |= verdict_tree(annotations.verdict)
    if annotations.shows_matrix and summary.confusion is not None:
        tree["confusion_matrix"] = summary.confusion.dense().tolist()
    return tree
