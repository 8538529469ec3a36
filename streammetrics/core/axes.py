"""Arguments with several axes to the flat columns of a batch, and a bad row back to its index."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streammetrics.core.kind import Input, Kind, Role, Values
from streammetrics.errors import RowError, show
from streammetrics.inputs import grids, masks
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.named_columns import require_order

Shape = tuple[int, ...]
_KEYS = ("group", "cluster", "example")


class Flat(NamedTuple):
    """Each argument with one entry per row."""

    arguments: dict[str, Any]
    shape: Shape = ()  # over which the rows run
    # For each argument, the axes of that shape that it has, with None for its class axis.
    axes: dict[str, list[int | None]] = {}  # noqa: RUF012

    def locate(self, error: RowError) -> None:
        if len(axes := self.axes.get(error.argument, ())) > 1:
            index = np.unravel_index(error.row, self.shape)
            error.index = ", ".join(":" if axis is None else str(index[axis]) for axis in axes)
        elif axes:
            error.row //= math.prod(self.shape[1:])


def flattened(kind: Kind, given: dict[str, Any], class_axis: int | None, flatten: bool) -> Flat:
    """`given` holds the kind's inputs, and any others that may go by element or by first axis."""
    if flatten and class_axis is None and kind.takes(Values.SETS, Values.TAGS):
        raise ValueError("flatten=True needs one label per row. For scores, give class_axis.")
    if kind.takes(Values.TAGS):
        return Flat(given | {of.name: _tags(of, given[of.name], class_axis) for of in kind.inputs})

    names = [name for name in kind.names if name in given]
    tables = {x: column(x, given[x]) for x in names if hasattr(type(given[x]), "columns")}
    arrays = {name: grids.as_array(name, tables.get(name, given[name])) for name in names}
    leader = max(reversed(arrays), key=lambda name: arrays[name].ndim)
    whole = shape = tuple(arrays[leader].shape)
    if class_axis is not None:
        class_axis = checked_axis(leader, whole, class_axis)
        shape = whole[:class_axis] + whole[class_axis + 1 :]
    elif (truth := kind.inputs[0]).role is Role.TRUTH and truth.name in given:
        _require_labels(kind, truth.name, arrays[truth.name])
    # A table with a column for each class keeps its names, which the recorder matches to them.
    if tables and (len(whole), class_axis) != (2, 1):
        require_order([*tables.values()], ())
        tables = {}
    flat = Flat(dict(given), shape, {})
    for name, array in arrays.items():
        axes = flat.axes[name] = list(range(len(shape)))
        if class_axis is not None and array.ndim == len(whole):
            axes.insert(class_axis, None)
        if class_axis is not None and tuple(array.shape) == whole:
            if (name, Role.TRUTH, Values.LABELS) in kind.inputs and whole[class_axis] > 1:
                raise _truth_by_class(name, array, class_axis)
            table = tables.get(name)
            flat.arguments[name] = (
                grids.by_class(name, array, class_axis) if table is None else table
            )
        elif squeezed(array.shape) == squeezed(shape):
            flat.arguments[name] = column(name, array.reshape(-1))
        else:
            raise _mismatch(name, tuple(array.shape), leader, whole, class_axis)
    for name in given.keys() - arrays.keys():
        if given[name] is not None and not is_scalar(given[name]):
            flat.arguments[name], flat.axes[name] = _spread(name, given[name], shape)
    return flat


def _require_labels(kind: Kind, name: str, truth: Any) -> None:
    """Refuse to flatten what would be counted as labels and is not, where that is quick to see."""
    if truth.ndim > 3 and not kind.takes(Values.SCORES):
        if advice := masks.one_hot_advice(name, truth):
            raise ValueError(f"{advice} Do the same for predictions that are one-hot.")
    elif truth.ndim == 2 and would_count_padding(kind) and masks.has_padding(truth):
        raise ValueError(f"{name} has {masks.PADDING}. {masks.PADDING_ADVICE}")


def would_count_padding(kind: Kind) -> bool:
    """Whether -100 would become a class without anyone having asked for that."""
    return kind.labels is None and getattr(kind, "ignore_index", masks.PADDING) != masks.PADDING


def checked_axis(name: str, shape: Shape, axis: object) -> int:
    """The option `class_axis` of an argument of this shape, counted from the front."""
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise ValueError(f"class_axis must be the number of an axis, not {show(axis)}.")
    if len(shape) < 2 or not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} has shape {shape}, which leaves no rows for class_axis={axis}.")
    return int(axis) % len(shape)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _mismatch(name: str, shape: Shape, leader: str, whole: Shape, axis: int | None) -> ValueError:
    fitting = [
        other
        for other in range(len(whole))
        if squeezed(whole[:other] + whole[other + 1 :]) == squeezed(shape)
    ]
    remedy = "They must be equal" + (" but for the class axis." if axis is not None else ".")
    if fitting:
        remedy = f"If axis {fitting[-1]} holds the classes, pass class_axis={fitting[-1]}."
    return ValueError(f"{name} has shape {shape}, and {leader} has {whole}. {remedy}")


def _truth_by_class(name: str, truth: Any, axis: int) -> ValueError:
    """A truth that has the class axis, where one label is needed. Flattening may be no way out."""
    if not (remedy := masks.one_hot_advice(name, truth, axis)):
        remedy = "If each element has its own label, pass flatten=True in place of class_axis."
        if masks.are_indicators(truth):
            remedy = f"{masks.overlap_advice(axis, truth.ndim)} {remedy}"
        else:
            remedy = f"The truth comes first, and then the scores. {remedy}"
    return ValueError(f"{name} has {truth.shape[axis]} values along the class axis. {remedy}")


def _spread(name: str, data: Any, shape: Shape) -> tuple[Any, list[int | None]]:
    """Weights, groups, counts or times for each row, and the axes that they were given for."""
    is_vector = getattr(data, "ndim", 1) == 1 and not isinstance(data, list | tuple | Iterator)
    array = data if is_vector else grids.as_array(name, data)
    found = (len(array),) if is_vector else tuple(array.shape)
    if shape and squeezed(found) == squeezed(shape[:1]):
        array = array if is_vector else array.reshape(-1)
        return grids.repeated(name, array, math.prod(shape[1:]), name.startswith(_KEYS)), [0]
    if squeezed(found) == squeezed(shape):
        return array if is_vector else array.reshape(-1), list(range(len(shape)))
    raise ValueError(
        f"{name} has shape {found}. Give it one entry per element, as in {shape}, or one for each "
        "place along the first axis."
    )


def _tags(of: Input, data: Any, class_axis: int | None) -> Any:
    """An array of sequences, in which even one of a single tag stays a sequence."""
    if class_axis is not None and of.role is Role.PREDICTION:
        array = grids.as_array(of.name, data)
        if array.ndim != 3 or (axis := checked_axis(of.name, tuple(array.shape), class_axis)) == 0:
            raise ValueError(
                f"{of.name} has shape {tuple(array.shape)}. With class_axis it needs an axis of "
                "sequences, and then those of positions and of tags."
            )
        return grids.sequences(grids.by_class(of.name, array, axis), len(array))
    if getattr(data, "ndim", None) != 2:
        return data
    return grids.sequences(column(of.name, grids.as_array(of.name, data).reshape(-1)), len(data))
