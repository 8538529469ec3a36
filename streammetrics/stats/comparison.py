"""A model beside one or more others on the same rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure, Label
from streammetrics.core.counts import Counts
from streammetrics.core.examples import Examples
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics import costs, registry, totals
from streammetrics.stats import differences, paired_scores, pairs
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval, as_arrays, as_floats, leaves_out_zero
from streammetrics.stats.subjects import Subject

_COMPARED = ("accuracy", "macro-f1", "micro-f1", "roc-auc", "log-loss")


class ModelPair(NamedTuple):
    """The counts of two models, and their joint counts if there are any."""

    a: Counts[Kind]
    b: Counts[Kind]
    joint: pairs.JointCounts | None = None
    same_rows: bool = True  # or b has other rows, or the same in another order

    @classmethod
    def of(cls, joint: pairs.JointCounts) -> "ModelPair":
        return cls(totals.side(joint, "a"), totals.side(joint, "b"), joint)

    @property
    def of_scores(self) -> pairs.JointCounts | None:
        """The joint counts, if they are of scores."""
        return self.joint if self.joint and "bin pairs" in self.joint.kind.tables else None

    @property
    def of_labels(self) -> pairs.JointCounts | None:
        """The joint counts, if they give intervals for the metrics of predicted labels."""
        is_unfit = self.of_scores and totals.has_weights(self.of_scores)
        return None if is_unfit else self.joint

    def new_examples(self) -> Examples | None:
        """Return examples of b's mistakes, without the rows that a is known to mistake alike."""
        if self.joint is None or self.of_scores:
            return self.b.kind.examples(self.b)
        if (kept := self.joint.kept_examples()) is None:
            return None
        return kept.moved(lambda key, x: None if x[1] == x[2] else (key, x)).of_model(1)

    def values(self, metric: str) -> tuple[float, float]:
        a, b = (registry.named(side, [metric])[metric] for side in (self.a, self.b))
        return a, b

    def difference(self, metric: str, confidence: float) -> Interval[float]:
        """Return b minus a, for a metric by its name."""
        return as_floats(self._differences(metric, confidence, "macro", {}))

    def f1_differences(self, labels: list[Label], confidence: float) -> Interval[Array]:
        """Return b minus a, for the F1 of each of these classes."""
        return as_arrays(self._differences("f1", confidence, None, {"labels": labels}))

    def _differences(
        self, metric: str, confidence: float, average: str | None, options: dict[str, object]
    ) -> Interval[Figure]:
        level = Level(confidence)
        if self.joint and not self.of_scores:
            return pairs.difference(self.joint, metric, average, level, 0, options)
        a, b = (Subject.of(side, metric, average, options) for side in (self.a, self.b))
        if self.of_labels and b.of_matrix is not None:
            return pairs.difference(self.of_labels, metric, average, level, 0, options)
        if self.of_scores and paired_scores.covers(b):
            return paired_scores.difference(self.of_scores, a, b, level.z())
        return differences.differences(a, b, level, self.same_rows)

    def is_identical(self) -> bool:
        """Whether there are rows, and nothing in the counts tells the two models apart."""
        if self.joint and not self.of_scores:
            *_, a, b = self.joint.answers().coords
            return bool(len(a)) and bool((a == b).all())
        a, b = np.array([self.values(metric) for metric in self.usual_metrics()]).T
        return self.a.n_samples() > 0 and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)

    def usual_metrics(self) -> list[str]:
        usual = (text for text, _ in registry.offered(self.b.kind.offers, ()))
        has_cost = costs.in_force() and Feature.MATRIX in self.b.kind.offers
        return [registry.COST] * bool(has_cost) + [text for text in usual if text in _COMPARED]


def holm_intervals(
    tests: Sequence[Callable[[float], Interval[float]]], confidence: float
) -> list[Interval[float]]:
    """The tests that are still open share the risk. One closes when its interval leaves out 0."""
    found: dict[int, Interval[float]] = {}
    still_open = list(range(len(tests)))
    while n_open := len(still_open):
        level = confidence if n_open == 1 else 1 - (1 - confidence) / n_open
        found |= {place: tests[place](level) for place in still_open}
        still_open = [x for x in still_open if not leaves_out_zero(found[x])]
        if len(still_open) == n_open:
            break
    return list(found.values())
