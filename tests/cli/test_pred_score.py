"""--pred-score, and the refusal of its column as --score."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from streammetrics import ScoreAccumulator, evaluate, load
from tests.watch.events import last

N = 600
LINE = "report a.csv --pred-score conf"


def export(n_classes=2, names=None, sharpness=1.0):
    """A model's probabilities, and the table of its predicted labels with their confidence."""
    random = np.random.default_rng(0)
    true = random.integers(0, n_classes, N)
    odds = np.exp(sharpness * (random.normal(size=(N, n_classes)) + 1.5 * np.eye(n_classes)[true]))
    chances, names = odds / odds.sum(axis=1, keepdims=True), np.array(names or range(n_classes))
    columns = {"y_true": names[true], "y_pred": names[chances.argmax(axis=1)]}
    columns |= {"conf": chances.max(axis=1), "p": chances[:, 1], "w": random.integers(1, 4, N)}
    columns |= {"id": range(N), "shop": random.choice([*"ab"], N), "at": 1.7e9 + 500 * np.arange(N)}
    return chances, pd.DataFrame(columns)


def calibration_error(rows, weights):
    gaps = weights * ((rows.y_true == rows.y_pred) - rows.conf)
    return gaps.groupby(np.ceil(rows.conf * 10)).sum().abs().sum() / weights.sum()


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        ([0, 1], "--pos-label 1"),
        ([False, True], ""),
        ([-1, 1], "--labels=-1,1"),
        (["spam", "ham"], "--pos-label ham"),
    ],
)
def test_two_classes_give_all_that_scores_give(run, tmp_path, names, flags):
    _, rows = export(2, names)
    rows.to_csv(tmp_path / "a.csv")
    found = json.loads(run(f"{LINE} {flags} --weight w --format json --save a.state").out)
    true, weights = rows.y_true == names[1], {"sample_weight": rows.w}
    wanted = {
        "roc_auc": sk.roc_auc_score(true, rows.p, **weights),
        "average_precision": sk.average_precision_score(true, rows.p, **weights),
        "log_loss": sk.log_loss(true, rows.p, **weights),
        "brier_score": sk.brier_score_loss(true, rows.p, **weights),
        "calibration_error": calibration_error(rows, rows.w),
        "accuracy": sk.accuracy_score(rows.y_true, rows.y_pred, **weights),
    }
    assert {name: found[name] for name in wanted} == pytest.approx(wanted)
    stored = load(tmp_path / "a.state")
    assert stored.metrics(*wanted) == pytest.approx(wanted)
    recall = sk.recall_score(true, rows.p >= 0.3, **weights)
    assert stored.at_threshold(0.3).metrics(name := f"recall:{names[1]}")[name] == recall
    renamed = stored.relabel(dict(zip(names, "ba", strict=True)))
    assert renamed.roc_auc() == pytest.approx(wanted["roc_auc"])


@pytest.mark.parametrize("names", [[0, 1, 2], [*"abcd"], ["ham", "spam"], [0, 1]])
def test_other_classes_give_calibration_and_no_ranking(run, tmp_path, names):
    chances, rows = export(len(names), names)
    rows.to_csv(tmp_path / "a.csv")
    found = json.loads(run(f"{LINE} --format json --save a.state").out)
    of_matrix = ScoreAccumulator(names).update(rows.y_true, chances)
    assert found["calibration_error"] == pytest.approx(calibration_error(rows, np.ones(N)))
    assert found["calibration_error"] == pytest.approx(of_matrix.calibration_error())
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(rows.y_true, rows.y_pred))
    assert not found.keys() & {"roc_auc", "log_loss"}
    why = "--pos-label" if len(names) == 2 else "only calibration-error"
    assert why in run(f"{LINE} --fail-under roc-auc=0.1", 2).err
    with pytest.raises(ValueError, match=why):
        load(tmp_path / "a.state").roc_auc()
    assert np.isnan(load(tmp_path / "a.state").metrics()["roc-auc"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_works_with_the_other_flags_and_any_split(run, tmp_path, n_classes):
    _, rows = export(n_classes)
    rows.to_csv(tmp_path / "a.csv")
    flags = "--pred-score conf --by shop --id id --examples id"
    assert "Calibration" in run(f"report a.csv {flags} --format html --save all.state").out
    is_low = (rows.y_true < 2) & (rows.y_pred < 2) & (rows.id < 300)  # a part with fewer classes
    rows[is_low].to_parquet(tmp_path / "b.parquet")
    rows[~is_low][::-1].to_csv(tmp_path / "c.csv")
    run(f"report b.parquet {flags} --save b.state")
    run(f"report c.csv {flags} --save c.state")
    run("merge b.state c.state --save both.state")
    assert load(tmp_path / "both.state") == load(tmp_path / "all.state")
    run(f"report a.csv {flags} --baseline all.state --fail-if-worse calibration-error=0.01")
    run(f"{LINE} --fail-over calibration-error=0.001", 1)
    run(f"{LINE} --by shop --by w --time at --confidence 0.95 --format html")
    rows[["id", "y_true"]].to_csv(tmp_path / "truth.csv")
    rows.drop(columns="y_true").assign(conf=rows.conf.where(rows.id > 0)).to_csv(tmp_path / "a.csv")
    joined = json.loads(run(f"{LINE} --truth truth.csv --id id --skip-missing --format json").out)
    assert joined["calibration_error"] == pytest.approx(calibration_error(rows[1:], np.ones(N - 1)))


@pytest.mark.parametrize("flags", ["", "--labels 0,1,2"])
def test_a_shard_or_group_with_two_of_three_classes_is_not_binary(run, tmp_path, flags):
    _, rows = export(3)
    rows["shop"] = np.where((rows.y_true < 2) & (rows.y_pred < 2), "low", "high")
    rows.to_csv(tmp_path / "a.csv")
    shard = json.loads(run(f"{LINE} {flags} --where shop=low --format json").out)
    assert not shard.keys() & {"roc_auc", "log_loss", "brier_score"}
    run(f"{LINE} {flags} --by shop --save a.state")
    group, low = load(tmp_path / "a.state").groups["low"], rows[rows.shop == "low"]
    assert group.calibration_error() == pytest.approx(calibration_error(low, np.ones(len(low))))
    for name in ("roc-auc", "brier-score", "ks"):
        with pytest.raises(ValueError, match="only calibration-error"):
            group.metrics(name)


def test_two_sorts_of_calibration_are_not_compared(run, tmp_path):
    export()[1].to_csv(tmp_path / "a.csv")
    run("report a.csv --score p --pos-label 1 --id id --save old.state")
    line = f"{LINE} --pos-label 1 --id id --baseline old.state --fail-if-worse"
    run(f"{line} roc-auc=0.01")
    assert "brier-score" in run(f"{line} calibration-error=0.01", 2).err


def test_confidences_are_refused_in_rows_that_are_read_once():
    _, rows = export()
    scores = ScoreAccumulator()
    with pytest.raises(ValueError, match="confidence of the predicted label"):
        evaluate(iter([rows[:300], rows[300:]]), y_pred="conf", into=scores)
    assert not scores.n_samples
    for table, threshold in ((rows, None), (rows[rows.p >= 0.5], 0.8)):
        found = evaluate(iter([table]), y_pred="p", into=ScoreAccumulator(threshold=threshold))
        assert found.roc_auc() == pytest.approx(sk.roc_auc_score(table.y_true, table.p))


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--pred y_pred"])
def test_watch_is_blind_while_its_scores_seem_to_be_confidences(run, tmp_path, flags):
    _, rows = export()
    rows.to_json(tmp_path / "log", orient="records", lines=True)
    line = f"watch log --time at --no-follow {flags} --fail-under roc-auc=0.2"
    printed = run(f"{line} --score conf", 1)
    assert last(printed.out)["status"] == "blind"
    assert "confidence of the predicted label" in printed.err
    assert last(run(f"{line} --score p").out)["status"] == "healthy"
    rows[rows.p >= 0.5].to_json(tmp_path / "log", orient="records", lines=True)
    assert last(run(f"{line} --score p --threshold 0.8").out)["status"] == "healthy"


@pytest.mark.parametrize("sharpness", [1, 30])
def test_confidences_are_refused_as_scores_in_any_order_or_split(run, tmp_path, sharpness):
    _, rows = export(sharpness=sharpness)
    rows.loc[0, "conf"] = 0.5
    rows.to_csv(tmp_path / "a.csv")
    rows.sort_values("conf").to_parquet(tmp_path / "b.parquet")
    for label, part in rows.groupby("y_pred"):
        part.to_csv(tmp_path / f"part{label}.csv")
    for files in ("a.csv", "b.parquet --by shop --by w", "part0.csv part1.csv --time at"):
        assert "--pred y_pred --pred-score conf" in run(f"report {files} --score conf", 2).err
    rows.assign(conf=rows.p).to_csv(tmp_path / "honest.csv")
    assert "--pred-score" in run("compare honest.csv a.csv --id id --score conf", 2).err
    with pytest.raises(ValueError, match="confidence of the predicted label"):
        evaluate(rows, y_pred="conf", into=ScoreAccumulator())
    assert "--pred-score" in run("report a.csv --pred y_pred --score conf", 2).err
    assert "Pass it as --score" in run("report a.csv --pred-score p", 2).err


def test_honest_scores_are_not_refused():
    _, rows = export()
    queue = rows[rows.p >= 0.5]  # as a queue for review holds them
    strict = queue.assign(y_pred=(queue.p > 0.8).astype(int))
    for table in (
        rows,
        rows.assign(y_pred=rows.y_true),
        queue,
        strict,
        strict.assign(p=strict.p.round(1)),
        queue.drop(columns="y_pred"),
    ):
        found = evaluate(table, y_pred="p", into=ScoreAccumulator()).roc_auc()
        assert found == pytest.approx(sk.roc_auc_score(table.y_true, table.p))


def test_wrong_calls_are_refused(run, tmp_path):
    _, rows = export(3)
    rows.assign(percent=100 * rows.conf, word=rows.y_pred.map({0: "x", 1: "y", 2: "z"})).to_csv(
        tmp_path / "a.csv"
    )
    for flags, message in {
        "--pred-score percent": "from 0 to 1",
        "--pred-score conf --score p": "not both",
        "--pred-score conf --threshold 0.3": "takes no",
        "--pred-score conf --task audit": "takes no",
        "--pred-score conf --pos-label 1": "leave it out",
        "--pred-score conf --pred word": "share no label",
        "--score conf": "--pred-score",
    }.items():
        assert message in run(f"report a.csv {flags}", 2).err
