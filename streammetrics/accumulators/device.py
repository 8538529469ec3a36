"""Counting tensors on the device that holds them, so that only counts are copied back."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from streammetrics.inputs import tensors as held
from streammetrics.inputs.amounts import is_weight
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.table import Cells


def tally_on_device(
    columns: Sequence[Column], weights: Column | None
) -> tuple[list[Coded], Cells] | None:
    """Sum integer tensors and the winners of scores where they lie. The winner of a NaN is -1.

    Returns None for anything else, bad weights included, which the host then explains.
    """
    given = [*columns] if weights is None else [*columns, weights]
    tensors = [tensor for column in given if (tensor := column.on_device()) is not None]
    if len(tensors) < len(given) or len({tensor.device for tensor in tensors}) > 1:
        return None
    if not held.can_count(tensors[0]):
        return None
    torch = sys.modules["torch"]
    axes = []
    for tensor in tensors[: len(columns)]:
        if tensor.is_floating_point() != (tensor.ndim > 1) or tensor.dtype == torch.uint64:
            return None
        axes.append(held.winners(tensor) if tensor.ndim > 1 else tensor.long())
    amounts = None if weights is None else tensors[-1].double()  # sums of float32 would round
    if amounts is not None and not all(map(is_weight, torch.stack(amounts.aminmax()).tolist())):
        return None

    ranges = torch.stack([torch.stack(torch.aminmax(axis)) for axis in axes]).tolist()
    spans = [high - low + 1 for low, high in ranges]
    if math.prod(spans) >= 2**63:
        return None
    packed = torch.zeros_like(axes[0])
    for axis, (low, _), span in zip(axes, ranges, spans, strict=True):
        packed = packed * span + (axis - low)
    places, *where, rows = packed.unique(return_inverse=amounts is not None, return_counts=True)

    offsets = np.unravel_index(held.on_host(places), spans)
    coords = [axis + low for axis, (low, _) in zip(offsets, ranges, strict=True)]
    sums = None
    if amounts is not None:
        sums = held.on_host(amounts.new_zeros(len(places)).index_add_(0, where[0], amounts))
    coded = [
        Coded(column.name, axis, value_type=bool if tensor.dtype == torch.bool else int)
        for column, axis, tensor in zip(columns, coords, tensors, strict=False)
    ]
    return coded, Cells(tuple(coords), held.on_host(rows), sums)
