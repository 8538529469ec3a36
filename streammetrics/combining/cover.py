"""Choose the states that between them hold every origin exactly once.

Counts cannot be subtracted, since sums of weights round and bins of scores are joined. So a state
is either added whole or left out, and choosing is an exact cover problem (Knuth, "Dancing Links").
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from streammetrics.core.origins import FORGOTTEN, MAX_ORIGINS, Attempt, Key, Origin
from streammetrics.errors import show

# Exact cover is hard in general. The search may look at each origin about this many times.
_EFFORT = 100
_ADD_ANYWAY = "To add them as they are, use merge() in Python."
_START_EMPTY = "A worker should start from empty(), and not from a copy of earlier counts."
_SHARED_TRUTH = (
    "If they are shards joined to one truth, each has counted the other's rows as unanswered. "
    "Give all shards to one run, or split the truth too."
)


class Candidate(NamedTuple):
    """A state that may be counted."""

    name: str
    origins: list[Origin]


class Cover(NamedTuple):
    """The places of the candidates to add, and for each of the others, why it is left out."""

    kept: list[int]
    left_out: dict[int, str]
    twins: dict[int, int]  # for those with the very same origins as one that is kept, its place


def choose(candidates: Sequence[Candidate]) -> Cover:
    """Return the same choice for any order of the candidates, or refuse and name an overlap."""
    _require_known_origins(candidates)
    retries = _Retries(candidates)
    latest: dict[Key, int] = {}
    for candidate in candidates:
        for origin in candidate.origins:
            if not retries.replaced(origin):
                latest[origin.key] = max(origin.progress, latest.get(origin.key, 0))
    retries.require_none_of(latest)
    usable = [
        place
        for place, (_, origins) in enumerate(candidates)
        if len({origin.key for origin in origins}) == len(origins)
        and all(latest.get(x.key) == x.progress and not retries.replaced(x) for x in origins)
    ]
    keys = {place: sorted(origin.key for origin in candidates[place].origins) for place in usable}
    holder = _exact_cover(latest, keys)
    if not isinstance(holder, dict):
        _refuse_overlap(candidates, holder, latest, retries)
    kept = sorted({*holder.values(), *(place for place in usable if not keys[place])})
    _require_disjoint_rows(candidates, kept)
    left_out = {
        place: _explain(candidates[place], holder, candidates, latest, retries)
        for place in sorted({*range(len(candidates))}.difference(kept))
    }
    twins = {
        place: twin
        for place in left_out.keys() & keys.keys()
        if keys[twin := holder[keys[place][0]]] == keys[place]
    }
    return Cover(kept, left_out, twins)


def _require_known_origins(candidates: Sequence[Candidate]) -> None:
    for name, origins in candidates if len(candidates) > 1 else ():
        if any(origin is FORGOTTEN for origin in origins):
            raise ValueError(
                f"{name} was merged from over {MAX_ORIGINS:,} parts, and no longer knows which. "
                f"The other states may be among them. {_ADD_ANYWAY}"
            )


class _Retries:
    """The latest attempt at each named unit of work, and the state that holds it."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates = candidates
        self.latest: dict[str, tuple[Attempt, str]] = {}
        for name, _, attempt in self._attempts():
            if attempt.unit not in self.latest or attempt > self.latest[attempt.unit][0]:
                self.latest[attempt.unit] = attempt, name

    def _attempts(self) -> Iterator[tuple[str, Origin, Attempt]]:
        for name, origins in self._candidates:
            yield from ((name, origin, x) for origin in origins for x in origin.attempts)

    def replaced(self, origin: Origin) -> str | None:
        """Return the unit of work at which this origin is an earlier attempt, if there is one."""
        for attempt in origin.attempts:
            if attempt != self.latest[attempt.unit][0]:
                return attempt.unit
        return None

    def require_none_of(self, wanted: dict[Key, int]) -> None:
        """Refuse rows that a retry has replaced, if another state holds them under no such name."""
        redone = {(x.unit, o.key) for _, o, x in self._attempts() if x == self.latest[x.unit][0]}
        for name, origin, attempt in self._attempts():
            if origin.key in wanted and (attempt.unit, origin.key) not in redone:
                other = next(
                    other
                    for other, origins in self._candidates
                    if any(x.key == origin.key and not self.replaced(x) for x in origins)
                )
                raise ValueError(
                    f"{other} shares rows with {name}, a try at {show(attempt.unit)} that "
                    f"{self.latest[attempt.unit][1]} replaces. Leave out {name} if those rows are "
                    f"to count, and else {other}."
                )


def _exact_cover(wanted: dict[Key, int], keys: dict[int, list[Key]]) -> dict[Key, int] | Key:
    """Return the candidate that supplies each wanted key, or else a key that none can supply.

    A depth-first search takes the keys with the fewest choices first, and tries totals before
    their parts. Usual piles need no backtracking.
    """
    choices: dict[Key, list[int]] = {key: [] for key in wanted}
    distinct = {tuple(own): place for place, own in reversed(keys.items())}
    for place in sorted(distinct.values(), key=lambda place: (-len(keys[place]), keys[place])):
        for key in keys[place]:
            choices[key].append(place)
    order = sorted(wanted, key=lambda key: (len(choices[key]), key))
    holder: dict[Key, int] = {}
    trail: list[tuple[int, int]] = []  # the place in `order` of each decision, and its choice
    step, choice, dead_end = 0, 0, None
    effort = _EFFORT * (1000 + sum(map(len, distinct)))
    while step < len(order):
        if (key := order[step]) in holder:
            step += 1
        elif choice < len(choices[key]):
            own = keys[place := choices[key][choice]]
            clash = next((n for n, other in enumerate(own) if other in holder), None)
            effort -= len(own) if clash is None else clash
            if clash is None:
                holder |= dict.fromkeys(own, place)
                trail.append((step, choice))
            choice = 0 if clash is None else choice + 1
        else:
            dead_end = dead_end or key
            if not trail or effort < 0:
                return dead_end
            step, choice = trail.pop()
            for other in keys[choices[order[step]][choice]]:
                del holder[other]
            choice += 1
        effort -= 1
    return holder


def _refuse_overlap(
    candidates: Sequence[Candidate], key: Key, latest: dict[Key, int], retries: _Retries
) -> NoReturn:
    """Name a state that is needed for the origin `key`, and what keeps it from being added."""
    needed = next(
        candidate
        for candidate in candidates
        for origin in candidate.origins
        if origin.key == key and origin.progress == latest[key] and not retries.replaced(origin)
    )
    remedy = f"Give the parts that {needed.name} was made from in its place."
    if unit := next(filter(None, map(retries.replaced, needed.origins)), None):
        raise ValueError(
            f"{needed.name} holds a try at {show(unit)} that {retries.latest[unit][1]} replaces, "
            f"beside rows that no other state has. {remedy}"
        )
    own = Counter(origin.key for origin in needed.origins)
    if repeated := [origin for origin in needed.origins if own[origin.key] > 1]:
        raise ValueError(
            f"{needed.name} holds {_rows_of(repeated[0])} more than once, since overlapping "
            f"counts were added with merge() or +. {remedy}"
        )
    progress = {origin.key: origin.progress for origin in needed.origins}
    # Name a state that also has rows of its own, and not one that is merely a part of this one.
    origin, other = next(
        (origin, other)
        for other in candidates
        if any(x.progress > progress.get(x.key, -1) for x in other.origins)
        for origin in other.origins
        if origin.key in own
    )
    remedy = "Or save periods that do not overlap." if origin.is_step else _START_EMPTY
    raise ValueError(
        f"{needed.name} and {other.name} overlap: both hold {_rows_of(origin)}, and each has rows "
        "that the other lacks. Give the parts that they were made from, or leave one out. "
        + (_SHARED_TRUTH if origin.option("is_joined") else remedy)
    )


def _rows_of(origin: Origin) -> str:
    if origin.is_step:
        return "a step of one history"
    return f"the rows of {origin.file}" if origin.file else f"rows of writer {origin.source[:8]}"


# The place of a candidate, one of its origins, and the conditions that are still to be compared.
_Claim = tuple[int, Origin, dict[str, tuple[str, ...]]]


def _require_disjoint_rows(candidates: Sequence[Candidate], kept: list[int]) -> None:
    """Refuse origins that may share rows: two versions of a file, or two filters on a source."""
    by_source: defaultdict[str, list[_Claim]] = defaultdict(list)
    for place in kept:
        origins = candidates[place].origins
        for origin in origins:
            conditions = dict(origin.where)
            # By naming them, the user says that two versions are other rows. And two files of
            # format version 1 count as given, even if they are equal.
            is_alone = len(origins) == 1 and not (origin.file or origin.is_step)
            if origin.attempts or is_alone:
                conditions["(version)"] = (origin.version,)
            by_source[origin.source].append((place, origin, conditions))
    for claims in by_source.values():
        if (clash := _find_clash(claims)) is None:
            continue
        (first, origin, _), (second, other, _) = clash
        names = f"{candidates[first].name} and {candidates[second].name}"
        if origin.version != other.version and origin.is_step:
            raise ValueError(
                f"{names} hold the same step of a history. Its file was deleted, and watch has "
                "written a new one, with late rows or with the same rows again. Take that step "
                f"from only one of them, with --since or --until. {_ADD_ANYWAY}"
            )
        if origin.version != other.version and not origin.file:
            raise ValueError(
                f"{names} hold the same state of format version 1, from two paths. If it was "
                f"moved or copied, leave out the one that the other holds. {_ADD_ANYWAY}"
            )
        if origin.version != other.version:
            raise ValueError(
                f"{names} both counted {origin.file}, which changed in between. If one replaces "
                "the other, leave the older out. If they hold different rows, save each under an "
                "origin of its own: streammetrics merge A.state --save A.state --origin A."
            )
        if origin.where == other.where:
            raise ValueError(
                f"{names} hold {_rows_of(origin)} where {origin.filter}, and where {other.filter}. "
                "A state does not tell whether those are the same rows. Count them in one run, "
                f"with --where for each value, or leave one out. {_ADD_ANYWAY}"
            )
        raise ValueError(
            f"{names} may overlap: they hold parts of {_rows_of(origin)}, chosen by conditions "
            "that do not exclude each other. Leave one out. "
            + (_SHARED_TRUTH if origin.option("is_joined") else _ADD_ANYWAY)
        )


def _find_clash(claims: list[_Claim]) -> tuple[_Claim, _Claim] | None:
    """Return two claims of different states that a row could meet together, if there are any.

    Claims are split by the values of a column that all of them test, so no pairs are compared.
    """
    widest = min(claims, key=lambda claim: len(claim[2]))
    other = next((claim for claim in claims if claim[0] != widest[0]), None)
    if other is None:
        return None
    if not (common := set.intersection(*({*conditions} for *_, conditions in claims))):
        return widest, other
    column = min(common)
    by_value: defaultdict[str, list[_Claim]] = defaultdict(list)
    for place, origin, conditions in claims:
        others = {name: values for name, values in conditions.items() if name != column}
        for value in conditions[column]:
            by_value[value].append((place, origin, others))
    return next(filter(None, map(_find_clash, by_value.values())), None)


def _explain(
    left: Candidate,
    holder: dict[Key, int],
    candidates: Sequence[Candidate],
    latest: dict[Key, int],
    retries: _Retries,
) -> str:
    if unit := next(filter(None, map(retries.replaced, left.origins)), None):
        return f"{retries.latest[unit][1]} is a later try at {show(unit)}"
    first, *others = dict.fromkeys(holder[origin.key] for origin in left.origins)
    name, origins = candidates[first]
    if others:
        return f"{name} and {len(others):,} more hold all of its rows"
    if any(origin.progress < latest[origin.key] for origin in left.origins):
        return f"{name} has a later snapshot of it"
    return f"it repeats {name}" if len(origins) == len(left.origins) else f"{name} holds its rows"
