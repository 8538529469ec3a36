"""`combine` counts each row once from any pile of states, or refuses and names the overlap."""

import copy
import itertools
import os
import pickle
import random
import time
import warnings
from collections import Counter

import pytest

from streammetrics import (
    Accumulator,
    CountWindow,
    DecayWindow,
    DelayedTruth,
    PairedAccumulator,
    ScoreAccumulator,
    Slices,
    TimeWindow,
    combine,
    from_bytes,
)
from streammetrics.core import origins
from tests.kinds import CASES

pytestmark = pytest.mark.filterwarnings("ignore:.*left out", "ignore:.*fork")


def counted(*rows):
    """Each row has a class of its own, so the counts say how often each row is in them."""
    return Accumulator().update(rows, rows)


def rows_in(counts):
    return Counter(dict(zip(counts.labels, counts.support().tolist(), strict=True)))


def outcome(pile):
    try:
        return rows_in(combine(pile))
    except ValueError as error:
        return str(error)


def in_any_order(*pile):
    (found, *others) = (combine(order) for order in itertools.permutations(pile))
    assert all(other == found for other in others)
    return found


def in_a_fork(work):
    """What `work` returns in a forked child."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, work())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    os.waitpid(child, 0)
    return data


def random_pile(chance):
    """Workers count, save, copy, fork, resume and retry. Returns states, and the rows to count."""
    numbers, workers, pile, tries = itertools.count(), [Accumulator()], [], {}

    def work(counts):
        for row in itertools.islice(numbers, chance.randint(1, 3)):
            counts.update([row], [row]) if chance.random() < 0.5 else counts.update_one(row, row)
        return counts

    for _ in range(chance.randint(3, 14)):
        worker = chance.choice(workers)
        match chance.choice(["count", "save", "save", "new", "resume", "fork", "total", "try"]):
            case "count":
                work(worker)
            case "save":
                pile += [work(worker).to_bytes()] * chance.randint(1, 2)
            case "new":
                workers.append(chance.choice([worker.empty, worker.reset, worker.copy])())
            case "resume" if pile:
                workers.append(from_bytes(chance.choice(pile)))
            case "fork":
                row = next(numbers)
                pile.append(in_a_fork(lambda w=worker, r=row: w.update([r], [r]).to_bytes()))
            case "total" if pile:
                parts = chance.sample(pile, chance.randint(1, len(pile)))
                if isinstance(outcome(parts), Counter):
                    pile.append(combine(parts).to_bytes())
            case "try":
                attempt = work(Accumulator())
                tries.setdefault(unit := chance.choice("ab"), []).append(rows_in(attempt))
                pile.append(attempt.to_bytes(origin=unit))
    pile.append(work(Accumulator()).to_bytes())
    replaced = {row for attempts in tries.values() for rows in attempts[:-1] for row in rows}
    return pile, {row for data in pile for row in rows_in(from_bytes(data))} - replaced


def can_be_covered(pile, wanted):
    """By trying every subset of the states."""
    sets = {frozenset(rows_in(from_bytes(data))) for data in pile}
    subsets = (x for n in range(len(sets) + 1) for x in itertools.combinations(sets, n))
    return any(sorted(itertools.chain(*subset)) == sorted(wanted) for subset in subsets)


@pytest.mark.slow
def test_any_pile_counts_each_row_once_or_is_refused():
    n_refused = n_with_repeats = 0
    for seed in range(300):
        pile, wanted = random_pile(chance := random.Random(seed))
        found = [outcome(chance.sample(pile, len(pile))) for _ in range(3)]
        if can_be_covered(pile, wanted):
            assert found == [Counter(wanted)] * 3, seed
            n_with_repeats += sum(from_bytes(data).n_samples for data in pile) > len(wanted)
        else:
            assert all(isinstance(message, str) and "state " in message for message in found), seed
            n_refused += 1
    assert n_refused > 20
    assert n_with_repeats > 100


@pytest.mark.slow
def test_totals_of_any_parts_are_chosen_so_that_they_do_not_overlap():
    parts = [counted(n) for n in range(6)]
    for seed in range(200):
        chance = random.Random(seed)
        pile = [sum(chance.sample(parts, chance.randint(1, 3))).to_bytes() for _ in range(7)]
        wanted = {row for data in pile for row in rows_in(from_bytes(data))}
        found = outcome(pile)
        assert found == Counter(wanted) if can_be_covered(pile, wanted) else "overlap" in found


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("window", [None, TimeWindow, DecayWindow])
def test_every_kind_keeps_its_origins(case, window):
    def new():
        return window(case.empty()) if window else case.empty()

    times = {"time": 60} if window else {}
    worker, other = case.rows(0, 20).into(new(), **times), case.rows(1, 20).into(new(), **times)
    early = pickle.loads(pickle.dumps(worker)).to_bytes()
    case.rows(2, 20).into(worker, **times)
    pile = [early, worker.to_bytes(), other.to_bytes(), copy.deepcopy(other).to_bytes()]
    assert combine(pile) == combine([*pile, (worker + other).to_bytes()]) == worker + other


def test_what_is_left_out_is_reported():
    worker, other = counted(1), counted(2)
    early, late = worker.to_bytes(), worker.update([3], [3]).to_bytes()
    for pile, reason in (
        ([late, late], "state 2 is left out, since it repeats state 1"),
        ([early, late], "state 1 is left out, since state 2 has a later snapshot of it"),
        ([late, (worker + other).to_bytes()], "state 1 is left out, since state 2 holds its rows"),
        ([counted(1).to_bytes("x"), counted(2).to_bytes("x")], "state 2 is a later try at 'x'"),
    ):
        with pytest.warns(UserWarning, match=reason):
            combine(pile)
    with warnings.catch_warnings(action="error"):
        combine([late, other.to_bytes()])


def test_equal_counts_from_two_writers_both_count():
    first = counted(1)
    pile = [first.to_bytes(), counted(1).to_bytes(), first.reset().update([1], [1]).to_bytes()]
    assert combine(pile).n_samples == 3


def test_merge_adds_whatever_it_is_given_and_equality_ignores_origins():
    part = counted(1)
    assert part + part == part.copy().merge(part) == counted(1, 1)
    with pytest.raises(ValueError, match=r"more than once.*merge\(\) or \+"):
        combine((part + part).to_bytes())
    assert combine([(part + part).to_bytes(), part.to_bytes()]) == part


def test_workers_that_start_from_the_same_rows_overlap():
    start = counted(0).update_one(5, 5)  # the event still waits to be counted when the fork comes
    pile = [in_a_fork(lambda n=n: start.update([n], [n]).to_bytes()) for n in (1, 2)]
    with pytest.raises(ValueError, match=r"state \d and state \d overlap.*empty\(\)"):
        combine(pile)
    assert in_any_order(pile[0], start.to_bytes()) == counted(0, 1, 5)
    start.reset()
    pile = [in_a_fork(lambda: start.update([1], [1]).to_bytes()) for _ in range(2)]
    assert combine([*pile, start.update([1], [1]).to_bytes()]).n_samples == 3


def test_a_retry_replaces_the_first_try_even_with_fewer_rows():
    slow = counted(1, 2)
    first, retry = slow.to_bytes("part-7"), counted(3).to_bytes("part-7")
    straggler = slow.update([4], [4]).to_bytes("part-7")
    assert in_any_order(first, retry, straggler, counted(5).to_bytes("part-8")) == counted(3, 5)
    assert in_any_order(first, Accumulator().to_bytes("part-7")).n_samples == 0


def test_a_resumed_try_comes_later_whatever_its_clock_says(monkeypatch):
    first = counted(1).to_bytes("part-7")
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    resumed = from_bytes(first).update([2], [2]).to_bytes("part-7")
    assert in_any_order(first, resumed) == counted(1, 2)


def test_a_replaced_try_inside_a_total_is_refused_unless_the_other_parts_are_given():
    first, other = counted(1).to_bytes("part-7"), counted(2).to_bytes()
    total, retry = combine([first, other]).to_bytes(), counted(3).to_bytes("part-7")
    with pytest.raises(ValueError, match="holds a try at 'part-7' that state 2 replaces"):
        combine([total, retry])
    assert in_any_order(total, retry, other) == counted(2, 3)


def test_rows_of_a_replaced_try_that_were_also_saved_with_no_name_are_refused():
    worker = counted(1)
    pile = [worker.to_bytes(), worker.to_bytes("part-7"), counted(2).to_bytes("part-7")]
    assert in_any_order(*pile[:2]) == worker
    with pytest.raises(ValueError, match="state 1 shares rows with state 2"):
        combine(pile)


def test_parts_of_an_accumulator_know_whose_rows_they_are():
    whole = Accumulator().update([1, 2, 3], [1, 2, 3], group=[*"aab"])
    a, again, b = (whole.groups[key].to_bytes() for key in "aab")
    assert in_any_order(a, again, b) == counted(1, 2, 3)
    slices = Slices(Accumulator()).update([1, 2], [1, 2], group={"x": [0, 1], "y": [0, 0]})
    assert combine([part.to_bytes() for part in slices["x"].values()]) == counted(1, 2)
    pair, scores = PairedAccumulator().update([1], [1], [1]), ScoreAccumulator().update([1], [0.9])
    for view in (lambda: slices.total, lambda: pair.a, lambda: scores.at_threshold(0.5)):
        assert combine([view().to_bytes(), view().to_bytes()]) == view()
    for overlapping in ([a, whole.to_bytes()], [slices[x][0].to_bytes() for x in "xy"]):
        with pytest.raises(ValueError, match="may overlap"):
            combine(overlapping)


@pytest.mark.parametrize(("span", "n_rows"), [(None, 3), ("1m", 3), ("2m", None)])
def test_snapshots_of_a_window_count_each_pane_once(span, n_rows):
    window = TimeWindow(Accumulator(), span, "1m")
    pile = [window.update([n], [n], time=60 * n).snapshot().to_bytes() for n in range(3)]
    assert outcome(pile) == Counter(range(3)) if n_rows else "may overlap" in outcome(pile)


def test_the_target_of_a_stored_join_keeps_its_origins():
    join = DelayedTruth(Accumulator()).add_predictions([1, 2], [1, 2]).add_truth([1], [1])
    early = join.target.to_bytes()
    late = from_bytes(join.to_bytes()).add_truth([2], [2]).target.to_bytes()
    assert combine([early, late]) == counted(1, 2)


def test_a_refused_merge_leaves_the_origins_as_they_were():
    total = counted(1)
    before = total.to_bytes()
    with pytest.raises(ValueError, match="Cannot merge"):
        total.merge(counted("text"))
    assert total.to_bytes() == before


def test_a_long_chain_of_sums_needs_no_recursion():
    total = sum(counted(1) for _ in range(3000))
    assert combine(total.to_bytes()).n_samples == 3000


def test_a_total_of_too_many_parts_is_combined_with_nothing_else(monkeypatch):
    monkeypatch.setattr(origins, "MAX_ORIGINS", 5)
    parts = [counted(n) for n in range(9)]
    data = sum(parts).to_bytes()
    assert combine(data) == counted(*range(9))
    with pytest.raises(ValueError, match="no longer knows which"):
        combine([data, parts[0].to_bytes()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: combine([]), "no states"),
        (lambda: combine([counted(1)]), r"Pass its to_bytes\(\)"),
        (lambda: combine(counted(1)), r"Pass its to_bytes\(\)"),
        (lambda: combine(b"text"), "state 1 is not a streammetrics state"),
        (lambda: combine(CountWindow(Accumulator()).to_bytes()), "holds a CountWindow"),
        (lambda: combine([counted(1).to_bytes(), ScoreAccumulator().to_bytes()]), "Cannot merge"),
        (lambda: counted(1).to_bytes(origin=7), "must be a name"),
        (lambda: counted(1).to_bytes(origin=""), "must be a name"),
        (lambda: CountWindow(Accumulator()).to_bytes("x"), "takes no origin"),
    ],
)
def test_natural_mistakes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
