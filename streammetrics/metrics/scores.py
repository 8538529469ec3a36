"""Figures of scores: how they rank, what they lose, and the labels that they predict."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streammetrics.advice import MULTILABEL, option
from streammetrics.arrays import Array, Figure, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.kernels.bins import compacted, scores_of
from streammetrics.kernels.losses import CALIBRATION_BINS, MAX_RANK
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kernels.threads import shares, spread
from streammetrics.metrics import ranking
from streammetrics.metrics.axes import DENSE, Dense, Runs, over
from streammetrics.metrics.ranking import Histogram, Histograms
from streammetrics.metrics.rates import divide

Scores = Counts[Any]  # of a kind that keeps scores
# The slots of the table "sums" that follow those of the calibration bins.
LOSS_SUM, BRIER_SUM = CALIBRATION_BINS, CALIBRATION_BINS + 1
NO_CURVES = "With max_bins=0, no curves are kept."
_BLOCK = 1 << 16  # bins


def is_matrix(counts: Scores) -> bool:
    return (counts.width or 0) > 1


def is_binary_matrix(counts: Scores) -> bool:
    """Whether its columns are the two classes of one task, and not two labels of a set."""
    return counts.width == 2 and Feature.SETS not in counts.kind.offers


def calibrates_winner(counts: Scores) -> bool:
    """Whether calibration is that of the predicted class, and not that of the positive one."""
    return is_matrix(counts) or bool(counts.kind.has_predicted_labels)


def column_of(counts: Scores, label: Label | None) -> int:
    positive = counts.kind.pos_label
    if not is_matrix(counts) and label in (None, positive):
        return 0
    labels = counts.classes() if is_matrix(counts) else [positive]
    label = positive if label is None and is_binary_matrix(counts) else label
    if label is None or label not in labels:
        raise ValueError(f"label must be one of {show(labels)}, not {show(label)}.")
    return labels.index(label)


def columns_of(counts: Scores) -> dict[Label, int]:
    """The column of each class that has one."""
    labels = counts.classes() if is_matrix(counts) else [counts.kind.pos_label]
    return {label: column for column, label in enumerate(labels)}


def averaged_columns(counts: Scores) -> list[int]:
    """Those that averages are over: that of `pos_label`, or all but that of an ignored class."""
    if counts.chosen_columns is not None:
        return counts.chosen_columns
    is_named = is_binary_matrix(counts) and counts.kind.has_pos_label
    if is_named and counts.kind.pos_label in counts.classes():
        return [column_of(counts, None)]
    ignored, width = counts.kind.ignore_index, counts.width or 1
    if ignored is None or width == 1 or Feature.SETS in counts.kind.offers:
        return list(range(width))
    return [column for column, label in enumerate(counts.classes()) if label != ignored]


def cells_of(counts: Scores, column: int, by_group: bool = False) -> Cells:
    """One column's bins, in each group or over all of them."""
    if not counts.kind.max_bins:
        raise ValueError(NO_CURVES)
    cells = counts.cells(f"bins{column}")
    if counts.kind.why_lacking(counts, True):
        return cells.take(slice(0))
    if by_group or not len(counts.groups):
        return cells
    ungrouped = cells.at(np.zeros_like(cells.coords[0]), *cells.coords[1:])
    return compacted(ungrouped, counts.kind.max_bins)


def _pooled_cells(counts: Scores, columns: Sequence[int], by_group: bool) -> Cells:
    cells = concatenate([cells_of(counts, column, by_group) for column in columns])
    return compacted(cells, len(cells.rows)) if len(columns) > 1 else cells


def _histograms(counts: Scores, cells: Cells, needs_edges: bool = True) -> Histograms:
    """Return the bins that have some weight. Unless edges are needed, keys stand in for those."""
    if cells.weights is not None:
        cells = cells.take(cells.weights[:, 0] + cells.weights[:, 1] > 0)
    cells = cells.take(slice(None, None, -1))
    negatives, positives = (side.astype(np.float64) for side in cells.amounts.T)
    parts, shifts, keys = cells.coords
    edges = scores_of(keys, counts.kind.bins_hold_logits(counts)) if needs_edges else keys
    return Histograms(parts, Histogram(edges, negatives, positives, not shifts[::-1].any()))


def _expected_bins(counts: Scores, columns: Sequence[int], by_group: bool) -> Histograms:
    if len(columns) > 1:
        raise ValueError("An estimate has bins of its own for each class, and no micro average.")
    expected: Histograms = counts.kind.bins(counts, columns[0], by_group)
    return expected


def by_part(
    counts: Scores,
    columns: Sequence[int],
    n_parts: int,
    figure: Callable[[Histogram, Runs], Array],
    needs_edges: bool = True,
) -> tuple[Array, Array]:
    """Return a figure of these columns' pooled bins in each part, and the weight of its positives.

    `figure` is given a block of whole parts at a time, so that its arrays stay in the cache.
    """
    values, positives = np.full(n_parts, np.nan), np.zeros(n_parts)

    def fill(parts: Array, bins: Histogram) -> None:
        if len(parts):
            mine = parts[(runs := Runs.of(parts)).bounds[:-1]]
            values[mine], positives[mine] = figure(bins, runs), runs.sum(bins.positives)

    if Feature.ESTIMATES in counts.kind.offers:
        fill(*_expected_bins(counts, columns, by_group=True))
        return values, positives
    groups = (cells := _pooled_cells(counts, columns, by_group=True)).coords[0]
    cuts = [*np.unique(groups.searchsorted(groups[::_BLOCK])).tolist(), len(groups)]

    def fill_blocks(blocks: range) -> None:
        for block in blocks:
            fill(*_histograms(counts, cells.take(slice(*cuts[block : block + 2])), needs_edges))

    spread(fill_blocks, shares(len(cuts) - 1, 2))
    return values, positives


def histogram(counts: Scores, label: Label | None) -> Histogram:
    return histogram_of(counts, column_of(counts, label))


def histogram_of(counts: Scores, *columns: int) -> Histogram:
    if Feature.ESTIMATES in counts.kind.offers:
        return _expected_bins(counts, columns, by_group=False).histogram
    return _histograms(counts, _pooled_cells(counts, columns, by_group=False)).histogram


def mean_of_columns(values: Array, positives: Array, average: str | None) -> Array:
    """Average over the first axis. With no positives at all, the weighted mean is the plain one."""
    plain: Array = values.mean(axis=0)
    if average != "weighted" or len(values) == 1:
        return plain
    mass = positives.sum(axis=0)
    weighted = np.where(positives > 0, values * positives, 0).sum(axis=0)
    return np.where(mass > 0, divide(weighted, mass, 0), plain)


def mean_ranking(
    counts: Scores,
    formula: ranking.Formula,
    average: str | None,
    columns: Sequence[int],
    n_parts: int | None = None,
) -> Array:
    """The average over these columns of a metric of each against the rest, perhaps by part."""

    def figure(bins: Histogram, axis: Dense | Runs) -> Array:
        return formula(bins.negatives, bins.positives, axis)

    found = []
    for task in [columns] if average == "micro" else [[column] for column in columns]:
        if n_parts is None:
            bins = histogram_of(counts, *task)
            found.append((figure(bins, DENSE), DENSE.sum(bins.positives)))
        else:
            found.append(by_part(counts, task, n_parts, figure, needs_edges=False))
    values, weights = map(np.array, zip(*found, strict=True))
    return mean_of_columns(values, weights, average)


def ranked(
    counts: Scores,
    metric: Callable[[Histogram], float | tuple[float, ...]],
    average: str | None,
    quiet: bool = False,
) -> Figure:
    """Any figures of each column's histogram, or their average, with scikit-learn's options."""
    choice("average", average, ("macro", "weighted", "micro", None))
    columns = range(counts.width or 1) if average is None else averaged_columns(counts)
    tasks = [columns] if average == "micro" else [[column] for column in columns]
    histograms = (histogram_of(counts, *task) for task in tasks)
    found = [(metric(h), h.positives.sum(), h.negatives.sum()) for h in histograms]
    values, positives, negatives = map(np.array, zip(*found, strict=True))
    if not quiet and counts.n_samples() and not (positives * negatives).all():
        warn("A class has no rows, so scores cannot rank it.", UndefinedMetricWarning)
    if not is_matrix(counts) or average is not None:
        values = mean_of_columns(values, positives.reshape(-1, *[1] * (values.ndim - 1)), average)
    return values if np.ndim(values) else float(values)


def _are_no_logits(counts: Scores) -> bool:
    """Whether most rows are probabilities. A few rows of logits may look like those by chance."""
    n_unfit = counts.n_rows("unfit") if counts.kind.logits else 0
    return n_unfit >= 4 and 2 * n_unfit > counts.n_samples()


def _unfit(counts: Scores, n_parts: int | None) -> Array:
    """Return whether the probabilities, perhaps of each part, are no distributions over classes."""
    if "unfit" not in counts.tables or counts.kind.logits:
        return np.array("unfit" in counts.tables and _are_no_logits(counts))
    cells = counts.cells("unfit")
    return np.asarray(over(cells.coords[0], n_parts).sum(cells.amounts) > 0)


def require_fit(counts: Scores, needs_sums: bool) -> None:
    """Refuse a figure of scores that are not what it takes them for. Reports give NaN instead."""
    if _are_no_logits(counts):
        raise ValueError(
            "These scores are probabilities, as each row adds up to 1, and a second softmax gives "
            f"wrong figures. Count them without {option('logits', True)}."
        )
    if needs_sums and _unfit(counts, None):
        raise ValueError(
            "Log loss and calibration need probabilities that add up to 1, and those of "
            f"{counts.n_rows('unfit'):,} rows do not. Give a column for every class and divide "
            f"each row by its sum or, if the labels are independent, pass {MULTILABEL}."
        )


def require_classes(counts: Scores, needs_positive: bool) -> None:
    """Refuse a loss or a curve of confidences, unless their classes allow it."""
    if reason := counts.kind.why_lacking(counts, needs_positive):
        raise ValueError(reason)


def _summed(cells: Cells, codes: Array, n_codes: int, n_parts: int | None) -> Array:
    """The amount under each code, along the last axis."""
    if n_parts is None:
        return sum_by(codes, cells.amounts, n_codes)
    codes = cells.coords[0].astype(np.int64) * n_codes + codes
    return sum_by(codes, cells.amounts, n_parts * n_codes).reshape(n_parts, n_codes)


def _per_row(counts: Scores, total: Array, n_parts: int | None, needs_sums: bool = True) -> Array:
    """Divide a sum over all scores by their weight."""
    cells = counts.cells("calibration")
    mean = divide(total, over(cells.coords[0], n_parts).sum(cells.amounts), np.nan)
    if needs_sums or counts.kind.logits:
        mean = np.where(_unfit(counts, n_parts), np.nan, mean)
    return mean


def _mean_loss(counts: Scores, slot: int, n_parts: int | None) -> Array:
    sums = (cells := counts.cells("sums")).take(cells.coords[1] == slot)
    total = over(sums.coords[0], n_parts).sum(sums.amounts)
    total = total * np.nan if counts.kind.why_lacking(counts, False) else total
    return _per_row(counts, total, n_parts, needs_sums=slot == LOSS_SUM)


def log_loss(counts: Scores, n_parts: int | None = None) -> Array:
    return _mean_loss(counts, LOSS_SUM, n_parts)


def brier_score(counts: Scores, n_parts: int | None = None) -> Array:
    return _mean_loss(counts, BRIER_SUM, n_parts) / (2 if is_binary_matrix(counts) else 1)


def top_k_accuracy(counts: Scores, k: int, n_parts: int | None = None) -> Array:
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_RANK:
        raise ValueError(f"k must be a whole number from 1 to {MAX_RANK}, not {show(k)}.")
    if Feature.SETS in counts.kind.offers:
        raise ValueError("Top-k accuracy needs one true class per row, not multilabel=True.")
    if is_matrix(counts):
        is_right = (cells := counts.cells("ranks")).coords[1] < k
    else:  # of two classes, the true one is always among the first two
        cells, is_right = (decided := decisions(counts)).kind.correct(decided)
        is_right = is_right | (k > 1)
    axis = over(cells.coords[0], n_parts)
    return divide(axis.sum(cells.amounts * is_right), axis.sum(cells.amounts), np.nan)


def _calibration_bins(
    counts: Scores, n_bins: int, n_parts: int | None
) -> tuple[Array, Array, Array]:
    """Each bin's weight, the weight of its positives, and the sum of its probabilities."""
    allowed = [n for n in range(1, CALIBRATION_BINS + 1) if CALIBRATION_BINS % n == 0]
    if not isinstance(n_bins, int | np.integer) or n_bins not in allowed:
        raise ValueError(f"n_bins must be one of {allowed}, not {show(n_bins)}.")
    cells, sums = counts.cells("calibration"), counts.cells("sums")
    tables = cells, cells.take(cells.coords[2] == 1), sums.take(sums.coords[1] < CALIBRATION_BINS)
    step = CALIBRATION_BINS // n_bins
    weight, positives, scores = (_summed(x, x.coords[1] // step, n_bins, n_parts) for x in tables)
    return weight, positives, scores


def calibration(counts: Scores, n_bins: int) -> tuple[Array, Array, Array]:
    """The observed share, the mean probability and the weight of each occupied bin."""
    weight, positives, scores = _calibration_bins(counts, n_bins, None)
    used = (weight > 0) & ~_unfit(counts, None)
    return positives[used] / weight[used], scores[used] / weight[used], weight[used]


def calibration_error(counts: Scores, n_bins: int = 10, n_parts: int | None = None) -> Array:
    _, positives, scores = _calibration_bins(counts, n_bins, n_parts)
    return _per_row(counts, np.abs(positives - scores).sum(axis=-1), n_parts)


def side_labels(counts: Scores) -> list[Label]:
    """The negative and the positive label, in the types of the data."""
    named = counts.kind.pos_label
    positive = next((label for label in counts.classes() if label == named), named)
    unseen = f"not {positive}" if isinstance(positive, str) else type(positive)(not positive)
    return [(counts.kind.negatives(counts) or [unseen])[0], positive]


def decisions(counts: Scores, wanted: Sequence[str] = ("",)) -> Counts[Kind]:
    found: Counts[Kind] = counts.kind.decisions(counts, wanted)
    return found
