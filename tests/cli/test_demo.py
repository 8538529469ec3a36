"""`streammetrics demo`. tests/test_install.py also runs it from a wheel."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, classification_report


def test_the_figures_are_those_of_the_rows(run, tmp_path):
    rows, tour = pd.read_csv(io.StringIO(run("demo --csv").out)), run("demo").out
    assert "synthetic" in tour
    assert classification_report(rows.y_true, rows.y_pred) in tour
    batches = [rows[start : start + n] for start in (0, 1500) for n in (500, 1000, 1500)]
    assert re.findall(r"([\d,]+) rows, accuracy ([\d.]+)", tour) == [
        (f"{len(x):,}", f"{accuracy_score(x.y_true, x.y_pred):.4f}") for x in [*batches, rows, rows]
    ]
    guess = rows.y_true.value_counts(normalize=True).max()
    assert guess < (rows.baseline == rows.y_true).mean() < (rows.y_pred == rows.y_true).mean() < 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_it_compiles_no_kernel(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "streammetrics", "demo"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_next_steps_work_as_printed(cli, tmp_path):
    environment = os.environ | {"PATH": str(Path(sys.executable).parent)}
    steps = re.findall(r"(?m)^  (streammetrics .*)", cli("demo", env=environment).stdout)
    assert len(steps) == 4
    for step in steps:
        done = subprocess.run(step, shell=True, cwd=tmp_path, env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    assert not list(tmp_path.iterdir())
