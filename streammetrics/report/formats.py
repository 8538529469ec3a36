"""The output formats. A new one needs a module in `writers` and a line in `FORMATS`.

The command reads the names for its `--help`, so a writer is imported only when it is used.
"""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from streammetrics.report.document import Document, Tree


class Viewable(Protocol):
    """A result, which makes each of its three views only when a format asks for it."""

    def outline(self) -> "Document":
        """Return the figures for a terminal or a pull request."""

    def page(self) -> "Document":
        """Return the figures with findings, charts and explanations."""

    def tree(self) -> "Tree":
        """Return the figures at full precision."""


FORMATS: dict[str, Callable[[ModuleType, Sequence[Viewable]], str]] = {
    "text": lambda writer, results: "\n".join(writer.write(x.outline()) for x in results),
    "json": lambda writer, results: writer.write_all([x.tree() for x in results]),
    "markdown": lambda writer, results: "\n".join(writer.write(x.outline()) for x in results),
    "csv": lambda writer, results: "\n".join(writer.write(x.tree()) for x in results),
    "html": lambda writer, results: writer.write(*(x.page() for x in results)),
}


def write(form: str, *results: Viewable) -> str:
    """Write results one after the other. Several make one JSON list, or one page."""
    return FORMATS[form](importlib.import_module(f"streammetrics.report.writers.{form}"), results)
