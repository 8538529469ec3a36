"""Bring a checkpoint of `watch` from version 1, where it could be a plain state, up to date."""

import collections
import dataclasses
import math
import sqlite3
import time
from pathlib import Path

from streammetrics.core.counts import Counts
from streammetrics.io.checkpoint import Checkpoint
from streammetrics.loading import load
from streammetrics.monitor.join_buffer import HalfValues, JoinBuffer
from streammetrics.state import State, from_bytes
from streammetrics.storage import draft_beside
from streammetrics.watch import store
from streammetrics.watch.join.coverage import PREDICTED, Coverage
from streammetrics.watch.join.entries import EntryStore, JoinEntry, as_id
from streammetrics.watch.lines import LineCounts
from streammetrics.watch.plan import Fields, WatchPlan


def upgrade_checkpoint(path: Path, plan: WatchPlan) -> None:
    """Make `path` a database that counts its lines. A file that is not this run's is refused."""
    if not path.exists():
        return
    if not store.is_database(path):
        _convert_to_database(path, plan)
    with store.connect(path) as database:
        for (data,) in database.execute("select state from checkpoint").fetchall():
            checkpoint: Checkpoint[State] = Checkpoint.checked(from_bytes(data), path, {})
            if checkpoint.counts and "lines" not in checkpoint.counts:
                _add_line_counts(checkpoint.counts, checkpoint.position, checkpoint.job)
                store.commit(database, checkpoint)


def _add_line_counts(counts: State, position: State, job: State) -> None:
    """Work out what became of the lines so far, from the tallies and the sources' positions.

    The tallies bound the lines that were counted: a pair may have come in one line or in two, and a
    line with --count stands for many rows. The positions settle it, unless a log was rotated.
    """
    sources = position.get("positions", {}).values()
    n_read = sum(x.get("line", 0) - len(x.get("numbers", ())) for x in sources)
    n_aside = counts.get("n_malformed", 0) + counts.get("filtered", {}).get("filtered", 0)
    lines = LineCounts(n_set_aside=n_aside)
    if join := counts.get("join"):
        tallies = collections.Counter(join["tallies"])
        lines.n_waiting = tallies["pending"]
        lines.n_set_aside += tallies["expired"] + tallies["duplicate"]
        least = tallies["matched"] + tallies["defaulted"]
        most = otherwise = least + tallies["matched"] + tallies["corrected"]
        join["repeats"] = {"n_predictions": least}
    else:
        windows = (track["window"] for track in counts["tracks"].values())
        least = most = otherwise = max(x._sink.model.read(Counts.n_samples) for x in windows)
        if job["fields"].get("count") or counts.get("challenger"):
            least, most = 0, n_read
    n_left = n_read - lines.n_waiting - lines.n_set_aside
    lines.n_counted = n_left if least <= n_left <= most else otherwise
    lines.n_lines = lines.n_counted + lines.n_waiting + lines.n_set_aside
    counts["lines"] = dataclasses.asdict(lines)


def _convert_to_database(path: Path, plan: WatchPlan) -> None:
    checkpoint: Checkpoint[State] = Checkpoint.checked(load(path), path, plan.job())
    draft = draft_beside(path)
    try:
        with store.connect(draft) as database:
            if checkpoint.counts and "delayed_truth" in checkpoint.counts:
                buffer = checkpoint.counts.pop("delayed_truth")._join.buffer
                checkpoint.counts |= _move_ids(buffer, database, plan)
            store.commit(database, checkpoint)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _move_ids(buffer: JoinBuffer, database: sqlite3.Connection, plan: WatchPlan) -> State:
    """Write the IDs of a `DelayedTruth` to the database, and return the rest of its state."""
    entries = [JoinEntry(as_id(key), [], None, at, False) for key, at in buffer.matched.items()]
    for at, _, key, is_truth, values in sorted(buffer.waiting.values()):
        since = at if at > -math.inf else time.time()
        if is_truth:
            entries.append(JoinEntry(as_id(key), [], [values[0], since, since], since, True))
        else:
            prediction = [at, *_prediction_columns(values, plan.fields)]
            entries.append(JoinEntry(as_id(key), [prediction], None, since, True))
    EntryStore(database).add(entries)
    assert plan.rules is not None  # as the checkpoint is this run's
    coverage = Coverage(plan.calendar, plan.rules, None)
    coverage.add(PREDICTED, [x[0] for entry in entries for x in entry.predictions])
    tallies = {name: buffer.counts[name] for name in ("matched", "expired", "duplicate")}
    return {
        "now": buffer.watermark if buffer.watermark > -math.inf else None,
        "join": {
            "tallies": tallies | {"pending": len(buffer.waiting)},
            "coverage": coverage.state(),
        },
    }


def _prediction_columns(values: HalfValues, fields: Fields) -> list[object]:
    """Rearrange a waiting prediction into the columns that `Joiner` stores."""
    answer, weight, group = values
    answer = answer["matrix"] if isinstance(answer, dict) else answer
    answers = answer if len(fields.answers()) > 1 else [answer]
    by_field = dict(zip(fields.answers(), answers, strict=True))
    for name, wrapped in ((fields.weight, weight), (next(iter(fields.groups()), None), group)):
        if name and isinstance(wrapped, list):
            by_field[name] = wrapped[0]
    # Version 1 had no challengers, so the prediction is no challenger's and is in no comparison.
    return [False, *map(by_field.get, fields.of_predictions()), 0]
