"""The output formats. A new one needs a module in `writers` and a line in `_FORMATS`."""

from collections.abc import Callable, Sequence
from typing import Protocol

from streammetrics.report.document import Document, Tree
from streammetrics.report.writers import csv, html, json, markdown, text


class Viewable(Protocol):
    """A result, which makes each of its three views only when a format asks for it."""

    def outline(self) -> Document:
        """Return the figures for a terminal or a pull request."""

    def page(self) -> Document:
        """Return the figures with findings, charts and explanations."""

    def tree(self) -> Tree:
        """Return the figures at full precision."""


_FORMATS: dict[str, Callable[[Sequence[Viewable]], str]] = {
    "text": lambda results: "\n".join(text.write(x.outline()) for x in results),
    "markdown": lambda results: "\n".join(markdown.write(x.outline()) for x in results),
    "json": lambda results: json.write_all([x.tree() for x in results]),
    "csv": lambda results: "\n".join(csv.write(x.tree()) for x in results),
    "html": lambda results: html.write(*(x.page() for x in results)),
}


def write(form: str, *results: Viewable) -> str:
    """Write results one after the other. Several make one JSON list, or one page."""
    return _FORMATS[form](results)
