"""A model beside one or more others on the same rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import registry, totals
from streammetrics.stats import estimates, pairs
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject

_COMPARED = ("accuracy", "macro-f1", "micro-f1", "roc-auc", "log-loss")


class ModelPair(NamedTuple):
    """The counts of two models, and their joint counts if there are any."""

    a: Counts[Kind]
    b: Counts[Kind]
    joint: pairs.Pair | None = None
    same_rows: bool = True  # or b has other rows, or the same in another order

    @classmethod
    def of(cls, joint: pairs.Pair) -> "ModelPair":
        return cls(totals.side(joint, "a"), totals.side(joint, "b"), joint)

    def values(self, metric: str) -> tuple[float, float]:
        a, b = (registry.named(side, [metric])[metric] for side in (self.a, self.b))
        return a, b

    def difference(
        self, metric: str, confidence: float, average: Any = "macro", **options: Any
    ) -> Interval[Any]:
        if self.joint is not None:
            return pairs.difference(self.joint, metric, average, Level(confidence), 0, options)
        a, b = (Subject.of(side, metric, average, options) for side in (self.a, self.b))
        return estimates.difference(a, b, Level(confidence), self.same_rows)

    def usual_metrics(self) -> list[str]:
        usual = (text for text, _ in registry.offered(self.b.kind.offers, ()))
        return [text for text in usual if text in _COMPARED]


def holm_intervals(
    tests: Sequence[Callable[[float], Interval[float]]], confidence: float
) -> list[Interval[float]]:
    """The tests that are still open share the risk. One closes when its interval leaves out 0."""
    found: dict[int, Interval[float]] = {}
    still_open = list(range(len(tests)))
    while n_open := len(still_open):
        level = confidence if n_open == 1 else 1 - (1 - confidence) / n_open
        found |= {place: tests[place](level) for place in still_open}
        still_open = [x for x in still_open if not (found[x].low > 0 or found[x].high < 0)]
        if len(still_open) == n_open:
            break
    return list(found.values())
