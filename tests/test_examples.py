import re
import runpy
import subprocess
import sys

import pytest
from sklearn.metrics import classification_report

from tests.command import ROOT


def run(example, *arguments):
    command = [sys.executable, ROOT / "examples" / example, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_process_pool_equals_one_pass(start_method, tmp_path):
    for name, rows in {"a": "x,x\ny,x\n", "b": "", "c": "z,y\nz,z\n"}.items():
        (tmp_path / f"{name}.csv").write_text(f"y_true,y_pred\n{rows}")
    printed = run("process_pool.py", start_method, *tmp_path.iterdir())
    assert printed == classification_report([*"xyzz"], [*"xxyz"]) + "\n"


def test_the_monitor_fires_soon_after_the_input_degrades():
    _, alarm = runpy.run_path(ROOT / "examples/monitor.py")["one_day"]()
    assert alarm.alerts[0].time.hour == 12


@pytest.mark.full
def test_two_ranks_count_each_row_of_a_real_model_once(needs):
    needs(module="torch")
    assert re.search(r"accuracy +0\.9\d +797\n", run("torch_ranks.py"))


@pytest.mark.full
def test_lightning_keeps_the_checkpoint_that_its_report_describes(needs, tmp_path):
    needs(module="lightning")
    printed = run("lightning_digits.py", tmp_path)
    f1 = re.search(r"Best macro F1: (0\.9\d)", printed)[1]
    assert re.search(rf"macro avg .* {f1} +797\n", printed)


# What the notebook's text says of its results. This runs as one more cell.
TOUR_CLAIMS = """
from sklearn.metrics import confusion_matrix
assert (acc.confusion_matrix() == confusion_matrix(digits, rows["y_pred"])).all()
assert (by_ink.groupby("metric")["low"].max() < by_ink.groupby("metric")["high"].min()).all()
assert [weak.where for weak in slices.worst("accuracy")] == [{"digit": 3}]
assert {"digit": 1, "ink": "heavy"} in [weak.where for weak in baseline_slices.worst("accuracy")]
assert pair.difference("accuracy").low > 0
"""


@pytest.mark.full
def test_the_notebook_runs_and_displays_what_it_describes(needs, tmp_path, monkeypatch):
    nbclient, nbformat = needs(module="nbclient"), needs(module="nbformat")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that the kernel shows plots inline
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)

    notebook.cells.append(nbformat.v4.new_code_cell(TOUR_CLAIMS))
    client = nbclient.NotebookClient(notebook)
    client.create_kernel_manager().ip = "127.0.0.1"
    client.execute(cwd=tmp_path)

    # Text that a cell printed, such as a warning, has no `data`.
    shown = {cell.source.splitlines()[-1]: [x["data"] for x in cell.outputs] for cell in cells}
    for line in ("acc", "report", 'acc.interval("macro-f1")', "pair.report()"):
        assert "text/html" in shown[line][0]
    assert sum("image/png" in x["data"] for cell in cells for x in cell.outputs) == 2


@pytest.mark.parametrize(
    ("module", "extra"),
    [
        ("engines.dask", "dask"),
        ("engines.spark", "spark"),
        ("engines.torch", "torch"),
        ("engines.lightning", "lightning"),
        ("plot", "plot"),
        ("monitor.prometheus", "prometheus"),
    ],
)
def test_a_missing_extra_gets_its_install_command(module, extra, monkeypatch):
    for name in (
        "dask",
        "pyspark",
        "torch.distributed",
        "torchmetrics",
        "matplotlib.pyplot",
        "prometheus_client.core",
    ):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
        runpy.run_path(ROOT / "streammetrics" / f"{module.replace('.', '/')}.py")
