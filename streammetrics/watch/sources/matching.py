"""Decide whether a file is a new log, the continuation of a known one, or only a copy."""

import contextlib
import enum
import time
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import NamedTuple

from streammetrics.state import State
from streammetrics.watch.sources.content import FileStart, Overlap
from streammetrics.watch.sources.follow import Lines, Log
from streammetrics.watch.sources.identity import Fingerprint, Likeness, LogIndex
from streammetrics.watch.sources.listing import LogFile, without_compression

SETTLE_SECONDS = 10  # for which a file must be unchanged before a copy into it counts as ended


class Relation(enum.Enum):
    """What a file is to a log."""

    NEW = enum.auto()  # it belongs to no log
    COPY = enum.auto()  # it has no line that the log lacks
    SAME = enum.auto()  # it has just the lines that were read, and the log has no other file
    CONTINUES = enum.auto()  # it has those lines and more
    EDITED = enum.auto()  # it has most of them, with changes
    SHRUNK = enum.auto()  # it has the log's own name and only its first lines
    UNDECIDED = enum.auto()  # it may be a copy, which will show later


class Match(NamedTuple):
    """The log that a file belongs to, if any, and how."""

    relation: Relation
    log: Log | None = None


class Matcher:
    """Compares files with the logs that are known. `missing` are those that just lost a file."""

    def __init__(
        self, logs: Iterable[Log], missing: dict[Log, int], has_times: bool, follow: bool
    ) -> None:
        self._missing, self._has_times, self._follow = missing, has_times, follow
        self._index: LogIndex[Log] = LogIndex(has_times)
        self._by_name: dict[str, Log] = {}
        self._by_inode: dict[int | None, Log] = {}
        for log in logs:
            self.add(log)

    def add(self, log: Log) -> None:
        self._index.add(log, log.position, log in self._missing)
        self._by_inode[log.position.get("inode")] = log
        if log.file is not None:
            self._by_name[without_compression(log.file.path)] = log

    def is_being_compressed(self, file: LogFile) -> bool:
        """Return whether this is a fresh archive of a file that is still there."""
        log = self._by_name.get(name := without_compression(file.path))
        has_original = log is not None and log not in self._missing and name != file.path
        return has_original and self._follow and 0 <= file.quiet_seconds() < SETTLE_SECONDS

    def _awaits_truncation(self, sample: FileStart) -> bool:
        """Return whether a file may be the copy of a log that is about to be truncated."""
        file = sample.file
        if not self._follow or file.path == file.family:
            return False
        with contextlib.suppress(OSError), Path(file.family).open("rb") as current:
            # A copy may keep the modification time of its original.
            is_fresh = 0 <= time.time() - Path(file.path).stat().st_ctime < SETTLE_SECONDS
            return is_fresh and current.read(len(sample.start)) == sample.start
        return False

    def match(self, sample: FileStart, fingerprint: Fingerprint) -> Generator[None, None, Match]:
        """Find the log of a file. It yields while it decompresses."""
        file = sample.file
        named = (self._by_name.get(without_compression(file.path)), self._by_inode.get(file.key[1]))
        logs = dict.fromkeys([*self._index.find(sample.start, fingerprint), *filter(None, named)])

        def rank(log: Log) -> tuple[bool, int, bool, bool]:
            is_other = log.position.get("inode") != file.key[1]
            return log.has_no_events, -log.position["offset"], log not in self._missing, is_other

        found = Match(Relation.NEW)
        for log in sorted(logs, key=rank):
            relation = yield from self._relate(sample, fingerprint, log)
            if relation in (Relation.EDITED, Relation.SHRUNK):
                found = found if found.log else Match(relation, log)
            elif relation != Relation.NEW:
                found = Match(relation, log)
                break
        is_unknown = found.log is None or found.log.has_no_events
        if is_unknown and fingerprint.checksums and self._awaits_truncation(sample):
            return Match(Relation.UNDECIDED)
        return found

    def _relate(
        self, sample: FileStart, fingerprint: Fingerprint, log: Log
    ) -> Generator[None, None, Relation]:
        file, position, is_missing = sample.file, log.position, log in self._missing
        has_file = log.file is not None and not is_missing
        likeness = Likeness.between(fingerprint, position, self._has_times)
        # A position without a family may belong to any rotated file.
        is_related = file.family == position.get("family", not file.is_current and file.family)
        is_twin = has_file and without_compression(position["path"]) == without_compression(
            file.path
        )
        is_trusted = likeness.is_sure or (
            likeness.agree and (is_twin or (likeness.is_likely and is_related))
        )
        has_same_inode = not has_file and position.get("inode") == file.key[1]
        may_continue = is_trusted or (likeness.agree and (is_missing or has_same_inode))
        is_rotated = is_related and not file.is_current
        is_banner_copy = is_rotated and log.has_no_events
        if not (may_continue or is_banner_copy):
            return Relation.NEW
        if not log.is_idle:  # only at the end of its own file does a log know its length
            return Relation.UNDECIDED
        overlap = yield from sample.compare(position, log.length)
        if overlap == Overlap.SAME:
            return Relation.SAME if may_continue and not has_file else Relation.COPY
        if overlap == Overlap.LONGER:
            return Relation.CONTINUES if may_continue else Relation.NEW
        if overlap == Overlap.SHORTER and likeness.agree and fingerprint.checksums:
            if likeness.is_sure and file.is_current and file.path == position["path"]:
                return Relation.SHRUNK
            if not log.has_no_events and (is_trusted or (is_missing and is_rotated)):
                return Relation.COPY
        return Relation.EDITED if likeness.is_sure else Relation.NEW

    def find_repeated(self, start: bytes, fingerprint: Fingerprint) -> State | None:
        """Return the position of the log that a pipe repeats, judged by its first bytes."""
        logs = (log for log in self._index.find(start, fingerprint) if log.position["offset"])
        for log in sorted(logs, key=lambda log: -log.position["offset"]):
            likeness = Likeness.between(fingerprint, position := log.position, self._has_times)
            (lines := Lines(position)).pass_over(start[: position["offset"]])
            is_exact = position["offset"] <= len(start) and lines.has_marks()
            if log.file is None and (likeness.is_sure or (likeness.is_likely and is_exact)):
                return position
        return None
