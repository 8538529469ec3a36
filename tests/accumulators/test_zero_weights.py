"""A row of weight 0 is counted, and changes no figure."""

import numpy as np
import pytest
from sklearn import metrics as sk

from streammetrics import (
    Accumulator,
    MultilabelAccumulator,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    SpanAccumulator,
    from_bytes,
    functional,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.random(400) * (RANDOM.random(400) < 0.8)
# The odd numbers occur only with weight 0.
TRUE, PRED, OTHER = 2 * RANDOM.integers(0, 3, (3, 400)) - (WEIGHTS == 0) * RANDOM.integers(
    0, 2, (3, 400)
)
SHOPS, USERS = RANDOM.integers(0, 2, 400), np.arange(400) // 2
OF_MATRIX = ("accuracy", "macro-f1", "mcc", "balanced-accuracy", "linear-kappa")
OF_SETS = ("macro-f1", "hamming-loss", "samples-specificity")


def test_a_row_of_weight_0_adds_no_class():
    true, pred, weights = [1, 2, 0], [1, 2, 3], [1, 1, 0]
    acc = Accumulator().update(true, pred, sample_weight=weights)
    assert (acc.f1("macro"), acc.labels, acc.n_samples) == (1, [1, 2], 3)
    assert from_bytes(acc.to_bytes()).f1("macro") == 1
    assert acc.update_one(0, 3).labels == [0, 1, 2, 3]
    assert Accumulator(range(4)).update(true, pred, sample_weight=weights).f1("macro") == 0.5
    assert functional.f1_score(true, pred, average="macro", sample_weight=weights) == sk.f1_score(
        true, pred, average="macro", sample_weight=weights
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blank", "columns", "names"),
    [
        (Accumulator(), (TRUE, PRED), OF_MATRIX),
        (Accumulator(missing="wrong"), (TRUE, np.where(OTHER > 3, np.nan, PRED)), OF_MATRIX),
        (PairedAccumulator(), (TRUE, PRED, OTHER), OF_MATRIX),
        (ScoreAccumulator(), (TRUE + 1, np.eye(6)[PRED + 1]), OF_MATRIX),
        (MultilabelAccumulator(), [np.array([{x} for x in y]) for y in (TRUE, PRED)], OF_SETS),
        (
            SpanAccumulator(),
            [np.array([[f"B-T{x}"] for x in y]) for y in (TRUE, PRED)],
            ["macro-f1"],
        ),
    ],
)
def test_figures_are_those_without_such_rows(blank, columns, names):
    def counted(rows):
        extras = {"sample_weight": WEIGHTS[rows], "group": SHOPS[rows], "cluster": USERS[rows]}
        return blank.empty().update(*(column[rows] for column in columns), **extras)

    every, kept = counted(slice(None)), counted(WEIGHTS > 0)
    assert (every.labels, every.n_samples) == (kept.labels, 400)
    assert every.metrics(*names) == pytest.approx(kept.metrics(*names))
    for by in (None, "group"):
        found, expected = (x.table(*names, by=by, confidence=0.9) for x in (every, kept))
        assert found["value"].to_pylist() == pytest.approx(expected["value"].to_pylist())
        assert found["low"].to_pylist() == pytest.approx(expected["low"].to_pylist(), abs=0.01)
    assert every.group_metrics(None)["label"].tolist() == kept.group_metrics(None)["label"].tolist()
    assert "macro" in str(every.report(confidence=0.9))


def test_the_matrix_and_slices_leave_out_such_classes():
    kept = WEIGHTS > 0
    slices = Slices(Accumulator()).update(TRUE, PRED, sample_weight=WEIGHTS, group={"shop": SHOPS})
    for options in ({}, {"normalize": "true"}):
        assert slices.total.confusion_matrix(**options) == pytest.approx(
            sk.confusion_matrix(TRUE[kept], PRED[kept], sample_weight=WEIGHTS[kept], **options)
        )
    assert slices.table("macro-f1", by="shop")["value"].to_pylist() == pytest.approx(
        [slices["shop"][shop].f1("macro") for shop in (0, 1)]
    )
