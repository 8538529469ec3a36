"""One odd event settles nothing and stops nothing, whether it is read alone or among others."""

import json

import pytest

from streammetrics import Accumulator, ScoreAccumulator, combine
from streammetrics.core.slicing import MAX_VALUES
from tests.watch.events import START, append, halves, last, pair, tallies

LINE = "watch log --time at --history h --every 1m --no-follow"
GOOD = [
    pair(n % 2, n // 2 % 2, p=n / 150, shop="ab"[n % 3 > 0], id=n, at=START + 7 * n)
    for n in range(130)
]
ODD = {
    "a negative class": ({"y_true": -1}, "--score p"),
    "a negative class beside labels": ({"y_true": -1}, "--score p --pred y_pred"),
    "a type of labels": (pair("n/a", "n/a"), ""),
    "a width of scores": ({"p": [0.2, 0.3, 0.5]}, "--score p"),
    "a type of groups": ({"shop": 7}, ""),
}


def expected(flags):
    true, pred, scores, shop = ([e[x] for e in GOOD] for x in ("y_true", "y_pred", "p", "shop"))
    if flags == "--score p":
        return ScoreAccumulator().update(true, scores, group=shop)
    return Accumulator(missing="wrong").update(true, pred, group=shop)


def agree(a, b):
    return (a.labels, [*a.groups], a.metrics()) == (
        b.labels,
        [*b.groups],
        pytest.approx(b.metrics()),
    )


@pytest.mark.slow
@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("n_alone", [0, 3], ids=["in one read", "line by line"])
@pytest.mark.parametrize("is_joined", [False, True], ids=["whole", "joined"])
def test_one_early_line_settles_nothing(run, tmp_path, odd, place, n_alone, is_joined):
    change, flags = ODD[odd]
    events = [*GOOD[:place], GOOD[0] | {"id": "odd"} | change, *GOOD[place:]]
    line = f"{LINE} --by shop {flags} {'--id id --truth truth' * is_joined}"
    for some in [*([event] for event in events[:n_alone]), events[n_alone:]]:
        predictions, truths = halves(some, lambda _: 1)
        append(tmp_path / "log", *(predictions if is_joined else some))
        append(tmp_path / "truth", *truths)
        printed = run(line)
    assert agree(combine("h").snapshot(), expected(flags))
    assert tallies(printed.out, "events", "malformed", "set_aside") == [130, 1, 1]


@pytest.mark.parametrize("odd", ODD)
def test_an_odd_line_in_a_step_of_its_own_leaves_no_trace(run, tmp_path, odd):
    change, flags = ODD[odd]
    append(tmp_path / "log", GOOD[0] | {"at": START - 90} | change, *GOOD)
    assert "counted again" in run(f"{LINE} --by shop {flags}").err
    assert agree(combine("h").snapshot(), expected(flags))


def test_a_negative_class_of_minus_one_counts_if_most_events_have_it(run, tmp_path):
    events = [GOOD[0], *(x | {"y_true": 2 * x["y_true"] - 1} for x in GOOD)]
    append(tmp_path / "log", *events)
    assert tallies(run(f"{LINE} --score p").out, "events", "malformed") == [130, 1]
    assert combine("h").snapshot().labels == [-1, 1]


def test_a_challenger_is_counted_again_with_the_champion(run, tmp_path):
    for some in ([GOOD[0] | pair("x", "x", new="x")], [x | {"new": x["y_true"]} for x in GOOD]):
        append(tmp_path / "log", *some)
        found = last(run(f"{LINE} --against new").out)["challenger"][0]
    assert (found["n_compared"], found["n_unanswered"], found["challenger"]) == (130, 0, 1)


def test_an_odd_truth_does_not_use_up_its_prediction(run, tmp_path):
    append(tmp_path / "log", *GOOD, {"id": "x", "p": 0.1, "at": START + 1000})
    run(line := f"{LINE} --score p --id id")
    append(tmp_path / "log", {"id": "x", "y_true": -1}, {"id": "x", "y_true": 0})
    assert tallies(run(line).out, "events", "malformed") == [131, 1]


@pytest.mark.slow
@pytest.mark.parametrize("field", ["y_true", "y_pred", "shop", "id", "at", "model", "unused"])
@pytest.mark.parametrize("nesting", [("[", "]"), ('{"a":', "}")], ids=["lists", "objects"])
@pytest.mark.parametrize("depth", [600, 100_000])
def test_a_deeply_nested_value_costs_its_own_line_at_most(run, tmp_path, field, nesting, depth):
    events = [event | {"model": "m"} for event in GOOD[:5]]
    deep = nesting[0] * depth + "1" + nesting[1] * depth
    odd = json.dumps(events[0] | {"id": "odd", field: "?"}).replace('"?"', deep)
    append(tmp_path / "log", odd, *events)
    printed = run(f"{LINE} --id id --by shop --where model=m")
    n_events, n_malformed = tallies(printed.out, "events", "malformed")
    assert n_events + n_malformed == 6
    assert (
        n_malformed <= 1
        if field == "unused" and depth > 600
        else n_malformed == (field != "unused")
    )
    assert ("line 1" in printed.err) == n_malformed


def test_report_names_the_line_of_a_deeply_nested_value(run, tmp_path):
    append(tmp_path / "log.jsonl", pair(), f'{{"y_true": {"[" * 600}{"]" * 600}, "y_pred": "a"}}')
    assert "nested more than" in run("report log.jsonl", code=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["--by user", "--by user --by shop", "--by user --by shop --id id"]
)
@pytest.mark.parametrize("spell", [str, int])
def test_values_beyond_the_limit_count_under_other(run, tmp_path, monkeypatch, flags, spell):
    monkeypatch.setattr("streammetrics.watch.overflow.MAX_GROUPS", MAX_VALUES + 1)

    def event(user, key, pred="a"):
        return pair("a", pred, user=spell(user), shop="x", id=key, at=START + key / 100)

    append(tmp_path / "log", *(event(n, n) for n in range(MAX_VALUES + 5)))
    assert "has had 10,000 values" in run(line := f"{LINE} --window 1s {flags}").err
    append(tmp_path / "log", event(3, 20_000, "b"), event(77_777, 20_001, "b"))
    assert tallies(run(line).out, "events", "malformed") == [MAX_VALUES + 7, 0]
    total = combine("h").snapshot()
    users = total.groups if flags == "--by user" else total["user"]
    assert (total.n_samples, users[spell(3)].n_samples) == (MAX_VALUES + 7, 2)
    if spell is str:
        assert (len(users), users["other"].n_samples) == (MAX_VALUES + 1, 6)
