"""Matrices whose columns have names, and the one rule for which class each column stands for."""

import functools
import os
import re
import string
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streammetrics.advice import LABELS
from streammetrics.arrays import Array, Label
from streammetrics.errors import show
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import NamedLabels

Names = tuple[str, ...]

_BOOLEANS = {"false": "0", "true": "1"}
_SIGNS = dict.fromkeys(["0", "-1", "no", "neg", "negative"], -1)
_SIGNS |= dict.fromkeys(["1", "yes", "pos", "positive"], 1)
_WORD = re.compile(r"(?<![^\W_])-\d+|\d+(?:\.\d+)?|[^\W\d_]+|[<>+#]")
_SCORE_WORD = re.compile(
    r"y|pr?|prob(a|as|s|ability|abilities)?|(score|pred|prediction|logit|label)s?"
    r"|class|target|confidence"
)
_MAX_ABBREVIATED = 100  # classes; each name is compared with all of them


def from_fields(
    name: str, fields: Sequence[tuple[object, Column]], is_record: bool = False
) -> Column:
    """The columns of a table, or the fields of a record, as a matrix of numbers.

    A label beside its score is no row of scores, so integers may not stand beside floats. In a
    table, whose reader may have taken a column of zeros for integers, they may if every row
    adds up to 1.
    """
    if len(fields) == 1:
        return titled(fields[0][1], fields[0][0])
    names = [field for field, _ in fields]
    refusal = ValueError(
        f"{name} has the fields {show(names)}, which are not a score for each class. Pass only "
        "the field that holds the label, or only scores, all as floats."
    )
    try:
        vectors = [field.in_numpy().typed() for _, field in fields]
        matrix = np.stack([vector.numbers().reshape(len(vector)) for vector in vectors], axis=1)
    except ValueError:
        raise refusal from None
    are_floats = [vector.is_float() for vector in vectors]
    if not any(are_floats):  # indicators, or several columns of labels, must not pass for scores
        integers = np.stack([vector.values for vector in vectors], axis=1)
        return TableColumn(
            name, integers, names, gaps if (gaps := np.isnan(matrix)).any() else None
        )
    table = TableColumn(name, matrix, names)
    if not all(are_floats):
        if is_record:
            raise refusal
        known = matrix[~np.isnan(matrix).any(axis=1)]
        if not np.allclose(known.sum(axis=1), 1, atol=0.02):
            table.refusal = refusal
    return table


class TableColumn(ArrayColumn):
    """A matrix whose columns have names."""

    refusal: ValueError | None = None  # of reading it as classes; multilabel scores need no sum

    def __init__(
        self, name: str, values: Array, fields: Iterable[object], absent: Array | None = None
    ) -> None:
        super().__init__(name, values, absent)
        self.fields = list(map(str, fields))

    def as_matrix(self) -> Column:
        if self.refusal is not None:
            raise self.refusal
        return self


def titled(vector: Column, title: object) -> Column:
    """Give a new column the name that it had in its table, which may say whose score it is."""
    vector.title = str(title) if isinstance(title, str | bool | np.bool_) else None
    return vector


def unnamed(column: Column) -> Column:
    """Return a table as a plain matrix, whose columns go by their position."""
    return column.take(slice(None)) if isinstance(column, TableColumn) else column


def class_names(columns: Sequence[str]) -> list[str]:
    """Return the names of columns without the words that they share.

    >>> class_names(["p0", "p1"]), class_names(["cat_score", "dog_score"])
    (['0', '1'], ['cat', 'dog'])
    """
    if len({name.rstrip("0123456789") for name in columns}) == 1:
        return [name[len(name.rstrip("0123456789")) :] for name in columns]
    words = [re.split(r"([_.: -])", name) for name in columns]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({parts[end] for parts in words}) == 1:
            words = [parts[2:] if end == 0 else parts[:-2] for parts in words]
    return list(map("".join, words))


@functools.lru_cache(256)
def subject(name: str) -> str:
    """Return the part of one column's name that may be a class.

    >>> [subject(name) for name in ("bert_prob_0", "P(Not spam)", "hamScore", "False", "y_score")]
    ['0', 'not_spam', 'ham', '0', '']
    """
    words = _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    marked = "_".join("|" if _SCORE_WORD.fullmatch(word) else word for word in words)
    return _key(marked.rstrip("_|").rpartition("|")[2].lstrip("_"))


def _subjects(names: Sequence[str]) -> list[str]:
    return [subject(name) or name.casefold() for name in class_names(names)]


def classes_of(names: Sequence[str], classes: Iterable[str]) -> list[str | None]:
    """Return the class that each column is named after, in full or by a unique abbreviation.

    >>> classes_of(["p_pos", "p_neg", "p_other"], ["Negative", "Neutral", "Positive"])
    ['Positive', 'Negative', None]
    """
    known = {subject(label) or label.casefold(): label for label in classes}
    keys = list(map(subject, names))
    if len(names) > 1:
        keys = [key if key in known else x for key, x in zip(keys, _subjects(names), strict=True)]

    def expand(key: str, fewest: int) -> str | None:
        pairs = ((sorted((key, other), key=len), label) for other, label in known.items())
        near = [x for (a, b), x in pairs if len(a) >= fewest and b.isalpha() and b.startswith(a)]
        return known.get(key, near[0] if len(near) == 1 else None)

    # Initials tell only if all columns have one, and do not just count as a, b, c do.
    if len(known) <= _MAX_ABBREVIATED and "".join(keys) not in string.ascii_lowercase:
        for fewest in (1, 3) if len(names) > 1 else (3,):
            found = [expand(key, fewest) for key in keys]
            if len({*found} - {None}) == len(found) - found.count(None) * (fewest > 1):
                return found
    return list(map(known.get, keys))


def is_of_negatives(title: str) -> bool:
    """Whether a column is named as p0, False or p_no are. A bare -1 is a position."""
    return title != "-1" and _SIGNS.get(subject(title)) == -1


def arranged(
    columns: Sequence[Column], labels: Sequence[Label] | None, earlier: Names = ()
) -> tuple[list[Column], Names]:
    """Put the columns of each table in the order of the classes, as far as their names tell it.

    Without `labels` the classes are 0, 1, 2 and on. A table that is not named after the classes
    follows the names of `earlier` rows, or else those of the first table. Those names are returned
    too. Where no name matches, columns keep their positions.
    """
    found = []
    for column in columns:
        if column.fields:
            if (order := _order(column, labels, earlier)) is not None:
                column = _reordered(column, order)
            earlier = earlier or tuple(column.fields)
        found.append(column)
    return found, earlier


def require_order(
    columns: Sequence[Column], labels: Sequence[Label] | None, earlier: Names = ()
) -> None:
    """For a caller that must go by position: refuse tables whose names mean another order."""
    for given, meant in zip(columns, arranged(columns, labels, earlier)[0], strict=True):
        if given is not meant:
            raise ValueError(
                f"{given.name} has the columns {show(given.fields)}, which are read by their "
                f"order here. Put them in the order {show(meant.fields)}."
            )


def require_positions(
    table: Column, labels: Sequence[Label] | None, positive: Label | None = None
) -> None:
    """Refuse columns that match no classes, but whose names speak against their positions."""
    names = tuple(table.fields)
    classes = tuple(map(str, _all(names) if labels is None else labels))
    if isinstance(labels, NamedLabels) and _places(table.name, names, labels.names):
        return
    if len(names) == len(classes) > 1 and _is_misplaced(names, classes, str(positive)):
        raise ValueError(
            f"{table.name} has the columns {show(list(names))}, which would be read by position "
            f"as the classes {show(list(labels or _all(names)))}, though their names suggest "
            "another order. Name each after its class. Or reorder them, so that their numbers "
            "rise or pos is the positive class, and keep the labels in the same order."
            + f" If the names are the classes, list them with {LABELS}."
            * (labels is None)
        )


@functools.lru_cache(64)
def _is_misplaced(names: Names, classes: Names, positive: str) -> bool:
    """Whether numbers do not count up, or p_pos stands where the negative class does."""
    if _places("A table", names, classes) is not None:
        return False
    short = _subjects(names)
    if all(map(str.isdecimal, short)):
        numbers = list(map(int, short))
        return numbers != sorted(numbers) and max(numbers) <= len(numbers)
    found, meant = ([_SIGNS.get(subject(x), 0) for x in xs] for xs in (short, classes))
    if positive in classes:
        meant = [1 if label == positive else -1 for label in classes]
    return sorted(meant) == [-1, 1] and found == meant[::-1]


def joined_names(earlier: Names, later: Names) -> Names:
    """Return the names for the sum of two counts, whose columns must be in one order."""
    if earlier and later and _places("One part", later, earlier) not in (None, _all(later)):
        raise ValueError(
            f"Cannot merge counts of the columns {show(list(later))} into those of "
            f"{show(list(earlier))}. Count every part with its columns in the same order, or "
            "declare labels that the columns are named after."
        )
    return earlier or later


def _all(names: Names) -> tuple[int, ...]:
    return tuple(range(len(names)))


def _order(table: Column, labels: Sequence[Label] | None, earlier: Names) -> list[int] | None:
    """Return where a table has the column of each class, or None if none needs to move."""
    names = tuple(table.fields)
    classes = tuple(map(str, _all(names) if labels is None else labels))
    if (places := _places(table.name, names, classes)) is None:
        places = _places(table.name, names, earlier)
    elif places != _all(names) and _subjects(names) == list(map(str, _all(names))):
        raise ValueError(
            f"{table.name} has the columns {show(list(names))}, whose numbers could be classes or "
            f"positions in the labels {show(labels)}. If they are classes, put the columns in the "
            "order of the labels. If not, name each column after its class."
        )
    return None if places in (None, _all(names)) else list(places or ())


def _reordered(table: Column, order: list[int]) -> Column:
    matrix = table if isinstance(table, TableColumn) else table.as_matrix()
    if not isinstance(matrix, ArrayColumn) or matrix.width != len(order):
        return table  # a list of labels that only happens to have names
    fields = [table.fields[n] for n in order]
    absent = None if matrix.absent is None else matrix.absent.take(order, 1)
    moved = TableColumn(table.name, matrix.values.take(order, 1), fields, absent)
    moved.refusal = table.refusal if isinstance(table, TableColumn) else None
    return moved


@functools.lru_cache(64)  # every batch of a stream has the same names
def _places(argument: str, names: Names, meant: Names) -> tuple[int, ...] | None:
    """Return the place among `names` of each of `meant`, or None if they do not name those."""
    if len(names) != len(meant) or len(names) < 2:
        return None
    spellings = [
        (list(map(_key, found)), list(map(_key, wanted)))
        for found, wanted in _spellings(names, meant)
    ]
    for found, wanted in spellings:
        place = {key: number for number, key in enumerate(found)}
        if len(place) == len(found) and place.keys() == set(wanted):
            return tuple(place[key] for key in wanted)
    # Only some match. A number may be a position, but a word that is out of place is a mistake.
    for found, wanted in spellings[:4]:
        words = {key for key in wanted if key and not key.lstrip("-").isdigit()}
        for name, key, expected in zip(names, found, wanted, strict=True):
            if key != expected and key in words:
                raise ValueError(
                    f"{argument} has the columns {show(list(names))} for {show(list(meant))}, so "
                    f"{show(name)} is out of place. Name every column after its class, or put "
                    "them in that order."
                )
    return None


def _spellings(names: Names, meant: Names) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Yield both lists of names in ever looser forms."""
    yield names, meant
    yield class_names(names), meant
    yield _folded(class_names(names)), _folded(meant)
    yield [label or "" for label in classes_of(names, meant)], meant
    if not all(_key(name).lstrip("-").isdigit() for name in meant):
        yield _cores(_folded(names)), _cores(_folded(meant))


def _key(name: str) -> str:
    """1, 1.0 and True are one label."""
    return _BOOLEANS.get(name.lower()) or name.removesuffix(".0")


def _folded(names: Sequence[str]) -> list[str]:
    """Tools change the case of a class, and its spaces, when they name a column after it."""
    return [re.sub(r"(?<=\w)[_. -]+(?=[^\W\d])", "_", name.casefold()) for name in names]


def _cores(names: Sequence[str]) -> list[str]:
    """Cut off the letters that all names start and end with, as in probCat or P(cat)."""
    for _ in range(2):
        start = len(os.path.commonprefix(names))  # noqa: RUF071 (these are no paths)
        names = [name[start:][::-1] for name in names]
    return list(names)
