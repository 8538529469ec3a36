"""Threads, forks and read-only installs."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streammetrics
from streammetrics import Accumulator, CountWindow
from tests import kinds

T, P = kinds.integers(np.random.default_rng(0), 600_000)


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", ["integers", "grouped", "sets", "binned"])
def test_four_threads_on_one_accumulator_are_exact(name, eager_switching):
    case = kinds.CASES[name]
    shared, rows = case.empty(), [case.rows(seed, 1500) for seed in range(4)]

    def work(mine):
        for start in range(0, 1500, 100):
            mine.take(slice(start, start + 40)).one_by_one(shared)
            mine.take(slice(start + 40, start + 70)).into(shared)
            shared.merge(mine.take(slice(start + 70, start + 100)).into(case.empty()))
            shared.report(zero_division=0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, rows))
    assert shared == sum(mine.into(case.empty()) for mine in rows)


def test_merging_two_ways_at_once_does_not_deadlock(eager_switching):
    a, b = Accumulator().update([0], [0]), Accumulator().update([1], [1])
    with ThreadPoolExecutor(2) as pool:
        done = pool.map(
            lambda x, y: [x.merge(y).reset() for _ in range(500)], (a, b), (b, a), timeout=60
        )
        assert [len(each) for each in done] == [500, 500]


def continue_in_child(acc):
    sys.exit(acc.update(T, P).n_samples % len(T))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_threaded_updates_works(four_threads):
    acc, stop = Accumulator().update(T, P), threading.Event()

    def keep_updating():
        while not stop.wait(0.001):
            acc.update(T, P)

    busy = threading.Thread(target=keep_updating)
    busy.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(
                target=continue_in_child, args=[acc], daemon=True
            )
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        stop.set()
        busy.join()


@pytest.mark.slow
def test_an_install_with_nowhere_to_cache_works(tmp_path):
    package = tmp_path / "streammetrics"
    shutil.copytree(
        Path(streammetrics.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # Root ignores permissions, so files stand where the cache folders would go.
    for blocked in (
        *(p.parent / "__pycache__" for p in package.rglob("*/__init__.py")),
        tmp_path / "home",
    ):
        blocked.touch()
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    rows = "[[0.0, 1.0]]"  # whose winner only a compiled kernel finds
    code = "import streammetrics as s; a = s.Accumulator()"
    code += f"; print(s.__file__, a.update([1], {rows}).accuracy())"
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment | {"HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert result.stdout.split() == [str(package / "__init__.py"), "1.0"], result.stderr
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("n", [0, -1, 10**6])
def test_a_bad_thread_count_is_refused(n):
    with pytest.raises(ValueError, match="threads"):
        streammetrics.set_threads(n)


def test_reports_are_consistent_while_events_with_new_labels_arrive():
    acc, last = Accumulator(), CountWindow(Accumulator(), 50)

    def write(thread):
        for event in range(20_000):
            for counts in (acc, last):
                counts.update_one(f"{event // 200}", f"{thread}")

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, thread) for thread in range(3)]
        while not all(writer.done() for writer in writers):
            tree = json.loads(acc.report(zero_division=0).to_json())
            assert tree["n_samples"] == sum(row["support"] for row in tree["classes"])
            assert last.snapshot().n_samples <= 50
    true, pred = np.tile(np.arange(20_000) // 200, 3), np.repeat(range(3), 20_000)
    assert acc == Accumulator().update(true.astype(str), pred.astype(str))
    assert last._state()["total"] == acc
