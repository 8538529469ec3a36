"""What the adapters for training loops share: a model's outputs, as `update` takes them."""

import math
from typing import Any

import numpy as np

from streammetrics.accumulators.base import A, BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.core.kind import Kind, Values
from streammetrics.errors import show

_SURE = 4  # one-hot vectors, from which on a truth does not look so by chance


def blank_of(accumulator: A, names: tuple[str, ...]) -> A:
    """An adapter's own accumulator, so that one can serve as the pattern for several."""
    if not isinstance(accumulator, BaseAccumulator) or len(accumulator._sink.kind.inputs) != 2:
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
    sink, axis, flatten = accumulator._sink, None, False
    if getattr(output, "ndim", 1) > 1:
        # A truth may keep the class axis, with a size of 1.
        if sink.kind.inputs[0].values is not Values.LABELS or np.shape(truth) != output.shape:
            axis = class_axis if output.ndim > 2 else None
        else:
            _require_masks(sink.kind, truth, class_axis)
            flatten = True
    if type(accumulator) is Accumulator:  # which has a quicker way for small batches
        accumulator.update(
            truth, output, sample_weight=weight, group=group, class_axis=axis, flatten=flatten
        )
    else:
        sink.update((truth, output), weight, group, None, axis, flatten)


def _require_masks(kind: Kind, truth: Any, class_axis: int) -> None:
    """Refuse a truth in the shape of its prediction, unless it has a label per element."""
    if (n_classes := truth.shape[class_axis]) == 1 or not math.prod(truth.shape):
        return
    if kind.takes(Values.SCORES):
        is_in_doubt = truth.ndim != 3
    else:
        # A few rows could look so by chance. The first ones nearly always spare a pass over all.
        is_many = math.prod(truth.shape) >= _SURE * n_classes
        is_in_doubt = is_many and all(_is_one_hot(x, class_axis) for x in (truth[:1], truth))
    if is_in_doubt:
        raise ValueError(
            f"The truth has the predictions' shape, and its axis {class_axis} may hold {n_classes} "
            "classes. If it is one-hot, pass its argmax. For several labels per row, use "
            "multilabel=True or MultilabelAccumulator. For a label per element, flatten both."
        )


def _is_one_hot(truth: Any, axis: int) -> bool:
    return bool(((truth == 0) | (truth == 1)).all() and (truth.sum(axis) == 1).all())
