"""Counts to the contents of a report."""
