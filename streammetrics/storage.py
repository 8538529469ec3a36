"""Read and replace whole files, at a local path or at a URL."""

import itertools
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from streammetrics.remote import file_system, guarded, is_url, is_web, redacted

FilePath = str | os.PathLike[str]

_OPEN_DRAFTS = 32


def normalize(location: FilePath) -> str:
    """Return a URL as it is, and anything local as a plain path."""
    if not (text := os.fspath(location)):  # or it would stand for the current folder
        raise ValueError("The name of a file is empty.")
    if text.startswith("file://"):
        return unquote(redacted(text).removeprefix("file://").removeprefix("localhost"))
    # `Path` is slow beside the reading of a small file, and would leave a plain path as it is.
    is_plain = not text.startswith("~") and os.path.normpath(text) == text
    return text if is_plain or is_url(text) else str(Path(text).expanduser())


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
        with open(text, "rb") as file:  # noqa: PTH123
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
        replace_files([(Path(text), data)])


def draft_beside(path: Path) -> Path:
    """Return an unused name in the same folder, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def replace_files(files: Iterable[tuple[Path, bytes]]) -> None:
    """Like `replace_file`, for many local files. Each folder is synced only once."""
    folders, files = set(), iter(files)
    while some := [*itertools.islice(files, _OPEN_DRAFTS)]:
        folders |= _replace_together(some)
    # Syncing the folder makes the rename durable. Windows and some network shares cannot do it.
    for path in folders:
        with suppress(OSError):
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _replace_together(files: list[tuple[Path, bytes]]) -> set[Path]:
    """Write all drafts before syncing any, so that they share a commit of the disk's journal."""
    drafts: list[tuple[Path, Path, Path, BinaryIO]] = []
    n_replaced = 0
    try:
        for path, data in files:
            is_taken = os.path.lexists(path)
            target = path.resolve() if is_taken else path
            exists = is_taken and target.exists()
            if exists and not target.is_file():
                raise ValueError(
                    f"{path} is not a regular file. Save the state under another name."
                )
            file: BinaryIO = (draft := draft_beside(target)).open("xb")
            drafts.append((path, target, draft, file))
            file.write(data)
            file.flush()
            if len(files) > 1:
                _begin_writeback(file)
            if exists:
                with suppress(OSError):  # Some network shares have no modes.
                    shutil.copymode(target, draft)
        for path, _, _, file in drafts:  # noqa: B007
            os.fsync(file.fileno())
            file.close()
        for path, target, draft, _ in drafts:  # noqa: B007
            draft.replace(target)
            n_replaced += 1
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for _, _, draft, file in drafts[n_replaced:]:
            with suppress(OSError):  # as when the disk is full
                file.close()
            draft.unlink(missing_ok=True)
    return {target.parent for _, target, _, _ in drafts}


def _begin_writeback(file: BinaryIO) -> None:
    """Linux gives a file its blocks only as it writes it out, and each sync would commit anew."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
