"""The intervals of an audit, and where more labels would narrow them most.

Each stratum's truths are resampled by the Bayesian bootstrap. No resample has a sort of row that
the labels never showed, so each bound also allows for part of one more label, of the sort that
would move the metric most. Fay and Feuer (1997) do the same for weighted sums of rare counts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.metrics import registry, totals
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures, MatrixFigures
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import METRICS, MetricSpec
from streammetrics.stats.intervals import Interval, around, blocks, wilson_at, withheld
from streammetrics.stats.jackknife import Jackknife, Statistic, reason_to_withhold
from streammetrics.stats.strata import Strata
from streammetrics.stats.uncertainty import MOST_DRAWN
from streammetrics.stats.variance import normal_tail

NEXT_LABELS = 100  # that `plan_labels` shares out
_DRAWS = 2000
_MAX_CLASSES, _MAX_CELLS = 2000, 50_000
_FEW = 3  # labels, below which a stratum does not show how much it varies
_ADVERSE = 0.75  # of the extra label. Jeffreys' interval has 0.5, and Clopper and Pearson's 1.
_MOST_BIAS = 0.5  # standard errors
_LISTED = 5

_WEIGHTED = (
    "The rows are weighted or decayed, so their sums do not say how much evidence there is. An "
    "audit needs no weights to correct for which rows were labelled."
)
_BIASED = (
    "The classes have too few labels each for bounds on an average over them. Label more rows, or "
    "use accuracy."
)


def why_unknown(counts: Counts[Kind]) -> str:
    """Say which predictions have no label, and so leave figures unknown. It is empty if none do."""
    strata = Strata.of(counts)
    place, _ = counts.class_places()
    codes = np.unique(strata.pred[strata.is_unknown])
    codes = codes[np.argsort(place[codes])]
    is_whole = np.bincount(strata.pred, strata.n_labelled)[codes] == 0
    sentences = []
    if is_whole.any():
        names = _listing(counts.labels.values(codes[is_whole]))
        sentences.append(f"No row that was predicted as {names} has a label.")
    if not is_whole.all():
        names = _listing(counts.labels.values(codes[~is_whole]))
        sentences.append(
            f"Among the rows that were predicted as {names}, labels went to some groups or some "
            "of the judge's answers, and others have none."
        )
    remedy = (
        "Those rows could be of any class, so accuracy, recall and F1 are unknown. Label a random "
        "sample of them."
    )
    return " ".join([*sentences, remedy]) if sentences else ""


def _listing(labels: list[Label]) -> str:
    more = f" or {len(labels) - _LISTED:,} other classes" * (len(labels) > _LISTED)
    return " or ".join(map(show, labels[:_LISTED])) + more


class _Sample(NamedTuple):
    """Strata whose classes are given by place, in an order that their contents decide."""

    strata: Strata
    size: int  # the number of classes, which is also the place of a prediction that is no class

    @classmethod
    def of(cls, counts: Counts[Kind]) -> "_Sample":
        """An unknown stratum counts as right here. No figure that it could move is shown."""
        found, (place, size) = Strata.of(counts), counts.class_places()
        (unknown,) = found.is_unknown.nonzero()
        stratum = np.append(found.stratum, unknown)
        pred, true = place[found.pred], place[np.append(found.true, found.pred[unknown])]
        rows = np.pad(found.found, (0, len(unknown)), constant_values=1)
        scaled = np.append(found.scaled, found.amount[unknown])
        # Sorted, so that a seed gives the same draws in whatever order the rows arrived.
        contents = np.bincount(stratum, rows * (true + 1.0) ** 2, len(pred))
        order = np.lexsort((contents, found.n_labelled, found.rows, pred))
        order = order[found.amount[order] > 0]
        rank = np.zeros(len(pred), np.intp)
        rank[order] = np.arange(len(order))
        by_stratum = (x[order] for x in (found.slot, pred, *found[2:5]))
        cells = np.lexsort((true, rank[stratum]))
        by_cell = (x[cells] for x in (rank[stratum], true, rows, scaled))
        return cls(Strata(*by_stratum, *by_cell), size)

    def pools(self) -> tuple[Array, Array]:
        """Return each stratum's pool, and each pool's labels. A class's thin strata form one."""
        strata = self.strata
        own = np.where(
            strata.n_labelled < _FEW, strata.pred, self.size + 1 + np.arange(len(strata.pred))
        )
        pools = np.unique(own, return_inverse=True)[1]
        return pools, np.bincount(pools, strata.n_labelled)

    def resamples(self, random: np.random.Generator) -> Iterator[Confusion]:
        strata, (pools, n_labelled) = self.strata, self.pools()
        pool, rows = pools[strata.stratum], np.bincount(pools, strata.rows)
        # This gives a share of n labels the variance p(1 - p) / (n - 1), which is unbiased.
        shapes = strata.found * divide(np.maximum(n_labelled - 2, 0.5), n_labelled, 1)[pool]
        for n_draws in map(len, blocks(_DRAWS, len(pool) + self.size)):
            drawn = random.standard_gamma(shapes, (n_draws, len(pool))) * (strata.scaled / shapes)
            sizes = random.standard_gamma(rows, (n_draws, len(rows)))
            scales = divide(sizes, sum_by(pool, drawn, len(rows)), 0)
            yield self.matrix(drawn * scales[:, pool])

    def matrix(self, amounts: Array) -> Confusion:
        return Confusion(
            self.size, self.strata.true, self.strata.pred[self.strata.stratum], amounts
        )

    def surprises(self) -> tuple[Array, Array]:
        """Return the stratum and the truth of the labels that could move a metric most.

        Those are, for each class, a hit, a false alarm and a miss where one label weighs most.
        """
        strata = self.strata
        weight = strata.amount / (strata.n_labelled + 1)
        is_hit = strata.true == strata.pred[strata.stratum]
        right = np.bincount(strata.stratum, strata.scaled * is_hit) / strata.amount

        def heaviest(values: Array) -> Array:
            order = np.lexsort((-values, strata.pred))
            return order[np.unique(strata.pred[order], return_index=True)[1]]

        hits, alarms = heaviest(weight * (1 - right)), heaviest(weight * right)
        first, *rest = alarms[np.argsort(-(weight * right)[alarms], kind="stable")]
        classes = np.arange(self.size)
        misses = np.where(classes == strata.pred[first], rest[0] if rest else first, first)
        truths = strata.pred[hits] % self.size, (strata.pred[alarms] + 1) % self.size, classes
        return np.concatenate([hits, alarms, misses]), np.concatenate(truths)

    def with_one_more(self, chosen: Array, truths: Array) -> Iterator[Confusion]:
        """Yield the matrix as it would be with each of these labels added."""
        strata = self.strata
        for block in blocks(len(chosen), len(strata.true) + len(chosen)):
            mine, true = chosen[block], truths[block]
            share = 1 / (strata.n_labelled[mine] + 1)
            old = strata.scaled * (1 - share[:, None] * (strata.stratum == mine[:, None]))
            yield Confusion(
                self.size,
                np.append(strata.true, true),
                strata.pred[np.append(strata.stratum, mine)],
                np.hstack([old, np.diag(share * strata.amount[mine])]),
            )


def _evaluate(names: Sequence[MetricSpec], matrices: Iterator[Confusion]) -> list[Array]:
    by_block = [[name.evaluate(x) for name in names] for x in map(MatrixFigures, matrices)]
    return [np.concatenate(values) for values in zip(*by_block, strict=True)]


def intervals(
    counts: Counts[Kind], names: Sequence[MetricSpec], z: float, seed: int
) -> list[Interval[Figure]]:
    """Return each metric's interval, which reaches `z` standard errors to each side."""
    figures = Figures(counts)
    values = [np.asarray(name.evaluate(figures)) for name in names]
    if not counts.n_samples():
        return [around(value, value, value) for value in values]
    sample, unknown = _Sample.of(counts), why_unknown(counts)
    if obstacle := _obstacle(counts, sample):
        return [withheld(x, unknown if unknown and np.isnan(x).all() else obstacle) for x in values]
    found = []
    for name, value, (low, high) in zip(
        names, values, _bounds(sample, names, z, seed), strict=True
    ):
        reason = unknown if np.isnan(value).any() else _BIASED
        if name.metric == "coverage":
            low, high = wilson_at(np.asarray(counts.n_samples()), np.asarray(counts.n_seen()), z)
        elif counts.has_cluster_ids() and not np.isnan(low + value).all():
            if too_few := reason_to_withhold(counts):
                low, high, reason = low * np.nan, high * np.nan, too_few
            else:
                limits = METRICS[name.metric].limits
                wider = Jackknife.of(counts, _statistic(name)).interval(z, limits)
                low, high = np.minimum(low, wider.low), np.maximum(high, wider.high)
        found.append(around(value, low, high, reason))
    return found


def _statistic(name: MetricSpec) -> Statistic:
    return lambda counts, strict: name.evaluate(Figures(counts, strict))


def _obstacle(counts: Counts[Kind], sample: _Sample) -> str:
    """Say why these counts give no bounds at all, if they give none."""
    if totals.has_weights(counts):
        return _WEIGHTED
    if sample.size < 2:
        return "Only one class has been seen. Declare the others, or label more rows."
    if sample.size > _MAX_CLASSES or len(sample.strata.true) > _MAX_CELLS:
        return (
            f"An audit has bounds for up to {_MAX_CLASSES:,} classes, and {_MAX_CELLS:,} pairs of "
            "a stratum and a truth. Count with fewer groups, or without the judge."
        )
    return ""


def _bounds(
    sample: _Sample, names: Sequence[MetricSpec], z: float, seed: int
) -> Iterator[tuple[Array, Array]]:
    random, strata = np.random.default_rng(seed), sample.strata
    chosen, truths = sample.surprises()
    moved = _evaluate(names, sample.with_one_more(chosen, truths))
    drawn = _evaluate(names, sample.resamples(random))
    adverse, helpful = (random.standard_gamma(x, (_DRAWS, 1)) for x in (_ADVERSE, 1 - _ADVERSE))
    noise = random.standard_normal((_DRAWS, 1))
    pools, n_labelled = sample.pools()
    is_thin = n_labelled[pools[chosen]] < _FEW
    outside = normal_tail(reached := min(z, MOST_DRAWN))
    for name, with_label, draws in zip(names, moved, drawn, strict=True):
        shape = (value := name(sample.matrix(strata.scaled))).shape
        value, draws = value.ravel(), draws.reshape(_DRAWS, -1)
        steps = np.nan_to_num(with_label.reshape(len(chosen), -1) - value)
        up, down = steps.max(axis=0, initial=0), steps.min(axis=0, initial=0)
        bias = draws.mean(axis=0) - value
        if registry.is_by_class(name):
            bias = np.zeros_like(bias)
        elif is_thin.any():
            # A class with a label or two shows no spread, so it is given the largest possible.
            worst = np.zeros((sample.size + 1, len(value)))
            np.maximum.at(worst, strata.pred[chosen[is_thin]], np.square(steps[is_thin]))
            draws = draws + noise * np.sqrt(worst.sum(axis=0))
        lows, highs = draws + down * adverse + up * helpful, draws + up * adverse + down * helpful
        low, high = np.quantile(lows, outside, axis=0), np.quantile(highs, 1 - outside, axis=0)
        # Resamples are off the estimate as that is off the truth, so the bias counts twice.
        low = value + (low - value) * z / reached - 2 * bias.clip(0)
        high = value + (high - value) * z / reached - 2 * bias.clip(None, 0)
        fit = np.where(np.abs(bias) > _MOST_BIAS * lows.std(axis=0), np.nan, 1)
        low, high = (
            (fit * x.clip(*METRICS[name.metric].limits)).reshape(shape) for x in (low, high)
        )
        yield low, high


def plan_labels(counts: Counts[Kind]) -> tuple[Array, Array, Array]:
    """Return each predicted class's rows, its labels, and its part of the next `NEXT_LABELS`.

    The parts are those that narrow the interval of macro F1 most, as in Neyman's allocation.
    Classes that leave it unknown come first.
    """
    strata, size = _Sample.of(counts)
    rows, n_labelled, amount = (
        sum_by(strata.pred, x, size + 1)[:-1]
        for x in (strata.rows, strata.n_labelled, strata.amount)
    )
    if not len(strata.true):
        return rows, n_labelled, np.zeros_like(rows)
    tp, actual, predicted, _ = _Sample(strata, size).matrix(strata.scaled).totals()
    # How the sum of the F1 scores moves as a row becomes a hit, or a miss of each class.
    of_miss = -2 * divide(tp, np.square(actual + predicted), 0)
    of_hit = divide(2.0, actual + predicted, 0) + of_miss
    pred = strata.pred[strata.stratum]
    slopes = np.where(strata.true == pred, of_hit[strata.true], of_miss[strata.true])
    means = np.bincount(strata.stratum, slopes * strata.scaled) / strata.amount
    squares = np.bincount(pred, strata.scaled * np.square(slopes - means[strata.stratum]), size)[
        :size
    ]
    # Half a label of each sort is added, since a class with no error so far can still have some.
    first, second = np.argsort(np.append(of_miss, 0), kind="stable")[:2]
    costliest = np.append(of_miss, 0)[np.where(np.arange(size) == first, second, first)]
    unseen = np.square(of_hit - costliest) * 0.5 / (n_labelled + 2)
    spread = amount * squares + np.square(amount) * unseen
    had = n_labelled[:, None] + np.arange(NEXT_LABELS)
    is_unknown = np.bincount(strata.pred, strata.is_unknown, size)[:size, None] > 0
    gains = spread[:, None] / np.maximum(had * (had + 1.0), 1)
    gains[is_unknown & (np.arange(NEXT_LABELS) < _FEW)] = math.inf
    gains[had >= rows[:, None]] = 0
    # By column, so that every unknown class gets a first label before any gets a second.
    best = np.argsort(-gains.T, axis=None, kind="stable")[:NEXT_LABELS]
    return rows, n_labelled, np.bincount(best[gains.T.flat[best] > 0] % size, minlength=size)
