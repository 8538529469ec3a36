"""What the text of a label stands for."""

import decimal
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

from streammetrics.advice import LABELS, SCORES, advise, option
from streammetrics.arrays import Label
from streammetrics.errors import show, warn

# No leading zeros, so that 007 stays text. An exponent only as numeric libraries write it.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][+-][0-9]{2})?|,00?)?")
_ANY_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?inf", re.ASCII | re.I)
NOTHING = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none"}  # in place of a number or a time
# What spreadsheets save for a formula that failed, as #DIV/0! or in German #WERT!.
_FAILED = re.compile(r"#N/A|#[\w/]+[!?]|Err:5\d\d", re.I)
_DOUBTFUL = ("  ", "\n ", " \n", ".\n", "#", "---", "err:")  # in texts that stand one to a line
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


def as_text(label: object) -> str:
    """Spell a label from a typed source as a CSV would hold it."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def common_type(texts: Iterable[str]) -> type:
    """Return bool, int or float if all texts spell that type, and else str."""
    kinds = {type(literal(text)) for text in texts}
    return kinds.pop() if len(kinds) == 1 else str


def infer_type(texts: list[str], what: str, may_convert: bool) -> Callable[[str], Label] | None:
    """Return a parser if all texts spell integers, or all booleans. Else warn of doubtful ones."""
    if may_convert and common_type(texts) in (bool, int):
        return literal
    if may_convert or not _are_plain(texts):
        _warn_of_lookalikes(texts, what, may_convert)
        _warn_of_debris(texts, what, may_convert)
    return None


def _are_plain(texts: list[str]) -> bool:
    """Rule out lookalikes and debris in one pass, since a table may have a million groups."""
    joined = "\n".join(["", *texts, ""]).lower()
    is_printable = joined.isascii() and joined.replace("\n", "").isprintable()
    if not is_printable or any(mark in joined for mark in _DOUBTFUL):
        return False
    lines = joined.split("\n")[1:-1]
    return len(set(lines)) == len(lines) == len(texts)


def look(text: str) -> str:
    """Drop what a reader would overlook: case, forms of letters, kinds of space, a full stop."""
    if not (text.isascii() and text.isprintable()):
        letters = unicodedata.normalize("NFKC", text)
        text = "".join(c for c in letters if c.isspace() or unicodedata.category(c)[0] != "C")
    return " ".join(text.lower().split()).removesuffix(".")


def _warn_of_lookalikes(texts: list[str], what: str, as_numbers: bool) -> None:
    by_case, by_value = defaultdict(list), defaultdict(list)
    by_look: dict[str, dict[str, str]] = defaultdict(dict)
    for text in texts:
        by_case[text.lower()].append(text)
        by_look[look(text)][text.lower()] = text
        if as_numbers and not isinstance(value := literal(text), str):
            by_value[value].append(text.lower())
    if alike := [names for names in by_case.values() if len(names) > 1]:
        listing = "; ".join(" and ".join(map(show, names)) for names in alike[:5])
        remedy = f"To join them, pass {option('ignore_case', True)}."
        warn(f"These {what} differ only in case: {listing}. {remedy}")
    if twins := [names.values() for names in by_look.values() if len(names) > 1]:
        listing = "; ".join(" and ".join(map(show, names)) for names in twins[:5])
        warn(f"These {what} look alike, and stay apart: {listing}. If they are one, mend the file.")
    if alike := [sorted(set(names)) for names in by_value.values() if len(set(names)) > 1]:
        listing = " and ".join(map(show, alike[0]))
        remedy = f" To join them, declare all as numbers with {LABELS}." * (what == "labels")
        warn(f"The {what} {listing} stay apart, since not all are numbers, or booleans.{remedy}")


def _warn_of_debris(texts: list[str], what: str, as_numbers: bool) -> None:
    """Warn of texts that a tool may have left, and nobody meant as a value."""
    if rules := [text for text in texts if "---" in text and not text.strip("-: ")]:
        warn(f"{show(rules[0])} counts as one of the {what}. If it is a table's rule, delete it.")
    words = [text for text in texts if isinstance(literal(text), str)] if as_numbers else []
    if failed := next(filter(_FAILED.fullmatch, texts), None):
        warn(f"{show(failed)} counts as one of the {what}. If a formula failed, mend its cells.")
    elif 0 < len(words) < len(texts) and all(word.lower() in NOTHING for word in words):
        warn(f"{show(words[0])} counts as one of the {what}. If it means missing, empty its cells.")
