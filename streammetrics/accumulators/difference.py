"""Two accumulators side by side."""

from streammetrics.accumulators.base import BaseAccumulator, snapshot_of
from streammetrics.errors import show
from streammetrics.stats import differences
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject


def difference(
    old: BaseAccumulator,
    new: BaseAccumulator,
    metric: str,
    confidence: float = 0.95,
    sequential: bool = False,
) -> Interval[float]:
    """The interval of a metric of `new` minus that of `old`, by the metric's name.

    It is paired, and so much narrower, as far as both were counted with the same `cluster` IDs.
    With `sequential` it holds however often one looks as rows come in.

    >>> from streammetrics import Accumulator
    >>> true, users = [0, 1] * 200, [n // 4 for n in range(400)]
    >>> old = Accumulator().update(true, [0] * 80 + true[80:], cluster=users)
    >>> new = Accumulator().update(true, [0] * 20 + true[20:], cluster=users)
    >>> [round(x, 3) for x in difference(old, new, "accuracy")]
    [0.075, 0.034, 0.116]
    """
    for name, given in (("old", old), ("new", new)):
        if not isinstance(given, BaseAccumulator):
            raise ValueError(
                f"{name} must be an accumulator, such as a window's snapshot(), not {show(given)}."
            )
    before, after = (Subject.named(snapshot_of(given), metric) for given in (old, new))
    return differences.difference(before, after, Level(confidence, sequential))
