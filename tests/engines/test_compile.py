"""Counting inside a function that `torch.compile` has compiled."""

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics import Accumulator

pytestmark = pytest.mark.full


@pytest.fixture
def torch(needs):
    module = needs(module="torch")
    module.manual_seed(0)
    yield module
    module.compiler.reset()


def run_compiled(torch, count):
    """Give `count` truths and logits from a compiled step, and return all that it got."""

    @torch.compile(backend="eager")
    def step(true, logits):
        return count(true, logits * 2)

    true, logits = torch.randint(3, (40,)), torch.randn(40, 3)
    for rows in torch.arange(40).split([12, 12, 9, 7]):
        last = step(true[rows], logits[rows])
    return true, logits * 2, last


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (Accumulator, lambda acc, y, x: acc.update(y, x)),
        (Accumulator, lambda acc, y, x: acc.update(y.numpy(), x.numpy())),
        (lambda: sm.ScoreAccumulator(logits=True), lambda acc, y, x: acc.update(y, x)),
        (lambda: sm.CountWindow(Accumulator(), 20), lambda acc, y, x: acc.update(y, x)),
        (
            lambda: sm.DropAlarm(
                Accumulator().update([0, 1, 2] * 9, [0, 1, 2, 0, 1, 0] * 4 + [0] * 3)
            ),
            lambda alarm, y, x: alarm.update(y, x.argmax(1)),
        ),
    ],
    ids=["tensors", "arrays", "scores", "window", "alarm"],
)
def test_update_counts_as_it_does_uncompiled(torch, make, count):
    compiled, plain = make(), make()
    count(plain, *run_compiled(torch, lambda y, x: count(compiled, y, x))[:2])
    assert compiled == plain != make()


def test_figures_keep_their_precision(torch):
    acc = Accumulator()
    true, logits, found = run_compiled(torch, lambda y, x: acc.update(y, x).metrics("accuracy"))
    assert found == {"accuracy": sk.accuracy_score(true, logits.argmax(1))}


def test_a_warning_names_the_callers_line_once_dynamo_is_loaded(torch):
    acc = Accumulator()
    run_compiled(torch, acc.update)
    acc.update(np.array([5]), np.array([0]))
    with pytest.warns(sm.UndefinedMetricWarning) as caught:
        acc.report()
    assert {warning.filename for warning in caught} == {__file__}
