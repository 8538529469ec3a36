"""Tables to watch, and checks of a history against them."""

import os
from collections import Counter

import numpy as np
import pandas as pd

from streammetrics import combine
from tests.watch.events import DAY, START

JOB = "--time at --history history --every 1d --window 1d --no-follow"


def day_of(day, n_rows=60, seed=0, error=0.1):
    """The rows of one day, in no order."""
    random = np.random.default_rng([day, seed])
    true = random.integers(2, size=n_rows)
    return pd.DataFrame(
        {
            "id": day * 1_000_000 + np.arange(n_rows),
            "at": pd.to_datetime(START + day * DAY + random.integers(DAY, size=n_rows), unit="s"),
            "shop": random.choice(["app", "web"], n_rows),
            "y_pred": true ^ (random.random(n_rows) < error),
            "y_true": true,
        }
    )


def write(path, frame):
    """Write a file that was finished long ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(
        path, index=False
    )
    age(path)


def age(*paths):
    for path in paths:
        os.utime(path, (START, START))


def counted(folder):
    """The rows of a history, by day, truth and prediction."""
    found = Counter()
    for path in folder.glob("*.state"):
        counts = combine([path]).snapshot()
        for (true, pred), n in np.ndenumerate(counts.confusion_matrix()):
            found[path.name[:10], counts.labels[true], counts.labels[pred]] += int(n)
    return +found


def expected(*frames):
    rows = pd.concat(frames).dropna(subset="y_true")
    return Counter(zip(rows["at"].dt.strftime("%Y-%m-%d"), rows.y_true, rows.y_pred, strict=True))
