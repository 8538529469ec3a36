"""Figures of two models on the same rows."""

from typing import Any

import numpy as np

from streammetrics.arrays import sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.kernels.keys import KeyIndex
from streammetrics.metrics import classes, totals
from streammetrics.metrics.agreement import Confusion
from streammetrics.stats import estimates, intervals, uncertainty
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject
from streammetrics.stats.variance import normal_tail

Pair = Counts[Kind]  # the joint counts of two models


def joint_matrices(counts: Pair) -> tuple[Confusion, Confusion]:
    """Both confusion matrices, cell for cell over the same (true, a, b) triples."""
    cells, (place, size) = counts.answers(), counts.class_places()
    triples = KeyIndex(3, np.int32)
    rows = sum_by(
        triples.intern(*(place[axis] for axis in cells.coords[1:])), cells.rows, triples.size
    )
    true, a, b = triples.keys.T
    return Confusion(size, true, a, rows), Confusion(size, true, b, rows)


def difference(
    counts: Pair,
    metric: str,
    average: str | None,
    level: Level,
    seed: int,
    options: dict[str, Any],
) -> Interval[Any]:
    both = Subject.of(totals.side(counts, "ab"), metric, average, options)
    sides, measure = [totals.side(counts, model) for model in "ab"], both.of_matrix
    both.warn_if_unordered()
    if counts.is_clustered:
        if both.name.average is None and both.name.places is not None:  # a figure for each class
            options = {"labels": both.counts.classes()} | options
        a, b = (Subject.of(side, metric, average, options) for side in sides)
        return estimates.difference(a, b, level, same_rows=True)
    uncertainty.require_unweighted(counts)
    if measure is None:
        raise estimates.no_interval(f"the difference in {metric}")
    measures = [measure, measure]
    if not isinstance(measure.places, np.ndarray) and measure.average is not None:
        # As in each model's own counts, an average runs over the classes that it met.
        places = (classes.places(both.counts, side.classes()) for side in sides)
        measures = [measure._replace(places=own) for own in places]
    return uncertainty.difference(measures, joint_matrices(counts), level.z(counts), seed)


def disagreements(counts: Pair) -> tuple[int, int]:
    a, b = joint_matrices(counts)
    a_right, b_right = a.true == a.pred, b.true == b.pred
    return int(a.amounts[a_right & ~b_right].sum()), int(a.amounts[b_right & ~a_right].sum())


def mcnemar(counts: Pair) -> float:
    if counts.is_clustered and counts.n_samples():
        a, b = (Subject.named(counts, f"{model}/accuracy") for model in "ab")
        gap, found = estimates.paired(a, b, same_rows=True)
        return 2 * normal_tail(abs(found.score(float(gap))))
    uncertainty.require_unweighted(counts)
    return intervals.mcnemar(*disagreements(counts)) if counts.n_samples() else np.nan
