"""The public accumulators. Each joins a kind, which counts, to the readers of its counts."""
