"""A report's table of operating points: each figure, its threshold, and what that would flag."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streammetrics.arrays import Columns, objects
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.metrics import registry
from streammetrics.metrics.operating_points import POINTS, Outcomes, PointTask
from streammetrics.metrics.registry import MetricSpec
from streammetrics.report.summary import Summary
from streammetrics.stats import estimates
from streammetrics.stats.intervals import as_floats, withheld
from streammetrics.stats.subjects import Subject
from streammetrics.stats.uncertainty import NoInterval

_OF_THRESHOLD = ("threshold", "precision", "recall", "fpr", "flagged")


def checked(kind: Kind, names: Sequence[str]) -> list[tuple[str, MetricSpec]]:
    """Take the names apart, and refuse those that are no operating point of this kind."""
    for text in names:
        if not registry.is_point(registry.parse(text)):
            raise ValueError(f"{show(text)} is no operating point. Those are {', '.join(POINTS)}.")
    return registry.offered(kind.offers, tuple(names)) if names else []


def with_points(summary: Summary, counts: Counts[Kind], names: Sequence[str]) -> Summary:
    """Add the table. An average over classes is followed by a row for each class."""
    if not (named := checked(counts.kind, names)) or not counts.n_samples():
        return summary
    rows = [row for text, name in named for row in _with_classes(counts, text, name)]
    tasks = [task for _, task in rows]
    table: Columns = {"metric": objects(subject.text for subject, _ in rows)}
    table["value"] = np.array([task.value() for task in tasks])
    if summary.intervals:
        found, level = [], estimates.Level(summary.intervals.confidence)
        for subject, task in rows:
            try:
                found.append(as_floats(estimates.interval(subject, level)))
            except NoInterval as error:
                found.append(as_floats(withheld(task.value(), str(error))))
        _, table["value_low"], table["value_high"] = np.array(found).T
        if any(bounds.reason for bounds in found):
            table["reason"] = objects(bounds.reason for bounds in found)
    table |= zip(_OF_THRESHOLD, np.array(list(map(_at_threshold, tasks))).T, strict=True)
    least, most = np.array([task.bounds() for task in tasks]).T
    if (least < most).any():
        table |= {"at_least": least, "at_most": most}
    return summary._replace(scores=summary.scores._replace(points=table))


def _with_classes(
    counts: Counts[Kind], text: str, name: MetricSpec
) -> Iterator[tuple[Subject, PointTask]]:
    name = registry.resolved(counts, name)
    if (task := registry.point_task(counts, name)) is None:
        raise ValueError(f"{show(text)} names none of the classes {show(counts.classes())}.")
    yield Subject(counts, text, name), task
    for (column,) in task.columns if len(task.columns) > 1 else ():
        label = str(counts.classes()[column])
        own = f"{text[len(name.average) + 1 :] if name.average else text}:{label}"
        yield from _with_classes(counts, own, name._replace(average=None, label=label))


def _at_threshold(task: PointTask) -> list[float]:
    """Return the figures under `_OF_THRESHOLD`, which are NaN if there is no one threshold."""
    if len(task.columns) > 1 or math.isnan(threshold := task.thresholds()[""]):
        return [math.nan] * len(_OF_THRESHOLD)
    (curve,) = task.curves()
    at = Outcomes(*(amounts[curve.thresholds == threshold] for amounts in curve.outcomes))
    return [threshold, *np.hstack([at.precision, at.recall, at.fpr, (at.tp + at.fp) / at.total])]
