"""The losses and cases that an alarm reads from many panes at once."""

import numpy as np
import pytest

from streammetrics import Accumulator, ScoreAccumulator, Slices
from streammetrics.monitor.history.readings import read_panes
from streammetrics.monitor.history.signals import Signals


@pytest.mark.parametrize("is_sliced", [False, True])
def test_each_pane_of_a_batch_has_its_own_groups_and_weights(is_sliced):
    random, rows, panes = np.random.default_rng(0), [], []
    for size, scale in ((40, 1), (3, 10), (25, 0.1)):
        true, pred, group = random.integers(0, 3, (3, size))
        weight = random.random(size) * scale
        model = Slices(Accumulator()) if is_sliced else Accumulator()
        model.update(true, pred, sample_weight=weight, group={"g": group} if is_sliced else group)
        rows.append((true, pred, group, weight / weight.mean()))
        panes.append(model._sink.counts)
    keys = panes[0].groups.values(panes[0].groups.order())
    signals = Signals(["accuracy", "recall:1"], keys[:2], [0, 1, 2])
    for (true, pred, group, weight), found in zip(rows, read_panes(signals, panes), strict=True):
        cases = np.array([weight, weight * (true == 1)]).T
        both = np.array([cases * (true != pred)[:, None], cases])
        expected = [
            both[:, x].sum(axis=1) for x in (group >= 0, group == 0, group == 1, group == 2)
        ]
        other = found.others.losses_and_cases[:, found.others.find(keys[2:])]
        actual = np.concatenate([found.losses_and_cases, other], axis=1)
        np.testing.assert_allclose(actual, np.stack(expected, axis=1), atol=1e-12)
        assert found.n_rows == len(true)


def test_misses_count_against_the_negative_class_in_a_pane_of_only_positives():
    pane = ScoreAccumulator(pos_label="spam").update(["spam"] * 3, [0.9, 0.1, 0.2])._sink.counts
    (found,) = read_panes(Signals(["precision:ham"], [], ["ham", "spam"]), [pane])
    assert found.losses_and_cases.ravel().tolist() == [2, 2]
