"""The logs of a run: which file holds each of them now, and which lines can no longer be read.

A log is known by its content, so it keeps its position when its file is renamed, copied and
truncated, or compressed. Each scan lists the files, checks that every log is still in its file,
and matches the other files against the logs.
"""

import contextlib
import functools
import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.events import EventReader
from streammetrics.watch.sources.content import FileStart
from streammetrics.watch.sources.follow import QUIET_SECONDS, Log, ReadSettings
from streammetrics.watch.sources.identity import Fingerprint, mark
from streammetrics.watch.sources.kafka import SCHEME
from streammetrics.watch.sources.listing import FileKey, Listing, LogFile, is_pattern, is_pipe
from streammetrics.watch.sources.matching import SETTLE_SECONDS, Matcher, Relation
from streammetrics.watch.sources.pipes import Pipe, explain_repeat
from streammetrics.watch.sources.source import Loss, record_loss

_MAX_GONE = 10_000  # logs that are remembered after their files have gone
_SAMPLES_AT_ONCE = 32
_CLOCK_TICK = 0.1  # seconds within which a file may change again and keep its modification time


class _Passed(NamedTuple):
    """A file that is not read. That holds until it changes, or the log that it copies moves."""

    stamp: list[int]
    log: Log | None = None
    log_key: FileKey | None = None
    problem: str = ""

    def holds_for(self, file: LogFile) -> bool:
        log_file = self.log and self.log.file
        return self.stamp == file.stamp and self.log_key == (log_file and log_file.key)


class Logs:
    """The files and pipes of a run. `roles` says which sources hold truths."""

    def __init__(
        self,
        roles: dict[str, bool],
        state: State,
        settings: ReadSettings,
        own: list[Path],
        reader: EventReader,
    ) -> None:
        self._roles = {name: role for name, role in roles.items() if not is_pipe(name)}
        self._state, self._settings, self._own, self._reader = state, settings, own, reader
        # In format version 1, a lone source's position has no path, and "rotated" is the time up to
        # which rotated files are old.
        lone = str(Path(next(iter(self._roles), "")).absolute())
        keys = [key for key in state["positions"] if not key.startswith(SCHEME)]
        positions = [{"path": key or lone} | state["positions"].pop(key) for key in keys]
        self._old_until = max((x.pop("rotated", 0) for x in positions), default=0) or math.inf
        self._logs = dict.fromkeys(self._restore(positions))
        self._gone = dict.fromkeys(self._restore(state.pop("left")))
        self._missing: dict[Log, int] = {}  # with the number of scans that did not find them
        self._passed: dict[FileKey, _Passed] = {}
        self._has_undecided = False  # whether a file may be a copy, which a later scan will show
        self._matcher: Matcher | None = None
        self._is_start = True
        # Rotated files from before a source was first watched are not read, unless it names them.
        self._old: set[str] = {*state.get("old", ())}
        self._known_sources: set[str] = {*state.get("sources", ())}
        self._reported: set[int] = {*state.get("reported", ())}  # the inodes of files with problems
        self.pipes: list[Pipe] = []

    def _restore(self, positions: list[State]) -> Iterator[Log]:
        for position in positions:
            if position.get("offset") or position.get("events") or "held" in position:
                yield Log({"offset": 0, "line": 0, "path": ""} | position, self._settings)

    def open_pipe(self, name: str, is_truth: bool) -> Pipe:
        """Open a pipe. Truths may come twice, since their IDs tell."""
        position = {"offset": 0, "line": 0, "path": name, "family": "", "is_truth": is_truth}
        may_repeat = not is_truth and bool(self._logs or self._gone)
        find_events = functools.partial(self._reader.find_events, is_truth)
        find_earlier = self._find_repeated if may_repeat else None
        self.pipes.append(Pipe(name, position, self._settings, find_events, find_earlier))
        return self.pipes[-1]

    def _find_repeated(self, start: bytes, fingerprint: Fingerprint) -> State | None:
        return self._get_matcher().find_repeated(start, fingerprint)

    def _take_sample(self, file: LogFile) -> tuple[FileStart, Fingerprint]:
        sample = FileStart(file)
        find_events = functools.partial(self._reader.find_events, file.is_truth)
        return sample, Fingerprint.compute(sample.start, find_events)

    def _get_matcher(self) -> Matcher:
        if self._matcher is None:
            logs, follow = (*self._gone, *self._logs), self._settings.follow
            self._matcher = Matcher(logs, self._missing, self._reader.has_times, follow)
        return self._matcher

    def with_lines(self) -> list[Log]:
        """Return the logs that have lines to give."""
        return [x for x in (*self._gone, *self._logs) if not x.is_idle or "held" in x.position]

    def is_settled(self) -> bool:
        """Return whether the last scan left nothing for the next one to decide."""
        has_stale = any(log.is_stale for log in self._logs)
        return not (has_stale or self._has_undecided or any(x.file is None for x in self._missing))

    def scan(self) -> Iterator[None]:
        """Bring all logs up to date with the files. It yields often; read nothing till it ends."""
        listing = Listing(self._roles, self._own)
        yield from listing.fill()
        if self._is_start:
            self._require_files(listing)
        self._matcher, self._has_undecided = None, False
        files = dict(listing.files)  # those that no log has
        by_inode = {key[1]: file for key, file in files.items()}
        for log in self._logs:
            self._follow(log, listing, files, by_inode)
            yield
        paths = (log.position["path"] for log in self._missing)
        namesakes = {file.key: file for file in listing.find_namesakes(paths)}
        for log in self._logs if namesakes else ():
            if log.file is not None:
                namesakes.pop(log.file.key, None)
        rotated = sorted((x for x in files.values() if not x.is_current), key=lambda x: x.order)
        longest_first = sorted(namesakes.values(), key=lambda file: -file.size)
        others = [*rotated, *longest_first, *(x for x in files.values() if x.is_current)]
        for start in range(0, len(others), _SAMPLES_AT_ONCE):
            some = others[start : start + _SAMPLES_AT_ONCE]
            samples = self._take_samples([*filter(self._is_unknown, some)])
            for file in filter(self._is_unknown, some):  # which depends on the files before it
                self._passed.pop(file.key, None)
                yield from self._identify(file, listing, samples.get(file.key))
            yield
        self._report_problems(listing)
        self._retire_missing(listing)
        if self._is_start:
            self._known_sources |= {str(Path(name).absolute()) for name in self._roles}
        self._matcher, self._is_start = None, False

    def _require_files(self, listing: Listing) -> None:
        rotated = {listing.sources.get(file.family) for file in listing.files.values()}
        for name in sorted(listing.empty_sources):
            # A log that was watched before may have been rotated, with no new file yet.
            if name in rotated and (self._logs or self._known_sources):
                continue
            if not (self._settings.follow and is_pattern(name)):
                raise ValueError(f"There is no file {name}.")
            warn(f"No file matches {name} yet.")

    def _follow(
        self,
        log: Log,
        listing: Listing,
        files: dict[FileKey, LogFile],
        by_inode: dict[int, LogFile],
    ) -> None:
        """Keep a log with its file, which is taken from `files`, or note that it is missing."""
        position = log.position
        file = (
            listing.files.get(log.file.key) if log.file else by_inode.get(position.get("inode", 0))
        )
        if file is None and (position["offset"] or position.get("events")):
            file = listing.find_moved(position["path"], position.get("inode"))
        elif file is not None and file.key not in files:
            file = None
        if file is not None and self._stays_in(log, file, file.key in files):
            files.pop(file.key, None)
            self._missing.pop(log, None)
            if log.is_idle and file.quiet_seconds() > QUIET_SECONDS:
                log.close()
            return
        self._missing[log] = self._missing.get(log, 0) + 1
        # A file that is open can be read to its end, even after it is deleted or moved far away.
        opened = log.stat_open_file() if file is None else None
        if opened is not None and self._stays_in(log, opened, False):
            is_ended = not self._settings.follow or opened.quiet_seconds() > QUIET_SECONDS
            if not (log.is_idle and is_ended):
                self._missing[log] = 0
                return
        log.detach()

    def _stays_in(self, log: Log, file: LogFile, is_listed: bool) -> bool:
        """Return whether the file with a log's inode still holds it, and if so go on in it."""
        position = log.position
        is_unchanged = file.stamp == position.get("stamp") and not log.is_stale
        if position.get("is_compressed"):
            if is_unchanged and log.file is None:
                log.attach(file, True, position["has_more"])
            elif is_unchanged:
                log.rename(file)
            return is_unchanged
        is_recent = abs(file.quiet_seconds()) < SETTLE_SECONDS
        try:
            if (is_recent or not is_unchanged or log.file is None) and not log.is_intact(file):
                position["inode"] = None
                return False
        except OSError:
            return False
        may_be_rewritten = log.file is None or file.size <= log.file.size
        if "checksum" in position and is_listed and not is_unchanged and may_be_rewritten:
            return False  # which has it compared in full
        if not (is_unchanged or position.get("is_final")):
            # With only a banner so far, the file may turn out to be a copy of another log.
            if log.has_no_events and is_listed:
                return False
            with contextlib.suppress(OSError):
                _extend_fingerprint(position, self._take_sample(file)[1])
        # A run that does not follow ends with the files as it first saw them, however they grow.
        has_grown = not is_unchanged and (self._settings.follow or log.is_stale)
        if log.file is None or has_grown or log.is_overdue(file):
            log.attach(file, False)
        else:
            log.rename(file._replace(size=log.file.size))
        return True

    def _is_unknown(self, file: LogFile) -> bool:
        passed = self._passed.get(file.key)
        return file.size > 0 and not (passed and passed.holds_for(file))

    def _take_samples(self, files: list[LogFile]) -> dict[FileKey, tuple[FileStart, Fingerprint]]:
        """Fingerprint the files that can be read, in one parse for each role."""
        by_role: dict[bool, list[FileStart]] = {}
        for file in files:
            with contextlib.suppress(OSError):
                sample = FileStart(file)
                by_role.setdefault(file.is_truth, []).append(sample)
        found: dict[FileKey, tuple[FileStart, Fingerprint]] = {}
        for is_truth, samples in by_role.items():
            find_events = functools.partial(self._reader.find_events, is_truth)
            fingerprints = Fingerprint.compute_all([x.start for x in samples], find_events)
            found |= {x.file.key: (x, y) for x, y in zip(samples, fingerprints, strict=True)}
        return found

    def _identify(
        self, file: LogFile, listing: Listing, taken: tuple[FileStart, Fingerprint] | None
    ) -> Iterator[None]:
        if self._get_matcher().is_being_compressed(file):
            return
        try:
            passed = yield from self._place(*(taken or self._take_sample(file)), listing)
        except FileNotFoundError:  # the next scan finds it under its new name
            return
        except OSError as error:
            if self._is_start and file.is_named:
                raise
            if file.key in listing.files and not self._is_old(file, str(file.stamp), listing):
                problem = f"{file.shown} cannot be read, so its lines are not counted: {error}"
                self._passed[file.key] = _Passed([], problem=problem)  # it is tried at each scan
            return
        if passed is not None:
            is_sure = abs(file.quiet_seconds()) > _CLOCK_TICK
            self._passed[file.key] = passed._replace(stamp=file.stamp if is_sure else [])

    def _place(
        self, sample: FileStart, fingerprint: Fingerprint, listing: Listing
    ) -> Generator[None, None, _Passed | None]:
        """Give a file to its log, or to a new one. Return why it is not read, if it is not."""
        file = sample.file
        relation, log = yield from self._get_matcher().match(sample, fingerprint)
        damage = _explain_damage(file) if sample.is_damaged else ""
        if relation == Relation.UNDECIDED:
            self._has_undecided = True
            return None
        if log is not None and relation in (Relation.SAME, Relation.CONTINUES):
            _extend_fingerprint(log.position, fingerprint)
            self._attach(log, sample, relation == Relation.CONTINUES or sample.is_damaged)
            return None
        if log is not None and relation == Relation.COPY:
            if log in self._missing:
                log.position["is_current"] = False
            elif log.file and log.file.family != file.family and file.is_current:
                warn(f"{file.shown} is a copy of {log.file.shown}, so its lines count once.")
            is_covered = log.file is not None and log not in self._missing
            return _Passed([], log, log.file and log.file.key, "" if is_covered else damage)
        if file.key not in listing.files or self._is_old(file, mark(sample.start), listing):
            return _Passed([])
        if log is not None and log in self._missing:  # the file is an edited version of it
            log.position.update(is_current=False, has_more=False)
        # Truths are read again, since their IDs tell a repeat from a correction.
        if log is not None and not file.is_truth:
            problem = explain_repeat(file.shown, log.position)
            if self._is_start or not self._settings.follow:
                raise ValueError(problem)
            if relation == Relation.EDITED:  # one that has shrunk may still be being written
                self._report(file, problem)
            return _Passed([], problem=problem)
        if not sample.start:
            return _Passed([], problem=damage)
        position = {"offset": 0, "line": 0, "path": file.path} | fingerprint.state()
        if file.is_truth:  # where a corrected label may leave the start and the end as they were
            position["checksum"] = 0
        self._attach(Log(position, self._settings), sample, True)
        return None

    def _attach(self, log: Log, sample: FileStart, has_more: bool) -> None:
        log.attach(sample.file, sample.is_compressed, has_more)
        self._missing.pop(log, None)
        self._gone.pop(log, None)
        self._logs[log] = None
        self._get_matcher().add(log)

    def _is_old(self, file: LogFile, identity: str, listing: Listing) -> bool:
        """Return whether a file was rotated before its source was watched, and remember those."""
        if file.is_named:
            return False
        source = str(Path(listing.sources[file.family]).absolute())
        if source not in self._known_sources and file.modified <= self._old_until:
            self._old.add(identity)
        return identity in self._old

    def _report_problems(self, listing: Listing) -> None:
        """Report the files that cannot be counted in full, once nothing writes to them."""
        self._passed = {key: x for key, x in self._passed.items() if key in listing.files}
        self._reported &= {inode for _, inode in listing.files}
        problems = [(listing.files[key], x.problem) for key, x in self._passed.items() if x.problem]
        for log in self._logs:
            if log.file is not None and log.is_damaged:
                problems.append((log.file, _explain_damage(log.file)))
            elif log.file is not None and log.has_lost_its_end():
                log.position["size"] = log.length
                reason = (
                    f"{log.file.shown} lacks the last lines of the file that it was copied from."
                )
                record_loss(self._state, Loss(None, reason))
        for file, problem in problems:
            if not (self._settings.follow and 0 <= file.quiet_seconds() < SETTLE_SECONDS):
                self._report(file, problem)

    def _report(self, file: LogFile, problem: str) -> None:
        if file.key[1] not in self._reported:
            self._reported.add(file.key[1])
            record_loss(self._state, Loss(None, problem))

    def _retire_missing(self, listing: Listing) -> None:
        """Give up the logs that two scans did not find. One may miss a file as it is renamed."""
        current = {x.path for x in listing.files.values() if x.is_current} if self._missing else ()
        for log in [log for log, n_scans in self._missing.items() if n_scans > 1]:
            del self._missing[log], self._logs[log]
            position, path = log.position, log.position["path"]
            if log.has_no_events:
                continue
            self._gone[log] = None
            is_replaced = path in current and position.get("is_current", True)
            if position.get("has_more") and (path in listing.sources or not Path(path).exists()):
                reason = f"{path} was deleted or replaced before all of its lines were read."
                record_loss(self._state, Loss(None, reason))
            elif is_replaced and not log.was_seen:
                reason = (
                    f"{path} was replaced while watch was stopped, and the old file is gone with "
                    "any lines that were added to it."
                )
                record_loss(self._state, Loss(None, reason))
            elif is_replaced:
                warn(f"{path} was replaced, and no copy is beside it. Keep rotated files there.")
        for log in list(self._gone)[:-_MAX_GONE] if len(self._gone) > _MAX_GONE else ():
            del self._gone[log]

    def state(self) -> State:
        """Return the entries of a checkpoint. Its positions are the very ones that reads move."""
        return {
            "positions": {str(number): log.position for number, log in enumerate(self._logs)},
            "left": [source.position for source in (*self._gone, *self.pipes)],
            "sources": sorted(self._known_sources),
            "old": sorted(self._old),
            "reported": sorted(self._reported),
        }

    def close(self) -> None:
        for source in (*self._logs, *self.pipes):
            source.close()


def _extend_fingerprint(position: State, fingerprint: Fingerprint) -> None:
    if fingerprint.checksums.hex().startswith(position.get("events", "")):
        position.update(fingerprint.state())


def _explain_damage(file: LogFile) -> str:
    return f"{file.shown} is cut off or damaged. The rest of its lines count if it is completed."
