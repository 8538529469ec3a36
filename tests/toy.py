"""Kinds that the library has never heard of."""

from dataclasses import dataclass

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, declared
from streammetrics.core.kind import Input, Kind, Role, Values
from streammetrics.metrics.axes import over
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import METRICS, Metric


class Toy(BaseAccumulator):
    """The public face of a kind with no options of its own."""

    def __init__(self, labels=None, *, missing="raise"):
        super().__init__(self.KIND(declared(labels), missing))

    def update(self, *columns, sample_weight=None, group=None, count=None, cluster=None):
        self._sink.update(columns, sample_weight, group, count, cluster=cluster)
        return self

    def update_one(self, *values, sample_weight=None, group=None, cluster=None):
        self._sink.feed_one(values, sample_weight, group, cluster=cluster)
        return self


@dataclass(frozen=True, eq=False)
class DelayKind(Kind):
    """For each true label, how many answers took under a second, and how many longer."""

    inputs = (
        Input("intent", Role.TRUTH, Values.LABELS),
        Input("seconds", Role.PREDICTION, Values.SCORES),
    )
    tables = {"counts": ("label", range(2))}  # noqa: RUF012
    offers = frozenset({"delays"})

    def cells(self, rows):
        intent, seconds = rows.parts
        is_slow = (seconds.values >= 1).astype(np.int32)
        return [("counts", rows.at(rows.slots(), rows.codes(intent), is_slow))]


class Delays(Toy, kind="tests.Delays"):
    KIND = DelayKind


def slow_share(figures, name):
    cells = figures.counts.cells("counts")
    axis = over(cells.coords[0], figures.n_parts)
    return divide(axis.sum(cells.amounts * cells.coords[2]), axis.sum(cells.amounts), np.nan)


METRICS["slow-share"] = Metric("slow share", slow_share, {"delays"}, higher_is_better=False)


@dataclass(frozen=True, eq=False)
class MixKind(Kind):
    """How often each class is predicted. It needs no truth."""

    inputs = (Input("answer", Role.PREDICTION, Values.LABELS),)
    tables = {"counts": ("label",)}  # noqa: RUF012

    def cells(self, rows):
        return [("counts", rows.at(rows.slots(), rows.codes(rows.parts[0])))]


class Mix(Toy, kind="tests.Mix"):
    KIND = MixKind
