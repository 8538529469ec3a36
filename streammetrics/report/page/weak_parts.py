"""Findings of the groups, and the steps of time, in which a model does worse.

Only rates that do not follow the mix of classes are searched. Precision and plain accuracy do
follow it, so they can differ between two parts on which the model is equally good.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.metrics.rates import divide
from streammetrics.report import wording
from streammetrics.report.document import Finding
from streammetrics.report.page import evidence
from streammetrics.report.page.sentences import also, out_of, outcome, untested
from streammetrics.report.summary import SHARES, Summary
from streammetrics.report.wording import amount, capital, lead_name, percent, quoted, times
from streammetrics.stats import shortfalls
from streammetrics.stats.shortfalls import Fall, Shares

_MOST_FALLS = 3  # that are named for one rate


class _Rate(NamedTuple):
    """One of SHARES in each group or step, and the words for it."""

    summary: Summary
    details: Columns
    name: str
    shares: Shares

    @classmethod
    def of(cls, summary: Summary, details: Columns, name: str) -> "_Rate":
        shares = Shares.plain(*(details[column] for column in SHARES[name]))
        if name == "accuracy" and "expected" in details:
            shares = shares._replace(expected=details["expected"], spread=details["spread"])
        return cls(summary, details, name, shares)

    def plain(self) -> "_Rate":
        """Return the rate with no allowance for the mix of classes."""
        return self._replace(shares=Shares.plain(self.shares.part, self.shares.whole))

    def clearly_low(self, n_searches: int) -> Array:
        width = None
        if f"{self.name}_low" in self.details:
            width = self.details[f"{self.name}_high"] - self.details[f"{self.name}_low"]
        return evidence.clearly_low(self.shares, width, self.summary.confidence, n_searches)

    def _lacking(self, inside: Array) -> float:
        return float(self.shares.only(inside).total().lacking(self.shares.total()))

    def harm(self, inside: Array) -> float:
        if self.name == "precision":  # Each false alarm less is also one prediction less.
            own, rest = (self.shares.only(x).total() for x in (inside, ~inside))
            usual = own.part * divide(rest.whole - rest.part, rest.part, 0)
            return evidence.harm(self.summary, 0, max(float(own.whole - own.part - usual), 0))
        if self.name == "specificity":
            return evidence.harm(self.summary, 0, self._lacking(inside))
        return evidence.harm(self.summary, self._lacking(inside))

    def _precision(self, inside: Array) -> tuple[float, float]:
        hits, predicted = (self.details[x][inside].sum(dtype=float) for x in SHARES["precision"])
        return hits, predicted

    def _others(self, inside: Array) -> Array:
        return ~inside & (self.shares.whole > 0)

    def _lowers_precision(self, inside: Array) -> bool:
        (hits, said), (other_hits, other_said) = map(
            self._precision, (inside, self._others(inside))
        )
        return hits * other_said < other_hits * said

    def claim(self, inside: Array, verb: str, ending: str = "") -> str:
        """Say what is wrong, as in "Recall of fraud is low". `ending` makes that "lower"."""
        if self.name == "specificity" and not self._lowers_precision(inside):
            return f"The rate of false alarms {verb} high{ending}"
        name = "precision" if self.name == "specificity" else self.name
        return f"{capital(lead_name(self.summary, name))} {verb} low{ending}"

    def comparison(self, inside: Array, elsewhere: str) -> str:
        """Give the counts of some parts beside the rate of the others."""
        summary = self.summary
        own, rest = (self.shares.only(x).total() for x in (inside, ~inside))
        part, whole, usual = float(own.part), float(own.whole), float(rest.part / rest.whole)
        if self.name != "specificity":
            text = f"The model {outcome(summary, self.name, part, whole)}, "
            text += f"against {percent(usual)} {elsewhere}."
            fair = (part + self._lacking(inside)) / whole
            if abs(fair - usual) > abs(usual - part / whole) / 4:
                text += f" Its mix of classes alone would give {percent(fair)}."
            return text
        alarms = out_of(whole - part, whole, "negative rows")
        alarms = f"raised a false alarm on {alarms}, against {percent(1 - usual)}"
        if not self._lowers_precision(inside):
            return f"The model {alarms} {elsewhere}."
        right, predicted = self._precision(self._others(inside))
        return (
            f"The model {outcome(summary, 'precision', *self._precision(inside))}, against "
            f"{percent(right / predicted)} {elsewhere}. It {alarms}."
        )

    def at(self, places: int | slice) -> Array:
        inside = np.zeros(len(self.shares.part), bool)
        inside[places] = True
        return inside


def _searched(summary: Summary, details: Columns) -> list[_Rate]:
    if "hits" in details:  # Entities have no negative cases to count.
        names = ["recall", "specificity" if "negatives" in details else "precision"]
    else:
        names = ["accuracy"] * ("right" in details)
    rates = (_Rate.of(summary, details, name) for name in names)
    return [rate for rate in rates if np.count_nonzero(rate.shares.whole) > 1]


def _none_stands_out(rates: list[_Rate], one: str, section: str) -> Finding:
    names = (
        "false alarms" if x.name == "specificity" else lead_name(x.summary, x.name) for x in rates
    )
    rest = f"None is worse than the others in {' or '.join(names)} by more than noise explains."
    return Finding(f"No single {one} stands out as worse.", rest, section)


def _costliest(rate: _Rate, places: Array) -> int:
    return int(places[rate.shares.lacking(rate.shares.total())[places].argmax()])


def _looks_weakest(
    rates: list[_Rate], where: Callable[[int], str], section: str
) -> Iterator[Finding]:
    """Name the part that does most harm, where nothing can be tested."""
    found = []
    for rate in rates:
        place = _costliest(rate, np.flatnonzero(rate.shares.whole))
        found.append((rate.harm(rate.at(place)), rate, place))
    harm, rate, place = max(found, key=lambda item: item[0])
    if harm < 1e-12:
        return
    rest = f"{rate.comparison(rate.at(place), 'elsewhere')} {untested(rate.summary)}"
    yield Finding(f"{rate.claim(rate.at(place), 'looks', 'est')} {where(place)}.", rest, section)


def _differs_in_mix(
    summary: Summary, details: Columns, is_weak: Array, where: Callable[[int], str]
) -> Finding | None:
    """Name a group whose accuracy or precision is clearly low, mostly for its mix of classes."""
    if "expected" not in details:
        return None
    accuracy = _Rate.of(summary, details, "accuracy")
    by_model = {"accuracy": accuracy.shares.lacking(accuracy.shares.total())}
    if "negatives" in details:
        caught, passed = (_Rate.of(summary, details, x).shares for x in ("recall", "specificity"))
        hits = caught.part + caught.lacking(caught.total())
        alarms = passed.whole - passed.part - passed.lacking(passed.total())
        by_model["precision"] = divide(hits, hits + alarms, 0) * details["predicted"] - caught.part
    for name, explained in by_model.items():
        rate = _Rate.of(summary, details, name).plain()
        low, gaps = rate.clearly_low(len(by_model)), rate.shares.lacking(rate.shares.total())
        if len(low := low[~is_weak[low] & (explained[low] < gaps[low] / 2)]):
            inside = rate.at(place := _costliest(rate, low))
            lead = f"The mix of classes lowers {lead_name(summary, name)} {where(place)}."
            rest = f"{rate.comparison(inside, 'elsewhere')} {_mix(summary, details, inside)}"
            return Finding(lead, f"{rest} Class by class, it is not clearly worse.", "by-group")
    return None


def _mix(summary: Summary, details: Columns, inside: Array) -> str:
    if not (name := wording.positive_name(summary)):
        return "More of its rows there are of classes that it finds hard everywhere."
    own, rest = (
        percent(details["actual"][x].sum(dtype=float) / details["n_samples"][x].sum(dtype=float))
        for x in (inside, ~inside)
    )
    return f"But {name} is {own} of the rows there, and {rest} elsewhere."


def of_groups(summary: Summary) -> Iterator[Finding]:
    groups = summary.groups
    if groups is None or groups.details is None or summary.weak_slices is not None:
        return
    if not (rates := _searched(summary, groups.details)):
        return

    def where(place: int) -> str:
        key = groups.table["group"][place]
        return "in the rows with no group" if key is None else f"in the group {quoted(key)}"

    if summary.rows.weighted:
        yield from _looks_weakest(rates, where, "by-group")
        return
    is_weak = np.zeros(len(groups.table["group"]), bool)
    for rate in rates:
        is_weak[low := rate.clearly_low(len(rates))] = True
        # A small group that is far lower is named too, though it costs less.
        named = list(dict.fromkeys([_costliest(rate, low), int(low[0])])) if len(low) else []
        for place in named:
            rest = rate.comparison(inside := rate.at(place), "elsewhere")
            rest += also(len(low) - len(named), "group") * (place == named[-1])
            lead = f"{rate.claim(inside, 'is')} {where(place)}."
            yield Finding(lead, rest, "by-group", True, harm=rate.harm(inside))
    if mix := _differs_in_mix(summary, groups.details, is_weak, where):
        yield mix
    elif not is_weak.any():
        yield _none_stands_out(rates, "group", "by-group")


def of_times(summary: Summary) -> Iterator[Finding]:
    if summary.timeline is None or (details := summary.timeline.details) is None:
        return
    if not (rates := _searched(summary, details)):
        return
    starts = summary.timeline.table["start"]
    names = times(starts)
    is_tested = not summary.rows.weighted and not summary.rows.clustered
    found = [x for rate in rates for x in _falls(rate, len(rates), starts, names, is_tested)]
    if found:
        yield from found
    elif is_tested:
        yield _none_stands_out(rates, "step", "over-time")
    else:
        yield from _looks_weakest(
            rates, lambda step: f"in the step from {names[step]}", "over-time"
        )


def _falls(
    rate: _Rate, n_rates: int, starts: Array, names: list[str], is_tested: bool
) -> Iterator[Finding]:
    """Name the clearest fall, and then search the other steps, so that each is named once."""
    if rate.summary.rows.weighted:  # Tests take amounts as numbers of rows.
        scale = rate.summary.n_samples / rate.summary.classes.support.sum(dtype=float)
    else:
        scale = 1
    shapes = set()
    for _ in range(_MOST_FALLS):
        scaled = Shares(*(x * scale for x in rate.shares))
        if (fall := shortfalls.find_fall(scaled, n_rates, is_tested)) is None:
            return
        if fall.shape != "step" and "lasting" in shapes:  # more of the same decline
            return
        shapes.add(fall.shape)
        yield _of_fall(rate, fall, starts, names, is_tested)
        rate = rate._replace(shares=rate.shares.only(~rate.at(slice(fall.start, fall.stop))))


def _of_fall(rate: _Rate, fall: Fall, starts: Array, names: list[str], is_tested: bool) -> Finding:
    inside = rate.at(slice(fall.start, fall.stop)) & (rate.shares.whole > 0)
    verb, first, last = "is" if is_tested else "looks", names[fall.start], names[fall.stop - 1]
    if fall.shape == "lasting":
        lead = f"{rate.claim(inside, verb, 'er')} from {first} on."
        rest = rate.comparison(inside, "before")
        if shortfalls.is_gradual(rate.shares, fall.start, (starts - starts[0]).astype(float)):
            rest += " It looks more like a slow decline than a sudden change."
    elif fall.shape == "period":
        lead = f"{rate.claim(inside, verb)} from {first} to {last}."
        rest = f"{rate.comparison(inside, 'at other times')} That is {amount(inside.sum())} steps."
    else:
        lead = f"{rate.claim(inside, verb)} in the step from {first}."
        rest = rate.comparison(inside, "at other times")
    rest += "" if is_tested else f" {untested(rate.summary)}"
    return Finding(lead, rest, "over-time", is_tested, harm=rate.harm(inside))
