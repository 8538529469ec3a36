"""Files, frames, queries and joins, read into batches and counted."""
