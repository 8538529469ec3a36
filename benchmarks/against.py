"""Race the working tree against a commit, and name each benchmark that lost more than 10%.

    python -m benchmarks.against COMMIT [pytest's arguments, such as -k csv]

Each version runs this tree's benchmarks in a process of its own. They take turns, round by round,
so that a noisy machine hits both alike, and each keeps its best round.
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LEAST_RATIO = 0.9
SECONDS = 3  # of rounds for one benchmark, and as much again, twice, while it seems to have lost
LEAST_ROUNDS = 3


class Runner:
    """The pytest plugin of one version. It times a round whenever the referee asks for one."""

    def __init__(self, referee):
        self.referee = referee

    def pytest_configure(self, config):
        config.take_turns = self.take_turns

    def pytest_collection_modifyitems(self, items):
        """Both versions run the benchmarks that both can import, so they stay in step."""
        self.referee.send([x.nodeid for x in items if {"race", "best_time"} & {*x.fixturenames}])
        shared = self.referee.recv()
        items[:] = [item for item in items if item.nodeid in shared]

    def take_turns(self, name, function):
        function()
        self.referee.send(name)
        while self.referee.recv():
            start = time.perf_counter()
            function()
            self.referee.send(time.perf_counter() - start)

    def pytest_runtest_logfinish(self):
        self.referee.send(None)


def run(tree, referee, arguments):
    os.chdir(tree)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (tree, ROOT)))
    sys.path.insert(0, str(tree))
    import streammetrics

    assert Path(streammetrics.__file__).is_relative_to(tree)
    log = os.open(ROOT / f"build/against/{tree.name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(log, stream)
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={ROOT}/build/against/{tree.name}.tmp"]
    # Dask's workers inherit the path, on which pytest would put the working tree first.
    options += ["-o", f"pythonpath={tree} {ROOT}"]
    options += ["--continue-on-collection-errors", f"--rootdir={ROOT}"]
    sys.exit(pytest.main([str(ROOT / "benchmarks"), *options, *arguments], [Runner(referee)]))


def checked_out(commit):
    name = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=ROOT, text=True)
    if not (tree := ROOT / "build/against" / name.strip()).exists():
        archive = subprocess.check_output(["git", "archive", commit, "streammetrics"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(tree, filter="data")
    return tree


def speed_ratio(old, new):
    """The speed of the new version over that of the old, each at its best."""
    times = {old: [], new: []}
    for _ in range(3):
        end, first = time.monotonic() + SECONDS, len(times[old])
        while len(times[old]) < first + LEAST_ROUNDS or time.monotonic() < end:
            for runner in (old, new) if len(times[old]) % 2 else (new, old):
                runner.send(True)
                times[runner].append(runner.recv())
        if (ratio := min(times[old]) / min(times[new])) >= LEAST_RATIO:
            break
    return ratio


def ratios(old, new):
    """Each benchmark's name and ratio, which is None if only one version can run it."""
    while True:
        try:
            names = {runner: runner.recv() for runner in (old, new)}
        except EOFError:
            return
        while waiting := [runner for runner in names if names[runner]]:
            yield names[waiting[0]], speed_ratio(old, new) if len(waiting) == 2 else None
            for runner in waiting:
                runner.send(False)
            names = {runner: runner.recv() for runner in waiting}


def main(commit, *arguments):
    context, runners, processes = multiprocessing.get_context("spawn"), [], []
    for tree in (checked_out(commit), ROOT):
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=run, args=(tree, theirs, arguments)))
        processes[-1].start()
        theirs.close()
        runners.append(ours)
    theirs, ours = (runner.recv() for runner in runners)
    for runner in runners:
        runner.send({*theirs} & {*ours})
    for name in sorted({*ours} - {*theirs}):
        print(f"{'one side':>9}  {name}", flush=True)
    lost = []
    for name, ratio in ratios(*runners):
        print(f"{'one side' if ratio is None else f'{ratio:.2f}x':>9}  {name}", flush=True)
        lost += [name] * (ratio is not None and ratio < LEAST_RATIO)
    for runner, process in zip(runners, processes, strict=True):
        runner.close()  # should one have ended early, the other must not wait for its turn
        process.join()
    # The commit may lack what a benchmark needs, which fails only that one.
    if processes[0].exitcode not in (0, 1) or processes[1].exitcode:
        sys.exit("The benchmarks failed. Their logs are in build/against.")
    if lost:
        sys.exit(f"Slower than {commit} by more than 10%: {'; '.join(lost)}.")
    print(f"No benchmark lost more than 10% to {commit}.")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
