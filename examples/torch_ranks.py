"""Evaluate a small network on two ranks. `digits.py` credits the data.

python examples/torch_ranks.py
"""

import os
import sys
import tempfile

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

from streammetrics import Accumulator
from streammetrics.engines.torch import all_merge, shard

RANKS = 2


def trained() -> tuple[torch.nn.Module, TensorDataset]:
    """A model, and 797 rows that it has not seen: a number that two ranks cannot share evenly."""
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[:1000]), y[:1000]).backward()
        optimizer.step()
    return model.eval(), TensorDataset(x[1000:], y[1000:])


@torch.no_grad()
def evaluate(rank: int, meeting: str, model: torch.nn.Module, data: TensorDataset) -> None:
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=RANKS)
    acc = Accumulator()
    for x, y in DataLoader(data, batch_size=128, sampler=shard(data)):
        acc.update(y, model(x))
    total = all_merge(acc)
    if rank == 0:
        print(total.report())
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(evaluate, (f"file://{folder}/meeting", *trained()), RANKS)
