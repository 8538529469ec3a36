"""The radix sort equals NumPy's, and scores by group do not depend on which of them ran."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from streammetrics import Accumulator, ScoreAccumulator
from streammetrics.accumulators import score_kind
from streammetrics.kernels import sorting
from streammetrics.kernels.numbering import lexical_order
from streammetrics.metrics import scores

N = 20_000
KEYS = {
    "all 64 bits": lambda random: random.integers(-(2**63), 2**63, N),
    "ties": lambda random: random.integers(-3, 4, N) << 61,
    "one value": lambda random: np.full(N, 7),
    "every scale": lambda random: random.integers(2**62, size=N) >> random.integers(62, size=N),
    "falling": lambda random: -np.arange(N),
}


@pytest.mark.parametrize(("low", "bits"), [(0, 0), (0, 3), (0, 44), (0, 45), (0, 62), (-1, 3)])
def test_the_lexical_order_is_that_of_lexsort(low, bits):
    """With 44 bits a row and its place just fit in one integer."""
    random = np.random.default_rng(0)
    columns = random.integers(0, 4, N, np.uint8), random.integers(low, 2**bits, N), np.arange(N) % 3
    assert_array_equal(lexical_order(columns), np.lexsort(columns[::-1]))


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("n_groups", [1, 7, 5000, 10**7])
def test_the_order_is_that_of_a_stable_sort(monkeypatch, keys, n_groups):
    monkeypatch.setattr(sorting, "_THREAD_KEYS", 1000)
    random = np.random.default_rng(0)
    groups, keys = (n_groups * random.random(N) ** 3).astype(np.int32), KEYS[keys](random)
    found, bounds, ordered, rows = sorting.sort_in_groups(groups, keys)
    assert_array_equal(rows, np.lexsort((keys, groups)))
    assert_array_equal(ordered, keys[rows])
    assert_array_equal(found, np.unique(groups))
    assert_array_equal(found.repeat(np.diff(bounds)), groups[rows])


@pytest.mark.parametrize("max_bins", [64, 16384])
def test_threads_and_chunks_leave_the_state_of_small_batches(monkeypatch, max_bins):
    random = np.random.default_rng(0)
    true, groups, found = random.integers(0, 2, N), random.integers(0, 20, N), random.random(N)
    small = ScoreAccumulator(max_bins=max_bins)
    with monkeypatch.context() as patch:
        patch.setattr(sorting, "_RADIX_FROM", 10**9)
        for rows in np.split(np.arange(N), 20):
            small.update(true[rows], found[rows], group=groups[rows])
        expected = small.table("roc-auc", "ks", "log-loss", by="group")["value"]
    monkeypatch.setattr(sorting, "_THREAD_KEYS", 1000)
    monkeypatch.setattr(score_kind.ScoreKind, "chunk_rows", lambda *_: 6000)
    monkeypatch.setattr(scores, "_BLOCK", 100)
    whole = ScoreAccumulator(max_bins=max_bins).update(true, found, group=groups)
    assert_allclose(whole.table("roc-auc", "ks", "log-loss", by="group")["value"], expected)
    assert whole == small


@pytest.mark.parametrize("n_tied", [255, 256])
def test_a_held_bin_keeps_its_rows_beside_many_that_wait(n_tied):
    random = np.random.default_rng(0)
    true = np.append(np.ones(n_tied, int), random.integers(0, 2, 2000))
    found = np.append(np.full(n_tied, 0.9), random.random(2000))
    acc = ScoreAccumulator().update(true[:300], found[:300])
    for stop in (300, len(true)):
        acc.update(true[300:stop], found[300:stop])
        assert acc.roc_auc() == pytest.approx(metrics.roc_auc_score(true[:stop], found[:stop]))


def test_a_heavy_group_leaves_the_figures_of_a_light_one_exact():
    random = np.random.default_rng(0)
    true, found, groups = random.integers(0, 2, 300), random.random(300), np.arange(300) // 100
    pred, weights = found > 0.5, random.random(300) * np.array([1e15, 1e-3, 1e15])[groups]
    light = {"y_true": true[100:200], "sample_weight": weights[100:200]}
    ranked = ScoreAccumulator().update(true, found, sample_weight=weights, group=groups)
    labelled = Accumulator().update(true, pred, sample_weight=weights, group=groups)
    for acc, name, expected in (
        (ranked, "roc-auc", metrics.roc_auc_score(y_score=found[100:200], **light)),
        (
            ranked,
            "average-precision",
            metrics.average_precision_score(y_score=found[100:200], **light),
        ),
        (labelled, "mcc", metrics.matthews_corrcoef(y_pred=pred[100:200], **light)),
    ):
        assert acc.table(name, by="group")["value"][1].as_py() == pytest.approx(expected)
