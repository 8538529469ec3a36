"""Whether rows that have left a table were replaced, or were only deleted by its retention.

Names cannot tell, since Spark and Delta give every file a new one. So times decide: a partition is
replaced if new rows cover the time that it covered, or if it is named after its day and is
written again.
"""

import contextlib
import datetime
import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import warn
from streammetrics.monitor.calendars import DAY, HOUR
from streammetrics.watch.tables.ledger import Partition

_LONGEST_DAY = 26 * HOUR
_DAY_KEYS = ("/day=", "/date=", "/dt=", "/ds=", "/year=")  # whose date is surely that of the rows
# As in 2024-05-01, 2024/05/01, year=2024/month=5/day=1 or 20240501.
_DATE = re.compile(
    r"(?=(?<!\d)(?:(\d{4})(?:[-_./]|/month=)(\d\d?)(?:[-_./]|/day=)(\d\d?)(?!\d)"
    r"|(\d{4})(\d\d)(\d\d)))"
)


class Replacement:
    """Compares the new partitions of one poll with the `old` ones, which have changed or left."""

    def __init__(self, old: Sequence[Partition], is_database: bool) -> None:
        self._old, self._is_database = old, is_database
        spans = np.array([(x.first, x.last) for x in old], float).reshape(-1, 2)
        self._firsts, self._lasts = spans.T
        self._sizes = np.array([x.n_rows for x in old])
        self._n_covering = np.zeros(len(old), int)  # the new rows within the time of each
        self._is_claimed = np.zeros(len(old), bool)  # by a new partition that mostly lies there
        self._new: list[Partition] = []

    def count_within(self, times: Array) -> Array:
        """Return how many of these times lie within the time of each old partition."""
        times = np.sort(times[~np.isnan(times)])
        return np.asarray(
            times.searchsorted(self._lasts, "right") - times.searchsorted(self._firsts)
        )

    def add(self, new: Partition, n_within: Array) -> None:
        """Take a partition that was read whole, with the sum of `count_within` over its rows."""
        self._new.append(new)
        self._n_covering += n_within
        for place in np.flatnonzero(2 * n_within > new.n_rows).tolist():
            self._is_claimed[place] |= self._old[place].folder == new.folder

    def decide(self, unchanged: Sequence[Partition], has_ids: bool) -> dict[Partition, float]:
        """Return the old partitions to compare with the new ones, each with a time.

        A row that is in no new partition is taken back, unless it is earlier than that time.
        """
        names = {x.name for x in self._new}
        is_replaced = self._is_claimed | (2 * self._n_covering >= self._sizes.clip(1))
        replaced = {x for x, flag in zip(self._old, is_replaced, strict=True) if flag}
        if self._is_database:
            replaced |= {x for x in self._old if x.name in names and x.version is not None}
        days = {} if self._is_database else self._find_named_days(unchanged)
        replaced |= {x for x in days if x.name in names}
        whole, overwritten = self._find_overwritten(unchanged, replaced, days)
        start = min((x.first for x in (*unchanged, *self._new) if x.first is not None), default=0)
        found = {}
        for old, n_covering in zip(self._old, self._n_covering, strict=True):
            if old in whole:
                found[old] = -math.inf
            elif old in replaced:
                # A table that holds a rolling stretch of time drops its oldest rows as it goes.
                found[old] = (
                    start if self._is_database or _span([old]) > _LONGEST_DAY else -math.inf
                )
            elif old.first is None:
                if old.name in names or old.folder in overwritten:
                    found[old] = math.inf
            elif n_covering and (has_ids or old.name in names):
                found[old] = math.inf  # so that the rows which it shares with them count once
        emptied = {x.name for x in self._new if not x.n_rows}
        for old in self._old:
            if old.name in emptied and old.version and old.first is not None and old not in found:
                warn(
                    f"{old.name} has no rows now. Its earlier rows keep their counts, as it may "
                    "hold only the latest rows. A file with its date in its path is replaced."
                )
        return found

    def _find_named_days(self, unchanged: Sequence[Partition]) -> dict[Partition, float]:
        """Return the old files whose paths name the day of their rows, each with that day's start.

        A date in the folders that all files share says nothing about one of them.
        """
        if not self._old:
            return {}
        folders = [f"{x.folder}/" for x in (*self._old, *unchanged, *self._new)]
        # Names may be URLs, which `commonpath` would rewrite.
        n_shared = os.path.commonprefix(folders).rfind("/") + 1  # noqa: RUF071
        days = {x: _named_day(x, n_shared) for x in self._old}
        return {x: day for x, day in days.items() if day is not None}

    def _find_overwritten(
        self, unchanged: Sequence[Partition], replaced: set[Partition], days: dict[Partition, float]
    ) -> tuple[set[Partition], set[str]]:
        """Return the old files of each day's folder that is all new, and all such folders."""
        folders = {x.folder for x in self._new} - {x.folder for x in unchanged}
        whole, old, new = set[Partition](), _by_folder(self._old), _by_folder(self._new)
        for folder in folders if not self._is_database else ():
            is_hive = "=" in folder.rpartition("/")[2]
            has_no_times = all(x.first is None for x in new[folder])
            is_rewritten = (is_hive and has_no_times) or not replaced.isdisjoint(old[folder])
            # A day's folder may gain files for its later hours, but not for other days.
            start = min((x.first for x in new[folder] if x.first is not None), default=math.inf)
            is_rewritten = is_rewritten or any(
                _named_day(x._replace(name=folder), 0) == days[x] and start >= days[x] + 2 * DAY
                for x in old[folder]
                if x in days
            )
            if is_rewritten and _span(old[folder]) <= _LONGEST_DAY:
                whole.update(old[folder])
        return whole, folders


def _named_day(partition: Partition, n_shared: int) -> float | None:
    """Return the start of the day that a path names, unless it may be some other date."""
    if partition.first is None or _span([partition]) > _LONGEST_DAY:
        return None
    for match in _DATE.finditer(partition.name):
        with contextlib.suppress(ValueError):  # digits that are no date
            year, month, day = map(int, filter(None, match.groups()))
            start = datetime.datetime(year, month, day, tzinfo=datetime.UTC).timestamp()
            is_key = partition.name.endswith(_DAY_KEYS, 0, match.start())
            is_near = -DAY <= partition.first - start < 2 * DAY
            if match.end(match.lastindex or 0) > n_shared and (is_key or is_near):
                return start
    return None


def _by_folder(partitions: Sequence[Partition]) -> dict[str, list[Partition]]:
    found = defaultdict(list)
    for partition in partitions:
        found[partition.folder].append(partition)
    return found


def _span(partitions: Sequence[Partition]) -> float:
    times = [time for x in partitions for time in (x.first, x.last) if time is not None]
    return max(times, default=0) - min(times, default=0)
