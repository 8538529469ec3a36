"""What weak slices cost, and which of them only have more rows of hard classes."""

import numpy as np

from streammetrics.arrays import Array, take_rows
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.slicing import described, where
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.rates import divide
from streammetrics.report.builders import details
from streammetrics.report.page.evidence import harm
from streammetrics.report.summary import SHARES, SliceFigures, Summary, records
from streammetrics.stats import shortfalls, variance
from streammetrics.stats.shortfalls import Shares


def rank_by_harm(summary: Summary, counts: Counts[Kind], figures: SliceFigures) -> SliceFigures:
    """Put the most harmful weak slices first, and set apart those that their mix explains."""
    if (weak := figures.weak) is None or not len(weak["slice"]):
        return figures
    grouped = Grouped.of(view := counts.by_slice())
    place_of = {name: n for n, name in enumerate(described(where(x)) for x in grouped.keys)}
    places = np.array([place_of[name] for name in weak["slice"]])
    found = details.of_groups(summary, view, grouped, summary.confidence)
    n_copies = grouped.rows.sum() / summary.n_samples  # A row is in a slice of each set of columns.

    def lacking(shares: Shares) -> Array:
        return shares.take(places).lacking(Shares(*(x / n_copies for x in shares.total())))

    gap, weight = weak["rest"] - weak["value"], grouped.weight[places]
    mistakes = {"misses": gap * weight, "false_alarms": 0 * gap}
    is_mix = np.zeros(len(places), bool)
    if "expected" in found:
        rows = Shares(*(found[x] for x in ("right", "n_samples", "expected", "spread")))
        mistakes["misses"] = lacking(rows)
        by_model = divide(mistakes["misses"], weight, 0)
        # The slice's own interval allows for weights and clusters. The other rows add their noise.
        error = (weak["value_high"] - weak["value"]) / variance.normal_quantile(0.95)
        error = error / np.sqrt(1 - weak["n_samples"] / summary.n_samples)
        is_noise = by_model < shortfalls.cutoff(len(grouped.keys)) * error
        is_mix = (weak["metric"] == "accuracy") & is_noise & (by_model < gap / 2)
    if "hits" in found:
        mistakes["misses"] = lacking(Shares.plain(found["hits"], found["actual"])).clip(0)
    if "negatives" in found:
        passed = Shares.plain(*(found[name] for name in SHARES["specificity"]))
        mistakes["false_alarms"] = lacking(passed).clip(0)
    order = np.argsort([-harm(summary, **row) for row in records(mistakes)], kind="stable")

    kept = order[~is_mix[order]]
    return figures._replace(
        weak=take_rows(weak, kept),
        mistakes=take_rows(mistakes, kept),
        mixed=take_rows(weak, is_mix),
    )
