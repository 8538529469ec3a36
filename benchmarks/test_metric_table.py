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


def hourly_with_polars(hours, true, pred):
    """Accuracy and macro F1 by hour."""
    frame = pl.DataFrame({"hour": hours, "true": true, "pred": pred})

    def run():
        cells = frame.group_by("hour", "true", "pred").len()
        right = (pl.col("len") * (pl.col("true") == pl.col("pred"))).sum()
        sides = (
            cells.group_by("hour", label=side).agg(tp=right, n=pl.col("len").sum())
            for side in ("true", "pred")
        )
        classes = pl.concat(sides).group_by("hour", "label").sum()
        by_hour = classes.group_by("hour").agg(
            accuracy=pl.col("tp").sum() / pl.col("n").sum(), f1=(pl.col("tp") / pl.col("n")).mean()
        )
        return by_hour.sort("hour").drop("hour").to_numpy()

    return run


@pytest.mark.parametrize("order", ["in order", "shuffled"])
def test_by_hour(race, order):
    """polars is timed only up to the accuracy, and is given the hours, which we work out."""
    true, pred = w.labels(N_ROWS)
    seconds = np.random.default_rng(1).uniform(0, HOURS * 3600, N_ROWS)
    seconds = np.sort(seconds) if order == "in order" else seconds
    times, hours = (seconds * 1e6).astype("M8[us]"), (seconds // 3600).astype(np.int64)

    def ours():
        window = sm.TimeWindow(sm.Accumulator(), None, "1h").update(true, pred, time=times)
        return window.table("accuracy", "macro-f1", by="time")["value"].to_numpy().reshape(-1, 2)

    np.testing.assert_allclose(ours(), hourly_with_polars(hours, true, pred)())
    race(
        f"A year of hourly accuracy and F1, 2 M rows {order}",
        N_ROWS,
        ours,
        with_polars(hours, true, pred),
        agree=lambda figures, accuracy: np.testing.assert_allclose(figures[:, 0], accuracy),
    )
