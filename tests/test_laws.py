"""What must hold for every kind and storage."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streammetrics import Accumulator, EstimateAccumulator, ScoreAccumulator, from_bytes
from tests.kinds import CASES, estimate, scores

N = 120
SAMPLED = "unanswered", "sets", "binned", "paired"
LAWFUL = CASES | {f"{name}, examples": CASES[name]._replace(exemplified=True) for name in SAMPLED}


@pytest.fixture(params=LAWFUL.values(), ids=LAWFUL)
def case(request):
    return request.param


def three(case):
    return [case.rows(seed, n).into(case.empty()) for seed, n in enumerate((N, 3, 40))]


def test_different_rows_are_unequal(case):
    a, b, _ = three(case)
    assert a != b
    assert a != case.empty()
    assert a != a + a


def test_empty_is_the_identity(case):
    a = three(case)[0]
    assert a + a.empty() == a.empty() + a == a
    assert case.rows(0, 0).into(a.copy()) == a
    assert a.copy().reset() == case.empty()


def test_merging_is_associative_and_commutative(case):
    a, b, c = three(case)
    assert (a + b) + c == a + (b + c) == sum([c, a, b]) == b.copy().merge(c, a)


@settings(max_examples=12)
@given(seed=st.integers(0, 99), cuts=st.lists(st.integers(0, N), max_size=5))
def test_any_split_in_any_order_equals_one_pass(case, seed, cuts):
    rows = case.rows(seed, N)
    shuffled = rows.take(np.random.default_rng(seed).permutation(N))
    pieces = [shuffled.take(slice(*ends)) for ends in itertools.pairwise([0, *sorted(cuts), N])]
    streamed = case.empty()
    for piece in pieces:
        piece.into(streamed)
    assert streamed == sum(piece.into(case.empty()) for piece in pieces) == rows.into(case.empty())


@pytest.mark.parametrize("bare", [False, True])
def test_single_events_equal_a_batch(case, bare):
    rows = (case._replace(weighted=False, grouped=False) if bare else case).rows(0, N)
    assert rows.one_by_one(case.empty()) == rows.into(case.empty())


def test_threads_and_chunks_equal_one_chunk(case, four_threads, monkeypatch):
    rows = case.rows(0, 9000)
    whole = rows.into(case.empty())
    monkeypatch.setattr(type(whole._sink.kind), "chunk_rows", lambda *_: 300)
    monkeypatch.setattr(type(whole._sink.kind), "shortcuts", ())
    assert rows.into(case.empty()) == whole


def test_each_group_equals_its_rows_alone(case):
    rows = case._replace(grouped=True).rows(0, N)
    acc, keys = rows.into(case.empty()), rows.keywords.pop("group")
    assert list(acc.groups) == sorted(set(keys))
    for key, part in acc.groups.items():
        assert part == rows.take(keys == key).into(case.empty())
    by_key = case.empty()
    for key in set(keys):
        rows.take(keys == key).into(by_key, group=key)
    assert by_key == acc


def test_operands_and_arguments_are_neither_changed_nor_kept(case):
    rows, (_, b, c) = case.rows(0, N), three(case)
    untouched, before = copy.deepcopy(rows), b.to_bytes()
    a = rows.into(case.empty())
    expected = a + b
    a += b
    for column, original in zip(rows.columns, untouched.columns, strict=True):
        np.testing.assert_array_equal(column, original)
    for column in (*rows.columns, *rows.keywords.values()):
        column[:] = column[:1]
    assert a == expected
    a.merge(c)
    assert b.to_bytes() == before


def test_merging_with_itself_doubles(case):
    a = three(case)[0]
    doubled = a + a
    assert a.merge(a) == doubled


@pytest.mark.parametrize("n", [10, 9000])
def test_a_bad_last_row_changes_nothing(case, n):
    acc, rows = three(case)[1], case._replace(grouped=False).rows(7, n)
    before = acc.to_bytes()
    with pytest.raises(ValueError, match=f"group has the number 1 at row {n - 1}"):
        rows.into(acc, group=["new"] * (n - 1) + [1])
    rows.keywords["sample_weight"] = np.r_[np.ones(n - 1), -1]
    with pytest.raises(ValueError, match=f"sample_weight has the value -1 at row {n - 1}"):
        rows.into(acc)
    assert acc.to_bytes() == before


@pytest.mark.parametrize("thaw", [lambda a: from_bytes(a.to_bytes()), copy.deepcopy, copy.copy])
def test_a_restored_state_continues_like_the_original(case, thaw):
    acc, more = three(case)[0], case.rows(9, N)
    restored = thaw(acc)
    assert restored == acc
    assert more.into(restored) != acc
    assert restored == more.into(acc)
    assert pickle.loads(pickle.dumps(case.empty())) == case.empty()


def test_unlike_operands_are_refused(case):
    acc = three(case)[0]
    other = ScoreAccumulator() if isinstance(acc, Accumulator) else Accumulator()
    with pytest.raises(ValueError, match="Cannot merge"):
        acc.merge(acc, other)
    is_estimate = isinstance(acc, EstimateAccumulator)
    unlike = estimate(scores, threshold=0.1) if is_estimate else type(acc)(["B-x", "B-y"])
    with pytest.raises(ValueError, match="Cannot merge"):
        acc.merge(unlike)
    assert acc == three(case)[0]
