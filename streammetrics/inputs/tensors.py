"""torch tensors that NumPy cannot view: those on a GPU, and narrow floats."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.counting.table import Cells
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import Coded


def _is_narrow_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() < 4)


def on_device(tensor: Any) -> bool:
    return bool(tensor.device.type != "cpu")


def dense(name: str, tensor: Any) -> Any:
    """A tensor whose values lie in memory one by one."""
    if tensor.is_meta or tensor.is_nested or (tensor.is_complex() and tensor.element_size() < 8):
        raise ValueError(f"{name} is a meta, nested or complex tensor. Pass an ordinary one.")
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def stays_in_torch(tensor: Any) -> bool:
    return tensor.ndim in (1, 2) and (on_device(tensor) or _is_narrow_float(tensor))


def on_host(tensor: Any) -> Array:
    wide = tensor.float() if _is_narrow_float(tensor) else tensor
    return wide.numpy(force=True)  # type: ignore[no-any-return]


class TensorColumn(Column):
    def __init__(self, name: str, tensor: Any) -> None:
        self.name = name
        self.tensor = tensor.detach()[:, 0] if tensor.shape[1:] == (1,) else tensor.detach()
        self.width = self.tensor.shape[1] if self.tensor.ndim == 2 else None

    def __len__(self) -> int:
        return len(self.tensor)

    def take(self, which: Array | slice) -> "TensorColumn":
        return TensorColumn(self.name, self.tensor[which])

    def is_float(self) -> bool:
        return bool(self.tensor.is_floating_point())

    def rounded(self, number: float) -> float:
        return float(self.tensor.new_tensor(number).item())

    def labels(self) -> Coded:
        return self.in_numpy().labels()

    def in_numpy(self) -> ArrayColumn:
        return ArrayColumn(self.name, on_host(self.tensor))

    def tolist(self) -> list[Any]:
        return self.tensor.tolist()  # type: ignore[no-any-return]


def tally_on_device(
    columns: Sequence[Column], weights: Column | None
) -> tuple[list[Coded], Cells] | None:
    """Sum integer tensors and the winners of score matrices where they lie.

    Returns None for anything else, bad values included, which the host then explains.
    """
    given = [*columns] if weights is None else [*columns, weights]
    tensors = [c.tensor for c in given if isinstance(c, TensorColumn) and on_device(c.tensor)]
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
        if not ((amounts >= 0) & amounts.isfinite()).all():
            return None
        sums = on_host(amounts.new_zeros(len(places)).index_add_(0, where, amounts))
    offsets = np.unravel_index(on_host(places), spans)
    coords = tuple(axis + low for axis, (low, _) in zip(offsets, ranges, strict=True))
    coded = [
        Coded(column.name, axis, spelling=bool if tensor.dtype == torch.bool else int)
        for column, axis, tensor in zip(columns, coords, tensors, strict=False)
    ]
    return coded, Cells(coords, on_host(rows), sums)
