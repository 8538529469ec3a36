"""Folders whose log says which files are live. Those that were replaced lie beside them."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from streammetrics.errors import warn

Live = set[str] | None  # the names of the live files, or None if the log is beyond this reader


def _name_in(entry: dict[str, str]) -> str:
    return unquote(entry["path"]).rpartition("/")[2]


def _delta(log: Path) -> Live:
    commits = sorted(log.glob("[0-9]" * 20 + ".json"))
    live: set[str] = set()
    if [int(commit.stem) for commit in commits] != [*range(len(commits) or 1)]:
        return None  # earlier commits are in a checkpoint
    for commit in commits:
        actions = [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
        added = [action["add"] for action in actions if action.get("add")]
        if any(entry.get("deletionVector") for entry in added):
            return None
        live -= {_name_in(action["remove"]) for action in actions if action.get("remove")}
        live |= set(map(_name_in, added))
    return live


def _spark_stream(log: Path) -> Live:
    batches = (path.read_bytes().splitlines()[1:] for path in log.glob("[0-9]*"))
    return {_name_in(json.loads(line)) for lines in batches for line in lines}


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
    return present if whole else None


# Each sort of table: the folder of its log, what must be in that, and its reader.
_LOGS: dict[str, tuple[str, str, Callable[[Path], Live]]] = {
    "a Delta table": ("_delta_log", "*", _delta),
    "the output of a Spark stream": ("_spark_metadata", "*", _spark_stream),
    "an Iceberg table": ("metadata", "*.metadata.json", _iceberg),
    "a Hudi table": (".hoodie", "*", lambda _: None),
}


def live_files(files: list[Path], named: bool) -> list[Path]:
    """The files that no log calls dead. If they were `named` one by one, none is left out."""
    within = defaultdict(list)
    for path in files:
        within[path.absolute().parent].append(path)
    below: dict[Path, list[Path]] = defaultdict(list)
    for folder, paths in within.items():
        for root in (folder, *folder.parents):
            below[root] += paths
    dead: set[Path] = set()
    for root, paths in below.items():
        for sort, (name, mark, read) in _LOGS.items():
            if any((root / name).glob(mark)):
                dead |= _dead(root, sort, paths, _tried(read, root / name), named)
    return [path for path in files if path not in dead]


def _tried(read: Callable[[Path], Live], log: Path) -> Live:
    try:
        return read(log)
    except (ValueError, LookupError, TypeError):
        return None


def _dead(root: Path, sort: str, paths: list[Path], live: Live, named: bool) -> set[Path]:
    if live is None:
        message = (
            f"{root} is {sort} whose files may hold deleted rows. Export its live rows with its "
            "own library, to a Parquet file elsewhere."
        )
        if not named:
            raise ValueError(message)
        warn(message)
        return set()
    dead = {path for path in paths if path.name not in live}
    if named and 0 < len(dead) < len(paths):
        raise ValueError(f"{root} is {sort}, and {min(dead)} is no longer in it. Name the folder.")
    if not named and (lost := live - {path.name for path in root.rglob("*")}):
        raise ValueError(f"{root} is {sort}, and its file {min(lost)} is missing.")
    return set() if named else dead
