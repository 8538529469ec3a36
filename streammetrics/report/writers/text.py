"""Plain text that is safe for a terminal."""

from collections.abc import Sequence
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


def write(document: Document) -> str:
    """The verdict comes last, since a terminal shows the last lines."""
    parts: list[str] = []
    follows_heading = False
    for block in text_blocks([*document.blocks, *document.verdict]):
        if parts and not follows_heading:
            parts.append("\n")
        parts.append(_write_block(block))
        follows_heading = isinstance(block, Heading)
    return "".join(parts)


def _write_block(block: TextBlock) -> str:
    match block:
        case Heading() | Paragraph():
            return f"{visible(block.text)}\n"
        case Findings():
            return "".join(map(_write_finding, block.items))
        case DataTable():
            return _write_table(block) + f"\n{visible(block.note)}\n" * bool(block.note)
        case ClassTable():
            return _write_classes(block)
        case _:
            assert_never(block)


def _write_finding(finding: Finding) -> str:
    lines = [str(finding), *(f"  - {line}" for line in finding.example_lines())]
    return "".join(f"{visible(line)}\n" for line in lines)


def _write_table(table: DataTable) -> str:
    rows = [[visible(abbreviate(str(x))) for x in row] for row in (table.head, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.rjust, row, widths)) + "\n" for row in rows)


def _write_classes(table: ClassTable) -> str:
    name_width, rate_width = table.name_width, table.rate_width

    def line(row: Sequence[str]) -> str:
        rates = "".join(f" {rate:>{rate_width}}" for rate in row[1:-1])
        return f"{visible(row[0]):>{name_width}} {rates} {row[-1]:>9}\n"

    return "\n".join("".join(map(line, x)) for x in ([table.head], table.classes, table.averages))
