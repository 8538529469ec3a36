"""Which files stand behind paths, globs and folders."""

import contextlib
import dataclasses
import functools
import glob
import os
import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath

import pyarrow as pa

from streammetrics.advice import Advice
from streammetrics.errors import show, warn
from streammetrics.io.iceberg import METADATA
from streammetrics.io.sources import (
    FORMATS,
    HISTORY_STEP,
    READ_STATES,
    STDIN,
    LogEntry,
    Source,
    is_named_as_data,
    suffix_of,
    without_compression,
)
from streammetrics.io.stores import Bucket, Disk, Listings, Store, split_path
from streammetrics.io.table_logs import iceberg_version, live_files
from streammetrics.remote import is_url, is_web, redacted
from streammetrics.storage import FilePath, normalize

# What Spark, Hadoop and Delta keep beside the data. A shell's `job/*` names these too.
_WORK_FOLDERS = {"_temporary", "_spark_metadata", "_delta_log", "_change_data"}
_NO_DATA = "holds no CSV, Parquet, Arrow, JSON Lines or Excel file."
_SUFFIXES = "|".join(map(re.escape, FORMATS))
# Tables in a format, or under a compression, that is not read.
_UNREAD_DATA = re.compile(
    rf"(?i)(\.(avro|orc)|(/[^./]+|{_SUFFIXES})\.(xz|snappy|deflate|lzo|br|z)"
    rf"|({_SUFFIXES})\.(zip|7z|tar|tar\.\w+))$"
)
_READ_HISTORY = Advice(
    "To add up its steps, use combine().",
    "To report on it, use merge. To replay its alarm, use backtest without --time.",
)
_BACKUP = re.compile(r"(~|\.(bak|old|orig))$")
_SAMPLED_FILES = 20  # of data, and of each unknown type, whose starts are compared
_MARKERS = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_\w+)")


def _is_bookkeeping(
    path: PurePath, asked_for: Iterable[str], is_file: Callable[[PurePath], bool] = os.path.isfile
) -> bool:
    """Whether a writer keeps this for itself. Names that were `asked_for` do not count."""
    unasked = set(path.parts).difference(asked_for)
    marker = path.name in unasked and _MARKERS.fullmatch(path.name) and is_file(path)
    return bool(marker or unasked & _WORK_FOLDERS)


def _is_hidden(name: str) -> bool:
    """Writers mark what is not data with a first character. `_day=1` is a column, though."""
    return name.startswith((".", "_", "~$")) and not re.match(r"_\w+=", name)


def _in_folder(top: Path, seen: set[tuple[int, int]]) -> list[Path]:
    """The files at any depth. A folder that links make reachable twice is read once."""
    files, folders = [], deque([top])
    while folders:
        folder = folders.popleft()
        if (identity := _inode_of(folder.stat())) in seen:
            continue
        seen.add(identity)
        for entry in [entry for entry in os.scandir(folder) if not _is_hidden(entry.name)]:
            path, is_link = folder / entry.name, entry.is_symlink()
            if is_link and is_named_as_data(path) and not path.exists():
                raise ValueError(f"{path} is a link to nothing. Mend it, or remove it.")
            # Links go last, since a folder's own name may hold a column.
            if path.is_dir() if is_link else entry.is_dir():
                (folders.append if is_link else folders.appendleft)(path)
            else:
                files.append(path)
    return sorted(files, key=_in_order)


def _in_order(path: PurePath) -> list[str]:
    """The key by which paths compare, which is quicker than comparing them."""
    return os.path.normcase(str(path)).split(os.sep)


def _inode_of(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_dev, stat.st_ino


def _data_among(
    store: Store, files: Sequence[PurePath], matches: Iterable[PurePath], pattern: str
) -> list[Source]:
    """The live files that the pattern itself `matches`, or whose names show that they are data."""
    data, others, matched = list[Source](), list[Source](), set(matches)
    for path, entry in (live := live_files(store, files, named=False)).items():
        source = store.source(path, entry)
        is_file = source.size is not None or source.remote is not None
        is_data = path in matched or entry.columns or (is_named_as_data(path) and is_file)
        (data if is_data else others).append(source)
    if others:
        _refuse_history(others, pattern)
        _check_unread(others, data, pattern)
    if not data and len(live) == len(files):
        raise ValueError(f"{pattern} {_NO_DATA}")
    return data


def _refuse_history(others: list[Source], folder: str) -> None:
    """Refuse the folder of a history, whose checkpoint and JSON files would be taken for rows."""
    paths = (PurePath(other.path) for other in others)
    if any(HISTORY_STEP.fullmatch(x.name) and x.parent == PurePath(folder) for x in paths):
        raise ValueError(
            f"{folder} is a history of watch, which holds counts and no rows. {_READ_HISTORY}"
        )


def _check_unread(others: list[Source], data: list[Source], pattern: str) -> None:
    """Refuse a file of unknown type that seems to hold rows, and warn of the rest."""
    starts = set(map(_start_of, data[:_SAMPLED_FILES])) - {b""}
    n_seen: Counter[str] = Counter()
    for other in others:
        n_seen[suffix := suffix_of(other.path)] += 1
        is_sampled = n_seen[suffix] <= _SAMPLED_FILES and not _BACKUP.search(other.path)
        if _UNREAD_DATA.search(other.path):
            remedy = "Unpack it, or save its rows as CSV or Parquet"
        elif is_sampled and _start_of(other) in starts:
            remedy = "Give it the suffix of the other files"
        else:
            continue
        raise ValueError(
            f"{other} seems to hold rows, but files of its type are not read from folders. "
            f"{remedy}. To leave it out, name the files with a pattern such as *.csv."
        )
    names = show(sorted(PurePath(other.path).name for other in others))
    hint = f" {READ_STATES}" * any(str(other.path).endswith(".state") for other in others)
    warn(f"In {pattern}, these are not read, since their type is unknown: {names}.{hint}")


def _start_of(source: Source) -> bytes:
    """Return what the parts of a table start with: a header, a first JSON key, or a format."""
    with contextlib.suppress(ValueError, OSError, pa.ArrowException):
        if source.size:
            with source.open() as file:
                start = file.stream.read(256) if file.unit.is_text else file.format.encode()
            return re.split(rb'[\r\n]|":', start.lstrip(b"[ \r\n\t"))[0].strip(b"{ ")
    return b""


def _matches(pattern: str) -> list[Path]:
    """What a pattern matches, without bookkeeping that it does not spell out."""
    spelled = Path(pattern).parts
    matches = map(Path, sorted(glob.glob(pattern, recursive=True)))
    return [path for path in matches if not _is_bookkeeping(path, spelled)]


def _found_by(pattern: str) -> list[Source]:
    """The files in a folder, or behind a pattern."""
    if not (matches := [Path(pattern)] if os.path.lexists(pattern) else _matches(pattern)):
        raise FileNotFoundError(f"{pattern}: No such file or folder.")
    # With ** a file is matched itself, by way of its folders, and by way of links to those.
    seen: set[tuple[int, int]] = set()
    files: dict[tuple[str, str], Path] = {}
    disk = Disk()
    for match in sorted(
        matches, key=lambda path: disk.absolute(str(path)) != disk.resolve(str(path))
    ):
        for path in _in_folder(match, seen) if os.path.isdir(match) else [match]:
            folder, name = split_path(str(path))
            files.setdefault((disk.resolve(folder), name), path)
    order = {str(path): place for place, path in enumerate(matches)}

    @functools.cache
    def first_match(path: str) -> int:
        """The place of the first match that is this path, or a folder above it."""
        parent, place = split_path(path)[0] or os.curdir, order.get(path, len(order))
        return place if parent == path else min(place, first_match(parent))

    ordered = sorted(files.values(), key=lambda path: (first_match(str(path)), _in_order(path)))
    return _data_among(disk, ordered, matches, pattern)


def _behind(url: str, listings: Listings) -> list[Source]:
    """The same for a URL. A store is listed in one go, where a disk is walked folder by folder."""
    bucket = Bucket(url, listings)
    found = bucket.find()
    if found is not None and bucket.is_file(found):
        files = {found: LogEntry()} if is_web(url) else live_files(bucket, [found], named=True)
        return [bucket.source(path, entry) for path, entry in files.items()]
    matches = [found] if found else [] if is_web(url) else bucket.matches()
    spelled, paths = PurePosixPath(bucket.path).parts, dict[PurePath, None]()
    if not (matches := [m for m in matches if not _is_swept_in(m, spelled, bucket)]):
        raise FileNotFoundError(f"{redacted(url)}: No such file or folder.")
    for match in matches:
        paths |= dict.fromkeys([match] if bucket.is_file(match) else _in_prefix(bucket, match))
    return _data_among(bucket, list(paths), matches, redacted(url))


def _iceberg_version(location: str) -> list[Source]:
    """The files of the version of an Iceberg table that one metadata file describes."""
    store = Bucket(location, {}) if is_url(location) else Disk()
    path = PurePosixPath(store.path) if isinstance(store, Bucket) else Path(location).resolve()
    return [store.source(file, entry) for file, entry in iceberg_version(store, path).items()]


def _is_swept_in(path: PurePath, spelled: tuple[str, ...], bucket: Bucket) -> bool:
    """Whether a match is bookkeeping, or hidden: unlike `glob`, fsspec matches those too."""
    is_hidden = any(p.startswith(".") for p in path.parts) and not any(
        p.startswith(".") for p in spelled
    )
    return is_hidden or _is_bookkeeping(path, spelled, bucket.is_file)


def _in_prefix(bucket: Bucket, top: PurePath) -> list[PurePath]:
    return [p for p in bucket.below(top) if not any(map(_is_hidden, p.relative_to(top).parts))]


def _without_bookkeeping(patterns: list[str]) -> list[str]:
    """Drop the markers and work folders that a shell's wildcard swept in."""
    places = {p: Path(p).absolute() for p in patterns if not is_url(p)}
    shared = Path(os.path.commonpath([*places.values()] or [Path()])).parts
    swept = {p for p, place in places.items() if _is_bookkeeping(place, place.parts[:-1])}
    if doubtful := [p for p in places if p not in swept and _is_bookkeeping(places[p], shared)]:
        raise ValueError(
            f"{doubtful[0]} lies in a writer's work folder, so it may be unfinished or hold rows "
            "twice. Name the job's folder, or put the pattern in quotes: both leave such files out."
        )
    return patterns if len(patterns) == 1 else [p for p in patterns if p not in swept]


def find_sources(paths: FilePath | Iterable[FilePath]) -> list[Source]:
    """The files behind paths, URLs, globs and folders. One that would count twice is refused."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise ValueError("Name at least one file.")
    patterns = list(map(normalize, given))
    found: list[Source] = []
    named: dict[int, Path] = {}
    listings: Listings = {}
    disk = Disk()
    for pattern in _without_bookkeeping(patterns):
        if len(patterns) == 1 and PurePath(redacted(pattern)).match(f"metadata/{METADATA}"):
            found += _iceberg_version(pattern)
        elif is_url(pattern):
            found += _behind(pattern, listings)
        elif pattern == STDIN:
            found.append(Source(STDIN, None))
        elif os.path.lexists(pattern) and not Path(pattern).is_dir():
            named[len(found)] = Path(pattern)
            found.append(disk.source(Path(pattern), LogEntry()))
        else:
            found += _found_by(pattern)
    entries = live_files(disk, [*named.values()], named=True)
    for place, path in named.items():
        found[place] = dataclasses.replace(found[place], entry=entries.get(path, LogEntry()))
    # A shell's wildcard may have named the files of a log too.
    found = [x for place, x in enumerate(found) if place not in named or named[place] in entries]
    if not found:
        raise ValueError(
            f"No live file is left in {', '.join(map(redacted, patterns))}: all are bookkeeping, "
            "or not in a table's log."
        )
    _refuse_twice((source.path, identity_of(source)) for source in found)
    _refuse_copies(found, disk)
    return found


def identity_of(source: Source) -> Hashable:
    """Return what is equal for two names of one file."""
    if remote := source.remote:  # two signatures of one URL lead to one version
        return source.path.partition("://")[2], remote.size, remote.version or remote.path
    stdin = 0 if sys.stdin is None or source.path != STDIN else sys.stdin.fileno()
    return _inode_of(os.stat(stdin if source.path == STDIN else source.path))


def _refuse_twice(files: Iterable[tuple[str, Hashable]]) -> None:
    seen: dict[Hashable, str] = {}
    for path, identity in files:
        if (first := seen.get(identity)) is not None:
            alias = "" if first == path else f" (it is the same file as {first})"
            raise ValueError(f"{path} is given twice{alias}. Its rows would count twice.")
        seen[identity] = path


def _refuse_copies(sources: list[Source], disk: Disk) -> None:
    """Refuse a.csv beside a.csv.gz or a.parquet, one of which was likely made from the other."""
    seen: dict[str, Source] = {}
    for source in sources:
        stem = without_compression(source.path if source.remote else disk.absolute(source.path))
        stem = stem.rpartition(".")[0] if suffix_of(stem) in FORMATS else stem
        if (first := seen.setdefault(stem, source)).path != source.path:
            raise ValueError(
                f"{first} and {source} differ only in their suffixes, so they may hold the same "
                "rows. Name only one of them or, if their rows differ, rename one."
            )
