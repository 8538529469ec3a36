import subprocess
import sys

import pytest
from sklearn.metrics import classification_report

from streammetrics import __version__
from tests.command import ROOT

pytestmark = pytest.mark.full


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def check_demo(program, folder):
    """The demo and its first next step work in a read-only folder, with nothing on the PATH."""
    folder.mkdir(mode=0o555)
    options = {"cwd": folder, "env": {"PATH": str(folder)}}
    tour = output(program, "demo", **options)
    step = next(line for line in tour.splitlines() if " | " in line)
    (figures,) = (line.split() for line in tour.splitlines() if "macro avg" in line)
    assert figures in map(str.split, output(step, shell=True, **options).splitlines())
    assert not list(folder.iterdir())


@pytest.mark.parametrize("python", ["python3.11", "python3.15"])  # the last that Numba supports
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_with_no_extra_works_from_outside_the_checkout(route, python, needs, tmp_path):
    source = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        needs(module="build")
        output(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob(f"streammetrics-{__version__}-*.whl")
    output(needs(program=python), "-m", "venv", tmp_path / "venv")
    output(tmp_path / "venv/bin/pip", "install", "--quiet", source)
    check_demo(tmp_path / "venv/bin/streammetrics", tmp_path / "empty")
    (tmp_path / "a.csv").write_text("y_true,y_pred\na,a\nb,a\nb,b\n")
    report = tmp_path / "venv/bin/streammetrics", "report", "a.csv"
    assert output(*report, cwd=tmp_path) == classification_report([*"abb"], [*"aab"])
    assert "Confusion matrix" in output(*report, "--format", "html", cwd=tmp_path)
    (tmp_path / "log").write_text('{"id": 1, "y_pred": "a"}\n{"id": 1, "y_true": "a"}\n')
    flags = ["log", "--id", "id", "--history", "history", "--port", "0", "--no-follow"]
    assert '"n_matched": 1' in output(report[0], "watch", *flags, cwd=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/streammetrics/py.typed"))
