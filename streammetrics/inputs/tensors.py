"""torch tensors that NumPy cannot view: those on a GPU, and narrow floats."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from streammetrics.arrays import Array
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import Coded

if TYPE_CHECKING:
    from torch import Tensor


def is_tensor(data: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(data, torch.Tensor)


def viewed(data: Any) -> Any:
    """A NumPy view of an ordinary tensor in the host's memory; anything else as it is."""
    if is_tensor(data) and not on_device(data):
        try:
            return (data.detach() if data.requires_grad else data).numpy()
        except (TypeError, RuntimeError):  # a type or a layout that NumPy lacks
            pass
    return data


def bits(tensor: Tensor) -> Array:
    """A view of floats as integers, which NumPy can hold even of bfloat16."""
    return on_host(tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")))


def _is_narrow_float(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() < 4)


def on_device(tensor: Tensor) -> bool:
    return not tensor.is_cpu


def can_count(tensor: Tensor) -> bool:
    """Whether its device can be left to sum the rows. The others send their labels to the host.

    Apple's GPUs, for one, have no float64, and their `unique` is reported wrong above 2**24.
    """
    return bool(tensor.is_cuda)


def dense(name: str, tensor: Tensor) -> Tensor:
    """A tensor whose values lie in memory one by one."""
    if tensor.is_meta or tensor.is_nested or (tensor.is_complex() and tensor.element_size() < 8):
        raise ValueError(f"{name} is a meta, nested or complex tensor. Pass an ordinary one.")
    if tensor.is_cuda:
        # Our threads copy on the default stream, which does not wait for work on the caller's.
        sys.modules["torch"].cuda.current_stream(tensor.device).synchronize()
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def stays_in_torch(tensor: Tensor) -> bool:
    return on_device(tensor) or _is_narrow_float(tensor)


def on_host(tensor: Tensor) -> Array:
    wide = tensor.float() if _is_narrow_float(tensor) else tensor
    return wide.numpy(force=True)  # type: ignore[no-any-return]


def winners(scores: Tensor) -> Tensor:
    """The first highest class of each row, or -1 for a NaN, on the device of the scores."""
    best, found = (scores.half() if scores.element_size() < 2 else scores).max(dim=-1)
    return found.masked_fill_(best.isnan(), -1).reshape(-1)


class TensorColumn(Column):
    """A vector or matrix that stays in torch until a chunk of it is read."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        self.name = name
        self.tensor = tensor.detach()[:, 0] if tensor.shape[1:] == (1,) else tensor.detach()
        self.width = self.tensor.shape[1] if self.tensor.ndim == 2 else None

    def __len__(self) -> int:
        return len(self.tensor)

    def take(self, which: Array | slice) -> TensorColumn:
        return TensorColumn(self.name, self.tensor[which])

    def is_float(self) -> bool:
        return bool(self.tensor.is_floating_point())

    def rounded(self, number: float) -> float:
        return float(self.tensor.new_tensor(number).item())

    def on_device(self) -> Tensor | None:
        return self.tensor if on_device(self.tensor) else None

    def winners(self) -> Coded:
        if not on_device(self.tensor):
            return super().winners()
        return Coded.of_winners(self.name, on_host(winners(self.tensor)))

    def labels(self) -> Coded:
        return self.in_numpy().labels()

    def in_numpy(self) -> ArrayColumn:
        return ArrayColumn(self.name, on_host(self.tensor))

    def tolist(self) -> list[Any]:
        return self.tensor.tolist()  # type: ignore[no-any-return]
