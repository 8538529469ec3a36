"""Inputs on which a fast path could fall off a cliff. The target is to match the peer."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import pytest
from river import metrics as river_metrics
from river.utils import Rolling

from benchmarks import workloads as w
from benchmarks.workloads import N
from streammetrics import Accumulator, CountWindow, ScoreAccumulator


def unwritable(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "sorted labels": lambda t, p: (t[order := np.argsort(t, kind="stable")], p[order]),
    "read-only arrays": lambda t, p: (unwritable(t), unwritable(p)),
    "strided arrays": lambda t, p: np.stack([t, p], axis=1).T,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(race, name):
    t, p = LAYOUTS[name](*w.labels())
    race(name, N, lambda: w.matrix(t, p), w.numpy_peers(t, p, 10))


def test_one_class(race):
    t, p = np.full((2, N), 3)
    race(
        "a single class",
        N,
        lambda: w.matrix(t, p),
        {"chunked `np.bincount`": lambda: w.bincount(t, p, 10, 1 << 15)[3:4, 3:4]},
    )


def test_weights(race):
    (t, p), weights = w.labels(), np.random.default_rng(0).random(N)
    race(
        "weights",
        N,
        lambda: w.matrix(t, p, sample_weight=weights),
        w.numpy_peers(t, p, 10, weights),
    )


def test_huge_ids(race):
    ids = np.sort(np.random.default_rng(0).integers(-(2**62), 2**62, 100))
    t, p = (ids[codes] for codes in w.labels(k=100))
    frame = pl.DataFrame({"y_true": t, "y_pred": p})
    table = frame.to_arrow()
    peers = {
        "polars": lambda: w.from_rows(frame.group_by("y_true", "y_pred").len().rows()),
        "pyarrow": lambda: w.arrow_group_by(table),
    }
    race("100 huge integer IDs", N, lambda: w.matrix(t, p), peers, rounds=5)


def test_long_strings(race):
    table = w.words(
        5_000_000,
        [f"catalogue/home-and-garden/furniture/living-room/seating/{name}" for name in w.NAMES],
    )
    race(
        "60-byte strings with one prefix",
        len(table),
        lambda: w.matrix(*table.columns),
        {"pyarrow": lambda: w.arrow_group_by(table)},
    )


@pytest.mark.parametrize("size", [1, 1000])
def test_labels_keep_arriving(race, size):
    n = 20_000 if size == 1 else 1_000_000
    t, p = (np.arange(n) // (n // 5000) * 10 + column for column in w.labels(n))
    events = list(zip(t.tolist(), p.tolist(), strict=True))

    def ours():
        acc = Accumulator()
        for at in range(0, n, size):
            acc.update_one(*events[at]) if size == 1 else acc.update(
                t[at : at + size], p[at : at + size]
            )
        return acc.accuracy()

    def river():
        metric = river_metrics.Accuracy()
        for event in events:
            metric.update(*event)
        return metric.get()

    how = "one event at a time" if size == 1 else "batches of 1,000"
    race(f"labels keep arriving, {how}", n, ours, {"river": river}, threads=False, rounds=3)


@pytest.mark.parametrize("case", ["accuracy", "macro F1", "macro F1 of the last 1,000"])
def test_reading_after_every_event(race, case):
    n = 200_000 if case == "accuracy" else 20_000
    events = [(w.NAMES[t], w.NAMES[p]) for t, p in zip(*w.labels(n), strict=True)]
    rolling = "last" in case

    def ours():
        counts = CountWindow(Accumulator(), 1000) if rolling else Accumulator()
        if rolling:
            for event in events:
                counts.update_one(*event)
                value = counts.metrics("macro-f1")["macro-f1"]
            return value
        for event in events:
            counts.update_one(*event)
            value = counts.accuracy() if case == "accuracy" else counts.f1("macro", zero_division=0)
        return value

    def river():
        metric = river_metrics.Accuracy() if case == "accuracy" else river_metrics.MacroF1()
        metric = Rolling(metric, 1000) if rolling else metric
        for event in events:
            metric.update(*event)
            value = metric.get()
        return value

    target = 2 if case == "macro F1" else 1
    race(f"{case} after every event", n, ours, {"river": river}, target, threads=False)


def test_reading_after_every_batch(race):
    t, p = w.labels(256 * 2000)
    batches = list(zip(t.reshape(-1, 256), p.reshape(-1, 256), strict=True))

    def ours():
        acc = Accumulator()
        return [acc.update(*batch).f1("macro", zero_division=0) for batch in batches]

    def numpy():
        counts, values = np.zeros((10, 10), np.int64), []
        for true, pred in batches:
            counts += np.bincount(true * 10 + pred, minlength=100).reshape(10, 10)
            values.append((2 * counts.diagonal() / (counts.sum(0) + counts.sum(1))).mean())
        return values

    race("macro F1 after every batch of 256", len(t), ours, {"`np.bincount`": numpy}, threads=False)


@pytest.mark.parametrize("extra", ["nothing", "a weight", "a group"])
def test_single_scores(race, best_time, note, extra):
    n, random = 20_000, np.random.default_rng(0)
    events = list(zip(w.labels(n, 2)[0].tolist(), random.random(n).tolist(), strict=True))
    options = {"nothing": {}, "a weight": {"sample_weight": 0.5}, "a group": {"group": "eu"}}

    def count(extra="nothing"):
        acc, given = ScoreAccumulator(), options[extra]
        for true, score in events:
            acc.update_one(true, score, **given)
        return acc.log_loss()

    if extra == "nothing":
        note(f"one score event: {best_time('one score event', count, 5) / n * 1e6:.1f} µs")
    else:
        peers = {"the same without": count}
        race(f"one score event with {extra}", n, lambda: count(extra), peers, 0.3, threads=False)


shared = []


def count_shared(ours):
    return sum(w.matrix(*shared) if ours else w.bincount(*shared, 10, 1 << 15) for _ in range(5))


def test_two_processes(race):
    shared[:] = w.labels()
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        peers = {"chunked `np.bincount`": lambda: sum(pool.map(count_shared, [False] * 2))}
        race(
            "two processes on two cores",
            10 * N,
            lambda: sum(pool.map(count_shared, [True] * 2)),
            peers,
            threads=False,
            rounds=3,
        )
    shared.clear()
