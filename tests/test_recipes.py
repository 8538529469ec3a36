"""The code of docs/recipes.md runs against the real libraries, and what it logged is read back."""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from streammetrics import load
from tests.manual import RECIPES, blocks_of, run_examples

pytestmark = pytest.mark.full

# The reader's own model, which is wrong in as many of 1,000 rows as the environment says.
PREDICT = """
import os, sys
n_wrong = int(os.environ.get("N_WRONG", 50))
with open(sys.argv[1], "w") as file:
    print("id,y_true,y_pred", file=file)
    for row in range(1000):
        print(row, row % 2, (row + (row < n_wrong)) % 2, sep=",", file=file)
"""
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "MPLBACKEND": "agg",
    "JAX_PLATFORMS": "cpu",
    "DO_NOT_TRACK": "true",
    "PIP_NO_INDEX": "true",
}


def run_page(folder):
    """Run the page, and ask each library what it now holds."""
    os.chdir(folder)
    os.environ.update(ENVIRONMENT)
    page = SimpleNamespace(**run_examples(RECIPES, {}))
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    client, run = page.mlflow.MlflowClient(), page.mlflow.last_active_run()
    events = EventAccumulator("runs/digits", size_guidance={"images": 0}).Reload()
    histories = {x: client.get_metric_history(run.info.run_id, x) for x in run.data.metrics}
    scalars = {name: events.Scalars(name) for name in events.Tags()["scalars"]}
    return SimpleNamespace(
        folder=folder,
        epochs=list(page.train()),
        mlflow={name: {x.step: x.value for x in found} for name, found in histories.items()},
        artifacts=Path(client.download_artifacts(run.info.run_id, "", folder)),
        tensorboard={name: {x.step: x.value for x in found} for name, found in scalars.items()},
        images={x.step: x.encoded_image_string for x in events.Images("val/confusion")},
        logits=np.asarray(page.predict(page.weights, page.x_val), float),
        scores=page.scores,
    )


@pytest.fixture(scope="module")
def ran(needs, tmp_path_factory):
    for module in ("jax", "mlflow", "tensorboard", "torch"):
        if not importlib.util.find_spec(module):  # `needs` would import one that is there
            needs(module=module)
    (folder := tmp_path_factory.mktemp("recipes")).joinpath("predict.py").write_text(PREDICT)
    # In a process of its own, because JAX's threads would make the forks of other tests unsafe.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run_page, folder).result()


@pytest.mark.parametrize("logger", ["mlflow", "tensorboard"])
def test_a_logger_holds_the_metrics_of_each_epoch(logger, ran):
    oracles = {
        "val/accuracy": metrics.accuracy_score,
        "val/macro-f1": lambda *rows: metrics.f1_score(*rows, average="macro"),
        "val/recall:8": lambda *rows: metrics.recall_score(*rows, average=None)[8],
    }
    assert getattr(ran, logger) == {
        name: pytest.approx({epoch: oracle(*rows) for epoch, rows in enumerate(ran.epochs)})
        for name, oracle in oracles.items()
    }


def test_mlflow_keeps_the_last_counts_and_their_page(ran):
    acc = load(ran.artifacts / "val.state")
    assert (acc.confusion_matrix() == metrics.confusion_matrix(*ran.epochs[-1])).all()
    assert (ran.artifacts / "report.html").read_text("utf-8") == acc.report().to_html()


def test_tensorboard_holds_another_picture_for_each_epoch(ran):
    assert list(ran.images) == [0, 1, 2]
    assert len({image for image in ran.images.values() if image.startswith(b"\x89PNG")}) == 3


def test_the_jax_loop_counts_each_row_once(ran):
    true = ran.epochs[0][0]
    assert (ran.logits.argmax(axis=1) == true).mean() > 0.85
    assert (ran.scores.n_samples, *ran.scores.metrics("accuracy", "log-loss").values()) == (
        len(true),
        pytest.approx(metrics.accuracy_score(true, ran.logits.argmax(axis=1))),
        pytest.approx(metrics.log_loss(true, softmax(ran.logits, axis=1)), rel=1e-5),
    )


@pytest.mark.parametrize(("n_wrong", "code", "verdict"), [(45, 0, "passed"), (150, 1, "failed")])
def test_the_ci_job_gates_and_keeps_the_page(n_wrong, code, verdict, ran, needs, tmp_path):
    (workflow,) = (block.code for block in blocks_of(RECIPES) if block.language == "yaml")
    *steps, upload = needs(module="yaml").safe_load(workflow)["jobs"]["gate"]["steps"]
    for name in ("predict.py", "released.state"):  # what a checkout would bring
        (tmp_path / name).write_bytes((ran.folder / name).read_bytes())
    (tmp_path / "requirements.txt").write_text("streammetrics")
    options = {"cwd": tmp_path, "env": os.environ | ENVIRONMENT | {"N_WRONG": str(n_wrong)}}
    results = [  # `bash -e` is GitHub's default shell
        subprocess.run(["bash", "-ec", step["run"]], capture_output=True, text=True, **options)
        for step in steps
        if "run" in step
    ]
    assert [result.returncode for result in results] == [0, 0, code], results
    assert ("macro-f1" in results[-1].stderr) == bool(code)
    assert upload["if"] == "${{ !cancelled() }}"  # by default, a failed step ends the job
    page = (tmp_path / upload["with"]["path"]).read_text("utf-8")
    assert f"gate {verdict}" in page.lower()
    assert page.rstrip().endswith("</html>")
