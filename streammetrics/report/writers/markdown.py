"""GitHub's Markdown, in which no label can become a link, a mention or a formula."""

import re
from typing import assert_never

from streammetrics.report.document import (
    ClassTable,
    DataTable,
    Document,
    Finding,
    Findings,
    Heading,
    Paragraph,
    TextBlock,
    abbreviate,
    text_blocks,
)
from streammetrics.report.grids import visible

# They are small, since a report is mostly pasted under a heading of the user's own.
_HEADINGS = {1: "## {}\n", 2: "### {}\n", 3: "**{}**\n"}


def write(document: Document) -> str:
    """The verdict comes first, since a pull request shows the first lines."""
    blocks = text_blocks([*document.verdict, *document.blocks])
    return "\n".join(filter(None, map(_write_block, blocks)))


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@]|(?<=\w):(?=//)|(?<=www)\.", r"\\\g<0>", visible(text))


def _write_block(block: TextBlock) -> str:
    match block:
        case Heading():
            return _HEADINGS[block.level].format(_escape(block.text))
        case Paragraph():
            return f"{_escape(block.text)}\n"
        case Findings():
            return "".join(map(_write_finding, block.items))
        case DataTable():
            return _write_table(block) + f"\n{_escape(block.note)}\n" * bool(block.note)
        case ClassTable():
            return _write_table(block.as_table())
        case _:
            assert_never(block)


def _write_finding(finding: Finding) -> str:
    examples = (f"  - {_as_code(line)}\n" for line in finding.example_lines())
    return f"- {_escape(str(finding))}\n" + "".join(examples)


def _as_code(text: str) -> str:
    """Nothing in a code span is markup, if its fence is longer than any run of backticks in it."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * ("`" in text)
    return f"{fence}{gap}{visible(text)}{gap}{fence}"


def _write_table(table: DataTable) -> str:
    head, *body = ([_escape(abbreviate(str(x))) for x in row] for row in (table.head, *table.rows))
    rule = [":--", *["--:"] * (len(head) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
