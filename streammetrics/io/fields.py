"""Names of columns that may be paths into nested data, such as `choices.0.label`.

One rule holds for every source: the longest key that starts the path wins, so a column or a JSON
key may itself hold dots. What follows is a step for each field, map key or position in a list.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeAlias

import pyarrow as pa

from streammetrics.advice import Advice
from streammetrics.errors import show

ArrowArray: TypeAlias = pa.Array | pa.ChunkedArray
# Nobody typed these names, so the error must say which option chose them.
_DEFAULTS = {
    "y_true": ("true labels", Advice("y_true=", "--true")),
    "y_pred": ("predictions", Advice("y_pred=", "--pred")),
}
_NAME_EACH = Advice("Give several names as a list.", "Name one at a time; --by may be repeated.")
IF_TRUTH_IS_APART = "If the true labels are stored apart, join them with --truth and --id."


class MissingColumnError(ValueError):
    """A table lacks the wanted `column`."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message, column)  # both, so that it can be sent from a worker
        self.message, self.column = message, column

    def __str__(self) -> str:
        return self.message

    @classmethod
    def among(cls, name: str, present: Sequence[str]) -> Self:
        """Build the error with a list of the columns that the table has."""
        listing = ", ".join(map(show, present[:50])) + ", ..." * (len(present) > 50)
        is_list = isinstance(name, str) and {part.strip() for part in name.split(",")} <= {*present}
        hint = f" {_NAME_EACH}" * (is_list and "," in name)
        if name in _DEFAULTS:
            hint = " Name the column of {} with {}.".format(*_DEFAULTS[name])
        return cls(f"There is no column {show(name)}. The columns are {listing}.{hint}", name)


def with_message(error: Exception, message: str) -> ValueError:
    """Return an error with a new message, which still says which column is missing, if one is."""
    if isinstance(error, MissingColumnError):
        return MissingColumnError(message, error.column)
    return ValueError(message)


@contextmanager
def suggest_truth_table(true_columns: Sequence[str]) -> Iterator[None]:
    """Add --truth to a command's error that the table lacks one of these columns."""
    try:
        yield
    except MissingColumnError as error:
        if error.column in true_columns:
            raise with_message(error, f"{error} {IF_TRUTH_IS_APART}") from None
        raise


class FieldPath(NamedTuple):
    """A top-level column, and the steps from there into its nested values."""

    column: str
    steps: tuple[str, ...] = ()

    @classmethod
    def find(cls, name: str, is_column: Callable[[str], bool]) -> Self | None:
        """Split a name after the longest column that starts it, or return None if none does."""
        if not isinstance(name, str):  # a frame's columns may be named by numbers
            return cls(name) if is_column(name) else None
        if (column := _longest_key(name, is_column)) is None:
            return None
        return cls(column, tuple(name[len(column) :].split(".")[1:]))

    @classmethod
    def resolve(cls, name: str, columns: Collection[str]) -> Self:
        """Like `find` among exact names, but refuse a name that leads to no column."""
        if (path := cls.find(name, columns.__contains__)) is None:
            raise MissingColumnError.among(name, list(columns))
        return path


def _longest_key(path: str, is_key: Callable[[str], bool]) -> str | None:
    while not is_key(path):
        if "." not in path:
            return None
        path = path.rpartition(".")[0]
    return path


def is_index(step: str) -> bool:
    """Whether a step can be a position in a list."""
    return re.fullmatch(r"[0-9]{1,9}", step) is not None


def json_field(value: object, path: str, absent: object = None) -> object:
    """Return what parsed JSON holds at a path, or `absent` if the path leads nowhere."""
    if isinstance(value, dict):
        if (key := _longest_key(path, value.__contains__)) is None:
            return absent
        inner = value[key]
    elif isinstance(value, list):
        key = path.partition(".")[0]
        if not is_index(key) or int(key) >= len(value):
            return absent
        inner = value[int(key)]
    else:
        return absent
    return inner if key == path else json_field(inner, path[len(key) + 1 :], absent)


def arrow_field(array: ArrowArray, steps: Sequence[str]) -> ArrowArray:
    """Return what each row holds at a path of field names, map keys and list positions from 0.

    A null on the way, or a list that is too short, gives a null. A path that the array's type
    cannot have raises ValueError.
    """
    for step in steps:
        import pyarrow.compute as pc  # which is slow, and most columns have no steps

        kind = array.type
        if pa.types.is_struct(kind) and kind.get_field_index(step) >= 0:
            array = pc.struct_field(array, [kind.get_field_index(step)])
        elif pa.types.is_map(kind):
            array = pc.map_lookup(array, pa.scalar(step).cast(kind.key_type), "last")
        elif "list" in str(kind).partition("<")[0] and is_index(step):
            # Padded to one item, since list_element fails on a short list, and take on text views.
            one = pc.list_slice(array, int(step), int(step) + 1, return_fixed_size_list=True)
            chunks = [chunk.values for chunk in getattr(one, "chunks", [one])]
            array = pa.chunked_array(chunks, kind.value_type)
        elif not pa.types.is_null(kind):
            there = f"the fields {kind.names[:50]}" if pa.types.is_struct(kind) else kind
            raise ValueError(f"There is no field {show(step)} in {there}.")
    return array
