import subprocess
import sys

import pytest
from sklearn.metrics import classification_report

from tests.command import ROOT

pytestmark = pytest.mark.full


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_prints_a_report_from_outside_the_checkout(route, needs, tmp_path):
    source = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        needs(module="build")
        output(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    output(tmp_path / "venv/bin/pip", "install", "--quiet", source)
    (tmp_path / "a.csv").write_text("y_true,y_pred\na,a\nb,a\nb,b\n")
    report = tmp_path / "venv/bin/streammetrics", "report", "a.csv"
    assert output(*report, cwd=tmp_path) == classification_report([*"abb"], [*"aab"])
    assert "Confusion matrix" in output(*report, "--format", "html", cwd=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/streammetrics/py.typed"))
