"""Posting incidents from a thread. The URL is a secret, so no message holds any of it."""

import collections
import hashlib
import html
import http.client
import json
import threading
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from streammetrics.errors import warn
from streammetrics.report.grids import visible
from streammetrics.state import State

_TIMEOUT = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_MOST_WAITING = 1000
_LONGEST_TEXT = 2500  # a block of Slack's takes 3,000 characters
_NEVER_TAKEN = (400, 413, 422)  # what is wrong is the message, and those behind it must not wait


def payload(text: str, record: State) -> State:
    """Slack's control characters are escaped, and a block of plain text makes no links either."""
    safe = html.escape(visible(text), quote=False)[:_LONGEST_TEXT]
    block = {"type": "section", "text": {"type": "plain_text", "text": safe, "emoji": False}}
    key = hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]
    return {
        "text": safe,
        "mrkdwn": False,
        "blocks": [block],
        "streammetrics": {"id": key, **record},
    }


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, which succeeds and tells nobody."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def checked(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        is_plain = (
            url.isascii() and url.isprintable() and " " not in url and "@" not in parts.netloc
        )
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("--webhook takes an http or https URL, with no spaces and no user name.")


class Webhook:
    """Sends each message at least once and in order, but only after a checkpoint holds it."""

    def __init__(self, url: str, unsent: list[State]) -> None:
        self._url, self._queue, self._new = url, collections.deque(unsent), list[State]()
        self._changed, self._closing = threading.Condition(), threading.Event()
        self.n_sent = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add(self, message: State) -> None:
        self._new.append(message)

    def unsent(self) -> list[State]:
        with self._changed:
            return [*self._queue, *self._new]

    def release(self) -> None:
        with self._changed:
            self._queue += self._new
            self._new = []
            while len(self._queue) > _MOST_WAITING:
                del self._queue[1]  # the first may be on its way
                warn(f"Over {_MOST_WAITING:,} messages wait for the webhook. Old ones are dropped.")
            self._changed.notify()

    def close(self, seconds: float) -> None:
        """Try once more for what waits."""
        self._closing.set()
        self.release()
        self._thread.join(seconds)

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing.is_set())
                if not self._queue:
                    return
                first, is_last_try = self._queue[0], self._closing.is_set()
            if (least := self._post(first)) is None:
                with self._changed:
                    self._queue.popleft()
                    self.n_sent, pause = self.n_sent + 1, _FIRST_PAUSE
            elif is_last_try:
                return
            else:
                self._closing.wait(min(max(pause, least), _LONGEST_PAUSE))
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _post(self, message: State) -> float | None:
        """None if that is the end of it, or else the seconds that the server asks to wait."""
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self._url, json.dumps(message).encode(), headers)
        try:
            urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
        except urllib.error.HTTPError as error:
            with error:
                if error.code in _NEVER_TAKEN:
                    warn(f"The webhook refused a message with status {error.code}. It is dropped.")
                    return None
                warn(f"The webhook answered with status {error.code}. It is tried again.")
                return float(x) if (x := error.headers.get("Retry-After", "")).isdecimal() else 0
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = type(getattr(error, "reason", error)).__name__
            warn(f"The webhook cannot be reached ({cause}). It is tried again.")
            return 0
        return None
