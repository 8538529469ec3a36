"""A table's columns go by their order, so names that say otherwise are refused."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streammetrics import Accumulator, MultilabelAccumulator, ScoreAccumulator

pytestmark = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
CAT, DOG = [0.9, 0.2], [0.1, 0.8]


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
def test_scores_named_as_the_labels_in_another_order(table, kind):
    acc = kind(["cat", "dog"])
    with pytest.raises(ValueError, match=r"Put them in the order \['cat', 'dog'\]"):
        acc.update(["cat", "dog"], table({"dog": DOG, "cat": CAT}))
    acc.update(["cat", "dog"], table({"cat": CAT, "dog": DOG}))
    assert (acc.n_samples, acc.metrics("accuracy")) == (2, {"accuracy": 1})


def test_scores_named_as_the_default_labels_in_another_order(table):
    with pytest.raises(ValueError, match="Put them in the order"):
        Accumulator().update([0, 1], table({"1": DOG, "0": CAT}))


def test_indicators_in_two_orders(table):
    truth, acc = table({"b": [1, 0], "a": [0, 1]}), MultilabelAccumulator()
    with pytest.raises(ValueError, match=r"y_pred has the columns \['a', 'b'\]"):
        acc.update(truth, table({"a": [0, 1], "b": [1, 0]}))
    assert acc.update(truth, truth).accuracy() == 1


def test_multilabel_scores_may_have_a_column_of_integers(table):
    scores = table({"a": [0.9, 0.2], "b": [1, 0]})
    truth = table({"a": [1, 0], "b": [1, 0]})
    assert MultilabelAccumulator(threshold=0.5).update(truth, scores).accuracy() == 1
    for acc in (Accumulator(), ScoreAccumulator()):
        with pytest.raises(ValueError, match="not a score for each class"):
            acc.update([0, 1], scores)
