"""scikit-learn's functions."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import rapidstats
import scors
from sklearn import metrics as sk

from benchmarks import workloads as w
from streammetrics import functional

CALLS = 1000


def scored(n):
    random = np.random.default_rng(0)
    t = random.integers(0, 2, n)
    return t, 1 / (1 + np.exp(-random.normal(2 * t - 1, 1.5)))


def test_exact_roc_auc(race):
    t, s = scored(5_000_000)
    series = pl.Series(t == 1), pl.Series(s)
    peers = {
        "rapidstats": lambda: rapidstats.metrics.roc_auc(*series),
        "scikit-learn": lambda: sk.roc_auc_score(t, s),
    }
    name = "exact `roc_auc_score`, 5 M rows"
    race(name, len(t), lambda: functional.roc_auc_score(t, s), peers, rounds=5)


def repeated(call):
    """One call is too short to be timed."""
    return lambda: [call() for _ in range(CALLS)][-1]


@pytest.mark.parametrize(("average", "k"), [("binary", 2), ("macro", 10)])
def test_small_f1(race, average, k):
    t, p = w.labels(1000, k)

    def agree(f1, counts):
        matrix = counts.reshape(k, k)
        by_class = 2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1))
        assert f1 == pytest.approx(by_class[1] if average == "binary" else by_class.mean())

    ours = repeated(lambda: functional.f1_score(t, p, average=average))
    peers = {"one unchecked `np.bincount`": repeated(lambda: np.bincount(t * k + p))}
    name = f"`f1_score`, {average}, 1,000 rows"
    race(name, CALLS * len(t), ours, peers, 0.2, rounds=25, threads=False, agree=agree)


def test_small_roc_auc(race):
    t, s = scored(1000)
    ours = repeated(lambda: functional.roc_auc_score(t, s))
    peers = {"scors": repeated(lambda: scors.roc_auc(t, s))}
    race("`roc_auc_score`, 1,000 rows", CALLS * len(t), ours, peers, rounds=25, threads=False)


FIRST_SCORES = """
import time
start = time.perf_counter()
import numpy as np
middle = time.perf_counter()
t, s = np.arange(100) % 2, np.arange(100) / 100
{}
print(auc, time.perf_counter() - middle, time.perf_counter() - start)"""


@pytest.mark.parametrize(
    "call",
    [
        "from streammetrics import ScoreAccumulator as A; auc = A().update(t, s).roc_auc()",
        "from streammetrics.functional import roc_auc_score; auc = roc_auc_score(t, s)",
    ],
    ids=["ScoreAccumulator", "roc_auc_score"],
)
def test_first_scores(note, request, tmp_path, call):
    compileall.compile_dir(Path(functional.__file__).parents[1], quiet=1)  # as installing does
    times = []
    for number in range(5):
        cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / str(number))}
        printed = subprocess.check_output(
            [sys.executable, "-c", FIRST_SCORES.format(call)], env=cold
        )
        auc, *seconds = map(float, printed.split())
        assert auc == pytest.approx(sk.roc_auc_score(np.arange(100) % 2, np.arange(100)))
        times.append(seconds)
    ours, whole = np.min(times, axis=0)
    note(
        f"the first 100 scores, {request.node.callspec.id}, no compiled cache: {ours:.2f} s with "
        f"the import of streammetrics (target: 0.2), {whole:.2f} s with that of NumPy too"
    )
