"""What users store, from fixed rows. Run this file to write the fixtures that are missing.

A fixture must come from the release that it stands for, so put that release first on the path:

    git archive COMMIT streammetrics | tar -x -C /some/folder
    PYTHONPATH=/some/folder python tests/stored.py
"""

import contextlib
import json
import pickle
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import streammetrics as sm
from streammetrics.state import VERSION

FIXTURES = Path(__file__).with_name("fixtures")
TRUE, PRED = [*"aabbcc"], [*"abbbca"]
EXTRAS = {"sample_weight": [1, 2, 0.5, 1, 1, 0], "group": [7, 7, 8, 8, 9, 9]}
TIMES = [0, 30, 70, 200, 100, -9000]
BINARY, SCORES = [0, 0, 1, 1, 1, 0], [0.1, 0.6, 0.7, 0.2, 0.9, 0.9]
MATRIX = np.array([[2, 1, 0], [0, 1, 2], [1, 3, 0], [0, 2, 1], [-1, 0, 4], [1, 0, 0.5]])
SETS = [{1, 2}, {2}, set()], [{1}, {2, 3}, set()]


def one_by_one(target, *columns):
    for row in zip(*columns, strict=True):
        target.update_one(*row)
    return target


def examples_with_more_options():
    tags = ["O", "B-x", "I-x"]
    spans = sm.SpanAccumulator(tags, scheme="IOB2", ignore_index=-100)
    sets = sm.ScoreAccumulator([*"xyz"], multilabel=True, logits=True, ignore_index=-1)
    bare = sm.ScoreAccumulator(max_bins=0, threshold=0.2, ignore_index=255)
    reference = sm.ScoreAccumulator().update(BINARY, SCORES, count=[200] * 6)
    days = sm.TimeWindow(sm.Accumulator(), None, "1d", tz="Asia/Tokyo")
    for day in range(28):
        days.update(TRUE, PRED, time=day * 86400, count=[90, 5, 90, 90, 90, 3 + day % 4], group="x")
    alarm = sm.HistoryAlarm(days, ["accuracy", "recall:a"])
    for day in range(28, 31):
        alarm.update(TRUE, PRED, time=day * 86400, count=[60] * 6, group="x")
    return {
        "EstimateAccumulator": (
            sm.EstimateAccumulator(reference, 0.65).update(SCORES, **EXTRAS),
            lambda acc: acc.update_one(0.3),
        ),
        "TimeWindow-months": (
            sm.TimeWindow(sm.Accumulator(), None, "1mo", tz="Europe/Paris").update(
                TRUE, PRED, time=TIMES
            ),
            lambda window: window.update(TRUE, PRED, time=3e6),
        ),
        "HistoryAlarm": (
            alarm,
            lambda alarm: alarm.update(TRUE, PRED, time=31 * 86400, count=[60] * 6, group="x"),
        ),
        "SpanAccumulator": (
            spans.update([[1, 2, -100], [0, 1]], [[1, 2, 0], [1, 1]], group=[7, 8]),
            lambda acc: acc.update_one(tags, tags),
        ),
        "ScoreAccumulator-multilabel": (
            sets.update(np.sign(MATRIX - 1), MATRIX, **EXTRAS),
            lambda acc: acc.update_one({"x"}, [0.5, 1.0, -2.0]),
        ),
        "PairedAccumulator-unanswered": (
            sm.PairedAccumulator(missing="wrong").update(
                [*"abb"], ["a", None, None], ["b", "b", None]
            ),
            lambda pair: pair.update_one("a", "a", None),
        ),
        "ScoreAccumulator-bare": (
            bare.update([*BINARY, 255], [*SCORES, 0.5]),
            lambda acc: acc.update_one(1, 0.3),
        ),
        "Accumulator-clustered": (
            sm.Accumulator().update(TRUE, PRED, cluster=[*"uuvwxy"], **EXTRAS),
            lambda acc: acc.update_one(TRUE[0], PRED[0], cluster="z"),
        ),
        "Slices": (
            sm.Slices(sm.Accumulator(), bins={"age": [30]}).update(
                TRUE, PRED, group={"age": range(27, 33), "area": [*"aabbc", None]}, cluster=True
            ),
            lambda acc: acc.update_one(TRUE[0], PRED[0], group={"age": 1, "area": "d"}, cluster=7),
        ),
    }


def examples_since_version_2():
    from streammetrics.accumulators.confidence import ConfidenceAccumulator

    audit = sm.AuditAccumulator().update(["a", None, "b", None, "c", "c"], PRED, TRUE, **EXTRAS)
    sampled = sm.Accumulator(missing="wrong").update(
        TRUE * 12, ["b", None, *PRED[2:]] * 12, group=[7, 7, 8] * 24, example=range(72)
    )
    stacked = sm.TimeWindow(sm.Accumulator(), None, "1m")  # Its weighted steps are a second stack.
    stacked.update(TRUE, PRED, time=TIMES, group=EXTRAS["group"], example=range(6))
    stacked.update(TRUE, PRED, time=range(600, 780, 30), **EXTRAS)
    return {
        "TimeWindow-stacks": (
            stacked,
            lambda window: window.update(TRUE, PRED, time=TIMES, group=8, example=range(6, 12)),
        ),
        "AuditAccumulator": (audit, lambda acc: acc.update_one(None, "a")),
        "ConfidenceAccumulator": (
            ConfidenceAccumulator().update(BINARY, BINARY[::-1], SCORES, **EXTRAS),
            lambda acc: acc.update_one(1, 0, 0.7),
        ),
        "MultilabelAccumulator-thresholds": (
            sm.MultilabelAccumulator(threshold=[-1, 0.5, 2]).update(MATRIX > 1, MATRIX / 2),
            lambda acc: acc.update(MATRIX > 0, MATRIX / 2),
        ),
        "Accumulator-examples": (
            sampled.update_one("c", "b", example="é" * 400),
            lambda acc: acc.update(TRUE * 9, PRED * 9, group=8, example=range(100, 154)),
        ),
    }


def examples(version=VERSION):
    """Each object that this version of the format stores, with a step that continues it."""

    def more(target):
        return target.update(TRUE, PRED)

    def later(window):
        return window.update(TRUE, PRED, time=250)

    alarm = sm.DropAlarm(sm.Accumulator().update(TRUE * 99, TRUE * 99))
    alarm.update(TRUE * 9, PRED * 9, time=range(54))
    join = sm.DelayedTruth(sm.Accumulator()).add_predictions(range(6), PRED, time=TIMES, **EXTRAS)
    sets = sm.DelayedTruth(sm.CountWindow(sm.MultilabelAccumulator(), 2))
    matrices = sm.DelayedTruth(sm.TimeWindow(sm.ScoreAccumulator([*"abc"], logits=True)))
    flags = sm.MultilabelAccumulator([*"xyz"], threshold=0.5)
    return {
        "Accumulator": (
            sm.Accumulator(missing="skip").update(TRUE, PRED, **EXTRAS).update([None], ["a"]),
            more,
        ),
        "Accumulator-events": (
            one_by_one(sm.Accumulator(), [True, False] * 3, [True] * 6),
            lambda acc: acc.update_one(2, 1.0),
        ),
        "Accumulator-declared": (
            sm.Accumulator(num_classes=3, ignore_index=-100).update([0, -100, 2], [-100, 1, 2]),
            lambda acc: acc.update([1], [0]),
        ),
        "MultilabelAccumulator": (
            sm.MultilabelAccumulator().update(*SETS),
            lambda acc: acc.update_one({4}, {1}),
        ),
        "MultilabelAccumulator-matrix": (
            flags.update(MATRIX > 1, MATRIX / 8 + 0.25, **EXTRAS),
            lambda acc: acc.update(MATRIX > 0, MATRIX > 1),
        ),
        "ScoreAccumulator": (
            sm.ScoreAccumulator(max_bins=4).update(BINARY, SCORES, **EXTRAS),
            lambda acc: acc.update_one(1, 0.3),
        ),
        "ScoreAccumulator-logit": (
            sm.ScoreAccumulator(logits=True).update(BINARY, MATRIX[:, 0]),
            lambda acc: acc.update(BINARY, MATRIX[:, 1]),
        ),
        "ScoreAccumulator-matrix": (
            sm.ScoreAccumulator([*"abc"], logits=True).update(TRUE, MATRIX),
            lambda acc: acc.update(PRED, MATRIX),
        ),
        **examples_with_more_options(),
        **(examples_since_version_2() if version >= 2 else {}),
        "PairedAccumulator": (
            sm.PairedAccumulator([*"cba"], ignore_index="-").update(TRUE, PRED, TRUE),
            lambda pair: pair.update_one(*"abc"),
        ),
        "TimeWindow": (
            sm.TimeWindow(sm.Accumulator()).update(TRUE, PRED, time=TIMES, **EXTRAS),
            later,
        ),
        "DecayWindow": (
            sm.DecayWindow(sm.Accumulator(), "1m").update(TRUE, PRED, time=TIMES),
            later,
        ),
        "CountWindow": (
            sm.CountWindow(sm.Accumulator(), 4).update(TRUE, PRED, **EXTRAS),
            lambda window: window.update_one("a", "c"),
        ),
        "CountWindow-events": (
            one_by_one(sm.CountWindow(sm.Accumulator(), 8), TRUE * 3, PRED * 3),
            lambda window: window.update(PRED, TRUE),
        ),
        "DelayedTruth": (
            join.add_truth([0, 1, 1, 99], [*"aabc"]),
            lambda join: join.add_truth([2, 3], [*"bb"]),
        ),
        "DelayedTruth-sets": (
            sets.add_truth([*"xyz"], SETS[0], time=5),
            lambda join: join.add_predictions([*"xyz"], SETS[1], time=9),
        ),
        "DelayedTruth-matrices": (
            matrices.add_predictions(range(6), MATRIX, time=60),
            lambda join: join.add_truth(range(6), TRUE),
        ),
        "DropAlarm": (alarm, lambda alarm: alarm.update(TRUE * 9, ["c"] * 54)),
    }


def results():
    """What else users pickle, by name."""
    acc = sm.Accumulator().update(TRUE, PRED, group=EXTRAS["group"])
    scores = sm.ScoreAccumulator().update(BINARY, SCORES)
    objects = {name: example for name, (example, _) in examples().items()}
    return {
        "objects": objects,
        "interval": acc.interval("accuracy"),
        "alerts": objects["DropAlarm"].alerts,
        "thresholded": scores.at_threshold(0.7),
        "report": sm.Accumulator().update(TRUE, PRED).report(confidence=0.9),
        "grouped report": acc.report(),
        "score report": scores.report(),
        "multilabel report": objects["MultilabelAccumulator"].report(zero_division=0),
        "comparison": objects["PairedAccumulator"].report(),
    }


def more_results():
    """Reports of every kind, and the other values that calls return."""
    objects = {name: example for name, (example, _) in examples().items()}
    true, shop = [0, 1] * 100, [n // 50 for n in range(200)]
    slices = sm.Slices(sm.Accumulator()).update(true, [0] * 50 + true[50:], group={"shop": shop})
    by_user = sm.Accumulator().update(true, [0] * 50 + true[50:], group=shop, cluster=range(200))
    names = "SpanAccumulator", "EstimateAccumulator", "TimeWindow", "TimeWindow-months"
    names += "ScoreAccumulator-matrix", "ScoreAccumulator-multilabel", "ScoreAccumulator-bare"
    return {name: objects[name].report() for name in names} | {
        "sliced report": slices.report(),
        "clustered report": by_user.report(confidence=0.95, iou=True),
        "weak slices": slices.worst(),
        "incidents": objects["HistoryAlarm"].incidents,
        "drift": sm.Drift(0.5, 0.25),
        "classes": [getattr(sm, name) for name in sorted(_CLASSES)],
    }


_CLASSES = {
    *("Accumulator", "MultilabelAccumulator", "ScoreAccumulator", "SpanAccumulator", "Slices"),
    *("PairedAccumulator", "EstimateAccumulator", "TimeWindow", "DecayWindow", "CountWindow"),
    *("DelayedTruth", "DropAlarm", "HistoryAlarm"),
}

# Commands with the file that each reads. Their checkpoints are saved part of the way through it.
COMMANDS = {
    "csv": "report rows.csv --by shop --weight w --skip-missing",
    "scores": "report rows.csv --true flag --score p --time at --every 1m --ignore-case",
    "jsonl": "report rows.jsonl --true tags --pred guesses",
    "parquet": "compare rows.parquet --against y_true",
    "arrow": "report rows.arrow --labels c,b,a",
    "options": "report rows.csv --by shop --by flag --cluster at --count shop --where flag=1 "
    "--where y_true=a --where y_true=b --quotes --delimiter ,",
    "watch": "watch events.log --time at --by shop --weight w --no-follow",
    "join": "watch events.log --time at --id id --reference reference --no-follow",
    "database": "watch halves.log --time at --id id --pred y_pred --by shop --against y_pred "
    "--correct-within 1h --history history --every 1m --no-follow",
}
# A history with an imported past, scores and estimates, after the first part of its log.
PAST = "report past.jsonl --time at --every 1m --by shop --true flag --pred guess --save {}"
HISTORY = (
    "watch log --time at --by shop --true flag --pred guess --score p --reference scores "
    "--every 1m --no-follow --history {}"
)
# Its checkpoint remembers the rows of both tables.
TABLES = (
    "watch shop.db --table answers --truth shop.db --truth-table truths --id id --time at "
    "--window 1d --no-follow --checkpoint {}"
)
_INTERRUPTED = """
import sys
from streammetrics import evaluate
from streammetrics.cli import main
from streammetrics.watch import loop
blocks, checkpoint, columnar, follow = (
    next(module for path, module in sys.modules.items() if path.endswith(f".{name}"))
    for name in ("blocks", "checkpoint", "columnar", "follow")  # wherever a release keeps them
)
blocks.BLOCK_BYTES, follow._READ_BYTES, columnar.PIECE_VALUES, left = 900, 3000, 40, [1, 2, 3]
def save_and_stop(saver):
    saver.save()
    left.pop()
    left or sys.exit()
checkpoint.Saver.save_if_due = save_and_stop
main()"""


def checkpoint_in(path):
    """That of a state, or of a database that no watcher has open."""
    if not path.read_bytes().startswith(b"SQLite"):
        return sm.load(path)
    with contextlib.closing(sqlite3.connect(path)) as database:
        return sm.from_bytes(database.execute("select state from checkpoint").fetchone()[0])


def write_inputs(folder):
    n = 120
    table = pa.table(
        {
            "y_true": TRUE * 20,
            "y_pred": PRED * 20,
            "shop": [f"{row % 4}" for row in range(n)],
            "w": [row % 5 / 2 for row in range(n)],
            "flag": BINARY * 20,
            "p": [row * 37 % 128 / 128 for row in range(n)],
            "at": [1_700_000_000 + 7 * row for row in range(n)],
        }
    )
    pyarrow.csv.write_csv(table, folder / "rows.csv")
    pyarrow.parquet.write_table(table, folder / "rows.parquet", row_group_size=10)
    with pa.ipc.new_file(folder / "rows.arrow", table.schema) as writer:
        writer.write_table(table, 10)
    rows = [{"tags": [t, "z"], "guesses": [p]} for t, p in zip(TRUE, PRED, strict=True)] * 20
    events = [{"id": key, **row} for key, row in enumerate(table.to_pylist())]
    halves = [
        half
        for event in events
        for half in (
            {**event, "y_true": None},
            {"id": event["id"] - 20, "y_true": "a"},
            {"id": event["id"] - 25, "y_true": event["y_true"]},
        )
    ]
    for name, lines in {"rows.jsonl": rows, "events.log": events, "halves.log": halves}.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    sm.Accumulator().update(TRUE * 99, TRUE * 99).save(folder / "reference")


def write_history_inputs(folder, n_events):
    """The last event is late, and belongs in the first step that `watch` wrote."""
    times = [*range(0, 420, 7), 130]
    events = [
        {"at": at, "shop": f"s{n % 2}", "flag": BINARY[n % 6], "p": SCORES[n % 5]}
        | {"guess": int(SCORES[n % 5] > 0.5)}
        for n, at in enumerate(times)
    ]
    for name, lines in {"past.jsonl": events[:18], "log": events[18:n_events]}.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    sm.ScoreAccumulator().update(BINARY, SCORES, count=[200] * 6).save(folder / "scores")
    return events[:n_events]


def write_tables(true, pred):
    """Write the database that `TABLES` reads into the current folder, in place of any other."""
    Path("shop.db").unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("create table answers (id integer, at integer, y_pred text)")
        database.execute("create table truths (id integer, y_true text)")
        answers = [(n, 1_700_000_000 + 60 * n, label) for n, label in enumerate(pred)]
        database.executemany("insert into answers values (?, ?, ?)", answers)
        database.executemany("insert into truths values (?, ?)", enumerate(true))


def _write_fixtures(folder):
    for name, (example, _) in examples().items():
        if not (path := folder / f"{name}.state").exists():
            example.save(path)
    for recipe in (results, more_results):
        if not (path := folder / f"{recipe.__name__}.pickle").exists():
            path.write_bytes(pickle.dumps(recipe()))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs(Path())
        for name, line in COMMANDS.items():
            if not (path := folder / "checkpoints" / f"{name}.state").exists():
                path.parent.mkdir(exist_ok=True)
                program = [sys.executable, "-c", _INTERRUPTED]
                subprocess.run([*program, *line.split(), "--checkpoint", path], check=True)
        if not (history := folder / "history").exists():
            history.mkdir()
            write_history_inputs(Path(), 40)
            for line in (PAST.format(history / "past.state"), HISTORY.format(history)):
                subprocess.run([sys.executable, "-m", "streammetrics", *line.split()], check=True)
            (history / ".lock").unlink(missing_ok=True)
        if VERSION > 1 and not (path := folder / "tables.checkpoint").exists():
            write_tables(TRUE * 5, PRED * 5)
            line = TABLES.format("checkpoint")
            subprocess.run([sys.executable, "-m", "streammetrics", *line.split()], check=True)
            path.write_bytes(Path("checkpoint").read_bytes())


if __name__ == "__main__":
    (FIXTURES / f"v{VERSION}").mkdir(exist_ok=True)
    _write_fixtures((FIXTURES / f"v{VERSION}").resolve())
