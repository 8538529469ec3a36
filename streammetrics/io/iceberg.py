"""The live files of an Iceberg table, and their rows, as the `pyiceberg` library reads them.

Iceberg finds columns by their IDs, and a file keeps the names that they had when it was written. So
its files cannot be read as plain Parquet.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import PurePath

import pyarrow as pa

from streammetrics.extras import require
from streammetrics.io.sources import Batches, LogEntry
from streammetrics.io.stores import Store
from streammetrics.remote import guarded, redacted

METADATA = "[v0-9][0-9]*.metadata.json"  # v3.metadata.json, or 00003-<UUID>.metadata.json


class _TableFiles:
    """pyiceberg's `FileIO` for the folder in which the table was found.

    A table's metadata holds absolute locations, which in a copy still lead to the original.
    """

    def __init__(self, store: Store, root: PurePath) -> None:
        self._root, self._file_system = root, store.arrow_file_system()
        self.location = str(root)  # of the table, as its metadata has it

    def path_in_table(self, location: str) -> str:
        # Writers spell one place as file:/a, file:///a or /a, and as s3:// or s3a://.
        path, top = (re.sub(r"^(\w\w+:)?/*", "", x) for x in (location, self.location))
        if not path.startswith(top := top.rstrip("/") + "/"):
            raise ValueError(f"{redacted(location)} lies outside the table's folder")
        return path.removeprefix(top)

    def new_input(self, location: str) -> object:
        path = str(self._root / self.path_in_table(location))
        return require("pyiceberg.io.pyarrow", "iceberg").PyArrowFile(path, path, self._file_system)


def current_metadata(store: Store, folder: PurePath) -> PurePath | list[PurePath]:
    """Return the newest metadata file or, if only the table's catalog can tell, the candidates."""
    versions: dict[int, list[PurePath]] = {}
    for path in store.glob(folder, METADATA):
        versions.setdefault(int(re.findall(r"\d+", path.name)[0]), []).append(path)
    newest = versions[max(versions)]
    # A commit that lost a race leaves its file, and so does a table that was dropped and made anew.
    rivals = max(newest, versions.get(0, []), key=len)
    return newest[0] if len(rivals) == 1 else sorted(rivals)


def live_in(store: Store, metadata_file: PurePath) -> dict[str, LogEntry]:
    """Return the live files, by their paths in the table, each with the means to read it."""
    library = require("pyiceberg.io.pyarrow", "iceberg")
    files = _TableFiles(store, metadata_file.parents[1])
    guard = functools.partial(guarded, store.address(metadata_file))
    try:
        with guard():
            parser = require("pyiceberg.serializers", "iceberg").FromInputFile
            metadata = parser.table_metadata(files.new_input(str(metadata_file)))
            files.location = metadata.location
            scan = require("pyiceberg.table", "iceberg").DataScan(metadata, files)
            tasks = {files.path_in_table(x.file.file_path): x for x in scan.plan_files()}
    except (OSError, ValueError) as error:
        raise ValueError(f"that cannot be read ({' '.join(str(error).split())})") from None

    def read(path: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with guard():
            wanted = scan.select(*columns).projection()
            reader = library.ArrowScan(metadata, files, wanted, scan.row_filter)
            yield from reader.to_record_batches([tasks[path]])

    schema, live = metadata.schema().as_arrow(), {}
    for path, task in tasks.items():
        n_deleted = sum(file.record_count for file in task.delete_files)
        live[path] = LogEntry(
            columns=tuple(schema.names),
            batches=Batches(functools.partial(read, path), schema),
            version=f"{metadata.current_schema_id}-{n_deleted}",
        )
    return live
