"""Explanations and examples where each model has its own file."""

import json

import pytest

from tests.cli.test_explanations import ROWS, first_cause, tree

FILES = "compare old.csv new.csv --id id"


@pytest.fixture(autouse=True)
def files(run, needs):
    needs(module="duckdb")
    for seed, model in enumerate(("old", "new")):
        rows = ROWS[["id", "y_true", "region"]].assign(y_pred=ROWS[model], p=ROWS[f"p_{model}"])
        rows = rows.assign(is_refund=ROWS.is_refund, answer=f"{model} " + ROWS.id.astype(str))
        rows.sample(frac=1, random_state=seed).to_csv(f"{model}.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize(("gate", "code"), [("", 0), ("--fail-if-worse macro-f1=0.01", 1)])
def test_files_are_explained_as_columns_are(run, gate, code):
    ROWS.to_csv("t.csv", index=False)
    flags = f"--by region --examples id {gate}"
    expected = tree(run, f"compare t.csv --pred old --against new {flags}", code)["explanation"]
    why = tree(run, f"{FILES} {flags}", code)["comparisons"][0]["explanation"]
    assert (first_cause(why), why["paired"]) == ([{"group": "EU"}, "refund", "billing"], True)
    assert why["causes"][0]["examples"] == expected["causes"][0]["examples"]
    assert why["text"] == expected["text"]
    for form in ("text", "markdown", "html"):
        assert "is more often taken for" in run(f"{FILES} {flags} --format {form}", code).out


@pytest.mark.parametrize("flags", ["", "--true is_refund --score p", "--truth truth.csv"])
def test_examples_that_differ_between_the_files_are_the_new_models(run, flags):
    ROWS[["id", "y_true"]].to_csv("truth.csv", index=False)
    (found,) = tree(run, f"{FILES} --examples answer {flags}", 0)["comparisons"]
    texts = [text for mistake in found["mistakes"] for text in mistake["examples"]]
    assert {text.split()[0] for text in texts} == {"new"}
    ids = [int(text.split()[1]) for text in found["explanation"]["causes"][0]["examples"]]
    assert set(ROWS.y_true[ids]) == {"refund"}


@pytest.mark.parametrize(("column", "side"), [("y_pred", "predicted"), ("y_true", "true")])
def test_the_examples_may_be_a_column_of_labels(run, column, side):
    printed = run(f"{FILES} --examples {column} --format json").out
    (mistake,) = json.loads(printed)["comparisons"][0]["mistakes"]
    assert mistake["examples"] == [mistake[side]]


def test_a_row_that_the_new_model_lacks_has_the_baselines_example(run):
    ROWS.assign(y_pred=ROWS.old, answer="new")[1:].to_csv("new.csv", index=False)
    (found,) = tree(run, f"{FILES} --examples answer --missing wrong", 0)["comparisons"]
    assert [(x["predicted"], x["examples"]) for x in found["mistakes"]] == [(None, ["old 0"])]
