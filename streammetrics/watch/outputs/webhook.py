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

from streammetrics.errors import warn
from streammetrics.report.grids import visible
from streammetrics.state import State

_TIMEOUT = 10.0  # seconds
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0  # of the exponential back-off, in seconds
_MAX_QUEUED = 1000
_MAX_TEXT = 2500  # A block in Slack takes 3,000 characters.
# These statuses blame the message itself. Trying it again would only hold up those behind it.
_PERMANENT_FAILURES = (400, 413, 422)


def payload(text: str, record: State) -> State:
    """Return the body to post for an incident, in Slack's format and with its fields beside that.

    Labels come from the data, so they must not become mentions or links. Slack's control characters
    are therefore escaped, and the block is plain text. Example rows are users' data, and a chat
    service is no place for those, so they are left out.
    """
    safe = html.escape(visible(text), quote=False)[:_MAX_TEXT]
    block = {"type": "section", "text": {"type": "plain_text", "text": safe, "emoji": False}}
    # A message that is repeated after a crash keeps its ID, whatever is then known of its causes.
    identity = {name: x for name, x in record.items() if name != "explanation"}
    key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    if why := record.get("explanation"):
        causes = [{k: x for k, x in cause.items() if k != "examples"} for cause in why["causes"]]
        record = record | {"explanation": why | {"causes": causes}}
    return {
        "text": safe,
        "mrkdwn": False,
        "blocks": [block],
        "streammetrics": {"id": key, **record},
    }


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, which would turn the POST into a GET that succeeds and tells nobody."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def validate_url(url: str) -> str:
    """Return the URL if it can be posted to, and otherwise refuse it without showing it."""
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
    """A transactional outbox: it posts a message only after a checkpoint holds it.

    Messages are posted in order and at least once. `unsent` are those from the last checkpoint.
    """

    def __init__(self, url: str, unsent: list[State]) -> None:
        self._url = url
        self._unsaved: list[State] = []  # messages that no checkpoint holds yet
        self._queue = collections.deque(unsent)
        self._changed, self._closing = threading.Condition(), threading.Event()
        self.n_sent = 0
        self._thread = threading.Thread(target=self._send_queue, daemon=True)
        self._thread.start()

    def add(self, message: State) -> None:
        """Hold a message until the next `release`."""
        self._unsaved.append(message)

    def unsent(self) -> list[State]:
        """Return the messages that a checkpoint must hold."""
        with self._changed:
            return [*self._queue, *self._unsaved]

    def release(self) -> None:
        """Queue the new messages for posting, now that a checkpoint holds them."""
        with self._changed:
            self._queue += self._unsaved
            self._unsaved = []
            while len(self._queue) > _MAX_QUEUED:
                del self._queue[1]  # The first may be on its way.
                warn(f"Over {_MAX_QUEUED:,} messages wait for the webhook. Old ones are dropped.")
            self._changed.notify()

    def close(self, seconds: float) -> None:
        """Try once more to post the queue, and wait at most `seconds` for that."""
        self._closing.set()
        self.release()
        self._thread.join(seconds)

    def _send_queue(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing.is_set())
                if not self._queue:
                    return
                message = self._queue[0]
            if not self._post_with_retries(message):
                return
            with self._changed:
                self._queue.popleft()
                self.n_sent += 1

    def _post_with_retries(self, message: State) -> bool:
        """Post with exponential back-off. Returns False if the last try after `close` failed."""
        pause = _FIRST_PAUSE
        while True:
            is_last_try = self._closing.is_set()
            if (retry_after := self._post(message)) is None:
                return True
            if is_last_try:
                return False
            self._closing.wait(min(max(pause, retry_after), _LONGEST_PAUSE))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _post(self, message: State) -> float | None:
        """Post once. Returns None if no retry is needed, or else the least seconds to wait."""
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self._url, json.dumps(message).encode(), headers)
        try:
            urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
        except urllib.error.HTTPError as error:
            with error:
                if error.code in _PERMANENT_FAILURES:
                    warn(f"The webhook refused a message with status {error.code}. It is dropped.")
                    return None
                warn(f"The webhook answered with status {error.code}. It is tried again.")
                retry_after = error.headers.get("Retry-After", "")
                return float(retry_after) if retry_after.isdecimal() else 0
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = type(getattr(error, "reason", error)).__name__
            warn(f"The webhook cannot be reached ({cause}). It is tried again.")
            return 0
        return None
