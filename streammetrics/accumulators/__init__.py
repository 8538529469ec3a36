"""The life cycle that all accumulators share, then one file per kind."""
