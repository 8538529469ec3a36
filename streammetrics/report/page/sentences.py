"""The phrases that findings share."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.report.summary import Summary
from streammetrics.report.wording import amount, counted, percent, positive_name


def out_of(part: float, whole: float, things: str = "") -> str:
    return f"{amount(part)} of {amount(whole)} {things}".strip() + f" ({percent(part / whole)})"


def outcome(summary: Summary, share: str, part: float, whole: float) -> str:
    """What the model did, as in "caught 0 of 58 cases of fraud"."""
    name = positive_name(summary)
    if share == "recall":
        return f"caught {out_of(part, whole, f'cases of {name}' if name else 'entities')}"
    if share == "precision":
        things = f"predictions of {name}" if name else "predicted entities"
        return f"was right in {out_of(part, whole, things)}"
    right = "got every label right" if summary.is_multilabel else "was right"
    return f"{right} in {out_of(part, whole, 'rows')}"


def others(part: Array, whole: Array, place: int) -> str:
    """The share among all but one."""
    above, below = (np.delete(amounts, place).sum(dtype=float) for amounts in (part, whole))
    return percent(float(divide(above, below, np.nan)))


def also(n_more: int, one: str, many: str = "") -> str:
    more = counted(n_more, f"more {one}", many and f"more {many}")
    return f" {more} {'is' if n_more == 1 else 'are'} clearly low too." * bool(n_more)


def untested(summary: Summary) -> str:
    why = "are weighted" if summary.rows.weighted else "have IDs, which may be those of clusters"
    return f"Rows {why}, so this is not tested, and may be noise."
