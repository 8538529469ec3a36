"""An accumulator as a torchmetrics `Metric`, for Lightning. This needs the `lightning` extra."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, cast

from streammetrics.accumulators.base import BaseAccumulator, checked_names, require_alike
from streammetrics.arrays import Label
from streammetrics.core.axes import would_count_padding
from streammetrics.core.kind import Values
from streammetrics.engines.docstrings import documented
from streammetrics.engines.models import blank_of, callers, is_by_element, update
from streammetrics.extras import require
from streammetrics.inputs.dynamo import untraced
from streammetrics.inputs.masks import PADDING, PADDING_ADVICE
from streammetrics.loading import from_bytes
from streammetrics.metrics import live, registry, selection

__all__ = ["Metric"]

_torchmetrics = require("torchmetrics", "lightning")
_torch = require("torch", "lightning")
_Base: Any = _torchmetrics.Metric
Tensor = Any  # torch's, whose types are not checked here
_STATE = "counts"
_OWN_GROUP = "Leave out compute_groups, and give one Metric several names instead."


@documented
class Metric(_Base):  # type: ignore[misc]
    """An accumulator as a torchmetrics metric. **Predictions come first**, as in torchmetrics.

    It works in `self.log`, `MetricCollection` and `ModelCheckpoint`.

    Parameters
    ----------
    accumulator : accumulator
        An empty accumulator of one model, whose kind and options are used. It is left as it is.
    {names}
    {averaged_labels}
    {per}
    **options
        The keyword arguments of any torchmetrics `Metric`, such as `sync_on_compute`.

    Attributes
    ----------
    accumulator : accumulator
        This rank's counts since the last reset. For a report of all ranks, pass it to `all_merge`.

    Examples
    --------
    {metric}
    >>> metric.update(torch.eye(2), torch.tensor([0, 0]))
    >>> metric.compute()
    tensor(0.5000, dtype=torch.float64)
    """

    is_differentiable = False
    full_state_update = False
    __jit_unused_properties__: ClassVar[list[str]] = [*_Base.__jit_unused_properties__, _STATE]
    __hash__ = object.__hash__  # the parent's would serialize the counts
    _has_axis_1 = False  # whether the shapes of a batch have shown that classes are on that axis
    # Earlier pickles lack these. They have no annotations, which TorchScript would try to resolve.
    labels = cast("list[Label] | None", None)
    per = cast(selection.Per, None)

    def __init__(
        self,
        accumulator: BaseAccumulator,
        *names: str,
        labels: Iterable[Label] | None = None,
        per: selection.Per = None,
        **options: object,
    ) -> None:
        # A rank that answered from its cache would leave the others waiting for its counts.
        super().__init__(**{"compute_with_cache": False} | options)
        self.names, self.labels, self.per = checked_names(names), selection.read_labels(labels), per
        self.accumulator = blank_of(accumulator, names, self.labels, per)
        self._is_saved: bool | None = None  # None: if there are any, except by Lightning
        self.add_state(_STATE, _torch.empty(0, dtype=_torch.uint8))

    @property
    def higher_is_better(self) -> bool | None:
        """Whether higher values are better, or None if the named metrics do not all agree on it.

        Examples
        --------
        {metric}
        >>> metric.higher_is_better
        True
        """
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
        class_axis: int | None = None,
    ) -> None:
        """Count a batch.

        Parameters
        ----------
        {preds_and_target}
        {sample_weight}
        {group}
        class_axis : int, optional
            The axis of the scores that holds the classes. The default is 1, as in torchmetrics.
            Pass -1 for tokens of shape (batch, length, classes).

        Examples
        --------
        {metric}
        >>> metric.update(torch.tensor([[0.9, 0.1], [0.2, 0.8]]), torch.tensor([0, 1]))
        >>> metric.accumulator
        <Accumulator: 2 rows, 2 labels>
        """
        self._count(self.accumulator, preds, target, sample_weight, group, class_axis)

    def _count(
        self,
        counts: BaseAccumulator,
        preds: Any,
        target: Any,
        sample_weight: Any = None,
        group: Any = None,
        class_axis: int | None = None,
    ) -> None:
        n_axes = getattr(preds, "ndim", math.inf)
        if getattr(target, "ndim", 0) > n_axes and 1 not in target.shape[1:]:
            raise ValueError("target has more axes than preds. Here predictions come first.")
        is_assumed = class_axis is None and 2 < n_axes < math.inf and not self._has_axis_1
        is_assumed = is_assumed and preds.shape[1] > 1 and not is_by_element(counts, target, preds)
        if is_assumed and _may_have_classes_last(counts, preds.shape):
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, so its classes could be on axis 1 or on "
                "the last. Pass class_axis=1 for (N, C, ...), or class_axis=-1 for (B, T, C)."
            )
        update(counts, target, preds, class_axis, sample_weight, group)
        if is_assumed:  # so that a later batch whose length happens to equal C is not refused
            self._has_axis_1 = True

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        """Do the parent's bookkeeping without its handling of gradients, which we never keep."""

        @functools.wraps(update)
        def counted(*args: object, **options: object) -> None:
            # A module's `__setattr__` would take a third of the time of a small batch.
            self.__dict__.update(_computed=None, _update_count=self._update_count + 1)
            update(*args, **options)

        return untraced(counted)

    def _wrap_compute(self, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return untraced(super()._wrap_compute(compute))

    @_torch.jit.unused  # type: ignore[untyped-decorator]
    @untraced
    def forward(self, preds: Any, target: Any, **options: Any) -> Tensor:
        """Count a batch, and return the metrics of that batch alone. Calling the metric does this.

        Parameters
        ----------
        {preds_and_target}
        **options
            The keyword arguments of `update`.

        Returns
        -------
        {figures}

        Examples
        --------
        {metric}
        >>> [metric(torch.eye(2), torch.tensor(target)).item() for target in ([0, 1], [1, 0])]
        [1.0, 0.0]
        """
        recorder = self.accumulator._sink
        is_plain = not self.dist_sync_on_step and self.labels is None and self.per is None
        before = recorder.read(live.plain_totals) if is_plain else None
        self.update(preds, target, **options)
        if (figures := recorder.read(live.since, before, self.names)) is None:
            self._count(batch := self.accumulator.empty(), preds, target, **options)
            figures = self._figures(batch, self.dist_sync_on_step)
        self._forward_cache = self._as_tensors(figures)
        return self._forward_cache

    def compute(self) -> Tensor:
        """Return the metrics of all rows since the last reset, over all ranks.

        Every rank must call this, even one that has seen no rows.

        Returns
        -------
        {figures}

        Examples
        --------
        >>> import torch
        >>> from streammetrics import Accumulator
        >>> from streammetrics.engines.lightning import Metric
        >>> metric = Metric(Accumulator(), "accuracy", "recall:1")
        >>> metric.update(torch.tensor([0, 1]), torch.tensor([1, 1]))
        >>> {name: value.item() for name, value in metric.compute().items()}
        {'accuracy': 0.5, 'recall:1': 0.5}
        """
        if self.update_called and not self.accumulator.n_samples and self._has_foreign_states():
            raise ValueError(f"A compute group has updated another metric instead. {_OWN_GROUP}")
        return self._as_tensors(self._figures(self.accumulator, self.sync_on_compute))

    def _has_foreign_states(self) -> bool:
        """Whether a compute group has handed over the states of one of torchmetrics' own."""
        public = (value for name, value in vars(self).items() if not name.startswith("_"))
        return any(isinstance(value, _torch.Tensor | list) for value in public)

    def _figures(self, counts: BaseAccumulator, of_all_ranks: bool) -> dict[str, float]:
        from streammetrics.engines.torch import all_merge  # late, so that the hint names this extra

        if of_all_ranks and self.distributed_available_fn():
            counts = all_merge(counts, process_group=self.process_group)
        if would_count_padding(counts._sink.kind) and PADDING in counts.labels:
            raise ValueError(f"The accumulator has counted the label {PADDING}. {PADDING_ADVICE}")
        return counts.metrics(*self.names, labels=self.labels, per=self.per)

    def _as_tensors(self, figures: dict[str, float]) -> Tensor:
        dtype = _torch.float64 if self.device.type == "cpu" else _torch.float32
        tensors = {
            name: _torch.scalar_tensor(value, dtype=dtype, device=self.device)
            for name, value in figures.items()
        }
        return tensors[self.names[0]] if len(self.names) == 1 else tensors

    @untraced
    def reset(self) -> None:
        """Forget all rows, as at the end of an epoch.

        Examples
        --------
        {metric}
        >>> metric.update(torch.eye(2), torch.tensor([0, 0]))
        >>> metric.reset()
        >>> metric.accumulator.n_samples
        0
        """
        self.accumulator = self.accumulator.empty()  # first, since the parent reads the state
        super().reset()

    # `Running`, compute groups and `merge_state` move counts by reading and setting a metric's
    # declared states, which must be tensors. Ours is made on demand, and is a copy.

    @property
    @untraced
    def counts(self) -> Tensor:
        """The accumulator's bytes, as a tensor. Setting an empty tensor forgets all counts.

        This is the state that torchmetrics' wrappers copy. To read the counts, use `accumulator`.

        Examples
        --------
        {metric}
        >>> metric.counts.dtype
        torch.uint8
        """
        return _torch.frombuffer(bytearray(self.accumulator.to_bytes()), dtype=_torch.uint8)

    @counts.setter
    @untraced
    def counts(self, data: Tensor) -> None:
        self.accumulator, self._computed = self._decode(data), None

    def _decode(self, data: Tensor) -> BaseAccumulator:
        if not data.numel():
            return self.accumulator.empty()
        counts = from_bytes(data.to("cpu", _torch.uint8).numpy(), BaseAccumulator)
        try:
            require_alike(self.accumulator, counts)
        except ValueError as error:
            if any(callers("torchmetrics.collections")):
                raise ValueError(f"{error} {_OWN_GROUP}") from None
            raise
        return counts

    @untraced
    def _reduce_states(self, incoming_state: Mapping[str, Tensor]) -> None:
        self.accumulator.merge(self._decode(incoming_state[_STATE]))

    def _sync_dist(self, *args: object, **options: object) -> None:
        """Do nothing, since `compute` gathers the counts itself."""

    def _copy_state_dict(self) -> dict[str, Tensor]:
        return {}  # what `unsync` restores, and syncing has changed nothing

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = ()) -> object:
        return super()._apply(fn, (*exclude_state, _STATE))  # the counts stay on the host

    def persistent(self, mode: bool = False) -> None:
        """Choose whether every `state_dict` holds the counts, or none does.

        Until this is called, a `state_dict` holds the counts if there are any. Lightning's own
        checkpoints then hold none, because a resumed run would count an epoch twice.

        Parameters
        ----------
        mode : bool
            True to save the counts always, and False to save them never.

        Examples
        --------
        {metric}
        >>> metric.persistent(True)
        >>> list(metric.state_dict())
        ['counts']
        """
        self._is_saved = mode

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, _: bool) -> None:
        # Lightning saves before it resets, so a resumed run would count an epoch twice.
        if (is_saved := self._is_saved) is None:
            by_lightning = any(callers("lightning.pytorch.", "pytorch_lightning."))
            is_saved = self.accumulator.n_samples > 0 and not by_lightning
        if is_saved:
            destination[prefix + _STATE] = self.counts  # a tensor, which `torch.load` allows

    def _load_from_state_dict(self, states: dict[str, Tensor], prefix: str, *more: object) -> None:
        if (data := states.pop(prefix + _STATE, None)) is not None:
            self.counts = data
            self._update_count = int(bool(self.accumulator.n_samples))
        super()._load_from_state_dict(states, prefix, *more)

    def extra_repr(self) -> str:
        """Return the text that torch shows between the brackets when it prints the metric.

        Returns
        -------
        str
            The accumulator and the names of the metrics.

        Examples
        --------
        {metric}
        >>> metric.extra_repr()
        "<Accumulator: 0 rows, 0 labels>, 'accuracy'"
        """
        return ", ".join(map(repr, (self.accumulator, *self.names)))


def _may_have_classes_last(counts: BaseAccumulator, shape: Sequence[int]) -> bool:
    """Whether scores of this shape would fit their target with the classes on the last axis too."""
    kind = counts._sink.kind
    if kind.takes(Values.SETS) and len(shape) == 3:  # the target has their shape, either way
        return kind.labels is None or len(kind.labels) == shape[-1]
    return len(set(shape[1:])) == 1


def _refuse_classwise(parent: object, name: str, child: object) -> None:
    """Refuse `ClasswiseWrapper`, which needs a vector and would take a dict's keys for figures."""
    if isinstance(parent, _torchmetrics.ClasswiseWrapper):
        while isinstance(child, _torchmetrics.wrappers.Running):
            child = child.base_metric
        if isinstance(child, Metric):
            raise ValueError(
                "ClasswiseWrapper cannot wrap this Metric. Name a figure for each class instead, "
                'as in Metric(accumulator, "f1:0", "f1:1"), whose compute gives a dict.'
            )


# The wrapper calls nothing on the metric that it takes, so only this hook can tell.
_torch.nn.modules.module.register_module_module_registration_hook(_refuse_classwise)
