"""Tiered kernels give the same bits as Python and compiled, and small jobs need no compiler."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

from streammetrics import ScoreAccumulator, functional
from streammetrics.kernels import jit
from streammetrics.kernels.keys import KeyIndex


@contextlib.contextmanager
def interpreted():
    """Runs every tiered kernel as Python, even if it has been compiled."""
    modules = [module for name, module in sys.modules.items() if name.startswith("streammetrics.")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "INTERPRETED_ROWS", float("inf"))
        for kernel in {x for m in modules for x in vars(m).values() if isinstance(x, jit.Kernel)}:
            patch.setattr(kernel, "__call__", kernel._choose_tier)
        yield


def assert_same_in_both_tiers(job):
    compiled = job()
    with interpreted():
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
