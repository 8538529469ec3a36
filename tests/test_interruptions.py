"""Whenever a call is interrupted or runs out of memory, the state is the one before or after."""

import contextlib
import copy
import itertools
import linecache
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    DelayedTruth,
    DropAlarm,
    ScoreAccumulator,
    TimeWindow,
    from_bytes,
)
from streammetrics.kernels import table
from streammetrics.monitor import pane_store
from tests.command import ROOT
from tests.kinds import CASES, integers


def timed(case, seed, n, start):
    return lambda window: case.rows(seed, n).into(window, time=start + 20.0 * np.arange(n))


def events(case, seed, **extra):
    return lambda target: case.rows(seed, 3).one_by_one(target, **extra)


def of_accumulator(case):
    def start():
        return events(case, 1)(case.rows(0, 8).into(case.empty()))

    rows, other = case.rows(2, 40), case.rows(3, 40).into(case.empty())
    yield "update", start, rows.into
    yield "merge", start, lambda acc: acc.merge(other, other)
    yield "read", start, lambda acc: (acc.metrics(), acc.to_bytes())
    yield "event", start, rows.take(slice(1)).one_by_one


def of_windows(case):
    def by_time(window):
        return events(case, 1, time=np.full(3, 150.0))(timed(case, 0, 9, 0)(window))

    def recent():
        return by_time(TimeWindow(case.empty(), "3m"))

    def last():
        return events(case, 1)(case.rows(0, 9).into(CountWindow(case.empty(), 8)))

    later = timed(case, 3, 5, 140)(TimeWindow(case.empty(), "3m"))
    yield "time window", recent, timed(case, 2, 5, 140)
    yield "time window merge", recent, lambda window: window.merge(later)
    yield "time window reset", recent, TimeWindow.reset

    def stacked():
        return timed(case, 4, 100, 0)(TimeWindow(case.empty(), "10m", "10s"))

    yield "time window of many panes", stacked, timed(case, 2, 30, 1800)
    yield "decay window", lambda: by_time(DecayWindow(case.empty(), "1m")), timed(case, 2, 4, 140)
    yield "count window", last, case.rows(2, 7).into
    yield "count window read", last, lambda window: (window.metrics(), window.to_bytes())


def of_joins():
    true, pred = integers(np.random.default_rng(0), 60, 3)
    reference = Accumulator().update(np.tile(true, 9), np.tile(true, 9))

    def join(target):
        waiting = DelayedTruth(target, 30, max_pending=15)
        waiting.add_predictions(range(20), pred[:20], time=np.arange(20.0))
        return waiting.add_truth(range(4, 9), true[4:9])

    def finish(waiting):
        waiting.add_truth([*range(8, 16), 5, 99], true[:10], time=[21] * 8 + [55] * 2)

    yield "join", lambda: join(TimeWindow(Accumulator(), "10s", "5s")), finish
    for name, key in {"completes": 15, "waits": 99}.items():
        yield (
            f"a half that {name}",
            lambda: join(Accumulator()),
            lambda waiting, key=key: waiting.add_truth([key], [1], time=40),
        )
    yield "join to an alarm", lambda: join(DropAlarm(reference, 10)), finish
    yield (
        "alarm",
        lambda: DropAlarm(reference, 10),
        lambda alarm: alarm.update(true[:20], pred[:20]),
    )


CALLS = {
    **{
        f"{name} {call}": rest
        for name in ("integers", "grouped", "sparse", "sets", "binned", "logits")
        for call, *rest in of_accumulator(CASES[name])
    },
    **{
        f"{name} {call}": rest
        for name in ("words", "binned")
        for call, *rest in of_windows(CASES[name])
    },
    **{
        f"examples {call}": rest
        for call, *rest in of_accumulator(CASES["grouped"]._replace(exemplified=True))
        if call in ("update", "merge")
    },
    **{call: rest for call, *rest in of_joins()},
}


class Fuse:
    """Raises an error at one line of the package, as a signal or a failed allocation could."""

    def __init__(self, lines, error):
        self.left, self.error = lines, error

    def __call__(self, frame, event, _):
        if "/streammetrics/" not in frame.f_code.co_filename:
            return None
        # The end of a `with` block is traced as its first line again, where no signal is handled.
        if event == "line" and not is_with(frame):
            self.left -= 1
            if self.left == -1:
                raise self.error
        return self

    def burn(self, call, target):
        sys.settrace(self)
        try:
            call(target)
        except self.error:
            pass
        finally:
            sys.settrace(None)


def is_with(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


@pytest.mark.parametrize(("start", "call"), CALLS.values(), ids=CALLS)
@pytest.mark.slow
def test_an_error_at_any_line_leaves_the_state_before_or_after(start, call, monkeypatch):
    monkeypatch.setattr(table, "_FEW_CELLS", 8)  # so that small tables are undone both ways
    monkeypatch.setattr(pane_store, "_MAX_LOOSE", 1)  # so that stacks are joined
    before, after, done = start(), start(), start()
    call(after)
    (whole := Fuse(10**9, MemoryError)).burn(call, done)
    n_lines, outcomes = 10**9 - whole.left, set()
    places = random.Random(0).sample(range(n_lines), min(n_lines, 50))
    for place, error in zip(places, itertools.cycle([KeyboardInterrupt, MemoryError])):
        Fuse(place, error).burn(call, target := start())
        outcomes.add(is_before := target == before)
        if is_before:
            call(target)  # and nothing that it left behind may disturb the next call
        assert target == after, f"line {place}"
        assert from_bytes(target.to_bytes()) == after
    assert True in outcomes


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """A real signal that raises what Ctrl-C does, in the block or just after it."""

    def interrupt(_, frame):
        caller = frame.f_back if frame.f_code.co_filename == contextlib.__file__ else None
        if frame.f_code.co_name in ("ctrl_c_after", "interrupt") or (
            caller and caller.f_globals is globals()
        ):
            signal.setitimer(signal.ITIMER_REAL, 0.0001)  # on the way in or out, it would escape
        else:
            signal.setitimer(signal.ITIMER_REAL, 1)  # again, should a finalizer swallow this one
            raise KeyboardInterrupt

    def wait():
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            time.sleep(0.001)
        time.sleep(0.1)

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
            wait()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize(
    ("empty", "pred"),
    [(Accumulator, 1), (ScoreAccumulator, 0.5), (lambda: TimeWindow(ScoreAccumulator()), 0.5)],
)
@pytest.mark.slow
def test_ctrl_c_in_a_loop_of_events_loses_none(empty, pred, reads):
    chance, target, n = random.Random(0), empty(), 3000
    for _ in range(n):  # Numba does not survive an interrupt while it loads a kernel
        target.update_one(1, pred)
        if reads:
            target.metrics("accuracy")
    target.metrics("accuracy")
    for _ in range(25):
        accepted = 0
        with ctrl_c_after(chance.uniform(0.0005, 0.01)):
            while True:
                target.update_one(1, pred)
                accepted += 1
                if reads:
                    target.metrics("accuracy")
        with ctrl_c_after(chance.uniform(0.00001, 0.002)):
            target.metrics("accuracy")
        counted = (target.snapshot() if isinstance(target, TimeWindow) else target).n_samples
        assert counted - n in (accepted, accepted + 1)
        n = counted


def wide(seed, n=4000):
    chance = np.random.default_rng(seed)
    return chance.integers(0, 20, n), chance.normal(size=(n, 20))


@pytest.mark.parametrize(
    ("empty", "feed"),
    [
        (lambda: ScoreAccumulator(logits=True), lambda acc, seed: acc.update(*wide(seed))),
        (
            lambda: TimeWindow(ScoreAccumulator(logits=True)),
            lambda window, seed: window.update(*wide(seed, 300), time=np.arange(300.0)),
        ),
        (
            lambda: DelayedTruth(Accumulator()).add_truth(range(4000), wide(0)[0]),
            lambda join, seed: join.add_predictions(
                np.arange(4000) * 2 + seed, wide(seed)[0], time=9
            ),
        ),
    ],
)
@pytest.mark.slow
def test_ctrl_c_in_a_large_update_tears_nothing(empty, feed):
    before = feed(empty(), 0)
    after, start = copy.deepcopy(before), time.perf_counter()
    feed(after, 1)
    seconds = time.perf_counter() - start
    for share in np.linspace(0.05, 1, 20):
        target = copy.deepcopy(before)
        with ctrl_c_after(share * seconds):
            feed(target, 1)
        assert target == after or feed(target, 1) == after


RUNNING_OUT = """
import resource, numpy as np, streammetrics as sm
from tests.test_interruptions import wide
sm.set_threads(1)
first, second = wide(0), wide(1, 30_000)
groups = np.arange(30_000) % 50
before = sm.ScoreAccumulator(logits=True).update(*first, group=groups[:4000])
after, failures = before.copy().update(*second, group=groups), 0
limits = resource.getrlimit(resource.RLIMIT_AS)
for megabytes in range(0, 60, 4):
    acc, used = before.copy(), int(open("/proc/self/statm").read().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), limits[1]))
    try:
        acc.update(*second, group=groups)
        expected = after
    except MemoryError:
        expected, failures = before, failures + 1
    resource.setrlimit(resource.RLIMIT_AS, limits)
    assert acc == expected
assert failures
"""


@pytest.mark.slow
def test_really_running_out_of_memory_changes_nothing(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # or freed memory would be used again
    subprocess.run([sys.executable, "-c", RUNNING_OUT], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("by_time", [True, False])
def test_a_window_refuses_more_groups_than_its_snapshot_holds(by_time):
    ones, keys = np.ones(600_000, int), np.arange(600_000)
    window = TimeWindow(Accumulator()) if by_time else CountWindow(Accumulator(), 1_200_000)

    def update(keys, time):
        window.update(ones, ones, group=keys, **({"time": time} if by_time else {}))

    update(keys, 0)
    with pytest.raises(ValueError, match="more than 1,000,000 groups"):
        update(keys + 600_000, 60)
    update(keys, 60)
    assert repr(window.snapshot()) == "<Accumulator: 1,200,000 rows, 1 label, 600,000 groups>"
