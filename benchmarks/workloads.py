"""The data of the benchmarks, and the peers that several share."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pyarrow as pa

from streammetrics import Accumulator

N = 20_000_000
NAMES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_pool = ThreadPoolExecutor(1)


def labels(n=N, k=10, shares=None, seed=0, error=0.2):
    """True classes, and predictions of which a share `error` is wrong."""
    random = np.random.default_rng(seed)
    true = random.integers(0, k, n) if shares is None else random.choice(k, n, p=shares)
    wrong = random.random(n, np.float32) < error
    pred = true.copy()
    pred[wrong] = (true[wrong] + random.integers(1, k, wrong.sum())) % k
    return true, pred


def words(n=N, names=NAMES):
    columns = (pa.array(names).take(codes) for codes in labels(n, len(names)))
    return pa.table(list(columns), ["y_true", "y_pred"])


def matrix(true, pred, **options):
    return Accumulator().update(true, pred, **options).confusion_matrix()


def bincount(true, pred, k, chunk=None, weights=None):
    counts, chunk = 0, chunk or len(true)
    for start in range(0, len(true), chunk):
        rows = slice(start, start + chunk)
        part = None if weights is None else weights[rows]
        counts += np.bincount(true[rows] * k + pred[rows], part, k * k)
    return counts.reshape(k, k)


def add_at(true, pred, k, chunk=1 << 15):
    """With many classes this beats `bincount`, which makes a new table for each chunk."""
    counts = np.zeros(k * k, np.int64)
    for start in range(0, len(true), chunk):
        np.add.at(counts, true[start : start + chunk] * k + pred[start : start + chunk], 1)
    return counts.reshape(k, k)


def numpy_peers(true, pred, k, weights=None):
    chunk = 1 << 15 if k < 100 else 1 << 21
    peers = {
        "chunked `np.bincount`": lambda: bincount(true, pred, k, chunk, weights),
        "whole": lambda: bincount(true, pred, k, None, weights),
    }
    return peers | ({"chunked `np.add.at`": lambda: add_at(true, pred, k)} if k > 100 else {})


def from_rows(rows):
    """A confusion matrix from the (true, predicted, count) rows of a group-by."""
    rows = list(rows)
    classes = sorted({label for row in rows for label in row[:2]})
    counts = np.zeros((len(classes),) * 2, np.int64)
    for true, pred, count in rows:
        counts[classes.index(true), classes.index(pred)] = count
    return counts


def arrow_group_by(table):
    counts = table.group_by(["y_true", "y_pred"]).aggregate([([], "count_all")])
    return from_rows(tuple(row.values()) for row in counts.to_pylist())


@numba.njit(nogil=True)
def _xor(a, b):
    total = 0
    for i in range(len(a)):
        total ^= a[i] ^ b[i]
    return total


def read_only(*arrays):
    """A pass on two threads that only reads two arrays, or the two halves of one."""
    a, b = (
        x.reshape(-1).view(np.int64) for x in (arrays if len(arrays) == 2 else np.split(*arrays, 2))
    )
    half = len(a) // 2

    def run():
        other = _pool.submit(_xor, a[:half], b[:half])
        return _xor(a[half:], b[half:]) ^ other.result()

    run()
    return run


def in_new_process(code, **options):
    """What the code prints, and the process's peak memory in MB."""
    peak = "\nprint([x.split()[1] for x in open('/proc/self/status') if 'VmHWM' in x][0])"
    command = [sys.executable, "-c", code + peak]
    *lines, kilobytes = subprocess.check_output(command, text=True, **options).splitlines()
    return "\n".join(lines), int(kilobytes) * 1024 / 1e6


def command(*arguments):
    argv = ["streammetrics", *map(str, arguments)]
    return f"""
import contextlib, sys, streammetrics.cli
sys.argv = {argv}
with contextlib.suppress(SystemExit):
    streammetrics.cli.main()"""
