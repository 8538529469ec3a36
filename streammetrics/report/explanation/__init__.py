"""An explanation of a change in words, in blocks, as JSON, and as the result of `explain`."""
