"""The HTTP server for the page, `/healthz` and `/metrics`, with a thread for each request."""

import contextlib
import socket
import socketserver
import threading
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from wsgiref import simple_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from streammetrics.extras import require
from streammetrics.report import grids, wording
from streammetrics.watch.health.problems import MonitorStatus
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.heartbeat import HealthSnapshot


class _QuietHandler(simple_server.WSGIRequestHandler):
    """A request handler that logs nothing, and drops a client that stalls or disconnects."""

    timeout = 10

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()


class _PageServer(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    """A threaded server for IPv4 or IPv6 that skips the slow look-up of its own host name."""

    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family, *_, address = socket.getaddrinfo(
            host or None, port, flags=socket.AI_PASSIVE
        )[0]
        super().__init__(address[:2], _QuietHandler)  # type: ignore[arg-type]

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = str(self.server_address[0]), self.server_address[1]
        self.setup_environ()


def _metrics_application(figures: LiveFigures) -> WSGIApplication | ImportError:
    """Return the application for `/metrics`, or the error that says which extra it needs."""
    try:
        client = require("prometheus_client", "prometheus")
    except ImportError as error:
        return error
    from streammetrics.watch.outputs.series import WatchCollector

    registry = client.CollectorRegistry()
    registry.register(WatchCollector(figures))
    application: WSGIApplication = client.make_wsgi_app(registry)
    return application


def _health_report(condition: HealthSnapshot) -> str:
    """Return the status, and then a line for each thing that is wrong."""
    lines = [condition.status, condition.hindrance]
    lines += [f"{x.problem}: {x.detail}" for x in condition.problems]
    if n_open := len(condition.incidents) + len(condition.drops):
        lines.append(wording.counted(n_open, "open incident"))
    return "".join(f"{grids.visible(line)}\n" for line in lines if line)


@contextlib.contextmanager
def serve(
    figures: LiveFigures, render: Callable[[str], str], host: str, port: int
) -> Iterator[tuple[int, bool]]:
    """Serve until the block ends. Yields the port, and whether `/metrics` is available.

    `render` takes the range of time that the visitor chose, or "".
    """
    metrics = _metrics_application(figures)

    def application(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path, method = request["PATH_INFO"], request["REQUEST_METHOD"]
        status, content_type = "200 OK", "text/plain"
        if path == "/metrics":
            if not isinstance(metrics, ImportError):
                return metrics(request, start_response)
            status, text = "501 Not Implemented", str(metrics)
        elif path not in ("/", "/healthz"):
            status, text = "404 Not Found", "There are /, /healthz and /metrics."
        elif method not in ("GET", "HEAD"):
            status, text = "405 Method Not Allowed", "The page is read-only."
        elif path == "/healthz":
            text = _health_report(condition := figures.condition())
            if condition.status is MonitorStatus.BLIND:
                status = "503 Service Unavailable"
        else:
            query = dict(urllib.parse.parse_qsl(request.get("QUERY_STRING", "")))
            content_type, text = "text/html", render(query.get("range", ""))
        headers = {
            "Content-Type": f"{content_type}; charset=utf-8",
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
        }
        start_response(status, list(headers.items()))
        return [b"" if method == "HEAD" else text.encode(errors="backslashreplace")]

    try:
        server = _PageServer(host, port)
    except OSError as error:
        raise ValueError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    server.set_app(application)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield server.server_port, not isinstance(metrics, ImportError)
        finally:
            server.shutdown()
