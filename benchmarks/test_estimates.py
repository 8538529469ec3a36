"""The speed of estimates beside NannyML, and how often their intervals hold."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated import Tally, trials
from streammetrics import EstimateAccumulator, ScoreAccumulator, difference
from tests.accumulators.test_estimate_bounds import (
    clustered_reference,
    true_figures,
    weighted_reference,
)
from tests.traffic import shifted_scores


def test_the_speed_of_estimates(race, monkeypatch):
    """NannyML is no extra: pip takes very long to match its cloud clients with each other."""
    monkeypatch.setenv("NML_DISABLE_USAGE_LOGGING", "1")
    nannyml = pytest.importorskip("nannyml")
    random = np.random.default_rng(0)
    reference, (_, score) = shifted_scores(random, 100_000), shifted_scores(random, 2_000_000)
    blank = EstimateAccumulator(ScoreAccumulator().update(*reference))

    def frame(score):
        return pd.DataFrame({"score": score, "pred": (score >= 0.5).astype(int)})

    columns = {"y_pred_proba": "score", "y_pred": "pred", "y_true": "true"}
    peer = nannyml.CBPE(
        ["accuracy"], problem_type="classification_binary", chunk_number=1, **columns
    )
    peer.fit(frame(reference[1]).assign(true=reference[0]))
    rows = frame(score)
    race(
        "estimated accuracy, 2 M scores",
        len(score),
        lambda: blank.empty().update(score).metrics("accuracy")["accuracy"],
        {"NannyML": lambda: peer.estimate(rows).to_df()["accuracy", "value"].iloc[-1]},
        10,
        agree=lambda a, b: np.testing.assert_allclose(a, b, atol=0.002),
    )


NEW_ROWS = 5000
# The rows of the reference, the model, the shift of the inputs, and the highest coverage allowed.
CELLS = {
    "400 rows": (400, {}, {}, 0.97),
    "20,000 rows": (20_000, {}, {"scale": 0.5}, 0.97),
    "60 rows": (60, {}, {"scale": 0.5}, 1),
    "400 rows, overconfident, shifted": (400, {"temperature": 0.5}, {"shift": 1}, 1),
    "2,000 rows, 1% positives": (2000, {"shift": -3}, {}, 1),
    "400 rows, 5 classes": (400, {"n_classes": 5}, {}, 1),
    "400 rows, 5 classes, overconfident": (
        400,
        {"n_classes": 5, "temperature": 0.75},
        {"scale": 0.5},
        1,
    ),
    "20,000 rows, 5 classes, a little overconfident": (
        20_000,
        {"n_classes": 5, "temperature": 0.9},
        {"scale": 0.5},
        1,
    ),
    "400 users of 10 rows": (4000, {}, {"shift": 0.5}, 1),
    "420 rows with survey weights": (700, {}, {"shift": 0.5}, 1),
}
REFERENCES = {
    "400 users of 10 rows": clustered_reference,
    "420 rows with survey weights": weighted_reference,
}


@pytest.mark.parametrize("cell", CELLS)
def test_the_coverage_of_estimates(note, cell):
    n, model, shift, highest = CELLS[cell]
    truth = true_figures(200_000 if "n_classes" in model else 10**6, **model, **shift)
    covered, n_refused, widths = Tally(), 0, []
    for random in trials(100 if "n_classes" in model else 300, "estimates", cell):
        if cell in REFERENCES:
            reference = REFERENCES[cell](random, n)
        else:
            reference = ScoreAccumulator().update(*shifted_scores(random, n, **model))
        try:
            found = EstimateAccumulator(reference)
        except ValueError:
            n_refused += 1
            continue
        found.update(shifted_scores(random, NEW_ROWS, **model, **shift)[1])
        bounds = {name: found.interval(name) for name in truth}
        for name, value in truth.items():
            covered.cover(name, bounds[name], value)
        widths.append(bounds["accuracy"].high - bounds["accuracy"].low)
    note(
        f"estimates, {cell}: {covered}; {n_refused} refused; accuracy's width {np.mean(widths):.3f}"
    )
    assert not covered.misses(0.9 if highest == 1 else 0.93, highest)


def test_the_coverage_of_a_change_in_an_estimate(note):
    before, after, covered = true_figures(10**6), true_figures(10**6, scale=0.7), Tally()
    for random in trials(200, "changes of estimates"):
        blank = EstimateAccumulator(ScoreAccumulator().update(*shifted_scores(random, 400)))
        scores = (shifted_scores(random, NEW_ROWS, scale=x)[1] for x in (1, 0.7))
        old, new = (blank.empty().update(x) for x in scores)
        for name in ("accuracy", "roc-auc"):
            covered.cover(name, difference(old, new, name), after[name] - before[name])
    note(f"changes of estimates from one reference of 400 rows: {covered}")
    assert not covered.misses(0.9)
