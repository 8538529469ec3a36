"""Folders whose log says which files are live. Those that were replaced lie beside them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TypeVar
from urllib.parse import unquote

from streammetrics.errors import warn
from streammetrics.io import delta
from streammetrics.io.sources import FORMATS, LogEntry, suffix_of
from streammetrics.io.stores import Store

P = TypeVar("P", bound=PurePath)
Live = dict[str, LogEntry]  # by a file's path in the table, or by its name

_IN_DOUBT = "whose files may hold deleted rows"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _delta(store: Store, log: PurePath) -> Live:
    return delta.live_in(store.address(log.parent))


def _spark_stream(store: Store, log: PurePath) -> Live:
    lines = (
        line for path in store.glob(log, "[0-9]*") for line in store.read(path).splitlines()[1:]
    )
    return {unquote(json.loads(line)["path"]).rpartition("/")[2]: LogEntry() for line in lines}


def _iceberg(store: Store, log: PurePath) -> Live:
    """Its lists of files are in Avro, but their number shows whether all that lie here are live."""
    versions = (json.loads(store.read(path)) for path in store.glob(log, "*.metadata.json"))
    table = max(versions, key=lambda version: version["last-updated-ms"])
    current = [
        s for s in table.get("snapshots", ()) if s["snapshot-id"] == table["current-snapshot-id"]
    ]
    totals = current[0].get("summary", {}) if current else {}
    present = {path.name for path in store.below(log.parent) if path.match("[!.]*.parquet")}
    if (totals.get("total-data-files"), totals.get("total-delete-files")) != (
        str(len(present)),
        "0",
    ):
        raise ValueError(_IN_DOUBT)
    return dict.fromkeys(present, LogEntry())


def _hudi(store: Store, log: PurePath) -> Live:
    raise ValueError(_IN_DOUBT)


# Each sort of table: the folder of its log, what must be in that, and its reader.
_LOGS: dict[str, tuple[str, str, Callable[[Store, PurePath], Live]]] = {
    "a Delta table": ("_delta_log", "*", _delta),
    "the output of a Spark stream": ("_spark_metadata", "*", _spark_stream),
    "an Iceberg table": ("metadata", "*.metadata.json", _iceberg),
    "a Hudi table": (".hoodie", "*", _hudi),
}


def live_files(store: Store, files: Sequence[P], named: bool) -> dict[P, LogEntry]:
    """The files that no log calls dead. A dead one that was `named` is refused."""
    within: dict[PurePath, list[tuple[P, PurePath]]] = defaultdict(list)
    for path in files:
        for place in store.places(path):
            within[place.parent].append((path, place))
    below: dict[PurePath, list[tuple[P, PurePath]]] = defaultdict(list)
    for folder, paths in within.items():
        for root in (folder, *folder.parents):
            below[root] += paths
    entries: dict[P, LogEntry | None] = dict.fromkeys(files, LogEntry())
    for root, paths in below.items():
        for sort, (name, mark, _) in _LOGS.items():
            if store.glob(root / name, mark):
                alive = [pair for pair in paths if entries[pair[0]] is not None]
                entries |= _look_up_entries(store, root, sort, alive, named)
    return {path: entry for path, entry in entries.items() if entry is not None}


def _look_up_entries(
    store: Store, root: PurePath, sort: str, paths: list[tuple[P, PurePath]], named: bool
) -> dict[P, LogEntry | None]:
    """The entry of each file that a log speaks for, or None if the file is no live data."""
    (name, mark, read), table = _LOGS[sort], f"{store.name(root)} is {sort}"
    try:
        live = read(store, root / name)
    except (ValueError, LookupError, TypeError, ImportError) as error:
        if not _files_of_table(root, paths, None):
            return {}
        if isinstance(error, ImportError):
            raise ImportError(f"{table}. {error}") from None
        why = error if type(error) is ValueError else _IN_DOUBT
        message = f"{table} {why}. Export its live rows with its own library, to a Parquet file."
        # Outside Delta, a file that was named may well be live, so it only gets a warning.
        if not named or read is _delta:
            raise ValueError(message) from None
        warn(message)
        return {}
    log = {path for path, place in paths if place.match(f"{name}/{mark}")}
    own = _files_of_table(root, [pair for pair in paths if pair[0] not in log], live)
    if named and (dead := [path for path, key in own.items() if key not in live]):
        raise ValueError(
            f"{table}, and {store.name(min(dead))} is no longer in it. Name the folder."
        )
    lost = live.keys() - own.values() if own and not named else set()
    if lost and (lost := lost - {_key_in_log(root, place, live) for place in store.below(root)}):
        raise ValueError(f"{table}, and its file {min(lost)} is missing.")
    if own and (others := [path for path, _ in paths if path not in own and path not in log]):
        first = store.name(min(others))
        warn(f"{table}. Files that are no part of it are read too, such as {first}.")
    return dict.fromkeys(log) | {path: live.get(key) for path, key in own.items()}


def _key_in_log(root: PurePath, place: PurePath, live: Live) -> str:
    """Spark gives the files of several partitions one name, so a path goes before a name."""
    inner = "/".join(place.parts[len(root.parts) :])
    return inner if inner in live else place.name


def _files_of_table(
    root: PurePath, paths: list[tuple[P, PurePath]], live: Live | None
) -> dict[P, str]:
    """The files that the log speaks for, each with its key there."""
    # A Spark stream may write text too.
    suffixes = {s for s in FORMATS if FORMATS[s] == "parquet"} | set(map(suffix_of, live or ()))
    own: dict[P, str] = {}
    for path, place in paths:
        key = _key_in_log(root, place, live or {})
        # A dead file lies in the table's folder or in a partition, or has a writer's random name.
        is_own = _UUID.search(place.name) or all(
            "=" in p for p in place.parts[len(root.parts) : -1]
        )
        is_known = own.get(path) in (live or ())  # as live, by another route
        if (
            suffix_of(place) in suffixes
            and (live is None or key in live or is_own)
            and not is_known
        ):
            own[path] = key
    return own
