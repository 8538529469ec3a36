"""An explanation for programs: its one JSON form, and the way back from its stored form."""

from streammetrics.report.document import Tree
from streammetrics.state import State
from streammetrics.stats.attribution.result import Attribution, Driver, Rise
from streammetrics.stats.intervals import Interval

PARTS = ("change", "group_mix", "class_mix", "model")
_DRIVERS = ("shifted_group", "shifted_class", "worse_group", "worse_class")


def _bounds(found: Interval[float]) -> Tree:
    reason = {"reason": found.reason} if found.reason else {}
    return {"estimate": found.estimate, "low": found.low, "high": found.high} | reason


def _driver(driver: Driver | None) -> Tree | None:
    if driver is None:
        return None
    which: Tree = {"where": dict(driver.where)} if driver.where else {"class": driver.label}
    return which | {"old": driver.old, "new": driver.new, "effect": driver.effect}


def _cause(cause: Rise) -> Tree:
    tree = cause._asdict() | {"where": dict(cause.where), "effect": _bounds(cause.effect)}
    examples = list(tree.pop("examples"))
    return tree | ({"examples": examples} if examples else {})


def as_tree(why: Attribution) -> Tree:
    """Return the figures at full precision. `blocks.tree` adds the sentences to them."""
    causes = list(map(_cause, why.causes))
    return {
        "metric": why.metric,
        "scope": why.scope or None,
        "confidence": why.confidence,
        "old": why.old,
        "new": why.new,
        **{part: _bounds(getattr(why, part)) for part in PARTS},
        "causes": causes,
        **{name: _driver(getattr(why, name)) for name in _DRIVERS},
        "columns": list(why.columns),
        "paired": why.is_paired,
        "unmatched": why.unmatched,
    }


def restore(stored: State) -> Attribution:
    """Undo `report.stored.reduce`."""
    drivers: State = {name: stored[name] and Driver(**stored[name]) for name in _DRIVERS}
    causes = [Rise(**cause) for cause in stored["causes"]]
    return Attribution(**stored | drivers)._replace(causes=causes)
