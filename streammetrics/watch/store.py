"""The checkpoint of `watch`: a SQLite database that holds a state beside the waiting IDs.

One commit then saves counts, positions and IDs together.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from streammetrics.io.checkpoint import Checkpoint
from streammetrics.state import VERSION, State, from_bytes
from streammetrics.watch.plan import WatchPlan

_APPLICATION = int.from_bytes(b"smWt")
_MAGIC = b"SQLite format 3\0"
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")


@contextlib.contextmanager
def connect(path: Path | None) -> Iterator[sqlite3.Connection]:
    """With no path, to a temporary file. What was not committed is taken back."""
    # SQLite deletes whatever has the name of its journal. One that is not in use starts with zeros.
    if path is not None and _journal_start(path).strip(b"\0") not in (b"", _JOURNAL_MAGIC):
        raise ValueError(f"{path}-journal is another program's file. Choose another checkpoint.")
    with contextlib.closing(
        sqlite3.connect(path.absolute() if path else "", timeout=1)
    ) as database:
        _claim(database, path)
        yield database


def _claim(database: sqlite3.Connection, path: Path | None) -> None:
    database.execute("pragma locking_mode = exclusive")
    database.execute("begin exclusive")
    marks = [
        database.execute(f"pragma {x}").fetchone()[0] for x in ("application_id", "user_version")
    ]
    if database.execute("select 1 from sqlite_master").fetchone() and marks[0] != _APPLICATION:
        raise ValueError(f"{path} is another program's database. Choose another name.")
    if marks[1] > VERSION:
        raise ValueError(f"{path} was written by a later release. Upgrade streammetrics.")
    for setting in (
        f"application_id = {_APPLICATION}",
        f"user_version = {VERSION}",
        "cache_size = -16000",
        "secure_delete = off",
    ):
        database.execute(f"pragma {setting}")
    database.execute("create table if not exists checkpoint (id integer primary key, state blob)")


def commit(database: sqlite3.Connection, checkpoint: Checkpoint[State]) -> None:
    database.execute("replace into checkpoint values (1, ?)", [checkpoint.to_bytes()])
    database.commit()


class Store:
    """`found` is what was saved, or else an empty checkpoint. `stack` closes the database."""

    def __init__(self, path: Path | None, plan: WatchPlan, stack: contextlib.ExitStack) -> None:
        self.path, self.database = path, stack.enter_context(connect(path))
        self.found: Checkpoint[State] = Checkpoint(job := plan.job())
        for (data,) in self.database.execute("select state from checkpoint"):
            self.found = Checkpoint.checked(from_bytes(data), path or "", job)

    def save(self, checkpoint: Checkpoint[State]) -> None:
        if self.path is not None:
            commit(self.database, checkpoint)


@contextlib.contextmanager
def explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise ValueError(f"Another watch is using {path}. Give each its own.") from None
        remedy = " The last checkpoint holds, and a new start goes on from it." * (
            path is not None and isinstance(error, sqlite3.OperationalError)
        )
        raise ValueError(f"{path or 'The temporary file of IDs'}: {error}.{remedy}") from None


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(_MAGIC))
    # Before its first commit, a database is empty or has a journal that makes it so.
    return start in (_MAGIC, b"") or _journal_start(path) == _JOURNAL_MAGIC


def _journal_start(path: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), Path(f"{path}-journal").open("rb") as file:
        return file.read(len(_JOURNAL_MAGIC))
    return b""
