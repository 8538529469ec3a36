"""What an alarm follows: each metric, for all rows and for each group, as numbers that add up.

A signal is one metric in one group. It is the mean of one or more ratios: macro recall, for
example, has a ratio for each class. A ratio is a loss divided by a number of cases, such as a
class's missed rows by its true rows, so that higher is always worse.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from streammetrics.arrays import Array, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.export import Groups
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.layers import COUNTED
from streammetrics.core.recorder import holding
from streammetrics.errors import show
from streammetrics.kernels.numbering import number_rows
from streammetrics.metrics import costs, rates, registry, totals
from streammetrics.metrics.figures import Figures, place_of
from streammetrics.metrics.rates import Totals, divide
from streammetrics.metrics.registry import METRICS, MetricSpec
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.history.baseline import Seasons
from streammetrics.monitor.stacks import Stack
from streammetrics.stats.strata import Strata
from streammetrics.stats.subjects import decided

MAX_GROUPS = 1000
# A group with fewer rows or days in the history gets no baseline from it, and counts as new.
_MIN_GROUP_ROWS, MIN_SIGNAL_DAYS = 100, 3
_DEFAULT_CLASSES = 20  # By default, the alarm follows the rates of this many classes.
# Those that come from each class's totals.
_CLASS_RATES = (*rates.RATES, "npv", "false-positive-rate", "false-negative-rate")

Loss = TypeVar("Loss", float, Array)


def value_of(metric: str, loss: Loss) -> Loss:
    """Convert a loss to its metric's value. The same formula converts a value to its loss."""
    entry = METRICS[registry.parse(metric).metric]
    return entry.limits[1] - loss if entry.higher_is_better else loss


@dataclass(frozen=True)
class Signals:
    """The metrics, groups and classes that an alarm follows.

    In its arrays, row 0 is for all the data, each group has a further row, and each ratio a column.
    """

    metrics: list[str]
    groups: list[Label]
    labels: list[Label]

    @classmethod
    def of(
        cls, stacks: Sequence[Stack], calendar: Calendar, whole: Counts[Kind], names: Sequence[str]
    ) -> "Signals":
        """Choose the signals from a history's panes and their total."""
        if Feature.PAIR in whole.kind.offers:
            raise ValueError("An alarm follows one model, not a pair.")
        labels = decided(whole).classes()
        metrics = list(dict.fromkeys(names or _default_metrics(whole, labels)))
        for text, name in registry.offered(whole.kind.offers, tuple(metrics)):
            if name.label is not None and place_of(name.label, labels) < 0:
                raise ValueError(f"{show(text)} names none of the classes {show(labels)}.")
            if problem := costs.mismatch(text, labels):
                raise ValueError(problem)
        return cls(metrics, _known_groups(stacks, calendar), labels)

    @functools.cached_property
    def _names(self) -> list[MetricSpec]:
        return list(map(registry.parse, self.metrics))

    @functools.cached_property
    def starts(self) -> Array:
        """The column of each metric's first ratio, followed by the number of columns."""
        is_mean = [x.average == "macro" and x.metric in _CLASS_RATES for x in self._names]
        return np.cumsum([0, *np.where(is_mean, len(self.labels), 1)])

    def are_shares(self, kind: Kind) -> Array:
        """Return for each metric whether it is a share, whose variance is at least binomial."""
        shares = (*_CLASS_RATES, "accuracy", "exact-match", "top-k-accuracy", "coverage")
        return np.array(
            [x.metric in shares and Feature.ESTIMATES not in kind.offers for x in self._names]
        )

    def ratios_sharing_losses(self, metric: int) -> Array | None:
        """For the rate of a class, return the other ratios that may count the same errors."""
        own = self._names[metric]
        if own.label is None:
            return None
        shares = [x.metric != own.metric or x.label is None for x in self._names]
        return np.repeat(shares, np.diff(self.starts))

    def split_metrics(self, kind: Kind) -> tuple[list[int], list[int]]:
        """Return the places of the metrics that `read_ratios` reads, and those of the others."""
        has_totals = Feature.CLASSES in kind.offers and Feature.AUDIT not in kind.offers
        ratios, others = list[int](), list[int]()
        for metric, name in enumerate(self._names):
            (ratios if has_totals and _is_ratio_of_totals(name) else others).append(metric)
        return ratios, others

    def read_ratios(self, sums: Array, metrics: list[int], result: Array) -> None:
        """Fill in the metrics that are ratios of class totals, for all groups at once."""
        tp, actual, predicted = sums[:3, :, :-1]
        accuracy, by_class = sums[3:, :, :1], Totals(tp, actual, predicted, sums[4, :, :1])
        for metric in metrics:
            name = self._names[metric]
            part, whole = accuracy if name.metric == "accuracy" else self._fraction(name, by_class)
            losses = (whole - part).clip(0) if METRICS[name.metric].higher_is_better else part
            result[:, :, self.starts[metric] : self.starts[metric + 1]] = losses, whole

    def read_part(self, part: Counts[Kind], metrics: list[int], result: Array) -> None:
        """Fill in one group's metrics such as ROC AUC, as if each row had the group's loss."""
        if Feature.AUDIT in part.kind.offers:
            result[:] = self._read_audit(part)
            return
        figures = Figures(part, strict=True)
        for metric in metrics:
            name = self._names[metric]
            value = float(name.evaluate(figures))
            n_rows = part.n_samples() + part.n_skipped() * (name.metric == "coverage")
            if math.isfinite(value):
                loss = value_of(self.metrics[metric], value)
                result[:, self.starts[metric]] = loss * n_rows, n_rows

    def _read_audit(self, counts: Counts[Kind]) -> Array:
        """Return estimated losses and cases, scaled down to as many cases as the labels are worth.

        The scale depends on where the labels are and not on what they say, so sums over panes
        stay unbiased. A ratio that the labels cannot tell has no cases.
        """
        result = np.zeros((2, self.starts[-1]))
        if not counts.n_samples():
            return result
        known = {label: place for place, label in enumerate(counts.classes())}
        places = np.array([known.get(label, -1) for label in self.labels], int)
        found, figures = totals.by_class(counts), Figures(counts, strict=True)
        tp, actual, predicted = (np.append(x, 0)[places][None] for x in found[:3])
        by_class = Totals(tp, actual, predicted, found.total[None])
        own, others, overall = _labels_per_row(counts, places)
        for metric, name in enumerate(self._names):
            if not registry.is_of(counts.kind.offers, name):  # of scores, which an audit lacks
                continue
            if name.metric in _CLASS_RATES and _is_ratio_of_totals(name):
                part, cases = self._fraction(name, by_class)
                losses = (cases - part).clip(0) if METRICS[name.metric].higher_is_better else part
                # False alarms lie among the predictions of a class, and misses among the others.
                scales = {"precision": own, "recall": others, "false-negative-rate": others}
                scale = scales.get(name.metric, np.fmin(own, others))
                if name.label is not None:
                    scale = scale[place_of(name.label, self.labels)]
                elif name.average == "micro":
                    scale = overall
            else:
                cases, scale = found.total, overall
                losses = cases * value_of(self.metrics[metric], float(name.evaluate(figures)))
            both = np.array([np.ravel(losses), np.ravel(cases)]) * scale
            columns = slice(self.starts[metric], self.starts[metric + 1])
            result[:, columns] = np.where(np.isfinite(both).all(axis=0), both, 0)
        return result

    def _fraction(self, name: MetricSpec, by_class: Totals) -> tuple[Array, Array]:
        """Return the numerators and the denominators of a rate's ratios."""
        part, whole = rates.fraction(name.metric.replace("-", "_"), by_class, name.number)
        if name.label is not None:
            place = [place_of(name.label, self.labels)]
            return part[:, place], whole[:, place]
        if name.average == "micro":
            return part.sum(axis=1, keepdims=True), whole.sum(axis=1, keepdims=True)
        return part, whole

    @functools.cached_property
    def rows(self) -> dict[Label | None, int]:
        return {key: row for row, key in enumerate(self.groups, 1)}


def whole_and_groups(counts: Counts[Kind]) -> tuple[Counts[Kind], Groups[Counts[Kind]]]:
    """Return the counts of all rows, and those of each group or slice, without their slicing."""
    kind = counts.kind.unsliced
    whole = holding(kind, [counts.export().total()]).counts if counts.kind.slicing else counts
    by_group = (counts.by_slice() if counts.kind.slicing else counts).export()
    return whole, Groups(by_group, counts.groups, lambda _, part: holding(kind, [part]).counts)


def _labels_per_row(audit: Counts[Kind], places: Array) -> tuple[Array, Array, Array]:
    """Return the effective share of rows that have a label, which is 0 if some stratum has none.

    It is that of the predictions of each of these classes, of all other predictions, and of all.
    The formula is that of Kish's effective sample size.
    """
    strata, (place, size) = Strata.of(audit), audit.class_places()
    pred, is_unknown = place[strata.pred], strata.is_unknown
    terms = strata.amount, divide(np.square(strata.amount), strata.n_labelled, 0), is_unknown
    sums = np.array([np.bincount(pred, x, size + 2) for x in terms])  # The last class is empty.

    def share(amount: Array, variance: Array, n_unknown: Array) -> Array:
        return np.asarray(divide(amount, variance, 1) * (n_unknown == 0))

    own, whole = sums[:, places], sums.sum(axis=1, keepdims=True)
    return share(*own), share(*(whole - own)), share(*whole)


def _known_groups(stacks: Sequence[Stack], calendar: Calendar) -> list[Label]:
    """Return the largest groups that have enough rows and days to learn from, in order."""
    sizes, days = Counter[Label](), defaultdict[Label, set[int]](set)
    for stack in stacks:
        counts = stack.counts.by_slice() if stack.kind.slicing else stack.counts
        keys, day_of_pane = counts.groups.tolist(), Seasons.of(calendar, stack.indices).days
        for name in counts.tables.keys() & COUNTED:
            cells = counts.tables[name].take(counts.tables[name].coords[0] > 0)
            codes, own_days = cells.coords[0] - 1, day_of_pane[cells.coords[-1]]
            pairs, members = number_rows(codes, own_days - day_of_pane[:1])
            columns = codes[members], own_days[members], sum_by(pairs, cells.rows, len(members))
            for code, day, n_rows in zip(*(x.tolist() for x in columns), strict=True):
                sizes[keys[code]] += n_rows
                days[keys[code]].add(day)
    known = (x for x in sizes if sizes[x] >= _MIN_GROUP_ROWS and len(days[x]) >= MIN_SIGNAL_DAYS)
    return sorted(sorted(known, key=lambda key: (-sizes[key], key))[:MAX_GROUPS])


def _is_ratio_of_totals(name: MetricSpec) -> bool:
    has_sums = name.metric in _CLASS_RATES and name.average in (None, "macro", "micro")
    return has_sums or name.metric == "accuracy"


def _default_metrics(whole: Counts[Kind], labels: list[Label]) -> list[str]:
    """Return a headline metric, and the rates of classes, for drops too small to move that."""
    offers = whole.kind.offers
    if Feature.CLASSES not in offers:
        raise ValueError("Name the metrics that the alarm is to follow.")
    support = totals.by_class(decided(whole)).actual
    common = [labels[x] for x in np.sort(np.argsort(-support, kind="stable")[:_DEFAULT_CLASSES])]
    # The name of a metric cannot hold a label that is empty or padded with spaces.
    named = [x for x in common if str(x) == str(x).strip() and str(x)]
    headline = "micro-f1" if offers & {Feature.ENTITIES, Feature.SETS} else "accuracy"
    of_classes = [f"{rate}:{label}" for rate in ("recall", "precision") for label in named]
    return (
        [headline, *of_classes, "roc-auc"] if Feature.CURVES in offers else [headline, *of_classes]
    )
