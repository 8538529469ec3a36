"""Release gates: their rules, the runs that they judge, and the one verdict that they reach."""
