"""What the text of a label stands for."""

import decimal
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

from streammetrics.advice import SCORES, advise, option
from streammetrics.arrays import Label
from streammetrics.arrays import Respell as Respell

# No leading zeros, so that 007 stays text. An exponent only as numeric libraries write it.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][+-][0-9]{2})?|,00?)?")
_ANY_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf", re.ASCII | re.I)
# What stands in place of a number or a time.
NOTHING = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
# What spreadsheets save for a formula that failed, as #DIV/0! or in German #WERT!.
_FAILED = re.compile(r"#N/A|#[\w/]+[!?]|Err:5\d\d", re.I)
# In texts that stand one to a line.
_DOUBTFUL = ("  ", "\n ", " \n", ".\n", "#", "---", "err:", "\n*", "\n`", '\n"', "\n'")
_WRAPPED = re.compile(r"""^(\*+|[`"'])(\w.*?)\.?\1$""")  # in Markdown's emphasis, or in quotes
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d])[_-](?=[^\W\d])")
_RESPELLED_NUMBER = re.compile(r"\n(\+\d|-0|0\d|-?\d+[.,]\d|true\n|false\n)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # as text copied from a terminal has
_BOOLEANS = {"true": True, "false": False}
FRACTION_REMEDY = advise(
    "Scores go to {}; for labels, pass {}.", SCORES, option("text_labels", True)
)


def trim(text: str) -> str | None:
    """Return a cell without its padding, or None if nothing is left."""
    return unicodedata.normalize("NFC", text.strip()) or None


def number(text: str) -> int | float | None:
    """Return the value of a plainly written number, as an int if it is whole."""
    if not _NUMBER.fullmatch(text):
        return None
    value = decimal.Decimal(text.replace(",", "."))
    return int(value) if value == int(value) else float(value)


def measurement(text: str) -> float | None:
    """Return the value of a number in any usual spelling, with a decimal point or comma."""
    return float(text.replace(",", ".")) if _ANY_NUMBER.fullmatch(text) else None


def are_scores(texts: Iterable[str]) -> bool:
    return all(text.lower() in NOTHING or measurement(text) is not None for text in texts)


def literal(text: str) -> Label:
    """Return the number or boolean that a text spells, or else the text."""
    value = number(text)
    return _BOOLEANS.get(text.lower(), text) if value is None else value


def is_number(text: str) -> bool:
    """Whether a text spells a number or a boolean."""
    return bool(_ANY_NUMBER.fullmatch(text)) or text.lower() in _BOOLEANS


def common_type(texts: Iterable[str]) -> type:
    """Return bool, int or float if all texts spell that type, and else str. True may be 1."""
    kinds = set[type]()
    for text in texts:
        kinds.add(type(literal(text)))
        if str in kinds:
            break
    return int if kinds == {bool, int} else kinds.pop() if len(kinds) == 1 else str


def parser_of(texts: Iterable[str]) -> Respell | None:
    """Return a parser if all texts spell integers or booleans."""
    if (kind := common_type(texts)) not in (bool, int):
        return None
    return lambda text: kind(literal(str(text)))


def missing_marks(texts: Collection[str]) -> set[str]:
    """Return the texts that stand for nothing: an empty one and, among numbers, NA and such."""
    if all(is_number(x) or x.lower() in NOTHING for x in texts) and any(map(is_number, texts)):
        return {text for text in texts if not is_number(text)}
    return {""} if "" in texts else set()


def are_plain(texts: list[str]) -> bool:
    """Rule out lookalikes and debris in one pass, since a table may have a million groups."""
    joined = "\n".join(["", *texts, ""]).lower()
    is_printable = joined.isascii() and joined.replace("\n", "").isprintable()
    if not is_printable or any(mark in joined for mark in _DOUBTFUL):
        return False
    lines = joined.replace("_", " ").replace("-", " ").split("\n")[1:-1]
    is_distinct = len(set(lines)) == len(lines) == len(texts)
    return is_distinct and not missing_marks(texts) and not _RESPELLED_NUMBER.search(joined)


def look(text: str) -> str:
    """Drop what a reader overlooks: case, forms of letters, separators, quotes, a full stop."""
    if not (text.isascii() and text.isprintable()):
        letters = unicodedata.normalize("NFKC", _COLOUR.sub("", text))
        text = "".join(c for c in letters if c.isspace() or unicodedata.category(c)[0] != "C")
    text = " ".join(text.lower().split()).removesuffix(".")
    return _BETWEEN_WORDS.sub(" ", _WRAPPED.sub(r"\2", text))


def find_lookalikes(texts: Iterable[str]) -> list[list[str]]:
    """Return the sets of texts that seem to be spellings of one value, each the plainest first."""
    by_meaning: dict[Label, list[str]] = defaultdict(list)
    for text in texts:
        # A spreadsheet turns 01 into 1. Fractions go by their text: versions 1.1 and 1.10 differ.
        seen = look(text)
        whole = literal(seen.lstrip("0") or "0" if seen.isdigit() else seen)
        by_meaning[whole if isinstance(whole, int) else seen].append(text)
    alike = (names for names in by_meaning.values() if len(names) > 1)
    return sorted(sorted(names, key=lambda x: (len(x), not x.islower(), x)) for names in alike)


def find_debris(texts: Collection[str]) -> list[str]:
    """Return the texts that a tool seems to have left: a failed formula, a table's rule, or NA."""
    marks = missing_marks(texts)
    return sorted(
        text
        for text in texts
        if text in marks or _FAILED.fullmatch(text) or ("---" in text and not text.strip("-: "))
    )
