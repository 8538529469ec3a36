"""An accumulator as a torchmetrics `Metric`, which Lightning can log."""

import math
import sys
import traceback
from typing import Any

from streammetrics.accumulators.base import (
    BaseAccumulator,
    checked_names,
    require_alike,
)
from streammetrics.engines.models import blank_of, update
from streammetrics.extras import require
from streammetrics.loading import from_bytes
from streammetrics.metrics import live, registry

__all__ = ["Metric"]

_Base: Any = require("torchmetrics", "lightning").Metric
_torch = require("torch", "lightning")
_KEY = "counts"


def _is_called_by_lightning() -> bool:
    frames = traceback.walk_stack(sys._getframe())  # noqa: SLF001
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(name.startswith(("lightning.pytorch.", "pytorch_lightning.")) for name in modules)


def _count(
    counts: BaseAccumulator,
    preds: Any,
    target: Any,
    sample_weight: Any = None,
    group: Any = None,
    class_axis: int = 1,
) -> None:
    if getattr(target, "ndim", 0) > getattr(preds, "ndim", math.inf) and 1 not in target.shape[1:]:
        raise ValueError("target has more axes than preds. Here predictions come first.")
    update(counts, target, preds, class_axis, sample_weight, group)


class Metric(_Base):  # type: ignore[misc]
    """The metrics `names` of an empty accumulator: a tensor for one, and else a dict of them.

    **Predictions come first**, as everywhere in torchmetrics. `accumulator` holds this rank's
    counts since the last reset. The keyword arguments are those of any torchmetrics `Metric`.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(self, accumulator: BaseAccumulator, *names: str, **options: Any) -> None:
        # A rank that answered from its cache would leave the others waiting for its counts.
        super().__init__(**{"compute_with_cache": False} | options)
        self.accumulator, self.names = blank_of(accumulator, names), checked_names(names)
        self._is_saved: bool | None = None  # None: if there are any, except by Lightning

    @property
    def higher_is_better(self) -> bool | None:
        ways = {
            registry.METRICS[registry.parse(name).metric].higher_is_better for name in self.names
        }
        return ways.pop() if len(ways) == 1 else None

    def update(
        self,
        preds: Any,
        target: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        class_axis: int = 1,
    ) -> None:
        """Count a batch. Scores have their classes along axis 1, unless `class_axis` differs."""
        _count(self.accumulator, preds, target, sample_weight, group, class_axis)

    @_torch.jit.unused  # type: ignore[untyped-decorator]
    def forward(self, preds: Any, target: Any, **options: Any) -> Any:
        """Count a batch, and return the figures of that batch alone."""
        recorder = self.accumulator._sink
        before = None if self.dist_sync_on_step else recorder.read(live.plain_totals)
        self.update(preds, target, **options)
        if (figures := recorder.read(live.since, before, self.names)) is None:
            _count(batch := self.accumulator.empty(), preds, target, **options)
            figures = self._figures(batch, self.dist_sync_on_step)
        self._forward_cache = self._as_tensors(figures)
        return self._forward_cache

    def compute(self) -> Any:
        """The figures of all ranks. Each must call this, even one that has seen no rows."""
        return self._as_tensors(self._figures(self.accumulator, self.sync_on_compute))

    def _figures(self, counts: BaseAccumulator, of_all_ranks: bool) -> dict[str, float]:
        from streammetrics.engines.torch import all_merge  # late, so that the hint names this extra

        if of_all_ranks and self.distributed_available_fn():
            counts = all_merge(counts, process_group=self.process_group)
        return counts.metrics(*self.names)

    def _as_tensors(self, figures: dict[str, float]) -> Any:
        dtype = _torch.float64 if self.device.type == "cpu" else _torch.float32
        tensors = {
            name: _torch.scalar_tensor(value, dtype=dtype, device=self.device)
            for name, value in figures.items()
        }
        return tensors[self.names[0]] if len(self.names) == 1 else tensors

    def reset(self) -> None:
        super().reset()
        self.accumulator = self.accumulator.empty()

    def merge_state(self, incoming_state: "Metric") -> None:
        self.accumulator.merge(incoming_state.accumulator)

    def persistent(self, mode: bool = False) -> None:
        """Whether every `state_dict` holds the counts, or none."""
        self._is_saved = mode

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # Lightning saves before it resets, so a resumed run would count an epoch twice.
        if (is_saved := self._is_saved) is None:
            is_saved = self.accumulator.n_samples > 0 and not _is_called_by_lightning()
        if is_saved:
            data = bytearray(self.accumulator.to_bytes())  # as a tensor, which `torch.load` allows
            destination[prefix + _KEY] = _torch.frombuffer(data, dtype=_torch.uint8)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        if (data := state_dict.pop(prefix + _KEY, None)) is not None:
            counts = from_bytes(data.to("cpu", _torch.uint8).numpy(), BaseAccumulator)
            require_alike(self.accumulator, counts)
            self.accumulator, self._computed = counts, None
            self._update_count = int(bool(counts.n_samples))
        super()._load_from_state_dict(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        return ", ".join(map(repr, (self.accumulator, *self.names)))
