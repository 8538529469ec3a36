"""One poll of a table: the records that it has gained and lost, sorted by SQLite on disk."""

import bisect
import itertools
import math
import sqlite3
from collections.abc import Iterator, Sequence

import numpy as np

from streammetrics.errors import show, warn
from streammetrics.monitor.calendars import DAY
from streammetrics.watch.sources.source import Loss
from streammetrics.watch.tables.ledger import BLOCK_ROWS, Ledger, Partition
from streammetrics.watch.tables.records import RecordFormat
from streammetrics.watch.tables.replacement import TAKE_ALL, Overlaps, Replacement
from streammetrics.watch.tables.scans import READ_ERRORS, RawRows, Scan, StillWritingError
from streammetrics.watch.tables.staging import Staging

# What a staged record is: one of a new partition, of an old one, or of one that has not changed.
_NEW, _OLD, _UNCHANGED = 1, -1, 0
# Rows of one time are shuffled, since a file that is sorted by label would look like a drop.
_SHUFFLED = "iif(time is null, number, rowid * 2654435761 % 4294967296)"


class Poll:
    """Reads what has changed in a table, and queues the changes in the ledger.

    Only `finish` changes what the ledger says, so a checkpoint may be saved while `read` goes on.
    """

    def __init__(
        self, database: sqlite3.Connection, records: RecordFormat, is_database: bool
    ) -> None:
        self._records, self._is_database = records, is_database
        self._ledger = Ledger(database, records.is_truth)
        self._staging = Staging(database, self._ledger, records)
        self._new: list[Partition] = []
        self._starts = [1]  # the number of each new partition's first record, and of the next's
        self._outcome: tuple[list[Partition], dict[Partition, float], list[Partition]] | None = None
        self._is_ordered = False
        self.errors: list[Exception] = []  # of the partitions that could not be read
        self.losses: list[Loss] = []

    def read(self, scan: Scan) -> Iterator[None]:
        """Stage the new partitions, in steps. One that cannot be read keeps what it gave before."""
        known, self._is_ordered = self._ledger.partitions(), scan.is_ordered
        unchanged = [x for x in known if x.version and scan.versions.get(x.name) == x.version]
        old = sorted({*known} - {*unchanged})
        current = {x.name for x in unchanged}
        names = [name for name in scan.versions if name not in current]
        if not names and all(x.version is None for x in old):
            return
        self._staging.drop()
        columns = "time, id, is_blank, text, number, sign, partition, is_kept"
        self._staging.run(f"create temp table {{staged}} ({columns})")
        overlaps = Overlaps(old)
        self._new = overlaps.new  # which grows as they are staged
        for name, cells in scan.read(names):
            partition = Partition(self._ledger.new_id(), name, scan.versions[name])
            try:
                yield from self._stage_new(partition, cells, overlaps)
            except BaseException as error:
                self._ledger.delete(partition.id)
                if self._is_database or not isinstance(error, READ_ERRORS):
                    raise
                self._staging.run("delete from {staged} where rowid >= ?", self._starts[-1])
                self.errors.append(error)
                if isinstance(error, StillWritingError):
                    warn(f"{error} It is left for the next run.")
        unread = {*names} - {x.name for x in self._new}
        unchanged += [x for x in old if x.name in unread and x.version is not None]
        old = sorted({*old} - {*unchanged})
        replacement = Replacement(overlaps, unchanged, self._staging, self._is_database)
        cuts = replacement.decide(self._records.if_rewritten)
        self._outcome = old, {x: cuts[x] for x in old if x in cuts}, unchanged

    def _stage_new(
        self, partition: Partition, parts: Iterator[RawRows], overlaps: Overlaps
    ) -> Iterator[None]:
        n_rows, span, n_within = 0, np.full(2, np.nan), overlaps.count_within(np.empty(0))
        for cells in itertools.chain.from_iterable(map(_in_blocks, parts)):
            try:
                records = self._records.encode(cells)
            except ValueError as error:
                raise ValueError(f"{partition.name}: {error}") from None
            self._ledger.append(partition.id, [x.text for x in records])
            numbers = itertools.count(self._starts[-1] + n_rows)
            self._staging.add(records, _NEW, partition.id, numbers)
            times = np.array([x.time for x in records], float)
            span = np.array([x.reduce(np.append(times, span)) for x in (np.fmin, np.fmax)])
            n_rows, n_within = n_rows + len(records), n_within + overlaps.count_within(times)
            yield
        first, last = (None if math.isnan(x) else x for x in span.tolist())
        overlaps.add(partition._replace(n_rows=n_rows, first=first, last=last), n_within)
        self._starts.append(self._starts[-1] + n_rows)

    def finish(self) -> None:
        """Queue the changes, and put the new partitions in place of the old ones."""
        if self._outcome is None:  # nothing has changed, or the reading broke off
            for partition in self._new:
                self._ledger.delete(partition.id)
            return
        old, cuts, unchanged = self._outcome
        leaving = [x for x in old if x in cuts or x.version is not None]
        folders = {x.folder for x in leaving}
        beside = [
            x
            for x in unchanged
            if x.folder in folders and any(x.folder == y.folder and x.overlaps(y) for y in leaving)
        ]
        for partition in beside:
            self._staging.add_known(partition, _UNCHANGED)
        for partition in leaving:
            if partition in cuts or any(map(partition.overlaps, beside)):
                self._stage_old(partition, cuts)
        if self._records.is_truth and not self._is_ordered:
            self._find_conflicts()
        self._queue_additions(self._subtract(cuts) if cuts else "staged")
        for partition in old:
            if partition in cuts:
                self._ledger.delete(partition.id)
            elif partition.version is not None:
                self._ledger.put(partition._replace(version=None))
        for partition in self._new:
            self._ledger.put(partition)
        self._staging.drop()

    def _stage_old(self, partition: Partition, cuts: dict[Partition, float]) -> None:
        """Stage an old partition. A deleted one stays only if it was a copy of rows that remain."""
        (start,) = self._staging.run("select coalesce(max(rowid), 0) from {staged}").fetchone()
        self._staging.add_known(partition, _OLD)
        if partition not in cuts:
            lone = """
                select 1 from {staged} where sign != -1 or rowid > ?
                group by text having sum(sign = -1) > sum(sign != -1) limit 1"""
            if self._staging.run(lone, start).fetchall():
                self._staging.run("delete from {staged} where rowid > ?", start)
                return
            cuts[partition] = TAKE_ALL
        if (cut := cuts[partition]) > TAKE_ALL:
            keep = "update {staged} set is_kept = 1 where rowid > ? and (time is null or time < ?)"
            self._staging.run(keep, start, cut)

    def _subtract(self, cuts: dict[Partition, float]) -> str:
        """Queue the records that were removed, and return the table of those that were added."""
        self._staging.run("""
            create temp table {net} as
            select time, id, is_blank, text, max(number) number, sum(sign) n,
                max(partition * (sign = -1)) old_partition,
                sum(sign = -1 and not is_kept) n_removable
            from {staged} where sign != 0 group by text having n != 0""")
        self._staging.run("create index temp.{net}_by_id on {net} (id)")
        test = "n_removable > 0"
        if self._records.is_truth:
            # A blank label withdraws a truth. Another label corrects it, unless that is older.
            successor = "select 1 from {net} b where b.id = a.id and b.n > 0 and"
            test = f"""not is_blank and ({test} or exists ({successor} b.is_blank))
                and not exists ({successor} not b.is_blank and coalesce(b.time >= a.time, 1))"""
        self._staging.run(f"""
            create temp table {{removed}} as select id, text, max(min(-n, n_removable), 1) n
            from {{net}} a where n < 0 and {test}""")
        removed = self._staging.run("select text, n from {removed} order by id")
        copies = (x for text, n in removed for x in [text] * (1 if self._records.has_ids else n))
        while texts := list(itertools.islice(copies, BLOCK_ROWS)):
            self._ledger.push(True, texts, [])
        self._keep_departed({x.id: x.name for x in cuts})
        return self._collect_additions()

    def _keep_departed(self, names: dict[int, str]) -> None:
        """Remember, by day, the rows that keep their counts, in case they are written again."""
        rows = self._staging.run("""
            select old_partition, time, text, -n - n_removable from {net}
            where -n > n_removable and time not null order by old_partition, time""")
        copies = (row[:3] for row in rows for _ in range(row[3]))
        for (number, _), some in itertools.groupby(copies, lambda x: (x[0], x[1] // DAY)):
            day = Partition(self._ledger.new_id(), names[number], None)
            while block := list(itertools.islice(some, BLOCK_ROWS)):
                self._ledger.append(day.id, [text for *_, text in block])
                first = block[0][1] if day.first is None else day.first
                day = day._replace(n_rows=day.n_rows + len(block), first=first, last=block[-1][1])
            self._ledger.put(day)

    def _collect_additions(self) -> str:
        self._staging.run("create temp table {added} (time, is_blank, text, number, sign)")
        # The join had set aside the repeats of a removed row's ID, so they are offered again.
        self._staging.run("""
            insert into {added} select time, is_blank, text, number, 1 from {staged}
            where sign != -1 and id in (select id from {removed})""")
        rows = self._staging.run("""
            select time, is_blank, text, number, n from {net} where n > 0
            and (id is null or id not in (select id from {removed} where id not null))""")
        copies = (row[:4] for row in rows for _ in range(row[4]))
        self._staging.run_many("insert into {added} values (?, ?, ?, ?, 1)", copies)
        return "added"

    def _queue_additions(self, table: str) -> None:
        order = "number" if self._records.is_truth else _SHUFFLED  # the last truth of an ID holds
        rows = self._staging.run(
            f"select text, number from {{{table}}} where sign = 1 and not is_blank "
            f"order by time, {order}"
        )
        while block := rows.fetchmany(BLOCK_ROWS):
            texts, numbers = zip(*block, strict=True)
            self._ledger.push(False, texts, list(map(self._name_place, numbers)))

    def _name_place(self, number: int) -> str:
        if (place := bisect.bisect(self._starts, number) - 1) < 0:
            return "of an earlier partition"
        return f"{number - self._starts[place] + 1} of {self._new[place].name}"

    def _find_conflicts(self) -> None:
        """Report IDs that have two labels in one file, with no times that say which is later."""
        n_ids, example, number = self._staging.run("""
            select count(*), min(id), number from (
                select id, number from {staged} where sign = 1 and not is_blank and id not null
                group by id, partition, time having min(text) != max(text))""").fetchone()
        if n_ids:
            reason = (
                f"{n_ids:,} IDs have two different truths, such as {show(example)} in "
                f"row {self._name_place(number)}. The last of each counts. Keep one row for each "
                "ID, or give the truths a column of times."
            )
            self.losses.append(Loss(n_ids, reason))


def _in_blocks(cells: RawRows) -> Iterator[RawRows]:
    columns: dict[str, Sequence[object]] = cells.columns
    for start in range(0, len(next(iter(columns.values()))), BLOCK_ROWS):
        yield cells._replace(columns={x: y[start : start + BLOCK_ROWS] for x, y in columns.items()})
