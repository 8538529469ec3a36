"""Examples of mistakes, against a naive loop over the rows."""

import datetime
import pathlib
import pickle
import uuid
from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    TimeWindow,
    combine,
    from_bytes,
)
from streammetrics.core import examples as sketch
from streammetrics.inputs.batch import Batch
from streammetrics.undo import Undo
from tests.kinds import CASES, integers, words

MASK = 2**64 - 1


def fixed_hash(text):
    """FNV-1a and SplitMix64, as docs/state-format.md specifies them."""
    x = 0xCBF29CE484222325
    for byte in text.encode():
        x = (x ^ byte) * 0x100000001B3 & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return (x ^ x >> 31) >> 2


def sample(values):
    return sorted(set(map(str, values)), key=fixed_hash)[:10]


def naive(true, pred, ids):
    found = defaultdict(list)
    for t, p, value in zip(true, pred, ids, strict=True):
        if t != p:
            found[t, p].append(value)
    return {cell: sample(values) for cell, values in found.items()}


def kept(acc):
    pairs = ((t, p) for t in acc.labels for p in acc.labels if t != p)
    return {cell: found for cell in pairs if (found := acc.examples(*cell))}


def all_wrong(values):
    return Accumulator().update([0] * len(values), [1] * len(values), example=values).examples(0, 1)


def mistakes_in(acc):
    """What an accumulator of one row has counted as wrong."""
    acc = acc.b if isinstance(acc, PairedAccumulator) else acc
    counts = acc._sink.read(lambda counts: counts.kind.decisions(counts))
    if "labels" in counts.kind.tables:
        cells = counts.cells("labels")
        pairs = zip(counts.labels.values(cells.coords[1]), cells.coords[2], strict=True)
        return [(x, None) if outcome == 1 else (None, x) for x, outcome in pairs if outcome]
    if "labelled" in counts.kind.tables:
        pred, *_, true = counts.cells("labelled").coords[1:]
    else:
        _, true, pred = counts.answers().coords
    names = [*counts.labels.contents("labels").tolist(), None]
    return [(names[t], names[p]) for t, p in zip(true, pred, strict=True) if t != p]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(CASES) - {"estimate", "estimates", "toy", "no truth"}))
def test_every_kind_keeps_the_rows_that_it_counted_as_mistakes(name):
    case, expected = CASES[name], defaultdict(list)
    rows = case.rows(0, 150)
    weights = rows.keywords.get("sample_weight", np.ones(150))
    for row in np.flatnonzero(weights):
        for cell in mistakes_in(rows.take(slice(row, row + 1)).into(case.empty())):
            expected[cell].append(row)
    acc = rows.into(case.empty(), example=np.arange(150))
    acc = acc.b if name == "paired" else acc
    assert len(expected) > 1
    assert {cell: acc.examples(*cell) for cell in expected} == {
        cell: sample(values) for cell, values in expected.items()
    }
    assert len(acc._sink.counts.examples.pooled().cells) == len(expected)


@pytest.mark.parametrize("name", ["estimate", "no truth"])
def test_a_kind_with_no_truth_refuses_examples(name):
    case = CASES[name]
    with pytest.raises(ValueError, match="cannot tell which rows"):
        case.rows(0, 5).into(TimeWindow(case.empty()), example=range(5))
    with pytest.raises(ValueError, match="cannot tell which rows"):
        case.empty().examples(0, 1)


def test_each_group_and_slice_has_the_examples_of_its_own_rows():
    random = np.random.default_rng(0)
    (true, pred), ids = integers(random, 5000, 3), random.integers(0, 3000, 5000)
    area, age = random.choice(["EU", "US"], 5000), random.integers(0, 60, 5000)
    grouped = Accumulator().update(true, pred, group=area, example=ids, cluster=ids)
    slices = Slices(Accumulator(), bins={"age": [30]})
    slices.update(true, pred, group={"area": area, "age": age}, example=ids)
    assert kept(grouped) == kept(slices) == kept(slices.total) == naive(true, pred, ids)
    eu = area == "EU"
    assert kept(grouped.groups["EU"]) == naive(true[eu], pred[eu], ids[eu])
    assert kept(slices["area"]["EU"]) == naive(true[eu], pred[eu], ids[eu])
    both = eu & (age < 30)
    assert kept(slices["area", "age"]["EU", "under 30"]) == naive(true[both], pred[both], ids[both])


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        lambda x: np.array(x, float),
        lambda x: np.array(x, str),
        lambda x: list(map(str, x)),
        lambda x: [str(v) if v % 2 else v for v in x],
        pd.Series,
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: pd.Series(map(str, x), dtype="category"),
        lambda x: pl.Series(map(str, x)),
        lambda x: pa.chunked_array([x[:7], x[7:]]),
        lambda x: pa.array(["", *map(str, x)])[1:],
        lambda x: pa.array(map(str, x)).dictionary_encode(),
    ],
)
def test_every_container_gives_the_same_sample(convert):
    values = [*range(-20, 20), 2**40] * 3
    assert all_wrong(convert(values)) == sample(values)


@pytest.mark.parametrize("convert", [list, pa.array, pl.Series])
def test_a_long_text_keeps_both_ends(convert):
    texts = [
        letter * size + str(n) for letter in "aé🙂" for size in (298, 299, 900) for n in (1, 10)
    ]
    short = [x if len(x) <= 300 else f"{x[:200]}…{x[-99:]}" for x in texts]
    assert all_wrong(convert(texts)) == sample(short)
    assert all_wrong(convert(texts + short)) == sample(short)


def test_other_values_become_their_usual_text_and_missing_ones_are_left_out():
    values = [None, "", np.nan, 0.5, pathlib.PurePosixPath("a/b.png"), datetime.date(2024, 1, 2)]
    values += [uuid.UUID(int=1), 2**70, "\ud800", -(2**63)]
    expected = ["0.5", "a/b.png", "2024-01-02", uuid.UUID(int=1), 2**70, "\\ud800", -(2**63)]
    assert all_wrong(values) == sample(expected)
    assert all_wrong(np.array([0.1, np.nan], np.float32)) == ["0.1"]
    assert all_wrong(np.array([-(2**63), 0])) == sample([-(2**63), 0])
    assert all_wrong(pa.array([None, "", "a"])) == ["a"]


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ("id", "single value"),
        (["a"], "has 2 rows, but example has 1"),
        ([[1, 2], [3, 4]], "several values per row"),
        (["a", object()], "example has the value <object .* at row 1"),
    ],
)
def test_a_bad_example_changes_nothing(example, message):
    acc = Accumulator().update(["a"], ["b"], example=[1])
    before = acc.to_bytes()
    with pytest.raises(ValueError, match=message):
        acc.update(["a", "new"], ["b", "a"], example=example)
    assert acc.to_bytes() == before


def test_wrong_questions_are_refused():
    acc = Accumulator().update([0, 1], [1, 1], example=["a", "b"])
    assert acc.examples(1, 0) == acc.examples(5, 0) == []
    for target, labels, message in [
        (acc, (1, 1), "only of mistakes"),
        (acc, ("0", "1"), "none of the labels"),
        (Accumulator([0, 1]), (0, 2), "none of the labels"),
        (Accumulator().update([0], [1]), (0, 1), "Pass IDs or texts"),
        (PairedAccumulator(), (0, 1), r"a.examples\(\)"),
        (MultilabelAccumulator(), (0, 1), r"examples\(label, None\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.examples(*labels)


def test_counts_with_and_without_examples_merge_in_either_order():
    bare, sampled = Accumulator().update([0], [1]), Accumulator().update([0], [1], example=["a"])
    assert bare + sampled == sampled + bare == combine([bare.to_bytes(), sampled.to_bytes()])
    assert (bare + sampled).examples(0, 1) == ["a"]
    assert bare != sampled
    assert b"examples" not in bare.to_bytes()


def test_the_limit_on_values_is_the_same_in_any_order(monkeypatch):
    monkeypatch.setattr(sketch, "MAX_VALUES", 60)
    random = np.random.default_rng(1)
    true, pred = integers(random, 3000, 12)
    true[:1000], pred[:1000], ids = 0, 1, random.integers(0, 2500, 3000)
    whole = Accumulator().update(true, pred, example=ids)
    every = naive(true, pred, ids)
    cutoff = sorted(fixed_hash(x) for texts in every.values() for x in texts)[60]
    below = {cell: [x for x in texts if fixed_hash(x) < cutoff] for cell, texts in every.items()}
    assert kept(whole) == {cell: texts for cell, texts in below.items() if texts}
    assert len(whole.examples(0, 1)) == 10  # the common mistake loses nothing
    for n_parts in (2, 40):
        splits = np.array_split(random.permutation(3000), n_parts)
        streamed, parts = Accumulator(), []
        for rows in splits:
            streamed.update(true[rows], pred[rows], example=ids[rows])
            parts.append(Accumulator().update(true[rows], pred[rows], example=ids[rows]))
            assert streamed._sink.counts.examples.n_values <= 75
        assert streamed == sum(parts) == pickle.loads(pickle.dumps(sum(parts[::-1]))) == whole


def test_a_pair_gives_each_model_its_own_mistakes():
    (true, a, b), ids = integers(np.random.default_rng(0), 2000, 3, 2), np.arange(2000)
    pair = PairedAccumulator().update(true, a, b, example=ids)
    assert (kept(pair.a), kept(pair.b)) == (naive(true, a, ids), naive(true, b, ids))


def test_scores_name_the_other_class_whenever_it_comes():
    acc = ScoreAccumulator(pos_label="spam").update(["spam"], [0.1], example=["first"])
    assert acc.update(["ham"], [0.9], example=["second"]).examples("spam", "ham") == ["first"]
    tied = ScoreAccumulator().update([1, 0], [[0.5, 0.5]] * 2, example=["a", "b"])
    assert (tied.metrics("recall:0"), tied.examples(1, 0)) == ({"recall:0": 1}, ["a"])


def test_masks_and_sequences_take_one_example_for_each_image_or_sentence():
    masks, is_wrong = np.zeros((3, 2, 2), int), np.array([1, 0, 1]).reshape(3, 1, 1)
    acc = Accumulator().update(masks, masks + is_wrong, flatten=True, example=[*"abc"])
    assert acc.examples(0, 1) == sample("ac")
    spans = SpanAccumulator().update([["B-x"], ["O"]], [["O"], ["B-x"]], example=["lost", "made"])
    assert (spans.examples("x", None), spans.examples(None, "x")) == (["lost"], ["made"])


@pytest.mark.slow
@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("sliced", [False, True])
def test_examples_leave_a_window_with_their_rows(one_by_one, sliced):
    true, pred = words(np.random.default_rng(0), 400)
    ids, times = [f"row {n}." for n in range(400)], np.arange(400)
    blank, group = (Slices(Accumulator()), {"a": 1, "b": 2}) if sliced else (Accumulator(), "EU")
    windows = TimeWindow(blank, 100, 10), CountWindow(blank, 100), DecayWindow(blank, 10 / 3)
    for window in windows:
        timed = not isinstance(window, CountWindow)
        for rows in range(400) if one_by_one else (slice(250), slice(250, None)):
            (window.update_one if one_by_one else window.update)(
                true[rows], pred[rows], group=group, example=ids[rows],
                **({"time": times[rows]} if timed else {}),
            )  # fmt: skip
        snapshot = from_bytes(window.to_bytes()).snapshot()
        part = snapshot["a", "b"][1, 2] if sliced else snapshot.groups["EU"]
        assert kept(snapshot) == kept(part) == naive(true[300:], pred[300:], ids[300:])
        assert not any(text.encode() in window.to_bytes() for text in ids[:200:7])


def test_a_corrected_row_leaves_its_mistake():
    acc = Accumulator().update([0, 0, 1], [1, 1, 1], example=[*"abc"])
    old, new = (
        Batch.of({"y_true": true, "y_pred": [1, 1]}).with_examples(["a", "c"])
        for true in ([0, 1], [1, 2])
    )
    acc._sink.correct(old, new, Undo())
    assert kept(acc) == {(0, 1): ["b"], (2, 1): ["c"]}


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("most", [150, sketch.MAX_VALUES])
def test_a_batch_of_many_chunks_keeps_the_sample_of_one_chunk(monkeypatch, sliced, most):
    monkeypatch.setattr(sketch, "MAX_VALUES", most)
    true, pred, shop, hour = np.random.default_rng(0).integers(0, 3, (4, 3000))
    group = {"shop": shop, "hour": hour} if sliced else shop
    blank, ids = Slices(Accumulator()) if sliced else Accumulator(), np.arange(3000) % 2000
    whole = blank.empty().update(true, pred, group=group, example=ids)
    monkeypatch.setattr("streammetrics.core.mistakes._CHUNK_ROWS", 700)
    assert blank.empty().update(true, pred, group=group, example=ids) == whole
    assert blank.empty().update(true, true, group=group, example=ids).n_samples == 3000
