"""What the adapters for training loops share: a model's outputs, as `update` takes them."""

from typing import Any

import numpy as np

from streammetrics.accumulators.base import A, BaseAccumulator, recorder_of
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.kind import Values
from streammetrics.errors import show


def blank_of(accumulator: A, names: tuple[str, ...]) -> A:
    """An adapter's own accumulator, so that one can serve as the pattern for several."""
    if (
        not isinstance(accumulator, BaseAccumulator)
        or len(recorder_of(accumulator).kind.inputs) != 2
    ):
        raise ValueError(f"This takes an accumulator of one model, not {show(accumulator)}.")
    if accumulator.n_samples or accumulator.n_skipped:
        raise ValueError(f"This takes an empty accumulator, not {accumulator}. Use its empty().")
    accumulator.metrics(*names)  # a wrong name is refused now, and not after an epoch
    return accumulator.empty()


def update(
    accumulator: BaseAccumulator,
    truth: Any,
    output: Any,
    class_axis: int,
    weight: Any = None,
    group: Any = None,
) -> None:
    """Count labels, masks or scores. `class_axis` is where classes are, if there are any."""
    sink, flatten = recorder_of(accumulator), False
    n_true, n_pred = getattr(truth, "ndim", 1), getattr(output, "ndim", 1)
    if sink.kind.inputs[0].values is not Values.LABELS:
        has_classes = n_pred > 2
    else:  # a truth may keep the class axis, with a size of 1
        has_classes = n_pred > 2 and (n_pred > n_true or np.shape(truth) != np.shape(output))
        flatten = n_true == n_pred > 1 and not has_classes and np.shape(truth) == np.shape(output)
    axis = class_axis if has_classes else None
    if type(accumulator) is Accumulator:  # which has a quicker way for small batches
        accumulator.update(
            truth, output, sample_weight=weight, group=group, class_axis=axis, flatten=flatten
        )
    else:
        sink.update((truth, output), weight, group, None, axis, flatten)
