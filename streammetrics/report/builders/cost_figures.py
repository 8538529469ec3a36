"""What `--cost` adds to a report: the mean cost, that of each part, and the cheapest threshold."""

import math

import numpy as np

from streammetrics.arrays import Columns
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics import costs, scores
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures, PartFigures
from streammetrics.metrics.operating_points import ThresholdCurve
from streammetrics.metrics.registry import COST, MetricSpec
from streammetrics.metrics.scores import Scores
from streammetrics.report.builders import thresholds
from streammetrics.report.summary import Summary
from streammetrics.stats import estimates
from streammetrics.stats.intervals import as_floats
from streammetrics.stats.subjects import Subject

_NAME = MetricSpec(COST)
_ROUNDING = 1e-12


def with_cost(summary: Summary, counts: Counts[Kind]) -> Summary:
    """Return the summary of single labels with their cost, if there are prices."""
    if (prices := costs.in_force()) is None or Feature.MATRIX not in counts.kind.offers:
        return summary
    bounds = dict(summary.figure_bounds)
    if summary.intervals and counts.n_samples():
        level = estimates.Level(summary.intervals.confidence)
        bounds[COST] = as_floats(estimates.interval(Subject.named(counts, COST), level))
    groups = summary.groups
    return summary._replace(
        task=summary.task._replace(prices=str(prices)),
        figures={**summary.figures, COST: float(_NAME.evaluate(Figures(counts)))},
        figure_bounds=bounds,
        groups=groups and groups._replace(table=groups.table | of_groups(counts, groups.table)),
    )


def as_unknown(summary: Summary) -> Summary:
    """Return the summary with no figures of cost, for prices that may name the wrong classes."""

    def without(table: Columns) -> Columns:
        return {name: column for name, column in table.items() if name != COST}

    groups, slices = summary.groups, summary.slices
    figures = {name: x for name, x in summary.figures.items() if name != "cheapest_cost"}
    return summary._replace(
        task=summary.task._replace(cheapest_threshold=None),
        figures=figures | {COST: math.nan},
        groups=groups and groups._replace(table=without(groups.table)),
        slices=slices and slices._replace(by_value=without(slices.by_value)),
    )


def of_groups(counts: Counts[Kind], table: Columns) -> Columns:
    """Return the column of costs for a table of groups, or no column."""
    if costs.in_force() is None or Feature.MATRIX not in counts.kind.offers:
        return {}
    keys = [None, *counts.groups.values(np.arange(len(counts.groups)))]
    by_key = dict(zip(keys, np.asarray(_NAME.evaluate(PartFigures(counts))), strict=True))
    return {COST: np.array([by_key[key] for key in table["group"].tolist()], float)}


def with_cheapest_threshold(summary: Summary, counts: Scores) -> Summary:
    """Add the threshold with the lowest cost, if one score decides between two classes."""
    prices, place = costs.in_force(), summary.classes.positive
    if prices is None or COST not in summary.figures or place is None or not counts.kind.max_bins:
        return summary
    positive = summary.classes.labels[place]
    column = scores.columns_of(counts).get(positive)
    if column is None or (counts.width or 1) > 2:
        return summary
    negative = [label for label in summary.classes.labels if label != positive]
    cuts, at, is_exact = ThresholdCurve.of(counts, [column])
    if not negative or not (total := at.total[:1].sum()):
        return summary
    cells = Confusion(2, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.ones(4))
    with_no_positives = [at.fp[-1], 0, at.tp[-1], 0]
    outcomes = np.vstack([with_no_positives, np.column_stack([at.tn, at.fp, at.fn, at.tp])])
    paid = outcomes @ prices.of_cells(cells, [*negative, positive])
    best = int((paid <= paid.min() * (1 + _ROUNDING)).argmax())  # of equals, the highest
    threshold = math.inf
    if best:  # Among bins, a shorter number might lie inside the next one.
        threshold = thresholds.shortest(cuts, best - 1) if is_exact else cuts[best - 1]
    return summary._replace(
        task=summary.task._replace(cheapest_threshold=float(threshold)),
        figures={**summary.figures, "cheapest_cost": float(paid[best] / total)},
    )
