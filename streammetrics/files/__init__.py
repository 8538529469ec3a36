"""Files to counts, in flat memory."""
