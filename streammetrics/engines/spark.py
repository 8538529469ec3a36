"""Count Spark dataframes. This needs the `spark` extra, also on the executors, and Java 17."""

from typing import Any, overload

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.engines.docstrings import documented
from streammetrics.extras import require
from streammetrics.io.frames import count_frames
from streammetrics.io.origins import options_of, record_origins
from streammetrics.io.spec import Names
from streammetrics.io.workers import start_run

__all__ = ["accumulate"]

require("pyspark", "spark")


@overload
def accumulate(
    frame: Any,
    y_true: Names = ...,
    y_pred: Names = ...,
    *,
    into: None = ...,
    sample_weight: str | None = ...,
    group: str | None = ...,
    count: str | None = ...,
    cluster: str | bool | None = ...,
    example: str | None = ...,
) -> Accumulator: ...
@overload
def accumulate(
    frame: Any,
    y_true: Names = ...,
    y_pred: Names = ...,
    *,
    into: A,
    sample_weight: str | None = ...,
    group: str | list[str] | None = ...,
    count: str | None = ...,
    cluster: str | bool | None = ...,
    example: str | None = ...,
) -> A: ...
@documented
def accumulate(
    frame: Any,
    y_true: Names = "y_true",
    y_pred: Names = "y_pred",
    *,
    into: BaseAccumulator | None = None,
    sample_weight: str | None = None,
    group: str | list[str] | None = None,
    count: str | None = None,
    cluster: str | bool | None = None,
    example: str | None = None,
) -> BaseAccumulator:
    """Count a dataframe where it lies, as `evaluate` does.

    Plain labels take one `groupBy`. Other kinds, and rows with an `example`, are counted on the
    executors, batch by batch.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        The table, from a classic session or from Spark Connect.
    y_true : str or list of str
        The column of true labels.
    y_pred : str or list of str
        The column of predictions, which may hold MLlib's vectors of scores. Give a list for scores
        with a column per class, or for the two models of a `PairedAccumulator`.
    {into_and_columns}

    Returns
    -------
    accumulator
        `into` with the rows added, or else a new `Accumulator`, or `Slices` of one.

    Examples
    --------
    With a session named `spark`:

    >>> from streammetrics.engines.spark import accumulate
    >>> frame = spark.createDataFrame([("a", "a"), ("b", "a")], ["label", "prediction"])
    >>> accumulate(frame, "label", "prediction").accuracy()
    0.5
    """
    run = start_run(
        into, y_true, y_pred, sample_weight, group, count, cluster=cluster, example=example
    )
    counts = count_frames(frame, run)
    assert isinstance(counts, BaseAccumulator)  # `start_run` has refused a window
    record_origins(counts, options_of(run.spec))
    return counts if into is None else into.merge(counts)
