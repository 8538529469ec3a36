"""`table` by group and by hour, from the rows to the figures, beside a polars `group_by`."""

import numpy as np
import polars as pl
import pytest

import streammetrics as sm
from benchmarks import workloads as w

pytestmark = pytest.mark.skipif(
    not hasattr(sm.Accumulator, "table"), reason="the rival commit has no table"
)

N_ROWS, HOURS = 2_000_000, 365 * 24


def with_polars(parts, true, pred):
    """Accuracy by part, from the same confusion counts that give every other metric."""
    frame = pl.DataFrame({"part": parts, "true": true, "pred": pred})

    def run():
        cells = frame.group_by("part", "true", "pred").len()
        right = pl.col("len").filter(pl.col("true") == pl.col("pred")).sum()
        by_part = cells.group_by("part").agg(accuracy=right / pl.col("len").sum())
        return by_part.sort("part")["accuracy"].to_numpy()

    return {"polars": run}


@pytest.mark.parametrize("n_groups", [100, 10_000])
def test_by_group(race, n_groups):
    true, pred = w.labels(N_ROWS)
    groups = np.random.default_rng(1).integers(0, n_groups, N_ROWS)

    def ours():
        acc = sm.Accumulator().update(true, pred, group=groups)
        return acc.table("accuracy", by="group")["value"].to_numpy()

    race(f"`table`, {n_groups:,} groups, 2 M rows", N_ROWS, ours, with_polars(groups, true, pred))


def test_by_hour(race):
    true, pred = w.labels(N_ROWS)
    times = np.sort(np.random.default_rng(1).uniform(0, HOURS * 3600, N_ROWS))

    def ours():
        window = sm.TimeWindow(sm.Accumulator(), None, "1h").update(true, pred, time=times)
        return window.table("accuracy", by="time")["value"].to_numpy()

    peers = with_polars((times // 3600).astype(np.int64), true, pred)
    race("`table`, a year by the hour, 2 M rows", N_ROWS, ours, peers, rounds=3)
