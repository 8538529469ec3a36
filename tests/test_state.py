import hashlib
import io
import json
import os
import pickle
import resource
import zipfile

import numpy as np
import pytest

from streammetrics import Accumulator, from_bytes, load, state, zips
from tests.stored import FIXTURES, examples

SMALL = Accumulator().update([*"aab"], [*"abb"])


def test_a_state_is_a_zip_of_json_and_arrays_that_standard_tools_read():
    with zipfile.ZipFile(io.BytesIO(SMALL.to_bytes())) as archive:
        header = json.loads(archive.read("header.json"))
        table = header["state"]["tables"]["counts"]
        coords, rows = (np.load(archive.open(table[key]["$array"])) for key in ("coords", "rows"))
    assert (header["kind"], header["version"], header["state"]["labels"]) == (
        "Accumulator",
        2,
        ["a", "b"],
    )
    assert (coords.tolist(), rows.tolist()) == ([[0, 0, 0], [0, 0, 1], [0, 1, 1]], [1, 1, 1])
    assert SMALL.to_bytes() in pickle.dumps(SMALL)
    assert [origin["progress"] for origin in header["state"]["origins"]["list"]] == [3]
    with zipfile.ZipFile(io.BytesIO(Accumulator().update([*"baa"], [*"bba"]).to_bytes())) as other:
        state = json.loads(other.read("header.json"))["state"]
        assert state | {"origins": None} == header["state"] | {"origins": None}
        assert np.load(other.open(table["coords"]["$array"])).tolist() == coords.tolist()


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
        ((b'"version":2', b'"version":3'), "format version 3.*Upgrade"),
        ((b'"progress":3', b'"progress":""'), "its origin .* is malformed"),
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


def rewritten(data, header=None, array=None):
    """A state with another header, or with one array negated, and the right checksum."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            content = json.dumps(header) if header and name == "header.json" else old.read(name)
            if name == array:
                np.save(saved := io.BytesIO(), -1 - np.load(old.open(name)).astype(np.int64))
                content = saved.getvalue()
            new.writestr(name, content)
        new.comment = bytes(64)
    body = buffer.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


def dicts_in(node):
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [node] * isinstance(node, dict) + [d for child in children for d in dicts_in(child)]


@pytest.mark.parametrize("name", examples())
def test_negative_counts_and_missing_fields_are_refused_by_name(name):
    data = examples()[name][0].to_bytes()
    header = json.loads(zipfile.ZipFile(io.BytesIO(data)).read("header.json"))
    for node in dicts_in(header["state"]):
        for key in {"rows", "weights", "coords"} & node.keys():
            with pytest.raises(ValueError, match="cannot be loaded: its table"):
                from_bytes(rewritten(data, array=node[key]["$array"]))
        for key in [*node] if "tables" in node or "options" in node or "rows" in node else ():
            value = node.pop(key)
            if key not in ("weights", "examples"):  # which only some counts have
                with pytest.raises(ValueError, match=f"cannot be loaded: it lacks '{key}'"):
                    from_bytes(rewritten(data, header))
            node[key] = value


def test_a_fixture_holds_stacks_of_steps_with_weights_and_examples():
    with zipfile.ZipFile(FIXTURES / "v2/TimeWindow-stacks.state") as archive:
        panes = json.loads(archive.read("header.json"))["state"]["panes"]
    assert [[*numbers] for numbers, _ in panes] == [["$array"]] * 2
    forms = {("weights" in x["tables"]["counts"], bool(x["samples"])) for _, x in panes}
    assert forms == {(False, True), (True, False)}


def test_the_quick_writer_of_archives_agrees_with_zipfile_and_numpy(monkeypatch):
    arrays = [np.zeros((0, 3)), np.eye(3, dtype=bool).T, np.arange(9, dtype=">u2")[::2]]
    written = zips._any_entries(SMALL._bytes_with({"more": arrays}, None))
    for name, array in zip([*written][-4:-1], arrays, strict=True):
        np.save(expected := io.BytesIO(), np.ascontiguousarray(array))
        assert written[name] == expected.getvalue()
    every = [stored for stored, *_ in examples().values()]
    quick = [stored.to_bytes() for stored in every]
    monkeypatch.setattr(zips, "_plain_archive", zips._any_archive)
    assert [stored.to_bytes() for stored in every] == quick


def test_an_array_that_another_tool_wrote_by_column_is_not_scrambled():
    np.save(written := io.BytesIO(), array := np.arange(6).reshape(2, 3).T)
    assert state._read_array(written.getvalue()).tolist() == array.tolist()


def test_the_quick_reader_of_archives_agrees_with_zipfile_or_declines():
    for stored, *_ in examples().values():
        data = stored.to_bytes()
        assert zips._plain_entries(data) == zips._any_entries(data)
    data = SMALL.to_bytes()
    for at in range(len(data) - 64):  # as if the checksum had then been made to fit
        flipped = (data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :] for bit in (1, 128))
        for hurt in (*flipped, data[:at] + data[at + 1 :], data[:at] + data[-64:]):
            assert zips._plain_entries(hurt) is None


@pytest.mark.parametrize("excess", [1, 500])  # with and without the records of the archive
def test_what_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch, excess):
    acc, path = Accumulator().update([1, 0], [1, 1]), tmp_path / "counts"
    monkeypatch.setattr(state, "MAX_BYTES", len(acc.to_bytes()))
    acc.save(path)
    assert load(path) == acc
    saved = path.read_bytes()
    monkeypatch.setattr(state, "MAX_BYTES", len(saved) - excess)
    for store in (acc.to_bytes, lambda: acc.save(path)):
        with pytest.raises(ValueError, match="larger than a state can be"):
            store()
    assert path.read_bytes() == saved
