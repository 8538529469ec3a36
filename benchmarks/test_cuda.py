"""Tensors on a GPU, beside torchmetrics on the same GPU. Each result ends up on the host."""

import numpy as np
import pytest
import torch
from torchmetrics import classification as peers

from streammetrics import Accumulator, ScoreAccumulator

if not torch.cuda.is_available():
    pytest.skip("this machine has no CUDA device", allow_module_level=True)

torch.manual_seed(0)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def batches(n_batches, *shape, dtype=torch.float32):
    """Logits with their classes on axis 1, each with a truth that it mostly gets right."""
    found = []
    for _ in range(n_batches):
        logits = torch.randn(shape, device="cuda").to(dtype)
        winners = logits.argmax(1)
        is_right = torch.rand(winners.shape, device="cuda") < 0.8
        found.append((logits, winners.where(is_right, torch.randint_like(winners, shape[1]))))
    return found


def with_torchmetrics(metric, data, *arguments):
    """The peer with its checks, as it comes, and without."""

    def run(instance):
        instance.reset()
        for batch in data:
            instance.update(*batch)
        return instance.compute().cpu().numpy()

    checked, unchecked = (metric(*arguments, validate_args=x).cuda() for x in (True, False))
    return {
        "torchmetrics": lambda: run(checked),
        "torchmetrics, unchecked": lambda: run(unchecked),
    }


def counted(acc, data, **options):
    for logits, true in data:
        acc.update(true, logits, **options)
    return acc


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_segmentation(race, dtype):
    data = batches(10, 4, 19, 512, 512, dtype=getattr(torch, dtype))
    race(
        f"CUDA, segmentation logits, 4x19x512x512, {dtype}",
        sum(true.numel() for _, true in data),
        lambda: counted(Accumulator(), data, class_axis=1).confusion_matrix(),
        with_torchmetrics(peers.MulticlassConfusionMatrix, data, 19),
        threads=False,
    )


@pytest.mark.parametrize(("n_rows", "n_classes"), [(64, 10), (1024, 1000)])
def test_batches(race, n_rows, n_classes):
    data = batches(200, n_rows, n_classes)
    race(
        f"CUDA, macro F1, batches of {n_rows:,}x{n_classes:,}",
        len(data) * n_rows,
        lambda: counted(Accumulator(), data).f1("macro"),
        with_torchmetrics(peers.MulticlassF1Score, data, n_classes),
        threads=False,
        agree=close,
    )


@pytest.mark.parametrize("n_rows", [256, 5120])
def test_top_5(race, n_rows):
    data = batches(20, n_rows, 1000)
    race(
        f"CUDA, top-5 accuracy, batches of {n_rows:,}x1,000",
        len(data) * n_rows,
        lambda: counted(ScoreAccumulator(logits=True, max_bins=0), data).top_k_accuracy(5),
        with_torchmetrics(peers.MulticlassAccuracy, data, 1000, 5, "micro"),
        threads=False,
        agree=close,
    )
