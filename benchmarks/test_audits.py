"""What an audit's update costs, and how often its intervals hold."""

import numpy as np
import pyarrow as pa
import pytest

from streammetrics import Accumulator, AuditAccumulator
from tests.audits import DESIGNS, HARD
from tests.kinds import integers

WORDS = pa.array([f"class {n}" for n in range(10)])
# How the truth of a thousandth of the rows is held, and how the other columns are.
FORMS = {
    "NumPy": (lambda true, gaps: np.where(gaps, np.nan, true), lambda column: column),
    "Arrow": (lambda true, gaps: pa.array(true, mask=gaps), pa.array),
    "text": (lambda true, gaps: WORDS.take(pa.array(true, mask=gaps)), WORDS.take),
}


@pytest.mark.parametrize(
    ("form", "size", "n_batches"),
    [
        ("NumPy", 10**7, 1),
        ("Arrow", 10**7, 1),
        ("text", 10**7, 1),
        ("NumPy", 10**5, 50),
        ("NumPy", 256, 4000),
    ],
)
def test_an_update_costs_at_most_twice_that_of_an_accumulator(race, form, size, n_batches):
    """The accumulator gets every truth, and no judge."""
    (with_gaps, whole), columns = FORMS[form], integers(np.random.default_rng(0), size, 10, 2)
    few, (true, pred, judge) = (
        with_gaps(columns[0], np.arange(size) % 1000 > 0),
        map(whole, columns),
    )

    def feeding(blank, *arguments):
        def feed():
            acc = blank.empty().update(true[:256], *(x[:256] for x in arguments[1:]))
            for _ in range(n_batches):
                acc.update(*arguments)
            return acc.n_samples

        return feed

    ours, plain = feeding(AuditAccumulator(), few, pred, judge), feeding(Accumulator(), true, pred)
    name = f"audit, {form}, batches of {size:,}"
    race(name, size * n_batches, ours, {"Accumulator": plain}, 0.5)


@pytest.mark.parametrize(
    ("name", "least"), [*dict.fromkeys(DESIGNS, 0.92).items(), *dict.fromkeys(HARD, 0.9).items()]
)
def test_the_intervals_of_an_audit_hold(note, name, least):
    found = (design := (DESIGNS | HARD)[name]).simulate(1000)
    note(
        f"Audit, {name}, {design.metric}: covers {found.coverage:.1%}, error {found.error:.3f}, "
        f"width {found.width:.3f}, withheld {found.withheld:.1%}"
    )
    assert found.coverage >= least
    assert found.withheld <= (0.005 if name in DESIGNS else 0.2)
