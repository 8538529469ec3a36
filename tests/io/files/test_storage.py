"""Files behind URLs: on a web server, and on a real S3 server."""

import collections
import contextlib
import errno
import gzip
import os
import socket
import stat
import subprocess
import sys
import threading
import traceback

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics import Accumulator, evaluate, load, remote
from streammetrics.io import blocks, checkpoint
from streammetrics.io.discovery import find_sources
from streammetrics.io.files import FileRun
from streammetrics.io.formats import columnar
from streammetrics.remote import redacted
from tests.io.files.test_evaluate import WRITERS

TRUE, PRED, DAY = np.random.default_rng(0).integers(0, 3, (3, 400))
TABLE = pa.table({"y_true": TRUE, "y_pred": PRED, "day": DAY})
ALL, BY_DAY = Accumulator().update(TRUE, PRED), Accumulator().update(TRUE, PRED, group=DAY)
LONG = b"y_true,y_pred,note\n" + b"1,1,%s\n1,0,\n" % (b"x" * 1000) * 1500


@pytest.fixture
def contents(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "PIECE_VALUES", 400)
    for suffix, write in WRITERS.items():
        write(TABLE, tmp_path / f"a.{suffix}")
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    files["a.jsonl.zst"] = pa.compress(files["a.jsonl"], "zstd", asbytes=True)
    return files | {"a.csv.gz": gzip.compress(files["a.csv"])}


@pytest.fixture
def saving_often(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(checkpoint.Saver, "save_if_due", checkpoint.Saver.save)


def told(failure):
    """All that a traceback shows, apart from lines of source."""
    lines = traceback.format_exception(failure.value)
    return "".join(line for line in lines if not line.startswith("  File"))


def test_every_format_is_read_from_a_web_server(web, contents, four_threads):
    for name, data in contents.items():
        web.files[f"/{name}"] = data
        assert evaluate(f"http://{web.host}/{name}?signature=a%2Fb") == ALL
    web.files["/twice.parquet"] = contents["a.parquet"] * 2
    with pytest.raises(ValueError, match="several files"):
        evaluate(f"http://{web.host}/twice.parquet")
    with pytest.raises(ValueError, match="given twice"):
        evaluate([f"http://{web.host}/a.csv?signature={n}" for n in (1, 2)])


def test_a_busy_web_server_is_asked_again(web, contents, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_SECONDS", (0, 0))
    asked, n_refusals = collections.Counter(), 2

    class Busy(web.RequestHandlerClass):
        def do_GET(self):
            asked[request := (self.command, self.path, self.headers["Range"])] += 1
            return self.send_error(503) if asked[request] <= n_refusals else super().do_GET()

        do_HEAD = do_GET

    web.RequestHandlerClass = Busy
    web.files = {f"/{name}": data for name, data in contents.items()}
    web.files["/a.state"] = ALL.to_bytes()
    for name, read in (("a.csv", evaluate), ("a.parquet", evaluate), ("a.state", load)):
        assert read(f"http://{web.host}/{name}") == ALL
    n_refusals = 1000
    with pytest.raises(OSError, match=r"a\.csv: 503"):
        evaluate(f"http://{web.host}/a.csv")


def test_a_state_is_saved_on_a_share_that_has_no_modes_and_syncs_no_folder(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    (path := tmp_path / "a.state").write_bytes(BY_DAY.to_bytes())
    fsync = os.fsync
    monkeypatch.setattr(os, "chmod", unsupported)
    monkeypatch.setattr(
        os, "fsync", lambda fd: (unsupported if stat.S_ISDIR(os.fstat(fd).st_mode) else fsync)(fd)
    )
    ALL.save(path)
    assert load(path) == ALL
    assert list(tmp_path.iterdir()) == [path]


def test_text_needs_neither_ranges_nor_a_size(web, contents, tmp_path):
    web.files, web.ranges = {"/a.csv": LONG, "/a.parquet": contents["a.parquet"]}, False
    assert evaluate(f"http://{web.host}/a.csv").n_samples == 3000
    with pytest.raises(ValueError, match=r"a\.parquet: .*range requests"):
        evaluate(f"http://{web.host}/a.parquet")
    web.describes = False
    assert evaluate(f"http://{web.host}/a.csv").n_samples == 3000
    with pytest.raises(ValueError, match="cannot have a checkpoint"):
        evaluate(f"http://{web.host}/a.csv", checkpoint=tmp_path / "state")


def test_a_broken_download_resumes_and_no_secret_is_told_or_kept(web, tmp_path, saving_often):
    web.files["/a.csv"], web.limit = LONG, 1_000_000
    url, state = f"http://ann:hunter2@{web.host}/a.csv?token=sesame", tmp_path / "state"
    into = Accumulator().update([1], [1])
    for address, cause in [
        (url, "payload"),
        (f"{url}&expired", "403"),
        (url.replace("a.csv", "b.csv"), "No such file"),
    ]:
        with pytest.raises(
            (ValueError, OSError), match=rf"^http://{web.host}/.\.csv: .*{cause}"
        ) as e:
            evaluate(address, into=into, checkpoint=state)
        for text in (told(e), state.read_bytes().decode("latin-1"), repr(find_sources(url))):
            assert "hunter2" not in text
            assert "sesame" not in text
    assert into.n_samples == 1
    web.limit = None
    found = evaluate(url.replace("sesame", "renewed"), into=into, checkpoint=state)
    assert found.confusion_matrix().tolist() == [[0, 0], [1500, 1501]]
    web.files["/a.csv"] = LONG.replace(b"1,0", b"0,0")
    with pytest.raises(ValueError, match="the files changed"):
        evaluate(url, into=into, checkpoint=state)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@host/a.csv?sig=1#key", "https://host/a.csv"),
        ("sftp://ann:p@ss@host:22/a.csv", "sftp://host:22/a.csv"),
        ("sftp://ann:p/s?s@host:22/a.csv", "sftp://host:22/a.csv"),
        ("https://host:8000/a@1.csv?sesame", "https://host:8000/a@1.csv"),
        ("az://box/a.csv?sv=1&sig=a/b", "az://box/a.csv"),
        ("s3://bucket/day=?/x=1/a?.csv", "s3://bucket/day=?/x=1/a?.csv"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert redacted(url) == shown


def test_local_files_need_no_extra_and_others_name_theirs(tmp_path, monkeypatch):
    WRITERS["parquet"](TABLE, tmp_path / "a.parquet")
    deltalake.write_deltalake(tmp_path / "table", TABLE)
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04")
    for module in ("fsspec", "s3fs", "deltalake", "python_calamine"):
        monkeypatch.setitem(sys.modules, module, None)
    assert evaluate((tmp_path / "a.parquet").as_uri()) == ALL
    paths = {"storage": "memory://a", "s3": "s3://a", "delta": "table", "excel": "a.xlsx"}
    monkeypatch.chdir(tmp_path)
    for extra, path in paths.items():
        with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'"):
            evaluate(path)


@pytest.mark.full
def test_every_format_is_read_from_s3(s3, contents, four_threads):
    for name, data in contents.items():
        s3.store.pipe(f"{s3.url}/{name}", data)
        assert evaluate(f"{s3.url}/{name}") == ALL
    with pytest.raises(ValueError, match="differ only in their suffixes"):
        evaluate(s3.url)
    s3.store.pipe({f"{s3.url}/all/{n}{name}": contents[name] for n, name in enumerate(contents)})
    assert evaluate(f"{s3.url}/all").n_samples == 400 * len(contents)
    signed = s3.store.sign(f"{s3.url}/a.parquet")
    assert evaluate(signed) == ALL
    command = [sys.executable, "-m", "streammetrics", "report", f"{s3.url}/a.pq"]
    assert "400" in subprocess.check_output(command, text=True, timeout=60)


@pytest.mark.full
def test_folders_and_patterns_on_s3_give_what_they_give_on_disk(s3, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path, ["day"], basename_template="part-{i}.parquet")
    for name in ("_temporary/0/a.parquet", ".hidden/a.parquet", "day=1/.a.parquet"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(TABLE, tmp_path / name)
    (tmp_path / "_SUCCESS").write_text("{}")
    s3.store.put(f"{tmp_path}/", s3.url, recursive=True, batch_size=1)
    for pattern in ("", "/", "/*", "/**", "/**/*.parquet", "/day=?/*.parquet"):
        assert evaluate(s3.url + pattern, group="day") == BY_DAY
    assert evaluate(f"{s3.url}/day=[01]") == evaluate(tmp_path / "day=[01]")
    s3.store.pipe(f"{s3.url}/notes.txt", b"to do")
    with pytest.warns(UserWarning, match=r"not read.*notes\.txt"):
        assert evaluate([s3.url, tmp_path]).n_samples == 800
    with pytest.raises(ValueError, match="given twice"):
        evaluate([f"{s3.url}/day=1", f"{s3.url}/day=1/part-0.parquet"])
    for missing in (f"{s3.url}/a.csv", f"{s3.url}/*.csv", "s3://no-bucket/a.csv"):
        with pytest.raises(FileNotFoundError, match=r"^s3://.*csv: No such file"):
            evaluate(missing)


@pytest.mark.full
def test_a_delta_table_on_s3_gives_its_live_rows(s3, tmp_path):
    for table in (TABLE[:100], TABLE):
        deltalake.write_deltalake(tmp_path, table, partition_by="day", mode="overwrite")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    s3.store.put(f"{tmp_path}/", f"{s3.url}/t", recursive=True, batch_size=1)
    for pattern in ("", "/t", "/t/*", "/t/**/*.parquet"):
        assert evaluate(s3.url + pattern, group="day") == BY_DAY
    assert evaluate(f"{s3.url}/t/day=1") == BY_DAY.groups[1]
    s3.store.put(f"{tmp_path}/", f"{s3.url}/50%25", recursive=True, batch_size=1)
    assert evaluate(f"{s3.url}/50%25", group="day") == BY_DAY
    with pytest.raises(ValueError, match="is no longer in it"):
        evaluate([f"s3://{path}" for path in s3.store.ls(f"{s3.url}/t/day=1")])


@pytest.mark.full
def test_a_denied_read_names_the_object(s3, monkeypatch):
    s3.store.pipe(f"{s3.url}/a.csv", LONG)
    for user, secret in (("guest", "guest-secret"), ("owner", "wrong-secret")):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", user)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        s3.store.clear_instance_cache()
        for url in (f"{s3.url}/a.csv", s3.url):
            with pytest.raises((OSError, ValueError), match=f"^{url}.*: .*(Forbid|Denied)") as e:
                evaluate(url)
            assert secret not in told(e)


@pytest.mark.full
def test_an_object_that_is_replaced_midway_is_refused(s3, saving_often, monkeypatch):
    s3.store.pipe(url := f"{s3.url}/a.csv", LONG * 4)
    count = FileRun._count

    def count_and_replace(*arguments):
        s3.store.pipe(url, LONG.replace(b"1,0", b"0,0") * 4)
        return count(*arguments)

    monkeypatch.setattr(FileRun, "_count", count_and_replace)
    with pytest.raises(ValueError, match=f"^{url}: "):
        evaluate(url)


@contextlib.contextmanager
def relay(port, budget):
    """A port that passes on to another, and is gone once `budget` bytes have come back."""

    def pump(source, sink):
        nonlocal budget
        with contextlib.suppress(OSError), source:
            while (data := source.recv(1 << 16)) and (budget := budget - len(data)) > 0:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.full
def test_a_run_resumes_after_the_server_was_gone(s3, tmp_path, saving_often, monkeypatch):
    s3.store.pipe(url := f"{s3.url}/a.csv", LONG)
    endpoint, state = os.environ["AWS_ENDPOINT_URL"], tmp_path / "state"
    monkeypatch.setattr(type(s3.store), "retries", 1)
    with relay(s3.port, 1_000_000) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        with pytest.raises(ValueError, match=f"^{url}: "):
            evaluate(url, checkpoint=state)
    assert 0 < checkpoint.load(state).counts.n_samples < 3000
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    s3.store.clear_instance_cache()
    assert evaluate(url, checkpoint=state).confusion_matrix().tolist() == [[0, 0], [1500, 1500]]


def test_small_files_on_a_web_server_are_read_with_nothing_logged(web, run, needs, caplog):
    needs(module="duckdb")
    for name, pred in (("a", 0), ("b", 1)):
        web.files[f"/{name}.csv"] = f"id,y_true,y_pred\n1,0,0\n2,1,{pred}\n".encode()
    urls = [f"http://{web.host}/{name}.csv" for name in "ab"]
    printed = run(f"compare {urls[0]}?token=secret {urls[1]} --id id --format csv").out
    assert printed.splitlines()[1].startswith(f"1,{urls[1]},accuracy,1.0,0.5,")
    assert "secret" not in printed
    assert not caplog.records
