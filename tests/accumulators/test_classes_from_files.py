"""Files, frames and the command get the classes of their columns from the accumulators."""

import json

import pandas as pd
import pytest

from streammetrics import Accumulator, ScoreAccumulator, evaluate, load

PETS = pd.DataFrame({"y_true": ["cat", "dog"], "p_dog": [0.1, 0.8], "p_cat": [0.9, 0.2]})


@pytest.mark.parametrize("kind", [Accumulator, ScoreAccumulator])
def test_evaluate_matches_columns_by_name(kind, tmp_path):
    PETS.to_csv(path := tmp_path / "pets.csv")
    for source in (PETS, path):
        acc = evaluate(source, y_pred=["p_dog", "p_cat"], into=kind(["cat", "dog"]))
        assert acc.metrics("accuracy") == {"accuracy": 1}


def test_the_command_matches_columns_by_name(run, tmp_path):
    PETS.to_csv(tmp_path / "pets.csv")
    run("report pets.csv --score p_dog,p_cat --labels cat,dog --save pets.state")
    assert load(tmp_path / "pets.state").metrics("accuracy") == {"accuracy": 1}


@pytest.mark.parametrize("flags", ["", "--text-labels"])
@pytest.mark.parametrize(("column", "classes"), [("p0", "1100"), ("s", "1122")])
def test_the_command_asks_for_the_positive_class(run, tmp_path, column, classes, flags):
    pd.DataFrame({"y_true": [*classes], column: [0.1, 0.2, 0.8, 0.9]}).to_csv(tmp_path / "s.csv")
    command = f"report s.csv --score {column} --format json {flags}"
    assert "Set --pos-label" in run(command, 2).err
    assert json.loads(run(f"{command} --pos-label {classes[-1]}").out)["roc_auc"] == 1


def test_the_command_gives_the_figures_of_the_positive_one_of_two_columns(run, tmp_path):
    (tmp_path / "s.csv").write_text("y_true,fraud,ok\nfraud,.6,.4\nok,.7,.3\nok,.1,.9\n")
    command = "report s.csv --score fraud,ok --pos-label fraud --format json"
    assert json.loads(run(command).out)["average_precision"] == 0.5


def test_the_command_names_ways_out_for_multilabel_logits(run, tmp_path):
    (tmp_path / "s.csv").write_text("a,b,p_b,p_a\n1,0,-2,0.3\n0,1,0.6,-1\n")
    command = "report s.csv --task multilabel --true a,b --format json"
    assert "--threshold 0." in run(f"{command} --pred p_b,p_a --threshold 0.5", 2).err
    assert json.loads(run(f"{command} --pred p_b,p_a --threshold 0").out)["exact_match"] == 1
    as_given = run(f"{command} --score p_b,p_a --logits --threshold 0.5")
    assert json.loads(as_given.out)["exact_match"] == 0.5
