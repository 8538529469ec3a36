"""Dask dataframes and arrays."""

from typing import Any

from streammetrics.engines.plan import Plan, added
from streammetrics.extras import require

__all__ = ["accumulate"]

_dask = require("dask", "dask")
_FAN_IN = 16


def accumulate(
    frame: Any,
    y_true: Any = "y_true",
    y_pred: Any = "y_pred",
    *,
    into: Any = None,
    sample_weight: Any = None,
    group: Any = None,
    compute: bool = True,
) -> Any:
    """Count each partition where it lies, and add the states up in a tree.

    Takes a dataframe and names of its columns, or `accumulate(true, pred)` with arrays or series.
    Returns `into` with the counts added, or a new `Accumulator`. With `compute=False` it returns
    a `Delayed` of a new accumulator, and `into` never changes.
    """
    if hasattr(frame, "columns") and frame.ndim == 2:
        plan = Plan.of(list(frame.columns), into, y_true, y_pred, sample_weight, group)
        partitions = frame[plan.selection.names()].to_delayed()
    else:
        if isinstance(y_pred, str) and y_pred != "y_pred":
            raise ValueError(f"y_pred={y_pred!r} names a column, but these are arrays.")
        arrays = [frame, y_true] if isinstance(y_pred, str) else [frame, y_true, y_pred]
        plan, partitions = _from_arrays(arrays, into, sample_weight, group)

    count = _dask.delayed(plan.count)
    states = [count([partition]) for partition in partitions]
    if into is not None and not compute:
        states.append(into.copy())
    while len(states) > 1:
        states = [
            _dask.delayed(added)(*states[start : start + _FAN_IN])
            for start in range(0, len(states), _FAN_IN)
        ]
    if not compute:
        return states[0]
    return states[0].compute() if into is None else into.merge(states[0].compute())


def _from_arrays(arrays: list[Any], into: Any, weight: Any, group: Any) -> tuple[Plan, list[Any]]:
    names = ["y_true", "y_pred", "y_pred_b"][: len(arrays)]
    named = dict(zip(names, arrays, strict=True)) | {"sample_weight": weight, "group": group}
    named = {name: array for name, array in named.items() if array is not None}
    if all(hasattr(array, "to_frame") and hasattr(array, "dask") for array in named.values()):
        return _from_series(named, into)
    if not all(hasattr(array, "rechunk") for array in named.values()):
        raise ValueError("Pass a Dask dataframe and the names of its columns, arrays, or series.")
    rows = arrays[0].chunks[0]
    blocks = {}
    for name, array in named.items():
        if array.shape[0] != arrays[0].shape[0]:
            raise ValueError(
                f"y_true has {arrays[0].shape[0]} rows, but {name} has {array.shape[0]}. They must "
                "be equal, and known: see compute_chunk_sizes()."
            )
        blocks[name] = array.rechunk((rows, *array.shape[1:])).to_delayed().ravel()
    return _plan_of(named, into), [
        dict(zip(blocks, row, strict=True)) for row in zip(*blocks.values(), strict=True)
    ]


def _from_series(named: dict[str, Any], into: Any) -> tuple[Plan, list[Any]]:
    """As columns of one frame, so that what they share is computed once."""
    frame = named["y_true"].to_frame("y_true").assign(**named)
    return _plan_of(named, into), frame.to_delayed()


def _plan_of(named: dict[str, Any], into: Any) -> Plan:
    extras = (name if name in named else None for name in ("sample_weight", "group"))
    predictions = [name for name in named if name.startswith("y_pred")]
    return Plan.of(list(named), into, "y_true", predictions, *extras)
