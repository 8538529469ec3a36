"""Objects behind URLs, through fsspec. Only `redacted` forms of a URL leave this file."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias
from urllib.parse import unquote

from streammetrics.extras import require

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

# fsspec has no types. These are one of its stores, and what that tells of an object.
FileSystem: TypeAlias = Any
Info: TypeAlias = dict[str, Any]

_SCHEME = re.compile(r"[A-Za-z][\w+.:-]+://")
# On the web all that follows a ? is a query. Elsewhere it may be a wildcard.
_QUERY = re.compile(r"(?s)(?:(?i:https?)://[^?#]*[?#]|[^?]*\?(?=[^/?=]+=))(.*)")
_USER = re.compile(r"://([^/?]*|[^/:[]*:(?![0-9]+[/?])[^@]*)@")
_VERSIONS = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "last_modified", "updated")
_NEEDS = {"s3": ("s3fs", "s3"), "s3a": ("s3fs", "s3")}
_SILENCE_SECONDS = 120
_PASSING_FAULTS = {408, 429, 500, 502, 503, 504}
_RETRY_SECONDS = (0.2, 0.5, 1.0, 2.0)
_MAX_RETRY_SECONDS = 30


def is_url(text: object) -> bool:
    return isinstance(text, str) and "://" in text and _SCHEME.match(text) is not None


def is_web(url: str) -> bool:
    """A web server has files, but no folders to list."""
    return url.lower().startswith(("http://", "https://"))


def redacted(url: str) -> str:
    """Without the user, the password and the query, any of which may be a secret."""
    if not is_url(url):
        return url
    url = _USER.sub("://", url)
    return url[: query.start(1) - 1] if (query := _QUERY.match(url)) else url


def redact_all(text: str) -> str:
    """Redact every URL in a message."""
    return re.sub(r"\w+://[^\s'\"]+", lambda found: redacted(found[0]), text)


@contextmanager
def guarded(url: str, prefix: str = "") -> Iterator[None]:
    """Whatever a store's library raises, as an OSError or ValueError that holds no secret."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        # Over HTTP every failure passes for a missing file, and only its cause says more.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and is_web(url) else None
        if isinstance(error, FileNotFoundError) and (
            not cause or getattr(cause, "status", 0) == 404
        ):
            raise FileNotFoundError(f"{prefix}No such file or folder.") from None
        text = redact_all(str(cause or error) or type(cause or error).__name__)
        users, query = _USER.findall(url), _QUERY.match(url)
        secrets = [*users, *(user.partition(":")[2] for user in users), query[1] if query else ""]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        raise (ValueError if isinstance(error, ValueError) else OSError)(prefix + text) from None


async def _retry(request: "ClientRequest", send: "ClientHandlerType") -> "ClientResponse":
    """Ask a busy web server again. The clients of other stores, such as S3, do so themselves."""
    import asyncio

    for seconds in _RETRY_SECONDS if request.method in ("GET", "HEAD") else ():
        if (response := await send(request)).status not in _PASSING_FAULTS:
            return response
        response.close()
        asked = response.headers.get("Retry-After", "")
        await asyncio.sleep(min(int(asked), _MAX_RETRY_SECONDS) if asked.isdecimal() else seconds)
    return await send(request)


def file_system(url: str) -> tuple[FileSystem, str]:
    """The store of a URL, and the path in it."""
    require(*_NEEDS.get(url.partition(":")[0].lower(), ("fsspec", "storage")))
    options: dict[str, object] = {}
    if is_web(url):
        # By default a download is given up after five minutes, however well it goes.
        limit = require("aiohttp", "storage").ClientTimeout(
            sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS
        )
        # A signature holds only for the URL as it is written.
        options = {
            "client_kwargs": {"timeout": limit, "middlewares": (_retry,)},
            "encoded": "%" in url,
        }
    store, path = require("fsspec", "storage").url_to_fs(url, **options)
    store.invalidate_cache()  # of listings, from an earlier run in this process
    return store, path


def version_of(info: Info) -> str | None:
    return next((str(info[key]) for key in _VERSIONS if info.get(key)), None)


@dataclass(frozen=True)
class Remote:
    """An object as it was when it was found."""

    store: FileSystem = field(repr=False)
    path: str = field(repr=False)
    url: str = field(repr=False)  # by which it was found
    size: int | None
    version: str | None

    def open(self, in_order: bool = False) -> io.RawIOBase:
        """A file with no cache. One that is read `in_order` works on any web server."""
        streams = self.size is None or (in_order and is_web(self.url))
        with guarded(self.url):
            now = self.store.info(self.path)
            if (now["size"], version_of(now)) != (self.size, self.version):
                raise OSError("It was changed while it was being read. Run this again.")
            options = {"block_size": 0} if streams else {"cache_type": "none"}
            return _File(self, self.store.open(self.path, "rb", **options), not streams)


class _File(io.RawIOBase):
    """An open object, which fails with no secret in the message, and never ends early."""

    def __init__(self, remote: Remote, file: BinaryIO, can_seek: bool) -> None:
        self._remote, self._file, self._can_seek, self._at = remote, file, can_seek, 0
        self._has_ended = False  # aiohttp logs a traceback if a stream's end is read too often

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._can_seek

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._remote.size or 0)[whence]
        self._file.seek(self._at)
        return self._at

    def readinto(self, buffer: "WriteableBuffer") -> int:
        start, room = self._at, memoryview(buffer).cast("B")
        with guarded(self._remote.url):
            while len(room) and not self._has_ended and (data := self._file.read(len(room))):
                room[: len(data)] = data
                room, self._at = room[len(data) :], self._at + len(data)
        self._has_ended |= bool(len(room)) and not self._can_seek
        if len(room) and self._at < (self._remote.size or 0):
            raise OSError(f"It ends after {self._at:,} of its {self._remote.size:,} bytes.")
        return self._at - start

    def close(self) -> None:
        self._file.close()
        super().close()
