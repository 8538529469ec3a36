"""The sum of stored states, in which each row counts once."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath
from typing import cast

from streammetrics.accumulators.base import MAKE_PARTS_ALIKE, BaseAccumulator
from streammetrics.arrays import Label
from streammetrics.combining.biased_truths import (
    SLOW_CLASSES,
    HistoryAudit,
    Selector,
    Shares,
    read_slow_classes,
)
from streammetrics.combining.cover import Candidate, choose
from streammetrics.combining.discovery import (
    ALL_PREDICTIONS,
    DOWNLOADS,
    beside,
    find_censuses,
    find_neighbours,
    find_states,
    is_history_step,
)
from streammetrics.combining.policies import widen_policy
from streammetrics.combining.saved_census import HistoryCensus, SavedCensus
from streammetrics.core.kind import Feature
from streammetrics.core.origins import Origin, restore_origins
from streammetrics.errors import show, warn
from streammetrics.io.pieces import plain_names
from streammetrics.io.run import Target
from streammetrics.metrics.totals import has_weights
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.time_windows import DecayWindow, TimeWindow, WindowByTime
from streammetrics.remote import is_url
from streammetrics.state import Archive, explain_damage
from streammetrics.storage import FilePath, identify

StateSource = FilePath | bytes
_MEMORY_BYTES = 1 << 28  # of states that wait to be merged; the others are read a second time
_NAMED = 10  # states in a warning
# What must be the same in all parts, with the flag and the argument that set it.
_MUST_MATCH = {
    "sample_weight": "--weight (sample_weight=)",
    "group": "--by (group=)",
    "cluster": "--cluster or --id (cluster=)",
    "ignore_case": "--ignore-case (ignore_case=)",
}


def combine(states: StateSource | Iterable[StateSource]) -> Target:
    """Add up stored states, and count each row once.

    A state records who counted its rows. A duplicate, an older snapshot, a try that a retry has
    replaced, or a part that a total already holds is left out, and a warning names it. The order
    of the states makes no difference.

    Parameters
    ----------
    states : str, path-like, bytes, or an iterable of them
        Files from `save`, folders (every ``*.state`` at any depth), globs, URLs, or the results
        of `to_bytes`.

    Returns
    -------
    accumulator or window
        A new object of the class that the states hold. It keeps the origins of all parts.
        If the states are steps that `watch` wrote, and their truths are a biased sample of its
        predictions, it is a window of an `AuditAccumulator`, which corrects for that.

    Raises
    ------
    ValueError
        If states overlap in a way that leaving some out cannot resolve, or if they were counted
        with different options or from different columns.

    Examples
    --------
    >>> import warnings
    >>> from streammetrics import Accumulator, combine
    >>> worker = Accumulator().update([1, 0], [1, 1])
    >>> early = worker.to_bytes()
    >>> late = worker.update([0], [0]).to_bytes()
    >>> other = Accumulator().update([1], [1]).to_bytes()
    >>> with warnings.catch_warnings(action="ignore"):  # which says that `early` is left out
    ...     combine([early, late, other]).n_samples
    4
    """
    return combine_for(states, None)[0]


def combine_for(
    states: StateSource | Iterable[StateSource], select: Selector | None
) -> tuple[Target, HistoryCensus | None]:
    """Do what `combine` does, and also correct a history if the rows of `select` call for it.

    Of a history that needs no correction, this also returns the census, if all of it is known.
    """
    # A file that is named twice, as by a folder and a glob, is read once.
    found = {_identity(state): state for state in [*_expand(states)]}
    chosen, left_out = _choose_parts([*found.values()])
    result = _merge_with_census(chosen, [part for part, _ in left_out], select)
    _warn_of(left_out, chosen)
    return result


def _merge_with_census(
    parts: list["_Part"], left_out: list["_Part"], select: Selector | None
) -> tuple[Target, HistoryCensus | None]:
    known = [part for part in parts if part.is_step or part.census]
    others = [part for part in parts if not (part.is_step or part.census)]
    # A period of a biased history is saved as an audit, to which plain steps cannot be added.
    is_mixed = others and known and _is_audit(others[0].restore())
    is_mixed = is_mixed and not _is_audit(known[0].restore())
    if is_mixed and (audit := _with_census(_merge(known), _read_censuses(known))):
        return _add(_merge(others), audit.window()), None
    if _is_audit(total := _merge(parts)):  # A saved audit has its own unlabelled rows.
        audit = _with_census(total, _read_censuses(known))
        return (audit.window() if audit else total), None
    if not isinstance(total, TimeWindow) or not known + left_out:
        return total, None
    # An archive that Python saved has no census, but the steps that it holds may be given too.
    spare = [part for part in left_out if part.is_step]
    held = {x.key for part in others for x in part.origins if x.is_step}
    known += [part for part in spare if any(x.key in held for x in part.origins)]
    lost = held - {x.key for part in spare for x in part.origins}
    census = HistoryCensus(_read_censuses(known), _read_slow_classes(known))
    audit, steps = _with_census(total, census.sides), _locations([*parts, *spare])
    if not (audit and _needs_correction(audit, steps, census.slow, select)):
        return total, (census if known and not lost else None)
    for part in others:
        if any(x.key in lost for x in part.origins):
            raise ValueError(
                f"The truths of these steps are a biased sample, and {part.name} does not say how "
                "many of its predictions got no truth, so it cannot be weighed against them. "
                "Report on it apart, or save it again from its steps with merge --save."
            )
    return audit.window(), None


def _is_audit(counts: Target) -> bool:
    return Feature.AUDIT in counts._sink.kind.offers


def _locations(parts: list["_Part"]) -> list[str]:
    """Return where those parts lie that are steps of a history."""
    return [str(part.location) for part in parts if part.is_step]


def _read_censuses(parts: list["_Part"]) -> dict[str, TimeWindow[BaseAccumulator]]:
    """Add up the census that lies beside steps and the one that archives carry, for each side."""
    found = defaultdict[str, list[str | Archive]](list)
    for side, steps in find_censuses(_locations(parts)).items():
        found[side] += steps
    for part in parts:
        for side, archive in part.census.sides.items() if part.census else ():
            found[side].append(archive)
    totals = {side: _merge(_choose_parts(states)[0]) for side, states in found.items()}
    return cast("dict[str, TimeWindow[BaseAccumulator]]", totals)


def _read_slow_classes(parts: list["_Part"]) -> list[Label]:
    files = {beside(step, f"{ALL_PREDICTIONS}/{SLOW_CLASSES}") for step in _locations(parts)}
    lists = [*map(read_slow_classes, files), *(part.census.slow for part in parts if part.census)]
    return sorted({label for labels in lists for label in labels}, key=str)


def _with_census(
    total: Target, sides: dict[str, TimeWindow[BaseAccumulator]]
) -> HistoryAudit | None:
    return HistoryAudit(total, sides) if sides and isinstance(total, TimeWindow) else None


def _needs_correction(
    audit: HistoryAudit, steps: list[str], slow: list[Label], select: Selector | None
) -> bool:
    """Whether the truths are biased. A short period may be too small to show it by itself."""

    def shares_of(rows: HistoryAudit, chosen: Selector | None) -> Shares:
        """The bias of a group says nothing of the others that `select` takes."""
        found = rows.shares(chosen)
        return found if chosen is select else found.only(groups=False)

    selectors = {None, select}
    shares = {x: shares_of(audit, x) for x in selectors}
    if any(x.is_biased(slow) for x in shares.values()):
        return True
    if shares[select].is_complete() or not (around := find_neighbours(steps, WINDOW)):
        return False
    try:
        parts, _ = _choose_parts(around)
        nearby = _with_census(_merge(parts), _read_censuses(parts))
    except (OSError, ValueError):  # A damaged step that nobody asked for refuses nothing.
        return False
    return nearby is not None and any(
        Shares.sum([shares[x], shares_of(nearby, x)]).is_biased(slow) for x in selectors
    )


def _choose_parts(
    states: Sequence[str | Archive],
) -> tuple[list["_Part"], list[tuple["_Part", str]]]:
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


@dataclass
class _Part:
    """A state whose origins have been read. Its counts are restored when they are needed."""

    name: str
    location: str | None  # None for bytes
    origins: list[Origin]
    checksum: bytes
    archive: Archive | None  # None if it did not fit in memory
    census: SavedCensus | None

    @property
    def is_step(self) -> bool:
        return is_history_step(self.name)  # which has no query, as a URL may

    def restore(self) -> Target:
        archive = self.archive or Archive.read(str(self.location))
        if archive.checksum != self.checksum:
            raise ValueError(f"{self.name} changed while the states were read. Try again.")
        found = archive.restore()
        assert isinstance(found, BaseAccumulator | WindowByTime)  # only these have origins
        return found

    def has_counts_of(self, other: "_Part") -> bool:
        return self.checksum == other.checksum or self.restore() == other.restore()


def _identity(state: str | Archive) -> str | int:
    if isinstance(state, Archive):
        return id(state)
    return state if is_url(state) else identify(state)  # a query may be what names a file


def _expand(states: StateSource | Iterable[StateSource]) -> Iterator[str | Archive]:
    given: Iterable[object] = [states]
    if isinstance(states, Iterable) and not isinstance(
        states, str | bytes | bytearray | memoryview | os.PathLike
    ):
        given = states
    for number, state in enumerate(given, 1):
        if isinstance(state, str | os.PathLike):
            yield from find_states(state)
        elif isinstance(state, bytes | bytearray | memoryview):
            yield Archive.parse(bytes(state), f"state {number}")
        else:
            raise ValueError(
                f"combine takes paths, URLs or bytes, not {show(state)}. Pass its to_bytes(), or "
                "use merge() to add objects as they are."
            )


def _read_all(states: list[str | Archive]) -> list[_Part]:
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
                parts.append(_Part(archive.name, location, origins, archive.checksum, held, census))
    return parts


def _origins_in(archive: Archive) -> list[Origin]:
    if archive.state.get("origins") is None:
        raise ValueError(
            f"{archive.name} holds a {archive.kind}. Only accumulators and windows by time, as "
            "--save writes them, can be added up."
        )
    with explain_damage(archive.name):
        return restore_origins(archive.state["origins"])


def _drop_reruns(parts: list[_Part]) -> tuple[list[_Part], list[tuple[_Part, str]]]:
    """Keep the first of the runs that differ only in when their files were written.

    A retry often writes or downloads its input again. It is the same work if the files have the
    same paths, sizes and first bytes, and give the same counts.
    """

    def versions(part: _Part) -> list[str]:
        return sorted(origin.version for origin in part.origins)

    by_work: defaultdict[object, list[_Part]] = defaultdict(list)
    for part in parts:
        if part.origins and all(origin.file for origin in part.origins):
            work = (
                (x.source, x.where, x.version.partition("/")[0], x.attempts) for x in part.origins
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


def _require_same_options(parts: Sequence[_Part]) -> None:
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


def _require_one_model(parts: Sequence[_Part]) -> None:
    """Refuse states whose truth or predictions came from different columns.

    Columns that one state already holds together are known to be of one model. So are those in the
    folder of a history, whose imported past may call them otherwise than its logs do.
    """
    histories = {PurePath(part.name).parent for part in parts if is_history_step(part.name)}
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


def _merge(parts: list[_Part]) -> Target:
    total: Target | None = None
    by_weights: dict[bool | None, str] = {}
    folders = _HistoryFolders()
    for part in parts:
        counts = part.restore()
        folders.add(part, counts)
        if not isinstance(counts, DecayWindow):  # in which every row has a weight
            by_weights.setdefault(has_weights(counts._sink.model.counts), part.name)
        if True in by_weights and False in by_weights:
            raise ValueError(
                f"{by_weights[True]} was counted with {_MUST_MATCH['sample_weight']}, and "
                f"{by_weights[False]} without. Count all parts alike."
            )
        try:
            total = counts if total is None else _add(total, counts)
        except ValueError as error:
            raise ValueError(f"{part.name}: {error}") from None
    assert total is not None
    return total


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

    def add(self, part: _Part, counts: Target) -> None:
        if part.location is None or not isinstance(counts, WindowByTime):
            return
        folder, is_step = PurePath(part.name).parent, is_history_step(part.name)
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


def _warn_of(left_out: list[tuple[_Part, str]], kept: list[_Part]) -> None:
    for part, reason in left_out[:_NAMED]:
        warn(f"{part.name} is left out, since {reason}.")
    if len(left_out) > _NAMED:
        warn(f"{len(left_out) - _NAMED:,} more states are left out for such reasons.")
    unknown = [part.name for part in kept if any(origin.is_assumed for origin in part.origins)]
    if unknown and sum(len(part.origins) for part in kept) > 1:
        more = f" and {len(unknown) - 1:,} more" * (len(unknown) > 1)
        warn(
            f"The rows of {unknown[0]}{more} were saved in format version 1, which has no origins. "
            "They count as given, so make sure that no two of these states overlap."
        )
