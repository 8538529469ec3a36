"""Metrics by name, averaged over only some classes, or over the groups."""

import copy
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import NamedLabels, checked
from streammetrics.metrics import classes, ranking, rates, registry, scores
from streammetrics.metrics.axes import Axis
from streammetrics.metrics.figures import Figures, PartFigures, Places
from streammetrics.metrics.rates import Totals
from streammetrics.metrics.registry import METRICS, MetricSpec

Per = Literal["group"] | None


def read_labels(labels: Iterable[Label] | None) -> list[Label] | None:
    """Check the option `labels` of `metrics`, and return it as a list."""
    if labels is None:
        return None
    if not 0 < len({*(listed := checked(labels, "labels"))}) == len(listed):
        raise ValueError(f"labels must list one class or more, each once, not {show(listed)}.")
    return listed


def named(
    counts: Counts[Kind], names: Sequence[str], labels: list[Label] | None, per: Per
) -> dict[str, float]:
    """Like `registry.named`, with averages over `labels`, and perhaps as the mean over groups."""
    choice("per", per, (None, "group"))
    kind = counts.kind
    if per:
        _require_groups(counts)
    if Feature.PAIR in kind.offers:
        return registry.of_both_models(counts, lambda model: named(model, names, labels, per))
    kind.require_total(counts)
    specs = dict(registry.offered(kind.offers, tuple(names)))
    if names:
        specs = {text: registry.resolved(counts, name) for text, name in specs.items()}
    counts = copy.copy(counts)  # a view, which may have columns of its own
    figures = _GroupFigures(counts, strict=True) if per else Figures(counts)
    if labels is not None:
        if not (averages := [text for text, name in specs.items() if _is_average(name)]):
            raise ValueError(
                f"labels chooses the classes of an average, and {show([*specs])} holds none. Ask "
                "for one such as macro-f1, or leave out labels."
            )
        labels = _declared(kind, labels)
        for text in averages:
            if registry.reads_scores(specs[text]):
                counts.chosen_columns = _columns(counts, labels)
            else:
                average = specs[text].average if counts.n_samples() else "macro"
                places = classes.chosen(figures.decided, average, labels, 1)
                specs[text] = specs[text]._replace(places=places)
    if per:
        return {text: float(rates.mean(_by_group(figures, x))) for text, x in specs.items()}
    return {text: float(name.evaluate(figures)) for text, name in specs.items()}


def _by_group(figures: Figures, name: MetricSpec) -> Array:
    """Return each group's figure, with NaN where it is undefined."""
    if name.metric != "average-precision":
        return np.atleast_1d(name.evaluate(figures))[1:]  # The first part is the rows in no group.
    # Average precision is 0 only by scikit-learn's convention, for a class with no true rows.
    counts, n_parts = figures.counts, figures.n_parts
    if name.label is None and name.average in (None, "macro"):
        found = [
            scores.mean_ranking(counts, ranking.average_precision, None, [column], n_parts)
            for column in scores.averaged_columns(counts)
        ]
    else:
        found = [np.asarray(name.evaluate(figures))]
    values = np.array(found).T[1:]
    return rates.mean(np.where(values > 0, values, np.nan))


def _require_groups(counts: Counts[Kind]) -> None:
    if counts.kind.slicing:
        raise ValueError(
            'per="group" needs groups, and slices have several columns. Count with a plain '
            "accumulator, or take the mean of table(name, by=COLUMN)."
        )
    if Feature.AUDIT in counts.kind.offers:
        raise ValueError(
            'An audit takes no per="group", since groups with few labels would bias the mean. '
            'Use table(name, by="group").'
        )
    if n_outside := PartFigures(counts).n_samples()[0]:
        raise ValueError(
            f'per="group" needs a group for every row, and {n_outside:,} of {counts.n_samples():,} '
            "have none. Pass each row's image or user to update(), as group=."
        )


def _is_average(name: MetricSpec) -> bool:
    """Whether it combines the figures of several classes, as a bare "roc-auc" does too."""
    return name.label is None and "macro" in METRICS[name.metric].forms


def _declared(kind: Kind, labels: list[Label]) -> list[Label]:
    """Refuse a label that can be no class, and turn the names of an `id2label` into its IDs."""
    if isinstance(kind.labels, NamedLabels):
        ids: dict[Label, Label] = dict(zip(kind.labels.names, kind.labels, strict=True))
        ids |= {label: label for label in kind.labels}
        labels = read_labels([ids.get(label, label) for label in labels]) or []
    for label in labels:
        if label == kind.non_class():
            raise ValueError(f"labels has {show(label)}, which is ignored and so is no class.")
        if kind.declared is not None and not kind.declared.holds(label):
            known = show((kind.declared_labels or [])[:20])
            raise ValueError(f"labels has {show(label)}, which is none of the classes, {known}.")
    return labels


def _columns(counts: Counts[Kind], labels: list[Label]) -> list[int] | None:
    """Return the columns of scores that stand for these labels, or None if there is no choice."""
    columns = scores.columns_of(counts)
    if not counts.width or (not scores.is_matrix(counts) and columns.keys() <= {*labels}):
        return None  # One column ranks both classes at once.
    if lacking := [label for label in labels if label not in columns]:
        raise ValueError(
            f"labels has {show(lacking[0])}, and the scores are for {show([*columns][:20])}."
        )
    return [columns[label] for label in labels]


class _GroupFigures(PartFigures):
    """Each group's averages are over those of the chosen classes that occur in it."""

    def for_average(self, places: Places) -> tuple[Totals, Axis]:
        parts, found, totals = self._pairs
        is_kept = totals.actual + totals.predicted > 0
        if isinstance(places, np.ndarray):
            is_kept &= np.isin(found, places)
        kept = np.flatnonzero(is_kept)
        return rates.by_part(totals.select(kept), parts[kept], self._sums[1], None)
