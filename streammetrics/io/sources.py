"""A file or a pipe, and the format that it holds."""

import io
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from streammetrics.advice import Advice, advise, option
from streammetrics.remote import Remote
from streammetrics.storage import FilePath

STDIN = "-"
TEXT_FORMATS = ("csv", "jsonl", "workbook")
FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".psv", ".tab", ".conll"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
}
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# `watch` reads only those above.
_FILE_CODECS = {
    **CODECS,
    **{b"BZh%d%s" % (n, block): "bz2" for n in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P")},
    b'\x04"M\x18': "lz4",
}
_MAGIC = {rb"PAR1\x15": "parquet", rb"ARROW1\0": "arrow", rb"\xff{4}": "arrow"}
_AS_TABLE = "Save its rows as CSV or Parquet."
_NAME_A_TABLE = advise("Give it alone, and name one of its tables with {}.", option("table"))
_AS_WORKBOOK = f"A workbook is read from a file named .xlsx, .xls or .ods. Else: {_AS_TABLE}"
READ_STATES = Advice("To open a saved state, use load().", "To report on saved states, use merge.")
HISTORY_STEP = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z\.state")  # the name that `watch` gives one
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BUFFER_BYTES, _REQUEST_BYTES = 1 << 16, 1 << 22
_UNREAD = {
    rb"PK\x03\x04": advise(
        "a state, a spreadsheet, or a ZIP or NumPy archive. {} " + _AS_WORKBOOK, READ_STATES
    ),
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook. {_AS_WORKBOOK}",
    rb"\x93NUMPY": "a NumPy array (.npy). Load it with np.load, and pass it to update.",
    rb"SQLite format 3\0": advise("a SQLite database. {}", _NAME_A_TABLE),
    rb".{8}DUCK..\0\0": advise("a DuckDB database. {}", _NAME_A_TABLE),
    rb"\x80[\x02-\x05]": f"a Python pickle. {_AS_TABLE}",
    rb"\x89HDF": f"an HDF5 file. {_AS_TABLE}",
    rb"Obj\x01": f"an Avro file. {_AS_TABLE}",
    rb"ORC[\0-\x08\x0a\x0e-\x1f]": f"an ORC file. {_AS_TABLE}",
    rb"BZh[1-9]1AY": "compressed with bzip2. Pipe it through bzcat.",
    rb"\xfd7zXZ": "compressed with xz. Pipe it through xzcat.",
    rb'\x04"M\x18': "compressed with LZ4. Pipe it through lz4cat.",
    rb".{257}ustar[\0 ]": "a tar archive. Unpack it, and give its folder.",
}
_BINARY = re.compile(b"|".join([*_UNREAD, *_MAGIC]), re.DOTALL)
_PACKED = re.compile(b"|".join(map(re.escape, _FILE_CODECS)))
_COMPRESSIONS = {"gz", "gzip", "zst", "zstd", "bz2", "lz4"}


class Unit(NamedTuple):
    """What the places of a source are."""

    is_text: bool = True  # and so they are lines, whose cells are spelled as in a CSV
    named: Callable[[int], str] = lambda place: f"line {place + 1}"


def row_named(place: int) -> str:
    return f"row {place + 1}"


class Batches(NamedTuple):
    """Rows that another library reads."""

    read: Callable[[list[str]], Iterable[pa.RecordBatch]]  # gives at least these columns
    schema: pa.Schema | None = None  # if it is known ahead
    delimiter: str | None = None  # of the CSV that the rows came from


class LogEntry(NamedTuple):
    """What the log of a table says of one of its files."""

    partitions: Mapping[str, pa.Scalar] = {}  # columns that the file leaves out, with their values
    columns: tuple[str, ...] = ()  # of the table, which a file from before they were added lacks
    batches: Batches | None = None  # if only the table's library can read the file
    version: str = ""  # which changes if the same file comes to mean other rows


class Opened(NamedTuple):
    """A source that is being read."""

    format: str
    stream: io.BufferedReader  # decompressed
    seekable: bool
    unit: Unit
    suffix: str = ""
    # Opens it again for Arrow, at random and on any thread, unless it is compressed or a pipe.
    native: Callable[[], pa.NativeFile] | None = None
    position: Callable[[], int] = int  # bytes of the file read so far; 0 for a pipe
    entry: LogEntry = LogEntry()


def as_stream(data: bytes = b"") -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(data))


@dataclass(frozen=True)
class Source:
    """A file, a pipe, or an object behind a URL."""

    path: str  # of a URL, only the part that can hold no secret
    size: int | None  # None for a pipe
    entry: LogEntry = field(default_factory=LogEntry, kw_only=True)
    remote: Remote | None = field(default=None, kw_only=True)
    real_path: str = field(default="", kw_only=True)  # of a local file, with all links followed

    def __str__(self) -> str:
        return "standard input" if self.path == STDIN else self.path

    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as region=EU stand for, unless a table's log has them."""
        if "=" not in self.path:
            return {}
        folders = self.path.replace(os.sep, "/").split("/")[:-1]
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
            if unquote(key) not in self.entry.columns
        }

    @property
    def has_fingerprint(self) -> bool:
        """Whether another run can tell that it reads the same bytes."""
        return self.size is not None and (self.remote is None or self.remote.version is not None)

    def fingerprint(self) -> list[str | int | None]:
        """Return the path, the size and the time of change, as checkpoints store them."""
        changed: str | int | None
        if self.remote is None:
            path, changed = self.real_path, os.stat(self.real_path).st_mtime_ns
        else:
            path, changed = self.path, self.remote.version
        if changed is None:
            raise ValueError(
                f"{self} has no version or time of change, so it cannot have a checkpoint."
            )
        version = self.entry.version
        return [path, self.size, f"{changed}-{version}" if version else changed]

    @contextmanager
    def open(self) -> Iterator[Opened]:
        with self._bytes() as raw:
            stream, suffix = raw, suffix_of(self.path)
            if codec := (magic := _PACKED.match(raw.peek(10))) and _FILE_CODECS[magic[0]]:
                packed = io.BufferedReader(raw, _REQUEST_BYTES) if self.remote else raw
                stream = io.BufferedReader(
                    pa.CompressedInputStream(pa.PythonFile(packed, "r"), codec)
                )
            start = stream.peek(512)
            is_whole, found = not codec and self.size is not None, _format_of(start, suffix)
            is_array = found == "jsonl" and re.match(rb"[^\w{]*?\[", start)
            is_text = found in TEXT_FORMATS
            yield Opened(
                found,
                stream,
                is_whole and raw.seekable(),
                Unit() if is_text and not is_array else Unit(is_text, row_named),
                suffix,
                self._native if is_whole else None,
                int if self.size is None else raw.tell,
                self.entry,
            )

    def _bytes(self) -> io.BufferedReader:
        if self.remote is not None:
            return io.BufferedReader(self.remote.open(in_order=True), _BUFFER_BYTES)
        target = sys.stdin.fileno() if self.path == STDIN else self.path
        return io.BufferedReader(io.FileIO(target, closefd=self.path != STDIN), _BUFFER_BYTES)

    def _native(self) -> pa.NativeFile:
        return pa.PythonFile(self.remote.open(), "r") if self.remote else pa.OSFile(self.path)

    def holds_text(self) -> bool:
        if self.size is None:  # a pipe can be opened only once
            return True
        with self.open() as file:
            return file.unit.is_text


@dataclass(frozen=True)
class BatchStream(Source):
    """Arrow batches, which can be read once. `path` is their name in messages."""

    size: None = field(default=None, init=False)
    batches: Iterable[pa.RecordBatch] = field(kw_only=True, repr=False)
    is_text: bool = field(kw_only=True)  # whether the cells are spelled like those of a CSV
    delimiter: str | None = field(kw_only=True, default=None)  # of that CSV
    folders: Collection[str] = field(kw_only=True, default=())  # columns that folder names gave

    def partitions(self) -> dict[str, str | None]:
        return dict.fromkeys(self.folders)

    @contextmanager
    def open(self) -> Iterator[Opened]:
        entry = LogEntry(batches=Batches(lambda _: self.batches, delimiter=self.delimiter))
        yield Opened("batches", as_stream(), False, Unit(self.is_text, row_named), entry=entry)

    def holds_text(self) -> bool:
        return self.is_text


def _format_of(start: bytes, suffix: str) -> str:
    if (by_name := FORMATS.get(suffix)) == "workbook" and start.startswith(_WORKBOOKS):
        return by_name
    return binary_format(start) or by_name or ("jsonl" if re.match(rb"\W*?\{", start) else "csv")


def binary_format(start: bytes) -> str | None:
    """The format that these first bytes mark, if any. One that is not read is refused by name."""
    if not _BINARY.match(start):
        return None
    if name := next((name for magic, name in _MAGIC.items() if re.match(magic, start)), None):
        return name
    what = next(what for magic, what in _UNREAD.items() if re.match(magic, start, re.DOTALL))
    raise ValueError(f"It is {what}")


def without_compression(path: FilePath) -> str:
    stem, dot, suffix = (text := os.fspath(path)).rpartition(".")
    return stem if dot and suffix.lower() in _COMPRESSIONS else text


def suffix_of(path: FilePath) -> str:
    """Return what `Path.suffix` would, in lower case and without the cost of a `Path`."""
    name = os.fspath(path).replace(os.sep, "/").rstrip("/").rpartition("/")[2]
    stem, _, suffix = without_compression(name).rpartition(".")
    return f".{suffix.lower()}" if stem and suffix else ""


def is_named_as_data(path: FilePath) -> bool:
    """Whether a file in a folder is read. Hadoop gives its files no suffix."""
    return suffix_of(path) in ("", *FORMATS)
