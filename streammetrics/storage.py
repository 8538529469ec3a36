"""Read and replace whole files, at a local path or at a URL."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from streammetrics.remote import file_system, guarded, is_url, is_web, redacted

FilePath = str | os.PathLike[str]


def normalize(location: FilePath) -> str:
    """Return a URL as it is, and anything local as a plain path."""
    if not (text := os.fspath(location)):  # or it would stand for the current folder
        raise ValueError("The name of a file is empty.")
    if text.startswith("file://"):
        return unquote(redacted(text).removeprefix("file://").removeprefix("localhost"))
    return text if is_url(text) else str(Path(text).expanduser())


def identify(location: FilePath) -> str:
    """Return a name that is the same however a file is spelled, and that holds no secret."""
    text = normalize(location)
    return redacted(text) if is_url(text) else os.path.realpath(text)


def require_local(location: FilePath, what: str) -> Path:
    """Return the path of something that cannot be kept at a URL."""
    if is_url(text := normalize(location)):
        raise ValueError(f"{what} must be on a local disk, and {redacted(text)} is a URL.")
    return Path(text)


@contextmanager
def open_for_reading(location: FilePath) -> Iterator[tuple[BinaryIO, int | None]]:
    """Open a file, and give its size where that is known."""
    if not is_url(text := normalize(location)):
        with Path(text).open("rb") as file:
            yield file, os.fstat(file.fileno()).st_size
        return
    with guarded(text, f"{redacted(text)}: "):
        store, path = file_system(text)
        # Not every web server can send a part of a file, so those are read as a stream.
        with store.open(path, "rb", **({"block_size": 0} if is_web(text) else {})) as file:
            yield file, file.size


def replace_file(location: FilePath, data: bytes) -> None:
    """Write a file so that a crash leaves either the old contents or the new ones."""
    if is_url(text := normalize(location)):
        with guarded(text, f"{redacted(text)}: "):
            store, path = file_system(text)
            store.pipe_file(path, data)  # an object store shows an object only once it is whole
    else:
        _replace_on_disk(Path(text), data)


def draft_beside(path: Path) -> Path:
    """Return an unused name in the same folder, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def _replace_on_disk(path: Path, data: bytes) -> None:
    draft = draft_beside(target := path.resolve())
    try:
        if target.exists() and not target.is_file():
            raise ValueError(f"{path} is not a regular file. Save the state under another name.")
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # there may be no old file, and some network shares have no modes
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    # Syncing the folder makes the rename durable. Windows and some network shares cannot do it.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
