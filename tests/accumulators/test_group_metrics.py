import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from streammetrics import Accumulator, MultilabelAccumulator, PairedAccumulator, ScoreAccumulator

pytestmark = pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")
RATES = ["precision", "recall", "f1"]
LOSSES = ["log_loss", "brier_score", "calibration_error"]
N = 300
# The last groups are so small that they lack classes.
KEYS = np.minimum(np.random.default_rng(0).geometric(0.4, N), 12)


def table(acc, *args, **options):
    return pd.DataFrame(acc.group_metrics(*args, **options)).set_index("group")


@pytest.mark.parametrize("zero_division", [0, 1, np.nan])
@pytest.mark.parametrize("positive", ["ham", "spam"])
def test_the_positive_class_agrees_with_scikit_learn(positive, zero_division):
    random = np.random.default_rng(1)
    (true, pred), weights = random.choice(["ham", "spam"], (2, N), p=[0.8, 0.2]), random.random(N)
    acc = Accumulator().update(true, pred, group=KEYS, sample_weight=weights)
    found = table(acc, "binary", zero_division, pos_label=positive)
    assert list(found.index) == sorted(set(KEYS))
    for key, row in found.iterrows():
        mine = key == KEYS
        expected = sk.precision_recall_fscore_support(
            true[mine],
            pred[mine],
            labels=[positive],
            sample_weight=weights[mine],
            zero_division=zero_division,
        )
        assert_allclose(row[[*RATES, "support"]], np.ravel(expected))


@pytest.mark.parametrize(
    ("acc", "options", "message"),
    [
        (Accumulator().update([0, 1, 2], [0, 1, 2]), {}, "needs two classes"),
        (Accumulator().update(["a", "b"], ["a", "b"]), {}, "pos_label is 1"),
        (PairedAccumulator().update([0, 1], [0, 1], [0, 2]), {}, "needs two classes"),
        (ScoreAccumulator().update([0, 1], [0.1, 0.9]), {"pos_label": 2}, "pos_label is 2"),
        (MultilabelAccumulator().update(np.eye(2), np.eye(2)), {}, "average must be"),
    ],
)
def test_binary_is_refused_where_the_rates_refuse_it(acc, options, message):
    with pytest.raises(ValueError, match=message):
        acc.group_metrics("binary", **options)


def scored(shape, **options):
    random = np.random.default_rng(2)
    true, scores = {
        "vector": (random.integers(0, 2, N), random.random(N).round(2)),
        "two columns": (random.integers(0, 2, N), random.dirichlet([1, 1], N)),
        "matrix": (random.integers(0, 4, N), random.dirichlet([1] * 4, N)),
        "multilabel": (random.random((N, 3)) < 0.4, random.random((N, 3))),
    }[shape]
    acc = ScoreAccumulator(multilabel=shape == "multilabel", **options)
    return acc.update(true, scores, group=KEYS, sample_weight=random.random(N))


@pytest.mark.parametrize("max_bins", [8, 16384])
@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
@pytest.mark.parametrize("shape", ["vector", "two columns", "matrix", "multilabel"])
def test_scores_give_the_figures_of_each_group(shape, average, max_bins):
    acc = scored(shape, max_bins=max_bins)
    found = table(acc, average)
    assert list(found.index) == list(acc.groups)
    averaged = [f"{average}-{name}" for name in (*RATES, "roc_auc", "average_precision")]
    for key, part in acc.groups.items():
        expected = part.metrics("accuracy", *averaged, *LOSSES).values()
        assert_allclose(found.loc[key], [part.n_samples, *expected], atol=1e-9)


@pytest.mark.parametrize("shape", ["vector", "two columns", "matrix", "multilabel"])
def test_scores_give_the_figures_of_each_group_and_class(shape):
    acc, names = scored(shape), ["recall", "roc_auc", "average_precision"]
    found = table(acc, None)
    for key, row in found[found["label"] >= (shape == "vector")].iterrows():
        expected = acc.groups[key].metrics(*(f"{name}:{row['label']}" for name in names))
        assert_allclose(row[names].astype(float), list(expected.values()), atol=1e-9)


def test_binary_scores_are_of_the_accumulators_positive_class():
    random = np.random.default_rng(3)
    true, scores, keys = random.choice(["a", "b"], N), random.random(N), np.arange(N) % 3
    acc = ScoreAccumulator(pos_label="a", threshold=0.3).update(true, scores, group=keys)
    for key, row in table(acc, "binary").iterrows():
        y, s = true[keys == key] == "a", scores[keys == key]
        expected = sk.recall_score(y, s >= 0.3), sk.roc_auc_score(y, s), sk.log_loss(y, s)
        assert_allclose(row[["recall", "roc_auc", "log_loss"]], expected)
    assert "roc_auc" not in scored("matrix", max_bins=0).group_metrics()


@pytest.mark.parametrize("average", ["binary", "macro", "weighted", None])
def test_a_pair_gives_each_models_own_figures(average):
    random = np.random.default_rng(4)
    true, a, b = random.integers(0, 2 if average == "binary" else 5, (3, N))
    pair = PairedAccumulator().update(true, a, b + (average != "binary"), group=KEYS)
    index = ["group"] if average else ["group", "label"]
    found = pd.DataFrame(pair.group_metrics(average)).set_index(index)
    for model in "ab":
        own = pd.DataFrame(getattr(pair, model).group_metrics(average)).set_index(index)
        assert own.index.isin(found.index).all()
        for name in RATES:
            assert_allclose(found[f"{name}_{model}"], own[name].reindex(found.index, fill_value=0))


@pytest.mark.parametrize("average", ["binary", "macro", None])
@pytest.mark.parametrize("make", [Accumulator, ScoreAccumulator, PairedAccumulator])
def test_no_groups_give_empty_columns(make, average):
    assert {len(column) for column in make().group_metrics(average).values()} == {0}


def test_the_support_of_unweighted_sets_is_whole_in_each_group():
    acc = MultilabelAccumulator().update([{"a"}, {"b"}], [{"a"}, {"a"}], group=["x", "y"])
    support = acc.group_metrics(None)["support"]
    assert (support.tolist(), support.dtype.kind) == ([1, 0, 1], "i")
