import inspect
import pickle
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics as sk
from sklearn.datasets import load_iris
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB

from streammetrics import functional

OF_LABELS = [name for name in functional.__all__ if hasattr(functional.labels, name)]
OPTIONS = {
    "average": [None, "binary", "micro", "macro", "weighted", "samples", "nonsense"],
    "zero_division": ["warn", 0, 1, np.nan, 2],
    "beta": [0, 0.5, 1, np.inf, -1],
    "weights": [None, "linear", "quadratic"],
    "samplewise": [False, True],
    "adjusted": [False, True],
    "output_dict": [True],
    "warn_for": [("precision",), ("recall", "f-score")],
    "replace_undefined_by": [0.0],
}


@st.composite
def calls(draw, name):
    pool = draw(st.sampled_from([[0, 1], [0, 1, 2, 5], ["a", "b"], "matrix"]))
    n = draw(st.integers(1, 6))

    def column(values, size=n):
        return draw(st.lists(st.sampled_from(values), min_size=size, max_size=size))

    if pool == "matrix":
        pool, hold = [0, 1, 2], draw(st.sampled_from([np.array, list, sparse.csr_array]))
        targets = [hold([column([0, 1], 3) for _ in range(n)]) for _ in range(2)]
    else:
        targets = [column(pool), column(pool)]
    choices = OPTIONS | {
        "labels": [None, pool[:1], pool[::-1]],
        "pos_label": pool,
        "sample_weight": [column([0, 1, 2]), column([0.0, 0.5])],
        "normalize": [True, False] if name == "accuracy_score" else ["true", "pred", "all"],
    }
    parameters = inspect.signature(getattr(sk, name)).parameters
    chosen = [
        key for key in parameters if key in choices and (key == "beta" or draw(st.booleans()))
    ]
    return targets, {key: draw(st.sampled_from(choices[key])) for key in chosen}


def outcome(function, targets, options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*targets, **options)
        except ValueError:
            return "refused", set()
    kinds = [w.category for w in caught if issubclass(w.category, UserWarning)]
    return result, {issubclass(kind, UndefinedMetricWarning) for kind in kinds}


def with_our_supports(report):
    """The documented difference: whole supports print as integers, and others to two digits."""
    cells = re.findall(r"(?m) +[\d.]+$", report)
    digits = 0 if all(float(cell).is_integer() for cell in cells) else 2
    return re.sub(r"(?m) +[\d.]+$", lambda m: f"{float(m[0]):{len(m[0])}.{digits}f}", report)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = tuple(ours.values()), tuple(theirs.values())
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, str):
        assert ours == with_our_supports(theirs)
    elif theirs is None:
        assert ours is None
    else:
        assert np.shape(ours) == np.shape(theirs)
        assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("name", functional.__all__)
def test_signatures_are_scikit_learns(name):
    ours, theirs = (
        [
            (p.name, p.kind, repr(p.default))
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (functional, sk)
    )
    # From 1.10, "warn" stands for a default of None that scikit-learn means to change.
    assert ours == [(*p[:2], "None") if p[::2] == ("average", "'warn'") else p for p in theirs]


@pytest.mark.parametrize("name", OF_LABELS)
@settings(max_examples=150)
@given(data=st.data())
@pytest.mark.slow
def test_results_warnings_and_refusals_are_scikit_learns(name, data):
    targets, options = data.draw(calls(name))
    ours, theirs = (outcome(getattr(m, name), targets, options) for m in (functional, sk))
    # The documented difference: a weighted Hamming loss is a Python float too.
    plain = name == "hamming_loss" and theirs[0] != "refused"
    assert_same(ours[0], float(theirs[0]) if plain else theirs[0])
    # The documented difference: scikit-learn's "samples" average warns of any row of weight 0.
    if np.ndim(targets[0]) == 1 or 0 not in options.get("sample_weight", ()):
        assert ours[1] == theirs[1]


@pytest.mark.parametrize("name", sorted(set(OF_LABELS) - {"fbeta_score"}))
@pytest.mark.parametrize(
    "targets",
    [
        ([], []),
        ([0, 1], [0.2, 0.9]),
        ([0, 1], np.eye(2)),
        ([0, 1], ["a", "b"]),
        ([0], [0, 1]),
        ([0, np.nan], [0, 1]),
    ],
)
def test_bad_targets_are_refused_as_by_scikit_learn(name, targets):
    assert [outcome(getattr(m, name), targets, {})[0] for m in (functional, sk)] == ["refused"] * 2


@pytest.mark.parametrize("weights", [None, [1, 2, 3], [0.5, 1, 2]])
def test_count_dtypes_are_scikit_learns(weights):
    ours, theirs = (
        m.confusion_matrix([0, 1, 1], [0, 1, 0], sample_weight=weights) for m in (functional, sk)
    )
    assert ours.dtype == theirs.dtype


def test_functions_work_as_scorers():
    x, y = load_iris(return_X_y=True)
    scorer = sk.make_scorer(functional.f1_score, average="macro")
    expected = cross_val_score(GaussianNB(), x, y, scoring="f1_macro")
    assert_allclose(cross_val_score(GaussianNB(), x, y, scoring=scorer), expected)


def test_pickles_that_name_the_package_load():
    assert pickle.loads(b"cstreammetrics.functional\nf1_score\n.") is functional.f1_score


def test_samplewise_matrices_take_weights_in_a_column():
    true, pred, options = np.eye(3), np.eye(3)[::-1], {"samplewise": True}
    wanted = sk.multilabel_confusion_matrix(true, pred, sample_weight=[1, 2, 3], **options)
    found = functional.multilabel_confusion_matrix(
        true, pred, sample_weight=[[1], [2], [3]], **options
    )
    assert found.tolist() == wanted.tolist()
