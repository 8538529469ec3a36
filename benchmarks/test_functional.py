"""scikit-learn's functions."""

import numpy as np
import polars as pl
import rapidstats
from sklearn import metrics as sk

from streammetrics import functional


def test_exact_roc_auc(race):
    random = np.random.default_rng(0)
    t = random.integers(0, 2, 5_000_000)
    s = 1 / (1 + np.exp(-random.normal(2 * t - 1, 1.5)))
    series = pl.Series(t == 1), pl.Series(s)
    peers = {
        "rapidstats": lambda: rapidstats.metrics.roc_auc(*series),
        "scikit-learn": lambda: sk.roc_auc_score(t, s),
    }
    name = "exact `roc_auc_score`, 5 M rows"
    race(name, len(t), lambda: functional.roc_auc_score(t, s), peers, rounds=5)
