"""`watch --examples`"""

import json

from streammetrics import Accumulator, combine
from tests.watch.events import HOUR, START, append, halves, last, pair, traffic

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
