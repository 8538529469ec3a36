import csv
import gzip
import json
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import classification_report

from streammetrics import Accumulator, load
from tests.command import doomed

TRUE, PRED = "en en fr fr id id".split(), "en en fr fr id en".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def languages(tmp_path):
    rows = zip(TRUE, PRED, "aaabbb", [1, 1, 1, 2, 2, 2], strict=True)
    lines = (f"{t},{p},{shop},2024-05-0{day}\n" for t, p, shop, day in rows)
    (tmp_path / "a.csv").write_text("y_true,y_pred,shop,at\n" + "".join(lines))


def test_standard_output_is_scikit_learns_report_and_nothing_else(cli):
    done = cli("report a.csv")
    assert (done.stdout, done.stderr) == (classification_report(TRUE, PRED), "")


def test_standard_input_may_be_compressed(cli, tmp_path):
    with cli.start("report -", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        out, _ = process.communicate(gzip.compress((tmp_path / "a.csv").read_bytes()))
    assert out.decode() == classification_report(TRUE, PRED)


def test_json_holds_all_that_was_asked_for(cli):
    flags = "--by shop --time at --every 1d --matrix --confused 3 --confidence 0.9 --format json"
    tree = json.loads(cli(f"report a.csv {flags}").stdout)
    assert [(g["group"], g["accuracy"]) for g in tree["groups"]] == [("a", 1), ("b", 2 / 3)]
    assert [(p["start"], p["n_samples"]) for p in tree["timeline"]] == [
        ("2024-05-01", 3),
        ("2024-05-02", 3),
    ]
    assert tree["confusion_matrix"] == [[2, 0, 0], [0, 2, 0], [1, 0, 1]]
    assert tree["most_confused"] == [{"true": "id", "predicted": "en", "count": 1}]
    assert tree["accuracy_low"] < tree["accuracy"] < tree["accuracy_high"]


def test_a_failed_gate_has_its_own_exit_code(cli):
    cli("report a.csv --fail-under macro-f1=0.8 --fail-under mcc=0.5 --fail-under recall:fr=1")
    done = cli("report a.csv --fail-under accuracy=0.9 --fail-under f1:de=0.1", code=1)
    assert done.stderr.splitlines() == [
        "Failed: accuracy is 0.833333, and must be at least 0.9.",
        "Failed: f1 of 'de' has no rows, and must be at least 0.1.",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report b.csv", "b.csv: No such file"),
        ("report a.csv --pred guess", "no column 'guess'. The columns are 'y_true', 'y_pred', "),
        (
            "report holes.csv",
            "holes.csv, line 3: Column 'y_pred' has a missing value. Pass --skip-missing",
        ),
        (
            "report latin.csv",
            "latin.csv, line 2: The text is not UTF-8. Name its encoding, as in --encoding",
        ),
        ("report a.csv --by y_true,y_pred", "Name one at a time; --by may be repeated."),
        ("report lists.jsonl --by g", "several keys per row. Repeat --by"),
        ("report lists.jsonl --by g --by y_true", "g has several keys per row. Repeat --by"),
        ("report a.csv --fail-under f1=90", "is no gate"),
        ("report a.csv --save a.csv", "would overwrite a.csv"),
        ("report a.csv --save nowhere/x", "folder is missing"),
        ("merge a.csv", "a.csv is not a streammetrics state"),
    ],
)
def test_bad_input_is_one_line_with_the_way_out(cli, tmp_path, line, message):
    (tmp_path / "holes.csv").write_text("y_true,y_pred\n1,1\n1,\n")
    (tmp_path / "latin.csv").write_text("y_true,y_pred\né,e\n", "latin-1")
    (tmp_path / "lists.jsonl").write_text('{"y_true": 1, "y_pred": 1, "g": ["EU", "ios"]}')
    done = cli(line, code=2)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_states_from_two_machines_merge_but_not_twice(cli, tmp_path):
    cli("report a.csv --save east")
    Accumulator().update(["de"], ["en"]).save(tmp_path / "west")
    merged = cli("merge east west --save all").stdout
    assert merged == classification_report([*TRUE, "de"], [*PRED, "en"], zero_division=0)
    assert load(tmp_path / "all").n_samples == 7
    assert cli("merge east west ./east").stdout == merged


def test_labels_act_neither_on_a_terminal_nor_in_a_spreadsheet(cli, tmp_path):
    (tmp_path / "odd.csv").write_text("y_true,y_pred\n=1+1,\x1b[2J\n[bold]x,@a\n@a,@a\n")
    text = cli("report odd.csv --matrix --confused 5 --by y_pred").stdout
    assert "\x1b" not in text
    assert "[bold]x" in text
    rows = list(csv.DictReader(cli("report odd.csv --format csv").stdout.splitlines()))
    assert [row["name"] for row in rows[:4]] == ["\\x1b[2J", "'=1+1", "'@a", "[bold]x"]


def test_progress_shows_on_a_terminal(cli):
    assert "6 rows" in cli.on_terminal("report a.csv", "stderr")


def test_help_has_examples_and_loads_no_engine(cli):
    assert "streammetrics report predictions.csv" in cli("report --help").stdout
    assert cli("--version").stdout.startswith("streammetrics 0.")
    code = "import sys, streammetrics.cli.app; assert not {'numpy', 'pyarrow'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_scores_give_the_published_figures(cli, published):
    one = f"report {published}/yardstick_two_class.csv --score score --format json"
    assert "Set --pos-label" in cli(one, code=2).stderr
    assert (
        round(json.loads(cli(f"{one} --pos-label Class1").stdout)["average_precision"], 8)
        == 0.94655702
    )
    many = (
        f"report {published}/yardstick_hpc_cv.csv --score score_VF,score_F --score score_M,score_L"
    )
    assert round(json.loads(cli(f"{many} --format json").stdout)["roc_auc"], 8) == 0.86926363


@pytest.mark.parametrize("columns", ["p_a_b,p_c", "a_b.score,c.score"])
def test_classes_are_named_by_their_score_columns(cli, tmp_path, columns):
    (tmp_path / "s.csv").write_text(f"y_true,{columns}\na_b,0.9,0.1\nc,0.2,0.8\n")
    assert json.loads(cli(f"report s.csv --score {columns} --format json").stdout)["roc_auc"] == 1


@pytest.mark.parametrize("flags", ["--score -2,-1", "--score 2,3", "--score 2,3 --no-header"])
def test_score_columns_by_position_need_their_classes(cli, tmp_path, flags):
    header = "" if "no-header" in flags else "y,three,two\n"
    (tmp_path / "s.csv").write_text(f"{header}3,0.9,0.1\n2,0.2,0.8\n")
    command = f"report s.csv --true 1 {flags} --format json"
    assert "with --labels" in cli(command, code=2).stderr
    assert json.loads(cli(f"{command} --labels 3,2").stdout)["roc_auc"] == 1


@pytest.mark.parametrize(("a", "b"), [(0, 1), (1, 2), (-1, 1)])
def test_score_columns_named_by_numbers_are_no_positions(cli, tmp_path, a, b):
    (tmp_path / "s.csv").write_text(f"y_true,{a},{b}\n{a},0.9,0.1\n{b},0.2,0.8\n")
    assert json.loads(cli(f"report s.csv --score {a},{b} --format json").stdout)["roc_auc"] == 1


def test_compare_says_whether_the_difference_is_noise(cli, tmp_path):
    (tmp_path / "two.csv").write_text("y_true,old,new\n" + "a,a,a\nb,a,b\nc,c,c\n" * 30)
    text = cli("compare two.csv --pred old --against new").stdout
    assert "On accuracy, new is better than old by 0.3333, beyond noise" in text
    assert text.split("moved most:")[1].split("\n")[3].split()[0] == "b"
    assert "not distinguishable from noise" in cli("compare a.csv --against y_true").stdout


@pytest.mark.parametrize("gently", [False, True])
def test_a_run_stopped_at_random_moments_resumes_exactly(cli, tmp_path, gently):
    true, pred = np.random.default_rng(0).integers(0, 12, (2, 600_000))
    np.savetxt(
        tmp_path / "big.csv", np.c_[true, pred], "%d", ",", header="y_true,y_pred", comments=""
    )
    line, chance, ends = "report big.csv --checkpoint run --save total", random.Random(0), [0]
    for _ in range(4):
        program = doomed(chance.uniform(0.001, 0.03), gently)
        with cli.start(line, program, stdout=subprocess.DEVNULL) as process:
            assert process.wait() == (130 if gently else -signal.SIGPROF)
        ends.append(load(tmp_path / "run").position["end"])
        assert ends[-1] > ends[-2]
    assert ends[-1] < (tmp_path / "big.csv").stat().st_size
    cli(line)
    assert load(tmp_path / "total") == Accumulator().update(true, pred)
