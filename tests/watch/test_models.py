"""Scores beside predictions, estimates and a challenger, against the library and scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

from streammetrics import Accumulator, EstimateAccumulator, ScoreAccumulator, difference
from tests.watch.events import append, last, pair, tallies

random = np.random.default_rng(0)
SCORES = random.beta(0.5, 0.5, 3000)
TRUE, PRED = (random.random(3000) < SCORES) * 1, (SCORES >= 0.2) * 1
BETTER = (SCORES > 0.5) * 1
ROWS = [
    {"id": n, "y_true": t, "out": {"label": p, "score": s}, "new": b, "at": n}
    for n, (t, p, s, b) in enumerate(
        zip(
            *map(list, (TRUE.tolist(), PRED.tolist(), SCORES.tolist(), BETTER.tolist())),
            strict=True,
        )
    )
]
LINE = "watch log --time at --no-follow"


@pytest.mark.parametrize(
    "flags", ["--pred out.label --score out.score", "--score out.score --threshold 0.2"]
)
def test_the_deployed_threshold_is_judged(run, tmp_path, flags):
    append(tmp_path / "log", *ROWS)
    found = last(run(f"{LINE} {flags}").out)
    assert found["window"]["accuracy"] == accuracy_score(TRUE, PRED)
    area = found.get("scores", found["window"])["roc_auc"]
    assert area == pytest.approx(roc_auc_score(TRUE, SCORES))


@pytest.mark.parametrize("joined", ["", "--id id"])
def test_estimates_need_no_truth_and_follow_the_logged_decisions(run, tmp_path, joined):
    (reference := ScoreAccumulator().update(TRUE, SCORES)).save(tmp_path / "reference")
    append(tmp_path / "log", *ROWS[:100], *(x | {"y_true": None} for x in ROWS[100:]))
    line = f"{LINE} --pred out.label --score out.score --reference reference {joined}"
    found = last((printed := run(f"{line} --threshold 0.2")).out)
    expected = EstimateAccumulator(reference, 0.2).update(SCORES).metrics("accuracy")["accuracy"]
    assert (found["estimated"]["accuracy"], printed.err) == (pytest.approx(expected), "")
    assert tallies(printed.out, "events", "estimated", "malformed") == [100, 3000, 0]
    found = last((printed := run(line)).out)
    assert (found["estimated"]["accuracy"], printed.err) == (pytest.approx(expected), "")
    assert "--score" in run(f"{LINE} --reference reference", code=2).err


def test_a_reference_with_its_classes_in_another_order_is_refused(run, tmp_path):
    """Its model is right whenever it says cat, and in half of the rows when it says dog."""
    true, scores = ["cat", "dog", "cat"], [[0.9, 0.1], [0.1, 0.9], [0.1, 0.9]]
    reference = ScoreAccumulator(["cat", "dog"]).update(true, scores, count=[1000] * 3)
    reference.save(tmp_path / "reference")
    append(tmp_path / "log", {"cat": 0.9, "dog": 0.1, "at": 0})
    line = f"{LINE} --reference reference --score"
    assert last(run(f"{line} cat,dog").out)["estimated"]["accuracy"] == pytest.approx(1, abs=0.01)
    assert "in the same order" in run(f"{line} dog,cat", code=2).err


@pytest.mark.parametrize("apart", [False, True], ids=["in one event", "in its own"])
def test_a_challenger_gets_the_sequential_interval(run, tmp_path, apart):
    flags = "--pred out.label --against new"
    append(tmp_path / "log", *ROWS * (not apart))
    for x in ROWS * apart:
        flags, key = "--where model=old --against model=new", {"id": x["id"], "at": x["at"]}
        answers = {"old": x["out"]["label"], "new": x["new"], "other": 0}
        append(tmp_path / "log", *(key | {"model": m, "y_pred": y} for m, y in answers.items()))
        append(tmp_path / "log", key | {"y_true": x["y_true"]})
    found = last(run(f"{LINE} --id id --metric accuracy {flags}").out)
    old, new = (Accumulator().update(TRUE, x, cluster=np.arange(3000)) for x in (PRED, BETTER))
    (standing,) = found["challenger"]
    interval = [standing[x] for x in ("difference", "low", "high")]
    assert interval == pytest.approx(difference(old, new, "accuracy", sequential=True))
    assert (standing["verdict"], found["window"]["accuracy"]) == ("better", old.accuracy())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--pred other --against label", [0.75, 0.25]),
        ("--pred label --against other", [0.25, 0.75]),
    ],
)
def test_a_model_whose_field_is_named_like_the_truth_keeps_its_answers(
    run, tmp_path, flags, expected
):
    answers = enumerate(zip("aaab", "abbb", strict=True))
    append(tmp_path / "log", *({"id": n, "at": n, "other": x, "label": y} for n, (x, y) in answers))
    append(tmp_path / "truth", *({"id": n, "at": 9, "label": "a"} for n in range(4)))
    found = last(run(f"{LINE} --truth truth --id id --true label {flags}").out)["challenger"][0]
    assert [found["champion"], found["challenger"]] == expected


@pytest.mark.parametrize("flags", ["--against new", "--history h"])
def test_a_metric_with_no_better_way_is_refused_at_the_start(run, tmp_path, flags):
    append(tmp_path / "log", *ROWS)
    printed = run(f"{LINE} --pred out.label --metric selection-rate:1 {flags}", code=2)
    assert "No selection-rate:1 is worse than another" in printed.err


def test_a_broken_or_new_challenger_leaves_the_champion_whole(run, tmp_path):
    append(tmp_path / "log", pair(b="a"), pair(b=0.5), pair(), pair(pred="x", b="a"))
    line = "watch log --no-follow --checkpoint state --metric accuracy"
    found = last((printed := run(f"{line} --against b")).out)
    assert (found["n_events"], found["challenger"][0]["champion"]) == (4, 0.75)
    assert "Some answers of b are no good" in printed.err
    append(tmp_path / "log", pair(c="x"))
    found = last(run(f"{line} --against c").out)
    assert (found["n_events"], found["challenger"][0]["difference"]) == (5, -1)
    assert "the challenger, typo" in run("watch log --no-follow --against typo").err


@pytest.mark.parametrize(
    "bad",
    [
        {"y_true": 9},
        {"y_true": "x"},
        {"y_true": 0.5},
        {"p": 7},
        {"p": [0.1, 0.2, 0.7]},
        {"y_true": ["a", "b"]},
        {"at": "noon"},
        {"at": 1e12 * 9},
    ],
    ids=str,
)
def test_only_the_bad_lines_are_dropped_however_many_there_are(run, tmp_path, bad):
    is_bad = np.random.default_rng(1).random(300) < 0.45
    is_bad[0] = True
    good = [{"y_true": n % 2, "p": n / 300, "at": n} for n in range(300)]
    append(tmp_path / "log", *(x | bad if odd else x for x, odd in zip(good, is_bad, strict=True)))
    found = last(run(f"{LINE} --score p").out)
    true, scores = np.arange(300)[~is_bad] % 2, np.arange(300)[~is_bad]
    assert (found["n_events"], found["n_malformed"]) == (len(true), is_bad.sum())
    assert found["window"]["roc_auc"] == pytest.approx(roc_auc_score(true, scores))
