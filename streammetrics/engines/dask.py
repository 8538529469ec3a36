"""Dask dataframes and arrays."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.kind import Role
from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.io.origins import options_of, record_origins
from streammetrics.io.plan import Plan
from streammetrics.io.workers import on_dask, partitions_of

__all__ = ["accumulate"]

require("dask", "dask")


@overload
def accumulate(
    frame: Any, *names: Any, into: None = ..., compute: Literal[True] = ..., **more: Any
) -> Accumulator: ...
@overload
def accumulate(
    frame: Any, *names: Any, into: A, compute: Literal[True] = ..., **more: Any
) -> A: ...
@overload
def accumulate(frame: Any, *names: Any, compute: bool, **more: Any) -> Any: ...
def accumulate(  # type: ignore[misc]
    frame: Any,
    y_true: Any = "y_true",
    y_pred: Any = "y_pred",
    *,
    into: BaseAccumulator | None = None,
    sample_weight: Any = None,
    group: Any = None,
    count: Any = None,
    cluster: Any = None,
    compute: bool = True,
) -> Any:
    """Count each partition where it lies, and add the states up in a tree.

    Takes a dataframe and names of its columns, or `accumulate(true, pred)` with arrays or series.
    Returns `into` with the counts added, or a new `Accumulator`. With `compute=False` it returns
    a `Delayed` of a new accumulator, and `into` never changes.
    """
    extras = {"sample_weight": sample_weight, "group": group, "count": count}
    if has_names := hasattr(frame, "columns") and frame.ndim == 2:
        plan = Plan.of(into, y_true, y_pred, *extras.values(), cluster=cluster)
        partitions = partitions_of(frame, plan)
    else:
        given = zip((y_true, y_pred), ("y_true", "y_pred"), strict=True)
        arrays = [frame, *(x for x, default in given if not isinstance(x, str) or x != default)]
        plan, partitions = _from_columns(arrays, into, extras, cluster)

    if not compute:
        return on_dask(partitions, plan, *[] if into is None else [into.copy()])
    counts = on_dask(partitions, plan).compute()
    record_origins(counts, options_of(plan.selection) if has_names else None)
    return counts if into is None else into.merge(counts)


def _from_columns(
    arrays: list[Any], into: BaseAccumulator | None, extras: dict[str, Any], cluster: Any
) -> tuple[Plan, list[Any]]:
    """An array or a series for each input, in their order."""
    kind = (into if isinstance(into, BaseAccumulator) else Accumulator())._sink.kind
    given = {name: array for name, array in extras.items() if array is not None}
    names: dict[str, Any] = {name: name if name in given else None for name in extras}
    if isinstance(keys := given.get("group"), Mapping):  # the columns of slices
        if taken := {*keys} & {*kind.names, *extras, "cluster"} - {"group"}:
            raise ValueError(f"Give the column {show(min(taken))} of the slices another name.")
        del given["group"]
        given, names["group"] = given | dict(keys), list(keys)
    if cluster is not None and cluster is not True:
        given["cluster"], cluster = cluster, "cluster"
    named = dict(zip(kind.names, arrays, strict=False)) | given
    are_series = all(
        hasattr(array, "to_frame") and hasattr(array, "dask") for array in named.values()
    )
    if len(arrays) != len(kind.names) or not (
        are_series or all(hasattr(x, "rechunk") for x in named.values())
    ):
        raise ValueError(
            "Pass a Dask dataframe and the names of its columns, or Dask arrays or series for "
            f"{', '.join(kind.names)}."
        )
    true, pred = ([of.name for of in kind.having(role)] for role in Role)
    plan = Plan.of(into, true, pred, *names.values(), cluster=cluster)
    if are_series:  # as columns of one frame, so that what they share is computed once
        return plan, arrays[0].to_frame(kind.names[0]).assign(**named).to_delayed()
    blocks = {}
    for name, array in named.items():
        if array.shape[0] != arrays[0].shape[0]:
            raise ValueError(
                f"{kind.names[0]} has {arrays[0].shape[0]} rows, but {name} has {array.shape[0]}. "
                "They must be equal, and known: see compute_chunk_sizes()."
            )
        blocks[name] = array.rechunk((arrays[0].chunks[0], *array.shape[1:])).to_delayed().ravel()
    return plan, [dict(zip(blocks, row, strict=True)) for row in zip(*blocks.values(), strict=True)]
