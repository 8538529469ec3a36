"""Loading and merging the states of many workers, with calls that the first release has too."""

import contextlib
import gc
import sys
import time
from pathlib import Path

import pytest

from benchmarks import workloads as w
from streammetrics import Accumulator, from_bytes, load
from streammetrics.cli import main

N_STATES, N_ROWS = 2000, 1000


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, (t, p) = tmp_path_factory.mktemp("states"), w.labels(N_STATES * N_ROWS)
    for n, rows in enumerate(zip(t.reshape(-1, N_ROWS), p.reshape(-1, N_ROWS), strict=True)):
        (folder / f"{n}.state").write_bytes(Accumulator().update(*rows).to_bytes())
    return sorted(map(str, folder.iterdir()))


def test_the_merge_command(note, best_time, paths, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["streammetrics", "merge", *paths])
    monkeypatch.setattr(gc, "set_threshold", lambda *_: None)  # which would outlast this benchmark

    def job():
        with contextlib.suppress(SystemExit):
            main()
        assert str(N_STATES * N_ROWS) in capsys.readouterr().out.replace(",", "")

    spent = best_time("`merge` of 2,000 states", job, 5)
    note(f"`merge` of 2,000 states: {1000 * spent / N_STATES:.2f} ms each (target: 2x a92e60e)")


@pytest.mark.parametrize("read", [load, from_bytes])
def test_a_loop_in_python(note, best_time, paths, read):
    states = paths if read is load else [Path(path).read_bytes() for path in paths]

    def job():
        total = Accumulator()
        for state in states:
            total.merge(read(state))
        assert total.n_samples == N_STATES * N_ROWS

    spent = best_time(name := f"`{read.__name__}` and `merge`, 2,000 states", job, 5)
    note(f"{name}: {1000 * spent / N_STATES:.2f} ms each (target: 2x a92e60e)")


def test_a_total_of_ten_times_the_origins(note):
    from streammetrics import combine  # which the first release lacks

    part, found = Accumulator().update([1], [1]), []
    for n in (5000, 50_000):
        total = part.empty()
        for _ in range(n):
            total.merge(part.empty().update([1], [1]))
        states = [total.to_bytes(), part.to_bytes()]
        start = time.process_time()
        assert combine(states).n_samples == n + 1
        found.append(time.process_time() - start)
    note(f"`combine` of a total of 5,000 and 50,000 origins: {found[0]:.2f} and {found[1]:.2f} s")
    assert found[1] < 30 * found[0]
