"""Confidence intervals and tests, from counts alone."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from streammetrics.arrays import Array, Figure
from streammetrics.errors import show
from streammetrics.metrics.rates import divide
from streammetrics.public import public

T = TypeVar("T", covariant=True)

USUAL_CONFIDENCE = 0.95
MAX_CELLS = 200_000
BLOCK_VALUES = 1 << 20  # that are worked on at a time
_EXACT_UP_TO = 10_000  # disagreements
_TAIL_TERMS = 256


class _Bounds(NamedTuple, Generic[T]):
    estimate: T
    low: T
    high: T


@public
class Interval(_Bounds[T]):
    """An estimate with the bounds of its confidence interval. It unpacks as those three values.

    Attributes
    ----------
    estimate : float or numpy.ndarray
        The value of the metric on the rows that were counted. An array has one value per class.
    low, high : float or numpy.ndarray
        The bounds. They are NaN where the counts allow no interval that holds its level.
    reason : str
        Why the bounds are NaN, and what would give them. It is empty if none are withheld.

    Examples
    --------
    >>> from streammetrics import Accumulator
    >>> found = Accumulator().update([1, 1], [1, 0], count=[90, 10]).interval("accuracy")
    >>> estimate, low, high = found
    >>> estimate, round(low, 2), round(high, 2), found.reason
    (0.9, 0.83, 0.94, '')
    """

    reason: str = ""

    def __new__(cls, estimate: T, low: T, high: T, reason: str = "") -> Self:
        found = tuple.__new__(cls, (estimate, low, high))
        if reason:
            found.reason = reason
        return found

    def __repr__(self) -> str:
        reason = f", reason={self.reason!r}" if self.reason else ""
        return f"{super().__repr__()[:-1]}{reason})"

    def _repr_html_(self) -> str | None:
        import html

        if not isinstance(self.estimate, float):
            return None  # so a notebook shows the arrays as text
        estimate, low, high = np.array(self, float).tolist()
        # Enough decimals to tell the bounds apart.
        digits = max(3, 1 - math.floor(math.log10(high - low))) if 0 < high - low < 1 else 3
        bounds = f"({low:.{digits}f} to {high:.{digits}f})"
        rest = html.escape(self.reason) or ("" if math.isnan(low + high) else bounds)
        return f'<p class="tex2jax_ignore mathjax_ignore"><b>{estimate:.{digits}f}</b> {rest}</p>'


def tail(confidence: float) -> float:
    """The probability outside each bound."""
    if not isinstance(confidence, float | int) or not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, as in 0.95, not {show(confidence)}.")
    return (1 - confidence) / 2


def wilson(successes: Array, trials: Array, confidence: float) -> tuple[Array, Array]:
    """Bounds on a proportion. With no trials they are 0 and 1."""
    return wilson_at(successes, trials, NormalDist().inv_cdf(1 - tail(confidence)))


def wilson_at(successes: Array, trials: Array, z: float) -> tuple[Array, Array]:
    """Wilson's bounds, as Brown, Cai and DasGupta (2001) modify them for one or two cases.

    There the plain bound covers as seldom as 84% of the time, so Poisson's takes its place.
    """
    share = divide(successes, trials, 0)
    margin = z * np.sqrt(1.0 * trials * share * (1 - share) + z**2 / 4)
    low, high = ((successes + z**2 / 2 + sign * margin) / (trials + z**2) for sign in (-1, 1))
    risk = math.erfc(z / math.sqrt(2))

    def least(cases: Array) -> Array:
        """The mean that gives so many cases or more with a chance of about `risk`, as a share."""
        of_two = np.where(cases == 2, math.sqrt(2 * risk) + 2 * risk / 3, np.inf)
        mean = np.where(cases == 0, 0, np.where(cases == 1, risk, of_two))
        return np.asarray(mean / np.maximum(trials, 1))

    return np.clip(low, 0, least(successes)), np.clip(high, 1 - least(trials - successes), 1)


def blocks(n_draws: int, n_values: int) -> list[range]:
    """Divide draws of `n_values` each into blocks, so that memory does not grow with the draws."""
    step = max(1, BLOCK_VALUES // n_values)
    return [range(done, min(done + step, n_draws)) for done in range(0, n_draws, step)]


def bayesian_bootstrap(
    statistic: Callable[[Array], Array], counts: Array, n_draws: int, seed: int
) -> Array:
    """A statistic of a table, each time with the share of each cell drawn anew.

    Giving every row a random exponential weight gives a cell of n rows a gamma(n) weight, so the
    cost depends on the cells and not on the rows.
    """
    if len(counts) > MAX_CELLS:
        raise ValueError(
            f"This interval would resample {len(counts):,} cells; the limit is {MAX_CELLS:,}. "
            "Intervals for accuracy and for per-class precision, recall and F1 have no limit, and "
            "nor have those of rows that were counted with cluster=."
        )
    random = np.random.default_rng(seed)
    draws = [
        statistic(random.standard_gamma(counts, (len(block), len(counts))))
        for block in blocks(n_draws, len(counts))
    ]
    return np.concatenate(draws)


def around(estimate: Figure, low: Figure, high: Figure, reason: str = "") -> Interval[Figure]:
    """An interval that holds its estimate, in floats if it is a single one.

    With a `reason`, bounds that are NaN are withheld and stay NaN.
    """
    least, most = (np.minimum, np.maximum) if reason else (np.fmin, np.fmax)
    parts = estimate, least(low, estimate), most(high, estimate)
    estimate, low, high = (part if np.ndim(part) else float(part) for part in parts)
    return Interval(estimate, low, high, reason if np.isnan(low).any() else "")


def withheld(estimate: Figure, reason: str) -> Interval[Figure]:
    """Return an estimate with no bounds. `reason` says why in whole sentences, with a way out."""
    return around(estimate, estimate * np.nan, estimate * np.nan, reason)


def leaves_out_zero(found: Interval[Figure]) -> bool:
    """Whether a difference is beyond noise. Of an array, one such difference is enough."""
    return bool(np.any(found.low > 0) or np.any(found.high < 0))


def as_floats(found: Interval[Figure]) -> Interval[float]:
    """Return the interval of a figure that is one value."""
    return Interval(float(found.estimate), float(found.low), float(found.high), found.reason)


def as_arrays(found: Interval[Figure]) -> Interval[Array]:
    """Return the interval of a figure that has a value for each class or part."""
    estimate, low, high = map(np.asarray, found)
    return Interval(estimate, low, high, found.reason)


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
