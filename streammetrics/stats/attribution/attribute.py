"""From the counts of two sides to the explanation of their difference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.advice import Advice, option
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.slicing import key_of
from streammetrics.errors import show
from streammetrics.metrics import registry
from streammetrics.metrics.figures import Figures, place_of
from streammetrics.metrics.totals import has_weights
from streammetrics.stats import differences, jackknife, small_samples, variance
from streammetrics.stats.attribution import bounds
from streammetrics.stats.attribution.causes import Candidates, CauseSearch
from streammetrics.stats.attribution.drivers import Drivers, of_groups
from streammetrics.stats.attribution.noise import Noise
from streammetrics.stats.attribution.result import GROUP, Attribution, Rise
from streammetrics.stats.attribution.split import (
    CHANGE,
    GROUP_MIX,
    MODEL,
    Corners,
    Measure,
    Split,
    parts_of,
)
from streammetrics.stats.attribution.tables import (
    POOLED,
    ColumnGroups,
    Reader,
    Tables,
    groupings,
    shared_labels,
)
from streammetrics.stats.comparison import ModelPair
from streammetrics.stats.intervals import USUAL_CONFIDENCE, Interval, as_floats, tail, withheld
from streammetrics.stats.subjects import Subject
from streammetrics.stats.variance import Variance

RAISES_FAULTS = False  # The tests set it, so that no bug hides behind a missing explanation.

_NEARLY_AS_MUCH = 0.9  # of the largest group mix, which a simpler grouping needs to be preferred
_MOST_UNMATCHED, _MOST_BY_CHANCE = 0.5, 0.05  # for a column to be chosen from among others
_FOR_THE_CHANGE = Advice(
    "For the change and its interval, use difference().", "The table of changes has its interval."
)
_NO_MATRIX = {
    Feature.SETS: "Sets of labels have no confusion matrix, since a row may have many labels. To "
    "explain one label, count whether each row has it in an Accumulator.",
    Feature.ENTITIES: "Entities have no confusion matrix, since a false one has no true class. To "
    "explain the tags, count them one by one in an Accumulator.",
    Feature.AUDIT: "An audit's confusion matrix is estimated, and its labelled rows are no sample "
    "of the traffic. If they were drawn at random from all rows, count them in an Accumulator.",
    Feature.ESTIMATES: "An estimate has no truth, and assumes that the model has not changed. "
    "Count the rows in a ScoreAccumulator once their truth is known.",
}


class NoExplanation(ValueError):
    """The change in this metric cannot be split for these counts."""


def attribute(pair: ModelPair, metric: str, confidence: float = USUAL_CONFIDENCE) -> Attribution:
    """Explain a metric of `pair.b` minus that of `pair.a`, or raise `NoExplanation`."""
    tail(confidence)  # refuses a level that is out of range
    sides = _Sides(pair, metric)
    split, n_choices = sides.choose()
    noise, columns = sides.noise(split.tables), split.tables.grouping.columns
    (change, group_mix, class_mix, model), causes = _infer(
        sides, split, noise, confidence, n_choices
    )
    why = Attribution(
        metric=metric,
        sign=sides.sign,
        confidence=confidence,
        old=sides.values[0],
        new=sides.values[1],
        change=change,
        group_mix=group_mix,
        class_mix=class_mix,
        model=model,
        causes=_with_examples(causes, pair),
        shifted_group=of_groups(split, Drivers.of_mix),
        shifted_class=Drivers(split).of_mix(),
        columns=list(columns),
        n_choices=n_choices,
        has_unused_groups=not columns and any(x.slots for x in sides.readers),
        unmatched=_unmatched(split),
        is_paired=noise.is_paired,
    )
    is_worse = sides.sign * model.low < 0 and sides.sign * model.high < 0
    if not (is_worse or (causes and sides.sign * model.estimate < 0)):
        return why
    # In the same rows, where the model got worse is a plain fact.
    risk = 1.0 if noise.is_paired else 1 - confidence
    return why._replace(
        worse_group=of_groups(split, lambda x: x.of_model(risk)),
        worse_class=Drivers(split).of_model(risk),
    )


def _infer(
    sides: "_Sides", split: Split, noise: Noise, confidence: float, n_choices: int
) -> tuple[list[Interval[float]], list[Rise]]:
    """Return the intervals of the change and of its parts, and the causes."""
    if noise.reason:
        return [as_floats(withheld(part, noise.reason)) for part in split.parts], []
    counts, candidates = [x.counts for x in sides.subjects], Candidates(split.measure)

    def statistic(amounts: Array) -> Array:
        corners = Corners.of(split.tables, amounts)
        return np.hstack([parts_of(split.values_at(corners)), candidates.moved(corners, amounts)])

    spread = noise.variance(split.tables, statistic)
    of_parts, of_causes = (Variance(*(x[which] for x in spread)) for which in np.s_[:4, 4:])
    weights = np.array([small_samples.RowWeights.of(x).heavy for x in counts])
    harm = -sides.sign or int(np.sign(split.parts[CHANGE]))
    search = CauseSearch(split, candidates, of_causes, noise, harm, float(weights.max()))
    causes = search.causes(confidence, n_choices)
    for reason in filter(None, (small_samples.reason_to_withhold(x, sides.name) for x in counts)):
        return [as_floats(withheld(part, reason)) for part in split.parts], causes
    if of_parts.variance[MODEL] <= (100 * split.rounding) ** 2:
        # Where no bucket differs, nothing says that a whole cluster could not.
        rows = np.stack(list(map(jackknife.rows_by_bucket, counts)), axis=1)
        weights *= np.maximum(differences.cluster_share(rows) * rows.sum(axis=0), 1)
    quantiles = np.full(4, variance.normal_quantile(confidence))
    # The columns were chosen for their group mix.
    quantiles[GROUP_MIX] = variance.normal_quantile(1 - (1 - confidence) / n_choices)
    return list(bounds.intervals(split, of_parts, sides.probes, weights, quantiles)), causes


def attribute_or_reason(
    pair: ModelPair, metric: str, confidence: float = USUAL_CONFIDENCE
) -> Attribution | str:
    """Return an explanation that nobody asked for, or why there is none. It breaks no verdict."""
    try:
        with np.errstate(all="ignore"):
            return attribute(pair, metric, confidence)
    except NoExplanation as refusal:
        return str(refusal)
    except Exception as error:  # a user's own metric may raise anything on a matrix it never met
        return describe_fault(error)


def describe_fault(error: Exception) -> str:
    """Put in words an error that an explanation did not foresee."""
    if RAISES_FAULTS:
        raise error
    return f"Computing it raised {show(error)}."


def with_change(why: Attribution, change: Interval[float]) -> Attribution:
    """Take over the interval that a verdict has for the change, so that the two never disagree."""
    has_mix = why.group_mix.estimate or why.class_mix.estimate
    if why.change.reason and has_mix:
        return why
    return why._replace(change=change, model=why.model if has_mix else change)


def _with_examples(causes: list[Rise], pair: ModelPair) -> list[Rise]:
    """Give each cause the examples of its mistake in its own group or slice."""
    if not causes or (kept := pair.new_examples()) is None:
        return causes
    pooled = kept.pooled()

    def texts(cause: Rise) -> list[str]:
        if not cause.where:
            return pooled.texts((cause.true, cause.pred))
        key = key_of(cause.where) if pair.b.kind.slicing else cause.where[GROUP]
        return kept.texts((cause.true, cause.pred), key)

    return [cause._replace(examples=texts(cause)) for cause in causes]


def _unmatched(split: Split) -> float:
    """Return the larger of the two sides' shares of rows in strata that the other side lacks."""
    amounts = split.tables.stratum_amounts
    return float((amounts[:, ~split.tables.is_matched].sum(axis=1) / amounts.sum(axis=1)).max())


def _subject(counts: Counts[Kind], metric: str, which: str) -> Subject:
    for feature in _NO_MATRIX.keys() & counts.kind.offers:
        raise NoExplanation(f"{_NO_MATRIX[feature]} {_FOR_THE_CHANGE}")
    subject = Subject.named(counts, metric)
    needs = registry.METRICS[subject.name.metric].needs
    if not needs or not needs <= subject.counts.kind.offers or registry.reads_scores(subject.name):
        raise NoExplanation(
            f"{metric} is no function of the confusion matrix, so its change cannot be split. "
            f"Explain a metric that is, such as accuracy or macro-f1. {_FOR_THE_CHANGE}"
        )
    if Feature.MATRIX not in subject.counts.kind.offers:
        raise NoExplanation(f"These counts have no confusion matrix. {_FOR_THE_CHANGE}")
    if not counts.n_samples() or not math.isfinite(subject.value(subject.counts, strict=True)):
        classes = f" Its classes are {show(subject.counts.classes()[:20])}."
        raise NoExplanation(
            f"The {which} side has no rows that {metric} could be computed from, so there is no "
            f"change to explain.{classes if counts.n_samples() else ''}"
        )
    return subject


def _require_comparable(old: Counts[Kind], new: Counts[Kind]) -> None:
    """Refuse sides that were counted so differently that this would pass for a cause."""
    if isinstance(old.classes()[0], str) != isinstance(new.classes()[0], str):
        raise NoExplanation(
            f"The old classes are {show(old.classes())}, and the new ones "
            f"{show(new.classes())}. Text never matches a number, so convert one side's labels."
        )
    if {has_weights(old), has_weights(new)} == {True, False}:
        raise NoExplanation(
            "Only one side has weights, which would pass for a change of mix. Count both with "
            f"{Advice('sample_weight=', '--weight')}, or neither."
        )
    for one, other in ((old, new), (new, old)):
        if one.n_rows("unanswered") and other.n_skipped() and other.kind.missing == "skip":
            raise NoExplanation(
                "One side counts missing predictions as wrong and the other skips them, which "
                "would pass for a change of the model. Count both with "
                f"{option('missing', 'wrong')}."
            )


class _Choice(NamedTuple):
    """How much a grouping explains."""

    grouping: ColumnGroups
    is_fit: bool  # whether the model can be compared in most of its rows
    group_mix: float  # its size
    gain: float  # from locating a confusion


class _Sides:
    """The old and the new counts of a metric, under shared classes."""

    def __init__(self, pair: ModelPair, metric: str) -> None:
        self.subjects = [_subject(pair.a, metric, "old"), _subject(pair.b, metric, "new")]
        self.name, self.sign, self._pair = self.subjects[1].name, self.subjects[1].sign, pair
        old, new = counts = [subject.counts for subject in self.subjects]
        _require_comparable(old, new)
        self.values = [float(x.value(x.counts)) for x in self.subjects]
        self.labels = shared_labels(old, new)
        self.readers = [Reader(x, self.labels) for x in counts]
        self._declared, sizes = np.zeros((2, len(self.labels)), bool), np.zeros(len(self.labels))
        for side, reader in enumerate(self.readers):
            self._declared[side, reader.class_places] = not reader.counts.finds_classes_by_weight()
            sizes[reader.class_places] += Figures(reader.counts).totals.actual
        label = self.name.label
        self.probes = bounds.probes(sizes, -1 if label is None else place_of(label, self.labels))

    def split(self, grouping: ColumnGroups) -> Split:
        tables = Tables(self.readers, grouping, len(self.labels), self.probes)
        return Split(Measure(self.name, self.labels, tables, self._declared), tables.amounts)

    def noise(self, tables: Tables) -> Noise:
        joint = self._pair.of_labels and Reader(self._pair.of_labels, self.labels)
        return Noise.of(tables, self.readers, joint, self._pair.same_rows)

    def choose(self) -> tuple[Split, int]:
        """Return the split by the grouping that explains most, and the number of groupings."""
        ways = list(groupings(*self.readers))
        split = self.split(self._best(ways) if len(ways) > 1 else (*ways, POOLED)[0])
        if not split.tables.is_matched.any() or not np.isfinite(split.values).all():
            split = self.split(POOLED)  # as when the groups are days
        text = self.subjects[1].text
        if not split.tables.is_matched.any():
            raise NoExplanation(
                "The two sides have no true class in common, so the model cannot be compared. If "
                "the classes were renamed, give one side the other's names with relabel()."
            )
        if not np.isfinite(split.values).all():
            raise NoExplanation(
                f"{text} is undefined for one side's model on the other side's mix of classes, so "
                f"its change cannot be split. {_FOR_THE_CHANGE}"
            )
        ends = split.values[0, 0, 0], split.values[1, 1, 1]
        if not np.allclose(ends, self.values, rtol=1e-9, atol=1e-9):
            raise NoExplanation(
                f"{text} depends on the order of the classes, and the two sides order them "
                "differently. Count both with the same labels."
            )
        return split, max(len(ways), 1)

    def _best(self, ways: Sequence[ColumnGroups]) -> ColumnGroups:
        """Prefer the largest group mix, since a column that misses it would blame the model.

        Of those that come near it, take the one that locates a confusion best, or the simplest.
        """
        choices = []
        for grouping in ways:
            split = self.split(grouping)
            is_fit = np.isfinite(split.values).all() and _unmatched(split) <= _MOST_UNMATCHED
            is_fit = is_fit and bounds.share_by_chance(split, self.probes) <= _MOST_BY_CHANCE
            size, gain = abs(split.parts[GROUP_MIX]), Candidates(split.measure).gain()
            choices.append(_Choice(grouping, bool(is_fit), size, gain))
        if not (choices := [x for x in choices if x.is_fit]):
            return POOLED
        most = max(x.group_mix for x in choices)
        least = min(_NEARLY_AS_MUCH * most, most - self._standard_error())
        return max(
            (x for x in choices if x.group_mix >= least),
            key=lambda x: (round(x.gain, 6), -len(x.grouping.columns), x.group_mix),
        ).grouping

    def _standard_error(self) -> float:
        """Return that of the whole change, or 0 if it is not known."""
        split = self.split(POOLED)
        if (noise := self.noise(split.tables)).reason:
            return 0.0
        spread = noise.variance(
            split.tables, lambda x: parts_of(split.values_at(Corners.of(split.tables, x)))
        )
        return float(np.nan_to_num(np.sqrt(spread.variance[CHANGE])))
