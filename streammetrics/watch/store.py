"""The checkpoint of `watch`: a state, or a SQLite database that holds one beside the waiting IDs.

One commit then saves counts, positions and IDs together.
"""

import contextlib
import math
import sqlite3
import time as clock
from collections.abc import Iterator
from pathlib import Path

from streammetrics.files.checkpoint import Checkpoint
from streammetrics.monitor.delayed import DelayedTruth, join_of
from streammetrics.state import State, from_bytes, load
from streammetrics.watch.join.coverage import PREDICTED, Coverage
from streammetrics.watch.join.entries import Entries, Entry, as_id
from streammetrics.watch.plan import Fields, Plan

VERSION = 1
_APPLICATION = int.from_bytes(b"smWt")
_MAGIC = b"SQLite format 3\0"


@contextlib.contextmanager
def _connected(path: Path | None) -> Iterator[sqlite3.Connection]:
    """With no path, to a temporary file. What was not committed is taken back."""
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


def _commit(database: sqlite3.Connection, checkpoint: Checkpoint[State]) -> None:
    database.execute("replace into checkpoint values (1, ?)", [checkpoint.to_bytes()])
    database.commit()


class Store:
    """`found` is what was saved, or else an empty checkpoint. `stack` closes the database."""

    def __init__(
        self, path: Path | None, plan: Plan, is_plain: bool, stack: contextlib.ExitStack
    ) -> None:
        self.path, self.database = path, None
        self.found: Checkpoint[State] = Checkpoint(job := plan.job())
        if path is not None and path.exists() and not _is_database(path):
            stored = load(path)
            if isinstance(stored, Checkpoint) and isinstance(
                stored.job.get("window"), DelayedTruth
            ):
                stored.job["window"] = stored.job["window"].target
            self.found = Checkpoint.checked(stored, path, job)
            if not is_plain:
                _migrate(self.found, path, plan)
        if not is_plain or (path is not None and path.exists() and _is_database(path)):
            self.database = stack.enter_context(_connected(path))
            for (data,) in self.database.execute("select state from checkpoint"):
                self.found = Checkpoint.checked(from_bytes(data), path or "", job)

    def save(self, checkpoint: Checkpoint[State]) -> None:
        if self.path is not None and self.database is not None:
            _commit(self.database, checkpoint)
        elif self.path is not None:
            checkpoint.save(self.path)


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


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(len(_MAGIC))
    # Before its first commit, a database is empty or has a journal that makes it so.
    return start in (_MAGIC, b"") or path.with_name(f"{path.name}-journal").exists()


def _migrate(found: Checkpoint[State], path: Path, plan: Plan) -> None:
    """Put a database in a state's place. The first release kept the waiting IDs in the state."""
    draft = path.with_name(f".{path.name}.tmp")
    draft.unlink(missing_ok=True)
    with _connected(draft) as database:
        if found.counts and isinstance(delayed := found.counts["sink"], DelayedTruth):
            ledger, coverage = join_of(delayed).ledger, Coverage(plan.calendar, None)
            entries = [Entry(as_id(key), [], None, at, False) for key, at in ledger.matched.items()]
            for at, _, key, is_truth, row in sorted(ledger.waiting.values()):
                since = at if at > -math.inf else clock.time()
                made = [] if is_truth else [[at, *_fields(row, plan.fields)]]
                truth = [row[0], since, since] if is_truth else None
                entries.append(Entry(as_id(key), made, truth, since, True))
            Entries(database).add(entries)
            coverage.add(PREDICTED, [x[0] for entry in entries for x in entry.predictions])
            tallies = {name: ledger.counts[name] for name in ("matched", "expired", "duplicate")}
            found.counts |= {
                "sink": delayed.target,
                "now": ledger.now if ledger.now > -math.inf else None,
                "join": {
                    "tallies": tallies | {"pending": len(ledger.waiting)},
                    "coverage": coverage.state(),
                },
            }
        _commit(database, found)
    draft.replace(path)


def _fields(row: tuple[object, ...], fields: Fields) -> list[object]:
    answer, weight, group = row
    answers = [answer["matrix"] if isinstance(answer, dict) else answer]
    answers = answers[0] if len(fields.answers()) > 1 else answers  # type: ignore[assignment]
    values = dict(zip(fields.answers(), answers, strict=True))
    for name, held in ((fields.weight, weight), (next(iter(fields.groups()), None), group)):
        values |= {name: held[0]} if name and isinstance(held, list) else {}
    return [False, *map(values.get, fields.of_predictions()), 0]
