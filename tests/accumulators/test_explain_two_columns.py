"""Causes where the mix calls for one column, and the confusion for another."""

import json

import numpy as np
import pytest

from streammetrics import Accumulator, Slices, explain

N = 30_000


def counts(seed, mobile, is_broken, cluster=None):
    """Where `is_broken`, 30% of the rows of class 0 are taken for class 2."""
    random = np.random.default_rng(seed)
    device = np.where(random.random(N) < mobile, "mobile", random.choice(["web", "tv"], N))
    region, true = random.choice(["EU", "US", "Asia"], N), random.integers(3, size=N)
    pred = (true + (random.random(N) < np.where(device == "mobile", 0.35, 0.05))) % 3
    pred[is_broken(region, device) & (true == 0) & (random.random(N) < 0.3)] = 2
    group, names = {"device": device, "region": region}, np.char.add(region, device)
    return Slices(Accumulator()).update(true, pred, group=group, cluster=cluster, example=names)


@pytest.mark.parametrize("cluster", [None, True])
def test_a_cause_in_one_columns_value_is_named_once(cluster):
    old = counts(0, 0.1, lambda *_: False, cluster)
    why = explain(old, counts(1, 0.3, lambda region, _: region == "EU", cluster))
    assert why.columns == ["device", "region"]
    ((where, true, pred, effect),) = why.causes
    assert (where, true, pred) == ({"region": "EU"}, 0, 2)
    # A ninth of the rows are of class 0 in the EU.
    assert effect.low < -0.3 / 9 < effect.high < effect.low + 0.006
    (cause,) = json.loads(why.to_json())["causes"]
    assert (cause["old"], cause["new"]) == (0, pytest.approx(0.3, abs=0.02))
    assert sorted(cause["examples"]) == ["EUmobile", "EUtv", "EUweb"]


def test_a_cause_that_spares_some_groups_of_a_value_is_named_in_the_others():
    new = counts(1, 0.3, lambda region, device: (region == "EU") & (device != "tv"))
    found = [x.where for x in explain(counts(0, 0.1, lambda *_: False), new).causes]
    assert sorted(found, key=str) == [{"device": x, "region": "EU"} for x in ("mobile", "web")]
