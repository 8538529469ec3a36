"""`watch`, and the joins of predictions with their truths."""

import json
import os
import re
import subprocess
import sys
import tempfile

import numpy as np
import polars as pl
import pytest
from river import metrics as river_metrics

from benchmarks import workloads as w
from benchmarks.conftest import seconds
from streammetrics import Accumulator, DelayedTruth
from streammetrics.cli import main
from tests.watch.kafka_cluster import start_cluster


def write_events(path, n_lines, joined):
    """With IDs, each truth is an event of its own, 1,000 predictions later."""
    table = pl.from_arrow(w.words(min(n_lines // (1 + joined), 1_000_000)))
    with path.open("wb") as file:
        for first in range(0, n_lines // (1 + joined), len(table)):
            rows = table.with_row_index("id", first).with_columns(at=1.7e9 + pl.col("id") / 200)
            for part in rows.iter_slices(1000 if joined else len(rows)):
                for fields in (
                    [["id", "at", "y_pred"], ["id", "y_true"]] if joined else [part.columns]
                ):
                    part.select(fields).write_ndjson(file)


@pytest.mark.parametrize("joined", [False, True])
def test_watch(note, best_time, tmp_path, joined):
    """Events span a day."""
    path = tmp_path / "events.jsonl"
    flags = ["--time", "at", "--no-follow", *["--id", "id", "--max-wait", "10m"] * joined]
    runs = []

    def watch():
        checkpoint = tmp_path / str(len(runs))
        runs.append(w.in_new_process(w.command("watch", path, *flags, "--checkpoint", checkpoint)))

    for events in (2_000_000, 20_000_000):
        write_events(path, events, joined)
        name = f"watch{' --id' * joined}, {events:,} events"
        # The longer run shows that memory is flat, and is too long to repeat.
        spent = best_time(name, watch, 1) if events < 10**7 else seconds(watch)
        (printed, peak), speed = runs[-1], events / spent
        assert json.loads(printed.splitlines()[-1])["n_events"] == events // (1 + joined)
        note(f"{name}: {speed:,.0f}/s, peak {peak:.0f} MB")
    path.unlink()


def timed_run(best_time, name, folder, n_events, *arguments):
    """The seconds of the whole command, with a new checkpoint and in a new folder each time."""

    def watch():
        line = w.command("watch", *arguments, "--time", "at", "--no-follow", "--checkpoint", "ck")
        printed, _ = w.in_new_process(line, cwd=tempfile.mkdtemp(dir=folder))
        assert json.loads(printed.splitlines()[-1])["n_events"] == n_events

    return best_time(name, watch, 3)


@pytest.mark.parametrize("flags", ["", "--id id --max-wait 10m", "--history history"])
def test_a_short_replay(note, best_time, tmp_path, flags):
    """The start is about half of the time."""
    n, joined, name = 1_000_000, "--id" in flags, f"watch, 1 M lines {flags}".strip()
    write_events(path := tmp_path / "events.jsonl", n, joined)
    spent = timed_run(best_time, name, tmp_path, n // (1 + joined), path, *flags.split())
    note(f"{name}: {n / spent:,.0f}/s")


@pytest.mark.parametrize("n_partitions", [12, 96])
def test_kafka(note, best_time, tmp_path, n_partitions):
    """The broker is librdkafka's mock, on the same cores. It keeps 5 MB of each partition."""
    kafka, n = pytest.importorskip("confluent_kafka"), 480_000
    write_events(path := tmp_path / "events.jsonl", n, False)
    numbers = np.random.default_rng(0).integers(n_partitions, size=n).tolist()
    name = f"watch, a topic of {n_partitions} partitions"
    with start_cluster(kafka) as cluster:
        cluster.create("events", n_partitions)
        cluster.send_values("events", zip(numbers, path.read_bytes().splitlines(), strict=True))
        note(
            f"{name}: {n / timed_run(best_time, name, tmp_path, n, f'{cluster.url}/events'):,.0f}/s"
        )


@pytest.mark.parametrize("n_lines", [100, 1000])
@pytest.mark.parametrize("owner", ["host", "hour"])
def test_many_logs(note, tmp_path, capsys, monkeypatch, owner, n_lines):
    """Runs share one process, and the time of a run on one line is taken off as the start."""
    random = np.random.default_rng(0)

    def write(n_logs, n_lines):
        (folder := tmp_path / str(n_logs)).mkdir()
        parts = pl.from_arrow(w.words(n_logs * n_lines)).iter_slices(n_lines)
        for number, rows in enumerate(parts):
            hours = np.sort(random.random(n_lines)) + number * (owner == "hour")
            path = folder / f"{owner}{number}.jsonl"
            rows.with_columns(at=(1.7e9 + 3600 * hours).round(3)).write_ndjson(path)
            os.utime(path, (1.7e9, 1.7e9))  # a file that has just changed is checked at each poll
        return folder, n_logs * n_lines

    def run_command():
        with pytest.raises(SystemExit):
            main()

    def watch(folder, n_events):
        line = f"watch {folder} --time at --no-follow --checkpoint {folder}.state".split()
        monkeypatch.setattr(sys, "argv", ["streammetrics", *line])
        spent = seconds(run_command)
        assert json.loads(capsys.readouterr().out.splitlines()[-1])["n_events"] == n_events
        return spent

    def watch_twice(folder, n_events):
        folder.with_suffix(".state").unlink(missing_ok=True)
        return watch(folder, n_events), watch(folder, n_events)

    jobs = [write(1, 1), write(200, n_lines), write(2000, n_lines)]
    start, few, many = np.min([[watch_twice(*job) for job in jobs] for _ in range(4)], axis=0)
    runs = "the first run", "a second run with nothing new"
    for run, short, long in zip(runs, few - start, many - start, strict=True):
        note(
            f"watch, a log of {n_lines:,} lines for each {owner}, {run}: {short:.2f} s for 200 "
            f"logs and {long:.2f} s for 2,000, or {long / short:.1f} times as long (target 12)"
            + ", **missed**"
            * int(long > 12 * short)
        )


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
