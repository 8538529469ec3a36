"""Data that is awkward to share out."""

import pyarrow as pa

from streammetrics import Accumulator

# Each shard holds other classes; one is empty and one has nulls.
SHARDS = [(["a", "b"], ["a", "a"]), ([], []), (["c", None], ["b", "c"]), (["d"], ["d"])]
SCHEMA = pa.schema({"y_true": pa.string(), "y_pred": pa.string()})
TABLES = [pa.table(list(map(list, shard)), schema=SCHEMA) for shard in SHARDS]
ONE_PASS = Accumulator(missing="skip").update(*pa.concat_tables(TABLES).columns)
