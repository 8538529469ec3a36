"""How to tell that a file is one that was read before, under whatever name."""

import hashlib
import re
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from streammetrics.state import State

MARK_BYTES = 1024  # at the start and before the position, which tell a file from all others


def bytes_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def mark(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def marks_of(file: BinaryIO, offset: int) -> dict[str, str]:
    size = min(MARK_BYTES, offset)
    starts = {"head": 0, "tail": offset - size}
    return {name: mark(bytes_at(file, start, size)) for name, start in starts.items()}


def has_marks(file: BinaryIO, position: State) -> bool:
    """Whether a file starts with what was read up to this position."""
    marks = marks_of(file, position["offset"]).items() if position["offset"] else ()
    return all(position.get(name) in (found, None) for name, found in marks)


def start_of(path: Path) -> bytes:
    """The first bytes of its lines, whether it is compressed or not."""
    try:
        with pa.input_stream(path) as file:
            return bytes(file.read(MARK_BYTES))
    except OSError:  # which reading it will explain
        return b""


def has_head(start: bytes, position: State) -> bool:
    return not position["offset"] or mark(start[: position["offset"]]) == position.get("head")


def is_rotation(other: Path, path: Path) -> bool:
    """Whether it is named like events.log.1, events.log-20240513.gz or events-2024-05-13.log."""
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    return bool(
        re.fullmatch(rf"{name}[._-]\d.*|{stem}(\.\d+|[._-]\d{{4}}.*){suffix}.*", other.name)
    )
