"""Tables as sources of `watch`, by change data capture: each poll gives the rows that differ.

`scans` lists the partitions of files, and reads those that have changed. `checksums` does that for
a database. `records` turns their rows into text that can be compared. `ledger` keeps that text in
the checkpoint, and `staging` holds it during a poll. `replacement` says which old partitions the
new ones replace. `changes` finds the rows that were added and removed, and `feed` hands them to the
stream in the order of time.
"""
