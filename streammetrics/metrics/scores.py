"""Figures of scores: how they rank, what they lose, and the labels that they predict."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array, Label, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.recorder import holding
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.inputs.vocabulary import listed
from streammetrics.kernels.bins import compacted, keys_of, scores_of
from streammetrics.kernels.losses import CALIBRATION_BINS, MAX_RANK
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kinds.estimate import N_BINS, EstimateKind
from streammetrics.kinds.labels import LabelKind
from streammetrics.kinds.score_sets import ScoreSetKind
from streammetrics.kinds.scores import BRIER_SUM, LOSS_SUM, ScoreKind
from streammetrics.metrics import ranking, totals
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.rates import divide
from streammetrics.stats.uncertainty import Measure

Scores = Counts[ScoreKind]
NO_CURVES = "With max_bins=0, no curves are kept."


def is_matrix(counts: Scores) -> bool:
    return (counts.width or 0) > 1


def is_binary_matrix(counts: Scores) -> bool:
    """Whether its columns are the two classes of one task, and not two labels of a set."""
    return counts.width == 2 and not isinstance(counts.kind, ScoreSetKind)


def column_of(counts: Scores, label: Label | None) -> int:
    positive = counts.kind.pos_label
    if not is_matrix(counts) and label in (None, positive):
        return 0
    labels = counts.classes() if is_matrix(counts) else [positive]
    label = positive if label is None and is_binary_matrix(counts) else label
    if label not in labels:
        raise ValueError(f"label must be one of {show(labels)}, not {show(label)}.")
    return labels.index(label)


def averaged_columns(counts: Scores) -> list[int]:
    """Those that averages are over: all but that of a class which is ignored."""
    ignored, width = counts.kind.ignore_index, counts.width or 1
    if ignored is None or width == 1 or isinstance(counts.kind, ScoreSetKind):
        return list(range(width))
    return [column for column, label in enumerate(counts.classes()) if label != ignored]


def _pooled(counts: Scores, column: int) -> Cells:
    """One column's bins over all groups."""
    if not counts.kind.max_bins:
        raise ValueError(NO_CURVES)
    cells = counts.cells(f"bins{column}")
    if not len(counts.groups):
        return cells
    ungrouped = cells.at(np.zeros_like(cells.coords[0]), *cells.coords[1:])
    return compacted(ungrouped, counts.kind.max_bins)


def histogram(counts: Scores, label: Label | None) -> Histogram:
    return histogram_of(counts, column_of(counts, label))


def _expected_histogram(counts: Counts[EstimateKind], columns: Sequence[int]) -> Histogram:
    if len(columns) > 1:
        raise ValueError("An estimate has bins of its own for each class, and no micro average.")
    cells, present = counts.kind.expected(counts)
    mine = cells.coords[1] == columns[0]
    rows, positives = (
        sum_by(cells.coords[2][mine], x[mine] * 1.0, N_BINS) for x in (cells.amounts, present)
    )
    used = rows.nonzero()[0][::-1]
    return Histogram(used, (rows - positives)[used], positives[used], False)


def histogram_of(counts: Counts[Any], *columns: int) -> Histogram:
    if isinstance(counts.kind, EstimateKind):
        return _expected_histogram(counts, columns)
    cells = concatenate([_pooled(counts, column) for column in columns])
    if len(columns) > 1:
        cells = compacted(cells, len(cells.rows))
    cells = cells.take(cells.amounts.sum(axis=1) > 0).take(slice(None, None, -1))
    negatives, positives = cells.amounts.astype(np.float64).T
    edges = scores_of(cells.coords[2], counts.kind.bins_hold_logits(counts))
    return Histogram(edges, negatives, positives, not cells.coords[1].any())


def ranked(
    counts: Scores, metric: Callable[[Histogram], Any], average: str | None, quiet: bool = False
) -> Any:
    """A metric of each column against the rest, or its average."""
    choice("average", average, ("macro", "weighted", "micro", None))
    columns = range(counts.width or 1) if average is None else averaged_columns(counts)
    tasks = [columns] if average == "micro" else [[column] for column in columns]
    histograms = (histogram_of(counts, *task) for task in tasks)
    found = [(metric(h), h.positives.sum(), h.negatives.sum()) for h in histograms]
    values, positives, negatives = map(np.array, zip(*found, strict=True))
    if not quiet and counts.n_samples() and not (positives * negatives).all():
        warn("A class has no rows, so scores cannot rank it.", UndefinedMetricWarning)
    if is_matrix(counts) and average == "weighted" and positives.any():
        values = np.average(values[positives > 0], axis=0, weights=positives[positives > 0])
    elif not is_matrix(counts) or average is not None:
        values = values.mean(axis=0)
    return values if np.ndim(values) else float(values)


def _sums(counts: Scores) -> tuple[Array, Array]:
    """The weight in each (calibration bin, outcome), and the table "sums"."""
    cells, sums = counts.cells("calibration"), counts.cells("sums")
    amounts = sum_by(2 * cells.coords[1] + cells.coords[2], cells.amounts, 2 * CALIBRATION_BINS)
    return amounts.reshape(-1, 2), sum_by(sums.coords[1], sums.amounts, BRIER_SUM + 1)


def log_loss(counts: Scores) -> float:
    amounts, sums = _sums(counts)
    return float(divide(sums[LOSS_SUM], amounts.sum(), np.nan))


def brier_score(counts: Scores) -> float:
    amounts, sums = _sums(counts)
    score = float(divide(sums[BRIER_SUM], amounts.sum(), np.nan))
    return score / 2 if is_binary_matrix(counts) else score


def top_k_accuracy(counts: Scores, k: int) -> float:
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_RANK:
        raise ValueError(f"k must be a whole number from 1 to {MAX_RANK}, not {show(k)}.")
    if isinstance(counts.kind, ScoreSetKind):
        raise ValueError("Top-k accuracy needs one true class per row, not multilabel=True.")
    if not is_matrix(counts):
        accuracy = totals.accuracy(decisions(counts))
        return accuracy if k == 1 or math.isnan(accuracy) else 1.0
    cells = counts.cells("ranks")
    return float(divide(cells.amounts[cells.coords[1] < k].sum(), cells.amounts.sum(), np.nan))


def calibration(counts: Scores, n_bins: int) -> tuple[Array, Array, Array]:
    allowed = [n for n in range(1, CALIBRATION_BINS + 1) if CALIBRATION_BINS % n == 0]
    if not isinstance(n_bins, int | np.integer) or n_bins not in allowed:
        raise ValueError(f"n_bins must be one of {allowed}, not {show(n_bins)}.")
    amounts, sums = _sums(counts)
    return ranking.calibration(amounts, sums[:CALIBRATION_BINS], n_bins)


def calibration_error(counts: Scores, n_bins: int = 10) -> float:
    observed, predicted, weight = calibration(counts, n_bins)
    return float(divide((weight * np.abs(observed - predicted)).sum(), weight.sum(), np.nan))


def best_threshold(
    counts: Scores, measure: Measure, bounds: list[tuple[Measure, float]], label: Label | None
) -> float:
    """Of equally good thresholds, the highest."""
    if not len((found := histogram(counts, label)).edges):
        return math.nan
    confusions, allowed = found.confusions(), np.ones(len(found.edges), bool)
    for other, least in bounds:
        allowed &= other(confusions) >= least
    values = np.nan_to_num(measure(confusions), nan=-np.inf)[allowed]
    return float(found.edges[allowed][values.argmax()]) if allowed.any() else math.nan


def checked_threshold(threshold: Any, logits: bool) -> float:
    if not isinstance(threshold, int | float | np.number) or not (
        math.isfinite(threshold) and (logits or 0 <= threshold <= 1)
    ):
        raise ValueError(f"{show(threshold)} is no threshold for these scores.")
    return float(threshold)


def warn_of_logits(threshold: float) -> None:
    warn(
        f"The threshold {threshold} applies to the logits as they are. That probability is the "
        f"logit {math.log(threshold / (1 - threshold)):.4g}."
    )


def at_threshold(
    counts: Scores, threshold: float, label: Label | None
) -> tuple[Counts[LabelKind], float]:
    """The counts of predicting positive from a threshold on, and the threshold that was used."""
    column, logits = column_of(counts, label), counts.kind.bins_hold_logits(counts)
    threshold = checked_threshold(threshold, logits)
    _, shifts, keys = _pooled(counts, column).coords
    edges = scores_of(keys, logits)
    if logits and 0 < threshold < 1 and threshold not in edges:
        warn_of_logits(threshold)
    cut = keys_of(np.array([_as_scores_hold(float(threshold), edges)]), logits)
    shift = int(shifts.max(initial=0))
    if shift and (edge := cut >> shift << shift) in keys:
        cut, threshold = edge, scores_of(edge, logits)[0]

    def decided(layer: Scores) -> Cells:
        cells = layer.cells(f"bins{column}")
        groups, above = cells.coords[0], (cells.coords[2] >= cut).astype(np.int32)
        sides = [
            Cells(
                (groups, np.full(len(groups), side), above),
                cells.rows[:, side],
                None if cells.weights is None else cells.weights[:, side],
            ).take(cells.rows[:, side] > 0)
            for side in (0, 1)
        ]
        return concatenate(sides)

    names = [False, True] if is_matrix(counts) else side_labels(counts)
    return _as_labels(counts, names, decided, False, layers.ALL), float(threshold)


def _as_scores_hold(threshold: float, scores: Array) -> float:
    """The threshold in the precision of the scores, so that float32's 0.7 reaches 0.7.

    Only their values are kept. They show a narrow type if it holds them all, and if one of them is
    the threshold with that type's error: a number with more digits than anyone writes.
    """
    with np.errstate(over="ignore"):
        for narrow in (np.float16, np.float32):
            rounded = float(narrow(threshold))
            if (
                len(repr(rounded)) > 12
                and rounded in scores
                and (scores.astype(narrow) == scores).all()
            ):
                return min(rounded, threshold)
    return threshold


def side_labels(counts: Scores) -> list[Any]:
    """The negative and the positive label, in the types of the data."""
    named = counts.kind.pos_label
    positive = next((label for label in counts.classes() if label == named), named)
    unseen = f"not {positive}" if isinstance(positive, str) else type(positive)(not positive)
    return [(counts.kind.negatives(counts) or [unseen])[0], positive]


def _as_labels(
    counts: Scores,
    names: list[Any],
    decided: Callable[[Scores], Cells],
    declared: bool,
    wanted: Sequence[str],
) -> Counts[LabelKind]:
    """The cells that `decided` makes of each `wanted` layer, whose codes are places in `names`.

    With `declared`, they keep the scores' declared labels and ignored class.
    """
    ignored = counts.kind.ignore_index if declared and is_matrix(counts) else None
    options = counts.kind.labels if declared else None, counts.kind.missing, ignored
    kind = LabelKind(*options, slicing=counts.kind.slicing)
    tables = counts.in_layers(
        lambda x: {"counts": decided(x), "skipped": x.cells("skipped")}, wanted
    )
    labels, groups = listed("labels", names), counts.groups.contents("groups")
    return holding(kind, [Export(labels, groups, None, tables, kind.label_axes).trimmed()]).counts


def decisions(counts: Scores, wanted: Sequence[str] = ("",)) -> Counts[Any]:
    """The counts of predicting the likeliest class, or what reaches the threshold, by layer."""
    if isinstance(counts.kind, ScoreSetKind):
        sets, slicing = counts.kind.of_decisions, counts.kind.slicing
        sets = dataclasses.replace(sets, slicing=slicing) if slicing else sets
        names = *sets.tables, "skipped"
        tables = counts.in_layers(lambda layer: {n: layer.cells(n) for n in names}, wanted)
        labels, keys = counts.labels.contents("labels"), counts.groups.contents("groups")
        return holding(sets, [Export(labels, keys, counts.width, tables, sets.label_axes)]).counts

    def decided(layer: Scores) -> Cells:
        groups, true, above = (cells := layer.cells("counts")).coords
        if is_matrix(counts):
            return cells
        is_positive = true == counts.labels.find([counts.kind.pos_label])[0]
        return cells.at(groups, is_positive.astype(np.int32), above)

    classes = counts.classes() if is_matrix(counts) else side_labels(counts)
    return _as_labels(counts, classes, decided, True, wanted)
