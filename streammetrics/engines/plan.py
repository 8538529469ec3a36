"""What the dataframe engines share: which columns to count, and how to add up the parts."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from streammetrics.accumulators.single import Accumulator
from streammetrics.errors import RowError, show
from streammetrics.inputs.selection import Names, Selection


class Plan(NamedTuple):
    selection: Selection
    empty: Any

    @classmethod
    def of(
        cls,
        present: Sequence[Any],
        into: Any,
        y_true: Names,
        y_pred: Names,
        sample_weight: str | None,
        group: str | None,
    ) -> "Plan":
        empty = blank(into)
        selection = Selection.of(empty._inputs, y_true, y_pred, sample_weight, group)
        for name in selection.names():
            if name not in present:
                listing = ", ".join(map(show, present))
                raise ValueError(f"There is no column {show(name)}. The columns are {listing}.")
        return cls(selection, empty)

    def count(self, tables: Iterable[Any]) -> Any:
        """A new accumulator of tables whose columns are looked up by name."""
        counts = self.empty.empty()
        for table in tables:
            try:
                counts._absorb(self.selection.batch(table))
            except RowError as error:  # a row of an unknown partition would only mislead
                raise ValueError(f"{error.argument} has {error.problem}. {error.remedy}") from None
        return counts


def blank(into: Any) -> Any:
    """What each worker starts from. The counts that `into` already has stay at home."""
    return Accumulator() if into is None else into.empty()


def added(*parts: Any) -> Any:
    """A new total. An engine may cache or reuse the parts, so they must not change."""
    return parts[0].empty().merge(*parts)
