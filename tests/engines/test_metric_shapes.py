"""Shapes that `Metric` could read in two ways are refused, and their neighbours are not."""

import pytest
from sklearn import metrics as sk

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator, SpanAccumulator

pytestmark = pytest.mark.full


def by_class(tensor, axis=1):
    return tensor.movedim(axis, -1).flatten(0, -2)


@pytest.mark.parametrize("shape", [(1, 3, 2, 2), (2, 3, 4, 4, 4), (9, 3)], ids=str)
@pytest.mark.parametrize("num_classes", [None, 3, 4])
def test_overlapping_masks_are_refused_and_the_advice_gives_their_dice(
    torch, Metric, shape, num_classes
):
    preds, target = torch.rand(2, *shape) < 0.7
    metric = Metric(Accumulator(num_classes=num_classes), "macro-dice")
    with pytest.raises(ValueError, match=r"may hold 3 classes.* use MultilabelAccumulator"):
        metric(preds.long(), target.long())
    with pytest.raises(ValueError, match="may hold 3 classes"):
        Metric(ScoreAccumulator(), "accuracy")(preds.float(), target)
    assert metric.accumulator.n_samples == 0
    found = Metric(MultilabelAccumulator(), "macro-dice")(preds, target, class_axis=1)
    assert found == pytest.approx(sk.f1_score(by_class(target), by_class(preds), average="macro"))


def test_ignored_pixels_do_not_hide_overlapping_masks(torch, Metric):
    preds, target = torch.randint(2, (2, 2, 3, 4, 4))
    target[:, :, 0] = 255
    with pytest.raises(ValueError, match="may hold 3 classes"):
        Metric(Accumulator(ignore_index=255), "macro-dice")(preds, target)


@pytest.mark.parametrize("shape", [(8,), (2, 5), (2, 4, 4)], ids=str)
@pytest.mark.parametrize("axis", [1, -1])
def test_one_hot_masks_are_sent_to_argmax_and_not_to_flatten(torch, Metric, shape, axis):
    labels = torch.randint(3, (2, *shape))
    preds, target = (torch.nn.functional.one_hot(x, 3).movedim(-1, axis) for x in labels)
    for blank, output in ((Accumulator(), preds), (ScoreAccumulator(), preds.float())):
        with pytest.raises(ValueError, match=r"one-hot, so pass its argmax") as refusal:
            Metric(blank, "macro-dice")(output, target)
        assert "flatten" not in str(refusal.value)
    found = Metric(Accumulator(), "macro-dice")(preds.argmax(axis), target.argmax(axis))
    assert found == pytest.approx(sk.f1_score(*labels.flip(0).flatten(1), average="macro"))


@pytest.mark.parametrize(
    ("shape", "n_classes", "options"),
    [
        ((2, 3, 4), 2, {}),
        ((2, 1, 4, 4), 2, {}),
        ((2, 3, 4, 4), 5, {}),
        ((2, 3, 4, 4), 2, {"labels": [0, 1]}),
        ((2, 3, 4, 4), 2, {"num_classes": 9}),
        ((6, 9), 2, {"labels": [0, 1]}),
    ],
    ids=str,
)
def test_masks_of_labels_are_counted(torch, Metric, shape, n_classes, options):
    preds, target = torch.randint(n_classes, (2, *shape))
    found = Metric(Accumulator(**options), "dice:1")(preds, target)
    assert found == pytest.approx(sk.f1_score(target.ravel() == 1, preds.ravel() == 1))


def test_a_volume_of_background_is_counted_once_other_classes_were_seen(torch, Metric):
    metric, volume = Metric(Accumulator(), "accuracy"), torch.randint(3, (1, 8, 4, 4))
    metric.update(volume, volume)
    metric.update(volume * 0, volume * 0)
    assert metric.accumulator.n_samples == 256


def test_a_score_per_token_is_counted_once_two_classes_are_declared(torch, Metric):
    scores, target = torch.rand(4, 9), torch.randint(2, (4, 9))
    with pytest.raises(ValueError, match=r"labels=\[0, 1\]"):
        Metric(ScoreAccumulator(), "roc-auc")(scores, target)
    found = Metric(ScoreAccumulator(labels=[0, 1]), "roc-auc")(scores, target)
    assert found == pytest.approx(sk.roc_auc_score(target.ravel(), scores.ravel()))


@pytest.mark.parametrize(
    "blank",
    [Accumulator(), ScoreAccumulator(), SpanAccumulator(["O", "B-x", "I-x", "B-y"])],
    ids=repr,
)
def test_as_many_positions_as_classes_need_class_axis(torch, Metric, blank):
    target = torch.randint(4, (2, 4))
    scores, metric = torch.eye(4)[target], Metric(blank, "accuracy")
    for call in (metric, metric.update):
        with pytest.raises(ValueError, match=r"class_axis=-1 for \(B, T, C\)"):
            call(scores, target)
    assert metric(scores, target, class_axis=-1) == 1
    assert metric(scores.transpose(1, 2), target, class_axis=1) == 1


def test_images_as_wide_and_high_as_their_classes_need_class_axis(torch, Metric):
    with pytest.raises(ValueError, match="class_axis"):
        Metric(Accumulator())(torch.rand(2, 3, 3, 3), torch.randint(3, (2, 3, 3)))


def test_an_earlier_batch_settles_the_axis(torch, Metric):
    metric = Metric(Accumulator(), "accuracy")
    for length in (6, 4):
        target = torch.randint(4, (2, length))
        assert metric(torch.eye(4)[target].transpose(1, 2), target) == 1


def test_indicators_for_each_token_need_class_axis_or_declared_labels(torch, Metric):
    preds, target = torch.randint(2, (2, 4, 6, 3))
    expected = sk.f1_score(by_class(target, -1), by_class(preds, -1), average="macro")
    metric = Metric(MultilabelAccumulator(), "macro-f1")
    with pytest.raises(ValueError, match="class_axis"):
        metric(preds, target)
    assert metric(preds, target, class_axis=-1) == pytest.approx(expected)
    declared = Metric(MultilabelAccumulator(range(3)), "macro-f1")
    assert declared(preds.transpose(1, 2), target.transpose(1, 2)) == pytest.approx(expected)


def test_class_axis_holds_for_a_matrix_too(torch, Metric):
    target = torch.tensor([1, 2, 0])
    assert Metric(Accumulator(), "accuracy")(torch.eye(3)[target].T, target, class_axis=0) == 1
    with pytest.raises(ValueError, match="no rows for class_axis=7"):
        Metric(Accumulator())(target[None], target[None], class_axis=7)


def test_padding_is_not_counted_as_a_class(torch, Metric):
    preds, target = torch.tensor([0, 1, 1]), torch.tensor([0, 1, -100])
    with pytest.raises(ValueError, match="pass ignore_index=-100"):
        Metric(Accumulator(), "accuracy")(preds, target)
    assert Metric(Accumulator(ignore_index=-100), "accuracy")(preds, target) == 1
    wrapped = target.byte()[None]  # whose 156 equals -100 in torch
    assert Metric(Accumulator(), "accuracy")(wrapped, wrapped) == 1
