"""Each row of the tables on the migration page, run on both sides."""

import datetime
import re

import numpy as np
import pytest
import seqeval.metrics
import seqeval.scheme
from fairlearn import metrics as fairlearn_metrics
from sklearn.metrics import recall_score

import streammetrics
from tests.command import ROOT

PAGE = (ROOT / "docs/migrating.md").read_text("utf-8")
OURS = {name: getattr(streammetrics, name) for name in streammetrics.__all__}


def each_row(library):
    section = PAGE.split(f"\n## {library}\n")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| `(.+)` \| `(.+)` \|$", section)
    assert len(rows) == section.count("\n|") - 2 > 0
    return pytest.mark.parametrize(("theirs", "ours"), rows, ids=[row[0] for row in rows])


@pytest.mark.full
@each_row("torchmetrics")
def test_torchmetrics(needs, theirs, ours):
    needs(module="torchmetrics")
    import torch
    from torchmetrics import classification, segmentation

    from streammetrics.engines.lightning import Metric

    torch.manual_seed(0)
    metrics = (
        eval(theirs, vars(classification) | vars(segmentation)),
        eval(ours, OURS | {"Metric": Metric}),
    )
    for _ in range(3):
        shape = {"Binary": (200,), "Multil": (200, 10)}.get(theirs[:6])
        if shape:
            target = torch.randint(2, shape)
            scores = (torch.randn(shape) + target).sigmoid()
        else:
            target = (10 * torch.rand(200) ** 2).long()
            scores = (torch.randn(200, 10) + 2 * torch.eye(10)[target]).softmax(1)
        if "ignore_index" in theirs:
            target[:20] = 255
        if theirs.startswith("Dice"):
            scores, target = scores.argmax(1).reshape(2, 10, 10), target.reshape(2, 10, 10)
        for metric in metrics:
            metric.update(scores, target)
    assert float(metrics[1].compute()) == pytest.approx(float(metrics[0].compute()))


@each_row("seqeval")
def test_seqeval(theirs, ours):
    random = np.random.default_rng(0)
    true, other = random.choice(["O", "O", "B-PER", "I-PER", "B-LOC", "I-LOC"], (2, 50, 8))
    rows = {
        "true": true.tolist(),
        "pred": np.where(random.random(true.shape) < 0.8, true, other).tolist(),
    }
    expected = eval(theirs, vars(seqeval.metrics) | vars(seqeval.scheme) | rows)
    assert eval(ours, OURS | rows) == pytest.approx(expected)


@each_row("fairlearn")
def test_fairlearn(theirs, ours):
    random = np.random.default_rng(0)
    true, sex = random.integers(2, size=600), random.choice(["f", "m", "x"], 600)
    rows = {
        "true": true,
        "pred": true ^ (random.random(600) < 0.2 + 0.2 * (sex == "f")),
        "sex": sex,
    }
    expected = eval(theirs, vars(fairlearn_metrics) | rows | {"recall_score": recall_score})
    exec(re.search(r"With `(slices = .*)`:", PAGE)[1], scope := OURS | rows)
    assert eval(ours, scope) == pytest.approx(expected)


@pytest.mark.full
@each_row("river")
def test_river(needs, theirs, ours):
    needs(module="river")
    from river import metrics, utils

    metric = eval(theirs, {"metrics": metrics, "utils": utils, "timedelta": datetime.timedelta})
    (counts, name), random = eval(ours, OURS), np.random.default_rng(0)
    for second, (true, other) in enumerate(random.integers(3, size=(300, 2)).tolist()):
        pred = true if second % 3 else other
        at = datetime.datetime(2024, 5, 1) + datetime.timedelta(seconds=second)
        metric.update(true, pred, **{"t": at} if "Time" in theirs else {})
        counts.update_one(true, pred, **{"time": at} if "Time" in theirs else {})
        assert second < 20 or counts.metrics(name)[name] == pytest.approx(metric.get())
