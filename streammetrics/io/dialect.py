"""How a table spells things."""

import codecs
import contextlib
import functools
import re
import time
from dataclasses import fields
from typing import Self

from streammetrics.accumulators.respelling import Renames
from streammetrics.advice import option
from streammetrics.arrays import Label
from streammetrics.errors import show
from streammetrics.inputs.batch import choice
from streammetrics.io.options import TextOptions, options_class
from streammetrics.io.relabeling import Relabeler, read_renames
from streammetrics.state import State


@options_class
class Dialect(TextOptions):
    """The options that say how to read text, once they are checked."""

    @classmethod
    def of(cls, options: TextOptions) -> Self:
        return cls(**{field.name: getattr(options, field.name) for field in fields(options)})

    def __post_init__(self) -> None:
        choice("decimal", self.decimal, (None, ".", ","))
        choice("naive_times", self.naive_times, (None, "utc", "local"))
        try:
            self.relabeler("", extracts=True)
        except (re.error, TypeError) as error:
            raise ValueError(f"{option('extract')} takes a regular expression: {error}.") from None
        if not isinstance(self.extract, str | None):
            raise ValueError("extract takes the text of a pattern. Write its flags in it, as (?i).")
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not re.fullmatch(r"[\t !#-~\x01\x1f]", self.delimiter):
            raise ValueError(
                f'The delimiter is one character or "tab", not {show(self.delimiter)}.'
            )
        try:
            with contextlib.suppress(ValueError):
                time.strptime("", self.time_format or "")
        except re.error:
            raise ValueError(f"The time format {self.time_format} has a directive twice.") from None
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(f"{show(self.encoding)} is no known text encoding.") from None

    @functools.cached_property
    def renames(self) -> Renames:
        return {} if self.relabel is None else read_renames(self.relabel, self.text_labels)

    def renames_in(self, column: str, has_labels: bool = True) -> list[tuple[Label, Label | None]]:
        """Return the pairs of `relabel` that apply to a column.

        A name such as `y_pred:2` renames 2 in that column only, which may also hold groups.
        """
        prefix, pairs = f"{column}:", [*self.renames.items()] if has_labels else []
        for old, new in self.renames.items():
            if isinstance(old, str) and old.startswith(prefix):
                pairs.append((old.removeprefix(prefix), new))
        return pairs

    def relabeler(self, column: str, extracts: bool, has_labels: bool = True) -> Relabeler | None:
        """Return what applies `extract` and `relabel` to a column, if they have work there."""
        pattern, pairs = self.extract if extracts else None, self.renames_in(column, has_labels)
        if not pairs and pattern is None:
            return None
        return Relabeler(pattern, pairs, ignore_case=self.ignore_case, text_labels=self.text_labels)

    def stored(self) -> State:
        """Return the options that are set, as checkpoints hold them."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values["relabel"] = sorted(([str(x), y] for x, y in self.renames.items()), key=str) or None
        return {name: x for name, x in values.items() if x != getattr(TextOptions, name)}

    def recorded(self) -> State:
        """Return the options that change what a row means, which states record."""
        meaning = {"extract", "relabel", "naive_times"}
        given = {name: x for name, x in self.stored().items() if name in meaning}
        return given | {"ignore_case": self.ignore_case}
