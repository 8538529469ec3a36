"""`extract` and `relabel`, which rewrite labels before anything else reads them."""

import difflib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from streammetrics.accumulators.respelling import Renames, read_mapping
from streammetrics.advice import Advice, option
from streammetrics.arrays import Label
from streammetrics.errors import show, warn
from streammetrics.inputs.labels import as_text
from streammetrics.inputs.named_columns import class_names, classes_of
from streammetrics.io import spelling
from streammetrics.io.inference import Evidence, Topic

# OLD=NEW and a comma. OLD may hold commas, since it ends at the equals sign.
_PAIR = re.compile(r"((?:\\.|[^\\=])+)=((?:\\.|[^\\=,])*)(?:,\s*|$)", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:([\\=,])|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")


def read_renames(given: object, text_labels: bool) -> Renames:
    """Check the mapping that `evaluate` takes, or parse the flags of a command."""
    if not (isinstance(given, list) and all(isinstance(flag, str) for flag in given)):
        return read_mapping(given)
    renames: Renames = {}
    for old, new in (pair for flag in given for pair in _parse_flag(flag, text_labels)):
        if renames.setdefault(old, new) != new:
            raise ValueError(f"--relabel gives {show(old)} two names. Keep one.")
    return renames


def _parse_flag(flag: str, text_labels: bool) -> Iterable[tuple[Label, Label | None]]:
    if not flag or _PAIR.sub("", flag):
        raise ValueError(
            f"--relabel takes pairs such as yes=1,no=0, not {show(flag)}. Put a backslash before "
            "an equals sign or a comma that is part of a label."
        )
    for pair in _PAIR.findall(flag):
        old, new = (_ESCAPE.sub(_unescape, text.strip()) for text in pair)
        value = new if text_labels else spelling.literal(new)
        yield old, value if isinstance(value, int) else new or None


def _unescape(match: re.Match[str]) -> str:
    return match[1] or chr(int(match[2] or match[3], 16))


def _escape(letter: str) -> str:
    """Messages show no invisible letter as it is, so such a one could not be pasted."""
    if letter.isprintable():
        return "\\" * (letter in "\\=,") + letter
    return f"\\u{ord(letter):04x}" if ord(letter) <= 0xFFFF else f"\\U{ord(letter):08x}"


def advise_relabel(renames: Mapping[Label, Label | None]) -> Advice:
    r"""Spell the option that renames these labels, ready to be pasted.

    >>> print(advise_relabel({"<=50K.": "<=50K", "?": None}).command)
    --relabel '<\=50K.=<\=50K,?='
    """

    def escape(label: Label | None) -> str:
        return "" if label is None else "".join(map(_escape, str(label)))

    flag = ",".join(f"{escape(old)}={escape(new)}" for old, new in renames.items())
    return Advice(f"relabel={dict(renames)!r}", f"--relabel {shlex.quote(flag)}")


def relabel_columns(columns: Sequence[str], renames: Renames, truth: str) -> list[str] | None:
    """Return the new classes of columns of scores, if they are named after renamed labels.

    >>> relabel_columns(["p_spam", "p_ham"], {"ham": "ok"}, "y_true")
    ['spam', 'ok']
    """
    pairs = ((str(old).removeprefix(f"{truth}:"), new) for old, new in renames.items())
    moves = {old: str(new) for old, new in pairs if new is not None and old != str(new)}
    found = classes_of(columns, [*moves.values(), *moves])
    moved = {old: new for old, new in moves.items() if old in found}
    if moved.keys() == {*moved.values()} and moved.keys() & {*map(str, renames)}:
        raise ValueError(
            f"{option('relabel')} swaps classes, so the columns {show(list(columns))} could have "
            "their old names or their new ones. To rename only the truth, write each old label as "
            f"in {truth}:{next(iter(moved))}."
        )
    are_positions = len(columns) > 1 and any(map(str.isdecimal, moves.keys() - moved.keys()))
    if moved.keys() <= {*moves.values()} or (are_positions and all(map(str.isdecimal, moved))):
        return None  # the columns have the new names already, or none
    shorts = class_names(columns)
    classes = [moved.get(x or "", x or short) for x, short in zip(found, shorts, strict=True)]
    if len({*classes}) < len(classes):
        raise ValueError(
            f"{option('relabel')} joins classes that each have one of the columns "
            f"{show(list(columns))}. Add up their probabilities in one column first."
        )
    return classes


def warn_of_misspelt_column(columns: Sequence[str], olds: Sequence[str]) -> None:
    """Point out a `COLUMN:OLD` whose column is none of these, but looks like one of them."""
    for old in olds:
        given, colon, label = old.partition(":")
        if not colon or any(old.startswith(f"{name}:") for name in columns):
            continue
        others = {
            name.casefold(): name
            for name in columns
            if f"{name}:{label}" not in olds and not _are_siblings(given, name)
        }
        for near in difflib.get_close_matches(given.casefold(), others, 1, 0.8):
            warn(
                f"relabel has {show(old)}, but no column {show(given)} is read. "
                f"Did you mean {show(others[near])}?"
            )


def _are_siblings(*names: str) -> bool:
    """Whether two names may be those of two models, as pred_a and pred_b, or pred and pred_new."""
    short, long = sorted((re.sub(r"\d+|_[A-Za-z]$", "", name) + "_" for name in names), key=len)
    return long.startswith(short)


class Relabeler:
    """Rewrites the values of one column: first by a pattern, if it has one, and then by name."""

    def __init__(
        self,
        pattern: str | None,
        renames: Iterable[tuple[Label, Label | None]],
        *,
        ignore_case: bool,
        text_labels: bool,
    ) -> None:
        self._pattern = None if pattern is None else re.compile(pattern)
        self._ignores_case, self._parses_text = ignore_case, not text_labels
        self._renames = {self._key(old): (old, new) for old, new in renames}

    def _key(self, label: Label) -> Label:
        """Give one value to all spellings that count as one label, such as 1, "1.0" and True."""
        text = spelling.trim(as_text(label)) or ""
        if self._parses_text and isinstance(whole := spelling.literal(text), int):
            return whole
        return text.lower() if self._ignores_case else text

    def __call__(self, label: Label, evidence: Evidence | None = None) -> Label | None:
        """Rewrite a value, and note in `evidence` which of the old labels it had."""
        if self._pattern is not None:
            if not (match := self._pattern.search(spelling.trim(as_text(label)) or "")):
                return None
            # Of several groups, as in "is (A)|\((B)\)", only one takes part in a match.
            if not (label := next(filter(None, match.groups() or [match[0]]), "").strip()):
                return None
        old, new = self._renames.get(self._key(label), (None, label))
        if evidence is not None and old is not None:
            evidence.note(Topic.RENAMED, str(old))
        return new
