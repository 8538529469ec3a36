"""Every kind and storage, with rows to feed it. The suites that hold for all run over this."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics import (
    Accumulator,
    AuditAccumulator,
    EstimateAccumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    SpanAccumulator,
)
from tests.toy import Delays, Mix

WORDS = np.array(["ant", "bee", "cat", "dog", "émeu", "?", "a long name " * 3], object)


class Case(NamedTuple):
    empty: Callable
    columns: Callable  # (random, n) -> the positional arguments of update
    weighted: bool = False
    grouped: bool = False
    exemplified: bool = False

    def rows(self, seed, n):
        random = np.random.default_rng(seed)
        keywords = {}
        if self.weighted:
            keywords["sample_weight"] = random.choice([0, 0.1, 1, 2.5], n)
        if self.grouped:
            keywords["group"] = WORDS[random.integers(0, 4, n)]
        columns = self.columns(random, n)
        if self.exemplified:
            keywords["example"] = random.integers(0, 200, n)
        return Rows(columns, keywords)


class Rows(NamedTuple):
    columns: tuple
    keywords: dict

    def take(self, which):
        keywords = {name: values[which] for name, values in self.keywords.items()}
        return Rows(tuple(column[which] for column in self.columns), keywords)

    def without_blanks(self):
        """For files, in which an empty cell is missing and padding is no part of a label."""

        def filled(value):
            if isinstance(value, set | list):
                return type(value)(map(filled, value))
            return (value.strip() or "blank") if isinstance(value, str) else value

        columns = (
            np.fromiter(map(filled, c), object) if c.dtype == object else c for c in self.columns
        )
        return self._replace(columns=tuple(columns))

    def into(self, target, **extra):
        return target.update(*self.columns, **self.keywords, **extra)

    def one_by_one(self, target, **extra):
        for row in range(len(self.columns[0])):
            keywords = {name: values[row] for name, values in (self.keywords | extra).items()}
            target.update_one(*(column[row] for column in self.columns), **keywords)
        return target


def as_table(rows):
    """The rows as Arrow, and the arguments that name its columns."""
    names = ["true", "pred", "other"][: len(rows.columns)]
    columns = dict(zip(names, rows.columns, strict=True)) | rows.keywords
    table = pa.table(
        {
            name: pa.array(
                [sorted(x) if isinstance(x, set) else x for x in c.tolist()], from_pandas=True
            )
            for name, c in columns.items()
        }
    )
    sides = {"y_true": "true", "y_pred": names[1:]} if names[1:] else {"y_pred": "true"}
    return table, sides | {name: name for name in rows.keywords}


def noisy(random, true, k):
    return np.where(random.random(len(true)) < 0.7, true, random.integers(0, k, len(true)))


def integers(random, n, k=6, models=1):
    true = random.integers(0, k, n)
    return true, *(noisy(random, true, k) for _ in range(models))


def words(random, n):
    return tuple(WORDS[column] for column in integers(random, n, len(WORDS)))


def holes(random, n):
    return tuple(np.where(random.random(n) < 0.1, np.nan, c) for c in integers(random, n))


def gaps(random, n, models=1):
    true, *predictions = integers(random, n, models=models)
    return true, *(np.where(random.random(n) < 0.2, np.nan, c) for c in predictions)


def audited(random, n, judges=1):
    """Rows predicted as 0 have a truth twice as often as the others."""
    true, pred, *judge = integers(random, n, 3, 1 + judges)
    has_truth = random.random(n) < np.where(pred == 0, 0.8, 0.4)
    judge = (np.where(random.random(n) < 0.1, np.nan, column) for column in judge)
    return np.where(has_truth, true, np.nan), pred, *judge


def ids(random, n):
    return tuple(column * 1_000_003_003 - 2**40 for column in integers(random, n, 5000))


def indicators(random, n):
    true = random.random((n, 5)) < 0.4
    return true, true ^ (random.random((n, 5)) < 0.2)


def sets(random, n):
    return tuple(
        np.fromiter((set(WORDS[:5][row]) for row in side), object, n)
        for side in indicators(random, n)
    )


def scores(random, n):
    true = random.integers(0, 2, n)
    return true, 1 / (1 + np.exp(-random.normal(2 * true - 1, 1.5)))


def score_matrix(random, n):
    true = random.integers(0, 3, n)
    return true, random.normal(size=(n, 3)) + 2 * np.eye(3)[true]


TAGS = np.array(["O", "B-ant", "I-ant", "B-émeu", "I-émeu"], object)


def sequences(random, n, names=TAGS):
    cuts = np.cumsum(random.integers(0, 7, n))
    sides = integers(random, cuts[-1] if n else 0, len(names))
    return tuple(
        np.fromiter((part.tolist() for part in np.split(names[side], cuts)), object, n)
        for side in sides
    )


def label_scores(random, n):
    true = indicators(random, n)[0]
    return true, random.normal(size=true.shape) + 2 * true - 1


def estimate(columns, **options):
    true, score = columns(np.random.default_rng(0), 2000)
    return EstimateAccumulator(ScoreAccumulator(**options).update(true, score))


def calibrated(random, n):
    true, logits = score_matrix(random, n)
    return true, 2 * logits


CASES = {
    "integers": Case(Accumulator, integers),
    "words": Case(Accumulator, words),
    "declared": Case(lambda: Accumulator([5, 4, 3, 2, 1, 0, 9], ignore_index=2), integers),
    "skipping": Case(lambda: Accumulator(missing="skip"), holes, grouped=True),
    "unanswered": Case(lambda: Accumulator(missing="wrong"), gaps, weighted=True, grouped=True),
    "weighted": Case(Accumulator, integers, weighted=True),
    "grouped": Case(Accumulator, words, weighted=True, grouped=True),
    "sparse": Case(Accumulator, ids, weighted=True, grouped=True),
    "indicators": Case(MultilabelAccumulator, indicators),
    "sets": Case(MultilabelAccumulator, sets, weighted=True, grouped=True),
    "scores": Case(ScoreAccumulator, scores),
    "binned": Case(lambda: ScoreAccumulator(max_bins=8), scores, weighted=True, grouped=True),
    "logits": Case(lambda: ScoreAccumulator(logits=True, max_bins=16), score_matrix, grouped=True),
    "no curves": Case(
        lambda: ScoreAccumulator(logits=True, max_bins=0, ignore_index=-100), score_matrix, True
    ),
    "threshold": Case(lambda: ScoreAccumulator(threshold=0.3), scores, grouped=True),
    "label scores": Case(
        lambda: ScoreAccumulator(multilabel=True, logits=True, max_bins=16),
        label_scores,
        True,
        True,
    ),
    "spans": Case(SpanAccumulator, sequences, weighted=True, grouped=True),
    "tag IDs": Case(
        lambda: SpanAccumulator(TAGS, scheme="IOB2"), lambda r, n: sequences(r, n, np.arange(5))
    ),
    "paired": Case(PairedAccumulator, lambda r, n: integers(r, n, models=2), grouped=True),
    "estimate": Case(lambda: estimate(scores), lambda r, n: scores(r, n)[1:]),
    "estimates": Case(
        lambda: estimate(calibrated, logits=True), lambda r, n: calibrated(r, n)[1:], True, True
    ),
    "audit": Case(AuditAccumulator, audited, grouped=True),
    "audit, no judge": Case(AuditAccumulator, lambda r, n: audited(r, n, 0)),
    "toy": Case(Delays, lambda r, n: (words(r, n)[0], r.exponential(size=n)), True, True),
    "no truth": Case(Mix, lambda r, n: words(r, n)[:1], weighted=True, grouped=True),
}
