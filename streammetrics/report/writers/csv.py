"""A report's tree as one CSV table, whose rows the column `scope` tells apart."""

import csv
import io
from collections.abc import Iterable, Iterator

from streammetrics.core.slicing import described
from streammetrics.report.document import Tree
from streammetrics.report.explanation.data import PARTS
from streammetrics.report.grids import visible
from streammetrics.report.writers.json import with_nulls

# For each table, its scope and the column that names its rows.
_SCOPES = {
    "operating_points": ("operating_point", "metric"),
    "groups": ("group", "group"),
    "timeline": ("time", "start"),
    "weak_slices": ("weak_slice", "slice"),
    "gaps": ("gap", "column"),
    "slices": ("slice", "value"),
    "changes": ("change", "where"),
}
_ROW_COUNTS = ("n_samples", "n_skipped", "n_unanswered", "n_filtered")


def write(tree: Tree) -> str:
    tree = with_nulls(tree)
    rows = tree.get("ranking") or list(_rows(tree))  # a ranking of models is one table already
    if tree.get("estimate"):
        rows = [row | {"estimate": True} for row in rows]
    header = list(dict.fromkeys(key for row in rows for key in row if key != "label"))
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_inert, header))  # The columns of slices name a class.
    writer.writerows([_inert(row.get(key)) for key in header] for row in rows)
    return buffer.getvalue()


def _rows(tree: Tree) -> Iterator[Tree]:
    """Flatten a tree. It must be a copy, since its rows lose their names."""
    for row in tree["classes"]:
        yield {"scope": "class", "name": row["label"], **row}
    for name, row in tree["averages"].items():
        yield {"scope": "average", "name": name, **row}
    overall = {
        key: value
        for key, value in tree.items()
        if not isinstance(value, dict | list) and key not in (*_ROW_COUNTS, "clustered")
    }
    counts = {key: tree[key] for key in _ROW_COUNTS if key in tree}
    yield {"scope": "overall", "name": "", **overall, **counts}
    for table, (scope, key) in _SCOPES.items():
        for row in tree.get(table, ()):
            yield {"scope": scope, "name": row.pop(key), **row}
    for mistake in tree.get("mistakes", ()):
        yield from _example_rows("", mistake["true"], mistake["predicted"], mistake["examples"])
    if gate := tree.get("gate"):
        for row in gate["checks"]:
            if "change" not in row:  # The others are among the changes.
                yield {"scope": "check", "name": row.pop("where"), **row}
        yield {"scope": "gate", "name": "", "passed": gate["passed"]}
    if why := tree.get("explanation"):
        yield from _explanation_rows(why)


def _explanation_rows(why: Tree) -> Iterator[Tree]:
    def row(scope: str, name: str, effect: Tree) -> Tree:
        bounds = {"change_low": effect["low"], "change_high": effect["high"]}
        named = {"scope": scope, "name": name, "metric": why["metric"]}
        return named | {"change": effect["estimate"]} | bounds

    yield row("explanation", why["scope"] or "", why["change"]) | {"text": why["text"]}
    for part in PARTS[1:]:
        yield row("part", part, why[part])
    for cause in why["causes"]:
        rates = {"baseline": cause["old"], "value": cause["new"]}
        cell = {"true": cause["true"], "pred": cause["pred"]}
        yield row("cause", described(cause["where"]), cause["effect"]) | rates | cell
        where, texts = described(cause["where"]), cause.get("examples", ())
        for example in _example_rows(where, cause["true"], cause["pred"], texts):
            yield example | {"scope": "cause_example"}


def _example_rows(where: str, true: object, pred: object, texts: Iterable[str]) -> Iterator[Tree]:
    for text in texts:
        yield {"scope": "example", "name": where, "true": true, "pred": pred, "example": text}


def _inert(value: object) -> object:
    """Keep a spreadsheet from reading text as a formula, and a terminal from obeying it."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + visible(value)
