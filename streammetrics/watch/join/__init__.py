"""The streaming join of `watch`, whose IDs wait on disk.

`joiner` turns rows into halves and pairs back into rows. `pairing` is the state machine, `entries`
stores its state in SQLite, and `fingerprints` indexes that store in memory. `coverage` follows how
many predictions have got their truth and how long that took. `repeats` tells duplicates from the
answers of a second model. `removal` takes back the rows that a table has lost.
"""
