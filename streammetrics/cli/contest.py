"""What `compare` counts: labels in pairs, and all other kinds model by model."""

from typing import Any

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.paired import PairedAccumulator
from streammetrics.cli import models
from streammetrics.cli.models import Flags
from streammetrics.errors import show
from streammetrics.gating.checks import Matchup
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.rules import WORSE, Gate
from streammetrics.io.job import Table
from streammetrics.io.pieces import plain_name


def is_joint(first: Flags) -> bool:
    return not (first.score or first.task)


def passes(
    first: Flags, against: list[str], missing: str
) -> list[tuple[BaseAccumulator, list[str]]]:
    """For each pass over the rows, an empty accumulator and the columns of its predictions."""
    if len({*against}) < len(against):
        raise ValueError(f"--against names a model twice: {show(against)}.")
    for name in against:
        if [*map(plain_name, models.split([name]))] == [*map(plain_name, first.columns())]:
            raise ValueError(
                f"--against {name} is the old model's column too, so it would be compared with "
                "itself. Both models must be columns of one table. For a model in another file, "
                "save it with report --id --save, and use that state as --baseline."
            )
    if is_joint(first):
        pair = PairedAccumulator(models.declared(first.labels, first.as_text), missing=missing)
        return [(pair, [*first.columns(), name]) for name in against]
    flags = [first._replace(score=[x]) if first.score else first._replace(pred=x) for x in against]
    for name, other in zip(against, flags, strict=True):
        if len(other.columns()) != len(first.columns()):
            raise ValueError(
                f"--against {name} must name as many columns as the first model has, "
                "in the same order and with commas between."
            )
    blank, *others = (x.accumulators(missing)[0] for x in (first, *flags))
    for name, accumulator in zip(against, others, strict=True):
        if _is_reordered(blank.labels, accumulator.labels):
            raise ValueError(f"Put the columns of --against {name} in the order {blank.labels}.")
    return [(blank, x.columns()) for x in (first, *flags)]


def _is_reordered(first: list[Any], other: list[Any]) -> bool:
    """Whether a class has another place. Numbers may just be shifted, as p0,p1 beside q1,q2."""
    moved = [y for x, y in zip(first, other, strict=False) if x != y and y in first]
    return bool(moved) and (isinstance(moved[0], str) or {*first} == {*other})


def refuse_coverage(gate: Gate) -> None:
    """With skipped rows, both models of a pair always have the same coverage."""
    if any(rule.is_of_coverage for rule in gate.having(WORSE)):
        raise ValueError(
            "A row that one model lacks is skipped for both, so a gate on coverage could never "
            "fail. Use --missing wrong."
        )


def require_rereading(*tables: Table | None) -> None:
    if any(source.size is None for table in tables if table for source in table.files):
        raise ValueError(
            "This comparison reads the rows once for each model. Give it a file, not a pipe."
        )


def matchups(counted: list[Evaluation], first: Flags, against: list[str]) -> list[Matchup]:
    """Set each new model beside the old one. `counted` has the result of each of the `passes`."""
    names = [(",".join(first.columns()), name) for name in against]
    if is_joint(first):
        found = list(map(Matchup.of_joint_counts, counted, names))
    elif any(run.whole.n_skipped() for run in counted):
        raise ValueError(
            "Some rows lack a value, and skipping them could judge the models on unlike rows. "
            "Keep only the rows that all models have answered."
        )
    else:
        old, *others = counted
        found = [Matchup.of_runs(old, *x, same_rows=True) for x in zip(others, names, strict=True)]
    return [matchup._replace(n_candidates=len(against)) for matchup in found]
