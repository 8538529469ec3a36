"""Predictions joined to their truth by ID, on DuckDB, which spills to disk what memory cannot hold.

The SQL here holds no name or value of the user's: columns go by numbers, and files as arguments.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from streammetrics.advice import SKIP_MISSING, option
from streammetrics.core.kind import Kind, Role
from streammetrics.errors import show, warn
from streammetrics.extras import require
from streammetrics.io.sides import JoinSide, SpooledSide
from streammetrics.io.sources import BatchStream, LogEntry, Opened, Unit
from streammetrics.io.spec import ColumnSpec
from streammetrics.kernels.threads import thread_count

_MEMORY = "1200MB"  # DuckDB's share, which keeps the process within about 2 GB
_ROWS = 1 << 17
_EXAMPLES = 5
ROWS = "\0rows"  # the column of how many rows each stands for, named like none of the user's


@dataclass
class BatchJoin:
    """The two sides, and what to take from them."""

    predictions: JoinSide
    truths: JoinSide
    id: str
    truth_id: str
    spec: ColumnSpec
    kind: Kind
    n_filtered: int = field(default=0, init=False)  # of the predictions

    def _columns(self) -> tuple[list[str], list[str]]:
        """Return the columns to read from the predictions, and those to read from the truths."""
        inputs = self.spec.inputs.items()
        pred, true = (
            [n for of, x in inputs if of.role is role for n in x] for role in reversed(Role)
        )
        if not true or {*true} & {*pred}:
            raise ValueError(
                f"With {option('truth')}, the true and the predicted columns need unlike names."
            )
        for name in (*self.spec.extras().values(), *self.spec.keys):
            if name not in (*pred, *true):
                (true if self._is_of_truths(name) else pred).append(name)
        return list(dict.fromkeys(pred)), list(dict.fromkeys(true))

    def _is_of_truths(self, name: str) -> bool:
        """A column that both have is the predictions', unless rows count without one of those."""
        if self.kind.missing == "wrong":
            return name == self.id or bool(self.truths.has(name))
        return not self.predictions.has(name) and bool(self.truths.has(name))

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[BatchStream, ColumnSpec]]:
        """The joined rows, with the spec that reads them."""
        duckdb = require("duckdb", "join")
        pred, true = self._columns()
        # A condition applies to each side that has its column.
        of_truths = tuple(c for c in self.spec.where if self.truths.has(c[0]))
        of_predictions = tuple(
            c for c in self.spec.where if c not in of_truths or self.predictions.has(c[0])
        )
        with tempfile.TemporaryDirectory(prefix="streammetrics-") as folder:
            settings = {
                "memory_limit": _MEMORY,
                "temp_directory": folder,
                "threads": thread_count(),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
            p = self.predictions.spool(self.id, pred, of_predictions, Path(folder, "p"))
            in_truth = [self.truth_id if name == self.id else name for name in true]
            t = self.truths.spool(self.truth_id, in_truth, of_truths, Path(folder, "t"))
            t.names = true
            self.n_filtered = p.n_filtered
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")  # it writes to stdout
                query = _JoinQuery(connection, p, t, self.kind.missing, self._is_summed())
                spec = self.spec._replace(where=())
                try:
                    yield (
                        query.stream(),
                        spec._replace(count=ROWS) if query.is_summed else spec,
                    )
                except duckdb.Error as error:
                    raise ValueError(f"{p.name} and {t.name} cannot be joined: {error}") from None

    def _is_summed(self) -> bool:
        """Whether the joined rows repeat, so that counting them there leaves few."""
        spec = self.spec
        return spec.has_single_labels() and not spec.keys and spec.extras().keys() <= {"group"}


@dataclass(frozen=True)
class _JoinedStream(BatchStream):
    """Its rows have no order, so a message names an ID."""

    ids: Callable[[int], str] = field(kw_only=True)

    @contextlib.contextmanager
    def open(self) -> Iterator[Opened]:
        with super().open() as opened:
            yield opened._replace(unit=Unit(self.is_text, self.ids))


class _JoinQuery:
    """The views `p` and `t`, and what is asked of them."""

    def __init__(
        self, connection: Any, p: SpooledSide, t: SpooledSide, missing: str, is_summed: bool
    ) -> None:
        self._db, self._sides, self._missing = connection, {"p": p, "t": t}, missing
        self.is_summed = is_summed
        self._ids: list[tuple[int, pa.Array]] = []  # the latest batches' first rows, and their IDs
        for view, side in self._sides.items():
            side.relation(connection, view).create_view(f"raw_{view}")
        kinds = {view: connection.table(f"raw_{view}")["id"].types[0] for view in "pt"}
        for view, kind in kinds.items():
            key = self._key(view, str(kind), {*map(str, kinds.values())})
            connection.execute(
                f"CREATE VIEW {view} AS SELECT * REPLACE ({key} AS id), true AS here "
                f"FROM raw_{view}"
            )

    def _key(self, view: str, kind: str, kinds: set[str]) -> str:
        """IDs of unlike types match by their text, so 007 is not 7."""
        key = "id"
        if kind in ("FLOAT", "DOUBLE"):
            exact = 2 ** (24 if kind == "FLOAT" else 53)
            is_odd = f"NOT isnan(id) AND (abs(id) >= {exact} OR id != floor(id))"
            sql = f"SELECT id FROM raw_{view} WHERE {is_odd} LIMIT 1"
            if odd := self._db.execute(sql).fetchone():
                raise ValueError(
                    f"{self._sides[view].name} has the ID {odd[0]!r} as a float, which may have "
                    "lost digits. Store IDs as integers or text."
                )
            key = "TRY_CAST(id AS BIGINT)"
        are_whole = all(k in ("FLOAT", "DOUBLE") or k.endswith(("INT", "INTEGER")) for k in kinds)
        return key if len(kinds) == 1 or are_whole else f"CAST({key} AS VARCHAR)"

    def stream(self) -> BatchStream:
        p, t = self._sides.values()
        marks = {p.delimiter, t.delimiter}  # beside a semicolon, fewer numbers are taken on trust
        return _JoinedStream(
            f"{p.name} joined to {t.name}",
            entry=LogEntry(dict.fromkeys(p.folders | t.folders)),
            batches=self._batches(),
            is_text=p.is_text or t.is_text,
            delimiter=";" if ";" in marks else p.delimiter or t.delimiter,
            ids=self._named,
        )

    def _named(self, row: int) -> str:
        ids = next(
            (ids[row - first] for first, ids in self._ids if first <= row < first + len(ids)), None
        )
        return "a row" if ids is None else f"ID {show(ids.as_py())}"

    def _batches(self) -> Iterator[pa.RecordBatch]:
        import pyarrow.compute as pc

        p, t = self._sides.values()
        names = [*p.names, *t.names]
        columns = [f"{v}{n}" for v, side in self._sides.items() for n in range(len(side.names))]
        # Without the limit, an ID that repeats on both sides could make the join endless.
        sql = f"""
            SELECT {", ".join(columns)}, coalesce(p.id, t.id) AS id, p.here has_p, t.here has_t
            FROM p FULL JOIN t ON p.id = t.id LIMIT {p.n_rows + t.n_rows + 1}"""
        if self.is_summed:
            sql = f"SELECT * EXCLUDE (id), any_value(id) id, count(*) n FROM ({sql}) GROUP BY ALL"
        found, first = dict.fromkeys(("has_p", "has_t", "all"), 0), 0
        for batch in self._db.sql(sql).to_arrow_reader(_ROWS):
            n_rows = batch["n"] if self.is_summed else pa.repeat(1, len(batch))
            for key in found:
                found[key] += (
                    pc.sum(n_rows if key == "all" else n_rows.filter(batch[key])).as_py() or 0
                )
            # What is to be refused is not counted, or it would be refused for the wrong reason.
            for flag in {"raise": ("has_p", "has_t"), "wrong": ("has_t",)}.get(self._missing, ()):
                batch = batch.filter(batch[flag]) if batch[flag].null_count else batch
            self._ids = [*self._ids[-64:], (first, batch["id"])]
            first += len(batch)
            yield batch.select(columns + ["n"] * self.is_summed).rename_columns(
                names + [ROWS] * self.is_summed
            )
        # If each side has kept its number of rows, and none is alone, they pair one to one.
        if not found["all"] == found["has_p"] == found["has_t"] == p.n_rows == t.n_rows:
            self._refuse_repeats()
            self._check_unmatched()

    def _count_ids(self, sql: str) -> tuple[int, str]:
        """The number of IDs that a query gives, and the first few."""
        total, first = self._db.execute(
            f"FROM ({sql}) SELECT count(*), min(id, {_EXAMPLES})"
        ).fetchone()
        return total, ", ".join(map(show, first or ())) or "one with no ID"

    def _refuse_repeats(self) -> None:
        for view, side in self._sides.items():
            total, first = self._count_ids(
                f"FROM {view} SELECT id WHERE id NOTNULL GROUP BY id HAVING count(*) > 1"
            )
            if total:
                raise ValueError(
                    f"IDs that are repeated in {side.name}: {total:,}, such as {first}. Keep one "
                    f"row of each, or pick it with {option('where')}."
                )

    def _check_unmatched(self) -> None:
        faults, is_refused = [], False
        for view, other, lacking in (("p", "t", "truth"), ("t", "p", "prediction")):
            total, first = self._count_ids(f"FROM {view} ANTI JOIN {other} USING (id) SELECT id")
            is_allowed = self._missing == "skip" or (self._missing, view) == ("wrong", "t")
            if total:
                name = self._sides[view].name
                faults.append(f"Rows of {name} with no {lacking}: {total:,}, such as {first}.")
                is_refused |= not is_allowed
        if is_refused:
            raise ValueError(f"{' '.join(faults)} {SKIP_MISSING}")
        fate = "are skipped" if self._missing == "skip" else "count as wrong"
        warn(f"{' '.join(faults)} They {fate}.")
