"""`watch`, and the joins of predictions with their truths."""

import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from river import metrics as river_metrics

from benchmarks import workloads as w
from benchmarks.conftest import seconds
from streammetrics import Accumulator, DelayedTruth


@pytest.mark.parametrize("joined", [False, True])
def test_watch(note, best_time, tmp_path, joined):
    """Events span a day. With IDs, each truth is an event of its own, 1,000 predictions later."""
    path, table = tmp_path / "events.jsonl", pl.from_arrow(w.words(1_000_000))
    flags = ["--time", "at", "--no-follow", *["--id", "id", "--max-wait", "10m"] * joined]
    runs = []

    def watch():
        checkpoint = tmp_path / str(len(runs))
        runs.append(w.in_new_process(w.command("watch", path, *flags, "--checkpoint", checkpoint)))

    for events in (2_000_000, 20_000_000):
        with path.open("wb") as file:
            for first in range(0, events // (1 + joined), len(table)):
                rows = table.with_row_index("id", first).with_columns(at=1.7e9 + pl.col("id") / 200)
                for part in rows.iter_slices(1000 if joined else len(rows)):
                    for fields in (
                        (["id", "at", "y_pred"], ["id", "y_true"]) if joined else [part.columns]
                    ):
                        part.select(fields).write_ndjson(file)
        name = f"watch{' --id' * joined}, {events:,} events"
        # The longer run shows that memory is flat, and is too long to repeat.
        spent = best_time(name, watch, 1) if events < 10**7 else seconds(watch)
        (printed, peak), speed = runs[-1], events / spent
        assert json.loads(printed.splitlines()[-1])["n_events"] == events // (1 + joined)
        note(f"{name}: {speed:,.0f}/s, peak {peak:.0f} MB")
    path.unlink()


def test_a_month_of_pending_ids(note, tmp_path):
    """Random IDs of 32 letters. Some of their truths then come."""
    n, size = 20_000_000, 1_000_000
    table, log = pl.from_arrow(w.words(size)), tmp_path / "log"
    flags = ["--id", "id", "--time", "at", "--max-wait", "31d", "--by", "shop", "--no-follow"]

    def append(numbers, *fields):
        halves = (pl.Series(numbers).hash(seed).cast(str).str.slice(0, 16) for seed in (1, 2))
        rows = table.with_columns(
            id=next(halves) + next(halves), at=1.7e9 + numbers * 0.1296, shop=numbers % 20
        )
        with log.open("ab") as file:
            rows.select("id", *fields).write_ndjson(file)

    def watch(what, n_events):
        runs, line = [], w.command("watch", log, *flags, "--checkpoint", tmp_path / "state")
        spent = seconds(lambda: runs.append(w.in_new_process(line)))
        (printed, peak), size = runs[0], (tmp_path / "state").stat().st_size
        note(
            f"{what}: {n_events / spent:,.0f}/s, {spent:.0f} s, {peak:.0f} MB, {size / 1e9:.1f} GB"
        )
        return json.loads(printed.splitlines()[-1])

    for first in range(0, n, size):
        append(np.arange(first, first + size), "at", "shop", "y_pred")
    assert watch("20 M predictions that wait", n)["n_pending"] == n
    assert watch("a restart", 0)["n_pending"] == n
    random, n_matched = np.random.default_rng(0), 0
    orders = {
        "2 M truths, up to a day out of order": np.argsort(
            np.arange(2 * size) + random.uniform(0, n / 30, 2 * size)
        ),
        "5 M truths in no order": 2 * size + random.permutation(n - 2 * size)[: 5 * size],
    }
    for name, numbers in orders.items():
        for part in numbers.reshape(-1, size):
            append(part, "y_true")
        n_matched += len(numbers)
        assert watch(f"{name}, with a restart", len(numbers))["n_matched"] == n_matched
    for path in tmp_path.iterdir():
        path.unlink()


REFUSED = {
    "no JSON": lambda n: f"GET /health {n}",
    "a missing field": lambda n: {"y_true": "a", "at": n},
    "a number among text labels": lambda n: {"y_true": "a", "y_pred": n, "at": n},
    "a fraction as a label": lambda n: {"y_true": "a", "y_pred": n + 0.5, "at": n},
    "a list as a label": lambda n: {"y_true": "a", "y_pred": ["a", "b"], "at": n},
    "no time": lambda n: {"y_true": "a", "y_pred": "a", "at": f"day {n}"},
}


@pytest.mark.parametrize("fault", REFUSED)
def test_refused_lines(race, tmp_path, pytestconfig, fault):
    """After one good line. Start-up is the same on both sides, and a good part of each."""
    if hasattr(pytestconfig, "take_turns"):
        pytest.skip("the first release would take an hour")
    n = 2_000_000

    def written(name, event):
        first = {"y_true": "a", "y_pred": "a", "at": 0}
        lines = (x if isinstance(x, str) else json.dumps(x) for x in map(event, range(n)))
        (tmp_path / name).write_text("\n".join([json.dumps(first), *lines, ""]))
        line = [sys.executable, "-m", "streammetrics", "watch", name, "--time", "at", "--no-follow"]

        def watch():
            printed = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True).stdout
            return int(re.findall(rf'"n_{name}": (\d+)', printed)[-1]) - (name == "events")

        return watch

    good = written("events", lambda n: {"y_true": "a", "y_pred": "b", "at": n / 1000})
    bad = written("malformed", REFUSED[fault])
    race(
        f"`watch`, lines with {fault}", n, bad, {"good lines": good}, 0.05, rounds=1, threads=False
    )


def test_one_prediction_and_its_truth(race, pytestconfig):
    n = 500 if hasattr(pytestconfig, "take_turns") else 50_000
    events = [(key, w.NAMES[t], w.NAMES[p]) for key, (t, p) in enumerate(np.transpose(w.labels(n)))]

    def ours():
        join = DelayedTruth(Accumulator())
        for key, true, pred in events:
            join.add_predictions([key], [pred])
            join.add_truth([key], [true])
        return join.target.accuracy()

    def river():
        metric, waiting = river_metrics.Accuracy(), {}
        for key, true, pred in events:
            waiting[key] = pred
            metric.update(true, waiting.pop(key))
        return metric.get()

    peers = {"a dict and river": river}
    race("one prediction and its truth, joined", n, ours, peers, 0.1, threads=False)
