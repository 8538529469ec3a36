"""Bounds that a metric must reach, such as macro-f1=0.9 or recall:spam=0.8."""

import math
from typing import NamedTuple

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.readers import registry
from streammetrics.core.kind import Kind
from streammetrics.errors import show


class Gate(NamedTuple):
    """A metric's name, and the least value that passes."""

    name: str
    least: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        name, _, bound = text.rpartition("=")
        try:
            metric, least = registry.METRICS[registry.parse(name).metric], float(bound)
        except ValueError:
            least = math.nan
        if not -1 <= least <= 1:
            raise ValueError(
                f"{show(text)} is no gate. Write a metric and a bound up to 1, as in macro-f1=0.9. "
                + registry.listing()
            )
        if metric.higher_is_better is False:
            raise ValueError(f"A lower {name} is better, so --fail-under would pass a bad model.")
        return cls(name, least)

    def suits(self, kind: Kind) -> bool:
        return registry.is_of(kind.offers, registry.parse(self.name))

    def __str__(self) -> str:
        metric, colon, label = (part.strip() for part in self.name.partition(":"))
        return metric.lower().replace("_", "-") + f" of {show(label)}" * bool(colon)

    def failure(self, counts: BaseAccumulator) -> str | None:
        if (value := counts.metrics(self.name)[self.name]) >= self.least:
            return None
        found = "has no rows" if math.isnan(value) else f"is {value:.6g}"
        return f"{self} {found}, and must be at least {self.least:g}."
