"""Each message's way out leads to the right answer, and no flag is dropped."""

import inspect
import json
import os
import re
import sqlite3
import subprocess
from dataclasses import fields

import numpy as np
import pytest
import typer.main

from streammetrics import Accumulator, evaluate
from streammetrics.cli.app import COMMANDS, build_app
from streammetrics.io.options import ColumnOptions, TextOptions

TAGS = '{"y_true": ["B-X", "O", "O"], "y_pred": ["O", "O", "B-X"]}'
# A file, the flags that a user starts with, the flags that the message names, and the accuracy.
WAYS_OUT = [
    (
        'w\tt\tp\n"\tO\tO\nOslo\tB\tO\nwins\tO\tB\n"\tO\tO\nok\tO\tO\n',
        "--true t --pred p",
        "--no-quotes",
        0.6,
    ),
    (
        'w\tt\tp\n"\tO\tO\nOslo\tB\tO\nwins\tO\tB\n"\tO\tO\nok\tO\tO\n',
        "--true t --pred p",
        "--quotes",
        1,
    ),
    ('w\ty_true\ty_pred\n"\tO\tO\nx\tB\tO\n', "", "--no-quotes", 0.5),
    ('w\tv\ty_true\ty_pred\n"\t"\tO\tO\nx\tx\tB\tO\n', "", "--no-quotes", 0.5),
    ("a,b\na,a\na,b\nb,b\nb,a\n", "--true a --pred b", "--labels a,b", 0.5),
    ("a,b\na,a\nb,b\nb,b\n", "--true 1 --pred 2", "--no-header", 0.75),
    ("y_true,y_pred\n1,1\n1,\n", "", "--skip-missing", 1),
    ("y_true,y_pred\n1.5,1.5\n2,1.5\n", "", "--text-labels", 0.5),
    ("y_true,y_pred\né,é\n".encode("cp1252"), "", "--encoding cp1252", 1),
    ("y_true,y_pred\né,é\n".encode("utf-16"), "", "--encoding 'utf-16'", 1),
    ("y_true\ty_pred\tw\n1\t1\t1.500,0\n1\t0\t500\n", "--weight w", "--decimal ','", 0.75),
    ('y_true,y_pred,w\n1,1,"3,000"\n1,0,1000\n', "--weight w", "--decimal '.'", 0.75),
    ("y_true,y_pred,at\n1,1,13/05/2024\n", "--time at", "--time-format '%d/%m/%Y'", 1),
    ("y_true,y_pred,at\n1,1,20240513\n", "--time at", "--time-format '%Y%m%d'", 1),
    ("y_true,p\n1,2.5\n1,-1\n", "--score p", "--logits", 0.5),
    ("y_true,p\nspam,0.9\nham,0.8\n", "--score p", "--pos-label spam", 0.5),
    ("y_true,a,b\ncat,0.9,0.1\ndog,0.8,0.2\n", "--score a,b", "--labels cat,dog", 0.5),
    ('{"y_true": "cat", "y_pred": [0.9, 0.1]}', "", "--labels cat,dog", 1),
    (TAGS, "", "--task multilabel", 1),
]


@pytest.mark.parametrize(("content", "flags", "advice", "accuracy"), WAYS_OUT)
def test_the_way_out_leads_to_the_right_answer(run, tmp_path, content, flags, advice, accuracy):
    (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
    message = run(f"report data {flags}", code=2).err
    assert (advice.split()[0] if re.search("label", advice) else advice) in message
    assert (
        json.loads(run(f"report data {flags} {advice} --format json").out)["accuracy"] == accuracy
    )


def test_files_of_other_formats_are_named_for_what_they_are(run, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4))
    sqlite3.connect(tmp_path / "a.db").execute("create table t (y_true, y_pred)").connection.close()
    assert "a NumPy array" in run("report a.npy", code=2).err
    assert "a SQLite database" in run("report a.db", code=2).err


def commands():
    app = build_app([command.__name__ for command in COMMANDS])
    return typer.main.get_command(app).commands


def single_flags():
    for name, command in commands().items():
        for option in command.params:
            if option.opts[0].startswith("--") and not (option.multiple or option.is_flag):
                yield name, option.opts[0]


@pytest.mark.parametrize(("command", "flag"), list(single_flags()))
def test_a_flag_that_takes_one_value_is_refused_twice(run, command, flag):
    assert f"{flag} is given 2 times" in run(f"{command} x {flag} 1 {flag}=2", code=2).err


@pytest.mark.parametrize("name", list(commands()))
def test_help_lists_each_flag_once_under_a_section(run, name):
    text = run(f"{name} -h").out
    assert f"streammetrics {name} " in text.partition("Examples:")[2]
    assert "Options:" not in text
    flags = [option.opts[0] for option in commands()[name].params if option.opts[0][0] == "-"]
    sections = re.split(r"(?m)^\w.*:$", text, maxsplit=1)[1]  # the examples are indented
    assert re.findall(r"^  (--[\w-]+)", sections, re.MULTILINE) == flags
    assert len(set(flags)) == len(flags)


def test_evaluate_takes_every_shared_option_with_the_same_default():
    keywords = inspect.signature(evaluate).parameters
    for field in (*fields(ColumnOptions), *fields(TextOptions)):
        name = {"weight": "sample_weight", "examples": "example"}.get(field.name, field.name)
        assert keywords[name].default == field.default


def test_files_may_stand_between_flags_and_values_may_start_with_a_dash(run, tmp_path):
    (tmp_path / "a.csv").write_text("1,1\n0,1\n")
    (tmp_path / "b.csv").write_text("1,1\n0,0\n")
    line = "report a.csv --no-header --true 1 b.csv --pred -1 --format=json"
    assert json.loads(run(line).out)["accuracy"] == 0.75


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "a.csv").write_text("y_true,y_pred,g\n1,1,u\n0,0,u\n1,1,v\n0,0,v\n1,0,\n1,0,\n")


@pytest.mark.parametrize(
    "flags",
    ["--logits", "--pos-label 0", "--time-format %d", "--decimal ,", "--matrix --format csv"],
)
def test_a_flag_with_no_effect_gets_a_warning(run, rows, flags):
    assert re.search(rf"Warning: {flags.split()[0]} .*no effect", run(f"report a.csv {flags}").err)


def test_grouping_never_changes_the_total(run, rows):
    for flags in ("", "--skip-missing"):
        tree = json.loads(run(f"report a.csv --by g --format json {flags}").out)
        assert tree["accuracy"] == 4 / 6
        groups = [(row["group"], row["n_samples"], row["accuracy"]) for row in tree["groups"]]
        assert groups == [("u", 2, 1), ("v", 2, 1), (None, 2, 0)]
    for flags in ("--format text", "--format markdown", "--format html", "--score y_pred"):
        assert "(no group)" in run(f"report a.csv --by g {flags}").out


def test_only_a_gate_exits_with_1(cli, run, rows, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with cli.start("report a.csv", stdout=writer, stderr=subprocess.PIPE) as process:
        assert (process.communicate()[1], process.returncode) == (b"", 141)
    os.close(writer)
    for failure, code in ((MemoryError, 2), (EOFError, 2), (ZeroDivisionError, 70)):

        def fail(*_, failure=failure):
            raise failure

        monkeypatch.setattr("streammetrics.cli.counting.count_and_save", fail)
        run("report a.csv", code)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("", 2, "The columns are '', 'label', 'answer'."),
        ("", 2, "Name the column of true labels with --true."),
        ("--true label", 2, "Name the column of predictions with --pred."),
        ("--true label --pred answer --baseline a.csv", 2, "the counts that report --save writes."),
        ("--truth label --pred answer", 2, "For a column, use --true."),
        ("--true label --pred answer --save r.html", 0, "use --format and > r.html"),
    ],
)
def test_natural_mistakes_on_a_file_of_pandas(run, tmp_path, flags, code, message):
    (tmp_path / "a.csv").write_text(",label,answer\n0,a,a\n1,b,b\n")
    assert message in run(f"report a.csv {flags}", code).err


@pytest.mark.parametrize(
    "line",
    [
        "report p.csv",
        "report p.jsonl --id id",
        "watch p.csv --time at --id id --no-follow",
        "watch p.jsonl --time at --no-follow",
    ],
)
def test_a_forgotten_table_of_truths_is_suggested(run, tmp_path, line):
    (tmp_path / "p.csv").write_text("id,at,y_pred\n1,2024-05-01,a\n")
    (tmp_path / "p.jsonl").write_text('{"id": 1, "at": "2024-05-01", "y_pred": "a"}\n')
    (tmp_path / "t.csv").write_text("id,label\n1,a\n")
    for path in tmp_path.glob("*.csv"):
        os.utime(path, (1e9, 1e9))  # watch waits for a file that has just changed
    assert "join them with --truth and --id." in run(f"{line} --true label", 2).err
    assert "--truth" not in run(f"{line} --true y_pred --pred nothing", 2).err
    assert "stored apart" not in run(f"{line} --true nothing --truth t.csv --id id", 2).err


def test_a_log_that_never_had_a_truth_names_the_flags(run, tmp_path):
    events = [{"id": x, "at": f"2024-0{x}-01", "y_pred": "a"} for x in range(1, 5)]
    line = "watch log --time at --id id --silent-after truth=1d --no-follow"
    for first, is_named in (({}, True), ({"y_true": "a"}, False)):
        rows = [events[0] | first, *events[1:]]
        (tmp_path / "log").write_text("".join(json.dumps(x) + "\n" for x in rows))
        printed = run(line).out
        assert "Predictions are not getting their truths." in printed
        assert ("check --truth, --true and --id" in printed) is is_named


@pytest.mark.parametrize("source", ["history", "history/a.state"])
def test_a_report_on_states_leads_to_merge(run, tmp_path, source):
    (tmp_path / "history").mkdir()
    Accumulator().update([0, 1], [0, 0]).save(tmp_path / "history/a.state")
    assert "To report on saved states, use merge." in run(f"report {source}", 2).err
    assert json.loads(run(f"merge {source} --format json").out)["accuracy"] == 0.5


def test_a_missing_truth_leads_to_an_audit_in_python_too(tmp_path):
    with pytest.raises(ValueError, match=r"would bias the figures: use AuditAccumulator\.$"):
        Accumulator().update([1, None], [1, 0])
    with pytest.raises(ValueError, match=r"to drop such rows\.$"):
        Accumulator().update([1, 0], [1, None])
    (tmp_path / "a.csv").write_text("y_true,y_pred\n1,1\n,0\n")
    with pytest.raises(ValueError, match="AuditAccumulator") as refusal:
        evaluate(tmp_path / "a.csv")
    assert str(refusal.value).count("AuditAccumulator") == 1


def test_the_folder_of_a_history_is_sent_to_merge(run, tmp_path):
    (tmp_path / "e.jsonl").write_text('{"at": "2024-05-01", "y_true": "a", "y_pred": "a"}\n')
    run("watch e.jsonl --time at --history quality --no-follow")
    assert "quality is a history of watch" in (error := run("report quality", 2).err)
    assert "use merge" in error
    assert json.loads(run("merge quality --format json").out)["n_samples"] == 1
