"""Races between streammetrics and its peers. `make bench` runs them and prints the ratios."""

import time
from importlib.metadata import distributions

import numpy as np
import pytest

from streammetrics import set_threads

PACKAGES = (
    "numpy",
    "numba",
    "pyarrow",
    "scikit-learn",
    "polars",
    "polarbearings",
    "scors",
    "duckdb",
    "narwhals",
    "river",
    "seqeval",
    "torchmetrics",
)
races, notes = [], []


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def on_one_thread(function):
    def run():
        set_threads(1)
        try:
            return function()
        finally:
            set_threads(2)

    return run


@pytest.fixture
def best_time(pytestconfig):
    """The seconds that a job with no peer takes at best. `against.py` times it in its own way."""

    def run(name, job, rounds):
        set_threads(2)
        if take_turns := getattr(pytestconfig, "take_turns", None):
            take_turns(name, job)
            rounds = 1
        return min(seconds(job) for _ in range(rounds))

    return run


@pytest.fixture
def race(benchmark, pytestconfig):
    """Checks that all contenders agree, then times them in turn, so that noise hits all alike."""

    def run(name, rows, ours, peers, target=1, *, rounds=7, limit=None, threads=True, agree=None):
        set_threads(2)
        if take_turns := getattr(pytestconfig, "take_turns", None):
            take_turns(name, ours)
            return
        answer = ours()
        for peer in peers.values():
            (agree or np.testing.assert_allclose)(answer, peer())
        others = dict(peers)
        if threads:
            others["one thread"] = on_one_thread(ours)
        if limit:
            others["limit"] = limit
        times = {key: [] for key in others}

        def time_the_others():
            for key, function in others.items():
                times[key].append(seconds(function))

        benchmark.pedantic(ours, setup=time_the_others, rounds=rounds)
        rates = {key: rows / min(spent) for key, spent in times.items()}
        races.append(
            {"name": name, "target": target, "ours": rows / benchmark.stats["min"]}
            | {key: rates.get(key) for key in ("one thread", "limit")}
            | {"peers": {key: rates[key] for key in peers}}
        )

    return run


@pytest.fixture
def note():
    """Records a finding that is no race."""
    set_threads(2)
    return notes.append


def rate(per_second):
    if per_second is None:
        return ""
    scale, unit = (
        (1e6, " M") if per_second >= 1e6 else (1e3, " k") if per_second >= 1e3 else (1, "")
    )
    return f"{float(f'{per_second / scale:.3g}'):,g}{unit}"


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    write(
        "| Work | Rows/s | On one thread | Peers, fastest first | Ratio | Target |\n"
        + "|---" * 6
        + "|"
    )
    for row in races:
        peers = sorted(row["peers"].items(), key=lambda peer: -peer[1])
        ratio = row["ours"] / peers[0][1]
        share = f" ({row['ours'] / row['limit']:.0%} of a read)" if row["limit"] else ""
        cells = [
            row["name"],
            rate(row["ours"]) + share,
            rate(row["one thread"]),
            "; ".join(f"{name} {rate(speed)}" for name, speed in peers),
            f"{float(f'{ratio:.3g}'):,g}x",
            f"{row['target']}x" + ", **missed**" * (ratio < row["target"]),
        ]
        write(f"| {' | '.join(cells)} |")
    installed = {package.name.lower(): package.version for package in distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    for line in ["", *notes, versions]:
        write(line)
