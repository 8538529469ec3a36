import contextlib

import numpy as np
import pytest

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    SpanAccumulator,
)
from streammetrics.inputs import tensors
from tests import kinds

pytestmark = pytest.mark.full
T, P = kinds.integers(np.random.default_rng(0), 3000)


@pytest.fixture(params=["cpu", "cpu as a device", "cuda"])
def torch(request, needs, monkeypatch):
    """The second run sends CPU tensors down the path of GPU tensors. `fetched` notes the copies."""
    module = needs(module="torch")
    if request.param == "cuda" and not module.cuda.is_available():
        pytest.skip("this machine has no CUDA device")
    monkeypatch.setattr(module, "fetched", None, raising=False)
    if request.param != "cpu":
        module.fetched, on_host = [], tensors.on_host
        monkeypatch.setattr(
            tensors, "on_host", lambda t: module.fetched.append(t.numel()) or on_host(t)
        )
    if request.param == "cpu as a device":
        monkeypatch.setattr(tensors, "on_device", lambda _: True)
        monkeypatch.setattr(tensors, "can_count", lambda _: True)
    with module.device("cuda") if request.param == "cuda" else contextlib.nullcontext():
        yield module


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "bool"])
def test_integer_tensors_send_back_only_counts(torch, dtype):
    t, p, g = (x.astype(dtype) for x in (T, P, T % 2))
    w = np.linspace(0, 1, len(T))
    acc = Accumulator().update(
        *map(torch.tensor, (t, p)), sample_weight=torch.tensor(w), group=torch.tensor(g)
    )
    assert acc == Accumulator().update(t, p, sample_weight=w, group=g)
    assert repr(acc.labels) == repr(np.unique(t).tolist())
    assert torch.fetched is None or 0 < max(torch.fetched) <= 36


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_scores_with_gradients_and_ties(torch, dtype):
    values = np.random.default_rng(0).integers(0, 4, (len(T), 6)) / 4
    scores = torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True)
    acc = Accumulator(ignore_index=3).update(torch.tensor(T)[:, None], scores)
    assert acc == Accumulator(ignore_index=3).update(T, values.argmax(axis=1))
    assert torch.fetched is None or max(torch.fetched) <= 36
    assert ScoreAccumulator().update(torch.tensor(T), scores) == ScoreAccumulator().update(
        T, values
    )


def test_tensors_mix_with_other_containers_and_suit_every_kind(torch):
    t, p, flags = torch.tensor(T), torch.tensor(P), torch.eye(3)
    assert Accumulator().update(t, P.tolist()) == Accumulator().update(T, P)
    assert PairedAccumulator().update(t, p, t) == PairedAccumulator().update(T, P, T)
    assert MultilabelAccumulator().update(flags, flags.bool()).accuracy() == 1
    assert Accumulator().update_one(t[0], p[0]).update([], torch.zeros(0)).n_samples == 1


def test_bad_tensors_are_refused_by_row(torch):
    acc, t = Accumulator(num_classes=2), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="y_pred has a missing value at row 1"):
        acc.update(t, torch.tensor([[1.0, 0], [0, torch.nan]]))
    with pytest.raises(ValueError, match="y_pred has the new value 2 at row 0"):
        acc.update(t, torch.tensor([2, 1]))
    with pytest.raises(ValueError, match="sample_weight has the value -1 at row 1"):
        acc.update(t, t, sample_weight=torch.tensor([1, -1]))
    assert acc.n_samples == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_segmentation_sends_back_only_counts(torch, dtype, layout):
    logits = torch.tensor(np.random.default_rng(0).integers(-3, 3, (3, 6, 25, 40)) / 4)
    masks, expected = torch.tensor(T).reshape(3, 25, 40).byte(), Accumulator(ignore_index=255)
    masks[:, 0], logits[:, 1, 0] = 255, torch.nan
    weights, keys = torch.tensor([0.1, 2.0, 1e-40]), torch.tensor([7, 8, 7])
    given = logits.to(getattr(torch, dtype), memory_format=getattr(torch, layout)).requires_grad_()
    flat = masks.cpu().numpy().ravel(), logits.cpu().numpy().argmax(axis=1).ravel()
    acc = expected.empty().update(masks, given, class_axis=1)
    assert acc == expected.update(*flat)
    acc.update(masks, given, class_axis=1, sample_weight=weights, group=keys)
    extras = {
        "sample_weight": np.repeat(weights.tolist(), 1000),
        "group": np.repeat([7, 8, 7], 1000),
    }
    assert acc == expected.update(*flat, **extras)
    assert torch.fetched is None or max(torch.fetched) <= 3 * 42
    masks[2, 0, 9] = 1
    with pytest.raises(ValueError, match=r"y_pred has a missing value at index \[2, :, 0, 9\]"):
        acc.update(masks, given, class_axis=1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("is_like_apples", [False, True])
def test_weights_stay_exact_on_any_device(torch, monkeypatch, dtype, is_like_apples):
    from torch.overrides import TorchFunctionMode

    class LikeApples(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64
            assert function.__name__ not in ("unique", "index_add_")
            return result

    weights = torch.tensor(np.random.default_rng(0).exponential(size=len(T))).to(
        getattr(torch, dtype)
    )
    if is_like_apples:
        monkeypatch.setattr(tensors, "can_count", lambda _: False)
    with LikeApples() if is_like_apples else contextlib.nullcontext():
        acc = Accumulator().update(torch.tensor(T), torch.tensor(P), sample_weight=weights)
    expected = Accumulator().update(T, P, sample_weight=weights.double().cpu().numpy())
    assert acc.confusion_matrix() == pytest.approx(expected.confusion_matrix(), rel=1e-13)


def test_sequences_of_tensors_are_tags(torch):
    blank, ids = SpanAccumulator(kinds.TAGS), torch.tensor(T % 5).reshape(-1, 10)
    logits = torch.nn.functional.one_hot(ids.roll(1)).bfloat16()
    expected = blank.empty().update(ids.tolist(), ids.roll(1).tolist())
    assert blank.empty().update(ids, logits, class_axis=-1) == expected
    assert blank.update(list(ids), list(ids.roll(1))) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_padding_is_refused_whichever_model_of_a_pair_gives_scores(torch, order):
    models = [torch.eye(3), torch.arange(3)][::order]
    with pytest.raises(ValueError, match=r"the label -100 at row 2.* 0 to 2"):
        PairedAccumulator().update(torch.tensor([0, 1, -100]), *models)
