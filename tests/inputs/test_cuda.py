"""What only a real GPU shows: streams, mixed devices, deterministic mode and Lightning."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    TimeWindow,
)

pytestmark = pytest.mark.full


@pytest.fixture
def torch(needs):
    module = needs(module="torch")
    if not module.cuda.is_available():
        pytest.skip("this machine has no CUDA device")
    module.manual_seed(0)
    return module


def labels_and_scores(torch, n_rows=3000, n_classes=5):
    scores = torch.rand(n_rows, n_classes, device="cuda").softmax(1)
    return torch.randint(n_classes, (n_rows,), device="cuda"), scores


@pytest.mark.usefixtures("four_threads")
@pytest.mark.parametrize("empty", [Accumulator(), ScoreAccumulator(logits=True, max_bins=0)])
@pytest.mark.parametrize("form", ["rows", "grid"])
def test_tensors_that_another_stream_is_still_writing_are_waited_for(torch, empty, form):
    true, scores = labels_and_scores(torch, 4_000_000)
    weights, options = np.ones(len(true)), {}  # on the host, so that threads fetch the chunks
    if form == "grid":
        true, scores = true.view(4, -1), scores.view(4, -1, 5)
        weights, options = weights.reshape(4, -1), {"class_axis": 2}
    expected = empty.empty().update(true, scores, sample_weight=weights, **options)
    late, busy = torch.zeros_like(scores), torch.rand(8192, 8192, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(50):
            busy @ busy
        late.copy_(scores)
        assert empty.empty().update(true, late, sample_weight=weights, **options) == expected


@pytest.mark.parametrize("on_host", ["y_true", "y_pred", "sample_weight", "group"])
def test_any_one_argument_may_lie_on_the_host(torch, on_host):
    true, scores = labels_and_scores(torch)
    given = {"y_true": true, "y_pred": scores, "sample_weight": scores[:, 0], "group": true % 2}
    arrays = {name: tensor.cpu().numpy() for name, tensor in given.items()}
    mixed = given | {on_host: given[on_host].cpu()}
    assert Accumulator().update(**mixed) == Accumulator().update(**arrays)


@pytest.mark.parametrize("n_classes", [2, 1000, 50_000])
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_counts_are_scikit_learns(torch, n_classes, is_deterministic):
    true, pred = torch.randint(n_classes, (2, 300_000), device="cuda") - 1
    weights = torch.rand(len(true), device="cuda")
    torch.use_deterministic_algorithms(is_deterministic)
    try:
        with torch.inference_mode(), torch.autocast("cuda"):
            plain = Accumulator().update(true, pred)
            weighted = Accumulator().update(true, pred, sample_weight=weights)
    finally:
        torch.use_deterministic_algorithms(False)
    t, p, w = true.cpu().numpy(), pred.cpu().numpy(), weights.double().cpu().numpy()
    assert plain.f1() == pytest.approx(f1_score(t, p, average=None))
    assert weighted.f1() == pytest.approx(f1_score(t, p, average=None, sample_weight=w))


def test_every_kind_counts_as_it_does_on_the_host(torch):
    true, scores = labels_and_scores(torch)
    flags = torch.nn.functional.one_hot(true)
    for empty, columns, options in [
        (PairedAccumulator(), (true, scores, scores.flip(1)), {}),
        (ScoreAccumulator(), (true % 2, scores[:, 0]), {}),
        (ScoreAccumulator(multilabel=True), (flags, scores), {}),
        (MultilabelAccumulator(threshold=0.2), (flags, scores), {}),
        (Accumulator(), (true, scores), {"cluster": torch.arange(len(true), device="cuda") // 9}),
        (TimeWindow(Accumulator(), None), (true, scores), {"time": true * 60}),
    ]:
        on_host = {name: tensor.cpu().numpy() for name, tensor in options.items()}
        expected = empty.empty().update(*(x.cpu().numpy() for x in columns), **on_host)
        assert empty.update(*columns, **options) == expected


def test_lightning_logs_the_figure_of_a_model_in_mixed_precision(torch, needs):
    from streammetrics.engines.lightning import Metric

    lightning, seen = needs(module="lightning"), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.f1 = torch.nn.Linear(5, 5), Metric(Accumulator(), "macro-f1")

        def validation_step(self, batch, _):
            logits = self.layer(batch[1])
            assert (logits.device.type, logits.dtype) == ("cuda", torch.bfloat16)
            seen.extend(logits.argmax(1).tolist())
            self.f1(logits, batch[0])
            self.log("f1", self.f1)

    model, true = Model(), torch.randint(5, (3000,))
    rows = torch.utils.data.TensorDataset(true, torch.randn(3000, 5))
    trainer = lightning.Trainer(accelerator="cuda", devices=1, precision="bf16-mixed", logger=False)
    (logged,) = trainer.validate(model, torch.utils.data.DataLoader(rows, 64), verbose=False)
    assert logged["f1"] == pytest.approx(f1_score(true, seen, average="macro"))
