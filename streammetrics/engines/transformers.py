"""Metrics for Hugging Face's `Trainer`."""

import dataclasses
import sys
from typing import Any, Generic

from streammetrics.accumulators.base import A, checked_names, like
from streammetrics.core.kind import Feature
from streammetrics.core.recorder import Recorder
from streammetrics.engines.models import blank_of, update

__all__ = ["compute_metrics"]

_PADDING = -100  # of the labels, by `Trainer` and by its collators


class ComputeMetrics(Generic[A]):
    """What `Trainer` calls. `accumulator` holds the counts of the last evaluation that ended."""

    def __init__(self, accumulator: A, names: tuple[str, ...]) -> None:
        blank = blank_of(accumulator, names)
        kind = blank._sink.kind
        self._ignored = getattr(kind, "ignore_index", _PADDING)
        if self._ignored is None and Feature.SETS not in kind.offers:
            blank = like(blank, Recorder(dataclasses.replace(kind, ignore_index=_PADDING)))
        self.accumulator, self._names = blank, names
        self._open: A | None = None  # the counts of the evaluation that is going on
        self._loader: Any = None  # and where its batches come from

    def __call__(self, evaluated: Any, compute_result: bool = True) -> dict[str, float]:
        counts, self._open = self._open, None  # an error must leave nothing for the next one
        if counts is None or self._loader is not _active_loader():  # the last one was interrupted
            counts = self.accumulator.empty()
        outputs, labels = evaluated[0], evaluated[1]
        if isinstance(labels, tuple):
            raise ValueError("The model has several labels. Set label_names to the one to judge.")
        # Unless they were joined, these are lists of batches.
        batches = (
            zip(outputs, labels, strict=True) if isinstance(labels, list) else [(outputs, labels)]
        )
        for output, truth in batches:
            self._count(counts, truth, output[0] if isinstance(output, tuple | list) else output)
        if not compute_result:
            self._open, self._loader = counts, _active_loader()
            return {}
        self.accumulator, self._loader = counts, None
        return counts.metrics(*self._names)

    def _count(self, counts: A, truth: Any, output: Any) -> None:
        # Padding is recoded as the label that the accumulator ignores.
        is_recoded = isinstance(self._ignored, int) and self._ignored != _PADDING
        if is_recoded and float(truth.min()) <= _PADDING:
            truth = truth + (truth == _PADDING) * (self._ignored - _PADDING)
        update(counts, truth, output, class_axis=1 if output.ndim > 3 else -1)


def _active_loader() -> Any:
    state = sys.modules.get("accelerate.state")
    return None if state is None else state.GradientState().active_dataloader


def compute_metrics(accumulator: A, *names: str) -> ComputeMetrics[A]:
    """The argument of that name for `Trainer`, with or without `batch_eval_metrics`.

    It gives the metrics `names` of an empty accumulator, by default its usual ones. Labels of -100
    are ignored. Its `accumulator` holds the last evaluation's counts, for a report.
    """
    return ComputeMetrics(accumulator, checked_names(names))
