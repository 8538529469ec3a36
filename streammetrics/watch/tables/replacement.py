"""Whether rows that have left a table were replaced, or were only deleted by its retention.

Names cannot tell, since Spark and Delta give every file a new one. So times decide: a partition is
replaced if the rows that took its place cover the time that it covered. If they have other times,
they may be a second try at the same rows or the next delivery, and only the user knows which.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from streammetrics.arrays import Array
from streammetrics.monitor.calendars import HOUR
from streammetrics.watch.options import IfRewritten
from streammetrics.watch.tables.ledger import Partition
from streammetrics.watch.tables.staging import Staging

_LONGEST_DAY = 26 * HOUR
_FOLDER_OF_A_DAY = re.compile(r"/(day|date|dt|ds)=")

# The cuts at which all of an old partition's vanished rows are taken back, and at which none is.
TAKE_ALL, TAKE_NONE = -math.inf, math.inf


class Overlaps:
    """How the rows of one poll's `new` partitions lie within the times of the `old` ones.

    An old partition has changed or left, and is live if the previous poll still saw it. A new
    partition is its successor if it has the same name, or a new name in the same folder.
    """

    def __init__(self, old: Sequence[Partition]) -> None:
        self.old, self.new = old, list[Partition]()
        spans = np.array([(x.first, x.last) for x in old], float).reshape(-1, 2)
        self._firsts, self._lasts = spans.T
        self._sizes = np.array([x.n_rows for x in old]).clip(1)
        self._names = np.array([x.name for x in old], object)
        self._folders = np.array([x.folder for x in old], object)
        self._live_names = {x.name for x in old if x.version is not None}
        # Long after a file has left a folder of many days, a new file there is not its successor.
        self._may_be_renamed = np.array([x.version is not None or _is_daily(x) for x in old], bool)
        self._n_covering = np.zeros(len(old), int)  # the new rows within the time of each
        self._n_succeeding = np.zeros(len(old), int)  # those of them that its successors hold
        self._holds_successor = np.zeros(len(old), bool)  # most of whose rows lie within that time
        self._holds_neighbour = np.zeros(len(old), bool)  # the same, of any new file in its folder

    def count_within(self, times: Array) -> Array:
        """Return how many of these times lie within the time of each old partition."""
        times = np.sort(times[~np.isnan(times)])
        return np.asarray(
            times.searchsorted(self._lasts, "right") - times.searchsorted(self._firsts)
        )

    def add(self, new: Partition, n_within: Array) -> None:
        """Take a partition that was read whole, with the sum of `count_within` over its rows."""
        self.new.append(new)
        is_neighbour, is_succeeded = self._folders == new.folder, self._names == new.name
        if new.name not in self._live_names:
            is_succeeded |= is_neighbour & self._may_be_renamed
        holds_most = 2 * n_within > new.n_rows
        self._n_covering += n_within
        self._n_succeeding += n_within * is_succeeded
        self._holds_successor |= holds_most & is_succeeded
        self._holds_neighbour |= holds_most & is_neighbour

    def touched(self) -> set[Partition]:
        """Return the old partitions whose time holds any new row."""
        return self._select(self._n_covering > 0)

    def covered(self) -> set[Partition]:
        """Return those whose time holds half as many new rows, or most of a file beside them."""
        return self._select(self._holds_neighbour | (2 * self._n_covering >= self._sizes))

    def succeeded(self) -> set[Partition]:
        """Return those that their own successors cover."""
        return self._select(self._holds_successor | (2 * self._n_succeeding >= self._sizes))

    def _select(self, mask: Array) -> set[Partition]:
        return {self.old[place] for place in np.flatnonzero(mask).tolist()}


class Replacement:
    """Sorts the old partitions of a poll by their fate. `staging` holds the rows of the new."""

    def __init__(
        self,
        overlaps: Overlaps,
        unchanged: Sequence[Partition],
        staging: Staging,
        is_database: bool,
    ) -> None:
        self._overlaps, self._old, self._new = overlaps, overlaps.old, overlaps.new
        self._unchanged, self._staging, self._is_database = unchanged, staging, is_database
        self._start = _first_time([*unchanged, *self._new])  # of the table as it is now
        self._new_names = {x.name for x in self._new}
        self._renewed_folders = {x.folder for x in self._new} - {x.folder for x in unchanged}

    def decide(self, if_rewritten: IfRewritten | None) -> dict[Partition, float]:
        """Return the old partitions to compare with the new ones, each with a time, its cut.

        A row that is in no new partition is taken back, unless it is earlier than the cut.
        """
        replaced, trimmed, whole = self._find_replaced(), set[Partition](), set[Partition]()
        if not self._is_database:
            trimmed = self._find_trimmed(replaced)
            whole = self._find_rewritten_days(replaced, trimmed)
        unclear = self._find_unclear(replaced | trimmed) - whole
        if unclear and if_rewritten is None:
            raise ValueError(_ask_about(min(unclear)))
        if if_rewritten is IfRewritten.take_back:
            whole |= unclear
        return (  # Where a partition is in several of these, the last one holds.
            dict.fromkeys(self._find_repeated(), TAKE_NONE)
            | {x: self._start if self._may_roll(x) else TAKE_ALL for x in replaced}
            | dict.fromkeys(trimmed, self._start)
            | dict.fromkeys(whole, TAKE_ALL)
        )

    def _may_roll(self, old: Partition) -> bool:
        """Whether it may hold a rolling stretch of time, and so drop its oldest rows as it goes."""
        return self._is_database or _span([old]) > _LONGEST_DAY

    def _find_replaced(self) -> set[Partition]:
        """Return the old partitions whose time their successors cover, or whose rows have moved."""
        found = self._overlaps.succeeded()
        if self._is_database:  # where a name stands for a day
            found |= {x for x in self._old if x.name in self._new_names and x.version is not None}
        return found | {x for x in self._overlaps.covered() - found if self._staging.has_most_of(x)}

    def _find_trimmed(self, replaced: set[Partition]) -> set[Partition]:
        """Return the old files that have lost only rows from before the table's new start.

        That is what retention leaves if its limit, such as 30 days before now, lies within them.
        """
        found, start = set[Partition](), self._start
        for files in _by_folder(x for x in self._old if x.first is not None).values():
            later = [x for x in files if x.version is not None and (x.last or 0) >= start]
            reaching = [x for x in later if x.holds(max(start, _first_time(later)))]
            rolls_anyway = all(x in replaced and self._may_roll(x) for x in reaching)
            if rolls_anyway or _first_time(files) >= start:
                continue
            # A file that has moved on to later rows is no second try, so its rows may have changed.
            end = max(x.last or 0 for x in reaching)
            has_moved_on = any(x.holds(end) and x.last != end for x in self._new)
            if all(self._staging.has_rest_of(x, start, has_moved_on) for x in reaching):
                found.update(reaching)
        return found

    def _find_rewritten_days(
        self, replaced: set[Partition], trimmed: set[Partition]
    ) -> set[Partition]:
        """Return the old files of each folder that holds one day and was written again whole."""
        found, old, new = set[Partition](), _by_folder(self._old), _by_folder(self._new)
        for folder in self._renewed_folders - {x.folder for x in trimmed}:
            has_no_times = all(x.first is None and _is_daily(x) for x in new[folder])
            is_rewritten = has_no_times or not replaced.isdisjoint(old[folder])
            if is_rewritten and _span(old[folder]) <= _LONGEST_DAY:
                found.update(old[folder])
        return found

    def _find_unclear(self, replaced: set[Partition]) -> set[Partition]:
        """Return the old partitions of which only the user knows whether they were replaced."""
        found = (self._overlaps.covered() | self._find_displaced(replaced)) - replaced
        return {x for x in found - {*self._unchanged} if x.first is not None}

    def _find_displaced(self, replaced: set[Partition]) -> set[Partition]:
        """Return the old partitions that gave way to others, in a way that retention would not."""
        by_age = sorted(self._old, key=lambda x: (x.version is not None, x.last or 0))
        latest = {x.name: x for x in by_age}
        found = {latest.pop(name) for name in self._new_names & latest.keys()}
        staying, new = _by_folder([*self._unchanged, *replaced]), _by_folder(self._new)
        live_folders = {x.folder for x in self._old if x.version is not None}
        for folder, gone in _by_folder(latest.values()).items():
            others = staying[folder]
            if not (new[folder] or (self._is_database and others)):
                continue
            start = _first_time(others)
            for old in gone:
                if old.version is None:
                    is_displaced = _is_daily(old) and not others and folder not in live_folders
                else:
                    # Retention deletes the oldest rows, and compaction leaves a copy of them.
                    is_oldest = old.first is None or old.first <= start
                    is_displaced = not others or not (is_oldest or any(map(old.overlaps, others)))
                if is_displaced:
                    found.add(old)
        return found

    def _find_repeated(self) -> set[Partition]:
        """Return the old partitions that may share rows with new ones, which must count once."""
        names, folders = self._new_names, self._renewed_folders
        timed = {x for x in self._overlaps.touched() if self._staging.has_ids or x.name in names}
        untimed = (x for x in self._old if x.first is None)
        return timed | {x for x in untimed if x.name in names or x.folder in folders}


def _ask_about(old: Partition) -> str:
    return (
        f"The rows of {old.name} have given way to other rows, which may be a correction of them "
        "or the next delivery. If the table holds only its latest rows, pass --if-rewritten keep, "
        "and the old rows keep their counts. If a job was run again, pass --if-rewritten replace, "
        "and they are taken back. No change to the table is counted until then."
    )


def _is_daily(partition: Partition) -> bool:
    """Whether a file lies in the hive partition of a day."""
    return _FOLDER_OF_A_DAY.search(partition.folder) is not None


def _by_folder(partitions: Iterable[Partition]) -> dict[str, list[Partition]]:
    found = defaultdict(list)
    for partition in partitions:
        found[partition.folder].append(partition)
    return found


def _first_time(partitions: Iterable[Partition]) -> float:
    return min((x.first for x in partitions if x.first is not None), default=math.inf)


def _span(partitions: Sequence[Partition]) -> float:
    times = [time for x in partitions for time in (x.first, x.last) if time is not None]
    return max(times, default=0) - min(times, default=0)
