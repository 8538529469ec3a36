"""Which files stand behind paths, globs and folders."""

import glob
import os
import re
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from stat import S_ISREG
from typing import Any

from streammetrics.errors import show, warn
from streammetrics.files.sources import FORMATS, STDIN, Source, suffix_of
from streammetrics.files.table_logs import live_files
from streammetrics.state import FilePath

# What Spark, Hadoop and Delta keep beside the data. A shell's `job/*` names these too.
_WORK_FOLDERS = {"_temporary", "_spark_metadata", "_delta_log", "_change_data"}
_MARKERS = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_\w+)")


def _is_bookkeeping(path: Path, asked_for: Iterable[str]) -> bool:
    """Whether a writer keeps this for itself. Names that were `asked_for` do not count."""
    unasked = set(path.parts).difference(asked_for)
    marker = path.name in unasked and _MARKERS.fullmatch(path.name) and path.is_file()
    return bool(marker or unasked & _WORK_FOLDERS)


def _is_hidden(name: str) -> bool:
    """Writers mark what is not data with a first character. `_day=1` is a column, though."""
    return name.startswith((".", "_")) and not re.match(r"_\w+=", name)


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
    if others:
        warn(f"In {top}, these are not read, since their type is unknown: {show(sorted(others))}.")
    return sorted(files)


def _matches(pattern: str) -> list[Path]:
    """What a pattern matches, without bookkeeping that it does not spell out."""
    spelled = Path(pattern).parts
    matches = map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
    return [path for path in matches if not _is_bookkeeping(path, spelled)]


def _found_by(pattern: str) -> list[Path]:
    """The files in a folder, or behind a pattern."""
    if not (matches := [Path(pattern)] if os.path.lexists(pattern) else _matches(pattern)):
        if re.match(r"\w+://?", pattern):
            raise ValueError(f"{pattern}: Only local files are read. Copy it here, or pipe it in.")
        raise FileNotFoundError(f"{pattern}: No such file or folder.")
    # With ** a file is matched itself, by way of its folders, and by way of links to those.
    seen: set[tuple[int, int]] = set()
    files: dict[Path, Path] = {}
    for match in sorted(matches, key=lambda path: path.absolute() != path.resolve()):
        for path in _in_folder(match, seen) if match.is_dir() else [match]:
            files.setdefault(path.parent.resolve() / path.name, path)
    if not files:
        raise ValueError(f"{pattern} holds no CSV, Parquet, Arrow or JSON Lines file.")
    order = {path: place for place, path in enumerate(matches)}
    ranks = {
        path: min(order.get(p, len(order)) for p in (path, *path.parents))
        for path in files.values()
    }
    return live_files(sorted(ranks, key=lambda path: (ranks[path], path)), named=False)


def _without_bookkeeping(patterns: list[str]) -> list[str]:
    """Drops what a shell's wildcard swept in. A file in a work folder may be meant, so it stays."""
    places = [Path(pattern).absolute() for pattern in patterns]
    shared = Path(os.path.commonpath(places)).parts
    kept = [n for n, place in enumerate(places) if not _is_bookkeeping(place, place.parts[:-1])]
    if doubtful := [patterns[n] for n in kept if _is_bookkeeping(places[n], shared)]:
        warn(f"Files in a writer's work folder are read if named, such as {doubtful[0]}.")
    return patterns if len(patterns) == 1 else [patterns[n] for n in kept]


def find_sources(paths: FilePath | Iterable[FilePath]) -> list[Source]:
    """The files behind paths, globs and folders. One that would be counted twice is refused."""
    given: list[Any] = [paths]
    if isinstance(paths, Iterable) and not (isinstance(paths, str) or hasattr(paths, "columns")):
        given = list(paths)
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise ValueError(f"This reads files by path, not a {type(paths).__name__}. Use update.")
    if not given:
        raise ValueError("Name at least one file.")
    patterns = [p if p == STDIN else str(Path(p).expanduser()) for p in map(os.fspath, given)]
    found, named = [], []
    for pattern in _without_bookkeeping(patterns):
        if pattern == STDIN:
            found.append((STDIN, os.fstat(0 if sys.stdin is None else sys.stdin.fileno())))
        elif os.path.lexists(pattern) and not Path(pattern).is_dir():
            named.append(Path(pattern))
            found.append((pattern, named[-1].stat()))
        else:
            found += [(str(path), path.stat()) for path in _found_by(pattern)]
    live_files(named, named=True)
    if not found:
        raise ValueError(
            f"No live file is left in {', '.join(patterns)}: all are bookkeeping, or not in a "
            "table's log."
        )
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
