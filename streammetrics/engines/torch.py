"""torch.distributed."""

from collections.abc import Sized
from typing import Any

from streammetrics.extras import require
from streammetrics.io.merging import M, added

__all__ = ["all_merge", "shard"]

_distributed = require("torch.distributed", "torch")


def _rank_and_size(group: Any) -> tuple[int, int]:
    if not (_distributed.is_available() and _distributed.is_initialized()):
        return 0, 1
    return _distributed.get_rank(group), _distributed.get_world_size(group)


def all_merge(acc: M, *, process_group: Any = None) -> M:
    """The total over all ranks, as a new object on each. Every rank must call it.

    `acc` stays as it is, so calling this again counts nothing twice.
    """
    parts = [acc] * _rank_and_size(process_group)[1]
    if len(parts) > 1:  # gathered, not reduced: ranks that saw different labels differ in shape
        _distributed.all_gather_object(parts, acc, group=process_group)
    return added(*parts)


def shard(dataset: Sized, *, process_group: Any = None) -> range:
    """This rank's indices into `dataset`, to pass to a `DataLoader` as `sampler`.

    `DistributedSampler` repeats rows to make ranks equally long; here each row is on one rank.
    """
    rank, size = _rank_and_size(process_group)
    return range(rank, len(dataset), size)
