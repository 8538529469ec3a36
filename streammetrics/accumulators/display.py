"""What a notebook or IPython shows of an accumulator, quickly and without ever raising."""

from collections.abc import Callable, Sequence

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics import registry
from streammetrics.report.document import Block, Cards, Document, note
from streammetrics.report.page import layout, tables
from streammetrics.report.report import Report
from streammetrics.report.writers import html

# Beyond these, a report takes more than a few tenths of a second.
_MOST_KEYS = 10_000
_MOST_CELLS = 1_000_000
_DIGITS = 3


def _is_large(counts: Counts[Kind]) -> bool:
    n_labels, n_parts = max(len(counts.labels), counts.width or 1), len(counts.groups) + 1
    cells_per_label = max(n_labels, getattr(counts.kind, "max_bins", 0))
    most_cells = min(counts.n_samples() * (counts.width or 1), n_parts * n_labels * cells_per_label)
    return n_labels + n_parts > _MOST_KEYS or most_cells > _MOST_CELLS


def _headline(counts: Counts[Kind]) -> dict[str, float]:
    """Return accuracy and F1, which need no curves and no resampling."""
    if not counts.n_samples() or Feature.CLASSES not in counts.kind.offers:
        return {}
    return registry.named(counts, ("accuracy", f"{registry.usual_average(counts.kind)}-f1"))


def as_text(counts: Counts[Kind], title: str) -> str:
    """Return one line, with the headline figures after the title."""
    try:
        figures = [f"{name} {value:.{_DIGITS}f}" for name, value in _headline(counts).items()]
    except ValueError:  # `metrics` gives the reason to whoever asks for the figures
        figures = []
    return f"<{', '.join([title, *figures])}>"


def as_html(counts: Counts[Kind], title: str, report: Callable[[], Report | None]) -> str:
    """Return the tables of the report where that is quick, and else the headline figures."""
    blocks: Sequence[Block]
    try:
        if not _is_large(counts) and (found := report()) is not None:
            blocks = layout.notebook(found._summary).blocks
        else:
            cards = [(name, tables.figure(x, _DIGITS)) for name, x in _headline(counts).items()]
            blocks = [Cards(cards), note("Call report() for more.")]
    except ValueError as error:  # such as probabilities that were counted as logits
        blocks = [note(str(error))]
    return html.write_fragment(Document(blocks, title=title))
