"""What every reader takes and yields."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from streammetrics.errors import show


class Request(NamedTuple):
    names: list[str]  # the truth first
    optional: Collection[str] = ()
    encoding: str = "utf-8"
    start: int = 0  # the `end` of the last piece that was counted

    def match(self, present: Sequence[str]) -> dict[str, int]:
        """The place of each wanted column. Case and padding count only to break a tie."""
        places, plain = {}, list(map(plain_name, present))
        for name in self.names:
            near = [place for place, other in enumerate(plain) if other == plain_name(name)]
            found = [place for place in near if present[place] == name] or near
            if len(found) > 1:
                raise ValueError(
                    f"{len(found)} columns are named {show(name)}. Rename all but one."
                )
            if found:
                places[name] = found[0]
            elif name not in self.optional:
                listing = ", ".join(map(show, present[:50])) + ", ..." * (len(present) > 50)
                raise ValueError(f"There is no column {show(name)}. The columns are {listing}.")
        return places


def plain_name(name: str) -> str:
    return name.strip().strip('"').casefold().replace(" ", "_").replace("-", "_")


class Loaded(NamedTuple):
    columns: dict[str, Any]  # each is anything that `update` takes
    extent: int  # how many lines, or rows, the piece covers
    place_of: Callable[[int], int] = int  # the line, within the piece, on which a row starts
    delimiter: str | None = None


class Piece(NamedTuple):
    """Part of a file. Pieces are loaded on any thread, in any order."""

    load: Callable[[], Loaded]
    end: int  # where to resume after it: a byte of the text, or a row
    progress: int  # bytes of the file that are done after it


class PieceError(ValueError):
    """A fault at a line, counted from the start of its piece."""

    def __init__(self, place: int, message: str) -> None:
        super().__init__(message)
        self.place = place
