"""Rows with users behind them, their true figures, and the tally of a simulation."""

import functools
import math
import os
import zlib

import numpy as np
from scipy.special import expit
from sklearn import metrics as sk

SHARES = [0.4, 0.3, 0.2, 0.1]
TAGS = ["O", "B-x", "I-x", "B-y", "I-y"]
_TAGS_OF_SLOT = np.array([[0, 0], [1, 2], [3, 4]])
_POPULATION = 3_000_000


def trials(n, *name):
    """A generator for each trial, seeded by the name. TRIALS_SCALE=5 runs five times as many."""
    seed = zlib.crc32(repr(name).encode())
    for trial in range(round(n * float(os.environ.get("TRIALS_SCALE", "1")))):
        yield np.random.default_rng([seed, trial])


class Tally(dict):
    """For each name, whether something happened in each trial."""

    def add(self, name, happened):
        self.setdefault(name, []).append(bool(happened))

    def cover(self, name, interval, truth):
        self.add(name, interval.low <= truth <= interval.high)

    def share(self, name):
        return np.mean(self[name])

    def meets(self, name, low=0.0, high=1.0):
        """Whether a share is within its target, give or take two of its standard errors."""
        nearest = min(max(share := self.share(name), low), high)
        return abs(share - nearest) <= 2 * math.sqrt(nearest * (1 - nearest) / len(self[name]))

    def misses(self, low=0.0, high=1.0):
        return [name for name in self if not self.meets(name, low, high)]

    def __str__(self):
        return ", ".join(f"{name} {self.share(name):.1%} of {len(self[name])}" for name in self)


def users(random, n_users, median, unevenness=0.0):
    """The user of each row. Their numbers of rows are log-normal, with this sigma."""
    sizes = np.ceil(median * random.lognormal(0, unevenness, n_users)).astype(int)
    return np.repeat(np.arange(n_users), sizes)


class Rows:
    """Each user has a favourite class and a hardness, and suits each model more or less.

    Errors are about 20%, and vary from 6 to 40% among the middle nine tenths of users.
    """

    def __init__(self, random, user):
        self.random, self.user, self.n = random, user, len(user)
        self.ids = user + random.integers(2**40)  # so that other users share a bucket each time
        self.hardness = 0.7 * self.of_user(random.normal)
        favourite = self.of_user(functools.partial(random.choice, 4, p=SHARES))
        others = random.choice(4, self.n, p=SHARES)
        self.true = np.where(random.random(self.n) < 0.3, favourite, others)
        self._luck = random.random(self.n)

    def of_user(self, draw):
        return draw(size=self.user[-1] + 1)[self.user]

    def model(self, gain=0.0):
        """Predictions, whose errors are fewer by the share `gain`. Models err on like rows."""
        random = self.random
        chance = expit(self.hardness + 0.25 * self.of_user(random.normal) - 1.5) * (1 - gain)
        luck = np.where(random.random(self.n) < 0.9, self._luck, random.random(self.n))
        return np.where(luck < chance, (self.true + random.integers(1, 4, self.n)) % 4, self.true)

    def scores(self):
        """Whether the class is 0, and its probability to two places."""
        is_first = self.true == 0
        signal = np.where(is_first, 1, -1) * (0.9 - 0.6 * self.hardness)
        return is_first, expit(signal + self.random.normal(size=self.n)).round(2).clip(0.01, 0.99)

    def slots(self):
        """Three places in each row that hold nothing, x or y: in truth, and as predicted."""
        true = self.random.integers(0, 3, shape := (self.n, 3))
        is_redrawn = self.random.random(shape) < expit(self.hardness - 1.3)[:, None]
        return true, np.where(is_redrawn, self.random.integers(0, 3, shape), true)


def tags(slots):
    """Each slot as two tokens."""
    return _TAGS_OF_SLOT[slots].reshape(len(slots), -1)


def independent(random, n):
    return Rows(random, np.arange(n))


@functools.cache
def truths(gain):
    """By scikit-learn, from a population with one row for each user."""
    rows = independent(np.random.default_rng(0), _POPULATION)
    true, old, new, scores = rows.true, rows.model(), rows.model(gain), rows.scores()
    slots, found = rows.slots(), {}
    for name, metric in {
        "accuracy": sk.accuracy_score,
        "macro-f1": functools.partial(sk.f1_score, average="macro"),
        "recall:2": functools.partial(sk.recall_score, labels=[2], average="macro"),
    }.items():
        found[name] = metric(true, old)
        found[f"difference in {name}"] = metric(true, new) - found[name]
    return found | {
        "roc-auc": sk.roc_auc_score(*scores),
        "log-loss": sk.log_loss(*scores),
        "multilabel": np.mean([sk.f1_score(*(x[:, n] > 0 for x in slots)) for n in range(3)]),
        "entities": sk.f1_score(*(x.ravel() for x in slots), labels=[1, 2], average="micro"),
    }
