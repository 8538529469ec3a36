"""Train a small network with Lightning, and keep the checkpoint with the best macro F1.

python examples/lightning_digits.py [FOLDER [DEVICES]]
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

from streammetrics import Accumulator, ScoreAccumulator
from streammetrics.engines.lightning import Metric
from streammetrics.engines.torch import all_merge, shard


class Digits(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
        self.network = torch.nn.Sequential(*layers)
        self.f1 = Metric(Accumulator(), "macro-f1")  # was MulticlassF1Score(num_classes=10)
        self.top_3 = Metric(ScoreAccumulator(logits=True, max_bins=0), "top-3-accuracy")

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        logits = self.network(batch[0])
        self.f1.update(logits, batch[1])
        self.top_3.update(logits, batch[1])
        self.log_dict({"f1": self.f1, "top_3": self.top_3})

    def on_test_epoch_end(self):
        self.print(all_merge(self.f1.accumulator).report())  # each rank holds its own counts

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def main(folder="build/lightning", devices=1):
    lightning.seed_everything(0)
    images, digits = load_digits(return_X_y=True)
    x, y = torch.tensor(images / 16).float(), torch.tensor(digits)
    train = DataLoader(TensorDataset(x[:1000], y[:1000]), batch_size=64, shuffle=True)
    unseen = TensorDataset(x[1000:], y[1000:])
    # Lightning's own sampler would repeat some of these 797 rows to make the ranks equally long.
    held_out = DataLoader(unseen, batch_size=64, sampler=shard(unseen))
    best = ModelCheckpoint(folder, monitor="f1", mode="max")
    trainer = lightning.Trainer(
        max_epochs=8, devices=devices, callbacks=[best], logger=False, enable_progress_bar=False
    )
    trainer.fit(Digits(), train, held_out)
    trainer.test(ckpt_path="best", dataloaders=held_out, verbose=False)
    trainer.print(f"Best macro F1: {best.best_model_score:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
