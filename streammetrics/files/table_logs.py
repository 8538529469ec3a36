"""Folders whose log says which files are live. Those that were replaced lie beside them."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from streammetrics.errors import warn
from streammetrics.files.sources import FORMATS, suffix_of

# Whether each file that a log names is live, or None if the log is beyond this reader.
Live = dict[str, bool] | None


def _name_in(entry: dict[str, str]) -> str:
    return unquote(entry["path"]).rpartition("/")[2]


def _delta(log: Path) -> Live:
    commits = sorted(log.glob("[0-9]" * 20 + ".json"))
    live: dict[str, bool] = {}
    if [int(commit.stem) for commit in commits] != [*range(len(commits) or 1)]:
        return None  # earlier commits are in a checkpoint
    for commit in commits:
        actions = [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
        added = [action["add"] for action in actions if action.get("add")]
        if any(entry.get("deletionVector") for entry in added):
            return None
        for verb in ("cdc", "remove", "add"):
            live |= {
                _name_in(action[verb]): verb == "add" for action in actions if action.get(verb)
            }
    return live


def _spark_stream(log: Path) -> Live:
    batches = (path.read_bytes().splitlines()[1:] for path in log.glob("[0-9]*"))
    return {_name_in(json.loads(line)): True for lines in batches for line in lines}


def _iceberg(log: Path) -> Live:
    """Its lists of files are in Avro, but their number shows whether all that lie here are live."""
    versions = (json.loads(path.read_bytes()) for path in log.glob("*.metadata.json"))
    table = max(versions, key=lambda version: version["last-updated-ms"])
    current = [
        s for s in table.get("snapshots", ()) if s["snapshot-id"] == table["current-snapshot-id"]
    ]
    totals = current[0].get("summary", {}) if current else {}
    present = {path.name for path in log.parent.rglob("[!.]*.parquet")}
    whole = (
        totals.get("total-data-files") == str(len(present))
        and totals.get("total-delete-files") == "0"
    )
    return dict.fromkeys(present, True) if whole else None


# Each sort of table: the folder of its log, what must be in that, and its reader.
_LOGS: dict[str, tuple[str, str, Callable[[Path], Live]]] = {
    "a Delta table": ("_delta_log", "*", _delta),
    "the output of a Spark stream": ("_spark_metadata", "*", _spark_stream),
    "an Iceberg table": ("metadata", "*.metadata.json", _iceberg),
    "a Hudi table": (".hoodie", "*", lambda _: None),
}


def _routes(path: Path) -> set[Path]:
    """The path with more and more of it resolved, since a link may lead into a table or out."""
    splits = ((start, path.relative_to(start)) for start in (path, *path.parents))
    return {start.resolve() / rest for start, rest in splits if ".." not in rest.parts}


def live_files(files: list[Path], named: bool) -> list[Path]:
    """The files that no log calls dead. A dead one that was `named` is refused."""
    routes = cache(_routes)
    within: dict[Path, list[tuple[Path, Path]]] = defaultdict(list)
    for path in files:
        places = {folder / path.name for folder in routes(path.absolute().parent)}
        for place in places | {path.resolve()} if path.is_symlink() else places:
            within[place.parent].append((path, place))
    below: dict[Path, list[tuple[Path, Path]]] = defaultdict(list)
    for folder, paths in within.items():
        for root in (folder, *folder.parents):
            below[root] += paths
    dead: set[Path] = set()
    for root, paths in below.items():
        for sort, (name, mark, read) in _LOGS.items():
            if any((root / name).glob(mark)):
                if (live := _tried(read, root / name)) is not None:  # the log itself is no data
                    dead |= {path for path, place in paths if place.match(f"{name}/{mark}")}
                dead |= _dead(root, sort, [p for p in paths if p[0] not in dead], live, named)
    return [path for path in files if path not in dead]


def _tried(read: Callable[[Path], Live], log: Path) -> Live:
    try:
        return read(log)
    except (ValueError, LookupError, TypeError):
        return None


def _own(root: Path, paths: list[tuple[Path, Path]], live: Live) -> dict[Path, str]:
    """The files that the log speaks for, each with its name in the table."""
    # A Spark stream may write text too.
    suffixes = {s for s in FORMATS if FORMATS[s] == "parquet"} | set(map(suffix_of, live or ()))
    return {
        path: place.name
        for path, place in paths
        if suffix_of(place) in suffixes
        # A file that was never committed lies in the table's folder, or in a partition.
        and (
            live is None
            or place.name in live
            or all("=" in part for part in place.parts[len(root.parts) : -1])
        )
    }


def _dead(
    root: Path, sort: str, paths: list[tuple[Path, Path]], live: Live, named: bool
) -> set[Path]:
    if not (own := _own(root, paths, live)):
        return set()
    if live is None:
        message = (
            f"{root} is {sort} whose files may hold deleted rows. Export its live rows with its "
            "own library, to a Parquet file elsewhere."
        )
        if not named:
            raise ValueError(message)
        warn(message)
        return set()
    dead = {path for path, name in own.items() if not live.get(name)}
    if named and dead:
        raise ValueError(f"{root} is {sort}, and {min(dead)} is no longer in it. Name the folder.")
    lost = {name for name in live if live[name]}.difference(own.values())
    if not named and lost and (lost := lost - {path.name for path in root.rglob("*")}):
        raise ValueError(f"{root} is {sort}, and its file {min(lost)} is missing.")
    if others := [path for path, _ in paths if path not in own]:
        warn(f"{root} is {sort}. Files that are no part of it are read too, such as {min(others)}.")
    return dead
