"""The fenced blocks of the README, CONTRIBUTING.md and the docs."""

import re
from typing import NamedTuple

from tests.command import ROOT

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
]


class Block(NamedTuple):
    language: str
    code: str


def blocks_of(page):
    text = (ROOT / page).read_text("utf-8")
    return [Block(*found) for found in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)]
