import inspect
import warnings
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics as sk
from sklearn.datasets import load_iris
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

from streammetrics import functional

ROUNDS = 250
CURVES = ["roc_curve", "precision_recall_curve"]
LOSSES = ["log_loss", "brier_score_loss"]
NAMES = ["roc_auc_score", "average_precision_score", "top_k_accuracy_score", *LOSSES, *CURVES]
POOLS = [[0, 1], [-1, 1], [False, True], [2.0, 5.0], ["a", "b"], [0, 1, 2], ["a", "b", "c", "d"]]
OPTIONS = {
    "average": [None, "micro", "macro", "weighted", "samples"],
    "max_fpr": [None, 0.25, 0.5, 1],
    "multi_class": ["ovr", "ovr", "ovo", "ovo", "raise"],
    "drop_intermediate": [False, True],
    "normalize": [False, True],
    "scale_by_half": ["auto", False, True],
    "k": [1, 2, 3],
}


def random_call(random, name):
    def pick(values):
        return values[random.integers(len(values))]

    pool, n = pick(POOLS), pick([1, 3, 8, 20, 20])
    true, width = random.choice(pool, n), pick([len(pool)] * 3 + [1, 3])
    if len(pool) == 2 and random.random() < 0.6:
        width = 1
    if random.random() < 0.15:
        true, width = random.integers(0, 2, (min(n, 8), 3)), 3
    size = len(true), max(width, 2)
    scores = pick([random.random(size), random.integers(1, 4, size)])
    scores = scores * (random.random(size) < 0.9) + np.eye(1, size[1])  # zeros, ones and ties
    scores = scores / scores.sum(axis=1, keepdims=True)
    scores = pick([scores] * 6 + [scores / 2, scores * 4 - 2]).astype(pick(["f4", "f8"]))
    # Quarters add up exactly, so both libraries find the same points to be in line.
    weights = random.integers(0, 4, len(true)) + np.eye(1, len(true), dtype=int)[0]
    choices = OPTIONS | {
        "labels": [pool, pool, pool[::-1], pool[1:], pool + pool[-1:]],
        "pos_label": pool,
        "sample_weight": [weights, weights / 4],
    }
    keys = [key for key in inspect.signature(getattr(sk, name)).parameters if key in choices]
    chosen = [key for key in keys if key == "multi_class" or random.random() < 0.45]
    return (true, scores[:, 0] if width == 1 else scores), {k: pick(choices[k]) for k in chosen}


def outcome(function, arguments, options, refusals=ValueError):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*arguments, **options)
        except refusals:
            return None, set()
    kinds = [w.category for w in caught if issubclass(w.category, UserWarning)]
    return result, {issubclass(kind, UndefinedMetricWarning) for kind in kinds}


def assert_same(ours, theirs, tolerance=1e-12):
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    else:
        assert type(ours) is float
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_agree(name, *arguments, **options):
    ours, theirs = (getattr(m, name)(*arguments, **options) for m in (functional, sk))
    assert_same(ours, theirs, 1e-10)


@pytest.mark.parametrize("name", NAMES)
def test_results_warnings_and_refusals_are_scikit_learns(name):
    random, answered = np.random.default_rng(zlib.crc32(name.encode())), 0
    for _ in range(ROUNDS):
        arguments, _ = call = random_call(random, name)
        ours, warned = outcome(getattr(functional, name), *call)
        theirs, expected = outcome(getattr(sk, name), *call, refusals=Exception)
        if (
            name == "roc_auc_score"
            and True in warned
            and (theirs is None or np.isnan(theirs).all())
        ):
            # The documented difference: an undefined area always warns, and never raises.
            assert theirs is None or np.isnan(ours).all(), call
            continue
        assert (ours is None, warned) == (theirs is None, expected), call
        if theirs is not None:
            narrow = name in LOSSES and arguments[1].dtype == np.float32
            assert_same(ours, theirs, 1e-5 if narrow else 1e-12)
            answered += 1
    assert answered > ROUNDS / 6


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("weighted", [False, True])
def test_many_distinct_scores_are_not_binned(name, weighted, four_threads):
    random = np.random.default_rng(0)
    true = random.integers(0, 2, 70_000)
    scores = 0.5 + (random.random(len(true)) + true / 4) * 1e-6
    weights = random.random(len(true)) * (random.random(len(true)) < 0.9) if weighted else None
    options = {"k": 1} if name == "top_k_accuracy_score" else {}
    assert_agree(name, true, scores, sample_weight=weights, **options)


@pytest.mark.parametrize("multi_class", ["ovr", "ovo"])
@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_multiclass_areas_are_scikit_learns(multi_class, average):
    random = np.random.default_rng(1)
    true = random.choice(["d", "a", "c", "b"], 500, p=[0.5, 0.3, 0.15, 0.05])
    scores = random.dirichlet(np.ones(4), len(true))
    assert_agree("roc_auc_score", true, scores, multi_class=multi_class, average=average)


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", ">f8"])
def test_thresholds_have_scikit_learns_dtype(name, dtype):
    ours, theirs = (
        getattr(m, name)([0, 1, 1, 0], np.array([0, 3, 1, 1], dtype))[2] for m in (functional, sk)
    )
    assert_array_equal(ours, theirs)
    assert ours.dtype.name == theirs.dtype.name


def test_large_integer_scores_do_not_tie():
    assert functional.roc_auc_score([0, 1], [2**60, 2**60 + 1]) == 1


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_weights_does_not_matter(scale):
    weights = np.array([1, 2, 3, 4]) * scale
    assert_agree("roc_auc_score", [0, 1, 1, 0], [0.1, 0.9, 0.3, 0.4], sample_weight=weights)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_log_loss_clips_at_the_precision_of_the_probabilities(dtype):
    loss = functional.log_loss([0, 1], np.array([1, 0], dtype))
    assert loss == pytest.approx(-np.log(float(np.finfo(dtype).eps)))


def test_log_loss_takes_the_old_name_of_its_argument():
    with pytest.warns(FutureWarning, match="y_proba"):
        assert functional.log_loss([0, 1], y_pred=[0.5, 0.5]) == pytest.approx(np.log(2))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("hold", [list, pd.Series, pl.Series, pa.array, pd.Categorical])
def test_vectors_may_be_in_any_container(name, hold):
    columns = ["b", "a", "b", "a", "a"], [0.9, 0.4, 0.3, 0.3, 0.1], [1, 2, 0, 3, 1]
    keys = inspect.signature(getattr(sk, name)).parameters
    options = {key: value for key, value in {"pos_label": "b", "k": 1}.items() if key in keys}
    ours, theirs = (
        getattr(module, name)(true, scores, sample_weight=weights, **options)
        for module, (true, scores, weights) in (
            (functional, map(hold, columns)),
            (sk, map(np.array, columns)),
        )
    )
    assert_same(ours, theirs)


MATRIX = np.array([[0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0.5, 0.125, 0.375], [0.25, 0.0, 0.75]])


@pytest.mark.parametrize("name", ["average_precision_score", "top_k_accuracy_score", *LOSSES])
@pytest.mark.parametrize(
    "hold",
    [np.ndarray.tolist, np.asfortranarray, pd.DataFrame, pl.DataFrame, lambda m: pa.array(list(m))],
)
def test_matrices_may_be_in_any_container(name, hold):
    true = np.array([0, 1, 2, 1])
    assert_same(getattr(functional, name)(true, hold(MATRIX)), getattr(sk, name)(true, MATRIX))


@pytest.mark.parametrize("hold", [np.ndarray.tolist, pd.DataFrame, sparse.csr_array])
def test_indicators_may_be_in_any_container(hold):
    true = np.array([[1, 0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0]])
    assert_same(functional.roc_auc_score(hold(true), MATRIX), sk.roc_auc_score(true, MATRIX))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_are_read(needs, dtype):
    torch, true = needs(module="torch"), [0, 1, 2, 1]
    scores = torch.tensor(MATRIX, dtype=getattr(torch, dtype), requires_grad=True)
    ours = functional.roc_auc_score(torch.tensor(true), scores, multi_class="ovr")
    assert_same(ours, sk.roc_auc_score(true, MATRIX, multi_class="ovr"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("true", "scores", "weights", "message"),
    [
        ([], [], None, "at least one row"),
        ([0, 1], [0.5], None, "y_true has 2 rows"),
        ([0, 1], [0.5, np.nan], None, "missing value at row 1"),
        ([0, 1], [0.5, np.inf], None, "inf at row 1"),
        ([0, 1], [0.5, "high"], None, "'high' at row 1"),
        ([0, None], [0.5, 0.5], None, "y_true has a missing value at row 1"),
        ([0, 0.5], [0.5, 0.5], None, "y_true has the fractional value 0.5 at row 1"),
        ([0, "a"], [0.5, 0.5], None, "y_true has the text 'a' at row 1"),
        ([0, 1], np.zeros((2, 0)), None, "no columns"),
        ([0, 1], [0.5, 0.5], [1], "sample_weight has 1"),
        ([0, 1], [0.5, 0.5], [1, -1], "sample_weight has the value -1 at row 1"),
        ([0, 1], [0.5, 0.5], [1, None], "sample_weight has a missing value at row 1"),
        ([0, 1], [0.5, 0.5], [0, 0], "zero for every row"),
    ],
)
def test_bad_rows_are_named(name, true, scores, weights, message):
    with pytest.raises(ValueError, match=message):
        getattr(functional, name)(true, scores, sample_weight=weights)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("roc_auc_score", {"average": "binary"}),
        ("roc_auc_score", {"multi_class": "all"}),
        ("roc_auc_score", {"max_fpr": 0}),
        ("roc_auc_score", {"max_fpr": "0.1"}),
        ("average_precision_score", {"pos_label": 2}),
        ("average_precision_score", {"pos_label": None}),
        ("roc_curve", {"drop_intermediate": "no"}),
        ("log_loss", {"normalize": None}),
        ("log_loss", {"labels": []}),
        ("log_loss", {"y_pred": [0.5, 0.5]}),
        ("brier_score_loss", {"scale_by_half": "yes"}),
        ("top_k_accuracy_score", {"k": 0}),
        ("top_k_accuracy_score", {"k": 1.0}),
    ],
)
def test_bad_options_are_refused_as_by_scikit_learn(name, options):
    assert outcome(getattr(sk, name), ([0, 1], [0.2, 0.7]), options)[0] is None
    with pytest.raises(ValueError, match=next(iter(options))):
        getattr(functional, name)([0, 1], [0.2, 0.7], **options)


def test_a_table_whose_names_contradict_its_order_is_refused():
    with pytest.raises(ValueError, match="Put them in the order"):
        functional.log_loss(list("abca"), pd.DataFrame(MATRIX, columns=list("cab")))


@pytest.mark.parametrize(
    ("name", "options", "n_classes"),
    [
        ("roc_auc_score", {}, 2),
        ("roc_auc_score", {"multi_class": "ovo"}, 3),
        ("average_precision_score", {"pos_label": 0}, 2),
        ("log_loss", {}, 3),
        ("brier_score_loss", {}, 2),
        ("top_k_accuracy_score", {}, 3),
    ],
)
def test_functions_work_as_scorers(name, options, n_classes):
    x, y = load_iris(return_X_y=True)
    scorers = (
        sk.make_scorer(getattr(m, name), response_method="predict_proba", **options)
        for m in (functional, sk)
    )
    ours, theirs = (
        cross_val_score(GaussianNB(), x[:, :2], y % n_classes, scoring=s, cv=2, error_score="raise")
        for s in scorers
    )
    assert_allclose(ours, theirs)
