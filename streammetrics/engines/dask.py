"""Count Dask dataframes and arrays. This needs the `dask` extra, also on the workers."""

from collections.abc import Mapping
from typing import Any, Literal, overload

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.kind import Role
from streammetrics.engines.docstrings import documented
from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.io.merging import added
from streammetrics.io.origins import options_of, record_origins
from streammetrics.io.run import PipelineRun
from streammetrics.io.workers import count_on_dask, dask_partitions, start_run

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
@documented  # type: ignore[misc]
def accumulate(
    frame: Any,
    y_true: Any = "y_true",
    y_pred: Any = "y_pred",
    *,
    into: BaseAccumulator | None = None,
    sample_weight: Any = None,
    group: Any = None,
    count: Any = None,
    cluster: Any = None,
    example: Any = None,
    compute: bool = True,
) -> Any:
    """Count each partition where it lies, and add up the counts in a tree.

    Pass a dataframe and the names of its columns. Or pass Dask arrays or series, as in
    ``accumulate(true, pred)``; the other columns, such as `group`, are then such too.

    Parameters
    ----------
    frame : Dask dataframe, array or series
        The table, or else the true labels.
    y_true : str, list of str, or Dask array or series
        The column of true labels. If `frame` holds the true labels, the predictions go here.
    y_pred : str, list of str, or Dask array or series
        The column of predictions. Give a list for scores with a column per class, or for the two
        models of a `PairedAccumulator`. With arrays, the second model's predictions go here.
    {into_and_columns}
    compute : bool
        If False, return a `Delayed` to use in a larger graph. It gives a new accumulator each time
        that it is computed, and never changes `into`.

    Returns
    -------
    accumulator or Delayed
        `into` with the rows added, or else a new `Accumulator`, or `Slices` of one.

    Examples
    --------
    >>> import dask.array as da
    >>> import dask.dataframe as dd
    >>> from streammetrics.engines.dask import accumulate
    >>> frame = dd.from_dict({"y_true": [0, 1, 1, 0], "y_pred": [0, 1, 0, 0]}, npartitions=2)
    >>> accumulate(frame).accuracy()
    0.75
    >>> accumulate(da.arange(6, chunks=2), da.arange(6, chunks=3)).accuracy()
    1.0
    """
    extras = {"sample_weight": sample_weight, "group": group, "count": count}
    if has_names := hasattr(frame, "columns") and frame.ndim == 2:
        run = start_run(into, y_true, y_pred, *extras.values(), cluster=cluster, example=example)
        partitions = dask_partitions(frame, run.spec)
    else:
        given = zip((y_true, y_pred), ("y_true", "y_pred"), strict=True)
        arrays = [frame, *(x for x, default in given if not isinstance(x, str) or x != default)]
        run, partitions = _from_columns(arrays, into, extras, cluster, example)

    total = count_on_dask(partitions, run)
    if not compute:
        from dask import delayed

        counts = delayed(PipelineRun.finish)(total)
        return counts if into is None else delayed(added)(counts, into.copy())
    counts = total.compute().finish()
    record_origins(counts, options_of(run.spec) if has_names else None)
    return counts if into is None else into.merge(counts)


def _from_columns(
    arrays: list[Any],
    into: BaseAccumulator | None,
    extras: dict[str, Any],
    cluster: Any,
    example: Any,
) -> tuple[PipelineRun, list[Any]]:
    """Start a run over an array or a series for each input, and return it with its partitions."""
    kind = (into if isinstance(into, BaseAccumulator) else Accumulator())._sink.kind
    given = {name: array for name, array in extras.items() if array is not None}
    names: dict[str, str | list[str] | None] = {
        name: name if name in given else None for name in extras
    }
    if isinstance(keys := given.get("group"), Mapping):  # the columns of slices
        if taken := {*keys} & {*kind.names, *extras, "cluster", "example"} - {"group"}:
            raise ValueError(f"Give the column {show(min(taken))} of the slices another name.")
        del given["group"]
        given, names["group"] = given | dict(keys), list(keys)
    if cluster is not None and cluster is not True:
        given["cluster"], cluster = cluster, "cluster"
    if example is not None:
        given["example"], example = example, "example"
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
    run = start_run(into, true, pred, *names.values(), cluster=cluster, example=example)
    if are_series:  # as columns of one frame, so that what they share is computed once
        return run, arrays[0].to_frame(kind.names[0]).assign(**named).to_delayed()
    blocks = {}
    for name, array in named.items():
        if array.shape[0] != arrays[0].shape[0]:
            raise ValueError(
                f"{kind.names[0]} has {arrays[0].shape[0]} rows, but {name} has {array.shape[0]}. "
                "They must be equal, and known: see compute_chunk_sizes()."
            )
        blocks[name] = array.rechunk((arrays[0].chunks[0], *array.shape[1:])).to_delayed().ravel()
    return run, [dict(zip(blocks, row, strict=True)) for row in zip(*blocks.values(), strict=True)]
