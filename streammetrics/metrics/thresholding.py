"""Thresholds on scores: the best one for a metric, and the labels that a given one predicts."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show, warn
from streammetrics.kernels.bins import keys_of, scores_of
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.scores import (
    Scores,
    cells_of,
    column_of,
    histogram,
    is_matrix,
    side_labels,
)


class MatrixMetric(Protocol):
    """A metric of a confusion matrix, with its options."""

    def __call__(self, confusion: Confusion) -> Array: ...


def best_threshold(
    counts: Scores,
    measure: MatrixMetric,
    bounds: Sequence[tuple[MatrixMetric, float]],
    label: Label | None,
) -> float:
    """Of equally good thresholds, the highest."""
    if not len((found := histogram(counts, label)).edges):
        return math.nan
    confusions, allowed = found.confusions(), found.can_cut()
    for other, least in bounds:
        allowed &= other(confusions) >= least
    values = np.nan_to_num(measure(confusions), nan=-np.inf)[allowed]
    return float(found.edges[allowed][values.argmax()]) if allowed.any() else math.nan


def checked_threshold(threshold: object, logits: bool) -> float:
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
) -> tuple[Counts[Kind], float]:
    """The counts of predicting positive from a threshold on, and the threshold that was used."""
    column, logits = column_of(counts, label), counts.kind.bins_hold_logits(counts)
    threshold = checked_threshold(threshold, logits)
    _, shifts, keys = cells_of(counts, column).coords
    edges = scores_of(keys, logits)
    if logits and 0 < threshold < 1 and threshold not in edges:
        warn_of_logits(threshold)
    cut = keys_of(np.array([_as_scores_hold(threshold, edges, counts.has_bfloat16)]), logits)
    shift = int(shifts.max(initial=0))
    if shift and (edge := cut >> shift << shift) in keys:
        cut, threshold = edge, scores_of(edge, logits)[0]
    cut = np.minimum(cut, keys[edges >= threshold].min(initial=cut[0]))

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
    return counts.kind.as_labels(counts, names, decided, False, layers.ALL), float(threshold)


def bfloat16(number: float) -> float:
    """Round to 8 significant bits, since NumPy has no such type."""
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 256), exponent - 8) if exponent < 128 else number


def _as_scores_hold(threshold: float, scores: Array, has_bfloat16: bool) -> float:
    """The threshold in the precision of the scores, so that float32's 0.7 reaches 0.7.

    Only their values are kept. They show a narrow type if it holds them all, and if one of them is
    the threshold with that type's error: a number with more digits than anyone writes. A
    bfloat16 has too few digits for that, so the counts say whether they met any.
    """
    if has_bfloat16 and not (np.frexp(scores)[0] * 256 % 1).any():
        return min(bfloat16(threshold), threshold)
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
