"""Clusters on every kind, and their intervals. The benchmarks measure how often those hold."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    CountWindow,
    EstimateAccumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    TimeWindow,
    difference,
    from_bytes,
)
from streammetrics.inputs import clusters
from streammetrics.metrics import scores
from streammetrics.stats.variance import Variance, holm
from tests.kinds import CASES

N = 120
USERS = np.arange(N) // 3


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return request.param


def clustered(case):
    rows = case.rows(0, N)
    rows.keywords["cluster"] = USERS
    return rows


def bounds_of(estimate, left_out):
    """The jackknife's, on the logit scale, with SciPy's t."""
    squares, n = (np.array(left_out) - estimate) ** 2, len(left_out)
    freedom = min(3 * squares.sum() ** 2 / (squares**2).sum() - 2, n - 1)
    step = stats.t.isf(0.025, freedom) * np.sqrt(squares.sum() * (n - 1) / n)
    logit = np.log(estimate / (1 - estimate))
    ends = logit + np.array([-1, 1]) * step / (estimate * (1 - estimate))
    return pytest.approx([estimate, *1 / (1 + np.exp(-ends))], rel=1e-3)


def test_clusters_change_no_figure_and_survive_any_split(case):
    rows = clustered(case)
    whole, plain = rows.into(case.empty()), case.rows(0, N).into(case.empty())
    assert whole.metrics() == pytest.approx(plain.metrics(), nan_ok=True)
    assert whole != plain
    first = from_bytes(rows.take(slice(50)).into(case.empty()).to_bytes())
    assert first + rows.take(slice(50, N)).into(case.empty()) == whole
    assert rows.take(slice(50, N)).one_by_one(first) == whole
    for key, part in whole.groups.items():
        mine = rows.take(mask := rows.keywords["group"] == key)
        del mine.keywords["group"]
        assert part == mine.into(case.empty()), mask


def test_windows_keep_the_clusters_of_their_rows(case):
    rows = clustered(case)
    expected = rows.take(slice(80, N)).into(case.empty())
    assert rows.into(CountWindow(case.empty(), 40)).snapshot() == expected
    assert rows.into(TimeWindow(case.empty(), 40, 20), time=np.arange(N)).snapshot() == expected


def test_rows_with_and_without_clusters_do_not_mix(case):
    rows, plain = clustered(case), case.rows(0, N)
    for first, then in ((rows, plain), (plain, rows)):
        acc = first.into(case.empty())
        before, other = acc.to_bytes(), then.into(case.empty())
        for attempt, argument in ((then.into, acc), (then.one_by_one, acc), (acc.merge, other)):
            with pytest.raises(ValueError, match="with and without clusters"):
                attempt(argument)
        assert acc.to_bytes() == before


def test_every_usual_metric_of_every_kind_has_an_interval(case):
    acc = clustered(case).into(case.empty())
    for name, value in acc.metrics().items():
        estimate, low, high = found = acc.interval(name)
        if case is CASES["sparse"] and name in ("macro-precision", "macro-f1"):
            assert "only a few rows each" in found.reason
            continue
        assert 0 <= low <= estimate == pytest.approx(value)
        assert low < high >= estimate


def test_one_id_has_one_bucket_however_it_is_spelled():
    expected = clusters.of_argument(np.array([1, 0, -7, 2**40]), 4).tolist()
    for ids in ([1.0, 0.0, -7.0, 2.0**40], ["1", "false", "-7.0", str(2**40)]):
        assert clusters.of_argument(ids, 4).tolist() == expected
    # Stored states pair by these.
    assert clusters.of_argument([1, 2, 3], 3).tolist() == [56, 27, 1]
    assert clusters.of_argument(["ann", "007"], 2).tolist() == [27, 19]


def test_the_interval_is_the_jackknife_over_the_rows_of_each_bucket():
    rows, buckets = (
        CASES["weighted"].rows(0, 3000),
        clusters.of_argument(np.arange(3000) // 30, 3000),
    )
    (true, pred), weights = rows.columns, rows.keywords["sample_weight"]
    acc = rows.into(Accumulator(), cluster=np.arange(3000) // 30)

    def f1(kept):
        return sk.f1_score(true[kept], pred[kept], average=None, sample_weight=weights[kept])[0]

    expected = bounds_of(f1(buckets >= 0), [f1(buckets != b) for b in set(buckets)])
    assert list(acc.interval("f1:0")) == [x[0] for x in acc.interval("f1", None)] == expected
    true, score = CASES["scores"].rows(0, 1500).columns
    acc = ScoreAccumulator().update(true, score, cluster=np.arange(1500) // 30)
    others = [buckets[:1500] != b for b in set(buckets[:1500])]
    areas = [sk.roc_auc_score(true[kept], score[kept]) for kept in others]
    assert list(acc.interval("roc-auc")) == bounds_of(sk.roc_auc_score(true, score), areas)


@pytest.mark.parametrize("freedom", [4, 9, 63])
@pytest.mark.parametrize("z", [1.96, 4])
def test_students_t(freedom, z):
    found, t = Variance(np.array(1.0), np.array(freedom)), stats.t.isf(stats.norm.sf(z), freedom)
    assert t * 0.995 < found.margin(z) < t * 1.15
    assert found.score(float(found.margin(z))) == pytest.approx(z)


def test_independent_rows_may_be_sorted_or_counted():
    right = np.arange(10_000) < 8000
    plain = Accumulator().update(right | True, right).interval("accuracy")
    dealt = Accumulator().update(right | True, right, cluster=True)
    counted = Accumulator().update([1, 1], [1, 0], count=[8000, 2000], cluster=True)
    for found in (dealt.interval("accuracy"), counted.interval("accuracy")):
        assert found.high - found.low == pytest.approx(plain.high - plain.low, rel=0.25)
    # Nothing says that these are the same rows, so they are not paired.
    assert difference(dealt, dealt, "accuracy").high > 0.008


def test_no_errors_is_not_certain():
    found = Accumulator().update([0, 1] * 60, [0, 1] * 60, cluster=USERS).interval("accuracy")
    assert 0.8 < found.low < 0.95 < found.high == 1


def test_bounds_of_few_clusters_are_withheld():
    true, pred, ids = [0, 1] * 45, [0, 1, 1] * 30, np.arange(90) % 9
    acc, scored = (x.update(true, pred, cluster=ids) for x in (Accumulator(), ScoreAccumulator()))
    pair = PairedAccumulator().update(true, pred, true, cluster=ids)
    reference = ScoreAccumulator().update(true, pred)
    for found, estimate in [
        (acc.interval("accuracy"), 0.5),
        (acc.interval("recall", None), [1 / 3, 2 / 3]),
        (scored.interval("roc-auc"), 0.5),
        (difference(acc, acc, "accuracy"), 0),
        (difference(Accumulator().update(true, true), acc, "accuracy"), -0.5),
        (pair.difference("accuracy"), 0.5),
        (EstimateAccumulator(reference).update(pred, cluster=ids).interval("accuracy"), 0.5),
    ]:
        assert found.estimate == pytest.approx(estimate)
        assert np.isnan(found[1:]).all()
        assert "too few clusters" in found.reason
    assert np.isnan(pair.mcnemar())
    for report in (acc.report(confidence=0.95), scored.report(confidence=0.95), pair.report()):
        assert "too few clusters" in str(report)


def test_missing_ids_and_wrong_calls():
    for cluster, message in [
        (["a", None], "cluster has a missing value at row 1"),
        (["a"], "cluster has 1 rows, not 2"),
        ([0.5, 1], "cluster has the value"),
        (False, "cluster takes IDs"),
    ]:
        with pytest.raises(ValueError, match=message):
            Accumulator().update([0, 1], [0, 1], cluster=cluster)
    acc = Accumulator(missing="skip").update([0, 1], [0, 1], cluster=["a", None], count=[2, 3])
    assert (acc.n_samples, acc.n_skipped, acc.support().dtype.kind) == (2, 3, "i")
    with pytest.raises(ValueError, match="cluster=True"):
        CASES["indicators"].rows(0, N).into(MultilabelAccumulator()).interval("micro-f1")


def test_delongs_variance_is_that_of_all_pairs_of_rows():
    true, score = CASES["scores"].rows(0, 400).columns
    score = score.round(2)
    wins = np.sign(score[true == 1, None] - score[true == 0]) / 2 + 0.5
    naive = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    acc = ScoreAccumulator().update(true, score)
    assert acc._sink.read(scores.histogram, None).roc_auc_variance() == pytest.approx(naive)
    area, low, high = acc.interval("roc-auc")
    assert (area, high - low) == pytest.approx((wins.mean(), 2 * 1.96 * naive**0.5), rel=0.01)
    both = ScoreAccumulator().update(true, np.c_[1 - score, score])
    assert both.interval("roc-auc") == pytest.approx((area, low, high))
    small = ScoreAccumulator().update(
        [1, 0, 1, 1, 0, 1, 0, 0], [0.9, 0.8, 0.7, 0.7, 0.7, 0.4, 0.3, 0.1]
    )
    error = small._sink.read(scores.histogram, None).roc_auc_variance() ** 0.5
    assert error == pytest.approx(0.216506, abs=1e-6)
    assert 0 < small.interval("roc-auc").low < 0.6875 < small.interval("roc-auc").high < 1
    assert ScoreAccumulator().update([0, 0, 1, 1], [0, 0, 1, 1]).interval("roc-auc").low < 0.5


def test_equal_ids_pair_a_difference_without_the_rows():
    random, users = np.random.default_rng(0), np.arange(6000) // 20
    hard, true = random.beta(1, 4, 300)[users], np.ones(6000, int)
    old, new = (random.random(6000) > hard * factor for factor in (1, 0.8))
    saved = from_bytes(Accumulator().update(true, old, cluster=users).to_bytes())
    order = random.permutation(6000)
    after = Accumulator().update(true, new[order], cluster=users[order].astype(str))
    paired = difference(saved, after, "accuracy")
    apart = difference(saved, Accumulator().update(true, new, cluster=users + 300), "accuracy")
    assert paired.estimate == apart.estimate == pytest.approx(new.mean() - old.mean())
    assert apart.high - apart.low > 2 * (paired.high - paired.low)
    pair = PairedAccumulator().update(true, old, new, cluster=users)
    assert pair.difference("accuracy") == pytest.approx(paired)
    assert pair.a == saved
    assert PairedAccumulator().update(true, old, new).mcnemar() != pair.mcnemar() < 0.001
    again = difference(saved, after, "accuracy", sequential=True)
    assert 1.4 < (again.high - again.low) / (paired.high - paired.low) < 1.8


def test_a_difference_without_clusters_is_newcombes():
    old, new = (Accumulator().update([1, 1], [1, 0], count=x) for x in ([48, 32], [56, 14]))
    assert difference(old, new, "accuracy") == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_a_listed_label_that_never_occurred_stands_for_no_other(recwarn):
    true = ["a"] * 50 + ["b"] * 2
    assert Accumulator().update(true, true).interval("f1", labels=["a", "c"]).estimate == 0.5
    assert not recwarn
    assert np.isnan(Accumulator().interval("f1", labels=["a"])).all()
    assert "No rows" in str(Accumulator().report(labels=["a"], confidence=0.95))


def test_holm():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
