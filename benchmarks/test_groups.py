"""Scores in each of many groups, and a gate over many groups."""

import contextlib
import io
import subprocess
import sys

import numpy as np
import polarbearings
import polars as pl
import pytest

import streammetrics as sm
from benchmarks import workloads as w
from streammetrics import cli

N_ROWS = 2_000_000


@pytest.mark.skipif(not hasattr(sm.Accumulator, "table"), reason="the rival commit has no table")
@pytest.mark.parametrize(
    ("metric", "title", "n_groups", "target"),
    [
        ("roc-auc", "ROC AUC", 100, 1.5),
        ("roc-auc", "ROC AUC", 1000, 1.5),
        ("average-precision", "average precision", 1000, 1),
    ],
)
def test_scores_by_group(race, metric, title, n_groups, target):
    random = np.random.default_rng(0)
    true, groups = random.integers(0, 2, N_ROWS), random.integers(0, n_groups, N_ROWS)
    scores = 1 / (1 + np.exp(0.5 - true - random.normal(size=N_ROWS)))
    frame = pl.DataFrame({"true": true, "score": scores, "group": groups})
    figure = getattr(polarbearings, metric.replace("-", "_"))("true", "score").alias("value")

    def ours():
        acc = sm.ScoreAccumulator().update(frame["true"], frame["score"], group=frame["group"])
        return acc.table(metric, by=["group"])["value"].to_numpy()

    def peer():
        return frame.group_by("group").agg(figure).sort("group")["value"].to_numpy()

    def agree(found, exact):  # A group of 20,000 scores has more than the 16,384 bins.
        np.testing.assert_allclose(found, exact, atol=1e-5 if n_groups == 100 else 1e-12, rtol=0)

    name = f"{title} in each of {n_groups:,} groups, 2 M rows"
    race(name, N_ROWS, ours, {"polarbearings": peer}, target, agree=agree)


def in_this_process(*arguments):
    """Run a command with all imports done, and return its exit code."""
    output = io.TextIOWrapper(io.BytesIO())
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(output):
        patch.setattr(sys, "argv", ["streammetrics", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
    return stop.value.code or 0


def in_a_new_process(*arguments):
    command = [sys.executable, "-m", "streammetrics", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode


@pytest.mark.parametrize("command", [in_this_process, in_a_new_process])
def test_a_clustered_gate(note, best_time, tmp_path, command):
    """Two equally good models on 300,000 rows of 30,000 users, who each live in one region."""
    users = np.random.default_rng(2).integers(0, 30_000, 300_000)
    true, old = w.labels(len(users), 5)
    new = (true + np.random.default_rng(1).permutation(old - true)) % 5
    for name, pred in (("old", old), ("new", new)):
        rows = {"y_true": true, "y_pred": pred, "user": users, "region": users % 300}
        pl.DataFrame(rows).write_parquet(tmp_path / f"{name}.parquet")
    flags, state = ["--cluster", "user", "--by", "region"], tmp_path / "old.state"
    assert command("report", tmp_path / "old.parquet", *flags, "--save", state) == 0

    def gate():
        rule = ["--baseline", state, "--fail-if-worse", "macro-f1=0.01"]
        assert command("report", tmp_path / "new.parquet", *flags, *rule) == 0

    name = f"a clustered gate over 300 groups, {command.__name__.replace('_', ' ')}"
    note(f"{name}: {best_time(name, gate, 3):.2f} s (target: 10x a92e60e)")
