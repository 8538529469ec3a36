"""Kernels for what scores add up exactly: log loss, Brier score, calibration and ranks."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.argmax import argmax
from streammetrics.kernels.jit import inline, kernel, summing_kernel, tiered_kernel

CALIBRATION_BINS = 60  # so that 2 to 6, 10, 12, 15, 20 and 30 bins can be made from them
MAX_RANK = 100
ROWS, WEIGHT, PROBABILITY, LOSS, BRIER, _PRODUCT = range(6)
_EDGES = np.arange(CALIBRATION_BINS + 1) / CALIBRATION_BINS
_EPSILON = np.finfo(np.float64).eps
_BLOCK = 1 << 14  # scores
_SATURATED = 12  # a logit up to which the loss of its probability is right to 1e-10
_NEARLY_NONE = 2.0**-20
_UNDERFLOW = 700  # a gap between logits beyond which `exp` soon gives 0
_SMALLEST, _TINIEST = math.exp(-_UNDERFLOW), math.ulp(0)


@inline
def _bin(probability: float) -> int:
    """Bins hold their upper edge, as scikit-learn's do."""
    place = int(probability * CALIBRATION_BINS)
    return max(place - (probability <= _EDGES[np.uint8(place)]), 0)


@inline
def _clipped(probability: float) -> float:
    return min(max(probability, _EPSILON), 1 - _EPSILON)


@tiered_kernel
def _cells(probabilities: Array, positive: Array, cells: Array) -> None:
    for row in range(len(cells)):
        cells[row] = 2 * _bin(np.float64(probabilities[row])) + positive[row]


def calibration_cells(probabilities: Array, positive: Array) -> Array:
    """Twice the calibration bin of each row, plus one if it is positive."""
    cells = np.empty(len(positive), np.uint8)
    _cells(frozen(probabilities), frozen(positive), cells)
    return cells


@tiered_kernel
def _sum_binary(
    codes: Array, probabilities: Array, positive: Array, weights: Array | None, sums: Array
) -> None:
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        probability, truth = np.float64(probabilities[row]), np.float64(positive[row])
        likelihood = _clipped(abs(1 - truth - probability))
        weight = 1.0 if weights is None else weights[row]
        sums[code, ROWS] += 1
        sums[code, PROBABILITY] += weight * probability
        sums[code, BRIER] += weight * (truth - probability) ** 2
        if weights is not None:
            sums[code, WEIGHT] += weight
            sums[code, LOSS] -= weight * math.log(likelihood)
            continue
        sums[code, _PRODUCT] *= likelihood  # one logarithm serves hundreds of rows
        if sums[code, _PRODUCT] < 1e-280:
            sums[code, LOSS] -= math.log(sums[code, _PRODUCT])
            sums[code, _PRODUCT] = 1


def sum_binary(
    codes: Array, size: int, probabilities: Array, positive: Array, weights: Array | None
) -> Array:
    """Per code: ROWS, WEIGHT if any, and the weighted sums of PROBABILITY, LOSS and BRIER."""
    sums = np.zeros((size, 6))
    sums[:, _PRODUCT] = 1
    amounts = None if weights is None else frozen(weights)
    truth = frozen(positive).view(np.uint8)  # a boolean would become a float by way of a branch
    _sum_binary(frozen(codes), frozen(probabilities), truth, amounts, sums)
    sums[:, LOSS] -= np.log(sums[:, _PRODUCT])
    return sums


@inline
def _fill_softmax(logits: Array, row: int, top: float, probabilities: Array) -> float:
    """Fill one row, and return what its exponentials were divided by."""
    total = 0.0
    for column in range(logits.shape[1]):
        probabilities[row, column] = math.exp(logits[row, column] - top)
        total += probabilities[row, column]
    for column in range(logits.shape[1]):
        probabilities[row, column] /= total
    return total


@kernel
def _softmax(logits: Array, probabilities: Array) -> None:
    # A kernel, since NumPy's order of summation, and so the last bit, depends on the layout.
    for row in range(len(logits)):
        _fill_softmax(logits, row, np.float64(logits[row].max()), probabilities)


def softmax(logits: Array) -> Array:
    probabilities = np.empty(logits.shape)
    _softmax(frozen(logits), probabilities)
    return probabilities


@kernel
def _ranking_softmax(logits: Array, shares: Array) -> None:
    for row in range(len(logits)):
        highest = lowest = np.float64(logits[row, 0])
        for column in range(1, logits.shape[1]):
            highest, lowest = max(highest, logits[row, column]), min(lowest, logits[row, column])
        total = _fill_softmax(logits, row, highest, shares)
        if total > 1 + 2 * _NEARLY_NONE and highest - lowest <= _UNDERFLOW:
            continue
        top = np.argmax(logits[row])
        rest = second = 0.0
        for column in range(logits.shape[1]):
            gap = highest - logits[row, column]
            if gap > _UNDERFLOW:  # any value that falls with the gap will do to rank it
                shares[row, column] = _SMALLEST * _UNDERFLOW / gap
            if column != top:
                rest += shares[row, column]
                second = max(second, shares[row, column])
        if rest < _NEARLY_NONE:
            shares[row, top] = -max(second if second < _SMALLEST else rest, _TINIEST)


def ranking_softmax(logits: Array) -> Array:
    """Return probabilities for `Bins`, in a form in which sure predictions do not tie.

    A probability of nearly 1 has lost the digits that rank it, so minus its distance from 1 stands
    in its place.
    """
    shares = np.empty(logits.shape)
    _ranking_softmax(frozen(logits), shares)
    return shares


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits.astype(np.float64))))


def beyond_sigmoid(logits: Array, positive: Array) -> tuple[Array, Array]:
    """The rows so surely wrong that their probability has lost digits, and the loss left out."""
    (rows,) = (np.abs(logits) > _SATURATED).nonzero()
    rows = rows[(logits[rows] < 0) == positive[rows]]
    likelihood = np.abs(1 - positive[rows] - sigmoid(logits[rows])).clip(_EPSILON)
    return rows, np.logaddexp(0, np.abs(logits[rows], dtype=np.float64)) + np.log(likelihood)


class RowLosses(NamedTuple):
    """One value for each row of a matrix of scores."""

    winner: Array
    rank: Array  # of the true class, from 0, and at most MAX_RANK
    bin: Array  # of the winner's probability
    confidence: Array
    loss: Array
    brier: Array
    is_unfit: Array  # whether its probabilities do not add up to 1, or its logits do


@kernel
def _lowered(logits: Array, winners: Array, lowered: Array) -> None:
    for row in range(len(logits)):
        top = np.float64(logits[row, winners[row]])
        for column in range(logits.shape[1]):
            lowered[row, column] = logits[row, column] - top


@inline
def _are_probabilities(scores: Array, row: int, winner: int, tolerance: float) -> bool:
    """Zeros and a single 1 do not count, since they may be meant as logits."""
    if not 0 < scores[row, winner] < 1:
        return False
    total = 0.0
    for column in range(scores.shape[1]):
        if scores[row, column] < 0:
            return False
        total += scores[row, column]
    return abs(total - 1) <= tolerance


@summing_kernel
def _row_losses(scores: Array, odds: Array, logits: bool, true: Array, losses: RowLosses) -> None:
    """`odds` are the probabilities or, if the scores are `logits`, any multiple of them."""
    # There is room for probabilities that were rounded to two decimals.
    tolerance = min(0.005 + 0.01 * math.sqrt(scores.shape[1]), 0.1)
    for row in range(len(true)):
        truth, winner = np.uint64(true[row]), losses.winner[row]
        own, rank, total, squares = scores[row, truth], 0, 0.0, 0.0
        for column in range(np.uint64(scores.shape[1])):
            score, chance = scores[row, column], np.float64(odds[row, column])
            # Of equal scores scikit-learn ranks the later column first.
            rank += (score > own) | (score == own) & (column > truth)
            total += chance
            squares += chance * chance * (column != truth)
        if logits:
            losses.is_unfit[row] = _are_probabilities(scores, row, winner, tolerance)
        else:
            losses.is_unfit[row], total = abs(total - 1) > tolerance, 1.0
        likelihood, confidence = odds[row, truth] / total, odds[row, winner] / total
        losses.rank[row], losses.bin[row] = min(rank, MAX_RANK), _bin(confidence)
        losses.confidence[row] = confidence
        losses.brier[row] = squares / total**2 + (1 - likelihood) ** 2
        losses.loss[row] = -math.log(_clipped(likelihood))
        if logits and likelihood <= _EPSILON:  # which has lost digits, unlike the logits
            losses.loss[row] = np.float64(scores[row, winner]) - own + math.log(total)


def row_losses(scores: Array, true: Array, logits: bool) -> RowLosses:
    """Of probabilities or of logits, whose softmax is taken a few rows at a time."""
    winners = argmax(scores).astype(np.int32)  # first, since NumPy would copy a read-only array
    scores, true = frozen(scores), frozen(true)
    whole, real = np.empty((2, len(true)), np.int32), np.empty((3, len(true)))
    is_unfit = np.empty(len(true), bool)
    losses = RowLosses(winners, whole[0], whole[1], real[0], real[1], real[2], is_unfit)
    if not logits:
        _row_losses(scores, scores, False, true, losses)
        return losses
    step = max(1, _BLOCK // scores.shape[1])
    scratch = np.empty((min(step, len(true)), scores.shape[1]))
    for start in range(0, len(true), step):
        rows = slice(start, start + step)
        part, odds = RowLosses(*(column[rows] for column in losses)), scratch[: len(true[rows])]
        _lowered(scores[rows], part.winner, odds)
        _row_losses(scores[rows], np.exp(odds, out=odds), True, true[rows], part)
    return losses
