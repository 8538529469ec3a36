"""What `watch` tells others: a page, series for Prometheus, and a webhook."""
