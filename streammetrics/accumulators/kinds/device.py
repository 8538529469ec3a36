"""Counting tensors on the device that holds them, so that only counts are copied back."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from streammetrics.counting.table import Cells
from streammetrics.inputs import tensors as held
from streammetrics.inputs.amounts import is_weight
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.tensors import TensorColumn


def tally_on_device(
    columns: Sequence[Column], weights: Column | None
) -> tuple[list[Coded], Cells] | None:
    """Sum integer tensors and the winners of score matrices where they lie.

    Returns None for anything else, bad values included, which the host then explains.
    """
    given = [*columns] if weights is None else [*columns, weights]
    tensors = [c.tensor for c in given if isinstance(c, TensorColumn) and held.on_device(c.tensor)]
    if len(tensors) < len(given) or len({tensor.device for tensor in tensors}) > 1:
        return None
    torch = sys.modules["torch"]
    axes = []
    for tensor in tensors[: len(columns)]:
        if tensor.is_floating_point() and (tensor.ndim == 1 or tensor.isnan().any()):
            return None
        if tensor.dtype == torch.uint64:
            return None
        axes.append(tensor.argmax(dim=1) if tensor.ndim == 2 else tensor.long())
    ranges = torch.stack([torch.stack(torch.aminmax(axis)) for axis in axes]).tolist()
    spans = [high - low + 1 for low, high in ranges]
    if math.prod(spans) >= 2**63:
        return None
    packed = torch.zeros_like(axes[0])
    for axis, (low, _), span in zip(axes, ranges, spans, strict=True):
        packed = packed * span + (axis - low)
    places, where, rows = torch.unique(packed, return_inverse=True, return_counts=True)
    sums = None
    if weights is not None:
        amounts = tensors[-1].double()
        if not all(is_weight(end.item()) for end in torch.aminmax(amounts)):
            return None
        sums = held.on_host(amounts.new_zeros(len(places)).index_add_(0, where, amounts))
    offsets = np.unravel_index(held.on_host(places), spans)
    coords = tuple(axis + low for axis, (low, _) in zip(offsets, ranges, strict=True))
    coded = [
        Coded(column.name, axis, value_type=bool if tensor.dtype == torch.bool else int)
        for column, axis, tensor in zip(columns, coords, tensors, strict=False)
    ]
    return coded, Cells(coords, held.on_host(rows), sums)
