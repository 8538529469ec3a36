"""The origins of the counts of a table: which files were read, and with which options."""

import hashlib
import io
import json
import os
from collections.abc import Sequence

from streammetrics.arrays import Label
from streammetrics.core.origins import (
    Conditions,
    Options,
    Origin,
    Provenance,
    as_conditions,
    new_id,
)
from streammetrics.core.sink import HasSink
from streammetrics.core.where import Where, as_number
from streammetrics.io import spelling
from streammetrics.io.pieces import plain_name, plain_names
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec

_SAMPLE_BYTES = 1 << 16
_to_json = json.JSONEncoder(check_circular=False).encode


def options_of(spec: ColumnSpec, **others: object) -> Options:
    """Return what a state records of a run: its columns, and the `others`."""
    stored = spec.stored()
    where = _spell_conditions(spec.where, bool(others.get("ignore_case")))
    return stored | others | {"group": sorted(stored["group"], key=plain_name), "where": where}


def conditions_of(where: Where, ignore_case: bool = False) -> Conditions:
    """Return a filter in the form that an origin holds."""
    return as_conditions(_spell_conditions(where, ignore_case))


def _spell_conditions(where: Where, ignore_case: bool) -> dict[str, list[str]]:
    return {plain_name(str(name)): [_spell(x, ignore_case) for x in xs] for name, xs in where}


def _spell(value: Label | None, ignore_case: bool) -> str:
    """Write alike the values that may match the same cells, such as 1, 1.0 and "true".

    Two filters that are written differently pass for disjoint, and their rows are added up.
    """
    if isinstance(value, str):
        value = spelling.literal(spelling.trim(value.lower() if ignore_case else value) or "")
    number = as_number(value)
    if not isinstance(number, int | float):
        return "" if value is None else str(value)
    return str(int(number) if float(number).is_integer() else number)


def file_origins(
    files: Sequence[Source], truths: Sequence[Source], options: Options
) -> list[Origin]:
    """Return an origin for each file, or none if one of them could not be recognized again.

    Two runs share an origin if they read the same columns of the same version of a file. Call
    this before reading, so that a file which grows meanwhile does not seem to have been read whole.
    """
    if not all(source.has_fingerprint for source in (*files, *truths)):
        return []
    of_truths = sorted((source.fingerprint(), _first_bytes(source)) for source in truths)
    shared = _digest([plain_names(options["inputs"]), [path for (path, *_), _ in of_truths]])
    truth_contents = [(size, start) for (_, size, _), start in of_truths]
    truth_times = "".join(f"/{changed}" for (*_, changed), _ in of_truths)
    origins = []
    for source in files:
        path, size, changed = source.fingerprint()
        contents = _digest([size, _first_bytes(source), truth_contents])
        version = f"{contents}/{changed}{truth_times}"
        name = os.path.basename(str(path))
        origins.append(
            Origin(_digest([path, shared]), source.size or 0, version, (), name, options)
        )
    return origins


def _first_bytes(source: Source) -> str:
    """Return a digest of how a file starts. For an object in a store, its ETag serves."""
    if source.remote is not None:
        return str(source.remote.version)
    with io.BufferedReader(io.FileIO(source.path)) as file:
        return hashlib.sha256(file.read(min(source.size or 0, _SAMPLE_BYTES))).hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(_to_json(value).encode()).hexdigest()[:24]


def record_origins(
    counts: HasSink, options: Options | None, origins: Sequence[Origin] = ()
) -> None:
    """Attribute new counts to their files or, without any, to a writer that has finished."""
    with (sink := counts._sink).lock:
        n_rows = sink.provenance().n_rows
        sink.begin_writing(Provenance.of(origins or [Origin(new_id(), n_rows, options=options)]))
