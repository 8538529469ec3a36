"""What the log of a Delta table says, as the `deltalake` library reads it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.io.sources import LogEntry
from streammetrics.io.stores import Store
from streammetrics.remote import guarded

# With these, a live file is still plain Parquet. The last two are refused where they are in use.
_HARMLESS = {
    *("timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("columnMapping", "deletionVectors"),
}


@contextmanager
def _openable(store: Store, log: PurePath) -> Iterator[str]:
    """The library decodes a path once too often, so of a folder like 50%25 it gets a copy."""
    if unquote(str(log)) == str(log):
        yield store.address(log.parent)
        return
    with tempfile.TemporaryDirectory(prefix="streammetrics-") as folder:
        for path in store.below(log):
            copy = Path(folder, path.relative_to(log.parent))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(store.read(path))
        yield folder


def live_in(store: Store, log: PurePath) -> dict[str, LogEntry]:
    """The live files, by their paths in the table. A ValueError says why those would not do."""
    library = require("deltalake", "delta")
    try:
        with guarded(store.address(log)), _openable(store, log) as place:
            table = library.DeltaTable(place)
            files, features = pa.table(table.get_add_actions()), table.protocol().reader_features
            mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
            columns = tuple(field.name for field in table.schema().fields)
    except (OSError, ValueError) as error:
        raise ValueError(f"whose log cannot be read ({' '.join(str(error).split())})") from None
    if unknown := set(features or ()) - _HARMLESS:
        raise ValueError(f"with the features {show(sorted(unknown))}, which are not read")
    if mapping.lower() != "none":
        raise ValueError("with column mapping, so its files do not name their columns")
    if "deletionVectors" in (features or ()) and files["deletion_vector"].null_count < len(files):
        raise ValueError("with deletion vectors, so its files hold deleted rows")
    parts = files["partition"] if "partition" in files.schema.names else None
    values = {} if parts is None else dict(zip(parts.type.names, parts.flatten(), strict=True))
    return {
        str(PurePosixPath(unquote(path))): LogEntry({k: x[n] for k, x in values.items()}, columns)
        for n, path in enumerate(files["path"].to_pylist())
    }
