"""Batches in memory."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rapidstats
import torch
from numpy.testing import assert_allclose, assert_equal
from river import metrics as river_metrics
from river.utils import Rolling
from sklearn import metrics as sk
from torchmetrics.functional import classification as tm

from benchmarks import workloads as w
from benchmarks.workloads import N
from streammetrics import Accumulator, CountWindow, MultilabelAccumulator, ScoreAccumulator

GROUP_BY = "select y_true, y_pred, count(*) from rows group by all"


def duck(rows):
    return w.from_rows(duckdb.sql(GROUP_BY).fetchall())


def polars(frame):
    return w.from_rows(frame.group_by("y_true", "y_pred").len().rows())


def test_ten_classes(race):
    t, p = w.labels()
    table, tensors = (
        pa.table({"y_true": t, "y_pred": p}),
        (torch.from_numpy(p), torch.from_numpy(t)),
    )
    peers = w.numpy_peers(t, p, 10) | {
        "DuckDB": lambda: duck(table),
        "torchmetrics": lambda: tm.multiclass_confusion_matrix(*tensors, 10, validate_args=False),
    }
    race(
        "int64, 10 classes", N, lambda: w.matrix(t, p), peers, 4, limit=w.read_only(t, p), rounds=15
    )


def test_discovering_labels(race):
    t, p = w.labels()
    declared = {
        "declared labels": lambda: Accumulator(num_classes=10).update(t, p).confusion_matrix()
    }
    race("discovering labels", N, lambda: w.matrix(t, p), declared, 0.9, threads=False, rounds=25)


def test_skewed(race):
    t, p = w.labels(shares=[0.99] + [0.01 / 9] * 9)
    race(
        "int64, 99% one class",
        N,
        lambda: w.matrix(t, p),
        w.numpy_peers(t, p, 10),
        4,
        limit=w.read_only(t, p),
        rounds=15,
    )


def test_binary(race):
    t, p = (column.astype(bool) for column in w.labels(k=2))

    def three_counts(chunk):
        true = pred = both = 0
        for at in range(0, N, chunk):
            a, b = t[at : at + chunk], p[at : at + chunk]
            true, pred = true + np.count_nonzero(a), pred + np.count_nonzero(b)
            both += np.count_nonzero(a & b)
        return [[N - true - pred + both, pred - both], [true - both, both]]

    peers = {
        "chunked `np.count_nonzero`": lambda: three_counts(1 << 18),
        "whole": lambda: three_counts(N),
    }
    race("bool, binary", N, lambda: w.matrix(t, p), peers, 3, limit=w.read_only(t, p), rounds=50)


def test_thousand_classes(race):
    t, p = w.labels(k=1000)
    race(
        "int64, 1,000 classes",
        N,
        lambda: w.matrix(t, p),
        w.numpy_peers(t, p, 1000),
        2.5,
        limit=w.read_only(t, p),
    )


@pytest.mark.parametrize("holder", ["Arrow", "polars"])
def test_strings(race, holder):
    table = w.words()
    frame = pl.from_arrow(table)
    t, p = table.columns if holder == "Arrow" else frame.get_columns()
    peers = {
        "pyarrow": lambda: w.arrow_group_by(table),
        "polars": lambda: polars(frame),
        "DuckDB": lambda: duck(table),
    }
    race(f"{holder} strings, 10 classes", N, lambda: w.matrix(t, p), peers, 2)


def test_categoricals(race):
    t, p = (pd.Categorical.from_codes(codes, w.NAMES) for codes in w.labels())
    frame = pl.from_pandas(pd.DataFrame({"y_true": t, "y_pred": p}))
    peers = {
        "`np.bincount` of codes": lambda: w.bincount(t.codes, p.codes, 10, 1 << 15),
        "polars": lambda: polars(frame),
    }
    race("pandas categoricals", N, lambda: w.matrix(t, p), peers)


def test_score_matrix(race):
    t, p = w.labels()
    scores = np.random.default_rng(0).random((N, 10), np.float32)
    scores[np.arange(N), p] = 2
    expected = w.bincount(t, p, 10)
    peers = {
        "`argmax` alone": lambda: scores.argmax(axis=1),
        "torch's": lambda: torch.from_numpy(scores).argmax(1).numpy(),
    }

    def agree(ours, winners):
        assert_equal([ours, w.bincount(t, winners, 10)], [expected] * 2)

    race(
        "float32 scores (n, 10)",
        N,
        lambda: w.matrix(t, scores),
        peers,
        3,
        agree=agree,
        limit=w.read_only(scores),
        rounds=5,
    )


def test_whole_report(race):
    t, p = w.labels()
    peers = {"scikit-learn": lambda: sk.classification_report(t, p)}
    race(
        "whole report",
        N,
        lambda: str(Accumulator().update(t, p).report()),
        peers,
        400,
        agree=assert_equal,
        rounds=3,
    )


def test_small_batches(race):
    t, p = w.labels(256 * 10_000)
    batches = list(zip(t.reshape(-1, 256), p.reshape(-1, 256), strict=True))

    def ours():
        acc = Accumulator()
        for true, pred in batches:
            acc.update(true, pred)
        return acc.confusion_matrix()

    def numpy():
        counts = np.zeros(100, np.int64)
        for true, pred in batches:
            counts += np.bincount(true * 10 + pred, minlength=100)
        return counts.reshape(10, 10)

    race("batches of 256", len(t), ours, {"`np.bincount`": numpy}, 1.5, threads=False, rounds=15)


@pytest.mark.parametrize("rolling", [False, True])
def test_single_events(race, rolling):
    events = [(w.NAMES[t], w.NAMES[p]) for t, p in zip(*w.labels(300_000), strict=True)]

    def ours():
        counts = CountWindow(Accumulator(), 1000) if rolling else Accumulator()
        for true, pred in events:
            counts.update_one(true, pred)
        return (counts.snapshot() if rolling else counts).confusion_matrix()

    def river():
        counts = (
            Rolling(river_metrics.ConfusionMatrix(), 1000)
            if rolling
            else river_metrics.ConfusionMatrix()
        )
        for true, pred in events:
            counts.update(true, pred)
        return [[counts.data[t][p] for p in w.NAMES] for t in w.NAMES]

    name = "one event" + ", last 1,000" * rolling
    race(name, len(events), ours, {"river": river}, 2 if rolling else 1.2, threads=False, rounds=11)


def test_roc_auc(race):
    random = np.random.default_rng(0)
    t = random.integers(0, 2, 5_000_000)
    s = 1 / (1 + np.exp(-random.normal(2 * t - 1, 1.5)))
    tensors, series = (torch.from_numpy(s), torch.from_numpy(t)), (pl.Series(t == 1), pl.Series(s))
    peers = {
        "rapidstats": lambda: rapidstats.metrics.roc_auc(*series),
        "scikit-learn": lambda: sk.roc_auc_score(t, s),
        "torchmetrics": lambda: tm.binary_auroc(*tensors, validate_args=False).item(),
    }
    race(
        "ROC AUC, 5 M rows",
        len(t),
        lambda: ScoreAccumulator().update(t, s).roc_auc(),
        peers,
        10,
        rounds=5,
        agree=lambda a, b: assert_allclose(a, b, atol=1e-5),
    )


@pytest.mark.parametrize("peer", ["numpy", "ungrouped"])
def test_groups(race, peer):
    (t, p), keys = w.labels(), np.random.default_rng(1).integers(0, 5000, N)

    def numpy():
        counts = np.zeros(500_000, np.int64)
        for at in range(0, N, 1 << 15):
            rows = slice(at, at + (1 << 15))
            np.add.at(counts, keys[rows] * 100 + t[rows] * 10 + p[rows], 1)
        return counts.reshape(5000, 10, 10)

    def ours():
        return Accumulator().update(t, p, group=keys)

    if peer == "numpy":
        race(
            "5,000 groups",
            N,
            ours,
            {"chunked `np.add.at`": numpy},
            agree=lambda a, b: assert_equal(a.groups[4321].confusion_matrix(), b[4321]),
        )
    else:
        race(
            "5,000 groups, beside none",
            N,
            ours,
            {"ungrouped": lambda: Accumulator().update(t, p)},
            0.25,
            threads=False,
            agree=lambda a, b: assert_equal(a.confusion_matrix(), b.confusion_matrix()),
        )


def test_multilabel(race):
    random = np.random.default_rng(0)
    t = random.random((2_000_000, 20), np.float32) < 0.2
    p = t ^ (random.random(t.shape, np.float32) < 0.1)
    tensors = torch.from_numpy(p), torch.from_numpy(t)

    def numpy():
        both, true, pred = (np.count_nonzero(x, axis=0) for x in (t & p, t, p))
        return np.stack([len(t) - true - pred + both, pred - both, true - both, both], 1).reshape(
            -1, 2, 2
        )

    peers = {
        "`np.count_nonzero`": numpy,
        "torchmetrics": lambda: tm.multilabel_confusion_matrix(*tensors, 20, validate_args=False),
    }
    race(
        "multilabel, 2 M rows of 20",
        len(t),
        lambda: MultilabelAccumulator().update(t, p).confusion_matrix(),
        peers,
        rounds=5,
    )


def test_million_classes(race):
    t, p = w.labels(10_000_000, 1_000_000)

    def numpy():
        hits, both = np.bincount(t[t == p], minlength=10**6), np.bincount(t) + np.bincount(p)
        return (2 * hits[both > 0] / both[both > 0]).mean()

    peers = {
        "three `np.bincount`": numpy,
        "scikit-learn": lambda: sk.f1_score(t, p, average="macro"),
    }
    race(
        "macro F1, 1 M classes, 10 M rows",
        len(t),
        lambda: Accumulator().update(t, p).f1("macro", zero_division=0),
        peers,
        0.5,
        rounds=2,
    )
