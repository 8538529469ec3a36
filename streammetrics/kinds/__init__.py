"""What each kind of accumulator takes, and which cells its rows add."""
