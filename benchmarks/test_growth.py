"""Time and memory at one size and at ten times that."""

import json
import time
import timeit
import tracemalloc

import numpy as np
import pytest

import streammetrics as sm
from benchmarks import workloads as w
from streammetrics import Accumulator, TimeWindow, from_bytes


def rows(n):
    t, p = w.labels(n)
    return lambda: Accumulator().update(t, p).n_samples


def classes(k):
    t, p = w.labels(10 * k, k)
    return lambda: Accumulator().update(t, p).report(zero_division=0)._summary.n_samples // 10


def groups(n):
    (t, p), keys = w.labels(100 * n), np.arange(100 * n) % n
    return lambda: len(Accumulator().update(t, p, group=keys).group_metrics()["f1"])


def panes(n):
    (t, p), at = w.labels(100 * n), np.arange(100 * n) // 100
    return lambda: len(TimeWindow(Accumulator(), None, 1).update(t, p, time=at).timeline()["f1"])


def stored_panes(n):
    """Two workers' windows are saved, loaded and merged."""
    (t, p), at = w.labels(100 * n), np.arange(100 * n) // 100
    halves = [
        TimeWindow(Accumulator(), None, 1).update(t[x::2], p[x::2], time=at[x::2]) for x in (0, 1)
    ]
    return lambda: sum(from_bytes(x.to_bytes()) for x in halves).snapshot().n_samples // 100


def passing_panes(n):
    """A window of half as many panes moves through them, 50 at a time."""
    (t, p), at = w.labels(100 * n), np.arange(100 * n) // 100

    def run():
        window = TimeWindow(Accumulator(), n // 2, 1)
        for rows in (slice(start, start + 5000) for start in range(0, len(at), 5000)):
            window.update(t[rows], p[rows], time=at[rows])
        return 2 * len(window.timeline()["f1"])

    return run


def panes_of_ten_groups(n):
    (t, p), rows = w.labels(100 * n), np.arange(100 * n)

    def run():
        window = TimeWindow(Accumulator(), None, 1).update(t, p, time=rows // 100, group=rows % 10)
        return len(window.table("accuracy", by=["time", "group"], confidence=0.95)) // 10

    return run


def groups_with_intervals(n):
    (t, p), keys = w.labels(100 * n), np.arange(100 * n) % n
    acc = Accumulator().update(t, p, group=keys)
    return lambda: len(acc.table("accuracy", by="group", confidence=0.95))


def groups_of_scores(n):
    random, keys = np.random.default_rng(0), np.arange(100 * n) % n
    t, scores = random.integers(0, 2, 100 * n), random.random(100 * n)
    return lambda: len(sm.ScoreAccumulator().update(t, scores, group=keys).group_metrics()["f1"])


def groups_with_clusters(n):
    (t, p), users = w.labels(100 * n), np.arange(100 * n) // 2
    acc = Accumulator().update(t, p, group=users % n, cluster=users)
    return lambda: len(acc.table("macro-f1", by="group", confidence=0.95))


def audited_groups(n):
    """A tenth of the rows have a truth."""
    (t, p), rows = w.labels(1000 * n), np.arange(1000 * n)
    t, keys = np.where(rows % 10, np.nan, t), rows // 1000
    return lambda: len(sm.AuditAccumulator().update(t, p, group=keys).table("macro-f1", by="group"))


def in_batches(acc, *columns, **options):
    for rows in (slice(start, start + 256) for start in range(0, len(columns[0]), 256)):
        acc.update(*(x[rows] for x in columns), **{key: x[rows] for key, x in options.items()})
    return acc.n_samples // 256


def audited_batches_in_ten_groups(n):
    """Batches of 256 rows, of which a hundredth have a truth."""
    (t, p), keys = w.labels(256 * n), np.random.default_rng(1).integers(0, 10, 256 * n)
    t = np.where(np.arange(256 * n) % 100, np.nan, t)
    return lambda: in_batches(sm.AuditAccumulator(), t, p, group=keys)


def batches_with_examples(n):
    (t, p), ids = w.labels(256 * n), np.arange(256 * n)
    return lambda: in_batches(Accumulator(), t, p, example=ids)


def rows_with_examples_of_100_classes(n):
    (t, p), ids = w.labels(n, 100), np.arange(n)
    return lambda: Accumulator().update(t, p, example=ids).n_samples


def groups_with_examples(n):
    (t, p), ids = w.labels(100 * n), np.arange(100 * n)
    return lambda: Accumulator().update(t, p, group=ids % n, example=ids).n_samples // 100


def explained_groups_and_classes(n):
    """The new model errs in 25% of the rows, and the old one in 20%."""
    keys = np.random.default_rng(2).integers(0, n, 100 * n)
    old, new = (
        Accumulator().update(*w.labels(100 * n, n, seed=seed, error=error), group=keys)
        for seed, error in enumerate((0.2, 0.25))
    )
    return lambda: n * (sm.explain(old, new, "macro-f1").change.high < 0)


def merged_states(n):
    t, p = w.labels(100)
    parts = [Accumulator().update(t + 5 * i, p + 5 * i) for i in range(n)]
    return lambda: Accumulator().merge(*parts).n_samples // 100


def combined_states(n):
    """A pile in which a tenth of the parts are there twice, and a hundred are in a total too."""
    from streammetrics import combine  # which a commit that this is raced against may lack

    t, p = w.labels(100)
    parts = [Accumulator().update(t, p).to_bytes() for _ in range(n)]
    pile = [*parts, *parts[::10], combine(parts[:100]).to_bytes()]
    return lambda: combine(pile).n_samples // 100


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("job", "size"),
    [
        (rows, 10**7),
        (classes, 10**5),
        (groups, 10**4),
        (panes, 10**3),
        (panes, 10**4),
        (stored_panes, 10**4),
        (passing_panes, 10**4),
        (panes_of_ten_groups, 10**3),
        (groups_with_intervals, 10**4),
        (groups_of_scores, 10**4),
        (groups_with_clusters, 300),
        (audited_groups, 10**3),
        (audited_batches_in_ten_groups, 10**3),
        (batches_with_examples, 500),
        (rows_with_examples_of_100_classes, 500_000),
        (groups_with_examples, 10**3),
        (explained_groups_and_classes, 800),
        (merged_states, 10**3),
        (combined_states, 10**4),
    ],
)
def test_ten_times_the_job(note, best_time, job, size):
    found = []
    for n in (size, 10 * size):
        run = job(n)
        assert run() == n
        spent = best_time(f"{n:,} {job.__name__.replace('_', ' ')}", run, 2)
        tracemalloc.start()
        run()
        found.append(
            f"{n:,}: {1000 * spent:,.0f} ms, {tracemalloc.get_traced_memory()[1] / 1e6:,.2f} MB"
        )
        tracemalloc.stop()
    note(f"{job.__name__.replace('_', ' ')}: {'; '.join(found)}")


@pytest.mark.parametrize(
    ("job", "sizes"),
    [
        (groups, (10_000, 30_000, 100_000, 300_000)),
        (groups_of_scores, (3000, 10_000, 50_000, 150_000)),
        (groups_with_intervals, (10_000, 30_000, 100_000, 300_000)),
        (panes_of_ten_groups, (1000, 3000, 10_000, 30_000)),
        (explained_groups_and_classes, (800, 2400, 8000, 24_000)),
    ],
)
def test_both_sides_of_a_step(note, job, sizes):
    """CPU time per unit rises where tables leave the cache or become sparse, and slowly beyond."""
    job(sizes[0])()
    costs = []
    for n in sizes:
        timer = timeit.Timer(job(n), timer=time.process_time)
        costs.append(min(timer.repeat(1 if n == sizes[-1] else 2, number=1)) / n)
    found = "; ".join(f"{n:,}: {1e6 * cost:.3g}" for n, cost in zip(sizes, costs, strict=True))
    note(f"{job.__name__.replace('_', ' ')}, in us for each: {found}")
    assert costs[3] < 1.5 * costs[2]


@pytest.mark.parametrize("rounds", [100, 1000])
def test_a_long_stream(note, rounds):
    code = f"""
import time, streammetrics as sm
from benchmarks.workloads import labels
batch, acc, start = labels(10**7), sm.Accumulator(), time.perf_counter()
for _ in range({rounds}):
    acc.update(*batch)
print([acc.confusion_matrix().tolist(), time.perf_counter() - start])"""
    printed, peak = w.in_new_process(code)
    counts, spent = json.loads(printed)
    assert counts == (rounds * w.bincount(*w.labels(10**7), 10)).tolist()
    note(f"a stream of {rounds * 10**7:,} rows: exact, {spent:.1f} s, peak {peak:.0f} MB")


def test_a_million_classes_fit(note):
    code = """
import streammetrics as sm
from benchmarks.workloads import labels
print(sm.Accumulator().update(*labels(10**7, 10**6)).f1("macro", zero_division=0))"""
    printed, peak = w.in_new_process(code)
    assert 0.75 < float(printed) < 0.85
    note(f"macro F1 of 1 M classes and 10 M rows: peak {peak:.0f} MB with its data (target: 1 GB)")


def test_a_thousand_columns_of_scores_fit(note):
    code = """
import numpy as np, streammetrics as sm
random, acc = np.random.default_rng(0), sm.ScoreAccumulator(logits=True)
for _ in range(50):
    acc.update(random.integers(0, 1000, 2000), random.normal(size=(2000, 1000)))
print(acc.roc_auc())"""
    printed, peak = w.in_new_process(code)
    assert abs(float(printed) - 0.5) < 0.01
    note(f"ROC AUC of 1,000 columns and 100,000 rows: peak {peak:.0f} MB (target: 1 GB)")


def test_an_interval_over_a_billion_rows(note, best_time):
    acc = sum([Accumulator().update(*w.labels(10**6))] * 1000)
    assert acc.n_samples == 10**9
    spent = best_time("an interval", lambda: acc.interval("f1"), 5)
    note(f"a macro F1 interval over 10^9 rows: {1000 * spent:.0f} ms (target: 50)")
