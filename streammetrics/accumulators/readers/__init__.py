"""Functions from `Counts` to figures. They take no lock, so they may call one another."""
