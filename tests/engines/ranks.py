"""One gloo rank: python -m tests.engines.ranks RANK SIZE FOLDER"""

import sys

import torch

from streammetrics import Accumulator
from streammetrics.engines.torch import all_merge, shard
from tests.engines.shards import ONE_PASS, TABLES
from tests.kinds import CASES


def main(rank, size, folder):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/meeting", rank=rank, world_size=size
    )
    for case in CASES.values():
        rows = case.rows(0, 101)
        mine = rows.take(list(shard(range(101)))).into(case.empty())
        before = mine.copy()
        assert all_merge(mine) == all_merge(mine) == rows.into(case.empty())
        assert mine == before

    for owners in (range(rank, 4, size), range(4 * (rank == 0))):
        mine = ONE_PASS.empty()
        for number in owners:
            mine.update(*TABLES[number].columns)
        assert all_merge(mine) == ONE_PASS
    assert all_merge(Accumulator()) == Accumulator()

    data = torch.utils.data.TensorDataset(
        torch.tensor([1, 0, 1, 0, 1]), torch.tensor([0, 0, 1, 0, 1])
    )
    mine = Accumulator()
    for true, pred in torch.utils.data.DataLoader(data, 2, sampler=shard(data)):
        mine.update(true, pred)
    total = all_merge(mine)
    print(total.n_samples, total.accuracy())
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
