"""Evaluate on several ranks of `torch.distributed`. This needs the `torch` extra."""

from collections.abc import Iterator, Sized
from typing import Any

from streammetrics.engines.models import callers
from streammetrics.extras import require
from streammetrics.io.merging import M, added

__all__ = ["all_merge", "shard"]

_distributed = require("torch.distributed", "torch")
_DistributedSampler: Any = require("torch.utils.data", "torch").DistributedSampler


def _rank_and_size(group: object) -> tuple[int, int]:
    if not (_distributed.is_available() and _distributed.is_initialized()):
        return 0, 1
    return _distributed.get_rank(group), _distributed.get_world_size(group)


def all_merge(acc: M, *, process_group: object = None) -> M:
    """Return the total of all ranks, as a new object on each. Every rank must call it.

    Under NCCL, call `torch.cuda.set_device` first.

    Parameters
    ----------
    acc : accumulator, TimeWindow or DecayWindow
        This rank's counts. They stay as they are, so calling this again counts nothing twice.
    process_group : ProcessGroup, optional
        The ranks to add up. By default, all.

    Returns
    -------
    accumulator or window
        The total. If no process group has been started, it is a copy of `acc`.

    Examples
    --------
    >>> import torch
    >>> from streammetrics import Accumulator
    >>> from streammetrics.engines.torch import all_merge
    >>> all_merge(Accumulator().update(torch.tensor([0, 1, 1]), torch.eye(3)))
    <Accumulator: 3 rows, 3 labels>
    """
    parts = [acc] * _rank_and_size(process_group)[1]
    if len(parts) > 1:  # gathered, not reduced: ranks that saw different labels differ in shape
        _distributed.all_gather_object(parts, acc, group=process_group)
    return added(*parts)


class ShardSampler(_DistributedSampler):  # type: ignore[misc]
    """Every n-th row. It is a `DistributedSampler`, since Lightning shards any other kind again.

    The rank is looked up at each use, because a `Trainer` starts the process group only after its
    loaders have been made. The parent's constructor would fix it, and so is not called.
    """

    shuffle = drop_last = False

    def __init__(self, dataset: Sized, process_group: object) -> None:
        self.dataset, self.process_group = dataset, process_group

    @property
    def rank(self) -> int:
        return _rank_and_size(self.process_group)[0]

    @property
    def num_replicas(self) -> int:
        return _rank_and_size(self.process_group)[1]

    def _indices(self) -> range:
        return range(self.rank, len(self.dataset), self.num_replicas)

    def __len__(self) -> int:
        return len(self._indices())

    def __iter__(self) -> Iterator[int]:
        if self.num_replicas > 1 and any(callers("accelerate.data_loader")):
            raise ValueError(
                "Accelerate shards a prepared loader again, which would leave out rows. Use this "
                "loader as it is, without accelerator.prepare."
            )
        return iter(self._indices())


def shard(dataset: Sized, *, process_group: object = None) -> ShardSampler:
    """Return a sampler for evaluation that puts each row of `dataset` on exactly one rank.

    torch's `DistributedSampler` repeats rows to make ranks equally long, which counts those rows
    twice. Training needs equal lengths, so use this sampler only to evaluate.

    Parameters
    ----------
    dataset : Dataset
        Anything with a length.
    process_group : ProcessGroup, optional
        The ranks to share the rows among. By default, all; with no process group, just this one.

    Returns
    -------
    torch.utils.data.Sampler
        The `sampler` for a `DataLoader`. Of n ranks, each gets every n-th row, in order.

    Examples
    --------
    >>> from torch.utils.data import DataLoader
    >>> from streammetrics.engines.torch import shard
    >>> data = [10, 11, 12]
    >>> [batch.tolist() for batch in DataLoader(data, batch_size=2, sampler=shard(data))]
    [[10, 11], [12]]
    """
    return ShardSampler(dataset, process_group)
