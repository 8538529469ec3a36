"""What an interval or a test is of: one metric, and the counts that it reads."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.errors import show
from streammetrics.kinds.labels import PairKind
from streammetrics.kinds.scores import ScoreKind
from streammetrics.metrics import classes, rates, registry, scores, totals
from streammetrics.metrics.registry import METRICS, Figures, Name
from streammetrics.stats.intervals import Interval, around, wilson_at
from streammetrics.stats.uncertainty import MEASURED, Measure
from streammetrics.stats.variance import SHARE, Range

_OF_SCORES = {"losses", "curves", "ranks"}
_SHARES_OF_ROWS = ("accuracy", "exact-match", "top-k-accuracy")
_NAMED_ALIKE = ("accuracy", "balanced_accuracy", "mcc")  # methods that are metrics' names too
# For each other method, a metric's name that the same kinds offer.
_NAME_OF = {x: f"macro-{x}" for x in rates.RATES} | {"fbeta": "macro-f1", "cohen_kappa": "kappa"}


class Subject(NamedTuple):
    """A metric has a `name`, or is a method with options. If it can, it has a `measure` too."""

    counts: Counts[Any]
    text: str
    name: Name | None
    measure: Measure | None

    @classmethod
    def named(cls, counts: Counts[Any], text: str, average: Any = "macro") -> "Subject":
        if isinstance(counts.kind, PairKind):
            if str(text)[:2] not in ("a/", "b/"):
                raise ValueError(f"Say of which model, as in a/{text} or b/{text}.")
            return cls.named(totals.side(counts, text[0]), text[2:], average)
        ((_, name),) = registry.offered(counts.kind.offers, (text,))
        metric = METRICS[name.metric]
        is_bare_ranking = "curves" in metric.needs and name == Name(name.metric)
        if average is None and is_bare_ranking and scores.is_matrix(counts):
            raise ValueError(f"This takes no average=None. Name one class, as in {text}:CLASS.")
        if average not in ("macro", name.average):
            if name.average or name.label or average not in metric.forms:
                raise ValueError(f"{show(text)} says it all, and takes no average or other option.")
            name = name._replace(average=average)
        if not metric.needs & _OF_SCORES:
            counts = decided(counts)
        return cls(counts, text, name, registry.measure_of(counts, name))

    @classmethod
    def of(cls, counts: Counts[Any], text: str, average: Any, options: dict[str, Any]) -> "Subject":
        if text not in MEASURED or (text in _NAMED_ALIKE and not options):
            if options:
                registry.parse(text)
                raise ValueError(f"{show(text)} says it all, and takes no average or other option.")
            return cls.named(counts, text, "macro" if text in _NAMED_ALIKE else average)
        if isinstance(counts.kind, PairKind):
            return cls.named(counts, text)
        registry.offered(counts.kind.offers, (_NAME_OF.get(text, text),))  # or it refuses
        counts = decided(counts)
        chosen = functools.partial(classes.chosen, counts)
        return cls(counts, text, None, Measure.of(text, average, dict(options), chosen))

    @property
    def limits(self) -> Range:
        if self.name is not None:
            return METRICS[self.name.metric].limits
        return (-1, 1) if self.text in ("mcc", "cohen_kappa") else SHARE

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and else 0."""
        is_higher = True if self.name is None else METRICS[self.name.metric].higher_is_better
        return 0 if is_higher is None else 1 if is_higher else -1

    def value(self, counts: Counts[Any], strict: bool = False) -> Any:
        if self.name is not None:
            return METRICS[self.name.metric].function(Figures(counts, strict), self.name)
        assert self.measure is not None
        measure = self.measure._replace(fill=math.nan) if strict else self.measure
        if "matrix" in counts.kind.offers:
            return measure(totals.confusion(counts))
        if measure.average == "samples":
            return classes.sample_rate(counts, measure.name, measure.fill, measure.beta)
        return measure.of_totals(totals.by_class(counts))

    @property
    def is_share(self) -> bool:
        """Whether it is the share of some rows that are one way, which needs no approximation."""
        if (name := self.name) is None or self.counts.kind.offers & {"entities", "estimates"}:
            return False
        is_of_class = name.label is not None and not METRICS[name.metric].needs & _OF_SCORES
        is_plain = is_of_class and name.metric not in ("f1", "fbeta")
        return is_plain or name.metric in (*_SHARES_OF_ROWS, "coverage")

    def share(self, counts: Counts[Any]) -> tuple[float, float]:
        """The rows that are that way, and the rows in question."""
        name = self.name
        assert name is not None
        if name.label is None:
            trials = counts.n_samples() + counts.n_skipped() * (name.metric == "coverage")
            return (round(self.value(counts) * trials) if trials else 0), trials
        place = np.array([registry.place_of(name.label, counts.classes())])
        above, below = rates.fraction(
            name.metric.replace("-", "_"), totals.by_class(counts).select(place)
        )
        return (float(above[0]), float(below[0])) if place[0] >= 0 else (0, 0)

    def wilson(self, counts: Counts[Any], z: float) -> Interval[Any]:
        hits, trials = map(np.asarray, self.share(counts))
        return around(self.value(counts, True), *wilson_at(hits, trials, z))

    @property
    def reads_whole_rows(self) -> bool:
        """Whether it reads one cell of each row, so that counts tell how rows vary."""
        name = self.name
        assert name is not None
        offers, needs = self.counts.kind.offers, METRICS[name.metric].needs
        if "curves" in needs:
            return name.label is not None or not scores.is_matrix(self.counts)
        if "sets" in offers:
            return name.label is not None or name.average == "samples" or self.is_share
        return "matrix" in offers and "losses" not in needs


def decided(counts: Counts[Any]) -> Counts[Any]:
    return scores.decisions(counts, layers.ALL) if isinstance(counts.kind, ScoreKind) else counts
