"""Servers on 127.0.0.1 that the tests read from."""

import contextlib
import http.server
import json
import re
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, in ranges if `server.ranges`, and breaks off at `server.limit`."""

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        if "expired" in query or (data := server.files.get(path)) is None:
            return self.send_error(403 if "expired" in query else 404)
        asked = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        start, end = (int(asked[1]), min(int(asked[2]) + 1, len(data))) if asked else (0, len(data))
        self.send_response(206 if asked else 200)
        if server.describes:
            self.send_header("Content-Length", end - start)
            self.send_header("ETag", f'"{hash(data)}"')
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(data[start : min(end, server.limit or end)])
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.ranges, server.describes, server.limit = {}, True, True, None
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def _free_ports(n):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n)]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="session")
def seaweed(needs, tmp_path_factory):
    """A SeaweedFS server, with a user who may do anything and one who may only list."""
    program, s3fs = needs(program="weed"), needs(module="s3fs")
    folder = tmp_path_factory.mktemp("s3")
    users = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}], **may}
        for name, may in (("owner", {"actions": ["Admin"]}), ("guest", {"actions": ["List"]}))
    ]
    (folder / "users.json").write_text(json.dumps({"identities": users}))
    roles = ("master", "volume", "filer", "s3")
    names = [f"{role}.port{grpc}" for role in roles for grpc in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [
        *(program, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", "-s3.config=users.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "owner",
        "AWS_SECRET_ACCESS_KEY": "owner-secret",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_CONFIG_FILE": str(folder / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
    }
    with (folder / "log").open("wb") as log, pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            store, deadline = s3fs.S3FileSystem(skip_instance_cache=True), time.monotonic() + 120
            while True:
                assert server.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, (folder / "log").read_text()
                with contextlib.suppress(OSError):
                    socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                    store.makedirs("bucket", exist_ok=True)
                    store.pipe("bucket/ready", b"1")  # the port opens before a volume is there
                    break
                time.sleep(0.2)
            yield SimpleNamespace(store=store, port=ports["s3.port"])
        finally:
            server.kill()
            server.wait()
            for role in roles:  # no option moves these
                name = f"seaweedfs-{role}-grpc-{ports[f'{role}.port.grpc']}.sock"
                Path("/tmp", name).unlink(missing_ok=True)


@pytest.fixture
def s3(seaweed):
    """The server, and in `url` an empty folder on it."""
    seaweed.store.clear_instance_cache()  # a client keeps the settings that it was made with
    return SimpleNamespace(**vars(seaweed), url=f"s3://bucket/{uuid.uuid4().hex}")
