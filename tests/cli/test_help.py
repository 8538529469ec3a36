"""The help of every command explains each flag, and its examples run."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from streammetrics import Accumulator, TimeWindow
from streammetrics.cli.app import COMMANDS, build_app
from streammetrics.cli.flags import help_sections
from tests.command import PROGRAM

NAMES = [command.__name__ for command in COMMANDS]


@pytest.mark.parametrize("name", NAMES)
def test_each_flag_is_in_a_section_and_explained_in_sentences(name):
    command = typer.main.get_command(build_app([name])).commands[name]
    for parameter in command.params:
        sentences = (parameter.help or "").partition("  [default: ")[0]
        assert re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", sentences), parameter.opts
    assert len(help_sections(typer.Context(command))["Help"]) == 1  # which is --help itself


def write_inputs():
    """Write the files that the examples name, in the current folder."""
    random, n = np.random.default_rng(0), 1000
    is_spam = random.random(n) < 0.4
    p = np.clip(0.25 + 0.5 * is_spam + random.normal(0, 0.15, n), 0.01, 0.99)
    true, pred = (np.where(x, "spam", "ham") for x in (is_spam, p > 0.5))
    times = pd.date_range("2024-04-25", periods=n, freq="40min", tz="UTC")
    rows = pd.DataFrame({"id": range(n), "y_true": true, "y_pred": pred, "p": p, "q": p**1.1})
    rows = rows.assign(old=pred, new=pred, label=true, guess=pred, user=rows.id // 10)
    rows = rows.assign(
        at=times.astype(str), age=rows.id % 70, region=random.choice(["EU", "US"], n)
    )
    for name in "predictions", "run1", "run2", "run3":
        rows.to_csv(f"{name}.csv", index=False)
    rows.to_json("events.jsonl", orient="records", lines=True)
    rows[["id", "y_true"]].to_csv("gold.csv", index=False)
    rows[["id", "y_true"]][::5].to_csv("few.csv", index=False)
    rows[["id", "y_true"]].to_json("labels.jsonl", orient="records", lines=True)
    answers = (json.dumps({"id": id, "out": {"label": x}}) + "\n" for id, x in enumerate(pred))
    Path("answers.jsonl").write_text("".join(answers))
    Path("tagged.conll").write_text("Ada B-PER B-PER\nwrote O O\n\n")
    with closing(sqlite3.connect("shop.sqlite")) as database:
        rows.to_sql("predictions", database)
    for folder in "parts", "states", "history":
        Path(folder).mkdir()
    rows.to_parquet("parts/0.parquet")
    Accumulator().update(true, pred).save("states/0.state")
    TimeWindow(Accumulator(), None, "1h").update(true, pred, time=times).save("history/0.state")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", *NAMES])
def test_help_starts_with_examples_that_run(name, run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    _usage, _summary, examples, *_ = run(f"{name} --help").out.split("\n\n")
    title, *lines = (line.strip() for line in examples.splitlines())
    commands = [line for line in lines if not line.startswith("#")]
    assert title == "Examples:"
    assert any(line.startswith(f"streammetrics {name}") for line in commands)
    write_inputs()
    for line in commands:
        if name == "watch":  # which would otherwise never end, and needs a port that is free
            line = re.sub(r"--port \d+", "--port 0", line)
            line = line.removesuffix(" --no-follow") + " --no-follow"
        if "|" in line:
            printed = subprocess.check_output(line.replace("streammetrics", PROGRAM), shell=True)
        else:
            printed, said = run(line.removeprefix("streammetrics ").partition(" > ")[0])
            assert not re.search("no effect|Skipped", said), line
        assert printed
