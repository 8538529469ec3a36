"""The page's tables by group, by time, by slice and by threshold."""

import numpy as np

from streammetrics.arrays import Array, Columns, objects, take_rows
from streammetrics.metrics.rates import divide
from streammetrics.report import wording
from streammetrics.report.document import LONG_TABLE, Cell, DataTable
from streammetrics.report.page import tables
from streammetrics.report.page.tables import MAX_ROWS
from streammetrics.report.summary import IN_USE, IOU, USUAL_RATES, Breakdown, Summary


def named(summary: Summary, breakdown: Breakdown) -> Columns:
    """A table of groups or times under headings that say what each rate is of.

    The rates of the positive class, or of all entities, come first.
    """
    table, details = breakdown.table, breakdown.details or {}
    key = next(iter(table))
    found = {key: table[key], "n_samples": table["n_samples"]}

    def add(heading: str, values: Array, share: str = "") -> None:
        found[heading] = values
        for end in ("low", "high") if f"{share}_low" in details else ():
            found[f"{heading}_{end}"] = details[f"{share}_{end}"]

    averaged = [name for name in (*USUAL_RATES, IOU) if name in table]
    if "hits" in details:
        hits, actual, predicted = (details[name] for name in ("hits", "actual", "predicted"))
        found["caught"], found["support"] = hits, actual
        add(wording.lead_name(summary, "recall"), divide(hits, actual, np.nan), "recall")
        add(wording.lead_name(summary, "precision"), divide(hits, predicted, np.nan), "precision")
        add(wording.lead_name(summary, "f1"), divide(2.0 * hits, 1.0 * actual + predicted, np.nan))
        averaged = [] if summary.task.entities else averaged[2:]
    add(wording.accuracy_name(summary), table["accuracy"], "accuracy")
    for name in averaged:
        add(wording.heading(f"{summary.average}_{name}"), table[name])
    found |= {wording.heading(x): table[x] for x in table if x.startswith("precision:")}
    if "roc_auc" in table:
        add("macro " * summary.task.averages_rankings + "ROC AUC", table["roc_auc"])
    return found | {name: table[name] for name in ("log_loss", "cost") if name in table}


def _lead(summary: Summary, columns: Columns) -> str:
    """The heading of the rate by which the rows of a `named` table are ranked and drawn."""
    return wording.lead_name(summary, "recall" if "caught" in columns else "accuracy")


def _worst_first(columns: Columns, heading: str) -> Array:
    """By the top of each interval, so that rows with few cases do not lead by chance."""
    values = columns[heading]
    tops = np.where(np.isnan(values), np.nan, columns.get(f"{heading}_high", values))
    return np.argsort(tops, kind="stable")


def _table(columns: Columns, digits: int, note: str) -> DataTable:
    if "caught" in columns:
        pairs = zip(columns["caught"].tolist(), columns.pop("support").tolist(), strict=True)
        columns["caught"] = objects(
            Cell(f"{wording.amount(hits)} of {wording.amount(cases)}", hits)
            for hits, cases in pairs
        )
    headings = {name: name for name in columns if name not in ("n_samples", "log_loss")}
    return tables.tabulate(columns, digits, note, headings)


def groups(summary: Summary, breakdown: Breakdown) -> DataTable:
    columns = named(summary, breakdown)
    by, total = _lead(summary, columns), len(columns["group"])
    if total <= LONG_TABLE:
        order = tables.natural_order(columns["group"].tolist())
        return _table(take_rows(columns, order), summary.digits, "")
    note = f"The {MAX_ROWS:,} groups with the lowest {by}, of {total:,}. " * (total > MAX_ROWS)
    note += f"Lowest {by} first"
    if f"{by}_high" in columns:
        note += ", going by the top of its interval, so that small groups do not lead by chance"
    order = _worst_first(columns, by)[:MAX_ROWS]
    return _table(take_rows(columns, order), summary.digits, f"{note}.")


def worst_groups(summary: Summary, breakdown: Breakdown, most: int) -> DataTable:
    """By accuracy, since a model that flags everything has a perfect recall."""
    columns = named(summary, breakdown)
    order = _worst_first(columns, wording.accuracy_name(summary))[:most]
    return _table(take_rows(columns, order), summary.digits, "")


def timeline(summary: Summary, columns: Columns) -> DataTable:
    by, total = _lead(summary, columns), len(columns["start"])
    note = f"The {MAX_ROWS:,} steps with the lowest {by}, of {total:,}." * (total > MAX_ROWS)
    shown = take_rows(columns, np.sort(_worst_first(columns, by)[:MAX_ROWS]))
    starts = zip(wording.times(shown["start"]), shown.pop("is_partial").tolist(), strict=True)
    shown["start"] = objects(
        Cell(x, None, "partial" * is_partial, True) for x, is_partial in starts
    )
    return _table(shown, summary.digits, note)


def caveat(summary: Summary, breakdown: Breakdown, clustered: bool = False) -> str:
    """What the small figures under the rates of groups or times are, or why there are none."""
    if summary.rows.weighted:
        return "Rows are weighted, so there are no intervals."
    if breakdown.details is None or summary.task.is_estimate or summary.audit:
        return ""
    cases = "entities" if summary.task.entities else "rows"
    assumed = "allow for clusters of rows" if clustered else f"take {cases} as independent"
    return (
        f"Small figures are {100 * summary.confidence:g}% intervals, which {assumed}. "
        "Where two overlap widely, the difference may be noise."
    )


def _first(columns: Columns, digits: int, what: str, headings: dict[str, str]) -> DataTable:
    total = len(next(iter(columns.values()), ()))
    note = f"The first {MAX_ROWS:,} {what}, of {total:,}." * (total > MAX_ROWS)
    shown = take_rows(columns, slice(MAX_ROWS))
    if "metric" in shown:
        shown["metric"] = objects(wording.heading(str(name)) for name in shown["metric"])
    return tables.tabulate(shown, digits, note, headings)


def weak_slices(columns: Columns, digits: int) -> DataTable:
    headings = {"value": "in the slice", "rest": "in other rows"}
    return _first(columns, digits, "slices", headings)


def gaps(columns: Columns, digits: int) -> DataTable:
    return _first(columns, digits, "gaps", {})


def slices(summary: Summary, columns: Columns) -> DataTable:
    headings = {"accuracy": wording.accuracy_name(summary)}
    if (total := len(columns["accuracy"])) <= LONG_TABLE:
        return _first(columns, summary.digits, "slices", headings)
    note = f"The {MAX_ROWS:,} worst slices, of {total:,}. " * (total > MAX_ROWS)
    note += f"Lowest {headings['accuracy']} first; a small slice may be low by chance."
    return worst_slices(summary, columns, MAX_ROWS, note)


def worst_slices(summary: Summary, columns: Columns, most: int, note: str = "") -> DataTable:
    headings = {"accuracy": wording.accuracy_name(summary)}
    order = _worst_first(columns, "accuracy")[:most]
    return tables.tabulate(take_rows(columns, order), summary.digits, note, headings)


def thresholds(summary: Summary, found: Columns) -> DataTable:
    hits, actual, predicted = (found[name] for name in ("hits", "actual", "predicted"))
    in_use = next(place for place, why in enumerate(found["why"]) if IN_USE in why)
    cuts = [
        # Unlike a chosen threshold, the default leaves out the scores that equal it.
        Cell(
            "above " * (IN_USE in why and summary.task.threshold is None) + f"{x:.12g}",
            x,
            why,
            True,
        )
        for x, why in zip(found["threshold"].tolist(), found["why"], strict=True)
    ]
    columns = {
        "threshold": objects(cuts),
        "recall": divide(hits, actual, np.nan),
        "precision": divide(hits, predicted, np.nan),
        "f1": divide(2 * hits, actual + predicted, np.nan),
        "caught": hits,
        "missed": np.maximum(actual - hits, 0),
        "false_alarms": np.maximum(predicted - hits, 0),
    }
    headings = {name: wording.lead_name(summary, name) for name in USUAL_RATES}
    note = (
        "Scores are kept in bins, so other thresholds' counts are near, not exact."
        * summary.scores.binned
    )
    return tables.tabulate(columns, summary.digits, note, headings)._replace(marked=in_use)
