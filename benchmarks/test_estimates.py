"""The speed of estimates beside NannyML."""

import numpy as np
import pandas as pd
import pytest

from streammetrics import EstimateAccumulator, ScoreAccumulator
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
