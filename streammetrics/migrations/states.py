"""Rewrite the JSON header of an older state in today's format.

These functions see only plain JSON values, so they keep working however the classes change.
"""

import hashlib
import secrets
from typing import Any

Tree = dict[str, Any]

_WINDOW = 24  # the panes that a `HistoryAlarm` tests together


def upgrade(header: Tree, checksum: str, path: str | None) -> None:
    """Bring a header up to date, in place. `path` is that of its file, if it has one."""
    if header["version"] == 1:
        _walk(header["state"])
        _from_version_1(header["kind"], state := header["state"])
        if "origins" in state:
            state["origins"] = _assumed_origins(checksum, path)
        header["version"] = 2


def _walk(node: Any) -> None:
    """Upgrade the objects that are nested in a state, the innermost first."""
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            _walk(child)
    if isinstance(node, dict) and "$kind" in node:
        _from_version_1(node["$kind"], node["state"])


def _assumed_origins(checksum: str, path: str | None) -> Tree:
    """Version 1 does not say who counted the rows, so each file stands for a writer of its own.

    A total then knows which of these files it holds, and merging them again adds nothing.
    """
    place = secrets.token_bytes() if path is None else path.encode(errors="replace")
    origin = {"source": checksum[:24], "version": hashlib.sha256(place).hexdigest()[:24]}
    return {"options": [], "list": [origin | {"progress": 1, "is_assumed": True}]}


def _from_version_1(kind: str, state: Tree) -> None:
    if "tables" in state or kind in ("TimeWindow", "DecayWindow"):
        state["origins"] = None
    # Version 1 took 1 for the positive class beside any other label.
    if kind in ("ScoreAccumulator", "Slices") and state["width"] == 1:
        scores = state["of"]["state"] if kind == "Slices" else state
        if scores["options"].get("pos_label") == 1 and {*state["labels"]} - {-1, 0, 1}:
            scores["has_pos_label"] = True
    # Version 1 left out some options unless they were set.
    if kind == "ScoreAccumulator":
        state["options"] = {"ignore_index": None, "threshold": None} | state["options"]
    elif kind == "TimeWindow":
        state["options"] = {"tz": None} | state["options"]
    elif kind == "DelayedTruth" and state["options"]["max_pending"] == 1_000_000:
        state["options"]["max_pending"] = None  # version 1 stored its default as if it were given
    elif kind == "HistoryAlarm":
        _upgrade_history_alarm(state)
    elif kind == "Checkpoint" and "columns" in state["job"]:
        _upgrade_run_checkpoint(state)
    elif kind == "Checkpoint" and "fields" in state["job"]:
        _upgrade_watch_checkpoint(state)


def _upgrade_history_alarm(state: Tree) -> None:
    """Version 1 had one incident at a time, and named its group and metric by their places."""
    metrics, groups, _ = state["signals"]

    def named(record: list[Any]) -> list[Any]:
        change, row, metric, *rest = record
        return [change, [None, *groups][row], metrics[metric], *rest]

    records = state["incidents"] = [*map(named, state["incidents"])]
    latest, level_sums = state["open"] and named(state["open"]), state.pop("gone")
    since, pane, level_since = 5, 6, 7  # places in a record
    # A worsening could rename an incident. All its records are now found under the last name.
    last_names = {record[since]: record[1:3] for record in records}
    found = [[record[0], *last_names[record[since]], *record[3:]] for record in records]
    indices = [index for index, _ in state["recent"]["state"]["panes"]]
    first, stop = (f(indices, default=0) for f in (min, max))  # the newest pane is still open
    present = {
        "pane": max((index for index in indices if index < stop), default=stop - 1),
        "open": [latest] if latest else [],
        "recent": [record for record in found if record[pane] >= stop - _WINDOW],
        "level_since": latest[level_since] if latest else 0,
        "level_sums": level_sums if latest and latest[level_since] < first else None,
        "new_groups": [],
        "own_levels": [],
        "accepted": [],
    }
    state["timeline"] = {
        "first": first,
        "stop": stop,
        "states": [present],
        "found": found,
        "changed": [],
    }
    own = [record[pane] for record in records if latest and record[since] == latest[since]]
    state["open"] = [[latest, own[0], own[-1], len(own) - 1, 0, None]] if latest else []
    state["normal"].append(None)  # it learned no weekly cycle


def _split_columns(stored: list[Any]) -> tuple[Tree, list[Any]]:
    """Name the columns that version 1 stored by position. Returns them, and what follows them.

    The list held the names for each input, then the weight and the group, and then a small
    mapping for each further option that was in use.
    """
    n_inputs = next(place for place, item in enumerate(stored) if not isinstance(item, list))
    weight, group, *rest = stored[n_inputs:]
    columns = {
        "inputs": stored[:n_inputs],
        "sample_weight": weight,
        "group": [] if group is None else [group],
        "count": None,
        "cluster": None,
        "where": [],
    }
    while rest and isinstance(rest[0], dict):
        ((name, value),) = rest.pop(0).items()
        if name == "where":
            columns["where"].append(value)
        else:
            columns["group" if name == "keys" else name] = value
    return columns, rest


def _upgrade_run_checkpoint(state: Tree) -> None:
    job, position = state["job"], state["position"]
    columns, (time,) = _split_columns(job["columns"])
    job["columns"] = columns | {"time": time}
    job["options"][1] = {"quotes": None, "header": True, "delimiter": None} | job["options"][1]
    clues = position.setdefault("clues", [])
    if fault := position.pop("fraction"):
        clues.append(["fraction", None, "", True, fault])


def _upgrade_watch_checkpoint(state: Tree) -> None:
    job, position, counts = state["job"], state["position"], state["counts"]
    columns, (key, time, time_format, *scores) = _split_columns(job["fields"])
    job["fields"] = columns | {"id": key, "time": time, "time_format": time_format}
    job["fields"]["scores"] = scores[0] if scores else None
    if "positions" not in position:  # that of a single file or pipe stood alone
        state["position"] = {"left": position.pop("left", []), "positions": {"": position}}
    window = counts.pop("sink")
    if window["$kind"] == "DelayedTruth":  # `migrations.watch` moves its IDs to a database
        counts["delayed_truth"], window = window, window["state"]["target"]
        job["window"] = job["window"]["state"]["target"]
    counts.setdefault("tracks", {}).setdefault("measured", {})["window"] = window
    for track in counts["tracks"].values():
        if alarm := track.get("sentry", {}).get("alarm"):
            _move_panes_to_history(alarm["state"], track["sentry"]["until"])


def _move_panes_to_history(alarm: Tree, first_judged: int) -> None:
    """The alarm of `watch` had judged all of its panes. It now reads them from the history."""
    timeline, window = alarm["timeline"], alarm["recent"]["state"]
    if window["panes"]:
        timeline["stop"] += 1
    else:
        timeline["first"] = timeline["stop"] = first_judged
    timeline["states"][0]["pane"] = timeline["stop"] - 1
    window["panes"] = []
