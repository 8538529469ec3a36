"""Replays of many short steps, where the cost is that of a step and not that of a row."""

import json

import numpy as np
import polars as pl
import pytest

from benchmarks import workloads as w

START, HOUR, DAY = 1_704_067_200, 3600, 86_400  # 2024-01-01


def answers(random, error_rates):
    true = random.integers(0, 3, len(error_rates))
    is_wrong = random.random(len(true)) < error_rates
    pred = (true + is_wrong * random.integers(1, 3, len(true))) % 3
    return {"y_true": np.array(w.NAMES)[true], "y_pred": np.array(w.NAMES)[pred]}


def write_a_year(path, n=3650):
    """Ten predictions a day. Each truth comes up to six hours after its prediction."""
    random = np.random.default_rng(0)
    at = START + np.sort(random.uniform(0, 365 * DAY, n))
    rows = pl.DataFrame({"id": np.arange(n), "at": at} | answers(random, np.full(n, 0.1)))
    truths = rows.with_columns(at=at + random.uniform(60, 6 * HOUR, n))
    events = rows.drop("y_true").to_dicts() + truths.drop("y_pred").to_dicts()
    path.write_text("".join(json.dumps(x) + "\n" for x in sorted(events, key=lambda x: x["at"])))


def write_steps(path, n_steps=6000, rows_per_step=200):
    """Hours of three classes in five regions. Errors triple for a day in every 1,000 hours."""
    random = np.random.default_rng(0)
    hours = np.sort(random.uniform(0, n_steps, n_steps * rows_per_step))
    rows = answers(random, np.where(hours % 1000 > 976, 0.3, 0.1))
    regions = np.array([*"abcde"])[random.integers(0, 5, len(hours))]
    pl.DataFrame({"at": START + hours * HOUR, "region": regions} | rows).write_parquet(path)


def test_a_year_of_joined_events(note, best_time, tmp_path):
    write_a_year(log := tmp_path / "events.jsonl")
    flags, runs = ["--id", "id", "--time", "at", "--no-follow"], []

    def watch():
        command = w.command("watch", log, *flags, "--history", tmp_path / str(len(runs)))
        runs.append(w.in_new_process(command)[0])

    spent = best_time(name := "watch --id --history, a year of 3,650 pairs", watch, 2)
    assert json.loads(runs[-1].splitlines()[-1])["n_events"] == 3650
    note(f"{name}: {spent:.1f} s")


@pytest.mark.parametrize("by", [[], ["--by", "region"]], ids=["all rows", "groups"])
def test_a_backtest_of_6000_steps(note, best_time, tmp_path, by):
    write_steps(table := tmp_path / "rows.parquet")
    flags, runs = ["--time", "at", "--reference-until", "2024-01-29", "--format", "json"], []
    command = w.command("backtest", table, *flags, *by)
    name = f"backtest{' --by' * bool(by)}, 6,000 steps"
    spent = best_time(name, lambda: runs.append(w.in_new_process(command)[0]), 2)
    assert runs[-1].count('"opened"') >= 6
    note(f"{name}: {spent:.1f} s")
