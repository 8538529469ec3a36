"""One of two gloo ranks: by hand, where the second has no rows, and under default Trainers."""

import json
import os
import runpy
import sys

import accelerate
import lightning
import torch
from sklearn.metrics import f1_score

from streammetrics import Accumulator
from streammetrics.engines.lightning import Metric
from streammetrics.engines.torch import shard

rank, folder = int(sys.argv[1]), sys.argv[2]
# These tell Lightning and Accelerate that the ranks have been started for them.
os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
torch.manual_seed(0)
logits, true = torch.randn(65, 7), torch.randint(7, (65,))
rows = torch.utils.data.TensorDataset(logits, true)
# As in most programs, this is made before the process group. The ranks get 3 batches and 2.
sharded = torch.utils.data.DataLoader(rows, 16, sampler=shard(rows))
torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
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
        self.f1 = Metric(Accumulator(), "macro-f1")
        self.layer = torch.nn.BatchNorm1d(7)  # whose buffers DDP broadcasts in some steps

    def training_step(self, batch):
        return self.layer(batch[0]).square().mean()

    def validation_step(self, batch):
        self.f1.update(*batch)
        self.log("f1", self.f1)

    def on_validation_epoch_end(self):
        self.n_rows = self.f1.accumulator.n_samples

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    max_epochs=2,
    enable_checkpointing=False,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(model := Model(), torch.utils.data.DataLoader(rows, 11), sharded)
logged = [trainer.callback_metrics["f1"].item()]
logged.append(trainer.validate(model, sharded, verbose=False)[0]["f1"])

runpy.run_path("examples/lightning_digits.py")["main"](folder, devices=2)

try:
    list(accelerate.Accelerator(cpu=True).prepare(sharded))
    refusal = None
except ValueError as error:
    refusal = str(error)
expected = f1_score(true, logits.argmax(1), average="macro")
print(json.dumps([found, twice, logged, model.n_rows, refusal, expected]))
