"""What a report shows of slices: the weak ones, the gaps, and each column's groups."""

from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Columns, objects
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.slicing import described, where
from streammetrics.errors import warn
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.rates import divide
from streammetrics.report.builders import cost_figures, details, slice_mix
from streammetrics.report.summary import IOU, SliceFigures, Summary
from streammetrics.stats import gaps, slice_search
from streammetrics.stats.subjects import decided

_FDR = 0.05  # which the metrics that are searched share
_LISTED = 16  # slices for each metric, of which some may differ only in their mix of classes
_OF_FAIRNESS = ("selection-rate", "true-positive-rate", "false-positive-rate")


def with_slices(summary: Summary, counts: Counts[Kind]) -> Summary:
    """Return the summary of all rows with the figures of the slices in `counts` added."""
    if not counts.n_samples():
        return summary
    if summary.audit:
        return summary._replace(slices=SliceFigures(_by_value(summary, counts), None, None))
    counts = decided(counts)
    searched = compared = ["micro-f1" if summary.task.entities else "accuracy"]
    if summary.classes.positive is not None:
        label = summary.classes.labels[summary.classes.positive]
        searched, compared = [f"recall:{label}", "accuracy"], [f"{x}:{label}" for x in _OF_FAIRNESS]
    weak = gap_table = None
    try:
        weak = _weak(counts, searched)
        gap_table = _gaps(counts, compared, summary.confidence)
    except ValueError as error:  # the figures of the slices hold all the same
        warn(f"The slices are not tested. {error}")
    figures = SliceFigures(_by_value(summary, counts), weak, gap_table)
    return summary._replace(slices=slice_mix.rank_by_harm(summary, counts, figures))


def _table(rows: Sequence[tuple[object, ...]], **types: type) -> Columns:
    columns = ([row[place] for row in rows] for place in range(len(types)))
    return {
        name: objects(values) if dtype is object else np.array(values, dtype)
        for (name, dtype), values in zip(types.items(), columns, strict=True)
    }


def _weak(counts: Counts[Kind], metrics: list[str]) -> Columns:
    rows: dict[str, tuple[object, ...]] = {}
    for metric in metrics:
        for found in slice_search.worst(counts, metric, _LISTED, _FDR / len(metrics)):
            rows.setdefault(name := described(found.where), (name, metric, *found[1:]))
    figures = dict.fromkeys(("value", "value_low", "value_high", "rest"), float)
    return _table([*rows.values()], slice=object, metric=object, n_samples=np.int64, **figures)


def _gaps(counts: Counts[Kind], metrics: list[str], confidence: float) -> Columns:
    by_name, rows = {metric: slice_search.SliceMetric(counts, metric) for metric in metrics}, []
    for column in counts.columns:
        for metric, slice_metric in by_name.items():
            gap = gaps.gap(slice_metric, column, confidence)
            ends = ("" if name is None else name for name in (gap.highest, gap.lowest))
            rows.append((column, metric, *ends, *gap.interval, gaps.listing(gap.undefined, str)))
    texts = dict.fromkeys(("column", "metric", "highest", "lowest"), object)
    figures = dict.fromkeys(("gap", "gap_low", "gap_high"), float)
    table = _table(rows, **texts, **figures, undefined_in=object)
    if not any(table["undefined_in"]):
        del table["undefined_in"]
    return table


def _by_value(summary: Summary, counts: Counts[Kind]) -> Columns:
    slicing = counts.kind.slicing
    assert slicing is not None
    grouped = Grouped.of(view := counts.by_slice())
    table = grouped.table(summary.average, summary.classes.fill, IOU in summary.classes.rates)
    table = {
        f"{summary.average}-{n}" if n in summary.classes.rates else n: x for n, x in table.items()
    }
    found = details.of_groups(summary, view, grouped, summary.confidence)
    table |= {name: found[name] for name in ("accuracy_low", "accuracy_high") if name in found}
    if summary.classes.positive is not None and "hits" in found:
        for rate, whole in (("recall", "actual"), ("precision", "predicted")):
            name = f"{rate}:{summary.classes.labels[summary.classes.positive]}"
            table[name] = divide(found["hits"], found[whole], np.nan)
            ends = (end for end in ("_low", "_high") if rate + end in found)
            table |= {name + end: found[rate + end] for end in ends}
            del table[f"{summary.average}-{rate}"]
    table |= cost_figures.of_groups(view, table)
    place_of = {key: place for place, key in enumerate(table.pop("group").tolist())}
    singles = [key for key in place_of if "\n" not in key]
    keys = [key for name in counts.columns for key in slicing.in_order(singles, [name])]
    heads = _table([next(iter(where(key).items())) for key in keys], column=object, value=object)
    return heads | {name: column[[place_of[key] for key in keys]] for name, column in table.items()}
