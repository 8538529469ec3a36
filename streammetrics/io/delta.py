"""What the log of a Delta table says, as the `deltalake` library reads it."""

from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.io.sources import LogEntry
from streammetrics.remote import guarded

# With these, a live file is still plain Parquet. The last two are refused where they are in use.
_HARMLESS = {
    *("timestampNtz", "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("columnMapping", "deletionVectors"),
}


def live_in(address: str) -> dict[str, LogEntry]:
    """The live files, by their paths in the table. A ValueError says why those would not do."""
    library = require("deltalake", "delta")
    try:
        with guarded(address):
            table = library.DeltaTable(address)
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
    keys = () if parts is None else zip(parts.type.names, parts.flatten(), strict=True)
    values = {key: cells.cast(pa.string()).to_pylist() for key, cells in keys}
    return {
        str(PurePosixPath(unquote(path))): LogEntry(
            {key: values[key][n] for key in values}, columns
        )
        for n, path in enumerate(files["path"].to_pylist())
    }
