"""`Report` and its renderings."""
