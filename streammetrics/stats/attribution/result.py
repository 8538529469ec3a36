"""An explanation as plain data, which every output reads."""

from collections.abc import Sequence
from typing import NamedTuple

from streammetrics.arrays import Label
from streammetrics.public import public
from streammetrics.stats.intervals import Interval

Where = dict[str, Label | None]  # the value of each column of groups; it is empty for all rows
GROUP = "group"  # the column of plain groups


@public
class Cause(NamedTuple):
    """A confusion that became more frequent than chance explains, and what it did to the metric.

    Parameters
    ----------
    where : dict
        The rows in which it rose: `{"group": key}` for plain groups, the values of one or two
        columns for `Slices`, and `{}` if it rose across all rows. The key None stands for the rows
        that are in no group.
    true : int, bool or str
        The true class of the rows.
    pred : int, bool, str or None
        What the model predicted for them. None is a missing prediction.
    effect : Interval
        The metric, minus what it would be if this confusion went back to its old rate.

    Examples
    --------
    >>> from streammetrics import Accumulator, explain
    >>> old = Accumulator().update(["cat", "cat", "dog"], ["cat", "dog", "dog"], count=[95, 5, 100])
    >>> new = Accumulator().update(["cat", "cat", "dog"], ["cat", "dog", "dog"], count=[65, 35, 100])
    >>> (cause,) = explain(old, new, "accuracy").causes
    >>> cause.where, cause.true, cause.pred, round(cause.effect.estimate, 3)
    ({}, 'cat', 'dog', -0.15)
    """  # noqa: E501

    where: Where
    true: Label
    pred: Label | None
    effect: Interval[float]


class Rise(NamedTuple):
    """A cause, with the share of its true class's rows that each side got wrong in that way."""

    where: Where
    true: Label
    pred: Label | None
    effect: Interval[float]
    old: float
    new: float
    examples: Sequence[str] = ()  # of the new side's rows in `where`, if it kept any


class Driver(NamedTuple):
    """The group or the class that accounts for most of one part of the change."""

    where: Where  # of a group
    label: Label | None  # of a class
    old: float  # for a mix, its share of the rows; for the model, the share that was right
    new: float
    effect: float  # of its change alone


class Attribution(NamedTuple):
    """The change in a metric, its three parts, and what lies behind each."""

    metric: str  # as the user wrote it
    sign: int  # 1 if higher is better, -1 if lower is, and else 0
    confidence: float
    old: float
    new: float
    change: Interval[float]
    group_mix: Interval[float]
    class_mix: Interval[float]
    model: Interval[float]
    causes: Sequence[Rise] = ()  # the most harmful first
    shifted_group: Driver | None = None
    shifted_class: Driver | None = None
    worse_group: Driver | None = None
    worse_class: Driver | None = None
    columns: Sequence[str] = ()  # whose values are the groups
    n_choices: int = 1  # the columns and sets of columns that those were chosen from
    has_unused_groups: bool = False  # whether the sides have groups, but none in common
    unmatched: float = 0.0  # the share of rows whose class only one side has in their group
    is_paired: bool = False
    scope: str = ""  # in words, if only some rows are explained, such as "region is EU"
