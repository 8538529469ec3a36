"""Masks, padded sequences and their scores, held to the same rows flattened by hand."""

import tracemalloc

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import streammetrics as sm
from streammetrics import Accumulator, ScoreAccumulator

RANDOM = np.random.default_rng(0)
SHAPE = 3, 37, 61  # more pixels in an image than the kernel takes at a time


def masks_and_logits(classes=5, dtype=np.float32):
    """With many ties, both zeros and both infinities."""
    values = np.array([-np.inf, -2, -0.5, -0.0, 0, 0.5, 3, np.inf])
    logits = RANDOM.choice(values, (SHAPE[0], classes, *SHAPE[1:]), p=[0.14] * 7 + [0.02])
    return RANDOM.integers(0, classes, SHAPE), logits.astype(dtype)


def rows(scores, axis=1):
    return np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis])


LAYOUTS = {
    "planes": lambda x: x,
    "channels last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "fortran": np.asfortranarray,
    "cropped": lambda x: np.pad(x, [(0, 1), (1, 0), (2, 1), (0, 3)])[:-1, 1:, 2:-1, :-3],
    "strided": lambda x: np.repeat(x, 2, axis=3)[..., ::2],
    "flipped": lambda x: x[:, ::-1].copy()[:, ::-1],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")) if x.dtype.kind == "f" else x,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("classes", [5, 70])
def test_any_layout_and_precision_gives_the_first_maximum(layout, dtype, classes):
    masks, logits = masks_and_logits(classes, dtype)
    winners, given = logits.astype(float).argmax(axis=1).ravel(), LAYOUTS[layout](logits)
    expected = Accumulator().update(masks.ravel(), winners)
    assert Accumulator().update(masks, given, class_axis=1) == expected
    assert Accumulator().update(masks, given, class_axis=-3, group="all").groups["all"] == expected


def test_threads_split_anywhere(four_threads, monkeypatch):
    monkeypatch.setattr("streammetrics.kernels.strided._THREAD_SCORES", 500)
    monkeypatch.setattr("streammetrics.core.kind._CHUNK_VALUES", 5000)
    masks, logits = masks_and_logits()
    expected = Accumulator().update(masks.ravel(), rows(logits))
    for extra in ({}, {"sample_weight": np.ones(3)}):
        assert Accumulator().update(masks, logits, class_axis=1, **extra) == expected


@pytest.mark.parametrize("labels", [None, range(5), [4, 3, 2, 1, 0], [*"abcde"]])
@pytest.mark.parametrize("ignored", [255, 0])
def test_columns_follow_the_labels_and_padding_may_hold_anything(labels, ignored):
    masks, logits = masks_and_logits()
    masks[:, :5], logits[:, 2, :5] = ignored, np.nan
    if isinstance(labels, list) and labels[0] == "a":
        masks, ignored = np.array([*labels, "-"])[masks.clip(0, 5)], [*labels, "-"][min(ignored, 5)]
    blank = Accumulator(labels, ignore_index=ignored)
    expected = blank.empty().update(masks[:, 5:].ravel(), rows(logits[:, :, 5:]))
    assert blank.update(masks, logits, class_axis=1) == expected


def test_scores_of_padded_sequences_are_dropped_unread():
    true, logits = RANDOM.integers(0, 4, (6, 9)), RANDOM.normal(size=(6, 9, 4))
    scores = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    true[:, 6:], scores[:, 6], scores[:, 7:] = -100, np.nan, -100
    blank = ScoreAccumulator(ignore_index=-100)
    expected = blank.empty().update(true[:, :6].ravel(), scores[:, :6].reshape(-1, 4))
    assert blank.empty().update(true, scores, class_axis=-1) == expected
    assert blank.update(true[:, 6:], scores[:, 6:], class_axis=-1).n_samples == 0


def test_every_kind_and_window_takes_them():
    masks, logits = masks_and_logits()
    logits, flat = logits.clip(-9, 9), masks.ravel()
    flags, ones = logits > 0, np.random.default_rng(1).random(SHAPE)
    for blank, given, by_hand, options in [
        (
            sm.PairedAccumulator(),
            (masks, logits, masks),
            (flat, rows(logits), flat),
            {"class_axis": 1},
        ),
        (
            sm.MultilabelAccumulator(threshold=0),
            (flags, logits),
            (rows(flags), rows(logits)),
            {"class_axis": 1},
        ),
        (
            ScoreAccumulator(multilabel=True, logits=True),
            (flags, logits),
            (rows(flags), rows(logits)),
            {"class_axis": 1},
        ),
        (
            ScoreAccumulator(),
            (masks > 2, ones[:, None]),
            (flat > 2, ones.ravel()),
            {"flatten": True},
        ),
        (
            sm.CountWindow(Accumulator(), 99),
            (masks[:, None], logits),
            (flat, rows(logits)),
            {"class_axis": 1},
        ),
    ]:
        assert blank.empty().update(*given, **options) == blank.update(*by_hand)
    window, times = sm.TimeWindow(Accumulator()), np.array([0, 60, 120])
    expected = window.empty().update(flat, flat, time=times.repeat(masks[0].size))
    assert window.update(masks, masks, flatten=True, time=times) == expected


@pytest.mark.parametrize("name", ["sample_weight", "group", "count"])
def test_extras_go_by_element_or_by_the_first_axis(name):
    masks, logits = masks_and_logits()
    for given in ([3, 0, 2], pa.array([3, 0, 2]), RANDOM.integers(0, 4, SHAPE)):
        each = np.broadcast_to(np.asarray(given).T, SHAPE[::-1]).T.ravel()
        expected = Accumulator().update(masks.ravel(), rows(logits), **{name: each})
        assert Accumulator().update(masks, logits, class_axis=1, **{name: given}) == expected


def test_nested_lists_and_empty_arrays_are_ordinary():
    acc = Accumulator().update([["a", "b"], ["b", "b"]], [["a", "a"], ["b", "b"]], flatten=True)
    assert acc == Accumulator().update([*"abbb"], [*"aabb"])
    assert Accumulator().update([[0, 1]], [[[0.9, 0.1], [0.2, 0.8]]], class_axis=2).accuracy() == 1
    assert (
        not Accumulator().update(np.zeros((0, 4), int), np.zeros((0, 3, 4)), class_axis=1).n_samples
    )


def test_errors_give_the_original_index():
    masks, logits = masks_and_logits()
    acc, odd, holed, weights = (
        Accumulator(num_classes=5),
        masks.copy(),
        logits.copy(),
        np.ones(SHAPE),
    )
    odd[2, 17, 30], holed[1, 3, 4, 5], weights[0, 36, 1] = 255, np.nan, -1
    for true, pred, extra, message in [
        (odd, logits, {}, r"y_true has the new value 255 at index \[2, 17, 30\]"),
        (odd[:, None], logits, {}, r"at index \[2, :, 17, 30\]"),
        (masks, holed, {}, r"y_pred has a missing value at index \[1, :, 4, 5\]"),
        (masks, logits, {"sample_weight": weights}, r"-1 at index \[0, 36, 1\]"),
        (masks, logits, {"sample_weight": [1, 1, -1]}, "-1 at row 2"),
        (masks, logits, {"group": ["a", 1, "b"]}, "the number 1 at row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            acc.update(true, pred, class_axis=1, **extra)
    assert acc == acc.empty()


def test_the_natural_wrong_calls_name_the_right_one():
    masks, logits = masks_and_logits()
    for pred, options, message in [
        (logits, {}, "class_axis=1; for two equal shapes, pass flatten=True"),
        (logits, {"flatten": True}, "pass class_axis=1"),
        (logits, {"class_axis": -1}, "pass class_axis=1"),
        (logits, {"class_axis": 4}, "no rows for class_axis=4"),
        (logits, {"class_axis": True}, "number of an axis"),
        (masks, {"class_axis": 1}, "flatten=True"),
        (masks.transpose(0, 2, 1), {"flatten": True}, "must be equal"),
        (logits[:, :, ::2], {"class_axis": 1}, "must be equal but for the class axis"),
        (logits[:, 0].clip(0, 1), {"flatten": True}, "scores go to ScoreAccumulator"),
        (masks, {"flatten": True, "sample_weight": np.ones(5)}, "along the first axis"),
    ]:
        with pytest.raises(ValueError, match=message):
            Accumulator().update(masks, pred, **options)
    with pytest.raises(ValueError, match="unlike lengths"):
        Accumulator().update([[0], [0, 1]], [[0], [0, 1]], flatten=True)


@pytest.mark.parametrize("blank", [Accumulator(), ScoreAccumulator(logits=True)], ids=repr)
def test_a_truth_with_a_class_axis_gets_advice_that_fits_its_values(blank):
    masks, logits = masks_and_logits()
    logits, one_hot = logits.clip(-9, 9), np.moveaxis(np.eye(5, dtype=int)[masks], -1, 1)
    with pytest.raises(ValueError, match=r"one-hot, so pass its argmax\(1\)") as refusal:
        blank.update(one_hot, logits, class_axis=1)
    assert "flatten" not in str(refusal.value)
    followed = blank.empty().update(one_hot.argmax(1), logits, class_axis=1)
    assert followed == blank.empty().update(masks.ravel(), rows(logits))
    with pytest.raises(ValueError, match=r"use MultilabelAccumulator .* with class_axis=1"):
        blank.update(logits > 0, logits, class_axis=1)


def test_one_hot_masks_are_not_flattened_and_binary_volumes_are():
    masks, _ = masks_and_logits()
    for one_hot in (np.eye(5)[masks], np.moveaxis(np.eye(5)[masks], -1, 1)):
        with pytest.raises(ValueError, match="one-hot, so pass its argmax"):
            Accumulator().update(one_hot, one_hot, flatten=True)
        one_hot[-1, -1, -1] = 1
        assert Accumulator().update(one_hot, one_hot, flatten=True).n_samples == one_hot.size


def test_padding_among_flattened_labels_is_refused_unless_it_is_ignored_or_declared():
    true, pred = np.array([[0, 1, -100]]), np.array([[0, 1, 1]])
    with pytest.raises(ValueError, match="pass ignore_index=-100"):
        Accumulator().update(true, pred, flatten=True)
    assert Accumulator(ignore_index=-100).update(true, pred, flatten=True).accuracy() == 1
    assert Accumulator([-100, 0, 1]).update(true, pred, flatten=True).accuracy() == 2 / 3


@pytest.mark.parametrize("extra", [{}, {"group": [*"ab"]}])
@pytest.mark.parametrize("layout", ["planes", "channels last", "cropped"])
def test_the_logits_are_not_copied(layout, extra):
    masks, logits = np.zeros((2, 128, 128), int), np.zeros((2, 100, 128, 128), np.float16)
    acc, logits = Accumulator(), LAYOUTS[layout](logits)
    acc.update(masks, logits, class_axis=1, **extra)
    tracemalloc.start()
    acc.update(masks, logits, class_axis=1, **extra)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes / 4


def test_small_batches_of_scores_count_as_their_winners_do():
    acc, by_hand = Accumulator(ignore_index=-1), Accumulator(ignore_index=-1)
    for _ in range(5):
        true, scores = RANDOM.integers(-1, 3, 64), RANDOM.random((64, 3), np.float32)
        assert acc.update(true, scores) == by_hand.update(true, scores.argmax(axis=1))
    scores[true.argmax(), 1] = np.nan
    with pytest.raises(ValueError, match="missing value"):
        acc.update(true, scores)
    turned = Accumulator([2, 1, 0]).update([0, 1, 2], [0, 1, 2])
    assert turned.update(np.array([2, 1, 0]), np.eye(3)).accuracy() == 1


def test_padding_that_is_not_ignored_is_refused():
    with pytest.raises(ValueError, match=r"-100 at index \[0, 1\].* 0 to 2.* ignore_index"):
        Accumulator().update(np.array([[0, -100]]), np.eye(3)[None, :2], class_axis=-1)


def test_iterators_give_weights_and_groups_by_the_first_axis():
    true, pred = [[0, 1], [1, 1]], [[0, 1], [0, 1]]
    extras = {"sample_weight": iter([1, 3]), "group": map(str.upper, "ab")}
    acc = Accumulator().update(true, pred, flatten=True, **extras)
    assert (acc.accuracy(), acc.groups["B"].accuracy()) == (5 / 8, 0.5)
