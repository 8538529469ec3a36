"""The page and `/metrics`, each visitor on a thread of their own."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref import simple_server

from streammetrics.extras import require
from streammetrics.watch.outputs.figures import Figures, Paced


class _Handler(simple_server.WSGIRequestHandler):
    """Quiet, and with no patience for a visitor who has stopped."""

    timeout = 10

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()


class _Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    """It does not look up its own name, which can take long."""

    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family, *_, address = socket.getaddrinfo(
            host or None, port, flags=socket.AI_PASSIVE
        )[0]
        super().__init__(address[:2], _Handler)  # type: ignore[arg-type]

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = str(self.server_address[0]), self.server_address[1]
        self.setup_environ()


def _metrics(figures: Figures) -> Callable[..., Iterable[bytes]] | str:
    """The application that serves them, or why there is none."""
    try:
        client = require("prometheus_client", "prometheus")
    except ImportError as error:
        return str(error)
    from streammetrics.watch.outputs.series import Series

    (registry := client.CollectorRegistry()).register(Series(figures))
    return client.make_wsgi_app(registry)  # type: ignore[no-any-return]


@contextlib.contextmanager
def serving(
    figures: Figures, render: Callable[[], str], host: str, port: int
) -> Iterator[tuple[int, bool]]:
    """Gives the port, and whether there are metrics."""
    page, metrics = Paced(lambda: render().encode(errors="backslashreplace")), _metrics(figures)

    def application(request: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        status, kind = "200 OK", "plain"
        if request["PATH_INFO"] == "/metrics":
            if not isinstance(metrics, str):
                return metrics(request, start)
            status, body = "501 Not Implemented", metrics.encode()
        elif request["PATH_INFO"] != "/":
            status, body = "404 Not Found", b"The page is at /, and the metrics are at /metrics."
        elif request["REQUEST_METHOD"] in ("GET", "HEAD"):
            kind, body = "html", page()
        else:
            status, body = "405 Method Not Allowed", b"The page is read-only."
        start(
            status, [("Content-Type", f"text/{kind}; charset=utf-8"), ("Cache-Control", "no-store")]
        )
        return [body * (request["REQUEST_METHOD"] != "HEAD")]

    try:
        server = _Server(host, port)
    except OSError as error:
        raise ValueError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    server.set_app(application)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield server.server_port, not isinstance(metrics, str)
        finally:
            server.shutdown()
