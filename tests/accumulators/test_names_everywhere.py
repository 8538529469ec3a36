"""Every metric of the registry, in every place that takes a metric's name.

test_names.py checks `metrics` against scikit-learn. Here each other place must give what `metrics`
gives for the same rows, or refuse with its reason.
"""

import functools
import html
import json

import numpy as np
import pytest

import streammetrics as sm
from streammetrics.core.kind import Feature
from streammetrics.metrics import costs, registry

N, DAY = 1200, 86400
RANDOM = np.random.default_rng(0)
TRUE, IDS = RANDOM.integers(0, 3, N), np.arange(N)
REGION = np.where(IDS % 2, "US", "EU")
PRICES = "--cost 1:0=20 --cost 0:1=3"
_NOISE = RANDOM.normal(size=(N, 3))
_EXAMPLES = {"fbeta": "f2", "top-k-accuracy": "top-2-accuracy"}
_EXAMPLES["precision-at-top-0.01"] = "precision-at-top-0.2"  # so that it rests on enough rows


def _scores(skill):
    """They are calibrated at a skill of 2, and too sure of themselves at a lower one."""
    odds = np.exp(2 * (np.eye(3)[TRUE] * np.reshape(skill, (-1, 1)) + _NOISE).round(1))
    return odds / odds.sum(axis=1, keepdims=True)


SCORES = {"old": _scores(2), "new": _scores(np.where(REGION == "US", 0.2, 2))}


def _names():
    """Each metric in its first form, and of a class if it has that form too."""
    for key, metric in registry.METRICS.items():
        if all(isinstance(need, Feature) for need in metric.needs):  # or it is of tests/toy.py
            name = _EXAMPLES.get(key, key)
            for form in dict.fromkeys((metric.forms[0], metric.forms[-1])):
                yield f"{name}:1" if form == ":" else f"{form}-{name}".lstrip("-")


NAMES = [*_names(), "cost", "profit"]
every_name = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(autouse=True)
def _with_profit():
    sm.register_metric("profit", lambda matrix, labels: 2 * matrix.trace() - matrix.sum())


@pytest.fixture
def _with_cost():
    with costs.defined(PRICES.split()[1::2]):
        yield


def entry(name):
    return registry.METRICS[registry.parse(name).metric]


def has_sets(name):
    return name not in ("cost", "profit") and Feature.SETS in entry(name).needs


def blank(of_sets):
    return sm.ScoreAccumulator(multilabel=of_sets)


def rows(of_sets, model):
    return np.eye(3, dtype=int)[TRUE] if of_sets else TRUE, SCORES[model]


@functools.cache
def counted(of_sets, model, region=None):
    true, scores = rows(of_sets, model)
    if region is None:
        return blank(of_sets).update(true, scores, group=REGION, cluster=IDS)
    return blank(of_sets).update(true[region == REGION], scores[region == REGION])


def value(name, model="new", region=None):
    return counted(has_sets(name), model, region).metrics(name)[name]


def near(wanted):
    return pytest.approx(wanted, rel=1e-6, abs=1e-9)


@pytest.mark.slow
@every_name
@pytest.mark.usefixtures("_with_cost")
def test_in_tables_intervals_and_paired_comparisons(name):
    old, new = (counted(has_sets(name), model) for model in SCORES)
    by_region = new.table(name, by="group")["value"].to_pylist()
    assert by_region == near([value(name, region=x) for x in ("EU", "US")])
    gap = value(name) - value(name, "old")
    for found, wanted in ((new.interval(name), value(name)), (sm.difference(old, new, name), gap)):
        assert found.estimate == near(wanted)
        assert -np.inf < found.low <= found.estimate <= found.high < np.inf
        assert found.low < found.high


@every_name
@pytest.mark.usefixtures("_with_cost")
def test_in_pairs_of_labels_and_explanations(name):
    pair = sm.PairedAccumulator().update(TRUE, *(x.argmax(axis=1) for x in SCORES.values()))
    old, new = (counted(has_sets(name), model) for model in SCORES)
    if has_sets(name) or registry.reads_scores(registry.parse(name)):
        with pytest.raises(ValueError, match=f"has no {name}"):
            pair.difference(name)
        with pytest.raises(ValueError, match="confusion matrix"):
            sm.explain(old, new, name)
    elif name == "coverage":  # which is no function of the cells that a pair resamples
        with pytest.raises(ValueError, match="Count the rows with cluster=True"):
            pair.difference(name)
    else:
        found, why = pair.difference(name), sm.explain(old, new, name)
        assert [found.estimate, why.model.estimate] == near([value(name) - value(name, "old")] * 2)
        assert found.low < found.estimate < found.high


@pytest.mark.slow
@every_name
@pytest.mark.usefixtures("_with_cost")
def test_in_slices(name):
    slices = sm.Slices(blank(has_sets(name)))
    slices.update(*rows(has_sets(name), "new"), group={"region": REGION}, cluster=IDS)
    good, bad = (value(name, region=x) for x in ("EU", "US"))
    assert slices.table(name, by="region")["value"].to_pylist() == near([good, bad])
    if registry.is_point(registry.parse(name)):
        for search in (slices.worst, lambda name: slices.gap(name, "region")):
            with pytest.raises(ValueError, match="threshold of its own"):
                search(name)
        return
    gap = slices.gap(name, "region")
    assert gap.estimate == near(abs(good - bad))
    assert gap.low <= gap.estimate <= gap.high
    if entry(name).higher_is_better is None:
        with pytest.raises(ValueError, match="is worse than another"):
            slices.worst(name)
        return
    found = [(x.where, x.value, x.rest) for x in slices.worst(name)]
    assert found == [({"region": "US"}, near(bad), near(good))] * (name != "coverage")


@pytest.mark.slow
@pytest.mark.parametrize("of_sets", [False, True])
def test_in_gates_and_their_page(run, of_sets):
    names = [name for name in NAMES if has_sets(name) == of_sets]
    with costs.defined(PRICES.split()[1::2]):
        values = {name: (value(name, "old"), value(name)) for name in names}
        ways = {name: entry(name).higher_is_better for name in names}
    for model in SCORES:
        counted(of_sets, model).save(f"{model}.state")
    line = f"merge new.state {PRICES * (not of_sets)}"
    for name, (old, new) in values.items():  # Each bound lies between the two models.
        line += f" --fail-{'over' if ways[name] is False else 'under'} {name}={(old + new) / 2}"
    checks = json.loads(run(f"{line} --format json", 1).out)["gate"]["checks"]
    assert {x["metric"]: x["value"] for x in checks} == near({x: values[x][1] for x in names})
    passed = {x["metric"] for x in checks if x["passed"] and ways[x["metric"]] is not None}
    assert passed <= {"coverage"}
    page = html.unescape(run(f"{line} --format html", 1).out)
    assert all(name in page and f"{new:.4f}" in page for name, (_, new) in values.items())

    for model in SCORES:
        blank(of_sets).update(*rows(of_sets, model), cluster=IDS).save(f"{model}.state")
    line = f"merge new.state {PRICES * (not of_sets)} --baseline old.state --format json"
    ordered = [name for name in names if ways[name] is not None]
    margins = "".join(f" --fail-if-worse {name}=0" for name in ordered)
    checks = json.loads(run(line + margins, 1).out)["gate"]["checks"]
    changes = {name: values[name][1] - values[name][0] for name in ordered}
    assert {x["metric"]: x["change"] for x in checks} == near(changes)
    assert {x["metric"] for x in checks if x["passed"]} <= {"coverage"}
    for name in {*names} - {*ordered}:
        assert "is worse than another" in run(f"{line} --fail-if-worse {name}=0", 2).err


@functools.cache
def history(of_sets):
    """Four weeks, each day of which is a resample of the old model's rows."""
    true, scores = rows(of_sets, "old")
    drawn, days = np.random.default_rng(1).integers(0, N, 28 * N), np.arange(28).repeat(N)
    window = sm.TimeWindow(blank(of_sets), None, "1d")
    return window.update(true[drawn], scores[drawn], time=days * DAY)


@pytest.mark.slow
@every_name
@pytest.mark.usefixtures("_with_cost")
def test_in_alarms(name):
    past = history(has_sets(name))
    reasons = {
        "is worse than another": entry(name).higher_is_better is None,
        "may be a total": name == "profit",
        "threshold of its own": registry.is_point(registry.parse(name)),
    }
    for reason in filter(reasons.get, reasons):
        with pytest.raises(ValueError, match=reason):
            sm.HistoryAlarm(past, name)
        return
    alarm = sm.HistoryAlarm(past, name)
    for day, model in enumerate(["old", "new", "new"], 28):
        assert not alarm.incidents
        alarm.update(*rows(has_sets(name), model), time=day * DAY)
    found = [(x.metric, x.value) for x in alarm.incidents]
    assert found == [(name, near(value(name)))] * (name != "coverage")


@pytest.mark.full
@pytest.mark.parametrize("of_sets", [False, True])
@pytest.mark.usefixtures("_with_cost")
def test_in_lightning_and_trainer(needs, of_sets):
    torch = needs(module="torch")
    needs(module="torchmetrics")
    from streammetrics.engines.lightning import Metric
    from streammetrics.engines.transformers import compute_metrics

    names = [name for name in NAMES if has_sets(name) == of_sets]
    wanted, (true, scores) = {name: value(name) for name in names}, rows(of_sets, "new")
    metric = Metric(blank(of_sets), *names)
    for half in np.split(IDS, 2):
        metric.update(torch.tensor(scores[half]), torch.tensor(true[half]))
    assert {name: x.item() for name, x in metric.compute().items()} == near(wanted)
    assert compute_metrics(blank(of_sets), *names)((scores, true)) == near(wanted)
    for name in names:
        assert Metric(blank(of_sets), name).higher_is_better is entry(name).higher_is_better
