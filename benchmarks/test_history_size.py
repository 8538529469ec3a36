"""What a year of history takes on disk. Each shape is written for four days, and scaled up."""

import numpy as np
import polars as pl
import pytest

from benchmarks import workloads as w
from streammetrics import combine

DAYS, PER_HOUR, BLOCK = 4, 1000, 4096
SHAPES = {
    "2 classes, hourly": (2, ""),
    "10 classes, 20 groups, hourly": (10, "--by region"),
    "10 classes, 20 groups, daily": (10, "--by region --every 1d"),
    "10 classes, slices of 20 and 5 values, hourly": (10, "--by region --by device"),
    "2 classes with scores, hourly": (2, "--score p"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_year_of_history(note, tmp_path, shape):
    (n_classes, flags), n = SHAPES[shape], DAYS * 24 * PER_HOUR
    random = np.random.default_rng(0)
    true = random.integers(0, n_classes, n)
    events = {
        "at": 1_700_006_400 + np.arange(n) * 3600 / PER_HOUR,
        "y_true": true,
        "y_pred": np.where(random.random(n) < 0.9, true, random.integers(0, n_classes, n)),
        "p": 1 / (1 + np.exp(-random.normal(2 * (true > 0) - 1, 1.5))),
        "region": random.integers(0, 20, n),
        "device": random.integers(0, 5, n),
    }
    pl.DataFrame(events).write_ndjson(log := tmp_path / "log")
    line = f"watch {log} --time at --history {tmp_path / 'h'} --no-follow {flags}"
    w.in_new_process(w.command(*line.split()))
    sizes = np.array([path.stat().st_size for path in (tmp_path / "h").rglob("*.state")])
    total, scale = combine(tmp_path / "h"), 365 / DAYS
    assert total.snapshot().n_samples == n
    held, on_disk = (x.sum() * scale / 1e6 for x in (sizes, np.ceil(sizes / BLOCK) * BLOCK))
    note(
        f"A year of history, {shape}: {len(sizes) * scale:,.0f} files, {held:.3g} MB, "
        f"{on_disk:.3g} MB on disk, {len(total.to_bytes()) * scale / 1e6:.3g} MB archived"
    )
