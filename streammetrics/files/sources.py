"""Which files to read, and what each one is."""

import glob
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from streammetrics.errors import show, warn
from streammetrics.state import FilePath

STDIN = "-"
TEXT_FORMATS = ("csv", "jsonl")
_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".psv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
}
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}


class Opened(NamedTuple):
    format: str
    stream: Any  # decompressed, with `peek`
    raw: Any
    seekable: bool

    def position(self) -> int:
        """How far into the file reading has come."""
        return int(self.raw.tell()) if self.raw.seekable() else 0


class Source(NamedTuple):
    path: str
    size: int | None  # None for a pipe

    def __str__(self) -> str:
        return "standard input" if self.path == STDIN else self.path

    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as region=EU stand for."""
        pairs = (part.split("=", 1) for part in Path(self.path).parts[:-1] if "=" in part)
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }

    def fingerprint(self) -> list[Any]:
        path = Path(self.path).resolve()
        return [str(path), self.size, path.stat().st_mtime_ns]

    @contextmanager
    def open(self) -> Iterator[Opened]:
        target = sys.stdin.fileno() if self.path == STDIN else self.path
        with open(target, "rb", closefd=self.path != STDIN) as raw:
            codec = next((c for magic, c in CODECS.items() if raw.peek(4).startswith(magic)), None)
            stream: Any = raw
            if codec:
                stream = io.BufferedReader(pa.CompressedInputStream(pa.PythonFile(raw, "r"), codec))
            seekable = not codec and self.size is not None
            yield Opened(self._format(stream.peek(64)), stream, raw, seekable)

    def _format(self, start: bytes) -> str:
        if start.startswith(b"PK\x03\x04"):
            raise ValueError("It is a spreadsheet, a ZIP archive or a state. Save it as CSV.")
        binary = next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)
        braced = re.match(rb"\W*?\{", start)
        return binary or _FORMATS.get(_suffix(self.path)) or ("jsonl" if braced else "csv")


def _suffix(path: FilePath) -> str:
    return Path(re.sub(r"\.(gz|zst|zstd)$", "", os.fspath(path).lower())).suffix


def _in_folder(folder: Path) -> list[Path]:
    # Writers mark what is not data, such as _SUCCESS and .crc files, with these characters.
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if others := [path.name for path in files if _suffix(path) not in ("", *_FORMATS)]:
        warn(f"In {folder}, these are not read, since their type is unknown: {show(others)}.")
    return [path for path in files if _suffix(path) in ("", *_FORMATS)]


def _expanded(pattern: str) -> list[Path]:
    matches = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not matches:
        raise FileNotFoundError(f"{pattern}: No such file or folder.")
    found = (_in_folder(path) if path.is_dir() else [path] for path in map(Path, matches))
    # A pattern with ** matches a folder and also the files in it.
    if not (files := list(dict.fromkeys(path for paths in found for path in paths))):
        raise ValueError(f"{pattern} holds no CSV, Parquet, Arrow or JSON Lines file.")
    return files


def find_sources(paths: FilePath | Iterable[FilePath]) -> list[Source]:
    """The files behind paths, globs and folders. One that would be counted twice is refused."""
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not patterns:
        raise ValueError("Name at least one file.")
    found = []
    for pattern in (os.fspath(path) for path in patterns):
        if pattern == STDIN:
            found.append((STDIN, os.fstat(sys.stdin.fileno())))
        else:
            found += [
                (str(path), path.stat()) for path in _expanded(str(Path(pattern).expanduser()))
            ]
    refuse_repeats(found)
    return [
        Source(path, stat.st_size if path != STDIN and S_ISREG(stat.st_mode) else None)
        for path, stat in found
    ]


def refuse_repeats(files: Iterable[tuple[str, os.stat_result]]) -> None:
    seen: dict[tuple[int, int], str] = {}
    for path, stat in files:
        if (first := seen.get((stat.st_dev, stat.st_ino))) is not None:
            alias = "" if first == path else f" (it is the same file as {first})"
            raise ValueError(f"{path} is given twice{alias}. Its rows would count twice.")
        seen[stat.st_dev, stat.st_ino] = path
