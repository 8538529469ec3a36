"""Alike states are added in runs, with the result and the refusals of adding them one by one."""

import numpy as np
import pytest

from streammetrics import Accumulator, ScoreAccumulator, combine, from_bytes
from streammetrics.combining import parts
from tests.stored import examples
from tests.test_state import rewritten

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def outcome(states):
    try:
        total = combine(states)
    except ValueError as error:
        return str(error)
    return total, list(total._sink.provenance().origins())


def outcome_of_both_ways(states):
    found = outcome(states)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "_RUN", 1)
        assert found == outcome(states)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x, (y, *_) in examples().items() if hasattr(y, "relabel")])
def test_every_kind(name):
    states = []
    for _ in range(3):
        (worker := examples()[name][0].copy())._sink.begin_writing()  # as if it had counted them
        states.append(worker.to_bytes())
    total, origins = outcome_of_both_ways(states)
    assert total == sum(map(from_bytes, states))
    assert len(origins) == 3


def test_a_run_restores_one_state(monkeypatch):
    restored, restore = [], parts.StoredPart.restore
    monkeypatch.setattr(
        parts.StoredPart, "restore", lambda x: restored.append(x.name) or restore(x)
    )
    workers = [Accumulator(missing="skip").update([n, None], [0, 0], group=n) for n in range(5)]
    total = combine([worker.to_bytes() for worker in workers])
    assert restored == ["state 1"]
    assert total == sum(workers)
    assert [x.progress for x in total._sink.provenance().origins()] == [2] * 5


def labelled(label=1, **options):
    return Accumulator().update([label], [label], **options).to_bytes()


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda: labelled("a"), "state 3: .*Numbers and text do not mix"),
        (lambda: labelled(sample_weight=[2]), "state 3 was counted with --weight"),
        (lambda: labelled(cluster=[7]), "state 3: Rows with and without clusters"),
        (lambda: Accumulator([1]).update([1], [1]).to_bytes(), "state 3: Cannot merge labels"),
        (lambda: ScoreAccumulator().update([1], [1.0]).to_bytes(), "state 3: Cannot merge Score"),
        (lambda: rewritten(labelled(), array="0.npy"), "state 3 cannot be loaded: its table"),
        (lambda: rewritten(labelled(), array="1.npy"), "state 3 cannot be loaded: its table"),
        (lambda: labelled(count=np.array([2**62])), "state 4: "),
    ],
)
def test_a_refusal_names_its_state(odd, message):
    states = [labelled(), labelled(), odd(), odd()]
    with pytest.raises(ValueError, match=message):
        combine(states)
    outcome_of_both_ways(states)


def test_merging_empty_counts_keeps_nothing_of_them():
    total = Accumulator().merge(Accumulator().update([1], [1]))
    before = total._sink.provenance()
    assert total.merge(Accumulator())._sink.provenance() == before
