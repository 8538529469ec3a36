"""Counting tensors on the device that holds them, so that only counts are copied back."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.inputs import tensors as held
from streammetrics.inputs.amounts import is_weight
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.table import Cells

_FRACTION_BITS, _BIAS = 23, 127  # of float32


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
    torch = sys.modules["torch"]
    axes = []
    for tensor in tensors[: len(columns)]:
        if tensor.is_floating_point() != (tensor.ndim > 1) or tensor.dtype == torch.uint64:
            return None
        axes.append(held.winners(tensor) if tensor.ndim > 1 else tensor.long())
    if weights is not None:
        if (split := _summable(tensors[-1])) is None:
            return None
        amounts, exponents = split
        axes.append(exponents)

    ranges = torch.stack([torch.stack(torch.aminmax(axis)) for axis in axes]).tolist()
    spans = [high - low + 1 for low, high in ranges]
    if math.prod(spans) >= 2**63:
        return None
    packed = torch.zeros_like(axes[0])
    for axis, (low, _), span in zip(axes, ranges, spans, strict=True):
        packed = packed * span + (axis - low)
    places, where, rows = torch.unique(packed, return_inverse=True, return_counts=True)

    offsets = np.unravel_index(held.on_host(places), spans)
    coords = [axis + low for axis, (low, _) in zip(offsets, ranges, strict=True)]
    sums = None
    if weights is not None:
        sums = held.on_host(amounts.new_zeros(len(places)).index_add_(0, where, amounts))
        sums = np.ldexp(sums.astype(np.float64), coords.pop())
    coded = [
        Coded(column.name, axis, value_type=bool if tensor.dtype == torch.bool else int)
        for column, axis, tensor in zip(columns, coords, tensors, strict=False)
    ]
    return coded, Cells(tuple(coords), held.on_host(rows), sums)


def _summable(weights: Any) -> tuple[Any, Any] | None:
    """Amounts, and the power of two that each is to be multiplied by.

    Sums of float32 would round, and Apple's GPUs have no float64. Integers stay exact.
    """
    torch = sys.modules["torch"]
    is_double = weights.dtype == torch.float64  # then this device has them
    amounts = weights if is_double else weights.float()
    low, high = (end.item() for end in torch.aminmax(amounts))
    if not (is_weight(low) and is_weight(high)):
        return None
    if is_double:
        return amounts, torch.zeros_like(amounts, dtype=torch.int64)
    if not weights.is_floating_point() and high >= 2 << _FRACTION_BITS:  # float32 rounds those
        return None
    bits = amounts.abs().view(torch.int32).long()
    # Taking one less than the exponent off leaves the leading 1, which the bits only imply.
    exponents = (bits >> _FRACTION_BITS).clamp(min=1)
    return bits - ((exponents - 1) << _FRACTION_BITS), exponents - _BIAS - _FRACTION_BITS
