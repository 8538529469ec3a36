"""Simulated audits. Tables of counts are drawn, so that a trial costs the same for any rows."""

from typing import NamedTuple

import numpy as np

from streammetrics import Accumulator, AuditAccumulator

N_ROWS = 200_000


def answers(right, k):
    """The chances of each answer, by truth, of a model that errs evenly."""
    return np.where(np.eye(k, dtype=bool), right, (1 - right) / (k - 1))


class Design(NamedTuple):
    metric: str
    shares: list  # of the true classes
    model: object  # its accuracy, or the chances of its answers by truth
    labels: object  # their expected number, or the chance of one in each predicted class
    judge: float | None = None  # its accuracy
    leaning: float = 0  # how often the judge only repeats the model's answer

    def chances(self):
        """By truth, prediction and the judge's label."""
        k = len(self.shares)
        model = np.array(self.model) if np.ndim(self.model) else answers(self.model, k)
        judge = answers(self.judge or 1, k)[:, None] * (1 - self.leaning) + self.leaning * np.eye(k)
        return (np.array(self.shares)[:, None] / sum(self.shares) * model)[..., None] * judge

    def true_value(self):
        matrix = self.chances().sum(axis=2)
        true, pred = np.indices(matrix.shape).reshape(2, -1)
        whole = Accumulator().update(true, pred, sample_weight=matrix.ravel())
        return whole.metrics(self.metric)[self.metric]

    def draw(self, random, uses_judge=True):
        chances = self.chances()
        rows = random.multinomial(N_ROWS, chances.ravel())
        true, pred, judge = np.indices(chances.shape).reshape(3, -1)
        rate = np.array(self.labels)[pred] if np.ndim(self.labels) else self.labels / N_ROWS
        labelled = random.binomial(rows, rate)
        return AuditAccumulator().update(
            np.append(true, true * np.nan),
            np.tile(pred, 2),
            np.tile(judge, 2) if self.judge and uses_judge else None,
            count=np.append(labelled, rows - labelled),
        )

    def simulate(self, n_trials, uses_judge=True):
        random, true = np.random.default_rng(0), self.true_value()
        found = [self.draw(random, uses_judge).interval(self.metric) for _ in range(n_trials)]
        value, low, high = np.array(found).T
        given = ~np.isnan(low)
        return Outcome(
            np.mean((low <= true)[given] & (true <= high)[given]) if given.any() else np.nan,
            np.sqrt(np.mean((value - true)[given] ** 2)) if given.any() else np.nan,
            np.mean((high - low)[given]) if given.any() else np.nan,
            1 - given.mean(),
        )


class Outcome(NamedTuple):
    coverage: float  # of the intervals that were given
    error: float  # the root of the mean square
    width: float
    withheld: float


FRAUD = [[0.99, 0.01], [0.48, 0.52]]
DESIGNS = {
    "a good judge": Design("accuracy", [1, 1], 0.8, 400, 0.93),
    "a judge that leans to the model": Design("accuracy", [1, 1], 0.8, 400, 0.93, 0.3),
    "a useless judge": Design("accuracy", [1, 1], 0.8, 400, 0.5),
    "ten classes": Design("macro-f1", [1] * 10, 0.8, 1000, 0.95),
    "a rare class": Design("precision:0", [5, 24, 24, 24, 23], 0.85, 400, 0.93),
    "all flagged rows and 2% of the rest": Design("recall:1", [99, 1], FRAUD, [0.02, 1]),
}
HARD = {
    "a rare class, nearly always right": Design(
        "precision:0", [5, 24, 24, 24, 23], 0.99, 400, 0.99
    ),
    "recall of a rare class": Design("recall:0", [5, 24, 24, 24, 23], 0.85, 400, 0.93),
    "few misses among the labels": Design("recall:1", [99, 1], FRAUD, [0.002, 1]),
    "macro recall with few misses": Design("macro-recall", [99, 1], FRAUD, [0.002, 1]),
    "quality near 1": Design("accuracy", [1] * 4, 0.99, 200, 0.99),
    "a perfect judge": Design("mcc", [3, 1], 0.9, 200, 1),
    "a useless judge of ten classes": Design("macro-f1", [1] * 10, 0.8, 300, 0.1),
    "ten labels a class": Design("macro-f1", [1] * 30, 0.8, 300, 0.95),
    "macro recall of ten labels a class": Design("macro-recall", [1] * 30, 0.7, 300),
    "five labels a class": Design("macro-precision", [1] * 20, 0.8, 100),
    "unequal classes": Design("balanced-accuracy", [50, 25, 12, 6, 4, 3], 0.9, 300, 0.9),
    "kappa": Design("quadratic-kappa", [1] * 5, 0.9, 150, 0.9),
}
