"""What the dataframe engines share: which columns to count, and how to add up the parts."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.selection import Names, Selection
from streammetrics.core.sink import sink_of
from streammetrics.errors import RowError, show


class Mergeable(Protocol):
    """An accumulator, or a window by time."""

    def empty(self) -> Self: ...
    def merge(self, *others: Self) -> Self: ...


M = TypeVar("M", bound=Mergeable)


class Plan(NamedTuple):
    """What each worker does. The counts that `into` already has stay at home."""

    selection: Selection
    blank: BaseAccumulator

    @classmethod
    def of(
        cls,
        present: Sequence[Any],
        into: BaseAccumulator | None,
        y_true: Names,
        y_pred: Names,
        *extras: str | None,
    ) -> "Plan":
        """`extras` name the columns of weights, groups and counts."""
        if not isinstance(into, BaseAccumulator | None):
            raise ValueError(f"into must be an accumulator, not {show(into)}.")
        blank = Accumulator() if into is None else into.empty()
        selection = Selection.of(sink_of(blank).kind, y_true, y_pred, *extras)
        for name in selection.names():
            if name not in present:
                listing = ", ".join(map(show, present))
                raise ValueError(f"There is no column {show(name)}. The columns are {listing}.")
        return cls(selection, blank)

    def counted(self, tables: Iterable[Any]) -> BaseAccumulator:
        """A new accumulator of tables whose columns are looked up by name."""
        counts = self.blank.empty()
        for table in tables:
            try:
                sink_of(counts).feed(self.selection.batch(table))
            except RowError as error:  # a row of an unknown partition would only mislead
                raise ValueError(f"{error.argument} has {error.problem}. {error.remedy}") from None
        return counts


def added(*parts: M) -> M:
    """A new total. An engine may cache or reuse the parts, so they must not change."""
    return parts[0].empty().merge(*parts)
