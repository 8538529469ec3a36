"""Folders whose log says which files are live. Those that were replaced lie beside them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import TypeVar
from urllib.parse import unquote

from streammetrics.io import delta, iceberg
from streammetrics.io.sources import FORMATS, LogEntry, is_named_as_data, suffix_of
from streammetrics.io.stores import Store

P = TypeVar("P", bound=PurePath)
Live = dict[str, LogEntry]  # by a file's path in the table, or by its name

_IN_DOUBT = "whose files may hold deleted rows"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _AmbiguousVersionError(ValueError):
    """A log with several possible ends. Its message has a way out of its own."""


def _spark_stream(store: Store, log: PurePath) -> Live:
    lines = (
        line for path in store.glob(log, "[0-9]*") for line in store.read(path).splitlines()[1:]
    )
    return {unquote(json.loads(line)["path"]).rpartition("/")[2]: LogEntry() for line in lines}


def _iceberg(store: Store, log: PurePath) -> Live:
    if isinstance(found := iceberg.current_metadata(store, log), list):
        raise _AmbiguousVersionError(
            f"of which only its catalog knows the current version, since it has both "
            f"{found[0].name} and {found[1].name}. Give the path of its current metadata file."
        )
    return iceberg.live_in(store, found)


def _hudi(store: Store, log: PurePath) -> Live:
    raise ValueError(_IN_DOUBT)


# Each sort of table: the folder of its log, what must be in that, and its reader.
_LOGS: dict[str, tuple[str, str, Callable[[Store, PurePath], Live]]] = {
    "a Delta table": ("_delta_log", "*", delta.live_in),
    "the output of a Spark stream": ("_spark_metadata", "*", _spark_stream),
    "an Iceberg table": ("metadata", iceberg.METADATA, _iceberg),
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
    (name, _, read), table = _LOGS[sort], f"{store.name(root)} is {sort}"
    try:
        live = read(store, root / name)
    except (ValueError, LookupError, TypeError, ImportError) as error:
        if not _files_of_table(root, paths, None):
            return {}
        if isinstance(error, ImportError):
            raise ImportError(f"{table}. {error}") from None
        if isinstance(error, _AmbiguousVersionError):
            raise ValueError(f"{table} {error}") from None
        raise _unreadable(table, error if type(error) is ValueError else _IN_DOUBT) from None
    log = {path for path, place in paths if place.parent == root / name}
    own = _files_of_table(root, [pair for pair in paths if pair[0] not in log], live)
    if named and (dead := [path for path, key in own.items() if key not in live]):
        raise ValueError(
            f"{table}, and {store.name(min(dead))} is no longer in it. Name the folder."
        )
    lost = live.keys() - own.values() if own and not named else set()
    if lost and (lost := lost - {_key_in_log(root, place, live) for place in store.below(root)}):
        raise ValueError(f"{table}, and its file {min(lost)} is missing.")
    others = [p for p, _ in paths if p not in own and p not in log and is_named_as_data(p)]
    if own and others:
        raise ValueError(
            f"{table}, and {store.name(min(others))} is no part of it. Move that file out of the "
            "table's folder. To count both, then name both."
        )
    return dict.fromkeys(log) | {path: live.get(key) for path, key in own.items()}


def _unreadable(table: str, why: object) -> ValueError:
    return ValueError(
        f"{table} {why}. Export its live rows with its own library, to a Parquet file elsewhere."
    )


def iceberg_version(store: Store, metadata_file: PurePath) -> dict[PurePath, LogEntry]:
    """The live files of the Iceberg table that this metadata file describes."""
    table, root = f"{store.name(metadata_file)} is of an Iceberg table", metadata_file.parents[1]
    try:
        live = {root / key: x for key, x in iceberg.live_in(store, metadata_file).items()}
    except ValueError as error:
        raise _unreadable(table, error) from None
    if lost := live.keys() - store.below(root):
        raise ValueError(f"{table}, and its file {store.name(min(lost))} is missing.")
    return live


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
