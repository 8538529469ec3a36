"""Confidence intervals and tests, from counts alone."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import show
from streammetrics.metrics.rates import divide
from streammetrics.public import public

T = TypeVar("T")

USUAL_CONFIDENCE = 0.95
MAX_CELLS = 200_000
_BLOCK_VALUES = 1 << 20
_EXACT_UP_TO = 10_000  # disagreements
_TAIL_TERMS = 256


@public
class Interval(NamedTuple, Generic[T]):
    """An estimate and its bounds: floats, or arrays in label order."""

    estimate: T
    low: T
    high: T


def tail(confidence: float) -> float:
    """The probability outside each bound."""
    if not isinstance(confidence, float | int) or not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, as in 0.95, not {show(confidence)}.")
    return (1 - confidence) / 2


def wilson(successes: Array, trials: Array, confidence: float) -> tuple[Array, Array]:
    """Bounds on a proportion. With no trials they are 0 and 1."""
    return wilson_at(successes, trials, NormalDist().inv_cdf(1 - tail(confidence)))


def wilson_at(successes: Array, trials: Array, z: float) -> tuple[Array, Array]:
    share = divide(successes, trials, 0)
    margin = z * np.sqrt(1.0 * trials * share * (1 - share) + z**2 / 4)
    low, high = ((successes + z**2 / 2 + sign * margin) / (trials + z**2) for sign in (-1, 1))
    return np.where(successes == 0, 0, low), np.where(successes == trials, 1, high)


def redrawn(statistic: Callable[[Array], Array], counts: Array, n_draws: int, seed: int) -> Array:
    """A statistic of a table, each time with the share of each cell drawn anew.

    This is the Bayesian bootstrap. Giving every row a random exponential weight gives a cell of
    n rows a gamma(n) weight, so the cost depends on the cells and not on the rows.
    """
    if len(counts) > MAX_CELLS:
        raise ValueError(
            f"This interval would resample {len(counts):,} cells; the limit is {MAX_CELLS:,}. "
            "Intervals for accuracy and for per-class precision, recall and F1 have no limit, and "
            "nor have those of rows that were counted with cluster=."
        )
    random = np.random.default_rng(seed)
    step = max(1, _BLOCK_VALUES // len(counts))
    draws = [
        statistic(random.standard_gamma(counts, (min(step, n_draws - done), len(counts))))
        for done in range(0, n_draws, step)
    ]
    return np.concatenate(draws)


def around(estimate: Array, low: Array, high: Array) -> Interval[Any]:
    """An interval that holds its estimate, in floats if it is a single one."""
    parts = estimate, np.fmin(low, estimate), np.fmax(high, estimate)
    return Interval(*(part if np.ndim(part) else float(part) for part in parts))


def mcnemar(only_a: int, only_b: int) -> float:
    """The two-sided p-value for rows that only one of two models got right."""
    n, fewer = only_a + only_b, min(only_a, only_b)
    if n > _EXACT_UP_TO:
        return math.erfc(max(n - 2 * fewer - 1, 0) / math.sqrt(2 * n))
    ways = term = 1
    for k in range(fewer):
        term = term * (n - k) // (k + 1)
        ways += term
    return min(1.0, 2 * ways / (1 << n))


def upper_bound(errors: Array, trials: Array, risk: Array) -> Array:
    """Clopper and Pearson's bound: rates above it give so few errors with a chance under `risk`.

    The binomial tail is summed from its largest term down. What is left after `_TAIL_TERMS` is
    bounded by a geometric series, so any inexactness makes the bound higher, never lower.
    """
    errors, trials = errors.astype(np.float64), trials.astype(np.float64)
    log_gamma = np.vectorize(math.lgamma, otypes=[float])
    ways = log_gamma(trials + 1) - log_gamma(errors + 1) - log_gamma(trials - errors + 1)
    below = errors[:, None] - np.arange(min(errors.max(), _TAIL_TERMS) + 1)
    steps = np.maximum(below, 0) / (trials[:, None] - below + 1)
    low, high = divide(errors, trials, 1), np.ones(len(errors))
    with np.errstate(all="ignore"):  # where every trial is an error, the bound stays at 1
        for _ in range(40):
            rate = (low + high) / 2
            first = np.exp(ways + errors * np.log(rate) + (trials - errors) * np.log1p(-rate))
            ratios = steps * ((1 - rate) / rate)[:, None]
            terms = np.cumprod(ratios, axis=1)
            chance = first * (1 + terms[:, :-1].sum(axis=1) + terms[:, -1] / (1 - ratios[:, -1]))
            low, high = np.where(chance < risk, low, rate), np.where(chance < risk, rate, high)
    return high
