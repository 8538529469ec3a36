"""What an alarm follows: each metric, of all rows and of each group, as numbers that add up.

A signal is the mean of one or more ratios, such as the recalls of all classes. A ratio is a
loss over a number of cases, so that higher is always worse.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.export import Groups
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import holding
from streammetrics.errors import show
from streammetrics.kinds.labels import PairKind
from streammetrics.metrics import rates, registry, totals
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.rates import Totals, divide
from streammetrics.metrics.registry import METRICS, Name
from streammetrics.stats.subjects import decided

MAX_GROUPS = 1000
_MIN_ROWS = 100  # of a group, in the whole history
_USUAL_CLASSES = 20
_OF_TOTALS = (*rates.RATES, "false-positive-rate")


@dataclass(frozen=True)
class Signals:
    """Arrays have a row for all rows and then for each of `groups`, and a column for each ratio."""

    metrics: list[str]
    groups: list[Any]
    labels: list[Any]

    @classmethod
    def of(
        cls, panes: Sequence[Counts[Any]], whole: Counts[Any], names: Sequence[str]
    ) -> "Signals":
        if isinstance(whole.kind, PairKind):
            raise ValueError("An alarm follows one model, not a pair.")
        sizes = Counter[Any]()
        for pane in panes:
            cells = totals.answers(_by_group(pane))
            rows = np.bincount(cells.coords[0], cells.rows, len(pane.groups) + 1)[1:]
            sizes.update(dict(zip(pane.groups.contents("groups").tolist(), rows, strict=True)))
        ranked = sorted(sizes, key=lambda key: (-sizes[key], key))[:MAX_GROUPS]
        groups = sorted(key for key in ranked if sizes[key] >= _MIN_ROWS)
        labels = decided(whole).classes()
        metrics = list(dict.fromkeys(names or _usual(whole, labels)))
        for text, name in registry.offered(whole.kind.offers, tuple(metrics)):
            if name.label is not None and registry.place_of(name.label, labels) < 0:
                raise ValueError(f"{show(text)} names none of the classes {show(labels)}.")
        return cls(metrics, groups, labels)

    @functools.cached_property
    def _names(self) -> list[Name]:
        return list(map(registry.parse, self.metrics))

    @functools.cached_property
    def starts(self) -> Array:
        """Each metric's first column, and then the number of columns."""
        is_mean = [x.average == "macro" and x.metric in _OF_TOTALS for x in self._names]
        return np.cumsum([0, *np.where(is_mean, len(self.labels), 1)])

    def are_counted(self, kind: Kind) -> Array:
        """For each metric, whether it is a share of cases, whose least noise is known."""
        shares = (*_OF_TOTALS, "accuracy", "exact-match", "top-k-accuracy", "coverage")
        return np.array(
            [x.metric in shares and "estimates" not in kind.offers for x in self._names]
        )

    def value(self, metric: int, loss: Any) -> Any:
        """From a loss to its metric, and back."""
        entry = METRICS[self._names[metric].metric]
        return entry.limits[1] - loss if entry.higher_is_better else loss

    def read(self, counts: Counts[Any]) -> Array:
        """The losses of a pane, and below them its cases."""
        found = np.zeros((2, 1 + len(self.groups), self.starts[-1]))
        of_classes = "classes" in counts.kind.offers
        is_summed = [of_classes and _is_of_totals(name) for name in self._names]
        if any(is_summed):
            right, by_class = self._totals(decided(counts))
        for place, name in enumerate(self._names):
            if not is_summed[place]:
                continue
            part, whole = right
            if name.metric != "accuracy":
                part, whole = self._fraction(name, by_class)
            is_loss = not METRICS[name.metric].higher_is_better
            columns = slice(*self.starts[place : place + 2])
            found[:, :, columns] = part if is_loss else (whole - part).clip(0), whole
        if others := [place for place, x in enumerate(is_summed) if not x]:
            for row, part in self._parts(counts):
                figures = registry.Figures(part, strict=True)
                for place in others:
                    name = self._names[place]
                    value = METRICS[name.metric].function(figures, name)
                    n_rows = part.n_samples() + part.n_skipped() * (name.metric == "coverage")
                    if math.isfinite(value):
                        found[:, row, self.starts[place]] = (
                            self.value(place, value) * n_rows,
                            n_rows,
                        )
        return found

    def _fraction(self, name: Name, found: Totals) -> tuple[Array, Array]:
        part, whole = rates.fraction(name.metric.replace("-", "_"), found, name.number)
        if name.label is not None:
            place = [registry.place_of(name.label, self.labels)]
            return part[:, place], whole[:, place]
        if name.average == "micro":
            return part.sum(axis=1, keepdims=True), whole.sum(axis=1, keepdims=True)
        return part, whole

    @functools.cached_property
    def _rows(self) -> dict[Any, int]:
        return {key: row for row, key in enumerate(self.groups, 1)}

    def _totals(self, counts: Counts[Any]) -> tuple[Array, Totals]:
        """What is right and what was judged, and the totals by class. A row weighs 1 on average."""
        # The last row takes the groups that are not followed, and the last column new classes.
        n_rows, n_columns = len(self.groups) + 2, len(self.labels) + 1
        sums, columns = np.zeros((n_rows, n_columns, 5)), {x: n for n, x in enumerate(self.labels)}
        views = [counts, _by_group(counts)] if self.groups else [counts]
        for is_by_group, view in enumerate(views):
            found = Grouped.of(view, with_rest=True)
            rows = np.array([self._rows.get(key, -1) * is_by_group for key in found.keys], int)
            places = np.array([columns.get(label, -1) for label in found.labels], int)
            np.add.at(sums[:, 0, 3:], rows, np.c_[found.right, found.weight])
            np.add.at(
                sums[..., :3],
                (rows[found.group], places[found.label]),
                np.array(found.totals[:3]).T,
            )
        answers = totals.answers(counts)
        sums = np.moveaxis(sums[:-1], 2, 0) * divide(answers.rows.sum(), answers.amounts.sum(), 0)
        hits, actual, predicted = sums[:3, :, :-1]
        return sums[3:, :, :1], Totals(hits, actual, predicted, sums[4, :, :1])

    def _parts(self, counts: Counts[Any]) -> list[tuple[int, Counts[Any]]]:
        whole, groups = whole_and_groups(counts)
        return [(0, whole), *((self._rows[x], groups[x]) for x in groups if x in self._rows)]


def whole_and_groups(counts: Counts[Any]) -> tuple[Counts[Any], Groups[Counts[Any]]]:
    """The plain counts of all rows, and of each group or slice."""
    kind = counts.kind.unsliced
    whole = holding(kind, [counts.export().total()]).counts if counts.kind.slicing else counts
    by_group = _by_group(counts).export()
    return whole, Groups(by_group, counts.groups, lambda _, part: holding(kind, [part]).counts)


def _by_group(counts: Counts[Any]) -> Counts[Any]:
    return counts.by_slice() if counts.kind.slicing else counts


def _is_of_totals(name: Name) -> bool:
    has_sums = name.metric in _OF_TOTALS and name.average in (None, "macro", "micro")
    return has_sums or name.metric == "accuracy"


def _usual(whole: Counts[Any], labels: list[Any]) -> list[str]:
    """A headline metric, and then the rates of classes, which catch drops too rare to move it."""
    offers = whole.kind.offers
    if "classes" not in offers:
        raise ValueError("Name the metrics that the alarm is to follow.")
    support = totals.by_class(decided(whole)).actual
    common = [labels[x] for x in np.sort(np.argsort(-support, kind="stable")[:_USUAL_CLASSES])]
    named = [x for x in common if str(x) == str(x).strip() and str(x)]  # as a name can spell
    lead = "micro-f1" if offers & {"entities", "sets"} else "accuracy"
    of_classes = [f"{rate}:{label}" for rate in ("recall", "precision") for label in named]
    return [lead, *of_classes, *["roc-auc"] * ("curves" in offers)]
