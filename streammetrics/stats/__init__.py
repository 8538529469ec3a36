"""Intervals, comparisons of models, and the search for weak slices."""
