"""Watching a live model: windows, late truth, alarms and Prometheus."""
