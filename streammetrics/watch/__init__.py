"""The `watch` command's work: following a stream of JSON events, and counting them."""
