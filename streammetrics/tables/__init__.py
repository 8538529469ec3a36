"""Any table to counts, where it lives: files, frames, queries, databases, and joins of two."""
