"""Kernels for what scores add up exactly: log loss, Brier score, calibration and ranks."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.counting.jit import inline, kernel

CALIBRATION_BINS = 60  # so that 2 to 6, 10, 12, 15, 20 and 30 bins can be made from them
MAX_RANK = 100
ROWS, WEIGHT, PROBABILITY, LOSS, BRIER, _PRODUCT = range(6)
_EDGES = np.arange(CALIBRATION_BINS + 1) / CALIBRATION_BINS
_EPSILON = np.finfo(np.float64).eps
_SATURATED = 12  # a logit up to which the loss of its probability is right to 1e-10


@inline
def _bin(probability: float) -> int:
    """Bins hold their upper edge, as scikit-learn's do."""
    place = int(probability * CALIBRATION_BINS)
    return max(place - (probability <= _EDGES[np.uint8(place)]), 0)


@inline
def _clipped(probability: float) -> float:
    return min(max(probability, _EPSILON), 1 - _EPSILON)


@kernel
def _cells(probabilities: Array, positive: Array, cells: Array) -> None:
    for row in range(len(cells)):
        cells[row] = 2 * _bin(np.float64(probabilities[row])) + positive[row]


def calibration_cells(probabilities: Array, positive: Array) -> Array:
    """Twice the calibration bin of each row, plus one if it is positive."""
    cells = np.empty(len(positive), np.uint8)
    _cells(frozen(probabilities), frozen(positive), cells)
    return cells


@kernel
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


@kernel
def _softmax(logits: Array, probabilities: Array) -> None:
    # A kernel, since NumPy's order of summation, and so the last bit, depends on the layout.
    for row in range(len(logits)):
        top, total = np.float64(logits[row].max()), 0.0
        for column in range(logits.shape[1]):
            probabilities[row, column] = math.exp(logits[row, column] - top)
            total += probabilities[row, column]
        for column in range(logits.shape[1]):
            probabilities[row, column] /= total


def softmax(logits: Array) -> Array:
    probabilities = np.empty(logits.shape)
    _softmax(frozen(logits), probabilities)
    return probabilities


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits.astype(np.float64))))


def beyond_sigmoid(logits: Array, positive: Array) -> tuple[Array, Array]:
    """The rows so surely wrong that their probability has lost digits, and the loss left out."""
    (rows,) = (np.abs(logits) > _SATURATED).nonzero()
    rows = rows[(logits[rows] < 0) == positive[rows]]
    likelihood = np.abs(1 - positive[rows] - sigmoid(logits[rows])).clip(_EPSILON)
    return rows, np.logaddexp(0, np.abs(logits[rows], dtype=np.float64)) + np.log(likelihood)


class Judged(NamedTuple):
    """One value for each row of a matrix of probabilities."""

    winner: Array
    rank: Array  # of the true class, from 0, and at most MAX_RANK
    bin: Array  # of the winner's probability
    confidence: Array
    loss: Array
    brier: Array


@kernel
def _judge(probabilities: Array, ranked: Array, true: Array, whole: Array, real: Array) -> None:
    for row in range(len(true)):
        chances, scores, truth = probabilities[row], ranked[row], true[row]
        winner, rank, squares = 0, 0, 0.0
        for column in range(len(scores)):
            winner = column if scores[column] > scores[winner] else winner
            # Of equal scores scikit-learn ranks the later column first.
            rank += (scores[column] > scores[truth]) | (scores[column] == scores[truth]) & (
                column > truth
            )
            squares += (np.float64(chances[column]) - (column == truth)) ** 2
        confidence = np.float64(chances[winner])
        whole[0, row], whole[1, row], whole[2, row] = winner, min(rank, MAX_RANK), _bin(confidence)
        real[0, row], real[2, row] = confidence, squares
        real[1, row] = -math.log(_clipped(np.float64(chances[truth])))


def judge(probabilities: Array, true: Array, logits: Array | None) -> Judged:
    """Where there are logits, they rank the classes and give the losses that softmax rounds."""
    whole, real = np.empty((3, len(true)), np.int32), np.empty((3, len(true)))
    ranked = frozen(probabilities if logits is None else logits)
    _judge(frozen(probabilities), ranked, frozen(true), whole, real)
    judged = Judged(*whole, *real)
    if logits is not None:
        (rows,) = (judged.loss >= -math.log(_EPSILON)).nonzero()
        top, own = (
            logits[rows, column[rows]].astype(np.float64) for column in (judged.winner, true)
        )
        judged.loss[rows] = top - own - np.log(judged.confidence[rows])
    return judged
