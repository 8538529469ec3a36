"""`watch --examples`"""

import json

import numpy as np
import pytest

from streammetrics import Accumulator, CountWindow, combine
from streammetrics.monitor.prometheus import Collector
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.series import WatchCollector
from tests.watch.events import HOUR, START, append, halves, last, pair, traffic
from tests.watch.test_biased_truths import JOINED, Traffic

JOIN = "watch log --truth truth --id id --time at --no-follow --history h"


def test_the_history_holds_the_examples_of_each_group_across_a_restart(run, tmp_path):
    events = [x | {"text": f"row {x['id']}"} for x in traffic(1, breaks_at=0.5)]
    line = f"{JOIN} --by shop --checkpoint c --examples text"
    for part in (events[:500], events[500:]):
        predictions, truths = halves(part, lambda _: 1)
        append(tmp_path / "log", *predictions)
        append(tmp_path / "truth", *truths)
        run(line)
    true, pred, shop, text = ([x[k] for x in events] for k in ("y_true", "y_pred", "shop", "text"))
    expected = Accumulator(missing="wrong").update(true, pred, group=shop, example=text)
    assert combine(tmp_path / "h").snapshot() == expected
    assert json.loads(run("merge h --format json").out)["mistakes"][0]["examples"] in (
        expected.examples(0, 1),
        expected.examples(1, 0),
    )
    assert "checkpoint" in run(line.replace("text", "id"), code=2).err


def test_a_corrected_truth_moves_its_example(run, tmp_path):
    events = [pair("a", "b", id=n, at=START + n) for n in range(3)]
    predictions, truths = halves(events, lambda _: 60)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths)
    run(line := f"{JOIN} --checkpoint c --examples id --correct-within 1d")
    later = ({"id": n, "y_true": x, "at": START + 2 * HOUR} for n, x in enumerate("bc"))
    append(tmp_path / "truth", *later)
    run(line)
    kept = combine(tmp_path / "h").snapshot()
    assert (kept.examples("a", "b"), kept.examples("c", "b")) == (["2"], ["1"])


def test_no_example_costs_an_event_its_count(run, tmp_path):
    values = [{"role": "user"}, [1, 2], None, 0.5, "x"]
    append(tmp_path / "log", *(pair("a", "b", at=START, x=x) for x in values))
    line = "watch log --time at --no-follow --history h --examples x"
    assert last(run(line).out)["window"]["n_samples"] == 5
    found = combine(tmp_path / "h").snapshot().examples("a", "b")
    assert sorted(found) == ["0.5", "[1, 2]", "x", '{"role": "user"}']
    append(tmp_path / "other", *[pair()] * 100)
    assert "No event so far has 'x'" in run("watch other --no-follow --examples x").err


@pytest.mark.parametrize("share", [1, 0.3])
def test_examples_never_reach_prometheus(run, monkeypatch, share):
    rows, seen, as_tree = Traffic.of(2000), [], LiveFigures.as_tree
    monkeypatch.setattr(LiveFigures, "as_tree", lambda self: seen.append(self) or as_tree(self))
    ids = np.arange(2000)
    rows.write(rows.reviewed(share), shop=ids % 3, text=np.char.add("<b>private", ids.astype(str)))
    run(f"{JOINED} --by shop --examples text --history h")
    series = str([family.samples for family in WatchCollector(seen[-1]).collect()])
    assert "window_accuracy" in series
    assert "private" not in series
    assert "<b>private" in run("merge h").out
    assert "<b>private" not in run("merge h --format html").out


def test_a_collector_shows_no_examples():
    window = CountWindow(Accumulator(), 10).update(["a"], ["b"], group=["EU"], example=["private"])
    assert window.snapshot().examples("a", "b") == ["private"]
    series = str([family.samples for family in Collector(window).collect()])
    assert "accuracy" in series
    assert "private" not in series
