"""Bounds on figures whose noise depends on the positives, and not on the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from streammetrics import ScoreAccumulator
from tests.watch.events import HOUR, START, records

pytestmark = pytest.mark.slow

PER_HOUR = 1200
# How far each bound lies from the true figure, as a share of that.
MARGINS = {
    "roc-auc": 0.03,
    "average-precision": 0.15,
    "recall-at-precision-0.5": 0.25,
    "recall-at-fpr-0.01": 0.15,
    "precision-at-top-0.01": 0.15,
    "lift-at-top-0.1": 0.1,
    "ks": 0.1,
    "balanced-accuracy": 0.1,
    "macro-f1": 0.05,
    "mcc": 0.15,
}


def draw(n, separation, seed):
    random = np.random.default_rng(seed)
    true = (random.random(n) < 0.005).astype(int)
    return true, expit(2 * (separation * true + random.normal(size=n) - 2.8)).round(4)


def opened(run, tmp_path, separations, code):
    """Watch an hour of events for each separation, and return the bounds that were broken."""
    truths = ScoreAccumulator().update(*draw(1_000_000, 3, 0)).metrics(*MARGINS)
    true, scores = draw(PER_HOUR * len(separations), np.repeat(separations, PER_HOUR), 1)
    times = START + np.arange(len(true)) * HOUR // PER_HOUR
    events = pd.DataFrame({"y_true": true, "p": scores, "at": times})
    events.to_json(tmp_path / "log", orient="records", lines=True)
    bounds = " ".join(f"--fail-under {x}={truths[x] * (1 - MARGINS[x]):.3f}" for x in MARGINS)
    printed = run(f"watch log --time at --no-follow --score p --window 1h {bounds}", code).out
    found = (x["subject"] for x in records(printed, "health") if x["state"] == "opened")
    return [subject.split()[1].partition("=")[0] for subject in found]


def test_six_positives_in_a_window_break_no_bound_by_chance(run, tmp_path):
    assert opened(run, tmp_path, [3] * 30, 0) == []


def test_a_real_drop_breaks_every_bound(run, tmp_path):
    assert sorted(opened(run, tmp_path, [3] * 2 + [0.5] * 20, 1)) == sorted(MARGINS)
