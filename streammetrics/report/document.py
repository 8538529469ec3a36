"""An immutable document of typed blocks. It holds plain text, which each writer escapes."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, assert_never

from streammetrics.arrays import Array, Label

LONG_TABLE = 15  # On a page, a table with more rows scrolls, and gets a filter.
_LONGEST_NAME = 120  # in characters

Tree = dict[str, Any]  # figures at full precision for programs, as nested dicts and lists


class Heading(NamedTuple):
    """The title of the blocks that follow. Level 1 is that of a whole page."""

    text: str
    level: Literal[1, 2, 3] = 2
    anchor: str = ""  # the ID by which a page links to a block


class Paragraph(NamedTuple):
    """Running text. A note explains what stands beside it, and a page sets it smaller."""

    text: str
    is_note: bool = False
    hint: str = ""  # one more sentence, which is true only on a screen


class Fact(NamedTuple):
    """A name and what there is to say of it."""

    name: str
    text: str
    anchor: str = ""


class Facts(NamedTuple):
    """What was judged, or in a glossary what some terms mean."""

    items: Sequence[Fact]
    anchor: str = ""
    is_glossary: bool = False


class Mistake(NamedTuple):
    """The rows that a finding is about, by the user's own values."""

    where: dict[str, Label | None]  # the value of each column of groups; it is empty for all rows
    true: Label
    pred: Label | None  # None is a missing prediction


class Finding(NamedTuple):
    """A sentence in bold, which may be empty, and the sentences that back it."""

    lead: str
    rest: str
    section: str = ""  # the anchor of the heading under which the figures are
    is_warning: bool = False
    mistake: Mistake | None = None
    harm: float = 0.0  # what the page's leading figure would gain, were the weakness mended
    examples: Sequence[str] = ()  # IDs or texts of some of the rows that it is about

    def __str__(self) -> str:
        return f"{self.lead} {self.rest}" if self.lead and self.rest else self.lead or self.rest

    def example_lines(self) -> list[str]:
        """Where nothing can be opened, all IDs share one line, and three texts get a line each."""
        if all(re.fullmatch(r"[^\s,]{1,40}", text) for text in self.examples):
            return [", ".join(self.examples)] * bool(self.examples)
        return list(self.examples[:3])


class Findings(NamedTuple):
    """A list of the things that matter most."""

    items: Sequence[Finding]
    anchor: str = ""


class Banner(NamedTuple):
    """The verdict with which a live page begins: a word, and the sentences that explain it."""

    word: str
    text: str
    tone: Literal["neutral", "good", "bad", "unknown"]
    if_silent: "Banner | None" = None  # takes its place once the page's server no longer answers


class Choices(NamedTuple):
    """Links to other views of a live page, each with its name and its address."""

    title: str
    items: Sequence[tuple[str, str]]
    chosen: str  # the address of this view


class Cell(NamedTuple):
    """A figure or a name, in a table or on a card."""

    text: str
    key: float | None = None  # the number to sort by
    under: str = ""  # its interval, or a remark
    is_text: bool = False

    def __str__(self) -> str:
        return f"{self.text} [{self.under}]" if self.under else self.text


class Cards(NamedTuple):
    """The headline figures, each with its title."""

    items: Sequence[tuple[str, Cell]]


class DataTable(NamedTuple):
    """Rows under a header. A string stands for a cell that has nothing but its text."""

    head: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    note: str = ""
    anchor: str = ""
    things: str = ""  # what the rows are, in the plural, if a reader may sort and filter them
    marked: int | None = None  # a row that stands out

    @property
    def is_long(self) -> bool:
        return len(self.rows) > LONG_TABLE


class ClassTable(NamedTuple):
    """The table of scikit-learn's report, which in plain text has that report's fixed layout."""

    head: Sequence[str]
    classes: Sequence[Sequence[str]]
    averages: Sequence[Sequence[str]]
    name_width: int
    rate_width: int

    def as_table(self) -> DataTable:
        return DataTable(self.head, [*self.classes, *self.averages])


class Matrix(NamedTuple):
    """A confusion matrix, with true classes in its rows."""

    names: Sequence[str]
    counts: Array
    support: Array  # what each row's counts are shares of
    number_format: str
    other: str = ""  # what one more column holds, if the counts have one
    note: str = ""
    examples: Sequence[tuple[int, int, Sequence[str]]] = ()  # of the cell at a row and a column

    def as_table(self) -> DataTable:
        rows = [
            [name, *(format(count, self.number_format) for count in row)]
            for name, row in zip(self.names, self.counts, strict=True)
        ]
        return DataTable(["", *self.names, *["other"] * bool(self.other)], rows, self.note)


class Tick(NamedTuple):
    """A label, and how far along its axis it stands, from 0 to 100."""

    at: float
    text: str


class ChartLine(NamedTuple):
    """A curve as SVG paths, with its style."""

    name: str
    path: str
    dots: str
    dashes: str


ChartPoint = tuple[float, float, str]  # a place in a chart, and what it says


class Chart(NamedTuple):
    """Lines in a box of 100 by 100, and the words around them."""

    title: str
    x_name: str
    y_name: str
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    lines: Sequence[ChartLine]
    readings: Sequence[ChartPoint]  # what pointing at the chart shows
    diagonal: bool = False
    band: str = ""  # a path around the first line's intervals
    mark: ChartPoint | None = None  # a point that is always labelled
    by_time: bool = False
    shades: Sequence[tuple[str, str]] = ()  # the name and path of some periods
    shows_title: bool = True


class Section(NamedTuple):
    """Blocks that belong together: side by side in "columns", or "whole" on one printed page."""

    blocks: "Sequence[Block]"
    layout: Literal["plain", "whole", "columns"] = "plain"
    anchor: str = ""


TextBlock = Heading | Paragraph | Findings | DataTable | ClassTable
Block = TextBlock | Banner | Choices | Facts | Cards | Matrix | Chart | Section


class Document(NamedTuple):
    """What a writer writes. It puts the `verdict` where readers of its format look first."""

    blocks: Sequence[Block]
    verdict: Sequence[Block] = ()
    title: str = ""
    is_live: bool = False  # whether a browser should keep fetching it anew


def abbreviate(name: str) -> str:
    """Cut a name that would swamp a table to its ends, with a digest that keeps it distinct.

    >>> abbreviate("a" * 20_000)
    'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa…aaaaaaaaaaaa #cc17faaad3'
    """
    if len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{name[:30]}…{name[-12:]} #{digest}"


def note(*sentences: str, hint: str = "") -> Paragraph:
    """Join the sentences that are not empty into one note."""
    return Paragraph(" ".join(filter(None, sentences)), is_note=True, hint=hint)


def glossary(meanings: dict[str, str]) -> Facts:
    return Facts([Fact(*item) for item in meanings.items()], is_glossary=True)


def text_blocks(blocks: Iterable[Block]) -> Iterator[TextBlock]:
    """Reduce blocks to the five that a format without layout or pictures has to write."""
    for block in blocks:
        match block:
            case Heading() | Paragraph() | Findings() | DataTable() | ClassTable():
                yield block
            case Banner():
                yield Findings([Finding(f"{block.word}.", block.text)])
            case Facts():
                yield Findings([Finding(f"{fact.name}:", fact.text) for fact in block.items])
            case Cards():
                yield DataTable(["metric", "value"], block.items)
            case Matrix():
                yield block.as_table()
            case Section():
                yield from text_blocks(block.blocks)
            case Chart() | Choices():
                pass
            case _:
                assert_never(block)
