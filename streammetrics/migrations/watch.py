"""Convert a checkpoint of `watch` that is a plain state, as version 1 allowed, to a database."""

import math
import sqlite3
import time
from pathlib import Path

from streammetrics.io.checkpoint import Checkpoint
from streammetrics.loading import load
from streammetrics.monitor.join_buffer import HalfValues, JoinBuffer
from streammetrics.state import State
from streammetrics.storage import draft_beside
from streammetrics.watch import store
from streammetrics.watch.join.coverage import PREDICTED, Coverage
from streammetrics.watch.join.entries import EntryStore, JoinEntry, as_id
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
    coverage = Coverage(plan.calendar, None)
    coverage.add(PREDICTED, [prediction[0] for x in entries for prediction in x.predictions])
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
