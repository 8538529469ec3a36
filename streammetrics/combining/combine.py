"""The sum of stored states, in which each row counts once."""

import os
from collections.abc import Iterable, Iterator

from streammetrics.combining.biased_truths import Selector
from streammetrics.combining.censuses import merge_with_census
from streammetrics.combining.discovery import find_states
from streammetrics.combining.parts import StoredPart, choose_parts
from streammetrics.combining.saved_census import HistoryCensus
from streammetrics.errors import show, warn
from streammetrics.io.run import Target
from streammetrics.remote import is_url
from streammetrics.state import Archive
from streammetrics.storage import FilePath, identify

StateSource = FilePath | bytes
_NAMED = 10  # states in a warning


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
    chosen, left_out = choose_parts([*found.values()])
    result = merge_with_census(chosen, [part for part, _ in left_out], select)
    _warn_of(left_out, chosen)
    return result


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


def _warn_of(left_out: list[tuple[StoredPart, str]], kept: list[StoredPart]) -> None:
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
