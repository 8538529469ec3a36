"""What a release stored opens and continues. The fixtures were written by those releases."""

import io
import json
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from scipy import stats
from sklearn.metrics import accuracy_score

import streammetrics
from streammetrics import Accumulator, load, state
from streammetrics.io.inference import Evidence, Topic
from tests import stored as recipes
from tests.stored import COMMANDS, FIXTURES, checkpoint_in, examples, results, write_inputs
from tests.test_state import rewritten

STATES = sorted(path for path in FIXTURES.glob("v*/*.state") if path.stem != "Checkpoint")
VERSIONS = sorted(path.name for path in FIXTURES.glob("v*"))
each_state = pytest.mark.parametrize("path", STATES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def header(data):
    return json.loads(zipfile.ZipFile(io.BytesIO(data)).read("header.json"))


def test_every_stored_kind_and_example_has_a_fixture():
    for name in streammetrics.__all__:
        getattr(streammetrics, name)  # a kind registers when it is imported
    kinds = {kind for kind in state._kinds if not kind.startswith("tests.")}
    assert [f"v{n}" for n in range(1, state.VERSION + 1)] == VERSIONS
    for version in VERSIONS:
        files = (path.read_bytes() for path in (FIXTURES / version).rglob("*.state"))
        known = examples(int(version[1:]))
        later = {x._kind for x, _ in examples().values()} - {x._kind for x, _ in known.values()}
        assert kinds - later == {header(data)["kind"] for data in files if data.startswith(b"PK")}
        assert known.keys() == {path.stem for path in STATES if path.parent.name == version}


@each_state
def test_a_state_opens_whole_and_continues(path):
    (example, step), stored = examples()[path.stem], load(path)
    assert stored == example
    step(stored)
    assert stored != example
    step(example)
    assert stored == example


@each_state
def test_a_migrated_state_is_saved_in_todays_format(path):
    data = load(path).to_bytes()
    assert header(data)["version"] == state.VERSION
    assert streammetrics.from_bytes(data) == load(path)


def without_bounds(text):
    """A pickle keeps the bounds of the release that wrote it. Each must be there, in its place."""
    text = re.sub(r'(class="band series0" d=")[^"]*', r"\1", text)
    signed = r"\\?[+-]?\d\.\d{4}"  # those of a comparison end a row, or come before its support
    text = re.sub(rf"(?m){signed} to {signed}|{signed}[ |]+{signed}(?=[ |\d]*$)", "BOUNDS", text)
    return re.sub(r"\[\d\.\d+, \d\.\d+\\?\]|\d\.\d+ to \d\.\d+", "BOUNDS", text)


def without_later_details(fresh, stored):
    """Older reports kept neither the thresholds of curves nor the accuracy of weighted groups."""
    new, old = fresh._summary, stored._summary
    curves = {
        kind: [
            curve._replace(thresholds=None) if kept.thresholds is None else curve
            for curve, kept in zip(lines, old.scores.curves[kind], strict=True)
        ]
        for kind, lines in new.scores.curves.items()
    }
    if new.rows.weighted and new.groups and old.groups.details == {}:
        new = new._replace(groups=new.groups._replace(details={}))
    return streammetrics.Report(new._replace(scores=new.scores._replace(curves=curves)))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v*/results.pickle")), ids=str)
def test_pickles_open_and_work(path):
    stored, fresh = pickle.loads(path.read_bytes()), results()
    assert all(fresh["objects"][name] == found for name, found in stored.pop("objects").items())
    for name, found in stored.items():
        if hasattr(found, "to_markdown"):
            for form in ("__str__", "to_markdown"):
                old, new = (without_bounds(getattr(x, form)()) for x in (found, fresh[name]))
                assert old == new
            assert json.loads(found.to_json()).keys() <= json.loads(fresh[name].to_json()).keys()
            assert name == "comparison" or "Classification report" in found.to_html()
        elif name == "interval" and path.parent.name == "v1":
            plain_wilson = stats.binomtest(4, 6).proportion_ci(method="wilson")
            assert (found, found.reason) == (pytest.approx((4 / 6, *plain_wilson)), "")
        else:
            assert found == fresh[name]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("version", VERSIONS)
def test_pickled_reports_are_whole_in_every_format(version):
    stored = pickle.loads((FIXTURES / version / "more_results.pickle").read_bytes())
    for name, fresh in recipes.more_results().items():
        if isinstance(fresh, streammetrics.Report):
            both = stored[name], without_later_details(fresh, stored[name])
            for form in ("__str__", "to_markdown", "to_html"):
                old, new = (without_bounds(getattr(x, form)()) for x in both)
                assert old == new, (name, form)
            assert json.loads(stored[name].to_json()).keys() == json.loads(fresh.to_json()).keys()
        else:
            assert fresh
            assert repr(stored[name]) == repr(fresh) or stored[name] == pytest.approx(fresh)


def test_pickled_results_print_what_their_release_printed():
    """Bounds included, which today's methods would compute otherwise."""
    printed = json.loads((FIXTURES / "v1/pickled_text.json").read_text())
    assert len(printed) > 5
    for key, text in printed.items():
        file, name = key.split("/")
        assert str(pickle.loads((FIXTURES / "v1" / file).read_bytes())[name]) == text, key


def test_a_pickle_opens_before_anything_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['report'])"
    shown = subprocess.check_output([sys.executable, "-c", code, FIXTURES / "v1/results.pickle"])
    assert b"macro avg" in shown


def moved(checkpoint, folder):
    """A checkpoint knows its file by place and time, which are this copy's from now on."""
    stored = checkpoint_in(Path(shutil.copy(checkpoint, folder / "run")))
    for known in stored.job.get("files", ()):
        path = (folder / known[0].rpartition("/")[2]).resolve()
        known[:] = str(path), path.stat().st_size, path.stat().st_mtime_ns
        stored.save(folder / "run")
    return stored


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", COMMANDS)
def test_a_checkpoint_resumes_to_the_result_of_one_run(cli, tmp_path, name, version):
    def result(flags):
        if COMMANDS[name].startswith("watch"):
            last = cli(f"{COMMANDS[name]} {flags}").stdout.splitlines()[-1]
            return json.loads(last) | {"time": None}
        cli(f"{COMMANDS[name]} {flags} --save total")
        return load(tmp_path / "total")

    write_inputs(tmp_path)
    before = moved(FIXTURES / f"{version}/checkpoints/{name}.state", tmp_path)
    assert before.counts is not None
    resumed = result("--checkpoint run")
    shutil.rmtree(tmp_path / "history", ignore_errors=True)
    assert resumed == result("")
    assert checkpoint_in(tmp_path / "run").counts != before.counts


@pytest.mark.parametrize("version", VERSIONS)
def test_a_history_goes_on_in_its_own_folders(run, tmp_path, version):
    shutil.copytree(FIXTURES / version / "history", history := tmp_path / "history")
    folders = sorted(path for path in history.iterdir() if path.is_dir())
    run("merge history --save before.state")
    assert load("before.state").snapshot().n_samples == 40
    events = recipes.write_history_inputs(tmp_path, 61)
    run(recipes.HISTORY.format("history"))
    run("merge history before.state --save after.state")  # the earlier total is known to be in it
    true, pred, shop = ([event[name] for event in events] for name in ("flag", "guess", "shop"))
    expected = Accumulator(missing="wrong").update(true, pred, group=shop)
    assert load("after.state").snapshot() == expected
    assert folders == sorted(path for path in history.iterdir() if path.is_dir())
    assert [streammetrics.combine(x).snapshot().n_samples for x in folders] == [43, 43]


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_checkpoint_of_tables_knows_the_rows_that_it_counted(run, tmp_path, version):
    shutil.copy(FIXTURES / version / "tables.checkpoint", tmp_path / "checkpoint")
    true, pred = recipes.TRUE * 6, recipes.PRED * 6
    true[3], pred[1] = "c", "a"  # a mended truth and a rewritten prediction, beside six new rows
    recipes.write_tables(true, pred)
    line = json.loads(run(recipes.TABLES.format("checkpoint")).out.splitlines()[-1])
    assert (line["n_events"], line["n_removed"]) == (36, 1)
    assert line["window"]["accuracy"] == pytest.approx(accuracy_score(true, pred))


def test_states_of_version_1_count_as_given_and_merge_says_so(run, tmp_path):
    for name in "ab":
        shutil.copy(FIXTURES / "v1/Accumulator.state", tmp_path / f"{name}.state")
    part = load("a.state")
    for _ in range(2):  # a total knows which files it holds
        assert "format version 1, which has no origins" in run("merge . --save all.state").err
        assert load("all.state") == part + part
    shutil.copytree(tmp_path, moved := tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert "the same state of format version 1" in run(f"merge {moved}", 2).err


def test_a_checkpoint_of_version_1_keeps_the_fault_that_it_had_found(tmp_path):
    stored = header(data := (FIXTURES / "v1/Checkpoint.state").read_bytes())
    stored["state"]["position"]["fraction"] = "line 2 has 0.5"
    position = streammetrics.from_bytes(rewritten(data, stored)).position
    assert Evidence.restored(position["clues"]).found == {
        (Topic.FRACTION, None, ""): (True, "line 2 has 0.5")
    }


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
