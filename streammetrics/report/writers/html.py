"""HTML that needs no other file and no network. The templates escape all that they are given."""

import functools
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from streammetrics.metrics.rates import divide
from streammetrics.report import grids, wording
from streammetrics.report.document import (
    Block,
    Cell,
    ClassTable,
    DataTable,
    Document,
    Findings,
    Heading,
    Matrix,
    abbreviate,
)

if TYPE_CHECKING:
    import jinja2


class _HeatCell(NamedTuple):
    """One count of a confusion matrix."""

    short: str
    whole: str
    share: str
    ink: float  # how strong its colour is, from 0 to 1
    has_examples: bool


def write(*documents: Document) -> str:
    """Write one page, which has the title of the first document."""
    blocks = [block for document in documents for block in (*document.verdict, *document.blocks)]
    blocks = _with_unique_anchors(blocks)
    return _environment().get_template("page.html").render(page=documents[0], blocks=blocks)


def _with_unique_anchors(blocks: list[Block]) -> list[Block]:
    """Number the anchors that repeat, as with several models. A link leads to the next of them."""
    total = Counter(x.anchor for x in blocks if isinstance(x, Heading | Findings | DataTable))
    seen, unique = Counter[str](), list[Block]()

    def upcoming(anchor: str) -> str:
        number = min(seen[anchor] + 1, total[anchor])
        return f"{anchor}-{number}" if anchor and number > 1 else anchor

    for block in blocks:
        if isinstance(block, Findings):
            items = [x._replace(section=upcoming(x.section)) for x in block.items]
            block = block._replace(items=items)
        if isinstance(block, Heading | Findings | DataTable):
            anchor, block = block.anchor, block._replace(anchor=upcoming(block.anchor))
            seen[anchor] += 1
        unique.append(block)
    return unique


def write_fragment(document: Document) -> str:
    """Write a notebook's output. It has no script and no colours, so it follows the theme."""
    return _environment().get_template("notebook.html").render(document=document)


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streammetrics.report"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: grids.visible(value) if type(value) is str else value,
    )
    environment.filters.update(
        html=_write_block,
        block_type=lambda block: type(block).__name__,
        heat_cells=_heat_cells,
        short_names=grids.short_names,
        abbreviate=abbreviate,
    )
    return environment


def _write_block(block: Block) -> str:
    """Each type of block has a macro of its name in blocks.html."""
    block = block.as_table() if isinstance(block, ClassTable) else block
    if isinstance(block, DataTable):
        rows = [[Cell(x) if isinstance(x, str) else x for x in row] for row in block.rows]
        block = block._replace(rows=rows)
    macros = _environment().get_template("blocks.html").module
    markup: str = getattr(macros, type(block).__name__)(block)
    return markup


def _heat_cells(matrix: Matrix) -> list[list[_HeatCell]]:
    def cell(count: float, share: float, has_examples: bool) -> _HeatCell:
        # The square root keeps small shares of mistakes visible beside the diagonal.
        ink = round(share**0.5, 2)
        return _HeatCell(
            grids.short_amount(count), wording.amount(count), f"{share:.1%}", ink, has_examples
        )

    shares = divide(matrix.counts, matrix.support[:, None], 0).tolist()
    counts = matrix.counts.astype(float).tolist()
    opens = [[False] * len(row) for row in counts]
    for row, column, _ in matrix.examples:
        opens[row][column] = True
    return [list(map(cell, *row)) for row in zip(counts, shares, opens, strict=True)]
