"""Errors and warnings."""

import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsInt

import numpy as np

from streammetrics.advice import SKIP_MISSING, Advice
from streammetrics.arrays import Array


class RowError(ValueError):
    """A bad value in a batch. The parts stay apart so that a file reader can name the line.

    `row` may be a mask of all rows with this sort of fault, for a reader that drops them at once.
    """

    index: str | None = None  # where that row is, in an argument with several axes
    instead_of_skipping: str | Advice = ""  # another way out, for a missing value

    def __init__(self, argument: str, problem: str, row: SupportsInt, remedy: str | Advice) -> None:
        super().__init__()
        self.argument, self.problem, self.remedy = argument, problem, remedy
        is_mask = isinstance(row, np.ndarray) and row.ndim
        self.rows: Array = np.asarray(row).nonzero()[0] if is_mask else np.array([int(row)])

    @property
    def row(self) -> int:
        return int(self.rows[0])

    @row.setter
    def row(self, row: int) -> None:
        self.rows = np.array([row])

    def __str__(self) -> str:
        place = f"row {self.row}" if self.index is None else f"index [{self.index}]"
        other = self.instead_of_skipping if self.remedy == SKIP_MISSING else ""
        return f"{self.argument} has {self.problem} at {place}. {self.remedy}{other}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.argument, self.problem, self.row, self.remedy), vars(self)


class NotALabel(RowError):
    """A single value that can be no label or key, such as a fractional number."""


class MixedTypes(RowError):
    """A label or a key is text where the others are numbers, or the other way round."""


@contextmanager
def renumbered(rows: range | Array) -> Iterator[None]:
    """Turn the row of an error in part of a batch into its row in the whole."""
    try:
        yield
    except RowError as error:
        if isinstance(rows, range):
            error.rows = rows.start + rows.step * error.rows
        else:
            error.rows = rows[error.rows]
        raise


def show(value: object) -> str:
    """A user's value for a message: quoted, escaped and short."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def show_number(value: object) -> str:
    """A number with all the digits that tell it from its neighbours."""
    return str(value).removesuffix(".0")


class UndefinedMetricWarning(UserWarning):
    """A metric was 0/0, and a stand-in value was used.

    The precision of a class that was never predicted is one such case. Pass `zero_division` to
    choose the value, and there is no warning. Where scikit-learn is imported, filters for its
    warning of the same name apply to this one too.

    Examples
    --------
    >>> import warnings
    >>> from streammetrics import Accumulator, UndefinedMetricWarning
    >>> with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
    ...     Accumulator().update(["cat", "dog"], ["cat", "cat"]).precision().tolist()
    [0.5, 0.0]
    """


@functools.cache
def _also(category: type[Warning]) -> type[Warning]:
    return type("UndefinedMetricWarning", (UndefinedMetricWarning, category), {})


def warn(message: str | Advice, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however deep in the package the cause lies."""
    # Filters written for scikit-learn's category keep working after a change of import.
    if category is UndefinedMetricWarning and (theirs := sys.modules.get("sklearn.exceptions")):
        category = _also(theirs.UndefinedMetricWarning)
    frame, level = inspect.currentframe(), 1
    ours = "streammetrics.", "torch._dynamo."  # `untraced` puts a frame of Dynamo between our own
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(str(message), category, stacklevel=level)
