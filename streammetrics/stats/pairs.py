"""Figures of two models on the same rows."""

from collections.abc import Mapping

import numpy as np

from streammetrics.arrays import Figure, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.kernels.keys import KeyIndex
from streammetrics.metrics import classes, totals
from streammetrics.metrics.agreement import Confusion
from streammetrics.stats import differences, estimates, exact_tests, intervals, uncertainty
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject

JointCounts = Counts[Kind]  # of the truth and two models


def joint_matrices(counts: JointCounts) -> tuple[Confusion, Confusion]:
    """Both confusion matrices, cell for cell over the same (true, a, b) triples."""
    cells, (place, size) = counts.answers(), counts.class_places()
    triples = KeyIndex(3, np.int32)
    rows = sum_by(
        triples.intern(*(place[axis] for axis in cells.coords[1:])), cells.rows, triples.size
    )
    true, a, b = triples.keys.T
    return Confusion(size, true, a, rows), Confusion(size, true, b, rows)


def difference(
    counts: JointCounts,
    metric: str,
    average: str | None,
    level: Level,
    seed: int,
    options: Mapping[str, object],
) -> Interval[Figure]:
    both = Subject.of(totals.side(counts, "ab"), metric, average, options)
    sides = [totals.side(counts, model) for model in "ab"]
    measure = (both := both.sized(sides[0])).of_matrix
    if counts.is_clustered:
        if both.name.average is None and both.name.places is not None:  # a figure for each class
            options = {"labels": both.counts.classes(), **options}
        a, b = (Subject.of(side, metric, average, options) for side in sides)
        return differences.differences(a, b, level, same_rows=True)
    uncertainty.require_unweighted(counts)
    if measure is None:
        raise estimates.no_interval(f"the difference in {metric}")
    measures = [measure, measure]
    if not isinstance(measure.places, np.ndarray) and measure.average is not None:
        # As in each model's own counts, an average runs over the classes that it met.
        places = (classes.places(both.counts, side.classes()) for side in sides)
        measures = [measure._replace(places=own) for own in places]
    return differences.of_joint_matrices(
        both, measures, joint_matrices(counts), level.z(counts), seed
    )


def disagreements(counts: JointCounts) -> tuple[int, int]:
    return exact_tests.disagreements(*joint_matrices(counts))


def mcnemar(counts: JointCounts) -> float:
    if counts.is_clustered and counts.n_samples():
        a, b = (Subject.named(counts, f"{model}/accuracy") for model in "ab")
        return differences.ClusteredDifference.of(a, b, same_rows=True).p_value()
    uncertainty.require_unweighted(counts)
    return intervals.mcnemar(*disagreements(counts)) if counts.n_samples() else np.nan
