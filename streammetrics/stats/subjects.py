"""What an interval or a test is of: one metric, and the counts that it reads."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from streammetrics.arrays import Array, Figure
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.metrics import classes, rates, registry, scores, totals
from streammetrics.metrics.figures import Figures, places_of
from streammetrics.metrics.registry import MATRIX_METHODS, METRICS, IntervalMethod, MetricSpec
from streammetrics.stats import uncertainty
from streammetrics.stats.intervals import Interval, around, wilson_at
from streammetrics.stats.variance import Range

_NAMED_ALIKE = ("accuracy", "balanced_accuracy", "mcc")  # methods that are metrics' names too
# For each other method, a metric's name that the same kinds offer.
_NAME_OF = {x: f"macro-{x}" for x in rates.RATES} | {"fbeta": "macro-f1", "cohen_kappa": "kappa"}


class IntervalSource(Protocol):
    """A kind that supplies its own intervals, in place of those that suit plain counts."""

    def intervals(
        self, counts: Counts[Kind], names: Sequence[MetricSpec], z: float, seed: int
    ) -> list[Interval[Figure]]:
        """Return an interval for each metric that reaches `z` standard errors to each side.

        `counts` are the kind's own, with all groups to be pooled. A class is given by its place.
        """


def has_own_intervals(counts: Counts[Kind]) -> bool:
    return hasattr(counts.kind, "intervals")


class Subject(NamedTuple):
    """A metric, and the counts that it reads."""

    counts: Counts[Kind]
    text: str  # as the user wrote it
    name: MetricSpec

    @classmethod
    def of_name(cls, counts: Counts[Kind], text: str, name: MetricSpec) -> "Subject":
        return cls(counts if registry.reads_scores(name) else decided(counts), text, name)

    @classmethod
    def named(cls, counts: Counts[Kind], text: str, average: str | None = "macro") -> "Subject":
        """Take a metric by its name, such as "macro-f1"."""
        if not isinstance(text, str):
            raise ValueError(f'metric must be one name, such as "macro-f1", not {show(text)}.')
        if Feature.PAIR in counts.kind.offers:
            if text[:2] not in ("a/", "b/"):
                raise ValueError(f"Say of which model, as in a/{text} or b/{text}.")
            return cls.named(totals.side(counts, text[0]), text[2:], average)
        ((_, name),) = registry.offered(counts.kind.offers, (text,))
        metric = METRICS[name.metric]
        is_bare_ranking = Feature.CURVES in metric.needs and name == MetricSpec(name.metric)
        if average is None and is_bare_ranking and scores.is_matrix(counts):
            raise ValueError(f"This takes no average=None. Name one class, as in {text}:CLASS.")
        if average not in ("macro", name.average):
            if name.average or name.label or average not in metric.forms:
                raise ValueError(f"{show(text)} says it all, and takes no average or other option.")
            name = name._replace(average=average)
        return cls.of_name(counts, text, registry.resolved(counts, name))

    @classmethod
    def of(
        cls, counts: Counts[Kind], text: str, average: str | None, options: Mapping[str, object]
    ) -> "Subject":
        """Take a metric by its name, or a method such as "f1" with its options."""
        if text not in MATRIX_METHODS or (text in _NAMED_ALIKE and not options):
            subject = cls.named(counts, text, "macro" if text in _NAMED_ALIKE else average)
            return subject.with_options(options) if options else subject
        if Feature.PAIR in counts.kind.offers:
            return cls.named(counts, text)
        registry.offered(counts.kind.offers, (_NAME_OF.get(text, text),))  # or it refuses
        counts = decided(counts)
        chosen = functools.partial(classes.chosen, counts)
        name = MetricSpec.of(text, average, dict(options), chosen)
        return cls(counts, text, registry.resolved(counts, name))

    def with_options(self, options: Mapping[str, Any]) -> "Subject":
        """Restrict an average of a rate to `labels`, which is the only option that a name takes."""
        if "per" in options:
            raise ValueError(
                "A mean over groups has no interval. For that of each group, use table(name, "
                'by="group", confidence=0.95). For that of all rows, count with each row\'s group '
                "as its cluster."
            )
        if options.keys() != {"labels"} or not (registry.is_rate(self.name) and self.name.average):
            raise ValueError(
                f"{show(self.text)} says it all, and takes no average or other option. Only the "
                "average of a rate, such as macro-f1, also takes labels."
            )
        places = classes.chosen(decided(self.counts), self.name.average, options["labels"], 1)
        return self._replace(name=self.name._replace(places=places))

    @property
    def of_matrix(self) -> MetricSpec | None:
        """The same metric as a function of a confusion matrix, if it can be resampled as one."""
        method = METRICS[self.name.metric].interval
        if method is not IntervalMethod.RESAMPLE or Feature.MATRIX not in self.counts.kind.offers:
            return None
        return None if has_own_intervals(self.counts) else self.by_place

    @property
    def by_place(self) -> MetricSpec:
        """The same metric, with its class given by its place and not by its name."""
        if METRICS[self.name.metric].is_custom:
            return self.sized(self.counts).name._replace(classes=tuple(self.counts.classes()))
        if (name := self.name).label is None:
            return name
        places = places_of(name.label, self.counts.classes())
        return name._replace(average="binary", places=places, label=None)

    def sized(self, counts: Counts[Kind]) -> "Subject":
        """Have it scale any sample to the size of these counts, unless it has a size already.

        A custom metric may be a total, which would otherwise vary with the size of a resample.
        """
        if not METRICS[self.name.metric].is_custom or self.name.total is not None:
            return self
        total = float(counts.answers().amounts.sum(dtype=float))
        return self._replace(name=self.name._replace(total=total))

    @property
    def limits(self) -> Range:
        return METRICS[self.name.metric].limits

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and else 0."""
        is_higher = METRICS[self.name.metric].higher_is_better
        return 0 if is_higher is None else 1 if is_higher else -1

    def value(self, counts: Counts[Kind], strict: bool = False) -> Figure:
        found: Figure = self.name.evaluate(Figures(counts, strict))
        return found if np.ndim(found) else float(found)

    @property
    def is_share(self) -> bool:
        """Whether it is the share of some rows that are one way, which needs no approximation."""
        name = self.name
        if self.counts.kind.offers & {Feature.ENTITIES, Feature.ESTIMATES}:
            return False
        if has_own_intervals(self.counts):
            return False
        if registry.is_rate(name):
            return name.average is None and name.metric not in ("f1", "fbeta")
        return name.metric == "accuracy" or METRICS[name.metric].interval is IntervalMethod.WILSON

    def share(self, counts: Counts[Kind]) -> tuple[Array, Array]:
        """Return the rows that are that way, and the rows in question."""
        found = uncertainty.proportion(Figures(counts), self.name)
        assert found is not None
        return found

    def wilson(self, counts: Counts[Kind], z: float) -> Interval[Figure]:
        hits, trials = map(np.asarray, self.share(counts))
        return around(self.value(counts, True), *wilson_at(hits, trials, z))

    @property
    def reads_whole_rows(self) -> bool:
        """Whether it reads one cell of each row, so that counts tell how rows vary."""
        name, offers, needs = self.name, self.counts.kind.offers, METRICS[self.name.metric].needs
        if has_own_intervals(self.counts):
            return False
        if Feature.CURVES in needs:
            return name.label is not None or not scores.is_matrix(self.counts)
        if Feature.SETS in offers:
            return name.label is not None or name.average == "samples" or self.is_share
        return Feature.MATRIX in offers and Feature.LOSSES not in needs


def decided(counts: Counts[Kind]) -> Counts[Kind]:
    """Return the counts of predicted labels, with their slices and buckets."""
    if has_own_intervals(counts):  # They need its own counts, and `Figures` decides for itself.
        return counts
    found: Counts[Kind] = counts.kind.decisions(counts, layers.ALL)
    return found
