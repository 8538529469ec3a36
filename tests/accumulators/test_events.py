"""Single events, and reads between them, give exactly what a batch gives."""

import itertools
import random
import warnings

import numpy as np
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    TimeWindow,
)
from streammetrics.accumulators.confidence import ConfidenceAccumulator
from streammetrics.core import sink
from streammetrics.inputs.containers import column
from tests.kinds import CASES
from tests.toy import DelayKind

NAMES = ("accuracy", "macro-f1", "macro-precision", "macro-recall", "weighted-jaccard", "recall:3")


def figures(acc):
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = acc.accuracy(), acc.f1("macro"), acc.precision("macro"), acc.recall()
    return found, len(caught)


@pytest.mark.parametrize("size", [None, 1, 30])
@pytest.mark.parametrize(
    "options", [{}, {"num_classes": 14}, {"ignore_index": 2}, {"missing": "skip"}]
)
@pytest.mark.slow
def test_reads_between_events_equal_a_count_from_the_start(size, options, monkeypatch):
    monkeypatch.setattr(sink, "MAX_LOG", 50)
    chance, rows, empty = random.Random(0), [], Accumulator(**options)
    target = empty.empty() if size is None else CountWindow(empty, size)
    for step in range(400):
        true = chance.randrange(2 + step // 35)
        pred = chance.choice([true, true, chance.randrange(2 + step // 35)])
        pred = None if "missing" in options and chance.random() < 0.05 else pred
        rows.append((true, pred, 2 if step == 380 else 1))
        if chance.random() < 0.05:
            target.update(
                np.array([true]), np.array([pred]), sample_weight=[2] if step == 380 else None
            )
        else:
            target.update_one(true, pred, sample_weight=2 if step == 380 else None)
        true, pred, weights = zip(*rows[-(size or 0) :], strict=True)
        expected = empty.empty().update(true, pred, sample_weight=weights)
        if size is None and step % 7:
            np.testing.assert_equal(target.accuracy(), expected.accuracy())
        if size is None and step % 3 == 0:
            np.testing.assert_equal(figures(target), figures(expected))
        if size is not None or step % 5 == 0:
            np.testing.assert_equal(target.metrics(*NAMES), expected.metrics(*NAMES))


SPELLINGS = [True, 1, 1.0, np.True_, np.int8(1), np.float32(1), 1 + 0j, "1", 1.5, None]
ROWS = {
    Accumulator: lambda x: (x, x),
    PairedAccumulator: lambda x: (x, x, x),
    ScoreAccumulator: lambda x: (x, 0.5),
    MultilabelAccumulator: lambda x: ({x}, {x}),
}


def outcome(target, feed):
    try:
        feed(target)
    except ValueError:
        return "refused"
    counts = target.snapshot() if hasattr(target, "snapshot") else target
    return repr((counts.labels, list(counts.groups), counts.n_samples))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda acc: acc, CountWindow, TimeWindow])
@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("as_group", [False, True])
def test_events_and_batches_agree_on_the_types_of_labels(kind, wrap, as_group):
    for first, second in itertools.product(SPELLINGS[:3], SPELLINGS):
        values = [first] * 3 + [second]
        rows = [ROWS[kind](1 if as_group else value) for value in values]
        groups = values if as_group else [None] * 4

        def one_by_one(target, rows=rows, groups=groups):
            for row, group in zip(rows, groups, strict=True):
                target.update_one(*row, group=group)

        def at_once(target, rows=rows, groups=groups):
            target.update(*zip(*rows, strict=True), group=groups)

        assert outcome(wrap(kind()), one_by_one) == outcome(wrap(kind()), at_once), values


@pytest.mark.parametrize("weight", [-1, np.inf, np.nan, "1", 10**400])
@pytest.mark.parametrize("kind", ROWS)
def test_a_bad_weight_is_refused_at_its_own_event(kind, weight):
    acc = kind().update_one(*ROWS[kind](1)).update_one(*ROWS[kind](1), sample_weight=2)
    with pytest.raises(ValueError, match="sample_weight has"):
        acc.update_one(*ROWS[kind](1), sample_weight=weight)
    assert acc.n_samples == 2


def test_a_new_kind_gets_narrow_floats_as_its_events_would_be():
    part = DelayKind().read(DelayKind.inputs[1], column("seconds", np.float32([0.7])))
    assert (part.values >= 0.7).tolist() == [float(np.float32(0.7)) >= 0.7] == [False]


@pytest.mark.parametrize("name", ["indicators", "scores", "logits", "no curves", "label scores"])
def test_small_batches_wait_and_equal_one_pass(name):
    case = CASES[name]._replace(weighted=False, grouped=False)
    rows, acc = case.rows(0, 3000), case.empty()
    whole = rows.into(case.empty())
    for start in range(0, 2990, 10):
        rows.take(slice(start, start + 10)).into(acc)
    rows.take(slice(2990, None)).one_by_one(acc)
    for array in rows.columns:
        array[:] = 0  # what waits is a copy
    assert acc == whole


def test_a_small_batch_waits_only_if_it_is_sure_to_count():
    acc = ScoreAccumulator(ignore_index=9).update([0, 1], [0.2, 0.7])
    acc.update(np.array([1, 9]), np.array([0.1, 0.5]))
    assert acc._sink.log.events
    for true, score in ((2, 0.5), (0.5, 0.5), (1, 1.5), (1, np.nan)):
        with pytest.raises(ValueError, match="at row 1"):
            acc.update(np.array([0, true]), np.array([0.5, score]))
    assert acc.update(np.array([9]), np.array([7.0])).n_samples == 3
    sets = MultilabelAccumulator(threshold=0.7).update(np.eye(2), np.eye(2))
    for scores in (np.eye(2, dtype="f4") * 0.7, np.eye(2) * 0.7, np.eye(2, dtype=int)):
        sets.update(np.eye(2), scores)
    assert sets.accuracy() == 1


def test_new_labels_wait_only_while_they_are_sure_to_be_taken():
    acc = Accumulator().update_one(0, 0).update_one(0, 1)
    for label in range(2, 50):
        acc.update_one(label, label - label % 2)
    with pytest.raises(ValueError, match="text"):
        acc.update_one("a", "a")
    assert (acc.labels, acc.accuracy()) == ([*range(50)], 0.5)
    declared = Accumulator([0, 1]).update_one(0, 0).update_one(0, 1)
    with pytest.raises(ValueError, match="declared"):
        declared.update_one(2, 2)
    assert acc.reset().update_one("a", "a").labels == ["a"]


def test_a_long_log_of_repeats_and_of_weighted_events_equals_one_batch():
    true, pred, group = np.random.default_rng(0).integers(0, 20, (3, 20_000))
    weights = np.where(group == 0, 0.5, 1)
    acc = Accumulator()
    for t, p, weight in zip(true.tolist(), pred.tolist(), weights.tolist(), strict=True):
        acc.update_one(t, p, sample_weight=None if weight == 1 else weight)
    assert acc == Accumulator().update(true, pred, sample_weight=weights)


@pytest.mark.parametrize("threshold", [0.1, [0.1, 0.5]])
def test_a_row_of_float16_reaches_a_threshold_in_every_event(threshold):
    acc = ScoreAccumulator(multilabel=True, threshold=threshold)
    for _ in range(4):  # The later ones could wait.
        acc.update_one({0, 1}, np.array([0.1, 0.9], np.float16))
    assert acc.metrics("micro-recall") == {"micro-recall": 1.0}


def test_a_small_batch_does_not_wait_with_a_prediction_that_will_be_refused():
    true, confidence = np.array([0, 1]), np.array([0.9, 0.8])
    acc = ConfidenceAccumulator([0, 1]).update(true, true, confidence)
    with pytest.raises(ValueError, match="y_pred has the new value 7 at row 1"):
        acc.update(true, np.array([0, 7]), confidence)
    assert acc.update(true, true, confidence).n_samples == 4


@pytest.mark.parametrize("wrap", [lambda acc: acc, lambda acc: CountWindow(acc, 10)])
def test_an_ignored_event_does_not_wait_once_rows_need_clusters(wrap):
    target = wrap(Accumulator([0, 1], ignore_index=-1)).update_one(-1, 0)
    target.update([0], [0], cluster=["ann"])
    with pytest.raises(ValueError, match="with and without clusters"):
        target.update_one(-1, 0)
    assert target.metrics("accuracy") == {"accuracy": 1.0}
