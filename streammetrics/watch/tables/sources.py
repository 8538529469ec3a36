"""Which sources of a run are tables, and the feeds that read them."""

import contextlib
import functools
import glob
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from streammetrics.io import databases
from streammetrics.io.sources import FORMATS, suffix_of
from streammetrics.remote import is_url, redacted
from streammetrics.state import State
from streammetrics.watch.events import EventReader
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.sources.kafka import SCHEME
from streammetrics.watch.sources.listing import PIPE, is_log_name, is_pipe
from streammetrics.watch.sources.stream import Names
from streammetrics.watch.tables import ledger
from streammetrics.watch.tables.checksums import scan_database
from streammetrics.watch.tables.feed import TableBuffer, TableFeed
from streammetrics.watch.tables.records import RecordFormat
from streammetrics.watch.tables.scans import FilePartitions, Scan, Wanted

_TABLE_LOGS = ("_delta_log", "metadata/*.metadata.json")


class TableNames(NamedTuple):
    """The sources of predictions, or those of truths, that are tables."""

    names: Sequence[str] = ()
    table: str | None = None  # in the database that `names` holds


def split_sources(
    names: Names, tables: tuple[str | None, str | None], saved: State
) -> tuple[Names, tuple[TableNames, TableNames]]:
    """Return the sources that are logs, the tables of predictions and the tables of truths."""
    predictions = _find_tables(names.events, tables[0], "--table", saved)
    truths = _find_tables(names.truths, tables[1], "--truth-table", saved)
    logs = names._replace(
        events=[name for name in names.events if name not in predictions.names],
        truths=[name for name in names.truths if name not in truths.names],
    )
    return logs, (predictions, truths)


def _find_tables(names: Sequence[str], table: str | None, flag: str, saved: State) -> TableNames:
    """Pick the tables among some sources. One that was a table stays one while it has no files."""
    if table is not None:
        if len(names) != 1 or names[0] == PIPE:
            raise ValueError(f"{flag} takes one database.")
        return TableNames(names, table)
    if any(map(databases.is_database, names)):
        raise ValueError(f"That is a database. Name one of its tables with {flag}.")
    return TableNames([x for x in names if redacted(x) in saved.get("names", ()) or _is_table(x)])


def _is_table(name: str) -> bool:
    """Local JSON is a log, which grows by lines. So is a folder that holds any log."""
    if is_url(name) or is_pipe(name):
        return is_url(name) and not name.startswith(SCHEME)
    if not Path(name).is_dir() and suffix_of(name) in FORMATS:
        return FORMATS[suffix_of(name)] != "jsonl" or name.endswith(".metadata.json")
    if any(next(Path(name).glob(log), None) for log in _TABLE_LOGS):
        return True
    pattern = f"{glob.escape(name)}/**" if Path(name).is_dir() else name
    paths = list(_files_behind(pattern))
    has_table = any(FORMATS.get(suffix_of(path), "jsonl") != "jsonl" for path in paths)
    return has_table and not any(is_log_name(x.name) and x.name[0] != "_" for x in paths)


def _files_behind(pattern: str) -> Iterator[Path]:
    for path in map(Path, glob.iglob(pattern, recursive=True)):  # noqa: PTH207
        yield from path.rglob("*") if path.is_dir() and not pattern.endswith("**") else [path]


def open_feeds(
    tables: tuple[TableNames, TableNames],
    plan: WatchPlan,
    reader: EventReader,
    database: sqlite3.Connection,
    saved: State,
    own: list[Path],
    pause: float | None,
) -> list[TableBuffer]:
    """Return a buffer for the predictions and one for the truths, as far as those are tables.

    `saved` is their part of the position, and `own` are the paths that the run itself writes.
    """
    if not any(x.names for x in tables):
        return []
    if tables[0].names and plan.fields.time is None:
        raise ValueError(
            "A table needs --time, so that a row which is written again goes to the same step. "
            "Name a column of times or dates, or the folders' column, such as day in "
            "day=2024-05-01. To count a table once, use report."
        )
    if tables[0].names and plan.fields.id is None and plan.has_challenger:
        raise ValueError("With a table, --against needs --id, which pairs the two models' rows.")
    ledger.prepare(database, is_new=not saved)
    saved["names"] = [redacted(name) for x in tables if x.table is None for name in x.names]
    buffers = []
    for is_truth, source in zip((False, True), tables, strict=True):
        if source.names:
            records = RecordFormat(plan, reader, is_truth, saved)
            # The truths may lie in the folder of the predictions.
            others = [] if is_truth else [Path(x) for x in tables[1].names if not is_url(x)]
            opener = functools.partial(_open_scan, source, records.wanted(), is_truth, own + others)
            feed = TableFeed(database, records, opener, source.table is not None, pause, saved)
            buffers.append(TableBuffer(feed, records, saved))
    return buffers


def _open_scan(
    source: TableNames, wanted: Wanted, is_truth: bool, excluded: list[Path], is_known: bool
) -> AbstractContextManager[Scan]:
    if source.table is not None:
        flag = "truth_table" if is_truth else "table"
        return scan_database(source.names[0], source.table, flag, wanted)
    starts = tuple(f"{path.absolute().as_posix()}/" for path in excluded)
    scan = FilePartitions(source.names, wanted, is_known, lambda x: f"{x}/".startswith(starts))
    return contextlib.nullcontext(scan)
