"""What the adapters for training loops share: a model's outputs, as `update` takes them."""

import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Label
from streammetrics.core.axes import checked_axis
from streammetrics.core.kind import Values
from streammetrics.errors import show
from streammetrics.inputs import grids, masks
from streammetrics.metrics.selection import Per


def callers(*packages: str) -> Iterator[FrameType]:
    """The frames of these packages on the call stack, for what a trainer does not pass on."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(packages):
            yield frame
        frame = frame.f_back


def blank_of(
    accumulator: A, names: tuple[str, ...], labels: list[Label] | None, per: Per = None
) -> A:
    """An adapter's own accumulator, so that one can serve as the pattern for several."""
    if not isinstance(accumulator, BaseAccumulator) or len(accumulator._sink.kind.inputs) != 2:
        raise ValueError(f"This takes an accumulator of one model, not {show(accumulator)}.")
    if accumulator.n_samples or accumulator.n_skipped:
        raise ValueError(f"This takes an empty accumulator, not {accumulator}. Use its empty().")
    accumulator.metrics(*names, labels=labels, per=per)  # refuses now, and not after an epoch
    return accumulator.empty()


def is_by_element(accumulator: BaseAccumulator, truth: Any, output: Any) -> bool:
    """Whether an output with several axes has one value for each true label, and no class axis."""
    has_labels = accumulator._sink.kind.inputs[0].values is Values.LABELS
    return has_labels and np.shape(truth) == output.shape


def update(
    accumulator: BaseAccumulator,
    truth: Any,
    output: Any,
    class_axis: int | None,
    weight: Any = None,
    group: Any = None,
) -> None:
    """Count labels, masks or scores. Classes, if there are any, are on `class_axis` or axis 1."""
    axis, flatten = None, False
    if getattr(output, "ndim", 1) > 1:
        if flatten := is_by_element(accumulator, truth, output):
            _require_labels(accumulator, grids.as_array("target", truth), output, class_axis)
        elif output.ndim > 2 or class_axis not in (None, 1, -1):
            axis = 1 if class_axis is None else class_axis
    if type(accumulator) is Accumulator:  # which has a quicker way for small batches
        accumulator.update(
            truth, output, sample_weight=weight, group=group, class_axis=axis, flatten=flatten
        )
    else:
        accumulator._sink.update(
            (truth, output), weight, group, None, class_axis=axis, flatten=flatten
        )


def _require_labels(
    accumulator: BaseAccumulator, truth: Any, output: Any, class_axis: int | None
) -> None:
    """Refuse a truth in the shape of its prediction if it may hold an indicator for each class."""
    kind = accumulator._sink.kind
    axis = 1 if class_axis is None else checked_axis("target", tuple(truth.shape), class_axis)
    if advice := masks.one_hot_advice("The truth", truth, class_axis):
        raise ValueError(f"{advice} Do the same for predictions that are one-hot.")
    if (size := truth.shape[axis]) == 1 or not math.prod(truth.shape):
        return
    n_classes = accumulator._sink.read(lambda counts: len(counts.class_codes()))
    if kind.labels is not None or n_classes > 2:
        is_in_doubt = n_classes in (size, size + 1)  # the background may have no channel
    else:
        is_in_doubt = truth.ndim != 3  # as (N, H, W), the usual shape of masks
    if is_in_doubt and not kind.takes(Values.SCORES):
        ignored = getattr(kind, "ignore_index", None)
        # Padding is a sign of sequences, while indicators may have any other ignored value.
        ignored = ignored if isinstance(ignored, int) and ignored != masks.PADDING else None
        is_in_doubt = masks.are_indicators(truth, ignored) and masks.are_indicators(output)
    if is_in_doubt:
        declare = "declare the classes, as in labels=[0, 1], or " * (kind.labels is None)
        raise ValueError(
            f"The truth has the predictions' shape, and its axis {axis} may hold {size} classes. "
            f"{masks.overlap_advice(axis, truth.ndim)} If each element has its own label, "
            f"{declare}flatten both tensors."
        )
