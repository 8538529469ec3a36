"""A config file does what its flags do, and a fault in it is named with its key."""

import json
import re
from pathlib import Path

import pytest
import typer

from streammetrics import combine
from streammetrics.cli.app import COMMANDS, build_app
from tests.cli.test_help import write_inputs

FILES = 'files = "predictions.csv"\n'


@pytest.fixture
def configured(run):
    write_inputs()

    def call(text, line="report", code=0):
        Path("c.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run(f"{line} --config c.toml", code)

    return call


def figures(printed):
    """Without the names of sources, which a config file makes absolute."""
    return [text.replace(f"{Path.cwd()}/", "") for text in printed]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("demo --csv", "csv = true"),
        ("report predictions.csv --true label --pred 3", FILES + 'true = "label"\npred = 3'),
        ("report run1.csv run2.csv --digits 4", 'files = ["run1.csv", "run2.csv"]\ndigits = 4'),
        ("report run*.csv --labels spam,ham", 'files = "run*.csv"\nlabels = ["spam", "ham"]'),
        (
            "report predictions.csv --score p --pos-label spam --threshold 1 --format json",
            FILES + 'score = "p"\npos_label = "spam"\nthreshold = 1\nformat = "json"',
        ),
        (
            "report predictions.csv --where user=1 --where user=2 --by region --bins age=15,20",
            FILES + 'by = ["region"]\nbins.age = [15, 20]\n[where]\nuser = [1, 2]',
        ),
        (
            "report answers.jsonl --pred out.label --truth gold.csv --id id --where out.label=ham "
            "--relabel ham=0,spam=1 --fail-under recall:0=0.5 --missing wrong",
            'files = "answers.jsonl"\npred = "out.label"\ntruth = "gold.csv"\nid = "id"\n'
            'where = {out.label = "ham"}\nrelabel = {ham = 0, spam = 1}\nmissing = "wrong"\n'
            'fail-under = {"recall:0" = 0.5}',
        ),
        ("merge states --matrix", '[merge]\nstates = "states"\nmatrix = true\niou = false'),
        (
            "compare predictions.csv --pred new --against old",
            FILES + 'pred = "new"\nagainst = "old"',
        ),
        (
            "backtest history --reference-until 2024-05-15",
            'files = "history"\nreference-until = 2024-05-15',
        ),
    ],
)
def test_keys_do_what_their_flags_do(run, configured, line, text):
    expected, found = run(line), configured(text, line.split()[0])
    assert figures(found) == figures(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_every_flag_and_argument_is_a_key(configured, name):
    command = typer.main.get_command(build_app([name])).commands[name]
    for parameter in (x for x in command.params if x.name != "config"):
        for key in (x.removeprefix("--") for x in parameter.opts + parameter.secondary_opts):
            said = configured(f"[{name}]\n{key} = [[12:00:00]]", name, code=2).err
            assert said.startswith(f"Error: {key} in c.toml: It "), said


def test_the_command_line_wins_even_over_a_list(run, configured):
    text = FILES + 'where = ["region=EU", "user=1"]\ndigits = 5\nheader = false\nby = "${UNSET}"'
    line = "report run1.csv --where region=US --digits 0 --header --by user"
    assert configured(text, line).out == run(line).out


def test_one_file_serves_several_commands_from_any_folder(run, configured, monkeypatch, tmp_path):
    text = """
        files = "events.jsonl"
        time = "at"
        by = "region"
        [watch]
        history = "kept"
        every = "1d"
        no-follow = true
        [report]
        by = []
        format = "json"
        [merge]
        states = "kept"
        save = "all.state"
    """
    assert configured(text, "watch").err == ""
    monkeypatch.chdir("parts")
    assert run("watch --config ../c.toml").err == ""
    assert run("merge --config ../c.toml").err == ""
    assert combine(tmp_path / "all.state").snapshot().n_samples == 1000
    report = json.loads(run(f"report --config {tmp_path}/c.toml").out)
    assert "timeline" in report
    assert "groups" not in report
    assert [x.name for x in Path().iterdir()] == ["0.parquet"]


@pytest.mark.parametrize("name", ["a.csv", "*.csv"])
def test_the_folder_of_the_file_is_no_pattern(run, tmp_path, name):
    for folder, label in ("v[1]", "right"), ("v1", "wrong"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text(f"y_true,y_pred\n{label},{label}\n")
    (tmp_path / "v[1]/c.toml").write_text(f'files = "{name}"')
    assert "right" in run("report --config v[1]/c.toml").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fail-undr = 1", "'fail-undr' in c.toml is no known key. The nearest is fail-under."),
        ('"--digits" = 1', "The nearest is digits."),
        ("[wacth]", "The nearest is watch."),
        ("[watch]\nhistroy = 'h'", r"'histroy' under \[watch\] in c.toml .* nearest is history."),
        ("[report]\nport = 1", "It belongs to watch."),
        ("config = 'other.toml'", "no known key"),
        ("report = 1", r"Write \[report\] above"),
        ("digits = '3'", "digits in c.toml: It takes a whole number, and not text"),
        ("digits = true", "digits in c.toml: It takes a whole number, and not true or false"),
        ("digits = 2.5", "digits in c.toml: It takes a whole number"),
        ("digits = 99", "digits in c.toml: .*17"),
        ("matrix = 'no'", "matrix in c.toml: It takes true or false"),
        ("pred = ['a', 'b']", "pred in c.toml: It takes text in quotes, and not a list"),
        ("format = 'pdf'", "format in c.toml: .*'pdf' is not one of 'text'"),
        ("confidence = 95", "confidence in c.toml: .*95"),
        ("every = 5", "every in c.toml: It takes text"),
        ("every = 'daily'", "every in c.toml: It must be a duration"),
        ("tz = 'Paris'", "tz in c.toml: 'Paris' is no time zone"),
        ("fail-under.accuracy = 90", "fail-under in c.toml: 'accuracy=90' is no gate"),
        ("where.region = []", "where in c.toml: The list of 'region' is empty"),
        ("labels = ['a,b']", "labels in c.toml: .* comma"),
        ("save = ''", "save in c.toml: The name of a file is empty"),
        ("header = true\nno-header = true", "header and no-header in c.toml set the same flag"),
        ("by = 'a'\nby = 'b'\n", "c.toml is not valid TOML: .*line 3"),
        (r'save = "C:\data"', "c.toml is not valid TOML: .* single quotes"),
        ("save = '${UNSET}/a'", "save in c.toml: The environment variable UNSET is not set"),
        ("save = '${A:-b}'", "save in c.toml: Name a variable as in"),
        ("encoding = 'x'", r"(?s)'x'.*Note: This run takes files, encoding from c.toml"),
    ],
)
def test_a_fault_is_refused_with_its_key_and_file(configured, text, message):
    assert re.search(message, configured(FILES + text, code=2).err)


def test_files_from_windows_work_or_name_the_cause(run, configured):
    text, expected = FILES + "# é\ndigits = 4\n", configured(FILES + "digits = 4").out
    assert configured(text.replace("\n", "\r\n").encode("utf-8-sig")).out == expected
    for encoding in "utf-16", "cp1252":
        assert "c.toml is not in UTF-8" in configured(text.encode(encoding), code=2).err
    assert "none.toml: No such file" in run("report --config none.toml", code=2).err
    assert "Usage" in run("report --config none.toml --help").out


def test_a_key_with_no_effect_gets_a_warning(configured):
    said = configured(FILES + "tz = 'UTC'\nport = 1\nlogits = false").err
    assert said.splitlines() == [
        "Warning: port in c.toml has no effect on report.",
        "Warning: tz in c.toml has no effect without --time.",
    ]
    assert configured(FILES + "time = 'at'", "report --tz UTC").err == ""
    assert configured(FILES + "tz = 'UTC'", "report --time at").err == ""


def test_values_come_from_the_environment_and_are_not_repeated(run, configured, monkeypatch):
    monkeypatch.setenv("NAME", "predictions")
    monkeypatch.setenv("DIGITS", "4")
    text = "files = '${NAME}.csv'\ndigits = '${DIGITS}'\nsave = '$${NAME}'\n"
    found = configured(text + "[watch]\nwebhook = '${UNSET}'")
    assert found.out == run("report predictions.csv --digits 4").out
    assert Path("${NAME}").exists()
    monkeypatch.setenv("DIGITS", "hunter2")
    said = configured(text, code=2).err
    assert said == "Error: digits in c.toml: The value of DIGITS does not suit it.\n"
