"""The folder of a history holds each row once, whatever happens to it or to the checkpoint."""

import json
import operator
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from streammetrics import Accumulator, combine, load
from streammetrics.state import Archive
from tests import stored
from tests.command import EAGER, eventually
from tests.watch.events import HOUR, START, append, halves, last, pair, traffic

LINE = "watch log --time at --by shop --history h"
ONCE = f"{LINE} --no-follow"


def one_pass(events):
    true, pred, shop = ([e[x] for e in events] for x in ("y_true", "y_pred", "shop"))
    return Accumulator(missing="wrong").update(true, pred, group=shop)


def kept(folder):
    return combine(folder).snapshot()


def spaced(seconds, n=120):
    return [
        pair(k % 2, int(k % 7 > 2), shop="ab"[k % 3 > 0], id=k, at=START + seconds * k)
        for k in range(n)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0, 10, 200], ids=["one time", "one step", "seven steps"])
@pytest.mark.parametrize("flags", ["", "--id id"])
def test_the_checkpoint_may_be_deleted_as_an_error_advises(run, tmp_path, seconds, flags):
    events = spaced(seconds)
    append(tmp_path / "log", *events[:70])
    run(f"{ONCE} {flags}")
    append(tmp_path / "log", *events[70:])
    assert "delete the checkpoint" in run(f"{ONCE} {flags} --window 2h", code=2).err
    for _ in range(2):
        (tmp_path / "h/checkpoint").unlink()
        assert run(f"{ONCE} {flags} --window 2h").err == ""
        assert kept("h") == one_pass(events)


@pytest.mark.slow
@pytest.mark.parametrize("n_rotated", [70, 65, 30])
@pytest.mark.parametrize("seconds", [10, 200])
def test_rows_that_the_logs_no_longer_hold_outlast_the_checkpoint(
    run, tmp_path, seconds, n_rotated
):
    events = spaced(seconds)
    append(tmp_path / "log", *events[:70])
    run(ONCE)
    for name in ("log", "h/checkpoint"):
        (tmp_path / name).unlink()
    for some in (events[n_rotated:80], events[80:100], events[100:]):
        append(tmp_path / "log", *some)
        run(ONCE)
    assert kept("h") == one_pass(events)


@pytest.mark.parametrize("flags", ["", "--id id", "--examples id"])
def test_the_file_of_a_step_holds_what_its_window_would_save(run, tmp_path, flags):
    append(tmp_path / "log", *spaced(40))
    run(f"{ONCE} {flags}")
    paths = [*(tmp_path / "h").rglob("*.state")]
    for path in paths:
        saved, again = (Archive.parse(x, "") for x in (path.read_bytes(), load(path).to_bytes()))
        for field in saved.state.keys() | again.state.keys():
            trees = (x._replace(state={"tree": {field: x.state[field]}}) for x in (saved, again))
            assert operator.eq(*(x.attached("tree") for x in trees))
    assert len(paths) == (4 if flags == "--id id" else 2)


def test_a_kill_among_the_files_of_a_checkpoint_loses_no_row(run, tmp_path, monkeypatch):
    append(tmp_path / "log", *(events := spaced(200)))
    n_left = iter(range(3))

    def replace_or_stop(draft, target, replace=Path.replace):
        if next(n_left, None) is None:
            shutil.copytree(tmp_path / "h", tmp_path / "killed")
            raise OSError
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_stop)
        run(ONCE, code=2)
    shutil.rmtree(tmp_path / "h")
    folder = (tmp_path / "killed").rename(tmp_path / "h")
    assert [len([*folder.glob(x)]) for x in ("*.state", ".*.tmp")] == [3, 4]
    run(ONCE)
    assert (kept("h"), [*folder.glob(".*.tmp")]) == (one_pass(events), [])


def test_a_recount_finds_late_rows_and_never_replaces_other_rows(run, tmp_path):
    append(tmp_path / "log", *(events := spaced(200)))
    run(ONCE)
    append(tmp_path / "log", late := events[0] | {"shop": "new"})
    (tmp_path / "h/checkpoint").unlink()
    run(ONCE)
    assert kept("h") == one_pass([*events, late])
    (tmp_path / "h/checkpoint").unlink()
    assert "Those steps keep their rows" in run(f"{ONCE} --pred y_true").err
    assert kept("h") == one_pass([*events, late])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_history_of_version_1_outlasts_its_checkpoint(run, tmp_path):
    shutil.copytree(stored.FIXTURES / "v1/history", tmp_path / "history")
    (tmp_path / "history/checkpoint").unlink()
    stored.write_history_inputs(tmp_path, 61)
    run(stored.HISTORY.format("history"))
    assert (kept("history").n_samples, kept("history/scores").n_samples) == (61, 43)


def test_without_times_a_lost_checkpoint_is_refused(run, tmp_path):
    append(tmp_path / "log", pair())
    run(line := "watch log --history h --no-follow")
    run(line)
    (tmp_path / "h/checkpoint").unlink()
    assert "would count again" in run(line, code=2).err
    assert kept("h").n_samples == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("--history h", "--history h"),
        ("--history h", "--history h --checkpoint other"),
        ("--checkpoint c", "--checkpoint c"),
        ("--history h --checkpoint c", "--history other --checkpoint c"),
    ],
)
def test_a_second_watcher_is_refused(cli, run, tmp_path, first, second):
    append(tmp_path / "log", *spaced(10))
    with cli.start(f"watch log --time at --interval 0.1s {first}", stdout=subprocess.PIPE) as one:
        one.stdout.readline()
        assert "Another watch is using" in run(f"watch log --time at --no-follow {second}", 2).err
        assert one.poll() is None
    assert last(run(f"watch log --time at --no-follow {first}").out)["n_events"] == 120


def test_two_checkpoints_do_not_take_turns_on_one_history(run, tmp_path):
    append(tmp_path / "log", *(events := spaced(10)))
    run(f"{ONCE} --checkpoint a")
    assert "belongs to the checkpoint" in run(f"{ONCE} --checkpoint b", code=2).err
    (tmp_path / "a").rename(tmp_path / "moved")
    run(f"{ONCE} --checkpoint moved")
    assert kept("h") == one_pass(events)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_merge_has_the_open_steps_of_a_watcher_that_was_stopped(cli, run, tmp_path, number):
    events = list(traffic(3, per_hour=6))
    for name, some in zip(("log", "truth"), halves(events, lambda _: HOUR), strict=True):
        append(tmp_path / name, *some)
    line = f"{LINE} --truth truth --id id --judge-after 2d --interval 0.1s"
    program = {"program": EAGER} if number == signal.SIGKILL else {}
    with cli.start(line, stdout=subprocess.PIPE, **program) as process:
        eventually(lambda: json.loads(process.stdout.readline()).get("n_events") == 432)
        process.send_signal(number)
        process.communicate()
    assert json.loads(run("merge h --format json").out)["n_samples"] == 432
    run(f"{line} --no-follow")
    assert kept("h") == one_pass(events)


@pytest.mark.parametrize("harm", ["deleted", "damaged"])
def test_the_watcher_outlasts_an_old_file(cli, tmp_path, harm):
    events = list(traffic(17, breaks_at=15, per_hour=15))
    append(tmp_path / "log", *events[:1000])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with cli.start(f"{LINE} --every 6h --interval 0.1s", EAGER, **pipes) as process:
        eventually(lambda: json.loads(process.stdout.readline()).get("n_events") == 1000)
        for path in (lost := sorted((tmp_path / "h").glob("*.state"))[:2]):
            path.unlink() if harm == "deleted" else path.write_bytes(path.read_bytes()[:100])
        append(tmp_path / "log", late := events[0] | {"shop": "new"}, *events[1000:])
        eventually(lambda: json.loads(process.stdout.readline()).get("n_open_incidents"))
        eventually(lambda: json.loads(process.stdout.readline()).get("n_events") == len(events) + 1)
        process.terminate()
        said = process.communicate()[1]
    assert process.returncode == 0
    assert all(path.name in said for path in lost)
    assert "The history goes on without its rows" in said
    assert len([*(tmp_path / "h").glob("*.damaged")]) == (harm == "damaged")
    lost[1].unlink(missing_ok=True)
    assert kept(tmp_path / "h") == one_pass(
        [late, *(e for e in events if e["at"] >= START + 12 * HOUR)]
    )


def test_a_damaged_newest_file_does_not_prevent_a_start(run, tmp_path):
    append(tmp_path / "log", *(events := spaced(200)))
    run(ONCE)
    max((tmp_path / "h").glob("*.state")).write_bytes(b"")
    assert "The history goes on" in run(ONCE).err
    (tmp_path / "h/checkpoint").unlink()
    run(ONCE)
    assert kept("h") == one_pass(events)


@pytest.mark.slow
def test_a_small_replay_does_not_import_numba(tmp_path):
    names = [x | {"y_pred": "ab"[x["y_pred"]], "y_true": "a"} for x in spaced(50 * HOUR, 300)]
    predictions, truths = halves(names, lambda _: HOUR)
    append(tmp_path / "log", *sorted(predictions + truths, key=lambda x: x["at"]))
    command = [sys.executable, "-X", "importtime", "-m", "streammetrics", *ONCE.split()]
    done = subprocess.run([*command, "--id", "id"], cwd=tmp_path, capture_output=True, check=True)
    assert kept(tmp_path / "h") == one_pass(names)
    assert b" numpy\n" in done.stderr
    assert b" numba\n" not in done.stderr
