"""Simulations: how often intervals over clusters cover, and how often tests and gates err."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from benchmarks.simulated import TAGS, Rows, Tally, independent, tags, trials, truths, users
from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    SpanAccumulator,
    difference,
)
from streammetrics.accumulators.base import snapshot_of
from streammetrics.report.builders.comparisons import comparisons
from streammetrics.stats import comparison

GAIN = 0.1  # of the new model: a tenth fewer errors, or two points of accuracy
COVERAGE = 0.93, 0.97
# Users, their median number of rows, and the sigma of its logarithm.
USERS = {
    "30 even": (30, 30, 0),
    "30 uneven": (30, 25, 0.75),
    "30 very uneven": (30, 12, 1.5),
    "200 uneven": (200, 15, 0.75),
    "2,000 very uneven": (2000, 1.5, 1.5),
}


def width(interval):
    return interval.high - interval.low


def has_winner(interval):
    return interval.low > 0 or interval.high < 0


def cover_every_kind(tally, rows, ids):
    """With no IDs, rows are taken as independent. Returns the paired width, of the unpaired."""
    truth, dealt = truths(GAIN), True if ids is None else ids
    a, b, slots = rows.model(), rows.model(GAIN), rows.slots()
    old, new = (Accumulator().update(rows.true, pred, cluster=ids) for pred in (a, b))
    for metric in ("accuracy", "macro-f1", "recall:2"):
        tally.cover(metric, old.interval(metric), truth[metric])
    scored = ScoreAccumulator().update(*rows.scores(), cluster=dealt)
    for metric in ("roc-auc", "log-loss"):
        tally.cover(metric, scored.interval(metric), truth[metric])
    sets = MultilabelAccumulator().update(*(x > 0 for x in slots), cluster=dealt)
    tally.cover("multilabel", sets.interval("macro-f1"), truth["multilabel"])
    spans = SpanAccumulator(TAGS).update(*map(tags, slots), cluster=dealt)
    tally.cover("entities", spans.interval("micro-f1"), truth["entities"])
    pair = PairedAccumulator().update(rows.true, a, b, cluster=ids)
    tally.cover("pair", pair.difference("macro-f1"), truth["difference in macro-f1"])
    others = Rows(rows.random, rows.user)
    other_ids = None if ids is None else others.ids
    apart = Accumulator().update(others.true, others.model(GAIN), cluster=other_ids)
    paired, unpaired = (difference(old, x, "accuracy") for x in (new, apart))
    tally.cover("paired by IDs", paired, truth["difference in accuracy"])
    tally.cover("unpaired", unpaired, truth["difference in accuracy"])
    return width(paired) / width(unpaired)


@pytest.mark.parametrize("name", USERS)
def test_clusters(note, name):
    covered, plain, widths = Tally(), Tally(), []
    for random in trials(600, name):
        rows = Rows(random, users(random, *USERS[name]))
        widths.append(cover_every_kind(covered, rows, rows.ids))
    for random in trials(50, name):
        cover_every_kind(plain, Rows(random, users(random, *USERS[name])), None)
    del plain["paired by IDs"]
    note(f"coverage, {name} clusters: {covered}; paired width {np.median(widths):.2f} of unpaired")
    note(f"coverage, {name} clusters taken as independent rows: {plain}")
    assert not covered.misses(*((0.92, 0.97) if "very" in name else COVERAGE))
    assert plain.share("accuracy") < 0.9


@pytest.mark.parametrize("sigma", [1, 2])
def test_weights(note, sigma):
    covered, plain, truth = Tally(), Tally(), truths(GAIN)
    for random in trials(600, "weights", sigma):
        rows, weights = independent(random, 3000), random.lognormal(0, sigma, 3000)
        pair = PairedAccumulator().update(
            rows.true, rows.model(), rows.model(GAIN), sample_weight=weights, cluster=True
        )
        for metric in ("accuracy", "macro-f1"):
            covered.cover(metric, pair.a.interval(metric), truth[metric])
        covered.cover("pair", pair.difference("accuracy"), truth["difference in accuracy"])
        share = pair.a.accuracy()
        margin = 1.96 * np.sqrt(share * (1 - share) / 3000)
        plain.add("accuracy", abs(share - truth["accuracy"]) <= margin)
    note(f"coverage, 3,000 log-normal weights of sigma {sigma}: {covered}; ignoring them: {plain}")
    assert not covered.misses(*(COVERAGE if sigma == 1 else (0.92, 1)))


def test_the_order_of_rows(note):
    """Independent rows get their buckets by position. 64 buckets tell a width to within 9%."""
    rows = independent(random := np.random.default_rng(0), 2000)
    weights, labels = random.lognormal(0, 1, rows.n), [rows.model(), rows.model(GAIN)]
    true_sets, *sets = (np.eye(4, dtype=int)[x] for x in (rows.true, *labels))
    scores = [softmax(2 * x + random.normal(size=x.shape), axis=1) for x in sets]
    cases = {
        "accuracy": (Accumulator(), rows.true, labels, weights),
        "macro-f1": (MultilabelAccumulator(), true_sets, sets, np.ones(rows.n)),
        "top-2-accuracy": (ScoreAccumulator(max_bins=0), rows.true, scores, np.ones(rows.n)),
    }
    spreads = {}
    for metric, (blank, true, models, weight) in cases.items():
        widths = []
        for order in (random.permutation(rows.n) for _ in range(50)):
            options = {"sample_weight": weight[order], "cluster": True}
            a, b = (blank.empty().update(true[order], x[order], **options) for x in models)
            pair = comparison.ModelPair(snapshot_of(a), snapshot_of(b))
            widths.append(width(pair.difference(metric, 0.95)))
        spreads[metric] = np.std(widths, ddof=1) / np.mean(widths)
        note(
            f"width of a difference in {metric} over 50 orders: deviation {spreads[metric]:.1%}, "
            f"widest {max(widths) / min(widths):.2f} of narrowest"
        )
    assert max(spreads.values()) < 0.12


@pytest.mark.parametrize(
    ("positives", "negatives", "area"),
    [(1000, 1000, 0.8), (50, 50, 0.8), (20, 2000, 0.8), (100, 100, 0.97), (20, 2000, 0.97)],
)
def test_delong(note, positives, negatives, area):
    """Two normal distributions d apart have the area Phi(d / sqrt 2)."""
    covered, true = Tally(), np.arange(positives + negatives) < positives
    for random in trials(800, positives, negatives, area):
        scores = stats.norm.cdf(random.normal(true * stats.norm.ppf(area) * 2**0.5) / 3)
        covered.cover("roc-auc", ScoreAccumulator().update(true, scores).interval("roc-auc"), area)
    note(f"coverage, DeLong, {positives:,} and {negatives:,} rows, area {area}: {covered}")
    is_ordinary = positives * (1 - area) >= 10
    assert covered.meets("roc-auc", *(COVERAGE if is_ordinary else (0.9, 1)))


@pytest.mark.parametrize("name", ["12 clusters", "one has half the rows", "sessions for users"])
def test_broken_assumptions(note, name):
    covered, withheld, widths = Tally(), Tally(), []
    for random in trials(500, name):
        user = users(random, 12, 25, 0.75) if name == "12 clusters" else users(random, 100, 20)
        if name == "one has half the rows":
            user = np.append(np.zeros_like(user), user + 1)
        rows = Rows(random, user)
        ids = np.arange(rows.n) // 4 if name == "sessions for users" else rows.ids
        acc = Accumulator().update(rows.true, rows.model(), cluster=ids)
        found = acc.interval("accuracy")
        withheld.add("withheld", found.reason)
        if not found.reason:
            covered.cover("accuracy", found, truths(GAIN)["accuracy"])
            widths.append(width(found))
    note(f"coverage, {name}: {covered}, median width {np.median(widths):.2f}; {withheld}")
    # Few clusters make an interval wide, or have its bounds withheld. Wrong IDs go unnoticed.
    assert covered.meets("accuracy", low=0.92) == (name != "sessions for users")


def wins_at_some_look(rows, a, b, ids, n_looks, sequential):
    """Looks that NumPy puts far short of a winner are passed over, which saves most of the time."""
    gains = np.bincount(rows.user, 1.0 * (b == rows.true) - (a == rows.true))
    seen = np.arange(1, n_looks + 1) * len(gains) // n_looks
    sums, squares = (np.cumsum(x)[seen - 1] for x in (gains, gains**2))
    is_near = sums**2 > (2.2 if sequential else 1.4) ** 2 * (squares - sums**2 / seen)
    pair, start = PairedAccumulator(), 0
    for stop in rows.user.searchsorted(seen[is_near]):
        new, start = slice(start, stop), stop
        pair.update(rows.true[new], a[new], b[new], cluster=None if ids is None else ids[new])
        if has_winner(found := pair.difference("accuracy", sequential=sequential)):
            return np.sign(found.estimate), stop
    return 0, np.inf


@pytest.mark.parametrize("clustered", [False, True])
def test_looking_again_and_again(note, clustered):
    false, plain, found, needed = Tally(), Tally(), Tally(), []
    for trial, random in enumerate(trials(300, "looks", clustered)):
        rows = Rows(random, users(random, 4000, 9, 0.75) if clustered else np.arange(50_000))
        a, b, ids = rows.model(), rows.model(), rows.ids if clustered else None
        for n in (30, 200):
            false.add(f"{n} looks", wins_at_some_look(rows, a, b, ids, n, True)[0])
            if trial % 5 == 0:
                plain.add(f"{n} looks", wins_at_some_look(rows, a, b, ids, n, False)[0])
        if trial % 5 == 0:
            winner, n_rows = wins_at_some_look(rows, a, rows.model(0.05), ids, 30, True)
            found.add("a gain of one point is found in", winner > 0)
            needed.append(n_rows)
    note(
        f"false winners, 50,000 rows{' of 4,000 users' * clustered}: sequential {false}; "
        f"plain {plain}; {found}, after a median of {np.median(needed):,.0f} rows"
    )
    assert not false.misses(high=0.05)
    assert not plain.misses(low=0.15)
    assert not found.misses(low=0.9)


@pytest.mark.parametrize("clustered", [False, True])
def test_five_equal_rivals(note, clustered):
    false = Tally()
    for random in trials(150, "rivals", clustered):
        rows = Rows(random, users(random, 40, 40, 0.75) if clustered else np.arange(2000))
        first, ids = rows.model(), rows.ids if clustered else None
        pairs = (
            PairedAccumulator().update(rows.true, first, rows.model(), cluster=ids)
            for _ in range(5)
        )
        found = comparisons([comparison.ModelPair.of(snapshot_of(pair)) for pair in pairs], 0.95)
        for metric in ("accuracy", "macro F1"):
            false.add(metric, any(has_winner(x._summary.metrics[metric][2]) for x in found))
        false.add("p-value", any(x._summary.p_value < 0.05 for x in found))
    note(f"false winners, 5 rivals, 2,000 rows{' of 40 users' * clustered}: {false}")
    assert not false.misses(high=0.05)


@pytest.mark.parametrize("n_users", [30, 200])
def test_mcnemar(note, n_users):
    false = Tally()
    for random in trials(800, "mcnemar", n_users):
        rows = Rows(random, users(random, n_users, 25, 0.75))
        columns = rows.true, rows.model(), rows.model()
        for name, ids in (("with IDs", rows.ids), ("without", None)):
            false.add(name, PairedAccumulator().update(*columns, cluster=ids).mcnemar() < 0.05)
    note(f"false winners, mcnemar, {n_users} uneven clusters: {false}")
    assert false.meets("with IDs", high=0.05)
    assert false.share("without") > 0.1


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("cluster", [None, True])
def test_a_rare_class(note, cluster, declared):
    """Of 500 rows, two are of the third class on average, and one is wrongly predicted to be."""
    answers = np.array([[0.898, 0.1, 0.002], [0.2, 0.798, 0.002], [0.2, 0.1, 0.7]])
    joint = np.array([[0.7], [0.296], [0.004]]) * answers
    by_class, tally = 2 * joint.diagonal() / (joint.sum(0) + joint.sum(1)), Tally()
    for random in trials(700, "rare"):
        true, pred = np.divmod(random.choice(9, 500, p=joint.ravel()), 3)
        acc = Accumulator(range(3) if declared else None).update(true, pred, cluster=cluster)
        # Without declared labels, a class that never occurs is not in the average.
        tally.cover("macro-f1", acc.interval("macro-f1"), by_class[list(acc.labels)].mean())
    note(f"a class of two rows, {cluster=}, labels {'un' * (not declared)}declared: {tally}")
    assert not tally.misses(low=0.9)
