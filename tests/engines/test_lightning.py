"""The adapter, held to torchmetrics and run by real Lightning."""

import io
import json
import os
import pickle
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    SpanAccumulator,
)
from tests.command import ROOT, Command

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def peers(needs):
    return needs(module="torchmetrics").classification


def agree(ours, theirs, batches):
    for batch in batches:
        assert float(ours(*batch)) == pytest.approx(float(theirs(*batch)), abs=1e-5)
    assert float(ours.compute()) == pytest.approx(float(theirs.compute()), abs=1e-5)


@pytest.mark.parametrize("shape", [(), (9,), (5, 6)])
@pytest.mark.parametrize("ignored", [None, 255])
@pytest.mark.parametrize(
    ("name", "peer", "options"),
    [
        ("macro-f1", "F1Score", {}),
        ("weighted-precision", "Precision", {"average": "weighted"}),
        ("macro-recall", "Recall", {}),
        ("accuracy", "Accuracy", {"average": "micro"}),
        ("macro-iou", "JaccardIndex", {}),
        ("macro-f2", "FBetaScore", {"beta": 2.0}),
        ("mcc", "MatthewsCorrCoef", {}),
        ("kappa", "CohenKappa", {}),
    ],
)
def test_classes_equal_torchmetrics(torch, peers, Metric, name, peer, options, shape, ignored):
    logits, true = torch.randn(3, 60, 8, *shape), torch.randint(6, (3, 60, *shape))
    logits[:, :, 7] = -9  # so 6 is only predicted, and 7 is absent
    true[:, :9] = true[:, :9] if ignored is None else ignored
    for preds in (logits, logits.argmax(2)):
        theirs = getattr(peers, f"Multiclass{peer}")(num_classes=8, ignore_index=ignored, **options)
        agree(
            Metric(Accumulator(ignore_index=ignored), name), theirs, zip(preds, true, strict=True)
        )


@pytest.mark.parametrize("shape", [(), (4, 3)])
def test_scores_and_sets_equal_torchmetrics(torch, peers, Metric, shape):
    logits, true = torch.randn(2, 200, 4, *shape), torch.randint(-1, 4, (2, 200, *shape))
    marks = torch.randint(-1, 2, logits.shape)
    off = {"ignore_index": -1}
    scores, labels = (
        ScoreAccumulator(logits=True, **off),
        ScoreAccumulator(multilabel=True, logits=True, **off),
    )
    for acc, name, theirs, preds, target in [
        (scores, "roc-auc", peers.MulticlassAUROC(4, **off), logits, true),
        (scores, "average-precision", peers.MulticlassAveragePrecision(4, **off), logits, true),
        (scores, "top-2-accuracy", peers.MulticlassAccuracy(4, 2, "micro", **off), logits, true),
        (scores, "calibration-error", peers.MulticlassCalibrationError(4, 10, **off), logits, true),
        (scores, "roc-auc", peers.BinaryAUROC(**off), logits[:, :, 0], marks[:, :, 0])
        if shape
        else (scores, "f1:1", peers.BinaryF1Score(**off), logits[..., 0], marks[..., 0]),
        (labels, "roc-auc", peers.MultilabelAUROC(4, **off), logits, marks),
        (labels, "micro-roc-auc", peers.MultilabelAUROC(4, "micro", **off), logits, marks),
        (labels, "average-precision", peers.MultilabelAveragePrecision(4, **off), logits, marks),
        (labels, "macro-f1", peers.MultilabelF1Score(4, **off), logits, marks),
        (
            MultilabelAccumulator(threshold=0),
            "hamming-loss",
            peers.MultilabelHammingDistance(4),
            logits,
            marks.abs(),
        ),
    ]:
        agree(Metric(acc, name), theirs, zip(preds, target, strict=True))


def test_dice_and_a_constrained_threshold_equal_torchmetrics(torch, peers, Metric):
    from torchmetrics.segmentation import DiceScore

    preds, true = torch.randint(4, (2, 3, 8, 8)), torch.randint(4, (2, 3, 8, 8))
    theirs = DiceScore(5, average="macro", aggregation_level="global", input_format="index")
    agree(Metric(Accumulator(), "macro-dice"), theirs, zip(preds, true, strict=True))
    flags = torch.randint(2, (300,))
    scores = (torch.randn(300) + flags).sigmoid()
    found = (
        ScoreAccumulator()
        .update(flags, scores)
        .best_threshold("recall", at_least={"precision": 0.8})
    )
    assert found == peers.BinaryRecallAtFixedPrecision(0.8)(scores, flags)[1].item()


def test_a_collection_keeps_each_metric_apart(torch, Metric):
    from torchmetrics import MetricCollection

    pattern, logits, true = Accumulator(), torch.randn(50, 3), torch.randint(3, (50,))
    metrics = {"f1": Metric(pattern, "macro-f1"), "more": Metric(pattern, "mcc", "recall:2")}
    collection = MetricCollection(metrics).clone(prefix="val/")
    for rows in torch.arange(50).split(20):
        collection.update(logits[rows], true[rows], sample_weight=rows)
    expected = pattern.empty().update(true, logits, sample_weight=range(50))
    found = {name: value.item() for name, value in collection.compute().items()}
    assert found == {
        "val/f1": expected.f1("macro"),
        **expected.metrics("mcc", "recall:2", prefix="val/"),
    }
    collection.reset()
    assert collection["f1"].accumulator == pattern == Accumulator()
    assert (
        metrics["f1"].higher_is_better,
        Metric(ScoreAccumulator(), "log-loss").higher_is_better,
    ) == (True, False)


def test_it_survives_state_dict_and_torch_load(torch, Metric):
    def module(**options):
        return torch.nn.ModuleDict(
            {"f1": Metric(SpanAccumulator(["O", "B-x"], **options), "micro-f1")}
        )

    saved, loaded, file = module(), module(), io.BytesIO()
    saved.f1.update(torch.randn(4, 9, 2), torch.randint(2, (4, 9)), class_axis=-1)
    torch.save(saved.half().state_dict(), file)
    loaded.load_state_dict(state := torch.load(io.BytesIO(file.getvalue())))
    assert (
        loaded.f1.accumulator
        == saved.f1.accumulator
        == pickle.loads(pickle.dumps(saved)).f1.accumulator
    )
    assert loaded.f1.compute() == saved.f1.compute()
    loaded.load_state_dict({})  # as torchmetrics' checkpoints are
    with pytest.raises(ValueError, match="scheme"):
        module(scheme="IOB2").load_state_dict(state)
    saved.f1.persistent(False)
    assert not saved.state_dict()


def test_wrong_calls_are_refused_at_once(torch, Metric):
    used = Accumulator().update([1], [1])
    for given, message in [
        ((Accumulator(), "f1"), "macro-f1"),
        ((Accumulator(), "roc-auc"), "has no roc-auc"),
        ((used,), "empty"),
        ((Accumulator,), "an accumulator"),
        ((PairedAccumulator(),), "one model"),
    ]:
        with pytest.raises(ValueError, match=message):
            Metric(*given)
    metric, logits, true = (
        Metric(Accumulator(), "accuracy"),
        torch.randn(5, 3),
        torch.randint(3, (5,)),
    )
    metric(logits, true)
    with pytest.raises(ValueError, match="predictions come first"):
        metric(true, logits)
    assert metric.accumulator.n_samples == 5


def test_a_module_that_holds_one_can_be_scripted(torch, Metric):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.f1 = Metric(Accumulator(), "macro-f1")

        def forward(self, x):
            return x + 1

    assert torch.jit.script(Model())(torch.zeros(1)) == 1
    assert not Model().state_dict()


def test_lightning_logs_resets_checkpoints_and_resumes(needs, torch, peers, Metric, tmp_path):
    lightning, seen = needs(module="lightning"), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 3)
            for stage in ("train", "val"):
                self.add_module(f"{stage}_ours", Metric(Accumulator(), "macro-f1"))
                self.add_module(f"{stage}_theirs", peers.MulticlassF1Score(3))

        def step(self, stage, x, y):
            for name in (f"{stage}_ours", f"{stage}_theirs"):
                getattr(self, name)(self.layer(x), y)
                self.log(name, getattr(self, name), on_step=stage == "train", on_epoch=True)
            return torch.nn.functional.cross_entropy(self.layer(x), y)

        def training_step(self, batch):
            return self.step("train", *batch)

        def validation_step(self, batch):
            self.step("val", *batch)

        def on_train_epoch_end(self):
            seen.append({name: float(x) for name, x in self.trainer.callback_metrics.items()})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.3)

    x = torch.randn(96, 4)
    loader = torch.utils.data.DataLoader(list(zip(x, x[:, :3].argmax(1), strict=True)), 32)
    best = lightning.pytorch.callbacks.ModelCheckpoint(
        tmp_path, monitor="val_ours", mode="max", save_last=True
    )
    options = {"logger": False, "enable_progress_bar": False, "callbacks": [best]}
    lightning.Trainer(max_epochs=2, **options).fit(Model(), loader, loader)
    trainer = lightning.Trainer(max_epochs=4, **options)
    trainer.fit(Model(), loader, loader, ckpt_path=best.last_model_path)
    assert len(seen) == 4
    for logged in seen:
        for name in ("val_{}", "train_{}_step", "train_{}_epoch"):
            assert logged[name.format("ours")] == pytest.approx(
                logged[name.format("theirs")], abs=1e-6
            )
    again = trainer.validate(
        Model.load_from_checkpoint(best.best_model_path), loader, verbose=False
    )
    assert again[0]["val_ours"] == pytest.approx(max(logged["val_theirs"] for logged in seen))
    assert again[0]["val_ours"] == pytest.approx(best.best_model_score.item())


def test_two_ranks_count_each_row_once(needs, tmp_path):
    needs(module="lightning")
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    options = {"env": os.environ | loopback, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        lines = [f"-m tests.engines.lightning_ranks {rank} {tmp_path}" for rank in range(2)]
        ranks = [
            stack.enter_context(Command(ROOT).start(x, [sys.executable], **options)) for x in lines
        ]
        for rank, n_by_hand, n_sharded in zip(ranks, (98, 32), (33, 32), strict=True):
            printed = rank.communicate(timeout=300)[0]
            found, twice, logged, n_rows, refusal, expected = json.loads(printed.splitlines()[-1])
            assert found == [pytest.approx(expected, rel=1e-14)] * 2
            assert twice == [pytest.approx(expected, rel=1e-14), n_by_hand]
            assert logged == [pytest.approx(expected)] * 2  # which Lightning may round to float32
            assert n_rows == n_sharded
            assert "without accelerator.prepare" in refusal
            assert rank is ranks[1] or re.search(r"accuracy +0\.9\d +797\n", printed)  # the example
