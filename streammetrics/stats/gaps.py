"""How far the groups of a column lie apart in a metric, as a difference or a ratio."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure, Label
from streammetrics.core.slicing import where
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.stats import variance
from streammetrics.stats.intervals import Interval, around, as_floats, withheld
from streammetrics.stats.slice_search import SliceMetric

_BISECTIONS = 30  # which find the bounds of a ratio to nine decimals
_NAMED = 20  # at most, of the groups in which a metric is undefined


class MetricGap(NamedTuple):
    """The groups with the highest and the lowest value, and those that have none."""

    interval: Interval[float]
    highest: Label | None
    lowest: Label | None
    undefined: list[Label]


def _groups_of(metric: SliceMetric, columns: Sequence[str]) -> dict[Label, int]:
    """Return the slot of each value of a column, or of each combination, which is named in text."""
    groups = {}
    for key in sorted(x for x in metric.keys if x.count("\n") == len(columns) - 1):
        first, *others = values = tuple(map(where(key).get, columns))
        if first is not None and None not in others:
            groups[repr(values) if others else first] = metric.slots[key]
    return groups


def gap(
    metric: SliceMetric, columns: str | Sequence[str], confidence: float, ratio: bool = False
) -> MetricGap:
    """Return the highest value minus the lowest or, with `ratio`, the lowest over the highest."""
    if ratio and metric.subject.limits[0] < 0:
        raise ValueError(
            f"{metric.subject.text} may be negative, so a ratio of it means nothing. Leave out "
            "ratio=True to get the difference."
        )
    groups = _groups_of(metric, [columns] if isinstance(columns, str) else columns)
    undefined = [*itertools.compress(groups, np.isnan(metric.values(np.array([*groups.values()]))))]
    names = sorted(groups.keys() - undefined)
    if len(names) < 2:
        return MetricGap(Interval(math.nan, math.nan, math.nan), None, None, undefined)
    # The extremes were picked from all pairs, which share the risk that the low bound is too high.
    n_pairs = math.comb(len(names), 2)
    z_one, z_all = map(variance.normal_quantile, (confidence, 1 - (1 - confidence) / n_pairs))
    wide, plain = metric.bounds(np.array([groups[key] for key in names]), z_all, z_one)
    values, limits = plain.estimate, metric.subject.limits
    if ratio:
        bounds = _least_ratio(wide, plain)
    else:
        low, high = _greatest_low(wide), _greatest_high(plain)
        bounds = around(np.ptp(values), max(low, 0), min(high, limits[1] - limits[0]))
    return MetricGap(as_floats(bounds), names[values.argmax()], names[values.argmin()], undefined)


def _least_ratio(wide: Interval[Array], plain: Interval[Array]) -> Interval[Figure]:
    """Return the lowest value over the highest, by the MOVER-R method (Donner and Zou, 2012).

    The ratio is below r exactly if r times some group's value exceeds another group's. So its
    bounds are where the bounds of that difference cross zero, and both of those rise with r.
    """
    if not (highest := plain.estimate.max()) > 0:
        return withheld(math.nan, "The metric is 0 in every group, so its ratio is 0/0.")

    def crossing(bound: Callable[[float], float]) -> tuple[float, float]:
        below, above = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (below + above) / 2
            below, above = (below, middle) if bound(middle) > 0 else (middle, above)
        return below, above

    low, _ = crossing(functools.partial(_greatest_high, plain))
    _, high = crossing(functools.partial(_greatest_low, wide))
    return around(plain.estimate.min() / highest, low, high)


def _frontier(first: Array, second: Array) -> Array:
    """Return the places of the points that no other one beats, or came first to equal, in both."""
    order = np.lexsort((-second, -first))
    best_before = np.maximum.accumulate(np.append(-np.inf, second[order]))[:-1]
    return order[second[order] > best_before]


def _greatest_low(found: Interval[Array], scale: float = 1.0) -> float:
    """Return the greatest low bound of one group, times `scale`, minus another.

    It rises with the distance between them and falls with each margin, so few pairs can give it.
    """
    value, down, up = found.estimate, found.estimate - found.low, found.high - found.estimate
    tops, bottoms = _frontier(value, -down), _frontier(-value, -up)
    bounds = (
        scale * value[x] - value[bottoms] - np.hypot(scale * down[x], up[bottoms]) for x in tops
    )
    return max((float(x.max(initial=0)) for x in bounds), default=0.0)


def _greatest_high(found: Interval[Array], scale: float = 1.0) -> float:
    """The same for the high bound. A group is not compared with itself, so runners-up count too."""
    value, down, up = found.estimate, found.estimate - found.low, found.high - found.estimate

    def two_frontiers(first: Array, second: Array) -> Array:
        rest = np.delete(np.arange(len(first)), best := _frontier(first, second))
        return np.append(best, rest[_frontier(first[rest], second[rest])])

    tops, bottoms = two_frontiers(value, up), two_frontiers(-value, down)
    others = ((top, bottoms[bottoms != top]) for top in tops)
    bounds = (scale * value[x] - value[y] + np.hypot(scale * up[x], down[y]) for x, y in others)
    return max(float(x.max()) for x in bounds)


def listing(names: list[Label], spell: Callable[[Label], str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return ", ".join(map(spell, names[:_NAMED])) + more


def warn_of_undefined(found: MetricGap, metric: str, columns: Sequence[str]) -> None:
    if names := listing(found.undefined, show if len(columns) == 1 else str):
        column = show(columns[0] if len(columns) == 1 else tuple(columns))
        message = f"{metric} is undefined where {column} is {names}. The gap leaves that out."
        warn(message, UndefinedMetricWarning)
