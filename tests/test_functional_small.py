"""The path for small calls gives what the general one does: values, types, warnings and errors."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from streammetrics import functional
from streammetrics.functional import small
from tests.kernels.test_jit import assert_same_in_both_tiers
from tests.test_functional import OF_LABELS, OPTIONS

POOLS = [[0, 1], [1], [-1, 1, 5], [0, 127], [0, 128], [-(2**63), 2**63 - 1], [2**63 - 1]]
HOLDERS = [np.array, list, pd.Series, lambda x: np.array(x, np.int64).repeat(2)[::2]]
HOLDERS += [lambda x, to=to: np.array(x, np.int64).astype(to) for to in (bool, "i1", "u4", ">i4")]


def outcome(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **options)
        except ValueError as error:
            result = error
    return repr(result), getattr(result, "dtype", None), [str(x.message) for x in caught], result


def assert_same_as_general(function, *arguments, **options):
    found = outcome(function, *arguments, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(small, "MAX_ROWS", 0)
        expected = outcome(function, *arguments, **options)
    end = 3 if isinstance(expected[3], ValueError) else 4
    assert_equal(found[:end], expected[:end])


@settings(max_examples=150)
@given(st.data(), st.sampled_from(OF_LABELS), st.sampled_from(POOLS), st.integers(1, 6))
def test_labels(data, name, pool, n):
    def draw(choices):
        return data.draw(st.sampled_from(choices))

    true, pred = (draw(HOLDERS)([draw(pool) for _ in range(n)]) for _ in range(2))
    choices = OPTIONS | {"labels": [None, pool[:1], [7, *pool], ["a"]], "pos_label": [*pool, "a"]}
    function = getattr(functional, name)
    keys = [key for key in inspect.signature(function).parameters if key in choices]
    options = {key: draw(choices[key]) for key in keys if key == "beta" or draw([False, True])}
    assert_same_as_general(function, true, pred, **options)


@pytest.mark.parametrize(
    ("true", "pred"),
    [
        ([0, None], [0, 1]),
        ([0, "a"], [0, 1]),
        ([0, 0.5], [0, 1]),
        ([True, 2], [True, True]),
        ([1, 2**70], [1, 1]),
        (np.array([0, 1]), np.array([0])),
        (np.zeros(0, int), np.zeros(0, int)),
        (np.ma.array([0, 1], mask=[0, 1]), np.array([0, 1])),
        (np.array([0, 255], np.uint8).view(bool), np.array([0, 1])),
        (np.array([[0], [1]]), np.array([1, 1])),
    ],
)
def test_odd_labels(true, pred):
    assert_same_as_general(functional.f1_score, true, pred, average=None)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_scores(dtype):
    random = np.random.default_rng(0)
    for _ in range(40):
        true = random.choice([0, 1, 2, -1], 9, p=[0.6, 0.36, 0.02, 0.02])
        scores = random.choice([-3, -0.0, 0, 0.1, 0.7, 1e30], 9).astype(dtype)
        scores[4] = random.choice([0.5, np.nan, np.inf, -np.inf], p=[0.7, 0.1, 0.1, 0.1])
        for truth in (true, true > 0, true * 0):
            for max_fpr in (None, 0.5):
                assert_same_as_general(functional.roc_auc_score, truth, scores, max_fpr=max_fpr)
            for label in (0, 1):
                precision = functional.average_precision_score
                assert_same_as_general(precision, truth, scores, pos_label=label)


def test_usual_calls_take_the_path_in_both_tiers():
    random = np.random.default_rng(0)
    true, scores = random.integers(0, 2, 100), random.random(100, np.float32).round(1)
    assert_same_in_both_tiers(lambda: small.SmallScores.of(true, scores).roc_auc())
    for low in (-(2**63), -3, 2**63 - 9):
        labels = low + 2 * random.integers(0, 5, (2, 100))
        assert_same_in_both_tiers(lambda x=labels: small.SmallCounts.of(*x).summary)
    assert_same_in_both_tiers(lambda: small.SmallCounts.of(true * -(2**63), true * (2**63 - 1)))
