"""An estimate beside logged decisions is of those decisions, as the truth later shows."""

import numpy as np
import pytest
from sklearn import metrics as sk

from streammetrics import ScoreAccumulator
from tests.traffic import shifted_scores
from tests.watch.events import append, last

LINE = "watch log --time at --no-follow --pred pred --reference reference"
N = 6000


def estimated(run, tmp_path, flags, **columns):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    append(tmp_path / "log", *(dict(zip(columns, row, strict=True)) | {"at": 0} for row in rows))
    printed = run(f"{LINE} {flags}")
    assert not printed.err
    return last(printed.out)["estimated"]


def assert_near(found, true, pred, labels):
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(true, pred), abs=0.015)
    expected = sk.f1_score(true, pred, labels=labels, average="macro")
    assert found["macro_f1"] == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("flags", ["", "--threshold 0.5", "--by shop", "--by shop --by till"])
def test_decisions_at_a_threshold_of_0_9(run, tmp_path, flags):
    random = np.random.default_rng(0)
    ScoreAccumulator().update(*shifted_scores(random, 100_000)).save(tmp_path / "reference")
    true, score = shifted_scores(random, N)
    pred, keys = (score >= 0.9) * 1, random.integers(0, 3, (2, N))
    found = estimated(
        run, tmp_path, f"--score s {flags}", s=score, pred=pred, shop=keys[0], till=keys[1]
    )
    assert sk.accuracy_score(true, score > 0.5) - sk.accuracy_score(true, pred) > 0.1
    assert_near(found, true, pred, [0, 1])


def test_a_positive_class_other_than_that_of_the_reference_is_refused(run, tmp_path):
    ScoreAccumulator(pos_label=0).update([0, 1], [0.9, 0.2]).save(tmp_path / "reference")
    append(tmp_path / "log", {"at": 0, "pred": 1, "s": 0.9})
    assert "same --pos-label" in run(f"{LINE} --score s --pos-label 1", code=2).err
    assert last(run(f"{LINE} --score s --pos-label 0").out)["n_estimated"] == 1


@pytest.mark.parametrize("missing", ["wrong", "skip"])
def test_a_missing_decision_counts_as_it_is_measured(run, tmp_path, missing):
    random, names = np.random.default_rng(0), np.array(["ham", "eggs"], object)
    true, score = shifted_scores(random, 100_000)
    ScoreAccumulator(pos_label="eggs").update(names[true], score).save(tmp_path / "reference")
    true, score = shifted_scores(random, N)
    pred = np.where(is_lost := random.random(N) < 0.3, None, names[(score > 0.7) * 1])
    found = estimated(run, tmp_path, f"--score s --missing {missing}", s=score, pred=pred)
    kept = ~is_lost if missing == "skip" else slice(None)
    assert_near(found, names[true][kept], np.where(is_lost, "", pred)[kept], names)


@pytest.mark.parametrize("labels", [["a", "b", "c"], None])
def test_decisions_among_three_classes_that_are_not_the_likeliest(run, tmp_path, labels):
    random, names = np.random.default_rng(0), np.array(["a", "b", "c"], object)
    true, score = shifted_scores(random, 100_000, 3)
    ScoreAccumulator(labels).update(names[true] if labels else true, score).save(
        tmp_path / "reference"
    )
    true, score = shifted_scores(random, N, 3)
    pred = np.where(score[:, 2] > 0.1, "c", names[score.argmax(axis=1)])
    pred = np.where(random.random(N) < 0.1, "unsure", pred)
    found = estimated(
        run, tmp_path, "--score a,b,c", pred=pred, **dict(zip(names, score.T, strict=True))
    )
    assert_near(found, names[true], pred, names)
