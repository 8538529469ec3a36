import hashlib
import io
import json
import os
import pickle
import resource
import shutil
import zipfile

import numpy as np
import pytest

import streammetrics
from streammetrics import Accumulator, from_bytes, load, state
from streammetrics.files.checkpoint import Checkpoint
from tests.stored import FIXTURES, examples

SMALL = Accumulator().update([*"aab"], [*"abb"])


@pytest.mark.parametrize("example", examples(), ids=lambda example: example._kind)
def test_fixtures_of_every_version_load_whole(example):
    paths = list(FIXTURES.glob(f"v*/{example._kind}.state"))
    assert len(paths) == state.VERSION
    assert all(load(path) == example for path in paths)


def test_every_stored_kind_has_a_fixture():
    kinds = {kind for kind in state._kinds if not kind.startswith("tests.")}
    assert kinds == {path.stem for path in (FIXTURES / f"v{state.VERSION}").glob("*.state")}


def test_a_stored_checkpoint_resumes(tmp_path):
    # It was saved with two rows counted; a fingerprint names a place and a time, so it is renewed.
    (path := tmp_path / "rows.csv").write_text("y_true,y_pred\n1,1\n2,1\n2,2\n")
    stored = load(FIXTURES / "v1/Checkpoint.state")
    assert isinstance(stored, Checkpoint)
    stored.job["files"] = [[str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns]]
    stored.save(tmp_path / "run")
    assert stored.counts.n_samples == 2
    assert streammetrics.evaluate(path, checkpoint=tmp_path / "run") == Accumulator().update(
        [1, 2, 2], [1, 1, 2]
    )


def test_a_stored_watch_resumes(cli, tmp_path):
    # It was saved after the first of these lines.
    events = [f'{{"y_true": "a", "y_pred": "{pred}", "at": 60}}\n' for pred in "ab"]
    (tmp_path / "log").write_text("".join(events))
    shutil.copy(FIXTURES / "v1/watch/Checkpoint.state", tmp_path / "state")
    last = json.loads(cli("watch log --time at --checkpoint state --no-follow").stdout)
    assert (last["n_events"], last["window"]["accuracy"]) == (2, 0.5)


def test_a_state_is_a_zip_of_json_and_arrays_that_standard_tools_read():
    with zipfile.ZipFile(io.BytesIO(SMALL.to_bytes())) as archive:
        header = json.loads(archive.read("header.json"))
        table = header["state"]["tables"]["counts"]
        coords, rows = (np.load(archive.open(table[key]["$array"])) for key in ("coords", "rows"))
    assert (header["kind"], header["version"], header["state"]["labels"]) == (
        "Accumulator",
        1,
        ["a", "b"],
    )
    assert (coords.tolist(), rows.tolist()) == ([[0, 0, 0], [0, 0, 1], [0, 1, 1]], [1, 1, 1])
    assert SMALL.to_bytes() in pickle.dumps(SMALL)
    assert Accumulator().update([*"baa"], [*"bba"]).to_bytes() == SMALL.to_bytes()


def test_any_cut_or_flipped_bit_is_refused_by_name(tmp_path):
    data, path = SMALL.to_bytes(), tmp_path / "hurt.state"
    for at in range(len(data)):
        for hurt in (data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]):
            path.write_bytes(hurt)
            with pytest.raises(ValueError, match=r"hurt\.state is"):
                load(path)


def resealed(change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(SMALL.to_bytes())) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(*change))
        new.comment = bytes(64)
    body = buffer.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((b'"version":1', b'"version":2'), "format version 2.*Upgrade"),
        ((b'"Accumulator"', b'"Oracle"'), "'Oracle', is unknown"),
        ((b'["a","b"]', b'["a"]'), "does not match its labels"),
        ((b"(3,), }" + b" " * 12, b"(3000000000000,), }"), "claims to be"),
    ],
)
def test_a_newer_or_absurd_state_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        from_bytes(resealed(change))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(state.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="huge is larger than a state can be"):
        load(tmp_path / "huge")


def test_an_interrupted_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    SMALL.save(tmp_path / "state")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        (SMALL + SMALL).save(tmp_path / "state")
    assert load(tmp_path / "state") == SMALL
    assert os.listdir(tmp_path) == ["state"]  # noqa: PTH208


def test_a_disk_that_fills_during_a_save_loses_nothing(cli, tmp_path):
    def fill_at_4_kb():  # a write is then cut short and the next one fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (tmp_path / "a.csv").write_text("y_true,y_pred\n" + "".join(f"{n},{n}\n" for n in range(3000)))
    cli("report a.csv")  # so that no kernel is left to be cached
    SMALL.save(tmp_path / "total")
    for flags, name in (("--save total", "total"), ("--checkpoint run", "run")):
        assert (
            f"Error: {name}: File too large"
            in cli(f"report a.csv {flags}", 2, preexec_fn=fill_at_4_kb).stderr
        )
    assert load(tmp_path / "total") == SMALL
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "run", "total"}
    cli("report a.csv --checkpoint run --save total")
    assert load(tmp_path / "total") == Accumulator().update(range(3000), range(3000))
