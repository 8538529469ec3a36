"""What the values of an array or a tensor tell about it: labels, indicators or padding."""

import math
from typing import Any

PADDING = -100  # of labels, by the convention of torch's losses and of Hugging Face's collators
PADDING_ADVICE = (
    f"If {PADDING} is padding, pass ignore_index={PADDING}. If it is a class, declare labels."
)
_SURE = 4  # one-hot vectors, from which on an array does not look so by chance


def has_padding(labels: Any) -> bool:
    """Whether any label is -100. Unsigned tensors are left out, since they would wrap it round."""
    is_signed = str(labels.dtype).removeprefix("torch.").startswith(("int", "float"))
    return is_signed and bool((labels == PADDING).any())


def are_indicators(array: Any, ignored: int | None = None) -> bool:
    """Whether every value is 0, 1 or `ignored`."""

    def check(part: Any) -> bool:
        is_flag = (part == 0) | (part == 1)
        return bool((is_flag if ignored is None else is_flag | (part == ignored)).all())

    return check(array[:1]) and check(array)  # the first row nearly always spares a pass over all


def one_hot_advice(name: str, array: Any, class_axis: int | None = None) -> str | None:
    """What to do if an array is one-hot: along `class_axis`, or else along axis 1 or the last."""
    for axis in (1, -1) if class_axis is None else (class_axis,):
        if array.shape[axis] > 1 and math.prod(array.shape) >= _SURE * array.shape[axis]:
            # One vector, or else the first row, nearly always spares a pass over all.
            first = [slice(1)] * array.ndim
            first[axis] = slice(None)
            parts = array[tuple(first)], array[:1] if axis % array.ndim else array, array
            if all(are_indicators(part) and (part.sum(axis) == 1).all() for part in parts):
                return f"{name} is one-hot, so pass its argmax({axis}) in its place."
    return None


def overlap_advice(class_axis: int, n_axes: int) -> str:
    """What to do with indicators of which several may be set at once."""
    option = f", with class_axis={class_axis}" * (n_axes > 2)
    return (
        f"If axis {class_axis} holds an indicator for each class, use MultilabelAccumulator or "
        f"ScoreAccumulator(multilabel=True){option}."
    )


def shape_advice(name: str, array: Any) -> str:
    """What to do with an array of more than two axes that was given with no option."""
    if advice := one_hot_advice(name, array):
        return f"{advice} For scores, also name the axis of their classes, as in class_axis=1."
    usual = (
        "For scores, name the axis of their classes, as in class_axis=1; for two equal shapes, "
        "pass flatten=True if each element has its own label."
    )
    return f"{overlap_advice(1, array.ndim)} {usual}" if are_indicators(array) else usual
