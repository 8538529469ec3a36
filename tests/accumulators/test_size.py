"""Many classes, many groups, and the limits."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from streammetrics import Accumulator, MultilabelAccumulator
from streammetrics.report.builders.details import usual_positive
from tests import kinds


def peak_bytes(work):
    work()  # compiling allocates too
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_200_000_declared_classes_take_a_few_megabytes():
    def work():
        acc = Accumulator(num_classes=200_000).update([7, 199999, 120000], [7, 199999, 7])
        assert acc.accuracy() == 2 / 3

    assert peak_bytes(work) < 16e6


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: x[::2], lambda x: x.astype(float)])
def test_extra_memory_does_not_grow_with_the_batch(hold, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # with more, the peak depends on how they overlap

    def peak(n):
        t, p = map(hold, kinds.integers(np.random.default_rng(0), n))
        return peak_bytes(lambda: Accumulator().update(t, p))

    assert peak(8_000_000) < 1.5 * peak(2_000_000) + 1e6


def test_sparse_tables_agree_with_scikit_learn():
    t, p = kinds.integers(np.random.default_rng(0), 400_000, 100_000)
    acc = Accumulator().update(t, p)
    assert acc._sink.counts.tables["counts"].dense is None
    assert acc.f1("macro") == pytest.approx(sk.f1_score(t, p, average="macro"))
    with pytest.raises(ValueError, match=r"the limit is 2 GiB\. Pass labels="):
        acc.confusion_matrix()
    some = t[:20].tolist()
    assert_allclose(acc.confusion_matrix(some), sk.confusion_matrix(t, p, labels=some))


def test_many_classes_that_are_mostly_wrong_are_counted_in_pieces():
    t, p = np.random.default_rng(0).integers(0, 3000, (2, 700_000))
    assert (Accumulator().update(t, p).confusion_matrix() == sk.confusion_matrix(t, p)).all()


@pytest.mark.parametrize("group", [None, "EU"])
def test_the_two_axes_of_labels_may_have_grown_to_different_lengths(group):
    t, p = np.r_[0:8, 0, 0:10], np.r_[0:9, 0:10]
    acc = Accumulator().update(t[:9], p[:9], group=group).update(t[9:], p[9:], group=group)
    assert acc._sink.counts.tables["counts"].shape[1:] == (10, 11)
    assert acc.f1("macro") == pytest.approx(sk.f1_score(t, p, average="macro"))


def test_a_table_may_turn_sparse_and_dense_again():
    t, p = kinds.integers(np.random.default_rng(0), 60_000, 600)
    acc, storages = Accumulator(), []
    for part in np.split(np.arange(len(t)), [5, 50, 500, 5000]):
        storages.append(
            acc.update(t[part], p[part])._sink.counts.tables["counts"].dense is not None
        )
    assert storages == [True, True, False, False, True]
    assert_allclose(acc.confusion_matrix(), sk.confusion_matrix(t, p))


@pytest.mark.parametrize(("argument", "limit"), [("y_true", 10_000_000), ("group", 1_000_000)])
@pytest.mark.slow
def test_a_column_of_ids_is_refused_and_named(argument, limit):
    zeros = np.zeros(limit + 5, np.int8)
    arguments = {"y_true": zeros, "y_pred": zeros, argument: np.arange(limit + 5)}
    acc = Accumulator()
    with pytest.raises(ValueError, match=f"{argument} .* at row {limit}. .*{limit:,}.*IDs"):
        acc.update(**arguments)
    assert acc == Accumulator()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("zero_division", [0, 1, np.nan])
@pytest.mark.parametrize("name", ["words", "declared", "sparse", "sets", "indicators", "skipping"])
def test_group_metrics_are_those_of_each_group(name, zero_division):
    case = kinds.CASES[name]._replace(grouped=True)
    acc = case.rows(0, 25).into(case.empty())
    for average in ("macro", "micro", "weighted"):
        table = pd.DataFrame(acc.group_metrics(average, zero_division)).set_index("group")
        assert list(table.index) == list(acc.groups)
        for key, part in acc.groups.items():
            rates = [
                f(average, zero_division=zero_division)
                for f in (part.precision, part.recall, part.f1)
            ]
            assert_allclose(table.loc[key], [part.n_samples, part.accuracy(), *rates])
    for row in pd.DataFrame(acc.group_metrics(None, zero_division)).itertuples():
        part = acc.groups[row.group]
        assert_allclose(row.f1, part.f1(labels=[row.label], zero_division=zero_division))
        assert_allclose(row.support, part.support([row.label]))


def test_groups_are_a_read_only_snapshot_and_the_accumulator_is_the_total():
    acc = Accumulator().update([0, 1], [0, 0], group=["a", "b"]).update([1], [1])
    acc.groups["a"].update([5], [5])
    assert (acc.n_samples, acc.groups["a"].n_samples, "c" in acc.groups) == (3, 1, False)
    with pytest.raises(TypeError):
        acc.groups["c"] = Accumulator()


def test_a_wide_sparse_matrix_is_never_made_dense():
    from scipy import sparse

    matrix = sparse.eye_array(50_000, 100_000, format="csr")
    assert peak_bytes(lambda: MultilabelAccumulator().update(matrix, matrix)) < 60e6


@pytest.mark.parametrize("spacing", [1, 10**9])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow
def test_large_and_small_batches_of_many_classes_add_up_between_reads(spacing, weighted):
    """Large ones are only listed at first, and close labels are numbered with no hashing."""
    random, acc, seen = np.random.default_rng(0), Accumulator(), []
    for n in (200_000, 50, 150_000, 300_000, 7):
        true = random.integers(-500, 80_000, n) * spacing
        pred = np.where(random.random(n) < 0.5, true, np.roll(true, 1))
        weights = random.integers(1, 4, n) / 2 if weighted and seen else np.ones(n)
        acc.update(true, pred, sample_weight=weights if weighted and seen else None)
        seen.append((true.copy(), pred.copy(), weights.copy()))
        true[:], weights[:] = 0, 9
        with pytest.raises(ValueError, match="negative"):
            acc.update(pred, pred, sample_weight=np.append(weights[1:], -1))
        if n < 200_000:
            acc.most_confused()
    true, pred, weights = map(np.concatenate, zip(*seen, strict=True))
    labels, codes = np.unique(np.append(true, pred), return_inverse=True)
    hits = np.bincount(codes[: len(true)], weights * (true == pred), len(labels))
    expected = 2 * hits / np.bincount(codes, np.tile(weights, 2))
    assert (acc.labels, acc.n_samples) == (labels.tolist(), len(true))
    np.testing.assert_allclose(acc.f1(), expected)
    assert acc == Accumulator().update(true, pred, sample_weight=weights)
    np.testing.assert_allclose(acc.f1(), expected)


def test_a_report_of_many_classes_takes_no_pass_for_each():
    """Labels that count their comparisons stand in for a clock."""

    class Label(int):
        n_comparisons, __hash__ = 0, int.__hash__

        def __eq__(self, other):
            Label.n_comparisons += 1
            return int.__eq__(self, other)

    summary = Accumulator().update(range(300), range(300)).report()._summary
    assert usual_positive([*map(Label, range(300))], summary) is None
    assert Label.n_comparisons < 300
