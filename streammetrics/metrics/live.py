"""Reads between events and small batches. Totals answer them, with the result of a full count."""

import math
import operator
from collections import deque
from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.running import Pair, Running
from streammetrics.metrics import registry, totals
from streammetrics.metrics.figures import Figures, place_of
from streammetrics.metrics.rates import RATES, Totals, rate

_MAX_CLASSES = 4096
_OFFERS = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.MATRIX})  # of plain labels
_SUM = np.add.reduce


def can_run(kind: Kind) -> bool:
    return kind.offers == _OFFERS and kind.non_class() is None and kind.missing != "wrong"


def start(counts: Counts[Kind], window: deque[Pair] | None = None) -> Running | None:
    """Running totals of these counts, unless they are weighted or have very many classes."""
    if not can_run(counts.kind) or len(counts.labels) > _MAX_CLASSES:
        return None
    found = totals.by_class(counts)
    if found.total.dtype.kind == "f" or found.total[0] >= 2**50:  # where floats would round
        return None
    return _running(counts, found, window)


def _running(counts: Counts[Kind], found: Totals, window: deque[Pair] | None = None) -> Running:
    f1 = rate("f1", found, None, math.nan)
    return Running(counts.classes(), found[:3], f1, counts.kind.labels is not None, window)


def classes_and_totals(running: Running) -> tuple[list[Label], Totals]:
    """Return them as a snapshot would: a class that has left a window is not among them."""
    labels = running.labels
    columns = np.array([running.tp, running.actual, running.predicted], int)
    if not (running.declared or (present := np.logical_or(*columns[1:])).all()):
        columns = columns[:, present]
        labels = [labels[place] for place in present.nonzero()[0].tolist()]
    tp, actual, predicted = columns
    return labels, Totals(tp, actual, predicted, actual.sum(keepdims=True))


def accuracy(running: Running) -> float:
    right, total = sum(running.tp), sum(running.actual)
    running.score = running.seen, right, total
    return right / total if total else math.nan


def macro(running: Running, name: str) -> float | None:
    """The commonest averages, without a NumPy call per step. None if a class's rate is 0/0."""
    below = running.actual if name == "recall" else running.predicted
    if name == "f1":
        values = running.f1
    elif name in ("precision", "recall") and 0 not in below:
        values = np.array([*map(operator.truediv, running.tp, below)])
    else:
        return None
    total = float(_SUM(values))  # by NumPy, so that the last digit is that of a full count
    return total / len(values) if len(values) and total == total else None


def macro_f1(counts: Counts[Kind]) -> float | None:
    """The same from a small table, if each label is a class that occurs."""
    table = None if counts.kind.non_class() is not None else totals.square(counts)
    if table is None or table.dtype != np.int64 or not 0 < counts.about_rows < 2**50:
        return None
    codes = counts.labels.order()
    rows = (_SUM(table, 0) + _SUM(table, 1)).take(codes)
    if np.count_nonzero(rows) < len(rows):
        return None
    return 2 * float(_SUM(table.diagonal().take(codes) / rows)) / len(rows)


def named(running: Running, names: Sequence[str]) -> dict[str, float] | None:
    """Like `registry.named`, or None if one of the metrics needs more than totals."""
    values = {}
    for text, name in registry.offered(_OFFERS, tuple(names)):
        if name.label is not None and running.declared and place_of(name.label, running.labels) < 0:
            return None  # it is the name of an ID, or a mistake
        if name.metric == "accuracy":
            values[text] = accuracy(running)
        elif name.average == "macro" and (value := macro(running, name.metric)) is not None:
            values[text] = value
        elif name.metric in RATES and name.average != "samples":
            values[text] = float(name.evaluate(Figures.of_totals(*classes_and_totals(running))))
        else:
            return None
    return values


def plain_totals(counts: Counts[Kind]) -> Totals | None:
    """Those of a small table of unweighted labels, which can be subtracted exactly."""
    if counts.kind.offers != _OFFERS or len(counts.labels) > _MAX_CLASSES:
        return None
    return found if (found := totals.by_class(counts)).total.dtype.kind == "i" else None


def since(
    counts: Counts[Kind], before: Totals | None, names: Sequence[str]
) -> dict[str, float] | None:
    """The metrics of the rows that came after `before`, unless they need more than its totals."""
    now = None if before is None else plain_totals(counts)
    if before is None or now is None or len(now.tp) != len(before.tp):
        return None
    added = Totals(*map(np.subtract, now, before))
    return named(_running(counts, added), names)
