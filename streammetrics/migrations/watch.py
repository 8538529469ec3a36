"""Convert a checkpoint of `watch` that is a plain state, as version 1 allowed, to a database."""

import math
import sqlite3
import time
from pathlib import Path
from typing import Any

from streammetrics.io.checkpoint import Checkpoint
from streammetrics.monitor.delayed import DelayedTruth
from streammetrics.state import State, load
from streammetrics.storage import draft_beside
from streammetrics.watch import store
from streammetrics.watch.join.coverage import PREDICTED, Coverage
from streammetrics.watch.join.entries import Entries, Entry, as_id
from streammetrics.watch.plan import Fields, WatchPlan


def upgrade_checkpoint(path: Path, plan: WatchPlan) -> None:
    """Replace the state at `path` by a database. A file that is not this run's is refused."""
    if not path.exists() or store.is_database(path):
        return
    checkpoint: Checkpoint[State] = Checkpoint.checked(load(path), path, plan.job())
    draft = draft_beside(path)
    try:
        with store.connect(draft) as database:
            if checkpoint.counts and "delayed_truth" in checkpoint.counts:
                delayed = checkpoint.counts.pop("delayed_truth")
                checkpoint.counts |= _move_waiting_ids(delayed, database, plan)
            store.commit(database, checkpoint)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _move_waiting_ids(
    delayed: DelayedTruth[Any], database: sqlite3.Connection, plan: WatchPlan
) -> State:
    """Write a join's IDs to the database, and return the rest of its state."""
    buffer, coverage = delayed._join.buffer, Coverage(plan.calendar, None)
    entries = [Entry(as_id(key), [], None, at, False) for key, at in buffer.matched.items()]
    for at, _, key, is_truth, row in sorted(buffer.waiting.values()):
        since = at if at > -math.inf else time.time()
        predictions = [] if is_truth else [[at, *_prediction(row, plan.fields)]]
        truth = [row[0], since, since] if is_truth else None
        entries.append(Entry(as_id(key), predictions, truth, since, True))
    Entries(database).add(entries)
    coverage.add(PREDICTED, [x[0] for entry in entries for x in entry.predictions])
    tallies = {name: buffer.counts[name] for name in ("matched", "expired", "duplicate")}
    return {
        "now": buffer.watermark if buffer.watermark > -math.inf else None,
        "join": {
            "tallies": tallies | {"pending": len(buffer.waiting)},
            "coverage": coverage.state(),
        },
    }


def _prediction(row: tuple[Any, ...], fields: Fields) -> list[Any]:
    """Rearrange a waiting prediction into the columns that an entry holds."""
    answer, weight, group = row
    answer = answer["matrix"] if isinstance(answer, dict) else answer
    answers = answer if len(fields.answers()) > 1 else [answer]
    values = dict(zip(fields.answers(), answers, strict=True))
    for name, held in ((fields.weight, weight), (next(iter(fields.groups()), None), group)):
        if name and isinstance(held, list):
            values[name] = held[0]
    return [False, *map(values.get, fields.of_predictions()), 0]
