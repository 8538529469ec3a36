"""Dialect inference: the evidence that chunks give about how their table must be read.

No chunk decides by itself what a column means. It notes what its rows prove, and the notes of all
chunks add up to the same in any order. A chunk that needs an answer waits for one, two answers to
one question are an error, and what only the whole table can tell is checked at the end.
"""

import enum
from collections.abc import Callable, Iterator
from typing import NamedTuple

from streammetrics.errors import RowError


class Topic(enum.StrEnum):
    """What an observation is about. Checkpoints hold these names."""

    # Of one file:
    SWALLOWED = "swallowed"  # a quoted cell spans lines that are shaped like rows
    QUOTED = "quoted"  # it cannot be read without quotes
    MARK = "mark"  # what the unusual mark does in a column of numbers
    DECIMAL = "decimal"  # which mark is the decimal one there
    # Of all files:
    FORM = "form"  # whether a column's lists are rows of a matrix
    REPEATS = "repeats"  # a list has a label twice
    UNEVEN = "uneven"  # a true list and its prediction differ in length
    HEADER = "header"  # a line was taken for a header, and has nothing but names of label columns
    FIRST_ROW = "first row"  # a line was taken for a header, though columns go by position
    PASSED_OVER = "passed over"  # lines, as cells with NULs between, lost if each holds a label
    MIXED = "mixed"  # some typed labels are numbers and others text, so all are counted as text
    NO_EPOCH = "no epoch"  # all times of a chunk look like dates in some other form
    EPOCH = "epoch"  # not all times of a chunk look like that
    CUT = "cut"  # the last cell of a file that ends with no line break
    FRACTION = "fraction"  # a label is a fractional number
    RENAMED = "renamed"  # a row has the subject as a label, and `relabel` renames it


_OF_ONE_FILE = {Topic.SWALLOWED, Topic.QUOTED, Topic.MARK, Topic.DECIMAL}


class AmbiguousRowError(RowError):
    """A chunk can be read in two ways. This is the error if no other chunk decides which."""


Answer = bool | str | list[str] | None


class Observation(NamedTuple):
    """An answer, and what to tell the user if it turns out to be a fault."""

    answer: Answer  # whose type the topic sets
    # An error within its chunk, and after `Evidence.merge` the user's message.
    fault: ValueError | str | None = None

    @property
    def texts(self) -> list[str]:
        return self.answer if isinstance(self.answer, list) else [str(self.answer)]


Question = tuple[str, int | None, str]  # a topic, the number of a file, and a subject
_Stored = tuple[str, int | None, str, Answer, ValueError | str | None]  # a question, and its answer


class Evidence:
    """The answers so far. Questions of one file are asked of the file with the number `file`."""

    def __init__(self, file: int = 0, found: dict[Question, Observation] | None = None) -> None:
        self.file, self.found = file, dict(found or {})

    def _question(self, topic: Topic, subject: str) -> Question:
        return topic, self.file if topic in _OF_ONE_FILE else None, subject

    def note(
        self,
        topic: Topic,
        subject: str = "",
        answer: Answer = True,
        fault: ValueError | None = None,
    ) -> None:
        """Keep the first observation on a question. Raise `fault` if that has another answer."""
        first = self.found.setdefault(self._question(topic, subject), Observation(answer, fault))
        if first.answer != answer:
            raise fault or ValueError(f"The rows disagree about {topic}.")

    def merge(self, other: "Evidence", explain: Callable[[ValueError], ValueError]) -> None:
        """Add other evidence, and refuse a contradiction. `explain` gives a fault its place."""
        for question, (answer, fault) in other.found.items():
            if (known := self.found.get(question)) is not None and known.answer == answer:
                continue
            fault = explain(fault) if isinstance(fault, ValueError) else fault
            if known is not None:
                raise fault if isinstance(fault, ValueError) else ValueError(fault)
            self.found[question] = Observation(answer, fault and str(fault))

    def answer(self, topic: Topic, subject: str = "") -> Answer:
        return self.found.get(self._question(topic, subject), Observation(None)).answer

    def on(self, topic: Topic) -> Iterator[tuple[int | None, Observation]]:
        """Yield all observations on a topic, each with the number of its file."""
        return (
            (file, observation) for (of, file, _), observation in self.found.items() if of == topic
        )

    def subjects(self, topic: Topic) -> set[str]:
        return {subject for of, _, subject in self.found if of == topic}

    def stored(self) -> list[list[object]]:
        return [[*question, *observation] for question, observation in self.found.items()]

    @classmethod
    def restored(cls, rows: list[_Stored]) -> "Evidence":
        return cls(0, {(row[0], row[1], row[2]): Observation(row[3], row[4]) for row in rows})
