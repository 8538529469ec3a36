"""What all joins by ID share: DuckDB with bounded memory, and views whose IDs can be matched.

The SQL here holds no name or value of the user's: columns go by numbers, and files as arguments.
"""

import contextlib
import math
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from streammetrics.advice import option
from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.io.sides import SpooledSide
from streammetrics.io.sources import BatchStream, Opened, Unit
from streammetrics.io.spec import ColumnSpec
from streammetrics.kernels.threads import thread_count

if TYPE_CHECKING:
    import duckdb

BATCH_ROWS = 1 << 17
ROWS = "\0rows"  # the column of how many rows each stands for, named like none of the user's
_MEMORY = "1200MB"  # DuckDB's share, which keeps the process within about 2 GB
_JOINED_AT_ONCE = 4
_EXAMPLES = 5
# pandas writes 7 as 7.0 if its column has a gap. Up to 15 digits, none can have been lost.
_WITHOUT_POINT = r"regexp_replace({}::VARCHAR, '^(-?(?:0|[1-9]\d{{0,14}}))\.0+$', '\1')"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give the folder for a join's files, once it is sure that DuckDB is installed."""
    require("duckdb", "join")
    with tempfile.TemporaryDirectory(prefix="streammetrics-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def connect(folder: Path, sides: Iterable[SpooledSide]) -> Iterator["duckdb.DuckDBPyConnection"]:
    """Give a connection that spills to `folder`, and whose errors name the sides."""
    engine = require("duckdb", "join")
    settings = {
        "memory_limit": _MEMORY,
        "temp_directory": str(folder),
        "threads": thread_count(),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    with engine.connect(config=settings) as connection:
        connection.execute("SET enable_progress_bar = false")  # it writes to stdout
        try:
            yield connection
        except engine.Error as error:
            names = " and ".join(side.name for side in sides)
            raise ValueError(f"{names} cannot be joined: {error}") from None


def can_be_summed(spec: ColumnSpec) -> bool:
    """Whether the joined rows repeat, so that counting them in the join leaves few."""
    return spec.has_single_labels() and not spec.keys and spec.extras().keys() <= {"group"}


@dataclass(frozen=True)
class JoinedStream(BatchStream):
    """Joined rows. They have no order, so a message names an ID."""

    ids: Callable[[int], str] = field(kw_only=True)

    @classmethod
    def of(
        cls,
        name: str,
        sides: Collection[SpooledSide],
        batches: Iterable[tuple[pa.RecordBatch, pa.Array]],  # each with its IDs
    ) -> "JoinedStream":
        latest: list[tuple[int, pa.Array]] = []  # some batches' first rows, and their IDs

        def remember_ids() -> Iterator[pa.RecordBatch]:
            first = 0
            for batch, ids in batches:
                latest[:] = [*latest[-64:], (first, ids)]
                first += len(batch)
                yield batch

        def name_row(row: int) -> str:
            found = (ids[row - first] for first, ids in latest if first <= row < first + len(ids))
            return next((f"ID {show(x.as_py())}" for x in found), "a row")

        marks = [side.delimiter for side in sides if side.delimiter]
        return cls(
            name,
            folders={folder for side in sides for folder in side.folders},
            batches=remember_ids(),
            is_text=any(side.is_text for side in sides),
            # Beside a semicolon, fewer numbers are taken on trust.
            delimiter=";" if ";" in marks else next(iter(marks), None),
            ids=name_row,
        )

    @contextlib.contextmanager
    def open(self) -> Iterator[Opened]:
        with super().open() as opened:
            yield opened._replace(unit=Unit(self.is_text, self.ids))


class JoinViews:
    """A view of each side, with the columns `id`, `has_VIEW`, and `VIEW0`, `VIEW1` and so on.

    Each of the `filters` lists sides that have the same conditions, and that kept all their rows.
    An ID that they have, and that none of them wants, is filtered out of the other sides too.
    """

    def __init__(
        self,
        connection: "duckdb.DuckDBPyConnection",
        sides: dict[str, SpooledSide],
        filters: Sequence[Sequence[str]],
    ) -> None:
        self.db, self.sides = connection, sides
        for view, side in sides.items():
            side.relation(connection, view).create_view(f"raw_{view}")
        kinds = {view: str(connection.table(f"raw_{view}")["id"].types[0]) for view in sides}
        keys = {view: self._key(view, x, {*kinds.values()}) for view, x in kinds.items()}
        if self._has_ids_written_as_floats(keys, kinds):
            keys = {view: _WITHOUT_POINT.format(key) for view, key in keys.items()}
        rows = {
            view: f"(FROM raw_{view} SELECT * REPLACE ({key} AS id), true AS has_{view})"
            for view, key in keys.items()
        }
        for view, side in sides.items():
            sql, others = rows[view], [peers for peers in filters if view not in peers]
            for peers in others:
                ids = " UNION ALL ".join(f"FROM {rows[x]} SELECT id, is_wanted" for x in peers)
                unwanted = f"FROM ({ids}) SELECT id GROUP BY id HAVING count_if(is_wanted) = 0"
                sql += f" ANTI JOIN ({unwanted}) USING (id)"
            sql += " SELECT * EXCLUDE (is_wanted) WHERE is_wanted" * side.keeps_all
            connection.execute(f"CREATE VIEW {view} AS FROM {sql}")
            if others:
                ((n_left,),) = connection.execute(f"FROM {view} SELECT count(*)").fetchall()
                side.n_rows, side.n_filtered = n_left, side.n_filtered + side.n_rows - n_left

    def _has_ids_written_as_floats(self, keys: dict[str, str], kinds: dict[str, str]) -> bool:
        """Whether an ID is written like 1.0, and no table has both that and 1 as two IDs."""

        def holds(sql: str) -> bool:
            return bool(self.db.execute(f"{sql} LIMIT 1").fetchone())

        texts = [
            (f"(FROM raw_{view} SELECT {key}::VARCHAR id)", _WITHOUT_POINT.format("id"))
            for view, key in keys.items()
            if kinds[view].startswith(("VARCHAR", "DECIMAL"))
        ]
        return any(
            holds(f"FROM {ids} WHERE contains(id, '.0') AND id != {bare}") for ids, bare in texts
        ) and not any(
            holds(f"FROM {ids} SELECT 1 GROUP BY {bare} HAVING min(id) != max(id)")
            for ids, bare in texts
        )

    def _key(self, view: str, kind: str, kinds: set[str]) -> str:
        """IDs of unlike types match by their text, so 007 is not 7."""
        key = "id"
        if kind in ("FLOAT", "DOUBLE"):
            exact = 2 ** (24 if kind == "FLOAT" else 53)
            is_odd = f"NOT isnan(id) AND (abs(id) >= {exact} OR id != floor(id))"
            sql = f"SELECT id FROM raw_{view} WHERE {is_odd} LIMIT 1"
            if odd := self.db.execute(sql).fetchone():
                raise ValueError(
                    f"{self.sides[view].name} has the ID {odd[0]!r} as a float, which may have "
                    "lost digits. Store IDs as integers or text."
                )
            key = "TRY_CAST(id AS BIGINT)"
        are_whole = all(k in ("FLOAT", "DOUBLE") or k.endswith(("INT", "INTEGER")) for k in kinds)
        return key if len(kinds) == 1 or are_whole else f"CAST({key} AS VARCHAR)"

    def columns(self) -> list[str]:
        """Return the columns of all sides, in the order of their `names`."""
        return [f"{view}{n}" for view, side in self.sides.items() for n in range(len(side.names))]

    def full_join(self) -> str:
        """Return the query for every ID. `has_VIEW` is null where a side lacks the ID."""
        return self._join(list(self.sides), "INNER" if self._have_same_ids() else "FULL")

    def _have_same_ids(self) -> bool:
        """Whether checksums show that no side lacks an ID. An inner join is then a third faster."""
        if len(sizes := {side.n_rows for side in self.sides.values()}) > 1:
            return False
        # Unlike types can give unlike IDs one hash, as with an ID that overflowed 32 bits.
        sql = "FROM {} SELECT count(id), sum(hash(id)), any_value(typeof(id))"
        sums = {self.db.execute(sql.format(view)).fetchall()[0] for view in self.sides}
        return len(sums) == 1 and sums.pop()[0] in sizes

    def _join(self, views: list[str], how: str) -> str:
        """Join a few parts at a time, each of which is one side or a table of several.

        In one long chain, each join would spill all earlier columns again. Many joins that run
        at once would not fit in memory.
        """
        size, parts = math.ceil(len(views) / _JOINED_AT_ONCE), []
        for first, *others in (views[n : n + size] for n in range(0, len(views), size)):
            parts.append(f"{first}_to_{others[-1]}" if others else first)
            if others:
                rows = self._join([first, *others], how)
                self.db.execute(f"CREATE TEMP TABLE {parts[-1]} AS {rows}")
        joins = " ".join(f"{how} JOIN {part} USING (id)" for part in parts[1:])
        # Without the limit, an ID that repeats on several sides could make the join endless.
        limit = sum(self.sides[view].n_rows for view in views) + 1
        return f"FROM {parts[0]} {joins} LIMIT {limit}"

    def count_ids(self, sql: str) -> tuple[int, str]:
        """Return the number of IDs that a query gives, and the first few."""
        ((total, first),) = self.db.execute(
            f"FROM ({sql}) SELECT count(*), min(id, {_EXAMPLES})"
        ).fetchall()
        return total, ", ".join(map(show, first or ())) or "one with no ID"

    def refuse_repeats(self, view: str, other_remedy: str = "") -> None:
        total, first = self.count_ids(
            f"FROM {view} SELECT id WHERE id NOTNULL GROUP BY id HAVING count(*) > 1"
        )
        if total:
            raise ValueError(
                f"IDs that are repeated in {self.sides[view].name}: {total:,}, such as {first}. "
                f"Keep one row of each, or pick it with {option('where')}. {other_remedy}".rstrip()
            )
