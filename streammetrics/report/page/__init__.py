"""The blocks that only a page shows: findings, charts, and tables to sort and filter."""
