"""Which files stand behind paths, globs and folders."""

import dataclasses
import glob
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path, PurePath, PurePosixPath
from stat import S_ISREG
from typing import Any

from streammetrics.errors import show, warn
from streammetrics.io.sources import FORMATS, STDIN, LogEntry, Source, suffix_of
from streammetrics.io.stores import Bucket, Disk, Listings
from streammetrics.io.table_logs import live_files
from streammetrics.remote import is_url, is_web, redacted
from streammetrics.storage import FilePath, normalize

# What Spark, Hadoop and Delta keep beside the data. A shell's `job/*` names these too.
_WORK_FOLDERS = {"_temporary", "_spark_metadata", "_delta_log", "_change_data"}
_NO_DATA = "holds no CSV, Parquet, Arrow, JSON Lines or Excel file."
_MARKERS = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_\w+)")


def _is_bookkeeping(
    path: PurePath, asked_for: Iterable[str], is_file: Callable[[Any], bool] = Path.is_file
) -> bool:
    """Whether a writer keeps this for itself. Names that were `asked_for` do not count."""
    unasked = set(path.parts).difference(asked_for)
    marker = path.name in unasked and _MARKERS.fullmatch(path.name) and is_file(path)
    return bool(marker or unasked & _WORK_FOLDERS)


def _is_hidden(name: str) -> bool:
    """Writers mark what is not data with a first character. `_day=1` is a column, though."""
    return name.startswith((".", "_", "~$")) and not re.match(r"_\w+=", name)


def _in_folder(top: Path, seen: set[tuple[int, int]]) -> list[Path]:
    """The data files at any depth. A folder that links make reachable twice is read once."""
    files, others, folders = [], [], deque([top])
    while folders:
        folder = folders.popleft()
        if (identity := (folder.stat().st_dev, folder.stat().st_ino)) in seen:
            continue
        seen.add(identity)
        for path in (path for path in folder.iterdir() if not _is_hidden(path.name)):
            wanted = suffix_of(path) in ("", *FORMATS)
            if wanted and not path.exists():
                raise ValueError(f"{path} is a link to nothing. Mend it, or remove it.")
            if path.is_dir():  # links go last, since a folder's own name may hold a column
                (folders.append if path.is_symlink() else folders.appendleft)(path)
            elif wanted and path.is_file():
                files.append(path)
            else:
                others.append(path.name)
    _warn_of_unread(str(top), others)
    return sorted(files)


def _warn_of_unread(folder: str, names: list[str]) -> None:
    if names:
        listing = show(sorted(names))
        warn(f"In {folder}, these are not read, since their type is unknown: {listing}.")


def _matches(pattern: str) -> list[Path]:
    """What a pattern matches, without bookkeeping that it does not spell out."""
    spelled = Path(pattern).parts
    matches = map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
    return [path for path in matches if not _is_bookkeeping(path, spelled)]


def _found_by(pattern: str) -> dict[Path, LogEntry]:
    """The files in a folder, or behind a pattern."""
    if not (matches := [Path(pattern)] if os.path.lexists(pattern) else _matches(pattern)):
        raise FileNotFoundError(f"{pattern}: No such file or folder.")
    # With ** a file is matched itself, by way of its folders, and by way of links to those.
    seen: set[tuple[int, int]] = set()
    files: dict[Path, Path] = {}
    for match in sorted(matches, key=lambda path: path.absolute() != path.resolve()):
        for path in _in_folder(match, seen) if match.is_dir() else [match]:
            files.setdefault(path.parent.resolve() / path.name, path)
    if not files:
        raise ValueError(f"{pattern} {_NO_DATA}")
    order = {path: place for place, path in enumerate(matches)}
    ranks = {
        path: min(order.get(p, len(order)) for p in (path, *path.parents))
        for path in files.values()
    }
    return live_files(Disk(), sorted(ranks, key=lambda path: (ranks[path], path)), named=False)


def _behind(url: str, listings: Listings) -> list[Source]:
    """The same for a URL. A store is listed in one go, where a disk is walked folder by folder."""
    bucket = Bucket(url, listings)
    found = bucket.find()
    if found is not None and bucket.is_file(found):
        files = {found: LogEntry()} if is_web(url) else live_files(bucket, [found], named=True)
    else:
        matches = [found] if found else [] if is_web(url) else bucket.matches()
        spelled, paths = PurePosixPath(bucket.path).parts, dict[PurePath, None]()
        if not (matches := [m for m in matches if not _is_swept_in(m, spelled, bucket)]):
            raise FileNotFoundError(f"{redacted(url)}: No such file or folder.")
        for match in matches:
            paths |= dict.fromkeys([match] if bucket.is_file(match) else _in_prefix(bucket, match))
        if not paths:
            raise ValueError(f"{redacted(url)} {_NO_DATA}")
        files = live_files(bucket, list(paths), named=False)
    return [
        Source(bucket.name(path), (remote := bucket.remote(path)).size, entry=entry, remote=remote)
        for path, entry in files.items()
    ]


def _is_swept_in(path: PurePath, spelled: tuple[str, ...], bucket: Bucket) -> bool:
    """Whether a match is bookkeeping, or hidden: unlike `glob`, fsspec matches those too."""
    is_hidden = any(p.startswith(".") for p in path.parts) and not any(
        p.startswith(".") for p in spelled
    )
    return is_hidden or _is_bookkeeping(path, spelled, bucket.is_file)


def _in_prefix(bucket: Bucket, top: PurePath) -> list[PurePath]:
    paths = [p for p in bucket.below(top) if not any(map(_is_hidden, p.relative_to(top).parts))]
    known = {"", *FORMATS}
    _warn_of_unread(bucket.name(top), [p.name for p in paths if suffix_of(p) not in known])
    return [path for path in paths if suffix_of(path) in known]


def _without_bookkeeping(patterns: list[str]) -> list[str]:
    """Drops what a shell's wildcard swept in. A file in a work folder may be meant, so it stays."""
    places = {p: Path(p).absolute() for p in patterns if not is_url(p)}
    shared = Path(os.path.commonpath([*places.values()] or [Path()])).parts
    swept = {p for p, place in places.items() if _is_bookkeeping(place, place.parts[:-1])}
    if doubtful := [p for p in places if p not in swept and _is_bookkeeping(places[p], shared)]:
        warn(f"Files in a writer's work folder are read if named, such as {doubtful[0]}.")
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
    for pattern in _without_bookkeeping(patterns):
        if is_url(pattern):
            found += _behind(pattern, listings)
        elif pattern == STDIN:
            found.append(Source(STDIN, None))
        elif os.path.lexists(pattern) and not Path(pattern).is_dir():
            named[len(found)] = Path(pattern)
            found.append(_local(pattern, LogEntry()))
        else:
            found += [_local(str(path), entry) for path, entry in _found_by(pattern).items()]
    entries = live_files(Disk(), [*named.values()], named=True)
    for place, path in named.items():
        found[place] = dataclasses.replace(found[place], entry=entries.get(path, LogEntry()))
    if not found:
        raise ValueError(
            f"No live file is left in {', '.join(map(redacted, patterns))}: all are bookkeeping, "
            "or not in a table's log."
        )
    _refuse_twice((source.path, _identity(source)) for source in found)
    return found


def _local(path: str, entry: LogEntry) -> Source:
    stat = Path(path).stat()
    return Source(path, stat.st_size if S_ISREG(stat.st_mode) else None, entry=entry)


def _identity(source: Source) -> Hashable:
    if remote := source.remote:  # two signatures of one URL lead to one version
        return source.path.partition("://")[2], remote.size, remote.version or remote.path
    stdin = 0 if sys.stdin is None or source.path != STDIN else sys.stdin.fileno()
    stat = os.fstat(stdin) if source.path == STDIN else Path(source.path).stat()
    return stat.st_dev, stat.st_ino


def _refuse_twice(files: Iterable[tuple[str, Hashable]]) -> None:
    seen: dict[Hashable, str] = {}
    for path, identity in files:
        if (first := seen.get(identity)) is not None:
            alias = "" if first == path else f" (it is the same file as {first})"
            raise ValueError(f"{path} is given twice{alias}. Its rows would count twice.")
        seen[identity] = path
