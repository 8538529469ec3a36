"""Stored states as parts of a sum: read them, choose those that count, check and add them."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath

from streammetrics.accumulators.base import MAKE_PARTS_ALIKE, BaseAccumulator, merge_stored
from streammetrics.combining.cover import Candidate, choose
from streammetrics.combining.discovery import DOWNLOADS, is_history_step
from streammetrics.combining.policies import widen_policy
from streammetrics.combining.saved_census import SavedCensus
from streammetrics.core.origins import Origin, restore_origins
from streammetrics.errors import show
from streammetrics.io.pieces import plain_names
from streammetrics.io.run import Target
from streammetrics.metrics.totals import has_weights
from streammetrics.monitor.time_windows import DecayWindow, WindowByTime
from streammetrics.remote import is_url
from streammetrics.state import Archive, explain_damage

_MEMORY_BYTES = 1 << 28  # of states that wait to be merged; the others are read a second time
_RUN, _SMALL_BYTES = 256, 1 << 15  # the most states that are added at once, and the size of each
_OF_ROWS = {"labels", "groups", "tables", "examples", "origins"}  # among the fields of a state
# What must be the same in all parts, with the flag and the argument that set it.
_MUST_MATCH = {
    "sample_weight": "--weight (sample_weight=)",
    "group": "--by (group=)",
    "cluster": "--cluster or --id (cluster=)",
    "ignore_case": "--ignore-case (ignore_case=)",
}


@dataclass
class StoredPart:
    """A state whose origins have been read. Its counts are restored when they are needed."""

    name: str
    location: str | None  # None for bytes
    origins: list[Origin]
    checksum: bytes
    archive: Archive | None  # None if it did not fit in memory
    census: SavedCensus | None

    @functools.cached_property
    def is_step(self) -> bool:
        return is_history_step(self.name)  # which has no query, as a URL may

    def read(self) -> Archive:
        archive = self.archive or Archive.read(str(self.location))
        if archive.checksum != self.checksum:
            raise ValueError(f"{self.name} changed while the states were read. Try again.")
        return archive

    def restore(self) -> Target:
        found = self.read().restore()
        assert isinstance(found, BaseAccumulator | WindowByTime)  # only these have origins
        return found

    def has_counts_of(self, other: "StoredPart") -> bool:
        return self.checksum == other.checksum or self.restore() == other.restore()


def choose_parts(
    states: Sequence[str | Archive],
) -> tuple[list[StoredPart], list[tuple[StoredPart, str]]]:
    """Return the parts that count each row once, and the others with why each is left out."""
    parts = _read_all([*states])
    parts, repeats = _drop_reruns(parts)
    kept, reasons, twins = choose([Candidate(part.name, part.origins) for part in parts])
    left_out = repeats + [(parts[place], reason) for place, reason in reasons.items()]
    # A try that was replaced may have had the wrong options: that may be why it was tried again.
    chosen = [parts[place] for place in kept]
    counted = {origin.key for part in chosen for origin in part.origins}
    is_compared = [p for p in parts if any(x.key in counted and not x.attempts for x in p.origins)]
    _require_same_options([*chosen, *is_compared])
    _require_one_model(chosen)
    for first, other in ((parts[twin], parts[place]) for place, twin in twins.items()):
        if not first.has_counts_of(other):
            raise ValueError(
                f"{first.name} and {other.name} hold different counts of the same rows, so they "
                "were counted with different options. Leave one out."
            )
    return chosen, left_out


def _read_all(states: list[str | Archive]) -> list[StoredPart]:
    if not states:
        raise ValueError("There are no states to combine.")

    def read(state: str | Archive) -> Archive:
        return Archive.read(state) if isinstance(state, str) else state

    parts, n_bytes = [], 0
    with ThreadPoolExecutor(DOWNLOADS) as pool:
        for start in range(0, len(states), DOWNLOADS):
            some = states[start : start + DOWNLOADS]
            archives = (pool.map if any(map(is_url, some)) else map)(read, some)
            for state, archive in zip(some, archives, strict=True):
                location = state if isinstance(state, str) else None
                n_bytes += archive.n_bytes
                held = archive if location is None or n_bytes <= _MEMORY_BYTES else None
                origins, census = _origins_in(archive), SavedCensus.of(archive)
                parts.append(
                    StoredPart(archive.name, location, origins, archive.checksum, held, census)
                )
    return parts


def _origins_in(archive: Archive) -> list[Origin]:
    if archive.state.get("origins") is None:
        raise ValueError(
            f"{archive.name} holds a {archive.kind}. Only accumulators and windows by time, as "
            "--save writes them, can be added up."
        )
    with explain_damage(archive.name):
        return restore_origins(archive.state["origins"])


def _drop_reruns(parts: list[StoredPart]) -> tuple[list[StoredPart], list[tuple[StoredPart, str]]]:
    """Keep the first of the runs that differ only in when their files were written.

    A retry often writes or downloads its input again. It is the same work if the files have the
    same paths, sizes and first bytes, and give the same counts.
    """

    def versions(part: StoredPart) -> list[str]:
        return sorted(origin.version for origin in part.origins)

    by_work: defaultdict[object, list[StoredPart]] = defaultdict(list)
    for part in parts:
        if part.origins and all(origin.file for origin in part.origins):
            work = (
                (x.source, x.where, x.filter, x.version.partition("/")[0], x.attempts)
                for x in part.origins
            )
            by_work[tuple(sorted(work))].append(part)
    repeats = []
    for first, *others in (sorted(same, key=versions) for same in by_work.values()):
        for other in others:
            if versions(other) != versions(first) and first.has_counts_of(other):
                _require_same_options([first, other])
                repeats.append((other, f"it repeats {first.name}"))
    dropped = {id(part) for part, _ in repeats}
    return [part for part in parts if id(part) not in dropped], repeats


def _require_same_options(parts: Sequence[StoredPart]) -> None:
    first: dict[str, tuple[object, str]] = {}
    for part in parts:
        for origin in part.origins:
            for option in _MUST_MATCH if origin.options else ():
                if (value := origin.option(option)) is True and option == "cluster":
                    continue  # independent rows, which may stand beside clusters
                expected, name = first.setdefault(option, (value, part.name))
                if plain_names(value) != plain_names(expected) and name != part.name:
                    raise ValueError(
                        f"{name} and {part.name} were counted with different "
                        f"{_MUST_MATCH[option]}: {_describe(expected)} and {_describe(value)}. "
                        "Count all parts alike."
                    )


def _require_one_model(parts: Sequence[StoredPart]) -> None:
    """Refuse states whose truth or predictions came from different columns.

    Columns that one state already holds together are known to be of one model. So are those in the
    folder of a history, whose imported past may call them otherwise than its logs do.
    """
    if not any(origin.options for part in parts for origin in part.origins):
        return
    histories = {PurePath(part.name).parent for part in parts if part.is_step}
    columns: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for part in parts:
        folder = PurePath(part.name).parent
        holder = str(folder) if part.location and folder in histories else part.name
        for origin in part.origins:
            if inputs := origin.option("inputs"):
                listed = ", ".join(name for names in inputs for name in names)
                columns[holder][str(plain_names(inputs))] = listed
    widest = max(columns, key=lambda holder: len(columns[holder]), default="")
    for holder, own in columns.items():
        if own.keys().isdisjoint(columns[widest]):
            first, second = (show(min(columns[x].values())) for x in (widest, holder))
            raise ValueError(
                f"{widest} and {holder} took their truth or predictions from different columns: "
                f"{first} and {second}. To compare two models, use --baseline. If they are parts "
                "of one model, give the columns the same names, or add them in Python with "
                "load(a) + load(b)."
            )


def _describe(value: object) -> str:
    return "none" if not value else "set" if value is True else show(value)


def merge_parts(parts: list[StoredPart]) -> Target:
    """Return the sum of the parts, as a new object."""
    total: Target | None = None
    by_weights: dict[bool | None, str] = {}
    folders = _HistoryFolders()
    for part, counts in _restore_in_runs(parts):
        folders.add(part, counts)
        if not isinstance(counts, DecayWindow):  # in which every row has a weight
            by_weights.setdefault(has_weights(counts._sink.model.counts), part.name)
        if True in by_weights and False in by_weights:
            raise ValueError(
                f"{by_weights[True]} was counted with {_MUST_MATCH['sample_weight']}, and "
                f"{by_weights[False]} without. Count all parts alike."
            )
        total = counts if total is None else add_counts(total, counts, part.name)
    assert total is not None
    return total


def _restore_in_runs(parts: list[StoredPart]) -> Iterator[tuple[StoredPart, Target]]:
    """Yield the counts of each part, or for a run of alike parts their sum under the first one.

    Building an object takes twice as long as reading a small state, so a run builds only one.
    """
    for start in range(0, len(parts), _RUN):
        for form, alike in itertools.groupby(parts[start : start + _RUN], _form):
            first, *others = alike
            counts = first.restore()
            if form and others and isinstance(counts, BaseAccumulator):
                # If any is refused, nothing is added. Restoring it alone will then say why.
                with contextlib.suppress(ValueError), explain_damage(first.name):
                    merge_stored(counts, [(x.read().fields(), x.origins) for x in others])
                    others = []
            yield first, counts
            yield from ((part, part.restore()) for part in others)


def _form(part: StoredPart) -> str | None:
    """What the small states of plain accumulators share, if they differ only in their rows."""
    if (archive := part.archive) is None or archive.n_bytes > _SMALL_BYTES:
        return None
    state = archive.state
    try:
        tables = {name: [*table] for name, table in state["tables"].items()}
        declared = state["labels"][: state["declared"]]
    except (AttributeError, KeyError, TypeError):
        return None
    form = repr(
        (archive.kind, tables, declared, [x for x in state.items() if x[0] not in _OF_ROWS])
    )
    return None if "$array" in form else form  # equal names may stand for different arrays


def add_counts(total: Target, counts: Target, name: str) -> Target:
    """Merge into the total, or a copy of it under a wider policy. A refusal has the part's name."""
    try:
        return _add(total, counts)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _add(total: Target, counts: Target) -> Target:
    total = widen_policy(total, counts._sink.kind.missing)
    counts = widen_policy(counts, total._sink.kind.missing)
    if isinstance(total, BaseAccumulator) and isinstance(counts, BaseAccumulator):
        return total.merge(counts)
    if isinstance(total, WindowByTime) and isinstance(counts, WindowByTime):
        return total.merge(counts)
    raise ValueError(
        f"Cannot merge {type(counts).__name__} into {type(total).__name__}. {MAKE_PARTS_ALIKE}"
    )


class _HistoryFolders:
    """Refuses a state that lies in the folder of a history, and has rows in one of its steps.

    Such a state is the imported past of the same stream, so the step has those rows as well.
    """

    def __init__(self) -> None:
        self._names: dict[tuple[PurePath, int, bool], str] = {}

    def add(self, part: StoredPart, counts: Target) -> None:
        if part.location is None or not isinstance(counts, WindowByTime):
            return
        folder, is_step = PurePath(part.name).parent, part.is_step
        for index in counts._sink.panes:
            self._names[folder, index, is_step] = part.name
            if (folder, index, not is_step) in self._names:
                step, past = (self._names[folder, index, side] for side in (True, False))
                raise ValueError(describe_history_overlap(past, step))


def describe_history_overlap(past: str, step: str) -> str:
    return (
        f"{past} overlaps the history in its folder: it has rows in the step {step}, which would "
        "count twice. Save it again with only the earlier rows, or move it elsewhere."
    )
