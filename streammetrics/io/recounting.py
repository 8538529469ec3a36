"""New counts from old ones, as if their rows had been spelled otherwise.

Only a whole column shows what some labels mean, and by then its rows have been counted.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.respelling import respell_export
from streammetrics.advice import option, remedy_for_missing
from streammetrics.arrays import Label, Respell
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.missing import ONLY_PREDICTIONS
from streammetrics.core.slicing import key_of, where
from streammetrics.errors import show
from streammetrics.io.diagnostics import LabelError
from streammetrics.monitor.time_windows import WindowByTime

Target = BaseAccumulator | WindowByTime[Any]  # of any accumulator, and windows are invariant


def recount(
    counts: Target, blank: Target, labels: Sequence[Respell], groups: Mapping[str, Respell]
) -> Target:
    """Return the counts with the options of `blank`, and with their values respelled.

    `labels` has a function for each input, or none, and `groups` one for some columns. A label
    that becomes None is a missing value.
    """
    kind = blank._sink.kind

    def respell_group(key: Label) -> Label | None:
        if not kind.slicing:
            return next(iter(groups.values()))(key)
        values = where(str(key))
        return key_of(values | {n: groups[n](x) for n, x in values.items() if x and n in groups})

    def refuse_missing(side: int, value: Label) -> LabelError:
        may_be_wrong = side > 0 and "unanswered" in kind.tables
        remedy = ONLY_PREDICTIONS if kind.missing == "wrong" else remedy_for_missing(may_be_wrong)
        return LabelError(
            f"{kind.names[side]} has {show(value)}, which stands for a missing "
            f"value here. {remedy} If it is a class, pass {option('text_labels', True)}."
        )

    def respell(export: Export) -> Export:
        keys = respell_group if groups else None
        return respell_export(export, kind, labels, keys, refuse_missing)

    new = blank.empty()
    if isinstance(counts, WindowByTime) and isinstance(new, WindowByTime):
        old = counts._sink.contents()
        panes = [(index, respell(pane)) for index, pane in old.panes]
        new._sink.add([old._replace(total=respell(old.total), panes=panes)])
    elif isinstance(counts, BaseAccumulator) and isinstance(new, BaseAccumulator):
        new._sink.add([respell(counts._sink.read(Counts.export))])
    return new
