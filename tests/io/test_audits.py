"""Tables in which only some predictions have a truth."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest

from streammetrics import Accumulator, AuditAccumulator, ScoreAccumulator, evaluate, load
from streammetrics.io import blocks, checkpoint
from streammetrics.stats.strata import is_biased_sample

N = 20_000
JOINED = "report pred.csv --truth truth.csv --id id"


@pytest.fixture
def frame(tmp_path):
    """All flagged rows have a truth, and 5% of the others. `full` has every truth."""
    random = np.random.default_rng(0)
    true = random.random(N) < 0.05
    pred = random.random(N) < np.where(true, 0.52, 0.01)
    columns = {"full": true, "y_pred": pred, "llm": true ^ (random.random(N) < 0.02)}
    frame = pd.DataFrame({name: np.where(x, "fraud", "fine") for name, x in columns.items()})
    frame = frame.assign(id=range(N), p=0.1 + 0.8 * pred, area=random.choice(["EU", "US"], N))
    frame["y_true"] = frame.full.where(pred | (random.random(N) < 0.05))
    write(frame, tmp_path)
    return frame


def write(frame, folder):
    frame.to_csv(folder / "both.csv", index=False)
    frame.drop(columns=["y_true", "full"]).to_csv(folder / "pred.csv", index=False)
    frame[["id", "y_true"]].dropna().to_csv(folder / "truth.csv", index=False)


def test_files_joins_frames_and_queries_give_the_same_audit(frame, run, tmp_path):
    expected = AuditAccumulator().update(frame.y_true, frame.y_pred, frame.llm, group=frame.area)
    for line in ("report both.csv", JOINED):
        printed = run(f"{line} --task audit --judge llm --by area --save s --format json")
        assert load(tmp_path / "s") == expected
        assert not printed.err
    (fraud,) = (x for x in json.loads(printed.out)["classes"] if x["label"] == "fraud")
    recall = Accumulator().update(frame.full, frame.y_pred).metrics("recall:fraud")["recall:fraud"]
    assert fraud["recall_low"] < recall < fraud["recall_high"] < 0.7
    for source in (frame, duckdb.from_df(frame.astype({"y_true": object}))):
        assert evaluate(source, into=AuditAccumulator(), judge="llm", group="area") == expected


@pytest.mark.parametrize(
    "line",
    [
        JOINED,
        f"{JOINED} --missing wrong",
        f"{JOINED} --skip-missing",
        f"{JOINED} --skip-missing --by area --by llm",
        "report both.csv",
        "report both.csv --skip-missing",
        "report both.csv --skip-missing --score p --pos-label fraud",
        "report both.csv --skip-missing --time id --every 1h",
        "compare both.csv --skip-missing --against llm",
        "report both.csv --judge llm",
    ],
)
def test_a_biased_sample_is_refused_with_the_way_out(frame, run, line):
    printed = run(line, 2)
    assert "--task audit" in printed.err.splitlines()[-1]
    assert not printed.out


@pytest.mark.filterwarnings("ignore:Rows of")
def test_evaluate_refuses_a_biased_sample_unless_weights_correct_it(frame):
    blank, truths = Accumulator(missing="skip"), frame[["id", "y_true"]].dropna()
    scores = ScoreAccumulator(["fine", "fraud"], missing="skip")
    for options in (
        {"paths": frame, "into": blank},
        {"paths": duckdb.from_df(frame.astype({"y_true": object})), "into": blank},
        {"paths": frame[["id", "y_pred"]], "truth": truths, "id": "id", "into": blank},
        {
            "paths": frame.assign(fine=1 - frame.p, fraud=frame.p),
            "y_pred": ["fraud", "fine"],
            "into": scores,
        },
    ):
        with pytest.raises(ValueError, match=r"no fair sample.*'fraud'.*AuditAccumulator"):
            evaluate(**options)
    assert not blank.n_samples
    weighted = frame.assign(w=np.where(frame.y_pred == "fraud", 1, 20))
    assert evaluate(weighted, into=blank, sample_weight="w").n_samples == len(truths)


@pytest.mark.parametrize("gaps", ["fair", "trace"])
def test_a_fair_sample_or_a_trace_of_missing_truths_passes(frame, run, tmp_path, gaps):
    is_missing = (
        frame.id % 20 > 0 if gaps == "fair" else (frame.y_pred == "fine") & (frame.id % 30 == 0)
    )
    write(frame.assign(y_true=frame.full.mask(is_missing)), tmp_path)
    for line in ("report both.csv", JOINED):
        report = json.loads(run(f"{line} --skip-missing --format json").out)
        assert report["n_skipped"] == is_missing.sum()


@pytest.mark.parametrize("k", [2, 10, 300])
def test_fair_samples_are_seldom_called_biased_and_unfair_ones_are(k):
    random = np.random.default_rng(k)
    rows = random.multinomial(100_000, random.dirichlet(np.ones(k)))
    refused = [is_biased_sample(rows, random.binomial(rows, 0.005)) for _ in range(1000)]
    assert sum(refused) <= 3
    assert is_biased_sample(rows, random.binomial(rows, np.where(np.arange(k) % 2, 0.02, 0.04)))


def test_na_among_numbers_is_a_missing_truth(frame, run, tmp_path):
    numbers = frame[["y_true", "y_pred"]].apply(lambda x: x.map({"fine": "0", "fraud": "1"}))
    numbers.to_csv(tmp_path / "r.csv", na_rep="NA", index=False)
    assert "--task audit" in run("report r.csv --skip-missing", 2).err
    run("report r.csv --task audit --save s")
    expected = AuditAccumulator().update(numbers.y_true.astype(float), numbers.y_pred.astype(int))
    assert load(tmp_path / "s") == expected


def test_a_resumed_run_remembers_the_rows_that_it_skipped(frame, tmp_path, monkeypatch):
    frame.sort_values("y_true", na_position="first").to_csv(path := tmp_path / "sorted.csv")
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(checkpoint.Saver, "save_if_due", checkpoint.Saver.save)
    for _ in range(2):  # the second run reads no rows
        with pytest.raises(ValueError, match="no fair sample"):
            evaluate(path, into=Accumulator(missing="skip"), checkpoint=tmp_path / "progress")


def test_a_gate_judges_the_estimate_and_fails_on_an_unknown_one(frame, run, tmp_path):
    run(f"{JOINED} --task audit --fail-under recall:fraud=0.4 --save old")
    run(f"{JOINED} --task audit --fail-under recall:fraud=0.9", 1)
    run(f"{JOINED} --task audit --baseline old --fail-if-worse macro-f1=0.01")
    write(frame.assign(y_true=frame.full.where(frame.y_pred == "fraud")), tmp_path)
    run(f"{JOINED} --task audit --fail-under precision:fraud=0.5")
    for gate in ("--fail-under recall:fraud=0.4", "--baseline old --fail-if-worse macro-f1=0.01"):
        assert "No row that was predicted as 'fine'" in run(f"{JOINED} --task audit {gate}", 1).out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report both.csv --task audit --score p", "--pred"),
        ("report both.csv --task audit --missing wrong", "takes no --missing wrong"),
        ("compare both.csv --task audit --against llm", "is for `report`"),
        (
            "report pred.csv --truth both.csv --id id --task audit --by full",
            "beside the predictions",
        ),
        ("report pred.csv --truth both.csv --id id --task audit --where full=fine", "beside the"),
        ("report few.csv --truth truth.csv --id id --task audit", "with no prediction"),
    ],
)
def test_what_an_audit_cannot_do_is_refused(frame, run, tmp_path, line, message):
    frame[["id", "y_pred"]][:100].to_csv(tmp_path / "few.csv")
    assert message in run(line, 2).err


def test_extract_leaves_the_judge_alone():
    rows = {"y_true": ["a", None], "y_pred": ["It is a.", "It is b."], "llm": ["a", "a"]}
    found = evaluate(rows, into=AuditAccumulator(), judge="llm", extract=r"is (\w)")
    assert found == AuditAccumulator().update(["a", None], ["a", "b"], ["a", "a"])
