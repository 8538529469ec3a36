"""`labels=` and `per="group"` of `metrics`."""

import numpy as np
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    AuditAccumulator,
    CountWindow,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
)
from streammetrics.engines.transformers import compute_metrics
from tests import kinds

RATES = {"precision": sk.precision_score, "dice": sk.f1_score, "iou": sk.jaccard_score}
AVERAGES = ["macro", "micro", "weighted"]


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("labels", [[1, 2], [4], [3, 1, 77]])
def test_labels_equal_scikit_learn(average, labels):
    random = np.random.default_rng(0)
    (true, pred), weights = kinds.integers(random, 300), random.random(300)
    acc = Accumulator().update(true, pred, sample_weight=weights)
    options = {"labels": labels, "average": average, "sample_weight": weights, "zero_division": 0}
    wanted = {f"{average}-{name}": x(true, pred, **options) for name, x in RATES.items()}
    wanted |= acc.metrics("accuracy", "recall:0")
    assert acc.metrics(*wanted, labels=labels) == pytest.approx(wanted)


@pytest.mark.parametrize("average", AVERAGES)
def test_labels_choose_columns_of_scores(average):
    true, logits = kinds.label_scores(np.random.default_rng(0), 300)
    acc = ScoreAccumulator([*"edcba"], multilabel=True, logits=True).update(true, logits)
    true, logits = true[:, [3, 0]], logits[:, [3, 0]]
    wanted = {
        f"{average}-roc-auc": sk.roc_auc_score(true, logits, average=average),
        f"{average}-average-precision": sk.average_precision_score(true, logits, average=average),
        f"{average}-f1": sk.f1_score(true, logits > 0, average=average),
    }
    alone = ScoreAccumulator(multilabel=True, logits=True).update(true, logits)
    wanted |= alone.metrics(f"{average}-ks", f"{average}-recall-at-precision-0.8")
    assert acc.metrics(*wanted, labels=["b", "e"]) == pytest.approx(wanted)


def test_pairs_slices_windows_and_trainers_take_labels():
    true, pred, other = kinds.integers(np.random.default_rng(0), 200, models=2)
    wanted = pytest.approx(sk.f1_score(true, pred, labels=[1, 2], average="macro"))
    for key, counts in (
        ("a/macro-f1", PairedAccumulator().update(true, pred, other)),
        ("macro-f1", Slices(Accumulator()).update(true, pred, group={"x": other})),
        ("macro-f1", CountWindow(Accumulator(), 200).update(true, pred)),
    ):
        assert counts.metrics("macro-f1", labels=[1, 2])[key] == wanted
    named = Accumulator(dict(enumerate("abcdef")))
    trainer = compute_metrics(named, "macro-f1", labels=iter("bc"))
    assert trainer((np.eye(6)[pred], true))["macro-f1"] == wanted


@pytest.mark.parametrize("declared", [None, range(7)])
def test_the_mean_over_groups_equals_a_loop(declared):
    random = np.random.default_rng(0)
    (true, pred), group = kinds.integers(random, 240), random.integers(0, 40, 240)
    acc = Accumulator(declared).update(true, pred, group=group)
    parts = [(true[group == key], pred[group == key]) for key in np.unique(group)]
    for average in AVERAGES:
        seen = ((a, b, list({1, 2} & {*a, *b})) for a, b in parts)
        values = [
            sk.f1_score(a, b, labels=x, average=average, zero_division=0) for a, b, x in seen if x
        ]
        assert len(values) < len(parts)
        (found,) = acc.metrics(f"{average}-dice", labels=[1, 2], per="group").values()
        assert found == pytest.approx(np.mean(values))
    wanted = {
        "accuracy": np.mean([np.mean(a == b) for a, b in parts]),
        "recall:1": np.mean([np.mean(b[a == 1] == 1) for a, b in parts if 1 in a]),
        "macro-dice": np.mean([sk.f1_score(a, b, average="macro") for a, b in parts]),
    }
    assert acc.metrics(*wanted, per="group") == pytest.approx(wanted)
    assert np.isnan([*acc.empty().metrics(per="group", labels=[1]).values()]).all()


def test_users_with_nothing_to_rank_are_left_out():
    random = np.random.default_rng(0)
    (true, scores), user = kinds.scores(random, 120), random.integers(0, 40, 120)
    parts = [(true[user == key], scores[user == key]) for key in np.unique(user)]
    wanted = {
        "roc-auc": np.mean([sk.roc_auc_score(*x) for x in parts if len({*x[0]}) == 2]),
        "average-precision": np.mean([sk.average_precision_score(*x) for x in parts if 1 in x[0]]),
        "brier-score": np.mean([np.mean((a - b) ** 2) for a, b in parts]),
    }
    acc = ScoreAccumulator().update(true, scores, group=user)
    assert acc.metrics(*wanted, per="group") == pytest.approx(wanted)
    assert np.isnan([*acc.empty().metrics(*wanted, per="group").values()]).all()


@pytest.mark.full
def test_dice_per_image_equals_torchmetrics(needs):
    needs(module="torchmetrics")
    import torch
    from torchmetrics.segmentation import DiceScore

    from streammetrics.engines.lightning import Metric

    masks = kinds.integers(np.random.default_rng(0), 8 * 25, 3)
    true, pred = (torch.tensor(x).reshape(8, 5, 5) for x in masks)
    true[0], pred[0], true[1] = true[0] % 2, pred[0] % 2, 0
    theirs = DiceScore(3, include_background=False, average="macro", input_format="index")
    ours = Metric(Accumulator(num_classes=3), "macro-dice", labels=[1, 2], per="group")
    pooled = Metric(Accumulator(num_classes=3), "macro-dice", labels=[1, 2])
    for batch in (slice(4), slice(4, 8)):
        wanted = theirs(pred[batch], true[batch]).item()
        found = ours(pred[batch], true[batch], group=np.arange(8)[batch])
        assert found.item() == pytest.approx(wanted)
        flat = true[batch].ravel(), pred[batch].ravel()
        assert pooled(*flat[::-1]) == pytest.approx(
            sk.f1_score(*flat, labels=[1, 2], average="macro")
        )
    assert ours.compute().item() == pytest.approx(theirs.compute().item())


REFUSED = {
    "holds none": (Accumulator(), "accuracy", {"labels": [1]}),
    "each once": (Accumulator(), "macro-f1", {"labels": [1, 1]}),
    "none of the classes": (Accumulator([0, 1]), "macro-f1", {"labels": [2]}),
    "is ignored": (Accumulator(ignore_index=0), "macro-f1", {"labels": [0]}),
    "but the classes are": (Accumulator().update([1], [1]), "macro-f1", {"labels": ["1"]}),
    "covers all": (MultilabelAccumulator().update([{1, 2}], [{1}]), "samples-f1", {"labels": [1]}),
    "scores are for": (ScoreAccumulator().update([0, 1], [0.1, 0.9]), "roc-auc", {"labels": [0]}),
    "1 of 1 have none": (Accumulator().update([1], [1]), "accuracy", {"per": "group"}),
    "slices have": (Slices(Accumulator()), "accuracy", {"per": "group"}),
    "An audit": (AuditAccumulator(), "accuracy", {"per": "group"}),
    "per must": (Accumulator(), "accuracy", {"per": "image"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_choice_with_no_meaning_is_refused(message):
    counts, name, options = REFUSED[message]
    with pytest.raises(ValueError, match=message):
        counts.metrics(name, **options)


@pytest.mark.parametrize("cluster", [None, True])
def test_the_interval_of_a_named_average_takes_labels(cluster):
    true, pred = kinds.integers(np.random.default_rng(0), 3000)
    acc = Accumulator().update(true, pred, cluster=cluster)
    found = acc.interval("macro-dice", labels=[1, 2])
    assert found.estimate == pytest.approx(sk.f1_score(true, pred, labels=[1, 2], average="macro"))
    assert found == acc.interval("f1", "macro", labels=[1, 2]) != acc.interval("macro-dice")
    pair = PairedAccumulator().update(true, pred, true, cluster=cluster)
    gain = pair.difference("macro-dice", labels=[1, 2])
    assert gain == pair.difference("f1", "macro", labels=[1, 2])
    assert gain.estimate == pytest.approx(1 - found.estimate)
    with pytest.raises(ValueError, match='by="group"'):
        acc.interval("macro-dice", labels=[1, 2], per="group")
    with pytest.raises(ValueError, match="Only the average of a rate"):
        acc.interval("recall:1", labels=[1, 2])
