"""Lists that were saved as text, as pandas, NumPy, JSON and DuckDB write them into a CSV cell."""

import ast
import re
from collections.abc import Collection

import numpy as np

from streammetrics.arrays import Label
from streammetrics.errors import RowError, show
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.labels import as_text
from streammetrics.io import spelling
from streammetrics.io.numbers import as_arrow_text

_LIST = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}|set\(()\)", re.DOTALL)
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# NumPy 2 writes a scalar in a list as np.str_('a'), and the items of an array with no commas.
_ITEM = re.compile(rf"""np\.\w+\(({_QUOTED}|[^()]*)\)|({_QUOTED}|[^\s,'"][^,]*)""", re.DOTALL)


def are_lists(texts: Collection[str]) -> bool:
    """Whether labels are lists. Names in brackets, such as [PAD] or the range [1,5], are not."""
    if all(map(_LIST.fullmatch, texts)):
        return any(re.search(r"[,'\"]|\d \d", text) for text in texts)
    return any(text.startswith(("['", '["')) and text.endswith("]") for text in texts)


def parse_lists(source: Column) -> Column:
    """Return a column of text cells as the lists that they spell, and any other as it is."""
    if as_arrow_text(source) is None:
        return source
    coded = source.labels()
    texts = [as_text(x).strip() if x is not None else "" for x in coded.values or ()]
    if not any(map(_LIST.fullmatch, texts)):
        return source
    lists: list[list[Label] | None] = []
    for text, value in zip(texts, coded.values or (), strict=True):
        try:
            lists.append(None if text.lower() in spelling.NOTHING else _parse_list(text))
        except (ValueError, SyntaxError):
            if (rows := coded.equals(value)).any():
                remedy = "Write every row as a whole list, such as ['a', 'b']."
                raise RowError(source.name, f"the value {show(value)}", rows, remedy) from None
            lists.append(None)
    codes = coded.codes if coded.absent is None else np.where(coded.absent, -1, coded.codes)
    return column(source.name, [*lists, None]).take(codes % (len(lists) + 1))


def _parse_list(text: str) -> list[Label]:
    if not (match := _LIST.fullmatch(text)):
        raise ValueError
    inside = match[match.lastindex or 0]
    words = inside.split()
    if "..." in words:  # NumPy leaves out the middle of a long array
        raise ValueError
    if "," not in inside and all(map(spelling.is_number, words)):
        inside = ",".join(words)
    return [_parse_item((scalar or item).strip()) for scalar, item in _ITEM.findall(inside)]


def _parse_item(text: str) -> Label:
    if re.fullmatch(_QUOTED, text, re.DOTALL):
        return str(ast.literal_eval(text.replace(r"\/", "/")))
    number = None if text.isdigit() else spelling.measurement(text)
    return spelling.literal(text) if number is None or text[1:].isdigit() else number
