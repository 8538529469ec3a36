"""Whether the monitor can see, and the problems other than drops that it finds."""
