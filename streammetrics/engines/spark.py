"""Spark dataframes."""

from typing import Any, overload

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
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
) -> A: ...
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
) -> BaseAccumulator:
    """Count a frame where it lies, as `evaluate` does.

    Returns `into` with the counts added, or a new `Accumulator`.
    """
    run = start_run(into, y_true, y_pred, sample_weight, group, count, cluster=cluster)
    counts = count_frames(frame, run)
    assert isinstance(counts, BaseAccumulator)  # `start_run` has refused a window
    record_origins(counts, options_of(run.spec))
    return counts if into is None else into.merge(counts)
