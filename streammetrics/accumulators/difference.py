"""Two accumulators side by side."""

import os

from streammetrics.accumulators.base import BaseAccumulator, snapshot_of
from streammetrics.accumulators.glossary import documented
from streammetrics.errors import show
from streammetrics.stats import differences
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject


@documented
def difference(
    old: BaseAccumulator,
    new: BaseAccumulator,
    metric: str,
    confidence: float = 0.95,
    sequential: bool = False,
) -> Interval[float]:
    """Return a metric of one accumulator minus that of another, with its confidence interval.

    If both counted their rows with the same `cluster` IDs, the comparison is paired, and the
    interval is much narrower. That needs no rows, so `old` may be a state that was saved long ago.
    Without IDs, the two sets of rows are taken as unrelated.

    Parameters
    ----------
    old : accumulator
        The baseline, of any kind. For a window, pass its `snapshot()`.
    new : accumulator
        The accumulator to compare with the baseline.
    metric : str
        A name that `Accumulator.metrics` lists, such as "macro-f1".
    {confidence}
    {sequential}

    Returns
    -------
    Interval
        The metric of `new` minus that of `old`, and its bounds. If they do not include 0, the two
        differ by more than noise explains.

    Examples
    --------
    >>> from streammetrics import Accumulator, difference
    >>> true, users = [0, 1] * 200, [n // 4 for n in range(400)]
    >>> old = Accumulator().update(true, [0] * 80 + true[80:], cluster=users)
    >>> new = Accumulator().update(true, [0] * 20 + true[20:], cluster=users)
    >>> [round(x, 3) for x in difference(old, new, "accuracy")]
    [0.075, 0.034, 0.116]
    """
    sides = require_side("old", old), require_side("new", new)
    before, after = (Subject.named(snapshot_of(given), metric) for given in sides)
    return differences.difference(before, after, Level(confidence, sequential))


def require_side(name: str, given: object) -> BaseAccumulator:
    """Return one side of a comparison, or say how to make an accumulator of what was given."""
    if isinstance(given, BaseAccumulator):
        return given
    what = f"an object of the type {type(given).__name__}"
    if given is None or isinstance(given, str | os.PathLike):
        what = show(given)
        remedy = (
            "Pass the old counts, the new counts, and then the metric. Open a saved state with "
            "load(), or count a file with evaluate()."
        )
    elif hasattr(type(given), "snapshot"):
        remedy = "Pass the window's snapshot()."
    else:
        remedy = "Count the rows with Accumulator().update(y_true, y_pred), and pass that."
    raise ValueError(f"{name} must be an accumulator, not {what}. {remedy}")
