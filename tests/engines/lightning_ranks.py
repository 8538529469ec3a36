"""One of two gloo ranks. The second has no rows, by hand and then under a Trainer."""

import json
import sys

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from sklearn.metrics import f1_score

from streammetrics import Accumulator
from streammetrics.engines.lightning import Metric

rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
torch.manual_seed(0)
logits, true = torch.randn(90, 7), torch.randint(7, (90,))
mine = [] if rank else list(zip(logits.split(32), true.split(32), strict=True))

metric = Metric(Accumulator(), "macro-f1")
for batch in mine:
    metric(*batch)
found = [metric.compute().item(), metric.compute().item()]
metric.update(logits[rank::2], true[rank::2])
twice = metric.compute().item(), metric.accumulator.n_samples


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.f1, self.unused = Metric(Accumulator(), "macro-f1"), torch.nn.Linear(1, 1)

    def validation_step(self, batch):
        self.f1.update(*batch)
        self.log("f1", self.f1)


class Started(LightningEnvironment):
    creates_processes_externally = True

    def local_rank(self):
        return rank


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    plugins=[Started()],
    use_distributed_sampler=False,
    logger=False,
    enable_progress_bar=False,
)
batches = torch.utils.data.DataLoader(mine or [(logits[:0], true[:0])], batch_size=None)
found.append(trainer.validate(Model(), batches, verbose=False)[0]["f1"])
print(json.dumps([found, twice, f1_score(true, logits.argmax(1), average="macro")]))
