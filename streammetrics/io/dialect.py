"""How a file spells things."""

import codecs
import contextlib
import re
import time
from dataclasses import dataclass

from streammetrics.errors import show
from streammetrics.inputs.batch import choice


@dataclass(frozen=True)
class Dialect:
    """The options of `evaluate` that say how to read text."""

    encoding: str = "utf-8"
    decimal: str | None = None
    time_format: str | None = None
    text_labels: bool = False
    ignore_case: bool = False
    quotes: bool | None = None  # None: they wrap cells, unless that could swallow rows
    header: bool = True
    delimiter: str | None = None

    def __post_init__(self) -> None:
        choice("decimal", self.decimal, (None, ".", ","))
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
