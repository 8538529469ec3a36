"""A JSON array of objects, which is rewritten as JSON Lines while it is read."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator

from streammetrics.io.blocks import MAX_RECORD_BYTES

_SPACE = r"[ \t\r\n\ufeff]*"
# What may stand before an object: the start of an array, a comma, or the start of another array.
_OPENING = rf"(?:{_SPACE}\[{_SPACE}\])*{_SPACE}\["
_BEFORE_FIRST = re.compile(rf"{_OPENING}{_SPACE}(?=\{{)")
_BEFORE_NEXT = re.compile(rf"{_SPACE}(?:,|\]{_OPENING}){_SPACE}(?=\{{)")
_END = re.compile(rf"{_SPACE}\](?:{_SPACE}\[{_SPACE}\])*{_SPACE}")


def as_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield blocks of whole lines, each of which is one object. `blocks` may be cut anywhere."""
    decode, held, n_objects = json.JSONDecoder().raw_decode, "", 0
    for text in codecs.iterdecode(blocks, "utf-8"):
        held, at, lines = held + text, 0, list[str]()
        while gap := (_BEFORE_NEXT if n_objects else _BEFORE_FIRST).match(held, at):
            try:
                at = decode(held, gap.end())[1]
            except (ValueError, RecursionError):  # the next block may complete it
                break
            lines.append(held[gap.end() : at].replace("\n", " ").replace("\r", " "))
            n_objects += 1
        if lines:
            yield "\n".join([*lines, ""]).encode()
        if len(held := held[at:]) > MAX_RECORD_BYTES:
            break
    if not _END.fullmatch(held if n_objects else re.sub(r"\[", "", held, count=1)):
        raise ValueError(
            f"Item {n_objects + 1:,} of this JSON array is no whole JSON object, or the array is "
            "cut off there. Each item must be an object with the fields of one row."
        )
