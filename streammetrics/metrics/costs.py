"""The metric `cost`: the mean cost of a row, from the prices that `--cost` puts on its outcomes."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure, Label, sum_by
from streammetrics.errors import show
from streammetrics.metrics import custom, registry
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures, PartFigures, place_of
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import COST, METRICS, MetricSpec

_UNLISTED = 1.0  # the cost of a mistake that has no price; at 0, a bad model could hide in those
_ANY, _NO_ANSWER = "*", ""
_ABSENT, _EVERY = -1, -2  # in place of a class's place


class _Price(NamedTuple):
    """One `TRUE:PRED=X`. Labels may hold colons, so it may have several readings."""

    text: str
    readings: list[tuple[str, str]]
    amount: float

    @classmethod
    def parse(cls, text: str) -> "_Price":
        pair, _, number = text.rpartition("=")
        colons = (found.start() for found in re.finditer(r"(?<!\\):", pair))
        readings = [
            (pair[:at].strip(), pair[at + 1 :].strip()) for at in colons if pair[:at].strip()
        ]
        try:
            amount = float(number)
        except ValueError:
            amount = math.nan
        if not readings or not 0 <= amount < math.inf:
            raise ValueError(
                f"--cost {show(text)} is no cost. Write the true class, the predicted class and a "
                "number from 0 on, as in fraud:ok=100."
            )
        return cls(text, readings, amount)

    def places(self, labels: Sequence[Label]) -> list[tuple[int, int]]:
        """Return the places of the true and the predicted class, in each reading."""

        def place(side: str) -> int:
            if side in (_ANY, _NO_ANSWER):
                return _EVERY if side else len(labels)
            return place_of(re.sub(r"\\([:*])", r"\1", side), labels)

        return [(place(true), place(pred)) for true, pred in self.readings]


class Costs:
    """The prices of outcomes. A right answer is free, unless it has a price of its own."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._prices = list(map(_Price.parse, texts))
        self._has_default = any(price.readings == [(_ANY, _ANY)] for price in self._prices)
        amounts = [price.amount for price in self._prices]
        self.highest = max(amounts if self._has_default else [*amounts, _UNLISTED])
        if not self.highest:
            raise ValueError("Every --cost is 0, so no model could cost anything.")

    def __str__(self) -> str:
        others = "" if self._has_default else f", and {_UNLISTED:g} for any other mistake"
        return ", ".join(price.text for price in self._prices) + others

    def of_cells(self, cells: Confusion, labels: Sequence[Label]) -> Array:
        """Return the cost of one row in each cell."""
        size, true, pred, _ = cells
        found = [(*at, x.amount) for x in self._prices for at in x.places(labels)]
        is_wrong, unanswered = true != pred, np.flatnonzero(pred == size)
        costs, worst = (
            _UNLISTED * is_wrong,
            np.full(len(unanswered), _UNLISTED * (not self._has_default)),
        )
        # The more exact price comes later and wins, and one for a truth beats one for a prediction.
        found.sort(key=lambda x: (x[1] == size, x[0] != _EVERY, x[1] != _EVERY))
        for row, column, amount in found:
            is_in = (is_wrong if _EVERY in (row, column) else True) & (
                ((true == row) | (row == _EVERY)) & ((pred == column) | (column == _EVERY))
            )
            costs[is_in] = amount
            is_mistake = (true[unanswered] == row) | (row == _EVERY)
            is_mistake &= true[unanswered] != column
            worst[is_mistake] = np.fmax(worst[is_mistake], amount)
        # Without a price of its own, no answer costs as much as the worst wrong answer.
        rows = [row for row, column, _ in found if column == size]
        if _EVERY not in rows:
            has_none = ~np.isin(true[unanswered], rows)
            costs[unanswered[has_none]] = worst[has_none]
        return np.asarray(costs)

    def __call__(self, figures: Figures, name: MetricSpec) -> Figure:
        if isinstance(figures, PartFigures):
            parts, cells = figures.cells
            both = cells.amounts * self.of_cells(cells, figures.classes), 1.0 * cells.amounts
            paid, rows = (sum_by(parts, amounts, figures.n_parts) for amounts in both)
            return figures.undefined_if_unknown(divide(paid, rows, np.nan))
        cells, labels = custom.labelled_matrix(figures, name)
        paid = cells.amounts @ self.of_cells(cells, labels)
        return divide(paid, cells.amounts.sum(axis=-1, dtype=float), np.nan)

    def mismatch(self, labels: Sequence[Label]) -> str:
        """Say which price does not fit these classes, if one does not.

        A group may lack a class, so this is for all classes that a run has seen or declared.
        """
        priced: dict[tuple[int, int], str] = {}
        for price in self._prices:
            readings = [at for at in price.places(labels) if at[0] != _ABSENT]
            if all(column == _ABSENT for _, column in readings):
                return (
                    f"--cost {show(price.text)} names a class that is none of {show([*labels])}. "
                    "Correct it or, if no row has that class, declare it with --labels."
                )
            if len(readings) > 1:
                return (
                    f"--cost {show(price.text)} can be read in two ways. Write a colon that is "
                    "part of a label as \\:."
                )
            if readings[0] in priced:
                return f"--cost {show(priced[readings[0]])} and {show(price.text)} are of one pair."
            priced[readings[0]] = price.text
        return ""


@contextlib.contextmanager
def defined(texts: Sequence[str] | None) -> Iterator[None]:
    """Have the metric `cost` in the registry for the length of one command."""
    if not texts:
        yield
        return
    if COST in METRICS:
        raise ValueError("A metric named cost is registered already. Rename it, or drop --cost.")
    prices = Costs(texts)
    custom.define(COST, prices, higher_is_better=False, limits=(0, prices.highest))
    try:
        yield
    finally:
        custom.forget(COST)


def in_force() -> Costs | None:
    """Return the prices of the running command, if it has any."""
    function = METRICS[COST].function if COST in METRICS else None
    return function if isinstance(function, Costs) else None


def mismatch(metric: str, labels: Sequence[Label]) -> str:
    """Say why a metric cannot be trusted for a run with these classes, if it is such a cost."""
    prices = in_force()
    return prices.mismatch(labels) if prices and registry.parse(metric).metric == COST else ""


def require_classes(labels: Sequence[Label]) -> None:
    """Refuse a price for a class that the run lacks, since a typo must not lower the cost."""
    if labels and (prices := in_force()) and (problem := prices.mismatch(labels)):
        raise ValueError(problem)
