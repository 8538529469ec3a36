"""What every reader takes and yields."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, overload

from streammetrics.advice import Advice
from streammetrics.errors import show
from streammetrics.io.cells import Columns
from streammetrics.io.dialect import Dialect
from streammetrics.io.fields import FieldPath, MissingColumnError
from streammetrics.io.inference import Evidence


class Request(NamedTuple):
    """The columns to read from a file, and how."""

    names: list[str]  # the truth first
    optional: Collection[str] = ()
    dialect: Dialect = Dialect()
    start: int = 0  # the `end` of the last piece that was counted
    of_labels: Collection[str] = ()  # those of `names` that hold labels
    declared: Collection[str] = ()  # the declared labels, as plain names
    by_position: bool = True
    of_tags: Collection[str] = ()  # those of `names` that hold sequences of tags

    def match(self, present: Sequence[str]) -> dict[str, int]:
        """The place of each wanted column. Case and padding count only to break a tie.

        A number that is no column's name is a position: 1 is the first, and -1 the last.
        """
        places, near = {}, defaultdict(list)
        for place, name in enumerate(present):
            near[plain_name(name)].append(place)
        for name in self.names:
            alike = near[plain_name(name)]
            found = [place for place in alike if present[place] == name] or alike
            if len(found) > 1:
                positions = " or ".join(str(place + 1) for place in found[:10])
                raise ValueError(
                    f"{len(found)} columns are named {show(name)}. Give the position of the right "
                    f"one in place of its name: {positions}."
                )
            if found:
                places[name] = found[0]
            elif self.by_position and is_position(name) and 0 < abs(int(name)) <= len(present):
                places[name] = (int(name) - (int(name) > 0)) % len(present)
            elif name not in self.optional:
                raise MissingColumnError.among(name, present)
        return places

    def paths(self, present: Sequence[str]) -> dict[str, tuple[int, tuple[str, ...]]]:
        """Like `match`, with the steps into the column for a name such as `out.label`."""
        known = set(map(plain_name, present))
        split = {
            name: FieldPath.find(name, lambda key: plain_name(key) in known) or FieldPath(name)
            for name in self.names
        }
        places = self._replace(names=[head for head, _ in split.values()]).match(present)
        return {name: (places[at], steps) for name, (at, steps) in split.items() if at in places}


def plain_name(name: str) -> str:
    return name.strip().casefold().replace(" ", "_").replace("-", "_")


@overload
def plain_names(value: list[str]) -> list[str]: ...
@overload
def plain_names(value: object) -> object: ...
def plain_names(value: object) -> object:
    """Apply `plain_name` to a name or to lists of them, and leave other values as they are."""
    if isinstance(value, list):
        return list(map(plain_names, value))
    return plain_name(value) if isinstance(value, str) else value


def is_position(name: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,9}", name) is not None


class Loaded(NamedTuple):
    """The wanted columns of a piece."""

    columns: Columns
    extent: int  # how many lines, or rows, the piece covers
    place_of: Callable[[int], int] = int  # the line, within the piece, on which a row starts
    delimiter: str | None = None
    n_rows: int = 0  # needed where folders give every wanted column


class JsonLines(NamedTuple):
    """Unparsed lines. None depends on another, so those of several files can be parsed as one."""

    block: bytes  # which ends with a line feed
    fields: dict[str, str]  # the key, or path, of each wanted name


class Piece(NamedTuple):
    """Part of a file. Pieces are loaded on any thread, in any order."""

    load: Callable[[Evidence], Loaded]
    end: int  # where to resume after it: a byte of the text, or a row
    progress: int  # bytes of the file that are done after it
    size: int | None = None  # about how many bytes it takes to load, if that is known
    lines: JsonLines | None = None


class PieceError(ValueError):
    """A fault at a line, counted from the start of its piece."""

    def __init__(self, place: int, problem: str, remedy: str | Advice | None = None) -> None:
        super().__init__(problem if remedy is None else f"{problem} {remedy}")
        self.place, self.problem = place, problem
