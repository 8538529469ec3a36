"""A report for programs: a dict, JSON and CSV."""

import csv
import io
import json
import math
from typing import Any

from streammetrics.errors import show
from streammetrics.report.grids import visible
from streammetrics.report.summary import Summary, records
from streammetrics.report.text import headers

# For each table, its scope in CSV and the column that names its rows.
_SCOPES = {
    "groups": ("group", "group"),
    "timeline": ("time", "start"),
    "weak_slices": ("weak_slice", "slice"),
    "gaps": ("gap", "column"),
    "slices": ("slice", "value"),
    "changes": ("change", "where"),
}


def as_dict(summary: Summary) -> dict[str, Any]:
    def entry(row: dict[str, Any]) -> dict[str, float]:
        return {
            header: float(row[key])
            for header, key in zip(
                headers(summary), (*summary.classes.rates, "support"), strict=True
            )
        }

    result: dict[str, Any] = dict(
        zip(summary.classes.names, map(entry, summary.class_rows()), strict=False)
    )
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


def json_text(tree: Any, indent: int | None = 2) -> str:
    """JSON with null for NaN. It is ASCII, so no label can hold a terminal's control codes."""
    return json.dumps(_finite(tree), indent=indent, allow_nan=False)


def _finite(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _finite(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(_finite, node))
    return None if isinstance(node, float) and not math.isfinite(node) else node


def _tallies(summary: Summary) -> dict[str, int]:
    """Those that only some reports have."""
    tallies = {
        "n_unanswered": summary.rows.n_unanswered,
        "n_filtered": summary.annotations.n_filtered,
    }
    return {name: n_rows for name, n_rows in tallies.items() if n_rows is not None}


def as_tree(summary: Summary) -> dict[str, Any]:
    classes = []
    for label, name, row in zip(
        summary.classes.labels, summary.classes.names, summary.class_rows(), strict=False
    ):
        classes.append({"label": label, **({} if name == str(label) else {"name": name}), **row})
    tree = {
        "n_samples": summary.n_samples,
        "n_skipped": summary.rows.n_skipped,
        **_tallies(summary),
        **summary.overall(),
        "classes": classes,
        "averages": {average: summary.average_row(average) for average in summary.classes.averages},
        **{name: records(columns) for name, columns in summary.tables.items()},
    }
    if summary.intervals or "weak_slices" in summary.tables:
        tree["clustered"] = summary.rows.clustered
    if summary.annotations.verdict:
        tree |= summary.annotations.verdict.tree()
    if summary.annotations.shows_matrix and summary.confusion is not None:
        tree["confusion_matrix"] = summary.confusion.dense().tolist()
    return tree


def as_csv(summary: Summary) -> str:
    tree = as_tree(summary)
    rows = [
        {"scope": "class", "name": row.pop("name", row["label"]), **row} for row in tree["classes"]
    ]
    rows += [{"scope": "average", "name": name, **row} for name, row in tree["averages"].items()]
    counts = {key: tree[key] for key in ("n_samples", "n_skipped")} | _tallies(summary)
    rows.append({"scope": "overall", "name": "", **summary.overall(), **counts})
    for table, (scope, key) in _SCOPES.items():
        rows += [{"scope": scope, "name": row.pop(key), **row} for row in tree.get(table, ())]
    if gate := tree.get("gate"):
        others = [row for row in gate["checks"] if "change" not in row]
        rows += [{"scope": "check", "name": row.pop("where"), **row} for row in others]
        rows.append({"scope": "gate", "name": "", "passed": gate["passed"]})
    rows = [row | {"estimate": True} for row in rows] if summary.task.is_estimate else rows
    buffer = io.StringIO()
    header = list(dict.fromkeys(key for row in rows for key in row if key != "label"))
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_inert, header))  # those of slices name a class
    writer.writerows([_inert(row.get(key)) for key in header] for row in _finite(rows))
    return buffer.getvalue()


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from reading text as a formula, and a terminal from obeying it."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + visible(value)
