"""Tiered kernels give the same bits as Python and compiled, and small jobs need no compiler."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_equal

from streammetrics import ScoreAccumulator, functional
from streammetrics.kernels import buckets, jit
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.mixing import remix
from streammetrics.kernels.tally import tally


@contextlib.contextmanager
def interpreted():
    """Runs every tiered kernel as Python, even if it has been compiled."""
    modules = [module for name, module in sys.modules.items() if name.startswith("streammetrics.")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "INTERPRETED_ROWS", float("inf"))
        for kernel in {x for m in modules for x in vars(m).values() if isinstance(x, jit.Kernel)}:
            patch.setattr(kernel, "__call__", kernel._choose_tier)
        yield


@contextlib.contextmanager
def in_numpy():
    """Has NumPy stand in for every kernel that it can, even if Numba has been loaded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "is_small_job", lambda _: True)
        yield


def assert_same_in_both_tiers(job, tier=interpreted):
    compiled = job()
    with tier():
        assert_equal(job(), compiled)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("has_options", [False, True])
def test_scores_leave_the_same_state(dtype, logits, has_options):
    random = np.random.default_rng(0)
    odd = [-1e30, -800, -0.0, 1e-40, 40, 1e30] if logits else [0, 1e-40, 0.5, 1 - 1e-7, 1]
    scores = np.r_[odd, np.arange(61) / 60, random.random(150)].astype(dtype)
    true, weights, groups = random.integers(0, [[2], [9], [3]], (3, len(scores)))
    options = {"sample_weight": weights / 7, "group": groups - 1} if has_options else {}

    def job():
        acc = ScoreAccumulator(logits=logits, max_bins=32 if has_options else 1000)
        return acc.update(true, scores, **options)._counts_state(), acc.roc_auc()

    assert_same_in_both_tiers(job)


def test_keys_get_the_same_codes():
    keys = np.r_[-(2**63), 2**63 - 1, np.random.default_rng(0).integers(-200, 200, 500) << 40]

    def job():
        index, pairs = KeyIndex(), KeyIndex(2, np.int32)
        codes = index.intern(keys), pairs.intern(keys >> 40, -keys >> 45)
        return codes, index.slots, pairs.slots, index.find(np.r_[keys, 1, -1])

    assert_same_in_both_tiers(job)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_exact_curves_are_the_same(is_weighted):
    random = np.random.default_rng(0)
    true, scores = random.integers(0, 2, 200), random.random(200).round(2)
    weights = random.random(200) if is_weighted else None
    assert_same_in_both_tiers(lambda: functional.roc_curve(true, scores, sample_weight=weights))


@pytest.mark.parametrize("spread", [1, 40, 10**6])
def test_numpy_gives_keys_the_same_codes_and_leaves_an_index_that_kernels_can_use(spread):
    batches = np.random.default_rng(0).integers(-2000, 2000, (4, 1500)) * spread // 1000 * 7

    def job():
        index, pairs = KeyIndex(), KeyIndex(2, np.int32)
        codes = [(index.intern(x), pairs.intern(x, x[::-1] % 3)) for x in batches]
        with pytest.raises(OverflowError):
            index.intern(np.arange(5), limit=index.size + 1)
        index.truncate(index.size // 2)
        return codes, index.keys, pairs.keys, index.find(batches.ravel())

    assert_same_in_both_tiers(job, in_numpy)


@pytest.mark.parametrize(
    ("n_columns", "low", "dtype"), [(2, -126, np.int8), (3, 2**63 - 9, np.int64), (4, 0, np.int32)]
)
def test_numpy_tallies_the_same_cells(n_columns, low, dtype):
    columns = np.random.default_rng(0).integers(0, 4, (n_columns, 9000))
    columns[-1, 1] = 7  # which the sample of rows misses
    columns = [*(columns + low).astype(dtype)]
    assert_same_in_both_tiers(lambda: tuple(tally(columns, None)), in_numpy)


def test_numpy_gives_the_same_buckets():
    numbers = np.r_[-(2**63), 2**63 - 1, -1000:1000]
    assert_same_in_both_tiers(lambda: buckets.hashed(numbers), in_numpy)


def test_numpy_mixes_to_the_same_bits():
    random = np.random.default_rng(0)
    amounts, groups, strata = random.random((3, 2, 60)), np.r_[0, 1, 4, 6], np.r_[0:61:10]
    amounts[:, 0, :10] = amounts[:, 1, 20:30] = 0  # One side lacks a group, and one a stratum.
    arguments = groups, strata, random.integers(0, 9, 60), 9, amounts, amounts.sum(axis=-1)
    assert_same_in_both_tiers(lambda: remix(*arguments, np.array([[2, 1], [1, 2]]) / 6), in_numpy)


def test_a_kernel_is_compiled_once_it_has_seen_enough_rows(monkeypatch):
    monkeypatch.setattr(jit, "INTERPRETED_ROWS", 1000)

    def new_kernel():
        return jit.Kernel(lambda: lambda rows: "compiled", lambda rows: "Python")

    kernel = new_kernel()
    assert [kernel(np.zeros(n)) for n in (400, 400, 400, 1)] == ["Python"] * 2 + ["compiled"] * 2
    assert new_kernel()((np.zeros(1), np.zeros(1001))) == "compiled"
    kernel = new_kernel()
    assert [kernel(np.zeros(0)) for _ in range(100)][-1] == "compiled"


def test_the_first_scores_do_not_import_numba(tmp_path):
    program = """
import sys
from streammetrics import Accumulator, ScoreAccumulator, functional
true, scores = [0, 1, 1, 0] * 25, [0.1, 0.9, 0.3, 0.4] * 25
print(ScoreAccumulator().update(true, scores).roc_auc(), functional.roc_auc_score(true, scores))
print(Accumulator().update(true, true).accuracy(), functional.f1_score(true, true))
print("numba" in sys.modules)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == ["0.75", "0.75", "1.0", "1.0", "False"]


def test_a_report_of_many_labels_in_parquet_does_not_import_numba(tmp_path):
    true, pred, user = np.random.default_rng(0).integers(0, [[3], [3], [5000]], (3, 50_000))
    pq.write_table(pa.table({"y_true": true, "y_pred": pred, "user": user}), tmp_path / "a.parquet")
    command = [sys.executable, "-X", "importtime", "-m", "streammetrics", "report", "a.parquet"]
    done = subprocess.run(
        [*command, "--cluster", "user"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported = done.stderr.split()
    assert "pyarrow" in imported
    assert "numba" not in imported
