import itertools
import math
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk

from streammetrics import Accumulator, UndefinedMetricWarning

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
POOLS = [[0, 1], [False, True], [-7, 0, 3, 2**40], [1.0, 2.0, 5.0], ["b", "a", "Ä", "a b", ""]]


@st.composite
def streams(draw):
    """Rows, and an accumulator that got them in shuffled batches over several workers."""
    pool = draw(st.sampled_from(POOLS))
    label = st.sampled_from(pool)
    rows = draw(st.lists(st.tuples(label, label, st.sampled_from([0, 0.25, 1, 3])), min_size=1))
    weighted = draw(st.booleans()) and any(w for *_, w in rows)
    shuffled, workers = draw(st.permutations(rows)), [Accumulator() for _ in range(3)]
    cuts = sorted(draw(st.lists(st.integers(0, len(rows)), max_size=4)))
    for start, stop in itertools.pairwise([0, *cuts, len(rows)]):
        hold = draw(st.sampled_from([list, np.array]))
        t, p, w = (hold([row[i] for row in shuffled[start:stop]]) for i in range(3))
        draw(st.sampled_from(workers)).update(t, p, sample_weight=w if weighted else None)
    assert sum(workers).n_samples == len(rows)
    # scikit-learn would take a class from a row of weight 0.
    t, p, w = zip(*(row for row in rows if row[2] or not weighted), strict=True)
    labels = draw(st.none() | st.lists(label, min_size=1, unique=True))
    return sum(workers), t, p, {"sample_weight": w if weighted else None}, labels


@given(
    streams(),
    st.sampled_from([None, "micro", "macro", "weighted"]),
    st.sampled_from([0, 1, np.nan]),
)
def test_rates_agree_with_scikit_learn(stream, average, zero_division):
    acc, t, p, weights, labels = stream
    options = {"average": average, "labels": labels, "zero_division": zero_division}
    assert_allclose(acc.precision(**options), sk.precision_score(t, p, **options, **weights))
    assert_allclose(acc.recall(**options), sk.recall_score(t, p, **options, **weights))
    assert_allclose(acc.f1(**options), sk.f1_score(t, p, **options, **weights))
    for beta in (0, 0.5, 2, np.inf):
        expected = sk.fbeta_score(t, p, beta=beta, **options, **weights)
        assert_allclose(acc.fbeta(beta, **options), expected)
    if not math.isnan(zero_division):
        assert_allclose(acc.jaccard(**options), sk.jaccard_score(t, p, **options, **weights))


@given(streams())
def test_counts_agree_with_scikit_learn(stream):
    acc, t, p, weights, labels = stream
    tn, fp, fn, tp = sk.multilabel_confusion_matrix(t, p, labels=labels, **weights).reshape(-1, 4).T
    assert_array_equal(acc.true_positives(labels), tp)
    assert_array_equal(acc.false_positives(labels), fp)
    assert_array_equal(acc.false_negatives(labels), fn)
    assert_array_equal(acc.true_negatives(labels), tn)
    assert_array_equal(acc.support(labels), tp + fn)
    assert_allclose(acc.specificity(labels=labels, zero_division=np.nan), tn / (tn + fp))
    if labels is None or set(labels) & set(t):
        for normalize in (None, "true", "pred", "all"):
            expected = sk.confusion_matrix(t, p, labels=labels, normalize=normalize, **weights)
            assert_allclose(acc.confusion_matrix(labels, normalize), expected)


@given(streams())
def test_overall_metrics_agree_with_scikit_learn(stream):
    acc, t, p, weights, _ = stream
    assert_allclose(acc.accuracy(), sk.accuracy_score(t, p, **weights))
    assert_allclose(acc.balanced_accuracy(), sk.balanced_accuracy_score(t, p, **weights))
    assert_allclose(acc.mcc(), sk.matthews_corrcoef(t, p, **weights), atol=1e-12)
    assert_allclose(acc.cohen_kappa(), sk.cohen_kappa_score(t, p, **weights), atol=1e-12)
    if isinstance(t[0], str):  # whose order must be declared
        acc = Accumulator(acc.labels).update(t, p, **weights)
    for cost in ("linear", "quadratic"):
        expected = sk.cohen_kappa_score(t, p, weights=cost, **weights)
        assert_allclose(acc.cohen_kappa(cost), expected, atol=1e-12)


@given(streams(), st.integers(0, 5), st.sampled_from(["warn", 1, np.nan]))
def test_report_is_scikit_learns_byte_for_byte(stream, digits, zero_division):
    acc, t, p, weights, labels = stream
    options = {"labels": labels, "digits": digits, "zero_division": zero_division}
    report = acc.report(**options)
    expected = sk.classification_report(t, p, output_dict=True, **options, **weights)
    assert list(report.to_dict()) == list(expected)
    for name, row in report.to_dict().items():
        assert row == pytest.approx(expected[name], nan_ok=True)
    if weights["sample_weight"] is None and any(a == b for a, b in zip(t, p, strict=True)):
        assert str(report) == repr(report) == sk.classification_report(t, p, **options)


def test_binary_average_follows_pos_label():
    t, p = ["no", "yes", "yes", "no"], ["yes", "yes", "yes", "no"]
    acc = Accumulator().update(t, p)
    for label in ("no", "yes"):
        assert acc.f1("binary", pos_label=label) == sk.f1_score(t, p, pos_label=label)
    with pytest.raises(ValueError, match="pos_label is 1"):
        acc.f1("binary")
    with pytest.raises(ValueError, match="needs two classes"):
        acc.update_one("maybe", "no").f1("binary", pos_label="yes")


def test_macro_average_runs_over_present_or_given_labels():
    acc = Accumulator().update([0, 0, 3, 3, 3], [0, 3, 3, 3, 3])
    assert acc.f1("macro") == pytest.approx(16 / 21)
    assert acc.f1("macro", labels=range(6)) == pytest.approx(16 / 63)
    declared = Accumulator(num_classes=6).update([0, 0, 3, 3, 3], [0, 3, 3, 3, 3])
    assert declared.f1("macro") == pytest.approx(16 / 63)


def test_a_class_that_is_never_predicted_counts_and_warns():
    acc = Accumulator().update([0, 0, 1, 1, 2], [0, 0, 1, 1, 0])
    assert acc.f1("macro") == pytest.approx(0.6)
    with pytest.warns(UndefinedMetricWarning, match="no predictions") as caught:
        acc.precision()
    assert caught[0].filename == __file__


@pytest.mark.parametrize("zero_division", ["warn", 0, 1, np.nan])
def test_all_wrong_is_zero_whatever_zero_division_is(zero_division):
    assert (
        Accumulator().update(list("xxy"), list("yyx")).f1("macro", zero_division=zero_division) == 0
    )


@pytest.mark.parametrize("repeat", [1, 2000])
@pytest.mark.parametrize("declared", [{}, {"num_classes": 2}, {"num_classes": 3}])
def test_predicting_ignore_index_is_a_miss_but_no_class(declared, repeat):
    t, p = np.tile([2, 0, 0, 1, 1, 2], repeat), np.tile([1, 0, 2, 1, 1, 2], repeat)
    acc = Accumulator(ignore_index=2, **declared).update(t, p).update(t, p)
    assert (acc.labels, acc.n_samples, acc.n_skipped) == ([0, 1], 8 * repeat, 0)
    assert acc.recall("macro") == acc.accuracy() == 0.75
    assert acc.mcc() == pytest.approx(sk.matthews_corrcoef(t[t != 2], p[t != 2]))
    assert acc.cohen_kappa() == pytest.approx(sk.cohen_kappa_score(t[t != 2], p[t != 2]))
    t, p = np.tile(t, 2), np.tile(p, 2)
    assert str(acc.report()) == sk.classification_report(t[t != 2], p[t != 2], labels=[0, 1])


def test_an_ignored_row_may_hold_any_prediction():
    acc = Accumulator(num_classes=2, ignore_index=-100).update([-100, -100, 1], [None, 7, 1])
    assert acc.confusion_matrix().tolist() == [[0, 0], [0, 1]]


def test_declared_labels_fix_the_order():
    acc = Accumulator(["z", "m", "a"]).update(["a", "z"], ["a", "a"])
    assert acc.labels == ["z", "m", "a"]
    assert acc.confusion_matrix().tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("n", [1, 100, 300_000])
@pytest.mark.parametrize("stray", [3, 4, -1, 2**40])
def test_an_undeclared_label_is_refused_by_row(n, stray):
    acc = Accumulator(num_classes=3).update([0, 1, 2], [0, 1, 2])
    pred = np.zeros(n, int)
    pred[-1] = stray
    with pytest.raises(ValueError, match=f"y_pred has the new value {stray} at row {n - 1}"):
        acc.update(np.zeros(n, int), pred)
    assert_array_equal(acc.confusion_matrix(), np.eye(3))


def test_missing_values_are_refused_or_counted():
    t, p = [1, np.nan, 0, np.nan, 1], [1, 0, 0, 1, 0]
    with pytest.raises(
        ValueError, match=r'y_true has a missing value at row 1\. Pass missing="skip"'
    ):
        Accumulator().update(t, p)
    acc = Accumulator(missing="skip").update(t, p)
    assert (acc.confusion_matrix().tolist(), acc.n_skipped) == ([[1, 0], [1, 1]], 2)


@pytest.mark.parametrize(
    ("t", "p", "message"),
    [
        (["1", "0"], [1, 0], "y_pred has the number 1 at row 0"),
        ([1, "b"], [1, 1], "y_true has the text 'b' at row 1"),
        (["a", np.nan], ["a", "a"], "y_true has a missing value at row 1"),
        ([0, 1], [0.0, 0.7], "fractional value 0.7 at row 1.*ScoreAccumulator"),
        ([0, 1], [0, np.inf], "y_pred has .* inf at row 1"),
        ([0, 1], [0], "y_true has 2 rows, but y_pred has 1"),
        (np.eye(2), np.eye(2), r"flatten=True.*MultilabelAccumulator"),
        (np.zeros((2, 2, 2)), np.zeros((2, 2, 2)), "class_axis"),
        ([0, 1], np.eye(2, dtype=int), "matrix of integers"),
        (["a", "b"], np.eye(2), r"labels=\[...\]"),
        ([{0}, {1}], [{0}, {1}], "MultilabelAccumulator"),
        ([0, {}], [0, 0], "y_true has the value {} at row 1"),
        ("ab", "ab", "update_one"),
        (1, 1, "update_one"),
    ],
)
def test_bad_batches_are_explained(t, p, message):
    acc = Accumulator()
    with pytest.raises(ValueError, match=message):
        acc.update(t, p)
    assert acc == Accumulator()


@pytest.mark.parametrize(
    "options",
    [
        {"labels": [1, 1.0]},
        {"labels": []},
        {"labels": "ab"},
        {"labels": [1, "a"]},
        {"labels": [None]},
        {"labels": [0], "num_classes": 1},
        {"num_classes": 2.5},
        {"num_classes": 10**12},
        {"missing": "drop"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"labels|num_classes|missing"):
        Accumulator(**options)


def test_equal_numbers_are_one_label_in_the_widest_spelling():
    for order in itertools.permutations([True, 1, 1.0]):
        acc = Accumulator()
        for label in order * 2:
            acc.update_one(label, label)
        assert (repr(acc.labels), acc.n_samples) == ("[1.0]", 6)
    flags = Accumulator().update(np.array([True, False]), np.array([True, True]))
    assert repr(flags.labels) == "[False, True]"
    assert repr(flags.update(np.array([0, 1]), np.array([1, 1])).labels) == "[0, 1]"


def test_negative_and_huge_integers_are_labels():
    labels = [-(2**70), -(2**63), -1, 2**53 + 1, 2**63 - 1, 2**64 - 1]
    acc = Accumulator().update(np.array(labels[1:5]), labels[1:5])
    acc.update(np.array([2**64 - 1], np.uint64), [-(2**70)])
    assert (acc.labels, acc.accuracy()) == (labels, 0.8)


def test_a_declared_label_with_only_weight_zero_keeps_its_row():
    acc = Accumulator(["a", "b"]).update(["a", "b"], ["a", "b"], sample_weight=[1, 0])
    assert acc.report().to_dict()["b"]["support"] == 0


def test_no_rows_give_nan_and_say_so():
    acc = Accumulator(["a", "b"]).update([], [])
    with warnings.catch_warnings(action="error"):
        values = [acc.accuracy(), acc.balanced_accuracy(), acc.mcc(), acc.cohen_kappa()]
        values += [*acc.f1(), acc.precision("micro"), Accumulator().recall("macro")]
        assert np.isnan([*values, Accumulator().f1("binary"), *acc.interval("f1")]).all()
        assert str(acc.report()) == str(Accumulator().report()) == "No rows were counted.\n"


def test_single_rows_still_count_after_two_to_the_24():
    acc = Accumulator().update(np.ones(2**24, np.int8), np.ones(2**24, np.int8))
    for _ in range(1000):
        acc.update_one(1, 0)
    assert acc.n_samples == 16_778_216
    assert acc.accuracy() == pytest.approx(0.9999403989, abs=1e-10)


def test_nothing_overflows_past_a_trillion_rows():
    t, p = [0, 0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 2, 2, 0]
    small, acc = Accumulator().update(t, p), Accumulator().update(t, p)
    for _ in range(40):
        acc += acc
    assert acc.n_samples == 7 << 40
    for read in (Accumulator.mcc, Accumulator.cohen_kappa, lambda a: a.specificity("micro")):
        assert read(acc) == pytest.approx(read(small), rel=1e-12)
    acc.update_one(0, 1)
    assert acc.accuracy() == float(Fraction(4 << 40, (7 << 40) + 1))


def test_merge_aligns_workers_that_saw_different_labels():
    shards = [("ab", "ba"), ("bc", "bc"), ("c", "c"), ("", "")]
    whole = Accumulator().update(list("abbcc"), list("babcc"))
    for order in itertools.permutations(shards):
        assert sum(Accumulator().update(list(t), list(p)) for t, p in order) == whole


def test_a_metric_read_before_a_merge_is_not_remembered():
    acc = Accumulator().update([0], [0])
    assert acc.accuracy() == 1
    assert acc.merge(Accumulator().update([1], [0])).accuracy() == 0.5


def test_a_merge_of_text_and_numbers_adds_nothing():
    acc = Accumulator().update([1], [1])
    with pytest.raises(ValueError, match="Cannot merge labels that hold the text 'a'"):
        acc.merge(Accumulator().update([2], [2]), Accumulator().update(["a"], ["a"]))
    assert (acc.labels, acc.n_samples) == ([1], 1)


def test_most_confused_lists_the_largest_mistakes_first():
    acc = Accumulator().update(list("aaabbcc"), list("bbacbac"))
    assert acc.most_confused() == [("a", "b", 2), ("b", "c", 1), ("c", "a", 1)]
    assert acc.most_confused(2) == acc.most_confused()[:2]


def test_scores_are_reduced_by_the_first_maximum():
    scores = np.array([[0.5, 0.5, 0], [0, -np.inf, 0], [0.1, 0.2, 0.7]], np.float32)
    assert Accumulator().update([0, 0, 2], scores).accuracy() == 1
    assert Accumulator(list("zyx")).update(list("zzx"), scores.tolist()).accuracy() == 1
    with pytest.raises(ValueError, match="3 columns of scores, but there are 2 labels"):
        Accumulator(num_classes=2).update([0, 0, 1], scores)
    scores[1, 2] = np.nan
    with pytest.raises(ValueError, match="y_pred has a missing value at row 1"):
        Accumulator().update([0, 0, 2], scores)


def test_a_single_column_is_a_column():
    assert Accumulator().update(np.array([[3], [4]]), [[3], [5]]).labels == [3, 4, 5]


def test_published_figures_come_from_merging_ten_folds(published):
    frame = pd.read_csv(published / "yardstick_hpc_cv.csv")
    folds = [fold for _, fold in frame.groupby("fold")]
    acc = sum(Accumulator().update(fold.y_true, fold.y_pred) for fold in folds)
    weighted = sum(Accumulator().update(f.y_true, f.y_pred, sample_weight=f.weight) for f in folds)
    assert len(folds) == 10
    assert_allclose([acc.precision("macro"), acc.precision("micro")], [0.631, 0.709], atol=5e-4)
    figures = [acc.f1("macro"), weighted.f1("macro"), acc.mcc()]
    assert_allclose(figures, [0.57045121, 0.57091559, 0.51530814], atol=5e-9, rtol=0)


def test_published_binary_figures(published):
    frame = pd.read_csv(published / "yardstick_two_class.csv")
    acc = Accumulator().update(frame.y_true, frame.y_pred)
    assert_allclose([acc.accuracy(), acc.cohen_kappa()], [0.838, 0.675], atol=5e-4)
    assert acc.f1("binary", pos_label="Class1") == pytest.approx(0.84859813, abs=5e-9)


@pytest.mark.parametrize("stray", [3, -1, 2**40])
def test_a_small_batch_that_ends_in_an_unknown_label_is_undone(stray):
    known = np.array([0, 1, 2, 2])
    late = np.array([0, 1, 2, stray])
    declared = Accumulator(num_classes=3).update(known, known).update(known, known)
    with pytest.raises(ValueError, match="at row 3"):
        declared.update(known, late)
    assert declared.confusion_matrix().tolist() == np.diag([2, 2, 4]).tolist()
    discovered = Accumulator().update(known, known).update(known, late).update(late, late)
    expected = sk.confusion_matrix(np.r_[known, known, late], np.r_[known, late, late])
    assert discovered.confusion_matrix().tolist() == expected.tolist()


@pytest.mark.parametrize("seen", [[0, 1], [-1, 0, 1]])
@pytest.mark.parametrize("options", [{}, {"sample_weight": np.ones(2)}])
def test_a_nan_in_a_small_batch_of_scores_is_no_label(seen, options):
    acc = Accumulator().update(seen, seen, sample_weight=np.ones(len(seen)) if options else None)
    before = acc.copy()
    with pytest.raises(ValueError, match="y_pred has a missing value at row 1"):
        acc.update(np.array([0, 1]), np.array([[0.9, 0.1], [np.nan, 0.2]]), **options)
    assert acc == before


@pytest.mark.parametrize("n_labels", [7, 1000])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_labels_and_groups_that_lie_far_apart_are_counted_like_close_ones(
    n_labels, grouped, weighted
):
    random, n = np.random.default_rng(n_labels), 30_000
    ids = np.sort(random.integers(-(2**62), 2**62, n_labels))
    true, pred = ids[random.integers(0, n_labels, (2, n))]
    weights = random.integers(0, 4, n) / 2 if weighted else np.ones(n)
    keys = np.ma.masked_equal(random.choice([0, -(2**50), 2**40], n), 0)
    acc, group = Accumulator(ignore_index=ids[0]), keys if grouped else None
    for _ in range(2):  # the second time, with every label known
        acc.update(true, pred, sample_weight=weights if weighted else None, group=group)
    parts = [(acc, True), *((part, keys.data == key) for key, part in acc.groups.items())]
    assert len(parts) == 1 + 2 * grouped
    for part, rows in parts:
        kept = rows & (true != ids[0])
        expected = np.zeros((n_labels, n_labels))
        np.add.at(expected, tuple(ids.searchsorted([true[kept], pred[kept]])), 2 * weights[kept])
        assert np.array_equal(part.confusion_matrix(labels=ids[1:]), expected[1:, 1:])
