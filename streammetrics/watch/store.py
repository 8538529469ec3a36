"""The checkpoint of `watch`: a SQLite database that holds a state beside the waiting IDs.

One transaction therefore saves the counts, the positions in the sources and the IDs together.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from streammetrics.io.checkpoint import Checkpoint
from streammetrics.state import VERSION, State, from_bytes
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.sources.source import rewind

_APPLICATION_ID = int.from_bytes(b"smWt")
_DATABASE_MAGIC = b"SQLite format 3\0"
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_OWN_HISTORY = "Give each its own --history, and add those up with merge."


@contextlib.contextmanager
def connect(path: Path | None) -> Iterator[sqlite3.Connection]:
    """Open the database, or a temporary one without a path. Closing rolls back what is unsaved."""
    # SQLite would delete any file that has its journal's name. An idle journal starts with zeros.
    if path is not None and _journal_start(path).strip(b"\0") not in (b"", _JOURNAL_MAGIC):
        raise ValueError(f"{path}-journal is another program's file. Choose another checkpoint.")
    name = path.absolute() if path else ""
    with contextlib.closing(sqlite3.connect(name, timeout=1)) as database:
        _lock_and_prepare(database, path)
        yield database


def _lock_and_prepare(database: sqlite3.Connection, path: Path | None) -> None:
    """Lock the database for this process, check that it is a checkpoint, and set it up."""
    database.execute("pragma locking_mode = exclusive")
    database.execute("begin exclusive")
    (application_id,) = database.execute("pragma application_id").fetchone()
    (version,) = database.execute("pragma user_version").fetchone()
    has_tables = database.execute("select 1 from sqlite_master").fetchone()
    if has_tables and application_id != _APPLICATION_ID:
        raise ValueError(f"{path} is another program's database. Choose another name.")
    if version > VERSION:
        raise ValueError(f"{path} was written by a later release. Upgrade streammetrics.")
    for setting in (
        f"application_id = {_APPLICATION_ID}",
        f"user_version = {VERSION}",
        "cache_size = -16000",
        "secure_delete = off",
    ):
        database.execute(f"pragma {setting}")
    database.execute("create table if not exists checkpoint (id integer primary key, state blob)")


def commit(database: sqlite3.Connection, checkpoint: Checkpoint[State]) -> None:
    """Save the checkpoint, in one transaction with all changes to the IDs since the last one."""
    database.execute("replace into checkpoint values (1, ?)", [checkpoint.to_bytes()])
    database.commit()


@contextlib.contextmanager
def _lock_history(folder: Path) -> Iterator[sqlite3.Connection]:
    """Keep other watchers out. SQLite's lock works on every system, and ends with its process."""
    with contextlib.closing(sqlite3.connect((folder / ".lock").absolute(), timeout=1)) as lock:
        try:
            lock.execute("pragma locking_mode = exclusive")
            lock.execute("pragma journal_mode = memory")
            lock.execute("begin exclusive")
            lock.execute("create table if not exists owner (checkpoint blob)")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ValueError(f"Another watch is using {folder}. {_OWN_HISTORY}") from None
            raise ValueError(f"{folder / '.lock'}: {error}. That file may be deleted.") from None
        yield lock


def _claim_history(lock: sqlite3.Connection, folder: Path, path: Path, is_new: bool) -> None:
    """Refuse a second checkpoint, since each would add its events to the other's steps."""
    folder, path = folder.resolve(), path.resolve()
    for (name,) in lock.execute("select checkpoint from owner").fetchall():
        if is_new and (other := folder / os.fsdecode(name)) != path and other.exists():
            raise ValueError(
                f"{folder} belongs to the checkpoint {other}. Pass that as --checkpoint, or delete "
                f"it to start again. For two watchers: {_OWN_HISTORY}"
            )
    mine = path.relative_to(folder) if path.is_relative_to(folder) else path  # a folder may move
    lock.execute("delete from owner")
    lock.execute("insert into owner values (?)", [os.fsencode(mine)])
    lock.commit()


class CheckpointStore:
    """The open database of a run, which `stack` will close.

    `found` is the checkpoint that the database held, or else an empty one.
    """

    def __init__(self, path: Path | None, plan: WatchPlan, stack: contextlib.ExitStack) -> None:
        lock = None if plan.history is None else stack.enter_context(_lock_history(plan.history))
        self.path, self.database = path, stack.enter_context(connect(path))
        job = plan.job()
        self.found: Checkpoint[State] = Checkpoint(job)
        for (data,) in self.database.execute("select state from checkpoint"):
            found = from_bytes(data)
            if isinstance(found, Checkpoint) and _has_used_no_line(found.counts or {}):
                self.found = Checkpoint(job, rewind(found.position))
            else:
                self.found = Checkpoint.checked(found, path or "", job)
        if lock is not None and plan.history is not None and path is not None:
            _claim_history(lock, plan.history, path, is_new=self.found.counts is None)

    def save(self, checkpoint: Checkpoint[State]) -> None:
        if self.path is not None:
            commit(self.database, checkpoint)


def _has_used_no_line(counts: State) -> bool:
    """Such a run may have had a wrong flag, and must not hinder the next try."""
    return "lines" in counts and counts["lines"]["n_lines"] == counts["n_malformed"]


@contextlib.contextmanager
def explain_errors(path: Path | None) -> Iterator[None]:
    """Turn errors of SQLite into messages that say what to do."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise ValueError(f"Another watch is using {path}. Give each its own.") from None
        remedy = ""
        if path is not None and isinstance(error, sqlite3.OperationalError):  # such as a full disk
            remedy = " The last checkpoint holds, and a new start goes on from it."
        raise ValueError(f"{path or 'The temporary file of IDs'}: {error}.{remedy}") from None


def is_database(path: Path) -> bool:
    """Return whether a file is a SQLite database, and not a checkpoint of version 1."""
    with path.open("rb") as file:
        start = file.read(len(_DATABASE_MAGIC))
    # Before its first commit, a database is empty, or has a journal that will empty it.
    return start in (_DATABASE_MAGIC, b"") or _journal_start(path) == _JOURNAL_MAGIC


def _journal_start(path: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), Path(f"{path}-journal").open("rb") as file:
        return file.read(len(_JOURNAL_MAGIC))
    return b""
