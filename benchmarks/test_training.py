"""What a training loop does: tensors, small batches, top-k and entities."""

import numpy as np
import pytest
import torch
from seqeval.metrics import f1_score
from torchmetrics import classification as peers

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator

torch.manual_seed(0)
torch.set_num_threads(2)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def mostly_right(logits):
    shape = logits[:, 0].shape
    return torch.where(
        torch.rand(shape) < 0.8, logits.argmax(1), torch.randint(logits.shape[1], shape)
    )


def looped(metric, batches):
    metric.reset()
    for batch in batches:
        metric.update(*batch)
    return metric.compute()


@pytest.mark.parametrize("form", ["float32", "channels last", "bfloat16"])
def test_segmentation(race, form):
    logits = torch.randn(4, 19, 512, 512)
    masks = mostly_right(logits)
    logits = logits.to(memory_format=torch.channels_last) if form == "channels last" else logits
    logits = logits.bfloat16() if form == "bfloat16" else logits
    metric = peers.MulticlassConfusionMatrix(19, validate_args=False)
    race(
        f"segmentation logits, 4x19x512x512, {form}",
        masks.numel(),
        lambda: Accumulator().update(masks, logits, class_axis=1).confusion_matrix(),
        {
            "`max` and `bincount`": lambda: torch.bincount(
                (masks * 19 + logits.max(1)[1]).ravel()
            ).view(19, 19),
            "torchmetrics": lambda: looped(metric, [(logits, masks)]),
        },
        1.8,
    )


@pytest.mark.parametrize("way", ["update", "Metric.update", "Metric()"])
def test_small_batches(race, way):
    from streammetrics.engines.lightning import Metric

    logits = torch.randn(64_000, 10)
    batches = list(zip(logits.split(64), mostly_right(logits).split(64), strict=True))
    theirs, adapter = (
        peers.MulticlassF1Score(10, validate_args=False),
        Metric(Accumulator(), "macro-f1"),
    )

    def plain():
        acc = Accumulator()
        for scores, true in batches:
            acc.update(true, scores)
        return acc.f1("macro")

    def called(metric):
        metric.reset()
        return [float(metric(*batch)) for batch in batches]

    ours, peer, target = {
        "update": (plain, lambda: looped(theirs, batches), 8),
        "Metric.update": (lambda: looped(adapter, batches), lambda: looped(theirs, batches), 3),
        "Metric()": (lambda: called(adapter), lambda: called(theirs), 3),
    }[way]
    name = f"torch batches of 64x10, `{way}`"
    race(
        name,
        len(logits),
        ours,
        {"torchmetrics, unchecked": peer},
        target,
        threads=False,
        agree=close,
    )


def test_top_5(race, note):
    import tracemalloc

    logits = torch.randn(5120, 1000)
    true, metric = (
        mostly_right(logits),
        peers.MulticlassAccuracy(1000, 5, "micro", validate_args=False),
    )

    def counted():
        return ScoreAccumulator(logits=True, max_bins=0).update(true, logits)

    peer = {"torchmetrics, unchecked": lambda: looped(metric, [(logits, true)])}
    race(
        "top-5 accuracy, 5,120x1,000",
        len(true),
        lambda: counted().top_k_accuracy(5),
        peer,
        3,
        agree=close,
    )
    tracemalloc.start()
    acc = counted()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    note(f"Top-5 of {acc.n_samples:,} rows holds {held / 1e6:.2f} MB, peak {peak / 1e6:.2f} MB.")


@pytest.mark.parametrize(("form", "target"), [("lists", 10), ("integer arrays", 100)])
def test_entities(race, form, target):
    from streammetrics import SpanAccumulator  # here, so that an older commit can run the rest

    tags = np.array(
        ["O", *(f"{p}-{t}" for t in ("PER", "LOC", "ORG", "MISC") for p in "BI")], object
    )
    random, shape = np.random.default_rng(0), (10_000, 20)
    true = np.where(random.random(shape) < 0.7, 0, random.integers(0, 9, shape))
    pred = np.where(random.random(shape) < 0.9, true, random.integers(0, 9, shape))
    lists = tags[true].tolist(), tags[pred].tolist()
    race(
        f"entity F1, 10,000 sequences of 20, {form}",
        true.size,
        lambda: (
            SpanAccumulator(tags).update(*(lists if form == "lists" else (true, pred))).f1("micro")
        ),
        {"seqeval": lambda: f1_score(*lists)},
        target,
        threads=False,
    )


@pytest.mark.parametrize("task", ["binary", "multilabel"])
def test_small_batches_of_scores(race, task):
    from streammetrics.engines.lightning import Metric

    scores = torch.rand(64_000) if task == "binary" else torch.rand(64_000, 28)
    batches = list(zip(scores.split(64), torch.bernoulli(scores).long().split(64), strict=True))
    if task == "binary":
        ours, theirs = (
            Metric(ScoreAccumulator(max_bins=0), "f1:1"),
            peers.BinaryF1Score(validate_args=False),
        )
    else:
        ours = Metric(MultilabelAccumulator(threshold=0.5), "macro-f1")
        theirs = peers.MultilabelF1Score(28, validate_args=False)
    peer = {"torchmetrics, unchecked": lambda: looped(theirs, batches)}
    name = f"torch batches of 64, {task} F1, `Metric.update`"
    race(name, len(scores), lambda: looped(ours, batches), peer, threads=False, agree=close)
