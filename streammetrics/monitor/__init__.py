"""Watch a live model: windows of recent rows, truth that comes later, alarms and Prometheus.

Import the windows, `DelayedTruth` and the alarms from `streammetrics` itself. The only public
module here is `streammetrics.monitor.prometheus`.
"""
