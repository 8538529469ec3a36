"""The fenced blocks of the README, CONTRIBUTING.md and the docs."""

import doctest
import re
import subprocess
from typing import NamedTuple

from tests.command import ROOT

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
]
RECIPES = "docs/recipes.md"  # which test_recipes.py runs


class Block(NamedTuple):
    language: str
    code: str


def blocks_of(page):
    text = (ROOT / page).read_text("utf-8")
    return [Block(*found) for found in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)]


def shell(script):
    return subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], text=True)


def run_examples(page, scope):
    """Run a page's blocks in order, in the current folder. Returns the names that they defined."""
    for language, code in blocks_of(page):
        if language == "sh":
            shell(code)
        elif language == "console":
            script = "".join(re.findall(r"(?m)^\$ (.*\n)", code))
            assert shell(script) == re.sub(r"(?m)^\$ .*\n", "", code)
        elif language == "python" and code.startswith(">>>"):
            # An empty line within an output is written as such, and not as doctest's marker.
            code = re.sub(r"\n\n(?=.)", "\n<BLANKLINE>\n", code)
            examples = doctest.DocTestParser().get_doctest(code, scope, page, page, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
            assert not runner.run(examples, clear_globs=False).failed
            scope = examples.globs
        elif language == "python":
            exec(code, scope)
    return scope
