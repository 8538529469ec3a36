"""The argument `example`: each value as one text, whichever container held it, and its hash."""

import decimal
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.errors import RowError, show
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.labels import plain
from streammetrics.inputs.lists import has_lists
from streammetrics.kernels.examples import (
    HEAD,
    MAX_CHARACTERS,
    NO_HASH,
    TAIL,
    hash_integers,
    hash_texts,
)

_ONE_EACH = "Give one ID or text for each row."


def example_column(data: Any) -> Column:
    """Check the form of the argument. Its values are read later, and only for mistaken rows."""
    if is_scalar(data):
        raise ValueError(f"example is the single value {show(data)}. {_ONE_EACH}")
    source = column("example", data).as_matrix()
    if has_lists(source):
        raise ValueError(f"example has several values per row. {_ONE_EACH}")
    return source


def example_text(value: object) -> str:
    """Return a value as it is kept, or "" if it is missing. Raises TypeError if it has no text."""
    if type(value) is not str:
        try:
            label = plain(os.fspath(value) if isinstance(value, os.PathLike) else value)
        except TypeError:
            if not isinstance(value, float | np.floating | decimal.Decimal):
                raise
            return str(value)
        value = "" if label is None else str(int(label) if type(label) is float else label)
    if not value.isascii():  # A lone surrogate has no UTF-8.
        value = value.encode(errors="backslashreplace").decode()
    return value if len(value) <= MAX_CHARACTERS else f"{value[:HEAD]}…{value[-TAIL:]}"


def read_texts(source: Column) -> list[str]:
    values: list[Any] = source.tolist()
    if (types := set(map(type, values))) == {int} and max(map(abs, values)) < 2**64:
        return list(map(str, values))  # IDs, which need no call of `example_text` for each
    if float in types and source.rounded(0.1) != 0.1:
        # A float32's 0.1 must not have seventeen digits.
        values = [x if x is None or x % 1 == 0 else np.float32(x) for x in values]
    texts: list[str] = []
    try:
        texts.extend(map(example_text, values))
    except TypeError:
        problem = f"the value {show(values[len(texts)])}"
        raise RowError(source.name, problem, len(texts), _ONE_EACH) from None
    return texts


def hashes_of_texts(texts: Sequence[str]) -> Array:
    """Raises UnicodeEncodeError for a lone surrogate."""
    joined = "".join(texts)
    sizes = map(len, texts if joined.isascii() else map(str.encode, texts))
    offsets = np.append(0, np.fromiter(sizes, np.int64, len(texts)).cumsum())
    return hash_texts(np.frombuffer(joined.encode(), np.uint8), frozen(offsets))


def read_hashes(source: Column) -> Array:
    """Return the hash of each row's text, or `NO_HASH` where it has none."""
    if isinstance(source, CodedColumn) and len(source.coded.values or ()) in range(1, len(source)):
        distinct = read_hashes(column(source.name, list(source.coded.values or ())))
        hashes, absent = distinct.take(source.coded.codes, mode="clip"), source.coded.absent
    elif (found := source.utf8()) is not None:
        data, offsets, absent = found
        hashes = hash_texts(frozen(data), frozen(offsets.astype(np.int64)))
    elif (numbers := _integers(source)) is not None:
        hashes, absent = hash_integers(frozen(numbers.values.astype(np.int64))), numbers.absent
    else:
        return _hash_objects(source)
    return hashes if absent is None else np.where(absent, NO_HASH, hashes)


def _integers(source: Column) -> ArrayColumn | None:
    values = source.in_numpy()
    fits = values.values.dtype.kind in "iu" and values.values.max(initial=0) < 2**63
    return values if fits else None


def _hash_objects(source: Column) -> Array:
    values = source.tolist()
    try:  # Lists of only text, or only integers, need no call for each row.
        if set(map(type, values)) == {int}:
            return hash_integers(frozen(np.array(values, np.int64)))
        return hashes_of_texts(values)
    except (TypeError, OverflowError, UnicodeEncodeError):
        return hashes_of_texts(read_texts(source))
