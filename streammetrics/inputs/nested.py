"""Fields within Arrow structs, maps and lists. Importing this file imports pyarrow."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from streammetrics.errors import show


def is_index(step: str) -> bool:
    """Whether a step can be a position in a list."""
    return re.fullmatch(r"[0-9]{1,9}", step) is not None


def field_at(array: Any, steps: Sequence[str]) -> Any:
    """What each row holds at a path of field names, map keys and list positions from 0.

    A null on the way, or a list that is too short, gives a null. A path that the array's type
    cannot have raises ValueError. The result is an Array or a ChunkedArray.
    """
    import pyarrow.compute as pc

    for step in steps:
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
