"""The join on disk, against a naive one and against counting the final truths in one pass."""

import contextlib
import math
import pickle
import random
import resource
import signal
import sqlite3
import subprocess

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from streammetrics import Accumulator, DelayedTruth, ScoreAccumulator, Slices, load
from streammetrics.inputs.labels import as_text
from streammetrics.watch.join import entries, fingerprints
from streammetrics.watch.join.entries import EntryStore
from streammetrics.watch.join.pairing import JoinRules, Pairing
from streammetrics.watch.join.repeats import Repeats
from streammetrics.watch.lines import LineCounts
from streammetrics.watch.sources import follow
from tests.command import EAGER, doomed
from tests.stored import checkpoint_in
from tests.watch.events import DAY, HOUR, START, append, halves, last, tallies, traffic

JOIN = "watch log --truth truth --id id --time at --no-follow"


def naive(events, rules):
    """The final truth of each counted prediction, judging every ID after every event."""
    known, served = {}, []
    reuse_after = max(rules.max_wait, rules.correct_within or 0)
    for number, (key, now, model, truth) in enumerate([*events, (None, 1e9, None, None)]):
        for old, entry in list(known.items()):
            if entry["waits"] and entry["since"] < now - rules.max_wait:
                entry |= {"waits": False, "since": entry["since"] + rules.max_wait}
                if not (rules.default and entry["models"]):
                    del known[old]
                    continue
            is_replaced = not rules.default or (old == key and model is not None)
            if not entry["waits"] and is_replaced and entry["since"] < now - reuse_after:
                del known[old]
        if key not in known:
            served.append({"models": {}, "truth": None, "since": now, "waits": True})
        entry = known.setdefault(key, served[-1])
        if model is not None:
            entry["since"] = entry["since"] if entry["models"] else now
            entry["models"].setdefault(model, number)
        elif entry["truth"] is None:
            entry |= {"truth": truth, "told": now}
        elif now <= entry["told"] + (rules.correct_within or math.inf):
            entry["truth"] = truth
        if entry["models"] and entry["truth"] and entry["waits"] and not rules.default:
            entry |= {"waits": False, "since": now}
    finals = ((x["models"].values(), x["truth"] or rules.default) for x in served)
    return {number: final for numbers, final in finals if final for number in numbers}


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.parametrize(
    "rules",
    [
        JoinRules(20, 999),
        JoinRules(20, 999, None, "usual"),
        JoinRules(20, 999, 45),
        JoinRules(30, 999, 10),
        JoinRules(20, 999, 10, "usual"),
    ],
)
def test_any_batches_and_restarts_give_what_a_naive_join_gives(rules, size, monkeypatch):
    real = entries._hash_ids
    monkeypatch.setattr(entries, "_hash_ids", lambda ids: real(ids) % 5)  # so that they collide
    monkeypatch.setattr(entries, "_BATCH_ROWS", 9)
    monkeypatch.setattr(fingerprints, "_LONGEST_RUN", 16)
    chance = random.Random(size)
    sides = [("old", None), ("new", None), (None, "yes"), (None, "no")]
    events = [(str(chance.randrange(25)), now, *chance.choice(sides)) for now in range(1500)]
    counted, saved, lines = {}, {}, LineCounts()
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        for start in range(0, len(events) + 1, size):
            if not start % 100 or size > 100:
                repeats = Repeats(slice(1, 2), [1], {})
                pairing = Pairing(EntryStore(database), rules, repeats, lines, saved)
            some = events[start : start + size]
            given = [(t, k, t, t, model and (t, model), truth) for k, t, model, truth in some]
            now = some[-1][1] if start + size <= len(events) else 1e9
            for outcome in (pairing.add(given), *pairing.expire(now)):
                for _, _, truth, (number, _) in outcome.matched + outcome.defaulted:
                    assert number not in counted
                    counted[number] = truth
                for (_, _, old, (number, _)), (_, _, new, _) in outcome.corrected:
                    assert counted[number] == old
                    counted[number] = new
            saved = pairing.tallies
        assert counted == naive(events, rules)
        store = EntryStore(database)
        assert store.size == (store.n_matched if rules.default else 0)
    assert (saved["pending"], lines.n_waiting) == (0, 0)
    assert lines.n_counted + lines.n_set_aside == len(events)
    assert saved["matched"] + saved["defaulted"] == len(counted)


@pytest.mark.parametrize("seed", range(3))
def test_watch_and_delayed_truth_agree_on_the_same_events(run, tmp_path, seed):
    chance, join = random.Random(seed), DelayedTruth(Accumulator(), max_wait=20)
    spellings, events = (int, float, str, "0{}".format, "{}.0".format, bool), []
    for now in range(START, START + 600):
        key = chance.choice(spellings)(chance.randrange(8))
        field = chance.choice(["y_true", "y_pred"])
        label = random.Random(field + as_text(key)).choice("ab")  # so that repeats are exact
        events.append({"id": key, "at": now - chance.randrange(5), field: label})
        add = join.add_truth if field == "y_true" else join.add_predictions
        add([key], [label], time=events[-1]["at"])
    append(tmp_path / "log", *events)
    printed = run("watch log --id id --time at --max-wait 20s --no-follow").out
    names = "matched", "pending", "expired", "duplicate"
    assert tallies(printed, *names) == [getattr(join, f"n_{name}") for name in names]
    assert last(printed)["window"]["accuracy"] == join.target.accuracy()


def test_fingerprints_hold_serial_numbers_that_lie_far_apart():
    index, serials = fingerprints.Fingerprints(), np.array([1, 2, 2**32 + 5, 2**40])
    index.add(np.array([7, 2**32 - 1, 7, 7]), serials)
    assert index.candidates(np.array([7, 2**32 - 1])) == serials.tolist()
    index.remove(np.array([7]), serials[2:3])
    assert index.candidates(np.array([7])) == [1, 2**40]


def test_truths_that_come_two_weeks_late_all_match(run, tmp_path):
    predictions, truths = halves(events := list(traffic(20, per_hour=20)), lambda e: 14 * DAY)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths)
    printed = run(f"{JOIN} --max-wait 30d --window 30d")
    assert tallies(printed.out, "matched", "pending", "expired") == [len(events), 0, 0]
    expected = accuracy_score(*zip(*((e["y_true"], e["y_pred"]) for e in events), strict=True))
    assert (last(printed.out)["window"]["accuracy"], printed.err) == (expected, "")
    assert tallies(run(f"{JOIN} --max-wait 7d").out, "too_late") == [len(events)]


def test_truths_with_no_time_match_however_long_the_log_is(run, tmp_path):
    predictions, truths = halves(list(traffic(3, per_hour=20)), lambda e: 0)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *({"id": str(x["id"]), "y_true": x["y_true"]} for x in truths))
    printed = run(f"{JOIN} --max-wait 1h")
    assert (tallies(printed.out, "matched", "expired"), printed.err) == ([len(truths), 0], "")


@pytest.mark.parametrize("flags", ["", "--weight w", "--by shop", "--by shop --by w"])
@pytest.mark.slow
def test_corrections_leave_the_counts_of_the_final_truths(run, tmp_path, monkeypatch, flags):
    monkeypatch.setattr(follow, "_READ_BYTES", 20_000)
    chance = random.Random(0)
    events = [e | {"p": chance.random(), "w": chance.choice([1, 3])} for e in traffic(0.5)]
    predictions, truths = halves(events, lambda e: 60)
    slips = [x | {"y_true": 1 - x["y_true"], "at": x["at"] - 30} for x in truths[::3]]
    for slip, truth in zip(slips, truths[::3], strict=True):
        truth["at"] += chance.uniform(0, 3 * HOUR)
        truths.append(slip | {"at": slip["at"] + 5 * HOUR})  # too late to count
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *sorted(truths + slips, key=lambda x: x["at"]))
    line = f"{JOIN} --pred y_pred --score p --window 1d --correct-within 4h --history h {flags}"
    found = last(run(line).out)
    assert (found["n_corrected"], found["n_duplicate"]) == (len(slips), len(slips))
    true, pred, p, w, shop = (
        [e[x] for e in events] for x in ("y_true", "y_pred", "p", "w", "shop")
    )
    weights = w if "--weight" in flags else None
    assert found["window"]["accuracy"] == accuracy_score(true, pred, sample_weight=weights)
    assert [found["scores"][x] for x in ("roc_auc", "log_loss")] == pytest.approx(
        [metric(true, p, sample_weight=weights) for metric in (roc_auc_score, log_loss)]
    )
    group = {"shop": shop, "w": w} if "by w" in flags else shop if "by" in flags else None
    for folder, blank, answers in (
        ("h", Accumulator(missing="wrong"), pred),
        ("h/scores", ScoreAccumulator(), p),
    ):
        blank = Slices(blank) if "by w" in flags else blank
        kept = sum(map(load, (tmp_path / folder).glob("*.state"))).snapshot()
        assert kept == blank.update(true, answers, sample_weight=weights, group=group)


def test_a_label_that_was_corrected_away_leaves_the_report(run, tmp_path):
    truths = [{"id": 1, "y_true": label} for label in ("typo", "a")]
    append(tmp_path / "log", {"id": 1, "y_pred": "a"}, *truths)
    found = last(run("watch log --id id --correct-within 1h --no-follow").out)["window"]
    assert ([x["label"] for x in found["classes"]], found["accuracy"]) == (["a"], 1)


@pytest.mark.parametrize("more", [{}, {"at": None}], ids=["timed", "untimed"])
def test_with_a_default_only_settled_times_are_counted(run, tmp_path, more):
    predictions, truths = halves(events := list(traffic(2)), lambda e: 600)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *(x | more for x in truths if x["y_true"]))
    found = last(run(f"{JOIN} --default-truth 0 --max-wait 6h --window 3d").out)
    assert "--default-truth does not" in run(f"{JOIN} --default-truth no --max-wait 6h", code=2).err
    now = max(x["at"] for x in predictions + [x for x in truths if x["y_true"] and not more])
    true, pred = np.array(
        [(e["y_true"], e["y_pred"]) for e in events if e["at"] < now - 6 * HOUR]
    ).T
    assert (found["n_matched"], found["n_defaulted"]) == (true.sum(), (1 - true).sum())
    assert found["window"]["accuracy"] == accuracy_score(true, pred)


def test_two_models_share_an_id(run, tmp_path):
    answers = [{"id": 1, "model": x, "label": x, "at": 0} for x in ("a", "b", "b")]
    append(tmp_path / "log", *answers[:1], {"id": 2, "model": "a", "label": "a", "at": 0})
    append(tmp_path / "log", *(x | {"at": 9} for x in answers[1:]))
    append(tmp_path / "truth", {"id": 1, "label": "a", "at": 5})
    line = f"{JOIN} --true label --pred label"
    found = last(run(f"{line} --by model").out)
    assert [(x["group"], x["accuracy"]) for x in found["window"]["groups"]] == [("a", 1), ("b", 0)]
    assert (found["n_duplicate"], found["n_pending"]) == (1, 1)
    assert tallies(run(f"{line} --where model=b").out, "matched", "filtered") == [1, 2]
    assert tallies(run(line).out, "matched", "duplicate") == [1, 2]
    assert "holds values such as 'a', 'b'" in run(f"{line} --where model=c").err


def test_a_bad_half_does_not_use_up_its_partner(run, tmp_path):
    events = [{"id": 1, "y_pred": "a"}, {"id": 1, "y_true": 0.5}, {"id": 1, "y_true": 7}]
    append(tmp_path / "log", *events, {"id": [1], "y_true": "a"}, {"id": 1, "y_true": "a"})
    assert tallies(run("watch log --id id --no-follow").out, "matched", "malformed") == [1, 3]


def test_eviction_keeps_the_newest_ids(run, tmp_path):
    predictions, truths = halves(list(traffic(4)), lambda e: HOUR)
    append(tmp_path / "log", *predictions)
    append(tmp_path / "truth", *truths[: len(truths) // 3])
    printed = run(f"{JOIN} --max-wait 30d --max-pending 100")
    n_matched, n_pending, n_evicted = tallies(printed.out, "matched", "pending", "evicted")
    assert n_pending + n_matched + n_evicted == len(predictions)
    assert 90 <= n_pending <= 100  # up to a tenth of the limit is kept for matched IDs


@pytest.fixture
def logs(tmp_path):
    """Two workers and late truths. Gives a command, and a check of what it has counted."""
    predictions, truths = halves(
        events := list(traffic(2, per_hour=1500)), lambda e: e["id"] % 9999
    )
    for worker in (0, 1):
        append(tmp_path / f"{worker}.log", *predictions[worker::2])
    append(tmp_path / "truth", *truths)

    def check():
        counts = checkpoint_in(tmp_path / "state").counts
        true, pred = ([e[x] for e in events] for x in ("y_true", "y_pred"))
        assert counts["tracks"]["measured"]["window"].snapshot() == Accumulator(
            missing="wrong"
        ).update(true, pred)
        assert {x: n for x, n in counts["join"]["tallies"].items() if n} == {"matched": len(events)}

    return JOIN.replace("log", "'*.log'") + " --window 3d --checkpoint state", check


def test_it_is_exact_after_kills(cli, tmp_path, logs):
    line, check = logs
    for delay in (0.001, 0.05, 0.11):
        with cli.start(line, doomed(delay), stdout=subprocess.DEVNULL) as process:
            assert process.wait() == -signal.SIGPROF
    assert 0 < checkpoint_in(tmp_path / "state").counts["join"]["tallies"]["matched"] < 72_000
    cli(line)
    check()


def test_it_is_exact_after_a_full_disk(cli, logs):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    line, check = logs
    with cli.start(line, EAGER, preexec_fn=fill, stderr=subprocess.PIPE, text=True) as process:
        assert "The last checkpoint holds" in process.stderr.read()
        assert process.wait() == 2
    cli(line)
    check()


def test_a_checkpoint_serves_one_watcher_and_runs_no_code(run, tmp_path):
    append(tmp_path / "log", {"id": 1, "y_pred": 1, "at": START})
    run(line := "watch log --id id --time at --no-follow --checkpoint state")
    append(tmp_path / "log", {"id": 1, "y_true": 1})
    with contextlib.closing(sqlite3.connect(tmp_path / "state")) as database:
        database.execute("update waiting set entry = ?", [pickle.dumps(print)])
        assert "Another watch is using" in run(line, code=2).err
        database.commit()
        assert "an entry is damaged" in run(line, code=2).err
        database.execute("pragma user_version = 3")
        assert "later release" in run(line, code=2).err
