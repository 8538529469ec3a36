"""Each kernel against a naive loop."""

import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streammetrics.inputs.containers import column
from streammetrics.kernels import table
from streammetrics.kernels.argmax import argmax
from streammetrics.kernels.binary import tally_binary
from streammetrics.kernels.edges import Edges
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.tally import tally
from streammetrics.undo import Undo
from tests.kinds import integers


def as_counter(coords, amounts):
    counts = Counter()
    for *cell, amount in zip(*(axis.tolist() for axis in (*coords, amounts)), strict=True):
        counts[tuple(cell)] += amount
    return counts


@given(
    seed=st.integers(0, 99),
    n=st.sampled_from([64, 127, 1025, 20_003]),
    low=st.sampled_from([0, -3, 2**63 - 3, -(2**63)]),
    n_columns=st.integers(2, 4),
    weighted=st.booleans(),
)
def test_tally_sums_rows(seed, n, low, n_columns, weighted):
    random = np.random.default_rng(seed)
    columns = [low + random.choice(3, n, p=[0.9, 0.07, 0.03]) for _ in range(n_columns)]
    weights = random.integers(0, 4, n) / 2 if weighted else None
    cells = tally(columns, weights)
    assert as_counter(cells.coords, cells.rows) == as_counter(columns, np.ones(n, int))
    if weighted:
        assert as_counter(cells.coords, cells.weights) == as_counter(columns, weights)


@pytest.mark.parametrize(
    ("dtype", "low"), [("i2", -900), ("u4", 2**32 - 5000), ("i8", -(2**63)), ("i8", 2**63 - 5000)]
)
def test_many_classes_are_summed_on_the_diagonal(dtype, low):
    true, pred = (
        (low + column).astype(dtype) for column in integers(np.random.default_rng(0), 50_000, 5000)
    )
    true[1] = pred[1] = 32_000  # outside the range that a sample finds
    cells = tally([true, pred], None)
    assert as_counter(cells.coords, cells.rows) == as_counter([true, pred], np.ones(50_000, int))
    assert len(cells.rows) < 25_000


@pytest.mark.parametrize("row", [1, 2_222_221, -2])
@pytest.mark.parametrize("stray", [0, 2, -1, 100])
def test_a_value_that_the_sample_missed_is_counted(stray, row, four_threads):
    true, pred = np.random.default_rng(0).integers(0, 2, (2, 4_500_003), np.int8)
    pred[row] = stray
    cells = tally([true, pred], None)
    places, rows = np.unique(true.astype(int) * 1000 + pred, return_counts=True)
    expected = as_counter([places], rows)
    assert as_counter([cells.coords[0] * 1000 + cells.coords[1]], cells.rows) == expected


@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.integers(0, 2)), min_size=1))
def test_keys_are_numbered_in_order_of_arrival(rows):
    rows = [*rows, *((i << 40, 0) for i in range(300)), *rows]
    codes = {key: code for code, key in enumerate(dict.fromkeys(rows))}
    assert KeyIndex(2).intern(*np.array(rows).T).tolist() == [codes[row] for row in rows]


def test_keys_keep_their_codes_when_a_long_batch_widens_the_index_and_is_refused():
    random, index = np.random.default_rng(0), KeyIndex()
    keys = random.integers(-(2**62), 2**62, 600)
    index.intern(keys[:500])
    n_slots, codes = len(index.slots), random.integers(0, 600, 100_000)
    with pytest.raises(OverflowError):
        index.intern(keys[codes], limit=550)
    assert len(index.slots) > n_slots
    assert index.find(keys).tolist() == [*range(500), *[-1] * 100]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
@given(st.lists(st.text("a\0é", max_size=20) | st.none()), st.sampled_from([0, 5000]))
def test_text_is_coded_without_confusing_neighbours(kind, texts, n_more):
    texts = texts + [f"{'a common prefix ' * (i % 3)}{i % 3001}" for i in range(n_more)]
    coded = column("x", pa.array(texts, kind)).labels()
    assert coded.tolist() == texts
    assert len(coded.values or ()) == len(set(texts) - {None})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 3, 10, 17, 31, 32, 100])
def test_argmax_takes_the_first_maximum_and_marks_nan(width, dtype):
    random = np.random.default_rng(width)
    scores = random.choice([-np.inf, -1, -0.0, 0, 1, np.inf], (999, width)).astype(dtype)
    scores[:300] = scores[:300].clip(max=0)
    expected = scores.argmax(axis=1)
    scores[np.arange(0, 999, 7), random.integers(0, width, 143)] = np.nan
    expected[::7] = -1
    assert_array_equal(argmax(scores), expected)


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
@pytest.mark.parametrize("length", [13, 16, 17, 64, 100])
def test_long_strings_that_differ_in_one_byte_stay_apart(kind, length):
    texts = ["x" * at + "y" + "x" * (length - at - 1) for at in range(length)]
    rows = [text for text in texts for _ in range(2)] + texts
    assert column("y", pa.array(rows, kind)).labels().tolist() == rows


@pytest.mark.parametrize("n", [4096, 3 * 1792, 3 * 1792 + 1, 2_000_003])
@pytest.mark.parametrize("share", [0.3, 1])
def test_bytes_of_zero_and_one_are_summed_and_any_other_is_noticed(n, share):
    true, pred = (np.random.default_rng(0).random((2, n)) < share).astype(np.int8)
    cells = tally_binary(true, pred)
    counts = np.bincount(2 * cells.coords[0] + cells.coords[1], cells.rows, 4)
    assert_array_equal(counts, np.bincount(2 * true + pred, minlength=4))
    for row, value in itertools.product([0, n // 2, n - 1], [2, -1]):
        odd = pred.copy()
        odd[row] = value
        assert tally_binary(true, odd) is None


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(FINITE, max_size=5) | st.lists(st.floats(0, 1), max_size=127),
    st.sampled_from([1, 9]),  # a power crowds them near 0
    st.lists(FINITE, max_size=5),
)
def test_edges_give_the_bins_of_searchsorted(edges, power, others):
    edges = np.sort([x**power if 0 <= x <= 1 else x for x in edges])
    near = [np.nextafter(edges, side * np.finfo(float).max) for side in (-1, 1)]
    scores = np.concatenate([edges, *near, others])
    for some in (scores, scores[abs(scores) < 1e38].astype(np.float32)):
        expected = edges.searchsorted(some.astype(float), "right")
        assert_array_equal(Edges.of(edges.tolist()).bins(some), expected)


@pytest.mark.slow
def test_a_child_forked_while_a_thread_compiles_can_compile():
    program = """
import os, signal, threading, time
import numba
from numba.extending import overload
import streammetrics.kernels.jit

def slow(): ...

@overload(slow)
def compile_slowly():
    has_begun.set()
    time.sleep(0.5)
    return lambda: 1

has_begun = threading.Event()
threading.Thread(target=numba.njit(lambda: slow())).start()
has_begun.wait()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(numba.njit(lambda: 7)())
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "7\n"


@pytest.mark.parametrize("size", [50, 98, 500])
def test_the_long_lists_of_a_sparse_table_are_summed(monkeypatch, size):
    """As the axes grow: in a table that stays dense, in a scratch table, and by hashing."""
    monkeypatch.setattr(table, "DENSE_BUDGET", 0)
    random, held = np.random.default_rng(0), table.Table(3)
    coords, weights = random.integers(0, size, (3, 140_005)), random.random(140_005)
    weights[:70_005] = 1
    for rows, amounts in (np.s_[:5], None), (np.s_[5:70_005], None), (np.s_[70_005:], weights):
        amounts = None if amounts is None else amounts[rows]
        held.add(table.Cells.of_rows(tuple(coords[:, rows]), amounts), Undo())
    cells = held.cells()
    places, inverse = np.unique(np.ravel_multi_index(coords, [size] * 3), return_inverse=True)
    order = np.argsort(found := np.ravel_multi_index(cells.coords, [size] * 3))
    assert_array_equal(found[order], places)
    assert_array_equal(cells.rows[order], np.bincount(inverse))
    np.testing.assert_allclose(cells.weights[order], np.bincount(inverse, weights))
    assert (held.dense is not None) == (size == 50)


@pytest.mark.parametrize("batch", [5000, 70_000])
def test_a_table_is_dense_while_it_is_well_filled_and_each_change_can_be_undone(monkeypatch, batch):
    def contents():
        coords, rows, _ = held.copy().cells()
        return np.bincount(coords[0] * 10 + coords[1], rows, len(expected))

    monkeypatch.setattr(table, "DENSE_BUDGET", 0)
    random, held, forms = np.random.default_rng(0), table.Table(2), []
    expected = np.zeros(50 * batch)
    for n_slots in (batch, batch, batch, batch + 1, 5 * batch):
        coords = np.append(n_slots - 1, random.integers(0, n_slots, batch - 1))
        cells = table.Cells.of_rows((coords, random.integers(0, 10, batch)), None)
        held.add(cells, undo := Undo())
        undo.roll_back()
        assert_array_equal(contents(), expected)
        held.add(cells, Undo())
        np.add.at(expected, coords * 10 + cells.coords[1], 1)
        forms.append(held.dense is not None)
    assert_array_equal(contents(), expected)
    assert forms == [False, False, True, True, False]
