"""Add up parts of a history, and weigh them by its census where their truths are biased."""

from collections import defaultdict
from typing import cast

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.arrays import Label
from streammetrics.combining.biased_truths import (
    SLOW_CLASSES,
    HistoryAudit,
    Selector,
    TruthShares,
    read_slow_classes,
)
from streammetrics.combining.discovery import (
    ALL_PREDICTIONS,
    beside,
    find_censuses,
    find_neighbours,
)
from streammetrics.combining.parts import StoredPart, add_counts, choose_parts, merge_parts
from streammetrics.combining.saved_census import HistoryCensus
from streammetrics.core.kind import Feature
from streammetrics.core.origins import Key
from streammetrics.io.run import Target
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import Archive


def merge_with_census(
    parts: list[StoredPart], left_out: list[StoredPart], select: Selector | None
) -> tuple[Target, HistoryCensus | None]:
    """Return the sum, as an audit if need be, and otherwise its census if all of that is known."""
    # Steps have their census beside them, and an archive from `merge --save` carries its own.
    known = [part for part in parts if part.is_step or part.census]
    others = [part for part in parts if not (part.is_step or part.census)]
    if others and known and _is_audit(others[0].restore()) and not _is_audit(known[0].restore()):
        # A period of a biased history is saved as an audit, to which plain steps cannot be added.
        steps = _as_audit(merge_parts(known), known)
        return add_counts(merge_parts(others), steps, known[0].name), None
    if _is_audit(total := merge_parts(parts)):  # A saved audit has its own unlabelled rows.
        return _as_audit(total, known), None
    if not isinstance(total, TimeWindow) or not (known or left_out):
        return total, None

    spare = [part for part in left_out if part.is_step]
    stand_ins, unknown = _find_steps_of(others, spare)
    known += stand_ins
    census = HistoryCensus(_read_censuses(known), _read_slow_classes(known))
    audit, locations = _with_census(total, census.sides), _locations([*parts, *spare])
    if not (audit and _needs_correction(audit, locations, census.slow, select)):
        return total, (census if known and not unknown else None)
    if unknown:
        raise ValueError(
            f"The truths of these steps are a biased sample, and {unknown[0].name} does not say "
            "how many of its predictions got no truth, so it cannot be weighed against them. "
            "Report on it apart, or save it again from its steps with merge --save."
        )
    return audit.window(), None


def _find_steps_of(
    archives: list[StoredPart], spare: list[StoredPart]
) -> tuple[list[StoredPart], list[StoredPart]]:
    """An archive that Python saved has no census, but the steps that it holds may be given too.

    Returns those of the spare steps, and the archives that hold any step that was not given.
    """
    held = {x.key for part in archives for x in part.origins if x.is_step}
    lost = held - {x.key for part in spare for x in part.origins}

    def holding(parts: list[StoredPart], keys: set[Key]) -> list[StoredPart]:
        return [part for part in parts if any(x.key in keys for x in part.origins)]

    return holding(spare, held), holding(archives, lost)


def _as_audit(total: Target, parts: list[StoredPart]) -> Target:
    """Weigh the sum of some parts by their census, if they have one."""
    audit = _with_census(total, _read_censuses(parts))
    return audit.window() if audit else total


def _is_audit(counts: Target) -> bool:
    return Feature.AUDIT in counts._sink.kind.offers


def _locations(parts: list[StoredPart]) -> list[str]:
    """Return where those parts lie that are steps of a history."""
    return [str(part.location) for part in parts if part.is_step]


def _read_censuses(parts: list[StoredPart]) -> dict[str, TimeWindow[BaseAccumulator]]:
    """Add up the census that lies beside steps and the one that archives carry, for each side."""
    found = defaultdict[str, list[str | Archive]](list)
    for side, steps in find_censuses(_locations(parts)).items():
        found[side] += steps
    for part in parts:
        for side, archive in part.census.sides.items() if part.census else ():
            found[side].append(archive)
    totals = {side: merge_parts(choose_parts(states)[0]) for side, states in found.items()}
    return cast("dict[str, TimeWindow[BaseAccumulator]]", totals)


def _read_slow_classes(parts: list[StoredPart]) -> list[Label]:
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

    def shares_of(rows: HistoryAudit, chosen: Selector | None) -> TruthShares:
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
        parts, _ = choose_parts(around)
        nearby = _with_census(merge_parts(parts), _read_censuses(parts))
    except (OSError, ValueError):  # A damaged step that nobody asked for refuses nothing.
        return False
    return nearby is not None and any(
        TruthShares.sum([shares[x], shares_of(nearby, x)]).is_biased(slow) for x in selectors
    )
