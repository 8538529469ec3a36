"""The alarm that learns from history: its signals, their normal course, and incidents."""
