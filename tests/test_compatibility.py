"""What a release stored opens and continues. The fixtures were written by those releases."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest

import streammetrics
from streammetrics import Accumulator, load, state
from tests.stored import COMMANDS, FIXTURES, checkpoint_in, examples, results, write_inputs

STATES = sorted(path for path in FIXTURES.glob("v*/*.state") if path.stem != "Checkpoint")
each_state = pytest.mark.parametrize("path", STATES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def header(data):
    return json.loads(zipfile.ZipFile(io.BytesIO(data)).read("header.json"))


def test_every_stored_kind_and_example_has_a_fixture():
    for name in streammetrics.__all__:
        getattr(streammetrics, name)  # a kind registers when it is imported
    kinds = {kind for kind in state._kinds if not kind.startswith("tests.")}
    archives = (path for path in FIXTURES.rglob("*.state") if path.stem != "database")
    assert kinds == {header(path.read_bytes())["kind"] for path in archives}
    assert examples().keys() == {path.stem for path in STATES}


@each_state
def test_a_state_opens_whole_and_continues(path):
    (example, step), stored = examples()[path.stem], load(path)
    assert stored == example
    step(stored)
    assert stored != example
    step(example)
    assert stored == example


@each_state
def test_a_state_that_uses_nothing_new_keeps_its_bytes(path):
    stored, fresh = path.read_bytes(), examples()[path.stem][0].to_bytes()
    assert load(path).to_bytes() == stored
    assert header(fresh) == header(stored)
    # The last bit of a logarithm or a power depends on the processor.
    assert fresh == stored or path.stem.startswith(("Score", "Decay", "DropAlarm"))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v*/results.pickle")), ids=str)
def test_pickles_open_and_work(path):
    stored, fresh = pickle.loads(path.read_bytes()), results()
    assert all(fresh["objects"][name] == found for name, found in stored.pop("objects").items())
    for name, found in stored.items():
        if hasattr(found, "to_markdown"):
            assert (str(found), found.to_markdown()) == (
                str(fresh[name]),
                fresh[name].to_markdown(),
            )
            assert json.loads(found.to_json()).keys() <= json.loads(fresh[name].to_json()).keys()
            assert name == "comparison" or "Classification report" in found.to_html()
        else:
            assert found == fresh[name]


def moved(checkpoint, folder):
    """A checkpoint knows its file by place and time, which are this copy's from now on."""
    stored = checkpoint_in(Path(shutil.copy(checkpoint, folder / "run")))
    for known in stored.job.get("files", ()):
        path = (folder / known[0].rpartition("/")[2]).resolve()
        known[:] = str(path), path.stat().st_size, path.stat().st_mtime_ns
        stored.save(folder / "run")
    return stored


@pytest.mark.parametrize("name", COMMANDS)
def test_a_checkpoint_resumes_to_the_result_of_one_run(cli, tmp_path, name):
    def result(flags):
        if COMMANDS[name].startswith("watch"):
            last = cli(f"{COMMANDS[name]} {flags}").stdout.splitlines()[-1]
            return json.loads(last) | {"time": None}
        cli(f"{COMMANDS[name]} {flags} --save total")
        return load(tmp_path / "total")

    write_inputs(tmp_path)
    before = moved(FIXTURES / f"v1/checkpoints/{name}.state", tmp_path)
    assert before.counts is not None
    resumed = result("--checkpoint run")
    shutil.rmtree(tmp_path / "history", ignore_errors=True)
    assert resumed == result("")
    assert checkpoint_in(tmp_path / "run").counts != before.counts


def test_a_checkpoint_of_evaluate_resumes(tmp_path):
    (path := tmp_path / "rows.csv").write_text("y_true,y_pred\n1,1\n2,1\n2,2\n")
    assert moved(FIXTURES / "v1/Checkpoint.state", tmp_path).counts.n_samples == 2
    counts = streammetrics.evaluate(path, checkpoint=tmp_path / "run")
    assert counts == Accumulator().update([1, 2, 2], [1, 1, 2])


def test_a_watch_resumes_after_the_line_that_it_counted(cli, tmp_path):
    events = [f'{{"y_true": "a", "y_pred": "{pred}", "at": 60}}\n' for pred in "ab"]
    (tmp_path / "log").write_text("".join(events))
    shutil.copy(FIXTURES / "v1/watch/Checkpoint.state", tmp_path / "state")
    last = json.loads(cli("watch log --time at --checkpoint state --no-follow").stdout)
    assert (last["n_events"], last["window"]["accuracy"]) == (2, 0.5)
