"""Findings of the groups, and the steps of time, in which a model does worse."""

from collections.abc import Callable, Iterator

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.report.document import Finding
from streammetrics.report.page import evidence
from streammetrics.report.page.sentences import also, others, outcome, untested
from streammetrics.report.summary import SHARES, Summary
from streammetrics.report.wording import capital, lead_name, percent, quoted, times


def _shares(details: Columns) -> dict[str, tuple[Array, Array]]:
    """Those that are searched. Accuracy follows the mix of classes, so it is the last resort."""
    names = ["recall", "precision"] if "hits" in details else ["accuracy"] * ("right" in details)
    found = {name: (details[SHARES[name][0]], details[SHARES[name][1]]) for name in names}
    return {name: pair for name, pair in found.items() if np.count_nonzero(pair[1]) > 1}


def _search(
    summary: Summary, details: Columns, one: str, where: Callable[[int], str], is_tested: bool
) -> Iterator[Finding]:
    """At most one finding: of the first share that is clearly low somewhere, or that none is."""
    section, shares = "by-group" if one == "group" else "over-time", _shares(details)
    for share, (part, whole) in shares.items():
        metric = lead_name(summary, share)
        if not is_tested:
            of_all = whole.sum() / max(summary.classes.support.sum(), whole.sum())
            place = evidence.lowest(part, whole, summary.n_samples * of_all)
            found = outcome(summary, share, part[place], whole[place])
            rest = f"The model {found}. {untested(summary)}"
            yield Finding(f"{capital(metric)} looks weakest {where(place)}.", rest, section)
            return
        width = None
        if f"{share}_low" in details:
            width = details[f"{share}_high"] - details[f"{share}_low"]
        if len(low := evidence.clearly_low(part, whole, width, summary.confidence, len(shares))):
            rest = (
                f"The model {outcome(summary, share, part[low[0]], whole[low[0]])}, against "
                f"{others(part, whole, low[0])} elsewhere.{also(len(low) - 1, one)}"
            )
            yield Finding(f"{capital(metric)} is low {where(low[0])}.", rest, section, True)
            return
    if shares:
        metrics = " or ".join(lead_name(summary, share) for share in shares)
        rest = f"None is below the others in {metrics} by more than noise could explain."
        yield Finding(f"No single {one} stands out as worse.", rest, section)


def of_groups(summary: Summary) -> Iterator[Finding]:
    groups = summary.groups
    if groups is None or groups.details is None or summary.weak_slices is not None:
        return

    def where(place: int) -> str:
        key = groups.table["group"][place]
        return "in the rows with no group" if key is None else f"in the group {quoted(key)}"

    yield from _search(summary, groups.details, "group", where, not summary.rows.weighted)


def of_times(summary: Summary) -> Iterator[Finding]:
    if summary.timeline is None or (details := summary.timeline.details) is None:
        return
    starts = summary.timeline.table["start"]

    def when(place: int) -> str:
        return times(starts[[place, 0, 1]])[0]  # with the first steps, to show their precision

    is_tested = not summary.rows.weighted and not summary.rows.clustered
    yield from _search(summary, details, "step", lambda n: f"in the step from {when(n)}", is_tested)
    if is_tested and len(starts) > 3:
        yield from _decline(summary, details, middle := len(starts) // 2, when(middle))


def _decline(summary: Summary, details: Columns, middle: int, since: str) -> Iterator[Finding]:
    """A slow one can leave every single step within noise."""
    for share, amounts in (shares := _shares(details)).items():
        steps = np.array(amounts, float)
        part, whole = np.add.reduceat(steps, [0, middle], axis=1)
        # One bad step is no decline, so the test goes without the later half's worst.
        worst = steps[:, middle + evidence.g_test(*amounts)[middle:].argmax()]
        score = evidence.g_test(part - [0, worst[0]], whole - [0, worst[1]])[1]
        if min(score, evidence.g_test(part, whole)[1]) > evidence.cutoff(len(shares)):
            rest = (
                f"From {since} on, the model {outcome(summary, share, part[1], whole[1])}, "
                f"against {percent(part[0] / whole[0])} before."
            )
            lead = f"{capital(lead_name(summary, share))} is lower in the later half of the time."
            yield Finding(lead, rest, "over-time", True)
            return
