"""What a tag says, and where each scheme of tags starts and ends an entity.

The rules are seqeval's. Each is two sets of prefixes, of a tag and of the next, and between them
`=` if their types must be the same, `!` if they must differ, or `:` for either.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.advice import option
from streammetrics.arrays import Array
from streammetrics.kernels.spans import ENDS, KEEPS, PREFIX_BITS, STARTS

_PREFIXES = "OBIESLU"  # O is first, since the kernel starts from there
_ANY = _PREFIXES
UNTYPED = "_"  # the type of a bare prefix
# A type may hold spaces, but not at its ends, and not before what would be a next tag.
TAG = re.compile(r"O|([BIESLU])(?:-(?!.*\s(?:O(?:\s|$)|[BIESLU]-))(\S(?:.*\S)?))?")


class _Scheme(NamedTuple):
    """An entity counts if it starts, goes on and ends by these rules."""

    prefixes: str
    starts: str
    goes_on: str
    ends: str


SCHEMES = {
    "IOB1": _Scheme("IB", "OB:I I!I IB=B", "IB=I", "IB!I IB:O I:B B=B"),
    "IOB2": _Scheme("IB", f"{_ANY}:B", "IB=I", "IB!I IB:OB"),
    "IOE1": _Scheme("IE", "OE:I I!I E=E", "I=IE", "I!IE I:O E=IE"),
    "IOE2": _Scheme("IE", "OE:IE I!IE", "I=IE", f"E:{_ANY}"),
    "IOBES": _Scheme("IBES", f"{_ANY}:BS", "BI=IE", f"ES:{_ANY}"),
    "BILOU": _Scheme("BILU", f"{_ANY}:BU", "BI=IL", f"LU:{_ANY}"),
}
# conlleval makes the best of any sequence: an entity goes on until another starts.
# It does not know L- and U-, and would run the entities that they end into the next.
_LENIENT = _Scheme("BIES", f"{_ANY}:BS OES:IE {_ANY}!BIES", "", f"ES:{_ANY} BI:OBS BIES!{_ANY}")


def parsed(tag: str, scheme: str | None) -> tuple[str, str] | None:
    """A tag's prefix and type, or None if it is no tag of this scheme."""
    if not (found := TAG.fullmatch(tag)):
        return None
    prefix, name = found[1] or "O", found[2] or UNTYPED
    return (prefix, name) if prefix in "O" + _rules(scheme).prefixes else None


def _rules(scheme: str | None) -> _Scheme:
    return _LENIENT if scheme is None else SCHEMES[scheme]


def advice(tag: str, scheme: str | None) -> str:
    """What to do about a tag that is not of this scheme."""
    if scheme is None and parsed(tag, "BILOU"):
        return f"Tags with L- and U- need {option('scheme', 'BILOU')}."
    prefixes = ", ".join(f"{prefix}-" for prefix in _rules(scheme).prefixes)
    return f"A tag{f' of {scheme}' if scheme else ''} is O, or a type after one of {prefixes}."


def numbered(tags: Sequence[tuple[str, str]], types: dict[str, int]) -> Array:
    """Each tag as the kernel takes it, and then O."""
    pairs = (*tags, ("O", UNTYPED))
    return np.array(
        [types[name] << PREFIX_BITS | _PREFIXES.index(prefix) for prefix, name in pairs]
    )


def _fits(rules: str, before: str, after: str, is_same: bool) -> bool:
    return any(
        before in left and after in right and sign != ("!" if is_same else "=")
        for left, sign, right in re.findall(r"(\w+)(\W)(\w+) ?", rules)
    )


@functools.cache
def moves(scheme: str | None) -> Array:
    """What happens between two tags: by their prefixes, and by whether their types are the same."""
    _, starts, goes_on, ends = _rules(scheme)
    table = []
    prefixes = _PREFIXES.ljust(1 << PREFIX_BITS)
    for pair in itertools.product(prefixes, prefixes, (False, True)):
        start, inside, end = (_fits(rules, *pair) for rules in (starts, goes_on, ends))
        keeps = not start if scheme is None else inside
        table.append(STARTS * start | KEEPS * keeps | ENDS * (end and not inside))
    return np.array(table, np.uint8)
