import http.server
import json
import threading

import pytest


class Receiver(http.server.ThreadingHTTPServer):
    """A webhook on loopback. It answers with each of `statuses` in turn, and then with 200."""

    def __init__(self):
        self.taken, self.statuses, self.n_tries = [], [], 0
        self.is_open = threading.Event()
        self.is_open.set()
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/s3cr3t"

    def incidents(self):
        """Each once, however often it came."""
        return list({x["streammetrics"]["id"]: x["streammetrics"] for x in self.taken}.values())


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.n_tries += 1
        self.server.is_open.wait()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.taken += [body] * (status == 200)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.is_open.set()
        server.shutdown()
