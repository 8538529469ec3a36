"""Types for methods that give an array by class, or a float if they are given an average.

The decorators change nothing when the program runs. They spare each method its overloads.
"""

from collections.abc import Callable
from typing import Any, Literal, Protocol, cast, overload

import numpy as np
from numpy.typing import NDArray

from streammetrics.arrays import Label
from streammetrics.metrics.classes import Average, Labels, ZeroDivision
from streammetrics.stats.intervals import Interval

Floats = NDArray[np.float64]


class RateMethod(Protocol):
    """A bound method such as `f1`."""

    @overload
    def __call__(
        self,
        average: None = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Floats: ...
    @overload
    def __call__(
        self,
        average: Average,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> float: ...


class RankingMethod(Protocol):
    """A bound method such as `roc_auc`. A single column gives a float in any case."""

    @overload
    def __call__(self, average: Literal["macro", "weighted", "micro"] = "macro") -> float: ...
    @overload
    def __call__(self, average: None) -> Floats | float: ...


class BoundsMethod(Protocol):
    """A bound method such as `interval`."""

    @overload
    def __call__(
        self,
        metric: str,
        average: Average = "macro",
        confidence: float = 0.95,
        seed: int = 0,
        **options: Any,
    ) -> Interval[float]: ...
    @overload
    def __call__(
        self, metric: str, average: None, confidence: float = 0.95, seed: int = 0, **options: Any
    ) -> Interval[Floats]: ...


def rate(method: Callable[..., object]) -> RateMethod:
    return cast(RateMethod, method)


def ranking(method: Callable[..., object]) -> RankingMethod:
    return cast(RankingMethod, method)


def bounds(method: Callable[..., object]) -> BoundsMethod:
    return cast(BoundsMethod, method)
