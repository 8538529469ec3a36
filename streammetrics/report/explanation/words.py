"""An explanation in sentences. Each says only as much as its interval allows."""

import math
from collections.abc import Iterator, Sequence

from streammetrics.advice import Advice
from streammetrics.arrays import Label
from streammetrics.report.document import Finding, Mistake, abbreviate
from streammetrics.report.wording import capital, heading, percent, quoted
from streammetrics.stats.attribution.result import GROUP, Attribution, Driver, Rise, Where
from streammetrics.stats.intervals import leaves_out_zero

_NEGLIGIBLE = 0.25  # of the largest part: a model that is surely within it "did not change"
_WHOLE = 0.75  # of a mix, for one group or class to stand for all of it
_WORTH_NAMING = 0.25  # of a mix, for one to be named at all
_MUCH_UNMATCHED = 0.02
_ALMOST = 0.1  # of the change: a model's part that is this close to it is "about all" of it
_BY_GROUP = Advice("group=", "--by")


def digits(why: Attribution) -> int:
    """Return three decimals, or more if the largest part needs them for two digits."""
    largest = _largest(why)
    return min(max(3, 1 - math.floor(math.log10(largest))), 10) if largest else 3


def _largest(why: Attribution) -> float:
    return max(abs(x.estimate) for x in (why.change, why.group_mix, why.class_mix, why.model))


def _size(why: Attribution, amount: float) -> str:
    """Return the size of an amount, with more decimals if it would read as 0."""
    places = max(digits(why), min(-math.floor(math.log10(abs(amount))), 10) if amount else 0)
    return f"{abs(amount):,.{places}f}"


def _listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def metric_name(why: Attribution) -> str:
    return heading(why.metric)


def _named(sort: str, value: Label | None) -> str:
    """Return a name in quotes. A number also needs a word for what it is."""
    return quoted(value) if str(value)[:1].isalpha() else f"{sort} {quoted(value)}"


def rows_named(where: Where) -> str:
    """Return a group as the object of a preposition, such as "“mobile”" or "region “EU”"."""
    if [*where] == [GROUP]:
        return "rows with no group" if where[GROUP] is None else _named("group", where[GROUP])
    return " with ".join(
        f"no {abbreviate(name)}" if value is None else f"{abbreviate(name)} {quoted(value)}"
        for name, value in where.items()
    )


def _mix(why: Attribution, of_groups: bool) -> str:
    """Return a mix as a noun, such as "more traffic from “mobile”"."""
    driver, part = (
        (why.shifted_group, why.group_mix) if of_groups else (why.shifted_class, why.class_mix)
    )
    if of_groups and not why.columns:
        return "the number of rows"  # which moves only a metric that is a total
    general = f"a change in the mix of {'groups' if of_groups else 'classes'}"
    if driver is None or (share := driver.effect / part.estimate) < _WORTH_NAMING:
        return general
    has_grown = driver.new > driver.old
    if of_groups:
        named = f"{'more' if has_grown else 'less'} traffic from {rows_named(driver.where)}"
    else:
        named = f"{'more' if has_grown else 'fewer'} rows of the class {quoted(driver.label)}"
    return named if share >= _WHOLE else f"{general} (above all, {named})"


def _quiet_model(why: Attribution) -> str:
    """Say what is known of a model whose part is within noise."""
    _, low, high = why.model
    if (most := max(-low, high)) > _NEGLIGIBLE * _largest(why):
        places = digits(why)
        return (
            f"the model's own part could be anything from {low:+.{places}f} to {high:+.{places}f}"
        )
    if why.causes:  # so it did change, if only a little or in both directions
        return f"the model's own part is at most {_size(why, most)}"
    where = " where both sides have rows" * (why.unmatched > _MUCH_UNMATCHED)
    return f"the model itself did not change{where} (to within {_size(why, most)})"


def _has_other_rows(why: Attribution) -> bool:
    """Whether the sides' traffic differs at all. With the same truths and groups it does not."""
    return bool(why.group_mix.estimate or why.class_mix.estimate)


def _parts(why: Attribution) -> str:
    """Say which parts make up the change."""
    change, model = why.change.estimate, "the model itself"
    if why.model.reason and not why.change.reason:
        return why.model.reason
    named = [
        (why.group_mix, _mix(why, True)),
        (why.class_mix, _mix(why, False)),
        (why.model, model),
    ]
    named.sort(key=lambda x: -abs(x[0].estimate))
    if why.change.reason:
        least = _NEGLIGIBLE * _largest(why) / 2
        shown = [(x.estimate, noun) for x, noun in named if abs(x.estimate) > least]
        doubt = f"How much is noise is not known. {why.change.reason}"
        return f"{_shares(why, shown)}. {doubt}" if shown else doubt
    shown = [(x.estimate, noun) for x, noun in named if leaves_out_zero(x)]
    if not shown:
        is_open = leaves_out_zero(why.change) and change
        return "More rows would tell how much is the mix, and how much the model." * bool(is_open)
    if leaves_out_zero(why.model):
        if not _has_other_rows(why):
            return "All of that is the model itself."
        is_all = len(shown) == 1 and abs(why.model.estimate - change) <= _ALMOST * abs(change)
        if is_all and leaves_out_zero(why.change):
            return "About all of that is the model itself."
        return f"{_shares(why, shown)}."
    return f"{_shares(why, shown)}; {_quiet_model(why)}."


def _shares(why: Attribution, shown: Sequence[tuple[float, str]]) -> str:
    change = why.change.estimate
    is_real = leaves_out_zero(why.change) or why.change.reason
    whole = round(abs(change), digits(why))  # as it is printed, so that no part reads as more
    if is_real and all(x * change > 0 and round(abs(x), digits(why)) <= whole for x, _ in shown):
        return "Of that, " + _listed([f"{_size(why, x)} is {noun}" for x, noun in shown])
    text = _listed([f"{noun} {_moved(why, x, 'it')}" for x, noun in shown])
    return capital(text) if is_real else f"But {text}"


def _moved(why: Attribution, amount: float, what: str) -> str:
    return f"{'raised' if amount > 0 else 'lowered'} {what} by {_size(why, amount)}"


def headline(why: Attribution) -> Finding:
    """Return the change, and what it is made of."""
    change, name = why.change.estimate, capital(metric_name(why))
    lead = f"{name} {'rose' if change > 0 else 'fell'} by {_size(why, change)}"
    lead = lead if change else f"{name} stayed the same"
    lead += f" where {abbreviate(why.scope)}" * bool(why.scope)
    is_noise = bool(change) and not (why.change.reason or leaves_out_zero(why.change))
    is_harm = why.sign * change < 0 and not is_noise
    return Finding(f"{lead}{', which is within noise' * is_noise}.", _parts(why), "", is_harm)


def _shift(driver: Driver) -> Finding:
    name = rows_named(driver.where) if driver.where else f"the class {quoted(driver.label)}"
    name = f"traffic from {name}" if None in driver.where.values() else name
    if not driver.old:
        text = f"{name} is new, and is {percent(driver.new)} of the rows"
    elif not driver.new:
        text = f"{name} was {percent(driver.old)} of the rows, and is gone"
    else:
        text = f"{name} went from {percent(driver.old)} to {percent(driver.new)} of the rows"
    return Finding("", f"{capital(text)}.")


def shifts(why: Attribution) -> Iterator[Finding]:
    """Yield the shares of the group and the class that the headline names."""
    for driver, part in ((why.shifted_group, why.group_mix), (why.shifted_class, why.class_mix)):
        if driver and leaves_out_zero(part) and driver.effect / part.estimate >= _WORTH_NAMING:
            yield _shift(driver)


def _before(old_name: str) -> str:
    return f"in {old_name}" if old_name else "before"


def declines(why: Attribution, old_name: str = "") -> Iterator[Finding]:
    """Yield the class and the group in which the model got worse. `old_name` names the old side."""
    for driver in filter(None, (why.worse_class, why.worse_group)):
        label = _named("class", driver.label)
        place = f"in {rows_named(driver.where)}" if driver.where else f"on {label}"
        rest = (
            f"Its {'accuracy' if driver.where else 'recall'} there was {percent(driver.old)} "
            f"{_before(old_name)}, and is {percent(driver.new)} now."
        )
        yield Finding(f"The model got worse {place}.", rest, is_warning=True)


def outcome(cause: Rise) -> str:
    """Say what becomes of a cause's class and where, as in "taken for “cat” in “EU”"."""
    text = "left unanswered" if cause.pred is None else f"taken for {quoted(cause.pred)}"
    return f"{text} in {rows_named(cause.where)}" if cause.where else text


def confusion(why: Attribution, cause: Rise, old_name: str = "") -> Finding:
    """Return one cause, which also holds its cell as data."""
    rest = (
        f"That was {percent(cause.old)} of those rows {_before(old_name)}, "
        f"and is {percent(cause.new)} now, which "
        f"{_moved(why, cause.effect.estimate, metric_name(why))}."
    )
    lead = f"{capital(_named('class', cause.true))} is more often {outcome(cause)}."
    return Finding(
        lead,
        rest,
        "",
        bool(why.sign),
        Mistake(cause.where, cause.true, cause.pred),
        examples=cause.examples,
    )


def blind_spot(why: Attribution) -> str:
    """Warn, where it applies, that without groups a change of traffic passes for the model's."""
    is_blamed = why.causes or leaves_out_zero(why.model) or why.model.reason
    if why.has_unused_groups:
        lack = "The two sides share too few groups to be compared by group"
    elif is_blamed and _has_other_rows(why) and not (why.columns or why.scope or why.is_paired):
        lack = "The two sides are different rows, and have no groups"
    else:
        return ""
    return (
        f"{lack}, so harder or easier traffic within a class counts as the model. To tell the two "
        f"apart, count both sides with the same {_BY_GROUP}, such as a region or a device."
    )


def remarks(why: Attribution) -> Iterator[str]:
    """Yield what a reader must know of the groups that the split is by."""
    if why.n_choices > 1 and why.columns:
        columns = _listed([abbreviate(x) for x in why.columns])
        yield f"Of {why.n_choices:,} ways to group the rows, that by {columns} explains most."
    if doubt := blind_spot(why):
        yield doubt
    if why.unmatched > _MUCH_UNMATCHED and not why.model.reason:
        yield (
            f"On one side, {percent(why.unmatched)} of the rows are in a group or a class that the "
            "other side lacks. They count as mix, since the model cannot be compared there."
        )
