"""Metrics that are defined at run time: a user's own function of the confusion matrix."""

import functools
import math
import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streammetrics.advice import LABELS
from streammetrics.arrays import Array, Figure, Label
from streammetrics.core.kind import Feature
from streammetrics.errors import show
from streammetrics.inputs.batch import choice
from streammetrics.kernels.runs import rows_by_key
from streammetrics.metrics import registry
from streammetrics.metrics.agreement import MAX_MATRIX_BYTES, Confusion
from streammetrics.metrics.figures import Figures, PartFigures
from streammetrics.metrics.registry import METRICS, IntervalMethod, Metric, MetricSpec

MatrixFunction = Callable[[Array, list[Label | None]], float]

_MAX_CLASSES = math.isqrt(MAX_MATRIX_BYTES // 8)
_MAX_RESAMPLED_CLASSES = 1000  # since an interval calls the function some thousand times


def register_metric(
    name: str, function: MatrixFunction, better: Literal["higher", "lower"] = "higher"
) -> None:
    """Add your own function of the confusion matrix to the metrics that can be named.

    The name then works in `metrics`, `table`, `interval`, `difference`, `explain`, slices and
    gates, for counts that have one label per row. It holds in this process only, because saved
    states hold no code.

    Parameters
    ----------
    name : str
        Letters, digits and hyphens, for which `_` may stand. Case does not matter.
    function : callable
        It is called as `function(matrix, labels)`, and returns a number, or NaN if the metric is
        undefined. `matrix` is a square array of floats, with the true classes in rows and the
        predicted classes in columns. `labels` lists the classes in that order. Both are copies.
    better : {"higher", "lower"}
        Which way is better. Gates, slices and explanations need to know.

    Raises
    ------
    ValueError
        If the name is a built-in metric's, or another function has it. A new definition of the
        same function replaces the old one, so a notebook's cell can be run again.

    Notes
    -----
    A group has only the classes that occur in it, unless the accumulator declares its `labels`.
    If some rows have no prediction, `labels` ends with None, whose column holds those rows.

    The metric may be a mean or a total. The interval of a total is for as many rows as were
    counted. Intervals call the function with resampled counts, which are not whole numbers.

    Examples
    --------
    >>> from streammetrics import Accumulator, register_metric
    >>> def profit(matrix, labels):
    ...     fraud, ok = labels.index("fraud"), labels.index("ok")
    ...     return 100 * matrix[fraud, fraud] - 5 * matrix[ok, fraud]
    >>> register_metric("profit", profit)
    >>> Accumulator().update(["fraud", "ok", "ok"], ["fraud", "fraud", "ok"]).metrics("profit")
    {'profit': 95.0}
    """
    choice("better", better, ("higher", "lower"))
    if not callable(function):
        raise TypeError(f"function must be callable with (matrix, labels), not {show(function)}.")
    key = _free_key(name, function)
    define(key, _UserFunction(key, function), better == "higher", (-math.inf, math.inf))


def define(
    key: str,
    function: Callable[[Figures, MetricSpec], Figure],
    higher_is_better: bool,
    limits: tuple[float, float],
) -> None:
    """Enter a function of the labelled confusion matrix in the registry."""
    needs, method = {Feature.MATRIX}, IntervalMethod.RESAMPLE
    METRICS[key] = Metric(key, function, needs, method, higher_is_better, limits, is_custom=True)


def forget(key: str) -> None:
    """Take an entry out again. The caches hold only names that were found, so only this stales."""
    del METRICS[key]
    registry.parse.cache_clear()
    registry.offered.cache_clear()


def _free_key(name: str, function: MatrixFunction) -> str:
    """Return a name as the registry spells it, if this function may have it."""
    key = name.lower().replace("_", "-") if isinstance(name, str) else ""
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", key):
        raise ValueError(
            "A metric's name starts with a letter, and has letters, digits and hyphens, as in "
            f'"net-profit". {show(name)} is no such name.'
        )
    if key in METRICS and isinstance(old := METRICS[key].function, _UserFunction):
        if not _is_redefinition(old.function, function):
            raise ValueError(
                f"The metric {show(name)} is already registered, with the function "
                f"{'.'.join(_origin(old.function))}. Choose another name, or redefine that "
                "function under its own name and register it again."
            )
    elif registry.is_reserved(key):
        raise ValueError(
            f"{show(name)} is taken by the built-in metrics, their aliases or their averages. "
            f"Choose another name, such as my-{key}."
        )
    return key


def _origin(function: object) -> tuple[str, str]:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return str(getattr(named, "__module__", "")), str(getattr(named, "__qualname__", ""))


def _is_redefinition(old: object, new: object) -> bool:
    """Whether a cell or a module has run again. Two lambdas of one file are two functions."""
    if _origin(old) != _origin(new):
        return False
    a, b = (getattr(function, "__code__", None) for function in (old, new))
    if a is None or b is None or a.co_name != "<lambda>":
        return True
    return bool(a.co_filename != b.co_filename or a.co_firstlineno == b.co_firstlineno)


def labelled_matrix(figures: Figures, name: MetricSpec) -> tuple[Confusion, Sequence[Label]]:
    """Return the matrix of all rows or of resamples, with its classes."""
    return figures.matrix[0], figures.classes or name.classes


@dataclass(frozen=True)
class _UserFunction:
    """A function of one dense matrix, as a function of all rows, of resamples or of parts."""

    key: str
    function: MatrixFunction

    def __call__(self, figures: Figures, name: MetricSpec) -> Figure:
        with np.errstate(divide="ignore", invalid="ignore"):
            if isinstance(figures, PartFigures):
                values = np.full(figures.n_parts, np.nan)
                for part, cells, own in _parts(figures):
                    values[part] = self._of_one(cells, own, None)
                return figures.undefined_if_unknown(values)
            cells, labels = labelled_matrix(figures, name)
            if cells.amounts.ndim == 1:
                return np.asarray(self._of_one(cells, labels, name.total))
            self._require_at_most(_MAX_RESAMPLED_CLASSES, labels, "intervals and explanations")
            draws = (cells._replace(amounts=amounts) for amounts in cells.amounts)
            return np.array([self._of_one(draw, labels, name.total) for draw in draws])

    def _require_at_most(self, limit: int, labels: Sequence[Label], what: str) -> None:
        if len(labels) > limit:
            raise ValueError(
                f"{self.key} takes a dense matrix, so it has {what} for up to {limit:,} classes. "
                f"There are {len(labels):,}. Join some with relabel(), or use a built-in metric."
            )

    def _of_one(self, cells: Confusion, classes: Sequence[Label], total: float | None) -> float:
        """With `total`, the matrix is scaled so that it adds up to that."""
        size, true, pred, amounts = cells
        if not (own := amounts.sum(dtype=float)) > 0:  # no rows, or unknown ones in an audit
            return math.nan
        self._require_at_most(_MAX_CLASSES, classes, "values")
        labels: list[Label | None] = [*classes]
        if (is_unanswered := pred == size).any():
            if amounts[is_unanswered].any():
                labels.append(None)
            else:
                _, true, pred, amounts = cells.take(~is_unanswered)
        n = len(labels)
        scaled = amounts if total is None else amounts * (total / own)
        return self._call(
            np.bincount(true * np.int64(n) + pred, scaled, n * n).reshape(n, n), labels
        )

    def _call(self, matrix: Array, labels: list[Label | None]) -> float:
        try:
            value: object = self.function(matrix, [*labels])
        except Exception as error:
            remedy = (
                "None stands for the rows that have no prediction."
                if labels[-1] is None
                else f"If it needs a class that some rows lack, declare all classes with {LABELS}."
            )
            raise ValueError(
                f"The function of the metric {self.key} raised {error!r} for the labels "
                f"{show(labels)}. {remedy}"
            ) from error
        value = value[()] if isinstance(value, np.ndarray) else value
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise ValueError(
                f"The function of the metric {self.key} must return one number, not {show(value)}."
            )
        # Infinity comes from a division by zero, and must not pass a gate.
        return number if math.isfinite(number := float(value)) else math.nan


def _parts(figures: PartFigures) -> Iterator[tuple[int, Confusion, list[Label]]]:
    """Yield each part that has rows, with the matrix and the classes that it would have alone."""
    parts, (size, true, pred, amounts) = figures.cells
    for part, mine in rows_by_key(parts, figures.n_parts):
        own = np.arange(size)
        if not figures.has_all_classes:
            own = np.setdiff1d(np.append(true[mine], pred[mine]), size)
        rows, columns = own.searchsorted(true[mine]), own.searchsorted(pred[mine])
        cells = Confusion(len(own), rows, columns, amounts[mine])
        yield part, cells, [figures.classes[place] for place in own.tolist()]
